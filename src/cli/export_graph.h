/* A model as an ONNX graph from images to decoded boxes. See docs/reference.md. */
#ifndef YD__CLI_EXPORT_GRAPH_H
#define YD__CLI_EXPORT_GRAPH_H

#include "infer/model/model.h"

typedef struct yd__export_settings {
    int images, height, width; /* the sides are multiples of the model's grid size */
    bool dynamic;              /* those three are left open */
    bool half;
    int opset; /* within the range of cli/onnx.h */
} yd__export_settings;

/* The rows of the output for each image. */
YD__SHARED int64_t yd__export_rows(const yd__model *model, const yd__export_settings *settings);

/* Fills an empty buffer, and on failure leaves it empty. Errors name no file. */
YD__SHARED yd_status yd__export_graph(const yd__model *model, const float *values,
                                      const char *const *names, const yd__export_settings *settings,
                                      yd__buffer *file, yd_error *err);

#endif
