#include "run/val.h"

#include "eval/report.h"
#include "run/inputs.h"
#include "run/run_folder.h"
#include "run/validator.h"

#include <string.h>

/* From this many classes on, their rows take --verbose. */
enum { YD__VAL_MANY_CLASSES = 50 };

typedef struct yd__val {
    const yd__session *session;
    yd__options *options;
    yd__arena arena;
    yd__checkpoint *checkpoint;
    yd__model *model;
    float *values; /* on the device */
    yd__net *net;
    yd__data_config config;
    yd__dataset *dataset;
    yd__validation result;
} yd__val;

static yd__status yd__val_load_model(yd__val *val, yd__error *err)
{
    yd__device *device = val->session->device;
    YD__TRY(yd__inputs_checkpoint(val->session, val->options->weights, &val->checkpoint, err));
    YD__TRY(yd__checkpoint_build_model(val->checkpoint, 0, 0, &val->model, err));
    YD__TRY(yd__net_create(val->model, device, NULL, &val->net, err));
    return yd__inputs_inference_values(device, val->checkpoint, val->model, &val->values, err);
}

static yd__status yd__val_check_classes(const yd__val *val, yd__error *err)
{
    const yd__data_config *config = &val->config;
    if (config->single_class) return YD__OK;
    if (config->class_count != val->model->class_count)
        return YD__FAIL(err, YD__ERR_INPUT,
                        "%s has %d classes but %s has %d; pass the --data that these weights were "
                        "trained on, or --single-cls to ignore classes",
                        val->options->weights, val->model->class_count, config->path,
                        config->class_count);
    for (int id = 0; id < config->class_count; id++) {
        if (strcmp(config->names[id], val->checkpoint->names[id]) == 0) continue;
        YD__WARN(val->session->log,
                 "class %d is '%s' in %s but '%s' in %s; classes are matched by number", id,
                 val->checkpoint->names[id], val->options->weights, config->names[id],
                 config->path);
        break;
    }
    return YD__OK;
}

static yd__data_split yd__val_split(yd__split_option task)
{
    switch (task) {
    case YD__SPLIT_OPTION_TRAIN: return YD__DATA_TRAIN;
    case YD__SPLIT_OPTION_TEST: return YD__DATA_TEST;
    default: return YD__DATA_VAL;
    }
}

static yd__status yd__val_take_inputs(yd__val *val, yd__error *err)
{
    const yd__session *session = val->session;
    yd__options *options = val->options;
    YD__TRY(yd__inputs_agree_on_settings(session, options, NULL, err));
    YD__TRY(yd__data_config_read(options->data, options->single_cls, &val->arena, session->log,
                                 &val->config, err));
    YD__TRY(yd__val_load_model(val, err));
    YD__TRY(yd__val_check_classes(val, err));
    options->imgsz = yd__inputs_image_size(val->model, options->imgsz, false, session->log);
    return yd__inputs_dataset(session, &val->config, yd__val_split(options->task), false,
                              &val->dataset, err);
}

static yd__status yd__val_measure(yd__val *val, yd__error *err)
{
    const yd__options *options = val->options;
    yd__validation_settings settings = YD__ZERO;
    settings.dataset = val->dataset;
    settings.image_size = options->imgsz;
    settings.batch_size = options->batch_size;
    settings.nms.score_threshold = (float)options->conf_thres;
    settings.nms.iou_threshold = options->iou_thres;
    settings.nms.max_detections = options->max_det;
    settings.nms.single_class = options->single_cls;
    if (options->conf_thres > 0.001)
        YD__WARN(val->session->log,
                 "--conf-thres %g cuts the precision-recall curves short, so this mAP cannot be "
                 "compared with one at the usual 0.001",
                 options->conf_thres);
    return yd__validate(val->session, val->model, val->net, val->values, &settings, &val->result,
                        err);
}

/* On rank 0, which always has an image. */
static yd__status yd__val_report(const yd__val *val, const char *folder, yd__error *err)
{
    const yd__log *log = val->session->log;
    const yd__metrics *metrics = &val->result.metrics;
    yd__report_table(log, metrics, val->config.names,
                     val->options->verbose || metrics->class_count < YD__VAL_MANY_CLASSES);

    const yd__validation_time *time = &val->result.time;
    double to_ms = 1e3 / time->images;
    YD__INFO(log, "Speed: %.1f ms loading, %.1f ms inference, %.1f ms NMS per image%s",
             time->loading * to_ms, time->inference * to_ms, time->nms * to_ms,
             yd__group_size(val->session->group) > 1 ? " on each rank" : "");
    YD__TRY(yd__report_write(folder, metrics, val->config.names, err));
    YD__INFO(log, "Results saved to %s", folder);
    return YD__OK;
}

static yd__status yd__val_run(yd__val *val, yd__error *err)
{
    bool leads = yd__group_rank(val->session->group) == 0;
    const char *folder = NULL;
    YD__TRY(yd__val_take_inputs(val, err));
    if (leads) YD__TRY(yd__run_folder_claim(val->options, &val->arena, &folder, err));
    YD__TRY(yd__val_measure(val, err));
    return leads ? yd__val_report(val, folder, err) : YD__OK;
}

yd__status yd__val_command(const yd__session *session, yd__options *options, yd__error *err)
{
    yd__val val = YD__ZERO;
    val.session = session;
    val.options = options;
    yd__status status = yd__val_run(&val, err);

    yd__metrics_free(&val.result.metrics);
    yd__dataset_free(val.dataset);
    yd__net_destroy(val.net);
    session->device->ops->free(session->device, val.values);
    yd__model_free(val.model);
    yd__checkpoint_close(val.checkpoint);
    yd__arena_free(&val.arena);
    return status;
}
