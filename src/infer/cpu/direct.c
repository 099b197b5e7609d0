/* Packed weights are, for each group, the panels of the forward pass, then those of each phase of
 * the data gradient. */
#include "infer/cpu/direct.h"

#include "infer/cpu/epilogue.h"

#include <string.h>

size_t yd__conv_tap_floats(const yd__cpu *cpu, const yd__conv *conv, bool backward)
{
    size_t in = (size_t)(conv->in_channels / conv->groups), lanes = (size_t)cpu->kernels->lanes;
    size_t out = (size_t)(conv->out_channels / conv->groups);
    return backward ? out * YD__ROUND_UP(in, lanes) : in * YD__ROUND_UP(out, lanes);
}

size_t yd__conv_panels_start(const yd__cpu *cpu, const yd__conv *conv, int group, bool backward)
{
    size_t forward = yd__conv_tap_floats(cpu, conv, false);
    size_t both = forward + yd__conv_tap_floats(cpu, conv, true);
    return (group * both + (backward ? forward : 0)) * conv->kernel * conv->kernel;
}

size_t yd__direct_packed_bytes(const yd__cpu *cpu, const yd__conv *conv)
{
    return yd__conv_panels_start(cpu, conv, conv->groups, false) * sizeof(float);
}

typedef struct yd__conv_packing {
    const yd__cpu_kernels *kernels;
    yd__igemm_axis y, x;
    int kernel, depth, width;
    size_t depth_stride, width_stride; /* in the weights */
    const float *weights;
    float *panels;
} yd__conv_packing;

static void yd__conv_pack_panel(void *context, int panel, int thread)
{
    const yd__conv_packing *job = (const yd__conv_packing *)context;
    const int first = panel * job->kernels->panel_width, taps = job->y.taps * job->x.taps;
    const int width = YD__MIN(job->width - first, job->kernels->panel_width);
    const size_t padded = (size_t)YD__ROUND_UP(width, job->kernels->lanes);
    float *start = job->panels + (size_t)first * taps * job->depth;
    int places[YD__MAX_KERNEL * YD__MAX_KERNEL];
    (void)thread;
    for (int tap = 0; tap < taps; tap++)
        places[tap] = yd__igemm_filter_place(&job->y, &job->x, job->kernel, tap);

    for (size_t k = 0; k < (size_t)job->depth; k++) {
        for (int tap = 0; tap < taps; tap++) {
            const float *from =
                job->weights + k * job->depth_stride + first * job->width_stride + places[tap];
            float *to = start + ((size_t)tap * job->depth + k) * padded;
            for (int c = 0; c < width; c++) to[c] = from[c * job->width_stride];
            for (size_t c = (size_t)width; c < padded; c++) to[c] = 0;
        }
    }
}

static void yd__conv_pack_igemms(yd__cpu *cpu, const yd__conv *conv, int group, bool backward,
                                 const float *weights, float *packed)
{
    const int in = conv->in_channels / conv->groups, out = conv->out_channels / conv->groups;
    const size_t taps = (size_t)conv->kernel * conv->kernel, filter = in * taps;
    yd__conv_packing job = YD__ZERO;
    job.kernels = cpu->kernels;
    job.y = job.x = yd__igemm_forward_axis(conv);
    job.kernel = conv->kernel;
    job.depth = backward ? out : in;
    job.width = backward ? in : out;
    job.depth_stride = backward ? filter : taps;
    job.width_stride = backward ? taps : filter;
    job.weights = weights + group * filter * out;
    job.panels = packed + yd__conv_panels_start(cpu, conv, group, backward);
    for (int phase = 0; phase < (backward ? conv->stride * conv->stride : 1); phase++) {
        if (backward) {
            job.y = yd__igemm_backward_axis(conv, phase / conv->stride);
            job.x = yd__igemm_backward_axis(conv, phase % conv->stride);
        }
        yd__pool_run(cpu->pool, YD__CEIL_DIV(job.width, cpu->kernels->panel_width),
                     yd__conv_pack_panel, &job);
        job.panels += yd__conv_tap_floats(cpu, conv, backward) * job.y.taps * job.x.taps;
    }
}

