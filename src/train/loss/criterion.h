/* The loss of each kind of head, as the trainer and the validator call it. */
#ifndef YD__TRAIN_LOSS_CRITERION_H
#define YD__TRAIN_LOSS_CRITERION_H

#include "infer/heads/head.h"
#include "train/backend.h"
#include "train/hyp.h"

typedef struct yd__criterion {
    /* The logged terms, whose sum is the loss. The name "box" gives the column train/box_loss. */
    int term_count;
    const char *term_names[YD__MAX_LOSS_TERMS];

    /* The gains and other settings for this model. */
    yd__loss_settings (*settings)(const yd__model *model, const yd__hyp *hyp,
                                  double label_smoothing, int image_size);
    /* The bytes of op->workspace. Reads only the shapes of `heads`. */
    size_t (*workspace)(yd__device *device, const yd__head_outputs *heads);
    /* Training: queues the terms and the gradient, each times `image_weight`. All ranks call it,
     * because the denominators are all-reduced; so the ranks' terms and gradients simply add. */
    void (*forward_backward)(yd__device *device, const yd__loss_op *op, float image_weight);
    /* Validation: queues op->image_sums alone. */
    void (*evaluate)(yd__device *device, const yd__loss_op *op);
    /* The terms of one batch, from its sums on the host. Reads only the shapes of `heads`. */
    void (*terms)(const yd__loss_settings *settings, const yd__head_outputs *heads,
                  const yd__loss_sums *image_sums, int images, double *terms);
} yd__criterion;

YD__SHARED const yd__criterion *yd__criterion_of(const yd__model *model);

#endif
