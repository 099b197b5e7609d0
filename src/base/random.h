/* Counter-based random numbers: a stream is a pure function of its seed, purpose and place. */
#ifndef YD__BASE_RANDOM_H
#define YD__BASE_RANDOM_H

#include "base/common.h"

/* A saved run replays these streams, so the numbers never change. */
typedef enum yd__random_purpose {
    YD__RANDOM_WEIGHTS = 1,
    YD__RANDOM_ORDER = 2,
    YD__RANDOM_SAMPLE = 3,
    YD__RANDOM_ANCHORS = 4,
    YD__RANDOM_SYNTHETIC = 5,
    YD__RANDOM_SCALE = 6,
    YD__RANDOM_QUAD = 7,
    YD__RANDOM_EVOLUTION = 8
} yd__random_purpose;

typedef struct yd__random {
    uint64_t key, counter;
} yd__random;

YD__SHARED yd__random yd__random_stream(uint64_t seed, yd__random_purpose purpose, uint64_t epoch,
                                        uint64_t position);
YD__SHARED uint64_t yd__random_bits(yd__random *random);
YD__SHARED int yd__random_below(yd__random *random, int bound);                    /* [0, bound) */
YD__SHARED double yd__random_uniform(yd__random *random, double low, double high); /* [low, high) */
YD__SHARED double yd__random_normal(yd__random *random);
YD__SHARED void yd__random_shuffle(yd__random *random, int *items, int count);

/* Folds bytes into a running hash, for fingerprints. Start with 0. Not cryptographic. */
YD__SHARED uint64_t yd__hash(uint64_t hash, const void *bytes, size_t size);

#endif
