/* Streams, copies and marks, as the table in infer/backend.h describes them. */
#ifndef YD__CUDA_RUNTIME_QUEUE_CUH
#define YD__CUDA_RUNTIME_QUEUE_CUH

#include "cuda/runtime/device.cuh"

/* Sets `stream` and `queue`. A failure sticks to the device. */
YD__SHARED void yd__cuda_queue_open(yd__cuda *cuda);
YD__SHARED void yd__cuda_queue_close(yd__cuda *cuda); /* also after an open that failed */

/* Waits until nothing runs; after a failure, it first aborts the collectives. Returns false if the
 * card is stuck. Then nothing may be freed, since freeing would wait for ever. */
YD__SHARED bool yd__cuda_drain(yd__cuda *cuda);

/* The stream for work beside the kernels. It first waits for all that is queued so far. */
YD__SHARED cudaStream_t yd__cuda_fork(yd__cuda *cuda);
YD__SHARED void yd__cuda_all_reduce_wait(yd__device *device);

YD__SHARED void yd__cuda_upload(yd__device *device, void *to, const void *host, size_t bytes);
YD__SHARED void yd__cuda_prefetch(yd__device *device, void *to, const void *host, size_t bytes,
                                  uint64_t after);
YD__SHARED void yd__cuda_download(yd__device *device, void *host, const void *from, size_t bytes);
YD__SHARED void yd__cuda_zero(yd__device *device, void *memory, size_t bytes);

YD__SHARED uint64_t yd__cuda_event_record(yd__device *device);
YD__SHARED bool yd__cuda_event_query(yd__device *device, uint64_t mark);
YD__SHARED yd_status yd__cuda_event_wait(yd__device *device, uint64_t mark, yd_error *err);

#endif
