/* The fields of a process group, for the files of dist/ that implement it. */
#ifndef YD__DIST_GROUP_STATE_H
#define YD__DIST_GROUP_STATE_H

#include "base/owner.h"
#include "dist/api.h"
#include "dist/transport/mpi.h"

/* What the ranks compare at the start of every collective. */
typedef struct yd__collective_header {
    uint64_t sequence, kind, count; /* must be the same on all ranks */
    char phase[YD__PHASE_SIZE];
} yd__collective_header;

struct yd_group {
    yd__owner owner;
    int rank, size;
    int local_size; /* 0 if the launcher does not say */
    yd__group_settings settings;
    yd__mesh mesh;
    yd__mpi *mpi; /* or NULL */
    double seconds;
    yd__collective_header header; /* of the current collective */
    uint64_t *words;              /* one for each rank, and one more */
    char *scratch; /* for the ring; its halves hold the two messages of a header exchange */

    /* What `settings` points to in a group from yd_group_create. */
    yd__user_log user_log;
    volatile sig_atomic_t stop_request;
};

#endif
