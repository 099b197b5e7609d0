/* How a batch, or any other run of numbered things, is shared among ranks. */
#ifndef YD__DIST_SPLIT_H
#define YD__DIST_SPLIT_H

#include "base/common.h"

typedef struct yd__slice {
    int first, count;
} yd__slice;

/* Slices are adjacent, in rank order, and differ by at most one, the larger first: 30 over 4 is
 * 8, 8, 7, 7. One is empty when there are more ranks than things. */
YD__SHARED yd__slice yd__batch_split(int total, int rank, int world_size);

#endif
