#include "train/loss/criterion.h"

#include "train/loss/anchor_loss.h"

/* ---- The anchor head */

/* The gains of a hyp file are meant for 3 levels, 80 classes and 640 pixels. */
static yd__loss_settings yd__anchor_loss_settings(const yd__model *model, const yd__hyp *hyp,
                                                  double label_smoothing, int image_size)
{
    const double levels = 3.0 / model->level_count, classes = model->class_count / 80.0;
    const double side = image_size / 640.0;
    yd__loss_settings settings = YD__ZERO;
    settings.box_gain = (float)((float)hyp->box * levels);
    settings.object_gain = (float)((float)hyp->obj * side * side * levels);
    settings.class_gain = (float)((float)hyp->cls * classes * levels);
    settings.object_positive_weight = (float)hyp->obj_pw;
    settings.class_positive_weight = (float)hyp->cls_pw;
    settings.anchor_threshold = (float)hyp->anchor_t;
    settings.focal_gamma = (float)hyp->fl_gamma;
    settings.label_smoothing = (float)label_smoothing;
    return settings;
}

static size_t yd__anchor_loss_workspace(yd__device *device, const yd__head_outputs *heads)
{
    return device->train->loss_workspace(device, heads);
}

static void yd__anchor_loss_forward_backward(yd__device *device, const yd__loss_op *unweighted,
                                             float image_weight)
{
    yd__loss_op op = *unweighted;
    op.settings.box_gain *= image_weight;
    op.settings.object_gain *= image_weight;
    op.settings.class_gain *= image_weight;
    device->train->loss_count(device, &op);
    device->train->all_reduce(device, op.positives, (size_t)op.heads.level_count, YD_FLOAT64);
    device->train->loss(device, &op);
}

static void yd__anchor_loss_evaluate(yd__device *device, const yd__loss_op *op)
{
    device->train->loss(device, op);
}

static void yd__anchor_loss_terms(const yd__loss_settings *settings, const yd__head_outputs *heads,
                                  const yd__loss_sums *image_sums, int images, double *terms)
{
    yd__loss_terms(settings, heads, image_sums, images, images, NULL, terms);
}

const yd__criterion *yd__criterion_of(const yd__model *model)
{
    /* By yd__head_kind. */
    static const yd__criterion criteria[YD__HEAD_KINDS] = {
        {YD__LOSS_TERMS,
         {"box", "obj", "cls"},
         yd__anchor_loss_settings,
         yd__anchor_loss_workspace,
         yd__anchor_loss_forward_backward,
         yd__anchor_loss_evaluate,
         yd__anchor_loss_terms},
    };
    return &criteria[model->head->kind];
}
