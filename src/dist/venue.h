/* Where the ranks meet: the port that rank 0 takes, and how the others find it. */
#ifndef YD__DIST_VENUE_H
#define YD__DIST_VENUE_H

#include "base/log.h"
#include "dist/door.h"

/* Rank 0's address. Its name may come to exist only later, as a pod's does in Kubernetes. */
YD__SHARED yd_status yd__venue_resolve(const yd__launch *launch, yd__patience *patience,
                                       const yd__log *log, yd__address *master, yd_error *err);

/* Whether the address is loopback by the user's choice, so that no other machine can call. */
YD__SHARED bool yd__venue_is_private(const yd__launch *launch, const yd__address *address);

/* Listens on the address, or on every interface if others must know this machine by another one. A
 * *port of 0 is replaced by a free one. */
YD__SHARED yd_status yd__venue_listen(const yd__launch *launch, const yd__address *address,
                                      int *port, int *listener, yd_error *err);

/* For a rank 0 without a listener. Sets the launch's `listener`, `port` and `ticket`. */
YD__SHARED yd_status yd__venue_open(yd__launch *launch, const yd__address *master,
                                    yd__patience *patience, yd_error *err);

/* A connection to this job's rank 0, which now waits for the hello. */
typedef struct yd__venue_call {
    int fd;
    yd__address address;
    yd__greeting greeting;
} yd__venue_call;

/* For the other ranks. `seconds` is what the patience began with, for the error. */
YD__SHARED yd_status yd__venue_find(const yd__launch *launch, const yd__address *master,
                                    yd__patience *patience, double seconds, yd__venue_call *call,
                                    yd_error *err);

#endif
