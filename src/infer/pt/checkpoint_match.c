/* YOLOv5 runs the pickled modules, not the YAML beside them. The two can differ: in an old release,
 * in a fork, or after surgery. So a model built from that YAML is held against the modules. */
#include "infer/pt/checkpoint.h"

#include "infer/model/module.h"
#include "infer/pt/tensor.h"

#include <string.h>

static const char *yd__match_short_name(const char *dotted)
{
    const char *dot = strrchr(dotted, '.');
    return dot ? dot + 1 : dotted;
}

static bool yd__match_class(const yd__module *module, const yd__value *stored)
{
    const char *name = yd__match_short_name(stored->text);
    if (module->kind == YD__MODULE_ROOT) return true; /* checked on opening */
    if (module->kind == YD__MODULE_BATCH_NORM && strcmp(name, "SyncBatchNorm") == 0) return true;
    return strcmp(name, yd__match_short_name(yd__checkpoint_class(module))) == 0;
}

/* Makes the module the stored activation, if that is one we have. */
static bool yd__match_adopt_activation(yd__module *module, const yd__value *stored)
{
    static const yd__activation known[] = {{YD__ACT_SILU, 0},
                                           {YD__ACT_NONE, 0},
                                           {YD__ACT_HARDSWISH, 0},
                                           {YD__ACT_LEAKY_RELU, 0},
                                           {YD__ACT_LEAKY_RELU, 1}};
    const yd__value *slope = yd__value_get(stored, "negative_slope");
    for (int i = 0; i < YD__COUNT(known); i++) {
        module->activation = known[i];
        if (!yd__match_class(module, stored)) continue;
        if (known[i].slope == 0) return true;
        if (!yd__value_is_number(slope) || !(slope->real >= 0 && slope->real <= 1)) return false;
        module->activation.slope = (float)slope->real;
        return true;
    }
    return false;
}

/* PyTorch keeps many a number as a pair, one for each axis. */
static bool yd__match_number(const yd__value *value, double wanted)
{
    if (yd__value_is_sequence(value))
        return value->count == 2 && yd__match_number(value->items[0], wanted) &&
               yd__match_number(value->items[1], wanted);
    if (yd__value_is(value, YD__VALUE_BOOL)) return (double)value->integer == wanted;
    return yd__value_is_number(value) && value->real == wanted;
}

/* The comparison of one module. It keeps the first attribute that differs. */
typedef struct yd__matching {
    const yd__value *stored;
    const char *difference;
} yd__matching;

static void yd__match_expect(yd__matching *match, const char *name, bool same)
{
    if (!same && !match->difference) match->difference = name;
}

static void yd__match_expect_number(yd__matching *match, const char *name, double wanted)
{
    yd__match_expect(match, name, yd__match_number(yd__value_get(match->stored, name), wanted));
}

static void yd__match_expect_text(yd__matching *match, const char *name, const char *wanted)
{
    const yd__value *value = yd__value_get(match->stored, name);
    yd__match_expect(match, name,
                     yd__value_is(value, YD__VALUE_TEXT) && strcmp(value->text, wanted) == 0);
}

static void yd__match_conv2d(yd__matching *match, const yd__module *module)
{
    const yd__value *bias = yd__value_get(yd__value_get(match->stored, "_parameters"), "bias");
    yd__match_expect_number(match, "kernel_size", module->conv.kernel);
    yd__match_expect_number(match, "stride", module->conv.stride);
    yd__match_expect_number(match, "padding", module->conv.padding);
    yd__match_expect_number(match, "dilation", module->conv.dilation);
    yd__match_expect_number(match, "groups", module->conv.groups);
    yd__match_expect_text(match, "padding_mode", "zeros");
    yd__match_expect(match, "bias", yd__value_is_absent(bias) != module->has_bias);
}

static void yd__match_strides(yd__matching *match, const yd__model *model)
{
    float strides[YD__MAX_LEVELS] = YD__ZERO;
    const yd__tensor_data *tensor =
        yd__tensor_of_shape(yd__value_get(match->stored, "stride"), 1, &model->level_count);
    if (tensor) yd__tensor_to_floats(tensor, strides);
    for (int i = 0; i < model->level_count; i++)
        yd__match_expect(match, "stride", strides[i] == (float)model->strides[i]);
}

