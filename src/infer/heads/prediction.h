/* A prediction is what a head gives for one anchor of one cell. Decoded, it is a row of floats. */
#ifndef YD__INFER_HEADS_PREDICTION_H
#define YD__INFER_HEADS_PREDICTION_H

#include "infer/backend.h"

#include <math.h>

/* The order of a decoded row, for every head, and of the anchor head's logits. */
enum { YD__PRED_X, YD__PRED_Y, YD__PRED_W, YD__PRED_H, YD__PRED_OBJECT, YD__PRED_CLASSES };

typedef struct yd__box {
    float x, y, w, h; /* centre and size */
} yd__box;

YD__PORTABLE int yd__prediction_size(const yd__head_outputs *heads)
{
    return YD__PRED_CLASSES + heads->class_count;
}

/* Of one image, on one level. */
YD__PORTABLE size_t yd__level_predictions(const yd__head_outputs *heads, int level)
{
    return (size_t)heads->anchor_count * heads->levels[level].h * heads->levels[level].w;
}

/* Of one image, on all levels. */
YD__PORTABLE size_t yd__image_predictions(const yd__head_outputs *heads)
{
    size_t predictions = 0;
    for (int level = 0; level < heads->level_count; level++)
        predictions += yd__level_predictions(heads, level);
    return predictions;
}

/* An anchor box's width and height, in cells. */
YD__PORTABLE const float *yd__anchor_size(const yd__head_outputs *heads, int level, int anchor)
{
    return heads->anchors + ((size_t)level * heads->anchor_count + anchor) * 2;
}

YD__PORTABLE float yd__sigmoid(float logit)
{
    return 1.0f / (1.0f + expf(-logit));
}

#endif
