#include "infer/model/module.h"

#include "base/text.h"

/* These builders accept a NULL parent, and return NULL once memory has run out. */
static yd__module *yd__module_add(yd__arena *arena, yd__module *parent, const char *name,
                                  yd__module_kind kind)
{
    yd__module *module = parent && name ? YD__ARENA_NEW(arena, yd__module, 1) : NULL;
    if (!module) return NULL;
    module->kind = kind;
    module->name = name;
    module->path = yd__arena_format(arena, "%s%s%s", parent->path, *parent->path ? "." : "", name);
    if (!module->path) return NULL;
    *(parent->last_child ? &parent->last_child->next : &parent->first_child) = module;
    parent->last_child = module;
    return module;
}

static const char *yd__module_number(yd__arena *arena, int index)
{
    return yd__arena_format(arena, "%d", index);
}

static void yd__module_add_sized(yd__arena *arena, yd__module *parent, const char *name,
                                 yd__module_kind kind, int size)
{
    yd__module *module = yd__module_add(arena, parent, name, kind);
    if (module) module->size = size;
}

static void yd__module_add_activation(yd__arena *arena, yd__module *parent,
                                      yd__activation activation)
{
    yd__module *module = yd__module_add(arena, parent, "act", YD__MODULE_ACTIVATION);
    if (module) module->activation = activation;
}

static void yd__module_add_conv2d(yd__arena *arena, yd__module *parent, const char *name,
                                  yd__conv conv, bool has_bias)
{
    yd__module *module = yd__module_add(arena, parent, name, YD__MODULE_CONV2D);
    if (!module) return;
    module->conv = conv;
    module->has_bias = has_bias;
}

static void yd__module_add_unit(yd__arena *arena, yd__module *parent, const char *name,
                                yd__conv conv, yd__activation activation)
{
    yd__module *unit = yd__module_add(arena, parent, name, YD__MODULE_CONV);
    yd__module_add_conv2d(arena, unit, "conv", conv, false);
    yd__module_add_sized(arena, unit, "bn", YD__MODULE_BATCH_NORM, conv.out_channels);
    yd__module_add_activation(arena, unit, activation);
}

static yd__conv yd__module_1x1(int in_channels, int out_channels)
{
    yd__conv conv = {in_channels, out_channels, 1, 1, 0, 1, 1};
    return conv;
}

static void yd__module_add_bottleneck(yd__arena *arena, yd__module *parent, const char *name,
                                      const yd__blueprint_layer *layer, int in, int out)
{
    int hidden = layer->hidden_channels;
    yd__conv wide = {hidden, out, 3, 1, 1, 1, layer->groups};
    yd__module *block = yd__module_add(arena, parent, name, YD__MODULE_BOTTLENECK);
    yd__module_add_unit(arena, block, "cv1", yd__module_1x1(in, hidden), layer->activation);
    yd__module_add_unit(arena, block, "cv2", wide, layer->activation);
    if (block) block->adds_input = layer->shortcut && in == out;
}

/* C3 and BottleneckCSP. */
static void yd__module_add_stage(yd__arena *arena, yd__module *parent, const char *name,
                                 const yd__blueprint_layer *layer)
{
    int hidden = layer->hidden_channels;
    yd__conv split = yd__module_1x1(layer->in_channels, hidden);
    yd__conv merge = yd__module_1x1(2 * hidden, layer->out_channels);
    yd__module *stage = yd__module_add(arena, parent, name, layer->kind);
    yd__module_add_unit(arena, stage, "cv1", split, layer->activation);
    if (layer->kind == YD__MODULE_C3) {
        yd__module_add_unit(arena, stage, "cv2", split, layer->activation);
        yd__module_add_unit(arena, stage, "cv3", merge, layer->activation);
    } else {
        yd__activation silu = {YD__ACT_SILU, 0}; /* whatever the YAML's `activation` is */
        yd__module_add_conv2d(arena, stage, "cv2", split, false);
        yd__module_add_conv2d(arena, stage, "cv3", yd__module_1x1(hidden, hidden), false);
        yd__module_add_unit(arena, stage, "cv4", merge, layer->activation);
        yd__module_add_sized(arena, stage, "bn", YD__MODULE_BATCH_NORM, 2 * hidden);
        yd__module_add_activation(arena, stage, silu);
    }
    yd__module *blocks = yd__module_add(arena, stage, "m", YD__MODULE_SEQUENTIAL);
    for (int i = 0; i < layer->bottlenecks; i++)
        yd__module_add_bottleneck(arena, blocks, yd__module_number(arena, i), layer, hidden,
                                  hidden);
}

