/* Validation, shared among all ranks. See docs/reference.md. */
#ifndef YD__TRAIN_VAL_VALIDATOR_H
#define YD__TRAIN_VAL_VALIDATOR_H

#include "infer/detect/nms.h"
#include "infer/detect/predictor.h"
#include "train/data/cache.h"
#include "train/loss/criterion.h"
#include "train/session.h"
#include "train/val/metrics.h"

/* While training, YOLOv5 validates in batches this many times as large. */
enum { YD__VALIDATION_BATCH_FACTOR = 2 };

/* The files that a validation writes. Ranks must agree on whether there are any, and which. */
typedef struct yd__validation_outputs {
    bool plots, labels, json;
    /* Only rank 0 needs the rest. */
    const char *folder;
    const char *const *names; /* by class */
    bool label_scores;
    const char *weights; /* whose stem the JSON's name begins with; "" in training */
    bool coco_ids;
} yd__validation_outputs;

typedef struct yd__validation_settings {
    const yd__dataset *dataset; /* its classes are the model's, or one under nms.single_class */
    yd__cache *cache;           /* may be NULL */
    int image_size;
    int batch_size; /* fixes padded shapes and the loss's denominators, and bounds the memory */
    yd__nms_settings nms;
    const yd__loss_settings
        *loss;      /* NULL for no loss; else the ensemble is one model, unaugmented */
    bool is_square; /* see yd__val_order_square */
    bool is_hybrid; /* the labels join the detections before NMS, with a score of 1 */
    yd__validation_outputs outputs;
    /* May be NULL. Rank 0 calls it just before it writes, and it may change outputs.folder. */
    yd_status (*before_writing)(void *user, yd_error *err);
    void *user;
} yd__validation_settings;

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
