#include "infer/model/net.h"

yd_status yd__net_reserve(yd__net *net, yd__net_buffer *buffer, size_t bytes, yd_error *err)
{
    if (buffer->data && bytes <= buffer->bytes) return YD_OK;
    net->device->ops->free(net->device, buffer->data);
    net->reallocations++;
    buffer->bytes = bytes;
    buffer->data = (char *)net->device->ops->alloc(net->device, bytes);
    if (buffer->data) return YD_OK;
    return YD__FAIL(err, YD_ERR_MEMORY,
                    "out of memory on %s, asking for %.2f GB; lower --batch-size or --imgsz",
                    net->device->description, (double)bytes / 1e9);
}

static yd_status yd__net_set_up(yd__net *net, yd_error *err)
{
    const yd__model *model = net->model;
    yd__plan *plan = &net->plans[YD__PLAN_INFERENCE];
    YD__TRY(yd__plan_compile(model, net->device, net->is_whole, plan, err));
    net->weights = YD__NEW(yd__net_weights, model->node_count);
    if (!net->weights) return YD__FAIL_MEMORY(err);
    size_t end = 0;
    for (int index = 0; index < model->node_count; index++) {
        const yd__node *node = &model->nodes[index];
        if (node->kind != YD__NODE_CONV || !plan->tensors[index + 1].is_used) continue;
        size_t packed = net->device->ops->packed_bytes(net->device, &node->conv);
        net->weights[index].packed = end;
        net->weights[index].folded = end += YD__ROUND_UP(packed, YD__NET_WEIGHTS_ALIGN);
        end += YD__ROUND_UP(2 * sizeof(float) * node->channels, YD__NET_WEIGHTS_ALIGN);
    }
    return net->shares_derived ? YD_OK : yd__net_reserve(net, &net->derived, end, err);
}

static yd_status yd__net_new(const yd__model *model, bool is_whole, const yd__net *loaded,
                             yd__device *device, yd__net **net, yd_error *err)
{
    yd__net *made = YD__NEW(yd__net, 1);
    if (!made) return YD__FAIL_MEMORY(err);
    made->model = model;
    made->device = device;
    made->is_whole = is_whole;
    if (loaded) {
        made->shares_derived = true;
        made->derived = loaded->derived;
        made->params = loaded->params;
    }
    yd_status status = yd__net_set_up(made, err);
    if (status == YD_OK)
        *net = made;
    else
        yd__net_destroy(made);
    return status;
}

yd_status yd__net_create(const yd__model *model, yd__device *device, yd__net **net, yd_error *err)
{
    return yd__net_new(model, false, NULL, device, net, err);
}

yd_status yd__net_create_whole(const yd__model *model, yd__device *device, yd__net **net,
                               yd_error *err)
{
    return yd__net_new(model, true, NULL, device, net, err);
}

yd_status yd__net_create_sharing(const yd__net *loaded, yd__device *device, yd__net **net,
                                 yd_error *err)
{
    return yd__net_new(loaded->model, loaded->is_whole, loaded, device, net, err);
}

void yd__net_destroy(yd__net *net)
{
    if (!net) return;
    yd__device *device = net->device;
    if (!net->shares_derived) device->ops->free(device, net->derived.data);
    device->ops->free(device, net->arena.data);
    for (int i = 0; i < YD__NET_INPUTS; i++) device->ops->free(device, net->inputs[i].data);
    for (int mode = 0; mode < YD__PLAN_MODES; mode++) yd__plan_free(&net->plans[mode]);
    yd__free(net->weights);
    yd__free(net);
}

static size_t yd__net_input_bytes(const yd__net_shape *shape, int quad_side, int input)
{
    switch (input) {
    case YD__NET_PIXELS: return shape->pixel_bytes;
    case YD__NET_RECIPES: return (size_t)shape->images * quad_side * quad_side * sizeof(yd__recipe);
    case YD__NET_LABELS: return shape->label_count * sizeof(yd__label);
    default: return ((size_t)shape->images + 1) * sizeof(int32_t);
    }
}

static yd_status yd__net_lay_out(yd__net *net, const yd__net_shape *shape, yd__plan **plan,
                                 yd_error *err)
{
    const size_t threshold = net->device->recompute_threshold;
    net->plan = NULL;
    *plan = &net->plans[shape->training ? YD__PLAN_TRAINING : YD__PLAN_INFERENCE];
    YD__TRY(yd__plan_lay_out(*plan, net->device, shape->images, shape->height, shape->width, err));
    if (!shape->training || threshold == 0 || (*plan)->bytes <= threshold) return YD_OK;
    *plan = &net->plans[YD__PLAN_RECOMPUTING];
    return yd__plan_lay_out(*plan, net->device, shape->images, shape->height, shape->width, err);
}

yd_status yd__net_measure(yd__net *net, const yd__net_shape *shape, yd__footprint *footprint,
                          yd_error *err)
{
    size_t inputs = 0;
    yd__plan *plan = NULL;
    YD__TRY(yd__net_lay_out(net, shape, &plan, err));
    for (int i = 0; i < YD__NET_INPUTS; i++) inputs += yd__net_input_bytes(shape, YD__QUAD_SIDE, i);
    footprint->arena = YD__MAX(footprint->arena, plan->bytes);
    footprint->inputs = YD__MAX(footprint->inputs, inputs);
    return YD_OK;
}

