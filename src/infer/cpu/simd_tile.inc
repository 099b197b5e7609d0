/* Both GEMM kernels keep a tile of `rows` x `vectors` sums in registers, and feed it `rows`
 * broadcasts and `vectors` loads per step. Both counts are constants after inlining, and the loops
 * over them must unroll for the tile to be registers. */

YD__SIMD_INLINE void YD__SIMD(tile_step)(YD__VECTOR *sums, int vectors, YD__VECTOR broadcast,
                                         const YD__VECTOR row[YD__TILE_VECTORS])
{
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

/* Lists up to `room` of the lines that are due with this tile, and prefetches the rest at once. */
YD__SIMD_INLINE size_t YD__SIMD(take_due)(yd__prefetchers *all, const void **lines, size_t room)
{
    size_t count = 0;
    for (yd__prefetcher *ahead = all->of; ahead < all->of + all->count; ahead++) {
        ahead->due += ahead->rate;
        const int end = YD__MIN(ahead->due >> 8, ahead->pixels);
        for (size_t pixel = (size_t)ahead->next; pixel < (size_t)end; pixel++)
            for (int c = 0; c < ahead->channels; c += YD__LINE_FLOATS) {
                const size_t offset = pixel * ahead->strip.pitch + c;
                if (count < room)
                    lines[count++] = yd__ahead(ahead->strip.data, offset);
                else
                    yd__prefetch(ahead->strip.data, offset);
            }
        ahead->next = end;
    }
    return count;
}

YD__SIMD_INLINE void YD__SIMD(prefetch_some)(yd__prefetchers *all)
{
    YD__SIMD(take_due)(all, NULL, 0);
}

/* A burst of prefetches fills the processor's miss buffers, and stalls the FMAs behind it. So a
 * tile of `steps` spreads its share over them, where its steps have time for that. */
YD__SIMD_INLINE yd__prefetch_queue YD__SIMD(queue_some)(yd__prefetchers *all, int steps,
                                                        const void **lines)
{
    const size_t room = YD__PREFETCHES_IN_STEPS ? (size_t)YD__MIN(steps, YD__QUEUED_LINES) : 0;
    yd__prefetch_queue queue = {lines, 0, 0};
    if (!all) return queue;
    const size_t count = YD__SIMD(take_due)(all, lines, room);
    /* A phase of a strided data gradient may have no tap, and so no steps and no room. */
    if (count > 0) queue.pace = (uint32_t)(count << 16) / (uint32_t)steps;
    return queue;
}

YD__SIMD_INLINE void YD__SIMD(prefetch_next)(yd__prefetch_queue *queue)
{
    if (!YD__PREFETCHES_IN_STEPS || queue->pace == 0) return;
    __builtin_prefetch(queue->lines[queue->position >> 16], 0, 2);
    queue->position += queue->pace;
}
