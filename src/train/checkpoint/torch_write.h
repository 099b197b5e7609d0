/* Writes values as torch.save does: a zip of one pickle and the storages of its tensors. */
#ifndef YD__TRAIN_CHECKPOINT_TORCH_WRITE_H
#define YD__TRAIN_CHECKPOINT_TORCH_WRITE_H

#include "infer/pt/pickle.h"

/* Appends protocol 2. Tensors must be dense. Each is pushed on the list `tensors`, and its place
 * there is its storage's key. BYTES are written as None. */
YD__SHARED void yd__pickle_write(yd__value *value, yd__arena *arena, yd__value *tensors,
                                 yd__buffer *out);

/* Fills an empty buffer, and on failure leaves it empty. `arena` is the one that holds the value:
 * if it has failed, so does this. */
YD__SHARED yd_status yd__torch_write(yd__value *value, yd__arena *arena, yd__buffer *file,
                                     yd_error *err);

#endif
