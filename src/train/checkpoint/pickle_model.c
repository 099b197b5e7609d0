#include "train/checkpoint/pickle_model.h"

#include "infer/pt/pickle.h"

#include <string.h>

typedef struct yd__mirror {
    yd__arena *arena;
    const yd__model *model;
    const float *values;
    const yd__train_state *state;
    yd__value *strides;
} yd__mirror;

yd__value *yd__checkpoint_tensor(yd__arena *arena, const yd__entry *entry, const float *values)
{
    return yd__tensor_new(arena, YD__ELEMENT_FLOAT, values + entry->offset, entry->rank,
                          entry->shape);
}

static yd__value *yd__mirror_dict(yd__arena *arena, yd__value *object, const char *name)
{
    yd__value *dict = yd__pickle_instance(arena, YD__VALUE_MAP, "collections.OrderedDict");
    yd__value_set(arena, object, name, dict);
    return dict;
}

static void yd__mirror_repeated(yd__arena *arena, yd__value *object, const char *name, int count,
                                int number)
{
    yd__value *tuple = yd__value_new(arena, YD__VALUE_TUPLE);
    for (int i = 0; i < count; i++) yd__value_push(arena, tuple, yd__value_int(arena, number));
    yd__value_set(arena, object, name, tuple);
}

/* What torch.nn.Module itself holds, but for the children. */
static void yd__mirror_base(const yd__mirror *mirror, const yd__module *module, yd__value *object)
{
    static const char *const hooks[] = {"_backward_hooks", "_forward_hooks", "_forward_pre_hooks",
                                        "_state_dict_hooks", "_load_state_dict_pre_hooks"};
    yd__arena *arena = mirror->arena;
    yd__value_set_bool(arena, object, "training", false);
    for (int i = 0; i < YD__COUNT(hooks); i++) yd__mirror_dict(arena, object, hooks[i]);
    yd__value_set_null(arena, object, "_is_full_backward_hook");
    yd__value_set(arena, object, "_non_persistent_buffers_set",
                  yd__pickle_instance(arena, YD__VALUE_LIST, "__builtin__.set"));

    yd__value *parameters = yd__mirror_dict(arena, object, "_parameters");
    yd__value *buffers = yd__mirror_dict(arena, object, "_buffers");
    for (int i = 0; i < module->entry_count; i++) {
        const yd__entry *entry = &mirror->model->entries[module->first_entry + i];
        yd__value *value = yd__checkpoint_tensor(arena, entry, mirror->values);
        if (!value) return;
        value->tensor->stored_type = YD__ELEMENT_HALF;
        value->tensor->is_parameter = entry->section < YD__SECTION_STATISTICS;
        yd__value_set(arena, value->tensor->is_parameter ? parameters : buffers,
                      strrchr(entry->key, '.') + 1, value);
    }
    if (module->kind == YD__MODULE_CONV2D && !module->has_bias)
        yd__value_set_null(arena, parameters, "bias");
    if (module->kind == YD__MODULE_BATCH_NORM)
        yd__value_set(
            arena, buffers, "num_batches_tracked",
            yd__tensor_new(arena, YD__ELEMENT_INT64, &mirror->state->batches_tracked, 0, NULL));
}

static void yd__mirror_conv2d(yd__arena *arena, const yd__conv *conv, yd__value *object)
{
    yd__value_set_int(arena, object, "in_channels", conv->in_channels);
    yd__value_set_int(arena, object, "out_channels", conv->out_channels);
    yd__value_set_int(arena, object, "groups", conv->groups);
    yd__mirror_repeated(arena, object, "kernel_size", 2, conv->kernel);
    yd__mirror_repeated(arena, object, "stride", 2, conv->stride);
    yd__mirror_repeated(arena, object, "padding", 2, conv->padding);
    yd__mirror_repeated(arena, object, "dilation", 2, conv->dilation);
    yd__mirror_repeated(arena, object, "output_padding", 2, 0);
    yd__mirror_repeated(arena, object, "_reversed_padding_repeated_twice", 4, conv->padding);
    yd__value_set_bool(arena, object, "transposed", false);
    yd__value_set_text(arena, object, "padding_mode", "zeros");
}

