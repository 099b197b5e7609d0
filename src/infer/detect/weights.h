/* The files of --weights, on the device and ready for inference. */
#ifndef YD__INFER_DETECT_WEIGHTS_H
#define YD__INFER_DETECT_WEIGHTS_H

#include "infer/detect/predictor.h"
#include "infer/pt/checkpoint.h"
#include "train/data/config.h"
#include "train/session.h"

/* Starts as YD__ZERO. Its members have one class count. */
typedef struct yd__weights {
    int count;
    yd__checkpoint *checkpoints[YD__ENSEMBLE_MAX];
    yd__model *models[YD__ENSEMBLE_MAX];
    yd__ensemble_member members[YD__ENSEMBLE_MAX];
} yd__weights;

/* Every rank calls it, and only rank 0 needs the files. Free the weights after a failure too. The
 * members number their classes as `data` does or, if that is NULL, as the first file does. */
YD__SHARED yd_status yd__weights_load(const yd__session *session, const yd__paths *paths,
                                      const yd__data_config *data, yd__weights *weights,
                                      yd_error *err);
YD__SHARED void yd__weights_free(yd__weights *weights, yd__device *device); /* leaves YD__ZERO */

/* Rounds a side of --imgsz up to one that all members take, and warns if that changes it. */
YD__SHARED int yd__weights_image_size(const yd__weights *weights, int requested,
                                      const yd__log *log);

#endif
