#include "base/clock.h"

#include <time.h>

double yd__seconds(void)
{
    struct timespec now = YD__ZERO;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
