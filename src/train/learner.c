#include "train/learner.h"

#include "dist/sampler.h"
#include "train/inputs.h"

#include <string.h>

typedef struct yd__learner_scalars {
    yd__step_state state;
    yd__step_scalars step;
    double candidates[YD__MAX_LEVELS];
    float verdicts[2]; /* 0 and 1, for when the host decides what `settle` does */
} yd__learner_scalars;

typedef struct yd__learner_slot {
    yd__learner_scalars scalars; /* the host's side of the copies */
    uint64_t mark;
    bool steps;
} yd__learner_slot;

/* All that tells one batch's recorded work from another's, besides its shape. This rank's share of
 * the images follows from their number; whatever else changes lies in device memory, or is queued
 * outside. */
typedef struct yd__learner_work {
    const yd__learner *learner;
    int global_images;
    bool steps;
} yd__learner_work;

static yd__loss_settings yd__learner_loss_settings(const yd__learner *learner, const yd__hyp *hyp)
{
    yd__loss_settings loss = YD__ZERO;
    loss.box_gain = (float)hyp->box;
    loss.object_gain = (float)hyp->obj;
    loss.class_gain = (float)hyp->cls;
    loss.object_positive_weight = (float)hyp->obj_pw;
    loss.class_positive_weight = (float)hyp->cls_pw;
    loss.anchor_threshold = (float)hyp->anchor_t;
    loss.focal_gamma = (float)hyp->fl_gamma;
    loss.label_smoothing = (float)learner->options->label_smoothing;
    return yd__loss_scale_gains(loss, learner->model->level_count, learner->model->class_count,
                                learner->options->imgsz);
}

static yd_status yd__learner_floats(const yd__learner *learner, const float *host, size_t count,
                                    const char *what, float **floats, yd_error *err)
{
    void *memory = NULL;
    yd_status status = yd__inputs_to_device(learner->session->device, host, count * sizeof(float),
                                            what, &memory, err);
    *floats = (float *)memory;
    return status;
}

static yd_status yd__learner_allocate(yd__learner *learner, const yd__train_state *state,
                                      yd_error *err)
{
    yd__device *device = learner->session->device;
    size_t all = yd__model_value_count(learner->model),
           learnt = yd__model_learnt_count(learner->model);
    YD__TRY(yd__learner_floats(learner, state->values, all, "weights", &learner->values, err));
    YD__TRY(yd__learner_floats(learner, state->ema, all, "EMA", &learner->ema, err));
    YD__TRY(yd__learner_floats(learner, NULL, learnt, "gradients", &learner->gradients, err));
    YD__TRY(yd__learner_floats(learner, state->first_moments, learnt, "optimiser",
                               &learner->first_moments, err));
    const size_t *section = &learner->model->sections[YD__SECTION_STATISTICS];
    YD__TRY(yd__learner_floats(learner, state->values + section[0], section[1] - section[0],
                               "weights", &learner->kept_statistics, err));
    if (learner->options->optimizer != YD__SGD)
        YD__TRY(yd__learner_floats(learner, state->second_moments, learnt, "optimiser",
                                   &learner->second_moments, err));

    yd__learner_scalars scalars = YD__ZERO;
    scalars.state.scales_loss = learner->scales_loss;
    scalars.state.loss_scale = learner->known_scale;
    scalars.state.clean_steps = learner->scales_loss && state->scales_loss ? state->clean_steps : 0;
    scalars.verdicts[1] = 1;
    scalars.state.updates = state->optimizer_updates;
    void *memory = NULL;
    YD__TRY(yd__inputs_to_device(device, &scalars, sizeof scalars, "optimiser", &memory, err));
    learner->scalars = (yd__learner_scalars *)memory;
    size_t sums = (size_t)learner->shape.images * learner->model->level_count;
    YD__TRY(yd__inputs_to_device(device, NULL, sums * sizeof(yd__loss_sums), "loss", &memory, err));
    learner->image_sums = (yd__loss_sums *)memory;
    learner->slots = (yd__learner_slot *)device->ops->alloc_host(
        device, YD__LEARNER_IN_FLIGHT * sizeof(yd__learner_slot));
    return learner->slots ? YD_OK : YD__FAIL_MEMORY(err);
}

