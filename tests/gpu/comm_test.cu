/* The public collectives, on a program's own stream and memory. */
#include "gpu/runtime_trial.h"

extern "C" {
#include "dist/group_state.h"
#include "support/reductions.h"
}

#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CUDA(call) CHECK_INT(call, cudaSuccess)

static cudaStream_t stream;

static void open_gpu(yd_group *group)
{
    int gpu = -1;
    CHECK_OK(yd_group_open_gpu(group, &gpu, &test_error));
    CHECK_EQ(gpu, yd_group_rank(group));
    CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
}

static char *upload(const void *host, size_t bytes)
{
    char *device = nullptr;
    CUDA(cudaMalloc(&device, bytes));
    CUDA(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, stream));
    return device;
}

static void download_and_free(yd_group *group, void *host, char *device, size_t bytes)
{
    CHECK_OK(yd_group_gpu_barrier(group, stream, &test_error));
    CUDA(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream));
    CUDA(cudaFree(device));
}

static void all_reduce(yd_group *group, void *values, size_t count, size_t bytes, yd_dtype type,
                       yd_reduction reduction)
{
    char *device = upload(values, bytes);
    CHECK_OK(yd_group_gpu_all_reduce(group, device, count, type, reduction, stream, &test_error));
    download_and_free(group, values, device, bytes);
}

static void check_moves(yd_group *group, size_t size)
{
    const size_t rank = yd_group_rank(group), total = size * yd_group_size(group);
    uint8_t *wanted = (uint8_t *)test_alloc(total, 1), *got = (uint8_t *)test_alloc(total, 1);
    for (size_t i = 0; i < total; i++) wanted[i] = (uint8_t)(i % 251);
    char *mine = upload(wanted + rank * size, size), *all = upload(got, total);
    CHECK_OK(yd_group_gpu_all_gather(group, mine, all, size, stream, &test_error));
    CHECK_OK(yd_group_gpu_broadcast(group, mine, size, stream, &test_error));
    download_and_free(group, got, all, total);
    CHECK_EQ(memcmp(got, wanted, total), 0);
    memset(got, 0, size);
    download_and_free(group, got, mine, size);
    CHECK_EQ(memcmp(got, wanted, size), 0);
}

static void check_collectives(yd_group *group)
{
    open_gpu(group);
    test_check_reductions(group, 37, all_reduce);
    check_moves(group, group->is_staged ? 3000001 : 1001); /* more than one staging buffer */
    CHECK_OK(yd_group_gpu_broadcast(group, nullptr, 0, stream, &test_error));
    CUDA(cudaStreamDestroy(stream));
    yd__group_close_gpu(group);
    CHECK_EQ(emulator_count().collectives > 0, yd_group_size(group) > 1 && !group->is_staged);
    CHECK_EQ(emulator_count().aborts, 0);
    CHECK_EQ(emulator_count().live_objects, 0);
}

TEST(collectives_go_through_nccl)
{
    test_run_group(3, check_collectives);
}

TEST(collectives_go_through_the_host_without_nccl)
{
    set("YOLODIST_EMU_MISSING", "nccl");
    test_run_group(1, check_collectives);
    test_run_group(3, [](yd_group *group) {
        group->is_staged = true;
        check_collectives(group);
    });
}

TEST(a_graph_repeats_a_collective)
{
    test_run_group(2, [](yd_group *group) {
        int32_t value = 1 + yd_group_rank(group);
        cudaGraph_t graph = nullptr;
        cudaGraphExec_t executable = nullptr;
        open_gpu(group);
        char *device = upload(&value, sizeof value);
        CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
        CHECK_OK(yd_group_gpu_all_reduce(group, device, 1, YD_INT32, YD_REDUCE_SUM, stream,
                                         &test_error));
        CUDA(cudaStreamEndCapture(stream, &graph));
        CUDA(cudaGraphInstantiate(&executable, graph));
        for (int i = 0; i < 3; i++) CUDA(cudaGraphLaunch(executable, stream));
        download_and_free(group, &value, device, sizeof value);
        CHECK_EQ(value, 12);
        CUDA(cudaGraphExecDestroy(executable));
        CUDA(cudaGraphDestroy(graph));
    });
}

