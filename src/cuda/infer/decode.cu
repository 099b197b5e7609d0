/* Decoding takes three kernels. The first finds each prediction's best score. The second picks each
 * image's predictions in order, and leaves in each row a note of whose it is. The third fills the
 * rows. All but the second can spread one image over the whole GPU. */
#include "cuda/infer/distance.cuh"
#include "infer/heads/anchor_box.h"

enum {
    YD__PICK_THREADS = 1024,
    YD__FILL_THREADS = 256,
    YD__FILL_WARPS = YD__FILL_THREADS / YD__WARP,
    YD__FILL_MIN_BLOCKS = 4 /* blocks per multiprocessor */
};

/* Where a row holds its note. */
enum { YD__NOTE_LEVEL, YD__NOTE_ANCHOR, YD__NOTE_Y, YD__NOTE_X };

YD__ON_DEVICE float *yd__decode_row(const yd__decode_op &op, int image, int row)
{
    return op.rows +
           (image * yd__image_predictions(&op.heads) + row) * yd__prediction_size(&op.heads);
}

template <typename T>
YD__ON_DEVICE const T *yd__decode_logits(const yd__head_outputs &heads, int image, int level,
                                         int anchor, int y, int x)
{
    const yd__view *view = &heads.levels[level];
    return (const T *)view->data + yd__anchor_offset(&heads, view, image, anchor, y, x);
}

/* Numbers the block's threads that are `kept`, from `count` on, and moves that past them. */
YD__ON_DEVICE int yd__decode_number(bool kept, int &count)
{
    static_assert(YD__PICK_THREADS == YD__WARP * YD__WARP, "a lane reads each warp's count");
    int *counts = (int *)yd__shared_memory();
    const unsigned lane = threadIdx.x % YD__WARP, warp = threadIdx.x / YD__WARP;
    const unsigned lanes = __ballot_sync(YD__WHOLE_WARP, kept);
    if (lane == 0) counts[warp] = __popc(lanes);
    __syncthreads();
    const int theirs = counts[lane];
    __syncthreads();
    const int number =
        count + yd__warp_sum(lane < warp ? theirs : 0) + __popc(lanes & ((1u << lane) - 1));
    count += yd__warp_sum(theirs);
    return number;
}

/* A prediction's best score, or any other that is not above the threshold if that is not. */
template <typename T>
YD__ON_DEVICE float yd__decode_score(const yd__decode_op &op, int image, int prediction)
{
    const yd__head_outputs &heads = op.heads;
    if (heads.classes[0].data) {
        const yd__cell cell = yd__cell_of_point(&heads, prediction);
        const T *logits = yd__cell_at<T>(heads.classes[cell.level], image, cell);
        return yd__sigmoid(yd__largest_element(logits, heads.class_count));
    }
    int level = 0;
    for (; prediction >= (int)yd__level_predictions(&heads, level); level++)
        prediction -= (int)yd__level_predictions(&heads, level);
    const int height = heads.levels[level].h, width = heads.levels[level].w;
    const T *logits = yd__decode_logits<T>(heads, image, level, prediction / width / height,
                                           prediction / width % height, prediction % width);
    const float object = yd__sigmoid(yd__to_float(logits[YD__PRED_OBJECT]));
    if (!(object > op.threshold)) return object;
    return object * yd__sigmoid(yd__largest_element(logits + YD__PRED_CLASSES, heads.class_count));
}

/* A thread for each prediction leaves its score in the objectness of the row that has its number,
 * where no note goes. The grid's x is the image. */
template <typename T>
static __global__ void __launch_bounds__(YD__FILL_THREADS) yd__decode_score_kernel(yd__decode_op op)
{
    const int image = (int)blockIdx.x;
    for (int i = (int)(blockIdx.y * YD__FILL_THREADS + threadIdx.x);
         i < (int)yd__image_predictions(&op.heads); i += gridDim.y * YD__FILL_THREADS)
        yd__decode_row(op, image, i)[YD__PRED_OBJECT] = yd__decode_score<T>(op, image, i);
}

/* A block per image. */
static __global__ void __launch_bounds__(YD__PICK_THREADS) yd__decode_pick_kernel(yd__decode_op op)
{
    const int image = (int)blockIdx.x;
    int count = 0, before = 0;
    for (int level = 0; level < op.heads.level_count; level++) {
        const int height = op.heads.levels[level].h, width = op.heads.levels[level].w;
        const int predictions = (int)yd__level_predictions(&op.heads, level);
        for (int first = 0; first < predictions; first += YD__PICK_THREADS) {
            const int prediction = first + (int)threadIdx.x;
            const int anchor = prediction / width / height, y = prediction / width % height,
                      x = prediction % width;
            const bool kept =
                prediction < predictions &&
                yd__decode_row(op, image, before + prediction)[YD__PRED_OBJECT] > op.threshold;
            const int number = yd__decode_number(kept, count);
            if (!kept) continue;
            float *note = yd__decode_row(op, image, number);
            note[YD__NOTE_LEVEL] = (float)level;
            note[YD__NOTE_ANCHOR] = (float)anchor;
            note[YD__NOTE_Y] = (float)y;
            note[YD__NOTE_X] = (float)x;
        }
        before += predictions;
    }
    if (threadIdx.x == 0) op.row_counts[image] = count;
}

