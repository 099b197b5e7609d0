/* The ops that a backend adds for training, under the rules in infer/backend.h.
 *
 * Every rank repeats `clip`, so its order of addition is the same on all GPUs. An image's share of
 * the loss does not depend on the rest of its batch. */
#ifndef YD__TRAIN_BACKEND_H
#define YD__TRAIN_BACKEND_H

#include "dist/api.h"
#include "infer/backend.h"

/* Array sizes. A model family may use fewer, and the rest are then 0. */
enum { YD__MAX_LOSS_TERMS = 3, YD__MAX_PARAM_GROUPS = 8 };

/* Training-mode BN of a convolution's output z, with its activation and residual.
 *
 * A backend may have accumulators: cleared memory to which any number of its ops add BN's sums, in
 * a form of its own. An op that makes sums adds them to its `accumulator`, if given, and writes the
 * totals to `stats`, if given. An op that needs them reads `stats`, or else `accumulator`. */
typedef struct yd__bn_op {
    yd__view z;
    yd__view y, residual; /* backward: their gradients */
    /* If given, z is two BNs of one width with no residual, and this is the second's y. Its running
     * mean and variance follow the first's, which adjoin. */
    yd__view sibling_y;
    yd__activation activation;
    const float *gamma, *beta;
    double *stats; /* 2 sums per channel; SyncBN all-reduces them between the ops */
    void *accumulator;
    bool is_summed;     /* bn_backward_reduce: data gradients have filled the accumulator */
    double count;       /* the values per channel that are behind `stats` */
    float *saved_stats; /* the batch's means, then its inverse deviations, for backward */
    void *workspace;

    /* A frozen BN normalises by the running statistics, and leaves them alone. Only
     * bn_backward_reduce then uses `stats`, and bn_backward does not need it to have run. */
    bool is_frozen;
    /* bn_forward updates them, unless count is 0 or the channel's stats are not finite. */
    float *running_mean, *running_variance;
    /* If given, bn_backward_reduce adds to them; or, without `stats`, bn_backward does. */
    float *gamma_gradient, *beta_gradient;
    bool accumulate; /* bn_backward adds to `residual`, or writes it */
    /* Backward: the sums are taken once, there is no residual, and only bn_backward reads y's
     * gradient after that. So the ops that sum may leave something else there for it. */
    bool may_overwrite_y;
} yd__bn_op;

/* Channels of a data gradient that are the finished gradient of a BN's output. conv_backward_data
 * adds their backward sums to that BN's accumulator, which saves reading them again. */
typedef struct yd__bn_range {
    yd__bn_op bn;
    int first, count; /* among z's channels */
    int x_first;      /* among the data gradient's */
} yd__bn_range;

enum { YD__MAX_BN_RANGES = 2 };

typedef struct yd__bn_ranges {
    yd__bn_range of[YD__MAX_BN_RANGES]; /* those with a count of 0 are absent */
} yd__bn_ranges;

/* The whole backward pass of a convolution and its BN, whose sums are complete. */
typedef struct yd__conv_bn_op {
    yd__bn_op bn;             /* its z is absent without BN */
    yd__conv_op wgrad, dgrad; /* the second's x is absent if the input needs no gradient */
} yd__conv_bn_op;

/* The gains are those already scaled for the levels, classes and image size. */
typedef struct yd__loss_settings {
    float box_gain, object_gain, class_gain;
    float object_positive_weight, class_positive_weight;
    float anchor_threshold, focal_gamma, label_smoothing;
    /* The anchor-free head has the box and class gains, and these. */
    float distance_gain;
    const float *class_weights; /* on the device: one for each class, or NULL for all 1 */
} yd__loss_settings;

/* One image's share of one level's loss, before any denominator, gain or level weight. */
typedef struct yd__loss_sums {
    double positives; /* their number; for the anchor-free head, the sum of their targets */
    double box, object, classes, distance;
} yd__loss_sums;

YD__PORTABLE void yd__loss_add_sums(yd__loss_sums *total, const yd__loss_sums *part)
{
    total->positives += part->positives;
    total->box += part->box;
    total->object += part->object;
    total->classes += part->classes;
    total->distance += part->distance;
}

