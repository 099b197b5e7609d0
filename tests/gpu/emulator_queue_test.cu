/* The emulator's streams, graphs, cuBLAS and NCCL. */
#include "gpu/emulator_trial.h"

#include <cublas_v2.h>
#include <nccl.h>

static __global__ void set(float *to, float value)
{
    *to = value;
}

static __global__ void add(float *to, const float *from)
{
    *to += *from;
}

static float read_across_streams(bool waits)
{
    cudaStream_t producer = new_stream(), consumer = new_stream();
    float *value = on_device<float>(1);
    CUDA(launch(set, {1, 1}, producer, value, 7));
    if (waits) CUDA(cudaStreamWaitEvent(consumer, record(producer)));
    return *download(value, 1, consumer);
}

/* The side stream must wait until the old value has been read, before it writes the next. */
static float overwrite_across_streams(bool waits)
{
    cudaStream_t main = new_stream(), side = new_stream();
    float zero = 0, one = 1, *sum = upload(&zero, 1, main), *value = upload(&one, 1, main);
    CUDA(cudaStreamSynchronize(main));
    CUDA(launch(add, {1, 1}, main, sum, value));
    if (waits) CUDA(cudaStreamWaitEvent(side, record(main)));
    CUDA(launch(set, {1, 1}, side, value, 10));
    CUDA(cudaStreamWaitEvent(main, record(side)));
    CUDA(launch(add, {1, 1}, main, sum, value));
    return *download(sum, 1, main);
}

TEST(a_missing_stream_wait_shows)
{
    CHECK_EQ(read_across_streams(true), 7);
    CHECK(isnan(read_across_streams(false)));
    int spoilt = 0;
    for (int i = 0; i < 20; i++) {
        CHECK_EQ(overwrite_across_streams(true), 11);
        spoilt += overwrite_across_streams(false) == 20;
    }
    CHECK_GT(spoilt, 10);
}

TEST(a_pinned_buffer_reused_too_early_shows)
{
    cudaStream_t stream = new_stream();
    float *pinned;
    CUDA(cudaMallocHost(&pinned, sizeof *pinned));
    for (bool waits : {true, false}) {
        *pinned = 1;
        float *copy = upload(pinned, 1, stream);
        cudaEvent_t copied = record(stream);
        CHECK_INT(cudaEventQuery(copied), cudaErrorNotReady);
        while (waits && cudaEventQuery(copied) != cudaSuccess) continue;
        *pinned = 2;
        CHECK_EQ(*download(copy, 1, stream), (waits ? 1 : 2));
    }
}

static void call_on_host(cudaHostFn_t function, void *user)
{
    cudaStream_t stream = new_stream();
    CUDA(launch(set, {1, 1}, stream, (float *)user, 3));
    CUDA(cudaLaunchHostFunc(stream, function, user));
    CUDA(cudaStreamSynchronize(stream));
}

TEST(host_functions_run_in_order_and_only_as_host_code)
{
    cudaHostFn_t twice = [](void *value) { *(float *)value *= 2; };
    CHECK_CONTAINS(REPORT_OF(call_on_host(twice, on_device<float>(1))), "host code touched");
    CHECK_CONTAINS(
        REPORT_OF(call_on_host([](void *value) { cudaFree(value); }, on_device<float>(1))),
        "a host function called cudaFree");
    float *pinned;
    CUDA(cudaMallocHost(&pinned, sizeof *pinned));
    call_on_host(twice, pinned);
    CHECK_EQ(*pinned, 6);
}