yd_status yd__net_prepare(yd__net *net, const yd__net_shape *shape, yd_error *err)
{
    yd__plan *plan = net->plan;
    for (int i = 0; i < YD__NET_INPUTS; i++)
        YD__TRY(yd__net_reserve(net, &net->inputs[i], yd__net_input_bytes(shape, YD__QUAD_SIDE, i),
                                err));
    if (plan && plan->training == shape->training && plan->images == shape->images &&
        plan->tensors[0].height == shape->height && plan->tensors[0].width == shape->width)
        return YD_OK;
    YD__TRY(yd__net_lay_out(net, shape, &plan, err));
    YD__TRY(yd__net_reserve(net, &net->arena, plan->bytes, err));
    net->plan = plan;
    return YD_OK;
}

static float *yd__net_folded(const yd__net *net, int index)
{
    return (float *)(void *)(net->derived.data + net->weights[index].folded);
}

static char *yd__net_packed(const yd__net *net, const yd__plan *plan, int index)
{
    const yd__net_weights *weights = &net->weights[index];
    const bool has_sibling = plan->tensors[index + 1].later_sibling != 0;
    return net->derived.data + (has_sibling ? weights->packed_with_sibling : weights->packed);
}

static void yd__net_pack(const yd__net *net, const yd__plan *plan)
{
    yd__pack_op ops[YD__MAX_PACK_OPS];
    int count = 0;
    for (const yd__step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        const yd__node *node = &net->model->nodes[step->node];
        if (node->kind != YD__NODE_CONV || plan->tensors[step->node + 1].earlier_sibling != 0)
            continue;
        if (count == YD__MAX_PACK_OPS) {
            net->device->ops->pack(net->device, ops, count);
            count = 0;
        }
        const yd__pack_op op = {yd__plan_conv(plan, step->node), net->params + node->weight,
                                plan->tensors[node->inputs[0]].needs_gradient,
                                yd__net_packed(net, plan, step->node)};
        ops[count++] = op;
    }
    net->device->ops->pack(net->device, ops, count);
}

void yd__net_load(yd__net *net, float *params, bool training)
{
    yd__device *device = net->device;
    const yd__plan *plan = &net->plans[training ? YD__PLAN_TRAINING : YD__PLAN_INFERENCE];
    if (net->shares_derived) return;
    net->params = params;
    yd__net_pack(net, plan);
    for (int index = 0; index < net->model->node_count; index++) {
        const yd__node *node = &net->model->nodes[index];
        if (!node->has_bn || !plan->tensors[index + 1].is_used || yd__plan_runs_bn(plan, index))
            continue;
        float *folded = yd__net_folded(net, index);
        const yd__bn_fold_op fold = {node->channels,          params + node->gamma,
                                     params + node->bias,     params + node->mean,
                                     params + node->variance, folded,
                                     folded + node->channels};
        device->ops->bn_fold(device, &fold);
    }
}

yd__view yd__net_view(const yd__net *net, yd__block_kind kind, yd__place place)
{
    return yd__plan_view(net->plan, net->device, net->arena.data, net->images, kind, place);
}

/* The pixels are nearly all of a batch, and are free again once it is rendered. So the next batch's
 * are prefetched into the same buffer, and what a graph reads always lies in one place. */
yd_status yd__net_feed(yd__net *net, const yd__batch *batch, yd_error *err)
{
    yd__device *device = net->device;
    const yd__net_buffer *buffers = net->inputs;
    const void *hosts[] = {batch->pixels, batch->recipes, batch->labels, batch->label_starts};
    yd__net_shape shape = YD__ZERO;
    shape.images = batch->count;
    shape.pixel_bytes = batch->pixel_bytes;
    shape.label_count = batch->label_starts ? (size_t)batch->label_starts[batch->count] : 0;
    for (int i = 0; i < YD__NET_INPUTS; i++) {
        const size_t bytes = yd__net_input_bytes(&shape, yd__batch_quad_side(batch), i);
        if (bytes > buffers[i].bytes || batch->count > net->plan->images)
            return YD__FAIL(err, YD_ERR_ARG, "a batch is larger than the net was prepared for");
        if (i == YD__NET_PIXELS)
            device->ops->prefetch(device, buffers[i].data, hosts[i], bytes, net->rendered);
        else if (hosts[i])
            device->ops->upload(device, buffers[i].data, hosts[i], bytes);
    }
    net->images = batch->count;
    yd__view images = yd__net_view(net, YD__BLOCK_VALUE, net->plan->tensors[0].place);
    device->ops->render(device, (const yd__recipe *)(void *)buffers[YD__NET_RECIPES].data,
                        (const uint8_t *)buffers[YD__NET_PIXELS].data, &images,
                        yd__batch_quad_side(batch));
    net->rendered = device->ops->event_record(device);
    return YD_OK;
}

