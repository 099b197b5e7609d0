/* The cores that this process may use. */
#ifndef YD__BASE_CORES_H
#define YD__BASE_CORES_H

#include "base/common.h"

/* The limits from CPU affinity and cgroups. */
typedef struct yd__cores {
    int in_mask;        /* cores in the affinity mask */
    uint64_t mask_hash; /* equal for processes with the same mask */
    int quota;          /* the cgroup's, or INT_MAX */
} yd__cores;

YD__SHARED yd__cores yd__allowed_cores(void);

#endif
