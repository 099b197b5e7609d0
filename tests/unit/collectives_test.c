/* The public collectives on host memory. */
#include "support/ranks.h"
#include "support/reductions.h"

#include <math.h>

static void all_reduce(yd_group *group, void *values, size_t count, size_t bytes, yd_dtype type,
                       yd_reduction reduction)
{
    (void)bytes;
    CHECK_OK(yd_group_all_reduce(group, values, count, type, reduction, &test_error));
}

static void reduce_few_and_many(yd_group *group)
{
    test_check_reductions(group, 37, all_reduce);
    test_check_reductions(group, 33001, all_reduce); /* around the ring, even as bytes */
}

TEST(every_type_and_reduction)
{
    for (int ranks = 1; ranks <= 4; ranks++) test_run_group(ranks, reduce_few_and_many);
}

static void reduce_extremes(yd_group *group)
{
    const int rank = yd_group_rank(group);
    uint16_t largest_fp16 = 0x7BFF;
    all_reduce(group, &largest_fp16, 1, 0, YD_FLOAT16, YD_REDUCE_MEAN);
    CHECK_EQ(largest_fp16, 0x7BFF);

    /* 256 + 1 and 258 + 1 lie halfway between two bf16 values. */
    uint16_t ties[] = {rank ? 0x3F80 : 0x4380, rank ? 0x3F80 : 0x4381};
    all_reduce(group, ties, 2, 0, YD_BFLOAT16, YD_REDUCE_SUM);
    CHECK_EQ(ties[0], 0x4380);
    CHECK_EQ(ties[1], 0x4382);

    int32_t wraps = rank ? 1 : INT32_MAX;
    all_reduce(group, &wraps, 1, 0, YD_INT32, YD_REDUCE_SUM);
    CHECK_EQ(wraps, INT32_MIN);

    float values[] = {rank ? NAN : -1, rank ? -2 : NAN, NAN};
    all_reduce(group, values, 3, 0, YD_FLOAT32, YD_REDUCE_MAX);
    CHECK_EQ(values[0], -1);
    CHECK_EQ(values[1], -2);
    CHECK(isnan(values[2]));
}

TEST(overflow_rounding_and_nan_are_as_the_header_says)
{
    test_run_group(2, reduce_extremes);
}

static void gather(yd_group *group)
{
    const char mine[] = {(char)('a' + yd_group_rank(group)), '-'};
    char all[7] = "";
    CHECK_OK(yd_group_all_gather(group, mine, all, sizeof mine, &test_error));
    CHECK_TEXT(all, "a-b-c-");
    char *place = &all[yd_group_rank(group) * sizeof mine];
    place[1] = (char)('0' + yd_group_rank(group));
    CHECK_OK(yd_group_all_gather(group, place, all, sizeof mine, &test_error));
    CHECK_TEXT(all, "a0b1c2");
    CHECK_OK(yd_group_all_gather(group, NULL, NULL, 0, &test_error));
    CHECK_OK(yd_group_barrier(group, &test_error));
}

TEST(all_gather_is_in_rank_order_and_works_in_place)
{
    test_run_group(3, gather);
}

static void differ_in_type(yd_group *group)
{
    int32_t value = 0;
    const yd_dtype type = yd_group_rank(group) ? YD_INT32 : YD_FLOAT32;
    CHECK_EQ(yd_group_all_reduce(group, &value, 1, type, YD_REDUCE_MAX, &test_error), YD_ERR_PEER);
    CHECK_CONTAINS(test_error.text, "an all-reduce (max) of 1 int32");
    CHECK_CONTAINS(test_error.text, "an all-reduce (max) of 1 fp32");
}

TEST(ranks_that_differ_in_type_are_out_of_step)
{
    test_run_group(2, differ_in_type);
}

TEST(bad_arguments_are_refused)
{
    yd_group *group = test_lone_group();
    yd_error *error = &test_error;
    float value = 0;
    int gpu = -2;
    CHECK_REFUSED(yd_group_barrier(NULL, error), "group is NULL");
    CHECK_REFUSED(yd_group_all_reduce(group, NULL, 1, YD_FLOAT32, YD_REDUCE_SUM, error),
                  "values is NULL");
    CHECK_REFUSED(yd_group_all_reduce(group, &value, SIZE_MAX, YD_FLOAT32, YD_REDUCE_SUM, error),
                  "more than any memory holds");
    CHECK_REFUSED(yd_group_all_reduce(group, &value, 1, 0, YD_REDUCE_SUM, error),
                  "type must be from 1 to 7");
    CHECK_REFUSED(yd_group_all_reduce(group, &value, 1, YD_FLOAT32, 4, error),
                  "reduction must be from 1 to 3");
    CHECK_REFUSED(yd_group_all_gather(group, &value, NULL, 4, error), "all is NULL");
    CHECK_REFUSED(yd_group_open_gpu(group, NULL, error), "gpu is NULL");
    CHECK_REFUSED(yd_group_open_gpu(group, &gpu, error), "must be from -1");
    gpu = -1;
    CHECK_REFUSED(yd_group_open_gpu(group, &gpu, error), "define YOLODIST_CUDA");
    CHECK_REFUSED(yd_group_gpu_barrier(group, NULL, error), "call yd_group_open_gpu first");
    CHECK_OK(yd_group_barrier(group, error));
}
