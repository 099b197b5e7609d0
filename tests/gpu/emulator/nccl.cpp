/* NCCL between real processes. In each round every rank sends to all, and all reduce in rank order.
 */
#include "links.h"
#include "memory.h"
#include "reduce.h"
#include "work.h"

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <nccl.h>
#include <random>
#include <thread>
#include <unistd.h>

namespace emu
{

using Clock = std::chrono::steady_clock;

/* How many polls a non-blocking call stays in progress for, at the least. */
constexpr int SLOW_POLLS = 2;
constexpr int ALL_REDUCE = -1, ALL_GATHER = -2;

struct Signature {
    size_t count;
    ncclDataType_t type;
    int root;          /* of a broadcast, or ALL_REDUCE or ALL_GATHER */
    int64_t operation; /* an ncclRedOp_t, wide so that the struct has no padding */
};

struct Communicator {
    enum Phase { JOINING, READY, QUEUEING, FINALIZING, FINALIZED, FAILED, CLOSED };

    Gpu *gpu;
    int rank, rank_count;
    bool blocking;
    std::thread::id issuer = std::this_thread::get_id();
    Phase phase = JOINING;
    int slow_polls = SLOW_POLLS;
    Stream *queueing_on = nullptr;
    Links links;
    std::shared_ptr<Series> series = std::make_shared<Series>();
    Clock::time_point host_ran_at = Clock::now();
};

} // namespace emu

struct ncclComm {
    std::shared_ptr<emu::Communicator> shared; /* queued work outlives the handle */
};

namespace emu
{

static auto &handles = *new Handles<ncclComm>;
static auto &last_error = *new std::string;
static thread_local bool is_helper;

static ncclResult_t reject(ncclResult_t result, const std::string &why)
{
    note("NCCL: %s", why.c_str());
    last_error = why;
    return result;
}

static TaskPointer oldest_unfinished(Series &series)
{
    while (!series.empty() && series.front()->done) series.pop_front();
    return series.empty() ? nullptr : series.front();
}

static TaskPointer newest_unfinished(Series &series)
{
    return oldest_unfinished(series) ? series.back() : nullptr;
}

/* A GPU runs its queue whether or not its host waits. So when a peer waits for a collective that
 * this rank has queued, and the host is busy elsewhere, this thread runs it. */
static void help(std::shared_ptr<Communicator> comm)
{
    using std::chrono::milliseconds;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    is_helper = true;
    for (;; std::this_thread::sleep_for(milliseconds(5))) {
        Call call("NCCL's thread");
        if (comm->phase == Communicator::CLOSED) return;
        comm->links.pump(0);
        if (comm->links.has_mail() && Clock::now() - comm->host_ran_at > milliseconds(200))
            advance(oldest_unfinished(*comm->series));
    }
}

/* GPUs with one UUID count as two if NCCL_HOSTID differs, as in the real library. */
static std::string greeting(const Communicator &comm)
{
    const char *host = getenv("NCCL_HOSTID");
    return text("%d ranks\n%s\n", comm.rank_count, host ? host : "") +
           std::string(comm.gpu->uuid.bytes, sizeof comm.gpu->uuid.bytes);
}

static std::string check_greetings(const Communicator &comm)
{
    std::string own_count = text("%d ranks\n", comm.rank_count);
    for (int rank = 0; rank < comm.rank_count; rank++) {
        std::string_view said = comm.links.message_from(rank);
        if (said.substr(0, own_count.size()) != own_count)
            return text("rank %d counts another number of ranks", rank);
        for (int earlier = 0; earlier < rank; earlier++)
            if (comm.links.message_from(earlier) == said)
                return text("Duplicate GPU detected: ranks %d and %d", earlier, rank);
    }
    return "";
}

static void continue_joining(Communicator &comm)
{
    comm.links.pump(1);
    if (!comm.links.is_round_ready()) return;
    std::string problem = check_greetings(comm);
    comm.links.end_round();
    comm.phase = problem.empty() ? Communicator::READY : Communicator::FAILED;
    if (!problem.empty()) reject(ncclInvalidUsage, problem);
}

static void release_stream(Communicator &comm)
{
    if (comm.queueing_on) std::exchange(comm.queueing_on, nullptr)->awaits_collective = false;
}

static ncclResult_t progress(Communicator &comm)
{
    if (comm.slow_polls > 0) {
        comm.slow_polls--;
        return ncclInProgress;
    }
    if (comm.phase == Communicator::JOINING) continue_joining(comm);
    if (comm.phase == Communicator::QUEUEING) {
        release_stream(comm);
        comm.phase = Communicator::READY;
    }
    if (comm.phase == Communicator::FINALIZING && advance(newest_unfinished(*comm.series)))
        comm.phase = Communicator::FINALIZED;
    if (comm.phase == Communicator::FAILED) return ncclInvalidUsage;
    bool settled = comm.phase == Communicator::READY || comm.phase == Communicator::FINALIZED;
    return settled ? ncclSuccess : ncclInProgress;
}

static ncclResult_t begin(Call &call, Communicator &comm, Communicator::Phase phase)
{
    comm.phase = phase;
    comm.slow_polls = comm.blocking ? 0 : SLOW_POLLS;
    if (!comm.blocking) return ncclInProgress;
    ncclResult_t result;
    while ((result = progress(comm)) == ncclInProgress) call.pause();
    return result;
}

static ncclResult_t check_ready(const Call &call, const Communicator &comm)
{
    if (comm.phase == Communicator::READY) return ncclSuccess;
    return reject(ncclInvalidArgument,
                  text("%s on a communicator that is in progress, failed or finalized", call.name));
}

static std::string describe(const Signature &signature)
{
    std::string kind = signature.root == ALL_REDUCE ? "an all-reduce"
                       : signature.root == ALL_GATHER
                           ? "an all-gather"
                           : text("a broadcast from rank %d", signature.root);
    return text("%s of %zu values of %zu bytes", kind.c_str(), signature.count,
                element_bytes(signature.type));
}

/* One run of a collective. */
struct Collective {
    std::shared_ptr<Communicator> comm;
    Signature signature;
    const void *from;
    void *to;
    bool sent;

