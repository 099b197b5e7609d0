/* YOLOv5's Detect: for each anchor box of each cell, a box, objectness and class logits. */
#ifndef YD__INFER_HEADS_ANCHOR_H
#define YD__INFER_HEADS_ANCHOR_H

#include "infer/heads/head.h"

YD__SHARED const yd__head *yd__anchor_head(void);

/* Stores anchors given in pixels as (level, anchor, 2), after matching their order to the
 * strides'. */
YD__SHARED void yd__model_set_anchors(const yd__model *model, const float *pixels, float *params);

#endif
