/* A model on a device: runs its plan, one batch at a time. All calls but yd__net_prepare only queue
 * work. */
#ifndef YD__INFER_MODEL_NET_H
#define YD__INFER_MODEL_NET_H

#include "infer/image/batch.h"
#include "train/buckets.h"

typedef struct yd__net yd__net;

/* `frozen` has one flag per layer, or is NULL. The model and the device must outlive the net. */
YD__SHARED yd_status yd__net_create(const yd__model *model, yd__device *device, const bool *frozen,
                                    yd__net **net, yd_error *err);
YD__SHARED void yd__net_destroy(yd__net *net); /* accepts NULL */

typedef struct yd__net_shape {
    bool training;
    int images; /* the most that a batch will have */
    int height, width;
    size_t pixel_bytes, label_count; /* likewise */
} yd__net_shape;

/* Lays the plan out, and grows the memory if it must. Costs nothing when the shape is unchanged. */
YD__SHARED yd_status yd__net_prepare(yd__net *net, const yd__net_shape *shape, yd_error *err);
/* How often yd__net_prepare has moved memory, which makes recorded work void. */
YD__SHARED int64_t yd__net_moves(const yd__net *net);

/* Device memory, in bytes. Uses of one net share its arena and its inputs. */
typedef struct yd__footprint {
    size_t arena, inputs;
    size_t own; /* what the net's user allocates itself */
} yd__footprint;

/* Raises the footprint to what yd__net_prepare would need. The net must be prepared after it. */
YD__SHARED yd_status yd__net_measure(yd__net *net, const yd__net_shape *shape,
                                     yd__footprint *footprint, yd_error *err);

/* Takes the values (on the device) that passes use from now on. Call it again when the weights
 * change, and between training and inference. */
YD__SHARED void yd__net_load(yd__net *net, float *values, bool training);

/* Uploads and renders a batch, which must stay untouched until a later mark has been waited for.
 * Its pixels travel while the device still works on the batch before. Refuses one that is larger
 * than the net was prepared for. */
YD__SHARED yd_status yd__net_feed(yd__net *net, const yd__batch *batch, yd_error *err);

/* In training, BN takes its statistics over `synced_images` on all ranks, or with 0 over this
 * rank's batch. */
YD__SHARED void yd__net_forward(yd__net *net, int synced_images);

/* The loss op for the batch that was fed, with its heads, labels, workspace and, in training,
 * gradients filled in. */
YD__SHARED yd__loss_op yd__net_loss_op(const yd__net *net);

/* Adds to `gradients`, from those that the loss left. Tells `buckets`, if given, how far it is. */
YD__SHARED void yd__net_backward(yd__net *net, int synced_images, float *gradients,
                                 yd__buckets *buckets);

#endif
