/* All collectives on host memory. Those on a GPU's memory are in dist/gpu.c.
 *
 * All ranks call the same collectives in the same order, from one thread at a time. A collective
 * waits for as long as the others are alive, however slow they are. It returns YD_ERR_PEER, naming
 * the rank, its host and its phase, once one has died, failed, gone silent or called something
 * else; so does every later one, and what it was to write is then unspecified. */
#ifndef YD__DIST_COLLECTIVES_H
#define YD__DIST_COLLECTIVES_H

#include "base/memory.h"
#include "dist/comm_driver.h"
#include "dist/group.h"

/* The public ones are declared in dist/api.h. yd_group_check_stop also gives all ranks the same
 * stop signal.
 *
 * A sum is added in an order that only `count` and the world size decide. It does not allocate,
 * except for the largest one so far through MPI. */

/* Checks a buffer argument of a public collective. The limit keeps sizes from overflowing when they
 * are multiplied by an element's size and the world size. */
#define YD__API_NEED_BUFFER(pointer, count)                                                        \
    do {                                                                                           \
        if ((count) > 0) YD__API_NEED(pointer);                                                    \
        if ((uint64_t)(count) >> 48)                                                               \
            return YD__FAIL(err, YD_ERR_ARG, "%s: a %s of %zu is more than any memory holds",      \
                            __func__, #count, count);                                              \
    } while (0)

/* Checks that all ranks are about to queue the same collective on their GPUs. */
YD__SHARED yd_status yd__group_match_gpu_op(yd_group *group, const yd__comm_op *op, yd_error *err);

/* An all-reduce that takes the maximum, of at most YD__MAX_RANKS values. */
YD__SHARED yd_status yd__group_all_reduce_max(yd_group *group, int64_t *values, int count,
                                              yd_error *err);

/* Replaces the contents of every other rank's buffer with rank 0's. */
YD__SHARED yd_status yd__group_broadcast_buffer(yd_group *group, yd__buffer *buffer, yd_error *err);

/* Replaces the contents of `all`, which is not `mine`, with every rank's bytes in rank order and
 * with no padding. `sizes` gets one size for each rank, and may be NULL. */
YD__SHARED yd_status yd__group_all_gather_buffer(yd_group *group, const yd__buffer *mine,
                                                 yd__buffer *all, size_t *sizes, yd_error *err);

/* Fails on all ranks unless all give the same value. `what` is a noun: "dataset". */
YD__SHARED yd_status yd__group_agree(yd_group *group, uint64_t value, const char *what,
                                     yd_error *err);

/* Lets all ranks fail together, so that the group stays usable and a run can still be saved. Each
 * gives its own status, with the message in `err`, and gets those of the lowest rank that failed.
 */
YD__SHARED yd_status yd__group_share_status(yd_group *group, yd_status status, yd_error *err);
/* The same, with that rank and its host named in the message. */
YD__SHARED yd_status yd__group_first_failure(yd_group *group, yd_status status, yd_error *err);

/* For after work that a stop signal may have ended on some ranks: all then return YD_STOPPED. Any
 * other failure is returned at once, without a collective. */
YD__SHARED yd_status yd__group_share_stop(yd_group *group, yd_status status, yd_error *err);

/* A barrier that matches no other collective, so that a rank which leaves early is reported. */
YD__SHARED yd_status yd__group_leave_barrier(yd_group *group, yd_error *err);

#endif
