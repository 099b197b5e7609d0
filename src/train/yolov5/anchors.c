/* The anchors of a new run. A model that is built with a count of anchors starts with
 * placeholders, (0, 1), (2, 3) and so on, which AutoAnchor is meant to replace. */
#include "train/yolov5/yolov5.h"

#include "base/half.h"
#include "base/text.h"
#include "infer/heads/anchor.h"
#include "infer/pt/tensor.h"
#include "train/data/autoanchor.h"

#include <string.h>

/* The first placeholder has no width. */
static bool yd__anchors_are_real(const yd__model *model, const float *params)
{
    return params[model->sections[YD__SECTION_ANCHORS]] > 0;
}

static bool yd__anchors_take_written(const yd__model *model, float *params)
{
    const yd__value *levels = model->written_anchors;
    const int per_level = 2 * model->anchor_count;
    float pixels[2 * YD__MAX_LEVELS * YD__MAX_ANCHORS];
    if (!yd__value_is_sequence(levels) || levels->count != model->level_count) return false;
    for (int level = 0; level < levels->count; level++) {
        const yd__value *sides = levels->items[level];
        if (!yd__value_is_sequence(sides) || sides->count != per_level) return false;
        for (int i = 0; i < per_level; i++) {
            if (!yd__value_is_number(sides->items[i]) || !(sides->items[i]->real > 0)) return false;
            pixels[level * per_level + i] = (float)sides->items[i]->real;
        }
    }
    yd__model_set_anchors(model, pixels, params);
    return true;
}

static bool yd__anchors_take_stored(const yd__model *model, const yd__checkpoint *weights,
                                    float *params)
{
    const int shape[] = {model->level_count, model->anchor_count, 2};
    const yd__value *buffers = yd__value_get(yd__checkpoint_head(weights), "_buffers");
    const yd__tensor_data *stored =
        yd__tensor_of_shape(yd__value_get(buffers, "anchors"), YD__COUNT(shape), shape);
    if (stored) yd__tensor_to_floats(stored, params + model->sections[YD__SECTION_ANCHORS]);
    return yd__anchors_are_real(model, params);
}

/* AutoAnchor: replaces the anchors in `params` if they fit the training labels badly. */
static yd_status yd__anchors_fit(const yd__run_start *start, float *params, yd_error *err)
{
    const yd__model *model = start->model;
    const float *cells = params + model->sections[YD__SECTION_ANCHORS];
    const int count = model->level_count * model->anchor_count;
    float pixels[2 * YD__MAX_LEVELS * YD__MAX_ANCHORS];
    for (int i = 0; i < 2 * count; i++) {
        int stride = model->strides[i / (2 * model->anchor_count)];
        pixels[i] = cells[i] * (float)stride;
    }
    yd__autoanchor_settings settings = {start->options->imgsz, start->hyp->anchor_t,
                                        (uint64_t)start->options->seed, start->log};
    bool replaced = false;
    YD__TRY(yd__autoanchor(start->train_set, &settings, pixels, count, &replaced, err));
    if (replaced) yd__model_set_anchors(model, pixels, params);
    return YD_OK;
}

/* Replaces placeholders that are left in `params` by the anchors of --cfg or else of --weights.
 * Fails if neither has that many. */
static yd_status yd__anchors_replace_placeholders(const yd__run_start *start, float *params,
                                                  yd_error *err)
{
    const yd__model *model = start->model;
    const yd__train_options *options = start->options;
    const yd__checkpoint *weights = start->weights;
    if (yd__value_is_sequence(yd__value_get(model->yaml, "anchors")) ||
        yd__anchors_are_real(model, params))
        return YD_OK;
    const int count = model->anchor_count;
    const char *source = NULL;
    if (*options->cfg && yd__anchors_take_written(model, params))
        source = options->cfg;
    else if (weights && yd__anchors_take_stored(model, weights, params))
        source = weights->source;
    if (!source)
        return YD__FAIL(err, YD_ERR_ARG,
                        "`anchors: %d` asks for %d anchor%s a level, but %s does not list that "
                        "many, and --noautoanchor fits none; leave that flag out, or list them in "
                        "the model's YAML",
                        count, count, yd__plural(count),
                        *options->cfg ? options->cfg : options->weights);
    YD__INFO(start->log,
             "--noautoanchor fits no anchors for `anchors: %d`, so those of %s are used", count,
             source);
    return YD_OK;
}

/* The EMA is copied before AutoAnchor and before the rounding, as in YOLOv5. */
yd_status yd__yolov5_prepare_weights(const yd__run_start *start, float *params, float *ema,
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
