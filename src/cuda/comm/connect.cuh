/* Opens a communicator that is known to work. */
#ifndef YD__CUDA_COMM_CONNECT_CUH
#define YD__CUDA_COMM_CONNECT_CUH

#include "cuda/comm/communicator.cuh"

/* All ranks call it together, with their GPUs current. It refuses ranks that share a GPU, and
 * verifies one all-reduce. After a failure there is nothing to close. */
YD__SHARED yd_status yd__comm_connect(const yd__comm_settings *settings, yd__comm **comm,
                                      yd_error *err);

#endif
