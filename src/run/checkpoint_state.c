/* A checkpoint's top-level dict, and the training state in it. */
#include "run/checkpoint_modules.h"

#include "format/torch.h"

#include <float.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <time.h>

enum { YD__STATE_GROUPS = 3, YD__STATE_MAX_RESULTS = 1 << 20 };

typedef enum yd__state_type {
    YD__STATE_BOOL,
    YD__STATE_INT,
    YD__STATE_INT64, /* a uint64_t is stored as the int64_t of the same bits */
    YD__STATE_REAL,
    YD__STATE_REALS_3
} yd__state_type;

/* The plain fields of the `yolodist` dict. The keys are part of the file format. */
typedef struct yd__state_field {
    const char *key;
    yd__state_type type;
    size_t offset;
    int64_t least; /* of an integer */
} yd__state_field;

static const yd__state_field yd__state_fields[] = {
    {"rates", YD__STATE_REALS_3, offsetof(yd__train_state, rates), 0},
    {"initial_rate", YD__STATE_REAL, offsetof(yd__train_state, initial_rate), 0},
    {"momentum", YD__STATE_REAL, offsetof(yd__train_state, momentum), 0},
    {"weight_decay", YD__STATE_REAL, offsetof(yd__train_state, weight_decay), 0},
    {"next_epoch", YD__STATE_INT, offsetof(yd__train_state, next_epoch), 0},
    {"next_batch", YD__STATE_INT, offsetof(yd__train_state, next_batch), 0},
    {"last_step", YD__STATE_INT64, offsetof(yd__train_state, last_step), -1},
    {"ema_updates", YD__STATE_INT64, offsetof(yd__train_state, ema_updates), 0},
    {"optimizer_updates", YD__STATE_INT64, offsetof(yd__train_state, optimizer_updates), 0},
    {"batches_tracked", YD__STATE_INT64, offsetof(yd__train_state, batches_tracked), 0},
    {"scales_loss", YD__STATE_BOOL, offsetof(yd__train_state, scales_loss), 0},
    {"loss_scale", YD__STATE_REAL, offsetof(yd__train_state, loss_scale), 0},
    {"clean_steps", YD__STATE_INT, offsetof(yd__train_state, clean_steps), 0},
    {"loss_sums", YD__STATE_REALS_3, offsetof(yd__train_state, loss_sums), 0},
    {"loss_batches", YD__STATE_INT, offsetof(yd__train_state, loss_batches), 0},
    {"best_fitness", YD__STATE_REAL, offsetof(yd__train_state, best_fitness), 0},
    {"stopping_fitness", YD__STATE_REAL, offsetof(yd__train_state, stopping_fitness), 0},
    {"stopping_epoch", YD__STATE_INT, offsetof(yd__train_state, stopping_epoch), -1},
    {"dataset_fingerprint", YD__STATE_INT64, offsetof(yd__train_state, dataset_fingerprint),
     INT64_MIN},
    {"world_size", YD__STATE_INT, offsetof(yd__train_state, world_size), 0},
    {"finished", YD__STATE_BOOL, offsetof(yd__train_state, finished), 0},
};

/* In the order of yd__optimizer_kind. */
static const struct {
    const char *name, *first_moment, *second_moment;
} yd__state_optimizers[] = {
    {"SGD", "momentum_buffer", NULL},
    {"Adam", "exp_avg", "exp_avg_sq"},
    {"AdamW", "exp_avg", "exp_avg_sq"},
};

static bool yd__state_is_frozen(const yd__train_state *state, int layer)
{
    return state->frozen && state->frozen[layer];
}

static yd__value *yd__state_field_value(yd__arena *arena, const yd__train_state *state,
                                        const yd__state_field *field)
{
    const void *at = (const char *)state + field->offset;
    int three = 3;
    switch (field->type) {
    case YD__STATE_BOOL: return yd__value_bool(arena, *(const bool *)at);
    case YD__STATE_INT: return yd__value_int(arena, *(const int *)at);
    case YD__STATE_INT64: return yd__value_int(arena, *(const int64_t *)at);
    case YD__STATE_REAL: return yd__value_real(arena, *(const double *)at);
    default: return yd__tensor_new(arena, YD__ELEMENT_DOUBLE, at, 1, &three);
    }
}

