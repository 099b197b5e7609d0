/* Packed weights are, for each bundle, the panels of the forward pass, then those of each phase of
 * the data gradient. */
#include "infer/cpu/direct.h"

#include "infer/cpu/candidates.h"

#include <string.h>

yd__bundles yd__bundles_of(const yd__cpu *cpu, const yd__conv *conv)
{
    const int in = conv->in_channels / conv->groups, out = conv->out_channels / conv->groups;
    const bool is_depthwise = in == 1 && out == 1;
    int groups = is_depthwise ? conv->groups : YD__MAX(cpu->kernels->lanes / YD__MAX(in, out), 1);
    while (conv->groups % groups != 0) groups--;
    const yd__bundles bundles = {conv->groups / groups, groups * in, groups * out, in, out,
                                 is_depthwise};
    return bundles;
}

yd__igemm yd__bundle_igemm(const yd__bundles *bundles, int bundle, yd__igemm_axis y,
                           yd__igemm_axis x, const yd__view *source, const yd__view *target)
{
    yd__igemm igemm = yd__igemm_make(y, x, source, target, bundle, bundles->count);
    if (!bundles->is_depthwise) return igemm;
    igemm.whole_rows = false;
    igemm.segments = y.taps * x.taps;
    igemm.depth = 1;
    return igemm;
}

yd__conv_op yd__conv_coarse_op(const yd__conv_op *op)
{
    yd__conv_op coarse = YD__ZERO;
    coarse.conv = op->conv;
    coarse.packed = op->packed;
    coarse.x = coarse.y = op->coarse;
    coarse.y.data = op->workspace;
    coarse.y.c = coarse.y.pitch = op->y.c;
    if (op->workspace) coarse.workspace = (char *)op->workspace + yd__conv_coarse_bytes(op);
    coarse.accumulate = op->accumulates_coarse;
    coarse.weight_gradient = op->weight_gradient;
    return coarse;
}

size_t yd__conv_tap_floats(const yd__cpu *cpu, const yd__conv *conv, bool backward)
{
    const yd__bundles bundles = yd__bundles_of(cpu, conv);
    const size_t width = (size_t)(backward ? bundles.in : bundles.out);
    return yd__bundle_depth(&bundles, backward) * YD__ROUND_UP(width, cpu->kernels->lanes);
}

size_t yd__conv_panels_start(const yd__cpu *cpu, const yd__conv *conv, int bundle, bool backward)
{
    size_t forward = yd__conv_tap_floats(cpu, conv, false);
    size_t both = forward + yd__conv_tap_floats(cpu, conv, true);
    return (bundle * both + (backward ? forward : 0)) * conv->kernel * conv->kernel;
}

size_t yd__direct_packed_bytes(const yd__cpu *cpu, const yd__conv *conv)
{
    return yd__conv_panels_start(cpu, conv, yd__bundles_of(cpu, conv).count, false) * sizeof(float);
}

typedef struct yd__conv_packing {
    const yd__cpu_kernels *kernels;
    yd__igemm_axis y, x;
    int kernel, depth, width;
    int group_depth, group_width;                    /* of a block on the diagonal */
    size_t group_stride, depth_stride, width_stride; /* in the weights */
    const float *weights;
    float *panels;
} yd__conv_packing;

