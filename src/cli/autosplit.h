/* The autosplit command. */
#ifndef YD__CLI_AUTOSPLIT_H
#define YD__CLI_AUTOSPLIT_H

#include "cli/command.h"

typedef struct yd__autosplit_options {
    yd__option_header header;
    const char *path;
    yd__shares split_weights; /* train, val and test */
    bool annotated_only;
} yd__autosplit_options;

YD__SHARED yd__command yd__autosplit_command(void);

#endif
