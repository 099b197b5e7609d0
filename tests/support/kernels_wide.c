/* AVX-512's vector width and tiles in generic code, so that any processor tests those shapes. */
#include "support/devices.h"

#include "infer/cpu/kernels.h"

#define YD__ISA wide
#define YD__LANES 16
#define YD__TILE_VECTORS 4
#define YD__UNROLL /* unrolled, it takes a minute to compile under the sanitizers */
#include "infer/cpu/simd.inc"

const yd__cpu_kernels *test_wide_kernels(void)
{
    return &yd__simd_kernels_wide;
}
