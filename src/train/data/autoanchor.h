/* AutoAnchor: checks that the anchors suit the labels, and fits new ones if they do not. */
#ifndef YD__TRAIN_DATA_AUTOANCHOR_H
#define YD__TRAIN_DATA_AUTOANCHOR_H

#include "train/data/dataset.h"

typedef struct yd__autoanchor_settings {
    int image_size;
    double threshold; /* the hyperparameter anchor_t */
    uint64_t seed;
    const yd__log *log;
} yd__autoanchor_settings;

/* `anchors` is `count` pairs of width and height, in pixels, over all levels. When *replaced, it
 * holds the new ones, by rising area. The result depends on the arguments alone. */
YD__SHARED yd_status yd__autoanchor(const yd__dataset *dataset,
                                    const yd__autoanchor_settings *settings, float *anchors,
                                    int count, bool *replaced, yd_error *err);

#endif
