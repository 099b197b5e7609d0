#ifndef YD__INFER_IMAGE_LABEL_H
#define YD__INFER_IMAGE_LABEL_H

#include "base/common.h"

/* One object: its centre and size as shares of the picture's width and height. */
typedef struct yd__label {
    int32_t class_id;
    float x, y, w, h;
} yd__label;

/* A corner of an object's polygon, as shares of the same. */
typedef struct yd__point {
    float x, y;
} yd__point;

#endif
