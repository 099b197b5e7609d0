#include "support/command_line.h"
#include "support/devices.h"
#include "support/program.h"
#include "support/sessions.h"

#include "train/trainer.h"

/* What each gradient was when it was sent, and how often. */
static struct {
    yd__train_ops real, table;
    const float *gradients;
    float *sent;
    int *times, pieces, overlapped_ops;
} spy;

static void spy_sum(yd__device *device, void *data, size_t count, yd_dtype type)
{
    (void)device;
    if (type == YD_FLOAT64) return; /* the loss's denominators */
    const size_t first = (size_t)((const float *)data - spy.gradients);
    CHECK_EQ(type, YD_FLOAT32);
    CHECK_GT(count, 0);
    memcpy(spy.sent + first, data, count * sizeof(float));
    for (size_t i = first; i < first + count; i++) spy.times[i]++;
    spy.pieces++;
}

static bool spy_layer(yd__device *device, const yd__conv_bn_op *op)
{
    spy.overlapped_ops += spy.pieces > 0;
    return spy.real.conv_bn_backward(device, op);
}

static void spy_clip(yd__device *device, const float *gradients, size_t count,
                     yd__step_state *state)
{
    for (size_t i = 0; i < count; i++) CHECK_EQ(spy.sent[i], gradients[i]);
    spy.real.clip(device, gradients, count, state);
}

static void check_buckets(const char *flags)
{
    yd__session session = test_session(test_cpu(NULL, 1));
    yd__trainer trainer;
    session.overlaps_all_reduce = true;
    CHECK_OK(yd__trainer_open(
        &trainer, &session,
        test_options(test_format(TINY_TRAIN "--cfg yolov5n.yaml --batch-size 2 %s", flags)),
        &test_error));
    const yd__model *model = trainer.run.model;
    spy.table = spy.real = *session.device->train;
    spy.table.all_reduce_async = spy_sum;
    spy.table.conv_bn_backward = spy_layer;
    spy.table.clip = spy_clip;
    session.device->train = &spy.table;
    spy.gradients = trainer.replica.gradients;
    spy.sent = test_alloc(yd__model_trainable_count(model), sizeof *spy.sent);
    spy.times = test_alloc(yd__model_trainable_count(model), sizeof *spy.times);
    spy.pieces = spy.overlapped_ops = 0;

    const yd__batch *batch = NULL;
    const yd__schedule_point point = trainer.run.family->schedule_at(&trainer.run.schedule, 0);
    CHECK_OK(yd__loader_next(trainer.run.loader, &batch, &test_error));
    CHECK_OK(
        yd__replica_launch(&trainer.replica, yd__trainer_compute, batch, 2, NULL, &test_error));
    CHECK_INT(spy.pieces, 0);
    CHECK_OK(
        yd__replica_launch(&trainer.replica, yd__trainer_compute, batch, 2, &point, &test_error));
    CHECK_GE(spy.pieces, 4);
    CHECK_LE(spy.pieces, 12);
    CHECK_GT(spy.overlapped_ops, 0);
    for (const yd__tensor_info *e = model->tensors; e < model->tensors + model->tensor_count; e++) {
        bool passed_over =
            e->section == YD__SECTION_WEIGHTS && trainer.run.state.frozen[e - model->tensors];
        for (size_t i = 0; e->section < YD__SECTION_STATISTICS && i < e->count; i++)
            CHECK_INT(spy.times[e->offset + i], !passed_over);
    }
    yd__trainer_close(&trainer);
    session.device->train = &spy.real;
    yd__session_close(&session);
}

TEST(every_gradient_is_sent_once_and_only_when_it_is_whole)
{
    test_make_tiny_job(2, 1);
    check_buckets("--noautoanchor");
    check_buckets("--noautoanchor --freeze 10");
    check_buckets("--noautoanchor --freeze 1 9 24");
    check_buckets("--cfg yolo26n.yaml --freeze-modules 0,4.m,23.one2one_cv2");
}
