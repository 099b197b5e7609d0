/* The CPU backend, and its ops for inference. They run as they are called, on a pool of threads.
 * infer/backend.h has their contracts. */
#ifndef YD__INFER_CPU_OPS_H
#define YD__INFER_CPU_OPS_H

#include "base/pool.h"
#include "infer/backend.h"
#include "infer/cpu/kernels.h"

typedef struct yd__cpu {
    yd__device device;
    yd__pool *pool;
    const yd__cpu_kernels *kernels;
    const struct yd__cpu_train_kernels *train_kernels; /* NULL unless `device.train` is set */
    yd__device_settings settings;
    yd_status status; /* the first failure */
    yd_error error;
} yd__cpu;

static inline yd__cpu *yd__cpu_of(yd__device *device)
{
    return (yd__cpu *)device;
}

YD__SHARED yd_status yd__cpu_open(const yd__device_settings *settings, yd__device **device,
                                  yd_error *err);

#define YD__CPU_OP(name, parameters, arguments) YD__SHARED void yd__cpu_##name parameters;
#define YD__CPU_QUERY(type, name, parameters, arguments) YD__SHARED type yd__cpu_##name parameters;
#define YD__CPU_OP_ENTRY(name, ...) yd__cpu_##name,
#define YD__CPU_QUERY_ENTRY(type, name, ...) yd__cpu_##name,

YD__INFER_OPS(YD__CPU_OP, YD__CPU_QUERY)

#endif
