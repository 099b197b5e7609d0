/* The ops that every backend implements for inference: coarse, fused, and on memory that it owns.
 * train/backend.h adds those of training, under the same rules.
 *
 * Memory    Every pointer in an op's arguments is device memory, which the host offsets but never
 *           reads or writes. The argument structs themselves are read before the call returns.
 * Order     Ops are queued on one stream, and run in order. Only an event tells that they have run.
 * Failure   The first failure sticks: later ops may do nothing, and every event_wait reports it.
 * Bits      Reductions have an order that depends only on shapes and the kind of GPU. In inference,
 *           an image's result does not depend on the rest of its batch.
 * No image  A batch of 0 images is legal everywhere, and gives sums of 0. */
#ifndef YD__INFER_BACKEND_H
#define YD__INFER_BACKEND_H

#include "base/error.h"
#include "base/log.h"
#include "infer/image/label.h"
#include "infer/model/layer.h"

#include <math.h>

enum { YD__BACKEND_VERSION = 12 };

struct yd__recipe;
typedef struct yd__device yd__device;

/* Channels-last activations of the device's element type: channel k of pixel p is element
 * p * pitch + k. A slice of a concat has its parent's pitch. Absent when `data` is NULL. */
typedef struct yd__view {
    void *data;
    int n, h, w, c, pitch;
} yd__view;

YD__PORTABLE size_t yd__view_pixels(const yd__view *view)
{
    return (size_t)view->n * view->h * view->w;
}

/* The top left pixel of the quad cell that recipe `index` draws; see `render`. */
YD__PORTABLE size_t yd__view_cell_corner(const yd__view *view, int quad_side, int index)
{
    const int image = index / (quad_side * quad_side), cell = index % (quad_side * quad_side);
    const int top = cell / quad_side * (view->h / quad_side),
              left = cell % quad_side * (view->w / quad_side);
    return ((size_t)image * view->h + top) * view->w + left;
}

/* Packed weights are the backend's own form of a convolution's weights. */
typedef struct yd__pack_op {
    yd__conv conv;
    const float *weights;
    bool backward; /* without it, the result does not serve conv_backward_data */
    void *packed;
} yd__pack_op;

/* The most that one call of `pack` takes. */
enum { YD__MAX_PACK_OPS = 96 };

/* The pixels of a head that a decode op may keep: those where the sigmoid of one of the channels
 * first, first + step, ... of `logits` is above the threshold. Absent when that view is. */
typedef struct yd__candidates {
    yd__view logits;
    int first, step;
    float threshold;
    int reach; /* the pixels up to this many rows and columns away are needed too */
    /* In training, a loss's `positive_cells` take the threshold's place. */
    const uint8_t *positive_cells;
} yd__candidates;

/* A result's rounding may depend on inputs this many pixels beyond a kernel larger than 1x1. */
enum { YD__CONV_TILE_MARGIN = 3 };

enum { YD__COARSE_CHANNELS_ALIGN = 64 };

typedef struct yd__conv_op {
    yd__conv conv;
    const void *packed;
    yd__view x, y;
    void *workspace;

    /* Only a device that folds upsampling gets this, and only in a plain 1x1: the first input
     * channels are these, upsampled to the size of x, which has the rest. conv_backward_data leaves
     * them out if they have no data. */
    yd__view coarse;
    bool accumulates_coarse;

    /* conv_forward: y = activation(conv(x) * scale + shift) + residual, each part optional. Or, for
     * BN in training, y = conv(x), and `stats` gets each channel's sum, then each one's sum of
     * squares. train/backend.h explains `accumulator`. */
    const float *scale, *shift;
    yd__activation activation;
    yd__view residual;
    double *stats;
    void *accumulator;

    /* conv_forward may then leave the pixels that are not needed undefined. The needed ones get the
     * same bits. In a 1x1 convolution with only a shift, `logits` may be y itself: those channels
     * then stay below the threshold in the other pixels, or with `positive_cells` are exact there.
     * The two gradients then take the rest of those pixels as 0. */
    yd__candidates candidates;

    /* conv_backward_data: x and y are gradients, and x is written or added to. */
    bool accumulate;
    const struct yd__bn_ranges *bn_ranges; /* optional */

    /* conv_backward_weights: y is a gradient. Both are added to; the second is optional. */
    float *weight_gradient, *bias_gradient;
} yd__conv_op;

