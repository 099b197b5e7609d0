/* The `val` command. */
#ifndef YD__COMMAND_VAL_H
#define YD__COMMAND_VAL_H

#include "options/options.h"
#include "run/session.h"

/* Every rank calls it. */
YD__SHARED yd__status yd__val_command(const yd__session *session, yd__options *options,
                                      yd__error *err);

#endif
