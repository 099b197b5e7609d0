/* How src/cuda/runtime/libraries.cu finds the emulator's cuBLAS and NCCL, which are linked in. */
#ifndef TESTS_GPU_EMULATED_LIBRARIES_H
#define TESTS_GPU_EMULATED_LIBRARIES_H

#include "base/error.h"
#include "cublas_v2.h"
#include "nccl.h"

namespace emu
{

bool is_library_missing(const char *file_name);

static inline yd_status open_library(const char *name, const char *, void **library, yd_error *err)
{
    *library = nullptr;
    return is_library_missing(name) ? YD__FAIL(err, YD_ERR_DEVICE, "there is no %s", name) : YD_OK;
}

} // namespace emu

#define YD__LIBRARY_OPEN emu::open_library
#define YD__LIBRARY_SYMBOL(library, name) ((void)(library), (void *)&(name))

#endif
