/* A listening socket that accepts only this job's ranks. Other connections are dropped, and a
 * silent one cannot block the rest. */
#ifndef YD__DIST_BOOTSTRAP_LISTENER_H
#define YD__DIST_BOOTSTRAP_LISTENER_H

#include "dist/bootstrap/handshake.h"
#include "dist/socket.h"

typedef struct yd__peer {
    int fd;
    yd__address address;
    yd__hello hello;       /* its texts are printable and terminated */
    bool has_other_secret; /* refused for that reason; only `address` is set */
} yd__peer;

typedef struct yd__listener yd__listener;

/* Takes ownership of the socket, even on failure. */
YD__SHARED yd_status yd__listener_open(int fd, const yd__launch *launch, yd__listener **listener,
                                       yd_error *err);
YD__SHARED void yd__listener_close(yd__listener *listener); /* accepts NULL */

/* Waits up to YD__DEADLINE_POLL_MS for a hello with this `comm_id` and a valid MAC. The peer's
 * socket then belongs to the function that called; it is -1 if no peer was accepted. */
YD__SHARED yd_status yd__listener_accept_peer(yd__listener *listener, uint64_t comm_id,
                                              yd__peer *peer, yd_error *err);

#endif
