#include "infer/model/net.h"

#include "infer/model/plan.h"

/* Device memory that only grows. */
typedef struct yd__net_store {
    char *data;
    size_t bytes;
} yd__net_store;

/* Where a convolution's derived weights lie in the `derived` store. */
typedef struct yd__net_weights {
    size_t packed, folded;
} yd__net_weights;

typedef enum yd__net_input {
    YD__NET_PIXELS,
    YD__NET_RECIPES,
    YD__NET_LABELS,
    YD__NET_LABEL_STARTS,
    YD__NET_INPUTS
} yd__net_input;

struct yd__net {
    const yd__model *model;
    yd__device *device;
    yd__plan plans[YD__PLAN_MODES];
    yd__plan *plan;
    yd__net_weights *weights; /* per node */
    yd__net_store derived, arena, inputs[YD__NET_INPUTS];
    int64_t moves;
    float *values;
    int images;        /* that were fed */
    uint64_t rendered; /* the mark after which their pixels are no longer read */
};

enum { YD__NET_WEIGHTS_ALIGN = 256 };

static yd_status yd__net_reserve(yd__net *net, yd__net_store *store, size_t bytes, yd_error *err)
{
    if (store->data && bytes <= store->bytes) return YD_OK;
    net->device->ops->free(net->device, store->data);
    net->moves++;
    store->bytes = bytes;
    store->data = (char *)net->device->ops->alloc(net->device, bytes);
    if (store->data) return YD_OK;
    return YD__FAIL(err, YD_ERR_MEMORY,
                    "out of memory on %s, asking for %.2f GB; lower --batch-size or --imgsz",
                    net->device->description, (double)bytes / 1e9);
}

static yd_status yd__net_set_up(yd__net *net, const bool *frozen, yd_error *err)
{
    const yd__model *model = net->model;
    for (int mode = 0; mode < YD__PLAN_MODES; mode++)
        if (mode != YD__PLAN_FRUGAL || net->device->recompute_threshold > 0)
            YD__TRY(yd__plan_compile(model, frozen, (yd__plan_mode)mode, &net->plans[mode], err));
    net->weights = YD__NEW(yd__net_weights, model->node_count);
    if (!net->weights) return YD__FAIL_MEMORY(err);
    size_t end = 0;
    for (int index = 0; index < model->node_count; index++) {
        const yd__node *node = &model->nodes[index];
        if (node->kind != YD__NODE_CONV) continue;
        size_t packed = net->device->ops->packed_bytes(net->device, &node->conv);
        net->weights[index].packed = end;
        net->weights[index].folded = end += YD__ROUND_UP(packed, YD__NET_WEIGHTS_ALIGN);
        end += YD__ROUND_UP(2 * sizeof(float) * node->channels, YD__NET_WEIGHTS_ALIGN);
    }
    return yd__net_reserve(net, &net->derived, end, err);
}

yd_status yd__net_create(const yd__model *model, yd__device *device, const bool *frozen,
                         yd__net **net, yd_error *err)
{
    yd__net *made = YD__NEW(yd__net, 1);
    if (!made) return YD__FAIL_MEMORY(err);
    made->model = model;
    made->device = device;
    yd_status status = yd__net_set_up(made, frozen, err);
    if (status == YD_OK)
        *net = made;
    else
        yd__net_destroy(made);
    return status;
}

void yd__net_destroy(yd__net *net)
{
    if (!net) return;
    yd__device *device = net->device;
    device->ops->free(device, net->derived.data);
    device->ops->free(device, net->arena.data);
    for (int i = 0; i < YD__NET_INPUTS; i++) device->ops->free(device, net->inputs[i].data);
    for (int mode = 0; mode < YD__PLAN_MODES; mode++) yd__plan_free(&net->plans[mode]);
    yd__free(net->weights);
    yd__free(net);
}

static size_t yd__net_input_bytes(const yd__net_shape *shape, int panes, int input)
{
    switch (input) {
    case YD__NET_PIXELS: return shape->pixel_bytes;
    case YD__NET_RECIPES: return (size_t)shape->images * panes * panes * sizeof(yd__recipe);
    case YD__NET_LABELS: return shape->label_count * sizeof(yd__label);
    default: return ((size_t)shape->images + 1) * sizeof(int32_t);
    }
}

