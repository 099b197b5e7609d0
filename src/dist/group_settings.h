/* How a group meets and watches its ranks. */
#ifndef YD__DIST_GROUP_SETTINGS_H
#define YD__DIST_GROUP_SETTINGS_H

#include "base/log.h"
#include "dist/stop_signal.h"

typedef enum yd__mpi_use {
    YD__MPI_UNUSED,
    YD__MPI_TO_MEET, /* only to learn the secret, and where rank 0 listens */
    YD__MPI_TO_SUM   /* for large sums too */
} yd__mpi_use;

/* All but the first two may be zero. */
typedef struct yd__group_settings {
    double join_seconds;    /* how long to wait for all ranks to appear */
    double silence_seconds; /* how long a rank may go without a heartbeat; rank 0's counts */
    double stall_seconds;   /* how long all may go without progress; rank 0's counts */
    /* Above 0 once a rank was asked to stop: the group passes that on to the others within moments.
     * Joining then returns YD_STOPPED. */
    volatile sig_atomic_t *stop_signal;
    yd__mpi_use mpi;
    const yd__log *log; /* on rank 0, also from another thread: who is refused or waited for */
    /* Called on another thread if the group has not been left a few seconds after it failed. This
     * rank is then stuck in a disk, a driver or the like, and only ending the process helps. */
    void (*on_stuck)(void *user, const char *fault);
    void *user;
} yd__group_settings;

#endif
