/* The table that a backend implements: coarse ops on memory that it owns.
 *
 * Memory    Every pointer in an op's arguments is device memory, which the host offsets but never
 *           reads or writes. The argument structs themselves are read before the call returns.
 * Order     Ops are queued, and run in order. Only `wait` tells that they have run.
 * Failure   The first failure sticks: later ops may do nothing, and every `wait` reports it.
 * Bits      Sums have an order that depends only on shapes and the kind of card. That of `clip`,
 *           which every rank repeats, is the same on all cards. In inference and in the loss's
 *           `image_sums`, an image's result does not depend on the rest of its batch either.
 * No image  A batch of 0 images is legal everywhere, and gives sums of 0. */
#ifndef YD__INFER_BACKEND_H
#define YD__INFER_BACKEND_H

#include "base/error.h"
#include "base/log.h"
#include "infer/image/label.h"
#include "infer/model/layer.h"

enum { YD__BACKEND_VERSION = 5 };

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

/* The top left pixel of the pane that recipe `index` draws; see `render`. */
YD__PORTABLE size_t yd__view_pane_corner(const yd__view *view, int panes, int index)
{
    const int image = index / (panes * panes), pane = index % (panes * panes);
    const int top = pane / panes * (view->h / panes), left = pane % panes * (view->w / panes);
    return ((size_t)image * view->h + top) * view->w + left;
}

/* Packed weights are the backend's own form of a convolution's weights. */
typedef struct yd__conv_op {
    yd__conv conv;
    const void *packed;
    yd__view x, y;
    void *workspace;

    /* conv_forward: y = activation(conv(x) * scale + shift) + residual, each part optional. Or, for
     * BN in training, y = conv(x) and sums = each channel's sum, then each one's sum of squares. */
    const float *scale, *shift;
    yd__activation activation;
    yd__view residual;
    double *sums;

    /* conv_backward_data: x and y are gradients, and x is written or added to. */
    bool accumulate;

    /* conv_backward_weights: y is a gradient. Both are added to; the second is optional. */
    float *weight_gradient, *bias_gradient;
} yd__conv_op;

/* Training-mode BN of a convolution's output z, with its activation and residual. */
typedef struct yd__bn_op {
    yd__view z;
    yd__view y, residual; /* backward: their gradients */
    yd__activation activation;
    const float *gain, *bias;
    double *sums;   /* 2 per channel; SyncBN adds them over ranks between the ops */
    double count;   /* the values per channel that are behind `sums` */
    float *moments; /* the batch's means, then inverse deviations: kept for backward */
    void *workspace;

    /* bn_forward updates them, unless count is 0 or the channel's sums are not finite. */
    float *running_mean, *running_variance;
    float *gain_gradient, *bias_gradient; /* bn_backward_sums adds to them, if given */
    bool accumulate;                      /* bn_backward adds to `residual`, or writes it */
} yd__bn_op;

/* The ops without weights. Backward reads the gradient `y` and writes or adds to the gradient `x`.
 */
typedef struct yd__move_op {
    yd__view x, y;
    int window;       /* max pool: the side. upsample: the factor */
    uint8_t *winners; /* max pool: one per output element, kept for backward; NULL in inference */
    bool accumulate;
} yd__move_op;

/* Detect's raw outputs: channel a * (5 + class_count) + j of each level. */
typedef struct yd__heads {
    int level_count, anchor_count, class_count;
    int strides[YD__MAX_LEVELS];
    yd__view levels[YD__MAX_LEVELS];
    const float *anchors; /* (level, anchor, 2), in cells */
} yd__heads;

/* The gains are those already scaled for the levels, classes and image size. */
typedef struct yd__loss_settings {
    float box_gain, object_gain, class_gain;
    float object_positive_weight, class_positive_weight;
    float anchor_threshold, focal_gamma, label_smoothing;
} yd__loss_settings;

