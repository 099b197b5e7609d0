/* A model as an ONNX graph from images to decoded boxes. See docs/reference.md. */
#ifndef YD__CLI_EXPORT_PARTS_H
#define YD__CLI_EXPORT_PARTS_H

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
    yd__onnx onnx;
    const char **tensors; /* the name of each of the model's activations */
} yd__exporter;

/* The row that describes a head's ONNX tail: the nodes from its logits to the graph's output. */
typedef struct yd__export_head {
    const char *dynamic_axes[YD__ONNX_MAX_RANK]; /* of the output; NULL for one that is fixed */
    yd__onnx_shape (*output_shape)(const yd__model *model, const yd__export_settings *settings);
    /* Adds the nodes that make the tensor named `output`. */
    void (*tail)(yd__exporter *ex, const char *output);
} yd__export_head;

YD__SHARED const yd__export_head *yd__export_anchor_head(void);
YD__SHARED const yd__export_head *yd__export_head_of(const yd__model *model);

/* Fills an empty buffer, and on failure leaves it empty. Errors name no file. */
YD__SHARED yd_status yd__export_graph(const yd__model *model, const float *params,
                                      const char *const *names, const yd__export_settings *settings,
                                      yd__buffer *file, yd_error *err);

#endif
