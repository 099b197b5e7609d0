/* BN with its activation and residual. Nothing between z and y is stored: backward recomputes
 * it, which is cheaper than another trip through memory. An accumulator has the form of `stats`. */
#include "train/cpu/batch_norm.h"

#include "train/bn_math.h"

#include <string.h>

/* The workspace is these per-channel arrays, then the shards' partial sums. */
enum { YD__BN_SCALE, YD__BN_SHIFT, YD__BN_MEAN, YD__BN_SLOPE, YD__BN_OFFSET, YD__BN_TERMS };

static size_t yd__bn_terms_floats(int channels)
{
    return (size_t)YD__BN_TERMS * YD__ROUND_UP(channels, YD__LINE_FLOATS);
}

size_t yd__cpu_bn_workspace(int channels)
{
    return yd__bn_terms_floats(channels) * sizeof(float) + yd__hook_partials_bytes(2 * channels);
}

size_t yd__cpu_bn_accumulator_bytes(yd__device *device, int channels)
{
    (void)device;
    return 2 * sizeof(double) * channels;
}

static float *yd__bn_terms(const yd__bn_hook *bn, int term)
{
    return bn->terms + (size_t)term * YD__ROUND_UP(bn->channels, YD__LINE_FLOATS);
}

static void yd__bn_hook_run(const yd__hook *hook, int shard, size_t start, int pixels,
                            yd__span channels)
{
    const yd__bn_hook *bn = (const yd__bn_hook *)hook;
    for (const yd__bn_part *part = bn->parts; part < bn->parts + YD__MAX_HOOK_VIEWS; part++) {
        const yd__span span = yd__span_within(channels, part->first, part->count);
        if (span.first >= span.end) continue;
        const yd__bn_op *op = part->op;
        const int skipped = span.first - part->first;
        yd__pointwise work = YD__ZERO;
        work.pixels = pixels;
        work.channels = span.end - span.first;
        work.z = yd__view_strip(&op->z, start, part->z_first + skipped);
        work.y = yd__view_strip(&part->y, start, skipped);
        work.residual = yd__view_strip(&op->residual, start, part->z_first + skipped);
        if (!bn->y_is_inner) work.activation = op->activation;
        work.scale = yd__bn_terms(bn, YD__BN_SCALE) + span.first;
        work.shift = yd__bn_terms(bn, YD__BN_SHIFT) + span.first;
        work.mean = yd__bn_terms(bn, YD__BN_MEAN) + span.first;
        work.slope = yd__bn_terms(bn, YD__BN_SLOPE) + span.first;
        work.offset = yd__bn_terms(bn, YD__BN_OFFSET) + span.first;
        /* A processor's own prefetching stops at each page, and does not run this far ahead. */
        if (bn->is_alone) work.lead = op->z.c <= 32 ? 64 : op->z.c <= 96 ? 16 : 8;
        work.accumulate = op->accumulate;
        work.overwrites_y = op->may_overwrite_y;
        work.sums = yd__hook_sums(hook, shard) + span.first;
        work.products = work.sums + bn->channels;
        bn->kernel(&work);
    }
}

static yd__bn_hook yd__bn_hook_of(void (*kernel)(const yd__pointwise *work), int channels,
                                  bool sums, void *workspace)
{
    yd__bn_hook bn = YD__ZERO;
    bn.kernel = kernel;
    bn.channels = channels;
    bn.terms = (float *)workspace;
    bn.hook.run = yd__bn_hook_run;
    bn.hook.partials = (double *)(void *)(bn.terms + yd__bn_terms_floats(channels));
    bn.hook.sum_count = sums ? 2 * channels : 0;
    return bn;
}

static void yd__bn_hook_set_part(yd__bn_hook *bn, int index, yd__bn_part part)
{
    bn->parts[index] = part;
    for (int i = 0; i < part.count && part.op->z.n > 0; i++) {
        const yd__bn_affine affine = yd__bn_saved_affine(part.op, part.z_first + i);
        yd__bn_terms(bn, YD__BN_SCALE)[part.first + i] = affine.scale;
        yd__bn_terms(bn, YD__BN_SHIFT)[part.first + i] = affine.shift;
        yd__bn_terms(bn, YD__BN_MEAN)[part.first + i] = part.op->saved_stats[part.z_first + i];
    }
}

/* A hook on the op's own z. */
static yd__bn_hook yd__bn_hook_on_z(const yd__bn_op *op, void (*kernel)(const yd__pointwise *work),
                                    bool sums)
{
    yd__bn_hook bn = yd__bn_hook_of(kernel, op->z.c, sums, op->workspace);
    const int split = op->z.c - op->sibling_y.c;
    const yd__bn_part parts[] = {{op, 0, split, 0, op->y},
                                 {op, split, op->sibling_y.c, split, op->sibling_y}};
    for (int i = 0; i < YD__COUNT(parts); i++) {
        const yd__hook_view read = {parts[i].y, parts[i].first};
        yd__bn_hook_set_part(&bn, i, parts[i]);
        bn.hook.reads[i] = read;
    }
    return bn;
}

