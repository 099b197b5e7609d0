/* YOLOv5 runs the pickled modules, not the YAML beside them. The two can differ: in an old release,
 * in a fork, or after editing. So a model built from that YAML is compared with the modules. */
#include "infer/pt/checkpoint.h"

#include "infer/model/module.h"
#include "infer/pt/tensor.h"

/* PyTorch keeps many numbers as a pair, one for each axis. */
static bool yd__match_number(const yd__value *value, double wanted)
{
    if (yd__value_is_sequence(value))
        return value->count == 2 && yd__match_number(value->items[0], wanted) &&
               yd__match_number(value->items[1], wanted);
    if (yd__value_is(value, YD__VALUE_BOOL)) return (double)value->integer == wanted;
    return yd__value_is_number(value) && value->real == wanted;
}

static bool yd__match_tensor(const yd__value *value, const yd__tensor_data *wanted)
{
    const yd__tensor_data *tensor = yd__tensor_of_shape(value, wanted->rank, wanted->shape);
    for (size_t i = 0; tensor && i < tensor->count; i++)
        if (yd__tensor_element(tensor, i) != yd__tensor_element(wanted, i)) return false;
    return tensor != NULL;
}

static bool yd__match_attribute(const yd__value *value, const yd__value *wanted)
{
    switch (wanted->kind) {
    case YD__VALUE_TEXT: return yd__cfg_is_word(value, wanted->text);
    case YD__VALUE_TENSOR: return yd__match_tensor(value, wanted->tensor);
    case YD__VALUE_TUPLE: return yd__match_number(value, wanted->items[0]->real);
    case YD__VALUE_BOOL: return yd__match_number(value, (double)wanted->integer);
    default: return yd__match_number(value, wanted->real);
    }
}

static yd_status yd__match_attributes(const yd__module *module, const yd__value *stored,
                                      yd__arena *scratch, yd_error *err)
{
    yd__value *wanted = yd__value_new(scratch, YD__VALUE_MAP);
    const yd__attributes out = {scratch, wanted, NULL};
    if (module->type->attributes) module->type->attributes(&out, module);
    if (!wanted || scratch->failed) return YD__FAIL_MEMORY(err);
    for (int i = 0; i < wanted->count; i++) {
        const char *name = wanted->keys[i]->text;
        if (!yd__match_attribute(yd__value_get(stored, name), wanted->items[i]))
            return YD__FAIL(err, YD_ERR_INPUT, "%s has another `%s`", module->path, name);
    }
    return YD_OK;
}

/* Whether the stored layer reads the same layers. */
static bool yd__match_sources(const yd__module *module, const yd__value *stored)
{
    const yd__layer *layer = &module->model->layers[module->layer];
    const yd__value *from = yd__value_get(stored, "f");
    const bool several = yd__value_is_sequence(from);
    bool same = from && (several ? from->count : 1) == layer->source_count;
    for (int i = 0; same && i < layer->source_count; i++) {
        const yd__value *item = several ? from->items[i] : from;
        same = item->kind == YD__VALUE_INT &&
               item->integer + (item->integer < 0 ? module->layer : 0) == layer->sources[i];
    }
    return same;
}

static yd_status yd__match_children(const yd__module *parent, const yd__value *stored_parent,
                                    yd__arena *scratch, yd_error *err)
{
    const yd__value *children = yd__value_get(stored_parent, "_modules");
    if (children && children->count != parent->child_count)
        return YD__FAIL(err, YD_ERR_INPUT, "%s has %d parts, not %d",
                        *parent->path ? parent->path : "the model", children->count,
                        parent->child_count);
    for (yd__module *module = parent->first_child; module; module = module->next) {
        const yd__value *stored = yd__value_get(children, module->name);
        if (!yd__value_is(stored, YD__VALUE_OBJECT))
            return YD__FAIL(err, YD_ERR_INPUT, "%s is missing", module->path);
        YD__TRY(module->type->match ? module->type->match(module, stored, err)
                                    : yd__module_match_class(module, stored, err));
        YD__TRY(yd__match_attributes(module, stored, scratch, err));
        if (parent == parent->model->root->first_child && !yd__match_sources(module, stored))
            return YD__FAIL(err, YD_ERR_INPUT, "%s has another `f`", module->path);
        YD__TRY(yd__match_children(module, stored, scratch, err));
    }
    return YD_OK;
}

yd_status yd__checkpoint_build_model(const yd__checkpoint *checkpoint, int class_count,
                                     int anchor_count, yd__model **model, yd_error *err)
{
    YD__TRY(yd__model_build(checkpoint->yaml, checkpoint->source, class_count, anchor_count, model,
                            err));
    yd__arena scratch = YD__ZERO;
    yd_status status =
        yd__match_children((*model)->root, checkpoint->inference_model, &scratch, err);
    yd__arena_free(&scratch);
    if (status == YD_OK) status = yd__model_trace(*model, err);
    if (status == YD_ERR_INPUT)
        yd__error_prefix(err, "%s: its modules are not the standard ones that its YAML describes",
                         checkpoint->source);
    if (status != YD_OK) {
        yd__model_free(*model);
        *model = NULL;
    }
    return status;
}
