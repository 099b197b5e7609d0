/* Starts the ranks of one machine as copies of this program. Only for yd_main: it runs the host's
 * main again, and takes over signals while it waits. */
#ifndef YD__DIST_SPAWN_H
#define YD__DIST_SPAWN_H

#include "base/log.h"
#include "dist/launch.h"

/* Runs `count` copies with the arguments `argv` and waits for them all. Call it before starting any
 * thread. *exit_code is 0 or the first failure's: 128 + the signal for a rank that one killed,
 * which is also logged. The ranks still running a few seconds after a failure are killed.
 *
 * SIGINT or SIGTERM is passed on to the ranks, and a second one kills them. A terminal signals the
 * ranks too, so a rank under YD__LAUNCHER_OWN must take any number of signals as one request. */
YD__SHARED yd__status yd__spawn_ranks(int count, char **argv, const yd__log *log, int *exit_code,
                                      yd__error *err);

/* Every rank calls this at once, on its main thread: if yd__spawn_ranks started it, it will now be
 * killed when that launcher ends, in whatever way. */
YD__SHARED yd__status yd__spawn_follow_launcher(const yd__launch *launch, yd__error *err);

#endif
