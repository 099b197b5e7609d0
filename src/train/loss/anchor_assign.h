/* YOLOv5's target assignment. A label is matched with the anchors that fit its size, in its own
 * cell and in the nearest neighbours. Each such pair of a label and a prediction is a positive. */
#ifndef YD__TRAIN_LOSS_ANCHOR_ASSIGN_H
#define YD__TRAIN_LOSS_ANCHOR_ASSIGN_H

#include "infer/heads/anchor_box.h"

/* One pass for each cell that a label can match. When positives share a prediction, the last in the
 * order (pass, label) sets its objectness target. */
typedef enum yd__assign_pass {
    YD__ASSIGN_CENTRE,
    YD__ASSIGN_LEFT,
    YD__ASSIGN_ABOVE,
    YD__ASSIGN_RIGHT,
    YD__ASSIGN_BELOW,
    YD__ASSIGN_PASSES
} yd__assign_pass;

/* The label in a level's cells. */
YD__PORTABLE yd__box yd__assign_box(const yd__label *label, const yd__view *level)
{
    float width = (float)level->w, height = (float)level->h;
    yd__box box = {yd__rounded_product(label->x, width), yd__rounded_product(label->y, height),
                   label->w * width, label->h * height};
    return box;
}

YD__PORTABLE bool yd__assign_fits(yd__box box, const float anchor[2], float threshold)
{
    float wide = box.w / anchor[0], high = box.h / anchor[1];
    return wide < threshold && 1 / wide < threshold && high < threshold && 1 / high < threshold;
}

/* Whether a centre this far from an edge of the grid also matches the next cell towards that edge.
 */
YD__PORTABLE bool yd__assign_has_neighbour(float distance)
{
    return distance > 1 && distance - floorf(distance) < 0.5f;
}

YD__PORTABLE int yd__assign_index(float position, int side)
{
    return position >= (float)side ? side - 1 : position > 0 ? (int)position : 0;
}

/* Finds the cell that a box matches in this pass; false when there is none. */
YD__PORTABLE bool yd__assign_cell(yd__box box, const yd__view *level, int pass, int *y, int *x)
{
    bool found = true;
    switch (pass) {
    case YD__ASSIGN_LEFT:
        found = yd__assign_has_neighbour(box.x);
        box.x -= 0.5f;
        break;
    case YD__ASSIGN_ABOVE:
        found = yd__assign_has_neighbour(box.y);
        box.y -= 0.5f;
        break;
    case YD__ASSIGN_RIGHT:
        found = yd__assign_has_neighbour((float)level->w - box.x);
        box.x += 0.5f;
        break;
    case YD__ASSIGN_BELOW:
        found = yd__assign_has_neighbour((float)level->h - box.y);
        box.y += 0.5f;
        break;
    default: break;
    }
    *y = yd__assign_index(box.y, level->h);
    *x = yd__assign_index(box.x, level->w);
    return found;
}

/* How many positives a label has on a level. */
YD__PORTABLE int yd__assign_count(const yd__label *label, const yd__head_outputs *heads, int level,
                                  float threshold)
{
    yd__box box = yd__assign_box(label, &heads->levels[level]);
    int anchors = 0, cells = 0, y, x;
    for (int anchor = 0; anchor < heads->anchor_count; anchor++)
        anchors += yd__assign_fits(box, yd__anchor_size(heads, level, anchor), threshold);
    for (int pass = 0; pass < YD__ASSIGN_PASSES; pass++)
        cells += yd__assign_cell(box, &heads->levels[level], pass, &y, &x);
    return anchors * cells;
}

#endif
