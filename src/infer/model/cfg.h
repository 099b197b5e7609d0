/* From a model's YAML to its layers, its module tree and the list of its tensors. */
#ifndef YD__INFER_MODEL_CFG_H
#define YD__INFER_MODEL_CFG_H

#include "infer/model/graph.h"

/* Reads model->yaml, which `source` names in errors. The tensors' offsets are left at 0. */
YD__SHARED yd_status yd__cfg_read(yd__model *model, const char *source, yd_error *err);

#endif
