/* A thread pool for parallel loops over numbered tasks. */
#ifndef YD__BASE_POOL_H
#define YD__BASE_POOL_H

#include "base/error.h"

typedef struct yd__pool yd__pool;

/* `thread` is below the pool's size, and picks per-thread scratch. Which thread gets which task
 * varies, so no result may depend on it. */
typedef void (*yd__task)(void *context, int task, int thread);

/* `threads` counts the caller, which works too. */
YD__SHARED yd_status yd__pool_create(int threads, yd__pool **pool, yd_error *err);
YD__SHARED void yd__pool_destroy(yd__pool *pool); /* accepts NULL */
YD__SHARED int yd__pool_size(const yd__pool *pool);
/* Runs tasks 0 to count - 1 and returns when all are done. One caller at a time. */
YD__SHARED void yd__pool_run(yd__pool *pool, int count, yd__task task, void *context);

#endif
