/* The CPU's entries in the backend table, which has their contracts. */
#ifndef YD__INFER_CPU_OPS_H
#define YD__INFER_CPU_OPS_H

#include "infer/cpu/device.h"
#include "train/backend.h"

#define YD__CPU_OP(name, parameters, arguments) YD__SHARED void yd__cpu_##name parameters;
#define YD__CPU_QUERY(type, name, parameters, arguments) YD__SHARED type yd__cpu_##name parameters;
#define YD__CPU_OP_ENTRY(name, ...) yd__cpu_##name,
#define YD__CPU_QUERY_ENTRY(type, name, ...) yd__cpu_##name,

YD__INFER_OPS(YD__CPU_OP, YD__CPU_QUERY)
YD__TRAIN_OPS(YD__CPU_OP, YD__CPU_QUERY)

/* What the convolution's files take from their neighbours. */
YD__SHARED size_t yd__cpu_bn_workspace(const yd__view *z);
/* Adds each channel's sum over the view's pixels to `totals`, in a BN workspace. */
YD__SHARED void yd__cpu_add_channel_sums(yd__cpu *cpu, const yd__view *view, void *workspace,
                                         float *totals);

#endif