yd__conv_op yd__net_conv_op(const yd__net *net, const yd__step *step, yd__block_kind kind)
{
    yd__conv_op op = YD__ZERO;
    op.conv = yd__plan_conv(net->plan, step->node);
    op.packed = yd__net_packed(net, net->plan, step->node);
    op.x = yd__net_view(net, kind, step->x);
    op.y = yd__net_view(net, kind, step->y);
    op.coarse = yd__net_view(net, kind, step->coarse);
    op.workspace = net->arena.data + net->plan->workspace_offset;
    return op;
}

yd__move_op yd__net_move_op(const yd__net *net, const yd__step *step, yd__block_kind kind)
{
    const yd__node *node = &net->model->nodes[step->node];
    yd__move_op op = YD__ZERO;
    op.x = yd__net_view(net, kind, step->x);
    op.y = yd__net_view(net, kind, step->y);
    op.residual = yd__net_view(net, kind, step->residual);
    op.window = node->kind == YD__NODE_CONCAT || node->kind == YD__NODE_ADD ? 1 : node->window;
    op.stride = node->stride;
    op.top = node->top;
    op.left = node->left;
    if (node->kind == YD__NODE_MAX_POOL && net->plan->training)
        op.argmax = (uint8_t *)yd__net_saved(net, step);
    return op;
}

yd__attention_op yd__net_attention_op(const yd__net *net, const yd__step *step, yd__block_kind kind)
{
    yd__attention_op op =
        yd__plan_attention_op(net->plan, net->device, net->arena.data, net->images, kind, step);
    op.workspace = net->arena.data + net->plan->workspace_offset;
    return op;
}

static void yd__net_attention_forward(const yd__net *net, const yd__step *step)
{
    const yd__attention_op op = yd__net_attention_op(net, step, YD__BLOCK_VALUE);
    net->device->ops->attention_forward(net->device, &op);
}

yd__candidates yd__net_candidates(const yd__net *net, int index)
{
    const yd__node *node = &net->model->nodes[index];
    const yd__block *saved = &net->plan->tensors[index + 1].blocks[YD__BLOCK_SAVED];
    yd__candidates candidates = YD__ZERO;
    if (net->skips_negatives && yd__plan_marks_positives(net->plan, index))
        candidates.positive_cells = (const uint8_t *)net->arena.data + saved->offset;
    else if (node->scores == 0 || net->threshold <= 0)
        return candidates;
    candidates.logits = yd__net_view(net, YD__BLOCK_VALUE, net->plan->tensors[node->scores].place);
    candidates.first = node->first_score;
    candidates.step = node->score_step;
    candidates.threshold = net->threshold;
    candidates.reach = node->reach;
    return candidates;
}

static void yd__net_conv_forward(const yd__net *net, const yd__step *step)
{
    yd__device *device = net->device;
    const yd__node *node = &net->model->nodes[step->node];
    yd__conv_op conv = yd__net_conv_op(net, step, YD__BLOCK_VALUE);
    device->node = step->node;
    conv.scale = node->has_bn ? yd__net_folded(net, step->node) : NULL;
    conv.shift = node->has_bn ? conv.scale + node->channels : net->params + node->bias;
    conv.activation = node->activation;
    conv.residual = yd__net_view(net, YD__BLOCK_VALUE, step->residual);
    conv.candidates = yd__net_candidates(net, step->node);
    device->ops->conv_forward(device, &conv);
}

void yd__net_forward_step(const yd__net *net, const yd__step *step)
{
    yd__device *device = net->device;
    const yd__move_op op = yd__net_move_op(net, step, YD__BLOCK_VALUE);
    switch (net->model->nodes[step->node].kind) {
    case YD__NODE_CONV: yd__net_conv_forward(net, step); break;
    case YD__NODE_MAX_POOL: device->ops->max_pool_forward(device, &op); break;
    case YD__NODE_FOCUS: device->ops->focus_forward(device, &op); break;
    case YD__NODE_UPSAMPLE:
    case YD__NODE_CONCAT: device->ops->upsample_forward(device, &op); break;
    case YD__NODE_PAD: device->ops->pad_forward(device, &op); break;
    case YD__NODE_ADD: device->ops->add(device, &op); break;
    case YD__NODE_ATTENTION: yd__net_attention_forward(net, step); break;
    case YD__NODE_SLICE:
    case YD__NODE_DETACH: break; /* an alias has no step */
    }
}

void yd__net_forward(yd__net *net)
{
    for (int i = 0; i < net->plan->step_count; i++) yd__net_forward_step(net, &net->plan->steps[i]);
}

yd__head_outputs yd__net_branch(const yd__net *net, int branch, yd__block_kind kind)
{
    yd__head_outputs heads =
        yd__plan_branch(net->plan, net->device, net->arena.data, net->images, branch, kind);
    heads.anchors = net->params + net->model->sections[YD__SECTION_ANCHORS];
    return heads;
}

yd__head_outputs yd__net_heads(const yd__net *net)
{
    return yd__net_branch(net, net->model->branch, YD__BLOCK_VALUE);
}
