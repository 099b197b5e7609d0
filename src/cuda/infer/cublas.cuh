/* cuBLAS, declared here and loaded when first needed. So the backend compiles without its header,
 * and starts without its file. tests/cuda/declarations_check.cu holds this to the real header. */
#ifndef YD__CUDA_INFER_CUBLAS_CUH
#define YD__CUDA_INFER_CUBLAS_CUH

#include "cuda/base/library.cuh"

#include <cuda_runtime.h>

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

/* The error says which file or function is missing. */
YD__SHARED yd_status yd__cublas_load(yd__cublas *functions, yd_error *err);

#endif
