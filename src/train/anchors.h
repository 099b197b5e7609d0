/* A model that is built with a count of anchors starts with placeholders: (0, 1), (2, 3) and so on.
 * AutoAnchor is meant to replace them. */
#ifndef YD__TRAIN_ANCHORS_H
#define YD__TRAIN_ANCHORS_H

#include "infer/pt/checkpoint.h"
#include "options/options.h"

/* Replaces placeholders that are left in `values` by the anchors of --cfg or else of `weights`,
 * which may be NULL. Fails if neither has that many. */
YD__SHARED yd_status yd__anchors_replace_placeholders(const yd__model *model,
                                                      const yd__options *options,
                                                      const yd__checkpoint *weights,
                                                      const yd__log *log, float *values,
                                                      yd_error *err);

#endif
