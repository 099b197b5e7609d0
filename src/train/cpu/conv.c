/* The backward convolution's ops. They choose each pass's method, and give it BN's work as a hook.
 */
#include "infer/cpu/direct.h"
#include "infer/cpu/stem.h"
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
                                                            : yd__direct_wgrad_workspace(cpu, op) +
                                                                  yd__stem_wgrad_workspace(cpu, op);
    /* The data gradient needs no more than the forward pass, whose sums fit into the hook's share.
     */
    const size_t forward = yd__cpu_conv_workspace(device, op);
    const bool is_anchor_head = op->candidates.step > 1;
    const size_t head = is_anchor_head ? yd__head_backward_workspace(cpu, op) : 0;
    const size_t most = head + yd__conv_hook_bytes(op) + YD__MAX(wgrad, forward);
    if (op->coarse.c == 0) return most;
    const yd__conv_op coarse = yd__conv_coarse_op(op);
    return YD__MAX(most,
                   yd__conv_coarse_bytes(op) + yd__cpu_conv_backward_workspace(device, &coarse));
}

static void yd__conv_dgrad(yd__cpu *cpu, const yd__conv_op *op)
{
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
    else if (yd__stem_suits(cpu, op))
        yd__stem_wgrad(cpu, &rest, hook);
    else
        yd__direct_wgrad(cpu, &rest, hook);
    if (op->bias_gradient) yd__cpu_add_channel_sums(cpu, &op->y, op->workspace, op->bias_gradient);
}

/* The coarse channels' part of either gradient, or of both, from one sum over y's gradient. */
static void yd__conv_coarse_gradients(yd__cpu *cpu, const yd__conv_op *wgrad,
                                      const yd__conv_op *dgrad)
{
    if (dgrad && !dgrad->coarse.data) dgrad = NULL;
    const yd__conv_op *either = wgrad ? wgrad : dgrad;
    if (!either || either->coarse.c == 0) return;
    yd__conv_op coarse = yd__conv_coarse_op(either);
    yd__move_op sum = YD__ZERO;
    sum.x = coarse.y;
    sum.y = either->y;
    sum.window = sum.y.w / sum.x.w;
    yd__cpu_upsample_backward(&cpu->device, &sum);
    if (wgrad) yd__conv_wgrad(cpu, &coarse, NULL);
    if (!dgrad) return;
    coarse = yd__conv_coarse_op(dgrad);
    yd__conv_dgrad(cpu, &coarse);
}

void yd__cpu_conv_backward_data(yd__device *device, const yd__conv_op *op)
{
    yd__conv_coarse_gradients(yd__cpu_of(device), NULL, op);
    yd__conv_dgrad(yd__cpu_of(device), op);
}

void yd__cpu_conv_backward_weights(yd__device *device, const yd__conv_op *op)
{
    yd__cpu *cpu = yd__cpu_of(device);
    if (op->y.n == 0) return;
    if (op->candidates.positive_cells)
        yd__head_backward_weights(cpu, op);
    else
        yd__conv_wgrad(cpu, op, NULL);
    yd__conv_coarse_gradients(cpu, op, NULL);
}

bool yd__cpu_conv_bn_backward(yd__device *device, const yd__conv_bn_op *op)
{
    yd__cpu *cpu = yd__cpu_of(device);
    if (!op->bn.z.data || op->bn.z.n == 0) return false;
    yd__bn_hook backward = yd__bn_backward_hook(cpu, &op->bn);
    yd__conv_wgrad(cpu, &op->wgrad, &backward.hook);
    yd__conv_coarse_gradients(cpu, &op->wgrad, &op->dgrad);
    if (op->dgrad.x.data) yd__conv_dgrad(cpu, &op->dgrad);
    return true;
}
