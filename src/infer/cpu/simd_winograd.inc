/* The transforms of winograd_schemes.h. A matrix is a constant after inlining, so its zeros cost
 * nothing and its ones only an addition. */

/* out = matrix * in, or its transpose's. */
YD__SIMD_INLINE void YD__SIMD(combine)(const yd__winograd_matrix matrix, bool transposed, int rows,
                                       int columns, const YD__VECTOR *in, YD__VECTOR *out)
{
    YD__UNROLL
    for (int r = 0; r < rows; r++) {
        YD__VECTOR sum = YD__ZERO;
        bool is_empty = true;
        YD__UNROLL
        for (int k = columns - 1; k >= 0; k--) {
            const float factor = transposed ? matrix[k][r] : matrix[r][k];
            if (factor == 0) continue;
            if (is_empty)
                sum = in[k] * factor;
            else if (factor == 1 || factor == -1)
                sum = factor > 0 ? sum + in[k] : sum - in[k];
            else
                sum = YD__SIMD(fma)(in[k], YD__SIMD(splat)(factor), sum);
            is_empty = false;
        }
        out[r] = sum;
    }
}

YD__SIMD_INLINE void YD__SIMD(transform_by)(const yd__winograd_matrix matrix, bool transposed,
                                            int rows, int columns, const yd__transform *work)
{
    const yd__transform w = *work;
    for (size_t c = 0; c < (size_t)w.channels; c += YD__LANES) {
        YD__VECTOR half[YD__WINOGRAD_SIDE][YD__WINOGRAD_SIDE], line[YD__WINOGRAD_SIDE];
        for (int y = 0; y < columns; y++) {
            YD__UNROLL
            for (int x = 0; x < columns; x++)
                line[x] = YD__SIMD(load)(w.from[y * columns + x] + w.from_offset + c, YD__LANES);
            YD__SIMD(combine)(matrix, transposed, rows, columns, line, half[y]);
        }
        for (int x = 0; x < rows; x++) {
            YD__VECTOR whole[YD__WINOGRAD_SIDE];
            YD__UNROLL
            for (int y = 0; y < columns; y++) line[y] = half[y][x];
            YD__SIMD(combine)(matrix, transposed, rows, columns, line, whole);
            YD__UNROLL
            for (int y = 0; y < rows; y++) YD__SIMD(put)
            (w.to[y * rows + x] + w.to_offset + c, whole[y], YD__LANES, w.accumulate);
        }
    }
}
