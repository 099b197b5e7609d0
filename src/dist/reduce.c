#include "dist/reduce.h"

#include "base/half.h"

#include <math.h>
#include <string.h>

static float yd__reduce_load_fp16(uint16_t bits)
{
    float value;
    yd__halves_to_floats(&value, &bits, 1);
    return value;
}

static uint16_t yd__reduce_store_fp16(float value)
{
    uint16_t bits;
    yd__halves_from_floats(&bits, &value, 1);
    return bits;
}

static float yd__reduce_load_bf16(uint16_t bits)
{
    const uint32_t wide = (uint32_t)bits << 16;
    float value;
    memcpy(&value, &wide, sizeof value);
    return value;
}

/* Rounds to nearest, ties to even. */
static uint16_t yd__reduce_store_bf16(float value)
{
    uint32_t wide;
    memcpy(&wide, &value, sizeof wide);
    return (uint16_t)(isnan(value) ? 0x7FFFu : (wide + 0x7FFFu + (wide >> 16 & 1)) >> 16);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `type` is a type */

/* Blocks of a fixed length, because GCC vectorises nothing else at -O2. */
#define YD__DEFINE_VECTOR_SUM(name, type)                                                          \
    static void name(void *__restrict sums, const void *__restrict terms, size_t count)            \
    {                                                                                              \
        size_t i = 0;                                                                              \
        for (; i + 16 <= count; i += 16)                                                           \
            for (size_t j = 0; j < 16; j++) ((type *)sums)[i + j] += ((const type *)terms)[i + j]; \
        for (; i < count; i++) ((type *)sums)[i] += ((const type *)terms)[i];                      \
    }

/* `result` is an expression of the two values a and b. */
#define YD__DEFINE_REDUCE(name, type, result)                                                      \
    static void name(void *results, const void *others, size_t count)                              \
    {                                                                                              \
        for (size_t i = 0; i < count; i++) {                                                       \
            const type a = ((type *)results)[i], b = ((const type *)others)[i];                    \
            ((type *)results)[i] = (type)(result);                                                 \
        }                                                                                          \
    }

/* `result` is an expression of the value a and the divisor n. */
#define YD__DEFINE_DIVIDE(name, type, result)                                                      \
    static void name(void *values, size_t count, int n)                                            \
    {                                                                                              \
        for (size_t i = 0; i < count; i++) {                                                       \
            const type a = ((type *)values)[i];                                                    \
            ((type *)values)[i] = (type)(result);                                                  \
        }                                                                                          \
    }

/* The 16-bit types compute in fp32, and round each result. */
#define YD__DEFINE_HALF_OPS(name, load, store)                                                     \
    YD__DEFINE_REDUCE(yd__reduce_sum_##name, uint16_t, store(load(a) + load(b)))                   \
    YD__DEFINE_REDUCE(yd__reduce_max_##name, uint16_t, store(fmaxf(load(a), load(b))))             \
    YD__DEFINE_DIVIDE(yd__reduce_divide_##name, uint16_t, store(load(a) / (float)n))

/* Sums are unsigned, so that they wrap. */
#define YD__DEFINE_INTEGER_OPS(name, type, unsigned_type)                                          \
    YD__DEFINE_REDUCE(yd__reduce_sum_##name, unsigned_type, a + b)                                 \
    YD__DEFINE_REDUCE(yd__reduce_max_##name, type, YD__MAX(a, b))                                  \
    YD__DEFINE_DIVIDE(yd__reduce_divide_##name, type, a / n)

#define YD__DEFINE_FLOAT_OPS(name, type, larger)                                                   \
    YD__DEFINE_VECTOR_SUM(yd__reduce_sum_##name, type)                                             \
    YD__DEFINE_REDUCE(yd__reduce_max_##name, type, larger(a, b))                                   \
    YD__DEFINE_DIVIDE(yd__reduce_divide_##name, type, a / (type)n)

/* NOLINTEND(bugprone-macro-parentheses) */

YD__DEFINE_FLOAT_OPS(fp32, float, fmaxf)
YD__DEFINE_FLOAT_OPS(fp64, double, fmax)
YD__DEFINE_HALF_OPS(fp16, yd__reduce_load_fp16, yd__reduce_store_fp16)
YD__DEFINE_HALF_OPS(bf16, yd__reduce_load_bf16, yd__reduce_store_bf16)
YD__DEFINE_INTEGER_OPS(uint8, uint8_t, uint8_t)
YD__DEFINE_INTEGER_OPS(int32, int32_t, uint32_t)
YD__DEFINE_INTEGER_OPS(int64, int64_t, uint64_t)

/* clang-format off */
#define YD__DTYPE_ROW(name, size) \
    {#name, {size, yd__reduce_sum_##name}, {size, yd__reduce_max_##name}, yd__reduce_divide_##name}
/* clang-format on */

const yd__dtype_info *yd__dtype_lookup(yd_dtype type)
{
    /* In the order of yd_dtype. */
    static const yd__dtype_info rows[] = {YD__DTYPE_ROW(fp32, 4),  YD__DTYPE_ROW(fp64, 8),
                                          YD__DTYPE_ROW(fp16, 2),  YD__DTYPE_ROW(bf16, 2),
                                          YD__DTYPE_ROW(uint8, 1), YD__DTYPE_ROW(int32, 4),
                                          YD__DTYPE_ROW(int64, 8)};
    return &rows[type - YD_FLOAT32];
}
