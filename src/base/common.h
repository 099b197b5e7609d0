/* What every private file needs: linkage, and the spellings that differ between C and C++. */
#ifndef YD__BASE_COMMON_H
#define YD__BASE_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "yolodist needs IEEE arithmetic: compile it without -ffast-math"
#endif

/* Marks the declaration of a function that files share. The packed header makes it static. */
#ifndef YD__SHARED
#define YD__SHARED extern
#endif

/* Marks arithmetic that is written once, in a header, for the host and for a device. */
#ifdef __CUDACC__
#define YD__PORTABLE static inline __host__ __device__
#else
#define YD__PORTABLE static inline
#endif

/* clang-format off */
#ifdef __cplusplus
#define YD__ZERO {}
#else
#define YD__ZERO {0}
#endif
/* clang-format on */

/* MinGW's gcc takes `printf` to mean msvcrt's, which has no %zu. */
#if defined(__MINGW32__) && !defined(__clang__)
#define YD__FORMAT(index, first) __attribute__((format(gnu_printf, index, first)))
#else
#define YD__FORMAT(index, first) __attribute__((format(printf, index, first)))
#endif
#define YD__PRINTF(format_index) YD__FORMAT(format_index, (format_index) + 1)
#define YD__VPRINTF(format_index) YD__FORMAT(format_index, 0)

#define YD__COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define YD__MIN(a, b) ((a) < (b) ? (a) : (b))
#define YD__MAX(a, b) ((a) > (b) ? (a) : (b))
#define YD__CEIL_DIV(value, unit) (((value) + (unit)-1) / (unit))
#define YD__ROUND_UP(value, unit) (YD__CEIL_DIV(value, unit) * (unit))
#define YD__PI 3.14159265358979323846

/* A product that is never contracted into an FMA, for where one bit decides a cell or a pixel. */
YD__PORTABLE float yd__rounded_product(float a, float b)
{
#ifdef __CUDA_ARCH__
    return __fmul_rn(a, b);
#else
    volatile float product = a * b;
    return product;
#endif
}

#endif
