/* The TCP connections that carry the collectives' data. A rank's neighbours are the two beside it
 * on the ring, and its partners in recursive doubling. */
#ifndef YD__DIST_TRANSPORT_MESH_H
#define YD__DIST_TRANSPORT_MESH_H

#include "dist/close_on_fork.h"
#include "dist/watchdog.h"

typedef struct yd__mesh {
    yd__world world;
    yd__watchdog *watchdog;
    int *links; /* for each rank a socket, or -1 if it is no neighbour */
    /* The largest power of two up to the world size. Ranks below it that differ in one bit are
     * partners; each other rank is the partner of rank - pow2. */
    int pow2;
    int waits_without_spin; /* still to come */
    yd__close_on_fork control_on_fork, links_on_fork;
} yd__mesh;

/* The launch changes as in yd__bootstrap. The mesh starts as all zero, and must not move. Close it
 * whatever the result; closing accepts one that was never opened. */
YD__SHARED yd_status yd__mesh_open(yd__mesh *mesh, yd__launch *launch,
                                   const yd__group_settings *settings, yd_error *err);
YD__SHARED void yd__mesh_close(yd__mesh *mesh);

/* Bytes on their way to or from a neighbour. */
typedef struct yd__transfer {
    int rank;
    char *at;
    size_t left;
} yd__transfer;

/* Moves some bytes of either transfer or both, and waits for that until the job fails. One may be
 * empty. Sending and receiving together keeps full socket buffers from deadlocking a ring. */
YD__SHARED yd_status yd__mesh_progress(yd__mesh *mesh, yd__transfer *out, yd__transfer *in,
                                       yd_error *err);
/* Completes both transfers. */
YD__SHARED yd_status yd__mesh_sendrecv(yd__mesh *mesh, yd__transfer *out, yd__transfer *in,
                                       yd_error *err);

#endif
