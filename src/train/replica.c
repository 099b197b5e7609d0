#include "train/replica.h"

#include "dist/sampler.h"
#include "train/inputs.h"
#include "train/net.h"

#include <string.h>

typedef struct yd__replica_slot {
    yd__replica_scalars scalars; /* the host's side of the copies */
    uint64_t event;
    bool steps;
} yd__replica_slot;

static yd_status yd__replica_floats(const yd__replica *replica, const float *host, size_t count,
                                    const char *what, float **floats, yd_error *err)
{
    void *memory = NULL;
    yd_status status = yd__device_alloc_copy(replica->session->device, host, count * sizeof(float),
                                             what, &memory, err);
    *floats = (float *)memory;
    return status;
}

static yd_status yd__replica_allocate(yd__replica *replica, const yd__train_state *state,
                                      yd_error *err)
{
    yd__device *device = replica->session->device;
    size_t all = yd__model_param_count(replica->model),
           trainable = yd__model_trainable_count(replica->model);
    YD__TRY(yd__replica_floats(replica, state->params, all, "weights", &replica->params, err));
    YD__TRY(yd__replica_floats(replica, state->ema, all, "EMA", &replica->ema, err));
    YD__TRY(yd__replica_floats(replica, NULL, trainable, "gradients", &replica->gradients, err));
    YD__TRY(yd__replica_floats(replica, state->first_moments, trainable, "optimiser",
                               &replica->first_moments, err));
    const size_t *section = &replica->model->sections[YD__SECTION_STATISTICS];
    YD__TRY(yd__replica_floats(replica, state->params + section[0], section[1] - section[0],
                               "weights", &replica->committed_statistics, err));
    if (replica->options->optimizer != YD__SGD)
        YD__TRY(yd__replica_floats(replica, state->second_moments, trainable, "optimiser",
                                   &replica->second_moments, err));

    YD__TRY(yd__muon_plan_open(&replica->muon, device, replica->model, replica->groups,
                               replica->frozen, err));
    if (yd__family_of(replica->model)->carries_gradients)
        YD__TRY(yd__replica_floats(replica, state->carried_gradients, trainable, "gradients",
                                   &replica->carried, err));
    replica->is_carrying = replica->carried && state->carried_gradients;

    yd__replica_scalars scalars = YD__ZERO;
    scalars.state.scales_loss = replica->scales_loss;
    scalars.state.loss_scale = replica->loss_scale;
    scalars.state.clean_steps = replica->scales_loss && state->scales_loss ? state->clean_steps : 0;
    scalars.commit = 1;
    yd__branch_weights(0, replica->options->epochs, scalars.branch_weights);
    scalars.state.updates = state->optimizer_updates;
    void *memory = NULL;
    YD__TRY(yd__device_alloc_copy(device, &scalars, sizeof scalars, "optimiser", &memory, err));
    replica->scalars = (yd__replica_scalars *)memory;
    size_t sums = (size_t)replica->shape.images * replica->model->level_count;
    YD__TRY(
        yd__device_alloc_copy(device, NULL, sums * sizeof(yd__loss_sums), "loss", &memory, err));
    replica->image_sums = (yd__loss_sums *)memory;
    replica->slots = (yd__replica_slot *)device->ops->alloc_host(
        device, YD__REPLICA_IN_FLIGHT * sizeof(yd__replica_slot));
    return replica->slots ? YD_OK : YD__FAIL_MEMORY(err);
}

static yd__net_shape yd__replica_shape(const yd__session *session, const yd__model *model,
                                       const yd__train_options *options,
                                       const yd__sample_bounds *bounds)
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

yd_status yd__replica_measure(const yd__session *session, const yd__model *model, yd__net *net,
                              const yd__train_options *options, const yd__sample_bounds *bounds,
                              yd__footprint *footprint, yd_error *err)
{
    const yd__net_shape shape = yd__replica_shape(session, model, options, bounds);
    const yd__family *family = yd__family_of(model);
    /* `auto` chooses by the batch size, so allow for the optimiser that takes most. */
    const yd__optimizer_kind optimizer =
        options->optimizer == YD__OPTIMIZER_AUTO ? YD__MUSGD : options->optimizer;
    const size_t moments = optimizer == YD__SGD ? 1 : 2;
    const size_t gradients = family->carries_gradients ? 2 : 1;
    const size_t *section = &model->sections[YD__SECTION_STATISTICS];
    footprint->own += sizeof(float) * (2 * yd__model_param_count(model) + section[1] - section[0] +
                                       (gradients + moments) * yd__model_trainable_count(model));
    footprint->own += yd__muon_plan_bytes(model, family->param_groups(optimizer));
    return yd__net_measure(net, &shape, footprint, err);
}

