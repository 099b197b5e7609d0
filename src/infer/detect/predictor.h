/* From a batch to the rows that NMS takes, for val and detect alike. The rows of several models,
 * and of --augment's three views of an image, are pooled. */
#ifndef YD__INFER_DETECT_PREDICTOR_H
#define YD__INFER_DETECT_PREDICTOR_H

#include "base/log.h"
#include "infer/detect/nms.h"
#include "infer/model/net.h"

/* One model of an ensemble, on the device. */
typedef struct yd__ensemble_member {
    const yd__model *model;
    yd__net *net;
    float *values;
} yd__ensemble_member;

/* Models with one class count, and whether they use test-time augmentation. It owns nothing. */
typedef struct yd__ensemble {
    const yd__ensemble_member *members;
    int count;
    bool augment;
} yd__ensemble;

static inline int yd__ensemble_classes(const yd__ensemble *ensemble)
{
    return ensemble->members[0].model->class_count;
}

/* For --no-nms, before a net is created. A model without that branch keeps NMS, which it logs. */
YD__SHARED void yd__model_prefer_one_to_one(yd__model *model, const yd__log *log);

/* A lone model's one-to-one branch finds each object once. Pooled rows would repeat it. */
static inline bool yd__ensemble_is_nms_free(const yd__ensemble *ensemble)
{
    return ensemble->count == 1 && !ensemble->augment &&
           ensemble->members[0].model->branch == YD__ONE_TO_ONE;
}

/* `settings` as they apply to this ensemble's rows for an input of this shape. */
YD__SHARED yd__nms_settings yd__ensemble_nms(const yd__ensemble *ensemble,
                                             yd__nms_settings settings, int height, int width);

/* The sides of its images are multiples of this. */
YD__SHARED int yd__ensemble_grid(const yd__ensemble *ensemble);

/* The heads for an input of this shape, without their data. */
YD__SHARED yd__head_outputs yd__head_shapes(const yd__model *model, int height, int width);

/* The batch size that suits the device, at least 1, for a `shape` of one image. The nets must be
 * prepared again after it. */
YD__SHARED yd_status yd__ensemble_chunk(const yd__ensemble *ensemble, const yd__device *device,
                                        const yd__net_shape *shape, int *images, yd_error *err);

/* The most rows that an image of this shape can have. */
YD__SHARED size_t yd__ensemble_predictions(const yd__ensemble *ensemble, int height, int width);
/* The device memory that a predictor takes for each image of this shape. */
YD__SHARED size_t yd__ensemble_rows_bytes(const yd__ensemble *ensemble, int height, int width);

typedef struct yd__predictor yd__predictor;

/* Loads the nets for inference. A batch will have up to `most_images`, whose
 * yd__ensemble_rows_bytes should add up to `rows_bytes` at most; if not, the memory grows. */
YD__SHARED yd_status yd__predictor_create(const yd__ensemble *ensemble, yd__device *device,
                                          float threshold, int most_images, size_t rows_bytes,
                                          yd__predictor **predictor, yd_error *err);
YD__SHARED void yd__predictor_destroy(yd__predictor *predictor); /* waits; accepts NULL */

/* Makes room for a batch with this many predictions, even if all of them pass the threshold. */
YD__SHARED yd_status yd__predictor_reserve(yd__predictor *predictor, size_t rows, yd_error *err);
YD__SHARED void yd__predictor_set_threshold(yd__predictor *predictor, float threshold);
/* Makes the nets compute all their outputs, as a loss needs, and not only those that are decoded.
 */
YD__SHARED void yd__predictor_keep_logits(yd__predictor *predictor);

/* Runs a batch whose recipes do not warp, and downloads the rows that passed the threshold. `shape`
 * is what the nets are prepared for. */
YD__SHARED yd_status yd__predictor_run(yd__predictor *predictor, const yd__net_shape *shape,
                                       const yd__batch *batch, yd_error *err);

/* The same in four parts. `begin` queues the first forward pass and `decode` the rest. `fetch`
 * waits for the counts and queues the download of the rows, which then stay valid from `wait` until
 * the next fetch. The next batch may begin before this one's fetch, but is decoded only after it.
 */
YD__SHARED yd_status yd__predictor_begin(yd__predictor *predictor, const yd__net_shape *shape,
                                         const yd__batch *batch, yd_error *err);
YD__SHARED yd_status yd__predictor_decode(yd__predictor *predictor, const yd__net_shape *shape,
                                          const yd__batch *batch, yd_error *err);
YD__SHARED yd_status yd__predictor_fetch(yd__predictor *predictor, yd_error *err);
YD__SHARED yd_status yd__predictor_wait(yd__predictor *predictor, yd_error *err);

/* An image's rows, in the batch's pixels, by member and then by view. Safe from any thread. */
YD__SHARED const float *yd__predictor_rows(const yd__predictor *predictor, int image, int *count);

#endif
