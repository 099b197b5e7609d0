#include "run/weights.h"

#include "base/file.h"
#include "format/tensor.h"
#include "run/inputs.h"

#include <string.h>

void yd__weights_compare_names(const yd__checkpoint *checkpoint, const char *const *names,
                               const char *source, const yd__log *log)
{
    for (int id = 0; id < checkpoint->class_count; id++) {
        if (strcmp(names[id], checkpoint->names[id]) == 0) continue;
        YD__WARN(log, "class %d is '%s' in %s but '%s' in %s; classes are matched by number", id,
                 checkpoint->names[id], checkpoint->source, names[id], source);
        return;
    }
}

static yd__status yd__weights_add(const yd__session *session, const char *path,
                                  yd__weights *weights, yd__error *err)
{
    const int index = weights->count++;
    YD__TRY(yd__inputs_checkpoint(session, path, &weights->checkpoints[index], err));
    const yd__checkpoint *checkpoint = weights->checkpoints[index],
                         *first = weights->checkpoints[0];
    if (checkpoint->class_count != first->class_count)
        return YD__FAIL(err, YD__ERR_INPUT,
                        "%s has %d classes but %s has %d; the --weights of an ensemble must have "
                        "the same classes",
                        path, checkpoint->class_count, first->source, first->class_count);
    yd__weights_compare_names(checkpoint, first->names, first->source, session->log);

    yd__ensemble_member *member = &weights->members[index];
    YD__TRY(yd__checkpoint_build_model(checkpoint, 0, 0, &weights->models[index], err));
    member->model = weights->models[index];
    YD__TRY(yd__net_create(member->model, session->device, NULL, &member->net, err));
    return yd__inputs_inference_values(session->device, checkpoint, member->model, &member->values,
                                       err);
}

yd__status yd__weights_load(const yd__session *session, const char *const *paths, int count,
                            yd__weights *weights, yd__error *err)
{
    for (int i = 0; i < count; i++) YD__TRY(yd__weights_add(session, paths[i], weights, err));
    return YD__OK;
}

void yd__weights_free(yd__weights *weights, yd__device *device)
{
    for (int i = 0; i < weights->count; i++) {
        yd__net_destroy(weights->members[i].net);
        device->ops->free(device, weights->members[i].values);
        yd__model_free(weights->models[i]);
        yd__checkpoint_close(weights->checkpoints[i]);
    }
    memset(weights, 0, sizeof *weights);
}

int yd__weights_image_size(const yd__weights *weights, int requested, const yd__log *log)
{
    const yd__ensemble ensemble = {weights->members, weights->count, false};
    return yd__inputs_image_size(yd__ensemble_grid(&ensemble), requested, false, log);
}

/* The count that the module's first BN has, or -1 if it has none. */
static int64_t yd__weights_batches_tracked(const yd__value *module)
{
    const yd__value *stored =
        yd__value_get(yd__value_get(module, "_buffers"), "num_batches_tracked");
    const yd__tensor_data *counter = yd__tensor_of_shape(stored, 0, NULL);
    int64_t count = -1;
    if (counter && counter->type == YD__ELEMENT_INT64) memcpy(&count, counter->data, sizeof count);
    const yd__value *children = yd__value_get(module, "_modules");
    for (int i = 0; children && i < children->count && count < 0; i++)
        count = yd__weights_batches_tracked(children->items[i]);
    return count;
}

static yd__status yd__weights_write_stripped(const yd__checkpoint *checkpoint,
                                             const yd__model *model, yd__arena *arena,
                                             yd__buffer *file, yd__error *err)
{
    const yd__value *hyp = yd__value_get(checkpoint->inference_model, "hyp");
    const yd__value *none = yd__value_new(arena, YD__VALUE_NULL);
    float *values = YD__ARENA_NEW(arena, float, yd__model_value_count(model));
    const char *path = yd__path_absolute(arena, checkpoint->source); /* a link stays a link */
    if (!none || !values || !path) return YD__FAIL_MEMORY(err);
    YD__TRY(yd__checkpoint_load(checkpoint, model, values, err));

    const int64_t batches = yd__weights_batches_tracked(checkpoint->inference_model);
    yd__train_state state = YD__ZERO;
    state.ema = values;
    state.batches_tracked = YD__MAX(batches, 0);
    state.names = checkpoint->names;
    state.opt = checkpoint->opt ? checkpoint->opt : none;
    state.hyp = hyp ? hyp : none;
    YD__TRY(yd__checkpoint_write_stripped(model, &state, file, err));
    return yd__file_write(path, file, err);
}

yd__status yd__weights_strip(const yd__weights *weights, const yd__log *log, yd__error *err)
{
    const yd__checkpoint *checkpoint = weights->checkpoints[0];
    if (yd__value_is_absent(yd__value_get(checkpoint->root, "optimizer")) &&
        yd__value_is_absent(yd__value_get(checkpoint->root, "ema"))) {
        YD__INFO(log, "%s is stripped already, so --update leaves it as it is", checkpoint->source);
        return YD__OK;
    }
    yd__arena arena = YD__ZERO;
    yd__buffer file = YD__ZERO;
    const yd__status status =
        yd__weights_write_stripped(checkpoint, weights->models[0], &arena, &file, err);
    if (status == YD__OK)
        YD__INFO(log, "Optimizer stripped from %s, %.1fMB", checkpoint->source,
                 (double)file.size / 1e6);
    yd__buffer_free(&file);
    yd__arena_free(&arena);
    return status;
}
