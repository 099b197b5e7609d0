/* Each rank takes a contiguous shard of the validation order and cuts it into chunks. While the
 * device runs a chunk, the host matches the last but one and then waits for the one before, so the
 * device always has work. Results are all-gathered per
 * image and in that order, so the metrics do not depend on the world size. */
#include "train/val/validator.h"

#include "base/clock.h"
#include "base/pool.h"
#include "base/progress.h"
#include "dist/collectives.h"
#include "dist/sampler.h"
#include "infer/heads/prediction.h"
#include "infer/image/rgb_image.h"
#include "train/data/loader.h"
#include "train/family.h"
#include "train/net.h"
#include "train/val/val_outputs.h"

#include <string.h>

/* The buffers of one image of a chunk. */
typedef struct yd__validator_image {
    yd__buffer hybrid_rows, matches, finders, confusions, image_results;
} yd__validator_image;

/* A chunk that has left the device. */
typedef struct yd__validator_output {
    const yd__batch *batch; /* held from the loader; NULL when there is no such chunk */
    const yd__val_image *images;
    yd__ground_truth *ground_truths; /* one per label of the batch */
    size_t ground_truth_capacity;
    yd__validator_image *per_image;
} yd__validator_output;

typedef struct yd__validator {
    const yd__session *session;
    const yd__ensemble *ensemble;
    const yd__model *model; /* the first member's */
    const yd__family *family;
    const yd__validation_settings *settings;
    yd__device *device;
    yd__arena arena;

    yd__val_image *order;
    yd__slice shard;
    yd__val_chunk *chunks;
    int chunk_count, largest_chunk;
    size_t rows_bytes; /* that a chunk can decode to */
    yd__loader *loader;

    yd__predictor *predictor;
    yd__loss_sums *device_sums;
    yd__loss_sums *sums; /* from alloc_host: (image of the shard, level) */

    yd__pool *pool;
    yd__nms_settings nms_settings;
    yd__nms *nms;             /* per thread */
    const yd__batch *decoded; /* held from the loader, until it is the output's; or NULL */
    const yd__val_image *decoded_images;
    yd__validator_output output;
    yd__buffer matches, image_results; /* of the shard so far */
    yd__validation_time time;
} yd__validator;

static yd__net_shape yd__validator_net_shape(const yd__validator *v, const yd__val_chunk *chunk)
{
    const yd__val_image *images = &v->order[chunk->first];
    const yd__size size = {images->width, images->height};
    yd__net_shape shape = {
        false, chunk->count, size.height, size.width, chunk->count * yd__image_bytes(size), 0};
    for (int i = 0; i < chunk->count; i++)
        shape.label_count += v->settings->dataset->images[images[i].image].label_count;
    return shape;
}

/* Cuts `count` images of one shape into the fewest chunks that fit, as even as can be. */
static yd_status yd__validator_add_chunks(yd__validator *v, int first, int count, yd_error *err)
{
    const yd__val_image *image = &v->order[first];
    const yd__val_chunk single = {first, 1};
    const yd__net_shape shape = yd__validator_net_shape(v, &single);
    int fitting = 0;
    YD__TRY(yd__ensemble_chunk(v->ensemble, v->device, &shape, &fitting, err));
    fitting = YD__MIN(fitting, v->settings->batch_size);
    const int chunks = YD__CEIL_DIV(count, fitting);
    const size_t rows_bytes = yd__ensemble_rows_bytes(v->ensemble, image->height, image->width);
    for (int i = 0; i < chunks; i++) {
        yd__slice slice = yd__batch_split(count, i, chunks);
        yd__val_chunk chunk = {first + slice.first, slice.count};
        v->chunks[v->chunk_count++] = chunk;
        v->largest_chunk = YD__MAX(v->largest_chunk, chunk.count);
        v->rows_bytes = YD__MAX(v->rows_bytes, chunk.count * rows_bytes);
    }
    return YD_OK;
}

/* Images are sorted by shape, so shards are balanced by pixels and not by count. Rank 0, whose
 * times are logged, always gets the first image. */
