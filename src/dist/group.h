/* The ranks of a job, and what they do together.
 *
 * All ranks call the same collectives in the same order, from one thread at a time. A collective
 * waits for as long as the others are alive, however slow they are. It returns YD_ERR_PEER, naming
 * the rank, its host and its phase, once one has died, failed, gone silent or called something
 * else; so does every later one, and what it was to write is then unspecified. */
#ifndef YD__DIST_GROUP_H
#define YD__DIST_GROUP_H

#include "base/memory.h"
#include "dist/group_settings.h"
#include "dist/launch.h"

typedef struct yd__group yd__group;

/* Returns when all ranks have met. Takes over launch->listener. A world of one opens no socket. */
YD__SHARED yd_status yd__group_join(const yd__launch *launch, const yd__group_settings *settings,
                                    yd__group **group, yd_error *err);
/* Waits until all ranks leave or one fails, so that none exits while another is still saving, and
 * frees the group. Accepts NULL. */
YD__SHARED void yd__group_leave(yd__group *group);

YD__SHARED int yd__group_rank(const yd__group *group);
YD__SHARED int yd__group_size(const yd__group *group);
/* As the settings have it: this rank's own request to stop, or one that has reached it. */
YD__SHARED int yd__group_stop_signal(const yd__group *group);
/* The ranks on this machine: as the launcher said, else those with this host name. */
YD__SHARED int yd__group_local_size(const yd__group *group);
YD__SHARED const char *yd__group_host(const yd__group *group, int rank);
/* The time that this rank has spent in sums, and in waiting for the others to begin a collective.
 */
YD__SHARED double yd__group_seconds(const yd__group *group);

/* What this rank is doing, for the others' errors: "validating", "training epoch 3". Copied. */
YD__SHARED void yd__group_set_phase(yd__group *group, const char *phase);
/* Says that this rank has got something done, in work that goes on for long without a collective,
 * and then does as yd__group_check. */
YD__SHARED yd_status yd__group_advance(yd__group *group, yd_error *err);
/* Brackets a wait for a device, which may in turn be waiting for other ranks. */
YD__SHARED void yd__group_set_waiting(yd__group *group, bool is_waiting);
/* Tells the others why this rank cannot go on. Does nothing if the group has failed already. */
YD__SHARED void yd__group_fail(yd__group *group, const char *reason);
/* Fails as a collective would once a rank has died, failed or gone silent, but never blocks. */
YD__SHARED yd_status yd__group_check(const yd__group *group, yd_error *err);

/* In place. All ranks get the same bits, added in an order that only `count` and the number of
 * ranks decide. Neither allocates, but for the first large sum through MPI. */
YD__SHARED yd_status yd__group_sum_floats(yd__group *group, float *values, size_t count,
                                          yd_error *err);
YD__SHARED yd_status yd__group_sum_doubles(yd__group *group, double *values, size_t count,
                                           yd_error *err);

/* Replaces each of a few values by the largest that any rank has in its place. */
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

#endif
