/* Work that repeats, as CUDA graphs. The table in infer/backend.h has the contracts. */
#ifndef YD__CUDA_RUNTIME_REPLAY_CUH
#define YD__CUDA_RUNTIME_REPLAY_CUH

#include "cuda/runtime/device.cuh"

enum { YD__REPLAY_KEYS = 64 };

struct yd__recording {
    uint64_t key;
    uint64_t last_use;     /* 0 in an empty place */
    cudaGraphExec_t graph; /* from the key's second use on */
};

/* Which keys are kept depends only on the calls, so it is the same on every rank. */
struct yd__cuda_recordings {
    uint64_t uses;
    yd__recording kept[YD__REPLAY_KEYS];
};

YD__SHARED void yd__cuda_graph_launch(yd__device *device, uint64_t key, void (*work)(void *context),
                                      void *context);
YD__SHARED void yd__cuda_graph_clear(yd__device *device);

#endif
