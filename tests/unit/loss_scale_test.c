/* The loss scale, on a CPU that claims to work in fp16 and overflows where a test wants it to. */
#include "support/command_line.h"
#include "support/devices.h"
#include "support/program.h"
#include "support/sessions.h"

#include "train/trainer.h"
#include "train/update_math.h"

#include <float.h>
#include <limits.h>

#define TRAIN TINY_TRAIN "--batch-size 4 --noautoanchor "

static struct {
    yd__infer_ops real, table;
    yd__train_ops real_train, train;
    float largest_scale;               /* above it, the gradient overflows */
    int renders, first_bad, bad_count; /* the batches whose forward pass does */
} half = {.largest_scale = FLT_MAX};

static void half_clip(yd__device *device, const float *gradients, size_t count,
                      yd__step_state *state)
{
    if (state->loss_scale > half.largest_scale)
        yd__clip_decide(INFINITY, state);
    else
        half.real_train.clip(device, gradients, count, state);
}

static void half_render(yd__device *device, const struct yd__recipe *recipes, const uint8_t *pixels,
                        const yd__view *images, int quad_side)
{
    half.real.render(device, recipes, pixels, images, quad_side);
    int late = half.renders++ - half.first_bad;
    if (late >= 0 && late < half.bad_count) *(float *)images->data = INFINITY;
}

/* Leaves the counters and the scale of the run's end in *state. */
static yd_status train(yd__precision precision, const char *line, yd__train_state *state)
{
    yd__session session = test_session(test_cpu(NULL, 1));
    half.table = half.real = *session.device->ops;
    half.train = half.real_train = *session.device->train;
    half.train.clip = half_clip;
    half.table.render = half_render;
    half.renders = 0;
    session.device->ops = &half.table;
    session.device->train = &half.train;
    session.device->precision = precision;
    yd__trainer trainer;
    CHECK_OK(yd__trainer_open(&trainer, &session, test_options(line), &test_error));
    yd_status status = yd__trainer_fit(&trainer, &test_error);
    *state = trainer.run.state;
    yd__trainer_close(&trainer);
    yd__session_close(&session);
    return status;
}

TEST(it_halves_down_to_one_and_doubles_after_clean_steps)
{
    yd__step_state state = {.loss_scale = 4, .scales_loss = true};
    for (int i = 0; i < 1999; i++) yd__clip_decide(16, &state);
    CHECK_EQ(state.loss_scale, 4);
    CHECK_EQ(state.clean_steps, 1999);
    CHECK_EQ(state.gradient_norm, 1);
    yd__clip_decide(16, &state);
    CHECK_EQ(state.loss_scale, 8);
    CHECK_EQ(state.clean_steps, 0);
    CHECK_NEAR(state.gradient_factor, 0.25, 0); /* of the scale that the gradient had */

    yd__clip_decide(16, &state);
    yd__clip_decide(NAN, &state);
    CHECK_EQ(state.loss_scale, 4);
    CHECK_EQ(state.clean_steps, 0);
    CHECK_EQ(state.gradient_factor, 0);
    state.terms[1] = INFINITY;
    yd__clip_decide(16, &state);
    CHECK_EQ(state.loss_scale, 2);
    CHECK_EQ(state.gradient_factor, 0);
    for (int i = 0; i < 3; i++) yd__clip_decide(INFINITY, &state);
    CHECK_EQ(state.loss_scale, 1);
    CHECK_EQ(state.updates, 2001);
}

TEST(it_stays_finite_and_other_precisions_have_none)
{
    yd__step_state huge = {.loss_scale = 0x1p127f, .clean_steps = 1999, .scales_loss = true};
    yd__step_state fixed = {.loss_scale = 1};
    yd__clip_decide(0, &huge);
    for (int i = 0; i < 2001; i++) yd__clip_decide(1, &fixed);
    CHECK_EQ(huge.loss_scale, 0x1p127f);
    CHECK_EQ(fixed.loss_scale, 1);
    CHECK_EQ(fixed.clean_steps, 0);
}

/* Scaling by a power of two rounds nothing, so any trace of the search would show. */
TEST(finding_it_loses_no_step_and_changes_no_bit)
{
    yd__train_state state;
    test_make_tiny_job(8, 2);
    CHECK_OK(train(YD__PRECISION_FP32, TRAIN "--epochs 2", &state));
    half.largest_scale = 1000;
    CHECK_OK(train(YD__PRECISION_FP16, TRAIN "--epochs 2", &state));
    CHECK_EQ(state.loss_scale, 512);
    CHECK_EQ(state.clean_steps, 4);
    CHECK_EQ(state.optimizer_updates, 4);
    CHECK_EQ(test_hash_state("runs/train/exp/weights/last.pt"),
             test_hash_state("runs/train/exp2/weights/last.pt"));
}

