/* YOLOv5's row in the table of model families. */
#ifndef YD__TRAIN_YOLOV5_FAMILY_H
#define YD__TRAIN_YOLOV5_FAMILY_H

#include "train/family.h"

YD__SHARED const yd__family *yd__yolov5_family(void);

#endif
