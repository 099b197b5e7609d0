/* Finds a GPU, or says why it cannot be used. */
#ifndef YD__CUDA_RUNTIME_GPU_CUH
#define YD__CUDA_RUNTIME_GPU_CUH

#include "cuda/runtime/device.cuh"

/* Makes the GPU this thread's current one, and replaces AUTO by its choice. */
YD__SHARED yd_status yd__gpu_select(int index, yd__precision *precision, yd__gpu *gpu,
                                    cudaDeviceProp *properties, yd_error *err);

#endif
