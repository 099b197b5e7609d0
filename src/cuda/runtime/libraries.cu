#include "cuda/runtime/libraries.cuh"

#include "cuda/runtime/library_search.cuh"

#include <dlfcn.h>

/* The emulator's cuBLAS and NCCL are part of the program. */
#ifdef __CUDACC__
#define YD__LIBRARY_OPEN yd__library_search
#define YD__LIBRARY_SYMBOL(library, name) dlsym(library, #name)
#else
#include <emulated_libraries.h>
#endif

template <typename Function>
static yd_status yd__library_bind(Function *function, void *symbol, const char *name, yd_error *err)
{
    *function = (Function)symbol;
    return symbol ? YD_OK : YD__FAIL(err, YD_ERR_DEVICE, "it lacks %s, so it is too old", name);
}

#define YD__LIBRARY_BIND(member, name)                                                             \
    YD__TRY(yd__library_bind(&functions->member, YD__LIBRARY_SYMBOL(library, name), #name, err));

static const char *yd__library_path(void *function)
{
    Dl_info info;
    return dladdr(function, &info) ? info.dli_fname : "an unknown file";
}

/* cuBLAS has a runtime of its own, so the other major release serves too. PyTorch's is often not
 * the toolkit's. */
static yd_status yd__cublas_open(void **library, yd_error *err)
{
    const char *const names[] = {"libcublas.so.12", "libcublas.so.13"};
    const char *symbol = "cublasGetStatusString";
    const int own = CUDART_VERSION >= 13000;
    yd_error unread;
    if (YD__LIBRARY_OPEN(names[own], symbol, library, err) == YD_OK) return YD_OK;
    return YD__LIBRARY_OPEN(names[!own], symbol, library, &unread);
}

yd_status yd__cublas_load(yd__cublas *functions, yd_error *err)
{
    void *library;
    YD__TRY(yd__cublas_open(&library, err));
    YD__CUBLAS_FUNCTIONS(YD__LIBRARY_BIND)
    functions->origin = {0, 0, 0, yd__library_path((void *)functions->create)};
    functions->get_property(MAJOR_VERSION, &functions->origin.major);
    functions->get_property(MINOR_VERSION, &functions->origin.minor);
    functions->get_property(PATCH_LEVEL, &functions->origin.patch);
    return YD_OK;
}

yd_status yd__nccl_load(yd__nccl *functions, yd_error *err)
{
    void *library;
    int version = 0;
    YD__TRY(YD__LIBRARY_OPEN("libnccl.so.2", "ncclCommInitRankConfig", &library, err));
    YD__NCCL_FUNCTIONS(YD__LIBRARY_BIND)
    functions->get_version(&version);
    functions->origin = {version / 10000, version / 100 % 100, version % 100,
                         yd__library_path((void *)functions->get_version)};
    return YD_OK;
}
