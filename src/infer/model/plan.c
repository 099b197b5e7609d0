/* Turns the graph into steps, and notes when each block is in use. */
#include "infer/model/plan.h"

#include <string.h>

typedef struct yd__planner {
    yd__plan *plan;
    const bool *frozen;
    yd__arena arena;
    yd__buffer steps;
    bool **written;    /* per owner and channel: whether the gradient holds anything yet */
    bool *is_redoable; /* per owner */
    bool *is_redone;   /* per tensor */
} yd__planner;

/* A concat costs nothing when its inputs are made in place. A tensor can lie in only one, and the
 * image, which is drawn densely, in none. */
static void yd__plan_place_tensors(yd__plan *plan)
{
    const yd__model *model = plan->model;
    for (int tensor = 0; tensor <= model->node_count; tensor++)
        plan->tensors[tensor].place = yd__plan_whole(plan, tensor);
    /* Last first, so that a concat has its own place before its inputs get theirs. */
    for (int index = model->node_count - 1; index >= 0; index--) {
        const yd__node *node = &model->nodes[index];
        yd__place room = plan->tensors[index + 1].place;
        for (int i = 0; node->kind == YD__NODE_CONCAT && i < node->input_count; i++) {
            yd__place *place = &plan->tensors[node->inputs[i]].place;
            room.count = place->count;
            if (node->inputs[i] != 0 && place->owner == node->inputs[i]) *place = room;
            room.first += room.count;
        }
    }
}

static bool yd__plan_learns(const yd__planner *planner, const yd__node *node)
{
    return planner->plan->training && node->kind == YD__NODE_CONV &&
           !(planner->frozen && planner->frozen[node->layer]);
}

static void yd__plan_find_gradients(const yd__planner *planner)
{
    yd__plan_tensor *tensors = planner->plan->tensors;
    for (int index = 0; index < planner->plan->model->node_count; index++) {
        const yd__node *node = &planner->plan->model->nodes[index];
        bool needed = yd__plan_learns(planner, node);
        for (int i = 0; i < node->input_count; i++)
            needed |= tensors[node->inputs[i]].needs_gradient;
        if (node->kind == YD__NODE_CONV && node->residual >= 0)
            needed |= tensors[node->residual].needs_gradient;
        tensors[index + 1].needs_gradient = needed;
    }
}

/* Marks a block as in use at the step that is pushed next. */
static void yd__plan_touch(yd__plan *plan, yd__block_kind kind, yd__place place)
{
    yd__block *block = &plan->tensors[place.owner].blocks[kind];
    if (place.count == 0) return;
    if (block->first_step < 0) block->first_step = plan->step_count;
    block->last_step = plan->step_count;
}

static void yd__plan_push(yd__planner *planner, const yd__step *step)
{
    yd__buffer_append(&planner->steps, step, sizeof *step);
    planner->plan->step_count++;
}

/* The step that brings input `input` to its node; false for one that already lies in its concat. */
static bool yd__plan_step_of(const yd__plan *plan, int index, int input, yd__step *step)
{
    const yd__node *node = &plan->model->nodes[index];
    memset(step, 0, sizeof *step);
    step->node = index;
    step->x = plan->tensors[node->inputs[input]].place;
    step->y = plan->tensors[index + 1].place;
    if (node->kind == YD__NODE_CONV && node->residual >= 0)
        step->residual = plan->tensors[node->residual].place;
    if (node->kind != YD__NODE_CONCAT) return true;
    for (int i = 0; i < input; i++) step->y.first += plan->tensors[node->inputs[i]].place.count;
    step->y.count = step->x.count;
    return step->x.owner != step->y.owner || step->x.first != step->y.first;
}

/* What a node keeps from the forward pass for the backward one. */
static void yd__plan_touch_kept(yd__plan *plan, int index)
{
    const yd__node *node = &plan->model->nodes[index];
    bool bn = node->kind == YD__NODE_CONV && node->has_bn;
    if (!plan->training) return;
    if (bn) yd__plan_touch(plan, YD__BLOCK_RAW, yd__plan_whole(plan, index + 1));
    if (bn || node->kind == YD__NODE_MAX_POOL)
        yd__plan_touch(plan, YD__BLOCK_KEPT, yd__plan_whole(plan, index + 1));
}

