/* A convolution's weight gradient, by implicit GEMM or, where it suits, by Winograd's method. */
#ifndef YD__TRAIN_CPU_WGRAD_H
#define YD__TRAIN_CPU_WGRAD_H

#include "train/cpu/ops.h"

YD__SHARED size_t yd__direct_wgrad_workspace(const yd__cpu *cpu, const yd__conv_op *op);
YD__SHARED void yd__direct_wgrad(yd__cpu *cpu, const yd__conv_op *op);

YD__SHARED size_t yd__winograd_wgrad_workspace(const yd__cpu *cpu, const yd__conv_op *op);
YD__SHARED void yd__winograd_wgrad(yd__cpu *cpu, const yd__conv_op *op);

#endif
