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

/* In place. All ranks get the same bits, added in an order that only `count` and the number of
 * ranks decide. Neither allocates, but for the first large sum through MPI. */
YD__SHARED yd_status yd__group_sum_floats(yd__group *group, float *values, size_t count,
                                          yd_error *err);
YD__SHARED yd_status yd__group_sum_doubles(yd__group *group, double *values, size_t count,
                                           yd_error *err);

/* An all-reduce that takes the maximum, of at most YD__MAX_RANKS values. */
YD__SHARED yd_status yd__group_max(yd__group *group, int64_t *values, int count, yd_error *err);
YD__SHARED yd_status yd__group_barrier(yd__group *group, yd_error *err);
/* All get YD_STOPPED, and the same stop signal, if any was asked to stop. */
YD__SHARED yd_status yd__group_check_stop(yd__group *group, yd_error *err);

/* Replaces the contents of every other rank's buffer with rank 0's. */
YD__SHARED yd_status yd__group_broadcast(yd__group *group, yd__buffer *buffer, yd_error *err);
/* The same in place, for a size that all ranks know. */
YD__SHARED yd_status yd__group_broadcast_bytes(yd__group *group, void *data, size_t size,
                                               yd_error *err);

/* Replaces the contents of `all`, which is not `mine`, with every rank's bytes in rank order and
 * with no padding. `sizes` gets one size for each rank, and may be NULL. */
YD__SHARED yd_status yd__group_gather(yd__group *group, const yd__buffer *mine, yd__buffer *all,
                                      size_t *sizes, yd_error *err);

/* Fails on all ranks unless all give the same value. `what` is a noun: "dataset". */
YD__SHARED yd_status yd__group_agree(yd__group *group, uint64_t value, const char *what,
                                     yd_error *err);

/* Lets all ranks fail together, so that the group stays usable and a run can still be saved. Each
 * gives its own status, with the message in `err`, and gets those of the lowest rank that failed,
 * which the message names. */
YD__SHARED yd_status yd__first_failure(yd__group *group, yd_status status, yd_error *err);

/* For after work that a stop signal may have ended on some ranks: all then return YD_STOPPED. Any
 * other failure is returned at once, without a collective. */
YD__SHARED yd_status yd__share_interruption(yd__group *group, yd_status status, yd_error *err);

/* A barrier that matches no other collective, so that a rank which leaves early is reported. */
YD__SHARED yd_status yd__group_leave_barrier(yd__group *group, yd_error *err);

#endif
