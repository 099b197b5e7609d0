/* The backward convolution's ops. The data gradient is a convolution too, so it runs on the forward
 * pass's kernels. */
#include "infer/cpu/direct.h"
#include "infer/cpu/winograd.h"
#include "train/cpu/batch_norm.h"

/* The workspace begins with this much for BN. */
static size_t yd__conv_hook_bytes(const yd__conv_op *op)
{
    return yd__cpu_bn_workspace(YD__MAX(op->x.c, op->y.c));
}

static yd__conv_op yd__conv_after_hook(const yd__conv_op *op)
{
    yd__conv_op rest = *op;
    rest.workspace = (char *)op->workspace + yd__conv_hook_bytes(op);
    return rest;
}

size_t yd__cpu_conv_backward_workspace(yd__device *device, const yd__conv_op *op)
{
    const yd__cpu *cpu = yd__cpu_of(device);
    const size_t wgrad = yd__winograd_suits(cpu, &op->conv) ? yd__winograd_wgrad_workspace(cpu, op)
                                                            : yd__direct_wgrad_workspace(cpu, op);
    /* The data gradient needs no more than the forward pass. */
    const size_t forward = yd__cpu_conv_workspace(device, op);
    const size_t head = op->candidates.step > 1
                            ? yd__conv_hook_bytes(op) + yd__head_backward_workspace(cpu, op)
                            : 0;
    return head + yd__conv_hook_bytes(op) + YD__MAX(wgrad, forward);
}

static void yd__direct_dgrad(yd__cpu *cpu, const yd__conv_op *op, yd__hook *hook)
{
    const yd__conv *conv = &op->conv;
    const int phases = conv->stride * conv->stride, joint = conv->stride == 2 ? phases : 1;
    yd__conv_job job = YD__ZERO;
    job.op = op;
    job.bundles = yd__bundles_of(cpu, conv);
    job.hook = phases == 1 ? hook : NULL;
    yd__hook_begin(hook, yd__shard_count(yd__view_pixels(&op->x)));
    for (job.bundle = 0; job.bundle < job.bundles.count; job.bundle++) {
        const float *panels =
            (const float *)op->packed + yd__conv_panels_start(cpu, conv, job.bundle, true);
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

void yd__cpu_conv_backward_data(yd__device *device, const yd__conv_op *op)
{
    yd__cpu *cpu = yd__cpu_of(device);
    const yd__conv_op rest = yd__conv_after_hook(op);
    yd__bn_hook sums = YD__ZERO;
    if (op->bn_ranges) sums = yd__bn_ranges_hook(cpu, op->bn_ranges, &op->x, op->workspace);
    yd__hook *hook = op->bn_ranges ? &sums.hook : NULL;
    if (op->candidates.positive_cells) {
        yd__head_backward_data(cpu, &rest);
        if (hook) yd__hook_run_alone(cpu, hook, &op->x);
    } else if (yd__winograd_suits(cpu, &op->conv)) {
        yd__winograd_convolve(cpu, &rest, true, hook);
    } else {
        yd__direct_dgrad(cpu, &rest, hook);
    }
    if (hook) yd__bn_hook_accumulate(&sums);
}

static void yd__conv_wgrad(yd__cpu *cpu, const yd__conv_op *op, yd__hook *hook)
{
    const yd__conv_op rest = yd__conv_after_hook(op);
    if (yd__winograd_suits(cpu, &op->conv))
        yd__winograd_wgrad(cpu, &rest, hook);
    else
        yd__direct_wgrad(cpu, &rest, hook);
    if (op->bias_gradient) yd__cpu_add_channel_sums(cpu, &op->y, op->workspace, op->bias_gradient);
}

void yd__cpu_conv_backward_weights(yd__device *device, const yd__conv_op *op)
{
    if (op->y.n == 0) return;
    if (op->candidates.positive_cells)
        yd__head_backward_weights(yd__cpu_of(device), op);
    else
        yd__conv_wgrad(yd__cpu_of(device), op, NULL);
}

bool yd__cpu_conv_bn_backward(yd__device *device, const yd__conv_bn_op *op)
{
    if (!op->bn.z.data || op->bn.z.n == 0) return false;
    yd__bn_hook backward = yd__bn_backward_hook(yd__cpu_of(device), &op->bn);
    yd__conv_wgrad(yd__cpu_of(device), &op->wgrad, &backward.hook);
    if (op->dgrad.x.data) yd__cpu_conv_backward_data(device, &op->dgrad);
    return true;
}
