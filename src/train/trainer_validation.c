/* The validations of a training run: after each epoch, and of best.pt at the end. */
#include "train/trainer.h"

#include "base/file.h"
#include "train/checkpoint/run_folder.h"
#include "train/inputs.h"
#include "train/val/report.h"
#include "train/val/val_outputs.h"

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
static yd_status yd__trainer_validate(const yd__trainer *t, float *values,
                                      const yd__validation_settings *settings, bool per_class,
                                      yd__validation *result, yd_error *err)
{
    const yd__ensemble_member member = {t->model, t->learner.net, values};
    const yd__ensemble ensemble = {&member, 1, false};
    YD__TRY(yd__validate(t->session, &ensemble, settings, result, err));
    yd__report_table(t->session->log, &result->metrics, t->config.names, per_class);
    return YD_OK;
}

/* With no outputs to write, only an image fails in these two ways, and does so on all ranks. */
static yd_status yd__trainer_validate_ema(yd__trainer *t, const yd__validation_settings *settings,
                                          yd__validation *result, yd_error *err)
{
    const yd_status status = yd__trainer_validate(t, t->learner.ema, settings, false, result, err);
    t->has_lost_image = status == YD_ERR_INPUT || status == YD_ERR_IO;
    return status;
}

yd_status yd__trainer_validate_epoch(yd__trainer *t, yd__result_row *row, yd_error *err)
{
    yd__validation_settings settings = yd__trainer_validation_settings(t);
    settings.loss = &t->learner.loss;
    yd__validation result;
    YD__TRY(yd__trainer_validate_ema(t, &settings, &result, err));
    row->precision = result.metrics.all.precision;
    row->recall = result.metrics.all.recall;
    row->map50 = result.metrics.all.map50;
    row->map50_95 = result.metrics.all.map50_95;
    memcpy(row->val_loss, result.loss, sizeof row->val_loss);
    if (t->class_maps) yd__trainer_keep_class_maps(t, &result.metrics);
    yd__metrics_free(&result.metrics);
    return YD_OK;
}

yd_status yd__trainer_validate_now(yd__trainer *t, yd__scores *scores, yd_error *err)
{
    const yd__validation_settings settings = yd__trainer_validation_settings(t);
    yd__validation result;
    t->learner.loaded = false;
    YD__TRY(yd__trainer_validate_ema(t, &settings, &result, err));
    *scores = result.metrics.all;
    yd__metrics_free(&result.metrics);
    return YD_OK;
}

/* Validates best.pt as its users will load it, rounded to half precision. There is none, and
 * *fitness is -1, when last.pt was resumed alone and no later epoch was better. */
static yd_status yd__trainer_validate_file(yd__trainer *t, const yd__validation_settings *settings,
                                           double *fitness, yd_error *err)
{
    const yd__session *session = t->session;
    const char *path = t->folder ? yd__path_join(&t->arena, t->folder, YD__BEST_PT) : "best.pt";
    if (!path) return YD__FAIL_MEMORY(err);
    int64_t exists = yd__trainer_leads(t) && yd__is_file(path);
    *fitness = -1;
    YD__TRY(yd__group_max(session->group, &exists, 1, err));
    if (!exists) return YD_OK;

    YD__INFO(session->log, "Validating %s", path);
    yd__checkpoint *best = NULL;
    float *values = NULL;
    yd__validation result = YD__ZERO;
    YD__TRY(yd__inputs_checkpoint(session, path, &best, err));
    yd_status status = yd__inputs_inference_values(session->device, best, t->model, &values, err);
    yd__checkpoint_close(best);
    if (status == YD_OK) status = yd__trainer_validate(t, values, settings, true, &result, err);
    *fitness = yd__fitness(result.metrics.all.map50, result.metrics.all.map50_95);
    yd__metrics_free(&result.metrics);
    session->device->ops->free(session->device, values);
    return status;
}

typedef struct yd__final_validation {
    yd__trainer *trainer;
    yd__validation_settings settings;
} yd__final_validation;

/* The folder may have been moved while it validated. */
static yd_status yd__trainer_find_output_folder(void *user, yd_error *err)
{
    yd__final_validation *validation = (yd__final_validation *)user;
    YD__TRY(yd__trainer_follow_folder(validation->trainer, err));
    validation->settings.outputs.folder = validation->trainer->folder;
    return YD_OK;
}

yd_status yd__trainer_validate_best(yd__trainer *t, yd_error *err)
{
    /* Rank 0 says for all what is COCO, since another machine may keep the dataset under another
     * name. */
    int64_t is_coco = yd__trainer_leads(t) && yd__is_coco(&t->config);
    YD__TRY(yd__group_max(t->session->group, &is_coco, 1, err));
    yd__final_validation validation = {t, yd__trainer_validation_settings(t)};
    yd__validation_settings *settings = &validation.settings;
    if (is_coco) settings->nms.iou_threshold = 0.65;
    settings->outputs.plots = !t->options.noplots;
    settings->outputs.json = settings->outputs.coco_ids = is_coco != 0;
    settings->outputs.names = t->config.names;
    settings->outputs.weights = "";
    settings->before_writing = yd__trainer_find_output_folder;
    settings->user = &validation;

    double fitness = 0;
    YD__TRY(yd__trainer_validate_file(t, settings, &fitness, err));
    if (fitness < 0)
        YD__INFO(t->session->log,
                 "There is no best.pt: no epoch since resuming was better than the run's best");
    return YD_OK;
}

yd_status yd__trainer_rescore_best(yd__trainer *t, yd_error *err)
{
    const yd__validation_settings settings = yd__trainer_validation_settings(t);
    YD__TRY(yd__trainer_validate_file(t, &settings, &t->state.stopping_fitness, err));
    t->state.best_fitness = fmax(t->state.stopping_fitness, 0);
    return YD_OK;
}
