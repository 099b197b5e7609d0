#include "train/yolov5/family.h"

#include "base/half.h"
#include "train/yolov5/anchors.h"
#include "train/yolov5/python_run.h"
#include "train/yolov5/results.h"
#include "train/yolov5/schedule.h"

#include <string.h>

/* The EMA is copied before AutoAnchor and before the rounding, as in YOLOv5. */
static yd_status yd__yolov5_prepare_weights(const yd__run_start *start, float *params, float *ema,
                                            yd_error *err)
{
    const size_t count = yd__model_param_count(start->model);
    const bool fits_anchors = !start->options->noautoanchor;
    if (!fits_anchors) YD__TRY(yd__anchors_replace_placeholders(start, params, err));
    memcpy(ema, params, count * sizeof(float));
    if (fits_anchors) YD__TRY(yd__anchors_fit(start, params, err));
    YD__TRY(yd__anchors_replace_placeholders(start, params, err));
    yd__round_through_half(params, count);
    return YD_OK;
}

static int yd__yolov5_group_of(const yd__model *model, const yd__tensor_info *tensor)
{
    (void)model;
    return tensor->section < YD__SECTION_STATISTICS ? (int)tensor->section : -1;
}

/* Biases, weights and BN's gamma, for every optimiser. */
static const yd__param_groups *yd__yolov5_param_groups(yd__optimizer_kind optimizer)
{
    static const yd__param_groups groups = {3, yd__yolov5_group_of, {false, true, false}, 1};
    (void)optimizer;
    return &groups;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the table fixes the type */
static yd__augment yd__yolov5_augment(const yd__hyp *hyp, int epoch, int *end_epoch)
{
    (void)epoch;
    (void)end_epoch;
    return yd__hyp_augment(hyp);
}

/* YOLOv5 stores the gains and the decay after scaling them. */
static yd__value *yd__yolov5_stored_hyp(const yd__hyp *hyp, const yd__loss_settings *loss,
                                        const yd__train_options *options, yd__arena *arena)
{
    yd__hyp scaled = *hyp;
    scaled.box = loss->box_gain;
    scaled.obj = loss->object_gain;
    scaled.cls = loss->class_gain;
    scaled.weight_decay = yd__yolov5_weight_decay(hyp, options->batch_size);
    yd__value *map = yd__hyp_to_value(&scaled, arena);
    yd__value_set(arena, map, "label_smoothing", yd__value_real(arena, options->label_smoothing));
    return map;
}

const yd__family *yd__yolov5_family(void)
{
    static const yd__settings_file files[] = {
        {"hyp.yaml", "hyp"}, {"opt.yaml", NULL}, {NULL, NULL}};
    static const yd__family family = {
        YD__HEAD_ANCHOR,
        "data/hyps/hyp.scratch-low.yaml",
        {0.001f, 0.6, 0.65, 300}, /* validation */
        1,                        /* batches_tracked */
        yd__yolov5_prepare_weights,
        yd__yolov5_schedule_at,
        yd__yolov5_weight_decay,
        yd__yolov5_param_groups,
        yd__yolov5_augment,
        yd__match_detection,
        yd__metrics_compute,
        yd__yolov5_fitness,
        yd__yolov5_columns,
        yd__yolov5_write_results,
        yd__yolov5_read_results,
        files,
        yd__yolov5_stored_hyp,
        yd__python_run_import,
    };
    return &family;
}
