/* The GEMM kernel of a convolution's forward pass and data gradient. */

YD__SIMD_INLINE void YD__SIMD(gemm_tiles)(int vectors, const yd__patches *patches,
                                          const float *panel, int width, float *const *targets,
                                          int first, bool accumulate)
{
    const int rows = YD__TILE_ROWS(vectors), pixels = patches->pixels;
    const size_t depth = (size_t)patches->depth, segments = (size_t)patches->segments;
    for (int pixel = 0; pixel < pixels; pixel += rows) {
        YD__VECTOR sums[YD__TALLEST_TILE][YD__TILE_VECTORS], weights[YD__TILE_VECTORS];
        if (patches->ahead) YD__SIMD(prefetch_some)(patches->ahead);
        YD__UNROLL
        for (int r = 0; r < rows; r++) {
            YD__UNROLL
            for (int v = 0; v < vectors; v++) sums[r][v] = YD__SIMD(splat)(0);
        }

        const float *next = panel;
        for (size_t segment = 0; segment < segments; segment++) {
            const float *const *starts = patches->starts + segment * YD__BLOCK_PIXELS + pixel;
            size_t k = 0;
            do {
                YD__SIMD(tile_load)(weights, vectors, next);
                next += (size_t)vectors * YD__LANES;
                YD__UNROLL
                for (int r = 0; r < rows; r++)
                    YD__SIMD(tile_step)(sums[r], vectors, starts[r][k], weights);
            } while (++k < depth);
        }

        YD__UNROLL
        for (int r = 0; r < rows; r++)
            if (pixel + r < pixels)
                YD__SIMD(tile_put)(targets[pixel + r] + first, sums[r], vectors, width, accumulate);
    }
}

/* NOLINTBEGIN(bugprone-branch-clone): with tiles of two vectors, the last branches are dead. */
YD__KERNEL void YD__SIMD(gemm)(const yd__patches *patches, const float *panel, int width,
                               float *const *targets, int first, bool accumulate)
{
    YD__BY_WIDTH(YD__SIMD(gemm_tiles), width, patches, panel, width, targets, first, accumulate);
}
/* NOLINTEND(bugprone-branch-clone) */