static yd__value *yd__state_dict(yd__arena *arena, const yd__model *model, const float *values)
{
    yd__value *dict = yd__value_new(arena, YD__VALUE_MAP);
    for (int i = 0; i < model->entry_count; i++)
        yd__value_pair(arena, dict, yd__value_text(arena, model->entries[i].key),
                       yd__checkpoint_tensor(arena, &model->entries[i], values));
    return dict;
}

static yd__value *yd__state_own_dict(yd__arena *arena, const yd__model *model,
                                     const yd__train_state *state)
{
    yd__value *own = yd__value_new(arena, YD__VALUE_MAP);
    yd__value_set_int(arena, own, "format", YD__CHECKPOINT_FORMAT);
    yd__value_set_text(arena, own, "optimizer", yd__state_optimizers[state->optimizer].name);
    for (int i = 0; i < YD__COUNT(yd__state_fields); i++)
        yd__value_set(arena, own, yd__state_fields[i].key,
                      yd__state_field_value(arena, state, &yd__state_fields[i]));

    yd__value *frozen = yd__value_new(arena, YD__VALUE_LIST);
    for (int layer = 0; layer < model->layer_count; layer++)
        if (yd__state_is_frozen(state, layer))
            yd__value_push(arena, frozen, yd__value_int(arena, layer));
    yd__value_set(arena, own, "frozen", frozen);
    int shape[] = {state->result_count, YD__CHECKPOINT_RESULT_COLUMNS};
    yd__value_set(arena, own, "results",
                  yd__tensor_new(arena, YD__ELEMENT_DOUBLE, state->results, 2, shape));
    if (state->class_maps)
        yd__value_set(
            arena, own, "class_maps",
            yd__tensor_new(arena, YD__ELEMENT_DOUBLE, state->class_maps, 1, &model->class_count));
    yd__value_set(arena, own, "weights", yd__state_dict(arena, model, state->values));
    yd__value_set(arena, own, "ema", yd__state_dict(arena, model, state->ema));
    return own;
}

static yd__value *yd__state_group(yd__arena *arena, const yd__train_state *state, int group)
{
    yd__value *dict = yd__value_new(arena, YD__VALUE_MAP);
    yd__value_set_real(arena, dict, "lr", state->rates[group]);
    yd__value_set_real(arena, dict, "initial_lr", state->initial_rate);
    yd__value_set_real(arena, dict, "weight_decay",
                       group == YD__SECTION_WEIGHTS ? state->weight_decay : 0);
    if (state->optimizer == YD__SGD) {
        yd__value_set_real(arena, dict, "momentum", state->momentum);
        yd__value_set_int(arena, dict, "dampening", 0);
        yd__value_set_bool(arena, dict, "nesterov", true);
        return dict;
    }
    yd__value *betas = yd__value_new(arena, YD__VALUE_TUPLE);
    yd__value_push(arena, betas, yd__value_real(arena, state->momentum));
    yd__value_push(arena, betas, yd__value_real(arena, YD__ADAM_BETA2));
    yd__value_set(arena, dict, "betas", betas);
    yd__value_set_real(arena, dict, "eps", YD__ADAM_EPSILON);
    yd__value_set_bool(arena, dict, "amsgrad", false);
    return dict;
}

static yd__value *yd__state_moments(yd__arena *arena, const yd__entry *entry,
                                    const yd__train_state *state)
{
    yd__value *dict = yd__value_new(arena, YD__VALUE_MAP);
    yd__value_set(arena, dict, yd__state_optimizers[state->optimizer].first_moment,
                  yd__checkpoint_tensor(arena, entry, state->first_moments));
    if (state->optimizer == YD__SGD) return dict;
    yd__value_set(arena, dict, yd__state_optimizers[state->optimizer].second_moment,
                  yd__checkpoint_tensor(arena, entry, state->second_moments));
    yd__value_set_int(arena, dict, "step", state->optimizer_updates);
    return dict;
}

