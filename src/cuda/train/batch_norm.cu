/* BN with its activation and residual: one pass over the activations forward, and two backward.
 *
 * A block is rows of `across` threads. A thread keeps one pack of channels, with their coefficients
 * in registers, and strides over the pixels; the grid's y spreads wide layers over several blocks.
 * The grid is as large as the GPU holds at once, so each block can afford to work out its
 * channels' coefficients itself. Each pass runs against the one before it, and so starts on what
 * that left in the L2 cache. */
#include "cuda/runtime/element.cuh"
#include "cuda/train/ops.cuh"
#include "train/bn_math.h"

enum {
    YD__BN_THREADS = 256,
    YD__BN_MAX_ACROSS = 16,
    /* Blocks per multiprocessor, and the pixels that a thread loads before it uses the first: as
     * many as the registers hold. */
    YD__BN_FORWARD_MIN_BLOCKS = 3,
    YD__BN_FORWARD_DEPTH = 4,
    YD__BN_BACKWARD_MIN_BLOCKS = 2,
    YD__BN_BACKWARD_DEPTH = 3,
    YD__BN_FINALIZE_CHANNELS =
        8 /* per block of yd__bn_finalize_kernel: one 32-byte sector of floats */
};

struct yd__bn_coords {
    int column, row, rows;
    int first_channel, channels; /* the block's */
    int channel;                 /* the thread's first */
    size_t start, stride, pixels;
};

/* A thread that is left over starts past the last pixel. */
template <int N> YD__ON_DEVICE yd__bn_coords yd__bn_locate_thread(const yd__view &z, int across)
{
    yd__bn_coords coords;
    coords.column = (int)threadIdx.x % across;
    coords.row = (int)threadIdx.x / across;
    coords.rows = YD__BN_THREADS / across;
    coords.first_channel = (int)blockIdx.y * across * N;
    coords.channels = min(across * N, z.c - coords.first_channel);
    coords.channel = coords.first_channel + coords.column * N;
    coords.pixels = yd__view_pixels(&z);
    coords.stride = (size_t)gridDim.x * coords.rows;
    const bool works = coords.row < coords.rows && coords.channel < z.c;
    coords.start = works ? (size_t)blockIdx.x * coords.rows + coords.row : coords.pixels;
    return coords;
}

/* One thread per channel calls `compute`, and each thread receives the results for its pack. */
template <int N, typename Coefficients, typename Compute>
YD__ON_DEVICE void yd__bn_share(const yd__bn_coords &coords, Coefficients (&mine)[N],
                                Compute compute)
{
    Coefficients *shared = (Coefficients *)yd__shared_memory();
    if ((int)threadIdx.x < coords.channels)
        shared[threadIdx.x] = compute(coords.first_channel + (int)threadIdx.x);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < N; i++) mine[i] = shared[min(coords.column * N + i, coords.channels - 1)];
}

/* y = activation(BN(z)) + residual. The blocks with x = 0 also keep the statistics, which no block
 * reads; they do so even when this rank has no pixels. */
template <typename T, int N>
static __global__ void __launch_bounds__(YD__BN_THREADS, YD__BN_FORWARD_MIN_BLOCKS)
    yd__bn_forward_kernel(yd__bn_op op, int across)
{
    constexpr int Depth = YD__BN_FORWARD_DEPTH;
    const yd__bn_coords coords = yd__bn_locate_thread<N>(op.z, across);
    yd__bn_affine affine[N];
    yd__bn_share(coords, affine, [&](int c) {
        const yd__bn_batch batch = yd__bn_batch_of(&op, c);
        if (blockIdx.x == 0) yd__bn_save_stats(&op, c, batch);
        return yd__bn_affine_of(&op, c, (float)batch.mean, batch.inverse_deviation);
    });

    for (size_t done = coords.start; done < coords.pixels; done += Depth * coords.stride) {
        yd__pack<T, N> z[Depth] = {}, residual[Depth] = {};
#pragma unroll
        for (int k = 0; k < Depth; k++) {
            if (done + k * coords.stride >= coords.pixels) break;
            const size_t pixel = coords.pixels - 1 - done - k * coords.stride;
            z[k] = yd__load_pack<N>(yd__view_at<T>(op.z, pixel, coords.channel));
            if (op.residual.data)
                residual[k] = yd__load_pack<N>(yd__view_at<T>(op.residual, pixel, coords.channel));
        }
#pragma unroll
        for (int k = 0; k < Depth; k++) {
            if (done + k * coords.stride >= coords.pixels) break;
            const size_t pixel = coords.pixels - 1 - done - k * coords.stride;
            float y[N];
            yd__unpack(z[k], y);
#pragma unroll
            for (int i = 0; i < N; i++) y[i] = y[i] * affine[i].scale + affine[i].shift;
            yd__activate(op.activation, y);
            if (op.residual.data) yd__add_pack(residual[k], y);
            yd__store_floats(yd__view_at<T>(op.y, pixel, coords.channel), y);
        }
    }
}

