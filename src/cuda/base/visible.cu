#include "cuda/base/visible.cuh"

#include <stdlib.h>

static yd_status yd__visible_explain_count(cudaError_t result, yd_error *err)
{
    int driver = 0;
    cudaDriverGetVersion(&driver);
    if (driver == 0 || result == cudaErrorStubLibrary)
        return YD__FAIL(err, YD_ERR_DEVICE,
                        "there is no NVIDIA driver (a container needs --gpus all to see one)");
    if (result == cudaErrorInsufficientDriver)
        return YD__FAIL(err, YD_ERR_DEVICE,
                        "the NVIDIA driver supports CUDA %d.%d, and this build needs CUDA %d; "
                        "update the driver, or build with an older CUDA Toolkit",
                        driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    if (result != cudaSuccess && result != cudaErrorNoDevice)
        return YD__FAIL(err, YD_ERR_DEVICE, "CUDA cannot start: %s; see whether nvidia-smi works",
                        cudaGetErrorString(result));
    const char *mask = getenv("CUDA_VISIBLE_DEVICES");
    if (!mask) return YD__FAIL(err, YD_ERR_DEVICE, "the NVIDIA driver finds no GPU");
    return YD__FAIL(err, YD_ERR_DEVICE, "no GPU is visible with CUDA_VISIBLE_DEVICES=%s", mask);
}

static yd_status yd__visible_check_index(int index, yd_error *err)
{
    int count = 0;
    const cudaError_t result = cudaGetDeviceCount(&count);
    if (result != cudaSuccess || count == 0) return yd__visible_explain_count(result, err);
    if (index >= 0 && index < count) return YD_OK;
    const char *mask = getenv("CUDA_VISIBLE_DEVICES");
    return YD__FAIL(err, YD_ERR_ARG, "there is no GPU %d: %d %s visible%s%s, numbered from 0",
                    index, count, count == 1 ? "is" : "are",
                    mask ? " with CUDA_VISIBLE_DEVICES=" : "", mask ? mask : "");
}

yd_status yd__visible_select(int index, yd_error *err)
{
    YD__TRY(yd__visible_check_index(index, err));
    const cudaError_t result = cudaSetDevice(index);
    if (result == cudaSuccess) return YD_OK;
    return YD__FAIL(err, YD_ERR_DEVICE,
                    "cannot open GPU %d: %s; nvidia-smi shows what else is using it", index,
                    cudaGetErrorString(result));
}
