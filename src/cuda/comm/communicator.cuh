/* One non-blocking NCCL communicator, and a thread that guards it.
 *
 * A collective whose peer has gone spins for ever, and the thread that issues work can be caught
 * behind it inside the driver: in a launch when the queue is full, or while a kernel loads. The
 * guard then aborts the communicator, which frees that thread. It also does the aborting in every
 * other case, so that the issuing thread can give up on an abort that hangs.
 *
 * The guard never aborts during another call on the communicator, which could then use freed
 * memory. Before 2.23, NCCL launches a sum within that call, and a thread that is caught there
 * stays so.
 *
 * Failures stick to the device. */
#ifndef YD__CUDA_COMM_COMMUNICATOR_CUH
#define YD__CUDA_COMM_COMMUNICATOR_CUH

#include "cuda/runtime/device.cuh"

/* All ranks call it together. It must be closed after a failure too. */
YD__SHARED void yd__communicator_open(yd__cuda *cuda);
/* Lifts the deadline on joining, which covers the first collective since NCCL connects lazily. */
YD__SHARED void yd__communicator_confirm(yd__cuda *cuda);

/* Returns once the sum is on the stream. */
YD__SHARED void yd__communicator_sum(yd__cuda *cuda, void *data, size_t count, yd__reduce_type type,
                                     cudaStream_t stream);

/* These two do nothing on a device that has no communicator. */

/* Looks for a lost peer and for NCCL's asynchronous errors. */
YD__SHARED void yd__communicator_check(yd__cuda *cuda);
/* Finalizes it; or, if the device has failed, aborts it, which stops any sum that is stuck. The
 * recordings must have been dropped. Returns false if NCCL did not let go in time. */
YD__SHARED bool yd__communicator_close(yd__cuda *cuda);

#endif