/* Turns the gradient of y into that of the activation's input. */
template <int N, typename Coefficients>
YD__ON_DEVICE void yd__bn_inner_gradient(yd__activation activation, const Coefficients (&of)[N],
                                         const float (&z)[N], float (&gradient)[N])
{
    float u[N];
#pragma unroll
    for (int i = 0; i < N; i++) u[i] = z[i] * of[i].affine.scale + of[i].affine.shift;
    yd__activate_backward(activation, u, gradient);
}

struct yd__bn_sum_coefficients {
    yd__bn_affine affine;
    float mean;
};

/* Adds the threads' sums down the block's rows, into `parts`: the block's own 2 * z.c floats. */
template <int N>
YD__ON_DEVICE void yd__bn_sum_rows(const yd__bn_coords &coords, int across,
                                   const float (&sums)[2][N], int channels, float *parts)
{
    /* The odd pitch spreads a pack's channels over the banks. */
    constexpr int Pitch = YD__BN_THREADS + 1;
    float *shared = (float *)yd__shared_memory();
    __syncthreads(); /* the coefficients lay there */
#pragma unroll
    for (int i = 0; i < 2 * N; i++) shared[i * Pitch + threadIdx.x] = sums[i / N][i % N];
    __syncthreads();
    if ((int)threadIdx.x >= 2 * coords.channels) return;
    const int which = (int)threadIdx.x / coords.channels, c = (int)threadIdx.x % coords.channels;
    const float *column = shared + (which * N + c % N) * Pitch + c / N;
    float total = 0;
    for (int row = 0; row < coords.rows; row++) total += column[row * across];
    parts[which * channels + coords.first_channel + c] = total;
}

/* Leaves the backward sums in the workspace, as one row of floats per x of the grid. */
template <typename T, int N>
static __global__ void __launch_bounds__(YD__BN_THREADS, YD__BN_BACKWARD_MIN_BLOCKS)
    yd__bn_reduce_kernel(yd__bn_op op, int across)
{
    constexpr int Depth = YD__BN_BACKWARD_DEPTH;
    const yd__bn_coords coords = yd__bn_locate_thread<N>(op.z, across);
    yd__bn_sum_coefficients of[N];
    yd__bn_share(coords, of, [&](int c) {
        return yd__bn_sum_coefficients{yd__bn_saved_affine(&op, c), op.saved_stats[c]};
    });

    float sums[2][N] = {};
    for (size_t done = coords.start; done < coords.pixels; done += Depth * coords.stride) {
        yd__pack<T, N> zs[Depth] = {}, ys[Depth] = {};
#pragma unroll
        for (int k = 0; k < Depth; k++) {
            if (done + k * coords.stride >= coords.pixels) break;
            const size_t pixel = coords.pixels - 1 - done - k * coords.stride;
            zs[k] = yd__load_pack<N>(yd__view_at<T>(op.z, pixel, coords.channel));
            ys[k] = yd__load_pack<N>(yd__view_at<T>(op.y, pixel, coords.channel));
        }
#pragma unroll
        for (int k = 0; k < Depth; k++) { /* past the end, the gradient is 0 */
            float z[N], gradient[N];
            yd__unpack(zs[k], z);
            yd__unpack(ys[k], gradient);
            yd__bn_inner_gradient(op.activation, of, z, gradient);
#pragma unroll
            for (int i = 0; i < N; i++) {
                sums[0][i] += gradient[i];
                sums[1][i] += gradient[i] * (z[i] - of[i].mean);
            }
        }
    }
    yd__bn_sum_rows(coords, across, sums, op.z.c,
                    (float *)op.workspace + (size_t)blockIdx.x * 2 * op.z.c);
}

