/* Creating a process group. The trainer takes these three steps, as yd_group_create does, and ends
 * with yd_group_destroy. */
#ifndef YD__DIST_JOIN_H
#define YD__DIST_JOIN_H

#include "dist/collectives.h"
#include "dist/group_options.h"

/* Refuses flags that contradict how the process was started, and logs those that have no use. A
 * process without a launcher is about to start `local_ranks`. */
YD__SHARED yd_status yd__group_check_launch(const yd__group_options *options,
                                            const yd__launch *launch, int local_ranks,
                                            const yd__log *log, yd_error *err);

/* Sets the timeouts and the use of MPI from the flags. The caller has set the log and the hooks. */
YD__SHARED yd_status yd__group_configure(const yd__group_options *options, const yd__launch *launch,
                                         yd__group_settings *settings, yd_error *err);

/* Returns once all ranks have joined. Takes over launch->listener. One rank opens no socket. */
YD__SHARED yd_status yd__group_join(const yd__launch *launch, const yd__group_settings *settings,
                                    yd_group **group, yd_error *err);

/* yd_group_create, with `hooks` for the stop signal, `on_stuck` and `user`. `launch` is read from
 * the environment if it is NULL. Takes over launch->listener. */
YD__SHARED yd_status yd__group_create(const yd_options *options, const yd__launch *launch,
                                      const yd__group_settings *hooks, yd_group **group,
                                      yd_error *err);

#endif
