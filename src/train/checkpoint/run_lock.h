/* One writer to a run folder. The system drops the lock when its holder ends, in whatever way. */
#ifndef YD__TRAIN_CHECKPOINT_RUN_LOCK_H
#define YD__TRAIN_CHECKPOINT_RUN_LOCK_H

#include "base/log.h"
#include "dist/close_on_fork.h"
#include "dist/group.h"

#define YD__RUN_LOCK_FILE ".lock"

/* NFS keeps a dead machine's locks until its lease ends, which by default takes 90 seconds. */
#define YD__RUN_LOCK_LEASE_SECONDS 120.0

/* Starts as YD__ZERO, and the first three may then be set. It must not move while it is held. */
typedef struct yd__run_lock {
    double lease_seconds; /* to wait for a holder on another host */
    yd_group *group;      /* whose stop signal or failure ends that wait */
    uint64_t job;         /* a number that the ranks of one job share */

    int file;
    bool is_held;
    yd__close_on_fork on_fork;
} yd__run_lock;

/* Fails if another process holds the lock. Without `to_write` it creates nothing, and takes the
 * lock only if the folder has one that can be opened. Only warns where the file system has no
 * locks. */
YD__SHARED yd_status yd__run_lock_take(yd__run_lock *lock, const char *folder, bool to_write,
                                       const yd__log *log, yd_error *err);
YD__SHARED void yd__run_lock_release(yd__run_lock *lock);

/* Whether a rank of this job has taken the folder to write. This works on file systems without
 * locks too. */
YD__SHARED bool yd__run_lock_is_of_job(const char *folder, uint64_t job);

/* Whether this path still leads to the folder that is locked. Safe from any thread. */
YD__SHARED bool yd__run_lock_is_at(const yd__run_lock *lock, const char *folder);
/* The path that the locked folder has been moved to, or NULL if the lock's file is gone. */
YD__SHARED const char *yd__run_lock_find(const yd__run_lock *lock, yd__arena *arena);

#endif
