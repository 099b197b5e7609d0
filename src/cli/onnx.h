/* Writes an ONNX model of one graph, piece by piece. Tensors go by their names, which live until
 * yd__onnx_finish. Faults are kept until then too, so no other call needs checking. */
#ifndef YD__CLI_ONNX_H
#define YD__CLI_ONNX_H

#include "base/error.h"
#include "base/memory.h"

enum { YD__ONNX_FIRST_OPSET = 11, YD__ONNX_LAST_OPSET = 23, YD__ONNX_MAX_RANK = 4 };

/* With ONNX's own numbers. */
typedef enum yd__onnx_type {
    YD__ONNX_FLOAT = 1,
    YD__ONNX_INT64 = 7,
    YD__ONNX_HALF = 10
} yd__onnx_type;

typedef struct yd__onnx_shape {
    int rank;
    int64_t sides[YD__ONNX_MAX_RANK];
} yd__onnx_shape;

typedef struct yd__onnx {
    char scope[32]; /* the caller's: what the names that follow begin with */

    yd__buffer *file;
    yd__arena arena;
    size_t graph, node; /* where the open ones began; `node` is 0 for none */
    int name_count;
    bool too_large;
    const char *not_finite; /* the first such constant */
} yd__onnx;

/* `file` must be empty. */
YD__SHARED void yd__onnx_start(yd__onnx *onnx, int opset, yd__buffer *file);

/* Declares an input or output of the graph. A side that has a symbol may have any length;
 * `symbols` may be NULL. */
YD__SHARED void yd__onnx_port(yd__onnx *onnx, bool is_output, const char *name, yd__onnx_type type,
                              const yd__onnx_shape *shape, const char *const *symbols);

/* Zeros for the caller to fill, pass to yd__onnx_reals and free; NULL after a fault. */
YD__SHARED float *yd__onnx_scratch(yd__onnx *onnx, yd__onnx_type type, const yd__onnx_shape *shape);

/* Constants. `what` is a word for the name. */
YD__SHARED const char *yd__onnx_reals(yd__onnx *onnx, const char *what, yd__onnx_type type,
                                      const yd__onnx_shape *shape, const float *values);
/* A vector; or, with a `count` of 0, the scalar values[0]. */
YD__SHARED const char *yd__onnx_integers(yd__onnx *onnx, const char *what, int count,
                                         const int64_t *values);

/* Returns the node's one output, which gets a new name if `output` is NULL. */
YD__SHARED const char *yd__onnx_node(yd__onnx *onnx, const char *op, const char *const *inputs,
                                     int input_count, const char *output);

/* Attributes, which directly follow their node. */
YD__SHARED void yd__onnx_set_int(yd__onnx *onnx, const char *name, int64_t value);
YD__SHARED void yd__onnx_set_ints(yd__onnx *onnx, const char *name, int count, const int *values);
YD__SHARED void yd__onnx_set_real(yd__onnx *onnx, const char *name, float value);
YD__SHARED void yd__onnx_set_text(yd__onnx *onnx, const char *name, const char *value);

/* `metadata` is `count` keys, each followed by its value. Failure leaves the file empty. */
YD__SHARED yd_status yd__onnx_finish(yd__onnx *onnx, const char *const *metadata, int count,
                                     yd_error *err);

#endif
