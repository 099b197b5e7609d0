#include "infer/cpu/kernels.h"

#ifdef __aarch64__
#include <arm_neon.h>
#include <string.h>

#define YD__ISA neon
#define YD__LANES 4
#define YD__TILE_VECTORS 4
#define YD__FMA(a, b, c) vfmaq_f32(c, a, b)
#define YD__LOWER vminq_f32
#define YD__HIGHER vmaxq_f32
#include "infer/cpu/simd.inc"
#endif

const yd__cpu_kernels *yd__cpu_kernels_neon(void)
{
#ifdef __aarch64__
    return &yd__simd_kernels_neon;
#else
    return NULL;
#endif
}
