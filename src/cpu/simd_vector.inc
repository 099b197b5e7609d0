/* Vector arithmetic. A partial vector takes the same instructions as a whole one, so an element's
 * bits never depend on where a piece of work begins or ends. */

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

YD__SIMD_INLINE YD__VECTOR YD__SIMD(clamp)(YD__VECTOR x, float low, float high)
{
    YD__VECTOR floor = YD__SIMD(splat)(low), ceiling = YD__SIMD(splat)(high);
#ifdef YD__LOWER
    return YD__LOWER(YD__HIGHER(x, floor), ceiling);
#else
    return YD__SIMD(if_above)(x, ceiling, ceiling, YD__SIMD(if_above)(x, floor, x, floor));
#endif
}

/* Within 3e-7. The clamp keeps what follows clear of denormals, which are slow. */
YD__SIMD_INLINE YD__VECTOR YD__SIMD(sigmoid)(YD__VECTOR x)
{
    /* exp(-x) = 2^n / exp(r). Adding 1.5 * 2^23 rounds n and leaves it in the low bits. */
    YD__VECTOR rounder = YD__SIMD(splat)(12582912.0f);
    x = YD__SIMD(clamp)(x, -40, 40);
    YD__VECTOR shifted = YD__SIMD(fma)(x, YD__SIMD(splat)(-1.44269504f), rounder);
    YD__VECTOR r = YD__SIMD(fma)(shifted - rounder, YD__SIMD(splat)(0.693147181f), x);

    YD__VECTOR series = YD__SIMD(splat)(1.0f / 720);
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(-1.0f / 120));
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(1.0f / 24));
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(-1.0f / 6));
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(0.5f));
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(-1));
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(1));
    return 1.0f / (1.0f + (YD__VECTOR)((YD__BITS)series + ((YD__BITS)shifted << 23)));
}

YD__SIMD_INLINE YD__VECTOR YD__SIMD(activation)(yd__activation activation, YD__VECTOR u)
{
    if (activation.kind == YD__ACT_SILU) return u * YD__SIMD(sigmoid)(u);
    if (activation.kind == YD__ACT_NONE) return u;
    if (activation.kind == YD__ACT_HARDSWISH) return u * YD__SIMD(clamp)(u + 3.0f, 0, 6) / 6.0f;
    return YD__SIMD(if_above)(u, YD__SIMD(splat)(0), u, u * activation.slope);
}

YD__SIMD_INLINE YD__VECTOR YD__SIMD(derivative)(yd__activation activation, YD__VECTOR u)
{
    YD__VECTOR zero = YD__SIMD(splat)(0), one = YD__SIMD(splat)(1);
    if (activation.kind == YD__ACT_SILU) {
        YD__VECTOR s = YD__SIMD(sigmoid)(u);
        return s * YD__SIMD(fma)(u, one - s, one);
    }
    if (activation.kind == YD__ACT_NONE) return one;
    if (activation.kind == YD__ACT_HARDSWISH) {
        YD__VECTOR ramp = YD__SIMD(if_above)(YD__SIMD(splat)(3), u, u / 3.0f + 0.5f, one);
        return YD__SIMD(if_above)(u, YD__SIMD(splat)(-3), ramp, zero);
    }
    return YD__SIMD(if_above)(u, zero, one, YD__SIMD(splat)(activation.slope));
}
