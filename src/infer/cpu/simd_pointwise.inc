/* The kernels that stream through memory once. */

/* Replaces `u`. */
YD__SIMD_INLINE void YD__SIMD(activation)(yd__activation activation, int count, YD__VECTOR *u)
{
    YD__VECTOR zero = YD__SIMD(splat)(0), s[YD__INTERLEAVE];
    if (activation.kind == YD__ACT_SILU) {
        YD__SIMD(exp_of_minus)(count, u, s);
        YD__EACH_OF(count) u[i] /= 1.0f + s[i];
    } else if (activation.kind == YD__ACT_HARDSWISH) {
        YD__EACH_OF(count) u[i] = u[i] * YD__SIMD(clamp)(u[i] + 3.0f, 0, 6) / 6.0f;
    } else if (activation.kind == YD__ACT_LEAKY_RELU) {
        YD__EACH_OF(count) u[i] = YD__SIMD(if_above)(u[i], zero, u[i], u[i] * activation.slope);
    }
}

YD__SIMD_INLINE void YD__SIMD(activate_step)(const yd__pointwise *w, int ways, int c, int count,
                                             yd__activation activation)
{
    const YD__VECTOR scale = w->scale ? YD__TERM(scale) : YD__SIMD(splat)(1);
    const YD__VECTOR shift = w->shift ? YD__TERM(shift) : YD__SIMD(splat)(0);
    YD__VECTOR u[YD__INTERLEAVE];
    if (w->lead > 0) {
        YD__PREFETCH_LEAD(z);
        YD__PREFETCH_LEAD(y);
    }
    YD__EACH_OF(ways) u[i] = YD__SIMD(fma)(YD__TAKE(z), scale, shift);
    YD__SIMD(activation)(activation, ways, u);
    if (w->residual.data) {
        YD__EACH_OF(ways) u[i] += YD__TAKE(residual);
    }
    YD__EACH_OF(ways) YD__SIMD(store)(YD__AT(y), u[i], count);
}

YD__SIMD_INLINE void YD__SIMD(activate_group)(const yd__pointwise *w, int ways,
                                              yd__activation activation)
{
    YD__EACH_VECTOR(YD__SIMD(activate_step), activation);
}

YD__KERNEL void YD__SIMD(activate)(const yd__pointwise *work)
{
    yd__pointwise w = *work;
    YD__EACH_GROUP(w, YD__SIMD(activate_group), w.activation);
}

YD__SIMD_INLINE void YD__SIMD(stats_step)(const yd__pointwise *w, int ways, int c, int count,
                                          YD__SIMD(piece_sums) sums)
{
    YD__VECTOR sum = YD__ZERO, squares = YD__ZERO;
    YD__EACH_OF(ways)
    {
        const YD__VECTOR z = YD__TAKE(z);
        sum = i == 0 ? z : sum + z;
        squares = YD__SIMD(fma)(z, z, squares);
    }
    sums[(unsigned)c / YD__LANES][0] += sum;
    sums[(unsigned)c / YD__LANES][1] += squares;
}

YD__SIMD_INLINE void YD__SIMD(stats_group)(const yd__pointwise *w, int ways,
                                           YD__SIMD(piece_sums) sums)
{
    YD__EACH_VECTOR(YD__SIMD(stats_step), sums);
}

YD__SIMD_INLINE void YD__SIMD(stats_piece)(yd__pointwise w)
{
    YD__SIMD(piece_sums) sums;
    YD__SIMD(clear_sums)(&w, sums);
    YD__EACH_GROUP(w, YD__SIMD(stats_group), sums);
    YD__SIMD(keep_sums)(&w, sums);
}

YD__KERNEL void YD__SIMD(channel_stats)(const yd__pointwise *work)
{
    YD__EACH_PIECE(work, YD__SIMD(stats_piece));
}

