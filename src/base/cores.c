#include "base/cores.h"

#include "base/random.h"
#include "base/text.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A container's limit, from "QUOTA PERIOD" or "max PERIOD". */
static int yd__cores_quota(void)
{
    char text[64] = YD__ZERO;
    int file = open("/sys/fs/cgroup/cpu.max", O_RDONLY | O_CLOEXEC);
    if (file < 0) return INT_MAX;
    ssize_t size = read(file, text, sizeof text - 1);
    close(file);
    const char *blank = size > 0 ? strchr(text, ' ') : NULL;
    int64_t quota = 0, period = 0;
    if (!blank || !yd__parse_int(text, (size_t)(blank - text), &quota) ||
        !yd__parse_int(blank + 1, strcspn(blank + 1, "\n"), &period) || period <= 0)
        return INT_MAX;
    return (int)YD__MIN(YD__CEIL_DIV(quota, period), INT_MAX);
}

yd__cores yd__allowed_cores(void)
{
    /* sched_getaffinity itself would need _GNU_SOURCE in the host's translation unit. */
    unsigned long mask[128] = YD__ZERO;
    yd__cores cores = {0, 0, YD__MAX(yd__cores_quota(), 1)};
    if (syscall(SYS_sched_getaffinity, 0, sizeof mask, mask) > 0)
        for (int i = 0; i < YD__COUNT(mask); i++) cores.in_mask += __builtin_popcountl(mask[i]);
    if (cores.in_mask == 0) cores.in_mask = (int)YD__MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
    cores.mask_hash = yd__hash(0, mask, sizeof mask);
    return cores;
}
