/* Sees all device work of a dry run as the host queues it. Only kernels of one block then run,
 * since they take the decisions that the host waits for. */
#ifndef TESTS_GPU_EMULATOR_OBSERVER_H
#define TESTS_GPU_EMULATOR_OBSERVER_H

#include "cuda_runtime.h"

#include <string>

namespace emu
{

/* Its functions must make no CUDA call. */
struct Observer {
    virtual void kernel(void (*address)(), dim3 grid, void *const *arguments) = 0;
    virtual void gemm(size_t bytes) = 0; /* of its operands and its result */
    virtual void fill(size_t bytes) = 0;
    virtual void copy(size_t bytes, cudaMemcpyKind kind) = 0;
    virtual ~Observer() = default;
};

extern Observer *observer;

std::string function_name(void (*address)());

} // namespace emu

#endif
