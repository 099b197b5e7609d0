/* The check command, which has one rank and no device. */
#ifndef YD__CLI_CHECK_H
#define YD__CLI_CHECK_H

#include "cli/command.h"

typedef struct yd__check_options {
    yd__rank_options rank;
    const char *data;
    bool single_cls;
} yd__check_options;

YD__SHARED yd__command yd__check_command(void);

#endif
