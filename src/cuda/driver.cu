/* The way into the backend: its table, and the opening and closing of a device. */
#include "base/api.h"
#include "cuda/comm/collectives.cuh"
#include "cuda/comm/communicator.cuh"
#include "cuda/infer/conv.cuh"
#include "cuda/infer/ops.cuh"
#include "cuda/runtime/card.cuh"
#include "cuda/runtime/memory.cuh"
#include "cuda/runtime/queue.cuh"
#include "cuda/runtime/replay.cuh"

#include <stdio.h>

static void yd__cuda_close(yd__device *device)
{
    yd__cuda *cuda = yd__cuda_of(device);
    bool is_idle = yd__cuda_drain(cuda);
    yd__cuda_graph_clear(device);
    is_idle = yd__communicator_close(cuda) && is_idle;
    if (is_idle) {
        yd__cuda_convolver_close(cuda);
        yd__cuda_release_host(cuda, cuda->sum_stage);
        if (cuda->norm_parts) cudaFree(cuda->norm_parts);
    }
    yd__cuda_queue_close(cuda);
    yd__cuda_delete(cuda->recordings);
    yd__cuda_delete(cuda);
}

#define YD__CUDA_OP_ENTRY(name, ...) yd__cuda_##name,
#define YD__CUDA_QUERY_ENTRY(type, name, ...) yd__cuda_##name,
static const yd__infer_ops yd__cuda_ops = {YD__INFER_OPS(YD__CUDA_OP_ENTRY, YD__CUDA_QUERY_ENTRY)};
static const yd__train_ops yd__cuda_train_ops = {
    YD__TRAIN_OPS(YD__CUDA_OP_ENTRY, YD__CUDA_QUERY_ENTRY)};

/* Each stage leaves its failure on the device. The collectives come last, so that their deadline
 * does not count the time that another rank takes to check its kernels. */
static void yd__cuda_start(yd__cuda *cuda, const cudaDeviceProp *properties)
{
    cuda->recordings = YD__CUDA_NEW(yd__cuda_recordings, 1);
    if (!cuda->recordings) return yd__cuda_fail(cuda, YD_ERR_MEMORY, "out of memory");
    yd__cuda_queue_open(cuda);
    if (!yd__cuda_check(cuda, cudaMalloc(&cuda->norm_parts, YD__CUDA_NORM_PARTS * sizeof(double)),
                        "allocating"))
        return;
    yd_error error;
    const yd_status status = yd__cuda_convolver_open(cuda, &error);
    if (status != YD_OK) return yd__cuda_fail(cuda, status, "%s", error.text);
    if (cuda->status == YD_OK) yd__cuda_collectives_open(cuda, &properties->uuid);
}

static void yd__cuda_describe(yd__cuda *cuda, const cudaDeviceProp *properties)
{
    const yd__precision precision = cuda->device.precision;
    const int own = 10 * properties->major + properties->minor;
    char code[32] = "";
    if (cuda->card.architecture != own)
        snprintf(code, sizeof code, " with code for sm_%d", cuda->card.architecture);
    snprintf(cuda->device.description, sizeof cuda->device.description,
             "%.48s (sm_%d%s, %d GiB), %s, %s kernels", properties->name, own, code,
             (int)YD__CEIL_DIV(properties->totalGlobalMem, (size_t)1 << 30),
             precision == YD__PRECISION_FP32   ? "fp32"
             : precision == YD__PRECISION_FP16 ? "fp16"
                                               : "bf16",
             yd__cuda_convolver_name(cuda));
}

static void yd__cuda_log_versions(const yd__log *log)
{
    int driver = 0;
    cudaDriverGetVersion(&driver);
    YD__INFO(log, "CUDA %d.%d, on a driver for CUDA %d.%d", CUDART_VERSION / 1000,
             CUDART_VERSION % 1000 / 10, driver / 1000, driver % 1000 / 10);
}

static yd_status yd__cuda_probe(int index, yd__precision *precision, yd_error *err)
{
    yd__card card;
    cudaDeviceProp properties;
    return yd__card_select(index, precision, &card, &properties, err);
}

static yd_status yd__cuda_open(const yd__device_settings *settings, yd__device **device,
                               yd_error *err)
{
    yd__card card;
    cudaDeviceProp properties;
    yd__precision precision = settings->precision;
    YD__TRY(yd__card_select(settings->index, &precision, &card, &properties, err));
    yd__cuda *cuda = YD__CUDA_NEW(yd__cuda, 1);
    if (!cuda) return YD__FAIL_MEMORY(err);
    cuda->settings = *settings;
    cuda->card = card;
    if (settings->shared_bytes_limit > 0)
        cuda->card.shared_bytes = YD__MIN(card.shared_bytes, settings->shared_bytes_limit);
    cuda->device.ops = &yd__cuda_ops;
    cuda->device.precision = precision;
    cuda->device.element_bytes = precision == YD__PRECISION_FP32 ? 4 : 2;
    /* Large passes fill a card best, but validation must fit beside training. */
    cuda->device.chunk_bytes = YD__MIN(properties.totalGlobalMem / 16, (size_t)2 << 30);

    yd__cuda_log_versions(settings->log);
    yd__cuda_start(cuda, &properties);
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

/* The card has been opened, so a failure is one that the device's next call reports too. */
static void yd__cuda_select(int index)
{
    cudaSetDevice(index);
}

const yd__driver *yd_cuda_driver(void)
{
    static const yd__driver driver = {YOLODIST_VERSION, YD__BACKEND_VERSION, yd__cuda_probe,
                                      yd__cuda_open, yd__cuda_select};
    return &driver;
}

static yd_status yd__cuda_train_open(const yd__device_settings *settings, yd__device **device,
                                     yd_error *err)
{
    YD__TRY(yd__cuda_open(settings, device, err));
    (*device)->train = &yd__cuda_train_ops;
    return YD_OK;
}

const yd__driver *yd_cuda_train_driver(void)
{
    static const yd__driver driver = {YOLODIST_VERSION, YD__BACKEND_VERSION, yd__cuda_probe,
                                      yd__cuda_train_open, yd__cuda_select};
    return &driver;
}
