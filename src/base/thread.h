/* Threads, the clock, and a pool that shares out numbered tasks. */
#ifndef YD__BASE_THREAD_H
#define YD__BASE_THREAD_H

#include "base/error.h"

#include <pthread.h>

/* Seconds since some fixed moment; never jumps. */
YD__SHARED double yd__seconds(void);

/* What limits the cores that this process may use. */
typedef struct yd__cores {
    int in_mask;        /* of its affinity */
    uint64_t mask_hash; /* equal for processes that are bound alike */
    int quota;          /* of its cgroup, or INT_MAX */
} yd__cores;

YD__SHARED yd__cores yd__allowed_cores(void);

/* The thread has the default floating-point environment, and takes no signal but its own faults and
 * a profiler's. */
YD__SHARED yd__status yd__thread_start(pthread_t *thread, void (*run)(void *context), void *context,
                                       yd__error *err);

typedef struct yd__pool yd__pool;

/* `thread` is below the pool's size, and picks per-thread scratch. Which thread gets which task
 * varies, so no result may depend on it. */
typedef void (*yd__task)(void *context, int task, int thread);

/* `threads` counts the caller, which works too. */
YD__SHARED yd__status yd__pool_create(int threads, yd__pool **pool, yd__error *err);
YD__SHARED void yd__pool_destroy(yd__pool *pool); /* accepts NULL */
YD__SHARED int yd__pool_size(const yd__pool *pool);
/* Runs tasks 0 to count - 1 and returns when all are done. One caller at a time. */
YD__SHARED void yd__pool_run(yd__pool *pool, int count, yd__task task, void *context);

#endif
