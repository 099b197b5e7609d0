/* Macros for the kernel templates, simd_forward.inc and train/cpu/simd_backward.inc. Each is
 * included once per instruction set, after an isa_*.inc file that defines:
 *
 *   YD__ISA           its name, which ends every symbol
 *   YD__LANES         floats per vector
 *   YD__TILE_VECTORS  the widest tile, in vectors: 2 with 16 registers, 4 with 32
 *
 * and may give YD__DIRECT_ONLY (no Winograd), YD__TARGET (a function attribute) and intrinsics for
 * YD__FMA, YD__LOWER, YD__HIGHER, YD__LOAD_PART, YD__STORE_PART and, with 16 lanes, YD__PERMUTE.
 * The rest is the compiler's generic vectors. The template defines YD__PASS, which begins every
 * symbol. */
#ifndef YD__INFER_CPU_SIMD_H
#define YD__INFER_CPU_SIMD_H

#include <math.h>
#include <string.h>

#define YD__PASTE_NOW(pass, name, isa) yd__##pass##_##name##_##isa
#define YD__PASTE(pass, name, isa) YD__PASTE_NOW(pass, name, isa)
#define YD__SIMD(name) YD__PASTE(YD__PASS, name, YD__ISA)
#define YD__QUOTE_NOW(isa) #isa
#define YD__QUOTE(isa) YD__QUOTE_NOW(isa)
#define YD__KERNEL static YD__TARGET
#define YD__SIMD_INLINE static inline __attribute__((always_inline)) YD__TARGET
#define YD__VECTOR YD__SIMD(vector)
#define YD__BITS YD__SIMD(bits)

#define YD__UNROLL _Pragma("GCC unroll 12")

/* The sigmoid is one long dependency chain, and a processor overlaps too few of those by itself. So
 * the pointwise kernels interleave up to this many vectors. */
#define YD__INTERLEAVE 4
#define YD__EACH_OF(count) YD__UNROLL for (int i = 0; i < (count); i++)

/* Narrow panels get taller tiles, so that enough sums are in flight to hide the FMA's latency. */
#define YD__TILE_ROWS(vectors)                                                                     \
    (2 * (vectors) <= YD__TILE_VECTORS ? YD__TALLEST_TILE : YD__TALLEST_TILE / 2)

/* A step of narrower vectors has no slot free for a prefetch. */
#define YD__PREFETCHES_IN_STEPS (YD__LANES == YD__LINE_FLOATS)

/* Calls `tiles` with the number of vectors that `width` channels take, as a constant. */
#define YD__BY_WIDTH(tiles, width, ...)                                                            \
    do {                                                                                           \
        if ((width) > (YD__TILE_VECTORS - 1) * YD__LANES)                                          \
            tiles(YD__TILE_VECTORS, __VA_ARGS__);                                                  \
        else if ((width) <= YD__LANES)                                                             \
            tiles(1, __VA_ARGS__);                                                                 \
        else if ((width) <= 2 * YD__LANES)                                                         \
            tiles(2, __VA_ARGS__);                                                                 \
        else                                                                                       \
            tiles(YD__TILE_VECTORS - 1, __VA_ARGS__);                                              \
    } while (0)

/* The pointwise kernels go through memory in order. This runs `group(&w, ways, ...)` on that many
 * pixels at a time. */
#define YD__WHOLE_GROUPS(w, group, ...)                                                            \
    for (; (w).pixels >= YD__INTERLEAVE; yd__pointwise_skip(&(w), YD__INTERLEAVE))                 \
    group(&(w), YD__INTERLEAVE, __VA_ARGS__)
#define YD__EACH_GROUP(w, group, ...)                                                              \
    do {                                                                                           \
        YD__WHOLE_GROUPS(w, group, __VA_ARGS__);                                                   \
        for (; (w).pixels > 0; yd__pointwise_skip(&(w), 1)) group(&(w), 1, __VA_ARGS__);           \
    } while (0)

/* In a group: runs `step(w, ways, c, count, ...)` on each vector of channels. */
#define YD__EACH_VECTOR(step, ...)                                                                 \
    do {                                                                                           \
        int c = 0;                                                                                 \
        for (; ways == 1 && c < w->channels; c += YD__LANES)                                       \
            step(w, 1, c, w->channels - c, __VA_ARGS__);                                           \
        for (; ways > 1 && c + YD__LANES <= w->channels; c += YD__LANES)                           \
            step(w, ways, c, YD__LANES, __VA_ARGS__);                                              \
        if (ways > 1 && c < w->channels) step(w, ways, c, w->channels % YD__LANES, __VA_ARGS__);   \
    } while (0)

/* In a step: where pixel i of a strip of `w` has this vector, its values, and those of an array. */
#define YD__AT(strip) (w->strip.data + i * w->strip.pitch + c)
#define YD__TAKE(strip) YD__SIMD(load)(YD__AT(strip), count)
#define YD__TERM(array) YD__SIMD(load)(w->array + c, count)
#define YD__PREFETCH_LEAD(strip)                                                                   \
    YD__EACH_OF(ways) yd__prefetch(YD__AT(strip), w->lead * w->strip.pitch)

/* A kernel that keeps something for each channel takes its work in pieces. */
#define YD__EACH_PIECE(work, piece)                                                                \
    for (int pixel = 0; pixel < (work)->pixels; pixel += YD__BLOCK_PIXELS)                         \
        for (int first = 0; first < (work)->channels; first += YD__PIECE_CHANNELS)                 \
    piece(yd__pointwise_piece(work, pixel, first))

#endif
