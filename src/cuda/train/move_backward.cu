/* The gradients of max pool, upsample and Focus. */
#include "cuda/infer/move.cuh"
#include "cuda/train/ops.cuh"

enum { YD__MOVE_CLEARED_PIXELS = 32 };

/* Takes the gradient of every window that this element won. */
template <typename T, int N>
static __global__ void __launch_bounds__(YD__MOVE_THREADS, YD__MOVE_POOL_MIN_BLOCKS)
    yd__move_unpool_kernel(yd__move_op op)
{
    yd__move_coords coords;
    if (!yd__move_locate_thread<N>(op.x, coords)) return;
    T *to = yd__view_at<T>(op.x, coords.pixel, coords.channel);
    float sums[N] = {};
    if (op.accumulate) yd__load_floats(to, sums);
    yd__move_each_neighbour(op, coords, [&](size_t pixel, int dy, int dx) {
        const auto pack = yd__load_pack<N>(op.argmax + pixel * op.x.c + coords.channel);
        float gradient[N];
        uint8_t argmax[N];
        yd__load_floats(yd__view_at<T>(op.y, pixel, coords.channel), gradient);
        memcpy(argmax, &pack.bits, N);
#pragma unroll
        for (int i = 0; i < N; i++)
            if (argmax[i] == yd__argmax_of(op.window, -dy, -dx)) sums[i] += gradient[i];
    });
    yd__store_floats(to, sums);
}

template <typename T, int N>
static __global__ void __launch_bounds__(YD__MOVE_THREADS) yd__move_collect_kernel(yd__move_op op)
{
    yd__move_coords coords;
    if (!yd__move_locate_thread<N>(op.x, coords)) return;
    T *to = yd__view_at<T>(op.x, coords.pixel, coords.channel);
    float sums[N] = {};
    if (op.accumulate) yd__load_floats(to, sums);
    for (int dy = 0; dy < op.window; dy++) {
#pragma unroll 2
        for (int dx = 0; dx < op.window; dx++) {
            const size_t pixel = yd__move_in_cell(op.y, coords, op.window, dy, dx);
            yd__add_pack(yd__load_pack<N>(yd__view_at<T>(op.y, pixel, coords.channel)), sums);
        }
    }
    yd__store_floats(to, sums);
}

template <typename T>
static __global__ void __launch_bounds__(YD__MOVE_THREADS) yd__move_zero_kernel(yd__view view)
{
    const size_t first = (size_t)blockIdx.x * YD__MOVE_CLEARED_PIXELS;
    const size_t left = yd__view_pixels(&view) - first;
    yd__clear_pixels<T>(view, first, (int)YD__MIN(left, (size_t)YD__MOVE_CLEARED_PIXELS));
}

void yd__cuda_max_pool_backward(yd__device *device, const yd__move_op *op)
{
    yd__move_launch(device, "max_pool_backward", op, op->x,
                    [](auto packing) { return YD__KERNEL_FOR(yd__move_unpool_kernel, packing); });
}

void yd__cuda_upsample_backward(yd__device *device, const yd__move_op *op)
{
    yd__move_launch(device, "upsample_backward", op, op->x,
                    [](auto packing) { return YD__KERNEL_FOR(yd__move_collect_kernel, packing); });
}

void yd__cuda_focus_backward(yd__device *device, const yd__move_op *op)
{
    yd__move_focus(device, op, true);
}

void yd__cuda_zero_view(yd__device *device, const yd__view *view)
{
    yd__cuda *cuda = yd__cuda_of(device);
    const dim3 grid((unsigned)YD__CEIL_DIV(yd__view_pixels(view), YD__MOVE_CLEARED_PIXELS));
    yd__cuda_by_element(cuda, [&](auto element) {
        yd__cuda_launch(cuda, "zero_view", yd__move_zero_kernel<decltype(element)>, grid,
                        YD__MOVE_THREADS, 0, *view);
    });
}
