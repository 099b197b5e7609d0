/* cuBLAS and NCCL, loaded when first needed, so that the program starts where they are missing.
 * A library that has been loaded stays loaded: its threads and exit handlers outlive our use. */
#ifndef YD__CUDA_LIBRARIES_CUH
#define YD__CUDA_LIBRARIES_CUH

#include "base/error.h"

#include <cublas_v2.h>
#include <nccl.h>

/* Spelled out, because C++ overloads it. */
using yd__cublas_gemm = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t,
                                           int, int, int, const void *, const void *, cudaDataType,
                                           int, const void *, cudaDataType, int, const void *,
                                           void *, cudaDataType, int, cublasComputeType_t,
                                           cublasGemmAlgo_t);

struct yd__cublas {
    decltype(&cublasCreate) create;
    decltype(&cublasDestroy) destroy;
    decltype(&cublasSetStream) set_stream;
    decltype(&cublasSetWorkspace) set_workspace;
    decltype(&cublasSetMathMode) set_math_mode;
    decltype(&cublasGetStatusString) status_text;
    yd__cublas_gemm gemm; /* cublasGemmEx */
};

struct yd__nccl {
    decltype(&ncclGetVersion) get_version;
    decltype(&ncclGetUniqueId) get_unique_id;
    decltype(&ncclCommInitRankConfig) join;
    decltype(&ncclCommGetAsyncError) get_async_error;
    decltype(&ncclAllReduce) all_reduce;
    decltype(&ncclCommFinalize) finalize;
    decltype(&ncclCommDestroy) destroy;
    decltype(&ncclCommAbort) abort;
    decltype(&ncclGetErrorString) error_text;
    decltype(&ncclGetLastError) last_error;
};

/* The error says which file or function is missing. */
YD__SHARED yd__status yd__cublas_load(yd__cublas *cublas, yd__error *err);
YD__SHARED yd__status yd__nccl_load(yd__nccl *nccl, yd__error *err);

#endif
