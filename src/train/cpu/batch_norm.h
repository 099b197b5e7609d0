/* BN's pointwise passes as hooks, so that a convolution's gradients can run them. */
#ifndef YD__TRAIN_CPU_BATCH_NORM_H
#define YD__TRAIN_CPU_BATCH_NORM_H

#include "train/cpu/ops.h"

/* Channels of the hook's target that belong to one BN's output. */
typedef struct yd__bn_part {
    const yd__bn_op *op;
    int first, count, z_first; /* in the target, and in the op's z */
    yd__view y;                /* of just these channels */
} yd__bn_part;

typedef struct yd__bn_hook {
    yd__hook hook;
    void (*kernel)(const yd__pointwise *work);
    yd__bn_part parts[YD__MAX_HOOK_VIEWS];
    int channels;
    float *terms;              /* arrays with an entry for each channel */
    bool is_alone, y_is_inner; /* y holds the gradient of the activation's input */
} yd__bn_hook;

/* Enough for a BN op or a hook on that many channels; a multiple of the cache line. */
YD__SHARED size_t yd__cpu_bn_workspace(int channels);

/* bn_backward, as a hook on z. It uses the op's workspace. */
YD__SHARED yd__bn_hook yd__bn_backward_hook(const yd__cpu *cpu, const yd__bn_op *op);

/* The backward sums of the ranges, as a hook on the data gradient `x`. */
YD__SHARED yd__bn_hook yd__bn_ranges_hook(const yd__cpu *cpu, const yd__bn_ranges *ranges,
                                          const yd__view *x, void *workspace);
/* Adds what such a hook has summed to the accumulators. */
YD__SHARED void yd__bn_hook_accumulate(const yd__bn_hook *bn);

/* Adds each channel's sum over the view's pixels to `totals`, in a BN workspace. */
YD__SHARED void yd__cpu_add_channel_sums(yd__cpu *cpu, const yd__view *view, void *workspace,
                                         float *totals);

#endif