TEST(a_graph_replays_what_was_captured)
{
    cudaStream_t main = new_stream(), side = new_stream();
    float zero = 0, *sum = upload(&zero, 1, main), *value = on_device<float>(1);
    cudaGraphExec_t graph = capture(main, [&] {
        CUDA(cudaStreamWaitEvent(side, record(main)));
        CUDA(launch(set, {1, 1}, side, value, 5));
        CUDA(cudaStreamWaitEvent(main, record(side)));
        CUDA(launch(add, {1, 1}, main, sum, value));
    });
    CHECK_EQ(*download(sum, 1, main), 0);
    for (int i = 0; i < 3; i++) CUDA(cudaGraphLaunch(graph, main));
    CUDA(cudaGraphExecDestroy(graph));
    CHECK_EQ(*download(sum, 1, main), 15);
    emulator_counters counted = emulator_count();
    CHECK_EQ(counted.graph_launches, 3);
    CHECK_EQ(counted.kernels_run, 6);
    CHECK_EQ(counted.kernel_launches, 0);
}

template <typename Violation>
static void check_voids_capture(cudaError_t code, cudaError_t at_end, Violation violation)
{
    PASSES({
        cudaStream_t stream = new_stream();
        float *value = on_device<float>(1);
        cudaEvent_t outside = record(new_stream());
        cudaGraph_t graph;
        CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
        CHECK_INT(violation(stream, value, outside), code);
        CHECK_INT(cudaStreamEndCapture(stream, &graph), at_end);
        CHECK(!graph);
        CUDA(cudaStreamSynchronize(stream));
    });
}

TEST(capture_violations_void_the_capture)
{
    cudaError_t unsupported = cudaErrorStreamCaptureUnsupported;
    cudaError_t voided = cudaErrorStreamCaptureInvalidated;
    check_voids_capture(unsupported, voided,
                        [](auto stream, auto, auto) { return cudaStreamSynchronize(stream); });
    check_voids_capture(unsupported, voided,
                        [](auto, auto, auto) { return cudaDeviceSynchronize(); });
    check_voids_capture(unsupported, voided,
                        [](auto, auto value, auto) { return cudaMalloc(&value, 4); });
    check_voids_capture(unsupported, voided,
                        [](auto, auto, auto outside) { return cudaEventQuery(outside); });
    check_voids_capture(cudaErrorCapturedEvent, voided,
                        [](auto stream, auto, auto) { return cudaEventQuery(record(stream)); });
    check_voids_capture(
        cudaErrorStreamCaptureIsolation, voided,
        [](auto stream, auto, auto outside) { return cudaStreamWaitEvent(stream, outside); });
    check_voids_capture(cudaSuccess, cudaErrorStreamCaptureUnjoined,
                        [](auto stream, auto value, auto) {
                            cudaStream_t side = new_stream();
                            CUDA(cudaStreamWaitEvent(side, record(stream)));
                            return launch(set, {1, 1}, side, value, 1);
                        });
    CHECK_CONTAINS(REPORT_OF(cudaStreamBeginCapture(NULL, cudaStreamCaptureModeGlobal)),
                   "default stream");
}

enum { M = 19, N = 6, K = 21, LEADING = 23, STRIDE = LEADING * K };

