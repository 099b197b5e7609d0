/* Where the ranks meet: the port that rank 0 takes, and how the others find it. */
#ifndef YD__DIST_VENUE_H
#define YD__DIST_VENUE_H

#include "dist/door.h"
#include "dist/launch.h"

/* Listens on loopback if that is how the job's ranks reach each other, else on every interface. A
 * *port of 0 is replaced by a free one. */
YD__SHARED yd__status yd__venue_listen(const yd__launch *launch, int *port, int *listener,
                                       yd__error *err);

/* For a rank 0 without a listener. Sets the launch's `listener`, `port` and `ticket`. */
YD__SHARED yd__status yd__venue_open(yd__launch *launch, const yd__patience *patience,
                                     yd__error *err);

/* A connection to this job's rank 0, on which nothing has been sent yet. */
typedef struct yd__venue_call {
    int fd;
    yd__address address;
    yd__greeting greeting;
} yd__venue_call;

/* For the other ranks. Rank 0 may start up to `seconds` later. */
YD__SHARED yd__status yd__venue_find(const yd__launch *launch, double seconds,
                                     const volatile sig_atomic_t *stop_signal, yd__venue_call *call,
                                     yd__error *err);

#endif