static void yd__mirror_batch_norm(yd__arena *arena, int channels, yd__value *object)
{
    yd__value_set_int(arena, object, "num_features", channels);
    yd__value_set_real(arena, object, "eps", YD__BN_EPSILON);
    yd__value_set_real(arena, object, "momentum", YD__BN_MOMENTUM);
    yd__value_set_bool(arena, object, "affine", true);
    yd__value_set_bool(arena, object, "track_running_stats", true);
}

static void yd__mirror_max_pool(yd__arena *arena, int side, yd__value *object)
{
    yd__value_set_int(arena, object, "kernel_size", side);
    yd__value_set_int(arena, object, "stride", 1);
    yd__value_set_int(arena, object, "padding", side / 2);
    yd__value_set_int(arena, object, "dilation", 1);
    yd__value_set_bool(arena, object, "return_indices", false);
    yd__value_set_bool(arena, object, "ceil_mode", false);
}

static void yd__mirror_upsample(yd__arena *arena, int factor, yd__value *object)
{
    yd__value_set_text(arena, object, "name", "Upsample");
    yd__value_set_null(arena, object, "size");
    yd__value_set_real(arena, object, "scale_factor", factor);
    yd__value_set_text(arena, object, "mode", "nearest");
    yd__value_set_null(arena, object, "align_corners");
    yd__value_set_null(arena, object, "recompute_scale_factor");
}

static void yd__mirror_activation(yd__arena *arena, yd__activation activation, yd__value *object)
{
    if (activation.kind != YD__ACT_NONE) yd__value_set_bool(arena, object, "inplace", true);
    if (activation.slope != 0)
        yd__value_set_real(arena, object, "negative_slope", activation.slope);
}

static void yd__mirror_detect(const yd__mirror *mirror, yd__value *object)
{
    static const float zero = 0;
    yd__arena *arena = mirror->arena;
    const yd__model *model = mirror->model;
    yd__value_set_int(arena, object, "nc", model->class_count);
    yd__value_set_int(arena, object, "no", model->class_count + 5);
    yd__value_set_int(arena, object, "nl", model->level_count);
    yd__value_set_int(arena, object, "na", model->anchor_count);
    yd__value_set_bool(arena, object, "inplace", true);
    yd__value_set(arena, object, "stride", mirror->strides);

    /* Caches, which YOLOv5 rebuilds when their shape is not that of the feature map. */
    int one = 1;
    yd__value *grids = yd__value_new(arena, YD__VALUE_LIST);
    for (int i = 0; i < model->level_count; i++)
        yd__value_push(arena, grids, yd__tensor_new(arena, YD__ELEMENT_FLOAT, &zero, 1, &one));
    yd__value_set(arena, object, "grid", grids);
    yd__value_set(arena, object, "anchor_grid", grids);
}

/* The layers whose outputs YOLOv5's forward pass must keep. */
static yd__value *yd__mirror_saved_layers(yd__arena *arena, const yd__blueprint *blueprint)
{
    bool kept[YD__MAX_LAYERS] = YD__ZERO;
    for (int i = 0; i < blueprint->layer_count; i++) {
        const yd__blueprint_layer *layer = &blueprint->layers[i];
        for (int j = 0; j < layer->source_count; j++) {
            const yd__value *from = layer->from->count > 0 ? layer->from->items[j] : layer->from;
            if (from->integer != -1) kept[layer->sources[j]] = true;
        }
    }
    yd__value *list = yd__value_new(arena, YD__VALUE_LIST);
    for (int i = 0; i < blueprint->layer_count; i++)
        if (kept[i]) yd__value_push(arena, list, yd__value_int(arena, i));
    return list;
}

