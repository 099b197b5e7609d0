#ifndef YD__INFER_DETECT_DETECTION_H
#define YD__INFER_DETECT_DETECTION_H

#include "base/common.h"

/* A box by its edges, in pixels. */
typedef struct yd__corners {
    float left, top, right, bottom;
} yd__corners;

typedef struct yd__detection {
    yd__corners box;
    float score;
    int32_t class_id;
} yd__detection;

static inline yd__corners yd__corners_around(float x, float y, float w, float h)
{
    yd__corners box = {x - w / 2, y - h / 2, x + w / 2, y + h / 2};
    return box;
}

/* `epsilon` is added to the union. Boxes that do not overlap give 0. */
static inline float yd__corners_iou(yd__corners a, yd__corners b, float epsilon)
{
    float w = YD__MIN(a.right, b.right) - YD__MAX(a.left, b.left);
    float h = YD__MIN(a.bottom, b.bottom) - YD__MAX(a.top, b.top);
    if (!(w > 0 && h > 0)) return 0;
    float areas = (a.right - a.left) * (a.bottom - a.top) + (b.right - b.left) * (b.bottom - b.top);
    return w * h / (areas - w * h + epsilon);
}

#endif