static cublasStatus_t multiply(cublasHandle_t handle, bool a_turned, bool b_turned, const __half *a,
                               int lda, float beta, float *c, int batches)
{
    float alpha = 2;
    return cublasGemmStridedBatchedEx(
        handle, a_turned ? CUBLAS_OP_T : CUBLAS_OP_N, b_turned ? CUBLAS_OP_T : CUBLAS_OP_N, M, N, K,
        &alpha, a, CUDA_R_16F, lda, STRIDE, a + 1, CUDA_R_16F, LEADING, 0, &beta, c, CUDA_R_32F, M,
        M * N, batches, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

static cublasHandle_t new_handle(cudaStream_t stream)
{
    cublasHandle_t handle;
    CHECK_INT(cublasCreate(&handle), CUBLAS_STATUS_SUCCESS);
    CHECK_INT(cublasSetStream(handle, stream), CUBLAS_STATUS_SUCCESS);
    return handle;
}

TEST(cublas_multiplies_column_major)
{
    auto value = [](int i) { return (float)(i * i % 17 - 8); };
    __half host[2 * STRIDE];
    for (int i = 0; i < 2 * STRIDE; i++) host[i] = __float2half_rn(value(i));
    cudaStream_t stream = new_stream();
    cublasHandle_t handle = new_handle(stream);
    const __half *a = upload(host, 2 * STRIDE, stream);
    for (int turns = 0; turns < 4; turns++) {
        bool a_turned = turns & 1, b_turned = turns & 2;
        float *c = on_device<float>(2 * M * N);
        for (float beta : {0.0f, 0.5f})
            CHECK_INT(multiply(handle, a_turned, b_turned, a, LEADING, beta, c, 2), 0);
        const float *got = download(c, 2 * M * N, stream);
        for (int i = 0; i < 2 * M * N; i++) {
            int m = i % M, n = i / M % N, start = i / (M * N) * STRIDE;
            float sum = 0;
            for (int k = 0; k < K; k++)
                sum += value(start + (a_turned ? m * LEADING + k : k * LEADING + m)) *
                       value(1 + (b_turned ? k * LEADING + n : n * LEADING + k));
            CHECK_NEAR(got[i], 3 * sum, 0);
        }
    }
}

TEST(cublas_checks_its_arguments)
{
    auto attempt = [](int lda, int batches, bool sets_stream_last) {
        cudaStream_t stream = new_stream();
        cublasHandle_t handle = new_handle(stream);
        __half *a = on_device<__half>(STRIDE);
        float *c = on_device<float>(2 * M * N);
        cublasStatus_t status = cublasSetWorkspace(handle, on_device<char>(1024), 1024);
        if (sets_stream_last) cublasSetStream(handle, stream);
        capture(stream, [&] { status = multiply(handle, true, false, a, lda, 0, c, batches); });
        return status;
    };
    PASSES(CHECK_INT(attempt(K, 1, false), CUBLAS_STATUS_SUCCESS));
    PASSES(CHECK_INT(attempt(K - 1, 1, false), CUBLAS_STATUS_INVALID_VALUE));
    CHECK_CONTAINS(REPORT_OF(attempt(K, 2, false)), "cuBLAS's A is out of bounds");
    CHECK_CONTAINS(REPORT_OF(attempt(K, 1, true)), "no workspace");
}

struct member {
    int rank;
    ncclComm_t comm;
    cudaStream_t stream;
    ncclResult_t joined;

    ncclResult_t settle(ncclResult_t state) const
    {
        CHECK_INT(state, ncclInProgress);
        while (state == ncclInProgress) CHECK_INT(ncclCommGetAsyncError(comm, &state), ncclSuccess);
        return state;
    }
    ncclResult_t begin_sum(float *values, size_t count) const
    {
        return ncclAllReduce(values, values, count, ncclFloat, ncclSum, comm, stream);
    }
    void sum(float *values, size_t count) const
    {
        CHECK_INT(settle(begin_sum(values, count)), ncclSuccess);
    }
};

/* Runs `body` in a process for each rank, and returns what rank 0 said. */
template <typename Body>
static const char *on_ranks(int count, int exit_code, Body body, bool on_one_gpu = false)
{
    ncclUniqueId id;
    CHECK_INT(ncclGetUniqueId(&id), ncclSuccess);
    pid_t *children = (pid_t *)test_alloc(count, sizeof *children);
    for (int rank = 0; rank < count; rank++)
        children[rank] = start_child([&] {
            CUDA(cudaSetDevice(on_one_gpu ? 0 : rank));
            member self = {rank, NULL, new_stream(), ncclSuccess};
            ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
            config.blocking = 0;
            self.joined = self.settle(ncclCommInitRankConfig(&self.comm, count, id, rank, &config));
            body(self);
        });
    for (int rank = 1; rank < count; rank++) finish_child(children[rank], exit_code);
    return finish_child(children[0], exit_code);
}

TEST(nccl_sums_and_broadcasts_on_streams_and_in_graphs)
{
    on_ranks(3, EXIT_SUCCESS, [](member self) {
        enum { COUNT = 300000 }; /* more than a socket holds */
        float *host = (float *)test_alloc(COUNT, sizeof *host);
        for (int i = 0; i < COUNT; i++) host[i] = (float)(i % 100 + self.rank);
        float *sums = upload(host, COUNT, self.stream), *copies = upload(host, COUNT, self.stream);
        self.sum(sums, COUNT);
        cudaGraphExec_t graph = capture(self.stream, [&] {
            self.sum(sums, COUNT);
            CHECK_INT(self.settle(ncclBroadcast(copies, copies, COUNT, ncclFloat, 2, self.comm,
                                                self.stream)),
                      ncclSuccess);
        });
        for (int i = 0; i < 2; i++) CUDA(cudaGraphLaunch(graph, self.stream));
        const float *summed = download(sums, COUNT, self.stream);
        const float *copied = download(copies, COUNT, self.stream);
        for (int i = 0; i < COUNT; i++) {
            CHECK_EQ(summed[i], (float)(27 * (i % 100 + 1)));
            CHECK_EQ(copied[i], (float)(i % 100 + 2));
        }
        CUDA(cudaGraphExecDestroy(graph));
        CHECK_INT(self.settle(ncclCommFinalize(self.comm)), ncclSuccess);
        CHECK_INT(ncclCommDestroy(self.comm), ncclSuccess);
    });
}

TEST(nccl_serves_a_peer_while_the_host_is_busy_elsewhere)
{
    on_ranks(2, EXIT_SUCCESS, [](member self) {
        float one = 1, *value = upload(&one, 1, self.stream);
        self.sum(value, 1);
        while (self.rank == 1 && access("summed", F_OK) != 0) usleep(1000);
        CHECK_EQ(*download(value, 1, self.stream), 2);
        test_write_file("summed", "");
    });
}

TEST(nccl_reports_mismatched_calls)
{
    const char *report = on_ranks(2, EMULATOR_EXIT_FAULT, [](member self) {
        self.sum(on_device<float>(9), 8 + self.rank);
        cudaStreamSynchronize(self.stream);
    });
    CHECK_CONTAINS(report, "rank 0 queued an all-reduce of 8 values of 4 bytes, and rank 1 an "
                           "all-reduce of 9");
}

TEST(nccl_never_finishes_without_a_peer_until_it_is_aborted)
{
    on_ranks(2, EXIT_SUCCESS, [](member self) {
        if (self.rank == 1) return;
        float one = 1, *value = upload(&one, 1, self.stream);
        self.sum(value, 1);
        for (int i = 0; i < 100; i++) {
            ncclResult_t state;
            CHECK_INT(cudaStreamQuery(self.stream), cudaErrorNotReady);
            CHECK_EQ(ncclCommGetAsyncError(self.comm, &state), ncclSuccess);
            CHECK_EQ(state, ncclSuccess);
        }
        CHECK_INT(ncclCommAbort(self.comm), ncclSuccess);
        CHECK(isnan(*download(value, 1, self.stream)));
    });
}

TEST(nccl_refuses_two_ranks_on_one_gpu)
{
    auto body = [](member self) {
        CHECK_INT(self.joined, ncclInvalidUsage);
        CHECK_CONTAINS(ncclGetLastError(self.comm), "Duplicate GPU");
    };
    on_ranks(2, EXIT_SUCCESS, body, true);
}

TEST(nccl_enforces_its_rules_of_use)
{
    auto report_of = [](void (*body)(member)) { return on_ranks(1, EMULATOR_EXIT_FAULT, body); };
    CHECK_CONTAINS(report_of([](member self) {
                       float *value = on_device<float>(1);
                       CHECK_INT(self.begin_sum(value, 1), ncclInProgress);
                       CHECK_INT(self.begin_sum(value, 1), ncclInvalidArgument);
                       record(self.stream);
                   }),
                   "cudaEventRecord used a stream while a collective for it was still");
    CHECK_CONTAINS(report_of([](member self) {
                       float *value = on_device<float>(1);
                       capture(self.stream, [&] { self.sum(value, 1); });
                       ncclCommAbort(self.comm);
                   }),
                   "a graph that captured the communicator still lives");
}
