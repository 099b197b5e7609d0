/* Turns the graph into steps, and notes when each block is in use. */
#include "infer/model/plan.h"

#include <string.h>

static void yd__plan_find_outputs(yd__plan *plan, bool all_branches)
{
    const yd__model *model = plan->model;
    for (int branch = 0; branch < YD__BRANCHES; branch++) {
        const yd__outputs *outputs = &model->outputs[branch];
        plan->runs_branch[branch] =
            all_branches ? yd__model_has_branch(model, branch) : branch == (int)model->branch;
        for (int level = 0; plan->runs_branch[branch] && level < model->level_count; level++) {
            plan->outputs[plan->output_count++] = outputs->levels[level];
            if (outputs->classes[level] != 0)
                plan->outputs[plan->output_count++] = outputs->classes[level];
        }
    }
}

static void yd__plan_find_used(yd__plan *plan)
{
    yd__plan_tensor *tensors = plan->tensors;
    for (int i = 0; i < plan->output_count; i++) tensors[plan->outputs[i]].is_used = true;
    for (int index = plan->model->node_count - 1; index >= 0; index--) {
        const yd__node *node = &plan->model->nodes[index];
        if (!tensors[index + 1].is_used) continue;
        for (int i = 0; i < node->input_count; i++) tensors[node->inputs[i]].is_used = true;
        if (node->residual >= 0) tensors[node->residual].is_used = true;
    }
}

/* A concat costs nothing when its inputs are made in place. A tensor can lie in only one. The
 * image, which is drawn densely, and an alias lie in none. */
static void yd__plan_place_in_concat(yd__plan *plan, int index)
{
    const yd__node *nodes = plan->model->nodes;
    yd__place slice = plan->tensors[index + 1].place;
    for (int i = 0; i < nodes[index].input_count; i++) {
        const int input = nodes[index].inputs[i];
        yd__place *place = &plan->tensors[input].place;
        slice.count = place->count;
        if (input != 0 && place->owner == input && !yd__node_is_alias(&nodes[input - 1]))
            *place = slice;
        slice.first += slice.count;
    }
}

static void yd__plan_place_tensors(yd__plan *plan)
{
    const yd__model *model = plan->model;
    for (int tensor = 0; tensor <= model->node_count; tensor++)
        plan->tensors[tensor].place = yd__plan_whole(plan, tensor);
    /* Last first, so that a concat has its own place before its inputs get theirs. */
    for (int index = model->node_count - 1; index >= 0; index--)
        if (model->nodes[index].kind == YD__NODE_CONCAT && plan->tensors[index + 1].is_used)
            yd__plan_place_in_concat(plan, index);
    for (int index = 0; index < model->node_count; index++) {
        const yd__node *node = &model->nodes[index];
        yd__place *place = &plan->tensors[index + 1].place;
        if (!yd__node_is_alias(node)) continue;
        *place = plan->tensors[node->inputs[0]].place;
        place->first += node->first_channel;
        place->count = node->channels;
    }
}

static bool yd__plan_is_plain_1x1(const yd__node *node)
{
    const yd__conv *conv = &node->conv;
    return node->kind == YD__NODE_CONV && node->has_bn && node->scores == 0 && conv->kernel == 1 &&
           conv->stride == 1 && conv->padding == 0 && conv->groups == 1;
}

/* Whether nothing reads the two but the concat, at its start, and plain 1x1 convolutions. */
static bool yd__plan_can_fold(const yd__plan *plan, int upsampled, int concat)
{
    for (int index = upsampled; index < plan->model->node_count; index++) {
        const yd__node *node = &plan->model->nodes[index];
        if (!plan->tensors[index + 1].is_used) continue;
        if (node->residual == upsampled || node->residual == concat) return false;
        for (int i = 0; i < node->input_count; i++) {
            if (node->inputs[i] == upsampled && (index + 1 != concat || i > 0)) return false;
            if (node->inputs[i] == concat && !yd__plan_is_plain_1x1(node)) return false;
        }
    }
    return true;
}

static void yd__plan_fold_upsampling(yd__plan *plan)
{
    const yd__node *nodes = plan->model->nodes;
    for (int index = 0; index < plan->model->node_count; index++) {
        const int first = nodes[index].inputs[0];
        if (nodes[index].input_count < 2 || first == 0) continue;
        const yd__node *upsample = &nodes[first - 1];
        if (upsample->kind == YD__NODE_UPSAMPLE && upsample->window > 1 &&
            upsample->channels % YD__COARSE_CHANNELS_ALIGN == 0 &&
            yd__plan_can_fold(plan, first, index + 1))
            plan->tensors[first].is_folded = true;
    }
}

