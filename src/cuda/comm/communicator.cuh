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

#include "base/reduce_type.h"
#include "cuda/base/support.cuh"

#include <cuda_runtime.h>

/* The callbacks are the process group's, on host memory. Only check_peers is called from the
 * watchdog's thread; it never blocks, and fails once a rank has died or failed. */
struct yd__comm_settings {
    int gpu_index, rank, world_size;
    const yd__log *log;
    void *group;
    yd_status (*host_all_reduce)(void *group, void *data, size_t count, yd__reduce_type type,
                                 yd_error *err);
    yd_status (*host_broadcast)(void *group, void *data, size_t bytes, yd_error *err);
    yd_status (*check_peers)(void *group, yd_error *err);
};

struct yd__comm;

/* All ranks call it together, with their GPUs current. NCCL connects lazily, so the deadline on
 * joining runs until yd__comm_connected. A communicator that it leaves in *comm must be closed,
 * also after a failure. */
YD__SHARED yd_status yd__comm_init(const yd__comm_settings *settings, yd__comm **comm,
                                   yd_error *err);
YD__SHARED void yd__comm_connected(yd__comm *comm);

/* Sums in place, and returns once that is on the stream. */
YD__SHARED yd_status yd__comm_all_reduce(yd__comm *comm, void *data, size_t count,
                                         yd__reduce_type type, cudaStream_t stream, yd_error *err);

/* Looks for a lost peer and for NCCL's asynchronous errors. */
YD__SHARED yd_status yd__comm_poll(yd__comm *comm, yd_error *err);

/* Finalizes it; or aborts it, which stops any collective that is stuck. No graph may still hold it.
 * Returns false if NCCL did not let go in time. Accepts NULL. */
YD__SHARED bool yd__comm_close(yd__comm *comm, bool aborts);

#endif