    size_t bytes() const
    {
        return settings.dry ? 0 : signature.count * element_bytes(signature.type);
    }

    void send()
    {
        DeviceWork work(*comm->gpu, "a collective");
        std::string message((const char *)&signature, sizeof signature);
        if (signature.root < 0 || signature.root == comm->rank)
            message.append((const char *)from, bytes());
        comm->links.send(message);
        sent = true;
    }

    void combine() const
    {
        DeviceWork work(*comm->gpu, "a collective");
        for (int rank = 0; rank < comm->rank_count; rank++) {
            const char *message = comm->links.message_from(rank).data();
            Signature theirs;
            memcpy(&theirs, message, sizeof theirs);
            if (memcmp(&theirs, &signature, sizeof theirs) != 0)
                fault("mismatched NCCL calls: rank %d queued %s, and rank %d %s", comm->rank,
                      describe(signature).c_str(), rank, describe(theirs).c_str());
            const char *values = message + sizeof theirs;
            if (signature.root == ALL_GATHER)
                memcpy((char *)to + rank * bytes(), values, bytes());
            else if (signature.root == ALL_REDUCE)
                reduce(to, values, bytes(), signature.type, (ncclRedOp_t)signature.operation, rank,
                       comm->rank_count);
            else if (signature.root == rank)
                memcpy(to, values, bytes());
        }
        if (settings.corrupts_all_reduce && signature.root == ALL_REDUCE && bytes() > 0)
            memset(to, 0x3f, element_bytes(signature.type));
    }

    bool operator()()
    {
        if (comm->phase == Communicator::CLOSED) {
            DeviceWork work(*comm->gpu, "an aborted collective");
            memset(to, POISON, bytes());
            return true;
        }
        if (!is_helper) comm->host_ran_at = Clock::now();
        if (!sent) send();
        comm->links.pump(1);
        if (!comm->links.is_round_ready()) return false;
        combine();
        comm->links.end_round();
        oldest_unfinished(*comm->series);
        counters.collectives++;
        return true;
    }
};

static ncclResult_t queue_collective(const char *function, const void *from, void *to,
                                     Signature signature, ncclComm_t handle, cudaStream_t on)
{
    Call call(function);
    std::shared_ptr<Communicator> comm = handles.get(call, handle).shared;
    if (ncclResult_t result = check_ready(call, *comm)) return result;
    if (signature.root >= comm->rank_count)
        return reject(ncclInvalidArgument, "a broadcast's root is not a rank");
    if (settings.p2p_fails) /* peers connect with the first collective */
        return reject(ncclUnhandledCudaError, "Cuda failure 101 'invalid device ordinal'");
    Stream &stream = stream_of(call, on);
    if (stream.gpu != comm->gpu) fault("%s's stream is on another GPU", function);
    size_t unit = element_bytes(signature.type), bytes = signature.count * unit;
    const size_t shares = signature.root == ALL_GATHER ? comm->rank_count : 1;
    require_device_range("a collective's result", *comm->gpu, to, shares * bytes, unit);
    if (signature.root < 0 || signature.root == comm->rank)
        require_device_range("a collective's input", *comm->gpu, from, bytes, unit);
    if (submit(call, stream, Collective{comm, signature, from, to, false}, comm->series))
        return reject(ncclUnhandledCudaError, "the stream takes no more work");
    stream.awaits_collective = true;
    comm->queueing_on = &stream;
    return begin(call, *comm, Communicator::QUEUEING);
}

/* It stops the collectives at once, and then waits until no graph holds the communicator. */
static void close_communicator(Call &call, ncclComm_t handle)
{
    Communicator &comm = *handle->shared;
    if (is_in_live_graph(*comm.series) && comm.issuer == std::this_thread::get_id())
        fault("%s would wait for ever: a graph that captured the communicator still lives",
              call.name);
    release_stream(comm);
    comm.links.close();
    comm.series->clear();
    comm.phase = Communicator::CLOSED;
    while (is_in_live_graph(*comm.series)) call.pause();
    handles.destroy(handle);
}

static bool is_blocking(const ncclConfig_t *config)
{
    const char *forced = getenv("NCCL_COMM_BLOCKING");
    if (forced && *forced) return strcmp(forced, "0") != 0;
    return !config || config->blocking != 0;
}

} // namespace emu

