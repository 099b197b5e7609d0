/* A model on a device: runs its plan, one batch at a time. All calls but yd__net_prepare only queue
 * work. */
#ifndef YD__INFER_MODEL_NET_H
#define YD__INFER_MODEL_NET_H

#include "infer/image/batch.h"
#include "infer/model/plan.h"

/* Device memory that only grows. */
typedef struct yd__net_buffer {
    char *data;
    size_t bytes;
} yd__net_buffer;

enum { YD__NET_WEIGHTS_ALIGN = 256 };

/* Where a convolution's packed weights and folded BN lie in `derived`. */
typedef struct yd__net_weights {
    size_t packed, folded;
    size_t packed_with_sibling, accumulators[2]; /* in training; BN's are forward and backward */
} yd__net_weights;

typedef enum yd__net_input {
    YD__NET_PIXELS,
    YD__NET_RECIPES,
    YD__NET_LABELS,
    YD__NET_LABEL_STARTS,
    YD__NET_INPUTS
} yd__net_input;

/* A net has a plan for each mode, and they share one arena. A detector has only INFERENCE. */
typedef enum yd__plan_mode {
    YD__PLAN_INFERENCE,
    YD__PLAN_TRAINING,
    YD__PLAN_RECOMPUTING, /* training with activation checkpointing */
    YD__PLAN_MODES
} yd__plan_mode;

typedef struct yd__net {
    const yd__model *model;
    yd__device *device;
    bool is_whole; /* it runs all of the model's branches */
    yd__plan plans[YD__PLAN_MODES];
    yd__plan *plan;           /* the one that it is prepared for */
    yd__net_weights *weights; /* per node */
    yd__net_buffer derived, arena, inputs[YD__NET_INPUTS];
    size_t accumulator_bytes; /* at the end of `derived` */
    bool shares_derived;      /* with other nets, so it neither writes nor frees it */
    int64_t reallocations;    /* each makes the graphs captured so far void */
    float *params;
    float threshold; /* above 0, inference may leave out what decoding with it would not read */
    /* Likewise in training, what the anchor loss would not read. loss_count must then come before
     * the forward pass. */
    bool skips_negatives;
    int images;        /* that were fed */
    uint64_t rendered; /* the event after which their pixels are no longer read */
} yd__net;

/* A net for inference, which runs only the model's `branch`. The model and the device must outlive
 * it. */
YD__SHARED yd_status yd__net_create(const yd__model *model, yd__device *device, yd__net **net,
                                    yd_error *err);
/* The same, but it runs all branches, as a loss needs. */
YD__SHARED yd_status yd__net_create_whole(const yd__model *model, yd__device *device, yd__net **net,
                                          yd_error *err);
/* A net that reads the weights that `loaded` has loaded for inference, on another device of the
 * same kind: the same GPU or CPU, precision and kernels. yd__net_load does nothing to it. */
YD__SHARED yd_status yd__net_create_sharing(const yd__net *loaded, yd__device *device,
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

/* Device memory, in bytes. Uses of one net share its arena and its inputs. */
typedef struct yd__footprint {
    size_t arena, inputs;
    size_t own; /* what the net's user allocates itself */
} yd__footprint;

/* Raises the footprint to what yd__net_prepare would need. The net must be prepared after it. */
YD__SHARED yd_status yd__net_measure(yd__net *net, const yd__net_shape *shape,
                                     yd__footprint *footprint, yd_error *err);

/* Takes the params (on the device) that passes use from now on. Call it again when the weights
 * change, and between training and inference. */
YD__SHARED void yd__net_load(yd__net *net, float *params, bool training);

/* Uploads and renders a batch, which must stay untouched until a later event has been waited for.
 * Its pixels are prefetched while the device still works on the batch before. Refuses one that is
 * larger than the net was prepared for. */
YD__SHARED yd_status yd__net_feed(yd__net *net, const yd__batch *batch, yd_error *err);

/* The forward pass of inference. */
YD__SHARED void yd__net_forward(yd__net *net);
/* The outputs of the batch that was fed, from the model's `branch`. */
YD__SHARED yd__head_outputs yd__net_heads(const yd__net *net);
/* The same from any branch that the net runs: a net for training runs all that the model has. With
 * YD__BLOCK_GRADIENT, the views that the loss must write. */
YD__SHARED yd__head_outputs yd__net_branch(const yd__net *net, int branch, yd__block_kind kind);

/* The rest is shared with the passes of training. */

/* Grows a buffer, whose contents are then lost. */
YD__SHARED yd_status yd__net_reserve(yd__net *net, yd__net_buffer *buffer, size_t bytes,
                                     yd_error *err);
YD__SHARED yd__view yd__net_view(const yd__net *net, yd__block_kind kind, yd__place place);
/* A step's op, with the blocks of one kind: values forward, gradients backward. */
YD__SHARED yd__conv_op yd__net_conv_op(const yd__net *net, const yd__step *step,
                                       yd__block_kind kind);
YD__SHARED yd__move_op yd__net_move_op(const yd__net *net, const yd__step *step,
                                       yd__block_kind kind);
YD__SHARED yd__attention_op yd__net_attention_op(const yd__net *net, const yd__step *step,
                                                 yd__block_kind kind);
/* What a head's convolution may leave out; absent for nothing. */
YD__SHARED yd__candidates yd__net_candidates(const yd__net *net, int index);
/* Runs one step, with any BN folded into its convolution. */
YD__SHARED void yd__net_forward_step(const yd__net *net, const yd__step *step);

static inline void *yd__net_saved(const yd__net *net, const yd__step *step)
{
    return net->arena.data + net->plan->tensors[step->node + 1].blocks[YD__BLOCK_SAVED].offset;
}

#endif
