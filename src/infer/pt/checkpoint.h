/* YOLOv5's .pt files: weights, and all that resuming needs. See docs/checkpoints.md. Arrays of
 * values are on the host, laid out as their yd__model says. */
#ifndef YD__INFER_PT_CHECKPOINT_H
#define YD__INFER_PT_CHECKPOINT_H

#include "infer/backend.h"
#include "infer/model/model.h"
#include "train/data/fingerprint.h"

/* A YOLOv5 detection checkpoint. All that it points to lives until it is closed. */
typedef struct yd__checkpoint {
    const char *source; /* its name in messages */
    const yd__value *yaml;
    const yd__value *opt; /* a map, or NULL in a file from before v6.2 */
    int class_count;
    const char *const *names;

    const yd__value *root, *model;
    const yd__value *inference_model; /* `ema` if there is one, else `model` */
    yd__buffer bytes;
    yd__arena arena;
} yd__checkpoint;

/* Appends the file to `bytes`. For an absent one, says where to get weights. */
YD__SHARED yd_status yd__checkpoint_read_file(const char *path, yd__buffer *bytes, yd_error *err);
/* Takes the bytes over and leaves the buffer empty, also on failure. Refuses other families. */
YD__SHARED yd_status yd__checkpoint_parse(yd__buffer *bytes, const char *source,
                                          yd__checkpoint **checkpoint, yd_error *err);
/* Both of those. */
YD__SHARED yd_status yd__checkpoint_open(const char *path, yd__checkpoint **checkpoint,
                                         yd_error *err);
YD__SHARED void yd__checkpoint_close(yd__checkpoint *checkpoint); /* accepts NULL */

/* The pickled last layer of `inference_model`. */
YD__SHARED const yd__value *yd__checkpoint_head(const yd__checkpoint *checkpoint);

/* As yd__model_build on the checkpoint's YAML, which must not be used alone: the model takes its
 * activations from the stored modules, and is refused if they differ from it in another way. */
YD__SHARED yd_status yd__checkpoint_build_model(const yd__checkpoint *checkpoint, int class_count,
                                                int anchor_count, yd__model **model, yd_error *err);

/* State dict entries, BN's counters included, as YOLOv5 counts them: 343 of 349. */
typedef struct yd__transfer_count {
    int copied, total;
} yd__transfer_count;

/* For training: overwrites the values whose key and shape agree with those of `model`. */
YD__SHARED yd_status yd__checkpoint_transfer(const yd__checkpoint *checkpoint,
                                             const yd__model *model, bool skip_anchors,
                                             float *values, yd__transfer_count *count,
                                             yd_error *err);

/* For inference: fills all the values from `inference_model`, as YOLOv5 would see them. */
YD__SHARED yd_status yd__checkpoint_load(const yd__checkpoint *checkpoint, const yd__model *model,
                                         float *values, yd_error *err);

enum { YD__CHECKPOINT_FORMAT = 1, YD__CHECKPOINT_RESULT_COLUMNS = 13 };

/* A run between two optimiser steps. It owns nothing. */
typedef struct yd__train_state {
    const float *values, *ema;                   /* yd__model_value_count floats each */
    const float *first_moments, *second_moments; /* yd__model_learnt_count; SGD has no second */
    const bool *frozen; /* per layer, or NULL. A frozen layer's moments are read back as zeros */

    yd__optimizer_kind optimizer;
    double rates[3]; /* per group, for the next batch */
    double initial_rate;
    double momentum;     /* Adam's beta 1 */
    double weight_decay; /* scaled for the batch size */

    int next_epoch;
    int next_batch;    /* within next_epoch; the count of them if only its validation is left */
    int64_t last_step; /* the iteration of the last optimiser step, or -1 */
    int64_t ema_updates, optimizer_updates, batches_tracked;
    bool scales_loss; /* whether it ran in fp16; if not, the next two mean nothing */
    double loss_scale;
    int clean_steps;     /* see yd__step_state */
    double loss_sums[3]; /* over the batches of next_epoch so far */
    int loss_batches;    /* those in the sums: not the ones whose loss was not finite */

    double best_fitness;
    double stopping_fitness; /* early stopping's own best, and its epoch */
    int stopping_epoch;
    const double *results; /* result_count rows of YD__CHECKPOINT_RESULT_COLUMNS */
    int result_count;
    const double *class_maps; /* one per class under --image-weights, else NULL */

    uint64_t run_id; /* the identity that the run's folder has too, or 0 */
    yd__data_fingerprint dataset;
    int world_size; /* that wrote it, or 0; for a notice only */
    bool finished;  /* its final validation is done too */

    const char *const *names; /* one per class of the model */
    const yd__value *opt;     /* the map of opt.yaml */
    const yd__value *hyp;     /* with the gains and the decay scaled */
} yd__train_state;

/* These fill an empty buffer with a file, and on failure leave it empty. A stripped one (best.pt)
 * uses only the state's ema, batches_tracked, run_id, names, opt and hyp, and gets no absolute
 * path. */
YD__SHARED yd_status yd__checkpoint_write_stripped(const yd__model *model,
                                                   const yd__train_state *state, yd__buffer *file,
                                                   yd_error *err);
YD__SHARED yd_status yd__checkpoint_write_full(const yd__model *model, const yd__train_state *state,
                                               yd__buffer *file, yd_error *err);

/* Which run a file is of, and how far that had come. */
typedef struct yd__run_position {
    uint64_t run_id;       /* 0 for a run of 0.1.0 or of Python YOLOv5 */
    int64_t epochs, steps; /* that are done; 0 in a stripped file */
    bool is_resumable;     /* it is not stripped */
    bool is_finished;      /* a stripped file counts as that */
} yd__run_position;

YD__SHARED yd__run_position yd__checkpoint_position(const yd__checkpoint *checkpoint);

static inline bool yd__position_is_after(yd__run_position a, yd__run_position b)
{
    return a.steps != b.steps ? a.steps > b.steps : a.epochs > b.epochs;
}

/* Whether Python YOLOv5 wrote it in mid-run; see train/checkpoint/python_run.h. */
YD__SHARED bool yd__checkpoint_is_pythons(const yd__checkpoint *checkpoint);

/* Refuses, with YD_ERR_RESUME, a stripped file, one of a newer format and one that is not ours.
 * After it succeeds, `opt` is not NULL. */
YD__SHARED yd_status yd__checkpoint_check_resumable(const yd__checkpoint *checkpoint,
                                                    yd_error *err);

/* Gives back exactly what was written, in memory that lives until the checkpoint is closed.
 * `model` comes from yd__checkpoint_build_model, with both counts 0. */
YD__SHARED yd_status yd__checkpoint_read_state(yd__checkpoint *checkpoint, const yd__model *model,
                                               yd__train_state *state, yd_error *err);
/* The same for `results` and `result_count` alone. */
YD__SHARED yd_status yd__checkpoint_read_results(yd__checkpoint *checkpoint, yd__train_state *state,
                                                 yd_error *err);

#endif