typedef struct yd__loss_op {
    yd__loss_settings settings;
    yd__head_outputs heads;
    const yd__label *labels;
    const int32_t *label_starts; /* image i has labels [starts[i], starts[i + 1]) */
    yd__loss_sums *image_sums;   /* written: (image, level) */
    void *workspace;

    /* Training only; validation leaves `positives` NULL. */
    double *positives; /* per level: loss_count writes them, the ranks add them, loss reads them */
    int global_images;
    const float *loss_scale;
    yd__view gradients[YD__MAX_LEVELS]; /* written: of total * global_images * loss_scale */
    double *terms;                      /* written: this rank's share of each */
    /* Optional: a byte for each cell, in which loss_count may mark those that have a positive. Of
     * the others, `loss` then reads and writes only the objectness; see yd__candidates. */
    uint8_t *positive_cells[YD__MAX_LEVELS];

    /* The anchor-free head. tal_assign writes just one of `positives`, for all levels. */
    bool is_one_to_one;
    yd__view class_gradients[YD__MAX_LEVELS]; /* of heads.classes */
    const float *branch_weight;               /* multiplies the gradient alone; NULL for 1 */
} yd__loss_op;

typedef enum yd__optimizer_kind {
    YD__SGD,
    YD__ADAM,
    YD__ADAMW,
    YD__MUSGD,
    YD__OPTIMIZER_AUTO /* only in the options, until the run's family has chosen one */
} yd__optimizer_kind;

/* What changes from step to step lives on the device, so that a step can be a CUDA graph. */
typedef struct yd__step_scalars {
    float rates[YD__MAX_PARAM_GROUPS]; /* per group */
    float momentum;                    /* Adam's beta 1 */
    float ema_decay, ema_share;        /* the share is 1 - decay, taken in double */
} yd__step_scalars;

typedef struct yd__step_state {
    float loss_scale;
    float gradient_factor; /* unscales and clips; 0 when the gradient is not finite */
    double gradient_norm;
    int64_t updates;     /* those not skipped: Adam's t */
    int32_t clean_steps; /* since the scale last changed or a step was skipped */
    bool scales_loss;    /* whether `clip` moves the scale; if not, it stays as it is */
    double terms[YD__MAX_LOSS_TERMS]; /* the latest batch's loss: a step is also skipped unless it
                                         is finite */
} yd__step_state;

#define YD__LOSS_SCALE_START 65536.0f
enum { YD__LOSS_SCALE_PATIENCE = 2000 }; /* the clean steps after which it doubles */

#define YD__CLIP_NORM 10.0
#define YD__ADAM_BETA2 0.999
#define YD__ADAM_EPSILON 1e-8

/* Updates one run of parameters of one group with SGD, Adam or AdamW, unless gradient_factor is 0.
 */
typedef struct yd__update_op {
    yd__optimizer_kind optimizer;
    int group;
    float weight_decay;
    size_t count;
    float *params, *first_moments, *second_moments; /* SGD has no second */
    const float *gradients;
    const yd__step_scalars *scalars;
    const yd__step_state *state;
} yd__update_op;

/* Muon's step on some weights, unless gradient_factor is 0. train/muon.h lays it out. */
typedef struct yd__muon_op {
    const struct yd__muon_matrix *matrices; /* on the device */
    int count, tall_tiles, square_tiles;
    size_t workspace_floats;
    float *workspace;
    float *params, *moments; /* whole, as the gradients are */
    const float *gradients;
    const yd__step_scalars *scalars;
    const yd__step_state *state;
} yd__muon_op;

