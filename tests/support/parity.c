#include "support/parity.h"

#include "support/command_line.h"
#include "support/devices.h"
#include "support/models.h"
#include "support/sessions.h"

#include "base/crc.h"
#include "train/data/sample.h"
#include "train/trainer.h"

#include <stdio.h>
#include <stdlib.h>

#define ROUNDING_NORM 1e-5

typedef struct tensor {
    yd__view shape;
    const float *values;
} tensor;

/* The arena is reused, so each tensor is copied as the op that makes it returns. */
static struct {
    yd__infer_ops real, table;
    yd__train_ops real_train, train;
    const yd__model *model;
    int node;
    tensor *tensors;
} spy;

static void keep(yd__device *device, int index, const yd__view *view)
{
    spy.tensors[index] = (tensor){*view, test_view_values(device, view)};
}

static const yd__node *current_node(void)
{
    /* A sibling has run already. */
    while (spy.model->nodes[spy.node].kind == YD__NODE_CONCAT || spy.tensors[spy.node + 1].values)
        spy.node++;
    return &spy.model->nodes[spy.node];
}

/* Keeps the upsampling and the concat that a convolution's input stands for. */
static void keep_folded(yd__device *device, const yd__conv_op *op)
{
    const yd__view *x = &op->x;
    const yd__view whole = test_view(device, NULL, x->n, x->h, x->w, op->conv.in_channels, 0);
    yd__move_op upsample = {.x = op->coarse, .y = whole, .window = x->w / op->coarse.w};
    yd__move_op copy = {.x = *x, .y = *x, .window = 1};
    upsample.y.c = op->coarse.c;
    copy.y.data = (float *)whole.data + op->coarse.c;
    copy.y.pitch = whole.pitch;
    spy.real.upsample_forward(device, &upsample);
    spy.real.upsample_forward(device, &copy);
    if (current_node()->kind == YD__NODE_UPSAMPLE) keep(device, ++spy.node, &upsample.y);
    keep(device, current_node()->inputs[0], &whole);
}

static void spy_conv(yd__device *device, const yd__conv_op *op)
{
    yd__conv_op whole = *op; /* all of a head's logits are compared */
    whole.candidates = (yd__candidates){0};
    spy.real.conv_forward(device, &whole);
    if (op->coarse.c > 0)
        keep_folded(device, op);
    else
        keep(device, current_node()->inputs[0], &op->x); /* a concat has no op of its own */
    if (!op->stats && !op->accumulator) keep(device, ++spy.node, &op->y);
}

static void spy_bn(yd__device *device, const yd__bn_op *op)
{
    spy.real_train.bn_forward(device, op);
    const yd__node *node = current_node();
    keep(device, ++spy.node, &op->y);
    if (!op->sibling_y.data) return;
    int sibling = spy.node;
    while (spy.model->nodes[sibling].gamma != node->gamma + node->channels) sibling++;
    keep(device, sibling + 1, &op->sibling_y);
}

static void spy_move(yd__device *device, const yd__move_op *op)
{
    const yd__node_kind kind = current_node()->kind;
    if (kind == YD__NODE_MAX_POOL) spy.real.max_pool_forward(device, op);
    if (kind == YD__NODE_UPSAMPLE) spy.real.upsample_forward(device, op);
    if (kind == YD__NODE_FOCUS) spy.real.focus_forward(device, op);
    keep(device, ++spy.node, &op->y);
}

static void start_spying(yd__device *device, const yd__model *model)
{
    spy.table = spy.real = *device->ops;
    spy.table.conv_forward = spy_conv;
    spy.train = spy.real_train = *device->train;
    spy.train.bn_forward = spy_bn;
    spy.table.max_pool_forward = spy.table.upsample_forward = spy.table.focus_forward = spy_move;
    spy.model = model;
    spy.node = 0;
    spy.tensors = test_alloc((size_t)model->node_count + 1, sizeof(tensor));
    device->ops = &spy.table;
    device->train = &spy.train;
}

/* To (image, group, y, x, member), with the images in name order: groups of 1 give NCHW. */
static float *in_torch_order(const tensor *t, int members, const int *images)
{
    const size_t area = (size_t)t->shape.h * t->shape.w, channels = (size_t)t->shape.c;
    float *ordered = test_alloc(test_view_count(&t->shape), sizeof *ordered);
    for (size_t i = 0; i < test_view_count(&t->shape); i++) {
        size_t c = i % channels, pixel = i / channels % area,
               image = (size_t)images[i / channels / area];
        ordered[image * channels * area + (c / members * area + pixel) * members + c % members] =
            t->values[i];
    }
    return ordered;
}

