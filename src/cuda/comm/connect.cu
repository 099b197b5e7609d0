#include "cuda/comm/connect.cuh"

#include <stdlib.h>
#include <string.h>

enum { YD__TRIAL_FLOATS = 1 << 16, YD__UUID_WORDS = 4 };

static yd_status yd__connect_check(cudaError_t result, yd_error *err)
{
    if (result == cudaSuccess) return YD_OK;
    return YD__FAIL(err, result == cudaErrorMemoryAllocation ? YD_ERR_MEMORY : YD_ERR_DEVICE,
                    "connecting the GPUs: %s", cudaGetErrorString(result));
}

static bool yd__connect_may_share_gpu()
{
    const char *enabled = getenv("NCCL_MULTI_RANK_GPU_ENABLE");
    return getenv("NCCL_HOSTID") || (enabled && enabled[0] == '1');
}

static yd_status yd__connect_find_duplicate(const double *words, int ranks, yd_error *err)
{
    for (int later = 1; later < ranks; later++)
        for (int earlier = 0; earlier < later; earlier++) {
            int same = 0;
            for (int i = 0; i < YD__UUID_WORDS; i++)
                same += words[earlier * YD__UUID_WORDS + i] == words[later * YD__UUID_WORDS + i];
            if (same == YD__UUID_WORDS)
                return YD__FAIL(err, YD_ERR_ARG,
                                "ranks %d and %d are on the same GPU, which NCCL refuses; give "
                                "each its own with --device, or use --backend tcp",
                                earlier, later);
        }
    return YD_OK;
}

/* Gathers the GPUs' UUIDs by a sum in which each rank fills its own place. */
static yd_status yd__connect_check_gpus(const yd__comm_settings *settings, yd_error *err)
{
    cudaDeviceProp properties;
    YD__TRY(yd__connect_check(cudaGetDeviceProperties(&properties, settings->gpu_index), err));
    const size_t count = (size_t)settings->world_size * YD__UUID_WORDS;
    double *words = YD__CUDA_NEW(double, count);
    if (!words) return YD__FAIL_MEMORY(err);
    uint32_t own[YD__UUID_WORDS];
    memcpy(own, properties.uuid.bytes, sizeof own);
    for (int i = 0; i < YD__UUID_WORDS; i++) words[settings->rank * YD__UUID_WORDS + i] = own[i];
    yd_status status =
        settings->host_all_reduce(settings->group, words, count, YD__REDUCE_DOUBLE, err);
    if (status == YD_OK && !yd__connect_may_share_gpu())
        status = yd__connect_find_duplicate(words, settings->world_size, err);
    yd__cuda_delete(words);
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

/* It polls, because a collective whose peer has gone never ends. The communicator is asked last: an
 * abort lets the stream finish, but voids the result. */
static yd_status yd__connect_wait(yd__comm *comm, cudaStream_t stream, yd_error *err)
{
    for (const double start = yd__cuda_seconds();; yd__cuda_pause(start)) {
        const cudaError_t result = cudaStreamQuery(stream);
        YD__TRY(yd__comm_poll(comm, err));
        if (result != cudaErrorNotReady) return yd__connect_check(result, err);
    }
}

static yd_status yd__connect_verify(const yd__comm_settings *settings, yd__comm *comm,
                                    yd__connect_trial *trial, yd_error *err)
{
    const size_t bytes = YD__TRIAL_FLOATS * sizeof(float);
    float *host = trial->host = YD__CUDA_NEW(float, YD__TRIAL_FLOATS);
    if (!host) return YD__FAIL_MEMORY(err);
    YD__TRY(
        yd__connect_check(cudaStreamCreateWithFlags(&trial->stream, cudaStreamNonBlocking), err));
    YD__TRY(yd__connect_check(cudaMalloc(&trial->values, bytes), err));

    const int own = yd__connect_trial_weight(settings->rank);
    int all = 0;
    for (int rank = 0; rank < settings->world_size; rank++) all += yd__connect_trial_weight(rank);
    for (int i = 0; i < YD__TRIAL_FLOATS; i++) host[i] = (float)(own * (i % 251 + 1));
    YD__TRY(yd__connect_check(
        cudaMemcpyAsync(trial->values, host, bytes, cudaMemcpyHostToDevice, trial->stream), err));
    YD__TRY(yd__comm_all_reduce(comm, trial->values, YD__TRIAL_FLOATS, YD__REDUCE_FLOAT,
                                trial->stream, err));
    YD__TRY(yd__connect_wait(comm, trial->stream, err)); /* a copy to pageable memory would block */
    YD__TRY(yd__connect_check(
        cudaMemcpyAsync(host, trial->values, bytes, cudaMemcpyDeviceToHost, trial->stream), err));
    YD__TRY(yd__connect_wait(comm, trial->stream, err));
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
