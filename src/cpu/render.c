/* A row is drawn in short runs that stay in the first-level cache from warp to output. */
#include "cpu/render.h"

#include "cpu/device.h"
#include "data/pixel.h"

enum { YD__RENDER_RUN = 256, YD__RENDER_TASK_ROWS = 32 };

typedef struct yd__render_job {
    const yd__recipe *recipes;
    const uint8_t *pixels;
    const yd__view *images;
    int panes, tasks_per_pane;
} yd__render_job;

/* The steps [first, end) of a run. */
typedef struct yd__render_span {
    int first, end;
} yd__render_span;

static int64_t yd__render_fixed(int whole)
{
    return whole * ((int64_t)1 << YD__POSITION_BITS);
}

/* The first step, from 0 to `count`, at which start + step * stride reaches `bound`. */
static int yd__render_first_reaching(int64_t start, int64_t stride, int64_t bound, int count)
{
    if (start >= bound) return 0;
    if (start + stride * count < bound) return count;
    return (int)YD__CEIL_DIV(bound - start, stride);
}

/* Keeps the steps whose coordinate lies in the pixels [low, high). */
static void yd__render_narrow(yd__render_span *span, int64_t start, int64_t stride, int low,
                              int high)
{
    int64_t enter = yd__render_fixed(low), leave = yd__render_fixed(high);
    if (stride < 0) {
        int64_t mirrored_enter = 1 - leave;
        leave = 1 - enter;
        enter = mirrored_enter;
        start = -start;
        stride = -stride;
    }
    int first = yd__render_first_reaching(start, stride, enter, span->end);
    span->first = YD__MAX(span->first, first);
    span->end = yd__render_first_reaching(start, stride, leave, span->end);
}

/* The steps whose top left neighbour lies in `place`, grown by `before` and `after` pixels. */
static yd__render_span yd__render_crossing(const yd__window *place, int before, int after,
                                           yd__position start, yd__position stride, int count)
{
    yd__render_span span = {0, count};
    yd__render_narrow(&span, start.x, stride.x, place->x - before, place->x + place->width + after);
    yd__render_narrow(&span, start.y, stride.y, place->y - before,
                      place->y + place->height + after);
    return span;
}

static yd__position yd__render_step(yd__position start, yd__position stride, int step)
{
    yd__position at = {start.x + stride.x * step, start.y + stride.y * step};
    return at;
}

static void yd__render_tile(const yd__scene *scene, yd__tile tile, const uint8_t *pixels,
                            yd__position start, yd__position stride, int count,
                            yd__rgb *__restrict out)
{
    const int64_t one = yd__render_fixed(1);
    if (stride.x == one && stride.y == 0 && start.x % one == 0 && start.y % one == 0) {
        yd__render_span copied = yd__render_crossing(&tile.place, 0, 0, start, stride, count);
        int x = yd__pixel_whole(start.x), y = yd__pixel_whole(start.y);
        for (int i = copied.first; i < copied.end; i++)
            out[i] = yd__pixel_load(yd__pixel_address(&tile, pixels, x + i, y));
        return;
    }
    yd__render_span touched = yd__render_crossing(&tile.place, 1, 0, start, stride, count);
    if (touched.first >= touched.end) return;
    yd__render_span inner = yd__render_crossing(&tile.place, 0, -1, start, stride, count);
    if (inner.first >= inner.end) inner.first = inner.end = touched.end;
    for (int i = touched.first; i < inner.first; i++)
        out[i] = yd__pixel_sample(scene, pixels, yd__render_step(start, stride, i));
    for (int i = inner.first; i < inner.end; i++)
        out[i] = yd__pixel_sample_tile(&tile, pixels, yd__render_step(start, stride, i));
    for (int i = inner.end; i < touched.end; i++)
        out[i] = yd__pixel_sample(scene, pixels, yd__render_step(start, stride, i));
}

static void yd__render_scene(const yd__scene *scene, const uint8_t *pixels, int x, int y, int count,
                             yd__rgb *__restrict out)
{
    if (scene->has_perspective) {
        for (int i = 0; i < count; i++)
            out[i] = yd__pixel_sample(scene, pixels, yd__pixel_position(scene, x + i, y));
        return;
    }
    yd__position start = yd__pixel_position(scene, x, y);
    yd__position stride = {scene->affine[0][0], scene->affine[1][0]};
    for (int i = 0; i < count; i++) out[i] = yd__pixel_grey();
    for (int i = 0; i < scene->tile_count; i++)
        yd__render_tile(scene, scene->tiles[i], pixels, start, stride, count, out);
}

/* Writes `count` pixels, `pitch` floats apart, from the pixel (x, y) before any flip. */
static void yd__render_run(const yd__recipe *recipe, const yd__palette *palette,
                           const uint8_t *pixels, int x, int y, int count, float *__restrict out,
                           ptrdiff_t pitch)
{
    yd__rgb run[YD__RENDER_RUN], second[YD__RENDER_RUN];
    yd__render_scene(&recipe->scenes[0], pixels, x, y, count, run);
    if (recipe->scene_count > 1) {
        yd__render_scene(&recipe->scenes[1], pixels, x, y, count, second);
        for (int i = 0; i < count; i++)
            run[i] = yd__pixel_mix(run[i], second[i], recipe->first_share);
    }
    if (recipe->recolor)
        for (int i = 0; i < count; i++) run[i] = yd__pixel_recolor(palette, run[i]);
    for (int i = 0; i < count; i++) {
        out[i * pitch] = palette->unit[run[i].r];
        out[i * pitch + 1] = palette->unit[run[i].g];
        out[i * pitch + 2] = palette->unit[run[i].b];
    }
}

static void yd__render_task(void *context, int task, int thread)
{
    (void)thread;
    const yd__render_job *job = (const yd__render_job *)context;
    const yd__view *view = job->images;
    const int panes = job->panes, index = task / job->tasks_per_pane,
              pane = index % (panes * panes);
    const int height = view->h / panes, width = view->w / panes;
    const int top = task % job->tasks_per_pane * YD__RENDER_TASK_ROWS;
    const size_t first_row = (size_t)(index / (panes * panes)) * view->h + pane / panes * height;
    const yd__recipe *recipe = &job->recipes[index];
    yd__palette palette;
    for (int level = 0; level < 256; level++) yd__palette_fill(&palette, recipe, level);

    ptrdiff_t pitch = recipe->flip_x ? -view->pitch : view->pitch;
    for (int y = top; y < YD__MIN(top + YD__RENDER_TASK_ROWS, height); y++) {
        size_t row = first_row + (recipe->flip_y ? height - 1 - y : y);
        size_t first = row * view->w + pane % panes * width + (recipe->flip_x ? width - 1 : 0);
        float *out = (float *)view->data + first * view->pitch;
        for (int x = 0; x < width; x += YD__RENDER_RUN)
            yd__render_run(recipe, &palette, job->pixels, x, y,
                           YD__MIN(width - x, (int)YD__RENDER_RUN), out + x * pitch, pitch);
    }
}

void yd__cpu_render(yd__device *device, const yd__recipe *recipes, const uint8_t *pixels,
                    const yd__view *images, int panes)
{
    yd__render_job job = {recipes, pixels, images, panes,
                          YD__CEIL_DIV(images->h / panes, YD__RENDER_TASK_ROWS)};
    yd__pool_run(yd__cpu_of(device)->pool, images->n * panes * panes * job.tasks_per_pane,
                 yd__render_task, &job);
}
