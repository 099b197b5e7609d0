#include "cuda/infer/cublas.cuh"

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
