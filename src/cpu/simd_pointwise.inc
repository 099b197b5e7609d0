/* The kernels that stream through memory once. They work on a copy of their arguments, which a
 * store cannot be taken to change. */

/* Runs `step(pixel, c, count, ...)` on each vector of each pixel, in memory order. */
#define YD__EACH_VECTOR(pixels, channels, step, ...)                                               \
    for (size_t pixel = 0; pixel < (size_t)(pixels); pixel++) {                                    \
        int c = 0;                                                                                 \
        for (; c + YD__LANES <= (channels); c += YD__LANES)                                        \
            step(pixel, c, YD__LANES, __VA_ARGS__);                                                \
        if (c < (channels)) step(pixel, c, (channels)-c, __VA_ARGS__);                             \
    }
#define YD__AT(strip) ((strip).data + pixel * (strip).pitch + c)
/* Sums are kept as floats for this many channels at a time. */
#define YD__SUM_CHANNELS 256

YD__SIMD_INLINE void YD__SIMD(activate_step)(size_t pixel, int c, int count, const yd__pointwise *w)
{
    YD__VECTOR scale = w->scale ? YD__SIMD(load)(w->scale + c, count) : YD__SIMD(splat)(1);
    YD__VECTOR shift = w->shift ? YD__SIMD(load)(w->shift + c, count) : YD__SIMD(splat)(0);
    YD__VECTOR u = YD__SIMD(fma)(YD__SIMD(load)(YD__AT(w->z), count), scale, shift);
    YD__VECTOR y = YD__SIMD(activation)(w->activation, u);
    if (w->residual.data) y += YD__SIMD(load)(YD__AT(w->residual), count);
    YD__SIMD(store)(YD__AT(w->y), y, count);
}

YD__KERNEL void YD__SIMD(activate)(const yd__pointwise *work)
{
    const yd__pointwise w = *work;
    YD__EACH_VECTOR(w.pixels, w.channels, YD__SIMD(activate_step), &w)
}

/* The gradient of u, given z and the gradient of y. */
YD__SIMD_INLINE YD__VECTOR YD__SIMD(inner_gradient)(int c, int count, const yd__pointwise *w,
                                                    YD__VECTOR z, YD__VECTOR y)
{
    YD__VECTOR u =
        YD__SIMD(fma)(z, YD__SIMD(load)(w->scale + c, count), YD__SIMD(load)(w->shift + c, count));
    return y * YD__SIMD(derivative)(w->activation, u);
}

YD__SIMD_INLINE void YD__SIMD(sum_step)(size_t pixel, int offset, int count, const yd__pointwise *w,
                                        int first, bool gradients, YD__VECTOR (*sums)[2])
{
    const int c = first + offset;
    YD__VECTOR z = YD__SIMD(load)(YD__AT(w->z), count), term = z;
    if (gradients) {
        term = YD__SIMD(inner_gradient)(c, count, w, z, YD__SIMD(load)(YD__AT(w->y), count));
        z -= YD__SIMD(load)(w->mean + c, count);
    }
    YD__VECTOR *pair = sums[(unsigned)offset / YD__LANES];
    pair[0] += term;
    pair[1] = YD__SIMD(fma)(term, z, pair[1]);
}

YD__SIMD_INLINE void YD__SIMD(sum)(const yd__pointwise *work, bool gradients, double *first,
                                   double *second)
{
    const yd__pointwise w = *work;
    for (int start = 0; start < w.channels; start += YD__SUM_CHANNELS) {
        const int channels = YD__MIN(w.channels - start, YD__SUM_CHANNELS);
        YD__VECTOR sums[YD__SUM_CHANNELS / YD__LANES][2];
        memset(sums, 0, YD__CEIL_DIV((size_t)channels, YD__LANES) * sizeof sums[0]);
        YD__EACH_VECTOR(w.pixels, channels, YD__SIMD(sum_step), &w, start, gradients, sums)
        for (size_t c = 0; c < (size_t)channels; c++) {
            first[start + c] += sums[c / YD__LANES][0][c % YD__LANES];
            second[start + c] += sums[c / YD__LANES][1][c % YD__LANES];
        }
    }
}

YD__KERNEL void YD__SIMD(sum_moments)(const yd__pointwise *work, double *first, double *second)
{
    YD__SIMD(sum)(work, false, first, second);
}

YD__KERNEL void YD__SIMD(sum_gradients)(const yd__pointwise *work, double *first, double *second)
{
    YD__SIMD(sum)(work, true, first, second);
}

YD__SIMD_INLINE void YD__SIMD(propagate_step)(size_t pixel, int c, int count,
                                              const yd__pointwise *w)
{
    YD__VECTOR z = YD__SIMD(load)(YD__AT(w->z), count), y = YD__SIMD(load)(YD__AT(w->y), count);
    YD__VECTOR through_statistics =
        YD__SIMD(fma)(z - YD__SIMD(load)(w->mean + c, count), YD__SIMD(load)(w->slope + c, count),
                      YD__SIMD(load)(w->offset + c, count));
    YD__VECTOR gradient = YD__SIMD(fma)(YD__SIMD(inner_gradient)(c, count, w, z, y),
                                        YD__SIMD(load)(w->scale + c, count), through_statistics);
    YD__SIMD(store)(YD__AT(w->z), gradient, count);
    if (w->residual.data) YD__SIMD(put)(YD__AT(w->residual), y, count, w->accumulate);
}

YD__KERNEL void YD__SIMD(propagate)(const yd__pointwise *work)
{
    const yd__pointwise w = *work;
    YD__EACH_VECTOR(w.pixels, w.channels, YD__SIMD(propagate_step), &w)
}

YD__SIMD_INLINE void YD__SIMD(transfer_step)(size_t pixel, int c, int count, yd__strip y,
                                             yd__strip z, bool accumulate)
{
    YD__SIMD(put)(YD__AT(y), YD__SIMD(load)(YD__AT(z), count), count, accumulate);
}

YD__KERNEL void YD__SIMD(transfer)(yd__strip y, yd__strip z, int pixels, int channels,
                                   bool accumulate){
    YD__EACH_VECTOR(pixels, channels, YD__SIMD(transfer_step), y, z, accumulate)}

YD__KERNEL void YD__SIMD(maximum)(const float *const *pixels, const uint8_t *tags, int count,
                                  int channels, float *largest, uint8_t *winners)
{
    for (int c = 0; c < channels; c += YD__LANES) {
        const int lanes = YD__MIN(channels - c, YD__LANES);
        YD__VECTOR best = YD__SIMD(load)(pixels[0] + c, lanes), tag = YD__SIMD(splat)(tags[0]);
        for (int i = 1; i < count; i++) {
            YD__VECTOR value = YD__SIMD(load)(pixels[i] + c, lanes);
            tag = YD__SIMD(if_above)(value, best, YD__SIMD(splat)(tags[i]), tag);
            best = YD__SIMD(if_above)(value, best, value, best);
        }
        YD__SIMD(store)(largest + c, best, lanes);
        if (!winners) continue;
        for (int lane = 0; lane < lanes; lane++) winners[c + lane] = (uint8_t)tag[lane];
    }
}
