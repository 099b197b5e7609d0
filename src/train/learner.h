/* The state of training that lives on the device, and the work of a batch on it. It queues one
 * batch ahead of what the host has seen the result of. Every rank makes the same calls. */
#ifndef YD__TRAIN_LEARNER_H
#define YD__TRAIN_LEARNER_H

#include "infer/model/net.h"
#include "options/options.h"
#include "train/checkpoint/train_state.h"
#include "train/data/sample.h"
#include "train/loss/loss.h"
#include "train/schedule.h"
#include "train/session.h"

#include <math.h>

enum {
    YD__LEARNER_IN_FLIGHT = 2,
    YD__LEARNER_HOPELESS_STEPS = 10 /* skipped in a row, at a loss scale of 1 */
};

typedef struct yd__learner {
    const yd__session *session;
    const yd__model *model;
    const yd__options *options;
    const bool *frozen;
    yd__net *net;
    yd__net_shape shape;
    yd__loss_settings loss;
    double weight_decay;

    float *values, *ema, *gradients, *first_moments, *second_moments; /* on the device */
    float *kept_statistics; /* on the device: BN's, as of the last step that was taken */
    struct yd__learner_scalars *scalars; /* on the device */
    yd__loss_sums *image_sums;           /* on the device */
    struct yd__learner_slot *slots;      /* from alloc_host, one per batch in flight */
    float *snapshot;                     /* from alloc_host */

    int64_t queued, collected; /* batches */
    int64_t ema_updates, batches_tracked;
    int own_images, all_images; /* since the ranks last averaged BN's statistics */
    bool loaded;                /* whether the net is prepared and loaded for training */
    int64_t net_moves;          /* when it last was */

    bool scales_loss;  /* in fp16 */
    bool has_scale;    /* if not, the next batch finds one */
    float known_scale; /* after the latest batch that was collected */
    int64_t skipped_steps;
    int hopeless_steps;
    bool is_hopeless;   /* there have been YD__LEARNER_HOPELESS_STEPS, so training should stop */
    bool has_bad_batch; /* among those collected since the last step */
} yd__learner;

/* Starts from the values, EMA, moments (NULL for zeros), frozen layers, counters and loss scale of
 * `state`. Of `options` it reads the sizes, optimiser, smoothing and --sync-bn. All but `hyp`,
 * `bounds` and `state` itself must outlive the learner. */
YD__SHARED yd_status yd__learner_open(yd__learner *learner, const yd__session *session,
                                      const yd__model *model, const yd__options *options,
                                      const yd__hyp *hyp, const yd__sample_bounds *bounds,
                                      const yd__train_state *state, yd_error *err);
YD__SHARED void yd__learner_close(yd__learner *learner); /* accepts YD__ZERO, and one that failed */

/* The device memory that yd__learner_open would need, besides that of a new net such as `net`. */
YD__SHARED yd_status yd__learner_measure(const yd__session *session, const yd__model *model,
                                         yd__net *net, const yd__options *options,
                                         const yd__sample_bounds *bounds, yd__footprint *footprint,
                                         yd_error *err);

/* Queues the passes over this rank's slice of a batch of `global_images`, and then, if `update` is
 * given, an optimiser step. Fewer than YD__LEARNER_IN_FLIGHT batches may be uncollected. Only an
 * epoch's first batch, and one of another shape than the last, can allocate or wait. */
YD__SHARED yd_status yd__learner_queue(yd__learner *learner, const yd__batch *batch,
                                       int global_images, const yd__schedule_point *update,
                                       yd_error *err);
/* Whether to collect now: there is no room for another batch, or the oldest is done anyway. */
YD__SHARED bool yd__learner_should_collect(const yd__learner *learner);
/* Waits for the oldest batch, whose memory is then free, and gives the global batch's loss. If that
 * is not finite, the step that the batch belongs to is skipped, and leaves no trace in the weights,
 * the EMA or BN's statistics. */
YD__SHARED yd_status yd__learner_collect(yd__learner *learner, double terms[YD__LOSS_TERMS],
                                         yd_error *err);

static inline bool yd__loss_is_finite(const double terms[YD__LOSS_TERMS])
{
    return isfinite(terms[YD__LOSS_BOX] + terms[YD__LOSS_OBJECT] + terms[YD__LOSS_CLASS]);
}

/* With no batch in flight. Drops pending gradients, as YOLOv5 does, and makes all ranks' state the
 * same. The net is then free for validation. */
YD__SHARED void yd__learner_end_epoch(yd__learner *learner);

/* With no batch in flight. Takes back the batches since the last step, so that a snapshot is of
 * that step. Only a snapshot and closing are left. */
YD__SHARED void yd__learner_roll_back(yd__learner *learner, int batches);

/* Fills in what yd__learner_open reads. The arrays last until the next snapshot. One rank may call
 * it alone, when no batch is in flight. */
YD__SHARED yd_status yd__learner_snapshot(yd__learner *learner, yd__train_state *state,
                                          yd_error *err);

#endif
