/* Validation, shared among all ranks. See docs/reference.md. */
#ifndef YD__TRAIN_VAL_VALIDATOR_H
#define YD__TRAIN_VAL_VALIDATOR_H

#include "infer/detect/predictor.h"
#include "train/loss/criterion.h"
#include "train/session.h"
#include "train/val/metrics.h"
#include "train/val/settings.h"

/* Where a rank's time for its own images went. */
typedef struct yd__validation_time {
    int images;
    double loading, inference, nms; /* seconds */
} yd__validation_time;

/* All but `time` has the same bits on every rank, however many there are. Only rank 0 has curves.
 */
typedef struct yd__validation {
    yd__metrics metrics;             /* the caller frees them; YD__ZERO after a failure */
    double loss[YD__MAX_LOSS_TERMS]; /* the mean over batches */
    yd__validation_time time;
} yd__validation;

/* Every rank calls it, with the same settings and the same weights. It replaces what the nets were
 * loaded with and prepared for. If any rank's stop signal is set, all return YD_STOPPED
 * and the group stays usable. */
YD__SHARED yd_status yd__validate(const yd__session *session, const yd__ensemble *ensemble,
                                  const yd__validation_settings *settings, yd__validation *result,
                                  yd_error *err);

/* The device memory that this rank's yd__validate would need. The net must be prepared after it. */
YD__SHARED yd_status yd__validation_measure(const yd__session *session, const yd__model *model,
                                            yd__net *net, const yd__validation_settings *settings,
                                            yd__footprint *footprint, yd_error *err);

#endif
