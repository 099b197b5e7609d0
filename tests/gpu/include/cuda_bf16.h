/* Stands in for CUDA's bfloat16: storage and conversions, with no arithmetic. */
#ifndef TESTS_GPU_CUDA_BF16_H
#define TESTS_GPU_CUDA_BF16_H

#include "emulated_kernel.h"

struct __nv_bfloat16 {
    uint16_t emulated_bits;
};

struct alignas(4) __nv_bfloat162 {
    __nv_bfloat16 x, y;
};

inline float __bfloat162float(__nv_bfloat16 value)
{
    return __uint_as_float((uint32_t)value.emulated_bits << 16);
}

inline __nv_bfloat16 __float2bfloat16_rn(float value)
{
    uint32_t bits = __float_as_uint(value);
    return {(uint16_t)(isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

inline __nv_bfloat162 __floats2bfloat162_rn(float low, float high)
{
    return {__float2bfloat16_rn(low), __float2bfloat16_rn(high)};
}

#endif
