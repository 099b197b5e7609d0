/* The training loop. */
#include "train/trainer.h"

#include "base/clock.h"
#include "base/text.h"
#include "dist/collectives.h"

#include <math.h>
#include <string.h>

/* What any one rank can have all do. */
enum { YD__VOTE_STOP_SIGNAL, YD__VOTE_HOPELESS, YD__VOTE_SAVE, YD__VOTE_LOST_IMAGE, YD__VOTES };

static int yd__trainer_images_before(const yd__trainer *t, int batch)
{
    return (int)YD__MIN((int64_t)batch * t->options.batch_size, t->train_set->image_count);
}

double yd__trainer_mean_loss(const yd__trainer *t, int term)
{
    return t->state.loss_batches > 0 ? t->state.loss_sums[term] / t->state.loss_batches
                                     : (double)NAN;
}

static void yd__trainer_show_losses(yd__trainer *t)
{
    yd__epoch *epoch = &t->epoch;
    yd__format(epoch->losses, sizeof epoch->losses, "box %.4f  obj %.4f  cls %.4f",
               yd__trainer_mean_loss(t, YD__LOSS_BOX), yd__trainer_mean_loss(t, YD__LOSS_OBJECT),
               yd__trainer_mean_loss(t, YD__LOSS_CLASS));
}

static void yd__trainer_remember_step(yd__trainer *t)
{
    t->epoch.step_batch = t->epoch.collected;
    t->epoch.step_loss_batches = t->state.loss_batches;
    memcpy(t->epoch.step_loss_sums, t->state.loss_sums, sizeof t->state.loss_sums);
}

static yd_status yd__trainer_collect(yd__trainer *t, yd_error *err)
{
    yd__epoch *epoch = &t->epoch;
    double terms[YD__LOSS_TERMS];
    YD__TRY(yd__learner_collect(&t->learner, terms, err));
    yd__loader_release(t->loader);
    epoch->collected++;
    if (yd__loss_is_finite(terms)) {
        for (int term = 0; term < YD__LOSS_TERMS; term++) t->state.loss_sums[term] += terms[term];
        t->state.loss_batches++;
    }
    const int in_flight = t->state.next_batch - epoch->collected;
    if (t->state.last_step == yd__trainer_iteration(t) - 1 - in_flight)
        yd__trainer_remember_step(t);
    yd__trainer_show_losses(t);
    yd__progress_update(&epoch->progress, yd__trainer_images_before(t, epoch->collected),
                        epoch->losses);
    if (t->observer.on_batch) t->observer.on_batch(t->observer.user);
    return YD_OK;
}

yd_status yd__trainer_collect_all(yd__trainer *t, yd_error *err)
{
    while (t->epoch.is_open && t->epoch.collected < t->state.next_batch)
        YD__TRY(yd__trainer_collect(t, err));
    return YD_OK;
}

static yd_status yd__trainer_queue(yd__trainer *t, const yd__batch *batch, yd_error *err)
{
    yd__train_state *state = &t->state;
    const int64_t iteration = yd__trainer_iteration(t);
    const yd__schedule_point point = yd__schedule_at(&t->schedule, iteration);
    const bool steps = iteration - state->last_step >= point.accumulate;
    const int images = yd__stream_images(&t->stream, t->train_set->image_count, state->next_batch);
    YD__TRY(yd__trainer_draw_batch(t, batch, err));
    YD__TRY(yd__learner_queue(&t->learner, batch, images, steps ? &point : NULL, err));
    if (steps) state->last_step = iteration;
    state->next_batch++;
    t->has_unsaved_state = true;
    return YD_OK;
}

static bool yd__trainer_has_just_stepped(const yd__trainer *t)
{
    return t->state.next_batch > 0 && t->state.last_step == yd__trainer_iteration(t) - 1;
}

static bool yd__trainer_save_is_due(const yd__trainer *t)
{
    const yd__options *options = &t->options;
    if (!t->folder || !t->has_unsaved_state || options->nosave) return false;
    if (options->save_minutes > 0 && yd__seconds() - t->saved_at >= 60 * options->save_minutes)
        return true;
    return options->save_steps > 0 && yd__trainer_has_just_stepped(t) &&
           t->learner.ema_updates % options->save_steps == 0;
}

