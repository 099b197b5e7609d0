/* The ops on flat arrays of values. */
#include "cuda/runtime/element.cuh"
#include "cuda/train/ops.cuh"
#include "train/update_math.h"

enum {
    YD__FLAT_THREADS = 256,
    YD__FLAT_MIN_BLOCKS = 4, /* blocks per multiprocessor */
    /* What a block of `clip` takes, until the parts run out. */
    YD__FLAT_PART_VALUES = 32 * YD__FLAT_THREADS,
    YD__FLAT_SUM_BYTES = YD__FLAT_THREADS / YD__WARP * sizeof(double)
};

/* The grid calls `visit(packing, index)` to cover `count` floats of each of the arrays: in full
 * packs if all are aligned, and singly for the rest. */
template <typename Visit, typename... Arrays>
YD__ON_DEVICE void yd__flat_each(size_t count, Visit visit, Arrays... arrays)
{
    constexpr int N = yd__pack_lanes<float>;
    const size_t packed = ((uintptr_t)arrays | ...) % YD__PACK_BYTES == 0 ? count / N * N : 0;
    const size_t thread = (size_t)blockIdx.x * YD__FLAT_THREADS + threadIdx.x;
    const size_t threads = (size_t)gridDim.x * YD__FLAT_THREADS;
    for (size_t i = thread * N; i < packed; i += threads * N) visit(yd__packing<float, N>(), i);
    for (size_t i = packed + thread; i < count; i += threads) visit(yd__packing<float, 1>(), i);
}

/* In double precision no finite gradient overflows, however large the loss scale. */
static __global__ void __launch_bounds__(YD__FLAT_THREADS)
    yd__flat_squares_kernel(const float *__restrict__ gradients, size_t count,
                            double *__restrict__ parts)
{
    double sum = 0;
    const auto add = [&](auto packing, size_t at) {
        float values[decltype(packing)::lanes];
        yd__load_floats(gradients + at, values);
#pragma unroll
        for (float value : values) sum += (double)value * value;
    };
    yd__flat_each(count, add, gradients);
    sum = yd__block_sum(sum, (double *)yd__shared_memory());
    if (threadIdx.x == 0) parts[blockIdx.x] = sum;
}

/* One block. */
static __global__ void __launch_bounds__(YD__FLAT_THREADS)
    yd__flat_decide_kernel(const double *parts, int count, yd__step_state *state)
{
    double sum = 0;
    for (int i = (int)threadIdx.x; i < count; i += YD__FLAT_THREADS) sum += parts[i];
    sum = yd__block_sum(sum, (double *)yd__shared_memory());
    if (threadIdx.x == 0) yd__clip_decide(sum, state);
}

static __global__ void __launch_bounds__(YD__FLAT_THREADS) yd__flat_sgd_kernel(yd__update_op op)
{
    if (op.state->gradient_factor == 0) return;
    /* Adam's terms are unused, and cost nothing. */
    const yd__update_terms terms = yd__update_terms_of(&op);
    const auto update = [&](auto packing, size_t at) {
        constexpr int N = decltype(packing)::lanes;
        float gradients[N], params[N], velocities[N];
        yd__load_floats(op.gradients + at, gradients);
        yd__load_floats(op.params + at, params);
        yd__load_floats(op.first_moments + at, velocities);
#pragma unroll
        for (int i = 0; i < N; i++)
            yd__update_sgd(&terms, gradients[i], &params[i], &velocities[i]);
        yd__store_floats(op.params + at, params);
        yd__store_floats(op.first_moments + at, velocities);
    };
    yd__flat_each(op.count, update, op.gradients, op.params, op.first_moments);
}

/* One thread of a block works out the terms, which take powers in double precision. */
static __global__ void __launch_bounds__(YD__FLAT_THREADS) yd__flat_adam_kernel(yd__update_op op)
{
    if (op.state->gradient_factor == 0) return;
    yd__update_terms *shared = (yd__update_terms *)yd__shared_memory();
    if (threadIdx.x == 0) *shared = yd__update_terms_of(&op);
    __syncthreads();
    const yd__update_terms terms = *shared;
    const auto update = [&](auto packing, size_t at) {
        constexpr int N = decltype(packing)::lanes;
        float gradients[N], params[N], means[N], squares[N];
        yd__load_floats(op.gradients + at, gradients);
        yd__load_floats(op.params + at, params);
        yd__load_floats(op.first_moments + at, means);
        yd__load_floats(op.second_moments + at, squares);
#pragma unroll
        for (int i = 0; i < N; i++)
            yd__update_adam(&terms, op.optimizer == YD__ADAMW, gradients[i], &params[i], &means[i],
                            &squares[i]);
        yd__store_floats(op.params + at, params);
        yd__store_floats(op.first_moments + at, means);
        yd__store_floats(op.second_moments + at, squares);
    };
    yd__flat_each(op.count, update, op.gradients, op.params, op.first_moments, op.second_moments);
}

