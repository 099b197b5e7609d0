#include "base/cores.h"

#include "base/cgroup.h"
#include "base/random.h"

#include <sys/syscall.h>
#include <unistd.h>

yd__cores yd__allowed_cores(void)
{
    /* sched_getaffinity itself would need _GNU_SOURCE in the host's translation unit. */
    unsigned long mask[128] = YD__ZERO;
    yd__cores cores = {0, 0, yd__cgroup_cores("")};
    if (syscall(SYS_sched_getaffinity, 0, sizeof mask, mask) > 0)
        for (int i = 0; i < YD__COUNT(mask); i++) cores.in_mask += __builtin_popcountl(mask[i]);
    if (cores.in_mask == 0) cores.in_mask = (int)YD__MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
    cores.mask_hash = yd__hash(0, mask, sizeof mask);
    return cores;
}