static yd_status yd__trainer_load(yd__trainer *t, const yd__batch **batch, yd_error *err)
{
    const double asked = yd__seconds();
    const yd_status status = yd__loader_next(t->loader, batch, err);
    t->time.data += yd__seconds() - asked;
    return status;
}

/* Some rank has no next batch. All go back to the last step, from which a resumed run is exact. */
static yd_status yd__trainer_roll_back(yd__trainer *t, yd_status loaded, yd_error *err)
{
    yd_error cause = YD__ZERO;
    if (loaded != YD_OK) cause = *err;
    YD__TRY(yd__trainer_collect_all(t, err));
    yd__learner_roll_back(&t->learner, t->state.next_batch - t->epoch.step_batch);
    t->state.next_batch = t->epoch.collected = t->epoch.step_batch;
    t->state.loss_batches = t->epoch.step_loss_batches;
    memcpy(t->state.loss_sums, t->epoch.step_loss_sums, sizeof t->state.loss_sums);
    const yd_status status = yd__first_failure(t->session->group, loaded, &cause);
    t->has_lost_image = status != YD_ERR_PEER;
    *err = cause;
    return status;
}

/* Takes the next batch, unless `batch` is NULL, and finds out whether all ranks have theirs. Where
 * no gradient is pending they hold the same state, and also decide whether to save it and whether
 * to stop. Stopping is left to yd__trainer_wind_up, as an error. */
static yd_status yd__trainer_pause(yd__trainer *t, const yd__batch **batch, yd_error *err)
{
    const yd__session *session = t->session;
    const bool may_save = t->state.next_batch == 0 || !batch || yd__trainer_has_just_stepped(t);
    if (yd__saver_is_done(&t->saver)) YD__TRY(yd__trainer_await_save(t, err));
    const bool will_stop = may_save && yd__group_stop_signal(session->group);
    const yd_status loaded = batch && !will_stop ? yd__trainer_load(t, batch, err) : YD_OK;

    int64_t votes[YD__VOTES];
    votes[YD__VOTE_STOP_SIGNAL] = may_save ? yd__group_stop_signal(session->group) : 0;
    votes[YD__VOTE_HOPELESS] = may_save && t->learner.is_hopeless;
    votes[YD__VOTE_SAVE] = may_save && yd__trainer_save_is_due(t);
    votes[YD__VOTE_LOST_IMAGE] = loaded != YD_OK;
    YD__TRY(yd__group_max(session->group, votes, YD__VOTES, err));
    const bool stops = votes[YD__VOTE_STOP_SIGNAL] || votes[YD__VOTE_HOPELESS];
    if (!stops && votes[YD__VOTE_LOST_IMAGE]) return yd__trainer_roll_back(t, loaded, err);
    if (!stops && !votes[YD__VOTE_SAVE]) return YD_OK;

    YD__TRY(yd__trainer_collect_all(t, err));
    t->learner.is_hopeless = votes[YD__VOTE_HOPELESS] != 0;
    if (votes[YD__VOTE_STOP_SIGNAL])
        yd__stop_signal_set(session->stop_signal, (int)votes[YD__VOTE_STOP_SIGNAL]);
    if (stops) return YD__FAIL(err, YD_STOPPED, "interrupted");
    const yd__save_files files = {false, false, true};
    YD__TRY(yd__trainer_save(t, files, err));
    yd__group_set_phase(session->group, t->epoch.name);
    return YD_OK;
}

static void yd__trainer_warn_of_skips(const yd__trainer *t, int64_t skipped_steps)
{
    const int batches = t->schedule.epoch_batches, bad = batches - t->state.loss_batches;
    const yd__log *log = t->session->log;
    if (bad > 0 && t->learner.scales_loss)
        YD__WARN(log,
                 "%d of %d batches overflowed in fp16, and were neither learnt from nor counted in "
                 "the losses; --precision bf16 and fp32 have a wider range",
                 bad, batches);
    else if (bad > 0)
        YD__WARN(
            log,
            "the loss of %d of %d batches was not finite, so they were neither learnt from nor "
            "counted in the losses; try a lower lr0",
            bad, batches);
    else if (skipped_steps > 0 && !t->learner.scales_loss) /* fp16 skips some to find its scale */
        YD__WARN(log, "%lld %s skipped, for a gradient that was not finite",
                 (long long)skipped_steps, skipped_steps == 1 ? "step was" : "steps were");
}

