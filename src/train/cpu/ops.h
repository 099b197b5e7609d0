/* The CPU's ops for training. train/backend.h has their contracts. */
#ifndef YD__TRAIN_CPU_OPS_H
#define YD__TRAIN_CPU_OPS_H

#include "infer/cpu/ops.h"
#include "train/backend.h"
#include "train/cpu/kernels.h"

YD__TRAIN_OPS(YD__CPU_OP, YD__CPU_QUERY)

YD__SHARED size_t yd__cpu_bn_workspace(const yd__view *z);
/* Adds each channel's sum over the view's pixels to `totals`, in a BN workspace. */
YD__SHARED void yd__cpu_add_channel_sums(yd__cpu *cpu, const yd__view *view, void *workspace,
                                         float *totals);

/* A convolution's weight gradient, by implicit GEMM or, where it suits, by Winograd's method. */
YD__SHARED size_t yd__direct_wgrad_workspace(const yd__cpu *cpu, const yd__conv_op *op);
YD__SHARED void yd__direct_wgrad(yd__cpu *cpu, const yd__conv_op *op);
YD__SHARED size_t yd__winograd_wgrad_workspace(const yd__cpu *cpu, const yd__conv_op *op);
YD__SHARED void yd__winograd_wgrad(yd__cpu *cpu, const yd__conv_op *op);

#endif