static yd__slice yd__validator_shard(const yd__validator *v)
{
    const int images = v->settings->dataset->image_count;
    const int rank = yd_group_rank(v->session->group), ranks = yd_group_size(v->session->group);
    double total = 0, before = 0;
    for (int i = 0; i < images; i++) total += (double)v->order[i].width * v->order[i].height;
    yd__slice shard = {0, 0};
    for (int i = 0; i < images; i++) {
        const double pixels = (double)v->order[i].width * v->order[i].height;
        const int owner =
            i == 0 ? 0 : YD__MIN((int)((before + pixels / 2) / total * ranks), ranks - 1);
        shard.first += owner < rank;
        shard.count += owner == rank;
        before += pixels;
    }
    return shard;
}

static yd_status yd__validator_plan(yd__validator *v, yd_error *err)
{
    const yd__validation_settings *settings = v->settings;
    YD__TRY(yd__val_order(settings->dataset, settings->image_size, yd__ensemble_grid(v->ensemble),
                          settings->batch_size, settings->is_square, &v->order, err));
    v->shard = yd__validator_shard(v);
    v->chunks = YD__ARENA_NEW(&v->arena, yd__val_chunk, v->shard.count);
    if (!v->chunks) return YD__FAIL_MEMORY(err);

    int end = v->shard.first + v->shard.count;
    for (int first = v->shard.first, next = first; first < end; first = next) {
        while (next < end && v->order[next].height == v->order[first].height &&
               v->order[next].width == v->order[first].width)
            next++;
        YD__TRY(yd__validator_add_chunks(v, first, next - first, err));
    }
    return YD_OK;
}

static yd_status yd__validator_allocate(yd__validator *v, yd_error *err)
{
    yd__device *device = v->device;
    size_t images = (size_t)v->largest_chunk;
    size_t sum_bytes = v->model->level_count * sizeof(yd__loss_sums);
    YD__TRY(yd__predictor_create(v->ensemble, device, v->settings->nms.score_threshold,
                                 v->largest_chunk, v->rows_bytes, &v->predictor, err));
    if (v->settings->loss) yd__predictor_keep_logits(v->predictor);
    YD__TRY(yd__pool_create(YD__MIN(v->session->threads, v->largest_chunk), &v->pool, err));
    v->nms = YD__ARENA_NEW(&v->arena, yd__nms, yd__pool_size(v->pool));
    v->output.per_image = YD__ARENA_NEW(&v->arena, yd__validator_image, images);
    v->device_sums = (yd__loss_sums *)device->ops->alloc(device, images * sum_bytes);
    v->sums = (yd__loss_sums *)device->ops->alloc_host(device, v->shard.count * sum_bytes);
    return v->arena.failed || !v->device_sums || !v->sums ? YD__FAIL_MEMORY(err) : YD_OK;
}

static yd_status yd__validator_open_loader(yd__validator *v, yd_error *err)
{
    yd__loader_settings settings = YD__ZERO;
    settings.dataset = v->settings->dataset;
    settings.image_size = v->settings->image_size;
    settings.workers = v->session->workers;
    settings.cache = v->settings->cache;
    settings.device = v->device;
    return yd__loader_open_val(&settings, v->order, v->chunks, v->chunk_count, &v->loader, err);
}

static void yd__validator_close(yd__validator *v)
{
    /* These wait for the queue, which may still be reading the loader's batches. */
    yd__device *device = v->device;
    yd__predictor_destroy(v->predictor);
    device->ops->free(device, v->device_sums);
    device->ops->free_host(device, v->sums);
    yd__loader_close(v->loader);

    for (int i = 0; v->nms && i < yd__pool_size(v->pool); i++) yd__nms_free(&v->nms[i]);
    for (int i = 0; v->output.per_image && i < v->largest_chunk; i++) {
        yd__buffer_free(&v->output.per_image[i].hybrid_rows);
        yd__buffer_free(&v->output.per_image[i].matches);
        yd__buffer_free(&v->output.per_image[i].finders);
        yd__buffer_free(&v->output.per_image[i].confusions);
        yd__buffer_free(&v->output.per_image[i].image_results);
    }
    yd__pool_destroy(v->pool);
    yd__buffer_free(&v->matches);
    yd__buffer_free(&v->image_results);
    yd__free(v->output.ground_truths);
    yd__free(v->order);
    yd__arena_free(&v->arena);
}

