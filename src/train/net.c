#include "train/net.h"

#include "train/plan.h"

/* Adds to `derived` the packed weights of siblings, and then BN's accumulators. */
static yd_status yd__net_extend_derived(yd__net *net, yd_error *err)
{
    yd__device *device = net->device;
    const yd__plan *plan = &net->plans[YD__PLAN_TRAINING];
    size_t end = net->derived.bytes;
    for (int index = 0; index < net->model->node_count; index++) {
        if (plan->tensors[index + 1].later_sibling == 0) continue;
        const yd__conv conv = yd__plan_conv(plan, index);
        const size_t bytes = device->ops->packed_bytes(device, &conv);
        net->weights[index].packed_with_sibling = end;
        end += YD__ROUND_UP(bytes, YD__NET_WEIGHTS_ALIGN);
    }
    for (int index = 0; index < net->model->node_count; index++) {
        if (!yd__plan_runs_bn(plan, index) || plan->tensors[index + 1].earlier_sibling != 0)
            continue;
        const size_t bytes =
            device->train->bn_accumulator_bytes(device, yd__plan_conv(plan, index).out_channels);
        for (int pass = 0; pass < 2; pass++) {
            net->weights[index].accumulators[pass] = end + net->accumulator_bytes;
            net->accumulator_bytes += bytes;
        }
    }
    return yd__net_reserve(net, &net->derived, end + net->accumulator_bytes, err);
}

yd_status yd__net_create_training(const yd__model *model, yd__device *device, const bool *frozen,
                                  yd__net **net, yd_error *err)
{
    YD__TRY(yd__net_create_whole(model, device, net, err));
    yd__plan *plans = (*net)->plans;
    plans[YD__PLAN_INFERENCE].train_workspace =
        yd__plan_train_workspace; /* for validation's loss */
    yd_status status =
        yd__plan_compile_training(model, device, frozen, false, &plans[YD__PLAN_TRAINING], err);
    if (status == YD_OK && device->recompute_threshold > 0)
        status = yd__plan_compile_training(model, device, frozen, true,
                                           &plans[YD__PLAN_RECOMPUTING], err);
    if (status == YD_OK) status = yd__net_extend_derived(*net, err);
    if (status != YD_OK) {
        yd__net_destroy(*net);
        *net = NULL;
    }
    return status;
}

static yd__bn_op yd__net_bn_op(const yd__net *net, const yd__step *step, yd__block_kind kind,
                               int synced_images)
{
    const yd__node *node = &net->model->nodes[step->node];
    const int sibling = net->plan->tensors[step->node + 1].later_sibling;
    const yd__place z = {step->node + 1, 0, yd__plan_conv(net->plan, step->node).out_channels};
    const size_t *accumulators = net->weights[step->node].accumulators;
    yd__bn_op op = YD__ZERO;
    op.gamma = net->params + node->gamma;
    op.beta = net->params + node->bias;
    op.running_mean = net->params + node->mean;
    op.running_variance = net->params + node->variance;
    op.z = yd__net_view(net, YD__BLOCK_PRE_BN, z);
    op.y = yd__net_view(net, kind, step->y);
    op.residual = yd__net_view(net, kind, step->residual);
    if (sibling != 0) op.sibling_y = yd__net_view(net, kind, net->plan->tensors[sibling].place);
    op.activation = node->activation;
    op.is_frozen = net->plan->tensors[step->node + 1].has_frozen_bn;
    if (net->accumulator_bytes > 0)
        op.accumulator = net->derived.data + accumulators[kind == YD__BLOCK_GRADIENT];
    if (!op.accumulator || (synced_images > 0 && !op.is_frozen))
        op.stats = (double *)(void *)(net->arena.data + net->plan->stats_offset);
    op.count = (double)(synced_images > 0 ? synced_images : net->images) * op.z.h * op.z.w;
    op.saved_stats = (float *)yd__net_saved(net, step);
    op.workspace = net->arena.data + net->plan->workspace_offset;
    return op;
}

static void yd__net_sync_stats(const yd__net *net, const yd__bn_op *bn, int synced_images)
{
    if (synced_images == 0 || bn->is_frozen) return;
    net->device->train->all_reduce_wait(net->device);
    net->device->train->all_reduce(net->device, bn->stats, 2 * (size_t)bn->z.c, YD_FLOAT64);
}

static void yd__net_conv_bn_forward(const yd__net *net, const yd__step *step, int synced_images)
{
    yd__device *device = net->device;
    const yd__bn_op bn = yd__net_bn_op(net, step, YD__BLOCK_VALUE, synced_images);
    yd__conv_op conv = yd__net_conv_op(net, step, YD__BLOCK_VALUE);
    conv.y = bn.z;
    conv.stats = bn.is_frozen ? NULL : bn.stats;
    conv.accumulator = bn.is_frozen ? NULL : bn.accumulator;
    device->node = step->node;
    device->ops->conv_forward(device, &conv);
    yd__net_sync_stats(net, &bn, synced_images);
    device->train->bn_forward(device, &bn);
}

