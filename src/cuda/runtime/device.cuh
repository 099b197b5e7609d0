/* The CUDA backend's state, and what every op needs to launch a kernel. */
#ifndef YD__CUDA_RUNTIME_DEVICE_CUH
#define YD__CUDA_RUNTIME_DEVICE_CUH

#include "cuda/base/support.cuh"
#include "cuda/runtime/ptx.cuh"
#include "infer/backend.h"

/* Kernels are chosen by these and by shapes, never by timing. */
struct yd__gpu {
    int architecture; /* 86 for sm_86; less, if the build has only code for an older one */
    int multiprocessors;
    size_t shared_bytes; /* the most that one block may ask for */
    bool is_integrated;  /* its memory is the host's */
};

struct yd__cuda {
    yd__device device;
    yd__device_settings settings;
    yd__gpu gpu;
    cudaStream_t stream; /* all kernels run on it */
    yd_status status;    /* the first failure */
    yd_error error;
    struct yd__pageable_block *pageable; /* what alloc_host could not pin */
    bool has_warned_of_pinning;
    struct yd__cuda_streams *streams;
    struct yd__conv_algos *algos;
    /* Both NULL unless it was opened for training. */
    struct yd__cuda_training *training;
    const struct yd__cuda_training_hooks *hooks;
};

/* How the runtime reaches what training adds, which a detector's build lacks. */
struct yd__cuda_training_hooks {
    void (*poll)(yd__cuda *cuda); /* for a lost peer, while the host waits */
    /* Drops the graphs and closes the communicator, by an abort if the device has failed. Returns
     * false if NCCL did not let go in time. */
    bool (*disconnect)(yd__cuda *cuda);
    void (*release)(yd__cuda *cuda, bool is_idle);
};

static inline yd__cuda *yd__cuda_of(yd__device *device)
{
    return (yd__cuda *)device;
}

/* These declare a backend's entries from the lists of ops, which have their contracts. */
/* NOLINTBEGIN(bugprone-macro-parentheses): these are declarators */
#define YD__CUDA_DECLARE_OP(name, parameters, arguments) YD__SHARED void yd__cuda_##name parameters;
#define YD__CUDA_DECLARE_QUERY(type, name, parameters, arguments)                                  \
    YD__SHARED type yd__cuda_##name parameters;
/* NOLINTEND(bugprone-macro-parentheses) */
#define YD__CUDA_OP_ENTRY(name, parameters, arguments) yd__cuda_##name,
#define YD__CUDA_QUERY_ENTRY(type, name, parameters, arguments) yd__cuda_##name,

YD__INFER_OPS(YD__CUDA_DECLARE_OP, YD__CUDA_DECLARE_QUERY)

/* Keeps the first failure, for `wait` to report. Returns whether all is still well. */
YD__SHARED bool yd__cuda_check(yd__cuda *cuda, cudaError_t result, const char *what);
/* The same for a failure that is not CUDA's. */
YD__SHARED void yd__cuda_fail(yd__cuda *cuda, yd_status status, const char *format, ...)
    YD__PRINTF(3);
/* For a failure that leaves the GPU usable, once the caller has another way. */
YD__SHARED void yd__cuda_clear_failure(yd__cuda *cuda);

template <typename T> struct yd__exactly {
    using type = T;
};

/* An empty grid launches nothing, and neither does a device that has failed. */
template <typename... Parameters>
static void yd__cuda_launch(yd__cuda *cuda, const char *name, void (*kernel)(Parameters...),
                            dim3 grid, int threads, size_t shared_bytes,
                            typename yd__exactly<Parameters>::type... arguments)
{
    if (cuda->status != YD_OK || grid.x == 0 || grid.y == 0 || grid.z == 0) return;
    if (shared_bytes > 48 << 10 &&
        !yd__cuda_check(cuda,
                        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                             (int)shared_bytes),
                        name))
        return;
#ifdef __CUDACC__
    const void *entry = (const void *)kernel; /* early CUDA 12 takes no typed one */
#else
    const auto entry = kernel;
#endif
    void *pointers[] = {&arguments...};
    yd__cuda_check(
        cuda, cudaLaunchKernel(entry, grid, dim3(threads), pointers, shared_bytes, cuda->stream),
        name);
}

/* Calls `run` with a value of the device's element type. */
template <typename Run> static void yd__cuda_by_element(const yd__cuda *cuda, Run run)
{
    switch (cuda->device.precision) {
    case YD__PRECISION_FP16: run(__half()); break;
    case YD__PRECISION_BF16: run(__nv_bfloat16()); break;
    default: run(float()); break;
    }
}

#endif