static const float *output_named(const char *name, const int *images, size_t *count)
{
    char *rest = NULL;
    int layer = (int)strtol(name + strlen("model."), &rest, 10), index = 0;
    for (int i = 0; i < spy.model->node_count; i++)
        if (spy.model->nodes[i].layer == layer) index = i + 1;
    if (*rest) index = spy.model->outputs[YD__ONE_TO_MANY].levels[strtol(rest + 1, NULL, 10)];
    *count = test_view_count(&spy.tensors[index].shape);
    return in_torch_order(&spy.tensors[index], *rest ? 5 + spy.model->class_count : 1, images);
}

/* The row's fields are a count, a norm and a checksum, which also pins the order. Returns the
 * norm's relative error. */
static double check_row(const char *name, char *fields, const float *values, size_t count,
                        bool exact)
{
    double squares = 0, checksum = 0;
    for (size_t i = 0; i < count; i++) {
        squares += (double)values[i] * values[i];
        checksum += values[i] * ((double)(i % 7) - 3);
    }
    CHECK_INT(count, strtol(fields, &fields, 10));
    const double norm = strtod(fields, &fields), wanted = strtod(fields, &fields);
    /* A bias that the next BN takes out again has a gradient of nothing but rounding errors. */
    if (norm < ROUNDING_NORM) {
        CHECK_LT(sqrt(squares), exact ? ROUNDING_NORM : 1000 * ROUNDING_NORM);
        return 0;
    }
    const double error = fabs(sqrt(squares) / norm - 1);
    if (!(error <= (exact ? 1e-3 : 0.15)))
        FAIL("%s has the norm %g, not %g", name, sqrt(squares), norm);
    if (exact && !(fabs(checksum - wanted) <= 1e-2 * norm))
        FAIL("%s has the checksum %g, not %g", name, checksum, wanted);
    return error;
}

