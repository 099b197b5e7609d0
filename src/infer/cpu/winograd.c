/* The forward pass, and the data gradient, which is the convolution by the mirrored
 * filters. Packed weights are the forward pass's matrices, then the gradient's, each in panels. */
#include "infer/cpu/winograd.h"

#include "infer/cpu/candidates.h"
#include "infer/cpu/winograd_tiles.h"

enum {
    /* Below these widths, or a vector, the transforms cost more than they save. */
    YD__WINOGRAD_LEAST_CHANNELS = 8,
    YD__WINOGRAD_LEAST_STRIDE2_CHANNELS = 24,
    /* Blocks are made of whole runs, which fill the kernels' registers. */
    YD__WINOGRAD_RUN = 6,
    /* A block's two buffers should stay in the second-level cache, but if they cannot, many tiles
     * should share each pass over the weights. */
    YD__WINOGRAD_CACHED_FLOATS = 64 << 10,
    YD__WINOGRAD_LEAST_RUNS = 2,
    YD__WINOGRAD_MOST_RUNS = 8,
    YD__WINOGRAD_STREAMING_RUNS = 4
};

bool yd__winograd_suits(const yd__cpu *cpu, const yd__conv *conv)
{
    const int lanes = cpu->kernels->lanes;
    /* With the widest vectors, the direct method is slow on 16 channels too. */
    const int least = conv->stride == 1 || lanes == YD__MOST_LANES
                          ? YD__MAX(lanes, (int)YD__WINOGRAD_LEAST_CHANNELS)
                          : (int)YD__WINOGRAD_LEAST_STRIDE2_CHANNELS;
    return cpu->kernels->transform && conv->kernel == YD__WINOGRAD_TAPS && conv->stride <= 2 &&
           conv->padding == 1 && conv->dilation == 1 && conv->groups == 1 &&
           YD__MIN(conv->in_channels, conv->out_channels) >= least;
}

size_t yd__winograd_packed_bytes(const yd__conv *conv)
{
    return 2 * yd__winograd_pass_floats(conv) * sizeof(float);
}

typedef struct yd__winograd_packing {
    const yd__cpu_kernels *kernels;
    const yd__conv *conv;
    bool backward;
    const float *weights;
    float *packed;
} yd__winograd_packing;

static void yd__winograd_pack_panel(void *context, int task, int thread)
{
    enum { TAPS = YD__WINOGRAD_TAPS * YD__WINOGRAD_TAPS };
    const yd__winograd_packing *job = (const yd__winograd_packing *)context;
    const size_t in = (size_t)job->conv->in_channels, out = (size_t)job->conv->out_channels;
    const size_t depth = job->backward ? out : in, columns = job->backward ? in : out;
    const int slices = yd__most_slices((int)depth);
    const yd__span slice = yd__slice_of((int)depth, task % slices, slices);
    const size_t first = (size_t)(task / slices) * job->kernels->panel_width;
    const size_t width = YD__MIN(columns - first, (size_t)job->kernels->panel_width);
    const yd__winograd_kind kind = yd__winograd_kind_of(job->conv, job->backward);
    const int side = yd__winograd_schemes[kind].weights;
    const size_t padded = YD__ROUND_UP(width, job->kernels->lanes);
    float taps[TAPS][YD__WIDEST_PANEL] = YD__ZERO, *from[TAPS], *to[YD__WINOGRAD_AREA];
    (void)thread;
    for (int tap = 0; tap < TAPS; tap++) from[tap] = taps[job->backward ? TAPS - 1 - tap : tap];
    for (int matrix = 0; matrix < side * side; matrix++)
        to[matrix] = job->packed + matrix * yd__winograd_matrix_floats(job->conv) + first * depth;

    for (size_t k = (size_t)slice.first; k < (size_t)slice.end; k++) {
        for (size_t c = 0; c < width; c++) {
            const size_t filter = job->backward ? k * in + first + c : (first + c) * in + k;
            for (int tap = 0; tap < TAPS; tap++) taps[tap][c] = job->weights[filter * TAPS + tap];
        }
        const yd__transform work = {from, to, 0, k * padded, (int)padded, false};
        job->kernels->transform(kind, YD__WINOGRAD_FILTER, &work);
    }
}

void yd__winograd_pack(yd__cpu *cpu, const yd__conv *conv, const float *weights, bool backward,
                       float *packed)
{
    const int wide = cpu->kernels->panel_width;
    yd__winograd_packing job = {cpu->kernels, conv, false, weights, packed};
    yd__pool_run(cpu->pool,
                 YD__CEIL_DIV(conv->out_channels, wide) * yd__most_slices(conv->in_channels),
                 yd__winograd_pack_panel, &job);
    if (!backward) return;
    job.backward = true;
    job.packed += yd__winograd_pass_floats(conv);
    yd__pool_run(cpu->pool,
                 YD__CEIL_DIV(conv->in_channels, wide) * yd__most_slices(conv->out_channels),
                 yd__winograd_pack_panel, &job);
}

typedef struct yd__winograd_job {
    const yd__conv_op *op;
    bool backward;
    yd__tiling tiling;
    int block_tiles;      /* at most */
    size_t thread_floats; /* the workspace is each thread's two buffers */
    size_t blocks;
    int shards, parts;
    const float *weights;
    const yd__hook *hook;
    const uint8_t *needed; /* for each tile; NULL if all are */
} yd__winograd_job;

