/* All-reduce over the ranks, through NCCL or through the host. Failures stick to the device. */
#ifndef YD__CUDA_TRAIN_COLLECTIVES_CUH
#define YD__CUDA_TRAIN_COLLECTIVES_CUH

#include "cuda/train/ops.cuh"

/* All ranks call it together. A lone rank needs nothing, not even NCCL. */
YD__SHARED void yd__cuda_collectives_open(yd__cuda *cuda);

#endif
