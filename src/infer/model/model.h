/* A model's structure, built from its YAML: the graph that runs, and where each named tensor lies
 * in one flat array of floats, its "values". It holds no weights and knows no image size. */
#ifndef YD__INFER_MODEL_MODEL_H
#define YD__INFER_MODEL_MODEL_H

#include "base/error.h"
#include "base/value.h"
#include "infer/model/layer.h"

/* The sections of the values, in order. The first three are the optimiser's groups 0, 1 and 2. */
typedef enum yd__section {
    YD__SECTION_BIASES,  /* BN's and Detect's */
    YD__SECTION_WEIGHTS, /* (out, in / groups, kernel, kernel), as PyTorch has them */
    YD__SECTION_GAINS,   /* BN's weight */
    YD__SECTION_STATISTICS,
    YD__SECTION_ANCHORS, /* (level, anchor, 2), in cells of the level */
    YD__SECTION_COUNT
} yd__section;

/* Entries start at a multiple of this many floats. The gaps hold zeros. */
enum { YD__ENTRY_ALIGN = 8 };

/* One floating tensor of the state dict. Within a section they lie in module order. */
typedef struct yd__entry {
    const char *key; /* model.2.m.0.cv1.conv.weight */
    yd__section section;
    int layer;
    int rank, shape[4];
    size_t offset, count; /* in floats */
} yd__entry;

typedef enum yd__node_kind {
    YD__NODE_CONV,     /* convolution, then a bias or BN, the activation, and the residual */
    YD__NODE_MAX_POOL, /* stride 1, same size */
    YD__NODE_UPSAMPLE, /* nearest */
    YD__NODE_FOCUS,    /* 2x2 pixels to channels */
    YD__NODE_CONCAT
} yd__node_kind;

/* Tensor 0 is the image, and node i makes tensor i + 1 from earlier ones. */
typedef struct yd__node {
    yd__node_kind kind;
    int layer;
    int channels;      /* of its output */
    const int *inputs; /* only CONCAT has several */
    int input_count;
    int window; /* MAX_POOL: the side. UPSAMPLE: the factor */

    /* CONV. BottleneckCSP's BN over two bare convolutions is two nodes with half of it each,
     * so these offsets, unlike those of entries, need not be aligned. */
    yd__conv conv;
    yd__activation activation;
    int residual; /* a tensor, or -1 */
    bool has_bn;  /* without it, only `weight` and `bias` count, and there is no activation */
    size_t weight, bias, gain, mean, variance; /* offsets into the values */
} yd__node;

typedef struct yd__model {
    yd__arena arena;
    yd__value *yaml; /* its own copy, with the actual nc and ch, as a checkpoint stores it */
    const yd__value *written_anchors; /* the YAML's `anchors`, before a count replaced them */
    int layer_count;
    struct yd__blueprint *blueprint;
    struct yd__module *root; /* the module tree that a .pt file mirrors */

    yd__node *nodes;
    int node_count;

    yd__entry *entries; /* in state dict order */
    int entry_count;
    size_t sections[YD__SECTION_COUNT + 1]; /* where each starts; the last is the total */
    size_t parameter_count;                 /* without the gaps */

    int class_count, level_count, anchor_count; /* anchors per level */
    int outputs[YD__MAX_LEVELS];                /* Detect's tensors */
    int strides[YD__MAX_LEVELS];
    int grid_size; /* image sides are multiples of it */
} yd__model;

/* `source` names the YAML in errors. A `class_count` or `anchor_count` above 0 replaces the
 * file's. */
YD__SHARED yd_status yd__model_build(const yd__value *yaml, const char *source, int class_count,
                                     int anchor_count, yd__model **model, yd_error *err);
YD__SHARED void yd__model_free(yd__model *model); /* accepts NULL */

/* Fills all the values as a new model has them. */
YD__SHARED void yd__model_initialise(const yd__model *model, uint64_t seed, float *values);

/* Stores anchors given in pixels as (level, anchor, 2), after matching their order to the
 * strides'. */
YD__SHARED void yd__model_set_anchors(const yd__model *model, const float *pixels, float *values);

static inline int yd__model_channels(const yd__model *model, int tensor)
{
    return tensor == 0 ? YD__IMAGE_CHANNELS : model->nodes[tensor - 1].channels;
}

static inline size_t yd__model_value_count(const yd__model *model)
{
    return model->sections[YD__SECTION_COUNT];
}

/* The leading values, which have gradients and optimiser state. */
static inline size_t yd__model_learnt_count(const yd__model *model)
{
    return model->sections[YD__SECTION_STATISTICS];
}

#endif