TEST(a_rank_without_a_gpu_is_named_on_all)
{
    set("YOLODIST_EMU_CARDS", "2");
    test_run_group(3, [](yd_group *group) {
        int gpu = -1;
        CHECK_REFUSED(yd_group_open_gpu(group, &gpu, &test_error), "there is no GPU 2: 2 are");
        CHECK_CONTAINS(test_error.text, "rank 2 ");
    });
}

TEST(a_rank_that_sees_one_gpu_takes_it)
{
    test_run_group(2, [](yd_group *group) {
        int gpu = -1;
        set("CUDA_VISIBLE_DEVICES", yd_group_rank(group) ? "3" : "1");
        CHECK_OK(yd_group_open_gpu(group, &gpu, &test_error));
        CHECK_EQ(gpu, 0);
    });
}

TEST(bad_arguments_are_refused)
{
    yd_group *group = test_lone_group();
    yd_error *error = &test_error;
    int gpu = 3;
    CHECK_OK(yd_group_open_gpu(group, &gpu, error));
    CHECK_EQ(gpu, 3);
    CHECK_REFUSED(yd_group_open_gpu(group, &gpu, error), "has a GPU already");
    CHECK_REFUSED(yd_group_gpu_barrier(nullptr, stream, error), "group is NULL");
    CHECK_REFUSED(yd_group_gpu_broadcast(group, nullptr, 1, stream, error), "data is NULL");
    CHECK_REFUSED(yd_group_gpu_all_gather(group, nullptr, &gpu, 1, stream, error), "mine is NULL");
    CHECK_REFUSED(
        yd_group_gpu_all_reduce(group, &gpu, 1, (yd_dtype)0, YD_REDUCE_SUM, stream, error),
        "type must be");
}

/* The emulator would end the process, had the two calls reached NCCL. */
TEST(ranks_out_of_step_are_named)
{
    test_run_group(2, [](yd_group *group) {
        const float values[9] = {};
        open_gpu(group);
        CHECK_EQ(yd_group_gpu_all_reduce(group, upload(values, sizeof values),
                                         8 + yd_group_rank(group), YD_FLOAT32, YD_REDUCE_MEAN,
                                         stream, &test_error),
                 YD_ERR_PEER);
        CHECK_CONTAINS(test_error.text, "rank 1 ");
        CHECK_CONTAINS(test_error.text, "an all-reduce (mean) of 9 fp32 on the GPU");
    });
}

TEST(a_wait_for_the_stream_ends_when_a_rank_dies)
{
    pid_t children[2];
    int status = 0;
    test_start_group(
        test_new_job(2),
        [](yd_group *group) {
            const float value = 1;
            open_gpu(group);
            char *device = upload(&value, sizeof value);
            if (yd_group_rank(group) ==
                1) { /* It passes the check on the host, and queues nothing. */
                const yd__comm_op sum = {YD__ALL_REDUCE, device,       device, 1, 4,
                                         YD_FLOAT32,     YD_REDUCE_SUM};
                CHECK_OK(yd__group_match_gpu_op(group, &sum, &test_error));
                test_await_file("queued");
                raise(SIGKILL);
            }
            CHECK_OK(yd_group_gpu_all_reduce(group, device, 1, YD_FLOAT32, YD_REDUCE_SUM, stream,
                                             &test_error));
            test_write_file("queued", "");
            CUDA(cudaStreamSynchronize(stream));
            CHECK_EQ(yd_group_gpu_barrier(group, stream, &test_error), YD_ERR_PEER);
            CHECK_CONTAINS(test_error.text, "rank 1 ");

            /* What the aborted collective left must not replace a good checkpoint. */
            yd_options *options = nullptr;
            float result = 0;
            const yd_part part = {"value", &result, sizeof result};
            CHECK_OK(yd_options_create(YD_FOR_GROUP, &options, &test_error));
            CHECK_EQ(yd_checkpoint_save(group, "invalid.zip", options, &part, 1, &test_error),
                     YD_ERR_PEER);
            CHECK_NE(access("invalid.zip", F_OK), 0);
            yd_options_destroy(options);
        },
        children);
    CHECK_EQ(waitpid(children[1], &status, 0), children[1]);
    CHECK(WIFSIGNALED(status));
    test_await_success(children[0]);
}
