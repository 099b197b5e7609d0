/* Begins a template of kernels. The template defines YD__PASS, which begins every symbol. Before
 * it, an isa_*.inc file defines an instruction set:
 *
 *   YD__ISA           its name, which ends every symbol
 *   YD__LANES         floats per vector
 *   YD__TILE_VECTORS  the widest tile, in vectors: 2 with 16 registers, 4 with 32
 *
 * and may give YD__DIRECT_ONLY (no Winograd), YD__TARGET (a function attribute) and intrinsics for
 * YD__FMA, YD__LOWER, YD__HIGHER, YD__LOAD_PART and YD__STORE_PART. The rest is the compiler's
 * generic vectors. */

#define YD__PASTE_NOW(pass, name, isa) yd__##pass##_##name##_##isa
#define YD__PASTE(pass, name, isa) YD__PASTE_NOW(pass, name, isa)
#define YD__SIMD(name) YD__PASTE(YD__PASS, name, YD__ISA)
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

#include "infer/cpu/simd_loops.inc"
