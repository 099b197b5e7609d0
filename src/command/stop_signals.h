/* A rank's handlers for the signals that ask it to stop. Only for yd_main. */
#ifndef YD__COMMAND_STOP_SIGNALS_H
#define YD__COMMAND_STOP_SIGNALS_H

#include "dist/spawn.h"

enum { YD__IGNORED_SIGNALS = 2 };

typedef struct yd__signal_handlers {
    struct sigaction stopping[YD__STOP_SIGNALS], ignored[YD__IGNORED_SIGNALS];
} yd__signal_handlers;

/* Returns the variable that gets the first signal's number. With `counts_signals`, a SIGINT after
 * that ends the process at once. A closed log and a file size limit become ordinary errors. */
YD__SHARED volatile sig_atomic_t *yd__signals_catch(bool counts_signals,
                                                    yd__signal_handlers *previous);
YD__SHARED void yd__signals_restore(const yd__signal_handlers *previous);

#endif
