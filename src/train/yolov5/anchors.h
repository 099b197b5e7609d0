/* The anchors of a new run. A model that is built with a count of anchors starts with
 * placeholders, (0, 1), (2, 3) and so on, which AutoAnchor is meant to replace. */
#ifndef YD__TRAIN_YOLOV5_ANCHORS_H
#define YD__TRAIN_YOLOV5_ANCHORS_H

#include "train/family.h"

/* AutoAnchor: replaces the anchors in `params` if they fit the training labels badly. */
YD__SHARED yd_status yd__anchors_fit(const yd__run_start *start, float *params, yd_error *err);
/* Replaces placeholders that are left in `params` by the anchors of --cfg or else of --weights.
 * Fails if neither has that many. */
YD__SHARED yd_status yd__anchors_replace_placeholders(const yd__run_start *start, float *params,
                                                      yd_error *err);

#endif
