#include "cuda/infer/driver.cuh"
#include "cuda/infer/self_check.cuh"
#include "cuda/runtime/gpu.cuh"
#include "cuda/runtime/streams.cuh"

#include <stdio.h>

static constexpr yd__infer_ops yd__cuda_infer_ops = {
    YD__INFER_OPS(YD__CUDA_OP_ENTRY, YD__CUDA_QUERY_ENTRY)};

void yd__cuda_close(yd__device *device)
{
    yd__cuda *cuda = yd__cuda_of(device);
    bool is_idle = yd__cuda_drain(cuda);
    if (cuda->hooks) {
        is_idle = cuda->hooks->disconnect(cuda) && is_idle;
        cuda->hooks->release(cuda, is_idle);
    }
    if (is_idle && cuda->algos) yd__blas_close(cuda);
    yd__cuda_streams_close(cuda);
    yd__cuda_delete(cuda->algos);
    yd__cuda_delete(cuda);
}

enum { YD__CONV_PATCH_BYTES = 64 << 20 };

static bool yd__conv_has_tensor_cores(const yd__cuda *cuda)
{
    return (cuda->device.precision == YD__PRECISION_FP16 && cuda->gpu.architecture >= 75) ||
           (cuda->device.precision == YD__PRECISION_BF16 && cuda->gpu.architecture >= 80);
}

static yd_status yd__conv_force(yd__cuda *cuda, const char *name, yd_error *err)
{
    int algo = 0;
    while (algo < YD__CONV_ALGOS && strcmp(name, yd__conv_algo_name(algo)) != 0) algo++;
    if (algo == YD__CONV_ALGOS)
        return YD__FAIL(err, YD_ERR_ARG,
                        "a GPU has no kernels called '%s'; choose tensor, fma, cublas or simple",
                        name);
    if (algo == YD__CONV_TENSOR && !yd__conv_has_tensor_cores(cuda))
        return YD__FAIL(
            err, YD_ERR_ARG,
            "the tensor kernels need --precision fp16 and sm_75, or bf16 and sm_80, and this "
            "GPU is sm_%d; change the precision, or choose cublas",
            cuda->gpu.architecture);
    if (algo == YD__CONV_FMA && cuda->device.precision != YD__PRECISION_FP32)
        return YD__FAIL(err, YD_ERR_ARG, "the fma kernels need --precision fp32");
    if (algo == YD__CONV_CUBLAS) YD__TRY(yd__blas_open(cuda, err));
    cuda->algos->usable[algo] = cuda->algos->forced = true;
    return YD_OK;
}

static void yd__conv_take_all(yd__cuda *cuda)
{
    bool *usable = cuda->algos->usable;
    yd_error why;
    usable[YD__CONV_TENSOR] = yd__conv_has_tensor_cores(cuda);
    usable[YD__CONV_FMA] = cuda->device.precision == YD__PRECISION_FP32;
    usable[YD__CONV_CUBLAS] = yd__blas_open(cuda, &why) == YD_OK;
    if (usable[YD__CONV_CUBLAS]) return;
    if (usable[YD__CONV_TENSOR] || (usable[YD__CONV_FMA] && !cuda->settings.trains))
        YD__INFO(cuda->settings.log, "cuBLAS is not used: %s", why.text);
    else
        YD__WARN(cuda->settings.log,
                 "cuBLAS is not used: %s; %s run on the simple kernels, which are many "
                 "times slower",
                 why.text, usable[YD__CONV_FMA] ? "gradients" : "convolutions");
}

static yd_status yd__conv_choose_algos(yd__cuda *cuda, yd_error *err)
{
    cuda->device.image_pitch = YD__CUDA_IMAGE_PITCH;
    cuda->algos = YD__CUDA_NEW(yd__conv_algos, 1);
    if (!cuda->algos) return YD__FAIL_MEMORY(err);
    cuda->algos->patch_bytes = YD__CONV_PATCH_BYTES;
    cuda->algos->usable[YD__CONV_SIMPLE] = true;
    if (cuda->settings.kernels) return yd__conv_force(cuda, cuda->settings.kernels, err);
    yd__conv_take_all(cuda);
    return YD_OK;
}

