/* The master address and port: how rank 0 binds them, and how the other ranks connect. */
#ifndef YD__DIST_BOOTSTRAP_MASTER_H
#define YD__DIST_BOOTSTRAP_MASTER_H

#include "base/log.h"
#include "dist/bootstrap/listener.h"

/* Rank 0's address. Its name may come to exist only later, as a pod's does in Kubernetes. */
YD__SHARED yd_status yd__master_resolve(const yd__launch *launch, yd__deadline *deadline,
                                        const yd__log *log, yd__address *master, yd_error *err);

/* Whether the user chose a loopback address, so that no other machine can connect. */
YD__SHARED bool yd__master_is_loopback_only(const yd__launch *launch, const yd__address *address);

/* Listens on the address, or on every interface if others must know this machine by another one. A
 * *port of 0 is replaced by a free one. */
YD__SHARED yd_status yd__master_listen(const yd__launch *launch, const yd__address *address,
                                       int *port, int *listener, yd_error *err);

/* For a rank 0 without a listener. Sets the launch's `listener`, `port` and `job_id`. */
YD__SHARED yd_status yd__master_open(yd__launch *launch, const yd__address *master,
                                     yd__deadline *deadline, yd_error *err);

/* A connection to this job's rank 0, which now waits for the hello. */
typedef struct yd__master_connection {
    int fd;
    yd__address address;
    yd__auth_reply reply;
} yd__master_connection;

/* For the other ranks. `seconds` is the deadline's full length, for the error message. */
YD__SHARED yd_status yd__master_connect(const yd__launch *launch, const yd__address *master,
                                        yd__deadline *deadline, double seconds,
                                        yd__master_connection *connection, yd_error *err);

#endif
