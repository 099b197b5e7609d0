/* Folds BN's running statistics into a convolution's epilogue. */
#include "cuda/runtime/element.cuh"

enum { YD__FOLD_THREADS = 256 };

static __global__ void yd__bn_fold_kernel(yd__bn_fold_op op)
{
    const int c = (int)(blockIdx.x * blockDim.x + threadIdx.x);
    if (c < op.channels) yd__bn_fold_channel(&op, c);
}

void yd__cuda_bn_fold(yd__device *device, const yd__bn_fold_op *op)
{
    yd__cuda_launch(yd__cuda_of(device), "bn_fold", yd__bn_fold_kernel,
                    dim3(YD__CEIL_DIV(op->channels, YD__FOLD_THREADS)), YD__FOLD_THREADS, 0, *op);
}
