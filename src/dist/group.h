/* The ranks of a job, and what they do together.
 *
 * All ranks call the same collectives in the same order, from one thread at a time. A collective
 * waits for as long as the others are alive, however slow they are. It returns YD__ERR_PEER, naming
 * the rank, its host and its phase, once one has died, failed, gone silent or called something
 * else; so does every later one, and what it was to write is then unspecified. */
#ifndef YD__DIST_GROUP_H
#define YD__DIST_GROUP_H

#include "base/memory.h"
#include "dist/launch.h"

#include <signal.h>

typedef struct yd__group yd__group;

#define YD__JOIN_SECONDS 300.0
#define YD__SILENCE_SECONDS 60.0

typedef struct yd__group_settings {
    double join_seconds;    /* how long to wait for all ranks to appear */
    double silence_seconds; /* how long a rank may go without a heartbeat; rank 0's counts */
    /* Joining returns YD__ERR_INTERRUPTED once this is above 0. May be NULL. */
    const volatile sig_atomic_t *stop_signal;
} yd__group_settings;

/* Returns when all ranks have met. Takes over launch->listener. A world of one opens no socket. */
YD__SHARED yd__status yd__group_join(const yd__launch *launch, const yd__group_settings *settings,
                                     yd__group **group, yd__error *err);
/* Waits until all ranks leave or one fails, so that none exits while another is still saving, and
 * frees the group. Accepts NULL. */
YD__SHARED void yd__group_leave(yd__group *group);

YD__SHARED int yd__group_rank(const yd__group *group);
YD__SHARED int yd__group_size(const yd__group *group);
/* The ranks on this machine: as the launcher said, else those with this host name. */
YD__SHARED int yd__group_local_size(const yd__group *group);

/* What this rank is doing, for the others' errors: "validating", "training epoch 3". Copied. */
YD__SHARED void yd__group_set_phase(yd__group *group, const char *phase);
/* Tells the others why this rank cannot go on. Does nothing if the group has failed already. */
YD__SHARED void yd__group_fail(yd__group *group, const char *reason);
/* Fails as a collective would once a rank has died, failed or gone silent, but never blocks. */
YD__SHARED yd__status yd__group_check(const yd__group *group, yd__error *err);

/* In place. All ranks get the same bits, added in an order that only `count` and the number of
 * ranks decide. Neither allocates. */
YD__SHARED yd__status yd__group_sum_floats(yd__group *group, float *values, size_t count,
                                           yd__error *err);
YD__SHARED yd__status yd__group_sum_doubles(yd__group *group, double *values, size_t count,
                                            yd__error *err);

/* Replaces the contents of every other rank's buffer with rank 0's. */
YD__SHARED yd__status yd__group_broadcast(yd__group *group, yd__buffer *buffer, yd__error *err);

/* Replaces the contents of `all`, which is not `mine`, with every rank's bytes in rank order and
 * with no padding. `sizes` gets one size for each rank, and may be NULL. */
YD__SHARED yd__status yd__group_gather(yd__group *group, const yd__buffer *mine, yd__buffer *all,
                                       size_t *sizes, yd__error *err);

/* Fails on all ranks unless all give the same value. `what` is a noun: "dataset". */
YD__SHARED yd__status yd__group_agree(yd__group *group, uint64_t value, const char *what,
                                      yd__error *err);

#endif