static void yd__validator_queue_loss(yd__validator *v, const yd__val_chunk *chunk)
{
    yd__device *device = v->device;
    const size_t levels = (size_t)v->model->level_count;
    yd__loss_op loss = yd__net_loss_op(v->ensemble->members[0].net);
    loss.settings = *v->settings->loss;
    loss.image_sums = v->device_sums;
    yd__criterion_of(v->model)->evaluate(device, &loss);
    device->ops->download(device, v->sums + (chunk->first - v->shard.first) * levels,
                          v->device_sums, chunk->count * levels * sizeof(yd__loss_sums));
}

static yd__ground_truth yd__validator_ground_truth(const yd__label *label,
                                                   const yd__val_image *image)
{
    const float width = (float)image->width, height = (float)image->height;
    const yd__corners box = yd__corners_around(label->x * width, label->y * height,
                                               label->w * width, label->h * height);
    const yd__ground_truth ground_truth = {box, label->class_id, 0};
    return ground_truth;
}

/* From the input's pixels to the original's. */
static void yd__validator_restore(const yd__frame *frame, yd__nms *nms, yd__ground_truth *labels,
                                  int label_count)
{
    for (int i = 0; i < nms->count; i++)
        nms->detections[i].box = yd__frame_restore(frame, nms->detections[i].box);
    for (int i = 0; i < label_count; i++) labels[i].box = yd__frame_restore(frame, labels[i].box);
}

/* The predictor's rows, and under --save-hybrid one more for each label. NULL when memory ran out.
 */
static const float *yd__validator_rows(const yd__validator *v, int index, int *count)
{
    const float *predicted = yd__predictor_rows(v->predictor, index, count);
    if (!v->settings->is_hybrid) return predicted;
    const yd__batch *batch = v->output.batch;
    const int first = batch->label_starts[index], labels = batch->label_starts[index + 1] - first;
    const size_t row_size = YD__PRED_CLASSES + (size_t)v->model->class_count;
    yd__buffer *joined = &v->output.per_image[index].hybrid_rows;
    joined->size = 0;
    yd__buffer_append(joined, predicted, *count * row_size * sizeof(float));
    float *row = (float *)(void *)yd__buffer_extend(joined, labels * row_size * sizeof(float));
    if (!row) return NULL;
    for (const yd__label *label = batch->labels + first; label < batch->labels + first + labels;
         label++, row += row_size) {
        memset(row, 0, row_size * sizeof *row);
        row[YD__PRED_X] = label->x * (float)batch->width;
        row[YD__PRED_Y] = label->y * (float)batch->height;
        row[YD__PRED_W] = label->w * (float)batch->width;
        row[YD__PRED_H] = label->h * (float)batch->height;
        row[YD__PRED_OBJECT] = row[YD__PRED_CLASSES + label->class_id] = 1;
    }
    *count += labels;
    return (const float *)(void *)joined->data;
}

/* Matches the detections, and returns yd__image_results' `finders`; NULL when memory ran out. */
static const int32_t *yd__validator_match(const yd__validator *v, const yd__nms *nms,
                                          yd__ground_truth *labels, int label_count,
                                          yd__validator_image *own)
{
    own->finders.size = 0;
    int32_t *finders =
        (int32_t *)(void *)yd__buffer_extend(&own->finders, label_count * sizeof *finders);
    if (!finders) return NULL;
    for (int label = 0; label < label_count; label++) finders[label] = -1;
    for (int i = 0; i < nms->count; i++) {
        const yd__match match = v->family->match(&nms->detections[i], labels, label_count);
        yd__buffer_append(&own->matches, &match, sizeof match);
        for (int label = 0; (match.hits & 1) && label < label_count; label++)
            if ((labels[label].matched & 1) && finders[label] < 0) finders[label] = i;
    }
    return finders;
}

