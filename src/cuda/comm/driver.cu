/* The collectives for a program's own memory and streams. */
#include "cuda/base/visible.cuh"
#include "cuda/comm/connect.cuh"
#include "cuda/comm/staging.cuh"

/* A rank that is alone has neither a communicator nor a buffer. */
struct yd__group_gpu {
    yd__comm_settings settings;
    yd__comm *comm;
    void *staging;
};

/* A scheduler may show each rank only the GPU that is its own. */
static yd_status yd__group_gpu_select(int *index, int local_rank, yd_error *err)
{
    int count = 0;
    if (*index < 0)
        *index = cudaGetDeviceCount(&count) == cudaSuccess && count == 1 ? 0 : local_rank;
    return yd__visible_select(*index, err);
}

static yd_status yd__group_gpu_open(const yd__comm_settings *settings, bool is_staged,
                                    yd__group_gpu **gpu, yd_error *err)
{
    yd__group_gpu *made = YD__CUDA_NEW(yd__group_gpu, 1);
    if (!made) return YD__FAIL_MEMORY(err);
    made->settings = *settings;
    yd_status status = YD_OK;
    if (settings->world_size > 1)
        status = is_staged ? yd__comm_check(cudaMallocHost(&made->staging, YD__STAGING_BYTES), err)
                           : yd__comm_connect(settings, &made->comm, err);
    if (status == YD_OK)
        *gpu = made;
    else
        yd__cuda_delete(made);
    return status;
}

static yd_status yd__group_gpu_enqueue(yd__group_gpu *gpu, const yd__comm_op *op, void *handle,
                                       yd_error *err)
{
    const cudaStream_t stream = (cudaStream_t)handle;
    YD__TRY(yd__comm_check(cudaSetDevice(gpu->settings.gpu_index), err));
    if (gpu->comm) return yd__comm_run(gpu->comm, op, stream, err);
    if (gpu->staging) return yd__staging_run(&gpu->settings, gpu->staging, op, stream, err);
    if (op->from == op->to) return YD_OK;
    return yd__comm_check(
        cudaMemcpyAsync(op->to, op->from, op->count, cudaMemcpyDeviceToDevice, stream), err);
}

static yd_status yd__group_gpu_wait(yd__group_gpu *gpu, void *stream, yd_error *err)
{
    YD__TRY(yd__comm_check(cudaSetDevice(gpu->settings.gpu_index), err));
    return yd__comm_wait(gpu->comm, (cudaStream_t)stream, err);
}

static void yd__group_gpu_close(yd__group_gpu *gpu, bool aborts)
{
    cudaSetDevice(gpu->settings.gpu_index);
    if (!yd__comm_close(gpu->comm, aborts))
        YD__WARN(gpu->settings.log, "GPU %d does not stop", gpu->settings.gpu_index);
    if (gpu->staging) cudaFreeHost(gpu->staging);
    yd__cuda_delete(gpu);
}

const yd__comm_driver *yd_cuda_comm_driver(void)
{
    static const yd__comm_driver driver = {
        YOLODIST_VERSION,      YD__COMM_DRIVER_VERSION, yd__group_gpu_select, yd__group_gpu_open,
        yd__group_gpu_enqueue, yd__group_gpu_wait,      yd__group_gpu_close};
    return &driver;
}
