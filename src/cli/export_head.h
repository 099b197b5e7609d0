/* The row that describes a head's ONNX tail: the nodes from its logits to the graph's output. */
#ifndef YD__CLI_EXPORT_HEAD_H
#define YD__CLI_EXPORT_HEAD_H

#include "cli/onnx.h"
#include "infer/model/graph.h"

typedef struct yd__export_settings {
    int images, height, width; /* the sides are multiples of the model's grid size */
    bool dynamic;              /* those three are left open */
    bool half;
    int opset; /* within the range of cli/onnx.h */
} yd__export_settings;

typedef struct yd__exporter {
    const yd__model *model;
    const float *params;
    const yd__export_settings *settings;
    yd__onnx_type type;
    yd__onnx onnx;
    const char **tensors; /* the name of each of the model's activations */
} yd__exporter;

typedef struct yd__export_head {
    const char *dynamic_axes[YD__ONNX_MAX_RANK]; /* of the output; NULL for one that is fixed */
    yd__onnx_shape (*output_shape)(const yd__model *model, const yd__export_settings *settings);
    /* Adds the nodes that make the tensor named `output`. */
    void (*tail)(yd__exporter *ex, const char *output);
} yd__export_head;

#endif
