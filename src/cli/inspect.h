/* The inspect command. */
#ifndef YD__CLI_INSPECT_H
#define YD__CLI_INSPECT_H

#include "cli/command.h"

typedef struct yd__inspect_options {
    yd__option_header header;
    const char *path;
} yd__inspect_options;

YD__SHARED yd__command yd__inspect_command(void);

#endif
