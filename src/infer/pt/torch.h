/* Reads what torch.save writes: a zip of one pickle and the storages of its tensors. */
#ifndef YD__INFER_PT_TORCH_H
#define YD__INFER_PT_TORCH_H

#include "infer/pt/pickle.h"

/* The value's tensors point into `bytes`. Errors do not name the file. */
YD__SHARED yd_status yd__torch_read(const char *bytes, size_t size, yd__arena *arena,
                                    yd__value **value, yd_error *err);

/* Refuses a large file whose first bytes yd__torch_read would refuse, so that it need not be read.
 * All other faults are left to reading it. */
YD__SHARED yd_status yd__torch_check_large_file(const char *path, yd_error *err);

#endif
