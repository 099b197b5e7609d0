/* Matching a model's classes to those of a dataset, or of another model. */
#ifndef YD__INFER_DETECT_CLASS_ORDER_H
#define YD__INFER_DETECT_CLASS_ORDER_H

#include "infer/pt/checkpoint.h"

/* `values` are the checkpoint's, and `names` as many, from the file `source`. If those are the
 * checkpoint's names in another order, reorders the model's outputs to match, and says so. If they
 * are other names, warns that classes are matched by number. */
YD__SHARED yd_status yd__class_order_match(const yd__checkpoint *checkpoint, const yd__model *model,
                                           const char *const *names, const char *source,
                                           const yd__log *log, float *values, yd_error *err);

#endif
