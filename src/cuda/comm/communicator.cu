#include "cuda/comm/communicator.cuh"

#include "cuda/runtime/libraries.cuh"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define YD__NCCL_JOIN_SECONDS 180.0
#define YD__NCCL_FINALIZE_SECONDS 30.0
#define YD__NCCL_ABORT_SECONDS 15.0
#define YD__NCCL_BLAME_SECONDS 1.0 /* for the control connection to name the rank at fault */
#define YD__NCCL_GRACE_SECONDS 3.0 /* for the issuing thread to notice a fault by itself */
#define YD__NCCL_GUARD_SECONDS 0.02
#define YD__NCCL_WAY_OUT "NCCL_DEBUG=INFO tells more, and --backend tcp works without NCCL"

enum yd__nccl_fate { YD__NCCL_KEEP, YD__NCCL_DESTROY, YD__NCCL_ABORT };

struct yd__communicator {
    yd__cuda *cuda; /* the guard reads only its settings, and only until the fate is sealed */
    yd__nccl nccl;
    pthread_t guard;
    double deadline; /* 0 when there is none */

    pthread_mutex_t lock; /* over the rest, and over every use of the handle */
    yd__nccl_comm handle;
    yd__nccl_fate fate;
    bool is_gone;
    yd_status status;
    yd_error error;
};

template <typename Run> static void yd__communicator_locked(yd__communicator *communicator, Run run)
{
    pthread_mutex_lock(&communicator->lock);
    run();
    pthread_mutex_unlock(&communicator->lock);
}

/* Under device cgroups a rank cannot open the GPU that NCCL picks for a peer-to-peer transfer. */
static const char *yd__communicator_advice(const char *detail)
{
    if (!strstr(detail, "invalid device ordinal") && !getenv("SLURM_GPUS_PER_TASK")) return "";
    return "each rank must see all the GPUs of its machine, so under Slurm ask for "
           "--gpus-per-node and not --gpus-per-task; ";
}

/* Under the lock. */
static void yd__communicator_note(yd__communicator *communicator, yd__nccl_result result)
{
    if (result == YD__NCCL_SUCCESS || result == YD__NCCL_IN_PROGRESS ||
        communicator->status != YD_OK)
        return;
    const char *detail = communicator->nccl.get_last_error(nullptr);
    if (!detail) detail = "";
    communicator->status =
        YD__FAIL(&communicator->error, YD_ERR_DEVICE, "NCCL failed: %s%s%s; %s" YD__NCCL_WAY_OUT,
                 communicator->nccl.get_error_string(result), detail[0] ? ": " : "", detail,
                 yd__communicator_advice(detail));
}

/* Under the lock. Returns whether NCCL is still at work on the last call. */
static bool yd__communicator_poll(yd__communicator *communicator)
{
    const yd__device_settings *settings = &communicator->cuda->settings;
    if (communicator->status == YD_OK)
        communicator->status = settings->check_peers(settings->group, &communicator->error);
    if (!communicator->handle) return false;
    yd__nccl_result state = YD__NCCL_SUCCESS;
    yd__communicator_note(communicator,
                          communicator->nccl.comm_get_async_error(communicator->handle, &state));
    yd__communicator_note(communicator, state);
    return state == YD__NCCL_IN_PROGRESS;
}

static void *yd__communicator_guard(void *context)
{
    yd__communicator *communicator = (yd__communicator *)context;
    cudaSetDevice(communicator->cuda->settings.index);
    double last_well = yd__cuda_seconds();
    pthread_mutex_lock(&communicator->lock);
    while (communicator->fate == YD__NCCL_KEEP) {
        yd__communicator_poll(communicator);
        if (communicator->status == YD_OK) last_well = yd__cuda_seconds();
        if (yd__cuda_seconds() - last_well > YD__NCCL_GRACE_SECONDS) break;
        pthread_mutex_unlock(&communicator->lock);
        yd__cuda_sleep(YD__NCCL_GUARD_SECONDS);
        pthread_mutex_lock(&communicator->lock);
    }
    const yd__nccl_comm handle = communicator->handle;
    const auto end = communicator->fate == YD__NCCL_DESTROY ? communicator->nccl.comm_destroy
                                                            : communicator->nccl.comm_abort;
    communicator->handle = nullptr;
    pthread_mutex_unlock(&communicator->lock);

    if (handle) end(handle);
    yd__communicator_locked(communicator, [&] { communicator->is_gone = true; });
    return nullptr;
}

