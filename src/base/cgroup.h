/* The limits that containers, Slurm and systemd set through cgroups, version 1 or 2. Each is the
 * tightest from this process's own cgroup upward. `root` goes before /proc and /sys: "" but in
 * tests. */
#ifndef YD__BASE_CGROUP_H
#define YD__BASE_CGROUP_H

#include "base/common.h"

/* The CPU quota in cores, rounded up; INT_MAX without one. */
YD__SHARED int yd__cgroup_cores(const char *root);
/* The memory limit, less what is in use and cannot be reclaimed; huge without one. */
YD__SHARED int64_t yd__cgroup_free_bytes(const char *root);

#endif
