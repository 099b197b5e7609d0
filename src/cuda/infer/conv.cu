/* Chooses a path for each pass of a convolution: by shape and card, never by timing. */
#include "cuda/infer/conv.cuh"

#include "cuda/infer/conv_paths.cuh"
#include "cuda/infer/ops.cuh"

/* From here on a 1x1 convolution is bound by arithmetic, where cuBLAS has instructions (such as
 * sm_90's wgmma) that our kernels do not use. */
enum { YD__CONV_CUBLAS_CHANNELS = 256 };

const char *yd__cuda_convolver_name(const yd__cuda *cuda)
{
    int path = 0;
    while (path < YD__CONV_SIMPLE && !cuda->convolver->usable[path]) path++;
    return yd__conv_path_name(path);
}

static bool yd__conv_fits_tensor_cores(const yd__cuda *cuda, const yd__conv_op *op,
                                       yd__conv_pass pass)
{
    if (pass == YD__CONV_DATA) return yd__conv_is_aligned(cuda, op->x);
    return yd__conv_reads_packs(cuda, yd__conv_forward_sweep(cuda, op)) &&
           (pass != YD__CONV_FORWARD || yd__conv_residual_is_aligned(cuda, op->residual));
}

/* A large, plain matrix product, with nothing that our kernels would fuse into it. */
static bool yd__conv_suits_cublas(const yd__conv_op *op, yd__conv_pass pass)
{
    const yd__conv &conv = op->conv;
    return conv.kernel == 1 && conv.stride == 1 && conv.padding == 0 &&
           YD__MIN(conv.in_channels, conv.out_channels) >= YD__CONV_CUBLAS_CHANNELS &&
           conv.in_channels % 8 == 0 && conv.out_channels % 8 == 0 &&
           (pass == YD__CONV_DATA || (pass == YD__CONV_WEIGHTS && !op->bias_gradient));
}

yd__conv_route yd__conv_choose(const yd__cuda *cuda, const yd__conv_op *op, yd__conv_pass pass)
{
    const bool *usable = cuda->convolver->usable;
    if (op->conv.groups > 1 || !yd__conv_is_aligned(cuda, op->y)) return {YD__CONV_SIMPLE, 0};
    if (usable[YD__CONV_TENSOR] && yd__conv_fits_tensor_cores(cuda, op, pass) &&
        !(usable[YD__CONV_CUBLAS] && yd__conv_suits_cublas(op, pass)))
        return {YD__CONV_TENSOR,
                pass == YD__CONV_WEIGHTS
                    ? yd__tensor_weights_tile(cuda, op->conv)
                    : yd__tensor_sweep_tile(cuda, pass == YD__CONV_FORWARD ? op->y : op->x)};
    return {usable[YD__CONV_CUBLAS] ? YD__CONV_CUBLAS : YD__CONV_SIMPLE, 0};
}

static void yd__conv_run_forward(yd__cuda *cuda, const yd__conv_op *op, yd__conv_route route)
{
    if (route.path == YD__CONV_TENSOR) return yd__tensor_forward(cuda, op, route.tile);
    (route.path == YD__CONV_CUBLAS ? yd__blas_forward : yd__simple_forward)(cuda, op);
    if (op->stats) yd__conv_sum_channels(cuda, op, YD__CONV_FORWARD);
}

static void yd__conv_run_data(yd__cuda *cuda, const yd__conv_op *op, yd__conv_route route)
{
    if (route.path == YD__CONV_TENSOR) return yd__tensor_backward_data(cuda, op, route.tile);
    (route.path == YD__CONV_CUBLAS ? yd__blas_backward_data : yd__simple_backward_data)(cuda, op);
}

static void yd__conv_run_weights(yd__cuda *cuda, const yd__conv_op *op, yd__conv_route route)
{
    if (route.path == YD__CONV_TENSOR)
        return yd__conv_total_gradients(cuda, op, yd__tensor_backward_weights(cuda, op, route.tile),
                                        op->bias_gradient);
    const int splits = (route.path == YD__CONV_CUBLAS ? yd__blas_backward_weights
                                                      : yd__simple_backward_weights)(cuda, op);
    yd__conv_total_gradients(cuda, op, splits, nullptr);
    if (op->bias_gradient) yd__conv_sum_channels(cuda, op, YD__CONV_WEIGHTS);
}

void yd__conv_run(yd__cuda *cuda, const yd__conv_op *op, yd__conv_pass pass, yd__conv_route route)
{
    switch (pass) {
    case YD__CONV_FORWARD: yd__conv_run_forward(cuda, op, route); break;
    case YD__CONV_DATA: yd__conv_run_data(cuda, op, route); break;
    default: yd__conv_run_weights(cuda, op, route); break;
    }
}

static bool yd__conv_is_countable(const yd__conv_op *op)
{
    return yd__view_pixels(&op->x) <= YD__CONV_MOST_PIXELS &&
           yd__view_pixels(&op->y) <= YD__CONV_MOST_PIXELS;
}

/* Alignment is not known yet, so it covers every path that is usable. */
static size_t yd__conv_workspace(yd__device *device, const yd__conv_op *op, bool backward)
{
    const yd__cuda *cuda = yd__cuda_of(device);
    if (!yd__conv_is_countable(op)) return 0; /* the passes refuse it */
    const bool tensor = cuda->convolver->usable[YD__CONV_TENSOR] && op->conv.groups == 1;
    const bool cublas = cuda->convolver->usable[YD__CONV_CUBLAS] && op->conv.groups == 1;
    const size_t needs[] = {
        yd__cuda_bn_workspace(cuda, &op->y),
        yd__conv_channel_sums_workspace(cuda, op->y),
        backward ? yd__simple_weights_workspace(cuda, op) : 0,
        cublas ? yd__blas_workspace(cuda, op, backward) : 0,
        tensor ? yd__tensor_forward_workspace(op) : 0,
        tensor && backward ? yd__tensor_weights_workspace(cuda, op) : 0,
    };
    size_t most = 0;
    for (size_t bytes : needs) most = YD__MAX(most, bytes);
    return most;
}

size_t yd__cuda_conv_workspace(yd__device *device, const yd__conv_op *op)
{
    return yd__conv_workspace(device, op, false);
}

size_t yd__cuda_conv_backward_workspace(yd__device *device, const yd__conv_op *op)
{
    return yd__conv_workspace(device, op, true);
}

static void yd__conv_queue(yd__device *device, const yd__conv_op *op, yd__conv_pass pass)
{
    yd__cuda *cuda = yd__cuda_of(device);
    if (!yd__conv_is_countable(op))
        yd__cuda_fail(
            cuda, YD_ERR_ARG,
            "%d images of %dx%d are too many pixels for one GPU; lower --batch-size or --imgsz",
            op->x.n, op->x.w, op->x.h);
    else if (op->x.n > 0)
        yd__conv_run(cuda, op, pass, yd__conv_choose(cuda, op, pass));
    else if (pass == YD__CONV_FORWARD && op->stats)
        yd__conv_total_sums(cuda, op, 0);
}

void yd__cuda_conv_forward(yd__device *device, const yd__conv_op *op)
{
    yd__conv_queue(device, op, YD__CONV_FORWARD);
}

void yd__cuda_conv_backward_data(yd__device *device, const yd__conv_op *op)
{
    yd__conv_queue(device, op, YD__CONV_DATA);
}

void yd__cuda_conv_backward_weights(yd__device *device, const yd__conv_op *op)
{
    yd__conv_queue(device, op, YD__CONV_WEIGHTS);
}
