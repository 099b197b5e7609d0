#include "cuda/runtime/device.cuh"

#include <stdarg.h>
#include <stdio.h>

void yd__cuda_fail(yd__cuda *cuda, yd_status status, const char *format, ...)
{
    if (cuda->status != YD_OK) return;
    cuda->status = status;
    va_list args;
    va_start(args, format);
    vsnprintf(cuda->error.text, sizeof cuda->error.text, format, args);
    va_end(args);
}

bool yd__cuda_check(yd__cuda *cuda, cudaError_t result, const char *what)
{
    if (result != cudaSuccess)
        yd__cuda_fail(cuda, result == cudaErrorMemoryAllocation ? YD_ERR_MEMORY : YD_ERR_DEVICE,
                      "GPU %d: %s: %s (%s)", cuda->settings.index, what, cudaGetErrorString(result),
                      cudaGetErrorName(result));
    return cuda->status == YD_OK;
}

void yd__cuda_clear_failure(yd__cuda *cuda)
{
    cudaGetLastError();
    cuda->status = YD_OK;
}