void yd__plan_touch(yd__plan *plan, yd__block_kind kind, yd__place place, int step)
{
    yd__block *block = &plan->tensors[place.owner].blocks[kind];
    if (place.count == 0) return;
    if (block->first_step < 0 || block->first_step > step) block->first_step = step;
    block->last_step = YD__MAX(block->last_step, step);
}

bool yd__plan_step_of(const yd__plan *plan, int index, int input, yd__step *step)
{
    const yd__node *node = &plan->model->nodes[index];
    memset(step, 0, sizeof *step);
    step->node = index;
    step->x = plan->tensors[node->inputs[input]].place;
    step->y = plan->tensors[index + 1].place;
    if (node->residual >= 0) step->residual = plan->tensors[node->residual].place;
    if (!plan->tensors[index + 1].is_used || plan->tensors[index + 1].is_folded ||
        yd__node_is_alias(node))
        return false;
    const int folded = yd__plan_folded_part(plan, node->inputs[input]);
    if (folded != 0) {
        step->coarse = plan->tensors[plan->model->nodes[folded - 1].inputs[0]].place;
        step->x.first += step->coarse.count;
        step->x.count -= step->coarse.count;
    }
    if (node->kind != YD__NODE_CONCAT) return true;
    for (int i = 0; i < input; i++) step->y.first += plan->tensors[node->inputs[i]].place.count;
    step->y.count = step->x.count;
    return step->x.owner != step->y.owner || step->x.first != step->y.first;
}

static void yd__plan_forward(yd__plan *plan)
{
    const yd__model *model = plan->model;
    yd__plan_touch(plan, YD__BLOCK_VALUE, plan->tensors[0].place, 0);
    for (int index = 0; index < model->node_count; index++) {
        for (int input = 0; input < model->nodes[index].input_count; input++) {
            yd__step *step = &plan->steps[plan->step_count];
            if (!yd__plan_step_of(plan, index, input, step)) continue;
            yd__plan_touch(plan, YD__BLOCK_VALUE, step->x, plan->step_count);
            yd__plan_touch(plan, YD__BLOCK_VALUE, step->y, plan->step_count);
            yd__plan_touch(plan, YD__BLOCK_VALUE, step->residual, plan->step_count);
            yd__plan_touch(plan, YD__BLOCK_VALUE, step->coarse, plan->step_count);
            plan->step_count++;
        }
    }
    for (int i = 0; i < plan->output_count; i++)
        yd__plan_touch(plan, YD__BLOCK_VALUE, plan->tensors[plan->outputs[i]].place,
                       plan->step_count);
}

yd_status yd__plan_compile(const yd__model *model, const yd__device *device, bool all_branches,
                           yd__plan *plan, yd_error *err)
{
    size_t most_steps = 0;
    for (int index = 0; index < model->node_count; index++)
        most_steps += (size_t)model->nodes[index].input_count;
    memset(plan, 0, sizeof *plan);
    plan->model = model;
    plan->tensors = YD__NEW(yd__plan_tensor, model->node_count + 1);
    plan->steps = YD__NEW(yd__step, most_steps);
    plan->packing_order = YD__NEW(yd__block *, (model->node_count + 1) * YD__BLOCK_KINDS);
    if (!plan->tensors || !plan->steps || !plan->packing_order) {
        yd__plan_free(plan);
        return YD__FAIL_MEMORY(err);
    }
    for (int tensor = 0; tensor <= model->node_count; tensor++)
        for (int kind = 0; kind < YD__BLOCK_KINDS; kind++)
            plan->tensors[tensor].blocks[kind].first_step = -1;
    yd__plan_find_outputs(plan, all_branches);
    yd__plan_find_used(plan);
    yd__plan_place_tensors(plan);
    if (device->folds_upsampling) yd__plan_fold_upsampling(plan);
    yd__plan_forward(plan);
    return YD_OK;
}

void yd__plan_free(yd__plan *plan)
{
    yd__free(plan->tensors);
    yd__free(plan->steps);
    yd__free(plan->packing_order);
    yd__buffer_free(&plan->backward_steps);
    memset(plan, 0, sizeof *plan);
}
