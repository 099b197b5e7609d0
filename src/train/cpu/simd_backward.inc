/* The template of one instruction set's yd__cpu_train_kernels. */
#define YD__PASS backward
#include "infer/cpu/simd_vector.inc"

#include "infer/cpu/simd_tile.inc"

#include "train/cpu/simd_batch_norm.inc"
#include "train/cpu/simd_loss.inc"
#include "train/cpu/simd_wgrad.inc"

#ifndef YD__DIRECT_ONLY
#include "infer/cpu/simd_winograd.inc"

YD__SIMD_INLINE void YD__SIMD(transpose_stage)(const yd__winograd_scheme *scheme,
                                               yd__winograd_stage stage, const yd__transform *work)
{
    if (stage == YD__WINOGRAD_OUTPUT)
        YD__SIMD(transform_by)(scheme->output, true, scheme->products, scheme->outputs, work);
    else
        YD__SIMD(transform_by)(scheme->filter, true, YD__WINOGRAD_TAPS, scheme->weights, work);
}

YD__KERNEL void YD__SIMD(transform_transposed)(yd__winograd_kind kind, yd__winograd_stage stage,
                                               const yd__transform *work)
{
    if (kind == YD__WINOGRAD_F4X3)
        YD__SIMD(transpose_stage)(&yd__winograd_schemes[YD__WINOGRAD_F4X3], stage, work);
    else if (kind == YD__WINOGRAD_F2X3)
        YD__SIMD(transpose_stage)(&yd__winograd_schemes[YD__WINOGRAD_F2X3], stage, work);
    else if (kind == YD__WINOGRAD_STRIDE2)
        YD__SIMD(transpose_stage)(&yd__winograd_schemes[YD__WINOGRAD_STRIDE2], stage, work);
    else
        YD__SIMD(transpose_stage)(&yd__winograd_schemes[YD__WINOGRAD_STRIDE2_F4], stage, work);
}

YD__KERNEL void YD__SIMD(transform_rows_transposed)(yd__winograd_stage stage,
                                                    const yd__transform *work)
{
    const yd__winograd_scheme *scheme = &yd__winograd_schemes[YD__WINOGRAD_F4X3];
    (void)stage;
    YD__SIMD(combine_rows)(scheme->output, true, scheme->products, scheme->outputs, work);
}
#endif

YD__KERNEL void YD__SIMD(softmax_backward)(const float *row, float *gradient, int count,
                                           float scale)
{
    YD__VECTOR sums = YD__ZERO;
    for (int i = 0; i < count; i += YD__LANES)
        sums = YD__SIMD(fma)(YD__SIMD(load)(row + i, count - i),
                             YD__SIMD(load)(gradient + i, count - i), sums);
    const float mean = YD__SIMD(lane_sum)(sums);
    for (int i = 0; i < count; i += YD__LANES) {
        const YD__VECTOR centred = YD__SIMD(load)(gradient + i, count - i) - mean;
        YD__SIMD(store)
        (gradient + i, YD__SIMD(load)(row + i, count - i) * centred * scale, count - i);
    }
}

YD__KERNEL float YD__SIMD(peak_flops)(int rounds, float start)
{
    YD__VECTOR sums[YD__TALLEST_TILE], half = YD__SIMD(splat)(0.5f),
                                       offset = YD__SIMD(splat)(start);
    YD__EACH_OF(YD__TALLEST_TILE) sums[i] = offset * (float)i;
    for (int round = 0; round < rounds; round++) {
        YD__EACH_OF(YD__TALLEST_TILE) sums[i] = YD__SIMD(fma)(sums[i], half, offset);
    }
    YD__EACH_OF(YD__TALLEST_TILE) offset += sums[i];
    return YD__SIMD(lane_sum)(offset);
}

static const yd__cpu_train_kernels YD__SIMD(kernels) = {
    YD__SIMD(wgrad),
    YD__SIMD(depthwise_wgrad),
#ifdef YD__DIRECT_ONLY
    NULL,
    NULL,
#else
    YD__SIMD(transform_transposed),
    YD__SIMD(transform_rows_transposed),
#endif
    YD__SIMD(bn_backward_reduce),
    YD__SIMD(bn_backward),
    YD__SIMD(softmax_backward),
    YD__SIMD(distances),
    YD__SIMD(background_bce),
    YD__SIMD(peak_flops),
};

#include "infer/cpu/simd_end.inc"
