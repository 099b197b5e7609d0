/* Sums over the ranks, through NCCL or through the host. Failures stick to the device. */
#ifndef YD__CUDA_COLLECTIVES_CUH
#define YD__CUDA_COLLECTIVES_CUH

#include "cuda/device.cuh"

/* All ranks call it together. It verifies one sum. A lone rank needs nothing, not even NCCL. */
YD__SHARED void yd__cuda_collectives_open(yd__cuda *cuda, const cudaUUID_t *card);
/* Ends the communicator, which stops any sum that is stuck. The recordings must have been dropped.
 * Returns false if NCCL did not let go in time. */
YD__SHARED bool yd__cuda_collectives_end(yd__cuda *cuda);
/* After the end. Pinned memory is freed only if the card is idle. */
YD__SHARED void yd__cuda_collectives_close(yd__cuda *cuda, bool is_idle);

/* Looks for a lost peer and for a sum that has failed; does not wait for either. */
YD__SHARED void yd__cuda_collectives_check(yd__cuda *cuda);

YD__SHARED void yd__cuda_all_reduce(yd__device *device, void *data, size_t count,
                                    yd__sum_type type);
YD__SHARED void yd__cuda_all_reduce_aside(yd__device *device, void *data, size_t count,
                                          yd__sum_type type);

#endif
