/* The ops without weights: max pool, upsample and Focus. A thread has one pack of one pixel of the
 * smaller side: the grid's x is that side's row, and its y goes along the row. Every element has
 * one writer, which gathers and adds in the CPU's order. */
#include "cuda/infer/ops.cuh"
#include "cuda/runtime/element.cuh"
#include "infer/model/winner.h"

enum { YD__MOVE_THREADS = 128, YD__MOVE_POOL_RESIDENT = 8, YD__MOVE_CLEARED_PIXELS = 32 };

struct yd__move_seat {
    int line; /* among the rows of all images */
    int y, x, channel;
    size_t pixel;
};

/* False for a thread that is left over. */
template <int N> YD__ON_DEVICE bool yd__move_take_seat(const yd__view &small, yd__move_seat &seat)
{
    const int packs = small.c / N, index = (int)(blockIdx.y * YD__MOVE_THREADS + threadIdx.x);
    seat.line = (int)blockIdx.x;
    seat.y = seat.line % small.h;
    seat.x = index / packs;
    seat.channel = index % packs * N;
    seat.pixel = (size_t)seat.line * small.w + seat.x;
    return seat.x < small.w;
}

/* Calls `visit(pixel, dy, dx)` for the window around a seat, in memory order. */
template <typename Visit>
YD__ON_DEVICE void yd__move_each_neighbour(const yd__move_op &op, const yd__move_seat &seat,
                                           Visit visit)
{
    const int reach = op.window / 2;
    const int left = -min(reach, seat.x), right = min(reach, op.x.w - 1 - seat.x);
    for (int dy = -min(reach, seat.y); dy <= min(reach, op.x.h - 1 - seat.y); dy++) {
#pragma unroll 5 /* SPPF's window */
        for (int dx = left; dx <= right; dx++) visit(seat.pixel + (dy * op.x.w + dx), dy, dx);
    }
}

/* Of equal values, the first wins. */
template <typename T, int N>
static __global__ void __launch_bounds__(YD__MOVE_THREADS, YD__MOVE_POOL_RESIDENT)
    yd__move_pool_kernel(yd__move_op op)
{
    yd__move_seat seat;
    if (!yd__move_take_seat<N>(op.x, seat)) return;
    const int top = -min(op.window / 2, seat.y), left = -min(op.window / 2, seat.x);
    float best[N];
    int argmax[N];
    yd__load_floats(yd__view_at<T>(op.x, seat.pixel + (top * op.x.w + left), seat.channel), best);
#pragma unroll
    for (int i = 0; i < N; i++) argmax[i] = yd__winner_of(op.window, top, left);

    yd__move_each_neighbour(op, seat, [&](size_t pixel, int dy, int dx) {
        float values[N];
        yd__load_floats(yd__view_at<T>(op.x, pixel, seat.channel), values);
#pragma unroll
        for (int i = 0; i < N; i++) {
            const bool wins = values[i] > best[i];
            argmax[i] = wins ? yd__winner_of(op.window, dy, dx) : argmax[i];
            best[i] = wins ? values[i] : best[i];
        }
    });
    yd__store_floats(yd__view_at<T>(op.y, seat.pixel, seat.channel), best);
    if (!op.argmax) return;

    uint8_t bytes[N];
#pragma unroll
    for (int i = 0; i < N; i++) bytes[i] = (uint8_t)argmax[i];
    yd__pack<uint8_t, N> pack;
    memcpy(&pack.bits, bytes, N);
    yd__store_pack(op.argmax + seat.pixel * op.x.c + seat.channel, pack);
}

/* Takes the gradient of every window that this element won. */
template <typename T, int N>
static __global__ void __launch_bounds__(YD__MOVE_THREADS, YD__MOVE_POOL_RESIDENT)
    yd__move_unpool_kernel(yd__move_op op)
{
    yd__move_seat seat;
    if (!yd__move_take_seat<N>(op.x, seat)) return;
    T *to = yd__view_at<T>(op.x, seat.pixel, seat.channel);
    float sums[N] = {};
    if (op.accumulate) yd__load_floats(to, sums);
    yd__move_each_neighbour(op, seat, [&](size_t pixel, int dy, int dx) {
        const auto pack = yd__load_pack<N>(op.argmax + pixel * op.x.c + seat.channel);
        float gradient[N];
        uint8_t argmax[N];
        yd__load_floats(yd__view_at<T>(op.y, pixel, seat.channel), gradient);
        memcpy(argmax, &pack.bits, N);
#pragma unroll
        for (int i = 0; i < N; i++)
            if (argmax[i] == yd__winner_of(op.window, -dy, -dx)) sums[i] += gradient[i];
    });
    yd__store_floats(to, sums);
}

/* The pixel of the larger side that is at (dy, dx) in a seat's cell. */
YD__ON_DEVICE size_t yd__move_in_cell(const yd__view &large, const yd__move_seat &seat, int side,
                                      int dy, int dx)
{
    return ((size_t)seat.line * side + dy) * large.w + (seat.x * side + dx);
}

