/* The ops without weights: max pool, upsample and Focus. A task is one row of the smaller side. */
#include "infer/cpu/move.h"

#include "infer/model/argmax.h"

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
                tags[count++] = (uint8_t)yd__argmax_of(window, dy, dx);
            }
        }
        job->kernels->max_pool(pixels, tags, count, op->x.c, yd__view_at(&op->y, centre, 0),
                               op->argmax ? op->argmax + centre * op->x.c : NULL);
    }
}

void yd__cpu_max_pool_forward(yd__device *device, const yd__move_op *op)
{
    yd__move_run(device, op, false, op->x.n * op->x.h, yd__move_pool_row);
}

/* Every `step`-th pixel of row line * step + dy of the larger view, from column dx on. */
static yd__strip yd__move_strided_row(const yd__view *large, int line, int step, int dy, int dx)
{
    yd__strip strip = yd__view_strip(large, ((size_t)line * step + dy) * large->w + dx, 0);
    strip.pitch *= step;
    return strip;
}

void yd__move_upsample_row(void *context, int line, int thread)
{
    const yd__move_job *job = (const yd__move_job *)context;
    const yd__move_op *op = job->op;
    const yd__strip x = yd__view_strip(&op->x, (size_t)line * op->x.w, 0);
    (void)thread;
    for (int copy = 0; copy < op->window * op->window; copy++) {
        yd__strip y =
            yd__move_strided_row(&op->y, line, op->window, copy / op->window, copy % op->window);
        if (job->backward)
            job->kernels->copy(x, y, op->x.w, op->x.c, op->accumulate || copy > 0);
        else
            job->kernels->copy(y, x, op->x.w, op->x.c, false);
    }
}

void yd__cpu_upsample_forward(yd__device *device, const yd__move_op *op)
{
    yd__move_run(device, op, false, op->x.n * op->x.h, yd__move_upsample_row);
}

void yd__move_focus_row(void *context, int line, int thread)
{
    const yd__move_job *job = (const yd__move_job *)context;
    const yd__move_op *op = job->op;
    (void)thread;
    for (int corner = 0; corner < 4; corner++) {
        yd__strip x = yd__move_strided_row(&op->x, line, 2, corner % 2, corner / 2);
        yd__strip y = yd__view_strip(&op->y, (size_t)line * op->y.w, corner * op->x.c);
        if (job->backward)
            job->kernels->copy(x, y, op->y.w, op->x.c, op->accumulate);
        else
            job->kernels->copy(y, x, op->y.w, op->x.c, false);
    }
}

void yd__cpu_focus_forward(yd__device *device, const yd__move_op *op)
{
    yd__move_run(device, op, false, op->y.n * op->y.h, yd__move_focus_row);
}