/* clang-format off */
#define YD__TRAIN_OPS(OP, QUERY)                                                                   \
    /* Queues what `work` queues. The backend may capture that as a graph under `key`, and from    \
     * then on launch the graph without calling `work`. So `work` changes nothing on the host, and \
     * queues the same ops with the same arguments whenever the key is the same. It allocates      \
     * nothing, copies nothing to or from the host, and uses no event. All ranks call these two    \
     * alike, with the same keys, and so must capture alike. */                                    \
    OP(graph_launch, (yd__device *device, uint64_t key, void (*work)(void *context),               \
                      void *context), (device, key, work, context))                                \
    /* Drops all graphs. Those that are queued still run. Freeing memory drops none. */            \
    OP(graph_clear, (yd__device *device), (device))                                                \
    /* Sums over the ranks, in place. All get the same bits. */                                    \
    OP(all_reduce, (yd__device *device, void *data, size_t count, yd_dtype type),           \
       (device, data, count, type))                                                                \
    /* The same, but later ops wait for it only from all_reduce_wait on. That comes before the     \
     * next all_reduce or event and before a graph's end, and is legal with nothing pending. */    \
    OP(all_reduce_async, (yd__device *device, void *data, size_t count, yd_dtype type),     \
       (device, data, count, type))                                                                \
    OP(all_reduce_wait, (yd__device *device), (device))                                            \
    /* As conv_workspace, but enough for all three passes and their BN ops. A head's op comes      \
     * with the `first` and `step` of its candidates. */                                           \
    QUERY(size_t, conv_backward_workspace, (yd__device *device, const yd__conv_op *op),            \
          (device, op))                                                                            \
    OP(conv_backward_data, (yd__device *device, const yd__conv_op *op), (device, op))              \
    OP(conv_backward_weights, (yd__device *device, const yd__conv_op *op), (device, op))           \
    /* For one pass of a BN of that many channels. 0 if the backend has no accumulators. */        \
    QUERY(size_t, bn_accumulator_bytes, (yd__device *device, int channels), (device, channels))    \
    /* Without sums it only recomputes y from saved_stats; see recompute_threshold. */             \
    OP(bn_forward, (yd__device *device, const yd__bn_op *op), (device, op))                        \
    OP(bn_backward_reduce, (yd__device *device, const yd__bn_op *op), (device, op))                \
    /* Overwrites z with its gradient. */                                                          \
    OP(bn_backward, (yd__device *device, const yd__bn_op *op), (device, op))                       \
    /* bn_backward and both gradients, fused; z is then undefined. Returns false, and queues       \
     * nothing, if the backend would gain nothing over those three ops. */                         \
    QUERY(bool, conv_bn_backward, (yd__device *device, const yd__conv_bn_op *op), (device, op))    \
    OP(attention_backward, (yd__device *device, const yd__attention_op *op), (device, op))         \
    OP(max_pool_backward, (yd__device *device, const yd__move_op *op), (device, op))               \
    OP(upsample_backward, (yd__device *device, const yd__move_op *op), (device, op))               \
    OP(pad_backward, (yd__device *device, const yd__move_op *op), (device, op))                    \
    OP(focus_backward, (yd__device *device, const yd__move_op *op), (device, op))                  \
    OP(zero_view, (yd__device *device, const yd__view *view), (device, view))                      \
    /* Reads only shapes. */                                                                       \
    QUERY(size_t, loss_workspace, (yd__device *device, const yd__head_outputs *heads), (device, heads))   \
    OP(loss_count, (yd__device *device, const yd__loss_op *op), (device, op))                      \
    OP(loss, (yd__device *device, const yd__loss_op *op), (device, op))                            \
    /* The anchor-free head's: the task-aligned assigner leaves its result in the workspace, for   \
     * the loss of the same op. */                                                                 \
    QUERY(size_t, tal_workspace, (yd__device *device, const yd__head_outputs *heads),              \
          (device, heads))                                                                         \
    OP(tal_assign, (yd__device *device, const yd__loss_op *op), (device, op))                      \
    OP(tal_loss, (yd__device *device, const yd__loss_op *op), (device, op))                        \
    /* Gives the gradients' sum of squares to yd__clip_decide. */                                  \
    OP(clip, (yd__device *device, const float *gradients, size_t count, yd__step_state *state),    \
       (device, gradients, count, state))                                                          \
    OP(update, (yd__device *device, const yd__update_op *op), (device, op))                        \
    OP(muon, (yd__device *device, const yd__muon_op *op), (device, op))                            \
    /* Does nothing if the step is skipped. */                                                     \
    OP(ema, (yd__device *device, float *average, const float *params, size_t count,                \
             const yd__step_scalars *scalars, const yd__step_state *state),                        \
       (device, average, params, count, scalars, state))                                           \
    /* Copies `values` over `backup`, or `backup` over `values` if *commit is 0. */                \
    OP(commit_or_roll_back, (yd__device *device, float *values, float *backup, size_t count,       \
                             const float *commit), (device, values, backup, count, commit))        \
    OP(scale, (yd__device *device, float *values, size_t count, float factor),                     \
       (device, values, count, factor))
/* clang-format on */

typedef struct yd__train_ops {
    YD__TRAIN_OPS(YD__OP_FIELD, YD__QUERY_FIELD)
} yd__train_ops;

/* As yd_cuda_driver, but the devices that it opens also have `train`. */
#ifdef __cplusplus
extern "C" const yd__driver *yd_cuda_train_driver(void);
#else
const yd__driver *yd_cuda_train_driver(void);
#endif

#endif