yd_status yd__replica_open(yd__replica *replica, const yd__session *session, const yd__model *model,
                           const yd__train_options *options, const yd__hyp *hyp,
                           const yd__sample_bounds *bounds, const yd__train_state *state,
                           yd_error *err)
{
    memset(replica, 0, sizeof *replica);
    replica->session = session;
    replica->model = model;
    replica->options = options;
    replica->frozen = state->frozen;
    replica->shape = yd__replica_shape(session, model, options, bounds);
    const yd__family *family = yd__family_of(model);
    replica->groups = family->param_groups(options->optimizer);
    replica->criterion = yd__criterion_of(model);
    replica->loss =
        replica->criterion->settings(model, hyp, options->label_smoothing, options->imgsz);
    replica->weight_decay = family->weight_decay(hyp, options->batch_size);
    replica->ema_updates = state->ema_updates;
    replica->batches_tracked = state->batches_tracked;
    replica->scales_loss = session->device->precision == YD__PRECISION_FP16;
    replica->is_calibrated = !replica->scales_loss || state->scales_loss;
    replica->loss_scale = replica->scales_loss ? YD__LOSS_SCALE_START : 1;
    if (replica->scales_loss && state->scales_loss) replica->loss_scale = (float)state->loss_scale;
    YD__TRY(yd__net_create_training(model, session->device, state->frozen, &replica->net, err));
    replica->net->skips_negatives = true;
    YD__TRY(yd__net_prepare(replica->net, &replica->shape, err));
    return yd__replica_allocate(replica, state, err);
}

yd_status yd__replica_weigh_classes(yd__replica *replica, const yd__dataset *train_set,
                                    double power, yd_error *err)
{
    if (power == 0) return YD_OK;
    const int classes = replica->model->class_count;
    float *weights = YD__NEW(float, classes);
    const yd_status status = weights && yd__class_weights(train_set->labels, train_set->label_count,
                                                          classes, power, weights)
                                 ? yd__replica_floats(replica, weights, (size_t)classes, "loss",
                                                      &replica->class_weights, err)
                                 : YD__FAIL_MEMORY(err);
    yd__free(weights);
    replica->loss.class_weights = replica->class_weights;
    return status;
}

void yd__replica_begin_epoch(yd__replica *replica, int epoch, int epochs)
{
    if (!yd__model_has_branch(replica->model, YD__ONE_TO_ONE)) return;
    yd__device *device = replica->session->device;
    float *staged = replica->slots[0].scalars.branch_weights;
    yd__branch_weights(epoch, epochs, staged);
    device->ops->upload(device, replica->scalars->branch_weights, staged,
                        YD__BRANCHES * sizeof *staged);
}

void yd__replica_close(yd__replica *replica)
{
    if (!replica->session) return;
    yd__device *device = replica->session->device;
    void *blocks[] = {
        replica->params,         replica->carried,       replica->ema,
        replica->gradients,      replica->first_moments, replica->scalars,
        replica->second_moments, replica->image_sums,    replica->committed_statistics};
    device->train->graph_clear(device);
    for (int i = 0; i < YD__COUNT(blocks); i++) device->ops->free(device, blocks[i]);
    yd__muon_plan_close(&replica->muon, device);
    device->ops->free(device, replica->class_weights);
    device->ops->free_host(device, replica->slots);
    device->ops->free_host(device, replica->snapshot);
    yd__net_destroy(replica->net);
    memset(replica, 0, sizeof *replica);
}

static void yd__replica_average_range(const yd__replica *replica, size_t start, size_t end)
{
    yd__device *device = replica->session->device;
    if (start == end) return;
    device->train->scale(device, replica->params + start, end - start,
                         (float)replica->local_images / (float)replica->total_images);
    device->train->all_reduce(device, replica->params + start, end - start, YD_FLOAT32);
}

/* Without SyncBN the ranks' running statistics drift apart. Average them, weighted by image count.
 * Frozen ones are left out, since rounding would move them. */
static void yd__replica_average_statistics(yd__replica *replica)
{
    const yd__model *model = replica->model;
    if (yd_group_size(replica->session->group) > 1 && !replica->options->sync_bn &&
        replica->total_images > 0) {
        size_t start = model->sections[YD__SECTION_STATISTICS];
        for (int i = 0; replica->frozen && i < model->tensor_count; i++) {
            const yd__tensor_info *tensor = &model->tensors[i];
            if (tensor->section != YD__SECTION_STATISTICS || !replica->frozen[i]) continue;
            yd__replica_average_range(replica, start, tensor->offset);
            start = tensor->offset + YD__ROUND_UP(tensor->count, YD__TENSOR_ALIGN);
        }
        yd__replica_average_range(replica, start, model->sections[YD__SECTION_STATISTICS + 1]);
    }
    replica->local_images = replica->total_images = 0;
}