static void yd__cuda_describe(yd__cuda *cuda, const cudaDeviceProp *properties)
{
    const yd__precision precision = cuda->device.precision;
    const int own = 10 * properties->major + properties->minor;
    char code[32] = "";
    if (cuda->gpu.architecture != own)
        snprintf(code, sizeof code, " with code for sm_%d", cuda->gpu.architecture);
    snprintf(cuda->device.description, sizeof cuda->device.description,
             "%.48s (sm_%d%s, %d GiB), %s, %s kernels", properties->name, own, code,
             (int)YD__CEIL_DIV(properties->totalGlobalMem, (size_t)1 << 30),
             precision == YD__PRECISION_FP32   ? "fp32"
             : precision == YD__PRECISION_FP16 ? "fp16"
                                               : "bf16",
             yd__conv_best_algo_name(cuda));
}

static void yd__cuda_log_versions(const yd__log *log)
{
    int driver = 0;
    cudaDriverGetVersion(&driver);
    YD__INFO(log, "CUDA %d.%d, on a driver for CUDA %d.%d", CUDART_VERSION / 1000,
             CUDART_VERSION % 1000 / 10, driver / 1000, driver % 1000 / 10);
}

yd_status yd__cuda_probe(int index, yd__precision *precision, yd_error *err)
{
    yd__gpu gpu;
    cudaDeviceProp properties;
    return yd__gpu_select(index, precision, &gpu, &properties, err);
}

yd_status yd__cuda_open_with(const yd__device_settings *settings, void (*extend)(yd__cuda *cuda),
                             yd__device **device, yd_error *err)
{
    yd__gpu gpu;
    cudaDeviceProp properties;
    yd__precision precision = settings->precision;
    YD__TRY(yd__gpu_select(settings->index, &precision, &gpu, &properties, err));
    yd__cuda *cuda = YD__CUDA_NEW(yd__cuda, 1);
    if (!cuda) return YD__FAIL_MEMORY(err);
    cuda->settings = *settings;
    cuda->gpu = gpu;
    if (settings->shared_bytes_limit > 0)
        cuda->gpu.shared_bytes = YD__MIN(gpu.shared_bytes, settings->shared_bytes_limit);
    cuda->device.ops = &yd__cuda_infer_ops;
    cuda->device.precision = precision;
    cuda->device.element_bytes = precision == YD__PRECISION_FP32 ? 4 : 2;
    /* Large passes fill a GPU best, but validation must fit beside training. */
    cuda->device.chunk_bytes = YD__MIN(properties.totalGlobalMem / 16, (size_t)2 << 30);

    yd__cuda_log_versions(settings->log);
    yd__cuda_streams_open(cuda);
    if (cuda->status == YD_OK) cuda->status = yd__conv_choose_algos(cuda, &cuda->error);
    yd__conv_self_check(cuda, yd__conv_fprop(), yd__cuda_conv_workspace);
    yd__check_forward_paths(cuda);
    if (cuda->status == YD_OK && extend) extend(cuda);
    const yd_status status = cuda->status;
    if (status != YD_OK) {
        *err = cuda->error;
        yd__cuda_close(&cuda->device);
        return status;
    }
    yd__cuda_describe(cuda, &properties);
    *device = &cuda->device;
    return YD_OK;
}

static yd_status yd__cuda_open(const yd__device_settings *settings, yd__device **device,
                               yd_error *err)
{
    return yd__cuda_open_with(settings, nullptr, device, err);
}

/* The GPU has been opened, so a failure is one that the device's next call reports too. */
void yd__cuda_select(int index)
{
    cudaSetDevice(index);
}

const yd__driver *yd_cuda_driver(void)
{
    static const yd__driver driver = {YOLODIST_VERSION, YD__BACKEND_VERSION, yd__cuda_probe,
                                      yd__cuda_open, yd__cuda_select};
    return &driver;
}
