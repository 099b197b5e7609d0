/* From options to a run that is ready for its next epoch. Nothing is written until every input has
 * been accepted. */
#include "train/trainer.h"

#include "base/file.h"
#include "base/half.h"
#include "base/random.h"
#include "infer/model/builtin.h"
#include "train/anchors.h"
#include "train/batch_fit.h"
#include "train/data/autoanchor.h"
#include "train/data/held.h"
#include "train/inputs.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static yd_status yd__setup_read_data_config(yd__trainer *t, yd_error *err)
{
    if (t->options.held_data) {
        yd__held_config(t->options.held_data, t->options.single_cls, &t->config);
        return YD_OK;
    }
    if (t->checkpoint && strcmp(t->options.data, YD__HELD_NAME) == 0)
        return YD__FAIL(err, YD_ERR_RESUME,
                        "%s was trained on images held in memory; resume it from the program that "
                        "holds them",
                        t->checkpoint->source);
    const yd_status status = yd__data_config_read(t->options.data, t->options.single_cls, &t->arena,
                                                  t->session->log, &t->config, err);
    if (status == YD_OK || status == YD_ERR_MEMORY || !t->checkpoint ||
        yd__is_file(t->options.data))
        return status;
    const yd_error reason = *err;
    return YD__FAIL(err, status, "%s. If the run's dataset has moved, give its YAML with --data",
                    reason.text);
}

static yd_status yd__setup_scan(yd__trainer *t, yd_error *err)
{
    YD__TRY(yd__inputs_dataset(t->session, &t->config, YD__DATA_TRAIN, t->hyp.copy_paste > 0,
                               &t->train_set, err));
    YD__TRY(yd__inputs_dataset(t->session, &t->config, YD__DATA_VAL, false, &t->val_set, err));
    yd__group_set_phase(t->session->group, "setting up");
    return YD_OK;
}

static yd_status yd__setup_freeze(yd__trainer *t, yd_error *err)
{
    const yd__numbers *freeze = &t->options.freeze;
    const int layers = t->model->layer_count;
    bool *frozen = YD__ARENA_NEW(&t->arena, bool, layers);
    if (!frozen) return YD__FAIL_MEMORY(err);
    for (int i = 0; freeze->count > 1 && i < freeze->count; i++)
        if (freeze->items[i] >= layers)
            return YD__FAIL(err, YD_ERR_ARG, "--freeze names layer %d, but the model's last is %d",
                            freeze->items[i], layers - 1);
    size_t learning = 0;
    for (int layer = 0; layer < layers; layer++)
        frozen[layer] = yd__options_freezes(&t->options, layer);
    for (const yd__entry *entry = t->model->entries;
         entry < t->model->entries + t->model->entry_count; entry++)
        if (entry->section < YD__SECTION_STATISTICS && !frozen[entry->layer])
            learning += entry->count;
    if (learning == 0)
        return YD__FAIL(err, YD_ERR_ARG,
                        "--freeze leaves nothing to train: the model has %d layers", layers);
    t->state.frozen = frozen;
    YD__INFO(t->session->log, "Model: %d layers, %d class%s, %zu parameters, %zu of them trained",
             layers, t->model->class_count, t->model->class_count == 1 ? "" : "es",
             t->model->parameter_count, learning);
    return YD_OK;
}

static yd_status yd__setup_build_model(yd__trainer *t, yd_error *err)
{
    const yd__options *options = &t->options;
    const int classes = t->config.class_count, anchors = (int)rint(t->hyp.anchors);
    const yd__value *yaml = NULL;
    YD__TRY(yd__options_check_model(options, err)); /* --resume auto may have found no run */
    if (options->weights[0])
        YD__TRY(yd__inputs_checkpoint(t->session, options->weights, &t->checkpoint, err));
    if (options->cfg[0]) {
        yd__value *read = NULL;
        YD__TRY(yd__model_yaml_read(options->cfg, &t->arena, t->session->log, &read, err));
        YD__TRY(yd__model_build(read, options->cfg, classes, anchors, &t->model, err));
        yaml = read;
    } else {
        YD__TRY(yd__checkpoint_build_model(t->checkpoint, classes, anchors, &t->model, err));
        yaml = t->checkpoint->yaml;
    }
    const yd__value *written = yd__value_get(yaml, "nc");
    if (yd__value_is_number(written) && written->real != classes)
        YD__INFO(t->session->log, "The dataset's nc=%d replaces the model's nc=%g", classes,
                 written->real);
    return yd__group_agree(t->session->group, yd__model_value_count(t->model), "model", err);
}

