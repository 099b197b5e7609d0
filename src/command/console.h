/* The command line's log: information on one stream, warnings and errors on another. */
#ifndef YD__COMMAND_CONSOLE_H
#define YD__COMMAND_CONSOLE_H

#include "base/log.h"

#include <pthread.h>
#include <stdio.h>

/* On a terminal a progress line is redrawn in place; elsewhere one is printed every ten seconds.
 * Only rank 0 prints, except errors, which carry their rank. Text may hold newlines; other control
 * codes and bytes that are not UTF-8 are shown as escapes. Any thread may write to `log`. */
typedef struct yd__console {
    yd__log log;
    int rank, world_size; /* 0 and 1 until the owner, before it starts threads, sets them */
    FILE *out, *errors;
    bool terminal, progress_on_screen;
    double quiet_since; /* yd__seconds of the last line on `out` */
    pthread_mutex_t lock;
} yd__console;

/* The console must stay where it is until it is closed. */
YD__SHARED void yd__console_open(yd__console *console, FILE *out, FILE *errors);
YD__SHARED void yd__console_close(yd__console *console);

#endif
