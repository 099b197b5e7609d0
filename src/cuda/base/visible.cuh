/* The GPUs that this process can see. */
#ifndef YD__CUDA_BASE_VISIBLE_CUH
#define YD__CUDA_BASE_VISIBLE_CUH

#include "cuda/base/support.cuh"

#include <cuda_runtime.h>

/* Makes that GPU the thread's current one, or says why it cannot be used. */
YD__SHARED yd_status yd__visible_select(int index, yd_error *err);

#endif
