#include "infer/cpu/igemm.h"

#include <string.h>

/* Rows of taps up to this many floats are read whole. Past it, a tap's own set-up is cheap beside
 * its work. */
enum { YD__IGEMM_WHOLE_ROW = 64 };

static yd__view yd__igemm_group_view(const yd__view *view, int group, int groups)
{
    return yd__view_slice(view, group * (view->c / groups), view->c / groups);
}

yd__igemm yd__igemm_make(yd__igemm_axis y, yd__igemm_axis x, const yd__view *source,
                         const yd__view *target, int group, int groups)
{
    yd__igemm igemm = YD__ZERO;
    igemm.y = y;
    igemm.x = x;
    igemm.source = yd__igemm_group_view(source, group, groups);
    igemm.target = yd__igemm_group_view(target, group, groups);
    igemm.rows = yd__igemm_cells(&y, target->h);
    igemm.columns = yd__igemm_cells(&x, target->w);
    igemm.cells = (size_t)target->n * igemm.rows * igemm.columns;
    igemm.whole_rows = x.taps > 1 && x.tap_reach == 1 && source->pitch == igemm.source.c &&
                       x.taps * igemm.source.c <= YD__IGEMM_WHOLE_ROW;
    igemm.segments = igemm.whole_rows ? y.taps : y.taps * x.taps;
    igemm.depth = igemm.whole_rows ? x.taps * igemm.source.c : igemm.source.c;
    return igemm;
}

typedef struct yd__igemm_scratch_sizes {
    size_t starts, targets, zeros, edges, panel; /* in bytes */
} yd__igemm_scratch_sizes;

static yd__igemm_scratch_sizes yd__igemm_measure(const yd__conv *conv, int panel_width)
{
    size_t kernel = (size_t)conv->kernel;
    size_t channels = (size_t)YD__MAX(conv->in_channels, conv->out_channels);
    yd__igemm_scratch_sizes sizes;
    sizes.targets = YD__BLOCK_PIXELS * sizeof(float *);
    sizes.starts = kernel * kernel * sizes.targets;
    sizes.zeros = YD__ROUND_UP(channels + YD__IGEMM_WHOLE_ROW, 16) * sizeof(float);
    sizes.edges = kernel * YD__BLOCK_PIXELS * YD__IGEMM_WHOLE_ROW * sizeof(float);
    sizes.panel = (size_t)panel_width * YD__BLOCK_PIXELS * sizeof(float);
    return sizes;
}

size_t yd__igemm_scratch_bytes(const yd__conv *conv, int panel_width)
{
    yd__igemm_scratch_sizes sizes = yd__igemm_measure(conv, panel_width);
    return sizes.starts + sizes.targets + sizes.zeros + sizes.edges + sizes.panel;
}

yd__igemm_scratch yd__igemm_scratch_of(const yd__conv *conv, int panel_width, void *workspace,
                                       int thread)
{
    yd__igemm_scratch_sizes sizes = yd__igemm_measure(conv, panel_width);
    char *at = (char *)workspace + thread * yd__igemm_scratch_bytes(conv, panel_width);
    yd__igemm_scratch scratch;
    scratch.starts = (const float **)at;
    scratch.targets = (float **)(at += sizes.starts);
    scratch.zeros = (float *)(at += sizes.targets);
    scratch.panel = (float *)(at += sizes.zeros);
    scratch.edges = (float *)(at + sizes.panel);
    memset(scratch.zeros, 0, sizes.zeros);
    return scratch;
}

/* pointers[i] = first + i * step, four at a time, since this takes a narrow layer's time. */
static void yd__igemm_fill(void *pointers, const float *first, size_t step, int count)
{
    typedef uintptr_t pair __attribute__((vector_size(2 * sizeof(uintptr_t))));
    const uintptr_t bytes = step * sizeof(float);
    pair low = {(uintptr_t)first, (uintptr_t)first + bytes}, high = low + 2 * bytes;
    char *to = (char *)pointers;
    for (; count >= 4; count -= 4, to += 2 * sizeof low, low += 4 * bytes, high += 4 * bytes) {
        memcpy(to, &low, sizeof low);
        memcpy(to + sizeof low, &high, sizeof high);
    }
    for (uintptr_t next = low[0]; count > 0; count--, to += sizeof next, next += bytes)
        memcpy(to, &next, sizeof next);
}