/* Commits the changes to BN's running statistics since the last call, or rolls them back if
 * *condition, on the device, is 0. */
static void yd__replica_commit_statistics_if(const yd__replica *replica, const float *condition)
{
    yd__device *device = replica->session->device;
    const size_t *section = &replica->model->sections[YD__SECTION_STATISTICS];
    if (section[1] > section[0])
        device->train->commit_or_roll_back(device, replica->params + section[0],
                                           replica->committed_statistics, section[1] - section[0],
                                           condition);
}

void yd__replica_zero_gradients(const yd__replica *replica)
{
    yd__device *device = replica->session->device;
    device->ops->zero(device, replica->gradients,
                      yd__model_trainable_count(replica->model) * sizeof(float));
}

/* Copies gradients. The loss scale is a power of two, so the factor rounds nothing. */
static void yd__replica_copy_scaled(const yd__replica *replica, float *to, float *from,
                                    float factor)
{
    yd__device *device = replica->session->device;
    const size_t count = yd__model_trainable_count(replica->model);
    device->train->commit_or_roll_back(device, from, to, count, &replica->scalars->commit);
    if (factor != 1) device->train->scale(device, to, count, factor);
}

/* Only rank 0 starts from the carried sum, so that the next all-reduce counts it once. */
static void yd__replica_begin_gradients(yd__replica *replica, bool steps)
{
    if (replica->is_carrying && !replica->has_gradients &&
        yd_group_rank(replica->session->group) == 0)
        yd__replica_copy_scaled(replica, replica->gradients, replica->carried, replica->loss_scale);
    replica->has_gradients = !steps;
    if (steps) replica->is_carrying = false;
}

/* Gradients that a batch without a finite loss has spoilt are dropped. */
static void yd__replica_carry_gradients(yd__replica *replica)
{
    yd__device *device = replica->session->device;
    if (!replica->carried || !replica->has_gradients) return;
    replica->is_carrying = !replica->has_bad_batch;
    device->train->all_reduce(device, replica->gradients, yd__model_trainable_count(replica->model),
                              YD_FLOAT32);
    yd__replica_copy_scaled(replica, replica->carried, replica->gradients, 1 / replica->loss_scale);
}

/* A quad counts for its four samples in the gradient, but not in the loss that is logged. */
static float yd__replica_image_weight(const yd__replica *replica)
{
    return replica->options->quad ? (float)YD__QUAD_SAMPLES : 1;
}

void yd__replica_begin_loss(const yd__replica *replica)
{
    yd__loss_op op = yd__net_loss_op(replica->net);
    op.settings = replica->loss;
    op.positives = replica->scalars->positives;
    if (replica->criterion->begin) replica->criterion->begin(replica->session->device, &op);
}

void yd__replica_loss(const yd__replica *replica, int global_images)
{
    yd__device *device = replica->session->device;
    yd__loss_op ops[YD__BRANCHES];
    int count = 0;
    for (int branch = 0; branch < YD__BRANCHES; branch++) {
        if (!yd__model_has_branch(replica->model, branch)) continue;
        yd__loss_op *op = &ops[count++];
        *op = yd__net_branch_loss_op(replica->net, branch);
        op->settings = replica->loss;
        op->image_sums = replica->image_sums;
        op->positives = replica->scalars->positives;
        op->global_images = global_images;
        op->loss_scale = &replica->scalars->state.loss_scale;
        op->terms = replica->scalars->state.terms;
    }
    for (int branch = 0; count == YD__BRANCHES && branch < count; branch++)
        ops[branch].branch_weight = &replica->scalars->branch_weights[branch];
    replica->criterion->forward_backward(device, ops, count, yd__replica_image_weight(replica));
}

/* Lays the net out for the batch's shape, and reloads the weights after a validation. That may move
 * its memory on some ranks only, but all must capture their graphs again together. */
static yd_status yd__replica_prepare(yd__replica *replica, const yd__batch *batch, yd_error *err)
{
    yd__device *device = replica->session->device;
    yd__net_shape *shape = &replica->shape;
    if (replica->loaded && shape->height == batch->height && shape->width == batch->width)
        return YD_OK;
    shape->height = batch->height;
    shape->width = batch->width;
    YD__TRY(yd__net_prepare(replica->net, shape, err));
    double moved = replica->net->reallocations != replica->net_reallocations;
    YD__TRY(yd_group_sum_doubles(replica->session->group, &moved, 1, err));
    if (moved > 0) device->train->graph_clear(device);
    replica->net_reallocations = replica->net->reallocations;
    if (!replica->loaded) yd__net_load(replica->net, replica->params, true);
    replica->loaded = true;
    return YD_OK;
}