/* One image's share of one level's loss, before any denominator, gain or level weight. */
typedef struct yd__loss_sums {
    double candidates, box, object, classes;
} yd__loss_sums;

typedef struct yd__loss_op {
    yd__loss_settings settings;
    yd__heads heads;
    const yd__label *labels;
    const int32_t *label_starts; /* image i has labels [starts[i], starts[i + 1]) */
    yd__loss_sums *image_sums;   /* written: (image, level) */
    void *workspace;

    /* Training only; validation leaves `candidates` NULL. */
    double *candidates; /* per level: loss_count writes them, the ranks add them, loss reads them */
    int global_images;
    const float *loss_scale;
    yd__view gradients[YD__MAX_LEVELS]; /* written: of total * global_images * loss_scale */
    double *terms;                      /* written: this rank's share of box, object and class */
} yd__loss_op;

/* Keeps the slots whose objectness is above `threshold`, in the order level, anchor, y, x. A row is
 * centre and size in pixels, objectness, and the class probabilities. */
typedef struct yd__decode_op {
    yd__heads heads;
    float threshold;
    float *rows; /* image i's begin at row i * (its number of slots) */
    int32_t *row_counts;
} yd__decode_op;

typedef enum yd__optimizer_kind { YD__SGD, YD__ADAM, YD__ADAMW } yd__optimizer_kind;

/* What changes from step to step lives on the device, so that a step can be replayed. */
typedef struct yd__step_scalars {
    float rates[3];             /* per group */
    float momentum;             /* Adam's beta 1 */
    float ema_decay, ema_share; /* the share is 1 - decay, taken in double */
} yd__step_scalars;

typedef struct yd__step_state {
    float loss_scale;
    float gradient_factor; /* unscales and clips; 0 when the gradient is not finite */
    double gradient_norm;
    int64_t updates;     /* those not skipped: Adam's t */
    int32_t clean_steps; /* since the scale last changed or a step was skipped */
    bool scales_loss;    /* whether `clip` moves the scale; if not, it stays as it is */
    double terms[3];     /* the latest batch's loss: a step is also skipped unless it is finite */
} yd__step_state;

#define YD__LOSS_SCALE_START 65536.0f
enum { YD__LOSS_SCALE_PATIENCE = 2000 }; /* the clean steps after which it doubles */

#define YD__CLIP_NORM 10.0
#define YD__ADAM_BETA2 0.999
#define YD__ADAM_EPSILON 1e-8

/* Updates one run of parameters of one group, unless gradient_factor is 0. */
typedef struct yd__update_op {
    yd__optimizer_kind optimizer;
    int group;
    float weight_decay;
    size_t count;
    float *values, *first_moments, *second_moments; /* SGD has no second */
    const float *gradients;
    const yd__step_scalars *scalars;
    const yd__step_state *state;
} yd__update_op;

typedef enum yd__sum_type { YD__SUM_FLOAT, YD__SUM_DOUBLE } yd__sum_type;

/* The element type of activations and their gradients. Weights, their gradients and all statistics
 * are single precision or wider. A device that is open is never on AUTO. */
typedef enum yd__precision {
    YD__PRECISION_AUTO,
    YD__PRECISION_FP32,
    YD__PRECISION_FP16,
    YD__PRECISION_BF16
} yd__precision;

typedef struct yd__device_settings {
    int index; /* among the visible cards */
    yd__precision precision;
    bool replays;      /* whether recorded work may be replayed */
    bool sums_on_host; /* all_reduce goes through host_sum, even where NCCL could serve */
    int rank, world_size;
    const yd__log *log;
    int threads;
    const char *kernels; /* a set to force, by name; NULL picks the fastest */
    /* For tests of a GPU's kernels: no fallback hides them, and they take no more shared memory
     * than a smaller card has, unless the limit is 0. */
    bool skips_self_check;
    size_t shared_bytes_limit;
    /* Sums host memory over the ranks. NULL when there is one rank. */
    yd_status (*host_sum)(void *group, void *data, size_t count, yd__sum_type type, yd_error *err);
    /* Gives every rank the bytes of rank 0. NULL when there is one rank. */
    yd_status (*host_broadcast)(void *group, void *data, size_t bytes, yd_error *err);
    /* Fails once a rank has died or failed; never blocks, and is safe from any thread. NULL when
     * there is one rank. */
    yd_status (*check_peers)(void *group, yd_error *err);
    void *group;
} yd__device_settings;

