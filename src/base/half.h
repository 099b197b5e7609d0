/* IEEE half precision. Rounding is to nearest, ties to even; too large a value becomes infinite. */
#ifndef YD__BASE_HALF_H
#define YD__BASE_HALF_H

#include "base/common.h"

/* `halves` is two bytes per value, at any alignment. */
YD__SHARED void yd__halves_from_floats(void *halves, const float *floats, size_t count);
YD__SHARED void yd__halves_to_floats(float *floats, const void *halves, size_t count);

/* Replaces each value by the nearest that half precision holds. */
YD__SHARED void yd__round_through_half(float *values, size_t count);

#endif
