/* Chooses an algorithm for each pass of a convolution: by shape and GPU, never by timing. */
#ifndef YD__CUDA_INFER_CONV_CUH
#define YD__CUDA_INFER_CONV_CUH

#include "cuda/infer/conv_algos.cuh"

/* One of the three passes. */
struct yd__conv_runner {
    yd__conv_pass pass;
    int (*choose_tile)(const yd__cuda *cuda, const yd__conv_op *op);
    yd__conv_tile_shape (*tile_shape)(int tile);
    void (*run)(yd__cuda *cuda, const yd__conv_op *op, yd__conv_choice choice);
};

YD__SHARED yd__conv_runner yd__conv_fprop();

YD__SHARED yd__conv_choice yd__conv_choose(const yd__cuda *cuda, const yd__conv_op *op,
                                           const yd__conv_runner &runner);
/* Runs the pass as chosen, or fails the device if the batch is too large. */
YD__SHARED void yd__conv_queue(yd__cuda *cuda, const yd__conv_op *op,
                               const yd__conv_runner &runner);
YD__SHARED bool yd__conv_fits_int_indices(const yd__conv_op *op);

static inline bool yd__conv_may_take(const yd__cuda *cuda, const yd__conv_op *op,
                                     yd__conv_algo algo)
{
    if (algo == YD__CONV_DEPTHWISE) return yd__conv_is_depthwise(op->conv);
    return cuda->algos->usable[algo] && !yd__conv_is_depthwise(op->conv);
}

/* The fastest algorithm that passed the start-up check: "tensor", "fma", "cublas" or "simple". */
YD__SHARED const char *yd__conv_best_algo_name(const yd__cuda *cuda);

#endif
