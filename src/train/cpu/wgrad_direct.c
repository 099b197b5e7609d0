/* A convolution's weight gradient. Each shard of pixels sums into panels of its own, which are then
 * added in order and turned to PyTorch's layout. */
#include "infer/cpu/direct.h"
#include "train/cpu/ops.h"

#include <string.h>

enum {
    /* With this many pixels, clearing and adding a shard's panels is about 1% of its work. */
    YD__WGRAD_SHARD_PIXELS = 16 * YD__BLOCK_PIXELS,
    YD__WGRAD_MAX_SHARDS = 64,
    YD__WGRAD_MAX_FLOATS = 16 << 20,   /* over all shards */
    YD__WGRAD_CACHED_FLOATS = 48 << 10 /* a task's panels stay in its L2 cache up to here */
};

typedef struct yd__wgrad_job {
    const yd__cpu_kernels *kernels;
    const yd__cpu_train_kernels *train_kernels;
    const yd__conv_op *op;
    yd__igemm igemm;
    yd__bundles bundles;
    size_t filter;       /* the rows of a panel */
    size_t filter_pitch; /* in the gradient */
    size_t shard_floats; /* of all panels */
    int shards, parts;
    float *partials, *gradient;
    const yd__hook *hook;
    int bundle;
} yd__wgrad_job;

static yd__wgrad_job yd__wgrad_shape(const yd__cpu *cpu, const yd__conv_op *op)
{
    const yd__conv *conv = &op->conv;
    yd__wgrad_job job = YD__ZERO;
    job.kernels = cpu->kernels;
    job.train_kernels = cpu->train_kernels;
    job.op = op;
    job.bundles = yd__bundles_of(cpu, conv);
    if (op->x.c < conv->in_channels) job.bundles.in = job.bundles.group_in = op->x.c;
    job.filter_pitch = (size_t)conv->in_channels / conv->groups * conv->kernel * conv->kernel;
    job.filter = (size_t)yd__bundle_depth(&job.bundles, false) * conv->kernel * conv->kernel;
    job.shard_floats = job.filter * YD__ROUND_UP(job.bundles.out, cpu->kernels->lanes);
    size_t shards = YD__MIN(yd__view_pixels(&op->y) / YD__WGRAD_SHARD_PIXELS,
                            YD__WGRAD_MAX_FLOATS / job.shard_floats);
    job.shards = (int)YD__MAX(1, YD__MIN(shards, (size_t)YD__WGRAD_MAX_SHARDS));
    return job;
}

size_t yd__direct_wgrad_workspace(const yd__cpu *cpu, const yd__conv_op *op)
{
    yd__wgrad_job job = yd__wgrad_shape(cpu, op);
    return yd__conv_scratch_bytes(cpu, &op->conv) + job.shards * job.shard_floats * sizeof(float);
}

static void yd__wgrad_sum_shard(void *context, int task, int thread)
{
    const yd__wgrad_job *job = (const yd__wgrad_job *)context;
    const yd__igemm *igemm = &job->igemm;
    const int shard = task / job->parts, wide = job->kernels->panel_width;
    const yd__span part =
        yd__panel_part(job->kernels, igemm->target.c, task % job->parts, job->parts);
    const int first = part.first, end = part.end, before = job->bundle * igemm->target.c;
    const yd__span among_groups = {before + first, before + end};
    const int tiles = job->bundles.is_depthwise
                          ? YD__CEIL_DIV(end - first, job->kernels->lanes)
                          : igemm->segments * yd__gemm_tiles(job->kernels, igemm->depth, part);
    const size_t stop = yd__shard_start(igemm->cells, shard + 1, job->shards);
    yd__igemm_scratch scratch =
        yd__igemm_scratch_of(&job->op->conv, wide, job->op->workspace, thread);
    float *sums = job->partials + shard * job->shard_floats;
    memset(sums + first * job->filter, 0,
           YD__ROUND_UP(end - first, job->kernels->lanes) * job->filter * sizeof(float));

    for (size_t start = yd__shard_start(igemm->cells, shard, job->shards); start < stop;
         start += YD__BLOCK_PIXELS) {
        yd__patches patches =
            yd__igemm_gather(igemm, start, yd__block_pixels(start, stop), &scratch);
        yd__prefetchers ahead;
        yd__igemm_plan_prefetch(igemm, start, YD__BLOCK_PIXELS, part, tiles,
                                patches.ahead = &ahead);
        yd__hook_plan_prefetch(job->hook, among_groups, &ahead);
        if (job->hook) job->hook->run(job->hook, shard, start, patches.pixels, among_groups);
        for (int c = first; c < end; c += wide) {
            const yd__strip gradient = yd__view_strip(&igemm->target, start, c);
            const int width = YD__MIN(end - c, wide);
            float *panel = sums + c * job->filter;
            if (job->bundles.is_depthwise)
                job->train_kernels->depthwise_wgrad(&patches, gradient, width, panel, c);
            else
                job->train_kernels->wgrad(&patches, gradient, width, panel, scratch.panel);
        }
    }
}