/* The grid's x is the image, whose rows the warps take in turns. */
template <typename T>
static __global__ void __launch_bounds__(YD__FILL_THREADS) yd__decode_fill_kernel(yd__decode_op op)
{
    const int image = (int)blockIdx.x, lane = (int)threadIdx.x % YD__WARP,
              count = op.row_counts[image];
    for (int number = (int)(blockIdx.y * YD__FILL_WARPS + threadIdx.x / YD__WARP); number < count;
         number += (int)gridDim.y * YD__FILL_WARPS) {
        float *row = yd__decode_row(op, image, number);
        const int level = (int)row[YD__NOTE_LEVEL], anchor = (int)row[YD__NOTE_ANCHOR];
        const int y = (int)row[YD__NOTE_Y], x = (int)row[YD__NOTE_X];
        const T *logits = yd__decode_logits<T>(op.heads, image, level, anchor, y, x);
        for (int i = YD__PRED_OBJECT + lane; i < yd__prediction_size(&op.heads); i += YD__WARP)
            row[i] = yd__sigmoid(yd__to_float(logits[i]));
        __syncwarp(); /* the box replaces the note */
        if (lane > 0) continue;
        const float box[4] = {yd__to_float(logits[YD__PRED_X]), yd__to_float(logits[YD__PRED_Y]),
                              yd__to_float(logits[YD__PRED_W]), yd__to_float(logits[YD__PRED_H])};
        yd__anchor_decode_box(box, yd__anchor_size(&op.heads, level, anchor),
                              op.heads.strides[level], y, x, row);
    }
}

/* The same for the anchor-free head. A warp's first four lanes do the sides. */
template <typename T>
static __global__ void __launch_bounds__(YD__FILL_THREADS, 2)
    yd__decode_fill_points_kernel(yd__decode_op op)
{
    const int image = (int)blockIdx.x, lane = (int)threadIdx.x % YD__WARP,
              count = op.row_counts[image];
    for (int number = (int)(blockIdx.y * YD__FILL_WARPS + threadIdx.x / YD__WARP); number < count;
         number += (int)gridDim.y * YD__FILL_WARPS) {
        float *row = yd__decode_row(op, image, number);
        const yd__cell cell = {(int)row[YD__NOTE_LEVEL], (int)row[YD__NOTE_Y],
                               (int)row[YD__NOTE_X]};
        const T *logits = yd__cell_at<T>(op.heads.classes[cell.level], image, cell);
        for (int i = lane; i < op.heads.class_count; i += YD__WARP)
            row[YD__PRED_CLASSES + i] = yd__sigmoid(yd__to_float(logits[i]));
        const float own =
            lane < YD__SIDES ? yd__predicted_distance<T>(op.heads, image, cell, lane) : 0;
        float distances[YD__SIDES];
#pragma unroll
        for (int side = 0; side < YD__SIDES; side++)
            distances[side] = __shfl_sync(YD__WHOLE_WARP, own, side);
        __syncwarp(); /* the box replaces the note */
        if (lane == 0)
            yd__anchor_free_decode_box(distances, op.heads.strides[cell.level], cell.y, cell.x,
                                       row);
    }
}

static void yd__decode_run(yd__cuda *cuda, const yd__decode_op *op, bool has_anchors)
{
    const int images = op->heads.levels[0].n;
    if (images == 0) return;
    const dim3 grid(images, YD__CEIL_DIV(cuda->gpu.multiprocessors * YD__FILL_MIN_BLOCKS, images));
    yd__cuda_by_element(cuda, [&](auto element) {
        using T = decltype(element);
        yd__cuda_launch(cuda, "decode_score", yd__decode_score_kernel<T>, grid, YD__FILL_THREADS, 0,
                        *op);
        yd__cuda_launch(cuda, "decode_pick", yd__decode_pick_kernel, dim3(images), YD__PICK_THREADS,
                        YD__WARP * sizeof(int), *op);
        yd__cuda_launch(cuda, "decode_fill",
                        has_anchors ? yd__decode_fill_kernel<T> : yd__decode_fill_points_kernel<T>,
                        grid, YD__FILL_THREADS, 0, *op);
    });
}

void yd__cuda_decode(yd__device *device, const yd__decode_op *op)
{
    yd__decode_run(yd__cuda_of(device), op, true);
}

void yd__cuda_anchor_free_decode(yd__device *device, const yd__decode_op *op)
{
    yd__decode_run(yd__cuda_of(device), op, false);
}
