/* Memory on the GPU and on the host, as the table in infer/backend.h describes it. */
#ifndef YD__CUDA_RUNTIME_MEMORY_CUH
#define YD__CUDA_RUNTIME_MEMORY_CUH

#include "cuda/runtime/device.cuh"

/* As free_host, but without waiting, for a GPU that is known to be idle. */
YD__SHARED void yd__cuda_release_host(yd__cuda *cuda, void *memory);

#endif
