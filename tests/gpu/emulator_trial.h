/* What the emulator's own tests share. Each shows that a mistake is caught, and that the same code
 * without the mistake passes. */
#ifndef TESTS_GPU_EMULATOR_TRIAL_H
#define TESTS_GPU_EMULATOR_TRIAL_H

#include "support/test.h"

#include <emulated_ptx.h>
#include <emulator.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define CUDA(call) CHECK_INT(call, cudaSuccess)

/* Runs `body` in a process of its own, whose standard error goes to a file. */
template <typename Body> static pid_t start_child(Body body)
{
    fflush(NULL);
    pid_t child = fork();
    CHECK_GE(child, 0);
    if (child > 0) return child;
    CHECK(freopen(test_format("%d.err", (int)getpid()), "w", stderr));
    setvbuf(stderr, NULL, _IONBF, 0);
    body();
    exit(EXIT_SUCCESS);
}

/* Returns what the child said. */
static inline const char *finish_child(pid_t child, int exit_code)
{
    int status = 0;
    CHECK_EQ(waitpid(child, &status, 0), child);
    const char *said = test_read_file(test_format("%d.err", (int)child), NULL);
    if (!WIFEXITED(status) || WEXITSTATUS(status) != exit_code)
        FAIL("a child ended with status %#x, not code %d, and said: %s", status, exit_code, said);
    return said;
}

#define PASSES(...) finish_child(start_child([&] { __VA_ARGS__; }), EXIT_SUCCESS)
#define REPORT_OF(...) finish_child(start_child([&] { __VA_ARGS__; }), EMULATOR_EXIT_FAULT)

static inline cudaStream_t new_stream()
{
    cudaStream_t stream;
    CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

static inline cudaEvent_t record(cudaStream_t stream)
{
    cudaEvent_t event;
    CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    CUDA(cudaEventRecord(event, stream));
    return event;
}

template <typename T> static T *on_device(size_t count)
{
    T *memory;
    CUDA(cudaMalloc(&memory, count * sizeof(T)));
    return memory;
}

template <typename T> static T *upload(const T *host, size_t count, cudaStream_t stream)
{
    T *memory = on_device<T>(count);
    CUDA(cudaMemcpyAsync(memory, host, count * sizeof(T), cudaMemcpyHostToDevice, stream));
    return memory;
}

template <typename T> static T *download(const T *memory, size_t count, cudaStream_t stream)
{
    T *host = (T *)test_alloc(count, sizeof(T));
    CUDA(cudaMemcpyAsync(host, memory, count * sizeof(T), cudaMemcpyDeviceToHost, stream));
    CUDA(cudaStreamSynchronize(stream));
    return host;
}

struct geometry {
    dim3 grid, block;
    size_t shared_bytes = 0;
};

template <typename... Parameters>
static cudaError_t launch(void (*kernel)(Parameters...), geometry size, cudaStream_t stream,
                          std::decay_t<Parameters>... arguments)
{
    void *pointers[] = {&arguments...};
    return cudaLaunchKernel(kernel, size.grid, size.block, pointers, size.shared_bytes, stream);
}

template <typename... Parameters>
static void run(void (*kernel)(Parameters...), geometry size, std::decay_t<Parameters>... arguments)
{
    cudaStream_t stream = new_stream();
    CUDA(launch(kernel, size, stream, arguments...));
    CUDA(cudaStreamSynchronize(stream));
}

template <typename Body> static cudaGraphExec_t capture(cudaStream_t stream, Body body)
{
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    body();
    CUDA(cudaStreamEndCapture(stream, &graph));
    CUDA(cudaGraphInstantiate(&executable, graph));
    CUDA(cudaGraphDestroy(graph));
    return executable;
}

#endif
