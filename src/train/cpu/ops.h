/* The CPU's ops for training. train/backend.h has their contracts. */
#ifndef YD__TRAIN_CPU_OPS_H
#define YD__TRAIN_CPU_OPS_H

#include "infer/cpu/hook.h"
#include "train/backend.h"
#include "train/cpu/kernels.h"

YD__TRAIN_OPS(YD__CPU_OP, YD__CPU_QUERY)

/* The hook is optional. */
YD__SHARED void yd__direct_dgrad(yd__cpu *cpu, const yd__conv_op *op, yd__hook *hook);

/* A convolution's weight gradient, by implicit GEMM or, where it suits, by Winograd's method. The
 * hook is optional, and takes no sums. */
YD__SHARED size_t yd__direct_wgrad_workspace(const yd__cpu *cpu, const yd__conv_op *op);
YD__SHARED void yd__direct_wgrad(yd__cpu *cpu, const yd__conv_op *op, yd__hook *hook);
YD__SHARED size_t yd__winograd_wgrad_workspace(const yd__cpu *cpu, const yd__conv_op *op);
YD__SHARED void yd__winograd_wgrad(yd__cpu *cpu, const yd__conv_op *op, yd__hook *hook);
YD__SHARED size_t yd__stem_wgrad_workspace(const yd__cpu *cpu, const yd__conv_op *op);
YD__SHARED void yd__stem_wgrad(yd__cpu *cpu, const yd__conv_op *op, yd__hook *hook);

/* The two gradients of an op with `positive_cells`, without its bn_ranges. They take this much
 * before the workspace of one without. */
YD__SHARED size_t yd__head_backward_workspace(const yd__cpu *cpu, const yd__conv_op *op);
YD__SHARED void yd__head_backward_data(yd__cpu *cpu, const yd__conv_op *op);
YD__SHARED void yd__head_backward_weights(yd__cpu *cpu, const yd__conv_op *op);

#endif