static yd_status yd__setup_transfer(const yd__trainer *t, float *values, yd_error *err)
{
    const yd__options *options = &t->options;
    yd__transfer_count count = YD__ZERO;
    YD__TRY(yd__checkpoint_transfer(t->checkpoint, t->model, options->cfg[0] || t->hyp.anchors != 0,
                                    values, &count, err));
    YD__INFO(t->session->log, "Transferred %d/%d items from %s", count.copied, count.total,
             options->weights);
    if (2 * count.copied < count.total)
        YD__WARN(t->session->log, "most of %s does not fit the model %s, and starts from scratch",
                 options->weights, options->cfg);
    return YD_OK;
}

static yd_status yd__setup_fit_anchors(const yd__trainer *t, float *values, yd_error *err)
{
    const yd__model *model = t->model;
    const float *cells = values + model->sections[YD__SECTION_ANCHORS];
    const int count = model->level_count * model->anchor_count;
    float pixels[2 * YD__MAX_LEVELS * YD__MAX_ANCHORS];
    for (int i = 0; i < 2 * count; i++) {
        int stride = model->strides[i / (2 * model->anchor_count)];
        pixels[i] = cells[i] * (float)stride;
    }
    yd__autoanchor_settings settings = {t->options.imgsz, t->hyp.anchor_t,
                                        (uint64_t)t->options.seed, t->session->log};
    bool replaced = false;
    YD__TRY(yd__autoanchor(t->train_set, &settings, pixels, count, &replaced, err));
    if (replaced) yd__model_set_anchors(model, pixels, values);
    return YD_OK;
}

static yd_status yd__setup_replace_placeholders(const yd__trainer *t, float *values, yd_error *err)
{
    return yd__anchors_replace_placeholders(t->model, &t->options, t->checkpoint, t->session->log,
                                            values, err);
}

/* Appends the values and then their EMA. As in YOLOv5, the EMA is copied before AutoAnchor and the
 * rounding. */
static yd_status yd__setup_first_values(const yd__trainer *t, yd__buffer *both, yd_error *err)
{
    const size_t count = yd__model_value_count(t->model);
    float *values = (float *)(void *)yd__buffer_extend(both, 2 * count * sizeof(float));
    if (!values) return YD__FAIL_MEMORY(err);
    yd__model_initialise(t->model, (uint64_t)t->options.seed, values);
    if (t->checkpoint) YD__TRY(yd__setup_transfer(t, values, err));
    if (t->options.noautoanchor) YD__TRY(yd__setup_replace_placeholders(t, values, err));
    memcpy(values + count, values, count * sizeof(float));
    if (!t->options.noautoanchor) YD__TRY(yd__setup_fit_anchors(t, values, err));
    YD__TRY(yd__setup_replace_placeholders(t, values, err));
    yd__round_through_half(values, count);
    return YD_OK;
}

static yd_status yd__setup_check_quads(const yd__trainer *t, yd_error *err)
{
    const int batch = t->options.batch_size, images = t->train_set->image_count;
    if (!t->options.quad) return YD_OK;
    if (batch < YD__QUAD_SAMPLES || batch > images)
        return YD__FAIL(err, YD_ERR_ARG,
                        "--quad trains on whole batches of whole fours, so --batch-size %d must be "
                        "from 4 to the %d training images",
                        batch, images);
    if (batch % YD__QUAD_SAMPLES != 0)
        YD__WARN(t->session->log,
                 "--quad leaves out %d of each batch's %d samples; give a --batch-size "
                 "that 4 divides",
                 batch % YD__QUAD_SAMPLES, batch);
    return YD_OK;
}

static yd_status yd__setup_open_learner(yd__trainer *t, yd_error *err)
{
    yd__validation_settings validation = YD__ZERO;
    validation.dataset = t->val_set;
    validation.image_size = t->options.imgsz;
    const yd__augment augment = yd__hyp_augment(&t->hyp);
    const yd__sample_bounds bounds = yd__sample_bounds_of(t->train_set, t->options.imgsz, &augment);
    const yd__workload workload = {t->model, t->state.frozen, bounds, t->train_set->image_count,
                                   &validation};
    YD__TRY(yd__batch_fit(t->session, &workload, &t->options, err));
    YD__TRY(yd__setup_check_quads(t, err));
    return yd__learner_open(&t->learner, t->session, t->model, &t->options, &t->hyp, &bounds,
                            &t->state, err);
}

