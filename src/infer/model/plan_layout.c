/* Sizes a plan's blocks for one shape, and packs them into an arena. */
#include "infer/model/plan.h"

enum {
    YD__LAYOUT_ALIGN = 256, /* of blocks, in bytes: what cuBLAS likes */
    YD__LAYOUT_PITCH_ALIGN = 8,
    YD__LAYOUT_PADDED_PITCH = 256
};

static int yd__layout_pitch(const yd__plan *plan, const yd__device *device, int kind, int owner)
{
    const int channels = kind == YD__BLOCK_PRE_BN ? yd__plan_conv(plan, owner - 1).out_channels
                                                  : yd__model_channels(plan->model, owner);
    if (owner == 0) return device->image_pitch;
    const int pitch = YD__ROUND_UP(channels, YD__LAYOUT_PITCH_ALIGN);
    return pitch % YD__LAYOUT_PADDED_PITCH == 0 ? pitch + device->pitch_padding : pitch;
}

yd__view yd__plan_view(const yd__plan *plan, const yd__device *device, void *arena, int images,
                       yd__block_kind kind, yd__place place)
{
    if (kind == YD__BLOCK_GRADIENT) place = yd__plan_gradient_place(plan, place);
    const yd__plan_tensor *owner = &plan->tensors[place.owner];
    yd__view view = {NULL,         images,      owner->height,
                     owner->width, place.count, yd__layout_pitch(plan, device, kind, place.owner)};
    if (arena && place.count > 0)
        view.data =
            (char *)arena + owner->blocks[kind].offset + place.first * device->element_bytes;
    return view;
}

yd__head_outputs yd__plan_branch(const yd__plan *plan, const yd__device *device, void *arena,
                                 int images, int branch, yd__block_kind kind)
{
    const yd__model *model = plan->model;
    const yd__outputs *outputs = &model->outputs[branch];
    yd__head_outputs heads = YD__ZERO;
    heads.level_count = model->level_count;
    heads.anchor_count = model->anchor_count;
    heads.class_count = model->class_count;
    for (int level = 0; level < model->level_count; level++) {
        heads.strides[level] = model->strides[level];
        heads.levels[level] = yd__plan_view(plan, device, arena, images, kind,
                                            plan->tensors[outputs->levels[level]].place);
        if (outputs->classes[level] != 0)
            heads.classes[level] = yd__plan_view(plan, device, arena, images, kind,
                                                 plan->tensors[outputs->classes[level]].place);
    }
    return heads;
}

yd__attention_op yd__plan_attention_op(const yd__plan *plan, const yd__device *device, void *arena,
                                       int images, yd__block_kind kind, const yd__step *step)
{
    yd__place half = step->y;
    half.count /= 2;
    yd__attention_op op = YD__ZERO;
    op.heads = plan->model->nodes[step->node].head_count;
    op.qkv = yd__plan_view(plan, device, arena, images, kind, step->x);
    op.y = yd__plan_view(plan, device, arena, images, kind, half);
    half.first += half.count;
    op.v = yd__plan_view(plan, device, arena, images, kind, half);
    return op;
}

/* `padding` is the node's own on both ends of that side. */
static int yd__layout_side(const yd__node *node, int side, int padding)
{
    const int padded = side + padding;
    switch (node->kind) {
    case YD__NODE_CONV: return yd__conv_output_side(&node->conv, side);
    case YD__NODE_MAX_POOL:
        return padded < node->window ? 0 : (padded - node->window) / node->stride + 1;
    case YD__NODE_PAD: return padded;
    case YD__NODE_UPSAMPLE: return side * node->window;
    case YD__NODE_FOCUS: return side % 2 == 0 ? side / 2 : 0;
    default: return side;
    }
}

static bool yd__layout_same_size(const yd__plan_tensor *a, const yd__plan_tensor *b)
{
    return a->height == b->height && a->width == b->width;
}

/* Returns the first layer whose sizes do not work out, or -1. */
static int yd__layout_trace(yd__plan *plan, int height, int width)
{
    const yd__model *model = plan->model;
    yd__plan_tensor *tensors = plan->tensors;
    tensors[0].height = height;
    tensors[0].width = width;
    for (int index = 0; index < model->node_count; index++) {
        const yd__node *node = &model->nodes[index];
        yd__plan_tensor *output = &tensors[index + 1];
        if (!output->is_used) continue;
        const yd__plan_tensor *input = &tensors[node->inputs[0]];
        output->height = yd__layout_side(node, input->height, node->top + node->bottom);
        output->width = yd__layout_side(node, input->width, node->left + node->right);
        bool fits = output->height > 0 && output->width > 0;
        for (int i = 1; i < node->input_count; i++)
            fits &= yd__layout_same_size(output, &tensors[node->inputs[i]]);
        if (node->residual >= 0) fits &= yd__layout_same_size(output, &tensors[node->residual]);
        if (!fits) return node->layer;
    }
    for (int level = 0; level < model->level_count; level++) {
        const yd__plan_tensor *head = &tensors[model->outputs[model->branch].levels[level]];
        if (head->height * model->strides[level] != height ||
            head->width * model->strides[level] != width)
            return model->layer_count - 1;
    }
    return -1;
}

