/* The check command, which has one rank and no device. */
#ifndef YD__CLI_CHECK_H
#define YD__CLI_CHECK_H

#include "train/session.h"

YD__SHARED yd_status yd__check_command(const yd__session *session, yd__options *options,
                                       yd_error *err);

#endif
