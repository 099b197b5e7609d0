/* Streams, copies and events, as the table in infer/backend.h describes them. */
#ifndef YD__CUDA_RUNTIME_STREAMS_CUH
#define YD__CUDA_RUNTIME_STREAMS_CUH

#include "cuda/runtime/device.cuh"

/* Sets `stream` and `streams`. A failure sticks to the device. */
YD__SHARED void yd__cuda_streams_open(yd__cuda *cuda);
YD__SHARED void yd__cuda_streams_close(yd__cuda *cuda); /* also after an open that failed */

/* Waits until nothing runs; after a failure, it first aborts the collectives. Returns false if the
 * GPU is stuck. Then nothing may be freed, since freeing would wait for ever. */
YD__SHARED bool yd__cuda_drain(yd__cuda *cuda);

/* The stream for work beside the kernels. It first waits for all that is queued so far. */
YD__SHARED cudaStream_t yd__cuda_fork(yd__cuda *cuda);
/* Makes later kernels wait for that stream. */
YD__SHARED void yd__cuda_join(yd__cuda *cuda);

#endif