/* SPPF and SPP. */
static void yd__module_add_pyramid(yd__arena *arena, yd__module *parent, const char *name,
                                   const yd__blueprint_layer *layer)
{
    bool fast = layer->kind == YD__MODULE_SPPF;
    int hidden = layer->hidden_channels, joined = hidden * (fast ? 4 : layer->window_count + 1);
    yd__module *pyramid = yd__module_add(arena, parent, name, layer->kind);
    yd__module_add_unit(arena, pyramid, "cv1", yd__module_1x1(layer->in_channels, hidden),
                        layer->activation);
    yd__module_add_unit(arena, pyramid, "cv2", yd__module_1x1(joined, layer->out_channels),
                        layer->activation);
    yd__module *pools = fast ? pyramid : yd__module_add(arena, pyramid, "m", YD__MODULE_LIST);
    for (int i = 0; i < layer->window_count; i++)
        yd__module_add_sized(arena, pools, fast ? "m" : yd__module_number(arena, i),
                             YD__MODULE_MAX_POOL, layer->windows[i]);
}

static void yd__module_add_detect(yd__arena *arena, yd__module *parent, const char *name,
                                  const yd__blueprint *blueprint, const yd__blueprint_layer *layer)
{
    yd__module *detect = yd__module_add(arena, parent, name, YD__MODULE_DETECT);
    yd__module *heads = yd__module_add(arena, detect, "m", YD__MODULE_LIST);
    for (int i = 0; i < layer->source_count; i++) {
        int channels = blueprint->layers[layer->sources[i]].out_channels;
        yd__module_add_conv2d(arena, heads, yd__module_number(arena, i),
                              yd__module_1x1(channels, layer->out_channels), true);
    }
}

static void yd__module_add_copy(yd__arena *arena, yd__module *parent, int index,
                                const yd__blueprint *blueprint, const yd__blueprint_layer *layer)
{
    const char *name = yd__module_number(arena, index);
    switch (layer->kind) {
    case YD__MODULE_CONV:
        yd__module_add_unit(arena, parent, name, layer->conv, layer->activation);
        break;
    case YD__MODULE_FOCUS:
        yd__module_add_unit(arena, yd__module_add(arena, parent, name, layer->kind), "conv",
                            layer->conv, layer->activation);
        break;
    case YD__MODULE_BOTTLENECK:
        yd__module_add_bottleneck(arena, parent, name, layer, layer->in_channels,
                                  layer->out_channels);
        break;
    case YD__MODULE_C3:
    case YD__MODULE_CSP: yd__module_add_stage(arena, parent, name, layer); break;
    case YD__MODULE_SPPF:
    case YD__MODULE_SPP: yd__module_add_pyramid(arena, parent, name, layer); break;
    case YD__MODULE_DETECT: yd__module_add_detect(arena, parent, name, blueprint, layer); break;
    default: yd__module_add_sized(arena, parent, name, layer->kind, layer->factor); break;
    }
}

int yd__module_count(const yd__module *module)
{
    int count = 1;
    for (const yd__module *child = module->first_child; child; child = child->next)
        count += yd__module_count(child);
    return count;
}

static void yd__module_add_entry(yd__model *model, yd__module *module, int layer, const char *name,
                                 yd__section section, int rank, const int *shape)
{
    yd__entry *entry = &model->entries[model->entry_count++];
    entry->key = yd__arena_format(&model->arena, "%s.%s", module->path, name);
    entry->section = section;
    entry->layer = layer;
    entry->rank = rank;
    entry->count = 1;
    for (int i = 0; i < rank; i++) {
        entry->shape[i] = shape[i];
        entry->count *= (size_t)shape[i];
    }
    module->entry_count++;
}

