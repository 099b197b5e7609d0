/* The files of --weights, on the device and ready for inference. */
#ifndef YD__RUN_WEIGHTS_H
#define YD__RUN_WEIGHTS_H

#include "checkpoint/checkpoint.h"
#include "run/predictor.h"
#include "run/session.h"

/* Starts as YD__ZERO. Its members have one class count. */
typedef struct yd__weights {
    int count;
    yd__checkpoint *checkpoints[YD__ENSEMBLE_MAX];
    yd__model *models[YD__ENSEMBLE_MAX];
    yd__ensemble_member members[YD__ENSEMBLE_MAX];
} yd__weights;

/* Every rank calls it, and only rank 0 needs the files. Free the weights after a failure too. */
YD__SHARED yd__status yd__weights_load(const yd__session *session, const char *const *paths,
                                       int count, yd__weights *weights, yd__error *err);
YD__SHARED void yd__weights_free(yd__weights *weights, yd__device *device); /* leaves YD__ZERO */

/* Rounds a side of --imgsz up to one that all members take, and warns if that changes it. */
YD__SHARED int yd__weights_image_size(const yd__weights *weights, int requested,
                                      const yd__log *log);

/* Warns if `names`, which are those of the file `source`, are not the checkpoint's. */
YD__SHARED void yd__weights_compare_names(const yd__checkpoint *checkpoint,
                                          const char *const *names, const char *source,
                                          const yd__log *log);

/* Replaces the first file by one that holds only what inference uses, in half precision. One that
 * is like that already is left alone. */
YD__SHARED yd__status yd__weights_strip(const yd__weights *weights, const yd__log *log,
                                        yd__error *err);

#endif