static __global__ void __launch_bounds__(YD__FLAT_THREADS)
    yd__flat_ema_kernel(float *average, const float *params, size_t count,
                        const yd__step_scalars *step, const yd__step_state *state)
{
    if (state->gradient_factor == 0) return;
    const yd__step_scalars scalars = *step;
    const auto blend = [&](auto packing, size_t at) {
        constexpr int N = decltype(packing)::lanes;
        float averages[N], latest[N];
        yd__load_floats(average + at, averages);
        yd__load_floats(params + at, latest);
#pragma unroll
        for (int i = 0; i < N; i++)
            averages[i] = yd__update_average(&scalars, averages[i], latest[i]);
        yd__store_floats(average + at, averages);
    };
    yd__flat_each(count, blend, average, params);
}

static __global__ void __launch_bounds__(YD__FLAT_THREADS)
    yd__flat_commit_kernel(float *values, float *backup, size_t count, const float *commit)
{
    const bool keeps = *commit != 0;
    const auto copy = [&](auto packing, size_t at) {
        float moved[decltype(packing)::lanes];
        yd__load_floats((keeps ? values : backup) + at, moved);
        yd__store_floats((keeps ? backup : values) + at, moved);
    };
    yd__flat_each(count, copy, values, backup);
}

static __global__ void __launch_bounds__(YD__FLAT_THREADS)
    yd__flat_scale_kernel(float *values, size_t count, float factor)
{
    const auto scale = [&](auto packing, size_t at) {
        float scaled[decltype(packing)::lanes];
        yd__load_floats(values + at, scaled);
#pragma unroll
        for (float &value : scaled) value *= factor;
        yd__store_floats(values + at, scaled);
    };
    yd__flat_each(count, scale, values);
}

static int yd__flat_blocks(const yd__cuda *cuda, size_t count)
{
    const size_t wanted = YD__CEIL_DIV(count, (size_t)YD__FLAT_THREADS * yd__pack_lanes<float>);
    return (int)YD__MIN(wanted, (size_t)cuda->gpu.multiprocessors * YD__FLAT_MIN_BLOCKS);
}

/* The GPU has no say in how the sum is cut, or ranks on unlike GPUs could drift apart. */
void yd__cuda_clip(yd__device *device, const float *gradients, size_t count, yd__step_state *state)
{
    yd__cuda *cuda = yd__cuda_of(device);
    const size_t wanted = YD__CEIL_DIV(count, (size_t)YD__FLAT_PART_VALUES);
    const int parts = (int)YD__MIN(wanted, (size_t)YD__CUDA_NORM_PARTS);
    yd__cuda_launch(cuda, "clip_squares", yd__flat_squares_kernel, dim3(parts), YD__FLAT_THREADS,
                    YD__FLAT_SUM_BYTES, gradients, count, cuda->training->norm_parts);
    yd__cuda_launch(cuda, "clip", yd__flat_decide_kernel, dim3(1), YD__FLAT_THREADS,
                    YD__FLAT_SUM_BYTES, cuda->training->norm_parts, parts, state);
}

void yd__cuda_update(yd__device *device, const yd__update_op *op)
{
    yd__cuda *cuda = yd__cuda_of(device);
    yd__cuda_launch(
        cuda, "update", op->optimizer == YD__SGD ? yd__flat_sgd_kernel : yd__flat_adam_kernel,
        dim3(yd__flat_blocks(cuda, op->count)), YD__FLAT_THREADS, sizeof(yd__update_terms), *op);
}

void yd__cuda_ema(yd__device *device, float *average, const float *params, size_t count,
                  const yd__step_scalars *scalars, const yd__step_state *state)
{
    yd__cuda *cuda = yd__cuda_of(device);
    yd__cuda_launch(cuda, "ema", yd__flat_ema_kernel, dim3(yd__flat_blocks(cuda, count)),
                    YD__FLAT_THREADS, 0, average, params, count, scalars, state);
}

void yd__cuda_commit_or_roll_back(yd__device *device, float *values, float *backup, size_t count,
                                  const float *commit)
{
    yd__cuda *cuda = yd__cuda_of(device);
    yd__cuda_launch(cuda, "commit_or_roll_back", yd__flat_commit_kernel,
                    dim3(yd__flat_blocks(cuda, count)), YD__FLAT_THREADS, 0, values, backup, count,
                    commit);
}

void yd__cuda_scale(yd__device *device, float *values, size_t count, float factor)
{
    yd__cuda *cuda = yd__cuda_of(device);
    yd__cuda_launch(cuda, "scale", yd__flat_scale_kernel, dim3(yd__flat_blocks(cuda, count)),
                    YD__FLAT_THREADS, 0, values, count, factor);
}
