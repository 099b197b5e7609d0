/* cuBLAS and NCCL, declared here and loaded when first needed. So the backend compiles without
 * their headers, and starts without their files. tests/cuda/declarations_check.cu holds these
 * declarations to the real ones. */
#ifndef YD__CUDA_RUNTIME_LIBRARIES_CUH
#define YD__CUDA_RUNTIME_LIBRARIES_CUH

#include "base/error.h"

#include <cuda_runtime.h>

/* Which copy of a library was loaded, for the log. */
struct yd__library_origin {
    int major, minor, patch;
    const char *path;
};

enum yd__cublas_status : int { YD__CUBLAS_STATUS_SUCCESS = 0 };
enum yd__cublas_operation : int { YD__CUBLAS_OP_N = 0, YD__CUBLAS_OP_T = 1 };
enum yd__cublas_math : int { YD__CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16 };
enum yd__cublas_compute_type : int { YD__CUBLAS_COMPUTE_32F = 68 };
enum yd__cublas_gemm_algo : int { YD__CUBLAS_GEMM_DEFAULT = -1 };
using yd__cublas_handle = struct yd__cublas_context *;

struct yd__cublas {
    yd__library_origin origin;
    yd__cublas_status (*get_property)(libraryPropertyType property, int *value);
    yd__cublas_status (*create)(yd__cublas_handle *handle);
    yd__cublas_status (*destroy)(yd__cublas_handle handle);
    yd__cublas_status (*set_stream)(yd__cublas_handle handle, cudaStream_t stream);
    yd__cublas_status (*set_workspace)(yd__cublas_handle handle, void *workspace, size_t bytes);
    yd__cublas_status (*set_math_mode)(yd__cublas_handle handle, yd__cublas_math mode);
    const char *(*get_status_string)(yd__cublas_status status);
    yd__cublas_status (*gemm_ex)(yd__cublas_handle handle, yd__cublas_operation transa,
                                 yd__cublas_operation transb, int m, int n, int k,
                                 const void *alpha, const void *a, cudaDataType a_type, int lda,
                                 const void *b, cudaDataType b_type, int ldb, const void *beta,
                                 void *c, cudaDataType c_type, int ldc,
                                 yd__cublas_compute_type compute_type, yd__cublas_gemm_algo algo);
};

/* Each member, and the function that it stands for. */
#define YD__CUBLAS_FUNCTIONS(X)                                                                    \
    X(get_property, cublasGetProperty)                                                             \
    X(create, cublasCreate_v2)                                                                     \
    X(destroy, cublasDestroy_v2)                                                                   \
    X(set_stream, cublasSetStream_v2)                                                              \
    X(set_workspace, cublasSetWorkspace_v2)                                                        \
    X(set_math_mode, cublasSetMathMode)                                                            \
    X(get_status_string, cublasGetStatusString)                                                    \
    X(gemm_ex, cublasGemmEx)

enum yd__nccl_result : int { YD__NCCL_SUCCESS = 0, YD__NCCL_IN_PROGRESS = 7 };
enum yd__nccl_data_type : int { YD__NCCL_FLOAT32 = 7, YD__NCCL_FLOAT64 = 8 };
enum yd__nccl_red_op : int { YD__NCCL_SUM = 0 };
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
    X(comm_finalize, ncclCommFinalize)                                                             \
    X(comm_destroy, ncclCommDestroy)                                                               \
    X(comm_abort, ncclCommAbort)                                                                   \
    X(get_error_string, ncclGetErrorString)                                                        \
    X(get_last_error, ncclGetLastError)

/* The error says which file or function is missing. */
YD__SHARED yd_status yd__cublas_load(yd__cublas *functions, yd_error *err);
YD__SHARED yd_status yd__nccl_load(yd__nccl *functions, yd_error *err);

#endif