static void yd__conv_pack_panel(void *context, int task, int thread)
{
    const yd__conv_packing *job = (const yd__conv_packing *)context;
    const int slices = yd__most_slices(job->depth), taps = job->y.taps * job->x.taps;
    const int first = task / slices * job->kernels->panel_width;
    const yd__span slice = yd__slice_of(job->depth, task % slices, slices);
    const int width = YD__MIN(job->width - first, job->kernels->panel_width);
    const size_t padded = (size_t)YD__ROUND_UP(width, job->kernels->lanes);
    float *start = job->panels + (size_t)first * taps * job->depth;
    int places[YD__MAX_KERNEL * YD__MAX_KERNEL];
    (void)thread;
    for (int tap = 0; tap < taps; tap++)
        places[tap] = yd__igemm_filter_place(&job->y, &job->x, job->kernel, tap);
    const bool has_zeros = padded > (size_t)YD__MIN(width, job->group_width);
    for (size_t tap = 0; has_zeros && tap < (size_t)taps; tap++)
        memset(start + (tap * job->depth + slice.first) * padded, 0,
               padded * (slice.end - slice.first) * sizeof(float));

    for (int k = slice.first; k < slice.end; k++) {
        const int group = k / job->group_depth, left = group * job->group_width - first;
        const int begin = YD__MAX(left, 0), end = YD__MIN(left + job->group_width, width);
        const float *row = job->weights + group * job->group_stride +
                           (k - group * job->group_depth) * job->depth_stride;
        for (int tap = 0; tap < taps; tap++) {
            const float *from = row + places[tap];
            float *to = start + ((size_t)tap * job->depth + k) * padded;
            for (int c = begin; c < end; c++) to[c] = from[(c - left) * job->width_stride];
        }
    }
}

static void yd__conv_pack_igemms(yd__cpu *cpu, const yd__conv *conv, int bundle, bool backward,
                                 const float *weights, float *packed)
{
    const yd__bundles bundles = yd__bundles_of(cpu, conv);
    const size_t taps = (size_t)conv->kernel * conv->kernel, filter = bundles.group_in * taps;
    yd__conv_packing job = YD__ZERO;
    job.kernels = cpu->kernels;
    job.y = job.x = yd__igemm_forward_axis(conv);
    job.kernel = conv->kernel;
    job.depth = yd__bundle_depth(&bundles, backward);
    job.width = backward ? bundles.in : bundles.out;
    job.group_depth = backward ? bundles.group_out : bundles.group_in;
    job.group_width = job.width / (job.depth / job.group_depth);
    job.group_stride = filter * bundles.group_out;
    job.depth_stride = backward ? filter : taps;
    job.width_stride = backward ? taps : filter;
    job.weights = weights + bundle * filter * bundles.out;
    job.panels = packed + yd__conv_panels_start(cpu, conv, bundle, backward);
    for (int phase = 0; phase < (backward ? conv->stride * conv->stride : 1); phase++) {
        if (backward) {
            job.y = yd__igemm_backward_axis(conv, phase / conv->stride);
            job.x = yd__igemm_backward_axis(conv, phase % conv->stride);
        }
        yd__pool_run(cpu->pool,
                     YD__CEIL_DIV(job.width, cpu->kernels->panel_width) *
                         yd__most_slices(job.depth),
                     yd__conv_pack_panel, &job);
        job.panels += yd__conv_tap_floats(cpu, conv, backward) * job.y.taps * job.x.taps;
    }
}

void yd__direct_pack(yd__cpu *cpu, const yd__conv *conv, const float *weights, bool backward,
                     float *packed)
{
    for (int bundle = 0; bundle < yd__bundles_of(cpu, conv).count; bundle++) {
        yd__conv_pack_igemms(cpu, conv, bundle, false, weights, packed);
        if (backward) yd__conv_pack_igemms(cpu, conv, bundle, true, weights, packed);
    }
}

size_t yd__conv_scratch_bytes(const yd__cpu *cpu, const yd__conv *conv)
{
    return yd__pool_size(cpu->pool) * yd__igemm_scratch_bytes(conv, cpu->kernels->panel_width);
}

