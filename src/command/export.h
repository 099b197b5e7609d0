/* The export command. */
#ifndef YD__COMMAND_EXPORT_H
#define YD__COMMAND_EXPORT_H

#include "options/options.h"

YD__SHARED yd__status yd__export_command(const yd__options *options, const yd__log *log,
                                         yd__error *err);

#endif