static yd_status yd__net_lay_out(yd__net *net, const yd__net_shape *shape, yd__plan **plan,
                                 yd_error *err)
{
    const size_t lavish = net->device->recompute_threshold;
    net->plan = NULL;
    *plan = &net->plans[shape->training ? YD__PLAN_TRAINING : YD__PLAN_INFERENCE];
    YD__TRY(yd__plan_lay_out(*plan, net->device, shape->images, shape->height, shape->width, err));
    if (!shape->training || lavish == 0 || (*plan)->bytes <= lavish) return YD_OK;
    *plan = &net->plans[YD__PLAN_FRUGAL];
    return yd__plan_lay_out(*plan, net->device, shape->images, shape->height, shape->width, err);
}

yd_status yd__net_measure(yd__net *net, const yd__net_shape *shape, yd__footprint *footprint,
                          yd_error *err)
{
    size_t inputs = 0;
    yd__plan *plan = NULL;
    YD__TRY(yd__net_lay_out(net, shape, &plan, err));
    for (int i = 0; i < YD__NET_INPUTS; i++) inputs += yd__net_input_bytes(shape, YD__MAX_PANES, i);
    footprint->arena = YD__MAX(footprint->arena, plan->bytes);
    footprint->inputs = YD__MAX(footprint->inputs, inputs);
    return YD_OK;
}

yd_status yd__net_prepare(yd__net *net, const yd__net_shape *shape, yd_error *err)
{
    yd__plan *plan = net->plan;
    for (int i = 0; i < YD__NET_INPUTS; i++)
        YD__TRY(yd__net_reserve(net, &net->inputs[i], yd__net_input_bytes(shape, YD__MAX_PANES, i),
                                err));
    if (plan && plan->training == shape->training && plan->images == shape->images &&
        plan->tensors[0].height == shape->height && plan->tensors[0].width == shape->width)
        return YD_OK;
    YD__TRY(yd__net_lay_out(net, shape, &plan, err));
    YD__TRY(yd__net_reserve(net, &net->arena, plan->bytes, err));
    net->plan = plan;
    return YD_OK;
}

int64_t yd__net_moves(const yd__net *net)
{
    return net->moves;
}

static float *yd__net_folded(const yd__net *net, int index)
{
    return (float *)(void *)(net->derived.data + net->weights[index].folded);
}

static yd__bn_op yd__net_bn_values(const yd__net *net, const yd__node *node)
{
    yd__bn_op op = YD__ZERO;
    op.z.c = node->channels;
    op.gamma = net->values + node->gain;
    op.beta = net->values + node->bias;
    op.running_mean = net->values + node->mean;
    op.running_variance = net->values + node->variance;
    return op;
}

void yd__net_load(yd__net *net, float *values, bool training)
{
    yd__device *device = net->device;
    const yd__plan *plan = &net->plans[training ? YD__PLAN_TRAINING : YD__PLAN_INFERENCE];
    net->values = values;
    for (int index = 0; index < net->model->node_count; index++) {
        const yd__node *node = &net->model->nodes[index];
        if (node->kind != YD__NODE_CONV) continue;
        device->ops->pack(device, &node->conv, values + node->weight,
                          plan->tensors[node->inputs[0]].needs_gradient,
                          net->derived.data + net->weights[index].packed);
        if (training || !node->has_bn) continue;
        float *folded = yd__net_folded(net, index);
        const yd__bn_fold_op fold = {node->channels,          values + node->gain,
                                     values + node->bias,     values + node->mean,
                                     values + node->variance, folded,
                                     folded + node->channels};
        device->ops->bn_fold(device, &fold);
    }
}

static yd__view yd__net_view(const yd__net *net, yd__block_kind kind, yd__place place)
{
    return yd__plan_view(net->plan, net->device, net->arena.data, net->images, kind, place);
}

/* The pixels are nearly all of a batch, and are free again once it is rendered. So the next batch's
 * go ahead into the same store, and what recorded work reads always lies in one place. */
yd_status yd__net_feed(yd__net *net, const yd__batch *batch, yd_error *err)
{
    yd__device *device = net->device;
    const yd__net_store *stores = net->inputs;
    const void *hosts[] = {batch->pixels, batch->recipes, batch->labels, batch->label_starts};
    yd__net_shape shape = YD__ZERO;
    shape.images = batch->count;
    shape.pixel_bytes = batch->pixel_bytes;
    shape.label_count = (size_t)batch->label_starts[batch->count];
    for (int i = 0; i < YD__NET_INPUTS; i++) {
        const size_t bytes = yd__net_input_bytes(&shape, yd__batch_panes(batch), i);
        if (bytes > stores[i].bytes || batch->count > net->plan->images)
            return YD__FAIL(err, YD_ERR_ARG, "a batch is larger than the net was prepared for");
        if (i == YD__NET_PIXELS)
            device->ops->prefetch(device, stores[i].data, hosts[i], bytes, net->rendered);
        else
            device->ops->upload(device, stores[i].data, hosts[i], bytes);
    }
    net->images = batch->count;
    yd__view images = yd__net_view(net, YD__BLOCK_VALUE, net->plan->tensors[0].place);
    device->ops->render(device, (const yd__recipe *)(void *)stores[YD__NET_RECIPES].data,
                        (const uint8_t *)stores[YD__NET_PIXELS].data, &images,
                        yd__batch_panes(batch));
    net->rendered = device->ops->event_record(device);
    return YD_OK;
}