/* A task takes one slice of a panel, which is a cache line of each filter of a 1x1. Whole filters
 * might all lie in one cache set. */
static void yd__wgrad_add_panel(void *context, int task, int thread)
{
    const yd__wgrad_job *job = (const yd__wgrad_job *)context;
    const int depth = yd__bundle_depth(&job->bundles, false), slices = yd__most_slices(depth);
    const int first = task / slices * job->kernels->panel_width, group_in = job->bundles.group_in;
    const int width = YD__MIN(job->igemm.target.c - first, job->kernels->panel_width);
    const size_t padded = (size_t)YD__ROUND_UP(width, job->kernels->lanes),
                 taps = job->filter / depth;
    const yd__span slice = yd__slice_of(depth, task % slices, slices);
    float *panel = job->partials + first * job->filter;
    (void)thread;
    const yd__strip total = {panel + slice.first * padded, depth * padded};
    for (int shard = 1; shard < job->shards; shard++) {
        const yd__strip part = {total.data + shard * job->shard_floats, total.pitch};
        job->kernels->copy(total, part, (int)taps, (slice.end - slice.first) * (int)padded, true);
    }
    for (int c = 0; c < width; c++) {
        /* A bundle of several groups is no deeper than a slice. */
        const int group = depth > group_in ? (first + c) / job->bundles.group_out : 0;
        for (size_t tap = 0; tap < taps; tap++) {
            float *to = job->gradient + (first + c) * job->filter_pitch + tap;
            const float *from = panel + (tap * depth + (size_t)group * group_in) * padded + c;
            for (int k = slice.first; k < YD__MIN(slice.end, group_in); k++)
                to[k * taps] += from[k * padded];
        }
    }
}

void yd__direct_wgrad(yd__cpu *cpu, const yd__conv_op *op, yd__hook *hook)
{
    const yd__conv *conv = &op->conv;
    const yd__igemm_axis axis = yd__igemm_forward_axis(conv);
    yd__wgrad_job job = yd__wgrad_shape(cpu, op);
    const int panels = YD__CEIL_DIV(job.bundles.out, cpu->kernels->panel_width);
    int cached_parts =
        (int)YD__MIN(YD__CEIL_DIV(job.shard_floats, YD__WGRAD_CACHED_FLOATS), (size_t)panels);
    job.parts = YD__MAX(cached_parts, yd__direct_parts(cpu, job.shards, panels, 2));
    job.partials = (float *)((char *)op->workspace + yd__conv_scratch_bytes(cpu, conv));
    job.hook = hook;
    for (job.bundle = 0; job.bundle < job.bundles.count; job.bundle++) {
        job.igemm = yd__bundle_igemm(&job.bundles, job.bundle, axis, axis, &op->x, &op->y);
        job.gradient =
            op->weight_gradient + op->coarse.c + job.bundle * job.filter_pitch * job.bundles.out;
        yd__pool_run(cpu->pool, job.shards * job.parts, yd__wgrad_sum_shard, &job);
        yd__pool_run(cpu->pool, panels * yd__most_slices(yd__bundle_depth(&job.bundles, false)),
                     yd__wgrad_add_panel, &job);
    }
}
