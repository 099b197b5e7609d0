/* Tells a handle's own process from a forked child. The child has a copy of the handle but none of
 * its threads, and its files, peers and GPU are the parent's. So destroying the copy does nothing.
 * Handles that are only memory need no owner. */
#ifndef YD__BASE_OWNER_H
#define YD__BASE_OWNER_H

#include "base/common.h"

#include <unistd.h>

typedef struct yd__owner {
    pid_t process;
} yd__owner;

static inline yd__owner yd__owner_self(void)
{
    const yd__owner self = {getpid()};
    return self;
}

static inline bool yd__owner_is_self(yd__owner owner)
{
    return owner.process == getpid();
}

#endif
