/* BN's backward kernels. They work on a copy of their arguments, so that the compiler knows that no
 * store changes those. */

/* Replaces `u` by the activation's derivative there. */
YD__SIMD_INLINE void YD__SIMD(derivative)(yd__activation activation, int count, YD__VECTOR *u)
{
    YD__VECTOR zero = YD__SIMD(splat)(0), one = YD__SIMD(splat)(1), s[YD__INTERLEAVE];
    if (activation.kind == YD__ACT_SILU) {
        YD__SIMD(sigmoid)(count, u, s);
        YD__EACH_OF(count) u[i] = s[i] * YD__SIMD(fma)(u[i], one - s[i], one);
    } else if (activation.kind == YD__ACT_HARDSWISH) {
        YD__EACH_OF(count)
        s[i] = YD__SIMD(if_above)(YD__SIMD(splat)(3), u[i], u[i] / 3.0f + 0.5f, one);
        YD__EACH_OF(count) u[i] = YD__SIMD(if_above)(u[i], YD__SIMD(splat)(-3), s[i], zero);
    } else {
        const float slope = activation.kind == YD__ACT_NONE ? 1 : activation.slope;
        YD__EACH_OF(count) u[i] = YD__SIMD(if_above)(u[i], zero, one, YD__SIMD(splat)(slope));
    }
}

/* The gradient of u. */
YD__SIMD_INLINE void YD__SIMD(inner_gradient)(size_t pixel, int ways, size_t c, int count,
                                              const yd__pointwise *w, YD__VECTOR *g)
{
    YD__VECTOR scale = YD__SIMD(load)(w->scale + c, count),
               shift = YD__SIMD(load)(w->shift + c, count);
    YD__EACH_OF(ways) g[i] = YD__SIMD(fma)(YD__READ(z), scale, shift);
    YD__SIMD(derivative)(w->activation, ways, g);
    YD__EACH_OF(ways) g[i] *= YD__READ(y);
}

YD__SIMD_INLINE void YD__SIMD(reduce_step)(size_t pixel, int ways, size_t offset, int count,
                                           const yd__pointwise *w, int first, YD__VECTOR (*sums)[2])
{
    const size_t c = first + offset;
    YD__VECTOR g[YD__INTERLEAVE], *pair = sums[offset / YD__LANES], sum = pair[0],
                                  products = pair[1];
    YD__SIMD(inner_gradient)(pixel, ways, c, count, w, g);
    YD__EACH_OF(ways)
    {
        YD__VECTOR z = YD__SIMD(load)(YD__AT(w->z), count);
        sum += g[i];
        products = YD__SIMD(fma)(g[i], z - YD__SIMD(load)(w->mean + c, count), products);
    }
    pair[0] = sum;
    pair[1] = products;
}

YD__KERNEL void YD__SIMD(bn_backward_reduce)(const yd__pointwise *work, double *first,
                                             double *second)
{
    const yd__pointwise w = *work;
    YD__REDUCE_CHANNELS(w, YD__SIMD(reduce_step), first, second)
}

YD__SIMD_INLINE void YD__SIMD(bn_backward_step)(size_t pixel, int ways, size_t c, int count,
                                                const yd__pointwise *w)
{
    YD__VECTOR g[YD__INTERLEAVE];
    YD__SIMD(inner_gradient)(pixel, ways, c, count, w, g);
    YD__VECTOR mean = YD__SIMD(load)(w->mean + c, count),
               slope = YD__SIMD(load)(w->slope + c, count);
    YD__VECTOR offset = YD__SIMD(load)(w->offset + c, count),
               scale = YD__SIMD(load)(w->scale + c, count);
    YD__EACH_OF(ways)
    {
        YD__VECTOR through_statistics =
            YD__SIMD(fma)(YD__SIMD(load)(YD__AT(w->z), count) - mean, slope, offset);
        YD__SIMD(store)(YD__AT(w->z), YD__SIMD(fma)(g[i], scale, through_statistics), count);
    }
    if (!w->residual.data) return;
    YD__EACH_OF(ways)
    {
        yd__prefetch(YD__AT(w->residual), w->lead * w->residual.pitch);
        YD__SIMD(put)
        (YD__AT(w->residual), YD__SIMD(load)(YD__AT(w->y), count), count, w->accumulate);
    }
}

YD__KERNEL void YD__SIMD(bn_backward)(const yd__pointwise *work)
{
    const yd__pointwise w = *work;
    YD__EACH_VECTOR(w.pixels, w.channels, YD__SIMD(bn_backward_step), &w)
}
