/* The arrays of a last.pt, for comparing two runs that differ by rounding. */
#ifndef TESTS_SUPPORT_SAVED_RUN_H
#define TESTS_SUPPORT_SAVED_RUN_H

#include "support/test.h"
#include "train/checkpoint/train_state.h"

typedef struct test_tensor {
    const char *key;
    size_t offset, count;
} test_tensor;

typedef struct test_saved_run {
    yd__train_state state; /* its pointers are stale */
    const float *values, *moments;
    size_t value_count, moment_count;
    const test_tensor *tensors; /* those that have moments, and then one with no key */
} test_saved_run;

test_saved_run test_read_run(const char *path);

/* The Euclidean distance, over the length of `wanted`. */
double test_relative_distance(const float *got, const float *wanted, size_t count);

#endif
