/* The kernel template. Its includer names an instruction set:
 *
 *   YD__ISA           its name, which ends every symbol
 *   YD__LANES         floats per vector
 *   YD__TILE_VECTORS  the widest tile, in vectors: 2 with 16 registers, 4 with 32
 *
 * and may give YD__DIRECT_ONLY (no Winograd), YD__TARGET (a function attribute) and intrinsics for
 * YD__FMA, YD__LOWER, YD__HIGHER, YD__LOAD_PART and YD__STORE_PART. The rest is the compiler's
 * generic vectors. */

#define YD__PASTE_NOW(name, isa) yd__simd_##name##_##isa
#define YD__PASTE(name, isa) YD__PASTE_NOW(name, isa)
#define YD__SIMD(name) YD__PASTE(name, YD__ISA)
#define YD__QUOTE_NOW(isa) #isa
#define YD__QUOTE(isa) YD__QUOTE_NOW(isa)
#ifndef YD__TARGET
#define YD__TARGET
#endif
#define YD__KERNEL static YD__TARGET
#define YD__SIMD_INLINE static inline __attribute__((always_inline)) YD__TARGET
#define YD__VECTOR YD__SIMD(vector)
#define YD__BITS YD__SIMD(bits)

#include "infer/cpu/simd_vector.inc"

#include "infer/cpu/simd_conv.inc"
#include "infer/cpu/simd_pointwise.inc"
#include "infer/cpu/simd_render.inc"
#ifndef YD__DIRECT_ONLY
#include "infer/cpu/simd_winograd.inc"
#endif

static const yd__cpu_kernels YD__SIMD(kernels) = {
    YD__QUOTE(YD__ISA),
    YD__LANES,
    (YD__TILE_VECTORS * YD__LANES),
    YD__SIMD(multiply),
    YD__SIMD(correlate),
#ifdef YD__DIRECT_ONLY
    NULL,
#else
    YD__SIMD(transform),
#endif
    YD__SIMD(activate),
    YD__SIMD(sum_moments),
    YD__SIMD(sum_gradients),
    YD__SIMD(propagate),
    YD__SIMD(transfer),
    YD__SIMD(maximum),
    YD__SIMD(blend),
    YD__SIMD(recolor),
    YD__SIMD(saturate),
};

#undef YD__ISA
#undef YD__LANES
#undef YD__TILE_VECTORS
#undef YD__DIRECT_ONLY
#undef YD__TARGET
#undef YD__FMA
#undef YD__LOWER
#undef YD__HIGHER
#undef YD__LOAD_PART
#undef YD__STORE_PART