TEST(it_is_restored_in_fp16_and_reset_by_another_precision)
{
    yd__train_state state;
    test_make_tiny_job(4, 2);
    half.largest_scale = 1;
    CHECK_OK(train(YD__PRECISION_FP16, TRAIN "--epochs 2 --batch-size 64", &state));
    half.largest_scale = FLT_MAX;
    CHECK_OK(train(YD__PRECISION_FP16, "train --resume --epochs 3", &state));
    CHECK_EQ(state.loss_scale, 1);
    CHECK_EQ(state.clean_steps, 3);
    CHECK_OK(train(YD__PRECISION_FP32, "train --resume --epochs 4", &state));
    CHECK(!state.scales_loss);
    CHECK_EQ(state.clean_steps, 0);
    CHECK_OK(train(YD__PRECISION_FP16, "train --resume --epochs 5", &state));
    CHECK_EQ(state.loss_scale, 65536);
    CHECK_EQ(state.clean_steps, 1);
    CHECK_EQ(state.optimizer_updates, 5);
}

/* Saving refuses values that are not finite, and BN's statistics are among them. */
TEST(a_forward_overflow_costs_its_step_and_nothing_else)
{
    yd__train_state state;
    int rows = 0;
    test_make_tiny_job(12, 2);
    half.first_bad = 2, half.bad_count = 1;
    CHECK_OK(train(YD__PRECISION_FP16, TRAIN "--epochs 1", &state));
    CHECK_EQ(state.optimizer_updates, 2);
    CHECK_EQ(state.loss_scale, 32768);
    CHECK_CONTAINS(test_logged(), "warning: 1 of 3 batches overflowed in fp16");
    const yd__result_row *row = test_read_results("runs/train/exp/results.csv", &rows);
    for (int i = 0; i < 3; i++) {
        CHECK_GT(row->train_loss[i], 0);
        CHECK_GT(row->val_loss[i], 0);
    }
}

/* Of the weights, BN's statistics, the EMA and the moments. */
static uint64_t hash_values(const char *name)
{
    return test_hash_values(test_format("runs/train/%s/weights/last.pt", name));
}

/* One batch an epoch, so the first run ends where the second has its bad batch. */
TEST(a_bad_step_leaves_no_trace_in_any_precision)
{
    yd__train_state state;
    test_make_tiny_job(4, 2);
    CHECK_OK(train(YD__PRECISION_FP32, TRAIN "--epochs 2 --name good", &state));
    const uint64_t before = hash_values("good");
    half.bad_count = 1;
    CHECK_OK(train(YD__PRECISION_FP32, "train --resume --epochs 3", &state));
    CHECK_CONTAINS(test_logged(), "the loss of 1 of 1 batches was not finite");
    CHECK_EQ(hash_values("good"), before);
    CHECK_EQ(state.next_epoch, 3);

    /* The forward pass is sound here, and has moved the statistics. */
    half.bad_count = 0, half.largest_scale = 0;
    CHECK_OK(train(YD__PRECISION_BF16, "train --resume --epochs 4", &state));
    CHECK_CONTAINS(test_logged(), "1 step was skipped");
    CHECK_EQ(hash_values("good"), before);
    CHECK_EQ(state.optimizer_updates, 2);
    half.largest_scale = FLT_MAX;
    CHECK_OK(train(YD__PRECISION_FP32, "train --resume --epochs 5", &state));
    CHECK_NE(hash_values("good"), before);
}

TEST(training_stops_when_overflow_persists_at_a_scale_of_one)
{
    yd__train_state state;
    test_make_tiny_job(8, 2);
    half.bad_count = INT_MAX;
    CHECK_REFUSED(train(YD__PRECISION_FP16, TRAIN "--batch-size 64 --noval --nosave", &state),
                  "even at a loss scale of 1");
    CHECK_INT(state.last_step + 1, 16 + YD__REPLICA_DIVERGED_STEPS);
}

TEST(training_that_stays_bad_stops_with_a_checkpoint_that_resumes)
{
    yd__train_state state;
    test_make_tiny_job(120, 2);
    half.first_bad = 1, half.bad_count = INT_MAX;
    CHECK_REFUSED(train(YD__PRECISION_FP32, TRAIN "--epochs 2 --batch-size 4", &state),
                  "10 steps in a row were not finite");
    CHECK_EQ(state.optimizer_updates, 1);
    CHECK_GT(state.next_batch, 10);
    half.bad_count = 0;
    CHECK_OK(train(YD__PRECISION_FP32, "train --resume", &state));
    CHECK(state.finished);
    CHECK_GT(state.optimizer_updates, 1);
}
