/* Only operators that mean the same in all our opsets are used, in their plainest forms: importers
 * other than ONNX Runtime take little else. Functions take and return the names of tensors. */
#include "cli/export_graph.h"

#include "base/text.h"
#include "cli/onnx.h"
#include "cli/python_text.h"

#include <math.h>

typedef struct yd__exporter {
    const yd__model *model;
    const float *values;
    const yd__export_settings *settings;
    yd__onnx_type type;
    yd__onnx onnx;
    const char **tensors; /* by the model's numbers */
} yd__exporter;

static const char *yd__export_unary(yd__exporter *ex, const char *op, const char *x)
{
    return yd__onnx_node(&ex->onnx, op, &x, 1, NULL);
}

static const char *yd__export_binary(yd__exporter *ex, const char *op, const char *a, const char *b)
{
    const char *inputs[] = {a, b};
    return yd__onnx_node(&ex->onnx, op, inputs, 2, NULL);
}

static const char *yd__export_concat(yd__exporter *ex, const char *const *parts, int count,
                                     int axis, const char *output)
{
    output = yd__onnx_node(&ex->onnx, "Concat", parts, count, output);
    yd__onnx_set_int(&ex->onnx, "axis", axis);
    return output;
}

/* A side of 0 is the input's own, and one of -1 is whatever is left. */
static const char *yd__export_reshape(yd__exporter *ex, const char *x, yd__onnx_shape shape)
{
    return yd__export_binary(ex, "Reshape", x,
                             yd__onnx_integers(&ex->onnx, "shape", shape.rank, shape.sides));
}

static yd__onnx_shape yd__export_shape(int rank, int64_t a, int64_t b, int64_t c, int64_t d)
{
    const yd__onnx_shape shape = {rank, {a, b, c, d}};
    return shape;
}

/* Stores and frees what yd__onnx_scratch gave. */
static const char *yd__export_filled(yd__exporter *ex, const char *what,
                                     const yd__onnx_shape *shape, float *scratch)
{
    const char *name = yd__onnx_reals(&ex->onnx, what, ex->type, shape, scratch);
    yd__free(scratch);
    return name;
}

static void yd__export_repeated(yd__exporter *ex, const char *attribute, int count, int value)
{
    const int values[] = {value, value, value, value};
    yd__onnx_set_ints(&ex->onnx, attribute, count, values);
}

static void yd__export_window(yd__exporter *ex, int side, int stride, int padding)
{
    yd__export_repeated(ex, "kernel_shape", 2, side);
    yd__export_repeated(ex, "strides", 2, stride);
    yd__export_repeated(ex, "pads", 4, padding);
}

static const char *yd__export_activation(yd__exporter *ex, yd__activation activation, const char *x)
{
    const char *y = x;
    switch (activation.kind) {
    case YD__ACT_NONE: break;
    case YD__ACT_SILU: return yd__export_binary(ex, "Mul", x, yd__export_unary(ex, "Sigmoid", x));
    case YD__ACT_HARDSWISH:
        y = yd__export_unary(ex, "HardSigmoid", x);
        yd__onnx_set_real(&ex->onnx, "alpha", 1.0f / 6);
        yd__onnx_set_real(&ex->onnx, "beta", 0.5f);
        return yd__export_binary(ex, "Mul", x, y);
    case YD__ACT_LEAKY_RELU:
        y = yd__export_unary(ex, activation.slope == 0 ? "Relu" : "LeakyRelu", x);
        if (activation.slope != 0) yd__onnx_set_real(&ex->onnx, "alpha", activation.slope);
        break;
    }
    return y;
}

static void yd__export_fold(const yd__node *node, const float *values, float *weights,
                            float *biases)
{
    const yd__conv *conv = &node->conv;
    const size_t fan_in = (size_t)(conv->in_channels / conv->groups) * conv->kernel * conv->kernel;
    for (size_t out = 0; out < (size_t)conv->out_channels; out++) {
        double scale = 1, bias = values[node->bias + out];
        if (node->has_bn) {
            scale = values[node->gain + out] / sqrt(values[node->variance + out] + YD__BN_EPSILON);
            bias -= scale * values[node->mean + out];
        }
        biases[out] = (float)bias;
        for (size_t i = out * fan_in; i < (out + 1) * fan_in; i++)
            weights[i] = (float)(scale * values[node->weight + i]);
    }
}