/* NCCL sees a closed socket; the control connection knows who closed it, and why. */
static void yd__communicator_report(yd__cuda *cuda, yd_status status, yd_error *error)
{
    const double start = yd__cuda_seconds();
    while (status != YD_ERR_PEER && yd__cuda_seconds() - start < YD__NCCL_BLAME_SECONDS) {
        if (cuda->settings.check_peers(cuda->settings.group, error) != YD_OK) status = YD_ERR_PEER;
        yd__cuda_pause(start);
    }
    yd__cuda_fail(cuda, status, "%s", error->text);
}

/* Returns whether to ask again. A call in progress may yet touch its stream, so a fault is reported
 * only once that call has settled, or the guard has ended it. */
static bool yd__communicator_is_busy(yd__communicator *communicator)
{
    yd__cuda *cuda = communicator->cuda;
    if (cuda->status != YD_OK) return false;
    bool is_busy = false;
    yd_status status = YD_OK;
    yd_error error;
    yd__communicator_locked(communicator, [&] {
        is_busy = yd__communicator_poll(communicator);
        status = communicator->status;
        if (status != YD_OK) error = communicator->error;
    });
    if (status != YD_OK && !is_busy) yd__communicator_report(cuda, status, &error);
    if (communicator->deadline > 0 && yd__cuda_seconds() > communicator->deadline)
        yd__cuda_fail(cuda, YD_ERR_PEER,
                      "NCCL did not connect the ranks in %d s. Between machines, set "
                      "NCCL_SOCKET_IFNAME and open the firewall; within one, try "
                      "NCCL_P2P_DISABLE=1. " YD__NCCL_WAY_OUT,
                      (int)YD__NCCL_JOIN_SECONDS);
    return is_busy && cuda->status == YD_OK;
}

void yd__communicator_check(yd__cuda *cuda)
{
    if (cuda->communicator) yd__communicator_is_busy(cuda->communicator);
}

/* Until a call has left ncclInProgress, neither its stream nor the communicator may be used. */
template <typename Call>
static void yd__communicator_call(yd__communicator *communicator, Call call)
{
    if (communicator->cuda->status != YD_OK) return;
    yd__communicator_locked(communicator, [&] {
        if (communicator->status == YD_OK) yd__communicator_note(communicator, call());
    });
    const double start = yd__cuda_seconds();
    while (yd__communicator_is_busy(communicator)) yd__cuda_pause(start);
}

static bool yd__communicator_start_guard(yd__communicator *communicator)
{
    sigset_t all, before;
    sigfillset(&all);
    if (pthread_mutex_init(&communicator->lock, nullptr) != 0) return false;
    pthread_sigmask(SIG_BLOCK, &all, &before);
    const int code =
        pthread_create(&communicator->guard, nullptr, yd__communicator_guard, communicator);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (code != 0) pthread_mutex_destroy(&communicator->lock);
    return code == 0;
}

static yd_status yd__communicator_prepare(yd__communicator *communicator, yd_error *err)
{
    const yd__log *log = communicator->cuda->settings.log;
    if (yd__nccl_load(&communicator->nccl, err) != YD_OK) {
        const yd_error cause = *err;
        return YD__FAIL(err, YD_ERR_DEVICE,
                        "cannot load NCCL: %s; install NCCL 2.26 or later, as PyTorch's wheels do, "
                        "or use --backend tcp",
                        cause.text);
    }
    const yd__library_origin &origin = communicator->nccl.origin;
    YD__INFO(log, "NCCL %d.%d.%d from %s", origin.major, origin.minor, origin.patch, origin.path);
    const char *blocking = getenv("NCCL_COMM_BLOCKING");
    if (blocking && blocking[0] == '1')
        YD__WARN(log,
                 "with NCCL_COMM_BLOCKING=1, a rank that is lost can leave the others hanging");
    if (yd__communicator_start_guard(communicator)) return YD_OK;
    return YD__FAIL(err, YD_ERR_IO, "cannot start a thread");
}

