/* The options of YOLOv5's releases since v2.0, brought to today's keys. */
#ifndef YD__TRAIN_YOLOV5_PYTHON_OPTIONS_H
#define YD__TRAIN_YOLOV5_PYTHON_OPTIONS_H

#include "infer/pt/checkpoint.h"
#include "train/options.h"

/* The options of any release's run as today's opt.yaml has them, with the
 * hyperparameters inline. They come from the folder's opt.yaml, else from the checkpoint; *source
 * says which. `folder` is NULL if the run has none here. */
YD__SHARED yd_status yd__python_options(const yd__checkpoint *checkpoint, const char *folder,
                                        const yd__train_options *launch, const yd__log *log,
                                        yd__arena *arena, yd__value **options, const char **source,
                                        yd_error *err);

#endif
