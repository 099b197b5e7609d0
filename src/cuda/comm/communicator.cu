#include "cuda/comm/communicator.cuh"

#include "cuda/comm/nccl.cuh"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define YD__NCCL_JOIN_SECONDS 180.0
#define YD__NCCL_FINALIZE_SECONDS 30.0
#define YD__NCCL_ABORT_SECONDS 15.0
#define YD__NCCL_BLAME_SECONDS 1.0 /* for the control connection to name the rank at fault */
#define YD__NCCL_GRACE_SECONDS 3.0 /* for the issuing thread to notice a fault by itself */
#define YD__NCCL_POLL_SECONDS 0.02
#define YD__NCCL_ADVICE "NCCL_DEBUG=INFO tells more, and --backend tcp works without NCCL"

/* What the issuing thread asks of the watchdog. */
enum yd__nccl_request { YD__NCCL_KEEP, YD__NCCL_DESTROY, YD__NCCL_ABORT };

struct yd__comm {
    yd__comm_settings settings;
    yd__nccl nccl;
    pthread_t watchdog;
    double deadline; /* 0 when there is none */

    pthread_mutex_t lock; /* over the rest, and over every use of the handle */
    yd__nccl_comm handle;
    yd__nccl_request request;
    bool is_closed;
    yd_status status;
    yd_error error;
};

template <typename Run> static void yd__comm_locked(yd__comm *comm, Run run)
{
    pthread_mutex_lock(&comm->lock);
    run();
    pthread_mutex_unlock(&comm->lock);
}

/* Under device cgroups a rank cannot open the GPU that NCCL picks for a peer-to-peer transfer. */
static const char *yd__comm_advice(const char *detail)
{
    if (!strstr(detail, "invalid device ordinal") && !getenv("SLURM_GPUS_PER_TASK")) return "";
    return "each rank must see all the GPUs of its machine, so under Slurm ask for "
           "--gpus-per-node and not --gpus-per-task; ";
}

/* Under the lock. */
static void yd__comm_note(yd__comm *comm, yd__nccl_result result)
{
    if (result == YD__NCCL_SUCCESS || result == YD__NCCL_IN_PROGRESS || comm->status != YD_OK)
        return;
    const char *detail = comm->nccl.get_last_error(nullptr);
    if (!detail) detail = "";
    comm->status = YD__FAIL(&comm->error, YD_ERR_DEVICE, "NCCL failed: %s%s%s; %s" YD__NCCL_ADVICE,
                            comm->nccl.get_error_string(result), detail[0] ? ": " : "", detail,
                            yd__comm_advice(detail));
}

/* Under the lock. Returns whether NCCL is still at work on the last call. */
static bool yd__comm_update(yd__comm *comm)
{
    const yd__comm_settings *settings = &comm->settings;
    if (comm->status == YD_OK) comm->status = settings->host->check(settings->group, &comm->error);
    if (!comm->handle) return false;
    yd__nccl_result state = YD__NCCL_SUCCESS;
    yd__comm_note(comm, comm->nccl.comm_get_async_error(comm->handle, &state));
    yd__comm_note(comm, state);
    return state == YD__NCCL_IN_PROGRESS;
}

static void *yd__comm_watchdog(void *context)
{
    yd__comm *comm = (yd__comm *)context;
    cudaSetDevice(comm->settings.gpu_index);
    double last_ok = yd__cuda_seconds();
    pthread_mutex_lock(&comm->lock);
    while (comm->request == YD__NCCL_KEEP) {
        yd__comm_update(comm);
        if (comm->status == YD_OK) last_ok = yd__cuda_seconds();
        if (yd__cuda_seconds() - last_ok > YD__NCCL_GRACE_SECONDS) break;
        pthread_mutex_unlock(&comm->lock);
        yd__cuda_sleep(YD__NCCL_POLL_SECONDS);
        pthread_mutex_lock(&comm->lock);
    }
    /* The abort lets the streams finish, so the group must fail first: no checkpoint may follow. */
    if (comm->request == YD__NCCL_KEEP)
        comm->settings.host->fail(comm->settings.group, comm->error.text);
    const yd__nccl_comm handle = comm->handle;
    const auto end =
        comm->request == YD__NCCL_DESTROY ? comm->nccl.comm_destroy : comm->nccl.comm_abort;
    comm->handle = nullptr;
    pthread_mutex_unlock(&comm->lock);

    if (handle) end(handle);
    yd__comm_locked(comm, [&] { comm->is_closed = true; });
    return nullptr;
}

