/* The bench command: times whole training steps on random pixels. */
#ifndef YD__CLI_BENCH_H
#define YD__CLI_BENCH_H

#include "cli/command.h"

typedef struct yd__bench_options {
    yd__options train; /* zero, but for the fields that bench has rows for */
    int steps;
    bool profile;
} yd__bench_options;

YD__SHARED yd__command yd__bench_command(void);

#endif
