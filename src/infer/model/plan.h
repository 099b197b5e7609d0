/* A model compiled to a list of steps over blocks of one arena. The steps depend on the model and
 * the mode; the blocks' sizes and offsets, on the batch's shape. */
#ifndef YD__INFER_MODEL_PLAN_H
#define YD__INFER_MODEL_PLAN_H

#include "infer/backend.h"
#include "infer/model/model.h"

/* Each tensor may have one block of each kind, but one that lies in a concat only the last two. */
typedef enum yd__block_kind {
    YD__BLOCK_VALUE,
    YD__BLOCK_GRADIENT,
    YD__BLOCK_REDONE, /* the value once more, if it was given up after the forward pass */
    YD__BLOCK_RAW,    /* a convolution's output before BN, and later its gradient */
    YD__BLOCK_KEPT,   /* BN's moments, or a max pool's winners */
    YD__BLOCK_KINDS
} yd__block_kind;

typedef struct yd__block {
    int first_step, last_step; /* when it holds something; -1 for never */
    size_t offset, bytes;
} yd__block;

/* Channels of a tensor that has blocks of its own. */
typedef struct yd__place {
    int owner, first, count;
} yd__place;

typedef struct yd__plan_tensor {
    yd__place place;
    bool needs_gradient;
    int height, width;
    yd__block blocks[YD__BLOCK_KINDS];
} yd__plan_tensor;

typedef enum yd__step_kind {
    YD__STEP_NODE, /* for a concat, the copy of one input that could not be placed in it */
    YD__STEP_LOSS, /* the caller's turn, between the passes */
    YD__STEP_ZERO, /* clears the gradient `x`, so that a wider one can be added to */
    YD__STEP_REDO  /* repeats a node's BN or upsampling, into a REDONE block */
} yd__step_kind;

typedef struct yd__step {
    yd__step_kind kind;
    int node;
    yd__place x, y, residual; /* a count of 0 is absent */
    /* Backward. */
    bool learns, reaches_x; /* whether the parameters, and the input, get gradients */
    bool adds_to_x, adds_to_residual;
    yd__block_kind x_value, residual_value; /* where those values are by then */
} yd__step;

typedef enum yd__plan_mode {
    YD__PLAN_INFERENCE,
    YD__PLAN_TRAINING,
    YD__PLAN_FRUGAL, /* training that redoes BN's outputs in the backward pass, to the same bits */
    YD__PLAN_MODES
} yd__plan_mode;

typedef struct yd__plan {
    const yd__model *model;
    bool training;
    yd__plan_tensor *tensors; /* node_count + 1 */
    yd__step *steps;
    int step_count, loss_step;

    /* From yd__plan_lay_out. The sums of a BN layer and the ops' workspace serve every step. */
    int images;
    size_t sums_offset, workspace_offset, bytes;
} yd__plan;

YD__SHARED yd_status yd__plan_compile(const yd__model *model, const bool *frozen,
                                      yd__plan_mode mode, yd__plan *plan, yd_error *err);
YD__SHARED void yd__plan_free(yd__plan *plan); /* accepts YD__ZERO */

YD__SHARED yd_status yd__plan_lay_out(yd__plan *plan, yd__device *device, int images, int height,
                                      int width, yd_error *err);

/* With `arena` NULL, these give shapes only. */
YD__SHARED yd__view yd__plan_view(const yd__plan *plan, const yd__device *device, void *arena,
                                  int images, yd__block_kind kind, yd__place place);
YD__SHARED yd__heads yd__plan_heads(const yd__plan *plan, const yd__device *device, void *arena,
                                    int images);

/* All of a tensor, in its own blocks. */
static inline yd__place yd__plan_whole(const yd__plan *plan, int tensor)
{
    yd__place place = {tensor, 0, yd__model_channels(plan->model, tensor)};
    return place;
}

#endif
