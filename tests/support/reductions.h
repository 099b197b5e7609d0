/* Cases of an all-reduce in every type, for the host's tests and the GPU's. */
#ifndef TESTS_SUPPORT_REDUCTIONS_H
#define TESTS_SUPPORT_REDUCTIONS_H

#include "dist/api.h"

typedef void (*test_all_reduce)(yd_group *group, void *values, size_t count, size_t bytes,
                                yd_dtype type, yd_reduction reduction);

/* Has `all_reduce` reduce `count` values in each type and way, and checks them. The results are
 * exact on up to 4 ranks, but for a floating-point mean of 3. */
void test_check_reductions(yd_group *group, size_t count, test_all_reduce all_reduce);

#endif
