#include "cuda/comm/nccl.cuh"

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