static yd_status yd__trainer_open_epoch(yd__trainer *t, yd_error *err)
{
    const yd__train_state *state = &t->state;
    yd__epoch *epoch = &t->epoch;
    char label[48];
    void *rows =
        yd__grow(t->rows, &t->row_capacity, (size_t)state->next_epoch + 1, sizeof *t->rows);
    if (!rows) return YD__FAIL_MEMORY(err);
    t->rows = (yd__result_row *)rows;
    memset(&t->time, 0, sizeof t->time);

    yd__format(epoch->name, sizeof epoch->name, "training epoch %d", state->next_epoch);
    yd__format(label, sizeof label, "epoch %d/%d", state->next_epoch, t->options.epochs - 1);
    epoch->is_open = true;
    epoch->collected = state->next_batch;
    epoch->skipped_before = t->learner.skipped_steps;
    yd__trainer_remember_step(t);
    yd__progress_start(&epoch->progress, t->session->log, label,
                       yd__trainer_images_before(t, state->next_batch),
                       yd__trainer_images_before(t, t->schedule.epoch_batches));
    return YD_OK;
}

static bool yd__trainer_has_batches_left(const yd__trainer *t)
{
    return t->state.next_batch < t->schedule.epoch_batches;
}

/* Up to the next optimiser step, or to the end of the epoch's training. */
static yd_status yd__trainer_learn(yd__trainer *t, yd_error *err)
{
    for (bool has_stepped = false; !has_stepped && yd__trainer_has_batches_left(t);) {
        const yd__batch *batch = NULL;
        YD__TRY(yd__trainer_pause(t, &batch, err));
        YD__TRY(yd__trainer_queue(t, batch, err));
        while (yd__learner_should_collect(&t->learner)) YD__TRY(yd__trainer_collect(t, err));
        has_stepped = yd__trainer_has_just_stepped(t);
    }
    if (yd__trainer_has_batches_left(t)) return YD_OK;
    YD__TRY(yd__trainer_collect_all(t, err));
    yd__learner_end_epoch(&t->learner);
    yd__trainer_show_losses(t);
    yd__progress_finish(&t->epoch.progress, t->epoch.losses);
    yd__trainer_warn_of_skips(t, t->learner.skipped_steps - t->epoch.skipped_before);
    return yd__trainer_pause(t, NULL, err);
}

/* What is not spent on data, the other ranks or saving counts as compute. */
static yd_status yd__trainer_learn_timed(yd__trainer *t, yd_error *err)
{
    yd__group *group = t->session->group;
    const double started = yd__seconds(), talked_before = yd__group_seconds(group);
    const double waited_before = t->time.data + t->time.saving;
    yd__group_set_phase(group, t->epoch.name);
    YD__TRY(yd__trainer_learn(t, err));
    const double talked = yd__group_seconds(group) - talked_before;
    const double waited = t->time.data + t->time.saving - waited_before;
    t->time.communication += talked;
    t->time.compute += yd__seconds() - started - talked - waited;
    return YD_OK;
}

/* The last epoch, and one after which early stopping may end the run, are validated and saved
 * whatever --noval and --nosave say. */
static bool yd__trainer_may_end_now(const yd__trainer *t)
{
    const int epoch = t->state.next_epoch, patience = t->options.patience;
    return epoch + 1 == t->options.epochs ||
           (epoch > 0 && patience > 0 && yd__trainer_idle_epochs(t) + 1 >= patience);
}

/* Moves the cursor to the next epoch, and returns whether this one is the best so far. */
static bool yd__trainer_record_epoch(yd__trainer *t, const yd__result_row *row)
{
    yd__train_state *state = &t->state;
    const double fitness = yd__fitness(row->map50, row->map50_95);
    state->best_fitness = fmax(state->best_fitness, fitness);
    if (fitness > state->stopping_fitness) {
        state->stopping_fitness = fitness;
        state->stopping_epoch = state->next_epoch;
    }
    t->rows[state->next_epoch++] = *row;
    state->next_batch = state->loss_batches = 0;
    memset(state->loss_sums, 0, sizeof state->loss_sums);
    t->epoch.is_open = false;
    t->has_unsaved_state = true;
    return fitness == state->best_fitness;
}

