/* Memory on the card and on the host, as the table in infer/backend.h describes it. */
#ifndef YD__CUDA_RUNTIME_MEMORY_CUH
#define YD__CUDA_RUNTIME_MEMORY_CUH

#include "cuda/runtime/device.cuh"

YD__SHARED void *yd__cuda_alloc(yd__device *device, size_t bytes);
YD__SHARED void yd__cuda_free(yd__device *device, void *memory);
YD__SHARED void *yd__cuda_alloc_host(yd__device *device, size_t bytes);
YD__SHARED void yd__cuda_free_host(yd__device *device, void *memory);
/* The same without waiting, for a card that is known to be idle. */
YD__SHARED void yd__cuda_release_host(yd__cuda *cuda, void *memory);
YD__SHARED size_t yd__cuda_free_bytes(yd__device *device);

#endif
