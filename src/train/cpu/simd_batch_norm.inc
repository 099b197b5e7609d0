/* BN's backward kernels. SiLU's exponentials get a loop of their own, since two short dependency
 * chains overlap better than a long one. */

typedef YD__VECTOR YD__SIMD(powers)[YD__PIECE_CHANNELS / YD__LANES][YD__INTERLEAVE];

YD__SIMD_INLINE void YD__SIMD(exp_step)(const yd__pointwise *w, int ways, int c, int count,
                                        YD__SIMD(powers) powers)
{
    YD__VECTOR u[YD__INTERLEAVE], e[YD__INTERLEAVE];
    YD__EACH_OF(ways) u[i] = YD__SIMD(fma)(YD__TAKE(z), YD__TERM(scale), YD__TERM(shift));
    YD__SIMD(exp_of_minus)(ways, u, e);
    YD__EACH_OF(ways) powers[(unsigned)c / YD__LANES][i] = e[i];
}

/* Replaces `u` by the activation's derivative there. SiLU's takes `e`, which is exp(-u). */
YD__SIMD_INLINE void YD__SIMD(derivative)(yd__activation activation, int count, const YD__VECTOR *e,
                                          YD__VECTOR *u)
{
    YD__VECTOR zero = YD__SIMD(splat)(0), one = YD__SIMD(splat)(1), s[YD__INTERLEAVE];
    if (activation.kind == YD__ACT_SILU) {
        YD__EACH_OF(count) s[i] = 1.0f / (1.0f + e[i]);
        YD__EACH_OF(count) u[i] = s[i] * YD__SIMD(fma)(u[i], one - s[i], one);
    } else if (activation.kind == YD__ACT_HARDSWISH) {
        YD__EACH_OF(count)
        s[i] = YD__SIMD(if_above)(YD__SIMD(splat)(3), u[i], u[i] / 3.0f + 0.5f, one);
        YD__EACH_OF(count) u[i] = YD__SIMD(if_above)(u[i], YD__SIMD(splat)(-3), s[i], zero);
    } else {
        const YD__VECTOR slope = YD__SIMD(splat)(activation.slope);
        YD__EACH_OF(count) u[i] = YD__SIMD(if_above)(u[i], zero, one, slope);
    }
}

/* Gives z, and the gradient of u. */
YD__SIMD_INLINE void YD__SIMD(inner_gradient)(const yd__pointwise *w, int ways, int c, int count,
                                              YD__SIMD(powers) powers, YD__VECTOR *z, YD__VECTOR *g)
{
    if (w->lead > 0) {
        YD__PREFETCH_LEAD(z);
        YD__PREFETCH_LEAD(y);
    }
    YD__EACH_OF(ways) z[i] = YD__TAKE(z);
    if (w->activation.kind == YD__ACT_NONE) {
        YD__EACH_OF(ways) g[i] = YD__TAKE(y);
        return;
    }
    YD__EACH_OF(ways) g[i] = YD__SIMD(fma)(z[i], YD__TERM(scale), YD__TERM(shift));
    YD__SIMD(derivative)(w->activation, ways, powers[(unsigned)c / YD__LANES], g);
    YD__EACH_OF(ways) g[i] *= YD__TAKE(y);
}

YD__SIMD_INLINE void YD__SIMD(reduce_step)(const yd__pointwise *w, int ways, int c, int count,
                                           YD__SIMD(powers) powers, YD__SIMD(piece_sums) sums)
{
    const YD__VECTOR mean = YD__TERM(mean);
    YD__VECTOR z[YD__INTERLEAVE], g[YD__INTERLEAVE], *totals = sums[(unsigned)c / YD__LANES];
    YD__VECTOR sum = totals[0], product = totals[1];
    YD__SIMD(inner_gradient)(w, ways, c, count, powers, z, g);
    YD__EACH_OF(ways) sum += g[i], product = YD__SIMD(fma)(g[i], z[i] - mean, product);
    totals[0] = sum, totals[1] = product;
    if (!w->overwrites_y) return;
    YD__EACH_OF(ways) YD__SIMD(store)(YD__AT(y), g[i], count);
}

YD__SIMD_INLINE void YD__SIMD(reduce_group)(const yd__pointwise *w, int ways,
                                            YD__SIMD(powers) powers, YD__SIMD(piece_sums) sums)
{
    if (w->activation.kind == YD__ACT_SILU) YD__EACH_VECTOR(YD__SIMD(exp_step), powers);
    YD__EACH_VECTOR(YD__SIMD(reduce_step), powers, sums);
}

YD__SIMD_INLINE void YD__SIMD(reduce_piece)(yd__pointwise w)
{
    YD__SIMD(powers) powers;
    YD__SIMD(piece_sums) sums;
    YD__SIMD(clear_sums)(&w, sums);
    /* The usual case gets a copy without the others' branches. */
    if (w.activation.kind == YD__ACT_SILU && w.overwrites_y && w.lead == 0 &&
        w.channels % YD__LANES == 0)
        YD__WHOLE_GROUPS(w, YD__SIMD(reduce_group), powers, sums);
    YD__EACH_GROUP(w, YD__SIMD(reduce_group), powers, sums);
    YD__SIMD(keep_sums)(&w, sums);
}

YD__KERNEL void YD__SIMD(bn_backward_reduce)(const yd__pointwise *work)
{
    YD__EACH_PIECE(work, YD__SIMD(reduce_piece));
}

YD__SIMD_INLINE void YD__SIMD(bn_backward_step)(const yd__pointwise *w, int ways, int c, int count,
                                                YD__SIMD(powers) powers)
{
    YD__VECTOR z[YD__INTERLEAVE], g[YD__INTERLEAVE];
    YD__SIMD(inner_gradient)(w, ways, c, count, powers, z, g);
    YD__EACH_OF(ways)
    z[i] = YD__SIMD(fma)(z[i] - YD__TERM(mean), YD__TERM(slope), YD__TERM(offset));
    YD__EACH_OF(ways) z[i] = YD__SIMD(fma)(g[i], YD__TERM(scale), z[i]);
    YD__EACH_OF(ways) YD__SIMD(store)(YD__AT(z), z[i], count);
    if (!w->residual.data) return;
    YD__EACH_OF(ways) YD__SIMD(put)(YD__AT(residual), YD__TAKE(y), count, w->accumulate);
}

YD__SIMD_INLINE void YD__SIMD(bn_backward_group)(const yd__pointwise *w, int ways,
                                                 YD__SIMD(powers) powers)
{
    if (w->activation.kind == YD__ACT_SILU) YD__EACH_VECTOR(YD__SIMD(exp_step), powers);
    YD__EACH_VECTOR(YD__SIMD(bn_backward_step), powers);
}

YD__SIMD_INLINE void YD__SIMD(bn_backward_piece)(yd__pointwise w)
{
    YD__SIMD(powers) powers;
    /* As in reduce_piece. */
    if (w.activation.kind == YD__ACT_NONE && !w.residual.data && w.lead == 0 &&
        w.channels % YD__LANES == 0)
        YD__WHOLE_GROUPS(w, YD__SIMD(bn_backward_group), powers);
    YD__EACH_GROUP(w, YD__SIMD(bn_backward_group), powers);
}

YD__KERNEL void YD__SIMD(bn_backward)(const yd__pointwise *work)
{
    YD__EACH_PIECE(work, YD__SIMD(bn_backward_piece));
}
