/* A convolution's weight gradient. Each slab of pixels sums into panels of its own, which are then
 * added in order and turned to PyTorch's layout. */
#include "infer/cpu/direct.h"
#include "infer/cpu/sweep.h"

#include <string.h>

enum {
    /* With this many pixels, clearing and adding a slab's panels is about 1% of its work. */
    YD__WGRAD_SLAB_PIXELS = 16 * YD__BLOCK_PIXELS,
    YD__WGRAD_MAX_SLABS = 64,
    YD__WGRAD_MAX_FLOATS = 16 << 20,   /* over all slabs */
    YD__WGRAD_CACHED_FLOATS = 48 << 10 /* a task's panels stay in its L2 cache up to here */
};

typedef struct yd__wgrad_job {
    const yd__cpu_kernels *kernels;
    const yd__conv_op *op;
    yd__sweep sweep;
    size_t filter;      /* weights per output channel */
    size_t slab_floats; /* of all panels */
    int slabs, parts;
    float *partials, *gradient;
} yd__wgrad_job;

static yd__wgrad_job yd__wgrad_shape(const yd__cpu *cpu, const yd__conv_op *op)
{
    const yd__conv *conv = &op->conv;
    yd__wgrad_job job = YD__ZERO;
    job.kernels = cpu->kernels;
    job.op = op;
    job.filter = (size_t)(conv->in_channels / conv->groups) * conv->kernel * conv->kernel;
    job.slab_floats =
        job.filter * YD__ROUND_UP(conv->out_channels / conv->groups, cpu->kernels->lanes);
    size_t slabs = YD__MIN(yd__view_pixels(&op->y) / YD__WGRAD_SLAB_PIXELS,
                           YD__WGRAD_MAX_FLOATS / job.slab_floats);
    job.slabs = (int)YD__MAX(1, YD__MIN(slabs, (size_t)YD__WGRAD_MAX_SLABS));
    return job;
}

size_t yd__direct_gradient_bytes(const yd__cpu *cpu, const yd__conv_op *op)
{
    yd__wgrad_job job = yd__wgrad_shape(cpu, op);
    return job.slabs * job.slab_floats * sizeof(float);
}

static void yd__wgrad_sum_slab(void *context, int task, int thread)
{
    const yd__wgrad_job *job = (const yd__wgrad_job *)context;
    const yd__sweep *sweep = &job->sweep;
    const int slab = task / job->parts, wide = job->kernels->panel_width;
    const yd__span part =
        yd__panel_part(job->kernels, sweep->target.c, task % job->parts, job->parts);
    const int first = part.first, end = part.end;
    const int tiles = sweep->segments * yd__product_tiles(job->kernels, sweep->depth, part);
    const size_t stop = yd__slab_start(sweep->cells, slab + 1, job->slabs);
    yd__sweep_scratch scratch =
        yd__sweep_scratch_of(&job->op->conv, wide, job->op->workspace, thread);
    float *sums = job->partials + slab * job->slab_floats;
    memset(sums + first * job->filter, 0,
           YD__ROUND_UP(end - first, job->kernels->lanes) * job->filter * sizeof(float));

    for (size_t start = yd__slab_start(sweep->cells, slab, job->slabs); start < stop;
         start += YD__BLOCK_PIXELS) {
        yd__patches patches =
            yd__sweep_gather(sweep, start, yd__block_pixels(start, stop), &scratch);
        yd__lookahead ahead[2];
        yd__sweep_look_ahead(sweep, start, YD__BLOCK_PIXELS, part, tiles, patches.ahead = ahead);
        for (int c = first; c < end; c += wide)
            job->kernels->correlate(&patches, yd__view_strip(&sweep->target, start, c),
                                    YD__MIN(end - c, wide), sums + c * job->filter, scratch.panel);
    }
}

static void yd__wgrad_add_panel(void *context, int panel, int thread)
{
    const yd__wgrad_job *job = (const yd__wgrad_job *)context;
    const int first = panel * job->kernels->panel_width;
    const int width = YD__MIN(job->sweep.target.c - first, job->kernels->panel_width);
    const size_t padded = (size_t)YD__ROUND_UP(width, job->kernels->lanes);
    const size_t channels = (size_t)job->sweep.source.c, taps = job->filter / channels;
    const yd__strip total = {job->partials + first * job->filter, padded};
    (void)thread;
    for (int slab = 1; slab < job->slabs; slab++) {
        yd__strip part = {total.data + slab * job->slab_floats, padded};
        job->kernels->transfer(total, part, (int)job->filter, (int)padded, true);
    }
    for (size_t k = 0; k < channels; k++) {
        for (int c = 0; c < width; c++) {
            float *to = job->gradient + (first + c) * job->filter + k * taps;
            const float *from = total.data + k * padded + c;
            for (size_t tap = 0; tap < taps; tap++) to[tap] += from[tap * channels * padded];
        }
    }
}

void yd__direct_weight_gradient(yd__cpu *cpu, const yd__conv_op *op)
{
    const yd__conv *conv = &op->conv;
    const yd__sweep_axis axis = yd__sweep_forward_axis(conv);
    const int wide = cpu->kernels->panel_width, out = conv->out_channels / conv->groups;
    const int panels = YD__CEIL_DIV(out, wide);

    yd__wgrad_job job = yd__wgrad_shape(cpu, op);
    int cached_parts =
        (int)YD__MIN(YD__CEIL_DIV(job.slab_floats, YD__WGRAD_CACHED_FLOATS), (size_t)panels);
    job.parts = YD__MAX(cached_parts, yd__direct_parts(cpu, job.slabs, panels));
    job.partials = (float *)((char *)op->workspace +
                             yd__pool_size(cpu->pool) * yd__sweep_scratch_bytes(conv, wide));
    for (int group = 0; group < conv->groups; group++) {
        job.sweep = yd__sweep_make(axis, axis, &op->x, &op->y, group, conv->groups);
        job.gradient = op->weight_gradient + group * job.filter * out;
        yd__pool_run(cpu->pool, job.slabs * job.parts, yd__wgrad_sum_slab, &job);
        yd__pool_run(cpu->pool, panels, yd__wgrad_add_panel, &job);
    }
}
