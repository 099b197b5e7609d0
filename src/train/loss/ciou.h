/* Complete IoU: overlap, less a penalty for the centres' distance and one for unlike proportions.
 */
#ifndef YD__TRAIN_LOSS_CIOU_H
#define YD__TRAIN_LOSS_CIOU_H

#include "infer/heads/slot.h"

#define YD__CIOU_EPSILON 1e-7f

/* A length along one axis, with its derivatives by the first box's centre and size. */
typedef struct yd__ciou_length {
    float value, by_centre, by_size;
} yd__ciou_length;

/* The derivative of max(a, b) by a. A tie is shared. */
YD__PORTABLE float yd__ciou_step(float a, float b)
{
    return a > b ? 1.0f : a < b ? 0.0f : 0.5f;
}

/* What two intervals have in common, and their hull. */
YD__PORTABLE void yd__ciou_axis(float centre, float size, float other_centre, float other_size,
                                yd__ciou_length *common, yd__ciou_length *hull)
{
    float low = centre - size / 2, other_low = other_centre - other_size / 2;
    float high = centre + size / 2, other_high = other_centre + other_size / 2;
    float low_inside = yd__ciou_step(low, other_low), high_inside = yd__ciou_step(other_high, high);

    common->value = YD__MIN(high, other_high) - YD__MAX(low, other_low);
    common->by_centre = high_inside - low_inside;
    common->by_size = (high_inside + low_inside) / 2;
    hull->value = YD__MAX(high, other_high) - YD__MIN(low, other_low);
    hull->by_centre = -common->by_centre;
    hull->by_size = 1 - common->by_size;
    if (common->value < 0) common->value = common->by_centre = common->by_size = 0;
}

/* `slopes` gets the derivatives by `box`, for which the proportion penalty's weight is constant. */
YD__PORTABLE float yd__ciou(yd__box box, yd__box target, yd__box *slopes)
{
    yd__ciou_length common_w, common_h, hull_w, hull_h;
    yd__ciou_axis(box.x, box.w, target.x, target.w, &common_w, &hull_w);
    yd__ciou_axis(box.y, box.h, target.y, target.h, &common_h, &hull_h);

    float common = common_w.value * common_h.value;
    float either = box.w * box.h + target.w * target.h - common + YD__CIOU_EPSILON;
    float iou = common / either;
    float by_common = (1 + iou) / either, by_area = -iou / either;
    float by_common_w = by_common * common_h.value, by_common_h = by_common * common_w.value;

    float dx = box.x - target.x, dy = box.y - target.y;
    float diagonal = hull_w.value * hull_w.value + hull_h.value * hull_h.value + YD__CIOU_EPSILON;
    float distance = (dx * dx + dy * dy) / diagonal;
    float by_hull_w = 2 * distance * hull_w.value / diagonal;
    float by_hull_h = 2 * distance * hull_h.value / diagonal;

    const float per_square_radian = (float)(4 / (YD__PI * YD__PI));
    float angle = atan2f(target.w, target.h) - atan2f(box.w, box.h);
    float unlikeness = per_square_radian * angle * angle;
    float weight = unlikeness / (unlikeness - iou + (1 + YD__CIOU_EPSILON));
    /* The floor keeps the slopes of a box that has shrunk to nothing finite. */
    float turn =
        2 * weight * per_square_radian * angle / YD__MAX(box.w * box.w + box.h * box.h, 1e-30f);

    slopes->x = by_common_w * common_w.by_centre + by_hull_w * hull_w.by_centre - 2 * dx / diagonal;
    slopes->y = by_common_h * common_h.by_centre + by_hull_h * hull_h.by_centre - 2 * dy / diagonal;
    slopes->w =
        by_common_w * common_w.by_size + by_hull_w * hull_w.by_size + (by_area + turn) * box.h;
    slopes->h =
        by_common_h * common_h.by_size + by_hull_h * hull_h.by_size + (by_area - turn) * box.w;
    return iou - (distance + weight * unlikeness);
}

#endif