template <typename T, int N>
static __global__ void __launch_bounds__(YD__MOVE_THREADS) yd__move_spread_kernel(yd__move_op op)
{
    yd__move_seat seat;
    if (!yd__move_take_seat<N>(op.x, seat)) return;
    const yd__pack<T, N> pack = yd__load_pack<N>(yd__view_at<T>(op.x, seat.pixel, seat.channel));
    for (int dy = 0; dy < op.window; dy++) {
#pragma unroll 2
        for (int dx = 0; dx < op.window; dx++) {
            const size_t pixel = yd__move_in_cell(op.y, seat, op.window, dy, dx);
            yd__store_pack(yd__view_at<T>(op.y, pixel, seat.channel), pack);
        }
    }
}

template <typename T, int N>
static __global__ void __launch_bounds__(YD__MOVE_THREADS) yd__move_collect_kernel(yd__move_op op)
{
    yd__move_seat seat;
    if (!yd__move_take_seat<N>(op.x, seat)) return;
    T *to = yd__view_at<T>(op.x, seat.pixel, seat.channel);
    float sums[N] = {};
    if (op.accumulate) yd__load_floats(to, sums);
    for (int dy = 0; dy < op.window; dy++) {
#pragma unroll 2
        for (int dx = 0; dx < op.window; dx++) {
            const size_t pixel = yd__move_in_cell(op.y, seat, op.window, dy, dx);
            yd__add_pack(yd__load_pack<N>(yd__view_at<T>(op.y, pixel, seat.channel)), sums);
        }
    }
    yd__store_floats(to, sums);
}

/* y's channels are those of the four corners of a cell of x, column by column. */
template <typename T, int N>
static __global__ void __launch_bounds__(YD__MOVE_THREADS)
    yd__move_focus_kernel(yd__move_op op, bool backward)
{
    yd__move_seat seat;
    if (!yd__move_take_seat<N>(op.y, seat)) return;
    const int corner = seat.channel / op.x.c;
    T *x = yd__view_at<T>(op.x, yd__move_in_cell(op.x, seat, 2, corner % 2, corner / 2),
                          seat.channel % op.x.c);
    T *y = yd__view_at<T>(op.y, seat.pixel, seat.channel);
    float values[N];
    yd__load_floats(backward ? y : x, values);
    if (backward && op.accumulate) yd__add_pack(yd__load_pack<N>(x), values);
    yd__store_floats(backward ? x : y, values);
}

template <typename T>
static __global__ void __launch_bounds__(YD__MOVE_THREADS) yd__move_zero_kernel(yd__view view)
{
    const size_t first = (size_t)blockIdx.x * YD__MOVE_CLEARED_PIXELS;
    const size_t left = yd__view_pixels(&view) - first;
    yd__clear_pixels<T>(view, first, (int)YD__MIN(left, (size_t)YD__MOVE_CLEARED_PIXELS));
}

/* Launches the kernel that `pick` gives for a packing, over the view `small`. */
template <typename Pick, typename... More>
static void yd__move_launch(yd__device *device, const char *name, const yd__move_op *op,
                            const yd__view &small, Pick pick, More... more)
{
    yd__cuda *cuda = yd__cuda_of(device);
    const auto fits = [&](auto element) {
        using T = decltype(element);
        return yd__view_is_packed<T>(op->x) && yd__view_is_packed<T>(op->y) &&
               (uintptr_t)op->argmax % yd__pack_lanes<T> == 0;
    };
    yd__cuda_by_packing(cuda, fits, [&](auto packing) {
        const int row_packs = small.w * (small.c / decltype(packing)::lanes);
        const dim3 grid(small.n * small.h, YD__CEIL_DIV(row_packs, YD__MOVE_THREADS));
        yd__cuda_launch(cuda, name, pick(packing), grid, YD__MOVE_THREADS, 0, *op, more...);
    });
}

void yd__cuda_max_pool_forward(yd__device *device, const yd__move_op *op)
{
    yd__move_launch(device, "max_pool_forward", op, op->x,
                    [](auto packing) { return YD__KERNEL_FOR(yd__move_pool_kernel, packing); });
}

void yd__cuda_max_pool_backward(yd__device *device, const yd__move_op *op)
{
    yd__move_launch(device, "max_pool_backward", op, op->x,
                    [](auto packing) { return YD__KERNEL_FOR(yd__move_unpool_kernel, packing); });
}

void yd__cuda_upsample_forward(yd__device *device, const yd__move_op *op)
{
    yd__move_launch(device, "upsample_forward", op, op->x,
                    [](auto packing) { return YD__KERNEL_FOR(yd__move_spread_kernel, packing); });
}

void yd__cuda_upsample_backward(yd__device *device, const yd__move_op *op)
{
    yd__move_launch(device, "upsample_backward", op, op->x,
                    [](auto packing) { return YD__KERNEL_FOR(yd__move_collect_kernel, packing); });
}

static void yd__move_focus(yd__device *device, const yd__move_op *op, bool backward)
{
    const auto pick = [](auto packing) { return YD__KERNEL_FOR(yd__move_focus_kernel, packing); };
    yd__move_launch(device, "focus", op, op->y, pick, backward);
}

void yd__cuda_focus_forward(yd__device *device, const yd__move_op *op)
{
    yd__move_focus(device, op, false);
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