/* As torch.optim has it: the parameters are numbered through the groups in turn. */
static yd__value *yd__state_optimizer_dict(yd__arena *arena, const yd__model *model,
                                           const yd__train_state *state)
{
    yd__value *optimizer = yd__value_new(arena, YD__VALUE_MAP);
    yd__value *moments = yd__value_new(arena, YD__VALUE_MAP);
    yd__value *groups = yd__value_new(arena, YD__VALUE_LIST);
    for (int group = 0, count = 0; group < YD__STATE_GROUPS; group++) {
        yd__value *dict = yd__state_group(arena, state, group);
        yd__value *members = yd__value_new(arena, YD__VALUE_LIST);
        for (int i = 0; i < model->entry_count; i++) {
            const yd__entry *entry = &model->entries[i];
            if ((int)entry->section != group) continue;
            yd__value *number = yd__value_int(arena, count++);
            yd__value_push(arena, members, number);
            if (!yd__state_is_frozen(state, entry->layer))
                yd__value_pair(arena, moments, number, yd__state_moments(arena, entry, state));
        }
        yd__value_set(arena, dict, "params", members);
        yd__value_push(arena, groups, dict);
    }
    yd__value_set(arena, optimizer, "state", moments);
    yd__value_set(arena, optimizer, "param_groups", groups);
    return optimizer;
}

