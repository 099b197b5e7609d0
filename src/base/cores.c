#include "base/cores.h"

#include "base/cgroup.h"
#include "base/random.h"
#include "base/system.h"

yd__cores yd__allowed_cores(void)
{
    yd__affinity affinity;
    const int count = yd__system_cores(&affinity);
    const yd__cores cores = {YD__MAX(count, 1), yd__hash(0, &affinity, sizeof affinity),
                             yd__cgroup_cores("")};
    return cores;
}
