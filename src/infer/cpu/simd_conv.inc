/* The two products behind all three passes of a convolution. Both keep a tile of `rows` x `vectors`
 * sums in registers, and feed it `rows` broadcasts and `vectors` loads per step. Both counts are
 * constants after inlining, and the loops over them must unroll for the tile to be registers. */

/* Narrow panels get taller tiles, so that enough sums are in flight to hide the FMA's latency. */
#define YD__TILE_ROWS(vectors)                                                                     \
    (2 * (vectors) <= YD__TILE_VECTORS ? YD__TALLEST_TILE : YD__TALLEST_TILE / 2)

YD__SIMD_INLINE void YD__SIMD(tile_step)(YD__VECTOR sums[YD__TILE_VECTORS], int vectors,
                                         float scalar, const YD__VECTOR row[YD__TILE_VECTORS])
{
    YD__VECTOR broadcast = YD__SIMD(splat)(scalar);
    YD__UNROLL
    for (int v = 0; v < vectors; v++) sums[v] = YD__SIMD(fma)(broadcast, row[v], sums[v]);
}

YD__SIMD_INLINE void YD__SIMD(tile_load)(YD__VECTOR row[YD__TILE_VECTORS], int vectors,
                                         const float *from)
{
    YD__UNROLL
    for (int v = 0; v < vectors; v++)
        row[v] = YD__SIMD(load)(from + (size_t)v * YD__LANES, YD__LANES);
}

YD__SIMD_INLINE void YD__SIMD(tile_put)(float *to, const YD__VECTOR row[YD__TILE_VECTORS],
                                        int vectors, int width, bool accumulate)
{
    YD__UNROLL
    for (int v = 0; v < vectors; v++) {
        int count = v + 1 < vectors ? YD__LANES : width - v * YD__LANES;
        YD__SIMD(put)(to + (size_t)v * YD__LANES, row[v], count, accumulate);
    }
}

YD__SIMD_INLINE void YD__SIMD(look_ahead)(yd__lookahead *both)
{
    for (yd__lookahead *ahead = both; ahead < both + 2; ahead++) {
        ahead->owed += ahead->rate;
        const int end = YD__MIN(ahead->owed >> 8, ahead->pixels);
        for (size_t pixel = (size_t)ahead->next; pixel < (size_t)end; pixel++)
            for (int c = 0; c < ahead->channels; c += YD__LINE_FLOATS)
                yd__prefetch(ahead->strip.data, pixel * ahead->strip.pitch + c);
        ahead->next = end;
    }
}

YD__SIMD_INLINE void YD__SIMD(multiply_tiles)(int vectors, const yd__patches *patches,
                                              const float *panel, int width, float *const *targets,
                                              int first, bool accumulate)
{
    const int rows = YD__TILE_ROWS(vectors), pixels = patches->pixels;
    const size_t depth = (size_t)patches->depth, segments = (size_t)patches->segments;
    for (int pixel = 0; pixel < pixels; pixel += rows) {
        YD__VECTOR sums[YD__TALLEST_TILE][YD__TILE_VECTORS], weights[YD__TILE_VECTORS];
        if (patches->ahead) YD__SIMD(look_ahead)(patches->ahead);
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

YD__SIMD_INLINE void YD__SIMD(correlate_tile)(int rows, int vectors, const float *const *starts,
                                              int pixels, int k, const float *gradient,
                                              float *panel)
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

YD__SIMD_INLINE void YD__SIMD(correlate_tiles)(int vectors, const yd__patches *patches,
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
            if (patches->ahead) YD__SIMD(look_ahead)(patches->ahead);
            if (left >= tall && left != 2 * medium)
                YD__SIMD(correlate_tile)(rows = tall, vectors, starts, pixels, k, scratch, panel);
            else if (left >= medium)
                YD__SIMD(correlate_tile)(rows = medium, vectors, starts, pixels, k, scratch, panel);
            else if (left >= 6)
                YD__SIMD(correlate_tile)(rows = 6, vectors, starts, pixels, k, scratch, panel);
            else
                YD__SIMD(correlate_tile)(rows = 1, vectors, starts, pixels, k, scratch, panel);
        }
    }
}

#define YD__BY_WIDTH(tiles, width, ...)                                                            \
    do {                                                                                           \
        if ((width) > (YD__TILE_VECTORS - 1) * YD__LANES)                                          \
            tiles(YD__TILE_VECTORS, __VA_ARGS__);                                                  \
        else if ((width) <= YD__LANES)                                                             \
            tiles(1, __VA_ARGS__);                                                                 \
        else if ((width) <= 2 * YD__LANES)                                                         \
            tiles(2, __VA_ARGS__);                                                                 \
        else                                                                                       \
            tiles(YD__TILE_VECTORS - 1, __VA_ARGS__);                                              \
    } while (0)

/* NOLINTBEGIN(bugprone-branch-clone): with tiles of two vectors, the last branches are dead. */
YD__KERNEL void YD__SIMD(multiply)(const yd__patches *patches, const float *panel, int width,
                                   float *const *targets, int first, bool accumulate)
{
    YD__BY_WIDTH(YD__SIMD(multiply_tiles), width, patches, panel, width, targets, first,
                 accumulate);
}

YD__KERNEL void YD__SIMD(correlate)(const yd__patches *patches, yd__strip gradient, int width,
                                    float *panel, float *scratch)
{
    YD__BY_WIDTH(YD__SIMD(correlate_tiles), width, patches, gradient, width, panel, scratch);
}
/* NOLINTEND(bugprone-branch-clone) */

YD__KERNEL float YD__SIMD(saturate)(int rounds, float start)
{
    YD__VECTOR sums[YD__TALLEST_TILE], half = YD__SIMD(splat)(0.5f),
                                       offset = YD__SIMD(splat)(start);
    YD__EACH_OF(YD__TALLEST_TILE) sums[i] = offset * (float)i;
    for (int round = 0; round < rounds; round++) {
        YD__EACH_OF(YD__TALLEST_TILE) sums[i] = YD__SIMD(fma)(sums[i], half, offset);
    }
    YD__EACH_OF(YD__TALLEST_TILE) offset += sums[i];
    float total = 0;
    for (int lane = 0; lane < YD__LANES; lane++) total += offset[lane];
    return total;
}
