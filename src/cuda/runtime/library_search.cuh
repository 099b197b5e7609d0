/* Finds a shared library of NVIDIA's wherever a machine that runs PyTorch may have it. */
#ifndef YD__CUDA_RUNTIME_LIBRARY_SEARCH_CUH
#define YD__CUDA_RUNTIME_LIBRARY_SEARCH_CUH

#include "base/error.h"

/* Opens the first file called `name` that has `symbol`: on the loader's path, beside the CUDA
 * Toolkit, or among the active Python environment's packages. It stays loaded, since its threads
 * and exit handlers outlive our use. */
YD__SHARED yd_status yd__library_search(const char *name, const char *symbol, void **library,
                                        yd_error *err);

#endif