void yd__net_forward_training(yd__net *net, int synced_images)
{
    const size_t cleared = net->accumulator_bytes;
    if (cleared > 0)
        net->device->ops->zero(net->device, net->derived.data + net->derived.bytes - cleared,
                               cleared);
    for (int i = 0; i < net->plan->step_count; i++) {
        const yd__step *step = &net->plan->steps[i];
        if (net->plan->tensors[step->node + 1].earlier_sibling != 0) continue;
        if (yd__plan_runs_bn(net->plan, step->node))
            yd__net_conv_bn_forward(net, step, synced_images);
        else
            yd__net_forward_step(net, step);
    }
}

yd__loss_op yd__net_branch_loss_op(const yd__net *net, int branch)
{
    const yd__plan *plan = net->plan;
    yd__loss_op op = YD__ZERO;
    op.heads = yd__net_branch(net, branch, YD__BLOCK_VALUE);
    op.is_one_to_one = branch == YD__ONE_TO_ONE;
    op.labels = (const yd__label *)(void *)net->inputs[YD__NET_LABELS].data;
    op.label_starts = (const int32_t *)(void *)net->inputs[YD__NET_LABEL_STARTS].data;
    op.workspace = net->arena.data + plan->workspace_offset;
    if (!plan->training) return op;
    const yd__head_outputs gradients = yd__net_branch(net, branch, YD__BLOCK_GRADIENT);
    for (int level = 0; level < gradients.level_count; level++) {
        op.gradients[level] = gradients.levels[level];
        op.class_gradients[level] = gradients.classes[level];
        const int head = net->model->outputs[branch].levels[level] - 1;
        op.positive_cells[level] = (uint8_t *)yd__net_candidates(net, head).positive_cells;
    }
    return op;
}

static bool yd__net_takes_backward_sums(const yd__net *net, const yd__backward_step *back)
{
    return back->needs_bn_gradients || !net->plan->tensors[back->forward.node + 1].has_frozen_bn;
}

static yd__bn_op yd__net_backward_bn_op(const yd__net *net, const yd__backward_step *back,
                                        int synced_images)
{
    yd__bn_op op = yd__net_bn_op(net, &back->forward, YD__BLOCK_GRADIENT, synced_images);
    op.may_overwrite_y = yd__net_takes_backward_sums(net, back) &&
                         net->model->nodes[back->forward.node].residual < 0;
    return op;
}

/* Fills in what the step's data gradient is to sum, and returns it, or NULL for nothing. */
static const yd__bn_ranges *yd__net_bn_ranges(const yd__net *net, const yd__backward_step *back,
                                              yd__bn_ranges *ranges)
{
    size_t step_count = 0, count = 0;
    const yd__backward_step *steps = yd__plan_backward_steps(net->plan, &step_count);
    for (int i = 0; net->accumulator_bytes > 0 && i < YD__MAX_BN_RANGES; i++) {
        const yd__plan_bn_range *planned = &back->bn_ranges[i];
        if (planned->count == 0) continue;
        const yd__bn_range range = {yd__net_backward_bn_op(net, &steps[planned->step], 0),
                                    planned->first, planned->count, planned->x_first};
        ranges->of[count++] = range;
    }
    return count > 0 ? ranges : NULL;
}

/* The step's BN, after its backward sums have been taken. */
static yd__bn_op yd__net_reduce_bn(const yd__net *net, const yd__backward_step *back,
                                   int synced_images, float *gradients)
{
    const yd__node *node = &net->model->nodes[back->forward.node];
    yd__bn_op bn = yd__net_backward_bn_op(net, back, synced_images);
    bn.accumulate = back->adds_to_residual;
    bn.is_summed = back->is_summed && bn.accumulator;
    if (back->needs_bn_gradients) {
        bn.gamma_gradient = gradients + node->gamma;
        bn.beta_gradient = gradients + node->bias;
    }
    if (yd__net_takes_backward_sums(net, back))
        net->device->train->bn_backward_reduce(net->device, &bn);
    yd__net_sync_stats(net, &bn, synced_images);
    return bn;
}

