/* A model on a device: runs its plan, one batch at a time. All calls but yd__net_prepare only queue
 * work. */
#ifndef YD__MODEL_NET_H
#define YD__MODEL_NET_H

#include "data/batch.h"
#include "model/backend.h"
#include "model/model.h"

typedef struct yd__net yd__net;

/* `frozen` has one flag per layer, or is NULL. The model and the device must outlive the net. */
YD__SHARED yd__status yd__net_create(const yd__model *model, yd__device *device, const bool *frozen,
                                     yd__net **net, yd__error *err);
YD__SHARED void yd__net_destroy(yd__net *net); /* accepts NULL */

typedef struct yd__net_shape {
    bool training;
    int images; /* the most that a batch will have */
    int height, width;
} yd__net_shape;

/* Lays the plan out, and grows the arena if it must. Costs nothing when the shape is unchanged. */
YD__SHARED yd__status yd__net_prepare(yd__net *net, const yd__net_shape *shape, yd__error *err);

/* The device memory that yd__net_prepare would need. The net must be prepared again after it. */
YD__SHARED yd__status yd__net_measure(yd__net *net, const yd__net_shape *shape, size_t *bytes,
                                      yd__error *err);

/* Takes the values (on the device) that passes use from now on. Call it again when the weights
 * change, and between training and inference. */
YD__SHARED void yd__net_load(yd__net *net, float *values, bool training);

/* Uploads and renders a batch, which must stay untouched until a later mark has been waited for.
 * Allocates only for a batch with more pixels or labels than any before. */
YD__SHARED yd__status yd__net_feed(yd__net *net, const yd__batch *batch, yd__error *err);

/* In training, BN takes its statistics over `synced_images` on all ranks, or with 0 over this
 * rank's batch. */
YD__SHARED void yd__net_forward(yd__net *net, int synced_images);

/* The loss op for the batch that was fed, with its heads, labels, workspace and, in training,
 * gradients filled in. */
YD__SHARED yd__loss_op yd__net_loss_op(const yd__net *net);

/* Adds to `gradients`, from those that the loss left. */
YD__SHARED void yd__net_backward(yd__net *net, int synced_images, float *gradients);

#endif
