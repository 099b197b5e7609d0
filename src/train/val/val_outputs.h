/* The files of a validation: label files, COCO's JSON and the pictures. See docs/reference.md. */
#ifndef YD__TRAIN_VAL_VAL_OUTPUTS_H
#define YD__TRAIN_VAL_VAL_OUTPUTS_H

#include "train/data/val_order.h"
#include "train/val/validator.h"

/* Of one image, in its original pixels. */
typedef struct yd__findings {
    const yd__detection *detections; /* best first */
    const yd__truth *truths;
    int detection_count, truth_count;
} yd__findings;

static inline bool yd__val_outputs_are_wanted(const yd__validation_outputs *outputs)
{
    return outputs->plots || outputs->labels || outputs->json;
}

/* As YOLOv5 tells it: by the path of the `val` list. */
YD__SHARED bool yd__is_coco(const yd__data_config *config);

/* Appends as much of them as the outputs need. */
YD__SHARED void yd__findings_append(const yd__validation_outputs *outputs, yd__findings findings,
                                    yd__buffer *list);

/* On rank 0. `list` has the findings of every image, in `order`. */
YD__SHARED yd_status yd__val_outputs_write(const yd__session *session,
                                           const yd__validation_settings *settings,
                                           const yd__val_image *order, const yd__buffer *list,
                                           const yd__metrics *metrics, yd_error *err);

#endif
