/* The distributed sampler: an epoch's order, a sample's random numbers, and a rank's slice of a
 * batch. Saved runs replay these, so their results never change. */
#ifndef YD__DIST_SAMPLER_H
#define YD__DIST_SAMPLER_H

#include "base/random.h"
#include "dist/api.h"

typedef struct yd__slice {
    int first, count;
} yd__slice;

/* Slices are adjacent, in rank order, and differ by at most one, the larger first: 30 over 4 is
 * 8, 8, 7, 7. One is empty when there are more ranks than things. */
YD__SHARED yd__slice yd__batch_split(int total, int rank, int world_size);

/* The numbers that yd_sample_random gives, from draw 0 on. */
YD__SHARED yd__random yd__sample_stream(uint64_t seed, int epoch, int position);

#endif
