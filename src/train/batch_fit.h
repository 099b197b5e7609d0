/* Whether a batch size fits in the device's memory, worked out before anything large is made. */
#ifndef YD__TRAIN_BATCH_FIT_H
#define YD__TRAIN_BATCH_FIT_H

#include "train/replica.h"
#include "train/val/validator.h"

/* What will be on the device at once. */
typedef struct yd__workload {
    const yd__model *model;
    const bool *frozen;
    yd__sample_bounds bounds;
    int image_count; /* no batch is chosen larger than this; 0 for no such limit */
    const yd__validation_settings *validation; /* NULL for none. Its batch size is not read */
} yd__workload;

/* Replaces a batch size of YD__BATCH_AUTO by the largest that fits with some room to spare. Refuses
 * any other that does not fit, naming one that does. Every rank calls it, and gets the same. */
YD__SHARED yd_status yd__batch_fit(const yd__session *session, const yd__workload *workload,
                                   yd__train_options *options, yd_error *err);

#endif
