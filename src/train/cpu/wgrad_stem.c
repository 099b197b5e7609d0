/* The weight gradient of YOLOv5's stem, by the method of its forward pass. Each shard sums the
 * gradient of the transformed weights, and those are added in order and then transformed back. */
#include "infer/cpu/stem.h"
#include "train/cpu/ops.h"

#include <string.h>

enum { YD__STEM_WGRAD_SHARDS = 64 };

typedef struct yd__stem_wgrad_job {
    yd__stem_job stem;
    const yd__cpu_train_kernels *kernels;
} yd__stem_wgrad_job;

size_t yd__stem_wgrad_workspace(const yd__cpu *cpu, const yd__conv_op *op)
{
    return yd__stem_workspace(cpu, op) +
           YD__STEM_WGRAD_SHARDS * yd__stem_packed_bytes(cpu, &op->conv);
}

static void yd__stem_wgrad_multiply(const yd__stem_job *job, const yd__patches *patches,
                                    yd__strip gradient, int matrix, float *scratch)
{
    const yd__cpu_train_kernels *kernels = ((const yd__stem_wgrad_job *)job)->kernels;
    const int wide = job->kernels->panel_width, channels = job->op->y.c;
    float *panels = job->matrices + matrix * yd__stem_matrix_floats(&job->op->conv);
    for (int c = 0; c < channels; c += wide) {
        const yd__strip columns = {gradient.data + c, gradient.pitch};
        kernels->wgrad(patches, columns, YD__MIN(channels - c, wide),
                       panels + (size_t)c * 2 * YD__STEM_DEPTH, scratch);
    }
}

void yd__stem_wgrad(yd__cpu *cpu, const yd__conv_op *op, yd__hook *hook)
{
    const size_t floats = yd__stem_packed_bytes(cpu, &op->conv) / sizeof(float);
    yd__stem_wgrad_job job = {YD__ZERO, cpu->train_kernels};
    yd__stem_job *stem = &job.stem;
    stem->op = op;
    stem->hook = hook;
    stem->shards = yd__stem_shards(op, YD__STEM_WGRAD_SHARDS);
    stem->transposed = cpu->train_kernels->transform_rows_transposed;
    stem->matrices = (float *)op->workspace + yd__stem_workspace(cpu, op) / sizeof(float);
    stem->multiply = yd__stem_wgrad_multiply;
    stem->product_rows = 2 * YD__STEM_DEPTH;
    memset(stem->matrices, 0, stem->shards * floats * sizeof(float));
    yd__stem_run(cpu, stem);

    const yd__strip total = {stem->matrices, 0}, others = {stem->matrices + floats, floats};
    cpu->kernels->copy(total, others, stem->shards - 1, (int)floats, true);
    yd__stem_transform_filters(cpu, &op->conv, total.data, op->weight_gradient, true);
}