static void yd__validator_match_image(void *context, int index, int thread)
{
    const yd__validator *v = (const yd__validator *)context;
    const yd__validator_output *output = &v->output;
    const yd__val_image *image = &output->images[index];
    const int first = output->batch->label_starts[index];
    const int label_count = output->batch->label_starts[index + 1] - first;
    yd__ground_truth *labels = output->ground_truths + first;
    for (int i = 0; i < label_count; i++)
        labels[i] = yd__validator_ground_truth(&output->batch->labels[first + i], image);

    yd__nms *nms = &v->nms[thread];
    yd__validator_image *own = &output->per_image[index];
    const yd__nms_settings settings =
        yd__ensemble_nms(v->ensemble, v->nms_settings, image->height, image->width);
    int row_count = 0;
    const float *rows = yd__validator_rows(v, index, &row_count);
    own->matches.size = own->confusions.size = own->image_results.size = 0;
    own->matches.failed =
        !rows || !yd__nms_run(nms, &settings, rows, row_count, v->model->class_count);
    if (own->matches.failed) return;

    const bool compares_in_input = v->family->validation.compares_in_input;
    if (!compares_in_input) yd__validator_restore(&image->frame, nms, labels, label_count);
    const int32_t *finders = yd__validator_match(v, nms, labels, label_count, own);
    own->matches.failed |= !finders;
    if (!finders) return;
    if (v->settings->outputs.plots)
        v->family->add_confusions(&own->confusions, nms->detections, nms->count, labels,
                                  label_count);
    if (compares_in_input) yd__validator_restore(&image->frame, nms, labels, label_count);
    const yd__image_results image_results = {nms->detections,
                                             labels,
                                             finders,
                                             (const yd__confusion *)(void *)own->confusions.data,
                                             nms->count,
                                             label_count,
                                             (int)(own->confusions.size / sizeof(yd__confusion))};
    yd__image_results_append(v->settings, image_results, &own->image_results);
    own->image_results.failed |= own->confusions.failed;
}

/* Runs NMS and matching on the output, if there is one, and releases its batch. */
static yd_status yd__validator_match_chunk(yd__validator *v, yd_error *err)
{
    yd__validator_output *output = &v->output;
    if (!output->batch) return YD_OK;
    YD__TRY(yd__predictor_wait(v->predictor, err));
    double started = yd__seconds();
    int images = output->batch->count;
    void *ground_truths = yd__grow(output->ground_truths, &output->ground_truth_capacity,
                                   output->batch->label_starts[images], sizeof(yd__ground_truth));
    if (!ground_truths) return YD__FAIL_MEMORY(err);
    output->ground_truths = (yd__ground_truth *)ground_truths;

    yd__pool_run(v->pool, images, yd__validator_match_image, v);
    for (int i = 0; i < images; i++) {
        const yd__validator_image *own = &output->per_image[i];
        yd__buffer_append(&v->matches, own->matches.data, own->matches.size);
        yd__buffer_append(&v->image_results, own->image_results.data, own->image_results.size);
        if (own->matches.failed || own->image_results.failed || v->matches.failed ||
            v->image_results.failed)
            return YD__FAIL_MEMORY(err);
    }
    output->batch = NULL;
    yd__loader_release(v->loader);
    v->time.images += images;
    v->time.nms += yd__seconds() - started;
    return YD_OK;
}

/* Moves the chunks in flight on by one: the output is matched, and the decoded one fetched. */
static yd_status yd__validator_advance(yd__validator *v, yd_error *err)
{
    YD__TRY(yd__validator_match_chunk(v, err));
    if (!v->decoded) return YD_OK;
    v->output.batch = v->decoded;
    v->output.images = v->decoded_images;
    v->decoded = NULL;
    return yd__predictor_fetch(v->predictor, err);
}

