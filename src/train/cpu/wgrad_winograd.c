/* The weight gradient by Winograd's method. Each shard of tiles sums the gradient of the
 * transformed weights into matrices of its own, which are added in order and then transformed back.
 */
#include "infer/cpu/winograd_tiles.h"
#include "train/cpu/ops.h"

#include <string.h>

enum {
    YD__WINOGRAD_BLOCK_TILES = 48,
    YD__WINOGRAD_SHARD_TILES = 384, /* at least, so that clearing and adding the shards is cheap */
    YD__WINOGRAD_MAX_SHARDS = 64,
    YD__WINOGRAD_MAX_FLOATS = 8 << 20, /* over all shards */
    YD__WINOGRAD_TRANSFORM_COST = 12   /* of one channel, in products of two channels */
};

typedef struct yd__winograd_wgrad_job {
    const yd__cpu_train_kernels *train_kernels;
    const yd__conv_op *op;
    yd__tiling tiling;
    size_t thread_floats, shard_floats; /* the workspace is the threads' buffers, then the shards */
    int shards, parts, slices; /* parts of the output channels, and slices of the input's */
    float *partials;
    const yd__hook *hook;
} yd__winograd_wgrad_job;

static yd__winograd_wgrad_job yd__winograd_wgrad_shape(const yd__cpu *cpu, const yd__conv_op *op)
{
    yd__winograd_wgrad_job job = YD__ZERO;
    job.train_kernels = cpu->train_kernels;
    job.op = op;
    job.tiling = yd__tiling_of(cpu, op, false);
    job.thread_floats = yd__tile_buffer_floats(&job.tiling, YD__WINOGRAD_BLOCK_TILES, op->x.c) +
                        yd__tile_buffer_floats(&job.tiling, YD__WINOGRAD_BLOCK_TILES, op->y.c) +
                        (size_t)YD__BLOCK_PIXELS * cpu->kernels->panel_width;
    job.shard_floats = yd__winograd_pass_floats(&op->conv);
    size_t shards = job.tiling.count / YD__WINOGRAD_SHARD_TILES;
    shards = YD__MIN(shards, YD__WINOGRAD_MAX_FLOATS / job.shard_floats);
    job.shards = (int)YD__MAX(1, YD__MIN(shards, (size_t)YD__WINOGRAD_MAX_SHARDS));
    return job;
}

size_t yd__winograd_wgrad_workspace(const yd__cpu *cpu, const yd__conv_op *op)
{
    const yd__winograd_wgrad_job job = yd__winograd_wgrad_shape(cpu, op);
    return (yd__pool_size(cpu->pool) * job.thread_floats + job.shards * job.shard_floats) *
           sizeof(float);
}

/* Of the panel that begins at output channel `channel`, in whole vectors. */
static size_t yd__winograd_wgrad_width(const yd__winograd_wgrad_job *job, int channel)
{
    const yd__cpu_kernels *kernels = job->tiling.kernels;
    return (size_t)YD__ROUND_UP(YD__MIN(job->op->y.c - channel, kernels->panel_width),
                                kernels->lanes);
}

/* The row of input channel `row` in that panel, in one matrix of a shard. */
static float *yd__winograd_wgrad_panel(const yd__winograd_wgrad_job *job, int shard, size_t matrix,
                                       int channel, int row)
{
    return job->partials + shard * job->shard_floats +
           matrix * yd__winograd_matrix_floats(&job->op->conv) + (size_t)channel * job->op->x.c +
           row * yd__winograd_wgrad_width(job, channel);
}

static void yd__winograd_sum_shard(void *context, int task, int thread)
{
    const yd__winograd_wgrad_job *job = (const yd__winograd_wgrad_job *)context;
    const int wide = job->tiling.kernels->panel_width, shard = task / job->slices / job->parts;
    const yd__span part = yd__panel_part(job->tiling.kernels, job->op->y.c,
                                         task / job->slices % job->parts, job->parts);
    const yd__span slice = yd__slice_of(job->op->x.c, task % job->slices, job->slices);
    yd__tiling sliced = job->tiling;
    sliced.source = yd__view_slice(&job->op->x, slice.first, slice.end - slice.first);
    const yd__tiling *tiling = &sliced;
    float *memory = (float *)job->op->workspace + thread * job->thread_floats;
    const yd__tile_buffer sources =
        yd__tile_buffer_at(tiling, YD__WINOGRAD_BLOCK_TILES, tiling->source.c, &memory);
    const yd__tile_buffer gradients =
        yd__tile_buffer_at(tiling, YD__WINOGRAD_BLOCK_TILES, part.end - part.first, &memory);
    for (int matrix = 0; matrix < tiling->scheme->weights * tiling->scheme->weights; matrix++)
        for (int c = part.first; c < part.end; c += wide)
            memset(yd__winograd_wgrad_panel(job, shard, matrix, c, slice.first), 0,
                   sizeof(float) * yd__winograd_wgrad_width(job, c) * sources.channels);

    size_t first = tiling->count * shard / job->shards;
    const size_t end = tiling->count * (shard + 1) / job->shards;
    for (size_t left = YD__CEIL_DIV(end - first, YD__WINOGRAD_BLOCK_TILES); left > 0; left--) {
        const int count = (int)((end - first) / left);
        const float *starts[YD__BLOCK_PIXELS];
        yd__prefetchers ahead;
        yd__tiling_plan_prefetch(tiling, first, count, part, sources.channels, &ahead);
        yd__hook_plan_prefetch(job->hook, part, &ahead);
        yd__tiling_read_source(tiling, first, count, &sources);
        yd__tiling_run_hook(tiling, job->hook, shard, first, count, part);
        yd__tiling_read_target(tiling, job->train_kernels->transform_transposed, first, count,
                               &gradients, part.first);
        yd__patches patches = yd__tile_buffer_patches(&sources, count, starts);
        patches.ahead = &ahead;
        for (int place = 0; place < tiling->places; place++) {
            patches.offset = yd__tile_buffer_offset(&sources, place);
            const size_t matrix = yd__tiling_weights_of(tiling, place);
            for (int c = 0; c < gradients.channels; c += wide) {
                const yd__strip gradient = {gradients.places[place] + c,
                                            (size_t)gradients.channels};
                job->train_kernels->wgrad(
                    &patches, gradient, YD__MIN(gradients.channels - c, wide),
                    yd__winograd_wgrad_panel(job, shard, matrix, part.first + c, slice.first),
                    memory);
            }
        }
        first += count;
    }
}

