/* The CUDA entries in the backend table, which has their contracts; but for convolutions, memory
 * and collectives. */
#ifndef YD__CUDA_INFER_OPS_CUH
#define YD__CUDA_INFER_OPS_CUH

#include "cuda/runtime/device.cuh"
#include "train/backend.h"

/* The length of the device's `norm_parts`, which `clip` writes before it reads. */
enum { YD__CUDA_NORM_PARTS = 1024 };

YD__SHARED void yd__cuda_render(yd__device *device, const struct yd__recipe *recipes,
                                const uint8_t *pixels, const yd__view *images, int panes);

/* What the BN ops need for `z`, or for fewer of its images. Reads only its shape. */
YD__SHARED size_t yd__cuda_bn_workspace(const yd__cuda *cuda, const yd__view *z);
YD__SHARED void yd__cuda_bn_fold(yd__device *device, const yd__bn_fold_op *op);
YD__SHARED void yd__cuda_bn_forward(yd__device *device, const yd__bn_op *op);
YD__SHARED void yd__cuda_bn_backward_reduce(yd__device *device, const yd__bn_op *op);
YD__SHARED void yd__cuda_bn_backward(yd__device *device, const yd__bn_op *op);

YD__SHARED void yd__cuda_max_pool_forward(yd__device *device, const yd__move_op *op);
YD__SHARED void yd__cuda_max_pool_backward(yd__device *device, const yd__move_op *op);
YD__SHARED void yd__cuda_upsample_forward(yd__device *device, const yd__move_op *op);
YD__SHARED void yd__cuda_upsample_backward(yd__device *device, const yd__move_op *op);
YD__SHARED void yd__cuda_focus_forward(yd__device *device, const yd__move_op *op);
YD__SHARED void yd__cuda_focus_backward(yd__device *device, const yd__move_op *op);
YD__SHARED void yd__cuda_zero_view(yd__device *device, const yd__view *view);

YD__SHARED size_t yd__cuda_loss_workspace(yd__device *device, const yd__heads *heads);
YD__SHARED void yd__cuda_loss_count(yd__device *device, const yd__loss_op *op);
YD__SHARED void yd__cuda_loss(yd__device *device, const yd__loss_op *op);
YD__SHARED void yd__cuda_decode(yd__device *device, const yd__decode_op *op);

YD__SHARED void yd__cuda_clip(yd__device *device, const float *gradients, size_t count,
                              yd__step_state *state);
YD__SHARED void yd__cuda_update(yd__device *device, const yd__update_op *op);
YD__SHARED void yd__cuda_ema(yd__device *device, float *average, const float *values, size_t count,
                             const yd__step_scalars *scalars, const yd__step_state *state);
YD__SHARED void yd__cuda_commit_or_roll_back(yd__device *device, float *values, float *backup,
                                             size_t count, const float *commit);
YD__SHARED void yd__cuda_scale(yd__device *device, float *values, size_t count, float factor);

#endif