/* It is several times the model's size, on every rank. */
static void yd__setup_drop_checkpoint(yd__trainer *t)
{
    yd__checkpoint_close(t->checkpoint);
    t->checkpoint = NULL;
}

static yd_status yd__setup_start(yd__trainer *t, const yd__hyp *hyp, yd_error *err)
{
    const yd__session *session = t->session;
    if (hyp)
        t->hyp = *hyp;
    else
        YD__TRY(yd__hyp_load(t->options.hyp, session->log, &t->hyp, err));
    yd__hyp_apply(&t->options.hyp_changes, &t->hyp);
    YD__TRY(yd__inputs_agree_on_settings(session, &t->options, &t->hyp, err));
    YD__TRY(yd__setup_read_data_config(t, err));
    YD__TRY(yd__setup_build_model(t, err));
    YD__TRY(yd__setup_freeze(t, err));
    t->options.imgsz =
        yd__inputs_image_size(t->model->grid_size, t->options.imgsz, true, session->log);
    YD__TRY(yd__setup_scan(t, err));
    t->state.last_step = -1;
    t->state.batches_tracked = 1;
    t->state.stopping_fitness = -1;
    t->state.dataset = yd__data_fingerprint_of(t->train_set, t->val_set);

    /* One rank decides, since two machines' maths libraries may round differently. */
    yd__buffer both = YD__ZERO;
    yd_status status = yd__trainer_leads(t) ? yd__setup_first_values(t, &both, err) : YD_OK;
    if (status == YD_OK) status = yd__group_broadcast(session->group, &both, err);
    if (status == YD_OK) {
        t->state.values = (const float *)(void *)both.data;
        t->state.ema = t->state.values + yd__model_value_count(t->model);
        status = yd__setup_open_learner(t, err);
    }
    yd__buffer_free(&both);
    yd__setup_drop_checkpoint(t);
    return status;
}

/* A finished run is checked too, or a pipeline would take it for one of the new dataset. Its own
 * dataset need not be there any more. */
static yd_status yd__setup_resume(yd__trainer *t, yd_error *err)
{
    const yd__options *options = &t->options;
    YD__TRY(yd__trainer_restore(t, err));
    if (!t->had_finished || options->held_data || yd__options_given(options, "data") ||
        yd__is_file(options->data)) {
        YD__TRY(yd__setup_read_data_config(t, err));
        YD__TRY(yd__trainer_check_classes(t, err));
        YD__TRY(yd__setup_scan(t, err));
        YD__TRY(yd__trainer_accept_dataset(t, err));
    }
    yd__trainer_announce_resume(t);
    if (t->had_finished) return YD_OK;
    t->state.finished = false;
    YD__TRY(yd__setup_freeze(t, err));
    return yd__setup_open_learner(t, err);
}

static yd_status yd__setup_caches(yd__trainer *t, yd_error *err)
{
    const yd__options *options = &t->options;
    size_t budget = yd__cache_budget(yd__group_local_size(t->session->group));
    YD__TRY(yd__group_agree(t->session->group, (uint64_t)options->cache, "--cache", err));
    const char *folder = NULL, *temporary = getenv("TMPDIR");
    if (options->cache == YD__CACHE_OPTION_DISK) /* /tmp is often in memory */
        folder = temporary && *temporary ? temporary : "/var/tmp";
    if (options->cache == YD__CACHE_OPTION_RAM || folder)
        YD__TRY(yd__cache_create(t->session->group, t->train_set, options->imgsz, folder, &budget,
                                 t->session->log, &t->train_cache, err));
    if (options->cache != YD__CACHE_OPTION_NONE && !options->noval)
        YD__TRY(yd__cache_create(t->session->group, t->val_set, options->imgsz, folder, &budget,
                                 t->session->log, &t->val_cache, err));
    return YD_OK;
}