/* A stripped checkpoint's dict, to which a full one adds. */
static yd__value *yd__state_root(yd__arena *arena, const yd__model *model, const float *values,
                                 const yd__train_state *state)
{
    static const char *const unset[] = {"best_fitness", "ema", "updates",
                                        "optimizer",    "git", "date"};
    yd__value *root = yd__value_new(arena, YD__VALUE_MAP);
    yd__value_set_int(arena, root, "epoch", -1);
    yd__value_set(arena, root, "model", yd__checkpoint_pickle_model(arena, model, values, state));
    for (int i = 0; i < YD__COUNT(unset); i++) yd__value_set_null(arena, root, unset[i]);
    yd__value_set(arena, root, "opt", yd__value_copy(arena, state->opt));

    char date[32];
    struct tm parts;
    time_t now = time(NULL);
    if (gmtime_r(&now, &parts) &&
        strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%S+00:00", &parts) > 0)
        yd__value_set_text(arena, root, "date", date);
    return root;
}

yd__status yd__checkpoint_write_stripped(const yd__model *model, const yd__train_state *state,
                                         yd__buffer *file, yd__error *err)
{
    yd__arena arena = YD__ZERO;
    yd__value *root = yd__state_root(&arena, model, state->ema, state);
    yd__status status = yd__torch_write(root, &arena, file, err);
    yd__arena_free(&arena);
    return status;
}

yd__status yd__checkpoint_write_full(const yd__model *model, const yd__train_state *state,
                                     yd__buffer *file, yd__error *err)
{
    yd__arena arena = YD__ZERO;
    yd__value *root = yd__state_root(&arena, model, state->values, state);
    yd__value_set_int(&arena, root, "epoch", state->next_epoch - 1);
    yd__value_set_real(&arena, root, "best_fitness", state->best_fitness);
    yd__value_set(&arena, root, "ema",
                  yd__checkpoint_pickle_model(&arena, model, state->ema, state));
    yd__value_set_int(&arena, root, "updates", state->ema_updates);
    yd__value_set(&arena, root, "optimizer", yd__state_optimizer_dict(&arena, model, state));
    yd__value_set(&arena, root, "yolodist", yd__state_own_dict(&arena, model, state));
    yd__status status = yd__torch_write(root, &arena, file, err);
    yd__arena_free(&arena);
    return status;
}

typedef struct yd__state_reader {
    yd__checkpoint *checkpoint;
    const yd__value *own;
    const yd__model *model;
    yd__train_state *state;
    yd__error *err;
} yd__state_reader;

static yd__status yd__state_damaged(const yd__checkpoint *checkpoint, const char *key,
                                    yd__error *err)
{
    return YD__FAIL(err, YD__ERR_RESUME,
                    "%s cannot be resumed: `%s` in its training state is missing or wrong",
                    checkpoint->source, key);
}

bool yd__checkpoint_is_pythons(const yd__checkpoint *checkpoint)
{
    return !yd__value_get(checkpoint->root, "yolodist") &&
           !yd__value_is_absent(yd__value_get(checkpoint->root, "optimizer"));
}

yd__status yd__checkpoint_check_resumable(const yd__checkpoint *checkpoint, yd__error *err)
{
    const yd__value *own = yd__value_get(checkpoint->root, "yolodist");
    const yd__value *format = yd__value_get(own, "format");
    if (yd__value_is(format, YD__VALUE_INT) && format->integer > YD__CHECKPOINT_FORMAT)
        return YD__FAIL(err, YD__ERR_RESUME,
                        "%s has checkpoint format %" PRId64 ", and this yolodist reads format %d; "
                        "resume it with a newer yolodist",
                        checkpoint->source, format->integer, YD__CHECKPOINT_FORMAT);
    if (yd__value_is_absent(yd__value_get(checkpoint->root, "optimizer")))
        return YD__FAIL(err, YD__ERR_RESUME,
                        "%s holds weights but no optimizer state; pass it to --weights to start a "
                        "new run",
                        checkpoint->source);
    if (!yd__value_is(format, YD__VALUE_INT) || format->integer < 1)
        return yd__state_damaged(checkpoint, "format", err);
    return checkpoint->opt ? YD__OK : yd__state_damaged(checkpoint, "opt", err);
}

static bool yd__state_read_field(yd__train_state *state, const yd__state_field *field,
                                 const yd__value *value)
{
    void *at = (char *)state + field->offset;
    int three = 3;
    bool is_integer = yd__value_is(value, YD__VALUE_INT) && value->integer >= field->least;
    if (field->type == YD__STATE_BOOL && yd__value_is(value, YD__VALUE_BOOL))
        *(bool *)at = value->integer != 0;
    else if (field->type == YD__STATE_INT && is_integer && value->integer <= INT_MAX)
        *(int *)at = (int)value->integer;
    else if (field->type == YD__STATE_INT64 && is_integer)
        *(int64_t *)at = value->integer;
    else if (field->type == YD__STATE_REAL && yd__value_is_number(value))
        *(double *)at = value->real;
    else if (field->type == YD__STATE_REALS_3 && yd__tensor_of_shape(value, 1, &three))
        yd__tensor_to_doubles(value->tensor, (double *)at);
    else
        return false;
    return true;
}

static yd__status yd__state_read_kind(const yd__state_reader *reader)
{
    const yd__value *name = yd__value_get(reader->own, "optimizer");
    for (int i = 0; i < YD__COUNT(yd__state_optimizers); i++) {
        reader->state->optimizer = (yd__optimizer_kind)i;
        if (yd__value_is(name, YD__VALUE_TEXT) &&
            strcmp(name->text, yd__state_optimizers[i].name) == 0)
            return YD__OK;
    }
    return yd__state_damaged(reader->checkpoint, "optimizer", reader->err);
}

static yd__status yd__state_read_frozen(const yd__state_reader *reader)
{
    const yd__value *layers = yd__value_get(reader->own, "frozen");
    if (!yd__value_is_sequence(layers))
        return yd__state_damaged(reader->checkpoint, "frozen", reader->err);
    bool *frozen = YD__ARENA_NEW(&reader->checkpoint->arena, bool, reader->model->layer_count);
    if (!frozen) return YD__FAIL_MEMORY(reader->err);
    for (int i = 0; i < layers->count; i++) {
        const yd__value *layer = layers->items[i];
        if (layer->kind != YD__VALUE_INT || layer->integer < 0 ||
            layer->integer >= reader->model->layer_count)
            return yd__state_damaged(reader->checkpoint, "frozen", reader->err);
        frozen[layer->integer] = true;
    }
    reader->state->frozen = frozen;
    return YD__OK;
}

static yd__status yd__state_read_results(const yd__state_reader *reader)
{
    const yd__value *value = yd__value_get(reader->own, "results");
    int rows = yd__value_is(value, YD__VALUE_TENSOR) ? value->tensor->shape[0] : 0;
    int shape[] = {rows, YD__CHECKPOINT_RESULT_COLUMNS};
    const yd__tensor_data *tensor = yd__tensor_of_shape(value, 2, shape);
    if (!tensor || rows > YD__STATE_MAX_RESULTS)
        return yd__state_damaged(reader->checkpoint, "results", reader->err);
    double *results = YD__ARENA_NEW(&reader->checkpoint->arena, double, tensor->count);
    if (!results) return YD__FAIL_MEMORY(reader->err);
    yd__tensor_to_doubles(tensor, results);
    reader->state->results = results;
    reader->state->result_count = rows;
    return YD__OK;
}

static yd__status yd__state_read_class_maps(const yd__state_reader *reader)
{
    const yd__value *value = yd__value_get(reader->own, "class_maps");
    const yd__tensor_data *tensor = yd__tensor_of_shape(value, 1, &reader->model->class_count);
    if (!value) return YD__OK;
    if (!tensor) return yd__state_damaged(reader->checkpoint, "class_maps", reader->err);
    double *maps = YD__ARENA_NEW(&reader->checkpoint->arena, double, tensor->count);
    if (!maps) return YD__FAIL_MEMORY(reader->err);
    yd__tensor_to_doubles(tensor, maps);
    reader->state->class_maps = maps;
    return YD__OK;
}

static yd__status yd__state_read_entry(const yd__state_reader *reader, const yd__value *value,
                                       const yd__entry *entry, float *values)
{
    const yd__tensor_data *tensor = yd__tensor_of_shape(value, entry->rank, entry->shape);
    if (!tensor || tensor->type != YD__ELEMENT_FLOAT)
        return yd__state_damaged(reader->checkpoint, entry->key, reader->err);
    yd__tensor_to_floats(tensor, values + entry->offset);
    return YD__OK;
}

static yd__status yd__state_read_values(const yd__state_reader *reader, const char *key,
                                        const float **out)
{
    const yd__model *model = reader->model;
    const yd__value *dict = yd__value_get(reader->own, key);
    float *values = YD__ARENA_NEW(&reader->checkpoint->arena, float, yd__model_value_count(model));
    if (!values) return YD__FAIL_MEMORY(reader->err);
    for (const yd__entry *entry = model->entries; entry < model->entries + model->entry_count;
         entry++)
        YD__TRY(yd__state_read_entry(reader, yd__value_get(dict, entry->key), entry, values));
    *out = values;
    return YD__OK;
}

static yd__status yd__state_read_moments(const yd__state_reader *reader, const char *key,
                                         const float **out)
{
    const yd__model *model = reader->model;
    const yd__value *all =
        yd__value_get(yd__value_get(reader->checkpoint->root, "optimizer"), "state");
    float *moments =
        YD__ARENA_NEW(&reader->checkpoint->arena, float, yd__model_learnt_count(model));
    if (!moments) return YD__FAIL_MEMORY(reader->err);
    for (int group = 0, count = 0; group < YD__STATE_GROUPS; group++) {
        for (int i = 0; i < model->entry_count; i++) {
            const yd__entry *entry = &model->entries[i];
            if ((int)entry->section != group) continue;
            const yd__value *value = yd__value_get(yd__value_get_numbered(all, count++), key);
            if (!yd__state_is_frozen(reader->state, entry->layer))
                YD__TRY(yd__state_read_entry(reader, value, entry, moments));
        }
    }
    *out = moments;
    return YD__OK;
}

yd__status yd__checkpoint_read_state(yd__checkpoint *checkpoint, const yd__model *model,
                                     yd__train_state *state, yd__error *err)
{
    YD__TRY(yd__checkpoint_check_resumable(checkpoint, err));
    const yd__value *own = yd__value_get(checkpoint->root, "yolodist");
    yd__state_reader reader = {checkpoint, own, model, state, err};
    memset(state, 0, sizeof *state);
    state->names = checkpoint->names;
    state->opt = checkpoint->opt;
    state->hyp = yd__value_get(checkpoint->model, "hyp");
    if (!yd__value_is(state->hyp, YD__VALUE_MAP)) return yd__state_damaged(checkpoint, "hyp", err);
    for (int i = 0; i < YD__COUNT(yd__state_fields); i++) {
        const yd__state_field *field = &yd__state_fields[i];
        if (!yd__state_read_field(state, field, yd__value_get(own, field->key)))
            return yd__state_damaged(checkpoint, field->key, err);
    }
    if (state->scales_loss && !(state->loss_scale >= 1 && state->loss_scale <= FLT_MAX))
        return yd__state_damaged(checkpoint, "loss_scale", err);
    if (state->clean_steps >= YD__LOSS_SCALE_PATIENCE)
        return yd__state_damaged(checkpoint, "clean_steps", err);
    YD__TRY(yd__state_read_kind(&reader));
    YD__TRY(yd__state_read_frozen(&reader));
    YD__TRY(yd__state_read_results(&reader));
    YD__TRY(yd__state_read_class_maps(&reader));
    YD__TRY(yd__state_read_values(&reader, "weights", &state->values));
    YD__TRY(yd__state_read_values(&reader, "ema", &state->ema));
    const char *first = yd__state_optimizers[state->optimizer].first_moment;
    const char *second = yd__state_optimizers[state->optimizer].second_moment;
    YD__TRY(yd__state_read_moments(&reader, first, &state->first_moments));
    return second ? yd__state_read_moments(&reader, second, &state->second_moments) : YD__OK;
}
