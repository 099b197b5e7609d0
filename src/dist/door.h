/* A listening socket that lets in only the job's ranks. Anybody else is
 * dropped, and cannot hold up the rest by staying silent. */
#ifndef YD__DIST_DOOR_H
#define YD__DIST_DOOR_H

#include "dist/handshake.h"
#include "dist/socket.h"

typedef struct yd__visitor {
    int fd;
    yd__address address;
    yd__hello hello;       /* its texts are printable and terminated */
    bool has_other_secret; /* it was refused for that, and only `address` is set */
} yd__visitor;

typedef struct yd__door yd__door;

/* Takes over the listener, even on failure. */
YD__SHARED yd_status yd__door_open(int listener, const yd__launch *launch, yd__door **door,
                                   yd_error *err);
YD__SHARED void yd__door_close(yd__door *door); /* accepts NULL */

/* Waits up to YD__PATIENCE_STEP_MS for a hello that names `job` and has a right MAC. The visitor's
 * socket is then the caller's; it is -1 if nobody was let in. */
YD__SHARED yd_status yd__door_admit(yd__door *door, uint64_t job, yd__visitor *visitor,
                                    yd_error *err);

#endif