/* Folds BN's running statistics into the scale and shift of conv_forward. */
typedef struct yd__bn_fold_op {
    int channels;
    const float *gamma, *beta, *running_mean, *running_variance;
    float *scale, *shift; /* written */
} yd__bn_fold_op;

YD__PORTABLE void yd__bn_fold_channel(const yd__bn_fold_op *op, int c)
{
    const float scale = op->gamma[c] / sqrtf(op->running_variance[c] + (float)YD__BN_EPSILON);
    op->scale[c] = scale;
    op->shift[c] = op->beta[c] - op->running_mean[c] * scale;
}

/* An op without weights. Backward reads the gradient `y`, and writes or adds to gradient `x`. */
typedef struct yd__move_op {
    yd__view x, y;
    int window;      /* max pool: the side. upsample: the factor */
    uint8_t *argmax; /* max pool: one per output element, kept for backward; NULL in inference */
    bool accumulate;
    int stride;        /* max pool */
    int top, left;     /* max pool and pad: the padding. That of the other sides follows from y */
    yd__view residual; /* add: y = x + residual */
} yd__move_op;

/* Multi-head self-attention over all positions of each image: y = softmax(q k^T / sqrt(key depth))
 * v. A head has consecutive channels of `qkv`: its queries, keys and values. `y` and `v` have the
 * heads side by side. Nothing is kept between the passes; backward recomputes the softmax. */
typedef struct yd__attention_op {
    int heads;
    yd__view qkv;
    yd__view y, v; /* forward writes both, `v` with the values. Backward reads their gradients */
    yd__view qkv_gradient; /* backward writes it */
    void *workspace;
} yd__attention_op;

typedef struct yd__attention_shape {
    int positions;
    int key_depth, value_depth, head_channels;
    float scale; /* of the scores */
} yd__attention_shape;

YD__PORTABLE yd__attention_shape yd__attention_shape_of(const yd__attention_op *op)
{
    const int all = op->qkv.c / op->heads, value = op->y.c / op->heads, key = (all - value) / 2;
    const yd__attention_shape shape = {op->qkv.h * op->qkv.w, key, value, all,
                                       1.0f / sqrtf((float)key)};
    return shape;
}

/* The logits of one branch of a head. The anchor head has channel a * (5 + class_count) + j of each
 * level, and no `classes`. The anchor-free head has only the boxes' bins in `levels`. */
typedef struct yd__head_outputs {
    int level_count, anchor_count, class_count;
    int strides[YD__MAX_LEVELS];
    yd__view levels[YD__MAX_LEVELS], classes[YD__MAX_LEVELS];
    const float *anchors; /* (level, anchor, 2), in cells */
} yd__head_outputs;

/* Keeps the predictions whose objectness times their best class is above `threshold`, in the order
 * level, anchor, y, x. A row is centre and size in pixels, objectness, and the class probabilities.
 */
typedef struct yd__decode_op {
    yd__head_outputs heads;
    float threshold;
    float *rows; /* image i's begin at row i * (its number of predictions) */
    int32_t *row_counts;
} yd__decode_op;

/* The element type of activations and their gradients. Weights, their gradients and all statistics
 * are single precision or wider. A device that is open is never on AUTO. */
typedef enum yd__precision {
    YD__PRECISION_AUTO,
    YD__PRECISION_FP32,
    YD__PRECISION_FP16,
    YD__PRECISION_BF16
} yd__precision;

