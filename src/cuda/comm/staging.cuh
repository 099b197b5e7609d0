/* Collectives on device memory without NCCL: they go through a host buffer, and the group's own. */
#ifndef YD__CUDA_COMM_STAGING_CUH
#define YD__CUDA_COMM_STAGING_CUH

#include "cuda/comm/communicator.cuh"

enum { YD__STAGING_BYTES = 8 << 20 };

/* Returns when the result is on the device, so the next call may use `buffer` on any stream. */
YD__SHARED yd_status yd__staging_run(const yd__comm_settings *settings, void *buffer,
                                     const yd__comm_op *op, cudaStream_t stream, yd_error *err);

#endif