static const char *yd__export_conv(yd__exporter *ex, const yd__node *node, const char *x)
{
    const yd__conv *conv = &node->conv;
    const yd__onnx_shape filters = yd__export_shape(
        4, conv->out_channels, conv->in_channels / conv->groups, conv->kernel, conv->kernel);
    const yd__onnx_shape channels = yd__export_shape(1, conv->out_channels, 0, 0, 0);
    float *weights = yd__onnx_scratch(&ex->onnx, ex->type, &filters);
    float *biases = yd__onnx_scratch(&ex->onnx, ex->type, &channels);
    if (weights && biases) yd__export_fold(node, ex->values, weights, biases);
    const char *inputs[3] = {x, NULL, NULL};
    inputs[1] = yd__export_filled(ex, "weight", &filters, weights);
    inputs[2] = yd__export_filled(ex, "bias", &channels, biases);

    const char *y = yd__onnx_node(&ex->onnx, "Conv", inputs, 3, NULL);
    yd__export_window(ex, conv->kernel, conv->stride, conv->padding);
    yd__export_repeated(ex, "dilations", 2, conv->dilation);
    yd__onnx_set_int(&ex->onnx, "group", conv->groups);
    y = yd__export_activation(ex, node->activation, y);
    return node->residual < 0 ? y : yd__export_binary(ex, "Add", ex->tensors[node->residual], y);
}

/* A convolution whose every filter picks one pixel: strided slices are not as widely taken. */
static const char *yd__export_focus(yd__exporter *ex, const yd__node *node, const char *x)
{
    const size_t inputs = (size_t)node->channels / 4;
    const yd__onnx_shape filters = yd__export_shape(4, node->channels, node->channels / 4, 2, 2);
    float *weights = yd__onnx_scratch(&ex->onnx, ex->type, &filters);
    for (size_t out = 0; weights && out < 4 * inputs; out++) {
        const size_t row = out / inputs % 2, column = out / inputs / 2;
        weights[((out * inputs + out % inputs) * 2 + row) * 2 + column] = 1;
    }
    const char *y =
        yd__export_binary(ex, "Conv", x, yd__export_filled(ex, "weight", &filters, weights));
    yd__export_window(ex, 2, 2, 0);
    return y;
}

static const char *yd__export_upsample(yd__exporter *ex, int factor, const char *x)
{
    const float scales[] = {1, 1, (float)factor, (float)factor};
    const yd__onnx_shape empty = yd__export_shape(1, 0, 0, 0, 0);
    const yd__onnx_shape axes = yd__export_shape(1, 4, 0, 0, 0);
    const char *inputs[3] = {x, "", NULL};
    if (ex->settings->opset < 13) /* the region was not optional yet */
        inputs[1] = yd__onnx_reals(&ex->onnx, "region", YD__ONNX_FLOAT, &empty, scales);
    inputs[2] = yd__onnx_reals(&ex->onnx, "scales", YD__ONNX_FLOAT, &axes, scales);
    const char *y = yd__onnx_node(&ex->onnx, "Resize", inputs, 3, NULL);
    yd__onnx_set_text(&ex->onnx, "mode", "nearest");
    yd__onnx_set_text(&ex->onnx, "coordinate_transformation_mode", "asymmetric");
    yd__onnx_set_text(&ex->onnx, "nearest_mode", "floor");
    return y;
}

static const char *yd__export_node(yd__exporter *ex, const yd__node *node)
{
    const char *x = ex->tensors[node->inputs[0]];
    switch (node->kind) {
    case YD__NODE_CONV: return yd__export_conv(ex, node, x);
    case YD__NODE_FOCUS: return yd__export_focus(ex, node, x);
    case YD__NODE_UPSAMPLE: return yd__export_upsample(ex, node->window, x);
    case YD__NODE_MAX_POOL:
        x = yd__export_unary(ex, "MaxPool", x);
        yd__export_window(ex, node->window, 1, node->window / 2);
        return x;
    case YD__NODE_CONCAT: break;
    }
    const char **parts = YD__ARENA_NEW(&ex->onnx.arena, const char *, node->input_count);
    if (!parts) return "";
    for (int i = 0; i < node->input_count; i++) parts[i] = ex->tensors[node->inputs[i]];
    return yd__export_concat(ex, parts, node->input_count, 1, NULL);
}

static int64_t yd__export_cells(const yd__export_settings *settings, int stride)
{
    return (int64_t)(settings->height / stride) * (settings->width / stride);
}

int64_t yd__export_rows(const yd__model *model, const yd__export_settings *settings)
{
    int64_t cells = 0;
    for (int level = 0; level < model->level_count; level++)
        cells += yd__export_cells(settings, model->strides[level]);
    return cells * model->anchor_count;
}

/* Where each cell's range of centres begins, in pixels, as (image, anchor, cell, 2). They are
 * repeated in full because OpenCV 4.6 adds a smaller constant along the wrong axis. */
