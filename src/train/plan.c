#include "train/plan.h"

#include "train/loss/criterion.h"

#include <string.h>

typedef struct yd__planner {
    yd__plan *plan;
    int now; /* the step that is being planned, as yd__plan_touch counts */
    yd__arena arena;
    bool **written;        /* per owner and channel: whether the gradient holds anything yet */
    int **last_dgrad;      /* likewise: 1 + the backward step that wrote it last, if a dgrad did */
    bool *is_recomputable; /* per owner */
    bool *is_recomputed;   /* per tensor */
    bool *trains_conv, *trains_bn; /* per node */
} yd__planner;

/* Whether the tensor that holds the param at `offset` is flagged. It is `first` or a later one. */
static bool yd__plan_is_frozen(const yd__model *model, const bool *frozen, int first, size_t offset)
{
    for (int i = first; frozen && i < model->tensor_count; i++)
        if (offset - model->tensors[i].offset < model->tensors[i].count) return frozen[i];
    return false;
}

static void yd__plan_find_trained(const yd__planner *planner, const bool *frozen)
{
    const yd__model *model = planner->plan->model;
    for (int index = 0, first = 0; index < model->node_count; index++) {
        const yd__node *node = &model->nodes[index];
        if (node->kind != YD__NODE_CONV) continue;
        while (model->tensors[first].layer < node->layer) first++;
        planner->trains_conv[index] = !yd__plan_is_frozen(model, frozen, first, node->weight);
        if (!node->has_bn) continue;
        planner->trains_bn[index] = !yd__plan_is_frozen(model, frozen, first, node->gamma);
        planner->plan->tensors[index + 1].has_frozen_bn =
            yd__plan_is_frozen(model, frozen, first, node->mean);
    }
}

static void yd__plan_find_gradients(const yd__planner *planner)
{
    yd__plan_tensor *tensors = planner->plan->tensors;
    for (int index = 0; index < planner->plan->model->node_count; index++) {
        const yd__node *node = &planner->plan->model->nodes[index];
        bool needed = planner->trains_conv[index] || planner->trains_bn[index];
        for (int i = 0; i < node->input_count; i++)
            needed |= tensors[node->inputs[i]].needs_gradient;
        if (node->residual >= 0) needed |= tensors[node->residual].needs_gradient;
        tensors[index + 1].needs_gradient = needed && node->kind != YD__NODE_DETACH;
    }
}

/* Whether `later` can be the second half of `first`: their params adjoin, as those of C3's cv1 and
 * cv2 do, and they are trained alike. */
static bool yd__plan_are_siblings(const yd__planner *planner, int first, int later)
{
    const yd__plan *plan = planner->plan;
    const yd__node *a = &plan->model->nodes[first], *b = &plan->model->nodes[later];
    const yd__plan_tensor *tensor = &plan->tensors[first + 1], *other = &plan->tensors[later + 1];
    const size_t channels = (size_t)a->channels;
    return a->has_bn && b->has_bn && a->inputs[0] == b->inputs[0] && a->residual < 0 &&
           b->residual < 0 && memcmp(&a->conv, &b->conv, sizeof a->conv) == 0 &&
           a->conv.groups == 1 && a->activation.kind == b->activation.kind &&
           a->activation.slope == b->activation.slope &&
           b->weight ==
               a->weight + channels * a->conv.in_channels * a->conv.kernel * a->conv.kernel &&
           b->gamma == a->gamma + channels && b->bias == a->bias + channels &&
           a->variance == a->mean + channels && b->mean == a->variance + channels &&
           b->variance == b->mean + channels && planner->trains_conv[first] &&
           planner->trains_conv[later] && planner->trains_bn[first] == planner->trains_bn[later] &&
           tensor->has_frozen_bn == other->has_frozen_bn && tensor->is_used && other->is_used &&
           tensor->earlier_sibling == 0;
}

