/* Adds the backward pass to a model's plan. */
#ifndef YD__TRAIN_PLAN_H
#define YD__TRAIN_PLAN_H

#include "infer/model/plan.h"
#include "train/backend.h"

typedef enum yd__step_kind {
    YD__STEP_NODE,
    YD__STEP_ZERO,     /* clears the gradient `x`, so that a wider one can be added to */
    YD__STEP_RECOMPUTE /* repeats a node's BN or upsampling, into a RECOMPUTED block */
} yd__step_kind;

/* A yd__bn_range, of the BN in that backward step. */
typedef struct yd__plan_bn_range {
    int step, first, count, x_first;
} yd__plan_bn_range;

typedef struct yd__backward_step {
    yd__step_kind kind;
    yd__step forward;              /* the node and its tensors */
    bool needs_wgrad, needs_dgrad; /* whether the convolution, and its input, get gradients */
    bool needs_bn_gradients;       /* whether gamma and beta do */
    bool needs_coarse_gradient;
    bool adds_to_x, adds_to_residual, adds_to_coarse;
    yd__block_kind x_block, residual_block,
        coarse_block; /* the blocks that hold their values by then */
    /* For a backend with accumulators: what the data gradient sums for later steps, and whether
     * earlier ones have taken all the sums of this step's BN. */
    yd__plan_bn_range bn_ranges[YD__MAX_BN_RANGES];
    bool is_summed;
} yd__backward_step;

/* `frozen` has one flag per tensor of the model, or is NULL. A convolution gets no gradients if its
 * weight is flagged, and a BN if its gamma is. A BN whose running mean is flagged normalises by its
 * running statistics, and does not update them.
 *
 * With `recomputes`, the plan does activation checkpointing: it recomputes BN's outputs in the
 * backward pass, to the same bits. */
YD__SHARED yd_status yd__plan_compile_training(const yd__model *model, const yd__device *device,
                                               const bool *frozen, bool recomputes, yd__plan *plan,
                                               yd_error *err);

/* The workspace that the loss needs and, if the plan has one, the backward pass. */
YD__SHARED size_t yd__plan_train_workspace(const yd__plan *plan, yd__device *device);

static inline const yd__backward_step *yd__plan_backward_steps(const yd__plan *plan, size_t *count)
{
    *count = plan->backward_steps.size / sizeof(yd__backward_step);
    return (const yd__backward_step *)(const void *)plan->backward_steps.data;
}

#endif