static yd__net_shape yd__learner_shape(const yd__session *session, const yd__model *model,
                                       const yd__options *options, const yd__sample_bounds *bounds)
{
    const yd__train_stream stream = yd__inputs_stream(session, model, options);
    const int samples = stream.quad ? YD__QUAD_SAMPLES : 1; /* in each image */
    const yd__slice slice =
        yd__batch_split(options->batch_size / samples, stream.rank, stream.world_size);
    yd__net_shape shape = YD__ZERO;
    shape.training = true;
    shape.images = slice.count;
    shape.height = shape.width = yd__stream_largest_side(&stream, options->imgsz);
    shape.pixel_bytes = (size_t)slice.count * samples * bounds->pixel_bytes;
    shape.label_count = (size_t)slice.count * samples * bounds->label_count;
    return shape;
}

yd_status yd__learner_measure(const yd__session *session, const yd__model *model, yd__net *net,
                              const yd__options *options, const yd__sample_bounds *bounds,
                              yd__footprint *footprint, yd_error *err)
{
    const yd__net_shape shape = yd__learner_shape(session, model, options, bounds);
    const size_t moments = options->optimizer == YD__SGD ? 1 : 2;
    const size_t *section = &model->sections[YD__SECTION_STATISTICS];
    footprint->own += sizeof(float) * (2 * yd__model_value_count(model) + section[1] - section[0] +
                                       (1 + moments) * yd__model_learnt_count(model));
    return yd__net_measure(net, &shape, footprint, err);
}

yd_status yd__learner_open(yd__learner *learner, const yd__session *session, const yd__model *model,
                           const yd__options *options, const yd__hyp *hyp,
                           const yd__sample_bounds *bounds, const yd__train_state *state,
                           yd_error *err)
{
    memset(learner, 0, sizeof *learner);
    learner->session = session;
    learner->model = model;
    learner->options = options;
    learner->frozen = state->frozen;
    learner->shape = yd__learner_shape(session, model, options, bounds);
    learner->loss = yd__learner_loss_settings(learner, hyp);
    learner->weight_decay = yd__schedule_weight_decay(hyp, options->batch_size);
    learner->ema_updates = state->ema_updates;
    learner->batches_tracked = state->batches_tracked;
    learner->scales_loss = session->device->precision == YD__PRECISION_FP16;
    learner->has_scale = !learner->scales_loss || state->scales_loss;
    learner->known_scale = learner->scales_loss ? YD__LOSS_SCALE_START : 1;
    if (learner->scales_loss && state->scales_loss) learner->known_scale = (float)state->loss_scale;
    YD__TRY(yd__net_create(model, session->device, state->frozen, &learner->net, err));
    YD__TRY(yd__net_prepare(learner->net, &learner->shape, err));
    return yd__learner_allocate(learner, state, err);
}

void yd__learner_close(yd__learner *learner)
{
    if (!learner->session) return;
    yd__device *device = learner->session->device;
    void *blocks[] = {learner->values,     learner->ema,
                      learner->gradients,  learner->first_moments,
                      learner->scalars,    learner->second_moments,
                      learner->image_sums, learner->kept_statistics};
    device->train->graph_clear(device);
    for (int i = 0; i < YD__COUNT(blocks); i++) device->ops->free(device, blocks[i]);
    device->ops->free_host(device, learner->slots);
    device->ops->free_host(device, learner->snapshot);
    yd__net_destroy(learner->net);
    memset(learner, 0, sizeof *learner);
}

static bool yd__learner_has_peers(const yd__learner *learner)
{
    return yd__group_size(learner->session->group) > 1;
}

/* Without SyncBN each rank's running statistics drift apart; weigh them by the images behind. */
static void yd__learner_share_statistics(yd__learner *learner)
{
    yd__device *device = learner->session->device;
    const size_t *section = &learner->model->sections[YD__SECTION_STATISTICS];
    if (yd__learner_has_peers(learner) && !learner->options->sync_bn && learner->all_images > 0) {
        float *statistics = learner->values + section[0];
        device->train->scale(device, statistics, section[1] - section[0],
                             (float)learner->own_images / (float)learner->all_images);
        device->train->all_reduce(device, statistics, section[1] - section[0], YD__REDUCE_FLOAT);
    }
    learner->own_images = learner->all_images = 0;
}

/* Keeps what the batches since the last call did to BN's statistics, or undoes it. */
static void yd__learner_settle_statistics(const yd__learner *learner, const float *verdict)
{
    yd__device *device = learner->session->device;
    const size_t *section = &learner->model->sections[YD__SECTION_STATISTICS];
    if (section[1] > section[0])
        device->train->commit_or_roll_back(device, learner->values + section[0],
                                           learner->kept_statistics, section[1] - section[0],
                                           verdict);
}

