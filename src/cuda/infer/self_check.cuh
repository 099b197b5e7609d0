/* The start-up check: runs every fast kernel that this GPU and precision can pick, and compares it
 * with the simple algorithm.
 *
 * All inputs are -1, 0 or 1. Every sum is then a small integer, exact in any order and in any of
 * the element types, so results must be equal and there is no tolerance to argue about. */
#ifndef YD__CUDA_INFER_SELF_CHECK_CUH
#define YD__CUDA_INFER_SELF_CHECK_CUH

#include "cuda/infer/conv.cuh"

/* Checks one pass, and makes the algorithms that fail unusable. That also loads their kernels,
 * before NCCL runs beside them. */
YD__SHARED void yd__conv_self_check(yd__cuda *cuda, const yd__conv_runner &runner,
                                    size_t (*workspace)(yd__device *device, const yd__conv_op *op));

#endif
