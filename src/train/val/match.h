/* Judges one image's detections against its labels. */
#ifndef YD__TRAIN_VAL_MATCH_H
#define YD__TRAIN_VAL_MATCH_H

#include "infer/detect/detection.h"

/* The IoUs 0.50, 0.55, ... 0.95. */
enum { YD__IOU_STEPS = 10 };

/* A label, in the same pixels as the detections. */
typedef struct yd__truth {
    yd__corners box;
    int32_t class_id;
    uint32_t found; /* bit i: a detection has claimed it at IoU step i. Starts as 0 */
} yd__truth;

/* All that the metrics need of a detection. */
typedef struct yd__verdict {
    float score;
    int32_t class_id;
    uint32_t hits; /* bit i: a true positive at IoU step i */
} yd__verdict;

/* Call it for an image's detections in turn, best first. Each may claim only the label of its class
 * that it overlaps most, and is a false positive at the steps where that one is taken. */
YD__SHARED yd__verdict yd__match(const yd__detection *detection, yd__truth *truths, int count);

#endif
