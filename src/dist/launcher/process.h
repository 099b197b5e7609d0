/* What yd_main and yd_launch do to the process: they print, start ranks and handle signals. No
 * other call reaches this folder. */
#ifndef YD__DIST_LAUNCHER_PROCESS_H
#define YD__DIST_LAUNCHER_PROCESS_H

#include "dist/group_options.h"
#include "dist/launcher/console.h"
#include "dist/launcher/stop_signals.h"

typedef struct yd__process {
    yd__console console;
    yd__launch launch;
    int exit_code;
    volatile sig_atomic_t *stop_signal; /* NULL unless this process has become a rank */
    yd__signal_handlers previous_handlers;
    yd__write_signals previous_write_signals;
} yd__process;

/* Information goes to `out`. The struct must not move until it is closed. */
YD__SHARED void yd__process_open(yd__process *process, FILE *out);
/* Reports `status`, gives the signals back, and returns the exit code. */
YD__SHARED int yd__process_close(yd__process *process, yd_status status, const yd_error *err);

/* Fills `launch`, and warns of flags that another launcher makes useless. `restart_advice` ends the
 * warning about --max-restarts. */
YD__SHARED yd_status yd__process_read_launch(yd__process *process, const yd__group_options *options,
                                             const char *restart_advice, yd_error *err);

/* Whether this process is to start `ranks` copies of itself, rather than be a rank. */
YD__SHARED bool yd__process_is_launcher(const yd__process *process,
                                        const yd__group_options *options, int ranks);
/* Runs them to their end, and sets the exit code. */
YD__SHARED yd_status yd__process_spawn(yd__process *process, const yd__group_options *options,
                                       int ranks, char **argv, yd_error *err);

/* Installs the handlers that set *stop_signal. */
YD__SHARED void yd__process_become_rank(yd__process *process);
/* The `on_stuck` of a group, whose `user` is the process. */
YD__SHARED void yd__process_on_stuck(void *process, const char *fault);
/* Unless `status` is YD_OK, says what went wrong and sets the exit code. */
YD__SHARED void yd__process_report(yd__process *process, yd_status status, const yd_error *err);

#endif
