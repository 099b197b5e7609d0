/* The inspect command. */
#ifndef YD__CLI_INSPECT_H
#define YD__CLI_INSPECT_H

#include "options/options.h"

YD__SHARED yd_status yd__inspect_command(const yd__options *options, const yd__log *log,
                                         yd_error *err);

#endif
