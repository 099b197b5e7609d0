/* The cores that this process may use. */
#ifndef YD__BASE_CORES_H
#define YD__BASE_CORES_H

#include "base/common.h"

/* What limits them. */
typedef struct yd__cores {
    int in_mask;        /* of its affinity */
    uint64_t mask_hash; /* equal for processes that are bound alike */
    int quota;          /* of its cgroup, or INT_MAX */
} yd__cores;

YD__SHARED yd__cores yd__allowed_cores(void);

#endif
