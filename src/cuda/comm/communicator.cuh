/* One non-blocking NCCL communicator, and its watchdog thread. It needs nothing else of the
 * backend.
 *
 * A collective whose peer has gone spins for ever, and the thread that issues work can be caught
 * behind it inside the driver: in a launch when the queue is full, or while a kernel loads. The
 * watchdog then aborts the communicator, which frees that thread. It also does the aborting in
 * every other case, so that the issuing thread can give up on an abort that hangs.
 *
 * The watchdog never aborts during another call on the communicator, which could then use freed
 * memory. Before 2.23, NCCL launches a collective within that call, and a thread that is caught
 * there stays so. */
#ifndef YD__CUDA_COMM_COMMUNICATOR_CUH
#define YD__CUDA_COMM_COMMUNICATOR_CUH

#include "cuda/base/support.cuh"
#include "dist/comm_driver.h"

#include <cuda_runtime.h>

struct yd__comm;

/* All ranks call it together, with their GPUs current. NCCL connects lazily, so the deadline on
 * joining runs until yd__comm_connected. A communicator that it leaves in *comm must be closed,
 * also after a failure. */
YD__SHARED yd_status yd__comm_init(const yd__comm_settings *settings, yd__comm **comm,
                                   yd_error *err);
YD__SHARED void yd__comm_connected(yd__comm *comm);

/* A sum in place, of YD_FLOAT32 or YD_FLOAT64. */
static inline yd__comm_op yd__comm_sum_op(void *values, size_t count, yd_dtype type)
{
    const size_t element_bytes = type == YD_FLOAT32 ? sizeof(float) : sizeof(double);
    return {YD__ALL_REDUCE, values, values, count, element_bytes, type, YD_REDUCE_SUM};
}

/* Returns once the collective is on the stream. */
YD__SHARED yd_status yd__comm_run(yd__comm *comm, const yd__comm_op *op, cudaStream_t stream,
                                  yd_error *err);

/* Looks for a lost peer and for NCCL's asynchronous errors. */
YD__SHARED yd_status yd__comm_poll(yd__comm *comm, yd_error *err);

/* Waits until the stream is idle, or the communicator, which may be NULL, has failed. */
YD__SHARED yd_status yd__comm_wait(yd__comm *comm, cudaStream_t stream, yd_error *err);

static inline yd_status yd__comm_check(cudaError_t result, yd_error *err)
{
    if (result == cudaSuccess) return YD_OK;
    return YD__FAIL(err, result == cudaErrorMemoryAllocation ? YD_ERR_MEMORY : YD_ERR_DEVICE,
                    "CUDA failed in a collective, or in work before it: %s",
                    cudaGetErrorString(result));
}

/* Finalizes it; or aborts it, which stops any collective that is stuck. No graph may still hold it.
 * Returns false if NCCL did not let go in time. Accepts NULL. */
YD__SHARED bool yd__comm_close(yd__comm *comm, bool aborts);

#endif
