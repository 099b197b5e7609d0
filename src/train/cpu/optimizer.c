/* The ops on flat arrays of values. */
#include "infer/cpu/shards.h"
#include "train/cpu/ops.h"
#include "train/update_math.h"

#include <string.h>

/* Compilers make vector code at -O2 of loops over YD__FLAT_RUN copied values. */
enum { YD__FLAT_SHARD_VALUES = 8192, YD__FLAT_RUN = 4 };

static int yd__flat_shards(size_t count)
{
    return (int)YD__MIN(YD__CEIL_DIV(count, YD__FLAT_SHARD_VALUES), (size_t)YD__MAX_SHARDS);
}

static size_t yd__flat_start(size_t count, int shard)
{
    return yd__shard_start(count, shard, yd__flat_shards(count));
}

typedef struct yd__flat_norm_job {
    const float *gradients;
    size_t count;
    double squares[YD__MAX_SHARDS];
} yd__flat_norm_job;

static double yd__flat_total(const double *terms, int count)
{
    double total = 0;
    for (int i = 0; i < count; i++) total += terms[i];
    return total;
}

static void yd__flat_norm_task(void *context, int shard, int thread)
{
    yd__flat_norm_job *job = (yd__flat_norm_job *)context;
    const size_t end = yd__flat_start(job->count, shard + 1);
    size_t i = yd__flat_start(job->count, shard);
    double sums[YD__FLAT_RUN] = YD__ZERO;
    (void)thread;
    for (; i + YD__FLAT_RUN <= end; i += YD__FLAT_RUN)
        for (int j = 0; j < YD__FLAT_RUN; j++)
            sums[j] += (double)job->gradients[i + j] * job->gradients[i + j];
    for (; i < end; i++) sums[0] += (double)job->gradients[i] * job->gradients[i];
    job->squares[shard] = yd__flat_total(sums, YD__FLAT_RUN);
}

void yd__cpu_clip(yd__device *device, const float *gradients, size_t count, yd__step_state *state)
{
    yd__flat_norm_job job = {gradients, count, YD__ZERO};
    yd__pool_run(yd__cpu_of(device)->pool, yd__flat_shards(count), yd__flat_norm_task, &job);
    yd__clip_decide(yd__flat_total(job.squares, yd__flat_shards(count)), state);
}

static void yd__flat_update_task(void *context, int shard, int thread)
{
    const yd__update_op op = *(const yd__update_op *)context;
    const yd__update_terms terms = yd__update_terms_of(&op);
    const size_t end = yd__flat_start(op.count, shard + 1);
    size_t i = yd__flat_start(op.count, shard);
    (void)thread;
    for (; op.optimizer == YD__SGD && i + YD__FLAT_RUN <= end; i += YD__FLAT_RUN) {
        float params[YD__FLAT_RUN], velocities[YD__FLAT_RUN];
        memcpy(params, op.params + i, sizeof params);
        memcpy(velocities, op.first_moments + i, sizeof velocities);
        for (int j = 0; j < YD__FLAT_RUN; j++)
            yd__update_sgd(&terms, op.gradients[i + j], &params[j], &velocities[j]);
        memcpy(op.params + i, params, sizeof params);
        memcpy(op.first_moments + i, velocities, sizeof velocities);
    }
    for (; i < end; i++) {
        if (op.optimizer == YD__SGD)
            yd__update_sgd(&terms, op.gradients[i], &op.params[i], &op.first_moments[i]);
        else
            yd__update_adam(&terms, op.optimizer == YD__ADAMW, op.gradients[i], &op.params[i],
                            &op.first_moments[i], &op.second_moments[i]);
    }
}

void yd__cpu_update(yd__device *device, const yd__update_op *op)
{
    yd__update_op context = *op;
    if (op->state->gradient_factor == 0) return;
    yd__pool_run(yd__cpu_of(device)->pool, yd__flat_shards(op->count), yd__flat_update_task,
                 &context);
}

typedef struct yd__flat_ema_job {
    float *average;
    const float *params;
    size_t count;
    yd__step_scalars scalars;
} yd__flat_ema_job;

static void yd__flat_ema_task(void *context, int shard, int thread)
{
    const yd__flat_ema_job job = *(const yd__flat_ema_job *)context;
    (void)thread;
    for (size_t i = yd__flat_start(job.count, shard), end = yd__flat_start(job.count, shard + 1);
         i < end; i++)
        job.average[i] = yd__update_average(&job.scalars, job.average[i], job.params[i]);
}

void yd__cpu_ema(yd__device *device, float *average, const float *params, size_t count,
                 const yd__step_scalars *scalars, const yd__step_state *state)
{
    if (state->gradient_factor == 0) return;
    yd__flat_ema_job job = {average, params, count, *scalars};
    yd__pool_run(yd__cpu_of(device)->pool, yd__flat_shards(count), yd__flat_ema_task, &job);
}

void yd__cpu_commit_or_roll_back(yd__device *device, float *values, float *backup, size_t count,
                                 const float *commit)
{
    (void)device;
    memcpy(*commit != 0 ? backup : values, *commit != 0 ? values : backup, count * sizeof(float));
}

void yd__cpu_scale(yd__device *device, float *values, size_t count, float factor)
{
    (void)device;
    for (size_t i = 0; i < count; i++) values[i] *= factor;
}
