/* The loops that the forward and backward kernels share.
 *
 * Both GEMM kernels keep a tile of `rows` x `vectors`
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

YD__SIMD_INLINE void YD__SIMD(prefetch_some)(yd__prefetcher *both)
{
    for (yd__prefetcher *ahead = both; ahead < both + 2; ahead++) {
        ahead->due += ahead->rate;
        const int end = YD__MIN(ahead->due >> 8, ahead->pixels);
        for (size_t pixel = (size_t)ahead->next; pixel < (size_t)end; pixel++)
            for (int c = 0; c < ahead->channels; c += YD__LINE_FLOATS)
                yd__prefetch(ahead->strip.data, pixel * ahead->strip.pitch + c);
        ahead->next = end;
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

/* Runs `step(pixel, ways, c, count, ...)` on each vector of channels, for `ways` pixels at once.
 */
#define YD__EACH_VECTOR(pixels, channels, step, ...)                                               \
    for (size_t pixel = 0, whole = (size_t)(channels) / YD__LANES * YD__LANES;                     \
         pixel < (size_t)(pixels);) {                                                              \
        const size_t end = YD__MIN(pixel + YD__INTERLEAVE, (size_t)(pixels));                      \
        size_t done = 0;                                                                           \
        for (; end - pixel == YD__INTERLEAVE && done < whole; done += YD__LANES)                   \
            step(pixel, YD__INTERLEAVE, done, YD__LANES, __VA_ARGS__);                             \
        for (; pixel < end; pixel++)                                                               \
            for (size_t c = done; c < (size_t)(channels); c += YD__LANES)                          \
                step(pixel, 1, c, (channels) - (int)c, __VA_ARGS__);                               \
    }
#define YD__AT(strip) ((strip).data + (pixel + i) * (strip).pitch + c)
/* Sums are kept as floats for this many channels at a time. */
#define YD__SUM_CHANNELS 256

/* Loads from a strip of `w`, and asks for the same channels of a later pixel. */
#define YD__READ(strip)                                                                            \
    (yd__prefetch(YD__AT(w->strip), w->lead * w->strip.pitch),                                     \
     YD__SIMD(load)(YD__AT(w->strip), count))

/* Runs a step that keeps two sums per channel, and adds those to `first` and `second`. */
#define YD__REDUCE_CHANNELS(w, step, first, second)                                                \
    for (int start = 0; start < (w).channels; start += YD__SUM_CHANNELS) {                         \
        const int channels = YD__MIN((w).channels - start, YD__SUM_CHANNELS);                      \
        YD__VECTOR sums[YD__SUM_CHANNELS / YD__LANES][2];                                          \
        memset(sums, 0, YD__CEIL_DIV((size_t)channels, YD__LANES) * sizeof sums[0]);               \
        YD__EACH_VECTOR((w).pixels, channels, step, &(w), start, sums)                             \
        for (size_t c = 0; c < (size_t)channels; c++) {                                            \
            (first)[start + c] += sums[c / YD__LANES][0][c % YD__LANES];                           \
            (second)[start + c] += sums[c / YD__LANES][1][c % YD__LANES];                          \
        }                                                                                          \
    }
