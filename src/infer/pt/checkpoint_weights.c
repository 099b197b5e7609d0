/* Taking weights from a checkpoint's module tree. */
#include "infer/pt/checkpoint.h"

#include "infer/model/module.h"
#include "infer/pt/tensor.h"

#include <math.h>
#include <string.h>

typedef struct yd__transfer {
    const char *source;
    const yd__model *model;
    bool skip_anchors, need_all;
    float *values;
    yd__transfer_count count;
    yd_error *err;
} yd__transfer;

static const yd__value *yd__transfer_find(const yd__value *stored, const char *name)
{
    const yd__value *parameter = yd__value_get(yd__value_get(stored, "_parameters"), name);
    return parameter ? parameter : yd__value_get(yd__value_get(stored, "_buffers"), name);
}

static yd_status yd__transfer_entry(yd__transfer *transfer, const yd__entry *entry,
                                    const yd__value *stored)
{
    const yd__value *value = yd__transfer_find(stored, strrchr(entry->key, '.') + 1);
    const yd__tensor_data *tensor = yd__tensor_of_shape(value, entry->rank, entry->shape);
    transfer->count.total++;
    if (yd__value_is(value, YD__VALUE_OBJECT))
        return YD__FAIL(transfer->err, YD_ERR_INPUT, "%s: %s is not an fp16, fp32 or fp64 tensor",
                        transfer->source, entry->key);
    if (!tensor && transfer->need_all)
        return YD__FAIL(transfer->err, YD_ERR_INPUT,
                        "%s: %s is missing, or has a shape other than its model's YAML gives it",
                        transfer->source, entry->key);
    if (!tensor || (transfer->skip_anchors && entry->section == YD__SECTION_ANCHORS)) return YD_OK;

    float *values = transfer->values + entry->offset;
    yd__tensor_to_floats(tensor, values);
    transfer->count.copied++;
    for (size_t i = 0; i < entry->count; i++)
        if (isnan(values[i]))
            return YD__FAIL(transfer->err, YD_ERR_INPUT,
                            "%s: %s holds NaN, so the run that wrote it had diverged",
                            transfer->source, entry->key);
    return YD_OK;
}

/* `stored` is the pickled module of the same path, or NULL. */
static yd_status yd__transfer_module(yd__transfer *transfer, const yd__module *module,
                                     const yd__value *stored)
{
    for (int i = 0; i < module->entry_count; i++)
        YD__TRY(yd__transfer_entry(transfer, &transfer->model->entries[module->first_entry + i],
                                   stored));
    if (module->counts_batches) {
        transfer->count.total++;
        transfer->count.copied += yd__transfer_find(stored, "num_batches_tracked") != NULL;
    }
    const yd__value *children = yd__value_get(stored, "_modules");
    for (const yd__module *child = module->first_child; child; child = child->next)
        YD__TRY(yd__transfer_module(transfer, child, yd__value_get(children, child->name)));
    return YD_OK;
}

yd_status yd__checkpoint_transfer(const yd__checkpoint *checkpoint, const yd__model *model,
                                  bool skip_anchors, float *values, yd__transfer_count *count,
                                  yd_error *err)
{
    yd__transfer transfer = {checkpoint->source, model, skip_anchors, false, values, {0, 0}, err};
    YD__TRY(yd__transfer_module(&transfer, model->root, checkpoint->model));
    *count = transfer.count;
    return YD_OK;
}

yd_status yd__checkpoint_load(const yd__checkpoint *checkpoint, const yd__model *model,
                              float *values, yd_error *err)
{
    yd__transfer transfer = {checkpoint->source, model, false, true, values, {0, 0}, err};
    memset(values, 0, yd__model_value_count(model) * sizeof *values);
    return yd__transfer_module(&transfer, model->root, checkpoint->inference_model);
}
