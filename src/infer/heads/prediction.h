/* A prediction is what a head gives for one anchor of one cell. Decoded, it is a row of floats. */
#ifndef YD__INFER_HEADS_PREDICTION_H
#define YD__INFER_HEADS_PREDICTION_H

#include "infer/backend.h"

#include <math.h>

/* The order of a decoded row, for every head, and of the anchor head's logits. */
enum { YD__SLOT_X, YD__SLOT_Y, YD__SLOT_W, YD__SLOT_H, YD__SLOT_OBJECT, YD__SLOT_CLASSES };

typedef struct yd__box {
    float x, y, w, h; /* centre and size */
} yd__box;

YD__PORTABLE int yd__slot_size(const yd__heads *heads)
{
    return YD__SLOT_CLASSES + heads->class_count;
}

/* Of one image, on one level. */
YD__PORTABLE size_t yd__level_slots(const yd__heads *heads, int level)
{
    return (size_t)heads->anchor_count * heads->levels[level].h * heads->levels[level].w;
}

/* Of one image, on all levels. */
YD__PORTABLE size_t yd__image_slots(const yd__heads *heads)
{
    size_t predictions = 0;
    for (int level = 0; level < heads->level_count; level++)
        predictions += yd__level_slots(heads, level);
    return predictions;
}

/* An anchor box's width and height, in cells. */
YD__PORTABLE const float *yd__slot_anchor(const yd__heads *heads, int level, int anchor)
{
    return heads->anchors + ((size_t)level * heads->anchor_count + anchor) * 2;
}

YD__PORTABLE float yd__sigmoid(float logit)
{
    return 1.0f / (1.0f + expf(-logit));
}

#endif
