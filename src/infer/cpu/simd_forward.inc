/* The template of one instruction set's yd__cpu_kernels. */
#define YD__PASS forward
#include "infer/cpu/simd_vector.inc"

#include "infer/cpu/simd_tile.inc"

#ifdef YD__PERMUTE
#include "infer/cpu/simd_pairs.inc"
#endif

#include "infer/cpu/simd_conv.inc"
#include "infer/cpu/simd_pointwise.inc"
#include "infer/cpu/simd_render.inc"

#ifndef YD__DIRECT_ONLY
#include "infer/cpu/simd_winograd.inc"

YD__SIMD_INLINE void YD__SIMD(transform_stage)(const yd__winograd_scheme *scheme,
                                               yd__winograd_stage stage, const yd__transform *work)
{
    if (stage == YD__WINOGRAD_INPUT)
        YD__SIMD(transform_by)(scheme->input, false, scheme->products, scheme->inputs, work);
    else if (stage == YD__WINOGRAD_OUTPUT)
        YD__SIMD(transform_by)(scheme->output, false, scheme->outputs, scheme->products, work);
    else
        YD__SIMD(transform_by)(scheme->filter, false, scheme->weights, YD__WINOGRAD_TAPS, work);
}

YD__KERNEL void YD__SIMD(transform)(yd__winograd_kind kind, yd__winograd_stage stage,
                                    const yd__transform *work)
{
#define YD__CASE(name)                                                                             \
    case name: YD__SIMD(transform_stage)(&yd__winograd_schemes[name], stage, work); break
    switch (kind) {
        YD__CASE(YD__WINOGRAD_F4X3);
        YD__CASE(YD__WINOGRAD_F2X3);
        YD__CASE(YD__WINOGRAD_STRIDE2);
        YD__CASE(YD__WINOGRAD_STRIDE2_DGRAD);
        YD__CASE(YD__WINOGRAD_STRIDE2_F4);
        YD__CASE(YD__WINOGRAD_STRIDE2_F4_DGRAD);
    }
#undef YD__CASE
}

YD__KERNEL void YD__SIMD(transform_rows)(yd__winograd_stage stage, const yd__transform *work)
{
    const yd__winograd_scheme *scheme = &yd__winograd_schemes[YD__WINOGRAD_F4X3];
    if (stage == YD__WINOGRAD_INPUT)
        YD__SIMD(combine_rows)(scheme->input, false, scheme->products, scheme->inputs, work);
    else
        YD__SIMD(combine_rows)(scheme->output, false, scheme->outputs, scheme->products, work);
}
#endif

static const yd__cpu_kernels YD__SIMD(kernels) = {
    YD__QUOTE(YD__ISA),
    YD__LANES,
    (YD__TILE_VECTORS * YD__LANES),
    YD__SIMD(gemm),
    YD__SIMD(depthwise),
#ifdef YD__DIRECT_ONLY
    NULL,
    NULL,
#else
    YD__SIMD(transform),
    YD__SIMD(transform_rows),
#endif
    YD__SIMD(activate),
    YD__SIMD(channel_stats),
    YD__SIMD(copy),
    YD__SIMD(max_pool),
    YD__SIMD(softmax),
    YD__SIMD(bilinear),
    YD__SIMD(recolor),
};

#include "infer/cpu/simd_end.inc"
