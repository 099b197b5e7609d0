#include "infer/cpu/kernels.h"

#include "infer/cpu/simd.h"

/* NOLINTBEGIN(readability-duplicate-include): it is a template */
/* clang-format off */
#ifdef __x86_64__
#include "infer/cpu/isa_avx512.inc"
#include "infer/cpu/simd_forward.inc"
#include "infer/cpu/isa_avx2.inc"
#include "infer/cpu/simd_forward.inc"
#endif
#ifdef __aarch64__
#include "infer/cpu/isa_neon.inc"
#include "infer/cpu/simd_forward.inc"
#endif
#include "infer/cpu/isa_plain.inc"
#include "infer/cpu/simd_forward.inc"
/* clang-format on */
/* NOLINTEND(readability-duplicate-include) */

int yd__cpu_kernel_sets(const yd__cpu_kernels *sets[YD__CPU_MAX_KERNEL_SETS])
{
    int count = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
        sets[count++] = &yd__forward_kernels_avx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        sets[count++] = &yd__forward_kernels_avx2;
#endif
#ifdef __aarch64__
    sets[count++] = &yd__forward_kernels_neon;
#endif
    sets[count++] = &yd__forward_kernels_plain;
    return count;
}