using namespace emu;

ncclResult_t ncclGetVersion(int *version)
{
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    static const char *const words[] = {"no error",       "CUDA error",       "system error",
                                        "internal error", "invalid argument", "invalid usage",
                                        "remote error",   "in progress"};
    return words[result];
}

const char *ncclGetLastError(ncclComm_t)
{
    Call call(__func__);
    return last_error.c_str();
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    std::random_device entropy;
    *id = {};
    text("yolodist-emulator-%d-%08x%08x", (int)getpid(), entropy(), entropy())
        .copy(id->internal, sizeof id->internal - 1);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *handle, int rank_count, ncclUniqueId id, int rank,
                                    ncclConfig_t *config)
{
    Call call(__func__);
    *handle = nullptr;
    if (call.usable() || check_outside_capture(call)) return ncclUnhandledCudaError;
    if (config && config->magic != 0xcafebeef)
        return reject(ncclInvalidArgument, "the config did not come from NCCL_CONFIG_INITIALIZER");
    if (rank < 0 || rank >= rank_count) return reject(ncclInvalidArgument, "there is no such rank");
    std::string name(id.internal, strnlen(id.internal, sizeof id.internal));
    if (name.rfind("yolodist-emulator-", 0) != 0)
        return reject(ncclInvalidArgument, "the id did not come from ncclGetUniqueId");
    auto comm = std::make_shared<Communicator>();
    comm->gpu = &call.gpu();
    comm->rank = rank;
    comm->rank_count = rank_count;
    comm->blocking = is_blocking(config);
    if (!comm->links.open(name, rank, rank_count)) {
        comm->links.close();
        return reject(ncclInvalidUsage, text("rank %d has joined already", rank));
    }
    comm->links.send(greeting(*comm));
    *handle = handles.add(new ncclComm{comm});
    std::thread(help, comm).detach();
    return begin(call, *comm, Communicator::JOINING);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t *state)
{
    Call call(__func__);
    *state = progress(*handles.get(call, handle).shared);
    return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream)
{
    return queue_collective(__func__, from, to, {count, type, ALL_REDUCE, operation}, comm, stream);
}

ncclResult_t ncclBroadcast(const void *from, void *to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream)
{
    return queue_collective(__func__, from, to, {count, type, root < 0 ? INT_MAX : root, ncclSum},
                            comm, stream);
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream)
{
    return queue_collective(__func__, from, to, {count, type, ALL_GATHER, ncclSum}, comm, stream);
}

ncclResult_t ncclCommFinalize(ncclComm_t handle)
{
    Call call(__func__);
    Communicator &comm = *handles.get(call, handle).shared;
    if (ncclResult_t result = check_ready(call, comm)) return result;
    return begin(call, comm, Communicator::FINALIZING);
}

ncclResult_t ncclCommDestroy(ncclComm_t handle)
{
    Call call(__func__);
    if (!handle) return ncclSuccess;
    Communicator &comm = *handles.get(call, handle).shared;
    if (comm.phase != Communicator::FINALIZED) {
        if (ncclResult_t result = check_ready(call, comm)) return result;
        synchronize(call, newest_unfinished(*comm.series));
    }
    close_communicator(call, handle);
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t handle)
{
    Call call(__func__);
    counters.aborts += handle != nullptr;
    if (handle) close_communicator(call, &handles.get(call, handle));
    return ncclSuccess;
}
