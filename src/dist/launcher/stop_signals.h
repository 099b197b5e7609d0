/* The signals that ask a rank to stop, and those that a failed write raises. */
#ifndef YD__DIST_LAUNCHER_STOP_SIGNALS_H
#define YD__DIST_LAUNCHER_STOP_SIGNALS_H

#include "dist/spawn.h"

typedef struct yd__signal_handlers {
    struct sigaction stopping[YD__STOP_SIGNALS];
} yd__signal_handlers;

/* Returns the variable that gets the first signal's number. With `exits_on_second_sigint`, a SIGINT
 * after that ends the process at once. */
YD__SHARED volatile sig_atomic_t *yd__signals_install(bool exits_on_second_sigint,
                                                      yd__signal_handlers *previous);
YD__SHARED void yd__signals_restore(const yd__signal_handlers *previous);

typedef struct yd__write_signals {
    struct sigaction broken_pipe, file_size;
} yd__write_signals;

/* A pipe without a reader and a file size limit become ordinary errors of a write. */
YD__SHARED void yd__write_signals_ignore(yd__write_signals *previous);
YD__SHARED void yd__write_signals_restore(const yd__write_signals *previous);

#endif
