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

/* Copies the last `count` channels of a square's pixels, from `first` on, to or from whole vectors.
 */
YD__KERNEL __attribute__((noinline)) void YD__SIMD(transform_rest)(const yd__transform *work,
                                                                   bool writes, int pixels,
                                                                   int count, YD__VECTOR *copies,
                                                                   float **places)
{
    const size_t first = (size_t)(work->channels - count);
    for (int i = 0; i < YD__WINOGRAD_AREA; i++) places[i] = (float *)&copies[i];
    for (int i = 0; i < pixels; i++) {
        if (writes) {
            float *to = work->to[i] + work->to_offset + first;
            YD__SIMD(put)(to, copies[i], count, work->accumulate);
        } else {
            copies[i] = YD__SIMD(load)(work->from[i] + work->from_offset + first, count);
        }
    }
}

YD__SIMD_INLINE void YD__SIMD(transform_by)(const yd__winograd_matrix matrix, bool transposed,
                                            int rows, int columns, const yd__transform *work)
{
    YD__VECTOR copies[YD__WINOGRAD_AREA];
    float *places[YD__WINOGRAD_AREA];
    yd__transform w = *work;
    for (int left = w.channels; left > 0;
         left -= YD__LANES, w.from_offset += YD__LANES, w.to_offset += YD__LANES) {
        if (left < YD__LANES) {
            const yd__transform in_place = {places, places, 0, 0, YD__LANES, false};
            YD__SIMD(transform_rest)(work, false, columns * columns, left, copies, places);
            w = in_place;
        }
        YD__VECTOR half[YD__WINOGRAD_SIDE][YD__WINOGRAD_SIDE], line[YD__WINOGRAD_SIDE];
        for (int y = 0; y < columns; y++) {
            YD__UNROLL
            for (int x = 0; x < columns; x++)
                line[x] = YD__SIMD(load)(w.from[y * columns + x] + w.from_offset, YD__LANES);
            YD__SIMD(combine)(matrix, transposed, rows, columns, line, half[y]);
        }
        for (int x = 0; x < rows; x++) {
            YD__VECTOR whole[YD__WINOGRAD_SIDE];
            YD__UNROLL
            for (int y = 0; y < columns; y++) line[y] = half[y][x];
            YD__SIMD(combine)(matrix, transposed, rows, columns, line, whole);
            YD__UNROLL
            for (int y = 0; y < rows; y++) YD__SIMD(put)
            (w.to[y * rows + x] + w.to_offset, whole[y], YD__LANES, w.accumulate);
        }
        if (left < YD__LANES)
            YD__SIMD(transform_rest)(work, true, rows * rows, left, copies, places);
    }
}

YD__SIMD_INLINE void YD__SIMD(combine_rows)(const yd__winograd_matrix matrix, bool transposed,
                                            int rows, int columns, const yd__transform *work)
{
    float *from[YD__WINOGRAD_SIDE], *to[YD__WINOGRAD_SIDE];
    YD__EACH_OF(columns) from[i] = work->from[i] + work->from_offset;
    YD__EACH_OF(rows) to[i] = work->to[i] + work->to_offset;
    for (int c = 0, left = work->channels; left > 0; c += YD__LANES, left -= YD__LANES) {
        YD__VECTOR in[YD__WINOGRAD_SIDE], out[YD__WINOGRAD_SIDE];
        YD__EACH_OF(columns) in[i] = YD__SIMD(load)(from[i] + c, left);
        YD__SIMD(combine)(matrix, transposed, rows, columns, in, out);
        YD__EACH_OF(rows) YD__SIMD(store)(to[i] + c, out[i], left);
    }
}
