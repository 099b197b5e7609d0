/* YOLOv5's 6x6 stem of stride 2. Its even and its odd rows are each a filter of
 * three taps down the image, so Winograd's method halves the multiplications. It is used along that
 * axis alone, where whole rows fill the vectors that three channels would not. */
#ifndef YD__INFER_CPU_STEM_H
#define YD__INFER_CPU_STEM_H

#include "infer/cpu/hook.h"

/* These give 0 for any other convolution. */
YD__SHARED size_t yd__stem_packed_bytes(const yd__cpu *cpu, const yd__conv *conv);
YD__SHARED size_t yd__stem_workspace(const yd__cpu *cpu, const yd__conv_op *op);

YD__SHARED void yd__stem_pack(const yd__cpu *cpu, const yd__conv *conv, const float *weights,
                              float *packed);
/* Whether the op can run this way: it is the stem, and both views are dense. */
YD__SHARED bool yd__stem_suits(const yd__cpu *cpu, const yd__conv_op *op);
YD__SHARED void yd__stem_fprop(yd__cpu *cpu, const yd__conv_op *op, const float *packed,
                               yd__hook *hook);

/* The rest is shared with the weight gradient. */

enum {
    YD__STEM_KERNEL = 6,
    YD__STEM_PADDING = 2,
    YD__STEM_PLACES = 6,
    YD__STEM_BAND = 4,
    YD__STEM_BLOCK = 48, /* so that the buffers stay in the first-level cache */
    YD__STEM_DEPTH = YD__STEM_KERNEL * YD__IMAGE_CHANNELS, /* of a row of taps */
    /* The floats of a source row under a block. */
    YD__STEM_ROW = YD__ROUND_UP((2 * YD__STEM_BLOCK + 2 * YD__STEM_PADDING) * YD__IMAGE_CHANNELS,
                                YD__LINE_FLOATS)
};

static inline size_t yd__stem_matrix_floats(const yd__conv *conv)
{
    return (size_t)2 * YD__STEM_DEPTH * YD__ROUND_UP(conv->out_channels, YD__MOST_LANES);
}

static inline int yd__stem_shards(const yd__conv_op *op, size_t most)
{
    return (int)YD__MIN((size_t)op->y.n * YD__CEIL_DIV(op->y.h, YD__STEM_BAND), most);
}

/* Adds the transform of the filters to the places' matrices, or the transpose of that. */
YD__SHARED void yd__stem_transform_filters(const yd__cpu *cpu, const yd__conv *conv,
                                           const float *from, float *to, bool transposed);

typedef struct yd__stem_job yd__stem_job;
struct yd__stem_job {
    const yd__cpu_kernels *kernels;
    const yd__conv_op *op;
    const yd__hook *hook;
    int shards;
    /* Given for the weight gradient, which reads y and has matrices for each shard. */
    yd__rows_kernel *transposed;
    float *matrices;
    /* The product of one place, which has `product_rows`. */
    void (*multiply)(const yd__stem_job *job, const yd__patches *patches, yd__strip target,
                     int matrix, float *scratch);
    int product_rows;
};

YD__SHARED void yd__stem_run(yd__cpu *cpu, yd__stem_job *job);

#endif
