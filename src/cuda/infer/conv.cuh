/* The CUDA backend's convolutions, as the table in infer/backend.h describes them. */
#ifndef YD__CUDA_INFER_CONV_CUH
#define YD__CUDA_INFER_CONV_CUH

#include "cuda/runtime/device.cuh"

/* Needs the card, the precision, the stream and the table. Sets `convolver` and the device's
 * image_pitch, and runs the start-up check, which also loads every kernel that it may pick. */
YD__SHARED yd_status yd__cuda_convolver_open(yd__cuda *cuda, yd_error *err);
/* Also after an open that failed, or none. The stream must be idle. */
YD__SHARED void yd__cuda_convolver_close(yd__cuda *cuda);
/* The fastest path that passed the check: "tensor", "cublas" or "simple". */
YD__SHARED const char *yd__cuda_convolver_name(const yd__cuda *cuda);

YD__SHARED size_t yd__cuda_packed_bytes(yd__device *device, const yd__conv *conv);
YD__SHARED void yd__cuda_pack(yd__device *device, const yd__conv *conv, const float *weights,
                              bool backward, void *packed);
YD__SHARED size_t yd__cuda_conv_workspace(yd__device *device, const yd__conv_op *op);
YD__SHARED size_t yd__cuda_conv_backward_workspace(yd__device *device, const yd__conv_op *op);
YD__SHARED void yd__cuda_conv_forward(yd__device *device, const yd__conv_op *op);
YD__SHARED void yd__cuda_conv_backward_data(yd__device *device, const yd__conv_op *op);
YD__SHARED void yd__cuda_conv_backward_weights(yd__device *device, const yd__conv_op *op);

#endif
