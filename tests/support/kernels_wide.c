/* AVX-512's vector width and tiles in generic code, so that any processor tests those shapes. */
#include "support/devices.h"

#include "infer/cpu/ops.h"
#include "infer/cpu/simd.h"
#include "train/cpu/kernels.h"

#undef YD__UNROLL
#define YD__UNROLL /* unrolled, it takes a minute to compile under the sanitizers */

#define YD__ISA wide
#define YD__LANES 16
#define YD__TILE_VECTORS 4
#include "infer/cpu/simd_forward.inc"

#define YD__ISA wide
#define YD__LANES 16
#define YD__TILE_VECTORS 4
#include "train/cpu/simd_backward.inc"

void test_use_wide_kernels(yd__device *cpu)
{
    yd__cpu_of(cpu)->kernels = &yd__forward_kernels_wide;
    yd__cpu_of(cpu)->train_kernels = &yd__backward_kernels_wide;
}
