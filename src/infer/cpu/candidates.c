#include "infer/cpu/candidates.h"

#include "infer/cpu/matmul.h"

#include <string.h>

/* Every processor has vectors of this size, and the search is bound by memory. */
typedef float yd__logit_vector __attribute__((vector_size(16)));
typedef int32_t yd__logit_mask __attribute__((vector_size(16)));

bool yd__any_above(const float *logits, int count, float bound)
{
    const yd__logit_vector bounds = {bound, bound, bound, bound};
    yd__logit_mask above = YD__ZERO;
    int i = 0;
    for (; i + 4 <= count; i += 4) {
        yd__logit_vector some;
        memcpy(&some, logits + i, sizeof some);
        above |= (yd__logit_mask)(some > bounds);
    }
    for (; i < count; i++) above[0] |= logits[i] > bound;
    return (above[0] | above[1] | above[2] | above[3]) != 0;
}

float yd__logit_bound(float threshold)
{
    const float lower = 0.999f * YD__MIN(threshold, 1.0f);
    return lower > 1e-30f ? logf(lower / (1 - lower)) : -INFINITY;
}

typedef struct yd__candidates_job {
    const yd__cpu_kernels *kernels;
    const yd__conv_op *op;
    yd__panels weights; /* of the logits, if they are the op's own; otherwise without data */
    uint8_t *is_candidate;
    int shards;
} yd__candidates_job;

/* The weights of the logits, a flag for each pixel, and one for each cell. */
size_t yd__candidates_workspace(const yd__conv_op *op)
{
    return yd__panels_floats(op->x.c, YD__MAX_ANCHORS) * sizeof(float) +
           2 * yd__view_pixels(&op->y);
}

/* Copies the columns of the logits from the op's panels. */
static void yd__candidates_pack(const yd__cpu_kernels *kernels, const yd__conv_op *op,
                                yd__panels to)
{
    const int wide = kernels->panel_width;
    memset(to.data, 0, yd__panels_floats(to.depth, to.width) * sizeof(float));
    for (int i = 0; i < to.width; i++) {
        const int channel = op->candidates.first + i * op->candidates.step;
        const int left = channel / wide * wide, to_left = i / wide * wide;
        const size_t pitch = YD__ROUND_UP(YD__MIN(op->y.c - left, wide), kernels->lanes);
        const size_t to_pitch = YD__ROUND_UP(YD__MIN(to.width - to_left, wide), kernels->lanes);
        const float *from = (const float *)op->packed + (size_t)left * to.depth + channel % wide;
        float *column = to.data + (size_t)to_left * to.depth + i % wide;
        for (int k = 0; k < to.depth; k++) column[k * to_pitch] = from[k * pitch];
    }
}

/* Computes only the logits of a block, and writes them to y. */
static void yd__candidates_predict(const yd__candidates_job *job, size_t first, int count)
{
    const yd__conv_op *op = job->op;
    float sums[YD__BLOCK_PIXELS][YD__MAX_ANCHORS];
    const yd__strip product = {sums[0], YD__MAX_ANCHORS};
    yd__matmul(job->kernels, yd__view_strip(&op->x, first, 0), count, job->weights, product);
    for (int pixel = 0; pixel < count; pixel++)
        for (int i = 0, c = op->candidates.first; c < op->y.c; i++, c += op->candidates.step)
            *yd__view_at(&op->y, first + pixel, c) = sums[pixel][i] + op->shift[c];
}

static void yd__candidates_test_shard(void *context, int shard, int thread)
{
    const yd__candidates_job *job = (const yd__candidates_job *)context;
    const yd__candidates *candidates = &job->op->candidates;
    const yd__view *view = &candidates->logits;
    const size_t pixels = yd__view_pixels(view),
                 end = yd__shard_start(pixels, shard + 1, job->shards);
    const float bound = yd__logit_bound(candidates->threshold);
    (void)thread;
    for (size_t pixel = yd__shard_start(pixels, shard, job->shards); pixel < end; pixel++) {
        if (job->weights.data && pixel % YD__BLOCK_PIXELS == 0)
            yd__candidates_predict(job, pixel, yd__block_pixels(pixel, end));
        const float *logits = yd__view_at(view, pixel, 0);
        bool passes = false;
        if (candidates->positive_cells)
            passes = candidates->positive_cells[pixel];
        else if (candidates->step == 1)
            passes = yd__any_above(logits + candidates->first, view->c - candidates->first, bound);
        else
            for (int c = candidates->first; c < view->c; c += candidates->step)
                passes |= logits[c] > bound;
        job->is_candidate[pixel] = passes;
    }
}

const uint8_t *yd__candidates_find(yd__cpu *cpu, const yd__conv_op *op, int side, void *workspace)
{
    if (!op->candidates.logits.data) return NULL;
    const yd__candidates *candidates = &op->candidates;
    const yd__view *y = &op->y;
    const size_t pixels = yd__view_pixels(y);
    float *weights = (float *)workspace;
    yd__candidates_job job = YD__ZERO;
    job.kernels = cpu->kernels;
    job.op = op;
    job.is_candidate = (uint8_t *)(weights + yd__panels_floats(op->x.c, YD__MAX_ANCHORS));
    job.shards = yd__shard_count(pixels);
    if (candidates->logits.data == y->data) {
        const yd__panels own = {weights, op->x.c,
                                YD__CEIL_DIV(y->c - candidates->first, candidates->step)};
        yd__candidates_pack(cpu->kernels, op, job.weights = own);
    }
    yd__pool_run(cpu->pool, job.shards, yd__candidates_test_shard, &job);

    const int reach = candidates->reach;
    const size_t rows = YD__CEIL_DIV(y->h, side), columns = YD__CEIL_DIV(y->w, side);
    uint8_t *needed = (uint8_t *)memset(job.is_candidate + pixels, 0, y->n * rows * columns);
    for (size_t pixel = 0; pixel < pixels; pixel++) {
        if (!job.is_candidate[pixel]) continue;
        const int column = (int)(pixel % y->w), row = (int)(pixel / y->w % y->h);
        const int left = YD__MAX(column - reach, 0) / side,
                  right = YD__MIN(column + reach, y->w - 1) / side;
        const int top = YD__MAX(row - reach, 0) / side,
                  bottom = YD__MIN(row + reach, y->h - 1) / side;
        for (int line = top; line <= bottom; line++)
            memset(needed + (pixel / y->w / y->h * rows + line) * columns + left, 1,
                   right + 1 - left);
    }
    return needed;
}
