/* How a public function reports a failure. */
#ifndef YD__BASE_API_STATUS_H
#define YD__BASE_API_STATUS_H

#include "base/api.h"
#include "base/error.h"

/* The public form of a private status. `why` is read only after a failure. */
YD__SHARED yd_status yd__api_report(yd_status status, const yd_error *why, yd_error *error);
YD__SHARED yd_status yd__api_fail(yd_error *error, yd_status status, const char *format, ...)
    YD__PRINTF(3);

/* These two check an argument, in a public function whose yd_error is called `error`. */
#define YD__API_NEED(pointer)                                                                      \
    do {                                                                                           \
        if (!(pointer))                                                                            \
            return yd__api_fail(error, YD_ERR_ARG, "%s: %s is NULL", __func__, #pointer);          \
    } while (0)

#define YD__API_RANGE(value, low, high)                                                            \
    do {                                                                                           \
        if ((int)(value) < (int)(low) || (int)(value) > (int)(high))                               \
            return yd__api_fail(error, YD_ERR_ARG, "%s: %s must be from %d to %d, not %d",         \
                                __func__, #value, (int)(low), (int)(high), (int)(value));          \
    } while (0)

#define YD__API_FAIL_MEMORY(error) yd__api_fail(error, YD_ERR_MEMORY, "out of memory")

#endif
