#include "cuda/comm/connect.cuh"

#include <stdlib.h>
#include <string.h>

enum { YD__TRIAL_FLOATS = 1 << 16 };

static bool yd__connect_may_share_gpu()
{
    const char *enabled = getenv("NCCL_MULTI_RANK_GPU_ENABLE");
    return getenv("NCCL_HOSTID") || (enabled && enabled[0] == '1');
}

static yd_status yd__connect_find_duplicate(const cudaUUID_t *uuids, int ranks, yd_error *err)
{
    for (int later = 1; later < ranks; later++)
        for (int earlier = 0; earlier < later; earlier++)
            if (memcmp(&uuids[earlier], &uuids[later], sizeof *uuids) == 0)
                return YD__FAIL(err, YD_ERR_ARG,
                                "ranks %d and %d are on the same GPU, which NCCL refuses; give "
                                "each its own, or use --backend tcp",
                                earlier, later);
    return YD_OK;
}

static yd_status yd__connect_check_gpus(const yd__comm_settings *settings, yd_error *err)
{
    cudaDeviceProp properties;
    YD__TRY(yd__comm_check(cudaGetDeviceProperties(&properties, settings->gpu_index), err));
    cudaUUID_t *uuids = YD__CUDA_NEW(cudaUUID_t, settings->world_size);
    if (!uuids) return YD__FAIL_MEMORY(err);
    yd_status status =
        settings->host->all_gather(settings->group, &properties.uuid, uuids, sizeof *uuids, err);
    if (status == YD_OK && !yd__connect_may_share_gpu())
        status = yd__connect_find_duplicate(uuids, settings->world_size, err);
    yd__cuda_delete(uuids);
    return status;
}

struct yd__connect_trial {
    cudaStream_t stream;
    float *host, *values;
};

/* Small integers, whose sum is exact in any order. */
static int yd__connect_trial_weight(int rank)
{
    return rank % 13 + 1;
}

static yd_status yd__connect_verify(const yd__comm_settings *settings, yd__comm *comm,
                                    yd__connect_trial *trial, yd_error *err)
{
    const size_t bytes = YD__TRIAL_FLOATS * sizeof(float);
    float *host = trial->host = YD__CUDA_NEW(float, YD__TRIAL_FLOATS);
    if (!host) return YD__FAIL_MEMORY(err);
    YD__TRY(yd__comm_check(cudaStreamCreateWithFlags(&trial->stream, cudaStreamNonBlocking), err));
    YD__TRY(yd__comm_check(cudaMalloc(&trial->values, bytes), err));

    const int own = yd__connect_trial_weight(settings->rank);
    int all = 0;
    for (int rank = 0; rank < settings->world_size; rank++) all += yd__connect_trial_weight(rank);
    for (int i = 0; i < YD__TRIAL_FLOATS; i++) host[i] = (float)(own * (i % 251 + 1));
    YD__TRY(yd__comm_check(
        cudaMemcpyAsync(trial->values, host, bytes, cudaMemcpyHostToDevice, trial->stream), err));
    const yd__comm_op sum = yd__comm_sum_op(trial->values, YD__TRIAL_FLOATS, YD_FLOAT32);
    YD__TRY(yd__comm_run(comm, &sum, trial->stream, err));
    YD__TRY(yd__comm_wait(comm, trial->stream, err)); /* a copy to pageable memory would block */
    YD__TRY(yd__comm_check(
        cudaMemcpyAsync(host, trial->values, bytes, cudaMemcpyDeviceToHost, trial->stream), err));
    YD__TRY(yd__comm_wait(comm, trial->stream, err));
    for (int i = 0; i < YD__TRIAL_FLOATS; i++)
        if (host[i] != (float)(all * (i % 251 + 1)))
            return YD__FAIL(err, YD_ERR_DEVICE,
                            "a trial sum over the GPUs came out wrong, at element %d; try "
                            "NCCL_P2P_DISABLE=1, or --backend tcp",
                            i);
    return YD_OK;
}

yd_status yd__comm_connect(const yd__comm_settings *settings, yd__comm **comm, yd_error *err)
{
    yd__comm *made = nullptr;
    yd__connect_trial trial = {};
    YD__TRY(yd__connect_check_gpus(settings, err));
    yd_status status = yd__comm_init(settings, &made, err);
    if (status == YD_OK) status = yd__connect_verify(settings, made, &trial, err);
    /* Behind a collective that is stuck, freeing would wait for ever. */
    if (status == YD_OK || yd__comm_close(made, true)) {
        if (trial.values) cudaFree(trial.values);
        if (trial.stream) cudaStreamDestroy(trial.stream);
    }
    yd__cuda_delete(trial.host);
    if (status != YD_OK) return status;
    yd__comm_connected(made);
    *comm = made;
    return YD_OK;
}
