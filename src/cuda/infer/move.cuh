/* The ops without weights: max pool, upsample and Focus. A thread has one pack of one pixel of the
 * smaller side: the grid's x is that side's row, and its y goes along the row. Every element has
 * one writer, which gathers and adds in the CPU's order. */
#ifndef YD__CUDA_INFER_MOVE_CUH
#define YD__CUDA_INFER_MOVE_CUH

#include "cuda/runtime/element.cuh"
#include "infer/model/argmax.h"

enum { YD__MOVE_THREADS = 128, YD__MOVE_POOL_MIN_BLOCKS = 8 };

struct yd__move_coords {
    int line; /* among the rows of all images */
    int y, x, channel;
    size_t pixel;
};

/* False for a thread that is left over. */
template <int N>
YD__ON_DEVICE bool yd__move_locate_thread(const yd__view &small, yd__move_coords &coords)
{
    const int packs = small.c / N, index = (int)(blockIdx.y * YD__MOVE_THREADS + threadIdx.x);
    coords.line = (int)blockIdx.x;
    coords.y = coords.line % small.h;
    coords.x = index / packs;
    coords.channel = index % packs * N;
    coords.pixel = (size_t)coords.line * small.w + coords.x;
    return coords.x < small.w;
}

/* Calls `visit(pixel, dy, dx)` for the window around a thread's pixel, in memory order. */
template <typename Visit>
YD__ON_DEVICE void yd__move_each_neighbour(const yd__move_op &op, const yd__move_coords &coords,
                                           Visit visit)
{
    const int reach = op.window / 2;
    const int left = -min(reach, coords.x), right = min(reach, op.x.w - 1 - coords.x);
    for (int dy = -min(reach, coords.y); dy <= min(reach, op.x.h - 1 - coords.y); dy++) {
#pragma unroll 5 /* SPPF's window */
        for (int dx = left; dx <= right; dx++) visit(coords.pixel + (dy * op.x.w + dx), dy, dx);
    }
}

/* The pixel of the larger side that is at (dy, dx) in a thread's cell. */
YD__ON_DEVICE size_t yd__move_in_cell(const yd__view &large, const yd__move_coords &coords,
                                      int side, int dy, int dx)
{
    return ((size_t)coords.line * side + dy) * large.w + (coords.x * side + dx);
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

YD__SHARED void yd__move_focus(yd__device *device, const yd__move_op *op, bool backward);

#endif
