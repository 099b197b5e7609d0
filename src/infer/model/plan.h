/* A model compiled to a list of steps over blocks of one arena. The steps depend on the model and
 * the mode; the blocks' sizes and offsets, on the batch's shape. */
#ifndef YD__INFER_MODEL_PLAN_H
#define YD__INFER_MODEL_PLAN_H

#include "infer/backend.h"
#include "infer/model/model.h"

/* Each tensor may have one block of each kind, but one that lies in a concat has only PRE_BN and
 * SAVED, and a slice has none. Inference uses only VALUE. */
typedef enum yd__block_kind {
    YD__BLOCK_VALUE,
    YD__BLOCK_GRADIENT,
    YD__BLOCK_RECOMPUTED, /* the value again, with activation checkpointing */
    YD__BLOCK_PRE_BN,     /* a convolution's output before BN, and later its gradient */
    YD__BLOCK_SAVED,      /* BN's saved_stats, a max pool's argmax, or a head's positive_cells */
    YD__BLOCK_KINDS
} yd__block_kind;

typedef struct yd__block {
    int first_step, last_step; /* its lifetime; -1 if it is never used */
    size_t offset, bytes;
} yd__block;

/* Channels of a tensor that has blocks of its own. */
typedef struct yd__place {
    int owner, first, count;
} yd__place;

typedef struct yd__plan_tensor {
    yd__place place;
    bool is_used; /* by an output; the plan leaves the others out */
    bool needs_gradient;
    /* An upsampling that only 1x1 convolutions read, at the start of a concat, is never made. They
     * multiply its input, which has a fraction of the pixels. */
    bool is_folded;
    bool has_frozen_bn; /* the BN that makes it uses its running statistics in training too */
    /* In training, two convolutions of one input may run as one, in the step of the first. That one
     * has the PRE_BN and SAVED blocks of both, and each names the other. Otherwise they are 0. */
    int later_sibling, earlier_sibling;
    /* Unless its count is 0, the gradient lies here and has no block: a residual's gradient begins
     * as that of the sum, which so need not be copied. */
    yd__place gradient_home;
    int height, width;
    yd__block blocks[YD__BLOCK_KINDS];
} yd__plan_tensor;

/* Runs one node. For a concat, it copies one input that could not be placed in it. */
typedef struct yd__step {
    int node;
    yd__place x, y, residual, coarse; /* a count of 0 is absent */
} yd__step;

enum { YD__MAX_OUTPUTS = YD__BRANCHES * 2 * YD__MAX_LEVELS };

typedef struct yd__plan yd__plan;
struct yd__plan {
    const yd__model *model;
    bool training;
    bool runs_branch[YD__BRANCHES];
    int outputs[YD__MAX_OUTPUTS], output_count; /* the tensors that those branches give */
    yd__plan_tensor *tensors;                   /* node_count + 1 */
    yd__step *steps;
    int step_count;
    yd__block **packing_order; /* scratch, so that a layout allocates nothing */

    /* Set by train/plan.h; zero for a detector. */
    yd__buffer backward_steps;
    size_t (*train_workspace)(const yd__plan *plan, yd__device *device);

    /* From yd__plan_lay_out. The stats of a BN layer and the ops' workspace serve every step. */
    int images;
    size_t stats_offset, workspace_offset, bytes;
};

/* Plans the forward pass, to the outputs of the model's `branch` or of all its branches. */
YD__SHARED yd_status yd__plan_compile(const yd__model *model, const yd__device *device,
                                      bool all_branches, yd__plan *plan, yd_error *err);
YD__SHARED void yd__plan_free(yd__plan *plan); /* accepts YD__ZERO */

/* The step that brings input `input` to its node. False if there is nothing to run: the node is
 * unused, folded or an alias, or the input already lies in its concat. */
YD__SHARED bool yd__plan_step_of(const yd__plan *plan, int index, int input, yd__step *step);
/* Extends a block's lifetime to a step. The outputs are read at step_count, and the backward pass
 * counts on from there. */
YD__SHARED void yd__plan_touch(yd__plan *plan, yd__block_kind kind, yd__place place, int step);

/* Sizes the blocks for one shape, and packs them into an arena. */
YD__SHARED yd_status yd__plan_lay_out(yd__plan *plan, yd__device *device, int images, int height,
                                      int width, yd_error *err);

/* With `arena` NULL, these give shapes only. */
YD__SHARED yd__view yd__plan_view(const yd__plan *plan, const yd__device *device, void *arena,
                                  int images, yd__block_kind kind, yd__place place);
YD__SHARED yd__head_outputs yd__plan_branch(const yd__plan *plan, const yd__device *device,
                                            void *arena, int images, int branch,
                                            yd__block_kind kind);

/* An attention step's op on the blocks of one kind, without its workspace. */
YD__SHARED yd__attention_op yd__plan_attention_op(const yd__plan *plan, const yd__device *device,
                                                  void *arena, int images, yd__block_kind kind,
                                                  const yd__step *step);

/* The largest workspace that `need` gives for any of the convolutions, once they are laid out. */
YD__SHARED size_t yd__plan_conv_workspace(const yd__plan *plan, yd__device *device,
                                          size_t (*need)(yd__device *device,
                                                         const yd__conv_op *op));

/* Whether the node's output is its input's memory. */
static inline bool yd__node_is_alias(const yd__node *node)
{
    return node->kind == YD__NODE_SLICE || node->kind == YD__NODE_DETACH;
}

/* Whether the node has a BN that runs as ops of its own. The others are folded into their
 * convolutions: all in inference, and in training the frozen ones that pass no gradient on. */
static inline bool yd__plan_runs_bn(const yd__plan *plan, int index)
{
    const yd__plan_tensor *output = &plan->tensors[index + 1];
    return plan->training && plan->model->nodes[index].has_bn &&
           (output->needs_gradient || !output->has_frozen_bn);
}

/* The folded upsampling at the start of a tensor, or 0. */
static inline int yd__plan_folded_part(const yd__plan *plan, int tensor)
{
    const yd__node *node = tensor > 0 ? &plan->model->nodes[tensor - 1] : NULL;
    if (!node || node->kind != YD__NODE_CONCAT) return 0;
    return plan->tensors[node->inputs[0]].is_folded ? node->inputs[0] : 0;
}

/* Whether the node makes a level of the anchor head, in training. */
static inline bool yd__plan_marks_positives(const yd__plan *plan, int index)
{
    return plan->training && plan->model->nodes[index].scores == index + 1;
}

/* The convolution that a node's step runs. */
static inline yd__conv yd__plan_conv(const yd__plan *plan, int index)
{
    yd__conv conv = plan->model->nodes[index].conv;
    if (plan->tensors[index + 1].later_sibling != 0) conv.out_channels *= 2;
    return conv;
}

static inline yd__place yd__plan_gradient_place(const yd__plan *plan, yd__place place)
{
    const yd__place home = plan->tensors[place.owner].gradient_home;
    const yd__place moved = {home.owner, home.first + place.first, place.count};
    return home.count > 0 ? moved : place;
}

/* All of a tensor, in its own blocks. */
static inline yd__place yd__plan_whole(const yd__plan *plan, int tensor)
{
    yd__place place = {tensor, 0, yd__model_channels(plan->model, tensor)};
    return place;
}

#endif