typedef struct yd__backend {
    void (*close)(yd__device *device);

    /* Not queued, and never called within a step. NULL when memory ran out; not cleared. The two
     * frees accept NULL, and first wait for the queue. */
    void *(*alloc)(yd__device *device, size_t bytes);
    void (*free)(yd__device *device, void *memory);
    /* Pinned while the system grants that, so that copies to and from it do not block. */
    void *(*alloc_host)(yd__device *device, size_t bytes);
    void (*free_host)(yd__device *device, void *memory);
    /* What `alloc` could still give, with room left for recordings and collectives. SIZE_MAX where
     * there is no telling. */
    size_t (*free_bytes)(yd__device *device);

    /* The host side of a copy must stay untouched until a later mark has been waited for. */
    void (*upload)(yd__device *device, void *to, const void *host, size_t bytes);
    /* An upload that overlaps the ops already queued. It waits for the mark `after` (for nothing,
     * if that is 0) and for earlier uploads of this kind, and for no other op. All that is queued
     * later, marks included, waits for it. */
    void (*upload_ahead)(yd__device *device, void *to, const void *host, size_t bytes,
                         uint64_t after);
    void (*download)(yd__device *device, void *host, const void *from, size_t bytes);
    void (*zero)(yd__device *device, void *memory, size_t bytes);
    uint64_t (*mark)(yd__device *device); /* names all that is queued so far; never 0 */
    bool (*reached)(yd__device *device, uint64_t mark); /* whether `wait` would return at once */
    yd_status (*wait)(yd__device *device, uint64_t mark, yd_error *err);

    /* Queues what `work` queues. The backend may record that under `key`, and from then on replay
     * it without calling `work`; or it may decline, and just call it. So `work` changes nothing on
     * the host, and queues the same ops with the same arguments whenever the key is the same. It
     * allocates nothing, copies nothing to or from the host, and neither marks nor waits.
     * All ranks call these two alike, with the same keys, and so must record and replay alike. */
    void (*replay)(yd__device *device, uint64_t key, void (*work)(void *context), void *context);
    /* Drops all recordings. Those that are queued still run. Freeing memory drops none. */
    void (*forget)(yd__device *device);

    /* Adds over the ranks, in place. All get the same bits. */
    void (*all_reduce)(yd__device *device, void *data, size_t count, yd__sum_type type);
    /* The same, after all that is queued so far, but later ops wait for it only from `join` on.
     * That comes before the next all_reduce or mark, and before the end of replayed work. */
    void (*all_reduce_aside)(yd__device *device, void *data, size_t count, yd__sum_type type);
    void (*join)(yd__device *device); /* legal with nothing to wait for */

    /* Draws RGB / 255. Each image is a grid of `panes` by `panes` recipes, in reading order. */
    void (*render)(yd__device *device, const struct yd__recipe *recipes, const uint8_t *pixels,
                   const yd__view *images, int panes);

    size_t (*packed_bytes)(yd__device *device, const yd__conv *conv);
    /* Without `backward`, the result serves conv_forward only. */
    void (*pack)(yd__device *device, const yd__conv *conv, const float *weights, bool backward,
                 void *packed);
    /* Enough for all three passes and their BN ops, on up to x.n images. Reads only shapes. */
    size_t (*conv_workspace)(yd__device *device, const yd__conv_op *op, bool backward);
    void (*conv_forward)(yd__device *device, const yd__conv_op *op);
    void (*conv_backward_data)(yd__device *device, const yd__conv_op *op);
    void (*conv_backward_weights)(yd__device *device, const yd__conv_op *op);

    /* Writes inference's scale, then its shift, for z.c channels, from the running statistics. */
    void (*bn_fold)(yd__device *device, const yd__bn_op *op, float *scale_and_shift);
    void (*bn_forward)(yd__device *device, const yd__bn_op *op);
    void (*bn_backward_sums)(yd__device *device, const yd__bn_op *op);
    void (*bn_backward)(yd__device *device, const yd__bn_op *op); /* z becomes its own gradient */

    void (*max_pool_forward)(yd__device *device, const yd__move_op *op);
    void (*max_pool_backward)(yd__device *device, const yd__move_op *op);
    /* A factor of 1 is the copy for a tensor that is in more than one concat. */
    void (*upsample_forward)(yd__device *device, const yd__move_op *op);
    void (*upsample_backward)(yd__device *device, const yd__move_op *op);
    void (*focus_forward)(yd__device *device, const yd__move_op *op);
    void (*focus_backward)(yd__device *device, const yd__move_op *op);
    void (*zero_view)(yd__device *device, const yd__view *view);

    size_t (*loss_workspace)(yd__device *device, const yd__heads *heads); /* reads only shapes */
    void (*loss_count)(yd__device *device, const yd__loss_op *op);
    void (*loss)(yd__device *device, const yd__loss_op *op);
    void (*decode)(yd__device *device, const yd__decode_op *op);

    /* Gives the gradients' sum of squares to yd__clip_decide. */
    void (*clip)(yd__device *device, const float *gradients, size_t count, yd__step_state *state);
    void (*update)(yd__device *device, const yd__update_op *op);
    /* Does nothing if the step is skipped. */
    void (*ema)(yd__device *device, float *average, const float *values, size_t count,
                const yd__step_scalars *scalars, const yd__step_state *state);
    /* Copies `values` over `kept`, or the other way if *verdict is 0. */
    void (*settle)(yd__device *device, float *values, float *kept, size_t count,
                   const float *verdict);
    void (*scale)(yd__device *device, float *values, size_t count, float factor);
} yd__backend;

