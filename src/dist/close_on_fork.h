/* Close-on-fork, which Linux has no flag for. A forked child's copy of a socket would hide its
 * parent's death from the other ranks, and its copy of a lock would keep the run from resuming. */
#ifndef YD__DIST_CLOSE_ON_FORK_H
#define YD__DIST_CLOSE_ON_FORK_H

#include "base/common.h"

typedef struct yd__close_on_fork {
    int *fds; /* each open or -1; a child finds them all -1 */
    int count;
    struct yd__close_on_fork *next;
} yd__close_on_fork;

/* Neither the entry nor the descriptors may move or change until it is removed. */
YD__SHARED void yd__close_on_fork_add(yd__close_on_fork *entry, int *fds, int count);
/* Call it before closing them. Accepts an entry that was never added. */
YD__SHARED void yd__close_on_fork_remove(yd__close_on_fork *entry);

#endif
