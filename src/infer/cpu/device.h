/* The CPU backend. Its ops run as they are called, on a pool of threads. */
#ifndef YD__INFER_CPU_DEVICE_H
#define YD__INFER_CPU_DEVICE_H

#include "infer/backend.h"

YD__SHARED yd_status yd__cpu_open(const yd__device_settings *settings, yd__device **device,
                                  yd_error *err);

#endif
