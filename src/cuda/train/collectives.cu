#include "cuda/comm/connect.cuh"
#include "cuda/comm/staging.cuh"
#include "cuda/runtime/streams.cuh"
#include "cuda/train/collectives.cuh"

static yd__comm_settings yd__collectives_settings(const yd__cuda *cuda)
{
    const yd__device_settings &own = cuda->settings;
    return {own.index, own.rank, own.world_size, own.log, own.group, own.host};
}

static void yd__collectives_all_reduce(yd__cuda *cuda, void *data, size_t count, yd_dtype type,
                                       bool is_async)
{
    if (cuda->settings.world_size <= 1 || cuda->status != YD_OK || count == 0) return;
    const yd__comm_settings settings = yd__collectives_settings(cuda);
    const yd__comm_op sum = yd__comm_sum_op(data, count, type);
    if (cuda->settings.reduces_on_host)
        cuda->status =
            yd__staging_run(&settings, cuda->training->staging, &sum, cuda->stream, &cuda->error);
    else if (const cudaStream_t stream = is_async ? yd__cuda_fork(cuda) : cuda->stream;
             cuda->status == YD_OK)
        cuda->status = yd__comm_run(cuda->training->comm, &sum, stream, &cuda->error);
}

void yd__cuda_all_reduce(yd__device *device, void *data, size_t count, yd_dtype type)
{
    yd__collectives_all_reduce(yd__cuda_of(device), data, count, type, false);
}

void yd__cuda_all_reduce_async(yd__device *device, void *data, size_t count, yd_dtype type)
{
    yd__collectives_all_reduce(yd__cuda_of(device), data, count, type, true);
}

void yd__cuda_all_reduce_wait(yd__device *device)
{
    yd__cuda_join(yd__cuda_of(device));
}

void yd__cuda_collectives_open(yd__cuda *cuda)
{
    const yd__device_settings &own = cuda->settings;
    yd__cuda_training *training = cuda->training;
    if (own.world_size <= 1) return;
    if (own.reduces_on_host) {
        training->staging = yd__cuda_alloc_host(&cuda->device, YD__STAGING_BYTES);
        if (!training->staging) yd__cuda_fail(cuda, YD_ERR_MEMORY, "out of memory");
        return;
    }
    const yd__comm_settings settings = yd__collectives_settings(cuda);
    cuda->status = yd__comm_connect(&settings, &training->comm, &cuda->error);
}
