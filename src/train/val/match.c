#include "train/val/match.h"

#define YD__MATCH_EPSILON 1e-7f

static uint32_t yd__match_steps_reached(float iou)
{
    uint32_t steps = 0;
    for (int i = 0; i < YD__IOU_STEPS && iou >= (float)(0.5 + 0.05 * i); i++) steps |= 1u << i;
    return steps;
}

yd__verdict yd__match(const yd__detection *detection, yd__truth *truths, int count)
{
    yd__truth *nearest = NULL;
    float nearest_iou = 0;
    for (int i = 0; i < count; i++) {
        if (truths[i].class_id != detection->class_id) continue;
        float iou = yd__corners_iou(truths[i].box, detection->box, YD__MATCH_EPSILON);
        if (iou >= nearest_iou) {
            nearest = &truths[i];
            nearest_iou = iou;
        }
    }
    yd__verdict verdict = {detection->score, detection->class_id, 0};
    if (nearest) {
        verdict.hits = yd__match_steps_reached(nearest_iou) & ~nearest->found;
        nearest->found |= verdict.hits;
    }
    return verdict;
}
