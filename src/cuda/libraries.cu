#include "cuda/libraries.cuh"

#define YD__QUOTE(text) #text
#define YD__QUOTE_EXPANDED(text) YD__QUOTE(text)

#ifdef __CUDACC__
#include <dlfcn.h>

static yd__status yd__library_open(const char *name, void **file, yd__error *err)
{
    *file = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    return *file ? YD__OK : YD__FAIL(err, YD__ERR_DEVICE, "%s", dlerror());
}

template <typename Function>
static yd__status yd__library_find(void *file, const char *name, Function *function, yd__error *err)
{
    *function = (Function)dlsym(file, name);
    return *function ? YD__OK : YD__FAIL(err, YD__ERR_DEVICE, "%s; it is too old", dlerror());
}

/* cuBLAS renames its functions by macros, so the name is expanded first. */
#define YD__LIBRARY_OPEN(name)                                                                     \
    void *file;                                                                                    \
    YD__TRY(yd__library_open(name, &file, err))
#define YD__LIBRARY_FIND(field, name)                                                              \
    YD__TRY(yd__library_find(file, YD__QUOTE_EXPANDED(name), &(field), err))
#else
#define YD__LIBRARY_OPEN(name) (void)err
#define YD__LIBRARY_FIND(field, name) (field) = name
#endif

yd__status yd__cublas_load(yd__cublas *cublas, yd__error *err)
{
    YD__LIBRARY_OPEN("libcublas.so." YD__QUOTE_EXPANDED(CUBLAS_VER_MAJOR));
    YD__LIBRARY_FIND(cublas->create, cublasCreate);
    YD__LIBRARY_FIND(cublas->destroy, cublasDestroy);
    YD__LIBRARY_FIND(cublas->set_stream, cublasSetStream);
    YD__LIBRARY_FIND(cublas->set_workspace, cublasSetWorkspace);
    YD__LIBRARY_FIND(cublas->set_math_mode, cublasSetMathMode);
    YD__LIBRARY_FIND(cublas->status_text, cublasGetStatusString);
    YD__LIBRARY_FIND(cublas->gemm, cublasGemmEx);
    return YD__OK;
}

yd__status yd__nccl_load(yd__nccl *nccl, yd__error *err)
{
    YD__LIBRARY_OPEN("libnccl.so.2");
    YD__LIBRARY_FIND(nccl->get_version, ncclGetVersion);
    YD__LIBRARY_FIND(nccl->get_unique_id, ncclGetUniqueId);
    YD__LIBRARY_FIND(nccl->join, ncclCommInitRankConfig);
    YD__LIBRARY_FIND(nccl->get_async_error, ncclCommGetAsyncError);
    YD__LIBRARY_FIND(nccl->all_reduce, ncclAllReduce);
    YD__LIBRARY_FIND(nccl->finalize, ncclCommFinalize);
    YD__LIBRARY_FIND(nccl->destroy, ncclCommDestroy);
    YD__LIBRARY_FIND(nccl->abort, ncclCommAbort);
    YD__LIBRARY_FIND(nccl->error_text, ncclGetErrorString);
    YD__LIBRARY_FIND(nccl->last_error, ncclGetLastError);
    return YD__OK;
}