typedef struct yd__device_settings {
    int index; /* among the visible GPUs */
    yd__precision precision;
    bool trains;          /* only decides what is worth a warning */
    bool use_graphs;      /* whether graph_launch may capture a CUDA graph */
    bool reduces_on_host; /* all_reduce goes through `host`, even where NCCL could serve */
    int rank, world_size;
    const yd__log *log;
    int threads;
    const char *kernels; /* a set to force, by name; NULL picks the fastest */
    /* For tests of a GPU's kernels: no fallback hides them, and they take no more shared memory
     * than a smaller GPU has, unless the limit is 0. */
    bool skips_self_check;
    size_t shared_bytes_limit;
    /* The process group and its collectives, which only training on several ranks uses. */
    struct yd_group *group;
    const struct yd__host_collectives *host;
} yd__device_settings;

/* The lists of ops. The struct below, each backend's table and its prototypes are made from them,
 * so a backend that lacks an op does not compile. A row is one of: OP(name, parameters, the
 * arguments that pass them on to another device) QUERY(result type, name, parameters, arguments) */
/* clang-format off */
#define YD__RUNTIME_OPS(OP, QUERY)                                                                 \
    OP(close, (yd__device *device), (device))                                                      \
    /* Memory is never allocated within a step. It is not cleared, and NULL if none is left. The   \
     * frees accept NULL, and first wait for the stream. */                                        \
    QUERY(void *, alloc, (yd__device *device, size_t bytes), (device, bytes))                      \
    OP(free, (yd__device *device, void *memory), (device, memory))                                 \
    /* Pinned while the system grants that, so that copies to and from it do not block. */         \
    QUERY(void *, alloc_host, (yd__device *device, size_t bytes), (device, bytes))                 \
    OP(free_host, (yd__device *device, void *memory), (device, memory))                            \
    /* What `alloc` could still give, less room for graphs and NCCL. SIZE_MAX if unknown. */       \
    QUERY(size_t, free_bytes, (yd__device *device), (device))                                      \
    /* The host side of a copy must stay untouched until a later event has been waited for. */     \
    OP(upload, (yd__device *device, void *to, const void *from, size_t bytes),                     \
       (device, to, from, bytes))                                                                  \
    /* An upload that overlaps the ops already queued. It waits only for earlier prefetches and    \
     * for the event `after`, unless that is 0. All that is queued later waits for it. */          \
    OP(prefetch, (yd__device *device, void *to, const void *from, size_t bytes, uint64_t after),   \
       (device, to, from, bytes, after))                                                           \
    OP(download, (yd__device *device, void *to, const void *from, size_t bytes),                   \
       (device, to, from, bytes))                                                                  \
    OP(zero, (yd__device *device, void *memory, size_t bytes), (device, memory, bytes))            \
    /* An event, which is never 0, completes when all that was queued before it has run. */        \
    QUERY(uint64_t, event_record, (yd__device *device), (device))                                  \
    QUERY(bool, event_query, (yd__device *device, uint64_t event), (device, event))                \
    QUERY(yd_status, event_wait, (yd__device *device, uint64_t event, yd_error *err),              \
          (device, event, err))

