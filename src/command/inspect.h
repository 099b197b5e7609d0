/* The inspect command. */
#ifndef YD__COMMAND_INSPECT_H
#define YD__COMMAND_INSPECT_H

#include "options/options.h"

YD__SHARED yd__status yd__inspect_command(const yd__options *options, const yd__log *log,
                                          yd__error *err);

#endif