static const char *yd__export_fixed_origins(yd__exporter *ex, int stride)
{
    const int64_t cells = yd__export_cells(ex->settings, stride);
    const int64_t columns = ex->settings->width / stride;
    const int64_t images = ex->settings->images, anchors = ex->model->anchor_count;
    const yd__onnx_shape shape = yd__export_shape(4, images, anchors, cells, 2);
    float *origins = yd__onnx_scratch(&ex->onnx, ex->type, &shape);
    for (int64_t i = 0; origins && i < images * anchors * cells; i++) {
        const int64_t row = i % cells / columns, column = i % columns;
        origins[2 * i] = ((float)column - 0.5f) * (float)stride;
        origins[2 * i + 1] = ((float)row - 0.5f) * (float)stride;
    }
    return yd__export_filled(ex, "origins", &shape, origins);
}

static const char *yd__export_pair(yd__exporter *ex, const char *what, float x, float y)
{
    const float values[] = {x, y};
    const yd__onnx_shape shape = yd__export_shape(3, 1, 1, 2, 0);
    return yd__onnx_reals(&ex->onnx, what, ex->type, &shape, values);
}

/* 0, 1, 2 and so on along one axis of the tensor whose shape is given. */
static const char *yd__export_indices(yd__exporter *ex, const char *shape, int64_t axis)
{
    const int64_t zero = 0, one = 1;
    const char *range[3];
    range[0] = yd__onnx_integers(&ex->onnx, "start", 0, &zero);
    range[1] =
        yd__export_binary(ex, "Gather", shape, yd__onnx_integers(&ex->onnx, "axis", 0, &axis));
    range[2] = yd__onnx_integers(&ex->onnx, "step", 0, &one);
    const char *indices =
        yd__export_unary(ex, "Cast", yd__onnx_node(&ex->onnx, "Range", range, 3, NULL));
    yd__onnx_set_int(&ex->onnx, "to", ex->type);
    return indices;
}

/* The same origins, as (1, 1, cell, 2), from the shape that the head turns out to have. */
static const char *yd__export_dynamic_origins(yd__exporter *ex, const char *head, float stride)
{
    const char *shape = yd__export_unary(ex, "Shape", head);
    const char *y =
        yd__export_reshape(ex, yd__export_indices(ex, shape, 2), yd__export_shape(3, -1, 1, 1, 0));
    const char *x =
        yd__export_reshape(ex, yd__export_indices(ex, shape, 3), yd__export_shape(3, 1, -1, 1, 0));
    y = yd__export_binary(ex, "Mul", y, yd__export_pair(ex, "down", 0, stride));
    x = yd__export_binary(ex, "Mul", x, yd__export_pair(ex, "across", stride, 0));
    x = yd__export_binary(ex, "Add", x, yd__export_pair(ex, "margin", -stride / 2, -stride / 2));
    return yd__export_reshape(ex, yd__export_binary(ex, "Add", y, x),
                              yd__export_shape(4, 1, 1, -1, 2));
}

/* Four times each anchor in pixels: the side of a box whose sigmoid is 1. */
static const char *yd__export_largest_sides(yd__exporter *ex, int level)
{
    const yd__model *model = ex->model;
    const int stride = model->strides[level];
    const int64_t cells = ex->settings->dynamic ? 1 : yd__export_cells(ex->settings, stride);
    const float *anchors =
        ex->values + model->sections[YD__SECTION_ANCHORS] + (size_t)level * model->anchor_count * 2;
    const yd__onnx_shape shape = yd__export_shape(4, 1, model->anchor_count, cells, 2);
    float *sides = yd__onnx_scratch(&ex->onnx, ex->type, &shape);
    for (int64_t i = 0; sides && i < model->anchor_count * cells * 2; i++)
        sides[i] = 4 * anchors[i / (cells * 2) * 2 + i % 2] * (float)stride;
    return yd__export_filled(ex, "anchors", &shape, sides);
}

static const char *yd__export_columns(yd__exporter *ex, const char *x, int64_t start, int64_t end)
{
    const int64_t axis = 3;
    const char *inputs[4] = {x, NULL, NULL, NULL};
    inputs[1] = yd__onnx_integers(&ex->onnx, "start", 1, &start);
    inputs[2] = yd__onnx_integers(&ex->onnx, "end", 1, &end);
    inputs[3] = yd__onnx_integers(&ex->onnx, "axis", 1, &axis);
    return yd__onnx_node(&ex->onnx, "Slice", inputs, 4, NULL);
}

