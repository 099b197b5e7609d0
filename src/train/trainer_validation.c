/* The validations of a training run: after each epoch, and of best.pt at the end. */
#include "train/trainer.h"

#include "base/file.h"
#include "eval/report.h"
#include "run/inputs.h"
#include "run/run_folder.h"
#include "run/val_outputs.h"

#include <string.h>

/* A class that validation does not have counts as an average one. */
static void yd__trainer_keep_class_maps(yd__trainer *t, const yd__metrics *metrics)
{
    for (int id = 0; id < metrics->class_count; id++) {
        const yd__scores *scores = &metrics->classes[id];
        t->class_maps[id] = scores->instances > 0 ? scores->map50_95 : metrics->all.map50_95;
    }
}

static yd__validation_settings yd__trainer_validation_settings(const yd__trainer *t)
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
    return settings;
}

/* Prints the table. The caller frees the metrics. */
static yd__status yd__trainer_validate(const yd__trainer *t, float *values,
                                       const yd__validation_settings *settings, bool per_class,
                                       yd__validation *result, yd__error *err)
{
    const yd__ensemble_member member = {t->model, t->learner.net, values};
    const yd__ensemble ensemble = {&member, 1, false};
    YD__TRY(yd__validate(t->session, &ensemble, settings, result, err));
    yd__report_table(t->session->log, &result->metrics, t->config.names, per_class);
    return YD__OK;
}

yd__status yd__trainer_validate_epoch(yd__trainer *t, yd__result_row *row, yd__error *err)
{
    yd__validation_settings settings = yd__trainer_validation_settings(t);
    settings.loss = &t->learner.loss;
    yd__validation result;
    YD__TRY(yd__trainer_validate(t, t->learner.ema, &settings, false, &result, err));
    row->precision = result.metrics.all.precision;
    row->recall = result.metrics.all.recall;
    row->map50 = result.metrics.all.map50;
    row->map50_95 = result.metrics.all.map50_95;
    memcpy(row->val_loss, result.loss, sizeof row->val_loss);
    if (t->class_maps) yd__trainer_keep_class_maps(t, &result.metrics);
    yd__metrics_free(&result.metrics);
    return YD__OK;
}

yd__status yd__trainer_validate_now(yd__trainer *t, yd__scores *scores, yd__error *err)
{
    const yd__validation_settings settings = yd__trainer_validation_settings(t);
    yd__validation result;
    t->learner.loaded = false;
    YD__TRY(yd__trainer_validate(t, t->learner.ema, &settings, false, &result, err));
    *scores = result.metrics.all;
    yd__metrics_free(&result.metrics);
    return YD__OK;
}

/* Validates the file as its users will load it, rounded to half precision. */
yd__status yd__trainer_validate_best(yd__trainer *t, yd__error *err)
{
    const yd__session *session = t->session;
    const char *path = t->folder ? yd__path_join(&t->arena, t->folder, YD__BEST_PT) : "best.pt";
    if (!path) return YD__FAIL_MEMORY(err);
    /* There is none when last.pt was resumed alone and no later epoch was better. Rank 0 says for
     * all what is COCO, since another machine may keep the dataset under another name. */
    int64_t exists = t->folder && yd__is_file(path), is_coco = t->folder && yd__is_coco(&t->config);
    YD__TRY(yd__group_max(session->group, &exists, 1, err));
    YD__TRY(yd__group_max(session->group, &is_coco, 1, err));
    if (!exists) {
        YD__INFO(session->log,
                 "There is no %s: no epoch since resuming was better than the run's best", path);
        return YD__OK;
    }

    yd__validation_settings settings = yd__trainer_validation_settings(t);
    if (is_coco) settings.nms.iou_threshold = 0.65;
    settings.outputs.plots = !t->options.noplots;
    settings.outputs.json = settings.outputs.coco_ids = is_coco != 0;
    settings.outputs.folder = t->folder;
    settings.outputs.names = t->config.names;
    settings.outputs.weights = "";

    YD__INFO(session->log, "Validating %s", path);
    yd__checkpoint *best = NULL;
    float *values = NULL;
    yd__validation result = YD__ZERO;
    YD__TRY(yd__inputs_checkpoint(session, path, &best, err));
    yd__status status = yd__inputs_inference_values(session->device, best, t->model, &values, err);
    yd__checkpoint_close(best);
    if (status == YD__OK) status = yd__trainer_validate(t, values, &settings, true, &result, err);
    yd__metrics_free(&result.metrics);
    session->device->ops->free(session->device, values);
    return status;
}
