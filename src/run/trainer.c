/* The training loop. */
#include "run/trainer.h"

#include "base/file.h"
#include "base/progress.h"
#include "base/text.h"
#include "base/thread.h"
#include "eval/report.h"
#include "run/inputs.h"
#include "run/validator.h"

#include <math.h>
#include <string.h>

/* An epoch under way. */
typedef struct yd__epoch {
    yd__progress progress;
    char losses[96];
    int collected; /* batches whose loss has come back */
    int counted;   /* those of them that did not overflow */
} yd__epoch;

static int yd__trainer_images_before(const yd__trainer *t, int batch)
{
    return (int)YD__MIN((int64_t)batch * t->options.batch_size, t->train_set->image_count);
}

static yd__status yd__trainer_collect(yd__trainer *t, yd__epoch *epoch, yd__error *err)
{
    double terms[YD__LOSS_TERMS], *sums = t->state.loss_sums;
    YD__TRY(yd__learner_collect(&t->learner, terms, err));
    yd__loader_release(t->loader);
    const bool finite = yd__loss_is_finite(terms);
    if (!finite && !t->learner.scales_loss)
        return YD__FAIL(err, YD__ERR_NUMERIC,
                        "the loss is not finite in batch %d of epoch %d, so training stops and "
                        "saves nothing more; try a lower lr0",
                        epoch->collected, t->state.next_epoch);
    epoch->collected++;
    if (!finite) return YD__OK;
    for (int term = 0; term < YD__LOSS_TERMS; term++) sums[term] += terms[term];
    int batches = ++epoch->counted;
    yd__format(epoch->losses, sizeof epoch->losses, "box %.4f  obj %.4f  cls %.4f",
               sums[YD__LOSS_BOX] / batches, sums[YD__LOSS_OBJECT] / batches,
               sums[YD__LOSS_CLASS] / batches);
    yd__progress_update(&epoch->progress, yd__trainer_images_before(t, epoch->collected),
                        epoch->losses);
    return YD__OK;
}

static yd__status yd__trainer_queue(yd__trainer *t, yd__result_row *row, yd__error *err)
{
    yd__train_state *state = &t->state;
    const int64_t iteration =
        (int64_t)state->next_epoch * t->schedule.epoch_batches + state->next_batch;
    const yd__schedule_point point = yd__schedule_at(&t->schedule, iteration);
    const bool steps = iteration - state->last_step >= point.accumulate;
    const int images = yd__trainer_images_before(t, state->next_batch + 1) -
                       yd__trainer_images_before(t, state->next_batch);
    const yd__batch *batch = NULL;
    YD__TRY(yd__loader_next(t->loader, &batch, err));
    YD__TRY(yd__learner_queue(&t->learner, batch, images, steps ? &point : NULL, err));
    if (steps) state->last_step = iteration;
    state->next_batch++;
    memcpy(row->rates, point.rates, sizeof row->rates);
    return YD__OK;
}

/* Fills the row's training losses and rates. */
static yd__status yd__trainer_learn_epoch(yd__trainer *t, yd__result_row *row, yd__error *err)
{
    yd__train_state *state = &t->state;
    yd__epoch epoch = YD__ZERO;
    char text[64];
    yd__format(text, sizeof text, "training epoch %d", state->next_epoch);
    yd__group_set_phase(t->session->group, text);
    yd__format(text, sizeof text, "epoch %d/%d", state->next_epoch, t->options.epochs - 1);
    yd__progress_start(&epoch.progress, t->session->log, text, 0, t->train_set->image_count);

    while (state->next_batch < t->schedule.epoch_batches) {
        YD__TRY(yd__session_check_stop(t->session, err));
        YD__TRY(yd__trainer_queue(t, row, err));
        while (yd__learner_should_collect(&t->learner))
            YD__TRY(yd__trainer_collect(t, &epoch, err));
    }
    while (epoch.collected < state->next_batch) YD__TRY(yd__trainer_collect(t, &epoch, err));
    yd__learner_end_epoch(&t->learner);
    yd__progress_finish(&epoch.progress, epoch.losses);

    if (epoch.counted < epoch.collected)
        YD__WARN(t->session->log,
                 "%d of %d batches overflowed in fp16, and were neither learnt from nor counted in "
                 "the losses; --precision bf16 and fp32 have a wider range",
                 epoch.collected - epoch.counted, epoch.collected);
    for (int term = 0; epoch.counted > 0 && term < YD__LOSS_TERMS; term++) {
        row->train_loss[term] = state->loss_sums[term] / epoch.counted;
        state->loss_sums[term] = 0;
    }
    state->next_batch = 0;
    return YD__OK;
}

/* Fills the row's metrics and validation losses, and prints the table. */
static yd__status yd__trainer_validate(yd__trainer *t, float *values, bool per_class,
                                       yd__result_row *row, yd__error *err)
{
    yd__validation_settings settings = YD__ZERO;
    settings.dataset = t->val_set;
    settings.cache = t->val_cache;
    settings.image_size = t->options.imgsz;
    settings.batch_size = YD__VALIDATION_BATCH_FACTOR * t->options.batch_size;
    settings.nms.score_threshold = 0.001f;
    settings.nms.iou_threshold = 0.6;
    settings.nms.max_detections = 300;
    settings.nms.single_class = t->options.single_cls;
    settings.loss = &t->learner.loss;
    yd__validation result;
    YD__TRY(yd__validate(t->session, t->model, t->learner.net, values, &settings, &result, err));
    yd__report_table(t->session->log, &result.metrics, t->config.names, per_class);
    row->precision = result.metrics.all.precision;
    row->recall = result.metrics.all.recall;
    row->map50 = result.metrics.all.map50;
    row->map50_95 = result.metrics.all.map50_95;
    memcpy(row->val_loss, result.loss, sizeof row->val_loss);
    yd__metrics_free(&result.metrics);
    return YD__OK;
}

