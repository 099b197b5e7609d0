/* Sums over the ranks, through NCCL or through the host. Failures stick to the device. */
#ifndef YD__CUDA_COMM_COLLECTIVES_CUH
#define YD__CUDA_COMM_COLLECTIVES_CUH

#include "cuda/runtime/device.cuh"

/* All ranks call it together. It verifies one sum. A lone rank needs nothing, not even NCCL. */
YD__SHARED void yd__cuda_collectives_open(yd__cuda *cuda, const cudaUUID_t *card);

YD__SHARED void yd__cuda_all_reduce(yd__device *device, void *data, size_t count,
                                    yd__reduce_type type);
YD__SHARED void yd__cuda_all_reduce_async(yd__device *device, void *data, size_t count,
                                          yd__reduce_type type);

#endif
