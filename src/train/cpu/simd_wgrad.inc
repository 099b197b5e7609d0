/* The GEMM kernel of a convolution's weight gradient. */

YD__SIMD_INLINE void YD__SIMD(wgrad_tile)(int rows, int vectors, const float *const *starts,
                                          int pixels, int k, const float *gradient, float *panel)
{
    const int width = vectors * YD__LANES;
    YD__VECTOR sums[YD__TALLEST_TILE][YD__TILE_VECTORS], row[YD__TILE_VECTORS];
    YD__UNROLL
    for (int r = 0; r < rows; r++) {
        YD__UNROLL
        for (int v = 0; v < vectors; v++) sums[r][v] = YD__SIMD(splat)(0);
    }

    const float *const *end = starts + pixels;
    do {
        const float *source = *starts + k;
        YD__SIMD(tile_load)(row, vectors, gradient);
        gradient += width;
        YD__UNROLL
        for (int r = 0; r < rows; r++) YD__SIMD(tile_step)(sums[r], vectors, source[r], row);
    } while (++starts < end);

    YD__UNROLL
    for (int r = 0; r < rows; r++)
        YD__SIMD(tile_put)(panel + (size_t)r * width, sums[r], vectors, width, true);
}

YD__SIMD_INLINE void YD__SIMD(wgrad_tiles)(int vectors, const yd__patches *patches,
                                           yd__strip gradient, int width, float *panel,
                                           float *scratch)
{
    const int tall = YD__TILE_ROWS(vectors), medium = tall * 2 / 3, padded = vectors * YD__LANES;
    const int pixels = patches->pixels, depth = patches->depth;

    /* In place, a pitch of a power of two would crowd the gradient into a few cache sets. */
    for (int pixel = 0; pixel < pixels; pixel++) {
        const float *from = gradient.data + pixel * gradient.pitch;
        float *to = scratch + (size_t)pixel * padded;
        YD__UNROLL
        for (int c = 0; c < padded; c += YD__LANES)
            YD__SIMD(store)(to + c, YD__SIMD(load)(from + c, width - c), YD__LANES);
    }

    for (int segment = 0; segment < patches->segments; segment++) {
        const float *const *starts = patches->starts + (size_t)segment * YD__BLOCK_PIXELS;
        for (int k = 0, rows = 0; k < depth; k += rows, panel += (size_t)rows * padded) {
            /* Tall and medium tiles cover any multiple of 8 without a thin one. */
            int left = depth - k;
            if (patches->ahead) YD__SIMD(prefetch_some)(patches->ahead);
            if (left >= tall && left != 2 * medium)
                YD__SIMD(wgrad_tile)(rows = tall, vectors, starts, pixels, k, scratch, panel);
            else if (left >= medium)
                YD__SIMD(wgrad_tile)(rows = medium, vectors, starts, pixels, k, scratch, panel);
            else if (left >= 6)
                YD__SIMD(wgrad_tile)(rows = 6, vectors, starts, pixels, k, scratch, panel);
            else
                YD__SIMD(wgrad_tile)(rows = 1, vectors, starts, pixels, k, scratch, panel);
        }
    }
}

/* NOLINTBEGIN(bugprone-branch-clone): with tiles of two vectors, the last branches are dead. */
YD__KERNEL void YD__SIMD(wgrad)(const yd__patches *patches, yd__strip gradient, int width,
                                float *panel, float *scratch)
{
    YD__BY_WIDTH(YD__SIMD(wgrad_tiles), width, patches, gradient, width, panel, scratch);
}
/* NOLINTEND(bugprone-branch-clone) */