/* The last epoch, and one after which early stopping may end the run, are validated and saved
 * whatever --noval and --nosave say. */
static bool yd__trainer_may_end_now(const yd__trainer *t)
{
    const int epoch = t->state.next_epoch, patience = t->options.patience;
    return epoch + 1 == t->options.epochs ||
           (epoch > 0 && patience > 0 && yd__trainer_idle_epochs(t) + 1 >= patience);
}

static yd__status yd__trainer_run_epoch(yd__trainer *t, yd__error *err)
{
    yd__train_state *state = &t->state;
    const int epoch = state->next_epoch;
    const bool may_end = yd__trainer_may_end_now(t);
    void *rows = yd__grow(t->rows, &t->row_capacity, (size_t)epoch + 1, sizeof *t->rows);
    if (!rows) return YD__FAIL_MEMORY(err);
    t->rows = (yd__result_row *)rows;

    yd__result_row row = YD__ZERO;
    if (epoch > 0)
        row = t->rows[epoch - 1]; /* an epoch that is not validated repeats the metrics */
    YD__TRY(yd__trainer_learn_epoch(t, &row, err));
    if (!t->options.noval || may_end)
        YD__TRY(yd__trainer_validate(t, t->learner.ema, false, &row, err));
    t->rows[state->next_epoch++] = row;

    const double fitness = yd__fitness(row.map50, row.map50_95);
    state->best_fitness = fmax(state->best_fitness, fitness);
    if (fitness > state->stopping_fitness) {
        state->stopping_fitness = fitness;
        state->stopping_epoch = epoch;
    }
    yd__group_set_phase(t->session->group, "saving");
    YD__TRY(yd__trainer_write_results(t, err));
    if (t->options.nosave && !may_end) return YD__OK;
    return yd__trainer_write_weights(t, fitness == state->best_fitness, err);
}

/* Validates the file as its users will load it, rounded to half precision. */
static yd__status yd__trainer_validate_best(yd__trainer *t, yd__error *err)
{
    const yd__session *session = t->session;
    const char *path =
        t->folder ? yd__path_join(&t->arena, t->folder, "weights/best.pt") : "best.pt";
    if (!path) return YD__FAIL_MEMORY(err);
    /* There is none when last.pt was resumed alone and no later epoch was better. */
    double exists = t->folder && yd__is_file(path);
    YD__TRY(yd__group_sum_doubles(session->group, &exists, 1, err));
    if (exists == 0) return YD__OK;

    YD__INFO(session->log, "Validating %s", path);
    yd__checkpoint *best = NULL;
    float *values = NULL;
    yd__result_row row = YD__ZERO;
    YD__TRY(yd__inputs_checkpoint(session, path, &best, err));
    yd__status status = yd__inputs_inference_values(session->device, best, t->model, &values, err);
    yd__checkpoint_close(best);
    if (status == YD__OK) status = yd__trainer_validate(t, values, true, &row, err);
    session->device->ops->free(session->device, values);
    return status;
}

static yd__status yd__trainer_explain_stop(yd__trainer *t, yd__error *err)
{
    const char *last = t->folder ? yd__path_join(&t->arena, t->folder, "weights/last.pt") : NULL;
    if (last && yd__is_file(last))
        return YD__FAIL(err, YD__ERR_INTERRUPTED, "interrupted; to continue: train --resume %s",
                        last);
    return YD__FAIL(err, YD__ERR_INTERRUPTED, "interrupted before the first checkpoint");
}

yd__status yd__trainer_fit(yd__trainer *t, yd__error *err)
{
    const yd__log *log = t->session->log;
    const int first_epoch = t->state.next_epoch;
    const double started = yd__seconds();
    if (t->had_finished) return YD__OK;
    if (t->folder)
        YD__INFO(log, "Training at %d pixels in batches of %d, into %s", t->options.imgsz,
                 t->options.batch_size, t->folder);
    while (!yd__trainer_is_done(t)) {
        yd__status status = yd__trainer_run_epoch(t, err);
        if (status == YD__ERR_INTERRUPTED) return yd__trainer_explain_stop(t, err);
        if (status != YD__OK) return status;
    }
    yd__loader_close(t->loader);
    t->loader = NULL;

    if (t->state.next_epoch < t->options.epochs)
        YD__INFO(log, "Stopping early: epoch %d has stayed the best for %d epochs (--patience)",
                 t->state.stopping_epoch, yd__trainer_idle_epochs(t));
    int epochs = t->state.next_epoch - first_epoch;
    YD__INFO(log, "%d epoch%s completed in %.1f minutes", epochs, epochs == 1 ? "" : "s",
             (yd__seconds() - started) / 60);
    YD__TRY(yd__trainer_validate_best(t, err));
    if (t->folder) YD__INFO(log, "Results saved to %s", t->folder);
    return YD__OK;
}
