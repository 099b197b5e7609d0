/* The autosplit command. */
#ifndef YD__COMMAND_AUTOSPLIT_H
#define YD__COMMAND_AUTOSPLIT_H

#include "options/options.h"

YD__SHARED yd__status yd__autosplit_command(const yd__options *options, const yd__log *log,
                                            yd__error *err);

#endif
