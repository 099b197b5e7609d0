/* One rank's process group, device and log: what every command runs on. */
#ifndef YD__TRAIN_SESSION_H
#define YD__TRAIN_SESSION_H

#include "base/log.h"
#include "dist/join.h"
#include "train/options.h"
#include "train/placement.h"

#include <signal.h>

typedef struct yd__session {
    yd_group *group; /* of one, when there are no other ranks */
    yd__device *device;
    const yd__log *log;         /* silent on all ranks but 0 */
    int workers;                /* loader threads */
    int threads;                /* cores for other host work */
    const yd__launch *launch;   /* may be NULL */
    bool has_default_placement; /* neither a flag nor a launcher chose where it runs */
    /* See yd__group_settings; all three may be NULL. */
    volatile sig_atomic_t *stop_signal;
    void (*on_stuck)(void *user, const char *fault);
    void *user;
    bool overlaps_all_reduce; /* with NCCL, which runs beside the backward pass */
    yd__gpu gpu;
    yd__log warning_log; /* the device's log on all ranks but 0, which fills `warnings` */
    yd__buffer warnings;
} yd__session;

YD__SHARED bool yd__session_has_gpu_backend(void);

/* As yd__placement_read, and refuses a --device that this build does not have. It makes no CUDA
 * call, so ranks can be started after it. */
YD__SHARED yd_status yd__session_check_device(const yd__rank_options *options,
                                              yd__device_request *request, yd_error *err);

/* Joins the group and opens the device. The caller sets `log`, `stop_signal`, `on_stuck` and
 * `user`, leaves the rest zero, and closes the session even if this fails. Neither the session nor
 * the launch may move. */
YD__SHARED yd_status yd__session_open(yd__session *session, const yd__launch *launch,
                                      const yd__rank_options *options, yd_error *err);
YD__SHARED void yd__session_close(yd__session *session);

/* Tells the other ranks if `status` is a failure that they may not know of. */
YD__SHARED void yd__session_share_failure(const yd__session *session, yd_status status,
                                          const yd_error *err);

static inline int yd__session_restart_state(const yd__session *session)
{
    return session->launch ? session->launch->restart_state : -1;
}

#endif
