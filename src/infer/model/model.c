#include "infer/model/model.h"

#include "base/random.h"
#include "infer/model/module.h"

#include <math.h>
#include <string.h>

enum {
    YD__MODEL_YAML_DEPTH = 16,
    YD__MODEL_YAML_BYTES = 16 << 20,
    YD__MODEL_MAX_VALUES = INT32_MAX
};

static yd_status yd__model_copy_yaml(yd__model *model, const yd__value *yaml, const char *source,
                                     int class_count, int anchor_count, yd_error *err)
{
    yd__arena *arena = &model->arena;
    if (!yd__value_is(yaml, YD__VALUE_MAP) ||
        !yd__value_fits(yaml, YD__MODEL_YAML_DEPTH, YD__MODEL_YAML_BYTES))
        return YD__FAIL(err, YD_ERR_INPUT,
                        "%s: this is not a model, which is a map of nc, depth_multiple, "
                        "width_multiple, anchors, backbone and head",
                        source);
    yd__value *copy = model->yaml = yd__value_copy(arena, yaml);
    model->written_anchors = yd__value_get(copy, "anchors");
    if (class_count > 0) yd__value_set(arena, copy, "nc", yd__value_int(arena, class_count));
    if (anchor_count > 0) yd__value_set(arena, copy, "anchors", yd__value_int(arena, anchor_count));
    if (yd__value_is_absent(yd__value_get(copy, "ch")))
        yd__value_set(arena, copy, "ch", yd__value_int(arena, YD__IMAGE_CHANNELS));
    return arena->failed ? YD__FAIL_MEMORY(err) : YD_OK;
}

static void yd__model_take_sizes(yd__model *model)
{
    const yd__blueprint *blueprint = model->blueprint;
    const yd__blueprint_layer *detect = &blueprint->layers[blueprint->layer_count - 1];
    model->layer_count = blueprint->layer_count;
    model->class_count = blueprint->class_count;
    model->level_count = blueprint->level_count;
    model->anchor_count = blueprint->anchor_count;
    for (int i = 0; i < model->level_count; i++)
        model->strides[i] = blueprint->layers[detect->sources[i]].stride;
    model->grid_size = 32;
    for (int i = 0; i < model->layer_count; i++)
        model->grid_size = YD__MAX(model->grid_size, blueprint->layers[i].stride);
}

static yd_status yd__model_lay_out(yd__model *model, const char *source, yd_error *err)
{
    size_t offset = 0;
    for (int section = 0; section < YD__SECTION_COUNT; section++) {
        for (int i = 0; i < model->entry_count; i++) {
            yd__entry *entry = &model->entries[i];
            if ((int)entry->section != section) continue;
            entry->offset = offset;
            offset += YD__ROUND_UP(entry->count, YD__ENTRY_ALIGN);
            if (section < YD__SECTION_STATISTICS) model->parameter_count += entry->count;
        }
        model->sections[section + 1] = offset;
    }
    if (offset <= YD__MODEL_MAX_VALUES) return YD_OK;
    return YD__FAIL(err, YD_ERR_INPUT, "%s: the model has %zu values, and at most %d are supported",
                    source, offset, YD__MODEL_MAX_VALUES);
}

static yd_status yd__model_fill(yd__model *model, const yd__value *yaml, const char *source,
                                int class_count, int anchor_count, yd_error *err)
{
    YD__TRY(yd__model_copy_yaml(model, yaml, source, class_count, anchor_count, err));
    model->blueprint = YD__ARENA_NEW(&model->arena, yd__blueprint, 1);
    if (!model->blueprint) return YD__FAIL_MEMORY(err);
    YD__TRY(yd__blueprint_read(model->yaml, source, &model->arena, model->blueprint, err));
    yd__model_take_sizes(model);
    YD__TRY(yd__module_build_tree(model, err));
    YD__TRY(yd__model_lay_out(model, source, err));
    return yd__module_trace(model, err);
}

