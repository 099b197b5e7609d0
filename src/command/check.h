/* The check command, which has one rank and no device. */
#ifndef YD__COMMAND_CHECK_H
#define YD__COMMAND_CHECK_H

#include "run/session.h"

YD__SHARED yd__status yd__check_command(const yd__session *session, yd__options *options,
                                        yd__error *err);

#endif