void yd__direct_pack(yd__cpu *cpu, const yd__conv *conv, const float *weights, bool backward,
                     float *packed)
{
    for (int group = 0; group < conv->groups; group++) {
        yd__conv_pack_igemms(cpu, conv, group, false, weights, packed);
        if (backward) yd__conv_pack_igemms(cpu, conv, group, true, weights, packed);
    }
}

size_t yd__conv_scratch_bytes(const yd__cpu *cpu, const yd__conv *conv)
{
    return yd__pool_size(cpu->pool) * yd__igemm_scratch_bytes(conv, cpu->kernels->panel_width);
}

size_t yd__direct_workspace(const yd__cpu *cpu, const yd__conv_op *op)
{
    size_t sums = yd__shard_count(yd__view_pixels(&op->y)) * sizeof(double) * 2 * op->y.c;
    return yd__conv_scratch_bytes(cpu, &op->conv) + sums;
}

static void yd__conv_task(void *context, int task, int thread)
{
    const yd__conv_job *job = (const yd__conv_job *)context;
    const yd__conv_op *op = job->op;
    const int shard = task / job->parts, wide = job->kernels->panel_width;
    const int channels = job->igemms[0].target.c, before = job->group * channels;
    const yd__span part = yd__panel_part(job->kernels, channels, task % job->parts, job->parts);
    const yd__span among_groups = {before + part.first, before + part.end};
    const int tiles = job->igemm_count * yd__gemm_tiles(job->kernels, YD__BLOCK_PIXELS, part);
    /* The first GEMM has the most cells. */
    const size_t stop = yd__shard_start(job->igemms[0].cells, shard + 1, job->shards);
    yd__igemm_scratch scratch = yd__igemm_scratch_of(&op->conv, wide, op->workspace, thread);

    for (size_t start = yd__shard_start(job->igemms[0].cells, shard, job->shards); start < stop;
         start += YD__BLOCK_PIXELS) {
        yd__prefetcher ahead[2];
        yd__igemm_plan_prefetch(job->igemms, start, YD__BLOCK_PIXELS, part, tiles, ahead);
        for (int i = 0; i < job->igemm_count; i++) {
            const yd__igemm *igemm = &job->igemms[i];
            if (start >= igemm->cells) continue;
            int pixels = yd__block_pixels(start, igemm->cells);
            yd__patches patches = yd__igemm_gather(igemm, start, pixels, &scratch);
            patches.ahead = ahead;
            for (int c = part.first; c < part.end; c += wide)
                job->kernels->gemm(&patches,
                                   job->panels[i] + (size_t)c * igemm->segments * igemm->depth,
                                   YD__MIN(part.end - c, wide), scratch.targets, c,
                                   !job->forward && op->accumulate);
            if (job->forward)
                yd__conv_epilogue(job->kernels, op, job->partials, shard, start, pixels,
                                  among_groups);
        }
    }
}

void yd__conv_run(yd__cpu *cpu, yd__conv_job *job)
{
    int panels = YD__CEIL_DIV(job->igemms[0].target.c, cpu->kernels->panel_width);
    job->kernels = cpu->kernels;
    job->shards = yd__shard_count(job->igemms[0].cells);
    job->parts = yd__direct_parts(cpu, job->shards, panels);
    yd__pool_run(cpu->pool, job->shards * job->parts, yd__conv_task, job);
}

void yd__direct_fprop(yd__cpu *cpu, const yd__conv_op *op)
{
    const yd__conv *conv = &op->conv;
    const yd__igemm_axis axis = yd__igemm_forward_axis(conv);
    const int shards = yd__shard_count(yd__view_pixels(&op->y));
    yd__conv_job job = YD__ZERO;
    job.op = op;
    job.forward = true;
    job.igemm_count = 1;
    job.partials = (double *)((char *)op->workspace + yd__conv_scratch_bytes(cpu, conv));
    if (op->stats) memset(job.partials, 0, (size_t)shards * 2 * op->y.c * sizeof(double));
    for (job.group = 0; job.group < conv->groups; job.group++) {
        job.igemms[0] = yd__igemm_make(axis, axis, &op->x, &op->y, job.group, conv->groups);
        job.panels[0] =
            (const float *)op->packed + yd__conv_panels_start(cpu, conv, job.group, false);
        yd__conv_run(cpu, &job);
    }
    if (op->stats) yd__shard_totals(job.partials, shards, 2 * op->y.c, op->stats);
}
