/* Threads that leave the host program's signals alone. */
#ifndef YD__BASE_THREAD_H
#define YD__BASE_THREAD_H

#include "base/error.h"

#include <pthread.h>

/* The thread has the default floating-point environment, and takes no signal but its own faults and
 * a profiler's. */
YD__SHARED yd_status yd__thread_start(pthread_t *thread, void (*run)(void *context), void *context,
                                      yd_error *err);

#endif
