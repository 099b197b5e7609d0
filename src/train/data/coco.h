/* coco.yaml and coco128.yaml, which need no file. Their paths start in the working folder. */
#ifndef YD__TRAIN_DATA_COCO_H
#define YD__TRAIN_DATA_COCO_H

#include "base/common.h"

typedef struct yd__builtin_data {
    const char *name, *yaml;
    const char *advice; /* for when its images are missing */
} yd__builtin_data;

YD__SHARED const yd__builtin_data *yd__builtin_data_named(const char *name); /* or NULL */

#endif
