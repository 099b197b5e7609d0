/* The forward convolution's ops. Each shape runs as an implicit GEMM or by Winograd's method.
 * The stem's transformed weights follow its direct ones, which serve the data gradient, and views
 * with gaps. */
#include "infer/cpu/candidates.h"
#include "infer/cpu/direct.h"
#include "infer/cpu/ops.h"
#include "infer/cpu/stem.h"
#include "infer/cpu/winograd.h"

#include <string.h>

size_t yd__cpu_packed_bytes(yd__device *device, const yd__conv *conv)
{
    const yd__cpu *cpu = yd__cpu_of(device);
    return yd__winograd_suits(cpu, conv)
               ? yd__winograd_packed_bytes(conv)
               : yd__direct_packed_bytes(cpu, conv) + yd__stem_packed_bytes(cpu, conv);
}

/* In floats from the start of the packed weights. */
static size_t yd__conv_stem_start(const yd__cpu *cpu, const yd__conv *conv)
{
    return yd__direct_packed_bytes(cpu, conv) / sizeof(float);
}

void yd__cpu_pack(yd__device *device, const yd__pack_op *ops, int count)
{
    yd__cpu *cpu = yd__cpu_of(device);
    for (const yd__pack_op *op = ops; op < ops + count; op++) {
        (yd__winograd_suits(cpu, &op->conv) ? yd__winograd_pack : yd__direct_pack)(
            cpu, &op->conv, op->weights, op->backward, (float *)op->packed);
        if (yd__stem_packed_bytes(cpu, &op->conv) > 0)
            yd__stem_pack(cpu, &op->conv, op->weights,
                          (float *)op->packed + yd__conv_stem_start(cpu, &op->conv));
    }
}

size_t yd__cpu_conv_workspace(yd__device *device, const yd__conv_op *op)
{
    const yd__cpu *cpu = yd__cpu_of(device);
    return yd__conv_coarse_bytes(op) + yd__candidates_workspace(op) + yd__stem_workspace(cpu, op) +
           (yd__winograd_suits(cpu, &op->conv) ? yd__winograd_workspace(cpu, op)
                                               : yd__conv_scratch_bytes(cpu, &op->conv));
}

void yd__cpu_bn_fold(yd__device *device, const yd__bn_fold_op *op)
{
    (void)device;
    for (int c = 0; c < op->channels; c++) yd__bn_fold_channel(op, c);
}

/* What the forward pass does with its output. */
typedef struct yd__epilogue {
    yd__hook hook;
    const yd__cpu_kernels *kernels;
    const yd__conv_op *op;
    yd__view coarse_y; /* the coarse channels' share of y, if there are any */
} yd__epilogue;

static void yd__epilogue_add_coarse(const yd__epilogue *epilogue, size_t start, int pixels,
                                    yd__span channels)
{
    const yd__view *y = &epilogue->op->y, *coarse = &epilogue->coarse_y;
    const int factor = y->w / coarse->w;
    for (int run = 0; pixels > 0; start += run, pixels -= run) {
        const size_t line = start / y->w / factor;
        const int column = (int)(start % y->w);
        run = YD__MIN(pixels, y->w - column);
        for (int phase = 0; phase < YD__MIN(factor, run); phase++) {
            const size_t from = line * coarse->w + (column + phase) / factor;
            yd__strip to = yd__view_strip(y, start + phase, channels.first);
            to.pitch *= factor;
            epilogue->kernels->copy(to, yd__view_strip(coarse, from, channels.first),
                                    YD__CEIL_DIV(run - phase, factor),
                                    channels.end - channels.first, true);
        }
    }
}

static void yd__epilogue_run(const yd__hook *hook, int shard, size_t start, int pixels,
                             yd__span channels)
{
    const yd__epilogue *epilogue = (const yd__epilogue *)hook;
    const yd__conv_op *op = epilogue->op;
    if (op->coarse.c > 0) yd__epilogue_add_coarse(epilogue, start, pixels, channels);
    yd__pointwise work = YD__ZERO;
    work.pixels = pixels;
    work.channels = channels.end - channels.first;
    work.z = work.y = yd__view_strip(&op->y, start, channels.first);
    if (hook->sum_count > 0) {
        work.sums = yd__hook_sums(hook, shard) + channels.first;
        work.products = work.sums + op->y.c;
        epilogue->kernels->channel_stats(&work);
    } else if (op->scale || op->shift || op->residual.data || op->activation.kind != YD__ACT_NONE) {
        work.residual = yd__view_strip(&op->residual, start, channels.first);
        work.activation = op->activation;
        work.scale = op->scale ? op->scale + channels.first : NULL;
        work.shift = op->shift ? op->shift + channels.first : NULL;
        epilogue->kernels->activate(&work);
    }
}

/* An accumulator on the CPU has the form of `stats`. */
static void yd__epilogue_keep_sums(const yd__epilogue *epilogue)
{
    const double *totals = yd__hook_totals(&epilogue->hook);
    double *accumulator = (double *)epilogue->op->accumulator;
    const int count = epilogue->hook.sum_count;
    for (int i = 0; accumulator && i < count; i++) accumulator[i] += totals[i];
    if (epilogue->op->stats)
        memcpy(epilogue->op->stats, accumulator ? accumulator : totals, count * sizeof *totals);
}

void yd__cpu_conv_forward(yd__device *device, const yd__conv_op *given)
{
    yd__cpu *cpu = yd__cpu_of(device);
    yd__conv_op op = *given;
    yd__epilogue epilogue = YD__ZERO;
    yd__hook *hook = &epilogue.hook;
    epilogue.kernels = cpu->kernels;
    epilogue.op = &op;
    hook->run = yd__epilogue_run;
    hook->partials = (double *)op.workspace;
    hook->sum_count = op.stats || op.accumulator ? 2 * op.y.c : 0;
    op.workspace = (char *)op.workspace + yd__hook_partials_bytes(hook->sum_count);
    if (op.coarse.c > 0) {
        const yd__conv_op coarse = yd__conv_coarse_op(&op);
        yd__direct_fprop(cpu, &coarse, NULL);
        epilogue.coarse_y = coarse.y;
        op.workspace = coarse.workspace;
    }
    if (yd__winograd_suits(cpu, &op.conv))
        yd__winograd_convolve(cpu, &op, false, hook);
    else if (yd__stem_suits(cpu, &op))
        yd__stem_fprop(cpu, &op, (const float *)op.packed + yd__conv_stem_start(cpu, &op.conv),
                       hook);
    else
        yd__direct_fprop(cpu, &op, hook);
    if (hook->sum_count > 0) yd__epilogue_keep_sums(&epilogue);
}
