/* Runs that were begun by Python YOLOv5. */
#ifndef YD__TRAIN_YOLOV5_PYTHON_RUN_H
#define YD__TRAIN_YOLOV5_PYTHON_RUN_H

#include "train/family.h"

/* A number that is not negative, or a tensor or array of one; else `otherwise`. */
YD__SHARED double yd__python_number(const yd__value *value, double otherwise);

/* Gives the state that yolodist would have saved in the checkpoint's place. What YOLOv5 does not
 * record is 0: the dataset's fingerprint and the number of ranks. */
YD__SHARED yd_status yd__python_run_import(yd__run_import *request, yd_error *err);

#endif
