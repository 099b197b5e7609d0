/* The standard models, yolov5{n,s,m,l,x}.yaml and yolov5{n,s,m,l,x}6.yaml, which need no file. */
#ifndef YD__INFER_MODEL_BUILTIN_H
#define YD__INFER_MODEL_BUILTIN_H

#include "base/error.h"
#include "base/log.h"
#include "base/value.h"

/* Reads the file or, when there is none, the built-in model of that base name. */
YD__SHARED yd_status yd__model_yaml_read(const char *path, yd__arena *arena, const yd__log *log,
                                         yd__value **value, yd_error *err);

#endif