/* As one convolution, siblings read their input once in each pass, and write its gradient once. */
static void yd__plan_find_siblings(const yd__planner *planner)
{
    yd__plan *plan = planner->plan;
    const yd__model *model = plan->model;
    for (int step = 0; step < plan->step_count; step++) {
        const int first = plan->steps[step].node;
        for (int later = first + 1;
             later < model->node_count && model->nodes[later].layer == model->nodes[first].layer;
             later++) {
            if (!yd__plan_are_siblings(planner, first, later)) continue;
            plan->tensors[first + 1].later_sibling = later + 1;
            plan->tensors[later + 1].earlier_sibling = first + 1;
            yd__plan_touch(plan, YD__BLOCK_VALUE, plan->tensors[later + 1].place, step);
        }
    }
}

/* Keeps a block alive for the step that is pushed next. */
static void yd__planner_touch(yd__planner *planner, yd__block_kind kind, yd__place place)
{
    if (kind == YD__BLOCK_GRADIENT) place = yd__plan_gradient_place(planner->plan, place);
    yd__plan_touch(planner->plan, kind, place, planner->now);
}

static int yd__planner_step_count(const yd__planner *planner)
{
    return (int)(planner->plan->backward_steps.size / sizeof(yd__backward_step));
}

static void yd__plan_push(yd__planner *planner, const yd__backward_step *step)
{
    yd__buffer_append(&planner->plan->backward_steps, step, sizeof *step);
    planner->now++;
}

/* What a node saves in the forward pass for the backward one. */
static void yd__planner_touch_saved(yd__planner *planner, int index)
{
    const yd__node *node = &planner->plan->model->nodes[index];
    const yd__place whole = yd__plan_whole(planner->plan, index + 1);
    const bool bn = yd__plan_runs_bn(planner->plan, index) &&
                    planner->plan->tensors[index + 1].earlier_sibling == 0;
    if (bn) yd__planner_touch(planner, YD__BLOCK_PRE_BN, whole);
    const bool marks = yd__plan_marks_positives(planner->plan, index);
    if (marks) yd__plan_touch(planner->plan, YD__BLOCK_SAVED, whole, 0); /* from the labels */
    if (marks) yd__plan_touch(planner->plan, YD__BLOCK_SAVED, whole, planner->plan->step_count);
    if (bn || marks || node->kind == YD__NODE_MAX_POOL)
        yd__planner_touch(planner, YD__BLOCK_SAVED, whole);
}

static bool yd__plan_has_gradient(const yd__planner *planner, yd__place place)
{
    return memchr(planner->written[place.owner] + place.first, true, (size_t)place.count) != NULL;
}

/* Clears those channels of a gradient that nothing has written. */
static void yd__plan_zero_gaps(yd__planner *planner, yd__place place)
{
    bool *written = planner->written[place.owner];
    for (int first = place.first, end = first; first < place.first + place.count; first = end) {
        while (end < place.first + place.count && written[end] == written[first]) end++;
        if (written[first]) continue;
        yd__backward_step step = YD__ZERO;
        step.kind = YD__STEP_ZERO;
        step.forward.x.owner = place.owner;
        step.forward.x.first = first;
        step.forward.x.count = end - first;
        yd__planner_touch(planner, YD__BLOCK_GRADIENT, step.forward.x);
        yd__plan_push(planner, &step);
    }
    memset(written + place.first, true, (size_t)place.count);
}

/* Notes that the next step writes a gradient. Returns true if some of it was written before: then
 * the rest is cleared, and that step must accumulate. So no gradient is cleared needlessly. */
static bool yd__plan_write_gradient(yd__planner *planner, yd__place place)
{
    bool held = yd__plan_has_gradient(planner, place);
    if (held) yd__plan_zero_gaps(planner, place);
    memset(planner->written[place.owner] + place.first, true, (size_t)place.count);
    memset(planner->last_dgrad[place.owner] + place.first, 0, place.count * sizeof(int));
    return held;
}

/* The output of a node's later sibling; absent without one. */
static yd__place yd__plan_sibling_y(const yd__plan *plan, int index)
{
    const int sibling = plan->tensors[index + 1].later_sibling;
    const yd__place absent = YD__ZERO;
    return sibling != 0 ? plan->tensors[sibling].place : absent;
}

