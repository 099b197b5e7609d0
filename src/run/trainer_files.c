/* What a training run writes into its folder. */
#include "run/trainer.h"

#include "base/file.h"
#include "base/text.h"
#include "base/yaml.h"

#include <assert.h>
#include <math.h>
#include <string.h>

static_assert(sizeof(yd__result_row) == YD__CHECKPOINT_RESULT_COLUMNS * sizeof(double),
              "a checkpoint holds the rows as plain numbers");

/* Writes the contents and frees them. */
static yd__status yd__files_put(yd__trainer *t, const char *name, yd__buffer *contents,
                                yd__error *err)
{
    const char *path = yd__path_join(&t->arena, t->folder, name);
    yd__status status =
        path ? yd__make_folders(yd__path_folder(&t->arena, path), err) : YD__FAIL_MEMORY(err);
    if (status == YD__OK) status = yd__file_write(path, contents, err);
    yd__buffer_free(contents);
    return status;
}

static yd__value *yd__files_scaled_hyp(yd__trainer *t)
{
    yd__hyp hyp = t->hyp;
    hyp.box = t->learner.loss.box_gain;
    hyp.obj = t->learner.loss.object_gain;
    hyp.cls = t->learner.loss.class_gain;
    hyp.weight_decay = t->learner.weight_decay;
    yd__value *map = yd__hyp_to_value(&hyp, &t->arena);
    yd__value_set(&t->arena, map, "label_smoothing",
                  yd__value_real(&t->arena, t->options.label_smoothing));
    return map;
}

/* YOLOv5 resumes from opt.yaml, so its users edit that file and expect an effect. */
static void yd__files_warn_if_edited(yd__trainer *t, const char *name, const yd__value *saved)
{
    const char *path = yd__path_join(&t->arena, t->folder, name);
    yd__buffer found = YD__ZERO, written = YD__ZERO;
    yd__error absent;
    yd__yaml_write(saved, &written);
    if (path && !written.failed && yd__file_read(path, SIZE_MAX, &found, &absent) == YD__OK &&
        strcmp(found.data, written.data) != 0)
        YD__WARN(t->session->log,
                 "%s differs from the checkpoint and is not read: a run resumes with its saved "
                 "settings. Give --epochs, --patience, --save-period or --data to change those",
                 path);
    yd__buffer_free(&found);
    yd__buffer_free(&written);
}

void yd__trainer_check_settings_files(yd__trainer *t)
{
    if (!t->folder) return;
    yd__files_warn_if_edited(t, "opt.yaml", t->checkpoint->opt);
    yd__files_warn_if_edited(t, "hyp.yaml", yd__value_get(t->checkpoint->opt, "hyp"));
}

yd__status yd__trainer_write_settings(yd__trainer *t, yd__error *err)
{
    if (!t->folder) return YD__OK;
    t->state.opt = yd__options_to_value(&t->options, &t->hyp, t->folder, &t->arena);
    t->state.hyp = yd__files_scaled_hyp(t);
    t->state.names = t->config.names;
    t->state.optimizer = t->options.optimizer;
    t->state.initial_rate = t->hyp.lr0;
    t->state.weight_decay = t->learner.weight_decay;
    t->state.world_size = yd__group_size(t->session->group);
    if (t->arena.failed) return YD__FAIL_MEMORY(err);

    yd__buffer text = YD__ZERO;
    yd__yaml_write(yd__value_get(t->state.opt, "hyp"), &text);
    YD__TRY(yd__files_put(t, "hyp.yaml", &text, err));
    yd__yaml_write(t->state.opt, &text);
    return yd__files_put(t, "opt.yaml", &text, err);
}

yd__status yd__trainer_write_results(yd__trainer *t, yd__error *err)
{
    if (!t->folder) return YD__OK;
    const char *path = yd__path_join(&t->arena, t->folder, "results.csv");
    return path ? yd__results_write(path, t->rows, t->state.next_epoch, 0, err)
                : YD__FAIL_MEMORY(err);
}

static yd__status yd__files_take_state(yd__trainer *t, yd__error *err)
{
    yd__train_state *state = &t->state;
    YD__TRY(yd__learner_snapshot(&t->learner, state, err));
    for (size_t i = 0; i < yd__model_value_count(t->model); i++)
        if (!isfinite(state->values[i]) || !isfinite(state->ema[i]))
            return YD__FAIL(err, YD__ERR_NUMERIC,
                            "the weights are no longer finite after epoch %d, and were not saved; "
                            "try a lower lr0",
                            state->next_epoch - 1);
    yd__schedule_point next =
        yd__schedule_at(&t->schedule, (int64_t)state->next_epoch * t->schedule.epoch_batches);
    for (int group = 0; group < 3; group++) state->rates[group] = next.rates[group];
    state->momentum = next.momentum;
    state->results = (const double *)(const void *)t->rows;
    state->result_count = state->next_epoch;
    state->finished = yd__trainer_is_done(t);
    return YD__OK;
}

/* last.pt goes last: once it is there, resuming will not make this epoch's other files again. */
yd__status yd__trainer_write_weights(yd__trainer *t, bool is_best, yd__error *err)
{
    if (!t->folder) return YD__OK;
    const int epoch = t->state.next_epoch - 1, period = t->options.save_period;
    yd__buffer file = YD__ZERO;
    YD__TRY(yd__files_take_state(t, err));
    if (is_best) {
        YD__TRY(yd__checkpoint_write_stripped(t->model, &t->state, &file, err));
        YD__TRY(yd__files_put(t, "weights/best.pt", &file, err));
    }
    if (period > 0 && epoch % period == 0) {
        char name[64];
        yd__format(name, sizeof name, "weights/epoch%d.pt", epoch);
        YD__TRY(yd__checkpoint_write_full(t->model, &t->state, &file, err));
        YD__TRY(yd__files_put(t, name, &file, err));
    }
    YD__TRY(yd__checkpoint_write_full(t->model, &t->state, &file, err));
    return yd__files_put(t, "weights/last.pt", &file, err);
}
