/* What a command works with on one rank. */
#ifndef YD__RUN_SESSION_H
#define YD__RUN_SESSION_H

#include "base/log.h"
#include "dist/group.h"
#include "model/backend.h"

#include <signal.h>

typedef struct yd__session {
    yd__group *group; /* of one, when there are no other ranks */
    yd__device *device;
    const yd__log *log;                       /* silent on all ranks but 0 */
    int workers;                              /* loader threads */
    int threads;                              /* cores for other host work */
    const volatile sig_atomic_t *stop_signal; /* above 0 once the user asked to stop; may be NULL */
} yd__session;

#endif
