/* A convolution's two gradients. */
#ifndef YD__CUDA_TRAIN_CONV_BACKWARD_CUH
#define YD__CUDA_TRAIN_CONV_BACKWARD_CUH

#include "cuda/infer/conv.cuh"

YD__SHARED yd__conv_runner yd__conv_dgrad();
YD__SHARED yd__conv_runner yd__conv_wgrad();

#endif
