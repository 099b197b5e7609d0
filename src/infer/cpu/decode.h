/* The decode op of the CPU backend. */
#ifndef YD__INFER_CPU_DECODE_H
#define YD__INFER_CPU_DECODE_H

#include "infer/backend.h"

YD__SHARED void yd__cpu_decode(yd__device *device, const yd__decode_op *op);

#endif