/* Adds the workspace's rows in double precision. A warp takes both sums of the block's channels,
 * from two rows at a time. */
static __global__ void __launch_bounds__(YD__BN_THREADS)
    yd__bn_finalize_kernel(yd__bn_op op, int rows)
{
    constexpr int Channels = YD__BN_FINALIZE_CHANNELS, Across = 2 * Channels;
    const int thread = (int)threadIdx.x, c = (int)blockIdx.x * Channels + thread % Channels;
    const int index = thread % Across / Channels * op.z.c + c;
    double *shared = (double *)yd__shared_memory(), total = 0;
    if (c < op.z.c) {
#pragma unroll 8
        for (int row = thread / Across; row < rows; row += YD__BN_THREADS / Across)
            total += ((const float *)op.workspace)[(size_t)row * 2 * op.z.c + index];
    }
    shared[thread] = total;
    __syncthreads();
    if (thread < Across && c < op.z.c) {
        for (int other = thread + Across; other < YD__BN_THREADS; other += Across)
            total += shared[other];
        op.stats[index] = total;
    }
    __syncthreads();
    if (thread < Channels && c < op.z.c && rows > 0 && op.gamma_gradient)
        yd__bn_add_gradients(&op, c);
}

struct yd__bn_backward_coefficients {
    yd__bn_affine affine;
    float slope, intercept; /* of the through_stats, as a line in z */
};

/* Replaces z by its gradient, and passes y's on to the residual. */
template <typename T, int N>
static __global__ void __launch_bounds__(YD__BN_THREADS, YD__BN_BACKWARD_MIN_BLOCKS)
    yd__bn_backward_kernel(yd__bn_op op, int across)
{
    constexpr int Depth = YD__BN_BACKWARD_DEPTH;
    const yd__bn_coords coords = yd__bn_locate_thread<N>(op.z, across);
    yd__bn_backward_coefficients of[N];
    yd__bn_share(coords, of, [&](int c) {
        const yd__bn_affine affine = yd__bn_saved_affine(&op, c);
        const yd__bn_stats_gradient through_stats = yd__bn_stats_gradient_of(&op, c, affine.scale);
        return yd__bn_backward_coefficients{affine, through_stats.slope,
                                            through_stats.offset -
                                                op.saved_stats[c] * through_stats.slope};
    });

    const bool adds = op.residual.data && op.accumulate;
    for (size_t done = coords.start; done < coords.pixels; done += Depth * coords.stride) {
        yd__pack<T, N> zs[Depth] = {}, ys[Depth] = {}, earlier[Depth] = {};
#pragma unroll
        for (int k = 0; k < Depth; k++) {
            const size_t pixel = done + k * coords.stride;
            if (pixel >= coords.pixels) break;
            zs[k] = yd__load_pack<N>(yd__view_at<T>(op.z, pixel, coords.channel));
            ys[k] = yd__load_pack<N>(yd__view_at<T>(op.y, pixel, coords.channel));
            if (adds)
                earlier[k] = yd__load_pack<N>(yd__view_at<T>(op.residual, pixel, coords.channel));
        }
#pragma unroll
        for (int k = 0; k < Depth; k++) {
            const size_t pixel = done + k * coords.stride;
            if (pixel >= coords.pixels) break;
            float z[N], gradient[N];
            if (op.residual.data) {
                yd__unpack(ys[k], gradient);
                yd__add_pack(earlier[k], gradient);
                yd__store_floats(yd__view_at<T>(op.residual, pixel, coords.channel), gradient);
            }
            yd__unpack(zs[k], z);
            yd__unpack(ys[k], gradient);
            yd__bn_inner_gradient(op.activation, of, z, gradient);
#pragma unroll
            for (int i = 0; i < N; i++)
                gradient[i] =
                    gradient[i] * of[i].affine.scale + (z[i] * of[i].slope + of[i].intercept);
            yd__store_floats(yd__view_at<T>(op.z, pixel, coords.channel), gradient);
        }
    }
}

