/* The three ways to run a convolution, and the kernels that finish their work. */
#ifndef YD__CUDA_INFER_CONV_PATHS_CUH
#define YD__CUDA_INFER_CONV_PATHS_CUH

#include "cuda/infer/conv_sweep.cuh"

enum yd__conv_pass { YD__CONV_FORWARD, YD__CONV_DATA, YD__CONV_WEIGHTS, YD__CONV_PASSES };
enum yd__conv_path { YD__CONV_TENSOR, YD__CONV_CUBLAS, YD__CONV_SIMPLE, YD__CONV_PATHS };

static inline const char *yd__conv_path_name(int path)
{
    return path == YD__CONV_TENSOR ? "tensor" : path == YD__CONV_CUBLAS ? "cublas" : "simple";
}

/* Each pass has this many shapes of tile on tensor cores. */
enum { YD__CONV_TILES = 4 };

struct yd__conv_route {
    yd__conv_path path;
    int tile; /* on tensor cores */
};

struct yd__cuda_convolver {
    bool usable[YD__CONV_PATHS];
    bool forced;
    bool cublas_refused; /* a product, with the error that is the device's failure */
    struct yd__blas *blas;
    size_t patch_bytes; /* about the most that cuBLAS's path unfolds at once */
};

/* conv.cu */
YD__SHARED yd__conv_route yd__conv_choose(const yd__cuda *cuda, const yd__conv_op *op,
                                          yd__conv_pass pass);
YD__SHARED void yd__conv_run(yd__cuda *cuda, const yd__conv_op *op, yd__conv_pass pass,
                             yd__conv_route route);

/* self_check.cu: makes the paths that fail unusable. */
YD__SHARED yd_status yd__conv_self_check(yd__cuda *cuda, yd_error *err);

/* The paths take batches of one image or more. Those that compute a weight gradient leave `splits`
 * rows of partial sums at the start of the workspace, and return that number. A row is laid out as
 * the forward weights are, and the bias gradient follows where the path computes it. */
static inline size_t yd__conv_partials_pitch(const yd__cuda *cuda, const yd__conv &conv)
{
    const yd__conv_layout layout = yd__conv_layout_of(cuda, conv);
    return YD__ROUND_UP((size_t)conv.out_channels * (layout.taps * layout.depth + 1), 64);
}

/* conv_tensor.cu and conv_tensor_weights.cu */
struct yd__conv_tile_shape {
    int rows, columns;
};

YD__SHARED int yd__tensor_sweep_tile(const yd__cuda *cuda, const yd__view &target);
YD__SHARED yd__conv_tile_shape yd__tensor_sweep_shape(int tile);
YD__SHARED size_t yd__tensor_forward_workspace(const yd__conv_op *op);
YD__SHARED void yd__tensor_forward(yd__cuda *cuda, const yd__conv_op *op, int tile);
YD__SHARED void yd__tensor_backward_data(yd__cuda *cuda, const yd__conv_op *op, int tile);

YD__SHARED int yd__tensor_weights_tile(const yd__cuda *cuda, const yd__conv &conv);
YD__SHARED yd__conv_tile_shape yd__tensor_weights_shape(int tile);
YD__SHARED size_t yd__tensor_weights_workspace(const yd__cuda *cuda, const yd__conv_op *op);
YD__SHARED int yd__tensor_backward_weights(yd__cuda *cuda, const yd__conv_op *op, int tile);

/* blas.cu: needs no groups, and an aligned y. */
YD__SHARED yd_status yd__blas_open(yd__cuda *cuda, yd_error *err);
YD__SHARED void yd__blas_close(yd__cuda *cuda);
YD__SHARED size_t yd__blas_workspace(const yd__cuda *cuda, const yd__conv_op *op, bool backward);
YD__SHARED void yd__blas_forward(yd__cuda *cuda, const yd__conv_op *op);
YD__SHARED void yd__blas_backward_data(yd__cuda *cuda, const yd__conv_op *op);
YD__SHARED int yd__blas_backward_weights(yd__cuda *cuda, const yd__conv_op *op);

/* conv_simple.cu */
YD__SHARED size_t yd__simple_weights_workspace(const yd__cuda *cuda, const yd__conv_op *op);
YD__SHARED void yd__simple_forward(yd__cuda *cuda, const yd__conv_op *op);
YD__SHARED void yd__simple_backward_data(yd__cuda *cuda, const yd__conv_op *op);
YD__SHARED int yd__simple_backward_weights(yd__cuda *cuda, const yd__conv_op *op);

/* conv_sums.cu */
YD__SHARED size_t yd__conv_channel_sums_workspace(const yd__cuda *cuda, const yd__view &y);
/* Sums y's channels, for the paths that do not on their way: into op->stats or op->bias_gradient.
 */
YD__SHARED void yd__conv_sum_channels(yd__cuda *cuda, const yd__conv_op *op, yd__conv_pass pass);
/* Writes op->stats from rows of partial sums in the workspace. */
YD__SHARED size_t yd__conv_total_sums_workspace(const yd__view &y, int rows);
YD__SHARED void yd__conv_total_sums(yd__cuda *cuda, const yd__conv_op *op, int rows);
/* Adds the workspace's rows to op->weight_gradient, and to `bias_gradient` unless that is NULL. */
YD__SHARED void yd__conv_total_gradients(yd__cuda *cuda, const yd__conv_op *op, int splits,
                                         float *bias_gradient);

/* The launch of a kernel that strides over `items`. */
enum { YD__CONV_THREADS = 256 };

static inline dim3 yd__conv_grid(const yd__cuda *cuda, size_t items)
{
    const size_t most = 32 * (size_t)cuda->card.multiprocessors;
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