static yd__winograd_job yd__winograd_shape(const yd__cpu *cpu, const yd__conv_op *op, bool backward)
{
    yd__winograd_job job = YD__ZERO;
    job.op = op;
    job.backward = backward;
    job.tiling = yd__tiling_of(cpu, op, backward);
    const yd__tiling *tiling = &job.tiling;
    const int run_floats = YD__WINOGRAD_RUN * tiling->places * (op->x.c + op->y.c);
    const int cached = YD__MIN(YD__WINOGRAD_CACHED_FLOATS / run_floats, YD__WINOGRAD_MOST_RUNS);
    /* The largest tiles use most of their weights several times, so those need less sharing. */
    const int uncached =
        tiling->places == YD__WINOGRAD_AREA ? YD__WINOGRAD_LEAST_RUNS : YD__WINOGRAD_STREAMING_RUNS;
    const int runs = cached >= YD__WINOGRAD_LEAST_RUNS ? cached & ~1 : uncached;
    job.block_tiles = runs * YD__WINOGRAD_RUN;
    job.thread_floats = yd__tile_buffer_floats(tiling, job.block_tiles, op->x.c) +
                        yd__tile_buffer_floats(tiling, job.block_tiles, op->y.c);
    job.blocks = YD__CEIL_DIV(tiling->count, (size_t)job.block_tiles);
    job.shards = (int)YD__MIN(job.blocks, (size_t)YD__MAX_SHARDS);
    return job;
}

/* The data gradient's buffers are as large, since its tiles have as many places. */
size_t yd__winograd_workspace(const yd__cpu *cpu, const yd__conv_op *op)
{
    const yd__winograd_job job = yd__winograd_shape(cpu, op, false);
    return yd__pool_size(cpu->pool) * job.thread_floats * sizeof(float);
}

/* The blocks share the runs evenly. */
static size_t yd__winograd_block_start(const yd__winograd_job *job, size_t block)
{
    const size_t runs = YD__CEIL_DIV(job->tiling.count, YD__WINOGRAD_RUN);
    return YD__MIN(runs * block / job->blocks * YD__WINOGRAD_RUN, job->tiling.count);
}

static void yd__winograd_gemm(const yd__winograd_job *job, const yd__tile_buffer *sources,
                              const yd__tile_buffer *products, int count, int channel,
                              yd__prefetchers *ahead)
{
    const yd__tiling *tiling = &job->tiling;
    const int wide = tiling->kernels->panel_width;
    const float *starts[YD__BLOCK_PIXELS];
    float *targets[YD__BLOCK_PIXELS];
    yd__patches patches = yd__tile_buffer_patches(sources, count, starts);
    patches.ahead = ahead;
    for (int tile = 0; tile < count; tile++)
        targets[tile] = products->places[0] + (size_t)tile * products->channels;
    for (int place = 0; place < tiling->places; place++) {
        const float *matrix = job->weights + yd__tiling_weights_of(tiling, place) *
                                                 yd__winograd_matrix_floats(&job->op->conv);
        const int first = (int)yd__tile_buffer_offset(products, place);
        patches.offset = yd__tile_buffer_offset(sources, place);
        for (int c = 0; c < products->channels; c += wide)
            tiling->kernels->gemm(&patches, matrix + (size_t)(channel + c) * patches.depth,
                                  YD__MIN(products->channels - c, wide), targets, first + c, false);
    }
}

static void yd__winograd_task(void *context, int task, int thread)
{
    const yd__winograd_job *job = (const yd__winograd_job *)context;
    const yd__tiling *tiling = &job->tiling;
    const int shard = task / job->parts;
    const yd__span part =
        yd__panel_part(tiling->kernels, tiling->target.c, task % job->parts, job->parts);
    float *memory = (float *)job->op->workspace + thread * job->thread_floats;
    const yd__tile_buffer sources =
        yd__tile_buffer_at(tiling, job->block_tiles, tiling->source.c, &memory);
    const yd__tile_buffer products =
        yd__tile_buffer_at(tiling, job->block_tiles, part.end - part.first, &memory);

    for (size_t block = job->blocks * shard / job->shards;
         block < job->blocks * (shard + 1) / job->shards; block++) {
        size_t first = yd__winograd_block_start(job, block);
        const size_t end = yd__winograd_block_start(job, block + 1);
        for (int count = 0;
             (count = yd__needed_run(job->needed, &first, end, job->block_tiles)) > 0;
             first += count) {
            yd__tiling_read_source(tiling, first, count, &sources);
            yd__prefetchers ahead;
            const bool prefetches = yd__conv_needs_prefetch(job->op, !job->backward);
            if (prefetches) {
                yd__tiling_plan_prefetch(tiling, first, count, part, count, &ahead);
                yd__hook_plan_prefetch(job->hook, part, &ahead);
            }
            yd__winograd_gemm(job, &sources, &products, count, part.first,
                              prefetches ? &ahead : NULL);
            yd__tiling_write_target(tiling, first, count, &products, part.first,
                                    job->backward && job->op->accumulate);
            yd__tiling_run_hook(tiling, job->hook, shard, first, count, part);
        }
    }
}

void yd__winograd_convolve(yd__cpu *cpu, const yd__conv_op *op, bool backward, yd__hook *hook)
{
    yd__winograd_job job = yd__winograd_shape(cpu, op, backward);
    job.parts = yd__tiling_parts(cpu, &job.tiling, job.shards);
    job.weights = (const float *)op->packed + (backward ? yd__winograd_pass_floats(&op->conv) : 0);
    job.hook = hook;
    if (!backward)
        job.needed = yd__candidates_find(cpu, op, job.tiling.scheme->outputs,
                                         (char *)op->workspace + yd__winograd_workspace(cpu, op));
    yd__hook_begin(hook, job.shards);
    yd__pool_run(cpu->pool, job.shards * job.parts, yd__winograd_task, &job);
}
