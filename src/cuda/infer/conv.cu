#include "cuda/infer/conv.cuh"

#include "cuda/infer/conv_reduce.cuh"

#include <algorithm>

/* From here on a 1x1 convolution is bound by arithmetic, where cuBLAS has instructions (such as
 * sm_90's wgmma) that our kernels do not use. */
enum { YD__CONV_CUBLAS_CHANNELS = 256 };

const char *yd__conv_best_algo_name(const yd__cuda *cuda)
{
    int algo = 0;
    while (algo < YD__CONV_SIMPLE && !cuda->algos->usable[algo]) algo++;
    return yd__conv_algo_name(algo);
}

static bool yd__conv_fits_tiles(const yd__cuda *cuda, const yd__conv_op *op, yd__conv_pass pass)
{
    if (pass == YD__CONV_DGRAD) return yd__conv_is_aligned(cuda, op->x);
    return yd__conv_reads_packs(cuda, yd__conv_forward_igemm(cuda, op)) &&
           (pass != YD__CONV_FPROP || yd__conv_residual_is_aligned(cuda, op->residual));
}

/* A large, plain matrix product, with nothing that our kernels would fuse into it. */
static bool yd__conv_suits_cublas(const yd__conv_op *op, yd__conv_pass pass)
{
    const yd__conv &conv = op->conv;
    return conv.kernel == 1 && conv.stride == 1 && conv.padding == 0 &&
           YD__MIN(conv.in_channels, conv.out_channels) >= YD__CONV_CUBLAS_CHANNELS &&
           conv.in_channels % 8 == 0 && conv.out_channels % 8 == 0 &&
           (pass == YD__CONV_DGRAD ? !op->bn_ranges : pass == YD__CONV_WGRAD && !op->bias_gradient);
}

static yd__conv_algo yd__conv_choose_algo(const yd__cuda *cuda, const yd__conv_op *op,
                                          yd__conv_pass pass)
{
    const bool *usable = cuda->algos->usable;
    if (yd__conv_is_depthwise(op->conv)) return YD__CONV_DEPTHWISE;
    if (!yd__conv_is_aligned(cuda, op->y)) return YD__CONV_SIMPLE;
    /* In training cuBLAS takes a whole batch at once, and there is no epilogue to fuse. */
    if (usable[YD__CONV_FMA] && pass == YD__CONV_FPROP && yd__conv_fits_tiles(cuda, op, pass) &&
        !(usable[YD__CONV_CUBLAS] && (op->stats || op->accumulator)))
        return YD__CONV_FMA;
    if (usable[YD__CONV_TENSOR] && yd__conv_fits_tiles(cuda, op, pass) &&
        !(usable[YD__CONV_CUBLAS] && yd__conv_suits_cublas(op, pass)))
        return YD__CONV_TENSOR;
    return usable[YD__CONV_CUBLAS] ? YD__CONV_CUBLAS : YD__CONV_SIMPLE;
}

static int yd__fprop_tile(const yd__cuda *cuda, const yd__conv_op *op)
{
    return yd__tensor_igemm_tile(cuda, op->y);
}

static void yd__fprop_run(yd__cuda *cuda, const yd__conv_op *op, yd__conv_choice choice)
{
    if (choice.algo == YD__CONV_TENSOR) {
        yd__tensor_fprop(cuda, op, choice.tile);
    } else if (choice.algo == YD__CONV_DEPTHWISE) {
        yd__depthwise_fprop(cuda, op);
    } else {
        if (choice.algo == YD__CONV_FMA)
            yd__fma_fprop(cuda, op, choice.tile);
        else
            (choice.algo == YD__CONV_CUBLAS ? yd__blas_fprop : yd__simple_fprop)(cuda, op);
        yd__conv_sum_channels(cuda, op->y, yd__conv_begin_stats(cuda, op));
    }
    yd__conv_finish_stats(cuda, op);
}

yd__conv_runner yd__conv_fprop()
{
    return {YD__CONV_FPROP, yd__fprop_tile, yd__tensor_igemm_shape, yd__fprop_run};
}

yd__conv_choice yd__conv_choose(const yd__cuda *cuda, const yd__conv_op *op,
                                const yd__conv_runner &runner)
{
    const yd__conv_algo algo = yd__conv_choose_algo(cuda, op, runner.pass);
    return {algo, yd__conv_has_tiles(algo) ? runner.choose_tile(cuda, op) : 0};
}

bool yd__conv_fits_int_indices(const yd__conv_op *op)
{
    return yd__view_pixels(&op->x) <= YD__CONV_MOST_PIXELS &&
           yd__view_pixels(&op->y) <= YD__CONV_MOST_PIXELS;
}

/* Alignment is not known yet, so it covers every algorithm that is usable. */
size_t yd__cuda_conv_workspace(yd__device *device, const yd__conv_op *op)
{
    const yd__cuda *cuda = yd__cuda_of(device);
    if (!yd__conv_fits_int_indices(op)) return 0; /* the passes refuse it */
    const bool unfolds = yd__conv_may_take(cuda, op, YD__CONV_CUBLAS);
    return std::max(yd__accumulator_bytes(op->y.c),
                    unfolds ? yd__blas_workspace(cuda, op, false) : 0);
}

void yd__conv_queue(yd__cuda *cuda, const yd__conv_op *op, const yd__conv_runner &runner)
{
    if (!yd__conv_fits_int_indices(op))
        yd__cuda_fail(
            cuda, YD_ERR_ARG,
            "%d images of %dx%d are too many pixels for one GPU; lower --batch-size or --imgsz",
            op->x.n, op->x.w, op->x.h);
    else if (op->x.n > 0)
        runner.run(cuda, op, yd__conv_choose(cuda, op, runner));
}

void yd__cuda_conv_forward(yd__device *device, const yd__conv_op *op)
{
    yd__conv_queue(yd__cuda_of(device), op, yd__conv_fprop());
    if (op->x.n == 0 && op->stats) yd__cuda_zero(device, op->stats, 2 * sizeof(double) * op->y.c);
}
