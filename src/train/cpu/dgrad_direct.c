/* A convolution's data gradient is a convolution too, one for each phase of the stride, so it runs
 * on the forward pass's kernels. */
#include "infer/cpu/direct.h"
#include "train/cpu/ops.h"

void yd__direct_dgrad(yd__cpu *cpu, const yd__conv_op *op, yd__hook *hook)
{
    const yd__conv *conv = &op->conv;
    const int phases = conv->stride * conv->stride, joint = conv->stride == 2 ? phases : 1;
    yd__conv_job job = YD__ZERO;
    job.op = op;
    job.bundles = yd__bundles_of(cpu, conv);
    job.hook = phases == 1 ? hook : NULL;
    yd__hook_begin(hook, yd__shard_count(yd__view_pixels(&op->x)));
    for (job.bundle = 0; job.bundle < job.bundles.count; job.bundle++) {
        const float *panels = (const float *)op->packed +
                              yd__conv_panels_start(cpu, conv, job.bundle, true) +
                              (size_t)op->coarse.c * conv->out_channels;
        for (int phase = 0; phase < phases; phase++) {
            yd__igemm_axis y = yd__igemm_backward_axis(conv, phase / conv->stride);
            yd__igemm_axis x = yd__igemm_backward_axis(conv, phase % conv->stride);
            job.igemms[job.igemm_count] =
                yd__bundle_igemm(&job.bundles, job.bundle, y, x, &op->y, &op->x);
            job.panels[job.igemm_count++] = panels;
            panels += yd__conv_tap_floats(cpu, conv, true) * y.taps * x.taps;
            if (job.igemm_count < joint) continue;
            yd__conv_run(cpu, &job);
            job.igemm_count = 0;
        }
    }
    if (hook && !job.hook) yd__hook_run_alone(cpu, hook, &op->x);
}
