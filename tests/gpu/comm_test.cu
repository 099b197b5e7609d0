/* The communicator by itself, on a program's own stream and memory. */
#include "cuda/comm/connect.cuh"
#include "gpu/runtime_trial.h"

#define CUDA(call) CHECK_INT(call, cudaSuccess)

TEST(ranks_all_reduce_with_no_device_open)
{
    test_run_group(3, [](yd_group *group) {
        const yd__device_settings own = rank_settings(group);
        const yd__comm_settings settings = {
            own.index,           own.rank,           own.world_size, own.log, own.group,
            own.host_all_reduce, own.host_broadcast, own.check_peers};
        yd__comm *comm = nullptr;
        cudaStream_t stream = nullptr;
        double *on_gpu = nullptr, value = own.rank + 0.5;
        CUDA(cudaSetDevice(own.index));
        CHECK_OK(yd__comm_connect(&settings, &comm, &test_error));
        CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        CUDA(cudaMalloc(&on_gpu, sizeof value));
        CUDA(cudaMemcpyAsync(on_gpu, &value, sizeof value, cudaMemcpyHostToDevice, stream));
        CHECK_OK(yd__comm_all_reduce(comm, on_gpu, 1, YD__REDUCE_DOUBLE, stream, &test_error));
        while (cudaStreamQuery(stream) == cudaErrorNotReady)
            CHECK_OK(yd__comm_poll(comm, &test_error));
        CUDA(cudaMemcpyAsync(&value, on_gpu, sizeof value, cudaMemcpyDeviceToHost, stream));
        CUDA(cudaStreamSynchronize(stream));
        CHECK_EQ(value, 4.5);

        CHECK(yd__comm_close(comm, false));
        CUDA(cudaFree(on_gpu));
        CUDA(cudaStreamDestroy(stream));
        CHECK_EQ(emulator_count().aborts, 0);
        CHECK_EQ(emulator_count().live_objects, 0);
    });
}
