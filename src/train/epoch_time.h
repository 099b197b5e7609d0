/* Where an epoch's time went, over all ranks. */
#ifndef YD__TRAIN_EPOCH_TIME_H
#define YD__TRAIN_EPOCH_TIME_H

#include "dist/collectives.h"

/* One rank's seconds. */
typedef struct yd__epoch_time {
    double data;          /* waiting for the loader */
    double compute;       /* the rest of the batches' time */
    double communication; /* in the host's collectives, waiting for slower ranks included */
    double validation;
    double saving; /* the part that blocks training; files are written in the background */
} yd__epoch_time;

/* Bracket the training batches. What is not spent on data, collectives or saving between the two
 * counts as compute. */
YD__SHARED yd__epoch_time yd__epoch_time_start(const yd__epoch_time *time, const yd_group *group);
YD__SHARED void yd__epoch_time_stop(yd__epoch_time *time, const yd_group *group,
                                    yd__epoch_time started);

/* Every rank calls it. Logs the means over the ranks, but the longest time for saving, and names
 * the rank that took longest over its own data and compute. */
YD__SHARED yd_status yd__epoch_time_report(yd_group *group, const yd__epoch_time *own,
                                           const yd__log *log, yd_error *err);

#endif