static void yd__learner_update_run(const yd__learner *learner, yd__section group, size_t start,
                                   size_t end)
{
    yd__device *device = learner->session->device;
    yd__update_op op = YD__ZERO;
    op.optimizer = learner->options->optimizer;
    op.group = (int)group;
    op.weight_decay = group == YD__SECTION_WEIGHTS ? (float)learner->weight_decay : 0;
    op.count = end - start;
    op.values = learner->values + start;
    op.first_moments = learner->first_moments + start;
    op.second_moments = learner->second_moments ? learner->second_moments + start : NULL;
    op.gradients = learner->gradients + start;
    op.scalars = &learner->scalars->step;
    op.state = &learner->scalars->state;
    if (op.count > 0) device->train->update(device, &op);
}

/* Updates the runs of a group that lie between its frozen entries. */
static void yd__learner_update_group(const yd__learner *learner, yd__section group)
{
    const yd__model *model = learner->model;
    size_t start = model->sections[group];
    for (int i = 0; learner->frozen && i < model->entry_count; i++) {
        const yd__entry *entry = &model->entries[i];
        if (entry->section != group || !learner->frozen[entry->layer]) continue;
        yd__learner_update_run(learner, group, start, entry->offset);
        start = entry->offset + YD__ROUND_UP(entry->count, YD__ENTRY_ALIGN);
    }
    yd__learner_update_run(learner, group, start, model->sections[group + 1]);
}

static void yd__learner_drop_gradients(const yd__learner *learner)
{
    yd__device *device = learner->session->device;
    device->ops->zero(device, learner->gradients,
                      yd__model_learnt_count(learner->model) * sizeof(float));
}

/* A quad counts for its four samples in the gradient, but not in the loss that is logged. */
static float yd__learner_image_weight(const yd__learner *learner)
{
    return learner->options->quad ? (float)YD__QUAD_SAMPLES : 1;
}

/* The denominators are the global batch's, so the ranks' terms and gradients simply add. */
static void yd__learner_loss(const yd__learner *learner, int global_images)
{
    yd__device *device = learner->session->device;
    yd__loss_op op = yd__net_loss_op(learner->net);
    const float weight = yd__learner_image_weight(learner);
    op.settings = learner->loss;
    op.settings.box_gain *= weight;
    op.settings.object_gain *= weight;
    op.settings.class_gain *= weight;
    op.image_sums = learner->image_sums;
    op.candidates = learner->scalars->candidates;
    op.global_images = global_images;
    op.loss_scale = &learner->scalars->state.loss_scale;
    op.terms = learner->scalars->state.terms;
    device->train->loss_count(device, &op);
    device->train->all_reduce(device, op.candidates, (size_t)op.heads.level_count,
                              YD__REDUCE_DOUBLE);
    device->train->loss(device, &op);
}

/* Both passes. Before a step it also sums the gradients over the ranks, and decides on them. */
static void yd__learner_passes(const yd__learner *learner, int global_images, bool steps)
{
    yd__device *device = learner->session->device;
    yd__step_state *state = &learner->scalars->state;
    const size_t learnt = yd__model_learnt_count(learner->model);
    const int synced_images =
        learner->options->sync_bn && yd__learner_has_peers(learner) ? global_images : 0;
    /* Sums run one after another, so each of SyncBN's would have to wait for a bucket. */
    const bool overlaps = steps && learner->session->overlaps_sums && synced_images == 0;
    yd__buckets buckets =
        yd__buckets_begin(learner->model, learner->frozen, device, learner->gradients);

    yd__net_forward(learner->net, synced_images);
    yd__learner_loss(learner, global_images);
    yd__net_backward(learner->net, synced_images, learner->gradients, overlaps ? &buckets : NULL);
    if (overlaps)
        yd__buckets_finish(&buckets);
    else if (steps)
        device->train->all_reduce(device, learner->gradients, learnt, YD__REDUCE_FLOAT);
    device->train->all_reduce(device, state->terms, YD__LOSS_TERMS, YD__REDUCE_DOUBLE);
    if (steps) device->train->clip(device, learner->gradients, learnt, state);
}

static void yd__learner_do_work(void *context)
{
    const yd__learner_work *work = (const yd__learner_work *)context;
    const yd__learner *learner = work->learner;
    yd__learner_passes(learner, work->global_images, work->steps);
    if (!work->steps) return;
    yd__learner_update_group(learner, YD__SECTION_BIASES);
    yd__learner_update_group(learner, YD__SECTION_WEIGHTS);
    yd__learner_update_group(learner, YD__SECTION_GAINS);
    yd__learner_drop_gradients(learner);
    yd__net_load(learner->net, learner->values, true);
}

