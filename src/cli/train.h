/* The train command. Its options are those of train/options.h. */
#ifndef YD__CLI_TRAIN_H
#define YD__CLI_TRAIN_H

#include "cli/command.h"

YD__SHARED yd__command yd__train_command(void);

#endif
