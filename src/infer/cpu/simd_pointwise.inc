/* The kernels that stream through memory once. They work on a copy of their arguments, which a
 * store cannot be taken to change. */

/* Runs `step(pixel, bunch, c, count, ...)` on each vector of channels, for `bunch` pixels at once.
 */
#define YD__EACH_VECTOR(pixels, channels, step, ...)                                               \
    for (size_t pixel = 0, whole = (size_t)(channels) / YD__LANES * YD__LANES;                     \
         pixel < (size_t)(pixels);) {                                                              \
        const size_t end = YD__MIN(pixel + YD__BUNCH, (size_t)(pixels));                           \
        size_t done = 0;                                                                           \
        for (; end - pixel == YD__BUNCH && done < whole; done += YD__LANES)                        \
            step(pixel, YD__BUNCH, done, YD__LANES, __VA_ARGS__);                                  \
        for (; pixel < end; pixel++)                                                               \
            for (size_t c = done; c < (size_t)(channels); c += YD__LANES)                          \
                step(pixel, 1, c, (channels) - (int)c, __VA_ARGS__);                               \
    }
#define YD__AT(strip) ((strip).data + (pixel + i) * (strip).pitch + c)
/* Sums are kept as floats for this many channels at a time. */
#define YD__SUM_CHANNELS 256

/* Loads from a strip of `w`, and asks for the same channels of a later pixel. */
#define YD__READ(strip)                                                                            \
    (yd__prefetch(YD__AT(w->strip), w->lead * w->strip.pitch),                                     \
     YD__SIMD(load)(YD__AT(w->strip), count))

YD__SIMD_INLINE void YD__SIMD(activate_step)(size_t pixel, int bunch, size_t c, int count,
                                             const yd__pointwise *w)
{
    YD__VECTOR scale = w->scale ? YD__SIMD(load)(w->scale + c, count) : YD__SIMD(splat)(1);
    YD__VECTOR shift = w->shift ? YD__SIMD(load)(w->shift + c, count) : YD__SIMD(splat)(0);
    YD__VECTOR u[YD__BUNCH];
    YD__EACH_OF(bunch) u[i] = YD__SIMD(fma)(YD__READ(z), scale, shift);
    YD__EACH_OF(bunch) yd__prefetch(YD__AT(w->y), w->lead * w->y.pitch);
    YD__SIMD(activation)(w->activation, bunch, u);
    if (w->residual.data) {
        YD__EACH_OF(bunch) u[i] += YD__READ(residual);
    }
    YD__EACH_OF(bunch) YD__SIMD(store)(YD__AT(w->y), u[i], count);
}

YD__KERNEL void YD__SIMD(activate)(const yd__pointwise *work)
{
    const yd__pointwise w = *work;
    YD__EACH_VECTOR(w.pixels, w.channels, YD__SIMD(activate_step), &w)
}

/* The gradient of u. */
YD__SIMD_INLINE void YD__SIMD(inner_gradient)(size_t pixel, int bunch, size_t c, int count,
                                              const yd__pointwise *w, YD__VECTOR *g)
{
    YD__VECTOR scale = YD__SIMD(load)(w->scale + c, count),
               shift = YD__SIMD(load)(w->shift + c, count);
    YD__EACH_OF(bunch) g[i] = YD__SIMD(fma)(YD__READ(z), scale, shift);
    YD__SIMD(derivative)(w->activation, bunch, g);
    YD__EACH_OF(bunch) g[i] *= YD__READ(y);
}

YD__SIMD_INLINE void YD__SIMD(sum_step)(size_t pixel, int bunch, size_t offset, int count,
                                        const yd__pointwise *w, int first, bool gradients,
                                        YD__VECTOR (*sums)[2])
{
    const size_t c = first + offset;
    YD__VECTOR g[YD__BUNCH], *pair = sums[offset / YD__LANES], sum = pair[0], products = pair[1];
    if (gradients) YD__SIMD(inner_gradient)(pixel, bunch, c, count, w, g);
    YD__EACH_OF(bunch)
    {
        YD__VECTOR z = YD__SIMD(load)(YD__AT(w->z), count), term = gradients ? g[i] : z;
        sum += term;
        products =
            YD__SIMD(fma)(term, gradients ? z - YD__SIMD(load)(w->mean + c, count) : z, products);
    }
    pair[0] = sum;
    pair[1] = products;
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

YD__SIMD_INLINE void YD__SIMD(propagate_step)(size_t pixel, int bunch, size_t c, int count,
                                              const yd__pointwise *w)
{
    YD__VECTOR g[YD__BUNCH];
    YD__SIMD(inner_gradient)(pixel, bunch, c, count, w, g);
    YD__VECTOR mean = YD__SIMD(load)(w->mean + c, count),
               slope = YD__SIMD(load)(w->slope + c, count);
    YD__VECTOR offset = YD__SIMD(load)(w->offset + c, count),
               scale = YD__SIMD(load)(w->scale + c, count);
    YD__EACH_OF(bunch)
    {
        YD__VECTOR through_statistics =
            YD__SIMD(fma)(YD__SIMD(load)(YD__AT(w->z), count) - mean, slope, offset);
        YD__SIMD(store)(YD__AT(w->z), YD__SIMD(fma)(g[i], scale, through_statistics), count);
    }
    if (!w->residual.data) return;
    YD__EACH_OF(bunch)
    {
        yd__prefetch(YD__AT(w->residual), w->lead * w->residual.pitch);
        YD__SIMD(put)
        (YD__AT(w->residual), YD__SIMD(load)(YD__AT(w->y), count), count, w->accumulate);
    }
}

YD__KERNEL void YD__SIMD(propagate)(const yd__pointwise *work)
{
    const yd__pointwise w = *work;
    YD__EACH_VECTOR(w.pixels, w.channels, YD__SIMD(propagate_step), &w)
}

YD__KERNEL void YD__SIMD(transfer)(yd__strip y, yd__strip z, int pixels, int channels,
                                   bool accumulate)
{
    for (size_t pixel = 0; pixel < (size_t)pixels; pixel++) {
        float *to = y.data + pixel * y.pitch;
        const float *from = z.data + pixel * z.pitch;
        for (int c = 0; c < channels; c += YD__LANES)
            YD__SIMD(put)(to + c, YD__SIMD(load)(from + c, channels - c), channels - c, accumulate);
    }
}

YD__KERNEL void YD__SIMD(maximum)(const float *const *pixels, const uint8_t *tags, int count,
                                  int channels, float *largest, uint8_t *argmax)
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
        if (!argmax) continue;
        for (int lane = 0; lane < lanes; lane++) argmax[c + lane] = (uint8_t)tag[lane];
    }
}
