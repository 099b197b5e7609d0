/* The launcher: starts the local ranks as copies of this program. Only for yd_main and yd_launch,
 * since it runs the program's main again, and takes over signals while it waits. */
#ifndef YD__DIST_SPAWN_H
#define YD__DIST_SPAWN_H

#include "base/log.h"
#include "dist/launch.h"

#include <signal.h>

typedef struct yd__spawn_settings {
    int count; /* of ranks on each machine */
    int node_count, node_rank;
    /* Where rank 0 is to listen. One machine uses loopback, and the port only if it is free. */
    const char *address;
    int port;
    int max_restarts;
    char **argv;
    const yd__log *log;
} yd__spawn_settings;

/* The signals that ask a job to save and stop. */
enum { YD__STOP_SIGNALS = 6, YD__EXIT_USAGE = 2, YD__EXIT_SIGNAL = 128 };
static const int yd__stop_signals[YD__STOP_SIGNALS] = {SIGINT, SIGTERM, SIGUSR1,
                                                       SIGHUP, SIGUSR2, SIGXCPU};

/* SIGHUP, SIGUSR2 and SIGXCPU stay ignored if they were, as under nohup. The others are always
 * handled, since a shell ignores SIGINT for its background jobs without being asked. */
YD__SHARED bool yd__stop_signal_is_handled(int number);

/* timeout(1) and others signal both a process and its group, which is one request. */
#define YD__SIGNAL_ECHO_SECONDS 0.2

/* Runs the copies and waits for them all. Call it before starting any thread. *exit_code is 0 or
 * the first failure's: 128 + the signal for a rank that one killed, which is also logged. The ranks
 * still running a few seconds after a failure are killed. Then all may be started again after a
 * pause, unless they were asked to stop or refused their flags.
 *
 * A stop signal is passed on to the ranks, and a SIGINT after it kills them. A terminal signals the
 * ranks too, so a rank under YD__LAUNCHER_OWN must take any number of signals as one request. */
YD__SHARED yd_status yd__spawn_ranks(const yd__spawn_settings *settings, int *exit_code,
                                     yd_error *err);

/* Every rank calls this at once, on its main thread: if yd__spawn_ranks started it, it will now be
 * killed when that launcher ends, in whatever way. */
YD__SHARED yd_status yd__spawn_follow_launcher(const yd__launch *launch, yd_error *err);

#endif