static size_t yd__layout_block_bytes(const yd__plan *plan, const yd__device *device, int tensor,
                                     int kind)
{
    const yd__plan_tensor *shape = &plan->tensors[tensor];
    size_t pixels = (size_t)plan->images * shape->height * shape->width;
    if (kind != YD__BLOCK_SAVED)
        return pixels * yd__layout_pitch(plan, device, kind, tensor) * device->element_bytes;
    const yd__node *node = &plan->model->nodes[tensor - 1];
    if (node->kind != YD__NODE_CONV) return pixels * node->channels;
    if (!node->has_bn) return pixels;
    return 2 * sizeof(float) * yd__plan_conv(plan, tensor - 1).out_channels;
}

/* Insertion sort, the largest first and equals in order of arrival. qsort may call malloc. */
static void yd__layout_insert(yd__block **blocks, int count, yd__block *block)
{
    for (; count > 0 && blocks[count - 1]->bytes < block->bytes; count--)
        blocks[count] = blocks[count - 1];
    blocks[count] = block;
}

/* Gives each block, the largest first, the lowest gap that is free for all its life. The blocks
 * already placed are kept in order of offset. Returns the end of the highest. */
static size_t yd__layout_pack(yd__block **blocks, int count)
{
    size_t end = 0;
    for (int placed = 0; placed < count; placed++) {
        yd__block *block = blocks[placed];
        block->offset = 0;
        for (int i = 0; i < placed && blocks[i]->offset < block->offset + block->bytes; i++)
            if (blocks[i]->first_step <= block->last_step &&
                block->first_step <= blocks[i]->last_step)
                block->offset = YD__MAX(block->offset, blocks[i]->offset + blocks[i]->bytes);
        int at = placed;
        for (; at > 0 && blocks[at - 1]->offset > block->offset; at--) blocks[at] = blocks[at - 1];
        blocks[at] = block;
        end = YD__MAX(end, block->offset + block->bytes);
    }
    return end;
}

size_t yd__plan_conv_workspace(const yd__plan *plan, yd__device *device,
                               size_t (*need)(yd__device *device, const yd__conv_op *op))
{
    size_t most = 0;
    for (const yd__step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        const yd__node *node = &plan->model->nodes[step->node];
        if (node->kind != YD__NODE_CONV) continue;
        yd__conv_op op = YD__ZERO;
        op.conv = yd__plan_conv(plan, step->node);
        op.x = yd__plan_view(plan, device, NULL, plan->images, YD__BLOCK_VALUE, step->x);
        op.y = yd__plan_view(plan, device, NULL, plan->images, YD__BLOCK_VALUE, step->y);
        op.coarse = yd__plan_view(plan, device, NULL, plan->images, YD__BLOCK_VALUE, step->coarse);
        op.y.c = op.conv.out_channels;
        op.y.pitch = YD__MAX(op.y.pitch, op.y.c);
        op.candidates.first = node->first_score;
        op.candidates.step = node->score_step;
        const size_t bytes = need(device, &op);
        most = YD__MAX(most, bytes);
    }
    return most;
}

static size_t yd__layout_attention_workspace(const yd__plan *plan, yd__device *device)
{
    size_t most = 0;
    for (const yd__step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (plan->model->nodes[step->node].kind != YD__NODE_ATTENTION) continue;
        const yd__attention_op op =
            yd__plan_attention_op(plan, device, NULL, plan->images, YD__BLOCK_VALUE, step);
        const size_t bytes = device->ops->attention_workspace(device, &op);
        most = YD__MAX(most, bytes);
    }
    return most;
}

static void yd__layout_add_scratch(yd__plan *plan, yd__device *device)
{
    const size_t convs = yd__plan_conv_workspace(plan, device, device->ops->conv_workspace);
    const size_t attention = yd__layout_attention_workspace(plan, device);
    const size_t forward = YD__MAX(convs, attention);
    const size_t training = plan->train_workspace ? plan->train_workspace(plan, device) : 0;
    size_t channels = 0;
    for (int index = 0; index < plan->model->node_count; index++)
        channels = YD__MAX(channels, (size_t)yd__plan_conv(plan, index).out_channels);
    plan->stats_offset = plan->bytes;
    plan->workspace_offset =
        plan->stats_offset + YD__ROUND_UP(2 * channels * sizeof(double), YD__LAYOUT_ALIGN);
    plan->bytes = plan->workspace_offset + YD__MAX(forward, training);
}

yd_status yd__plan_lay_out(yd__plan *plan, yd__device *device, int images, int height, int width,
                           yd_error *err)
{
    int misfit = yd__layout_trace(plan, height, width), count = 0;
    if (misfit >= 0)
        return YD__FAIL(err, YD_ERR_INPUT,
                        "layer %d of the model does not fit images of %dx%d; check the kernels, "
                        "strides and padding up to it",
                        misfit, width, height);
    plan->images = images;
    for (int tensor = 0; tensor <= plan->model->node_count; tensor++) {
        for (int kind = 0; kind < YD__BLOCK_KINDS; kind++) {
            yd__block *block = &plan->tensors[tensor].blocks[kind];
            if (block->first_step < 0) continue;
            size_t bytes = yd__layout_block_bytes(plan, device, tensor, kind);
            block->bytes = YD__ROUND_UP(bytes, YD__LAYOUT_ALIGN);
            yd__layout_insert(plan->packing_order, count++, block);
        }
    }
    plan->bytes = yd__layout_pack(plan->packing_order, count);
    yd__layout_add_scratch(plan, device);
    return YD_OK;
}