static void *yd__net_kept(const yd__net *net, const yd__step *step)
{
    return net->arena.data + net->plan->tensors[step->node + 1].blocks[YD__BLOCK_KEPT].offset;
}

/* `kind` tells the passes apart: values forward, gradients backward. */
static yd__conv_op yd__net_conv_op(const yd__net *net, const yd__step *step, yd__block_kind kind)
{
    yd__conv_op op = YD__ZERO;
    op.conv = net->model->nodes[step->node].conv;
    op.packed = net->derived.data + net->weights[step->node].packed;
    op.x = yd__net_view(net, step->x_value, step->x);
    op.y = yd__net_view(net, kind, step->y);
    op.workspace = net->arena.data + net->plan->workspace_offset;
    return op;
}

static yd__bn_op yd__net_bn_op(const yd__net *net, const yd__step *step, yd__block_kind kind,
                               int synced_images)
{
    const yd__node *node = &net->model->nodes[step->node];
    yd__bn_op op = yd__net_bn_values(net, node);
    op.z = yd__net_view(net, YD__BLOCK_RAW, yd__plan_whole(net->plan, step->node + 1));
    op.y = yd__net_view(net, kind, step->y);
    op.residual = yd__net_view(net, kind, step->residual);
    op.activation = node->activation;
    op.stats = (double *)(void *)(net->arena.data + net->plan->sums_offset);
    op.count = (double)(synced_images > 0 ? synced_images : net->images) * op.z.h * op.z.w;
    op.saved_stats = (float *)yd__net_kept(net, step);
    op.workspace = net->arena.data + net->plan->workspace_offset;
    op.accumulate = step->adds_to_residual;
    return op;
}

static void yd__net_sync_sums(const yd__net *net, const yd__bn_op *bn, int synced_images)
{
    if (synced_images > 0)
        net->device->train->all_reduce(net->device, bn->stats, 2 * (size_t)bn->z.c,
                                       YD__REDUCE_DOUBLE);
}

static void yd__net_conv_forward(const yd__net *net, const yd__step *step, int synced_images)
{
    yd__device *device = net->device;
    const yd__node *node = &net->model->nodes[step->node];
    yd__conv_op conv = yd__net_conv_op(net, step, YD__BLOCK_VALUE);
    device->node = step->node;
    if (node->has_bn && net->plan->training) {
        yd__bn_op bn = yd__net_bn_op(net, step, YD__BLOCK_VALUE, synced_images);
        conv.y = bn.z;
        conv.stats = bn.stats;
        device->ops->conv_forward(device, &conv);
        yd__net_sync_sums(net, &bn, synced_images);
        device->train->bn_forward(device, &bn);
        return;
    }
    if (node->has_bn) {
        conv.scale = yd__net_folded(net, step->node);
        conv.shift = conv.scale + node->channels;
        conv.activation = node->activation;
        conv.residual = yd__net_view(net, YD__BLOCK_VALUE, step->residual);
    } else {
        conv.shift = net->values + node->bias;
    }
    device->ops->conv_forward(device, &conv);
}

static void yd__net_conv_backward(const yd__net *net, const yd__step *step, int synced_images,
                                  float *gradients)
{
    yd__device *device = net->device;
    const yd__node *node = &net->model->nodes[step->node];
    yd__conv_op conv = yd__net_conv_op(net, step, YD__BLOCK_GRADIENT);
    device->node = step->node;
    if (node->has_bn) {
        yd__bn_op bn = yd__net_bn_op(net, step, YD__BLOCK_GRADIENT, synced_images);
        if (step->learns) {
            bn.gamma_gradient = gradients + node->gain;
            bn.beta_gradient = gradients + node->bias;
        }
        device->train->bn_backward_reduce(device, &bn);
        yd__net_sync_sums(net, &bn, synced_images);
        device->train->bn_backward(device, &bn);
        conv.y = bn.z;
    }
    if (step->learns) {
        conv.weight_gradient = gradients + node->weight;
        conv.bias_gradient = node->has_bn ? NULL : gradients + node->bias;
        device->train->conv_backward_weights(device, &conv);
    }
    if (step->reaches_x) {
        conv.x = yd__net_view(net, YD__BLOCK_GRADIENT, step->x);
        conv.accumulate = step->adds_to_x;
        device->train->conv_backward_data(device, &conv);
    }
}

