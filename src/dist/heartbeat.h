/* The status that a rank sends in its heartbeats, and how rank 0 detects a stall from them all. */
#ifndef YD__DIST_HEARTBEAT_H
#define YD__DIST_HEARTBEAT_H

#include "dist/bootstrap/bootstrap.h"

/* Ordered by blame: in a stall, the ranks with the lowest value are reported as the cause. */
typedef enum yd__activity {
    YD__WORKING,
    YD__WAITING_FOR_DEVICE, /* or for MPI; whether that makes progress is unknown */
    YD__WAITING_FOR_RANK
} yd__activity;

typedef struct yd__heartbeat {
    uint64_t progress; /* changes whenever the rank gets anything done */
    int32_t activity;
    int32_t awaited; /* the rank, with YD__WAITING_FOR_RANK */
    char phase[YD__PHASE_SIZE];
} yd__heartbeat;

typedef struct yd__rank_status {
    yd__heartbeat heartbeat;
    double idle; /* seconds since its progress changed */
} yd__rank_status;

YD__SHARED void yd__rank_status_update(yd__rank_status *status, const yd__heartbeat *heartbeat);

/* These two take the status of every rank. */

/* Fails if the job has stalled or a data connection is cut. A `stall_timeout` of 0 is no limit. */
YD__SHARED yd_status yd__rank_status_check_stall(const yd__world *world, const yd__rank_status *all,
                                                 double stall_timeout, yd_error *fault);
/* If a rank has waited for `seconds` or more, writes a line that names the ranks it waits for. */
YD__SHARED bool yd__rank_status_describe_wait(const yd__world *world, const yd__rank_status *all,
                                              double seconds, char *line, size_t size);

#endif
