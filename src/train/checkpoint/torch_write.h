/* Writes values as torch.save does: a zip of one pickle and the storages of its tensors. */
#ifndef YD__TRAIN_CHECKPOINT_TORCH_WRITE_H
#define YD__TRAIN_CHECKPOINT_TORCH_WRITE_H

#include "infer/pt/pickle.h"

/* Fills an empty buffer, and on failure leaves it empty. `arena` is the one that holds the value:
 * if it has failed, so does this. Tensors must be dense, and BYTES are written as None. */
YD__SHARED yd_status yd__torch_write(yd__value *value, yd__arena *arena, yd__buffer *file,
                                     yd_error *err);

#endif