static void yd__mirror_root(const yd__mirror *mirror, yd__value *object)
{
    yd__arena *arena = mirror->arena;
    const yd__model *model = mirror->model;
    yd__value *names = yd__value_new(arena, YD__VALUE_MAP);
    for (int i = 0; i < model->class_count; i++)
        yd__value_pair(arena, names, yd__value_int(arena, i),
                       yd__value_text(arena, mirror->state->names[i]));
    yd__value_set(arena, object, "names", names);
    yd__value_set_int(arena, object, "nc", model->class_count);
    yd__value_set(arena, object, "yaml", model->yaml);
    yd__value_set(arena, object, "hyp", yd__value_copy(arena, mirror->state->hyp));
    yd__value_set(arena, object, "save", yd__mirror_saved_layers(arena, model->blueprint));
    yd__value_set(arena, object, "stride", mirror->strides);
    yd__value_set_bool(arena, object, "inplace", true);
}

static void yd__mirror_attributes(const yd__mirror *mirror, const yd__module *module,
                                  yd__value *object)
{
    yd__arena *arena = mirror->arena;
    switch (module->kind) {
    case YD__MODULE_ROOT: yd__mirror_root(mirror, object); break;
    case YD__MODULE_DETECT: yd__mirror_detect(mirror, object); break;
    case YD__MODULE_CONV2D: yd__mirror_conv2d(arena, &module->conv, object); break;
    case YD__MODULE_BATCH_NORM: yd__mirror_batch_norm(arena, module->size, object); break;
    case YD__MODULE_MAX_POOL: yd__mirror_max_pool(arena, module->size, object); break;
    case YD__MODULE_UPSAMPLE: yd__mirror_upsample(arena, module->size, object); break;
    case YD__MODULE_ACTIVATION: yd__mirror_activation(arena, module->activation, object); break;
    case YD__MODULE_BOTTLENECK: yd__value_set_bool(arena, object, "add", module->adds_input); break;
    case YD__MODULE_CONCAT: yd__value_set_int(arena, object, "d", 1); break;
    default: break;
    }
}

/* What a module carries for being a layer of the YAML. */
static void yd__mirror_layer(const yd__mirror *mirror, const yd__module *module, int index,
                             yd__value *object)
{
    yd__arena *arena = mirror->arena;
    const yd__model *model = mirror->model;
    const yd__blueprint_layer *layer = &model->blueprint->layers[index];
    size_t parameters = 0;
    for (const yd__entry *entry = model->entries; entry < model->entries + model->entry_count;
         entry++)
        if (entry->layer == index && entry->section < YD__SECTION_STATISTICS)
            parameters += entry->count;
    yd__value_set_int(arena, object, "i", index);
    yd__value_set(arena, object, "f", yd__value_copy(arena, layer->from));
    yd__value_set_text(arena, object, "type",
                       yd__checkpoint_class(layer->copies > 1 ? module->first_child : module));
    yd__value_set_int(arena, object, "np", (int64_t)parameters);
}

static yd__value *yd__mirror_module(const yd__mirror *mirror, const yd__module *module)
{
    yd__arena *arena = mirror->arena;
    yd__value *object = yd__pickle_instance(arena, YD__VALUE_OBJECT, yd__checkpoint_class(module));
    yd__mirror_base(mirror, module, object);
    yd__mirror_attributes(mirror, module, object);
    yd__value *children = yd__mirror_dict(arena, object, "_modules");
    int index = 0;
    for (const yd__module *child = module->first_child; child; child = child->next, index++) {
        yd__value *mirrored = yd__mirror_module(mirror, child);
        if (module == mirror->model->root->first_child)
            yd__mirror_layer(mirror, child, index, mirrored);
        yd__value_set(arena, children, child->name, mirrored);
    }
    return object;
}

yd__value *yd__checkpoint_pickle_model(yd__arena *arena, const yd__model *model,
                                       const float *values, const yd__train_state *state)
{
    float *strides = YD__ARENA_NEW(arena, float, model->level_count);
    if (!strides) return NULL;
    for (int i = 0; i < model->level_count; i++) strides[i] = (float)model->strides[i];
    yd__mirror mirror = {arena, model, values, state,
                         yd__tensor_new(arena, YD__ELEMENT_FLOAT, strides, 1, &model->level_count)};
    return yd__mirror_module(&mirror, model->root);
}