/* Points one segment of `count` neighbouring cells into a source row. A segment that is partly
 * outside is copied to *edges, with zeros for the rest. */
static void yd__igemm_point(const yd__igemm *igemm, const float *row, int x, int count,
                            const float **starts, const float *zeros, float **edges)
{
    const int span = igemm->whole_rows ? igemm->x.taps : 1, width = row ? igemm->source.w : 0;
    const int step = igemm->x.source_step;
    const size_t pitch = (size_t)igemm->source.pitch;
    for (int i = 0, run = 1; i < count; i += run, x += run * step) {
        if (x >= 0 && x + span <= width) {
            for (run = count - i; x + (run - 1) * step + span > width;) run--;
            yd__igemm_fill((void *)(starts + i), row + x * pitch, step * pitch, run);
            continue;
        }
        int first = YD__MAX(x, 0), end = YD__MIN(x + span, width);
        run = 1;
        starts[i] = first < end ? *edges : zeros;
        if (first >= end) continue;
        memset(*edges, 0, igemm->depth * sizeof(float));
        memcpy(*edges + (first - x) * pitch, row + first * pitch,
               (end - first) * pitch * sizeof(float));
        *edges += igemm->depth;
    }
}

static float *yd__igemm_row(const yd__view *view, size_t image, int y)
{
    if (y < 0 || y >= view->h) return NULL;
    return yd__view_strip(view, (image * view->h + y) * view->w, 0).data;
}

yd__patches yd__igemm_gather(const yd__igemm *igemm, size_t first, int count,
                             const yd__igemm_scratch *scratch)
{
    const yd__igemm_axis *y = &igemm->y, *x = &igemm->x;
    const int across = igemm->whole_rows ? 1 : x->taps;
    float *edges = scratch->edges;
    for (int done = 0, run = 0; done < count; done += run) {
        size_t line = (first + done) / igemm->columns, image = line / igemm->rows;
        int column = (int)((first + done) % igemm->columns), row = (int)(line % igemm->rows);
        run = YD__MIN(count - done, igemm->columns - column);

        const float **starts = scratch->starts + done;
        for (int down = 0; down < y->taps; down++) {
            const float *source =
                yd__igemm_row(&igemm->source, image,
                              y->source_start + row * y->source_step + down * y->tap_reach);
            for (int tap = 0; tap < across; tap++, starts += YD__BLOCK_PIXELS)
                yd__igemm_point(igemm, source,
                                x->source_start + column * x->source_step + tap * x->tap_reach, run,
                                starts, scratch->zeros, &edges);
        }

        float *target =
            yd__igemm_row(&igemm->target, image, y->target_start + row * y->target_step);
        size_t pitch = (size_t)igemm->target.pitch, at = (size_t)x->target_step * pitch;
        target += x->target_start * pitch + column * at;
        yd__igemm_fill((void *)(scratch->targets + done), target, at, run);
    }

    for (size_t segment = 0; segment < (size_t)igemm->segments; segment++)
        for (int i = count; i < YD__BLOCK_PIXELS; i++)
            scratch->starts[segment * YD__BLOCK_PIXELS + i] = scratch->zeros;
    yd__patches patches = {scratch->starts, count, igemm->segments, igemm->depth, NULL, 0};
    return patches;
}

void yd__igemm_plan_prefetch(const yd__igemm *igemm, size_t first, int count, yd__span channels,
                             int tiles, yd__prefetchers *ahead)
{
    const yd__span all = {0, igemm->source.c};
    ahead->count = 2;
    ahead->of[0] =
        yd__prefetcher_of(&igemm->source, all, igemm->y.taps > 1 ? igemm->y.source_step + 1 : 0,
                          first, count, igemm->cells, tiles);
    ahead->of[1] = yd__prefetcher_of(&igemm->target, channels,
                                     igemm->y.target_step > 1 ? igemm->y.target_step : 0, first,
                                     count, igemm->cells, tiles);
}
