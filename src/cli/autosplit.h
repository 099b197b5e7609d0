/* The autosplit command. */
#ifndef YD__CLI_AUTOSPLIT_H
#define YD__CLI_AUTOSPLIT_H

#include "options/options.h"

YD__SHARED yd_status yd__autosplit_command(const yd__options *options, const yd__log *log,
                                           yd_error *err);

#endif
