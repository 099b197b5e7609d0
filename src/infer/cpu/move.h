/* What both passes of the ops without weights share. */
#ifndef YD__INFER_CPU_MOVE_H
#define YD__INFER_CPU_MOVE_H

#include "infer/cpu/ops.h"
#include "infer/cpu/shards.h"

typedef struct yd__move_job {
    const yd__cpu_kernels *kernels;
    const yd__move_op *op;
} yd__move_job;

static inline void yd__move_run(yd__device *device, const yd__move_op *op, int tasks, yd__task task)
{
    yd__cpu *cpu = yd__cpu_of(device);
    yd__move_job job = {cpu->kernels, op};
    yd__pool_run(cpu->pool, tasks, task, &job);
}

/* Every `step`-th pixel of one row of the larger side, beginning at (dy, dx) of row `line`'s cells.
 */
static inline yd__strip yd__move_strided_row(const yd__view *large, int line, int step, int dy,
                                             int dx)
{
    yd__strip strip = yd__view_strip(large, ((size_t)line * step + dy) * large->w + dx, 0);
    strip.pitch *= step;
    return strip;
}

#endif
