/* What a training run writes into its folder. */
#include "train/trainer.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/yaml.h"
#include "train/checkpoint/run_folder.h"

#include <string.h>

static yd_status yd__files_put_yaml(yd__trainer *t, const char *name, const yd__value *value,
                                    yd_error *err)
{
    const char *path = yd__path_join(&t->arena, t->folder, name);
    yd__buffer text = YD__ZERO;
    yd__yaml_write(value, &text);
    const yd_status status = path ? yd__file_write(path, &text, err) : YD__FAIL_MEMORY(err);
    yd__buffer_free(&text);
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
    yd_error absent;
    yd__yaml_write(saved, &written);
    if (path && !written.failed && yd__file_read(path, SIZE_MAX, &found, &absent) == YD_OK &&
        strcmp(found.data, written.data) != 0)
        YD__WARN(t->session->log,
                 "%s differs from the checkpoint and is not read: a run resumes with its saved "
                 "settings. Give --epochs, --patience, a save interval or --data to change those",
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

static bool yd__files_same_yaml(const yd__value *a, const yd__value *b)
{
    yd__buffer first = YD__ZERO, second = YD__ZERO;
    yd__yaml_write(a, &first);
    yd__yaml_write(b, &second);
    const bool is_same = !first.failed && !second.failed && strcmp(first.data, second.data) == 0;
    yd__buffer_free(&first);
    yd__buffer_free(&second);
    return is_same;
}

static yd_status yd__files_take_settings(yd__trainer *t, yd_error *err)
{
    t->state.opt = yd__options_to_value(&t->options, &t->hyp, t->folder, &t->arena);
    t->state.hyp = yd__files_scaled_hyp(t);
    t->state.names = t->config.names;
    t->state.optimizer = t->options.optimizer;
    t->state.initial_rate = t->hyp.lr0;
    t->state.weight_decay = t->learner.weight_decay;
    t->state.world_size = yd__group_size(t->session->group);
    return t->arena.failed ? YD__FAIL_MEMORY(err) : YD_OK;
}

yd_status yd__trainer_write_settings(yd__trainer *t, yd_error *err)
{
    if (!t->folder) return YD_OK;
    YD__TRY(yd__files_put_yaml(t, "hyp.yaml", yd__value_get(t->state.opt, "hyp"), err));
    return yd__files_put_yaml(t, "opt.yaml", t->state.opt, err);
}

yd_status yd__trainer_write_start(yd__trainer *t, yd_error *err)
{
    if (!t->folder) return YD_OK;
    t->saver.model = t->model;
    t->saver.lock = &t->lock;
    t->saver.mode = yd__file_inherited_mode(t->saved.path ? t->saved.path : "");
    YD__TRY(yd__files_take_settings(t, err));
    /* A changed setting is saved at once, or the next --resume would undo it. Else only the rows
     * are: a run that was killed may have written one that its checkpoint lacks. */
    t->has_unsaved_state |= !t->checkpoint || t->saved.is_stand_in ||
                            !yd__files_same_yaml(t->state.opt, t->checkpoint->opt);
    /* A restart would not find --weights that were moved aside with the earlier run. */
    const char *weights = t->options.weights;
    if (t->checkpoint || (yd__trainer_leads(t) && *weights && !yd__is_file(weights))) {
        const yd__save_files files = {false, false, t->has_unsaved_state};
        YD__TRY(yd__trainer_save(t, files, err));
        YD__TRY(yd__trainer_await_save(t, err));
    }
    yd__run_note_write(yd__session_notebook(t->session), t->state.run_id, t->folder);
    YD__TRY(yd__trainer_follow_folder(t, err));
    return yd__trainer_write_settings(t, err);
}

yd_status yd__trainer_await_save(yd__trainer *t, yd_error *err)
{
    const yd_status status = yd__saver_wait(&t->saver, err);
    if (status != YD_ERR_IO || yd__run_lock_is_at(&t->lock, t->folder)) return status;
    YD__TRY(yd__trainer_follow_folder(t, err));
    YD__TRY(yd__saver_repeat(&t->saver, t->folder, err));
    return yd__saver_wait(&t->saver, err);
}

static yd_status yd__files_take_state(yd__trainer *t, yd_error *err)
{
    yd__train_state *state = &t->state;
    const yd__schedule_point next = yd__schedule_at(&t->schedule, yd__trainer_iteration(t));
    for (int group = 0; group < 3; group++) state->rates[group] = next.rates[group];
    state->momentum = next.momentum;
    t->has_unsaved_state = false;
    return yd__learner_snapshot(&t->learner, state, err);
}

yd_status yd__trainer_save(yd__trainer *t, yd__save_files files, yd_error *err)
{
    if (!t->folder) return YD_OK;
    const double started = yd__seconds();
    yd__group_set_phase(t->session->group, "saving");
    YD__TRY(yd__trainer_await_save(t, err));
    if (files.last) YD__TRY(yd__files_take_state(t, err));
    t->state.results = (const double *)(const void *)t->rows;
    t->state.result_count = t->state.next_epoch;
    YD__TRY(yd__saver_start(&t->saver, t->folder, &t->state, files, err));
    t->saved_at = yd__seconds();
    t->time.saving += t->saved_at - started;
    return YD_OK;
}

yd_status yd__trainer_save_now(yd__trainer *t, yd_error *err)
{
    const yd__save_files files = {false, false, true};
    if (!t->folder) return YD_OK;
    yd__group_set_phase(t->session->group, "saving");
    YD__TRY(yd__trainer_await_save(t, err));
    YD__TRY(yd__trainer_follow_folder(t, err));
    if (t->has_unsaved_state) YD__TRY(yd__trainer_save(t, files, err));
    return yd__trainer_await_save(t, err);
}
