/* From a model's module tree to its pickled form. */
#ifndef YD__TRAIN_CHECKPOINT_PICKLE_MODEL_H
#define YD__TRAIN_CHECKPOINT_PICKLE_MODEL_H

#include "infer/model/module.h"
#include "infer/pt/tensor.h"
#include "train/checkpoint/train_state.h"

/* An fp32 tensor over that tensor's part of `params`. */
YD__SHARED yd__value *yd__checkpoint_tensor(yd__arena *arena, const yd__tensor_info *info,
                                            const float *params);

/* The whole model as YOLOv5 unpickles it, to be stored in fp16. It points into `params` and
 * `state`. If memory runs out, the arena fails. */
YD__SHARED yd__value *yd__checkpoint_pickle_model(yd__arena *arena, const yd__model *model,
                                                  const float *params,
                                                  const yd__train_state *state);

#endif