/* NCCL sees only a closed socket. The control connection knows who closed it, and why. */
static yd_status yd__comm_blame(const yd__comm *comm, yd_status status, yd_error *err)
{
    const double start = yd__cuda_seconds();
    while (status != YD_ERR_PEER && yd__cuda_seconds() - start < YD__NCCL_BLAME_SECONDS) {
        if (comm->settings.host->check(comm->settings.group, err) != YD_OK) status = YD_ERR_PEER;
        yd__cuda_pause(start);
    }
    return status;
}

/* A call in progress may yet touch its stream, so a failure is reported only once that call has
 * ended, or the watchdog has ended it. */
static yd_status yd__comm_progress(yd__comm *comm, bool *in_progress, yd_error *err)
{
    yd_status status = YD_OK;
    yd__comm_locked(comm, [&] {
        *in_progress = yd__comm_update(comm);
        if (!*in_progress) status = comm->status;
        if (status != YD_OK) *err = comm->error;
    });
    if (status != YD_OK) return yd__comm_blame(comm, status, err);
    if (comm->deadline == 0 || yd__cuda_seconds() <= comm->deadline) return YD_OK;
    return YD__FAIL(err, YD_ERR_PEER,
                    "NCCL did not connect the ranks in %d s. Between machines, set "
                    "NCCL_SOCKET_IFNAME and open the firewall; within one, try "
                    "NCCL_P2P_DISABLE=1. " YD__NCCL_ADVICE,
                    (int)YD__NCCL_JOIN_SECONDS);
}

yd_status yd__comm_poll(yd__comm *comm, yd_error *err)
{
    bool in_progress = false;
    return yd__comm_progress(comm, &in_progress, err);
}

/* It polls, because a collective whose peer has gone never ends. The communicator is asked last: an
 * abort lets the stream finish, but voids the result. */
yd_status yd__comm_wait(yd__comm *comm, cudaStream_t stream, yd_error *err)
{
    for (const double start = yd__cuda_seconds();; yd__cuda_pause(start)) {
        const cudaError_t result = cudaStreamQuery(stream);
        if (comm) YD__TRY(yd__comm_poll(comm, err));
        if (result != cudaErrorNotReady) return yd__comm_check(result, err);
    }
}

/* Until a call has left ncclInProgress, neither its stream nor the communicator may be used. */
template <typename Call> static yd_status yd__comm_call(yd__comm *comm, yd_error *err, Call call)
{
    yd__comm_locked(comm, [&] {
        if (comm->status == YD_OK) yd__comm_note(comm, call());
    });
    const double start = yd__cuda_seconds();
    for (bool in_progress = false;; yd__cuda_pause(start)) {
        YD__TRY(yd__comm_progress(comm, &in_progress, err));
        if (!in_progress) return YD_OK;
    }
}

static bool yd__comm_start_watchdog(yd__comm *comm)
{
    sigset_t all, before;
    sigfillset(&all);
    if (pthread_mutex_init(&comm->lock, nullptr) != 0) return false;
    pthread_sigmask(SIG_BLOCK, &all, &before);
    const int code = pthread_create(&comm->watchdog, nullptr, yd__comm_watchdog, comm);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (code != 0) pthread_mutex_destroy(&comm->lock);
    return code == 0;
}

static yd_status yd__comm_prepare(yd__comm *comm, yd_error *err)
{
    const yd__log *log = comm->settings.log;
    if (yd__nccl_load(&comm->nccl, err) != YD_OK) {
        const yd_error cause = *err;
        return YD__FAIL(err, YD_ERR_DEVICE,
                        "cannot load NCCL: %s; install NCCL 2.26 or later, as PyTorch's wheels do, "
                        "or use --backend tcp",
                        cause.text);
    }
    const yd__library_origin &origin = comm->nccl.origin;
    YD__INFO(log, "NCCL %d.%d.%d from %s", origin.major, origin.minor, origin.patch, origin.path);
    const char *blocking = getenv("NCCL_COMM_BLOCKING");
    if (blocking && blocking[0] == '1')
        YD__WARN(log,
                 "with NCCL_COMM_BLOCKING=1, a rank that is lost can leave the others hanging");
    if (yd__comm_start_watchdog(comm)) return YD_OK;
    return YD__FAIL(err, YD_ERR_IO, "cannot start a thread");
}