/* From a head's logits to (image, anchor and cell, 5 + classes). */
static const char *yd__export_decode(yd__exporter *ex, int level)
{
    static const int cells_first[] = {0, 1, 3, 2};
    const yd__model *model = ex->model;
    const int stride = model->strides[level], columns = model->class_count + 5;
    const int images = ex->settings->dynamic ? 0 : ex->settings->images;
    const char *head = ex->tensors[model->outputs[level]];
    const char *x =
        yd__export_reshape(ex, head, yd__export_shape(4, images, model->anchor_count, columns, -1));
    x = yd__export_unary(ex, "Transpose", x);
    yd__onnx_set_ints(&ex->onnx, "perm", 4, cells_first);
    x = yd__export_unary(ex, "Sigmoid", x);

    const float reach = 2 * (float)stride;
    const yd__onnx_shape scalar = YD__ZERO;
    const char *centre = yd__export_columns(ex, x, 0, 2), *parts[3];
    centre = yd__export_binary(ex, "Mul", centre,
                               yd__onnx_reals(&ex->onnx, "reach", ex->type, &scalar, &reach));
    const char *origins = ex->settings->dynamic
                              ? yd__export_dynamic_origins(ex, head, (float)stride)
                              : yd__export_fixed_origins(ex, stride);
    parts[0] = yd__export_binary(ex, "Add", centre, origins);
    const char *size = yd__export_columns(ex, x, 2, 4);
    size = yd__export_binary(ex, "Mul", size, size);
    parts[1] = yd__export_binary(ex, "Mul", size, yd__export_largest_sides(ex, level));
    parts[2] = yd__export_columns(ex, x, 4, columns);
    return yd__export_reshape(ex, yd__export_concat(ex, parts, 3, 3, NULL),
                              yd__export_shape(3, images, -1, columns, 0));
}

static void yd__export_network(yd__exporter *ex)
{
    static const char *const image_symbols[] = {"batch", NULL, "height", "width"};
    static const char *const output_symbols[] = {"batch", "anchors", NULL};
    const yd__model *model = ex->model;
    const yd__export_settings *settings = ex->settings;
    const yd__onnx_shape images = yd__export_shape(4, settings->images, YD__IMAGE_CHANNELS,
                                                   settings->height, settings->width);
    const yd__onnx_shape output = yd__export_shape(
        3, settings->images, yd__export_rows(model, settings), model->class_count + 5, 0);

    ex->tensors[0] = "images";
    yd__onnx_port(&ex->onnx, false, ex->tensors[0], ex->type, &images,
                  settings->dynamic ? image_symbols : NULL);
    for (int i = 0; i < model->node_count; i++) {
        yd__format(ex->onnx.scope, sizeof ex->onnx.scope, "model.%d", model->nodes[i].layer);
        ex->tensors[i + 1] = yd__export_node(ex, &model->nodes[i]);
    }
    const char *levels[YD__MAX_LEVELS];
    for (int level = 0; level < model->level_count; level++)
        levels[level] = yd__export_decode(ex, level);
    yd__onnx_port(&ex->onnx, true, yd__export_concat(ex, levels, model->level_count, 1, "output0"),
                  ex->type, &output, settings->dynamic ? output_symbols : NULL);
}

/* A Python dict, which some readers pass to eval(). */
static void yd__export_names(const char *const *names, int count, yd__buffer *out)
{
    for (int i = 0; i < count; i++) {
        yd__buffer_format(out, "%s%d: ", i == 0 ? "{" : ", ", i);
        yd__python_text_write(names[i], out);
    }
    yd__buffer_append(out, "}", 1);
}

yd_status yd__export_graph(const yd__model *model, const float *values, const char *const *names,
                           const yd__export_settings *settings, yd__buffer *file, yd_error *err)
{
    yd__exporter ex = YD__ZERO;
    ex.model = model;
    ex.values = values;
    ex.settings = settings;
    ex.type = settings->half ? YD__ONNX_HALF : YD__ONNX_FLOAT;
    yd__onnx_start(&ex.onnx, settings->opset, file);
    ex.tensors = YD__ARENA_NEW(&ex.onnx.arena, const char *, model->node_count + 1);
    if (ex.tensors) yd__export_network(&ex);

    char stride[16];
    yd__buffer dict = YD__ZERO;
    yd__format(stride, sizeof stride, "%d", model->grid_size);
    yd__export_names(names, model->class_count, &dict);
    if (dict.failed) file->failed = true;
    const char *metadata[] = {"stride", stride, "names", dict.failed ? "" : dict.data};
    const yd_status status = yd__onnx_finish(&ex.onnx, metadata, 2, err);
    yd__buffer_free(&dict);
    return status;
}
