/* A model's YAML, checked and scaled: what each layer is, with no question left open. */
#ifndef YD__INFER_MODEL_BLUEPRINT_H
#define YD__INFER_MODEL_BLUEPRINT_H

#include "base/error.h"
#include "base/value.h"
#include "infer/model/layer.h"

enum {
    YD__MAX_LAYERS = 512,
    YD__MAX_REPEATS = 64,
    YD__MAX_CHANNELS = 65536,
    YD__MAX_CLASSES = 65536,
    YD__MAX_STRIDE = 256,
    YD__MAX_POOLS = 8 /* in one SPP */
};

typedef enum yd__module_kind {
    /* What a YAML may name. */
    YD__MODULE_CONV,
    YD__MODULE_FOCUS,
    YD__MODULE_BOTTLENECK,
    YD__MODULE_C3,
    YD__MODULE_CSP,
    YD__MODULE_SPPF,
    YD__MODULE_SPP,
    YD__MODULE_CONCAT,
    YD__MODULE_UPSAMPLE,
    YD__MODULE_DETECT,
    /* What holds those, and what they are made of. */
    YD__MODULE_ROOT,
    YD__MODULE_SEQUENTIAL,
    YD__MODULE_LIST,
    YD__MODULE_CONV2D,
    YD__MODULE_BATCH_NORM,
    YD__MODULE_MAX_POOL,
    YD__MODULE_ACTIVATION
} yd__module_kind;

typedef struct yd__blueprint_layer {
    yd__module_kind kind;
    const yd__value *from; /* as written */
    int *sources;          /* earlier layers, or -1 for the image */
    int source_count;
    int copies; /* above 1 for a chain */
    int in_channels, out_channels;
    int stride; /* of its output, against the image */

    yd__conv conv; /* Conv and Focus */
    yd__activation activation;
    int hidden_channels;     /* of all that have inner convolutions */
    int bottlenecks, groups; /* in C3 and BottleneckCSP; `groups` also in Bottleneck */
    bool shortcut;
    int windows[YD__MAX_POOLS], window_count; /* SPP and SPPF */
    int factor;                               /* nn.Upsample */
} yd__blueprint_layer;

typedef struct yd__blueprint {
    yd__blueprint_layer *layers; /* the last is Detect */
    int layer_count;
    int class_count, level_count, anchor_count;
    float anchors[YD__MAX_LEVELS * YD__MAX_ANCHORS * 2]; /* pixels, as (level, anchor, 2) */
} yd__blueprint;

/* The blueprint lives in the arena, and points into `yaml`. */
YD__SHARED yd_status yd__blueprint_read(const yd__value *yaml, const char *source, yd__arena *arena,
                                        yd__blueprint *blueprint, yd_error *err);

#endif
