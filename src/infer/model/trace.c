/* Each module's forward pass, run once to record the graph. Functions take and return tensors. */
#include "infer/model/module.h"

#include <string.h>

typedef struct yd__tracer {
    yd__model *model;
    int layer;
    int *next_input; /* the unused part of one array that all nodes share */
} yd__tracer;

static const yd__module *yd__trace_child(const yd__module *module, const char *name)
{
    const yd__module *child = module->first_child;
    while (strcmp(child->name, name) != 0) child = child->next;
    return child;
}

static size_t yd__trace_offset(const yd__tracer *tracer, const yd__module *module, int entry)
{
    return tracer->model->entries[module->first_entry + entry].offset;
}

/* The new node has as many channels as its inputs together. */
static int yd__trace_node(yd__tracer *tracer, yd__node_kind kind, const int *inputs, int count)
{
    yd__node *node = &tracer->model->nodes[tracer->model->node_count];
    node->kind = kind;
    node->layer = tracer->layer;
    node->residual = -1;
    node->inputs = tracer->next_input;
    node->input_count = count;
    for (int i = 0; i < count; i++) {
        *tracer->next_input++ = inputs[i];
        node->channels += yd__model_channels(tracer->model, inputs[i]);
    }
    return ++tracer->model->node_count;
}

static yd__node *yd__trace_maker(const yd__tracer *tracer, int tensor)
{
    return &tracer->model->nodes[tensor - 1];
}

static int yd__trace_window(yd__tracer *tracer, yd__node_kind kind, const yd__module *module, int x)
{
    int y = yd__trace_node(tracer, kind, &x, 1);
    yd__trace_maker(tracer, y)->window = module->size;
    return y;
}

static int yd__trace_conv2d(yd__tracer *tracer, const yd__module *module, int x)
{
    int y = yd__trace_node(tracer, YD__NODE_CONV, &x, 1);
    yd__node *node = yd__trace_maker(tracer, y);
    node->conv = module->conv;
    node->channels = module->conv.out_channels;
    node->weight = yd__trace_offset(tracer, module, 0);
    if (module->has_bias) node->bias = yd__trace_offset(tracer, module, 1);
    return y;
}

/* The owner's convolution `name`, then its BN from channel `first` on, then its activation. */
static int yd__trace_normalised(yd__tracer *tracer, const yd__module *owner, const char *name,
                                size_t first, int x)
{
    const yd__module *bn = yd__trace_child(owner, "bn");
    int y = yd__trace_conv2d(tracer, yd__trace_child(owner, name), x);
    yd__node *node = yd__trace_maker(tracer, y);
    node->has_bn = true;
    node->gain = yd__trace_offset(tracer, bn, YD__BN_GAIN) + first;
    node->bias = yd__trace_offset(tracer, bn, YD__BN_BIAS) + first;
    node->mean = yd__trace_offset(tracer, bn, YD__BN_MEAN) + first;
    node->variance = yd__trace_offset(tracer, bn, YD__BN_VARIANCE) + first;
    node->activation = yd__trace_child(owner, "act")->activation;
    return y;
}

static int yd__trace_module(yd__tracer *tracer, const yd__module *module, int x);

static int yd__trace_call(yd__tracer *tracer, const yd__module *module, const char *child, int x)
{
    return yd__trace_module(tracer, yd__trace_child(module, child), x);
}

static int yd__trace_bottleneck(yd__tracer *tracer, const yd__module *module, int x)
{
    int y = yd__trace_call(tracer, module, "cv2", yd__trace_call(tracer, module, "cv1", x));
    if (module->adds_input) yd__trace_maker(tracer, y)->residual = x;
    return y;
}

static int yd__trace_c3(yd__tracer *tracer, const yd__module *module, int x)
{
    int halves[2];
    halves[0] = yd__trace_call(tracer, module, "m", yd__trace_call(tracer, module, "cv1", x));
    halves[1] = yd__trace_call(tracer, module, "cv2", x);
    return yd__trace_call(tracer, module, "cv3",
                          yd__trace_node(tracer, YD__NODE_CONCAT, halves, 2));
}

static int yd__trace_csp(yd__tracer *tracer, const yd__module *module, int x)
{
    int deep = yd__trace_call(tracer, module, "m", yd__trace_call(tracer, module, "cv1", x));
    size_t hidden = (size_t)yd__trace_maker(tracer, deep)->channels;
    int halves[2];
    halves[0] = yd__trace_normalised(tracer, module, "cv3", 0, deep);
    halves[1] = yd__trace_normalised(tracer, module, "cv2", hidden, x);
    return yd__trace_call(tracer, module, "cv4",
                          yd__trace_node(tracer, YD__NODE_CONCAT, halves, 2));
}

