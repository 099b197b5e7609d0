/* The `val` command. */
#ifndef YD__CLI_VAL_H
#define YD__CLI_VAL_H

#include "options/options.h"
#include "train/session.h"

/* Every rank calls it. */
YD__SHARED yd_status yd__val_command(const yd__session *session, yd__options *options,
                                     yd_error *err);

#endif