yd_status yd__model_build(const yd__value *yaml, const char *source, int class_count,
                          int anchor_count, yd__model **model, yd_error *err)
{
    *model = YD__NEW(yd__model, 1);
    if (!*model) return YD__FAIL_MEMORY(err);
    yd_status status = yd__model_fill(*model, yaml, source, class_count, anchor_count, err);
    if (status != YD_OK) {
        yd__model_free(*model);
        *model = NULL;
    }
    return status;
}

void yd__model_free(yd__model *model)
{
    if (model) yd__arena_free(&model->arena);
    yd__free(model);
}

static void yd__model_draw(const yd__model *model, int index, int fan_in, uint64_t seed,
                           float *values)
{
    const yd__entry *entry = &model->entries[index];
    yd__random random = yd__random_stream(seed, YD__RANDOM_WEIGHTS, 0, (uint64_t)index);
    double bound = 1 / sqrt(fan_in);
    for (size_t i = 0; i < entry->count; i++)
        values[entry->offset + i] = (float)yd__random_uniform(&random, -bound, bound);
}

static void yd__model_initialise_module(const yd__model *model, const yd__module *module,
                                        uint64_t seed, float *values)
{
    const yd__entry *entries = &model->entries[module->first_entry];
    if (module->kind == YD__MODULE_CONV2D) {
        int fan_in = entries->shape[1] * entries->shape[2] * entries->shape[3];
        for (int i = 0; i < module->entry_count; i++)
            yd__model_draw(model, module->first_entry + i, fan_in, seed, values);
    } else if (module->kind == YD__MODULE_BATCH_NORM) {
        for (int i = 0; i < module->size; i++) {
            values[entries[YD__BN_GAIN].offset + i] = 1;
            /* YOLOv5 measures its strides with one training pass over a black image. */
            values[entries[YD__BN_VARIANCE].offset + i] = 0.9f;
        }
    }
    for (const yd__module *child = module->first_child; child; child = child->next)
        yd__model_initialise_module(model, child, seed, values);
}

/* Starts Detect at the odds of 8 objects in a 640-pixel image, of classes equally likely. */
static void yd__model_add_priors(const yd__model *model, float *values)
{
    float class_prior = (float)log(0.6 / (model->class_count - 0.99999));
    for (int level = 0; level < model->level_count; level++) {
        double cells = 640.0 / model->strides[level];
        float *bias = values + model->nodes[model->outputs[level] - 1].bias;
        for (int anchor = 0; anchor < model->anchor_count; anchor++) {
            bias[4] += (float)log(8 / (cells * cells));
            for (int i = 0; i < model->class_count; i++) bias[5 + i] += class_prior;
            bias += model->class_count + 5;
        }
    }
}

void yd__model_initialise(const yd__model *model, uint64_t seed, float *values)
{
    memset(values, 0, yd__model_value_count(model) * sizeof *values);
    yd__model_initialise_module(model, model->root, seed, values);
    yd__model_add_priors(model, values);
    yd__model_set_anchors(model, model->blueprint->anchors, values);
}

static double yd__model_anchor_area(const yd__model *model, const float *pixels, int level)
{
    const float *sides = pixels + (size_t)level * model->anchor_count * 2;
    double area = 0;
    for (int i = 0; i < model->anchor_count; i++, sides += 2) area += (double)sides[0] * sides[1];
    return area;
}

void yd__model_set_anchors(const yd__model *model, const float *pixels, float *values)
{
    int last = model->level_count - 1, per_level = 2 * model->anchor_count;
    double growth =
        yd__model_anchor_area(model, pixels, last) - yd__model_anchor_area(model, pixels, 0);
    bool reversed = growth != 0 && growth * (model->strides[last] - model->strides[0]) <= 0;
    float *cells = values + model->sections[YD__SECTION_ANCHORS];
    for (int level = 0; level <= last; level++) {
        int first = (reversed ? last - level : level) * per_level;
        for (int i = 0; i < per_level; i++)
            *cells++ = pixels[first + i] / (float)model->strides[level];
    }
}
