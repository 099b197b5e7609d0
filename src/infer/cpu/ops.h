/* The CPU's entries in the backend table, which has their contracts. */
#ifndef YD__INFER_CPU_OPS_H
#define YD__INFER_CPU_OPS_H

#include "infer/cpu/device.h"

YD__SHARED size_t yd__cpu_packed_bytes(yd__device *device, const yd__conv *conv);
YD__SHARED void yd__cpu_pack(yd__device *device, const yd__conv *conv, const float *weights,
                             bool backward, void *packed);
YD__SHARED size_t yd__cpu_conv_workspace(yd__device *device, const yd__conv_op *op, bool backward);
YD__SHARED void yd__cpu_conv_forward(yd__device *device, const yd__conv_op *op);
YD__SHARED void yd__cpu_conv_backward_data(yd__device *device, const yd__conv_op *op);
YD__SHARED void yd__cpu_conv_backward_weights(yd__device *device, const yd__conv_op *op);

YD__SHARED void yd__cpu_bn_fold(yd__device *device, const yd__bn_op *op, float *scale_and_shift);
YD__SHARED void yd__cpu_bn_forward(yd__device *device, const yd__bn_op *op);
YD__SHARED void yd__cpu_bn_backward_sums(yd__device *device, const yd__bn_op *op);
YD__SHARED void yd__cpu_bn_backward(yd__device *device, const yd__bn_op *op);

YD__SHARED void yd__cpu_max_pool_forward(yd__device *device, const yd__move_op *op);
YD__SHARED void yd__cpu_max_pool_backward(yd__device *device, const yd__move_op *op);
YD__SHARED void yd__cpu_upsample_forward(yd__device *device, const yd__move_op *op);
YD__SHARED void yd__cpu_upsample_backward(yd__device *device, const yd__move_op *op);
YD__SHARED void yd__cpu_focus_forward(yd__device *device, const yd__move_op *op);
YD__SHARED void yd__cpu_focus_backward(yd__device *device, const yd__move_op *op);
YD__SHARED void yd__cpu_zero_view(yd__device *device, const yd__view *view);

YD__SHARED void yd__cpu_clip(yd__device *device, const float *gradients, size_t count,
                             yd__step_state *state);
YD__SHARED void yd__cpu_update(yd__device *device, const yd__update_op *op);
YD__SHARED void yd__cpu_ema(yd__device *device, float *average, const float *values, size_t count,
                            const yd__step_scalars *scalars, const yd__step_state *state);
YD__SHARED void yd__cpu_settle(yd__device *device, float *values, float *kept, size_t count,
                               const float *verdict);
YD__SHARED void yd__cpu_scale(yd__device *device, float *values, size_t count, float factor);

/* What the convolution's files take from their neighbours. */
YD__SHARED size_t yd__cpu_bn_workspace(const yd__view *z);
/* Adds each channel's sum over the view's pixels to `totals`, in a BN workspace. */
YD__SHARED void yd__cpu_add_channel_sums(yd__cpu *cpu, const yd__view *view, void *workspace,
                                         float *totals);

#endif
