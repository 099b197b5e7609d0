/* YOLOv5's rates, momentum and accumulation, as pure functions of the iteration. */
#ifndef YD__TRAIN_SCHEDULE_H
#define YD__TRAIN_SCHEDULE_H

#include "options/hyp.h"

typedef struct yd__schedule {
    const yd__hyp *hyp;
    int epochs, epoch_batches;
    int batch_size; /* over all ranks */
    bool cosine;
    bool warms_momentum; /* SGD does, Adam does not */
} yd__schedule;

typedef struct yd__schedule_point {
    double rates[3]; /* per group */
    double momentum;
    int accumulate; /* batches from one optimiser step to the next */
} yd__schedule_point;

/* `iteration` counts batches from the start of the run. */
YD__SHARED yd__schedule_point yd__schedule_at(const yd__schedule *schedule, int64_t iteration);

/* Scaled, so that it keeps its proportion to a gradient summed over the accumulated batches. */
YD__SHARED double yd__schedule_weight_decay(const yd__hyp *hyp, int batch_size);

#endif
