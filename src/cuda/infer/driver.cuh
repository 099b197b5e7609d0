/* The way into the backend: its table, and the opening and closing of a device. */
#ifndef YD__CUDA_INFER_DRIVER_CUH
#define YD__CUDA_INFER_DRIVER_CUH

#include "cuda/runtime/device.cuh"

YD__SHARED yd_status yd__cuda_probe(int index, yd__precision *precision, yd_error *err);
YD__SHARED void yd__cuda_select(int index);

/* Opens a device for inference, and then calls `extend`, if given. That leaves its failure on the
 * device. */
YD__SHARED yd_status yd__cuda_open_with(const yd__device_settings *settings,
                                        void (*extend)(yd__cuda *cuda), yd__device **device,
                                        yd_error *err);

#endif
