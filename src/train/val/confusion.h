/* YOLOv5's confusion matrix, kept as the list of what it counts. The lists of images, threads and
 * ranks are simply joined, in any order. */
#ifndef YD__TRAIN_VAL_CONFUSION_H
#define YD__TRAIN_VAL_CONFUSION_H

#include "base/memory.h"
#include "train/val/match.h"

enum { YD__BACKGROUND = -1 };

/* One count in the cell [predicted][actual]. Each is a class, or YD__BACKGROUND. */
typedef struct yd__confusion {
    int32_t predicted, actual;
} yd__confusion;

/* Appends one image's yd__confusion values to `list`, which is marked `failed` if memory runs out.
 * Takes all that NMS kept, in the same pixels as the ground truth, whose `matched` is not read. */
YD__SHARED void yd__confusion_add(yd__buffer *list, const yd__detection *detections,
                                  int detection_count, const yd__ground_truth *ground_truths,
                                  int ground_truth_count);

#endif
