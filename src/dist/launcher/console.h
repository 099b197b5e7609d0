/* The log of yd_main and yd_launch: information on one stream, warnings and errors on another. */
#ifndef YD__DIST_LAUNCHER_CONSOLE_H
#define YD__DIST_LAUNCHER_CONSOLE_H

#include "base/log.h"
#include "dist/launcher/output.h"

#include <pthread.h>

typedef struct yd__console_stream {
    yd__output output;
    long long dropped_lines; /* since the last that was written */
} yd__console_stream;

/* On a terminal a progress line is redrawn in place; elsewhere one is printed every ten seconds.
 * Only rank 0 prints, except errors, which carry their rank. Any thread may write to `log`. */
typedef struct yd__console {
    yd__log log;
    int rank, world_size; /* the caller may set these four before it starts threads */
    /* These two are passed to yd__output_write. */
    bool may_drop;
    const volatile sig_atomic_t *stop_signal;
    yd__console_stream out, errors;
    bool terminal, progress_on_screen;
    double last_line_time; /* yd__seconds of the last line on `out` */
    pthread_mutex_t lock;
} yd__console;

/* The console must stay where it is until it is closed. */
YD__SHARED void yd__console_open(yd__console *console, FILE *out, FILE *errors);
YD__SHARED void yd__console_close(yd__console *console);

#endif
