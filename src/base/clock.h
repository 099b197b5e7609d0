/* The clock of all durations and deadlines. */
#ifndef YD__BASE_CLOCK_H
#define YD__BASE_CLOCK_H

#include "base/common.h"

/* Seconds since some fixed moment; never jumps. */
YD__SHARED double yd__seconds(void);

#endif
