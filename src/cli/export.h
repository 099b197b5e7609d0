/* The export command. */
#ifndef YD__CLI_EXPORT_H
#define YD__CLI_EXPORT_H

#include "options/options.h"

YD__SHARED yd_status yd__export_command(const yd__options *options, const yd__log *log,
                                        yd_error *err);

#endif
