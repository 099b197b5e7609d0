#include "cuda/comm/collectives.cuh"

#include "cuda/comm/communicator.cuh"
#include "cuda/runtime/memory.cuh"
#include "cuda/runtime/queue.cuh"

#include <stdlib.h>
#include <string.h>

enum { YD__STAGE_BYTES = 8 << 20, YD__TRIAL_FLOATS = 1 << 16, YD__UUID_WORDS = 4 };

/* The stream orders each download after the upload before it, so one stage is enough. */
static void yd__collectives_sum_on_host(yd__cuda *cuda, char *data, size_t count,
                                        yd__reduce_type type)
{
    const size_t size = type == YD__REDUCE_FLOAT ? sizeof(float) : sizeof(double);
    const size_t most = YD__STAGE_BYTES / size;
    void *stage = cuda->sum_stage;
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

static void yd__collectives_sum(yd__cuda *cuda, void *data, size_t count, yd__reduce_type type,
                                bool aside)
{
    if (cuda->settings.world_size <= 1 || cuda->status != YD_OK || count == 0) return;
    if (cuda->settings.reduces_on_host)
        yd__collectives_sum_on_host(cuda, (char *)data, count, type);
    else
        yd__communicator_sum(cuda, data, count, type, aside ? yd__cuda_fork(cuda) : cuda->stream);
}

void yd__cuda_all_reduce(yd__device *device, void *data, size_t count, yd__reduce_type type)
{
    yd__collectives_sum(yd__cuda_of(device), data, count, type, false);
}

void yd__cuda_all_reduce_async(yd__device *device, void *data, size_t count, yd__reduce_type type)
{
    yd__collectives_sum(yd__cuda_of(device), data, count, type, true);
}

static bool yd__collectives_may_share_card()
{
    const char *enabled = getenv("NCCL_MULTI_RANK_GPU_ENABLE");
    return getenv("NCCL_HOSTID") || (enabled && enabled[0] == '1');
}

static yd_status yd__collectives_find_twins(const double *words, int ranks, yd_error *err)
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

/* Gathers the cards' UUIDs by a sum in which each rank fills its own place. */
static yd_status yd__collectives_check_cards(const yd__device_settings *settings,
                                             const cudaUUID_t *card, yd_error *err)
{
    const size_t count = (size_t)settings->world_size * YD__UUID_WORDS;
    double *words = YD__CUDA_NEW(double, count);
    if (!words) return YD__FAIL_MEMORY(err);
    uint32_t own[YD__UUID_WORDS];
    memcpy(own, card->bytes, sizeof own);
    for (int i = 0; i < YD__UUID_WORDS; i++) words[settings->rank * YD__UUID_WORDS + i] = own[i];
    yd_status status =
        settings->host_all_reduce(settings->group, words, count, YD__REDUCE_DOUBLE, err);
    if (status == YD_OK && !yd__collectives_may_share_card())
        status = yd__collectives_find_twins(words, settings->world_size, err);
    yd__cuda_delete(words);
    return status;
}

/* Small integers, whose sum is exact in any order. */
static int yd__collectives_trial_weight(int rank)
{
    return rank % 13 + 1;
}

static void yd__collectives_try(yd__cuda *cuda, float *host, float *values)
{
    const int own = yd__collectives_trial_weight(cuda->settings.rank);
    int all = 0;
    for (int rank = 0; rank < cuda->settings.world_size; rank++)
        all += yd__collectives_trial_weight(rank);
    for (int i = 0; i < YD__TRIAL_FLOATS; i++) host[i] = (float)(own * (i % 251 + 1));

    yd_error unread;
    yd__cuda_upload(&cuda->device, values, host, YD__TRIAL_FLOATS * sizeof(float));
    yd__cuda_all_reduce(&cuda->device, values, YD__TRIAL_FLOATS, YD__REDUCE_FLOAT);
    yd__cuda_download(&cuda->device, host, values, YD__TRIAL_FLOATS * sizeof(float));
    if (yd__device_finish(&cuda->device, &unread) != YD_OK) return;
    for (int i = 0; i < YD__TRIAL_FLOATS; i++)
        if (host[i] != (float)(all * (i % 251 + 1)))
            return yd__cuda_fail(cuda, YD_ERR_DEVICE,
                                 "a trial sum over the GPUs came out wrong, at element %d; try "
                                 "NCCL_P2P_DISABLE=1, or --backend tcp",
                                 i);
}

static void yd__collectives_verify(yd__cuda *cuda)
{
    float *host = (float *)yd__cuda_alloc_host(&cuda->device, YD__TRIAL_FLOATS * sizeof(float));
    float *values = (float *)yd__cuda_alloc(&cuda->device, YD__TRIAL_FLOATS * sizeof(float));
    if (host && values)
        yd__collectives_try(cuda, host, values);
    else
        yd__cuda_fail(cuda, YD_ERR_MEMORY, "GPU %d is out of memory", cuda->settings.index);
    yd__cuda_free(&cuda->device, values);
    yd__cuda_free_host(&cuda->device, host);
}

void yd__cuda_collectives_open(yd__cuda *cuda, const cudaUUID_t *card)
{
    if (cuda->settings.world_size <= 1) return;
    if (cuda->settings.reduces_on_host) {
        cuda->sum_stage = yd__cuda_alloc_host(&cuda->device, YD__STAGE_BYTES);
        if (!cuda->sum_stage) yd__cuda_fail(cuda, YD_ERR_MEMORY, "out of memory");
    } else {
        cuda->status = yd__collectives_check_cards(&cuda->settings, card, &cuda->error);
        if (cuda->status == YD_OK) yd__communicator_open(cuda);
    }
    if (cuda->status == YD_OK) yd__collectives_verify(cuda);
    if (cuda->status == YD_OK && cuda->communicator) yd__communicator_confirm(cuda);
}
