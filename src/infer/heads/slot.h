/* A slot is what Detect predicts for one anchor in one cell. */
#ifndef YD__INFER_HEADS_SLOT_H
#define YD__INFER_HEADS_SLOT_H

#include "infer/backend.h"

#include <math.h>

/* The order of a slot's logits, and of a decoded row. */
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
    size_t slots = 0;
    for (int level = 0; level < heads->level_count; level++) slots += yd__level_slots(heads, level);
    return slots;
}

/* The index of a slot's first element in a level's view, or in that of its gradient. */
YD__PORTABLE size_t yd__slot_offset(const yd__heads *heads, const yd__view *view, int image,
                                    int anchor, int y, int x)
{
    size_t pixel = ((size_t)image * view->h + y) * view->w + x;
    return pixel * view->pitch + (size_t)anchor * yd__slot_size(heads);
}

/* Its width and height, in cells. */
YD__PORTABLE const float *yd__slot_anchor(const yd__heads *heads, int level, int anchor)
{
    return heads->anchors + ((size_t)level * heads->anchor_count + anchor) * 2;
}

YD__PORTABLE float yd__slot_sigmoid(float logit)
{
    return 1.0f / (1.0f + expf(-logit));
}

/* The box in cells, from its cell's corner. `slopes` gets each part's derivative by its logit. */
YD__PORTABLE yd__box yd__slot_box(const float logits[4], const float anchor[2], yd__box *slopes)
{
    float x = yd__slot_sigmoid(logits[YD__SLOT_X]), y = yd__slot_sigmoid(logits[YD__SLOT_Y]);
    float w = yd__slot_sigmoid(logits[YD__SLOT_W]), h = yd__slot_sigmoid(logits[YD__SLOT_H]);
    yd__box box = {2 * x - 0.5f, 2 * y - 0.5f, 4 * w * w * anchor[0], 4 * h * h * anchor[1]};
    slopes->x = 2 * x * (1 - x);
    slopes->y = 2 * y * (1 - y);
    slopes->w = 2 * box.w * (1 - w);
    slopes->h = 2 * box.h * (1 - h);
    return box;
}

/* Writes the first four values of a decoded row: the box in the input's pixels. */
YD__PORTABLE void yd__slot_decode_box(const float logits[4], const float anchor[2], int stride,
                                      int y, int x, float row[4])
{
    yd__box slopes;
    yd__box box = yd__slot_box(logits, anchor, &slopes);
    row[YD__SLOT_X] = (box.x + (float)x) * (float)stride;
    row[YD__SLOT_Y] = (box.y + (float)y) * (float)stride;
    row[YD__SLOT_W] = box.w * (float)stride;
    row[YD__SLOT_H] = box.h * (float)stride;
}

#endif