static void yd__conv_task(void *context, int task, int thread)
{
    const yd__conv_job *job = (const yd__conv_job *)context;
    const yd__conv_op *op = job->op;
    const int shard = task / job->parts, wide = job->kernels->panel_width;
    const int channels = job->igemms[0].target.c, before = job->bundle * channels;
    const yd__span part = yd__panel_part(job->kernels, channels, task % job->parts, job->parts);
    const yd__span among_groups = {before + part.first, before + part.end};
    const int tiles = job->igemm_count * yd__gemm_tiles(job->kernels, YD__BLOCK_PIXELS, part);
    /* The first GEMM has the most cells. */
    const size_t stop = yd__shard_start(job->igemms[0].cells, shard + 1, job->shards);
    yd__igemm_scratch scratch = yd__igemm_scratch_of(&op->conv, wide, op->workspace, thread);
    yd__gemm_kernel *multiply =
        job->bundles.is_depthwise ? job->kernels->depthwise : job->kernels->gemm;

    size_t start = yd__shard_start(job->igemms[0].cells, shard, job->shards);
    for (int run = 0; (run = yd__needed_run(job->needed, &start, stop, YD__BLOCK_PIXELS)) > 0;
         start += run) {
        yd__prefetchers ahead;
        const bool prefetches =
            run == YD__BLOCK_PIXELS && yd__conv_needs_prefetch(op, job->forward);
        if (prefetches) {
            yd__igemm_plan_prefetch(job->igemms, start, YD__BLOCK_PIXELS, part, tiles, &ahead);
            yd__hook_plan_prefetch(job->hook, among_groups, &ahead);
        }
        for (int i = 0; i < job->igemm_count; i++) {
            const yd__igemm *igemm = &job->igemms[i];
            if (start >= igemm->cells) continue;
            int pixels = YD__MIN(yd__block_pixels(start, igemm->cells), run);
            yd__patches patches = yd__igemm_gather(igemm, start, pixels, &scratch);
            patches.ahead = prefetches ? &ahead : NULL;
            const size_t rows = (size_t)igemm->segments * igemm->depth + job->absent_rows;
            for (int c = part.first; c < part.end; c += wide) {
                const int width = YD__MIN(part.end - c, wide);
                const size_t skipped =
                    (size_t)job->first_row * YD__ROUND_UP(width, job->kernels->lanes);
                multiply(&patches, job->panels[i] + c * rows + skipped, width, scratch.targets, c,
                         !job->forward && op->accumulate);
            }
            if (job->hook) job->hook->run(job->hook, shard, start, pixels, among_groups);
        }
    }
}

void yd__conv_run(yd__cpu *cpu, yd__conv_job *job)
{
    int panels = YD__CEIL_DIV(job->igemms[0].target.c, cpu->kernels->panel_width);
    job->kernels = cpu->kernels;
    job->shards = yd__shard_count(job->igemms[0].cells);
    job->parts = yd__direct_parts(cpu, job->shards, panels, 8);
    yd__pool_run(cpu->pool, job->shards * job->parts, yd__conv_task, job);
}

void yd__direct_fprop(yd__cpu *cpu, const yd__conv_op *op, yd__hook *hook)
{
    const yd__conv *conv = &op->conv;
    const yd__igemm_axis axis = yd__igemm_forward_axis(conv);
    yd__conv_job job = YD__ZERO;
    job.op = op;
    job.forward = true;
    job.bundles = yd__bundles_of(cpu, conv);
    job.igemm_count = 1;
    job.first_row = op->coarse.c;
    job.absent_rows = conv->in_channels - op->x.c;
    job.needed =
        yd__candidates_find(cpu, op, 1, (char *)op->workspace + yd__conv_scratch_bytes(cpu, conv));
    job.hook = hook;
    yd__hook_begin(hook, yd__shard_count(yd__view_pixels(&op->y)));
    for (job.bundle = 0; job.bundle < job.bundles.count; job.bundle++) {
        job.igemms[0] = yd__bundle_igemm(&job.bundles, job.bundle, axis, axis, &op->x, &op->y);
        job.panels[0] =
            (const float *)op->packed + yd__conv_panels_start(cpu, conv, job.bundle, false);
        yd__conv_run(cpu, &job);
    }
}
