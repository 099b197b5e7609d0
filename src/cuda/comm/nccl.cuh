/* NCCL, declared here and loaded when first needed. So the backend compiles without its header, and
 * starts without its file. tests/cuda/declarations_check.cu holds this to the real header. */
#ifndef YD__CUDA_COMM_NCCL_CUH
#define YD__CUDA_COMM_NCCL_CUH

#include "cuda/base/library.cuh"

#include <cuda_runtime.h>

enum yd__nccl_result : int { YD__NCCL_SUCCESS = 0, YD__NCCL_IN_PROGRESS = 7 };
enum yd__nccl_data_type : int {
    YD__NCCL_UINT8 = 1,
    YD__NCCL_INT32 = 2,
    YD__NCCL_INT64 = 4,
    YD__NCCL_FLOAT16 = 6,
    YD__NCCL_FLOAT32 = 7,
    YD__NCCL_FLOAT64 = 8,
    YD__NCCL_BFLOAT16 = 9
};
enum yd__nccl_red_op : int { YD__NCCL_SUM = 0, YD__NCCL_MAX = 2, YD__NCCL_AVG = 4 };
using yd__nccl_comm = struct yd__nccl_context *;

struct yd__nccl_unique_id {
    char internal[128];
};

/* As NCCL 2.14 has it. Later releases go by `version`, and give their further fields defaults. */
struct yd__nccl_config {
    size_t size = sizeof(yd__nccl_config);
    unsigned magic = 0xcafebeef;
    unsigned version = 21400;
    int blocking = 0;
};

struct yd__nccl {
    yd__library_origin origin;
    yd__nccl_result (*get_version)(int *version);
    yd__nccl_result (*get_unique_id)(yd__nccl_unique_id *id);
    yd__nccl_result (*comm_init_rank_config)(yd__nccl_comm *comm, int ranks, yd__nccl_unique_id id,
                                             int rank, yd__nccl_config *config);
    yd__nccl_result (*comm_get_async_error)(yd__nccl_comm comm, yd__nccl_result *state);
    yd__nccl_result (*all_reduce)(const void *from, void *to, size_t count, yd__nccl_data_type type,
                                  yd__nccl_red_op op, yd__nccl_comm comm, cudaStream_t stream);
    yd__nccl_result (*broadcast)(const void *from, void *to, size_t count, yd__nccl_data_type type,
                                 int root, yd__nccl_comm comm, cudaStream_t stream);
    yd__nccl_result (*all_gather)(const void *from, void *to, size_t count, yd__nccl_data_type type,
                                  yd__nccl_comm comm, cudaStream_t stream);
    yd__nccl_result (*comm_finalize)(yd__nccl_comm comm);
    yd__nccl_result (*comm_destroy)(yd__nccl_comm comm);
    yd__nccl_result (*comm_abort)(yd__nccl_comm comm);
    const char *(*get_error_string)(yd__nccl_result result);
    const char *(*get_last_error)(yd__nccl_comm comm);
};

#define YD__NCCL_FUNCTIONS(X)                                                                      \
    X(get_version, ncclGetVersion)                                                                 \
    X(get_unique_id, ncclGetUniqueId)                                                              \
    X(comm_init_rank_config, ncclCommInitRankConfig)                                               \
    X(comm_get_async_error, ncclCommGetAsyncError)                                                 \
    X(all_reduce, ncclAllReduce)                                                                   \
    X(broadcast, ncclBroadcast)                                                                    \
    X(all_gather, ncclAllGather)                                                                   \
    X(comm_finalize, ncclCommFinalize)                                                             \
    X(comm_destroy, ncclCommDestroy)                                                               \
    X(comm_abort, ncclCommAbort)                                                                   \
    X(get_error_string, ncclGetErrorString)                                                        \
    X(get_last_error, ncclGetLastError)

/* The error says which file or function is missing. */
YD__SHARED yd_status yd__nccl_load(yd__nccl *functions, yd_error *err);

#endif