/* A backend's own state begins with this. */
struct yd__device {
    const yd__backend *ops;
    yd__precision precision;
    int image_pitch; /* `render` clears the channels past the third; all other padding is junk */
    size_t element_bytes; /* of activations */
    size_t chunk_bytes;   /* how much activation memory one pass of inference does best with */
    /* Training that would take more memory than this redoes BN's outputs, and does not keep them.
     * With 0 it never does. Otherwise bn_forward without `sums` must only repeat, from `moments`.
     */
    size_t lavish_bytes;
    char description[128];
    int node; /* of the model, while the net queues a convolution or its BN: for profiles */
};

/* The way into a backend that is compiled apart. */
typedef struct yd__driver {
    /* What it was compiled with. These two never move, so that any release can refuse any other. */
    const char *release; /* YOLODIST_VERSION */
    int version;         /* YD__BACKEND_VERSION */

    /* Fails, saying why, unless card `index` is there and can work in *precision. Replaces AUTO by
     * that card's choice. It involves no other rank, so that all can agree before they open. */
    yd_status (*probe)(int index, yd__precision *precision, yd_error *err);
    /* All ranks call it together. */
    yd_status (*open)(const yd__device_settings *settings, yd__device **device, yd_error *err);
    /* A thread works with one card at a time: the last that it probed, opened or selected. */
    void (*select)(int index);
} yd__driver;

/* The one symbol that the CUDA backend exports. Its signature never changes, and it makes no CUDA
 * call. */
#ifdef __cplusplus
extern "C" const yd__driver *yd_cuda_driver(void);
#else
const yd__driver *yd_cuda_driver(void);
#endif

static inline yd_status yd__device_finish(yd__device *device, yd_error *err)
{
    return device->ops->wait(device, device->ops->mark(device), err);
}

#endif