static yd_status yd__setup_stream(yd__trainer *t, yd_error *err)
{
    const size_t classes = (size_t)t->model->class_count;
    t->stream = yd__inputs_stream(t->session, t->model, &t->options);
    t->stream.augment = yd__hyp_augment(&t->hyp);
    const double *saved = t->state.class_maps;
    t->state.class_maps = NULL;
    if (!t->options.image_weights) return YD_OK;
    if (t->options.rect)
        YD__WARN(t->session->log, "--rect has no effect with --image-weights, which draws the "
                                  "images of each batch at random");
    t->class_maps = YD__ARENA_NEW(&t->arena, double, classes);
    if (!t->class_maps) return YD__FAIL_MEMORY(err);
    if (saved) memcpy(t->class_maps, saved, classes * sizeof(double));
    t->stream.class_maps = t->state.class_maps = t->class_maps;
    return YD_OK;
}

yd_status yd__trainer_open_loader(yd__trainer *t, yd_error *err)
{
    yd__loader_settings settings = {t->train_set, t->options.imgsz, t->session->workers,
                                    t->train_cache, yd__inputs_loader_memory(t->session->device)};
    yd__train_stream stream = t->stream;
    stream.first_epoch = (int)(yd__trainer_iteration(t) / t->schedule.epoch_batches);
    stream.first_batch = (int)(yd__trainer_iteration(t) % t->schedule.epoch_batches);
    /* The next epoch's images depend on this one's validation. */
    if (stream.class_maps) stream.epochs = YD__MIN(stream.epochs, t->state.next_epoch + 1);
    yd__loader_close(t->loader);
    return yd__loader_open_train(&settings, &stream, &t->loader, err);
}

yd_status yd__trainer_open(yd__trainer *t, const yd__session *session, const yd__options *options,
                           yd_error *err)
{
    return yd__trainer_open_with(t, session, options, NULL, err);
}

yd_status yd__trainer_open_with(yd__trainer *t, const yd__session *session,
                                const yd__options *options, const yd__hyp *hyp, yd_error *err)
{
    memset(t, 0, sizeof *t);
    t->session = session;
    t->options = *options;
    t->is_trial = hyp != NULL;
    t->lock.lease_seconds = YD__RUN_LOCK_LEASE_SECONDS;
    t->lock.group = session->group;
    t->saved.options = &t->options;
    t->saved.log = session->log;
    t->saved.arena = &t->arena;
    yd__group_set_phase(session->group, "setting up");
    YD__TRY(yd__trainer_find_saved_run(t, err));
    YD__TRY(t->checkpoint ? yd__setup_resume(t, err) : yd__setup_start(t, hyp, err));
    if (t->had_finished) return YD_OK;

    YD__TRY(yd__setup_stream(t, err));
    t->schedule.hyp = &t->hyp;
    t->schedule.epochs = t->options.epochs;
    t->schedule.epoch_batches = yd__stream_batches(&t->stream, t->train_set->image_count);
    t->schedule.batch_size = t->options.batch_size;
    t->schedule.cosine = t->options.cos_lr;
    t->schedule.warms_momentum = t->options.optimizer == YD__SGD;
    if (t->state.next_batch > t->schedule.epoch_batches)
        return YD__FAIL(err, YD_ERR_RESUME, "the checkpoint is at batch %d of an epoch that has %d",
                        t->state.next_batch, t->schedule.epoch_batches);
    YD__TRY(yd__trainer_open_folder(t, err));
    if (t->has_new_val_set) YD__TRY(yd__trainer_rescore_best(t, err));
    YD__TRY(yd__trainer_write_start(t, err));
    yd__group_set_phase(session->group, "setting up");
    yd__setup_drop_checkpoint(t);
    YD__TRY(yd__setup_caches(t, err));
    return yd__trainer_open_loader(t, err);
}

void yd__trainer_close(yd__trainer *t)
{
    yd__saver_close(&t->saver);
    yd__run_lock_release(&t->lock);
    yd__learner_close(&t->learner); /* before the loader: the device may still be reading a batch */
    yd__loader_close(t->loader);
    yd__cache_destroy(t->train_cache);
    yd__cache_destroy(t->val_cache);
    yd__dataset_free(t->train_set);
    yd__dataset_free(t->val_set);
    yd__model_free(t->model);
    yd__checkpoint_close(t->checkpoint);
    yd__buffer_free(&t->best_file);
    yd__free(t->rows);
    yd__arena_free(&t->arena);
}
