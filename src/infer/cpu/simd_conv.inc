/* The kernels of a convolution's forward pass and data gradient. */

YD__SIMD_INLINE void YD__SIMD(gemm_tile)(int rows, int vectors, const yd__patches *patches,
                                         int pixel, const float *panel, int width,
                                         float *const *targets, int first, bool accumulate,
                                         yd__prefetch_queue queue)
{
    /* The weights of a deep panel come from the second-level cache or beyond. */
    enum { PANEL_LEAD = 96 * YD__LINE_FLOATS };
    const size_t end = patches->offset + patches->depth, segments = (size_t)patches->segments;
    const int left = patches->pixels - pixel;
    YD__VECTOR sums[YD__TALLEST_TILE][YD__TILE_VECTORS], weights[YD__TILE_VECTORS];
    YD__UNROLL
    for (int r = 0; r < rows; r++) {
        YD__UNROLL
        for (int v = 0; v < vectors; v++) sums[r][v] = YD__SIMD(splat)(0);
    }

    for (size_t segment = 0; segment < segments; segment++) {
        const float *const *starts = patches->starts + segment * YD__BLOCK_PIXELS + pixel;
        size_t k = patches->offset;
        do {
            YD__SIMD(tile_load)(weights, vectors, panel);
            YD__EACH_OF(YD__PREFETCHES_IN_STEPS ? vectors : 0)
            yd__prefetch(panel, PANEL_LEAD + (size_t)i * YD__LANES);
            YD__SIMD(prefetch_next)(&queue);
            panel += (size_t)vectors * YD__LANES;
            YD__UNROLL
            for (int r = 0; r < rows; r++)
                YD__SIMD(tile_step)(sums[r], vectors, YD__SIMD(splat)(starts[r][k]), weights);
        } while (++k < end);
    }

    /* A shallow tile cannot spare a few branches for each row. */
    if (left >= rows && width == vectors * YD__LANES && !accumulate) {
        YD__EACH_OF(rows)
        YD__SIMD(tile_put)
        (targets[pixel + i] + first, sums[i], vectors, vectors * YD__LANES, false);
        return;
    }
    YD__UNROLL
    for (int r = 0; r < rows; r++)
        if (r < left)
            YD__SIMD(tile_put)(targets[pixel + r] + first, sums[r], vectors, width, accumulate);
}

/* A whole panel has a short tile for the last rows, since a small image has few Winograd tiles. */
YD__SIMD_INLINE void YD__SIMD(gemm_tiles)(int vectors, const yd__patches *patches,
                                          const float *panel, int width, float *const *targets,
                                          int first, bool accumulate)
{
    const int rows = YD__TALLEST_TILE / (vectors == 1 ? 1 : 2), pixels = patches->pixels;
    const void *lines[YD__QUEUED_LINES];
    for (int pixel = 0; pixel < pixels; pixel += rows) {
        const yd__prefetch_queue queue =
            YD__SIMD(queue_some)(patches->ahead, patches->depth * patches->segments, lines);
        if (vectors == YD__TILE_VECTORS && pixels - pixel <= 2) {
            YD__SIMD(gemm_tile)
            (2, vectors, patches, pixel, panel, width, targets, first, accumulate, queue);
        } else {
            YD__SIMD(gemm_tile)
            (rows, vectors, patches, pixel, panel, width, targets, first, accumulate, queue);
        }
    }
}

/* NOLINTBEGIN(bugprone-branch-clone): with tiles of two vectors, the last branches are dead. */
YD__KERNEL void YD__SIMD(gemm)(const yd__patches *patches, const float *panel, int width,
                               float *const *targets, int first, bool accumulate)
{
#ifdef YD__PERMUTE
    if (patches->depth % 2 == 0 && 2 * width <= YD__LANES)
        YD__SIMD(gemm_pairs)(1, patches, panel, width, targets, first, accumulate);
    else if (patches->depth % 2 == 0 && width <= YD__LANES)
        YD__SIMD(gemm_pairs)(2, patches, panel, width, targets, first, accumulate);
    else
#endif
        YD__BY_WIDTH(YD__SIMD(gemm_tiles), width, patches, panel, width, targets, first,
                     accumulate);
}
/* NOLINTEND(bugprone-branch-clone) */

YD__SIMD_INLINE void YD__SIMD(depthwise_tile)(const yd__patches *patches, int pixel,
                                              const float *weights, size_t padded,
                                              float *const *targets, size_t channel, int count,
                                              bool accumulate)
{
    enum { ROWS = YD__TALLEST_TILE / 2 };
    const float *const *starts = patches->starts + pixel;
    YD__VECTOR sums[ROWS];
    YD__EACH_OF(ROWS) sums[i] = YD__SIMD(splat)(0);
    for (int left = patches->segments; left > 0; left--) {
        const YD__VECTOR weight = YD__SIMD(load)(weights, YD__LANES);
        YD__EACH_OF(ROWS)
        sums[i] = YD__SIMD(fma)(YD__SIMD(load)(starts[i] + channel, count), weight, sums[i]);
        starts += YD__BLOCK_PIXELS;
        weights += padded;
    }
    YD__EACH_OF(ROWS)
    {
        if (pixel + i < patches->pixels)
            YD__SIMD(put)(targets[pixel + i] + channel, sums[i], count, accumulate);
    }
}

YD__KERNEL void YD__SIMD(depthwise)(const yd__patches *patches, const float *panel, int width,
                                    float *const *targets, int first, bool accumulate)
{
    const size_t padded = (size_t)YD__ROUND_UP(width, YD__LANES);
    for (int pixel = 0; pixel < patches->pixels; pixel += YD__TALLEST_TILE / 2) {
        if (patches->ahead) YD__SIMD(prefetch_some)(patches->ahead);
        int c = 0;
        for (; c + YD__LANES <= width; c += YD__LANES) YD__SIMD(depthwise_tile)
        (patches, pixel, panel + c, padded, targets, first + c, YD__LANES, accumulate);
        if (c < width) YD__SIMD(depthwise_tile)
        (patches, pixel, panel + c, padded, targets, first + c, width % YD__LANES, accumulate);
    }
}