#define YD__FORWARD_OPS(OP, QUERY)                                                                 \
    /* Draws RGB / 255. Each image is a grid of `quad_side` by `quad_side` recipes, in reading order. */   \
    OP(render, (yd__device *device, const struct yd__recipe *recipes, const uint8_t *pixels,       \
                const yd__view *images, int quad_side), (device, recipes, pixels, images, quad_side))      \
    QUERY(size_t, packed_bytes, (yd__device *device, const yd__conv *conv), (device, conv))        \
    OP(pack, (yd__device *device, const yd__pack_op *ops, int count), (device, ops, count))        \
    /* Enough for conv_forward without sums, on up to x.n images. Reads only shapes. */            \
    QUERY(size_t, conv_workspace, (yd__device *device, const yd__conv_op *op), (device, op))       \
    OP(conv_forward, (yd__device *device, const yd__conv_op *op), (device, op))                    \
    OP(bn_fold, (yd__device *device, const yd__bn_fold_op *op), (device, op))                      \
    /* Enough for either pass on up to qkv.n images. Reads only shapes. */                         \
    QUERY(size_t, attention_workspace, (yd__device *device, const yd__attention_op *op),           \
          (device, op))                                                                            \
    OP(attention_forward, (yd__device *device, const yd__attention_op *op), (device, op))          \
    OP(max_pool_forward, (yd__device *device, const yd__move_op *op), (device, op))                \
    /* A factor of 1 is the copy for a tensor that is in more than one concat. */                  \
    OP(upsample_forward, (yd__device *device, const yd__move_op *op), (device, op))                \
    OP(pad_forward, (yd__device *device, const yd__move_op *op), (device, op))                     \
    /* Its backward pass is two copies, by upsample_backward with a factor of 1. */                \
    OP(add, (yd__device *device, const yd__move_op *op), (device, op))                             \
    OP(focus_forward, (yd__device *device, const yd__move_op *op), (device, op))                   \
    OP(decode, (yd__device *device, const yd__decode_op *op), (device, op))                        \
    /* Keeps the points whose best class is above the threshold, with an objectness of 1. It may   \
     * also write to the rows past an image's count. */                                            \
    OP(anchor_free_decode, (yd__device *device, const yd__decode_op *op), (device, op))
/* clang-format on */

#define YD__INFER_OPS(OP, QUERY) YD__RUNTIME_OPS(OP, QUERY) YD__FORWARD_OPS(OP, QUERY)

/* NOLINTBEGIN(bugprone-macro-parentheses): these are declarators */
#define YD__OP_FIELD(name, parameters, arguments) void(*name) parameters;
#define YD__QUERY_FIELD(type, name, parameters, arguments) type(*name) parameters;
/* NOLINTEND(bugprone-macro-parentheses) */

typedef struct yd__infer_ops {
    YD__INFER_OPS(YD__OP_FIELD, YD__QUERY_FIELD)
} yd__infer_ops;

/* A backend's own state begins with this. */
struct yd__device {
    const yd__infer_ops *ops;
    const struct yd__train_ops *train; /* NULL unless it was opened for training */
    yd__precision precision;
    int image_pitch; /* `render` clears the channels past the third; all other padding is junk */
    /* Added to a pitch with a large power of two in it, which would crowd a few cache sets. */
    int pitch_padding;
    size_t element_bytes; /* of activations */
    size_t chunk_bytes;   /* the activation memory that suits one pass of inference */
    /* Activation checkpointing: training that would take more bytes than this recomputes BN's
     * outputs in the backward pass. With 0 it never does. */
    size_t recompute_threshold;
    bool folds_upsampling; /* its convolutions take `coarse` */
    char description[128];
    int node; /* of the model, while the net queues a convolution or its BN: for profiles */
};

/* The entry points of a backend that is compiled separately. */
typedef struct yd__driver {
    /* What it was compiled with. These two never move, so that any release can refuse any other. */
    const char *release; /* YOLODIST_VERSION */
    int version;         /* YD__BACKEND_VERSION */

    /* Fails, saying why, unless GPU `index` is there and can work in *precision. Replaces AUTO by
     * that GPU's choice. It involves no other rank, so that all can agree before they open. */
    yd_status (*probe)(int index, yd__precision *precision, yd_error *err);
    /* All ranks call it together. */
    yd_status (*open)(const yd__device_settings *settings, yd__device **device, yd_error *err);
    /* A thread works with one GPU at a time: the last that it probed, opened or selected. */
    void (*select)(int index);
} yd__driver;

/* Exported by yolodist_cuda.cu. Its signature never changes, and it makes no CUDA call. */
#ifdef __cplusplus
extern "C" const yd__driver *yd_cuda_driver(void);
#else
const yd__driver *yd_cuda_driver(void);
#endif

static inline yd_status yd__device_finish(yd__device *device, yd_error *err)
{
    return device->ops->event_wait(device, device->ops->event_record(device), err);
}

#endif
