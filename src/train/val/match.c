#include "train/val/match.h"

#define YD__MATCH_EPSILON 1e-7f

static uint32_t yd__match_steps_reached(float iou)
{
    uint32_t steps = 0;
    for (int i = 0; i < YD__IOU_STEPS && iou >= (float)(0.5 + 0.05 * i); i++) steps |= 1u << i;
    return steps;
}

yd__match yd__match_detection(const yd__detection *detection, yd__ground_truth *ground_truths,
                              int count)
{
    yd__ground_truth *nearest = NULL;
    float nearest_iou = 0;
    for (int i = 0; i < count; i++) {
        if (ground_truths[i].class_id != detection->class_id) continue;
        float iou = yd__corners_iou(ground_truths[i].box, detection->box, YD__MATCH_EPSILON);
        if (iou >= nearest_iou) {
            nearest = &ground_truths[i];
            nearest_iou = iou;
        }
    }
    yd__match match = {detection->score, detection->class_id, 0};
    if (nearest) {
        match.hits = yd__match_steps_reached(nearest_iou) & ~nearest->matched;
        nearest->matched |= match.hits;
    }
    return match;
}