static int yd__trace_pyramid(yd__tracer *tracer, const yd__module *module, int x)
{
    const yd__module *pools = yd__trace_child(module, "m");
    int parts[YD__MAX_POOLS + 1], count = 1;
    parts[0] = yd__trace_call(tracer, module, "cv1", x);
    if (module->kind == YD__MODULE_SPPF) {
        for (; count < 4; count++) parts[count] = yd__trace_module(tracer, pools, parts[count - 1]);
    } else {
        for (const yd__module *pool = pools->first_child; pool; pool = pool->next)
            parts[count++] = yd__trace_module(tracer, pool, parts[0]);
    }
    int joined = yd__trace_node(tracer, YD__NODE_CONCAT, parts, count);
    return yd__trace_call(tracer, module, "cv2", joined);
}

static int yd__trace_focus(yd__tracer *tracer, const yd__module *module, int x)
{
    int y = yd__trace_node(tracer, YD__NODE_FOCUS, &x, 1);
    yd__trace_maker(tracer, y)->channels *= 4;
    return yd__trace_call(tracer, module, "conv", y);
}

/* Any module with one input. */
static int yd__trace_module(yd__tracer *tracer, const yd__module *module, int x)
{
    switch (module->kind) {
    case YD__MODULE_CONV: return yd__trace_normalised(tracer, module, "conv", 0, x);
    case YD__MODULE_FOCUS: return yd__trace_focus(tracer, module, x);
    case YD__MODULE_BOTTLENECK: return yd__trace_bottleneck(tracer, module, x);
    case YD__MODULE_C3: return yd__trace_c3(tracer, module, x);
    case YD__MODULE_CSP: return yd__trace_csp(tracer, module, x);
    case YD__MODULE_SPPF:
    case YD__MODULE_SPP: return yd__trace_pyramid(tracer, module, x);
    case YD__MODULE_UPSAMPLE: return yd__trace_window(tracer, YD__NODE_UPSAMPLE, module, x);
    case YD__MODULE_MAX_POOL: return yd__trace_window(tracer, YD__NODE_MAX_POOL, module, x);
    default: /* SEQUENTIAL */
        for (const yd__module *child = module->first_child; child; child = child->next)
            x = yd__trace_module(tracer, child, x);
        return x;
    }
}

static void yd__trace_layers(yd__tracer *tracer)
{
    yd__model *model = tracer->model;
    int made[YD__MAX_LAYERS + 1] = YD__ZERO; /* the image, then each layer's output */
    int inputs[YD__MAX_LAYERS] = YD__ZERO;
    const yd__module *module = model->root->first_child->first_child;
    for (; module; module = module->next, tracer->layer++) {
        const yd__blueprint_layer *layer = &model->blueprint->layers[tracer->layer];
        int *output = &made[tracer->layer + 1];
        for (int i = 0; i < layer->source_count; i++) inputs[i] = made[layer->sources[i] + 1];
        if (module->kind == YD__MODULE_DETECT) {
            const yd__module *head = yd__trace_child(module, "m")->first_child;
            for (int i = 0; head; head = head->next, i++)
                model->outputs[i] = yd__trace_conv2d(tracer, head, inputs[i]);
        } else if (module->kind == YD__MODULE_CONCAT) {
            *output = yd__trace_node(tracer, YD__NODE_CONCAT, inputs, layer->source_count);
        } else {
            *output = yd__trace_module(tracer, module, inputs[0]);
        }
    }
}

yd_status yd__module_trace(yd__model *model, yd_error *err)
{
    /* No layer has more nodes than modules, nor, but for Concat, over two inputs per module. */
    int most_nodes = yd__module_count(model->root), most_inputs = 2 * most_nodes;
    for (int i = 0; i < model->layer_count; i++)
        most_inputs += model->blueprint->layers[i].source_count;

    yd__tracer tracer = {model, 0, YD__ARENA_NEW(&model->arena, int, most_inputs)};
    model->nodes = YD__ARENA_NEW(&model->arena, yd__node, most_nodes);
    model->node_count = 0;
    if (!model->nodes || !tracer.next_input) return YD__FAIL_MEMORY(err);
    yd__trace_layers(&tracer);
    return YD_OK;
}
