/* The detect command. */
#ifndef YD__CLI_DETECT_H
#define YD__CLI_DETECT_H

#include "cli/command.h"
#include "cli/detect_options.h"

YD__SHARED yd__command yd__detect_command(void);

#endif