/* Lays the net out for the batch, and takes it back after validation. Either may move its memory on
 * some ranks only, but all must record anew together. */
static yd_status yd__learner_load(yd__learner *learner, const yd__batch *batch, yd_error *err)
{
    yd__device *device = learner->session->device;
    yd__net_shape *shape = &learner->shape;
    if (learner->loaded && shape->height == batch->height && shape->width == batch->width)
        return YD_OK;
    shape->height = batch->height;
    shape->width = batch->width;
    YD__TRY(yd__net_prepare(learner->net, shape, err));
    double moved = yd__net_moves(learner->net) != learner->net_moves;
    YD__TRY(yd__group_sum_doubles(learner->session->group, &moved, 1, err));
    if (moved > 0) device->train->graph_clear(device);
    learner->net_moves = yd__net_moves(learner->net);
    if (!learner->loaded) yd__net_load(learner->net, learner->values, true);
    learner->loaded = true;
    return YD_OK;
}

/* Runs a batch without learning from it, until `clip` has brought the scale low enough. */
static yd_status yd__learner_rehearse(yd__learner *learner, const yd__batch *batch,
                                      int global_images, yd__step_state *seen, yd_error *err)
{
    yd__device *device = learner->session->device;
    for (;;) {
        YD__TRY(yd__net_feed(learner->net, batch, err));
        yd__learner_passes(learner, global_images, true);
        yd__learner_drop_gradients(learner);
        device->ops->download(device, seen, &learner->scalars->state, sizeof *seen);
        YD__TRY(yd__device_finish(device, err));
        /* No scale cures a forward pass. */
        if (seen->gradient_factor != 0 || learner->known_scale == 1 ||
            !yd__loss_is_finite(seen->terms))
            return YD_OK;
        learner->known_scale = seen->loss_scale;
    }
}

/* YOLOv5 loses its first steps while the scale comes down. Here the first batch finds the scale,
 * and then all else that this changed is put back. */
static yd_status yd__learner_find_scale(yd__learner *learner, const yd__batch *batch,
                                        int global_images, yd_error *err)
{
    yd__device *device = learner->session->device;
    yd__step_state *states = /* before and after */
        (yd__step_state *)device->ops->alloc_host(device, 2 * sizeof *states);
    if (!states) return YD__FAIL_MEMORY(err);
    device->ops->download(device, states, &learner->scalars->state, sizeof *states);
    yd_status status = yd__learner_rehearse(learner, batch, global_images, &states[1], err);
    if (status == YD_OK) {
        states->loss_scale = learner->known_scale;
        device->ops->upload(device, &learner->scalars->state, states, sizeof *states);
        yd__learner_settle_statistics(learner, &learner->scalars->verdicts[0]);
        learner->has_scale = true;
    }
    device->ops->free_host(device, states);
    return status;
}

static void yd__learner_upload_scalars(yd__learner *learner, const yd__schedule_point *point,
                                       yd__step_scalars *staged)
{
    yd__device *device = learner->session->device;
    const double decay = 0.9999 * (1 - exp((double)-++learner->ema_updates / 2000));
    for (int group = 0; group < 3; group++) staged->rates[group] = (float)point->rates[group];
    staged->momentum = (float)point->momentum;
    staged->ema_decay = (float)decay;
    staged->ema_share = (float)(1 - decay);
    device->ops->upload(device, &learner->scalars->step, staged, sizeof *staged);
}

yd_status yd__learner_queue(yd__learner *learner, const yd__batch *batch, int global_images,
                            const yd__schedule_point *update, yd_error *err)
{
    yd__device *device = learner->session->device;
    yd__learner_slot *slot = &learner->slots[learner->queued % YD__LEARNER_IN_FLIGHT];
    yd__learner_work work = {learner, global_images, update != NULL};
    YD__TRY(yd__learner_load(learner, batch, err));
    if (!learner->has_scale) YD__TRY(yd__learner_find_scale(learner, batch, global_images, err));
    if (update) yd__learner_upload_scalars(learner, update, &slot->scalars.step);
    YD__TRY(yd__net_feed(learner->net, batch, err));

    const uint64_t sides = (uint64_t)batch->height << 20 | (uint64_t)batch->width;
    device->train->graph_launch(device,
                                sides << 24 | (uint64_t)global_images << 1 | (work.steps ? 1u : 0u),
                                yd__learner_do_work, &work);
    learner->batches_tracked++;
    learner->own_images += batch->count;
    learner->all_images += global_images;
    if (update) {
        /* Not recorded, since a rank's weight in the statistics varies with the batches behind. */
        yd__learner_share_statistics(learner);
        yd__learner_settle_statistics(learner, &learner->scalars->state.gradient_factor);
        device->train->ema(device, learner->ema, learner->values,
                           yd__model_value_count(learner->model), &learner->scalars->step,
                           &learner->scalars->state);
    }
    device->ops->download(device, &slot->scalars.state, &learner->scalars->state,
                          sizeof slot->scalars.state);
    slot->steps = work.steps;
    slot->mark = device->ops->event_record(device);
    learner->queued++;
    return YD_OK;
}