size_t yd__cuda_bn_workspace(const yd__cuda *cuda, const yd__view *z)
{
    const size_t rows = (size_t)cuda->gpu.multiprocessors * YD__BN_BACKWARD_MIN_BLOCKS;
    return YD__MIN(rows, yd__view_pixels(z)) * 2 * z->c * sizeof(float);
}

/* Launches the kernel that `pick` gives for a packing, and returns the grid's x, which is at least
 * 1. Shared memory is sized for yd__bn_sum_rows, which needs the most. */
template <typename Pick>
static int yd__bn_launch(yd__cuda *cuda, const char *name, const yd__bn_op *op, int min_blocks,
                         int depth, Pick pick)
{
    dim3 grid;
    const auto fits = [&](auto element) {
        using T = decltype(element);
        return yd__view_is_packed<T>(op->z) && yd__view_is_packed<T>(op->y) &&
               yd__view_is_packed<T>(op->residual);
    };
    yd__cuda_by_packing(cuda, fits, [&](auto packing) {
        constexpr int N = decltype(packing)::lanes;
        const int packs = YD__CEIL_DIV(op->z.c, N), cuts = YD__CEIL_DIV(packs, YD__BN_MAX_ACROSS);
        /* An even number of packs keeps the cuts between 32-byte sectors. */
        const int across = cuts == 1 ? packs : YD__ROUND_UP(YD__CEIL_DIV(packs, cuts), 2);
        const size_t pixels_at_once = (size_t)(YD__BN_THREADS / across) * depth;
        const size_t wanted = YD__CEIL_DIV(yd__view_pixels(&op->z), pixels_at_once);
        const size_t rows = YD__MIN(wanted, (size_t)cuda->gpu.multiprocessors * min_blocks / cuts);
        grid = dim3((unsigned)YD__MAX(rows, (size_t)1), (unsigned)YD__CEIL_DIV(packs, across));
        yd__cuda_launch(cuda, name, pick(packing), grid, YD__BN_THREADS,
                        2 * N * (YD__BN_THREADS + 1) * sizeof(float), *op, across);
    });
    return (int)grid.x;
}

void yd__cuda_bn_forward(yd__device *device, const yd__bn_op *op)
{
    if (op->count == 0) return;
    yd__bn_launch(yd__cuda_of(device), "bn_forward", op, YD__BN_FORWARD_MIN_BLOCKS,
                  YD__BN_FORWARD_DEPTH,
                  [](auto packing) { return YD__KERNEL_FOR(yd__bn_forward_kernel, packing); });
}

void yd__cuda_bn_backward_reduce(yd__device *device, const yd__bn_op *op)
{
    yd__cuda *cuda = yd__cuda_of(device);
    int rows = 0;
    if (op->z.n > 0)
        rows = yd__bn_launch(
            cuda, "bn_backward_reduce", op, YD__BN_BACKWARD_MIN_BLOCKS, YD__BN_BACKWARD_DEPTH,
            [](auto packing) { return YD__KERNEL_FOR(yd__bn_reduce_kernel, packing); });
    yd__cuda_launch(cuda, "bn_backward_totals", yd__bn_finalize_kernel,
                    dim3(YD__CEIL_DIV(op->z.c, YD__BN_FINALIZE_CHANNELS)), YD__BN_THREADS,
                    YD__BN_THREADS * sizeof(double), *op, rows);
}

void yd__cuda_bn_backward(yd__device *device, const yd__bn_op *op)
{
    if (op->z.n == 0) return;
    yd__bn_launch(yd__cuda_of(device), "bn_backward", op, YD__BN_BACKWARD_MIN_BLOCKS,
                  YD__BN_BACKWARD_DEPTH,
                  [](auto packing) { return YD__KERNEL_FOR(yd__bn_backward_kernel, packing); });
}
