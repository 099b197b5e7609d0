/* Taking up a saved run: all ranks restore its settings and its state, and check its dataset. */
#include "train/trainer.h"

#include "base/file.h"
#include "base/text.h"
#include "train/data/held.h"
#include "train/data_check.h"
#include "train/inputs.h"

#include <string.h>

/* A branch is a new run: its folder is this command's <project>/<name>, with the old run's name
 * unless one is given, and its best.pt is the best of its own epochs. */
static void yd__resume_branch(yd__trainer *t, const yd__options *launch)
{
    const char *name = yd__path_name(t->options.name);
    const bool is_usable = name[strspn(name, ".")] != '\0';
    t->options.project = launch->project;
    t->options.name = is_usable && !yd__options_given(launch, "name") ? name : launch->name;
    t->options.exist_ok = false;
    t->state.run_id = 0;
    t->state.best_fitness = 0;
}

/* A project that has moved as a whole still has the file at the end of its old path. The
 * fingerprint decides whether that is the same dataset. */
static void yd__resume_follow_data(yd__trainer *t)
{
    const char *saved = t->options.data;
    if (t->options.held_data) t->options.data = YD__HELD_NAME;
    if (t->options.held_data || yd__options_given(&t->options, "data") || yd__is_file(saved))
        return;
    for (const char *tail = strchr(saved, '/'); tail; tail = strchr(tail + 1, '/')) {
        if (!yd__is_file(tail + 1)) continue;
        YD__INFO(t->session->log, "--data changes from %s, which is gone, to %s", saved, tail + 1);
        t->options.data = tail + 1;
        return;
    }
}

static yd_status yd__resume_read_state(yd__trainer *t, yd_error *err)
{
    yd__train_state *state = &t->state;
    YD__TRY(yd__checkpoint_read_state(t->checkpoint, t->model, state, err));
    if (state->result_count != state->next_epoch || state->loss_batches > state->next_batch ||
        state->optimizer != t->options.optimizer)
        return YD__FAIL(err, YD_ERR_RESUME, "%s is damaged: its state and its settings disagree",
                        t->checkpoint->source);
    const size_t rows = (size_t)state->result_count;
    t->rows = (yd__result_row *)yd__grow(NULL, &t->row_capacity, rows, sizeof *t->rows);
    if (!t->rows) return YD__FAIL_MEMORY(err);
    if (rows > 0) memcpy(t->rows, state->results, rows * sizeof *t->rows);
    return YD_OK;
}

void yd__trainer_announce_resume(const yd__trainer *t)
{
    const yd__session *session = t->session;
    const yd__train_state *state = &t->state;
    const int ranks = yd__group_size(session->group);
    const char *source = t->checkpoint->source;
    char batches[48] = "";
    if (t->had_finished) {
        YD__INFO(session->log,
                 "%s is finished, after %d epoch%s; to train it further, add a larger %s", source,
                 state->next_epoch, yd__plural(state->next_epoch),
                 state->next_epoch < t->options.epochs ? "--patience" : "--epochs");
        return;
    }
    if (state->next_batch > 0)
        yd__format(batches, sizeof batches, ", and %d batch%s of the next", state->next_batch,
                   state->next_batch == 1 ? "" : "es");
    YD__INFO(session->log, "Resuming %s with %d of %d epochs done%s", source, state->next_epoch,
             t->options.epochs, batches);
    if (session->has_default_placement)
        YD__INFO(session->log,
                 "No --device or --nproc-per-node is given, so it runs on this launch's default "
                 "placement: 1 rank on %s",
                 session->device->description);
    if (state->world_size > 0 && ranks != state->world_size)
        YD__INFO(session->log, "It ran on %d rank%s and now runs on %d%s", state->world_size,
                 yd__plural(state->world_size), ranks,
                 t->options.sync_bn ? "" : ", which changes how BN groups the images");
}

