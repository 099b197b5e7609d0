/* NCCL cannot tell that ranks call different collectives: it hangs, or mixes their data. So each
 * call first compares headers on the host, which waits for the other hosts but for no GPU. */
#include "dist/gpu.h"

#include "dist/collectives.h"
#include "dist/group_state.h"
#include "dist/reduce.h"

#include <string.h>

const yd__comm_driver *yd__group_comm_driver(void)
{
#ifdef YOLODIST_CUDA
    return yd_cuda_comm_driver();
#else
    return NULL;
#endif
}

/* Unlike yd_group_fail, it does not read the phase, which another thread may be writing. */
static void yd__group_gpu_fail(yd_group *group, const char *reason)
{
    yd_error fault;
    yd__rank_name name;
    yd__error_set(&fault, "%s failed: %s",
                  yd__world_rank_name(&group->mesh.world, group->rank, "", &name), reason);
    yd__watchdog_abort(group->mesh.watchdog, &fault);
}

const yd__host_collectives *yd__group_host_collectives(void)
{
    static const yd__host_collectives host = {yd_group_all_reduce, yd_group_broadcast,
                                              yd_group_all_gather, yd__group_check,
                                              yd__group_gpu_fail};
    return &host;
}

/* A failure of this rank's GPU ends the job, since the other GPUs would wait for it. */
static yd_status yd__group_gpu_report(yd_group *group, yd_status status, const yd_error *err)
{
    if (status != YD_OK) yd_group_fail(group, err->text);
    return status;
}

static int yd__group_local_rank(const yd_group *group)
{
    if (group->local_rank >= 0) return group->local_rank;
    int earlier = 0;
    for (int rank = 0; rank < group->rank; rank++)
        earlier += strcmp(yd__group_host(group, rank), yd__group_host(group, group->rank)) == 0;
    return earlier;
}

static yd_status yd__group_select_gpu(const yd_group *group, const yd__comm_driver *driver,
                                      int *index, yd_error *err)
{
    if (!driver)
        return YD__FAIL(err, YD_ERR_DEVICE,
                        "this build has no GPU backend; define YOLODIST_CUDA, and compile "
                        "yolodist_cuda.cu with the program");
    if (strcmp(driver->release, YOLODIST_VERSION) != 0 ||
        driver->version != YD__COMM_DRIVER_VERSION)
        return YD__FAIL(err, YD_ERR_DEVICE,
                        "yolodist.h is release " YOLODIST_VERSION ", but yolodist_cuda.cu is %s; "
                        "take both files from one release, and compile both again",
                        driver->release);
    return driver->select(index, yd__group_local_rank(group), err);
}

yd_status yd_group_open_gpu(yd_group *group, int *gpu, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(group);
    YD__API_NEED(gpu);
    YD__API_RANGE(*gpu, -1, INT16_MAX);
    if (group->gpu) return YD__FAIL(err, YD_ERR_STATE, "%s: the group has a GPU already", __func__);
    const yd__comm_driver *driver = yd__group_comm_driver();
    int index = *gpu;
    YD__TRY(yd__group_first_failure(group, yd__group_select_gpu(group, driver, &index, err), err));
    YD__TRY(yd__group_agree(group, group->is_staged, "--backend", err));
    const yd__comm_settings settings = {
        index, group->rank, group->size, group->settings.log, group, yd__group_host_collectives()};
    YD__TRY(yd__group_gpu_report(group, driver->open(&settings, group->is_staged, &group->gpu, err),
                                 err));
    group->comm_driver = driver;
    *gpu = index;
    return YD_OK;
}

/* NCCL finalizes only if all ranks do, so it is aborted unless all are known to be here. */
void yd__group_close_gpu(yd_group *group)
{
    yd_error ignored;
    if (!group->gpu) return;
    group->comm_driver->close(group->gpu, yd__group_leave_barrier(group, &ignored) != YD_OK);
    group->gpu = NULL;
}

#define YD__API_NEED_GPU(group)                                                                    \
    do {                                                                                           \
        YD__API_NEED(group);                                                                       \
        if (!(group)->gpu)                                                                         \
            return YD__FAIL(err, YD_ERR_STATE, "%s: call yd_group_open_gpu first", __func__);      \
    } while (0)

static yd_status yd__group_gpu_run(yd_group *group, const yd__comm_op *op, void *stream,
                                   yd_error *err)
{
    YD__TRY(yd__group_match_gpu_op(group, op, err));
    if (op->count == 0) return YD_OK;
    return yd__group_gpu_report(group, group->comm_driver->run(group->gpu, op, stream, err), err);
}

yd_status yd_group_gpu_all_reduce(yd_group *group, void *values, size_t count, yd_dtype type,
                                  yd_reduction reduction, void *stream, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED_GPU(group);
    YD__API_NEED_BUFFER(values, count);
    YD__API_RANGE(type, YD_FLOAT32, YD_INT64);
    YD__API_RANGE(reduction, YD_REDUCE_SUM, YD_REDUCE_MAX);
    const yd__comm_op op = {
        YD__ALL_REDUCE, values, values, count, yd__dtype_lookup(type)->sum.size, type, reduction};
    return yd__group_gpu_run(group, &op, stream, err);
}

yd_status yd_group_gpu_broadcast(yd_group *group, void *data, size_t size, void *stream,
                                 yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED_GPU(group);
    YD__API_NEED_BUFFER(data, size);
    const yd__comm_op op = {YD__BROADCAST, data, data, size, 1, YD_UINT8, YD_REDUCE_SUM};
    return yd__group_gpu_run(group, &op, stream, err);
}

yd_status yd_group_gpu_all_gather(yd_group *group, const void *mine, void *all, size_t size,
                                  void *stream, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED_GPU(group);
    YD__API_NEED_BUFFER(mine, size);
    YD__API_NEED_BUFFER(all, size);
    const yd__comm_op op = {YD__ALL_GATHER, mine, all, size, 1, YD_UINT8, YD_REDUCE_SUM};
    return yd__group_gpu_run(group, &op, stream, err);
}

yd_status yd_group_gpu_barrier(yd_group *group, void *stream, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED_GPU(group);
    yd__group_set_waiting(group, true);
    const yd_status status = group->comm_driver->wait(group->gpu, stream, err);
    yd__group_set_waiting(group, false);
    YD__TRY(yd__group_gpu_report(group, status, err));
    return yd_group_barrier(group, err);
}