/* Repeats a batch without updating the weights, until `clip` has brought the loss scale low enough.
 */
static yd_status yd__replica_dry_run(yd__replica *replica, yd__replica_compute compute,
                                     const yd__batch *batch, int global_images,
                                     yd__step_state *seen, yd_error *err)
{
    yd__device *device = replica->session->device;
    yd__replica_work work = {replica, global_images, true, true};
    for (;;) {
        YD__TRY(yd__net_feed(replica->net, batch, err));
        compute(&work);
        yd__replica_zero_gradients(replica);
        device->ops->download(device, seen, &replica->scalars->state, sizeof *seen);
        YD__TRY(yd__device_finish(device, err));
        /* Stop if the loss itself is not finite: the loss scale affects only gradients. */
        if (seen->gradient_factor != 0 || replica->loss_scale == 1 ||
            !yd__loss_is_finite(seen->terms))
            return YD_OK;
        replica->loss_scale = seen->loss_scale;
    }
}

/* YOLOv5 loses its first steps while the scale comes down. Here the first batch calibrates the
 * scale, and everything else that this changed is restored. */
static yd_status yd__replica_calibrate_scale(yd__replica *replica, yd__replica_compute compute,
                                             const yd__batch *batch, int global_images,
                                             yd_error *err)
{
    yd__device *device = replica->session->device;
    yd__step_state *states = /* before and after */
        (yd__step_state *)device->ops->alloc_host(device, 2 * sizeof *states);
    if (!states) return YD__FAIL_MEMORY(err);
    device->ops->download(device, states, &replica->scalars->state, sizeof *states);
    yd_status status = yd__replica_dry_run(replica, compute, batch, global_images, &states[1], err);
    if (status == YD_OK) {
        states->loss_scale = replica->loss_scale;
        device->ops->upload(device, &replica->scalars->state, states, sizeof *states);
        yd__replica_commit_statistics_if(replica, &replica->scalars->roll_back);
        replica->is_calibrated = true;
    }
    device->ops->free_host(device, states);
    return status;
}

static void yd__replica_upload_scalars(yd__replica *replica, const yd__schedule_point *point,
                                       yd__step_scalars *staged)
{
    yd__device *device = replica->session->device;
    const double decay = 0.9999 * (1 - exp((double)-++replica->ema_updates / 2000));
    for (int group = 0; group < YD__MAX_PARAM_GROUPS; group++)
        staged->rates[group] = (float)point->rates[group];
    staged->momentum = (float)point->momentum;
    staged->ema_decay = (float)decay;
    staged->ema_share = (float)(1 - decay);
    device->ops->upload(device, &replica->scalars->step, staged, sizeof *staged);
}

yd_status yd__replica_launch(yd__replica *replica, yd__replica_compute compute,
                             const yd__batch *batch, int global_images,
                             const yd__schedule_point *update, yd_error *err)
{
    yd__device *device = replica->session->device;
    yd__replica_slot *slot = &replica->slots[replica->queued % YD__REPLICA_IN_FLIGHT];
    yd__replica_work work = {replica, global_images, update != NULL, false};
    YD__TRY(yd__replica_prepare(replica, batch, err));
    if (!replica->is_calibrated)
        YD__TRY(yd__replica_calibrate_scale(replica, compute, batch, global_images, err));
    yd__replica_begin_gradients(replica, work.steps);
    if (update) yd__replica_upload_scalars(replica, update, &slot->scalars.step);
    YD__TRY(yd__net_feed(replica->net, batch, err));

    const uint64_t sides = (uint64_t)batch->height << 20 | (uint64_t)batch->width;
    device->train->graph_launch(device,
                                sides << 24 | (uint64_t)global_images << 1 | (work.steps ? 1u : 0u),
                                compute, &work);
    replica->batches_tracked++;
    replica->local_images += batch->count;
    replica->total_images += global_images;
    if (update) {
        /* Outside the graph, since a rank's weight in the average varies from step to step. */
        yd__replica_average_statistics(replica);
        yd__replica_commit_statistics_if(replica, &replica->scalars->state.gradient_factor);
        device->train->ema(device, replica->ema, replica->params,
                           yd__model_param_count(replica->model), &replica->scalars->step,
                           &replica->scalars->state);
    }
    device->ops->download(device, &slot->scalars.state, &replica->scalars->state,
                          sizeof slot->scalars.state);
    slot->steps = work.steps;
    slot->event = device->ops->event_record(device);
    replica->queued++;
    return YD_OK;
}

