#include "dist/sampler.h"

#include "base/error.h"

#include <limits.h>

yd__slice yd__batch_split(int total, int rank, int world_size)
{
    int each = total / world_size, extra = total % world_size;
    yd__slice slice = {rank * each + YD__MIN(rank, extra), each + (rank < extra ? 1 : 0)};
    return slice;
}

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
    yd__random random = yd__random_stream(seed, YD__RANDOM_ORDER, (uint64_t)epoch, 0);
    for (int i = 0; i < count; i++) order[i] = i;
    yd__random_shuffle(&random, order, count);
    return YD_OK;
}

yd__random yd__sample_stream(uint64_t seed, int epoch, int position)
{
    return yd__random_stream(seed, YD__RANDOM_SAMPLE, (uint64_t)epoch, (uint64_t)position);
}

double yd_sample_random(uint64_t seed, int epoch, int position, int draw)
{
    yd__random random = yd__sample_stream(seed, epoch, position);
    random.counter = (uint64_t)draw;
    return yd__random_uniform(&random, 0, 1);
}
