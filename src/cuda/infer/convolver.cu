/* Settles, when a card is opened, which paths its convolutions may take. */
#include "cuda/infer/conv.cuh"
#include "cuda/infer/conv_paths.cuh"

enum { YD__CONV_PATCH_BYTES = 64 << 20 };

static bool yd__conv_has_tensor_cores(const yd__cuda *cuda)
{
    return (cuda->device.precision == YD__PRECISION_FP16 && cuda->card.architecture >= 75) ||
           (cuda->device.precision == YD__PRECISION_BF16 && cuda->card.architecture >= 80);
}

static yd_status yd__conv_force(yd__cuda *cuda, const char *name, yd_error *err)
{
    int path = 0;
    while (path < YD__CONV_PATHS && strcmp(name, yd__conv_path_name(path)) != 0) path++;
    if (path == YD__CONV_PATHS)
        return YD__FAIL(err, YD_ERR_ARG,
                        "a GPU has no kernels called '%s'; choose tensor, cublas or simple", name);
    if (path == YD__CONV_TENSOR && !yd__conv_has_tensor_cores(cuda))
        return YD__FAIL(
            err, YD_ERR_ARG,
            "the tensor kernels need --precision fp16 and sm_75, or bf16 and sm_80, and this "
            "card is sm_%d; change the precision, or choose cublas",
            cuda->card.architecture);
    if (path == YD__CONV_CUBLAS) YD__TRY(yd__blas_open(cuda, err));
    cuda->convolver->usable[path] = cuda->convolver->forced = true;
    return YD_OK;
}

static void yd__conv_take_all(yd__cuda *cuda)
{
    bool *usable = cuda->convolver->usable;
    yd_error why;
    usable[YD__CONV_TENSOR] = yd__conv_has_tensor_cores(cuda);
    usable[YD__CONV_CUBLAS] = yd__blas_open(cuda, &why) == YD_OK;
    if (usable[YD__CONV_CUBLAS]) return;
    if (usable[YD__CONV_TENSOR])
        YD__INFO(cuda->settings.log, "cuBLAS is not used: %s", why.text);
    else
        YD__WARN(cuda->settings.log,
                 "cuBLAS is not used: %s; convolutions run on the simple kernels, which are many "
                 "times slower",
                 why.text);
}

yd_status yd__cuda_convolver_open(yd__cuda *cuda, yd_error *err)
{
    cuda->device.image_pitch = YD__CUDA_IMAGE_PITCH;
    cuda->convolver = YD__CUDA_NEW(yd__cuda_convolver, 1);
    if (!cuda->convolver) return YD__FAIL_MEMORY(err);
    cuda->convolver->patch_bytes = YD__CONV_PATCH_BYTES;
    cuda->convolver->usable[YD__CONV_SIMPLE] = true;
    if (cuda->settings.kernels)
        YD__TRY(yd__conv_force(cuda, cuda->settings.kernels, err));
    else
        yd__conv_take_all(cuda);
    return cuda->settings.skips_self_check ? YD_OK : yd__conv_self_check(cuda, err);
}

void yd__cuda_convolver_close(yd__cuda *cuda)
{
    if (!cuda->convolver) return;
    yd__blas_close(cuda);
    yd__cuda_delete(cuda->convolver);
    cuda->convolver = nullptr;
}