static void yd__winograd_add_panel(void *context, int task, int thread)
{
    enum { TAPS = YD__WINOGRAD_TAPS * YD__WINOGRAD_TAPS };
    const yd__winograd_wgrad_job *job = (const yd__winograd_wgrad_job *)context;
    const yd__tiling *tiling = &job->tiling;
    const int depth = tiling->source.c, slices = yd__most_slices(depth);
    const int first = task / slices * tiling->kernels->panel_width;
    const int width = YD__MIN(tiling->target.c - first, tiling->kernels->panel_width);
    const int padded = (int)yd__winograd_wgrad_width(job, first);
    const yd__span slice = yd__slice_of(depth, task % slices, slices);
    float taps[TAPS][YD__WIDEST_PANEL], *from[YD__WINOGRAD_AREA], *to[TAPS];
    (void)thread;
    for (int matrix = 0; matrix < tiling->scheme->weights * tiling->scheme->weights; matrix++) {
        const yd__strip total = {yd__winograd_wgrad_panel(job, 0, matrix, first, slice.first), 0};
        for (int shard = 1; shard < job->shards; shard++) {
            const yd__strip part = {
                yd__winograd_wgrad_panel(job, shard, matrix, first, slice.first), 0};
            tiling->kernels->copy(total, part, 1, (slice.end - slice.first) * padded, true);
        }
        from[matrix] = total.data;
    }

    for (int tap = 0; tap < TAPS; tap++) to[tap] = taps[tap];
    for (int k = slice.first; k < slice.end; k++) {
        const yd__transform work = {from, to, (size_t)(k - slice.first) * padded, 0, padded, false};
        job->train_kernels->transform_transposed(tiling->kind, YD__WINOGRAD_FILTER, &work);
        for (int c = 0; c < width; c++) {
            float *filter = job->op->weight_gradient + ((size_t)(first + c) * depth + k) * TAPS;
            for (int tap = 0; tap < TAPS; tap++) filter[tap] += taps[tap][c];
        }
    }
}

/* Cuts the channels so that the busiest thread has the least to do. Each piece transforms its own
 * channels of both sides, and no sum depends on the cuts. */
static void yd__winograd_wgrad_cut(const yd__cpu *cpu, yd__winograd_wgrad_job *job)
{
    const int wide = cpu->kernels->panel_width, panels = YD__CEIL_DIV(job->op->y.c, wide);
    const int threads = yd__pool_size(cpu->pool), lines = yd__most_slices(job->op->x.c);
    int64_t least = INT64_MAX;
    for (int parts = 1; parts <= YD__MIN(panels, threads); parts++) {
        for (int slices = 1; slices <= YD__MIN(lines, threads); slices++) {
            const int64_t in = (int64_t)YD__CEIL_DIV(lines, slices) * YD__LINE_FLOATS,
                          out = YD__MIN(YD__CEIL_DIV(panels, parts) * wide, job->op->y.c);
            const int64_t cost = YD__CEIL_DIV(job->shards * parts * slices, threads) *
                                 (in * out + YD__WINOGRAD_TRANSFORM_COST * (in + out));
            if (cost >= least) continue;
            least = cost;
            job->parts = parts;
            job->slices = slices;
        }
    }
}

void yd__winograd_wgrad(yd__cpu *cpu, const yd__conv_op *op, yd__hook *hook)
{
    yd__winograd_wgrad_job job = yd__winograd_wgrad_shape(cpu, op);
    yd__winograd_wgrad_cut(cpu, &job);
    /* Each slice reads all of the target. */
    if (job.slices == 1)
        job.hook = hook;
    else if (hook)
        yd__hook_run_alone(cpu, hook, &op->y);
    job.partials = (float *)op->workspace + yd__pool_size(cpu->pool) * job.thread_floats;
    yd__pool_run(cpu->pool, job.shards * job.parts * job.slices, yd__winograd_sum_shard, &job);
    yd__pool_run(cpu->pool,
                 YD__CEIL_DIV(op->y.c, cpu->kernels->panel_width) * yd__most_slices(op->x.c),
                 yd__winograd_add_panel, &job);
}