static yd_status yd__trainer_close_epoch(yd__trainer *t, yd_error *err)
{
    const int epoch = t->state.next_epoch, period = t->options.save_period;
    const bool may_end = yd__trainer_may_end_now(t), saves = !t->options.nosave || may_end;
    yd__result_row row = YD__ZERO;
    if (epoch > 0)
        row = t->rows[epoch - 1]; /* an epoch that is not validated repeats the metrics */
    for (int term = 0; term < YD__LOSS_TERMS; term++)
        row.train_loss[term] = yd__trainer_mean_loss(t, term);
    const yd__schedule_point last = yd__schedule_at(&t->schedule, yd__trainer_iteration(t) - 1);
    memcpy(row.rates, last.rates, sizeof row.rates);
    const double learnt = yd__seconds();
    if (!t->options.noval || may_end) YD__TRY(yd__trainer_validate_epoch(t, &row, err));
    t->time.validation = yd__seconds() - learnt;

    const bool is_best = yd__trainer_record_epoch(t, &row);
    const yd__save_files files = {saves && is_best, saves && period > 0 && epoch % period == 0,
                                  saves};
    YD__TRY(yd__trainer_save(t, files, err));
    if (t->class_maps && !yd__trainer_is_done(t)) YD__TRY(yd__trainer_open_loader(t, err));
    YD__TRY(yd__epoch_time_report(t->session->group, &t->time, t->session->log, err));
    if (!t->observer.on_epoch) return YD_OK;
    YD__TRY(yd__trainer_await_save(t, err));
    t->observer.on_epoch(t->observer.user);
    return YD_OK;
}

static yd_status yd__trainer_begin(yd__trainer *t, yd_error *err)
{
    t->has_begun = true;
    t->first_epoch = t->state.next_epoch;
    t->began_at = t->saved_at = yd__seconds();
    if (t->folder)
        YD__INFO(t->session->log, "Training at %d pixels in batches of %d, into %s",
                 t->options.imgsz, t->options.batch_size, t->folder);
    return yd__trainer_draw_labels(t, err);
}

static yd_status yd__trainer_finish(yd__trainer *t, yd_error *err)
{
    const yd__log *log = t->session->log;
    yd__loader_close(t->loader);
    t->loader = NULL;

    if (t->state.next_epoch < t->options.epochs)
        YD__INFO(log, "Stopping early: epoch %d has stayed the best for %d epochs (--patience)",
                 t->state.stopping_epoch, yd__trainer_idle_epochs(t));
    int epochs = t->state.next_epoch - t->first_epoch;
    YD__INFO(log, "%d epoch%s completed in %.1f minutes", epochs, yd__plural(epochs),
             (yd__seconds() - t->began_at) / 60);
    YD__TRY(yd__trainer_save_now(t, err));
    YD__TRY(yd__trainer_validate_best(t, err));
    YD__TRY(yd__trainer_draw_results(t, err));
    t->state.finished = t->has_unsaved_state = true;
    YD__TRY(yd__trainer_save_now(t, err));
    if (t->folder && !t->is_trial) YD__INFO(log, "Results saved to %s", t->folder);
    return YD_OK;
}

static yd_status yd__trainer_advance(yd__trainer *t, yd_error *err)
{
    if (!t->has_begun) YD__TRY(yd__trainer_begin(t, err));
    if (!yd__trainer_is_done(t)) {
        if (!t->epoch.is_open) YD__TRY(yd__trainer_open_epoch(t, err));
        YD__TRY(yd__trainer_learn_timed(t, err));
        if (!yd__trainer_has_batches_left(t)) YD__TRY(yd__trainer_close_epoch(t, err));
    }
    return yd__trainer_is_done(t) ? yd__trainer_finish(t, err) : YD_OK;
}

yd_status yd__trainer_step(yd__trainer *t, yd_error *err)
{
    return t->state.finished ? YD_OK : yd__trainer_wind_up(t, yd__trainer_advance(t, err), err);
}

yd_status yd__trainer_fit(yd__trainer *t, yd_error *err)
{
    while (!t->state.finished) YD__TRY(yd__trainer_step(t, err));
    return YD_OK;
}
