/* The --help of a program that calls yd_launch. */
#ifndef YD__DIST_LAUNCHER_OWN_HELP_H
#define YD__DIST_LAUNCHER_OWN_HELP_H

#include "base/api_options.h"

/* Call it before any option is set, since it shows the variables' values as their defaults. */
YD__SHARED yd_status yd__own_help(const yd_options *options, const char *program,
                                  const char *summary, const yd__log *log, yd_error *err);

#endif
