/* All collectives on host memory. Those on a GPU's memory are in cuda/comm/.
 *
 * All ranks call the same collectives in the same order, from one thread at a time. A collective
 * waits for as long as the others are alive, however slow they are. It returns YD_ERR_PEER, naming
 * the rank, its host and its phase, once one has died, failed, gone silent or called something
 * else; so does every later one, and what it was to write is then unspecified. */
#ifndef YD__DIST_COLLECTIVES_H
#define YD__DIST_COLLECTIVES_H

#include "base/memory.h"
#include "dist/group.h"

/* Four are public, and declared in dist/api.h:
 *
 *     yd_group_sum_floats, yd_group_sum_doubles   all_reduce with a sum
 *     yd_group_broadcast                          broadcast from rank 0, of a size that all know
 *     yd_group_check_stop                         also gives all ranks the same stop signal
 *
 * A sum is added in an order that only `count` and the world size decide. It does not allocate,
 * except for the largest one so far through MPI. */

/* An all-reduce that takes the maximum, of at most YD__MAX_RANKS values. */
YD__SHARED yd_status yd__group_all_reduce_max(yd_group *group, int64_t *values, int count,
                                              yd_error *err);
YD__SHARED yd_status yd__group_barrier(yd_group *group, yd_error *err);

/* Replaces the contents of every other rank's buffer with rank 0's. */
YD__SHARED yd_status yd__group_broadcast_buffer(yd_group *group, yd__buffer *buffer, yd_error *err);

/* Replaces the contents of `all`, which is not `mine`, with every rank's bytes in rank order and
 * with no padding. `sizes` gets one size for each rank, and may be NULL. */
YD__SHARED yd_status yd__group_all_gather(yd_group *group, const yd__buffer *mine, yd__buffer *all,
                                          size_t *sizes, yd_error *err);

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