YD__KERNEL void YD__SIMD(copy)(yd__strip y, yd__strip z, int pixels, int channels, bool accumulate)
{
    for (size_t pixel = 0; pixel < (size_t)pixels; pixel++) {
        float *to = y.data + pixel * y.pitch;
        const float *from = z.data + pixel * z.pitch;
        for (int c = 0; c < channels; c += YD__LANES)
            YD__SIMD(put)(to + c, YD__SIMD(load)(from + c, channels - c), channels - c, accumulate);
    }
}

/* `ways` vectors from channel c on, of which each has `lanes` channels. */
YD__SIMD_INLINE void YD__SIMD(max_pool_step)(int ways, int lanes, const float *const *pixels,
                                             const uint8_t *tags, int count, int c, float *largest,
                                             uint8_t *argmax)
{
    typedef uint8_t bytes __attribute__((vector_size(YD__LANES)));
    YD__VECTOR best[YD__INTERLEAVE];
    YD__BITS tag[YD__INTERLEAVE], none = YD__ZERO;
    YD__EACH_OF(ways) best[i] = YD__SIMD(load)(pixels[0] + (c + i * YD__LANES), lanes);
    YD__EACH_OF(ways) tag[i] = none + tags[0];
    for (int k = 1; k < count; k++) {
        YD__VECTOR values[YD__INTERLEAVE];
        YD__EACH_OF(ways) values[i] = YD__SIMD(load)(pixels[k] + (c + i * YD__LANES), lanes);
        if (argmax) {
            const YD__VECTOR own = (YD__VECTOR)(none + tags[k]);
            YD__EACH_OF(ways)
            tag[i] = (YD__BITS)YD__SIMD(if_above)(values[i], best[i], own, (YD__VECTOR)tag[i]);
        }
        YD__EACH_OF(ways) best[i] = YD__SIMD(higher)(values[i], best[i]);
    }
    YD__EACH_OF(ways) YD__SIMD(store)(largest + (c + i * YD__LANES), best[i], lanes);
    if (!argmax) return;
    YD__EACH_OF(ways)
    {
        const bytes narrow = __builtin_convertvector(tag[i], bytes);
        memcpy(argmax + (c + i * YD__LANES), &narrow, (size_t)lanes);
    }
}

YD__KERNEL void YD__SIMD(max_pool)(const float *const *pixels, const uint8_t *tags, int count,
                                   int channels, float *largest, uint8_t *argmax)
{
    int c = 0;
    for (; c + YD__INTERLEAVE * YD__LANES <= channels; c += YD__INTERLEAVE * YD__LANES)
        YD__SIMD(max_pool_step)(YD__INTERLEAVE, YD__LANES, pixels, tags, count, c, largest, argmax);
    for (; c < channels; c += YD__LANES) {
        const int lanes = YD__MIN(channels - c, YD__LANES);
        YD__SIMD(max_pool_step)(1, lanes, pixels, tags, count, c, largest, argmax);
    }
}

YD__KERNEL void YD__SIMD(softmax)(float *row, int count, float scale)
{
    const int end = YD__ROUND_UP(count, YD__LANES);
    for (int i = count; i < end; i++) row[i] = -INFINITY;
    YD__VECTOR highest = YD__SIMD(splat)(row[0]), sums = YD__ZERO;
    for (int i = 0; i < end; i += YD__LANES)
        highest = YD__SIMD(higher)(highest, YD__SIMD(load)(row + i, YD__LANES));
    float top = row[0];
    for (int lane = 0; lane < YD__LANES; lane++) top = YD__MAX(top, highest[lane]);
    for (int i = 0; i < end; i += YD__LANES) {
        const YD__VECTOR below = (top - YD__SIMD(load)(row + i, YD__LANES)) * scale;
        YD__VECTOR power;
        YD__SIMD(exp_of_minus)(1, &below, &power);
        YD__SIMD(store)(row + i, power, YD__LANES);
        sums += power;
    }
    const float share = 1.0f / YD__SIMD(lane_sum)(sums);
    for (int i = 0; i < end; i += YD__LANES)
        YD__SIMD(store)(row + i, YD__SIMD(load)(row + i, YD__LANES) * share, YD__LANES);
}
