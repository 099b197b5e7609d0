/* Which samples a rank takes, as the trainer decides it. */
#include "base/error.h"
#include "base/random.h"
#include "dist/api.h"
#include "dist/split.h"
#include "train/data/sample.h"

#include <limits.h>

yd_status yd_batch_split(int batch_size, int rank, int world_size, int *first, int *count,
                         yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(first);
    YD__API_NEED(count);
    YD__API_RANGE(batch_size, 0, INT_MAX);
    YD__API_RANGE(world_size, 1, INT_MAX);
    YD__API_RANGE(rank, 0, world_size - 1);
    const yd__slice slice = yd__batch_split(batch_size, rank, world_size);
    *first = slice.first;
    *count = slice.count;
    return YD_OK;
}

yd_status yd_sample_order(uint64_t seed, int epoch, int *order, int count, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(order);
    YD__API_RANGE(epoch, 0, INT_MAX);
    YD__API_RANGE(count, 0, INT_MAX);
    yd__sample_order(seed, epoch, order, count);
    return YD_OK;
}

double yd_sample_random(uint64_t seed, int epoch, int position, int draw)
{
    yd__random random =
        yd__random_stream(seed, YD__RANDOM_SAMPLE, (uint64_t)epoch, (uint64_t)position);
    random.counter = (uint64_t)draw;
    return yd__random_uniform(&random, 0, 1);
}