/* The progress line extrapolates from this rank, which saves a collective per chunk. */
static yd_status yd__validator_run_shard(yd__validator *v, yd__progress *progress, yd_error *err)
{
    YD__TRY(yd__validator_allocate(v, err));
    YD__TRY(yd__validator_open_loader(v, err));
    double started = yd__seconds();
    for (int i = 0; i < v->chunk_count && yd__group_stop_signal(v->session->group) == 0; i++) {
        const yd__batch *batch = NULL;
        double asked = yd__seconds();
        YD__TRY(yd__loader_next(v->loader, &batch, err));
        v->time.loading += yd__seconds() - asked;

        const yd__val_chunk *chunk = &v->chunks[i];
        const yd__net_shape shape = yd__validator_net_shape(v, chunk);
        YD__TRY(yd__predictor_begin(v->predictor, &shape, batch, err));
        YD__TRY(yd__validator_advance(v, err));
        YD__TRY(yd__predictor_decode(v->predictor, &shape, batch, err));
        if (v->settings->loss) yd__validator_queue_loss(v, chunk);
        v->decoded = batch;
        v->decoded_images = &v->order[chunk->first];
        YD__TRY(yd__group_advance(v->session->group, err));
        int done = chunk->first + chunk->count - v->shard.first;
        yd__progress_update(progress, progress->total * done / v->shard.count, NULL);
    }
    while (v->decoded || v->output.batch) YD__TRY(yd__validator_advance(v, err));
    v->time.inference = yd__seconds() - started - v->time.loading - v->time.nms;
    return YD_OK;
}

static yd_status yd__validator_gather_metrics(const yd__validator *v, yd__metrics *metrics,
                                              yd_error *err)
{
    const yd__dataset *dataset = v->settings->dataset;
    int classes = v->settings->nms.single_class ? 1 : v->model->class_count;
    const bool has_curves = v->settings->outputs.plots && yd_group_rank(v->session->group) == 0;
    YD__TRY(yd__metrics_create(dataset->image_count, classes, has_curves, metrics, err));
    metrics->skipped = dataset->skipped_count;
    for (size_t i = 0; i < dataset->label_count; i++)
        metrics->classes[dataset->labels[i].class_id].instances++;

    yd__buffer all = YD__ZERO;
    yd_status status = yd__group_all_gather_buffer(v->session->group, &v->matches, &all, NULL, err);
    if (status == YD_OK)
        status = v->family->compute_metrics(metrics, (yd__match *)(void *)all.data,
                                            all.size / sizeof(yd__match), err);
    yd__buffer_free(&all);
    return status;
}

/* `sums` is (image, level), for the whole validation order. */
static void yd__validator_mean_loss(const yd__validator *v, const yd__loss_sums *sums,
                                    double loss[YD__MAX_LOSS_TERMS])
{
    int images = v->settings->dataset->image_count, batches = 0;
    for (int first = 0, next = 0; first < images; first = next, batches++) {
        while (next < images && v->order[next].batch == v->order[first].batch) next++;
        yd__head_outputs heads =
            yd__head_shapes(v->model, v->order[first].height, v->order[first].width);
        double terms[YD__MAX_LOSS_TERMS] = YD__ZERO;
        yd__criterion_of(v->model)->terms(v->settings->loss, &heads,
                                          sums + (size_t)first * heads.level_count, next - first,
                                          terms);
        for (int term = 0; term < YD__MAX_LOSS_TERMS; term++) loss[term] += terms[term];
    }
    for (int term = 0; term < YD__MAX_LOSS_TERMS; term++) loss[term] /= batches;
}

static yd_status yd__validator_gather_loss(const yd__validator *v, double loss[YD__MAX_LOSS_TERMS],
                                           yd_error *err)
{
    yd__buffer mine = YD__ZERO, all = YD__ZERO;
    yd__buffer_append(&mine, v->sums,
                      (size_t)v->shard.count * v->model->level_count * sizeof(yd__loss_sums));
    yd_status status = mine.failed
                           ? YD__FAIL_MEMORY(err)
                           : yd__group_all_gather_buffer(v->session->group, &mine, &all, NULL, err);
    if (status == YD_OK) yd__validator_mean_loss(v, (const yd__loss_sums *)(void *)all.data, loss);
    yd__buffer_free(&mine);
    yd__buffer_free(&all);
    return status;
}

static yd_status yd__validator_write_gathered(const yd__validator *v, const yd__metrics *metrics,
                                              yd__gathered_results *all, yd_error *err)
{
    const yd__validation_settings *settings = v->settings;
    YD__TRY(yd__gathered_results_index(all, v->order, settings->dataset->image_count, err));
    if (settings->before_writing) YD__TRY(settings->before_writing(settings->user, err));
    return yd__val_outputs_write(v->session, settings, v->family->validation.has_plain_json,
                                 v->order, all, metrics, err);
}