static void yd__plan_forward(yd__planner *planner)
{
    yd__plan *plan = planner->plan;
    yd__plan_touch(plan, YD__BLOCK_VALUE, plan->tensors[0].place);
    for (int index = 0; index < plan->model->node_count; index++) {
        for (int input = 0; input < plan->model->nodes[index].input_count; input++) {
            yd__step step;
            if (!yd__plan_step_of(plan, index, input, &step)) continue;
            yd__plan_touch(plan, YD__BLOCK_VALUE, step.x);
            yd__plan_touch(plan, YD__BLOCK_VALUE, step.y);
            yd__plan_touch(plan, YD__BLOCK_VALUE, step.residual);
            yd__plan_touch_kept(plan, index);
            yd__plan_push(planner, &step);
        }
    }
}

static bool yd__plan_has_gradient(const yd__planner *planner, yd__place place)
{
    return memchr(planner->written[place.owner] + place.first, true, (size_t)place.count) != NULL;
}

/* Clears those channels of a gradient that nothing has written. */
static void yd__plan_fill_gaps(yd__planner *planner, yd__place place)
{
    const bool *written = planner->written[place.owner];
    for (int first = place.first, end = first; first < place.first + place.count; first = end) {
        while (end < place.first + place.count && written[end] == written[first]) end++;
        if (written[first]) continue;
        yd__step step = YD__ZERO;
        step.kind = YD__STEP_ZERO;
        step.x.owner = place.owner;
        step.x.first = first;
        step.x.count = end - first;
        yd__plan_touch(planner->plan, YD__BLOCK_GRADIENT, step.x);
        yd__plan_push(planner, &step);
    }
}

/* Makes a gradient whole from the next step on. Returns whether it held anything before, in which
 * case that step must add to it; the first writer spares the clearing. */
static bool yd__plan_claim_gradient(yd__planner *planner, yd__place place)
{
    bool held = yd__plan_has_gradient(planner, place);
    if (held) yd__plan_fill_gaps(planner, place);
    memset(planner->written[place.owner] + place.first, true, (size_t)place.count);
    return held;
}

static void yd__plan_loss(yd__planner *planner)
{
    yd__plan *plan = planner->plan;
    for (int level = 0; level < plan->model->level_count; level++) {
        yd__place head = plan->tensors[plan->model->outputs[level]].place;
        yd__plan_touch(plan, YD__BLOCK_VALUE, head);
        if (!plan->training) continue;
        yd__plan_claim_gradient(planner, head);
        yd__plan_touch(plan, YD__BLOCK_GRADIENT, head);
    }
    yd__step step = YD__ZERO;
    step.kind = YD__STEP_LOSS;
    plan->loss_step = plan->step_count;
    yd__plan_push(planner, &step);
}

/* A block can be given up if all that is written into it is cheap to make again. */
static void yd__plan_find_redoable(yd__planner *planner)
{
    const yd__plan *plan = planner->plan;
    for (int tensor = 1; tensor <= plan->model->node_count; tensor++)
        planner->is_redoable[tensor] = true;
    for (int index = 0; index < plan->model->node_count; index++) {
        const yd__node *node = &plan->model->nodes[index];
        const bool is_cheap =
            node->kind == YD__NODE_UPSAMPLE || (node->kind == YD__NODE_CONV && node->has_bn &&
                                                plan->tensors[index + 1].needs_gradient);
        yd__step step;
        for (int input = 0; !is_cheap && input < node->input_count; input++)
            if (yd__plan_step_of(plan, index, input, &step))
                planner->is_redoable[step.y.owner] = false;
    }
}

/* Makes a tensor's value readable in the backward pass, and returns the block that has it. All that
 * this reads belongs to nodes whose own backward step is still to come. */
static yd__block_kind yd__plan_recall(yd__planner *planner, int tensor)
{
    yd__plan *plan = planner->plan;
    if (!planner->is_redoable[plan->tensors[tensor].place.owner]) return YD__BLOCK_VALUE;
    if (planner->is_redone[tensor]) return YD__BLOCK_REDONE;
    planner->is_redone[tensor] = true;
    const yd__node *node = &plan->model->nodes[tensor - 1];
    if (node->kind == YD__NODE_CONCAT) {
        for (int i = 0; i < node->input_count; i++) yd__plan_recall(planner, node->inputs[i]);
        return YD__BLOCK_REDONE;
    }
    yd__step step;
    yd__plan_step_of(plan, tensor - 1, 0, &step);
    step.kind = YD__STEP_REDO;
    if (node->kind == YD__NODE_UPSAMPLE) {
        step.x_value = yd__plan_recall(planner, node->inputs[0]);
        yd__plan_touch(plan, step.x_value, step.x);
    } else if (node->residual >= 0) {
        step.residual_value = yd__plan_recall(planner, node->residual);
        yd__plan_touch(plan, step.residual_value, step.residual);
    }
    yd__plan_touch(plan, YD__BLOCK_REDONE, step.y);
    yd__plan_touch_kept(plan, tensor - 1);
    yd__plan_push(planner, &step);
    return YD__BLOCK_REDONE;
}

