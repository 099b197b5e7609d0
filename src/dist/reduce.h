/* The arithmetic of an all-reduce on the host, for each element type. */
#ifndef YD__DIST_REDUCE_H
#define YD__DIST_REDUCE_H

#include "dist/api.h"
#include "dist/transport/ring.h"

typedef struct yd__dtype_info {
    const char *name;
    yd__reduce_op sum, max;
    void (*divide)(void *values, size_t count, int divisor);
} yd__dtype_info;

YD__SHARED const yd__dtype_info *yd__dtype_lookup(yd_dtype type);

#endif
