/* What the backend needs of base/, whose functions are private to the header's translation unit.
 *
 * support.cu defines yd__error_set and yd__log_printf again, so YD__FAIL, YD__INFO and YD__WARN
 * work here as they do elsewhere. No other function of base/ may be called. */
#ifndef YD__CUDA_BASE_SUPPORT_CUH
#define YD__CUDA_BASE_SUPPORT_CUH

#include "base/error.h"
#include "base/log.h"

/* Pageable host memory, cleared. NULL when it ran out. */
YD__SHARED void *yd__cuda_new(size_t count, size_t size);
YD__SHARED void yd__cuda_delete(void *block);
#define YD__CUDA_NEW(type, count) ((type *)yd__cuda_new((size_t)(count), sizeof(type)))

/* Seconds since some fixed moment; never jumps. */
YD__SHARED double yd__cuda_seconds();
YD__SHARED void yd__cuda_sleep(double seconds);
/* Paces a loop that began to poll at `start`: it spins at first, and then leaves the core to the
 * loader's threads. */
YD__SHARED void yd__cuda_pause(double start);

#endif
