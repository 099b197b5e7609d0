/* Ground-truth boxes and polygons. */
#ifndef YD__INFER_IMAGE_LABEL_H
#define YD__INFER_IMAGE_LABEL_H

#include "base/common.h"

/* One object: its centre and size, normalised to the image's width and height. */
typedef struct yd__label {
    int32_t class_id;
    float x, y, w, h;
} yd__label;

/* A label's polygon has normalised corners; elsewhere a point is in pixels. */
typedef struct yd__point {
    float x, y;
} yd__point;

#endif
