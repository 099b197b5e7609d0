/* YOLOv5's rates, momentum and accumulation, as pure functions of the iteration. */
#ifndef YD__TRAIN_YOLOV5_SCHEDULE_H
#define YD__TRAIN_YOLOV5_SCHEDULE_H

#include "train/family.h"

YD__SHARED yd__schedule_point yd__yolov5_schedule_at(const yd__schedule *schedule,
                                                     int64_t iteration);

/* Scaled, so that it keeps its proportion to a gradient summed over the accumulated batches. */
YD__SHARED double yd__yolov5_weight_decay(const yd__hyp *hyp, int batch_size);

#endif
