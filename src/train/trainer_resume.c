/* Taking up a saved run: rank 0 reads it, and all ranks restore its settings and its state. */
#include "train/trainer.h"

#include "base/file.h"
#include "base/text.h"
#include "data/held.h"
#include "run/inputs.h"
#include "run/run_folder.h"
#include "train/saved_run.h"

#include <string.h>

/* Leaves t->checkpoint NULL on all ranks if rank 0 has none. */
static yd__status yd__resume_share(yd__trainer *t, yd__error *err)
{
    yd__group *group = t->session->group;
    yd__buffer name = YD__ZERO, bytes = YD__ZERO;
    if (t->checkpoint) yd__buffer_format(&name, "%s", t->checkpoint->source);
    yd__status status = yd__group_broadcast(group, &name, err);
    if (status == YD__OK && name.size > 0)
        status = yd__group_broadcast(group, t->checkpoint ? &t->checkpoint->bytes : &bytes, err);
    if (status == YD__OK && name.size > 0 && !t->checkpoint)
        status = yd__checkpoint_parse(&bytes, name.data, &t->checkpoint, err);
    yd__buffer_free(&name);
    yd__buffer_free(&bytes);
    return status;
}

yd__status yd__trainer_find_saved_run(yd__trainer *t, yd__error *err)
{
    const yd__session *session = t->session;
    YD__TRY(yd__group_agree(session->group, t->options.resume != NULL, "use of --resume", err));
    if (yd__group_rank(session->group) == 0) {
        yd__saved_run run;
        const yd__status status = yd__saved_run_open(&t->options, yd__session_notebook(session),
                                                     session->log, &t->arena, &t->lock, &run, err);
        t->checkpoint = run.checkpoint;
        t->folder = run.folder;
        t->has_unsaved_state = run.is_stand_in;
        YD__TRY(status);
    }
    return yd__resume_share(t, err);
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

static yd__status yd__resume_read_state(yd__trainer *t, yd__error *err)
{
    yd__train_state *state = &t->state;
    YD__TRY(yd__checkpoint_read_state(t->checkpoint, t->model, state, err));
    if (state->result_count != state->next_epoch || state->loss_batches > state->next_batch ||
        state->optimizer != t->options.optimizer)
        return YD__FAIL(err, YD__ERR_RESUME, "%s is damaged: its state and its settings disagree",
                        t->checkpoint->source);
    const size_t rows = (size_t)state->result_count;
    t->rows = (yd__result_row *)yd__grow(NULL, &t->row_capacity, rows, sizeof *t->rows);
    if (!t->rows) return YD__FAIL_MEMORY(err);
    if (rows > 0) memcpy(t->rows, state->results, rows * sizeof *t->rows);
    return YD__OK;
}

static void yd__resume_announce(const yd__trainer *t)
{
    const yd__session *session = t->session;
    const yd__train_state *state = &t->state;
    const int ranks = yd__group_size(session->group);
    const char *source = t->checkpoint->source, *name = yd__path_name(source);
    char batches[48] = "";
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
    if (yd__starts_with(name, "epoch"))
        YD__WARN(
            session->log,
            "the run goes back to %s: its later results and weights are replaced as it goes on",
            name);
}

yd__status yd__trainer_restore(yd__trainer *t, yd__error *err)
{
    const yd__log *log = t->session->log;
    const char *source = t->checkpoint->source;
    const yd__train_state *state = &t->state;
    YD__TRY(yd__checkpoint_check_resumable(t->checkpoint, err));
    YD__TRY(yd__checkpoint_build_model(t->checkpoint, 0, 0, &t->model, err));
    /* The run saved the size that it used, which a repeated command must be compared with. */
    t->options.imgsz = yd__inputs_image_size(t->model->grid_size, t->options.imgsz, true, NULL);
    YD__TRY(yd__options_restore(&t->options, &t->hyp, t->checkpoint->opt, source, log, err));
    yd__options_keep_texts(&t->options, &t->arena); /* they outlive the checkpoint */
    if (t->arena.failed) return YD__FAIL_MEMORY(err);
    t->options.imgsz = yd__inputs_image_size(t->model->grid_size, t->options.imgsz, true, log);
    YD__TRY(yd__resume_read_state(t, err));
    YD__TRY(yd__inputs_agree_on_settings(t->session, &t->options, &t->hyp, err));
    if (!t->has_unsaved_state) yd__trainer_check_settings_files(t);

    const int begun = state->next_epoch + (state->next_batch > 0);
    if (t->options.epochs < begun)
        return YD__FAIL(err, YD__ERR_RESUME, "--epochs is %d, but %s has begun %d",
                        t->options.epochs, source, begun);
    t->had_finished = state->finished && yd__trainer_is_done(t);
    if (t->had_finished) {
        YD__INFO(log, "%s is finished, after %d epoch%s; to train it further, add a larger %s",
                 source, state->next_epoch, yd__plural(state->next_epoch),
                 state->next_epoch < t->options.epochs ? "--patience" : "--epochs");
        return YD__OK;
    }
    yd__resume_follow_data(t);
    yd__resume_announce(t);
    return YD__OK;
}
