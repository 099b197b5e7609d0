/* The algorithms for a convolution, on batches of one image or more. The kernels that only the
 * backward pass uses are in cuda/train. */
#ifndef YD__CUDA_INFER_CONV_ALGOS_CUH
#define YD__CUDA_INFER_CONV_ALGOS_CUH

#include "cuda/infer/conv_igemm.cuh"

enum yd__conv_pass { YD__CONV_FPROP, YD__CONV_DGRAD, YD__CONV_WGRAD, YD__CONV_PASSES };
/* The first YD__CONV_ALGOS are alternatives. The depthwise one has its shapes to itself. */
enum yd__conv_algo {
    YD__CONV_TENSOR,
    YD__CONV_FMA,
    YD__CONV_CUBLAS,
    YD__CONV_SIMPLE,
    YD__CONV_DEPTHWISE
};
enum { YD__CONV_ALGOS = YD__CONV_DEPTHWISE };

static inline const char *yd__conv_algo_name(int algo)
{
    static const char *const names[] = {"tensor", "fma", "cublas", "simple", "depthwise"};
    return names[algo];
}

/* Each pass has this many shapes of tile on tensor cores. */
enum { YD__CONV_TILES = 4 };

struct yd__conv_choice {
    yd__conv_algo algo;
    int tile; /* of the tensor and fma algorithms */
};

static inline bool yd__conv_has_tiles(yd__conv_algo algo)
{
    return algo == YD__CONV_TENSOR || algo == YD__CONV_FMA;
}

/* What else runs on tensor cores. The start-up check can reject each alone. */
enum yd__fast_path {
    YD__FAST_DGRAD, /* with BN's sums and the weight gradient's splits */
    YD__FAST_POINTWISE,
    YD__FAST_STEM,
    YD__FAST_ATTENTION,
    YD__FAST_PATHS
};

struct yd__conv_algos {
    bool rejected[YD__FAST_PATHS];
    bool usable[YD__CONV_ALGOS];
    bool forced;
    bool cublas_refused; /* a product, with the error that is the device's failure */
    struct yd__blas *blas;
    size_t patch_bytes; /* about the most that cuBLAS's algorithm unfolds at once */
};

/* The floats of one split's partial weight gradient. It is laid out as the forward weights are, and
 * the bias gradient follows. */
static inline size_t yd__conv_partials_pitch(const yd__cuda *cuda, const yd__conv &conv)
{
    const yd__conv_layout layout = yd__conv_layout_of(cuda, conv);
    return YD__ROUND_UP((size_t)conv.out_channels * (layout.taps * layout.depth + 1), 64);
}

/* conv_tensor.cu */
struct yd__conv_tile_shape {
    int rows, columns;
};

YD__SHARED int yd__tensor_igemm_tile(const yd__cuda *cuda, const yd__view &target);
YD__SHARED yd__conv_tile_shape yd__tensor_igemm_shape(int tile);
YD__SHARED void yd__tensor_fprop(yd__cuda *cuda, const yd__conv_op *op, int tile);

/* conv_fma.cu: has the same tiles. */
YD__SHARED void yd__fma_fprop(yd__cuda *cuda, const yd__conv_op *op, int tile);

/* conv_cublas.cu: needs an aligned y. */
YD__SHARED yd_status yd__blas_open(yd__cuda *cuda, yd_error *err);
YD__SHARED void yd__blas_close(yd__cuda *cuda);
YD__SHARED size_t yd__blas_workspace(const yd__cuda *cuda, const yd__conv_op *op, bool backward);
YD__SHARED void yd__blas_fprop(yd__cuda *cuda, const yd__conv_op *op);
YD__SHARED void yd__blas_dgrad(yd__cuda *cuda, const yd__conv_op *op);

/* conv_depthwise.cu */
YD__SHARED void yd__depthwise_fprop(yd__cuda *cuda, const yd__conv_op *op);
YD__SHARED void yd__depthwise_dgrad(yd__cuda *cuda, const yd__conv_op *op);

/* conv_simple.cu */
YD__SHARED void yd__simple_fprop(yd__cuda *cuda, const yd__conv_op *op);
YD__SHARED void yd__simple_dgrad(yd__cuda *cuda, const yd__conv_op *op);

/* The launch of a kernel that strides over `items`. */
enum { YD__CONV_THREADS = 256 };

static inline dim3 yd__conv_grid(const yd__cuda *cuda, size_t items)
{
    const size_t most = 32 * (size_t)cuda->gpu.multiprocessors;
    return dim3((unsigned)YD__MIN(YD__CEIL_DIV(items, YD__CONV_THREADS), most));
}

YD__ON_DEVICE int yd__conv_first_item()
{
    return (int)(blockIdx.x * blockDim.x + threadIdx.x);
}

YD__ON_DEVICE int yd__conv_item_stride()
{
    return (int)(gridDim.x * blockDim.x);
}

#endif