static void yd__module_list_entries(yd__model *model, yd__module *module, int layer)
{
    module->first_entry = model->entry_count;
    if (module->kind == YD__MODULE_CONV2D) {
        const yd__conv *conv = &module->conv;
        int shape[] = {conv->out_channels, conv->in_channels / conv->groups, conv->kernel,
                       conv->kernel};
        yd__module_add_entry(model, module, layer, "weight", YD__SECTION_WEIGHTS, 4, shape);
        if (module->has_bias)
            yd__module_add_entry(model, module, layer, "bias", YD__SECTION_BIASES, 1, shape);
    } else if (module->kind == YD__MODULE_BATCH_NORM) {
        const int *shape = &module->size;
        yd__module_add_entry(model, module, layer, "weight", YD__SECTION_GAINS, 1, shape);
        yd__module_add_entry(model, module, layer, "bias", YD__SECTION_BIASES, 1, shape);
        yd__module_add_entry(model, module, layer, "running_mean", YD__SECTION_STATISTICS, 1,
                             shape);
        yd__module_add_entry(model, module, layer, "running_var", YD__SECTION_STATISTICS, 1, shape);
    } else if (module->kind == YD__MODULE_DETECT) {
        int shape[] = {model->level_count, model->anchor_count, 2};
        yd__module_add_entry(model, module, layer, "anchors", YD__SECTION_ANCHORS, 3, shape);
    }
    for (yd__module *child = module->first_child; child; child = child->next)
        yd__module_list_entries(model, child, layer);
}

yd_status yd__module_build_tree(yd__model *model, yd_error *err)
{
    yd__arena *arena = &model->arena;
    const yd__blueprint *blueprint = model->blueprint;
    model->root = YD__ARENA_NEW(arena, yd__module, 1);
    if (!model->root) return YD__FAIL_MEMORY(err);
    model->root->kind = YD__MODULE_ROOT;
    model->root->name = model->root->path = "";

    yd__module *layers = yd__module_add(arena, model->root, "model", YD__MODULE_SEQUENTIAL);
    for (int i = 0; i < blueprint->layer_count; i++) {
        const yd__blueprint_layer *layer = &blueprint->layers[i];
        if (layer->copies == 1) {
            yd__module_add_copy(arena, layers, i, blueprint, layer);
            continue;
        }
        yd__module *chain =
            yd__module_add(arena, layers, yd__module_number(arena, i), YD__MODULE_SEQUENTIAL);
        for (int copy = 0; copy < layer->copies; copy++)
            yd__module_add_copy(arena, chain, copy, blueprint, layer);
    }

    /* No layer has over two entries per module. */
    model->entries = YD__ARENA_NEW(arena, yd__entry, 2 * yd__module_count(model->root));
    if (!layers || !model->entries || arena->failed) return YD__FAIL_MEMORY(err);
    int index = 0;
    for (yd__module *layer = layers->first_child; layer; layer = layer->next)
        yd__module_list_entries(model, layer, index++);
    return arena->failed ? YD__FAIL_MEMORY(err) : YD_OK;
}

const char *yd__checkpoint_class(const yd__module *module)
{
    switch (module->kind) {
    case YD__MODULE_CONV: return "models.common.Conv";
    case YD__MODULE_FOCUS: return "models.common.Focus";
    case YD__MODULE_BOTTLENECK: return "models.common.Bottleneck";
    case YD__MODULE_C3: return "models.common.C3";
    case YD__MODULE_CSP: return "models.common.BottleneckCSP";
    case YD__MODULE_SPPF: return "models.common.SPPF";
    case YD__MODULE_SPP: return "models.common.SPP";
    case YD__MODULE_CONCAT: return "models.common.Concat";
    case YD__MODULE_UPSAMPLE: return "torch.nn.modules.upsampling.Upsample";
    case YD__MODULE_DETECT: return "models.yolo.Detect";
    case YD__MODULE_ROOT: return "models.yolo.Model"; /* the one name that every release knows */
    case YD__MODULE_SEQUENTIAL: return "torch.nn.modules.container.Sequential";
    case YD__MODULE_LIST: return "torch.nn.modules.container.ModuleList";
    case YD__MODULE_CONV2D: return "torch.nn.modules.conv.Conv2d";
    case YD__MODULE_BATCH_NORM: return "torch.nn.modules.batchnorm.BatchNorm2d";
    case YD__MODULE_MAX_POOL: return "torch.nn.modules.pooling.MaxPool2d";
    case YD__MODULE_ACTIVATION: break;
    }
    switch (module->activation.kind) {
    case YD__ACT_NONE: return "torch.nn.modules.linear.Identity";
    case YD__ACT_SILU: return "torch.nn.modules.activation.SiLU";
    case YD__ACT_HARDSWISH: return "torch.nn.modules.activation.Hardswish";
    case YD__ACT_LEAKY_RELU: break;
    }
    return module->activation.slope == 0 ? "torch.nn.modules.activation.ReLU"
                                         : "torch.nn.modules.activation.LeakyReLU";
}
