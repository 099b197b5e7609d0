/* The validations of a training run: after each epoch, and of best.pt at the end. */
#include "run/trainer.h"

#include "base/file.h"
#include "eval/report.h"
#include "run/inputs.h"
#include "run/run_folder.h"
#include "run/validator.h"

#include <string.h>

/* A class that validation does not have counts as an average one. */
static void yd__trainer_keep_class_maps(yd__trainer *t, const yd__metrics *metrics)
{
    for (int id = 0; id < metrics->class_count; id++) {
        const yd__scores *scores = &metrics->classes[id];
        t->class_maps[id] = scores->instances > 0 ? scores->map50_95 : metrics->all.map50_95;
    }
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
    if (t->class_maps && !per_class) yd__trainer_keep_class_maps(t, &result.metrics);
    yd__metrics_free(&result.metrics);
    return YD__OK;
}

yd__status yd__trainer_validate_epoch(yd__trainer *t, yd__result_row *row, yd__error *err)
{
    return yd__trainer_validate(t, t->learner.ema, false, row, err);
}

/* Validates the file as its users will load it, rounded to half precision. */
yd__status yd__trainer_validate_best(yd__trainer *t, yd__error *err)
{
    const yd__session *session = t->session;
    const char *path = t->folder ? yd__path_join(&t->arena, t->folder, YD__BEST_PT) : "best.pt";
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
