/* Validation, shared among all ranks. See docs/validation.md. */
#ifndef YD__RUN_VALIDATOR_H
#define YD__RUN_VALIDATOR_H

#include "data/cache.h"
#include "eval/metrics.h"
#include "eval/nms.h"
#include "model/loss.h"
#include "model/net.h"
#include "run/session.h"

/* While training, YOLOv5 validates in batches this many times as large. */
enum { YD__VALIDATION_BATCH_FACTOR = 2 };

typedef struct yd__validation_settings {
    const yd__dataset *dataset; /* its classes are the model's, or one under nms.single_class */
    yd__cache *cache;           /* may be NULL */
    int image_size;
    int batch_size; /* fixes padded shapes and the loss's denominators, and bounds the memory */
    yd__nms_settings nms;
    const yd__loss_settings *loss; /* NULL for no loss */
} yd__validation_settings;

/* Where a rank's time for its own images went. */
typedef struct yd__validation_time {
    int images;
    double loading, inference, nms; /* seconds */
} yd__validation_time;

/* All but `time` has the same bits on every rank, however many there are. */
typedef struct yd__validation {
    yd__metrics metrics;         /* the caller frees them; YD__ZERO after a failure */
    double loss[YD__LOSS_TERMS]; /* the mean over batches */
    yd__validation_time time;
} yd__validation;

/* Every rank calls it, with the same settings and the same `values`, which are on the device. It
 * replaces what the net was loaded with and prepared for. If any rank's stop signal is set, all
 * return YD__ERR_INTERRUPTED and the group stays usable. */
YD__SHARED yd__status yd__validate(const yd__session *session, const yd__model *model, yd__net *net,
                                   float *values, const yd__validation_settings *settings,
                                   yd__validation *result, yd__error *err);

/* The device memory that this rank's yd__validate would need. The net must be prepared after it. */
YD__SHARED yd__status yd__validation_measure(const yd__session *session, const yd__model *model,
                                             yd__net *net, const yd__validation_settings *settings,
                                             yd__footprint *footprint, yd__error *err);

#endif
