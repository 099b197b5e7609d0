/* Builds a model from its YAML. */
#ifndef YD__INFER_MODEL_MODEL_H
#define YD__INFER_MODEL_MODEL_H

#include "base/log.h"
#include "infer/model/graph.h"

/* Reads the file or, when there is none, the built-in model of that base name, such as
 * yolov5s.yaml. */
YD__SHARED yd_status yd__model_yaml_read(const char *path, yd__arena *arena, const yd__log *log,
                                         yd__value **value, yd_error *err);

/* `source` names the YAML in errors. A `class_count` or `anchor_count` above 0 replaces the
 * file's. */
YD__SHARED yd_status yd__model_build(const yd__value *yaml, const char *source, int class_count,
                                     int anchor_count, yd__model **model, yd_error *err);
YD__SHARED void yd__model_free(yd__model *model); /* accepts NULL */

/* Records the graph from the module tree. Call it again after changing an activation function. */
YD__SHARED yd_status yd__model_trace(yd__model *model, yd_error *err);

/* Fills all the params as a new model has them. */
YD__SHARED void yd__model_initialise(const yd__model *model, uint64_t seed, float *params);

#endif