static void yd__net_move(const yd__net *net, const yd__step *step, yd__block_kind kind)
{
    const yd__infer_ops *ops = net->device->ops;
    const yd__train_ops *train = net->device->train;
    const yd__node *node = &net->model->nodes[step->node];
    const bool forward = kind == YD__BLOCK_VALUE;
    yd__move_op op = YD__ZERO;
    op.x = yd__net_view(net, kind, step->x);
    op.y = yd__net_view(net, kind, step->y);
    op.window = node->kind == YD__NODE_CONCAT ? 1 : node->window;
    op.accumulate = step->adds_to_x;
    if (node->kind == YD__NODE_MAX_POOL) {
        op.argmax = net->plan->training ? (uint8_t *)yd__net_kept(net, step) : NULL;
        (forward ? ops->max_pool_forward : train->max_pool_backward)(net->device, &op);
    } else if (node->kind == YD__NODE_FOCUS) {
        (forward ? ops->focus_forward : train->focus_backward)(net->device, &op);
    } else {
        (forward ? ops->upsample_forward : train->upsample_backward)(net->device, &op);
    }
}

static void yd__net_redo(const yd__net *net, const yd__step *step)
{
    yd__device *device = net->device;
    const yd__node *node = &net->model->nodes[step->node];
    if (node->kind == YD__NODE_UPSAMPLE) {
        const yd__move_op op = {yd__net_view(net, step->x_value, step->x),
                                yd__net_view(net, YD__BLOCK_REDONE, step->y), node->window, NULL,
                                false};
        device->ops->upsample_forward(device, &op);
        return;
    }
    yd__bn_op bn = yd__net_bn_op(net, step, YD__BLOCK_REDONE, 0);
    bn.residual = yd__net_view(net, step->residual_value, step->residual);
    bn.stats = NULL;
    device->node = step->node;
    device->train->bn_forward(device, &bn);
}

void yd__net_forward(yd__net *net, int synced_images)
{
    for (int i = 0; i < net->plan->loss_step; i++) {
        const yd__step *step = &net->plan->steps[i];
        if (net->model->nodes[step->node].kind == YD__NODE_CONV)
            yd__net_conv_forward(net, step, synced_images);
        else
            yd__net_move(net, step, YD__BLOCK_VALUE);
    }
}

yd__loss_op yd__net_loss_op(const yd__net *net)
{
    const yd__plan *plan = net->plan;
    yd__loss_op op = YD__ZERO;
    op.heads = yd__plan_heads(plan, net->device, net->arena.data, net->images);
    op.heads.anchors = net->values + net->model->sections[YD__SECTION_ANCHORS];
    op.labels = (const yd__label *)(void *)net->inputs[YD__NET_LABELS].data;
    op.label_starts = (const int32_t *)(void *)net->inputs[YD__NET_LABEL_STARTS].data;
    op.workspace = net->arena.data + plan->workspace_offset;
    for (int level = 0; plan->training && level < net->model->level_count; level++)
        op.gradients[level] =
            yd__net_view(net, YD__BLOCK_GRADIENT, plan->tensors[net->model->outputs[level]].place);
    return op;
}

void yd__net_backward(yd__net *net, int synced_images, float *gradients, yd__buckets *buckets)
{
    for (int i = net->plan->loss_step + 1; i < net->plan->step_count; i++) {
        const yd__step *step = &net->plan->steps[i];
        if (step->kind == YD__STEP_ZERO) {
            yd__view gap = yd__net_view(net, YD__BLOCK_GRADIENT, step->x);
            net->device->train->zero_view(net->device, &gap);
        } else if (step->kind == YD__STEP_REDO) {
            yd__net_redo(net, step);
        } else if (net->model->nodes[step->node].kind == YD__NODE_CONV) {
            if (buckets) yd__buckets_reach(buckets, net->model->nodes[step->node].layer);
            yd__net_conv_backward(net, step, synced_images, gradients);
        } else {
            yd__net_move(net, step, YD__BLOCK_GRADIENT);
        }
    }
}
