/* Stands in for CUDA's half precision: storage and conversions, with no arithmetic. */
#ifndef TESTS_GPU_CUDA_FP16_H
#define TESTS_GPU_CUDA_FP16_H

#include "emulated_kernel.h"

struct __half {
    uint16_t emulated_bits;
};

struct alignas(4) __half2 {
    __half x, y;
};

inline float __half2float(__half value)
{
    uint32_t bits = value.emulated_bits;
#if defined(__F16C__)
    float wide;
    asm("vcvtph2ps %1, %0" : "=x"(wide) : "x"(bits));
    return wide;
#elif defined(__aarch64__)
    __fp16 narrow;
    memcpy(&narrow, &bits, sizeof narrow);
    return narrow;
#else
    uint32_t magnitude = (bits & 0x7fff) << 13;
    float wide = magnitude >= 0x7c00 << 13 ? __uint_as_float(magnitude | 0x7f800000)
                                           : __uint_as_float(magnitude) * 0x1p112f;
    return bits & 0x8000 ? -wide : wide;
#endif
}

inline __half __float2half_rn(float value)
{
#if defined(__F16C__)
    uint32_t bits;
    asm("vcvtps2ph $0, %1, %0" : "=x"(bits) : "x"(value));
    return {(uint16_t)bits};
#elif defined(__aarch64__)
    __fp16 narrow = (__fp16)value;
    __half result;
    memcpy(&result, &narrow, sizeof result);
    return result;
#else
    uint32_t sign = __float_as_uint(value) >> 16 & 0x8000, bits = __float_as_uint(fabsf(value));
    if (isnan(value)) return {0x7fff};
    if (fabsf(value) >= 65520) return {(uint16_t)(sign | 0x7c00)};
    if (fabsf(value) < 0x1p-14f) return {(uint16_t)(sign | lrintf(fabsf(value) * 0x1p24f))};
    return {(uint16_t)(sign | (bits - (112u << 23) + 0xfff + (bits >> 13 & 1)) >> 13)};
#endif
}

inline __half2 __floats2half2_rn(float low, float high)
{
    return {__float2half_rn(low), __float2half_rn(high)};
}

inline unsigned short __half_as_ushort(__half value)
{
    return value.emulated_bits;
}

#endif
