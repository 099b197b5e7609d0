/* The autosplit command. */
#ifndef YD__RUN_AUTOSPLIT_H
#define YD__RUN_AUTOSPLIT_H

#include "run/options.h"

YD__SHARED yd__status yd__autosplit_command(const yd__options *options, const yd__log *log,
                                            yd__error *err);

#endif