static yd_status yd__validator_write(yd__validator *v, const yd__metrics *metrics, yd_error *err)
{
    const yd__validation_settings *settings = v->settings;
    if (!yd__val_outputs_are_wanted(settings)) return YD_OK;
    yd__image_results_trim(settings, metrics, &v->image_results);
    if (v->image_results.failed) return YD__FAIL_MEMORY(err);
    yd__gathered_results all = YD__ZERO;
    yd_status status =
        yd__group_all_gather_buffer(v->session->group, &v->image_results, &all.list, NULL, err);
    const bool writes = yd_group_rank(v->session->group) == 0;
    if (status == YD_OK && writes) status = yd__validator_write_gathered(v, metrics, &all, err);
    if (status == YD_OK && writes && settings->gathered)
        *settings->gathered = all;
    else
        yd__gathered_results_free(&all);
    return status;
}

static yd__nms_settings yd__validator_nms_settings(const yd__validator *v)
{
    const yd__val_defaults *defaults = &v->family->validation;
    const yd__dataset *dataset = v->settings->dataset;
    yd__nms_settings nms = v->settings->nms;
    if (!defaults->makes_room_for_labels || nms.max_detections != defaults->max_detections)
        return nms;
    for (int i = 0; i < dataset->image_count; i++)
        nms.max_detections = YD__MAX(nms.max_detections, dataset->images[i].label_count);
    return nms;
}

static yd_status yd__validator_run(yd__validator *v, yd__validation *result, yd_error *err)
{
    v->nms_settings = yd__validator_nms_settings(v);
    yd__progress progress;
    yd__progress_start(&progress, v->session->log, "validating", 0,
                       v->settings->dataset->image_count);
    YD__TRY(yd__validator_plan(v, err));
    const yd_status status =
        v->shard.count > 0 ? yd__validator_run_shard(v, &progress, err) : YD_OK;
    YD__TRY(yd__group_first_failure(v->session->group, status, err));
    YD__TRY(yd_group_check_stop(v->session->group, err));
    YD__TRY(yd__validator_gather_metrics(v, &result->metrics, err));
    if (v->settings->loss) YD__TRY(yd__validator_gather_loss(v, result->loss, err));
    result->time = v->time;
    yd__progress_finish(&progress, NULL);
    return yd__validator_write(v, &result->metrics, err);
}

static yd__validator yd__validator_of(const yd__session *session, const yd__ensemble *ensemble,
                                      const yd__validation_settings *settings)
{
    yd__validator validator = YD__ZERO;
    validator.session = session;
    validator.ensemble = ensemble;
    validator.model = ensemble->members[0].model;
    validator.family = yd__family_of(validator.model);
    validator.settings = settings;
    validator.device = session->device;
    return validator;
}

yd_status yd__validation_measure(const yd__session *session, const yd__model *model, yd__net *net,
                                 const yd__validation_settings *settings, yd__footprint *footprint,
                                 yd_error *err)
{
    const yd__ensemble_member member = {model, net, NULL};
    const yd__ensemble ensemble = {&member, 1, false};
    yd__validator v = yd__validator_of(session, &ensemble, settings);
    yd_status status = yd__validator_plan(&v, err);
    yd__net_shape measured = YD__ZERO;
    for (int i = 0; status == YD_OK && i < v.chunk_count; i++) {
        /* Of the chunks of one shape, the first is the largest. */
        const yd__net_shape shape = yd__validator_net_shape(&v, &v.chunks[i]);
        if (shape.height != measured.height || shape.width != measured.width)
            status = yd__net_measure(net, &shape, footprint, err);
        measured = shape;
    }
    footprint->own += v.rows_bytes;
    yd__validator_close(&v);
    return status;
}

yd_status yd__validate(const yd__session *session, const yd__ensemble *ensemble,
                       const yd__validation_settings *settings, yd__validation *result,
                       yd_error *err)
{
    yd__validator validator = yd__validator_of(session, ensemble, settings);
    memset(result, 0, sizeof *result);
    yd__group_set_phase(session->group, "validating");

    yd_status status = yd__validator_run(&validator, result, err);
    if (status != YD_OK) yd__metrics_free(&result->metrics);
    yd__validator_close(&validator);
    return status;
}
