/* The CPU backend's state, which its ops share. Its ops run at once, on the pool. */
#ifndef YD__INFER_CPU_DEVICE_H
#define YD__INFER_CPU_DEVICE_H

#include "base/pool.h"
#include "infer/backend.h"

typedef struct yd__cpu {
    yd__device device;
    yd__pool *pool;
    const struct yd__cpu_kernels *kernels;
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

/* Measures the floating-point operations per second of all its threads, on FMAs alone. Gives 0 for
 * a device of another kind. */
YD__SHARED double yd__cpu_peak(yd__device *device);

#endif