static void yd__match_sources(yd__matching *match, const yd__blueprint_layer *layer, int index)
{
    const yd__value *from = yd__value_get(match->stored, "f");
    bool several = yd__value_is_sequence(from);
    bool same = from && (several ? from->count : 1) == layer->source_count;
    for (int i = 0; same && i < layer->source_count; i++) {
        const yd__value *item = several ? from->items[i] : from;
        same = item->kind == YD__VALUE_INT &&
               item->integer + (item->integer < 0 ? index : 0) == layer->sources[i];
    }
    yd__match_expect(match, "f", same);
}

/* Channel counts are left to the shapes of the tensors, since the class count may be new. */
static void yd__match_attributes(yd__matching *match, const yd__model *model,
                                 const yd__module *module)
{
    switch (module->kind) {
    case YD__MODULE_CONV2D: yd__match_conv2d(match, module); break;
    case YD__MODULE_DETECT: yd__match_strides(match, model); break;
    case YD__MODULE_BATCH_NORM: yd__match_expect_number(match, "eps", YD__BN_EPSILON); break;
    case YD__MODULE_BOTTLENECK: yd__match_expect_number(match, "add", module->adds_input); break;
    case YD__MODULE_CONCAT: yd__match_expect_number(match, "d", 1); break;
    case YD__MODULE_MAX_POOL:
        yd__match_expect_number(match, "kernel_size", module->size);
        yd__match_expect_number(match, "stride", 1);
        yd__match_expect_number(match, "dilation", 1);
        break;
    case YD__MODULE_UPSAMPLE:
        yd__match_expect_number(match, "scale_factor", module->size);
        yd__match_expect_text(match, "mode", "nearest");
        break;
    default: break;
    }
}

/* `layer` is the module's index if it is a layer of the YAML, else -1. */
static yd_status yd__match_module(const yd__model *model, yd__module *module, int layer,
                                  const yd__value *stored, yd_error *err)
{
    const char *path = *module->path ? module->path : "the model";
    if (!yd__value_is(stored, YD__VALUE_OBJECT))
        return YD__FAIL(err, YD_ERR_INPUT, "%s is missing", path);
    if (module->kind == YD__MODULE_ACTIVATION ? !yd__match_adopt_activation(module, stored)
                                              : !yd__match_class(module, stored))
        return YD__FAIL(err, YD_ERR_INPUT, "%s is a %s, which is not supported there", path,
                        stored->text);

    const yd__value *children = yd__value_get(stored, "_modules");
    int count = 0;
    for (const yd__module *child = module->first_child; child; child = child->next) count++;
    if (module->kind == YD__MODULE_CONV && !yd__value_get(children, "bn"))
        return YD__FAIL(err, YD_ERR_INPUT, "%s was fused with its BN; use the unfused file", path);
    if (children && children->count != count)
        return YD__FAIL(err, YD_ERR_INPUT, "%s has %d parts, not %d", path, children->count, count);

    yd__matching match = {stored, NULL};
    yd__match_attributes(&match, model, module);
    if (layer >= 0) yd__match_sources(&match, &model->blueprint->layers[layer], layer);
    if (match.difference)
        return YD__FAIL(err, YD_ERR_INPUT, "%s has another `%s`", path, match.difference);

    int index = 0;
    for (yd__module *child = module->first_child; child; child = child->next, index++)
        YD__TRY(yd__match_module(model, child, module == model->root->first_child ? index : -1,
                                 yd__value_get(children, child->name), err));
    return YD_OK;
}

yd_status yd__checkpoint_build_model(const yd__checkpoint *checkpoint, int class_count,
                                     int anchor_count, yd__model **model, yd_error *err)
{
    YD__TRY(yd__model_build(checkpoint->yaml, checkpoint->source, class_count, anchor_count, model,
                            err));
    yd_status status =
        yd__match_module(*model, (*model)->root, -1, checkpoint->inference_model, err);
    if (status == YD_OK)
        status = yd__module_trace(*model, err);
    else
        yd__error_prefix(err, "%s: its modules are not the standard ones that its YAML describes",
                         checkpoint->source);
    if (status != YD_OK) {
        yd__model_free(*model);
        *model = NULL;
    }
    return status;
}
