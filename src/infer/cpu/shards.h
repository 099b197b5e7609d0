/* How the ops cut pixels into tasks. A shard is a run of whole blocks. The number of shards follows
 * from shapes alone, and their partial sums are added in order, so no sum depends on the threads.
 */
#ifndef YD__INFER_CPU_SHARDS_H
#define YD__INFER_CPU_SHARDS_H

#include "infer/backend.h"
#include "infer/cpu/kernels.h"

enum { YD__MAX_SHARDS = 256, YD__CACHED_BYTES = 4 << 20 };

static inline float *yd__view_at(const yd__view *view, size_t pixel, int channel)
{
    return (float *)view->data + pixel * view->pitch + channel;
}

/* Absent if the view is. */
static inline yd__strip yd__view_strip(const yd__view *view, size_t pixel, int channel)
{
    yd__strip strip = {NULL, (size_t)view->pitch};
    if (view->data) strip.data = yd__view_at(view, pixel, channel);
    return strip;
}

/* Some of a view's channels. */
static inline yd__view yd__view_slice(const yd__view *view, int first, int count)
{
    yd__view slice = *view;
    slice.data = yd__view_strip(view, 0, first).data;
    slice.c = count;
    return slice;
}

static inline int yd__shard_count(size_t pixels)
{
    return (int)YD__MIN(YD__CEIL_DIV(pixels, YD__BLOCK_PIXELS), (size_t)YD__MAX_SHARDS);
}

/* The first pixel of a shard; that of shard `shards` is the end. */
static inline size_t yd__shard_start(size_t pixels, int shard, int shards)
{
    size_t start = YD__CEIL_DIV(pixels, YD__BLOCK_PIXELS) * shard / shards * YD__BLOCK_PIXELS;
    return YD__MIN(start, pixels);
}

static inline int yd__block_pixels(size_t start, size_t end)
{
    return (int)YD__MIN(end - start, (size_t)YD__BLOCK_PIXELS);
}

/* The channels, or the steps along a row, [first, end). */
typedef struct yd__span {
    int first, end;
} yd__span;

static inline yd__span yd__span_within(yd__span span, int first, int count)
{
    const yd__span common = {YD__MAX(span.first, first), YD__MIN(span.end, first + count)};
    return common;
}

/* One of `parts` even runs of whole panels. */
static inline yd__span yd__panel_part(const yd__cpu_kernels *kernels, int channels, int part,
                                      int parts)
{
    const int wide = kernels->panel_width, panels = YD__CEIL_DIV(channels, wide);
    const yd__span span = {panels * part / parts * wide,
                           YD__MIN(panels * (part + 1) / parts * wide, channels)};
    return span;
}

/* The rows of panels are cut into even slices, each of some multiple of a cache line's channels. */
static inline int yd__most_slices(int channels)
{
    return YD__CEIL_DIV(channels, YD__LINE_FLOATS);
}

static inline yd__span yd__slice_of(int channels, int slice, int slices)
{
    const int lines = yd__most_slices(channels);
    const yd__span span = {lines * slice / slices * YD__LINE_FLOATS,
                           YD__MIN(lines * (slice + 1) / slices * YD__LINE_FLOATS, channels)};
    return span;
}

/* About how many register tiles a GEMM takes. */
static inline int yd__gemm_tiles(const yd__cpu_kernels *kernels, int rows, yd__span columns)
{
    const int width = columns.end - columns.first;
    if (2 * width <= kernels->panel_width) return YD__CEIL_DIV(rows, YD__TALLEST_TILE);
    return YD__CEIL_DIV(rows, YD__TALLEST_TILE / 2) * YD__CEIL_DIV(width, kernels->panel_width);
}

/* In inference, small views are still in the cache, where a prefetch costs a GEMM more than it
 * saves.
 */
static inline bool yd__conv_needs_prefetch(const yd__conv_op *op, bool forward)
{
    const size_t floats = yd__view_pixels(&op->x) * op->x.pitch + yd__view_pixels(&op->y) * op->y.c;
    return !forward || op->stats || op->accumulator || op->conv.groups > 1 ||
           floats * sizeof(float) > YD__CACHED_BYTES;
}

/* Plans the prefetch of a view, which a pass reads at an even pace. The pass is at the block
 * [first, first + count) of its `cells`. The pixels begin `lead` rows after that block, and are
 * spread over `tiles` register tiles. */
static inline yd__prefetcher yd__prefetcher_of(const yd__view *view, yd__span channels, int lead,
                                               size_t first, int count, size_t cells, int tiles)
{
    const size_t pixels = yd__view_pixels(view);
    const double pace = (double)pixels / (double)cells;
    const size_t start = (size_t)((double)(first + count) * pace) + (size_t)lead * view->w;
    yd__prefetcher ahead = YD__ZERO;
    if (start >= pixels) return ahead;
    ahead.strip = yd__view_strip(view, start, channels.first);
    ahead.start = start;
    ahead.channels = channels.end - channels.first;
    ahead.pixels = (int)(count * pace);
    if (view->pitch < YD__LINE_FLOATS) { /* several pixels share a line */
        ahead.pixels = YD__CEIL_DIV(ahead.pixels * view->pitch, YD__LINE_FLOATS);
        ahead.strip.pitch = YD__LINE_FLOATS;
    }
    ahead.rate = YD__CEIL_DIV(ahead.pixels << 8, YD__MAX(tiles, 1));
    return ahead;
}

#endif
