/* The decode op of the CPU backend. */
#ifndef YD__CPU_DECODE_H
#define YD__CPU_DECODE_H

#include "model/backend.h"

YD__SHARED void yd__cpu_decode(yd__device *device, const yd__decode_op *op);

#endif
