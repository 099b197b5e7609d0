/* The inspect command. */
#ifndef YD__RUN_INSPECT_H
#define YD__RUN_INSPECT_H

#include "run/options.h"

YD__SHARED yd__status yd__inspect_command(const yd__options *options, const yd__log *log,
                                          yd__error *err);

#endif
