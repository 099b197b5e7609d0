/* One writer to a run folder. The system drops the lock when its holder ends, in whatever way. */
#ifndef YD__RUN_RUN_LOCK_H
#define YD__RUN_RUN_LOCK_H

#include "base/error.h"
#include "base/log.h"

/* Starts as YD__ZERO. */
typedef struct yd__run_lock {
    int file;
    bool is_held;
} yd__run_lock;

/* Fails if another process holds the lock. Without `to_write` it creates nothing, and takes the
 * lock only if the folder has one that can be opened. Only warns where the file system has no
 * locks. */
YD__SHARED yd__status yd__run_lock_take(yd__run_lock *lock, const char *folder, bool to_write,
                                        const yd__log *log, yd__error *err);
YD__SHARED void yd__run_lock_release(yd__run_lock *lock);

#endif