static const yd__learner_slot *yd__learner_oldest(const yd__learner *learner)
{
    return &learner->slots[learner->collected % YD__LEARNER_IN_FLIGHT];
}

bool yd__learner_should_collect(const yd__learner *learner)
{
    yd__device *device = learner->session->device;
    int64_t in_flight = learner->queued - learner->collected;
    return in_flight == YD__LEARNER_IN_FLIGHT ||
           (in_flight > 0 && device->ops->event_query(device, yd__learner_oldest(learner)->mark));
}

yd_status yd__learner_collect(yd__learner *learner, double terms[YD__LOSS_TERMS], yd_error *err)
{
    yd__device *device = learner->session->device;
    const yd__learner_slot *slot = yd__learner_oldest(learner);
    yd__group_set_waiting(learner->session->group, true);
    const yd_status status = device->ops->event_wait(device, slot->mark, err);
    yd__group_set_waiting(learner->session->group, false);
    YD__TRY(status);
    const yd__step_state *state = &slot->scalars.state;
    for (int term = 0; term < YD__LOSS_TERMS; term++)
        terms[term] = state->terms[term] / yd__learner_image_weight(learner);
    learner->collected++;
    learner->has_bad_batch = !slot->steps && (learner->has_bad_batch || !yd__loss_is_finite(terms));
    if (!slot->steps) return YD_OK;
    const bool hopeless = state->gradient_factor == 0 && learner->known_scale == 1;
    learner->hopeless_steps = hopeless ? learner->hopeless_steps + 1 : 0;
    learner->is_hopeless |= learner->hopeless_steps >= YD__LEARNER_HOPELESS_STEPS;
    learner->skipped_steps += state->gradient_factor == 0;
    learner->known_scale = state->loss_scale;
    return YD_OK;
}

void yd__learner_end_epoch(yd__learner *learner)
{
    yd__learner_drop_gradients(learner);
    yd__learner_share_statistics(learner);
    yd__learner_settle_statistics(learner, &learner->scalars->verdicts[!learner->has_bad_batch]);
    learner->has_bad_batch = learner->loaded = false;
}

void yd__learner_roll_back(yd__learner *learner, int batches)
{
    learner->batches_tracked -= batches;
    yd__learner_settle_statistics(learner, &learner->scalars->verdicts[0]);
}

/* Queues a copy to *end of the snapshot, moves that on, and returns where the copy goes. */
static const float *yd__learner_download(yd__device *device, float **end, const float *from,
                                         size_t count)
{
    if (!from) return NULL;
    device->ops->download(device, *end, from, count * sizeof(float));
    *end += count;
    return *end - count;
}

yd_status yd__learner_snapshot(yd__learner *learner, yd__train_state *state, yd_error *err)
{
    yd__device *device = learner->session->device;
    size_t all = yd__model_value_count(learner->model),
           learnt = yd__model_learnt_count(learner->model);
    size_t floats = 2 * all + (learner->second_moments ? 2 : 1) * learnt;
    if (!learner->snapshot)
        learner->snapshot = (float *)device->ops->alloc_host(device, floats * sizeof(float));
    if (!learner->snapshot) return YD__FAIL_MEMORY(err);

    float *end = learner->snapshot;
    yd__step_state *step_state = &learner->slots[0].scalars.state;
    state->values = yd__learner_download(device, &end, learner->values, all);
    state->ema = yd__learner_download(device, &end, learner->ema, all);
    state->first_moments = yd__learner_download(device, &end, learner->first_moments, learnt);
    state->second_moments = yd__learner_download(device, &end, learner->second_moments, learnt);
    device->ops->download(device, step_state, &learner->scalars->state, sizeof *step_state);
    YD__TRY(yd__device_finish(device, err));
    state->optimizer_updates = step_state->updates;
    state->scales_loss = learner->scales_loss && learner->has_scale;
    state->loss_scale = step_state->loss_scale;
    state->clean_steps = step_state->clean_steps;
    state->ema_updates = learner->ema_updates;
    state->batches_tracked = learner->batches_tracked;
    return YD_OK;
}