static void yd__bn_run_alone(yd__cpu *cpu, yd__bn_hook *bn, const yd__view *z)
{
    bn->is_alone = true;
    yd__hook_run_alone(cpu, &bn->hook, z);
}

static yd__bn_sums yd__bn_totals(const yd__bn_op *op, int c)
{
    const double *totals = op->stats ? op->stats : (const double *)op->accumulator;
    const yd__bn_sums none = {0, 0};
    if (!totals) return none; /* a frozen BN needs none */
    const yd__bn_sums sums = {totals[c], totals[op->z.c + c]};
    return sums;
}

void yd__cpu_bn_forward(yd__device *device, const yd__bn_op *op)
{
    yd__cpu *cpu = yd__cpu_of(device);
    if (op->count == 0) return;
    for (int c = 0; (op->stats || op->accumulator) && c < op->z.c; c++)
        yd__bn_save_stats(op, c, yd__bn_batch_of(op, c, yd__bn_totals(op, c)));
    yd__bn_hook bn = yd__bn_hook_on_z(op, cpu->kernels->activate, false);
    yd__bn_run_alone(cpu, &bn, &op->z);
}

yd__bn_hook yd__bn_ranges_hook(const yd__cpu *cpu, const yd__bn_ranges *ranges, const yd__view *x,
                               void *workspace)
{
    yd__bn_hook bn = yd__bn_hook_of(cpu->train_kernels->bn_backward_reduce, x->c, true, workspace);
    for (int i = 0; i < YD__MAX_BN_RANGES; i++) {
        const yd__bn_range *range = &ranges->of[i];
        const yd__bn_part part = {&range->bn, range->x_first, range->count, range->first,
                                  yd__view_slice(x, range->x_first, range->count)};
        const yd__hook_view read = {yd__view_slice(&range->bn.z, range->first, range->count),
                                    range->x_first};
        yd__bn_hook_set_part(&bn, i, part);
        bn.hook.reads[i] = read;
    }
    return bn;
}

void yd__bn_hook_accumulate(const yd__bn_hook *bn)
{
    const double *totals = yd__hook_totals(&bn->hook);
    for (const yd__bn_part *part = bn->parts; part < bn->parts + YD__MAX_HOOK_VIEWS; part++) {
        for (int i = 0; i < part->count; i++) {
            double *sum = (double *)part->op->accumulator + part->z_first + i;
            sum[0] += totals[part->first + i];
            sum[part->op->z.c] += totals[bn->channels + part->first + i];
        }
    }
}

static void yd__bn_add_all_gradients(const yd__bn_op *op)
{
    for (int c = 0; op->z.n > 0 && op->gamma_gradient && c < op->z.c; c++)
        yd__bn_add_gradients(op, c, yd__bn_totals(op, c));
}

void yd__cpu_bn_backward_reduce(yd__device *device, const yd__bn_op *op)
{
    yd__cpu *cpu = yd__cpu_of(device);
    const double *totals = (const double *)op->accumulator;
    if (!op->is_summed) {
        yd__bn_hook bn = yd__bn_hook_on_z(op, cpu->train_kernels->bn_backward_reduce, true);
        yd__bn_run_alone(cpu, &bn, &op->z);
        if (totals)
            yd__bn_hook_accumulate(&bn);
        else
            totals = yd__hook_totals(&bn.hook);
    }
    if (!op->stats) return;
    memcpy(op->stats, totals, 2 * sizeof(double) * op->z.c);
    yd__bn_add_all_gradients(op);
}

yd__bn_hook yd__bn_backward_hook(const yd__cpu *cpu, const yd__bn_op *op)
{
    yd__bn_hook bn = yd__bn_hook_on_z(op, cpu->train_kernels->bn_backward, false);
    bn.y_is_inner = op->may_overwrite_y;
    for (int c = 0; c < op->z.c; c++) {
        const yd__bn_stats_gradient through_stats = yd__bn_stats_gradient_of(
            op, c, yd__bn_terms(&bn, YD__BN_SCALE)[c], yd__bn_totals(op, c));
        yd__bn_terms(&bn, YD__BN_SLOPE)[c] = through_stats.slope;
        yd__bn_terms(&bn, YD__BN_OFFSET)[c] = through_stats.offset;
    }
    if (!op->stats) yd__bn_add_all_gradients(op);
    return bn;
}

void yd__cpu_bn_backward(yd__device *device, const yd__bn_op *op)
{
    if (op->z.n == 0) return;
    yd__bn_hook bn = yd__bn_backward_hook(yd__cpu_of(device), op);
    yd__bn_run_alone(yd__cpu_of(device), &bn, &op->z);
}

void yd__cpu_add_channel_sums(yd__cpu *cpu, const yd__view *view, void *workspace, float *totals)
{
    yd__bn_op op = YD__ZERO;
    op.z = *view;
    yd__bn_hook bn = yd__bn_hook_of(cpu->kernels->channel_stats, view->c, true, workspace);
    bn.parts[0].op = &op;
    bn.parts[0].count = view->c;
    yd__bn_run_alone(cpu, &bn, view);
    const double *sums = yd__hook_totals(&bn.hook);
    for (int c = 0; c < view->c; c++) totals[c] += (float)sums[c];
}
