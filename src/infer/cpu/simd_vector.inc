/* Vector arithmetic. A partial vector takes the same instructions as a whole one, so an element's
 * bits never depend on where a piece of work begins or ends. */

#ifndef YD__TARGET
#define YD__TARGET
#endif

typedef float YD__VECTOR __attribute__((vector_size(4 * YD__LANES)));
typedef uint32_t YD__BITS __attribute__((vector_size(4 * YD__LANES)));
typedef float YD__SIMD(unaligned)
    __attribute__((vector_size(4 * YD__LANES), aligned(4), may_alias));

YD__SIMD_INLINE YD__VECTOR YD__SIMD(splat)(float value)
{
    YD__VECTOR zero = YD__ZERO;
    return value - zero; /* exact even for -0, so it compiles to a bare broadcast */
}

/* A `count` of YD__LANES or more means all; the lanes past it are 0. */
YD__SIMD_INLINE YD__VECTOR YD__SIMD(load)(const float *from, int count)
{
    if (count >= YD__LANES) return *(const YD__SIMD(unaligned) *)from;
#ifdef YD__LOAD_PART
    return YD__LOAD_PART(from, count);
#else
    YD__VECTOR part = YD__ZERO;
    for (int i = 0; i < count; i++) part[i] = from[i];
    return part;
#endif
}

YD__SIMD_INLINE void YD__SIMD(store)(float *to, YD__VECTOR value, int count)
{
    if (count >= YD__LANES) {
        *(YD__SIMD(unaligned) *)to = value;
        return;
    }
#ifdef YD__STORE_PART
    YD__STORE_PART(to, value, count);
#else
    for (int i = 0; i < count; i++) to[i] = value[i];
#endif
}

YD__SIMD_INLINE void YD__SIMD(put)(float *to, YD__VECTOR value, int count, bool accumulate)
{
    if (accumulate) value += YD__SIMD(load)(to, count);
    YD__SIMD(store)(to, value, count);
}

YD__SIMD_INLINE YD__VECTOR YD__SIMD(fma)(YD__VECTOR a, YD__VECTOR b, YD__VECTOR c)
{
#ifdef YD__FMA
    return YD__FMA(a, b, c);
#else
    return a * b + c;
#endif
}

/* a > b ? then : otherwise */
YD__SIMD_INLINE YD__VECTOR YD__SIMD(if_above)(YD__VECTOR a, YD__VECTOR b, YD__VECTOR then,
                                              YD__VECTOR otherwise)
{
    YD__BITS above = (YD__BITS)(a > b);
    return (YD__VECTOR)((above & (YD__BITS)then) | (~above & (YD__BITS)otherwise));
}

YD__SIMD_INLINE YD__VECTOR YD__SIMD(lower)(YD__VECTOR a, YD__VECTOR b)
{
#ifdef YD__LOWER
    return YD__LOWER(a, b);
#else
    return YD__SIMD(if_above)(b, a, a, b);
#endif
}

YD__SIMD_INLINE YD__VECTOR YD__SIMD(higher)(YD__VECTOR a, YD__VECTOR b)
{
#ifdef YD__HIGHER
    return YD__HIGHER(a, b);
#else
    return YD__SIMD(if_above)(a, b, a, b);
#endif
}

YD__SIMD_INLINE YD__VECTOR YD__SIMD(clamp)(YD__VECTOR x, float low, float high)
{
    return YD__SIMD(lower)(YD__SIMD(higher)(x, YD__SIMD(splat)(low)), YD__SIMD(splat)(high));
}

/* exp(-u), within 3e-7. The clamp keeps what follows clear of denormals, which are slow. */
YD__SIMD_INLINE void YD__SIMD(exp_of_minus)(int count, const YD__VECTOR *u, YD__VECTOR *out)
{
    /* exp(-x) = 2^n / exp(r). Adding 1.5 * 2^23 rounds n and leaves it in the low bits. The
     * polynomial is the minimax one for exp(-r). */
    static const float terms[] = {0.0418979377f, -0.166676357f, 0.499991506f, -0.999999702f, 1};
    const YD__VECTOR rounder = YD__SIMD(splat)(12582912.0f);
    YD__VECTOR shifted[YD__INTERLEAVE], r[YD__INTERLEAVE];
    YD__EACH_OF(count) r[i] = YD__SIMD(clamp)(u[i], -40, 40);
    YD__EACH_OF(count) shifted[i] = YD__SIMD(fma)(r[i], YD__SIMD(splat)(-1.44269504f), rounder);
    YD__EACH_OF(count)
    r[i] = YD__SIMD(fma)(shifted[i] - rounder, YD__SIMD(splat)(0.693147181f), r[i]);

    YD__EACH_OF(count) out[i] = YD__SIMD(splat)(-0.00829031318f);
    YD__UNROLL
    for (int term = 0; term < YD__COUNT(terms); term++) {
        YD__EACH_OF(count) out[i] = YD__SIMD(fma)(out[i], r[i], YD__SIMD(splat)(terms[term]));
    }
    YD__EACH_OF(count)
    out[i] = (YD__VECTOR)((YD__BITS)out[i] + ((YD__BITS)shifted[i] << 23));
}

YD__SIMD_INLINE float YD__SIMD(lane_sum)(YD__VECTOR values)
{
    float sum = 0;
    for (int lane = 0; lane < YD__LANES; lane++) sum += values[lane];
    return sum;
}

YD__SIMD_INLINE void YD__SIMD(add_to_doubles)(double *totals, YD__VECTOR sums, int count)
{
    typedef double doubles __attribute__((vector_size(8 * YD__LANES), aligned(8), may_alias));
    if (count >= YD__LANES)
        *(doubles *)totals += __builtin_convertvector(sums, doubles);
    else
        for (int i = 0; i < count; i++) totals[i] += sums[i];
}

/* A piece's two sums for each channel. */
typedef YD__VECTOR YD__SIMD(piece_sums)[YD__PIECE_CHANNELS / YD__LANES][2];

YD__SIMD_INLINE void YD__SIMD(clear_sums)(const yd__pointwise *w, YD__SIMD(piece_sums) sums)
{
    for (int c = 0; c < w->channels; c += YD__LANES)
        sums[c / YD__LANES][0] = sums[c / YD__LANES][1] = YD__SIMD(splat)(0);
}

YD__SIMD_INLINE void YD__SIMD(keep_sums)(const yd__pointwise *w, YD__SIMD(piece_sums) sums)
{
    for (int c = 0; c < w->channels; c += YD__LANES) {
        YD__SIMD(add_to_doubles)(w->sums + c, sums[c / YD__LANES][0], w->channels - c);
        YD__SIMD(add_to_doubles)(w->products + c, sums[c / YD__LANES][1], w->channels - c);
    }
}
