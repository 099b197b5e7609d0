/* The detect command. Every rank calls it. */
#ifndef YD__CLI_DETECT_H
#define YD__CLI_DETECT_H

#include "train/session.h"

YD__SHARED yd_status yd__detect_command(const yd__session *session, yd__options *options,
                                        yd_error *err);

#endif