static int smaller_first(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void check_against_file(const test_parity *parity, const yd__model *model,
                               const double *terms, const float *gradients, bool exact)
{
    char *text = test_read_file(parity->expected, NULL);
    for (int i = 0; i < 3; i++) {
        const char *name = test_format(" %s ", yd__criterion_of(model)->term_names[i]);
        const char *found = strstr(strstr(text, "\nloss"), name);
        CHECK(found);
        const double wanted = strtod(found + strlen(name), NULL);
        CHECK_NEAR(terms[i], wanted, (exact ? 1e-3 : 0.03) * wanted);
    }
    const int wanted_rows = parity->gradient_rows + (exact ? parity->output_rows : 0);
    int *images = test_alloc((size_t)parity->images, sizeof *images), rows = 0;
    double *errors = test_alloc((size_t)wanted_rows, sizeof *errors);
    CHECK_OK(yd_sample_order(0, 0, images, parity->images, &test_error));
    for (char *lines = NULL, *line = strtok_r(text, "\n", &lines); line;
         line = strtok_r(NULL, "\n", &lines)) {
        char *fields = NULL, *kind = strtok_r(line, " ", &fields),
             *name = strtok_r(NULL, " ", &fields);
        const float *values = NULL;
        size_t count = 0;
        if (exact && strcmp(kind, "output") == 0) {
            values = output_named(name, images, &count);
        } else if (strcmp(kind, "gradient") == 0) {
            values = gradients + test_model_tensor(model, name)->offset;
            count = test_model_tensor(model, name)->count;
        }
        if (!values) continue;
        CHECK_LT(rows, wanted_rows);
        errors[rows++] = check_row(name, fields, values, count, exact);
    }
    CHECK_INT(rows, wanted_rows);
    qsort(errors, (size_t)rows, sizeof *errors, smaller_first);
    printf("    of %d norms, the worst is off by %.1e and the median by %.1e\n", rows,
           errors[rows - 1], errors[rows / 2]);
    CHECK_LE(errors[rows / 2], 0.03);
}

test_parity test_parity_yolov5n(void)
{
    const char *data = test_shared_path("data");
    return (test_parity){.command = test_format(
                             "train --data %s/parity/data.yaml --hyp %s/parity/hyp.yaml --weights "
                             "%s/yolov5n.pt --img 192 --batch-size 8 --epochs 30 --noautoanchor",
                             data, data, data),
                         .expected = test_shared_path("expected/parity-step.txt"),
                         .images = 8,
                         .output_rows = 27,
                         .gradient_rows = 177};
}

test_parity test_parity_golden(void)
{
    const char *folder = test_repo_path("tests/fixtures/golden");
    return (test_parity){.command =
                             test_format("train --data %s/data.yaml --hyp %s/hyp.yaml --weights "
                                         "%s/weights.pt --img 64 --batch-size 4 --noautoanchor",
                                         folder, folder, folder),
                         .expected = test_format("%s/expected.txt", folder),
                         .images = 4,
                         .output_rows = 14,
                         .gradient_rows = 67};
}

test_parity test_parity_anchor_free(const char *family)
{
    const char *folder = test_repo_path("tests/fixtures/golden");
    test_parity parity = {
        .command = test_format("train data=%s/data.yaml model=%s/anchor-free/%s.yaml imgsz=64 "
                               "batch=4 mosaic=0 hsv_h=0 hsv_s=0 hsv_v=0 translate=0 scale=0 "
                               "fliplr=0",
                               folder, folder, family),
        .expected = test_format("%s/anchor-free/%s.txt", folder, family),
        .images = 4,
        .has_formula_weights = true};
    const char *row = test_read_file(parity.expected, NULL);
    for (; (row = strstr(row, "\ngradient ")) != NULL; row++) parity.gradient_rows++;
    CHECK_GT(parity.gradient_rows, 0);
    return parity;
}

static double formula_weight(const yd__tensor_info *info, uint32_t seed, uint32_t index)
{
    uint32_t bits = index * 2654435761U + seed;
    bits = (bits ^ bits >> 15) * 2246822519U;
    const double u = (bits ^ bits >> 13) / 0x1p31 - 1;
    if (info->rank == 4) return u * sqrt(3.0 * info->shape[0] / (double)info->count);
    if (strstr(info->key, "bn.weight")) return 1 + u / 4;
    if (strstr(info->key, "bn.bias")) return u / 4;
    if (strstr(info->key, "cv3.")) return u / 4 - 2;
    return u / 4 + (info->count == 4 ? 1.5 : -0.6 * (index % 16));
}

static void set_formula_weights(yd__device *device, const yd__replica *replica)
{
    const yd__model *model = replica->model;
    const size_t count = yd__model_trainable_count(model);
    float *params = test_alloc(count, sizeof *params);
    yd__crc_table *table = test_alloc(1, sizeof *table);
    yd__crc_prepare(table);
    for (int i = 0; i < model->tensor_count; i++) {
        const yd__tensor_info *info = &model->tensors[i];
        const uint32_t seed = yd__crc(table, info->key, strlen(info->key));
        for (uint32_t k = 0; info->offset < count && k < info->count; k++)
            params[info->offset + k] = (float)formula_weight(info, seed, k);
    }
    device->ops->upload(device, replica->params, params, count * sizeof *params);
}

void test_check_parity_step(test_parity parity, yd__device *device)
{
    const bool exact = device->precision == YD__PRECISION_FP32;
    yd__session session = test_session(device);
    yd__trainer trainer;
    CHECK_OK(yd__trainer_open(&trainer, &session, test_options(parity.command), &test_error));
    if (parity.has_formula_weights) set_formula_weights(device, &trainer.replica);
    if (exact && parity.output_rows > 0) start_spying(device, trainer.run.model);
    const yd__batch *batch = NULL;
    double terms[YD__MAX_LOSS_TERMS];
    CHECK_OK(yd__loader_next(trainer.run.loader, &batch, &test_error));
    CHECK_OK(yd__replica_launch(&trainer.replica, yd__trainer_compute, batch, parity.images, NULL,
                                &test_error));
    CHECK_OK(yd__replica_collect(&trainer.replica, terms, &test_error));

    const size_t count = yd__model_trainable_count(trainer.run.model);
    float *gradients = test_from_device(device, trainer.replica.gradients, count * sizeof(float));
    for (size_t i = 0; i < count; i++) gradients[i] /= trainer.replica.loss_scale;
    if (!exact) printf("    the loss scale is %g\n", trainer.replica.loss_scale);
    check_against_file(&parity, trainer.run.model, terms, gradients, exact);
    yd__trainer_close(&trainer);
    yd__session_close(&session);
}
