/* Where the anchor head keeps a prediction's logits, and how they give a box. For both backends. */
#ifndef YD__INFER_HEADS_ANCHOR_BOX_H
#define YD__INFER_HEADS_ANCHOR_BOX_H

#include "infer/heads/prediction.h"

/* The index of a prediction's first element in a level's view, or in that of its gradient. */
YD__PORTABLE size_t yd__anchor_offset(const yd__head_outputs *heads, const yd__view *view,
                                      int image, int anchor, int y, int x)
{
    size_t pixel = ((size_t)image * view->h + y) * view->w + x;
    return pixel * view->pitch + (size_t)anchor * yd__prediction_size(heads);
}

/* The box in cells, from its cell's corner. `grads` gets each part's derivative by its logit. */
YD__PORTABLE yd__box yd__anchor_box(const float logits[4], const float anchor[2], yd__box *grads)
{
    float x = yd__sigmoid(logits[YD__PRED_X]), y = yd__sigmoid(logits[YD__PRED_Y]);
    float w = yd__sigmoid(logits[YD__PRED_W]), h = yd__sigmoid(logits[YD__PRED_H]);
    yd__box box = {2 * x - 0.5f, 2 * y - 0.5f, 4 * w * w * anchor[0], 4 * h * h * anchor[1]};
    grads->x = 2 * x * (1 - x);
    grads->y = 2 * y * (1 - y);
    grads->w = 2 * box.w * (1 - w);
    grads->h = 2 * box.h * (1 - h);
    return box;
}

/* Writes the first four values of a decoded row: the box in the input's pixels. */
YD__PORTABLE void yd__anchor_decode_box(const float logits[4], const float anchor[2], int stride,
                                        int y, int x, float row[4])
{
    yd__box grads;
    yd__box box = yd__anchor_box(logits, anchor, &grads);
    row[YD__PRED_X] = (box.x + (float)x) * (float)stride;
    row[YD__PRED_Y] = (box.y + (float)y) * (float)stride;
    row[YD__PRED_W] = box.w * (float)stride;
    row[YD__PRED_H] = box.h * (float)stride;
}

#endif
