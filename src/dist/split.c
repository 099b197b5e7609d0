#include "dist/split.h"

yd__slice yd__batch_split(int total, int rank, int world_size)
{
    int each = total / world_size, extra = total % world_size;
    yd__slice slice = {rank * each + YD__MIN(rank, extra), each + (rank < extra ? 1 : 0)};
    return slice;
}