/* Asks the data gradients that finish `y` to sum it, for the BN of the step that is pushed next.
 * `first` is y's first channel in that BN. False if some channel has no such step. */
static bool yd__plan_ask_for_sums(const yd__planner *planner, yd__place y, int first)
{
    yd__backward_step *steps = (yd__backward_step *)(void *)planner->plan->backward_steps.data;
    const int *last = planner->last_dgrad[y.owner] + y.first;
    for (int start = 0, end = 0; start < y.count; start = end) {
        while (end < y.count && last[end] == last[start]) end++;
        if (last[start] == 0) return false;
        yd__backward_step *dgrad = &steps[last[start] - 1];
        yd__plan_bn_range *range = dgrad->bn_ranges;
        while (range < dgrad->bn_ranges + YD__MAX_BN_RANGES && range->count > 0) range++;
        if (range == dgrad->bn_ranges + YD__MAX_BN_RANGES) return false;
        range->step = yd__planner_step_count(planner);
        range->first = first + start;
        range->count = end - start;
        range->x_first = y.first + start - dgrad->forward.x.first;
    }
    return true;
}

/* All of a BN's backward sums come from data gradients, or none do. */
static void yd__plan_fuse_sums(const yd__planner *planner, yd__backward_step *step)
{
    const yd__plan *plan = planner->plan;
    const int index = step->forward.node, count = yd__planner_step_count(planner);
    if (!plan->model->nodes[index].has_bn || plan->backward_steps.failed) return;
    if (plan->tensors[index + 1].has_frozen_bn && !step->needs_bn_gradients) return;
    step->is_summed =
        yd__plan_ask_for_sums(planner, step->forward.y, 0) &&
        yd__plan_ask_for_sums(planner, yd__plan_sibling_y(plan, index), step->forward.y.count);
    yd__backward_step *steps = (yd__backward_step *)(void *)plan->backward_steps.data;
    for (int i = 0; !step->is_summed && i < count; i++)
        for (int slot = 0; slot < YD__MAX_BN_RANGES; slot++)
            if (steps[i].bn_ranges[slot].step == count) steps[i].bn_ranges[slot].count = 0;
}

/* Nothing reads y's gradient after its step. So a residual that has a block to itself, and no
 * gradient yet, takes it over. */
static void yd__plan_share_gradient(const yd__planner *planner, yd__backward_step *step)
{
    yd__plan *plan = planner->plan;
    yd__step *places = &step->forward;
    const int owner = places->residual.owner;
    if (step->adds_to_residual || owner == places->x.owner || owner == places->y.owner ||
        places->residual.count != yd__model_channels(plan->model, owner))
        return;
    plan->tensors[owner].gradient_home = yd__plan_gradient_place(plan, places->y);
    places->residual.count = 0;
}

/* Activation checkpointing drops a block if all that is written into it is cheap to recompute. */
static void yd__plan_find_recomputable(yd__planner *planner)
{
    const yd__plan *plan = planner->plan;
    for (int tensor = 1; tensor <= plan->model->node_count; tensor++)
        planner->is_recomputable[tensor] = true;
    for (int index = 0; index < plan->model->node_count; index++) {
        const yd__node *node = &plan->model->nodes[index];
        const bool is_cheap = node->kind == YD__NODE_UPSAMPLE ||
                              (node->has_bn && plan->tensors[index + 1].needs_gradient);
        yd__step step;
        for (int input = 0; !is_cheap && input < node->input_count; input++)
            if (yd__plan_step_of(plan, index, input, &step))
                planner->is_recomputable[step.y.owner] = false;
    }
}

/* Makes a tensor's value readable in the backward pass, and returns the block that has it. All that
 * this reads belongs to nodes whose own backward step is still to come. */