yd_status yd__trainer_restore(yd__trainer *t, yd_error *err)
{
    const yd__log *log = t->session->log;
    const char *source = t->checkpoint->source;
    const yd__train_state *state = &t->state;
    const yd__options launch = t->options;
    /* As with a bare --resume, --project and --name then need not be the run's. */
    if (t->branches) t->options.resume = "";
    YD__TRY(yd__checkpoint_build_model(t->checkpoint, 0, 0, &t->model, err));
    /* The run saved the size that it used, which a repeated command must be compared with. */
    t->options.imgsz = yd__inputs_image_size(t->model->grid_size, t->options.imgsz, true, NULL);
    YD__TRY(yd__options_restore(&t->options, &t->hyp, t->checkpoint->opt, source, log, err));
    yd__options_keep_texts(&t->options, &t->arena); /* they outlive the checkpoint */
    if (t->arena.failed) return YD__FAIL_MEMORY(err);
    t->options.imgsz = yd__inputs_image_size(t->model->grid_size, t->options.imgsz, true, log);
    YD__TRY(yd__resume_read_state(t, err));
    YD__TRY(yd__inputs_agree_on_settings(t->session, &t->options, &t->hyp, err));
    if (!t->saved.is_stand_in) yd__trainer_check_settings_files(t);
    if (t->branches) yd__resume_branch(t, &launch);

    const int begun = state->next_epoch + (state->next_batch > 0);
    if (t->options.epochs < begun)
        return YD__FAIL(err, YD_ERR_RESUME, "--epochs is %d, but %s has begun %d",
                        t->options.epochs, source, begun);
    t->had_finished = state->finished && yd__trainer_is_done(t);
    yd__resume_follow_data(t);
    return YD_OK;
}

static yd__saved_data yd__resume_saved_data(const yd__trainer *t)
{
    const yd__saved_data saved = {t->checkpoint->source, t->model->class_count,
                                  t->checkpoint->names, t->state.dataset};
    return saved;
}

yd_status yd__trainer_check_classes(yd__trainer *t, yd_error *err)
{
    const yd__saved_data saved = yd__resume_saved_data(t);
    return yd__data_check_classes(&saved, &t->config, &t->options, t->session->log, err);
}

/* Other training images make other batches, so the epoch's samples start anew. */
static void yd__resume_restart_epoch(yd__trainer *t)
{
    yd__train_state *state = &t->state;
    const yd__train_stream stream = yd__inputs_stream(t->session, t->model, &t->options);
    const int batches = yd__stream_batches(&stream, t->train_set->image_count);
    state->next_batch = state->loss_batches = 0;
    memset(state->loss_sums, 0, sizeof state->loss_sums);
    state->last_step = (int64_t)state->next_epoch * batches - 1;
}

yd_status yd__trainer_accept_dataset(yd__trainer *t, yd_error *err)
{
    const yd__saved_data saved = yd__resume_saved_data(t);
    const yd__data_fingerprint *was = &saved.fingerprint;
    const yd__data_fingerprint now = yd__data_fingerprint_of(t->train_set, t->val_set);
    YD__TRY(yd__data_check_files(&saved, &now, &t->options, t->session->log, err));
    t->state.dataset = now;
    for (int id = 0; id < saved.class_count; id++)
        t->has_unsaved_state |= strcmp(saved.names[id], t->config.names[id]) != 0;
    if (was->hash == 0 || was->hash == now.hash || t->had_finished) return YD_OK;

    bool differs[YD__COUNT(now.splits)];
    for (int split = 0; split < YD__COUNT(now.splits); split++)
        differs[split] = memcmp(&was->splits[split], &now.splits[split], sizeof *now.splits) != 0;
    /* A change that neither summary shows may be in either split. */
    if (differs[YD__DATA_TRAIN] || !differs[YD__DATA_VAL]) yd__resume_restart_epoch(t);
    t->has_new_val_set = differs[YD__DATA_VAL] || !differs[YD__DATA_TRAIN];
    t->has_unsaved_state = true;
    return YD_OK;
}