static const yd__replica_slot *yd__replica_oldest(const yd__replica *replica)
{
    return &replica->slots[replica->collected % YD__REPLICA_IN_FLIGHT];
}

bool yd__replica_should_collect(const yd__replica *replica)
{
    yd__device *device = replica->session->device;
    int64_t in_flight = replica->queued - replica->collected;
    return in_flight == YD__REPLICA_IN_FLIGHT ||
           (in_flight > 0 && device->ops->event_query(device, yd__replica_oldest(replica)->event));
}

yd_status yd__replica_collect(yd__replica *replica, double terms[YD__MAX_LOSS_TERMS], yd_error *err)
{
    yd__device *device = replica->session->device;
    const yd__replica_slot *slot = yd__replica_oldest(replica);
    yd__group_set_waiting(replica->session->group, true);
    const yd_status status = device->ops->event_wait(device, slot->event, err);
    yd__group_set_waiting(replica->session->group, false);
    YD__TRY(status);
    const yd__step_state *state = &slot->scalars.state;
    for (int term = 0; term < YD__MAX_LOSS_TERMS; term++)
        terms[term] = state->terms[term] / yd__replica_image_weight(replica);
    replica->collected++;
    replica->has_bad_batch = !slot->steps && (replica->has_bad_batch || !yd__loss_is_finite(terms));
    if (!slot->steps) return YD_OK;
    const bool has_failed = state->gradient_factor == 0 && replica->loss_scale == 1;
    replica->failed_steps = has_failed ? replica->failed_steps + 1 : 0;
    replica->has_diverged |= replica->failed_steps >= YD__REPLICA_DIVERGED_STEPS;
    replica->skipped_steps += state->gradient_factor == 0;
    replica->loss_scale = state->loss_scale;
    return YD_OK;
}

void yd__replica_end_epoch(yd__replica *replica)
{
    yd__replica_carry_gradients(replica);
    yd__replica_zero_gradients(replica);
    yd__replica_average_statistics(replica);
    yd__replica_commit_statistics_if(replica, replica->has_bad_batch ? &replica->scalars->roll_back
                                                                     : &replica->scalars->commit);
    replica->has_bad_batch = replica->has_gradients = replica->loaded = false;
}

void yd__replica_roll_back(yd__replica *replica, int batches)
{
    replica->batches_tracked -= batches;
    yd__replica_commit_statistics_if(replica, &replica->scalars->roll_back);
}

/* Queues a copy to *end of the snapshot, moves that on, and returns where the copy goes. */
static const float *yd__replica_download(yd__device *device, float **end, const float *from,
                                         size_t count)
{
    if (!from) return NULL;
    device->ops->download(device, *end, from, count * sizeof(float));
    *end += count;
    return *end - count;
}

yd_status yd__replica_snapshot(yd__replica *replica, yd__train_state *state, yd_error *err)
{
    yd__device *device = replica->session->device;
    size_t all = yd__model_param_count(replica->model),
           trainable = yd__model_trainable_count(replica->model);
    size_t floats =
        2 * all + (1 + (replica->second_moments != NULL) + (replica->carried != NULL)) * trainable;
    if (!replica->snapshot)
        replica->snapshot = (float *)device->ops->alloc_host(device, floats * sizeof(float));
    if (!replica->snapshot) return YD__FAIL_MEMORY(err);

    float *end = replica->snapshot;
    yd__step_state *step_state = &replica->slots[0].scalars.state;
    state->params = yd__replica_download(device, &end, replica->params, all);
    state->ema = yd__replica_download(device, &end, replica->ema, all);
    state->first_moments = yd__replica_download(device, &end, replica->first_moments, trainable);
    state->second_moments = yd__replica_download(device, &end, replica->second_moments, trainable);
    state->carried_gradients = yd__replica_download(
        device, &end, replica->is_carrying ? replica->carried : NULL, trainable);
    device->ops->download(device, step_state, &replica->scalars->state, sizeof *step_state);
    YD__TRY(yd__device_finish(device, err));
    state->optimizer_updates = step_state->updates;
    state->scales_loss = replica->scales_loss && replica->is_calibrated;
    state->loss_scale = step_state->loss_scale;
    state->clean_steps = step_state->clean_steps;
    state->ema_updates = replica->ema_updates;
    state->batches_tracked = replica->batches_tracked;
    return YD_OK;
}
