#include "infer/detect/detect_settings.h"

#include "train/inputs.h"

#include <string.h>

static yd_status yd__detect_wanted_classes(const yd__options *options, int class_count,
                                           yd__arena *arena, const bool **classes, yd_error *err)
{
    const yd__numbers *listed = &options->classes;
    if (listed->count == 0) return YD_OK;
    bool *wanted = YD__ARENA_NEW(arena, bool, class_count);
    if (!wanted) return YD__FAIL_MEMORY(err);
    for (int i = 0; i < listed->count; i++) {
        if (listed->items[i] >= class_count)
            return YD__FAIL(err, YD_ERR_ARG, "--classes has %d, but those of %s are 0 to %d",
                            listed->items[i], options->weights, class_count - 1);
        wanted[listed->items[i]] = true;
    }
    *classes = wanted;
    return YD_OK;
}

yd_status yd__detect_settings(yd__options *options, const yd__weights *weights, yd__arena *arena,
                              const yd__log *log, yd__detector_settings *settings, yd_error *err)
{
    yd__inputs_default_image_size(options, weights->checkpoints, weights->count, log);
    const bool is_square = options->img_width == options->imgsz;
    options->imgsz = yd__weights_image_size(weights, options->imgsz, log);
    options->img_width =
        yd__weights_image_size(weights, options->img_width, is_square ? NULL : log);

    const yd__ensemble ensemble = {weights->members, weights->count, options->augment};
    memset(settings, 0, sizeof *settings);
    settings->ensemble = ensemble;
    settings->size.height = options->imgsz;
    settings->size.width = options->img_width;
    settings->nms.score_threshold = (float)options->conf_thres;
    settings->nms.iou_threshold = options->iou_thres;
    settings->nms.max_detections = options->max_det;
    settings->nms.agnostic = options->agnostic_nms;
    settings->nms.best_class_only = true;
    return yd__detect_wanted_classes(options, yd__ensemble_classes(&ensemble), arena,
                                     &settings->nms.wanted, err);
}
