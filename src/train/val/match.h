/* Judges one image's detections against its labels. */
#ifndef YD__TRAIN_VAL_MATCH_H
#define YD__TRAIN_VAL_MATCH_H

#include "infer/detect/detection.h"

/* The IoUs 0.50, 0.55, ... 0.95. */
enum { YD__IOU_STEPS = 10 };

/* Where an original image lies in the network's input. */
typedef struct yd__frame {
    float left, top;     /* half the padding */
    float scale;         /* input pixels per original pixel */
    float width, height; /* of the original */
} yd__frame;

/* From the input's pixels to the original's, clipped to it. */
YD__SHARED yd__corners yd__frame_restore(const yd__frame *frame, yd__corners box);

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
