#include "support/reductions.h"

#include "base/half.h"
#include "support/test.h"

#include <math.h>
#include <string.h>

static const size_t sizes[] = {
    [YD_FLOAT32] = 4, [YD_FLOAT64] = 8, [YD_FLOAT16] = 2, [YD_BFLOAT16] = 2,
    [YD_UINT8] = 1,   [YD_INT32] = 4,   [YD_INT64] = 8};

static void store(void *at, yd_dtype type, double value)
{
    const float narrow = (float)value;
    uint32_t bits;
    memcpy(&bits, &narrow, sizeof bits);
    switch (type) {
    case YD_FLOAT32: *(float *)at = narrow; break;
    case YD_FLOAT64: *(double *)at = value; break;
    case YD_FLOAT16: yd__halves_from_floats(at, &narrow, 1); break;
    case YD_BFLOAT16: *(uint16_t *)at = (uint16_t)(bits >> 16); break;
    case YD_UINT8: *(uint8_t *)at = (uint8_t)value; break;
    case YD_INT32: *(int32_t *)at = (int32_t)value; break;
    case YD_INT64: *(int64_t *)at = (int64_t)value; break;
    }
}

static double load(const void *at, yd_dtype type)
{
    float narrow = 0;
    uint32_t bits = 0;
    switch (type) {
    case YD_FLOAT32: return *(const float *)at;
    case YD_FLOAT64: return *(const double *)at;
    case YD_UINT8: return *(const uint8_t *)at;
    case YD_INT32: return *(const int32_t *)at;
    case YD_INT64: return (double)*(const int64_t *)at;
    case YD_FLOAT16: yd__halves_to_floats(&narrow, at, 1); break;
    case YD_BFLOAT16:
        bits = (uint32_t)(*(const uint16_t *)at) << 16;
        memcpy(&narrow, &bits, sizeof narrow);
        break;
    }
    return narrow;
}

/* Of both signs, and the largest is on no one rank. */
static double term(yd_dtype type, int rank, size_t index)
{
    const double value = (double)((index * 5 + rank * 7) % 23);
    if (type == YD_UINT8) return value;
    return (value - 15) * (type == YD_INT64 ? 0x1p33 + 1 : type == YD_INT32 ? 1 : 0.25);
}

static double expected(yd_dtype type, yd_reduction reduction, int ranks, size_t index)
{
    double sum = 0, largest = -INFINITY;
    for (int rank = 0; rank < ranks; rank++) {
        sum += term(type, rank, index);
        largest = fmax(largest, term(type, rank, index));
    }
    if (reduction != YD_REDUCE_MEAN) return reduction == YD_REDUCE_SUM ? sum : largest;
    return type >= YD_UINT8 ? trunc(sum / ranks) : sum / ranks;
}

void test_check_reductions(yd_group *group, size_t count, test_all_reduce all_reduce)
{
    /* The spacing of each type at 4, which bounds the terms; a third is not exact. */
    static const double spacing[YD_INT64 + 1] = {[YD_FLOAT32] = 0x1p-21,
                                                 [YD_FLOAT64] = 0x1p-50,
                                                 [YD_FLOAT16] = 0x1p-8,
                                                 [YD_BFLOAT16] = 0x1p-5};
    const int ranks = yd_group_size(group);
    char *values = (char *)test_alloc(count, sizeof(double));
    for (yd_dtype type = YD_FLOAT32; type <= YD_INT64; type++)
        for (yd_reduction reduction = YD_REDUCE_SUM; reduction <= YD_REDUCE_MAX; reduction++) {
            const size_t size = sizes[type];
            const double slack = ranks == 3 && reduction == YD_REDUCE_MEAN ? spacing[type] : 0;
            for (size_t i = 0; i < count; i++)
                store(values + i * size, type, term(type, yd_group_rank(group), i));
            all_reduce(group, values, count, count * size, type, reduction);
            for (size_t i = 0; i < count; i++)
                CHECK_NEAR(load(values + i * size, type), expected(type, reduction, ranks, i),
                           slack);
        }
}