static yd__block_kind yd__plan_recompute(yd__planner *planner, int tensor)
{
    yd__plan *plan = planner->plan;
    if (!planner->is_recomputable[plan->tensors[tensor].place.owner]) return YD__BLOCK_VALUE;
    if (planner->is_recomputed[tensor] || plan->tensors[tensor].is_folded)
        return YD__BLOCK_RECOMPUTED;
    /* Siblings are recomputed together. */
    if (plan->tensors[tensor].earlier_sibling != 0) tensor = plan->tensors[tensor].earlier_sibling;
    const int sibling = plan->tensors[tensor].later_sibling;
    planner->is_recomputed[tensor] = planner->is_recomputed[sibling != 0 ? sibling : tensor] = true;
    const yd__node *node = &plan->model->nodes[tensor - 1];
    if (node->kind == YD__NODE_CONCAT || yd__node_is_alias(node)) {
        for (int i = 0; i < node->input_count; i++) yd__plan_recompute(planner, node->inputs[i]);
        return YD__BLOCK_RECOMPUTED;
    }
    yd__backward_step step = YD__ZERO;
    yd__plan_step_of(plan, tensor - 1, 0, &step.forward);
    step.kind = YD__STEP_RECOMPUTE;
    if (node->kind == YD__NODE_UPSAMPLE) {
        step.x_block = yd__plan_recompute(planner, node->inputs[0]);
        yd__planner_touch(planner, step.x_block, step.forward.x);
    } else if (node->residual >= 0) {
        step.residual_block = yd__plan_recompute(planner, node->residual);
        yd__planner_touch(planner, step.residual_block, step.forward.residual);
    }
    yd__planner_touch(planner, YD__BLOCK_RECOMPUTED, step.forward.y);
    yd__planner_touch(planner, YD__BLOCK_RECOMPUTED, yd__plan_sibling_y(plan, tensor - 1));
    yd__planner_touch_saved(planner, tensor - 1);
    yd__plan_push(planner, &step);
    return YD__BLOCK_RECOMPUTED;
}

static void yd__plan_backward_step(yd__planner *planner, int index, int input)
{
    yd__plan *plan = planner->plan;
    const yd__node *node = &plan->model->nodes[index];
    yd__backward_step step = YD__ZERO;
    if (!yd__plan_step_of(plan, index, input, &step.forward) ||
        plan->tensors[index + 1].earlier_sibling != 0)
        return;
    const yd__place sibling_y = yd__plan_sibling_y(plan, index);
    step.needs_wgrad = planner->trains_conv[index];
    step.needs_bn_gradients = planner->trains_bn[index];
    step.needs_dgrad = plan->tensors[node->inputs[input]].needs_gradient;
    if (step.forward.residual.count > 0 && !plan->tensors[node->residual].needs_gradient)
        step.forward.residual.count = 0;
    if (!step.needs_wgrad && !step.needs_bn_gradients && !step.needs_dgrad &&
        step.forward.residual.count == 0)
        return;
    if (!yd__plan_has_gradient(planner, step.forward.y) &&
        !yd__plan_has_gradient(planner, sibling_y))
        return; /* it is read only through a DETACH */

    const bool reads_x = step.needs_wgrad || node->kind == YD__NODE_ATTENTION;
    if (reads_x) step.x_block = yd__plan_recompute(planner, node->inputs[0]);
    const int folded = yd__plan_folded_part(plan, node->inputs[input]);
    if (reads_x && folded != 0)
        step.coarse_block = yd__plan_recompute(planner, plan->model->nodes[folded - 1].inputs[0]);
    step.needs_coarse_gradient = folded != 0 && plan->tensors[folded].needs_gradient;
    yd__plan_zero_gaps(planner, step.forward.y);
    yd__plan_zero_gaps(planner, sibling_y);
    step.adds_to_residual = yd__plan_write_gradient(planner, step.forward.residual);
    yd__plan_share_gradient(planner, &step);
    if (step.needs_dgrad) step.adds_to_x = yd__plan_write_gradient(planner, step.forward.x);
    if (step.needs_coarse_gradient)
        step.adds_to_coarse = yd__plan_write_gradient(planner, step.forward.coarse);
    yd__plan_fuse_sums(planner, &step);
    for (int c = 0; step.needs_dgrad && node->kind == YD__NODE_CONV && c < step.forward.x.count;
         c++)
        planner->last_dgrad[step.forward.x.owner][step.forward.x.first + c] =
            yd__planner_step_count(planner) + 1;
    yd__planner_touch(planner, YD__BLOCK_GRADIENT, step.forward.y);
    yd__planner_touch(planner, YD__BLOCK_GRADIENT, sibling_y);
    yd__planner_touch(planner, YD__BLOCK_GRADIENT, step.forward.residual);
    if (step.needs_dgrad) yd__planner_touch(planner, YD__BLOCK_GRADIENT, step.forward.x);
    if (reads_x) yd__planner_touch(planner, step.x_block, step.forward.x);
    if (step.needs_coarse_gradient)
        yd__planner_touch(planner, YD__BLOCK_GRADIENT, step.forward.coarse);
    if (reads_x) yd__planner_touch(planner, step.coarse_block, step.forward.coarse);
    yd__planner_touch_saved(planner, index);
    yd__plan_push(planner, &step);
}