static void yd__communicator_join(yd__communicator *communicator)
{
    yd__cuda *cuda = communicator->cuda;
    const yd__device_settings *settings = &cuda->settings;
    const yd__nccl *nccl = &communicator->nccl;
    yd__nccl_unique_id id = {};
    if (settings->rank == 0)
        yd__communicator_call(communicator, [&] { return nccl->get_unique_id(&id); });
    if (cuda->status == YD_OK)
        cuda->status = settings->host_broadcast(settings->group, &id, sizeof id, &cuda->error);

    yd__nccl_config config;
    communicator->deadline = yd__cuda_seconds() + YD__NCCL_JOIN_SECONDS;
    yd__communicator_call(communicator, [&] {
        return nccl->comm_init_rank_config(&communicator->handle, settings->world_size, id,
                                           settings->rank, &config);
    });
}

void yd__communicator_open(yd__cuda *cuda)
{
    yd__communicator *communicator = YD__CUDA_NEW(yd__communicator, 1);
    if (!communicator) return yd__cuda_fail(cuda, YD_ERR_MEMORY, "out of memory");
    communicator->cuda = cuda;
    cuda->status = yd__communicator_prepare(communicator, &cuda->error);
    if (cuda->status != YD_OK) return yd__cuda_delete(communicator);
    cuda->communicator = communicator;
    yd__communicator_join(communicator);
}

/* By now NCCL has copied its configuration files into the environment. */
void yd__communicator_confirm(yd__cuda *cuda)
{
    const yd__device_settings *settings = &cuda->settings;
    const char *algorithm = getenv("NCCL_ALGO");
    cuda->communicator->deadline = 0;
    if (algorithm)
        YD__INFO(settings->log, "NCCL joins %d ranks, with NCCL_ALGO=%s", settings->world_size,
                 algorithm);
    else
        YD__INFO(settings->log,
                 "NCCL joins %d ranks; for sums that repeat bit for bit, start the program with "
                 "NCCL_ALGO=Ring NCCL_NVLS_ENABLE=0",
                 settings->world_size);
}

void yd__communicator_sum(yd__cuda *cuda, void *data, size_t count, yd__reduce_type type,
                          cudaStream_t stream)
{
    yd__communicator *communicator = cuda->communicator;
    yd__communicator_call(communicator, [&] {
        return communicator->nccl.all_reduce(
            data, data, count, type == YD__REDUCE_FLOAT ? YD__NCCL_FLOAT32 : YD__NCCL_FLOAT64,
            YD__NCCL_SUM, communicator->handle, stream);
    });
}

/* Our sums have all run by now, so an abort after the deadline loses nothing. */
bool yd__communicator_close(yd__cuda *cuda)
{
    yd__communicator *communicator = cuda->communicator;
    if (!communicator) return true;
    cuda->communicator = nullptr;
    communicator->deadline = yd__cuda_seconds() + YD__NCCL_FINALIZE_SECONDS;
    yd__communicator_call(communicator,
                          [&] { return communicator->nccl.comm_finalize(communicator->handle); });
    yd__communicator_locked(communicator, [&] {
        communicator->fate = cuda->status == YD_OK ? YD__NCCL_DESTROY : YD__NCCL_ABORT;
    });

    const double start = yd__cuda_seconds();
    bool is_gone = false;
    while (!is_gone && yd__cuda_seconds() - start < YD__NCCL_ABORT_SECONDS) {
        yd__cuda_pause(start);
        yd__communicator_locked(communicator, [&] { is_gone = communicator->is_gone; });
    }
    if (!is_gone) {
        pthread_detach(communicator->guard); /* it keeps the memory, in case it ever returns */
        return false;
    }
    pthread_join(communicator->guard, nullptr);
    pthread_mutex_destroy(&communicator->lock);
    yd__cuda_delete(communicator);
    return true;
}