static yd_status yd__comm_join(yd__comm *comm, yd_error *err)
{
    const yd__comm_settings *settings = &comm->settings;
    yd__nccl_unique_id id = {};
    yd__nccl_config config;
    if (settings->rank == 0)
        YD__TRY(yd__comm_call(comm, err, [&] { return comm->nccl.get_unique_id(&id); }));
    YD__TRY(settings->host->broadcast(settings->group, &id, sizeof id, err));
    comm->deadline = yd__cuda_seconds() + YD__NCCL_JOIN_SECONDS;
    return yd__comm_call(comm, err, [&] {
        return comm->nccl.comm_init_rank_config(&comm->handle, settings->world_size, id,
                                                settings->rank, &config);
    });
}

yd_status yd__comm_init(const yd__comm_settings *settings, yd__comm **comm, yd_error *err)
{
    yd__comm *made = YD__CUDA_NEW(yd__comm, 1);
    if (!made) return YD__FAIL_MEMORY(err);
    made->settings = *settings;
    const yd_status status = yd__comm_prepare(made, err);
    if (status != YD_OK) {
        yd__cuda_delete(made);
        return status;
    }
    *comm = made;
    return yd__comm_join(made, err);
}

/* By now NCCL has copied its configuration files into the environment. */
void yd__comm_connected(yd__comm *comm)
{
    const yd__comm_settings *settings = &comm->settings;
    const char *algorithm = getenv("NCCL_ALGO");
    comm->deadline = 0;
    if (algorithm)
        YD__INFO(settings->log, "NCCL joins %d ranks, with NCCL_ALGO=%s", settings->world_size,
                 algorithm);
    else
        YD__INFO(settings->log,
                 "NCCL joins %d ranks; for sums that repeat bit for bit, start the program with "
                 "NCCL_ALGO=Ring NCCL_NVLS_ENABLE=0",
                 settings->world_size);
}

yd_status yd__comm_run(yd__comm *comm, const yd__comm_op *op, cudaStream_t stream, yd_error *err)
{
    /* In the order of yd_dtype and yd_reduction. */
    static const yd__nccl_data_type types[] = {
        YD__NCCL_FLOAT32, YD__NCCL_FLOAT64, YD__NCCL_FLOAT16, YD__NCCL_BFLOAT16,
        YD__NCCL_UINT8,   YD__NCCL_INT32,   YD__NCCL_INT64};
    static const yd__nccl_red_op reductions[] = {YD__NCCL_SUM, YD__NCCL_AVG, YD__NCCL_MAX};
    const yd__nccl &nccl = comm->nccl;
    const yd__nccl_data_type type = types[op->type - YD_FLOAT32];
    return yd__comm_call(comm, err, [&] {
        if (op->kind == YD__BROADCAST)
            return nccl.broadcast(op->from, op->to, op->count, type, 0, comm->handle, stream);
        if (op->kind == YD__ALL_GATHER)
            return nccl.all_gather(op->from, op->to, op->count, type, comm->handle, stream);
        return nccl.all_reduce(op->from, op->to, op->count, type,
                               reductions[op->reduction - YD_REDUCE_SUM], comm->handle, stream);
    });
}

/* The collectives have all run by the time it finalizes, so an abort after that loses nothing. */
bool yd__comm_close(yd__comm *comm, bool aborts)
{
    yd_error unread;
    if (!comm) return true;
    comm->deadline = yd__cuda_seconds() + YD__NCCL_FINALIZE_SECONDS;
    const bool is_finalized = !aborts && yd__comm_call(comm, &unread, [&] {
                                             return comm->nccl.comm_finalize(comm->handle);
                                         }) == YD_OK;
    yd__comm_locked(comm,
                    [&] { comm->request = is_finalized ? YD__NCCL_DESTROY : YD__NCCL_ABORT; });

    const double start = yd__cuda_seconds();
    bool is_closed = false;
    while (!is_closed && yd__cuda_seconds() - start < YD__NCCL_ABORT_SECONDS) {
        yd__cuda_pause(start);
        yd__comm_locked(comm, [&] { is_closed = comm->is_closed; });
    }
    if (!is_closed) {
        pthread_detach(comm->watchdog); /* it keeps the memory, in case it ever returns */
        return false;
    }
    pthread_join(comm->watchdog, nullptr);
    pthread_mutex_destroy(&comm->lock);
    yd__cuda_delete(comm);
    return true;
}
