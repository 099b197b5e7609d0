/* How the ops cut pixels into tasks. A slab is a run of whole blocks. The number of slabs follows
 * from shapes alone, and their partial sums are added in order, so no sum depends on the threads.
 */
#ifndef YD__CPU_SLABS_H
#define YD__CPU_SLABS_H

#include "cpu/kernels.h"
#include "model/backend.h"

enum { YD__MAX_SLABS = 256 };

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

static inline int yd__slab_count(size_t pixels)
{
    return (int)YD__MIN(YD__CEIL_DIV(pixels, YD__BLOCK_PIXELS), (size_t)YD__MAX_SLABS);
}

/* The first pixel of a slab; that of slab `slabs` is the end. */
static inline size_t yd__slab_start(size_t pixels, int slab, int slabs)
{
    size_t start = YD__CEIL_DIV(pixels, YD__BLOCK_PIXELS) * slab / slabs * YD__BLOCK_PIXELS;
    return YD__MIN(start, pixels);
}

static inline int yd__block_pixels(size_t start, size_t end)
{
    return (int)YD__MIN(end - start, (size_t)YD__BLOCK_PIXELS);
}

/* `partials` is [slab][count]. */
static inline void yd__slab_totals(const double *partials, int slabs, int count, double *totals)
{
    for (int i = 0; i < count; i++) totals[i] = 0;
    for (int slab = 0; slab < slabs; slab++, partials += count)
        for (int i = 0; i < count; i++) totals[i] += partials[i];
}

#endif
