/* Finds a shared library of NVIDIA's wherever a machine that runs PyTorch may have it. */
#ifndef YD__CUDA_BASE_LIBRARY_CUH
#define YD__CUDA_BASE_LIBRARY_CUH

#include "base/error.h"

#include <dlfcn.h>

/* Which copy of a library was loaded, for the log. */
struct yd__library_origin {
    int major, minor, patch;
    const char *path;
};

/* Opens the first file called `name` that has `symbol`: on the loader's path, beside the CUDA
 * Toolkit, or among the active Python environment's packages. It stays loaded, since its threads
 * and exit handlers outlive our use. */
YD__SHARED yd_status yd__library_search(const char *name, const char *symbol, void **library,
                                        yd_error *err);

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

static inline const char *yd__library_path(void *function)
{
    Dl_info info;
    return dladdr(function, &info) ? info.dli_fname : "an unknown file";
}

#endif