static void yd__plan_backward_step(yd__planner *planner, int index, int input)
{
    yd__plan *plan = planner->plan;
    const yd__node *node = &plan->model->nodes[index];
    yd__step step;
    if (!yd__plan_step_of(plan, index, input, &step)) return;
    step.learns = yd__plan_learns(planner, node);
    step.reaches_x = plan->tensors[node->inputs[input]].needs_gradient;
    if (step.residual.count > 0 && !plan->tensors[node->residual].needs_gradient)
        step.residual.count = 0;
    if (!step.learns && !step.reaches_x && step.residual.count == 0) return;
    if (!yd__plan_has_gradient(planner, step.y)) return; /* no head depends on it */

    if (step.learns) step.x_value = yd__plan_recall(planner, node->inputs[0]);
    yd__plan_claim_gradient(planner, step.y);
    step.adds_to_residual = yd__plan_claim_gradient(planner, step.residual);
    if (step.reaches_x) step.adds_to_x = yd__plan_claim_gradient(planner, step.x);
    yd__plan_touch(plan, YD__BLOCK_GRADIENT, step.y);
    yd__plan_touch(plan, YD__BLOCK_GRADIENT, step.residual);
    if (step.reaches_x) yd__plan_touch(plan, YD__BLOCK_GRADIENT, step.x);
    if (step.learns) yd__plan_touch(plan, step.x_value, step.x);
    yd__plan_touch_kept(plan, index);
    yd__plan_push(planner, &step);
}

static bool yd__plan_start(yd__planner *planner)
{
    yd__plan *plan = planner->plan;
    const int count = plan->model->node_count + 1;
    plan->tensors = YD__NEW(yd__plan_tensor, count);
    planner->written = YD__ARENA_NEW(&planner->arena, bool *, count);
    planner->is_redoable = YD__ARENA_NEW(&planner->arena, bool, count);
    planner->is_redone = YD__ARENA_NEW(&planner->arena, bool, count);
    if (!plan->tensors || !planner->written) return false;
    for (int tensor = 0; tensor < count; tensor++) {
        planner->written[tensor] =
            YD__ARENA_NEW(&planner->arena, bool, yd__model_channels(plan->model, tensor));
        for (int kind = 0; kind < YD__BLOCK_KINDS; kind++)
            plan->tensors[tensor].blocks[kind].first_step = -1;
    }
    return !planner->arena.failed;
}

yd_status yd__plan_compile(const yd__model *model, const bool *frozen, yd__plan_mode mode,
                           yd__plan *plan, yd_error *err)
{
    yd__planner planner = YD__ZERO;
    planner.plan = plan;
    planner.frozen = frozen;
    memset(plan, 0, sizeof *plan);
    plan->model = model;
    plan->training = mode != YD__PLAN_INFERENCE;
    bool started = yd__plan_start(&planner);
    if (started) {
        yd__plan_place_tensors(plan);
        yd__plan_find_gradients(&planner);
        if (mode == YD__PLAN_FRUGAL) yd__plan_find_redoable(&planner);
        yd__plan_forward(&planner);
        yd__plan_loss(&planner);
        for (int index = model->node_count - 1; plan->training && index >= 0; index--)
            for (int input = 0; input < model->nodes[index].input_count; input++)
                yd__plan_backward_step(&planner, index, input);
    }
    plan->steps = (yd__step *)(void *)planner.steps.data;
    yd__arena_free(&planner.arena);
    if (started && !planner.steps.failed) return YD_OK;
    yd__plan_free(plan);
    return YD__FAIL_MEMORY(err);
}

void yd__plan_free(yd__plan *plan)
{
    yd__free(plan->tensors);
    yd__free(plan->steps);
    memset(plan, 0, sizeof *plan);
}
