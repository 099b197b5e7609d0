/* Convolutions of any shape, as matrix products over pointers into their source. These are the
 * backend's entries; `workspace` leaves out BN's. */
#ifndef YD__INFER_CPU_DIRECT_H
#define YD__INFER_CPU_DIRECT_H

#include "infer/cpu/device.h"

YD__SHARED size_t yd__direct_packed_bytes(const yd__cpu *cpu, const yd__conv *conv);
YD__SHARED void yd__direct_pack(yd__cpu *cpu, const yd__conv *conv, const float *weights,
                                bool backward, float *packed);
YD__SHARED size_t yd__direct_workspace(const yd__cpu *cpu, const yd__conv_op *op, bool backward);
YD__SHARED void yd__direct_forward(yd__cpu *cpu, const yd__conv_op *op);
YD__SHARED void yd__direct_data_gradient(yd__cpu *cpu, const yd__conv_op *op);
YD__SHARED void yd__direct_weight_gradient(yd__cpu *cpu, const yd__conv_op *op);

/* Of the weight gradient's partial sums. */
YD__SHARED size_t yd__direct_gradient_bytes(const yd__cpu *cpu, const yd__conv_op *op);

/* Into how many parts to cut the panels, so that `tasks` of them keep the pool evenly busy. */
static inline int yd__direct_parts(const yd__cpu *cpu, int tasks, int panels)
{
    int threads = yd__pool_size(cpu->pool), wanted = threads > 1 ? 8 * threads : 1;
    return YD__MIN(panels, YD__CEIL_DIV(wanted, YD__MAX(tasks, 1)));
}

#endif
