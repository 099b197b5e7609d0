#include "cuda/comm/connect.cuh"
#include "cuda/runtime/streams.cuh"
#include "cuda/train/collectives.cuh"

enum { YD__STAGING_BYTES = 8 << 20 };

/* The stream orders each download after the upload before it, so one staging buffer is enough. */
static void yd__collectives_all_reduce_on_host(yd__cuda *cuda, char *data, size_t count,
                                               yd__reduce_type type)
{
    const size_t size = type == YD__REDUCE_FLOAT ? sizeof(float) : sizeof(double);
    const size_t most = YD__STAGING_BYTES / size;
    void *stage = cuda->training->staging;
    yd_error unread;
    for (size_t first = 0; first < count; first += most) {
        const size_t part = YD__MIN(most, count - first);
        yd__cuda_download(&cuda->device, stage, data + first * size, part * size);
        if (yd__device_finish(&cuda->device, &unread) != YD_OK) return;
        cuda->status =
            cuda->settings.host_all_reduce(cuda->settings.group, stage, part, type, &cuda->error);
        yd__cuda_upload(&cuda->device, data + first * size, stage, part * size);
    }
}

static void yd__collectives_all_reduce(yd__cuda *cuda, void *data, size_t count,
                                       yd__reduce_type type, bool is_async)
{
    if (cuda->settings.world_size <= 1 || cuda->status != YD_OK || count == 0) return;
    if (cuda->settings.reduces_on_host)
        yd__collectives_all_reduce_on_host(cuda, (char *)data, count, type);
    else if (const cudaStream_t stream = is_async ? yd__cuda_fork(cuda) : cuda->stream;
             cuda->status == YD_OK)
        cuda->status =
            yd__comm_all_reduce(cuda->training->comm, data, count, type, stream, &cuda->error);
}

void yd__cuda_all_reduce(yd__device *device, void *data, size_t count, yd__reduce_type type)
{
    yd__collectives_all_reduce(yd__cuda_of(device), data, count, type, false);
}

void yd__cuda_all_reduce_async(yd__device *device, void *data, size_t count, yd__reduce_type type)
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
    const yd__comm_settings settings = {
        own.index,           own.rank,           own.world_size, own.log, own.group,
        own.host_all_reduce, own.host_broadcast, own.check_peers};
    cuda->status = yd__comm_connect(&settings, &training->comm, &cuda->error);
}
