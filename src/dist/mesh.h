/* The connections that carry the collectives' bytes. A rank's neighbours are the two beside it on
 * the ring, and its partners in recursive doubling. */
#ifndef YD__DIST_MESH_H
#define YD__DIST_MESH_H

#include "dist/watch.h"

typedef struct yd__mesh {
    yd__roster roster;
    yd__watch *watch;
    int *links; /* for each rank a socket, or -1 if it is no neighbour */
    /* The largest power of two among the ranks. Ranks below it that differ in one bit are partners;
     * each of the rest is the partner of rank - cube. */
    int cube;
    int local_size;
    int waits_without_spin; /* still to come */
} yd__mesh;

/* The launch changes as in yd__rendezvous. The mesh starts as all zero, and must not move. Close it
 * whatever the result; closing accepts one that was never opened. */
YD__SHARED yd_status yd__mesh_open(yd__mesh *mesh, yd__launch *launch,
                                   const yd__group_settings *settings, yd_error *err);
YD__SHARED void yd__mesh_close(yd__mesh *mesh);

/* Bytes on their way to or from a neighbour. */
typedef struct yd__flow {
    int rank;
    char *at;
    size_t left;
} yd__flow;

/* Advances either flow or both, waiting for as long as it takes unless the job fails. One of them
 * may be empty. Serving both at once is what keeps full socket buffers from deadlocking a ring. */
YD__SHARED yd_status yd__mesh_advance(yd__mesh *mesh, yd__flow *out, yd__flow *in, yd_error *err);
/* Advances both to their ends. */
YD__SHARED yd_status yd__mesh_finish(yd__mesh *mesh, yd__flow *out, yd__flow *in, yd_error *err);

#endif
