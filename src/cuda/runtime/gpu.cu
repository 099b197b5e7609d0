#include "cuda/runtime/gpu.cuh"

#include "cuda/base/visible.cuh"

#include <string.h>

/* Never launched. All kernels are built for the same architectures, so it speaks for them. */
static __global__ void yd__gpu_probe_kernel()
{
}

/* Code that was compiled for an older architecture lacks the newer instructions on any GPU. */
static yd_status yd__gpu_find_code(const cudaDeviceProp *properties, int *architecture,
                                   yd_error *err)
{
    const int own = 10 * properties->major + properties->minor;
    cudaFuncAttributes code;
    const cudaError_t result = cudaFuncGetAttributes(&code, yd__gpu_probe_kernel);
    if (result == cudaSuccess) {
        *architecture = YD__MIN(own, code.ptxVersion);
        return YD_OK;
    }
    cudaGetLastError();
    if (result != cudaErrorNoKernelImageForDevice && result != cudaErrorInvalidDeviceFunction &&
        result != cudaErrorUnsupportedPtxVersion)
        return YD__FAIL(err, YD_ERR_DEVICE, "cannot load the kernels on the %s: %s",
                        properties->name, cudaGetErrorString(result));
    return YD__FAIL(err, YD_ERR_DEVICE,
                    "this build has no code for the %s (%s); build with CUDA_ARCHS=%d, or with "
                    "nvcc -arch=sm_%d%s",
                    properties->name, cudaGetErrorString(result), own, own,
                    own < 75 ? ", using CUDA 12" : "");
}

/* The TU116 and TU117 chips have sm_75's instructions, but no tensor cores. Only the name tells. */
static bool yd__gpu_has_tensor_cores(const cudaDeviceProp *properties, int architecture)
{
    const char *const without[] = {"GTX 16", "T400",  "T500",  "T550",  "T600",
                                   "T1000",  "T1200", "T2000", "MX450", "MX550"};
    if (properties->major == 7 && properties->minor == 5)
        for (const char *model : without)
            if (strstr(properties->name, model)) return false;
    return architecture >= 70;
}

static yd_status yd__gpu_resolve_precision(const cudaDeviceProp *properties, int architecture,
                                           yd__precision *precision, yd_error *err)
{
    const bool has_tensor_cores = yd__gpu_has_tensor_cores(properties, architecture);
    if (*precision == YD__PRECISION_AUTO)
        *precision = has_tensor_cores ? YD__PRECISION_FP16 : YD__PRECISION_FP32;

    const bool is_bf16 = *precision == YD__PRECISION_BF16;
    const int needed = is_bf16 ? 80 : *precision == YD__PRECISION_FP16 ? 70 : 0;
    if (architecture >= needed) return YD_OK;
    const bool gpu_could = 10 * properties->major + properties->minor >= needed;
    return YD__FAIL(err, YD_ERR_ARG,
                    "--precision %s needs sm_%d or later, and %s %s is sm_%d; use --precision auto",
                    is_bf16 ? "bf16" : "fp16", needed,
                    gpu_could ? "this build's code for the" : "the", properties->name,
                    architecture);
}

yd_status yd__gpu_select(int index, yd__precision *precision, yd__gpu *gpu,
                         cudaDeviceProp *properties, yd_error *err)
{
    YD__TRY(yd__visible_select(index, err));
    const cudaError_t result = cudaGetDeviceProperties(properties, index);
    if (result != cudaSuccess)
        return YD__FAIL(err, YD_ERR_DEVICE, "cannot query GPU %d: %s", index,
                        cudaGetErrorString(result));
    gpu->multiprocessors = properties->multiProcessorCount;
    gpu->shared_bytes = YD__MAX(properties->sharedMemPerBlockOptin, (size_t)48 << 10);
    gpu->is_integrated = properties->integrated != 0;
    YD__TRY(yd__gpu_find_code(properties, &gpu->architecture, err));
    return yd__gpu_resolve_precision(properties, gpu->architecture, precision, err);
}
