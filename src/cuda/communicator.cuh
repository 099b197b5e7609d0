/* One non-blocking NCCL communicator, and a thread that guards it.
 *
 * A collective whose peer has gone spins for ever, and the thread that issues work can be caught
 * behind it inside the driver: in a launch when the queue is full, or while a kernel loads. The
 * guard then aborts the communicator, which frees that thread. It also does the aborting in every
 * other case, so that the issuing thread can give up on an abort that hangs.
 *
 * Failures stick to the device. */
#ifndef YD__CUDA_COMMUNICATOR_CUH
#define YD__CUDA_COMMUNICATOR_CUH

#include "cuda/device.cuh"

struct yd__communicator;

/* All ranks call it together. After a failure it may still return one, which must be closed. */
YD__SHARED yd__communicator *yd__communicator_open(yd__cuda *cuda);
/* Lifts the deadline on joining, which covers the first collective since NCCL connects lazily. */
YD__SHARED void yd__communicator_confirm(yd__communicator *communicator);

/* Returns once the sum is on the stream. */
YD__SHARED void yd__communicator_sum(yd__communicator *communicator, void *data, size_t count,
                                     yd__sum_type type, cudaStream_t stream);
/* Looks for a lost peer and for NCCL's asynchronous errors. */
YD__SHARED void yd__communicator_check(yd__communicator *communicator);

/* Finalizes it; or aborts it, if the device has failed. The graphs that use it must have been
 * destroyed. Returns false if NCCL did not let go in time. */
YD__SHARED bool yd__communicator_close(yd__communicator *communicator);

#endif
