/* What the backend needs of base/, whose functions are private to the header's translation unit.
 *
 * support.cu defines yd__error_set, yd__error_prefix and yd__say again, so YD__FAIL, YD__INFO and
 * YD__WARN work here as they do elsewhere. No other function of base/ may be called. */
#ifndef YD__CUDA_SUPPORT_CUH
#define YD__CUDA_SUPPORT_CUH

#include "base/error.h"
#include "base/log.h"

/* Pageable host memory, cleared. NULL when it ran out. */
YD__SHARED void *yd__cuda_new(size_t count, size_t size);
YD__SHARED void yd__cuda_delete(void *block);
#define YD__CUDA_NEW(type, count) ((type *)yd__cuda_new((size_t)(count), sizeof(type)))

/* Paces a loop that polls: it spins at first, then sleeps for longer and longer. */
struct yd__cuda_patience {
    double since;
};

YD__SHARED yd__cuda_patience yd__cuda_patience_start();
/* Returns the seconds since the start. */
YD__SHARED double yd__cuda_pause(const yd__cuda_patience *patience);

#endif
