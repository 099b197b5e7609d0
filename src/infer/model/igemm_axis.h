/* One axis of an implicit GEMM. The GEMM's rows are a grid of cells: each reads a window of taps
 * from a source, and writes one pixel of a target. The forward pass (fprop) is one GEMM. The data
 * gradient (dgrad) is one per phase of the stride, so that it multiplies no inserted zeros. */
#ifndef YD__INFER_MODEL_IGEMM_AXIS_H
#define YD__INFER_MODEL_IGEMM_AXIS_H

#include "infer/model/layer.h"

typedef struct yd__igemm_axis {
    int taps;
    int first_tap, tap_step;                  /* which of the kernel's taps, in the order read */
    int source_start, source_step, tap_reach; /* tap t of cell i: start + i * step + t * reach */
    int target_start, target_step;
} yd__igemm_axis;

YD__PORTABLE yd__igemm_axis yd__igemm_forward_axis(const yd__conv *conv)
{
    yd__igemm_axis axis = {conv->kernel, 0, 1, -conv->padding, conv->stride, conv->dilation, 0, 1};
    return axis;
}

/* Input position phase + i * stride was read by tap t of output i + (phase + padding -
 * t * dilation) / stride, where that divides. Taps are listed last first, so that positions rise.
 */
YD__PORTABLE yd__igemm_axis yd__igemm_backward_axis(const yd__conv *conv, int phase)
{
    yd__igemm_axis axis = {0, 0, -1, 0, 1, 1, phase, conv->stride};
    for (int tap = conv->kernel - 1; tap >= 0; tap--) {
        int distance = phase + conv->padding - tap * conv->dilation;
        if (distance % conv->stride != 0) continue;
        if (axis.taps == 0) {
            axis.first_tap = tap;
            axis.source_start = distance / conv->stride;
        } else if (axis.taps == 1) {
            axis.tap_step = tap - axis.first_tap;
            axis.tap_reach = distance / conv->stride - axis.source_start;
        }
        axis.taps++;
    }
    return axis;
}

/* How many cells lie along a side of the target. */
YD__PORTABLE int yd__igemm_cells(const yd__igemm_axis *axis, int side)
{
    return YD__CEIL_DIV(side - axis->target_start, axis->target_step);
}

/* The index, in a filter of side `kernel`, of the `nth` tap that the GEMM reads. */
YD__PORTABLE int yd__igemm_filter_place(const yd__igemm_axis *y, const yd__igemm_axis *x,
                                        int kernel, int nth)
{
    return (y->first_tap + nth / x->taps * y->tap_step) * kernel + x->first_tap +
           nth % x->taps * x->tap_step;
}

#endif
