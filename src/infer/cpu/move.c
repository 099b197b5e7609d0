/* The ops without weights: max pool, upsample and Focus. A task is one row of the smaller side. */
#include "infer/cpu/ops.h"
#include "infer/cpu/slabs.h"
#include "infer/model/winner.h"

#include <string.h>

enum { YD__MOVE_SCATTER_CHANNELS = 32 };

typedef struct yd__move_job {
    const yd__cpu_kernels *kernels;
    const yd__move_op *op;
    bool backward;
} yd__move_job;

static void yd__move_run(yd__device *device, const yd__move_op *op, bool backward, int tasks,
                         yd__task task)
{
    yd__cpu *cpu = yd__cpu_of(device);
    yd__move_job job = {cpu->kernels, op, backward};
    yd__pool_run(cpu->pool, tasks, task, &job);
}

static void yd__move_pool_row(void *context, int line, int thread)
{
    const yd__move_job *job = (const yd__move_job *)context;
    const yd__move_op *op = job->op;
    const int window = op->window, reach = window / 2, y = line % op->x.h, width = op->x.w;
    const float *pixels[YD__MAX_KERNEL * YD__MAX_KERNEL];
    uint8_t tags[YD__MAX_KERNEL * YD__MAX_KERNEL];
    (void)thread;
    for (int x = 0; x < width; x++) {
        const size_t centre = (size_t)line * width + x;
        int count = 0;
        for (int dy = -YD__MIN(reach, y); dy <= YD__MIN(reach, op->x.h - 1 - y); dy++) {
            for (int dx = -YD__MIN(reach, x); dx <= YD__MIN(reach, width - 1 - x); dx++) {
                pixels[count] = yd__view_at(&op->x, centre + (dy * width + dx), 0);
                tags[count++] = (uint8_t)yd__winner_of(window, dy, dx);
            }
        }
        job->kernels->maximum(pixels, tags, count, op->x.c, yd__view_at(&op->y, centre, 0),
                              op->argmax ? op->argmax + centre * op->x.c : NULL);
    }
}

void yd__cpu_max_pool_forward(yd__device *device, const yd__move_op *op)
{
    yd__move_run(device, op, false, op->x.n * op->x.h, yd__move_pool_row);
}

/* Windows overlap, so a task takes some channels of a whole image. */
static void yd__move_pool_scatter(void *context, int task, int thread)
{
    const yd__move_op *op = ((const yd__move_job *)context)->op;
    const int parts = YD__CEIL_DIV(op->x.c, YD__MOVE_SCATTER_CHANNELS), window = op->window;
    const int first = task % parts * YD__MOVE_SCATTER_CHANNELS;
    const int channels = YD__MIN(op->x.c - first, YD__MOVE_SCATTER_CHANNELS);
    const size_t area = (size_t)op->x.h * op->x.w, start = (size_t)(task / parts) * area;
    (void)thread;
    for (size_t pixel = start; pixel < start + area; pixel++) {
        const float *from = yd__view_at(&op->y, pixel, first);
        const uint8_t *argmax = op->argmax + pixel * op->x.c + first;
        float *centre = yd__view_at(&op->x, pixel, first);
        for (int c = 0; c < channels; c++) {
            ptrdiff_t away = yd__winner_offset(window, argmax[c], op->x.w);
            centre[away * op->x.pitch + c] += from[c];
        }
    }
}

void yd__cpu_max_pool_backward(yd__device *device, const yd__move_op *op)
{
    if (!op->accumulate) yd__cpu_zero_view(device, &op->x);
    yd__move_run(device, op, true, op->x.n * YD__CEIL_DIV(op->x.c, YD__MOVE_SCATTER_CHANNELS),
                 yd__move_pool_scatter);
}

/* Every `step`-th pixel of one row of the larger side, beginning at (dy, dx) of row `line`'s cells.
 */
static yd__strip yd__move_lattice(const yd__view *large, int line, int step, int dy, int dx)
{
    yd__strip strip = yd__view_strip(large, ((size_t)line * step + dy) * large->w + dx, 0);
    strip.pitch *= step;
    return strip;
}

static void yd__move_upsample_row(void *context, int line, int thread)
{
    const yd__move_job *job = (const yd__move_job *)context;
    const yd__move_op *op = job->op;
    const yd__strip x = yd__view_strip(&op->x, (size_t)line * op->x.w, 0);
    (void)thread;
    for (int copy = 0; copy < op->window * op->window; copy++) {
        yd__strip y =
            yd__move_lattice(&op->y, line, op->window, copy / op->window, copy % op->window);
        if (job->backward)
            job->kernels->transfer(x, y, op->x.w, op->x.c, op->accumulate || copy > 0);
        else
            job->kernels->transfer(y, x, op->x.w, op->x.c, false);
    }
}

void yd__cpu_upsample_forward(yd__device *device, const yd__move_op *op)
{
    yd__move_run(device, op, false, op->x.n * op->x.h, yd__move_upsample_row);
}

void yd__cpu_upsample_backward(yd__device *device, const yd__move_op *op)
{
    yd__move_run(device, op, true, op->x.n * op->x.h, yd__move_upsample_row);
}

static void yd__move_focus_row(void *context, int line, int thread)
{
    const yd__move_job *job = (const yd__move_job *)context;
    const yd__move_op *op = job->op;
    (void)thread;
    for (int corner = 0; corner < 4; corner++) {
        yd__strip x = yd__move_lattice(&op->x, line, 2, corner % 2, corner / 2);
        yd__strip y = yd__view_strip(&op->y, (size_t)line * op->y.w, corner * op->x.c);
        if (job->backward)
            job->kernels->transfer(x, y, op->y.w, op->x.c, op->accumulate);
        else
            job->kernels->transfer(y, x, op->y.w, op->x.c, false);
    }
}

void yd__cpu_focus_forward(yd__device *device, const yd__move_op *op)
{
    yd__move_run(device, op, false, op->y.n * op->y.h, yd__move_focus_row);
}

void yd__cpu_focus_backward(yd__device *device, const yd__move_op *op)
{
    yd__move_run(device, op, true, op->y.n * op->y.h, yd__move_focus_row);
}

static void yd__move_zero_row(void *context, int line, int thread)
{
    const yd__view *view = (const yd__view *)context;
    (void)thread;
    for (int x = 0; x < view->w; x++)
        memset(yd__view_at(view, (size_t)line * view->w + x, 0), 0, view->c * sizeof(float));
}

void yd__cpu_zero_view(yd__device *device, const yd__view *view)
{
    yd__view context = *view;
    yd__pool_run(yd__cpu_of(device)->pool, view->n * view->h, yd__move_zero_row, &context);
}
