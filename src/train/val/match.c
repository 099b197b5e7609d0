#include "train/val/match.h"

#define YD__MATCH_EPSILON 1e-7f

static float yd__frame_restore_edge(float edge, float padding, float scale, float side)
{
    float restored = (edge - padding) / scale;
    return restored < 0 ? 0 : restored > side ? side : restored;
}

yd__corners yd__frame_restore(const yd__frame *frame, yd__corners box)
{
    yd__corners restored = {
        yd__frame_restore_edge(box.left, frame->left, frame->scale, frame->width),
        yd__frame_restore_edge(box.top, frame->top, frame->scale, frame->height),
        yd__frame_restore_edge(box.right, frame->left, frame->scale, frame->width),
        yd__frame_restore_edge(box.bottom, frame->top, frame->scale, frame->height)};
    return restored;
}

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