static bool yd__planner_allocate(yd__planner *planner)
{
    const yd__model *model = planner->plan->model;
    const int count = model->node_count + 1;
    planner->written = YD__ARENA_NEW(&planner->arena, bool *, count);
    planner->last_dgrad = YD__ARENA_NEW(&planner->arena, int *, count);
    planner->is_recomputable = YD__ARENA_NEW(&planner->arena, bool, count);
    planner->is_recomputed = YD__ARENA_NEW(&planner->arena, bool, count);
    planner->trains_conv = YD__ARENA_NEW(&planner->arena, bool, count);
    planner->trains_bn = YD__ARENA_NEW(&planner->arena, bool, count);
    for (int tensor = 0; !planner->arena.failed && tensor < count; tensor++) {
        const int channels = yd__model_channels(model, tensor);
        planner->written[tensor] = YD__ARENA_NEW(&planner->arena, bool, channels);
        planner->last_dgrad[tensor] = YD__ARENA_NEW(&planner->arena, int, channels);
    }
    return !planner->arena.failed;
}

static void yd__planner_run(yd__planner *planner, const bool *frozen, bool recomputes)
{
    const yd__plan *plan = planner->plan;
    const yd__model *model = plan->model;
    yd__plan_find_trained(planner, frozen);
    yd__plan_find_gradients(planner);
    yd__plan_find_siblings(planner);
    if (recomputes) yd__plan_find_recomputable(planner);
    for (; planner->now < plan->step_count; planner->now++)
        yd__planner_touch_saved(planner, plan->steps[planner->now].node);
    for (int i = 0; i < plan->output_count; i++) { /* the loss writes these */
        const yd__place head = plan->tensors[plan->outputs[i]].place;
        yd__plan_write_gradient(planner, head);
        yd__planner_touch(planner, YD__BLOCK_GRADIENT, head);
    }
    planner->now++;
    for (int index = model->node_count - 1; index >= 0; index--)
        for (int input = 0; input < model->nodes[index].input_count; input++)
            yd__plan_backward_step(planner, index, input);
}

size_t yd__plan_train_workspace(const yd__plan *plan, yd__device *device)
{
    const yd__head_outputs heads =
        yd__plan_branch(plan, device, NULL, plan->images, plan->model->branch, YD__BLOCK_VALUE);
    const size_t loss = yd__criterion_of(plan->model)->workspace(device, &heads);
    const size_t backward =
        plan->training
            ? yd__plan_conv_workspace(plan, device, device->train->conv_backward_workspace)
            : 0;
    return YD__MAX(loss, backward);
}

yd_status yd__plan_compile_training(const yd__model *model, const yd__device *device,
                                    const bool *frozen, bool recomputes, yd__plan *plan,
                                    yd_error *err)
{
    YD__TRY(yd__plan_compile(model, device, true, plan, err));
    plan->training = true;
    plan->train_workspace = yd__plan_train_workspace;
    yd__planner planner = YD__ZERO;
    planner.plan = plan;
    const bool allocated = yd__planner_allocate(&planner);
    if (allocated) yd__planner_run(&planner, frozen, recomputes);
    yd__arena_free(&planner.arena);
    if (allocated && !plan->backward_steps.failed) return YD_OK;
    yd__plan_free(plan);
    return YD__FAIL_MEMORY(err);
}