static void yd__net_conv_backward(const yd__net *net, const yd__backward_step *back,
                                  int synced_images, float *gradients, yd__buckets *buckets)
{
    yd__device *device = net->device;
    const yd__step *step = &back->forward;
    const yd__node *node = &net->model->nodes[step->node];
    yd__bn_ranges ranges = YD__ZERO;
    yd__conv_bn_op op = YD__ZERO;
    device->node = step->node;
    op.dgrad = yd__net_conv_op(net, step, YD__BLOCK_GRADIENT);
    op.dgrad.candidates = yd__net_candidates(net, step->node);
    if (node->has_bn) {
        op.bn = yd__net_reduce_bn(net, back, synced_images, gradients);
        op.dgrad.y = op.bn.z;
    }
    /* All-reduces run in order. Right after SyncBN's, a bucket has the longest until the next. */
    if (buckets) yd__buckets_reach(buckets, node->layer);

    op.wgrad = op.dgrad;
    op.wgrad.x = yd__net_view(net, back->x_block, step->x);
    op.wgrad.coarse = yd__net_view(net, back->coarse_block, step->coarse);
    op.wgrad.weight_gradient = gradients + node->weight;
    op.wgrad.bias_gradient = node->has_bn ? NULL : gradients + node->bias;
    op.dgrad.accumulate = back->adds_to_x;
    op.dgrad.bn_ranges = yd__net_bn_ranges(net, back, &ranges);
    op.dgrad.accumulates_coarse = back->adds_to_coarse;
    if (!back->needs_dgrad) op.dgrad.x.data = NULL;
    if (!back->needs_coarse_gradient) op.dgrad.coarse.data = NULL;
    if (back->needs_wgrad && device->train->conv_bn_backward(device, &op)) return;
    if (node->has_bn) device->train->bn_backward(device, &op.bn);
    if (back->needs_wgrad) device->train->conv_backward_weights(device, &op.wgrad);
    if (back->needs_dgrad) device->train->conv_backward_data(device, &op.dgrad);
}

/* Copies the gradient of the sum to both terms, in the order that the plan assumes. */
static void yd__net_add_backward(const yd__net *net, const yd__backward_step *back,
                                 const yd__move_op *op)
{
    yd__device *device = net->device;
    yd__move_op to_residual = *op;
    to_residual.x = op->residual;
    to_residual.accumulate = back->adds_to_residual;
    if (back->forward.residual.count > 0) device->train->upsample_backward(device, &to_residual);
    if (back->needs_dgrad) device->train->upsample_backward(device, op);
}

static void yd__net_attention_backward(const yd__net *net, const yd__backward_step *back)
{
    yd__attention_op op = yd__net_attention_op(net, &back->forward, YD__BLOCK_GRADIENT);
    op.qkv_gradient = op.qkv;
    op.qkv = yd__net_view(net, back->x_block, back->forward.x);
    net->device->train->attention_backward(net->device, &op);
}

static void yd__net_backward_step(const yd__net *net, const yd__backward_step *back,
                                  int synced_images, float *gradients, yd__buckets *buckets)
{
    yd__device *device = net->device;
    const yd__node *node = &net->model->nodes[back->forward.node];
    yd__move_op op = yd__net_move_op(net, &back->forward, YD__BLOCK_GRADIENT);
    op.accumulate = back->adds_to_x;
    switch (node->kind) {
    case YD__NODE_CONV: yd__net_conv_backward(net, back, synced_images, gradients, buckets); break;
    case YD__NODE_MAX_POOL: device->train->max_pool_backward(device, &op); break;
    case YD__NODE_FOCUS: device->train->focus_backward(device, &op); break;
    case YD__NODE_UPSAMPLE:
    case YD__NODE_CONCAT: device->train->upsample_backward(device, &op); break;
    case YD__NODE_PAD: device->train->pad_backward(device, &op); break;
    case YD__NODE_ADD: yd__net_add_backward(net, back, &op); break;
    case YD__NODE_ATTENTION: yd__net_attention_backward(net, back); break;
    case YD__NODE_SLICE:
    case YD__NODE_DETACH: break; /* an alias has no step */
    }
}

static void yd__net_recompute(const yd__net *net, const yd__backward_step *back)
{
    yd__device *device = net->device;
    const yd__step *step = &back->forward;
    if (net->model->nodes[step->node].kind == YD__NODE_UPSAMPLE) {
        yd__move_op op = yd__net_move_op(net, step, YD__BLOCK_RECOMPUTED);
        op.x = yd__net_view(net, back->x_block, step->x);
        device->ops->upsample_forward(device, &op);
        return;
    }
    yd__bn_op bn = yd__net_bn_op(net, step, YD__BLOCK_RECOMPUTED, 0);
    bn.residual = yd__net_view(net, back->residual_block, step->residual);
    bn.stats = NULL;
    bn.accumulator = NULL;
    device->node = step->node;
    device->train->bn_forward(device, &bn);
}

void yd__net_backward(yd__net *net, int synced_images, float *gradients, yd__buckets *buckets)
{
    size_t count = 0;
    const yd__backward_step *steps = yd__plan_backward_steps(net->plan, &count);
    for (size_t i = 0; i < count; i++) {
        if (steps[i].kind == YD__STEP_ZERO) {
            const yd__view gap = yd__net_view(net, YD__BLOCK_GRADIENT, steps[i].forward.x);
            net->device->train->zero_view(net->device, &gap);
        } else if (steps[i].kind == YD__STEP_RECOMPUTE) {
            yd__net_recompute(net, &steps[i]);
        } else {
            yd__net_backward_step(net, &steps[i], synced_images, gradients, buckets);
        }
    }
}
