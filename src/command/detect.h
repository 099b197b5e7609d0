/* The detect command. Every rank calls it. */
#ifndef YD__COMMAND_DETECT_H
#define YD__COMMAND_DETECT_H

#include "run/session.h"

YD__SHARED yd__status yd__detect_command(const yd__session *session, yd__options *options,
                                         yd__error *err);

#endif
