/* One step of yolov5n against the figures that YOLOv5 itself gives. */
#include "support/command_line.h"
#include "support/devices.h"
#include "support/models.h"
#include "support/sessions.h"

#include "data/sample.h"
#include "run/trainer.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct tensor {
    yd__view shape;
    const float *values;
} tensor;

/* The arena is reused, so each tensor is copied as the op that makes it returns. */
static struct {
    yd__backend real, table;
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
    while (spy.model->nodes[spy.node].kind == YD__NODE_CONCAT) spy.node++;
    return &spy.model->nodes[spy.node];
}

static void spy_conv(yd__device *device, const yd__conv_op *op)
{
    spy.real.conv_forward(device, op);
    keep(device, current_node()->inputs[0], &op->x); /* the only sight of a concat */
    if (!op->sums) keep(device, ++spy.node, &op->y);
}

static void spy_bn(yd__device *device, const yd__bn_op *op)
{
    spy.real.bn_forward(device, op);
    keep(device, ++spy.node, &op->y);
}

static void spy_move(yd__device *device, const yd__move_op *op)
{
    bool pools = current_node()->kind == YD__NODE_MAX_POOL;
    (pools ? spy.real.max_pool_forward : spy.real.upsample_forward)(device, op);
    keep(device, ++spy.node, &op->y);
}

static void start_spying(yd__device *device, const yd__model *model)
{
    spy.table = spy.real = *device->ops;
    spy.table.conv_forward = spy_conv;
    spy.table.bn_forward = spy_bn;
    spy.table.max_pool_forward = spy.table.upsample_forward = spy_move;
    spy.model = model;
    spy.node = 0;
    spy.tensors = test_alloc((size_t)model->node_count + 1, sizeof(tensor));
    device->ops = &spy.table;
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
    if (*rest) index = spy.model->outputs[strtol(rest + 1, NULL, 10)];
    *count = test_view_count(&spy.tensors[index].shape);
    return in_torch_order(&spy.tensors[index], *rest ? 5 + spy.model->class_count : 1, images);
}

/* The row's fields are a count, a norm and a checksum, which also pins the order. Returns the
 * norm's relative error. */
static double check_row(const char *name, char *fields, const float *values, size_t count)
{
    double squares = 0, checksum = 0;
    for (size_t i = 0; i < count; i++) {
        squares += (double)values[i] * values[i];
        checksum += values[i] * ((double)(i % 7) - 3);
    }
    CHECK_INT(count, strtol(fields, &fields, 10));
    const double norm = strtod(fields, &fields), wanted = strtod(fields, &fields);
    const double error = fabs(sqrt(squares) / norm - 1);
    if (!(error <= 1e-3)) FAIL("%s has the norm %g, not %g", name, sqrt(squares), norm);
    if (!(fabs(checksum - wanted) <= 1e-2 * norm))
        FAIL("%s has the checksum %g, not %g", name, checksum, wanted);
    return error;
}

static void check_against_file(const double *terms, const float *gradients, const int *images)
{
    char *text = test_read_file(test_shared_path("expected/parity-step.txt"), NULL);
    static const char *const term_names[] = {" box ", " obj ", " cls "};
    for (int i = 0; i < 3; i++) {
        double wanted = strtod(strstr(strstr(text, "\nloss"), term_names[i]) + 5, NULL);
        CHECK_NEAR(terms[i], wanted, 1e-3 * wanted);
    }
    int rows = 0;
    double worst = 0;
    for (char *lines = NULL, *line = strtok_r(text, "\n", &lines); line;
         line = strtok_r(NULL, "\n", &lines)) {
        char *fields = NULL, *kind = strtok_r(line, " ", &fields),
             *name = strtok_r(NULL, " ", &fields);
        const float *values = NULL;
        size_t count = 0;
        if (strcmp(kind, "output") == 0) {
            values = output_named(name, images, &count);
        } else if (strcmp(kind, "gradient") == 0) {
            values = gradients + test_model_entry(spy.model, name)->offset;
            count = test_model_entry(spy.model, name)->count;
        }
        if (!values) continue;
        worst = fmax(worst, check_row(name, fields, values, count));
        rows++;
    }
    CHECK_INT(rows, 27 + 177);
    printf("    the worst of %d norms is off by %.1e\n", rows, worst);
}

static void check_step(const char *kernels)
{
    const char *data = test_shared_path("data");
    yd__session session = test_session(test_cpu(kernels, 2));
    yd__trainer trainer;
    CHECK_OK(
        yd__trainer_open(&trainer, &session,
                         test_options(test_format(
                             "train --data %s/parity/data.yaml --hyp %s/parity/hyp.yaml --weights "
                             "%s/yolov5n.pt --img 192 --batch-size 8 --noautoanchor",
                             data, data, data)),
                         &test_error));
    start_spying(session.device, trainer.model);
    const yd__batch *batch = NULL;
    double terms[YD__LOSS_TERMS];
    CHECK_OK(yd__loader_next(trainer.loader, &batch, &test_error));
    CHECK_OK(yd__learner_queue(&trainer.learner, batch, 8, NULL, &test_error));
    CHECK_OK(yd__learner_collect(&trainer.learner, terms, &test_error));

    int images[8];
    yd__sample_order(0, 0, images, 8);
    check_against_file(terms,
                       test_from_device(session.device, trainer.learner.gradients,
                                        yd__model_learnt_count(trainer.model) * sizeof(float)),
                       images);
    yd__trainer_close(&trainer);
    yd__session_close(&session);
}

TEST(one_step_matches_yolov5)
{
    check_step(NULL);
}

TEST(one_step_matches_yolov5_on_the_plain_kernels)
{
    check_step("plain");
}
