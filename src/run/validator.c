/* A rank takes one run of the validation order and cuts it into chunks. The device works on a chunk
 * while the host judges the one before. What the ranks gather is per image and in that order, so
 * nothing after it can tell how the images were shared. */
#include "run/validator.h"

#include "base/progress.h"
#include "base/thread.h"
#include "data/picture.h"
#include "dist/split.h"
#include "run/inputs.h"

#include <string.h>

/* A chunk that has left the device. */
typedef struct yd__validator_output {
    const yd__batch *batch; /* held from the loader; NULL when there is no such chunk */
    const yd__val_image *images;
    float *rows; /* from alloc_host: image i has rows [row_starts[i], row_starts[i + 1]) */
    size_t *row_starts;
    size_t row_capacity;
    yd__truth *truths; /* one per label of the batch */
    size_t truth_capacity;
    yd__buffer *verdicts; /* per image */
} yd__validator_output;

typedef struct yd__validator {
    const yd__session *session;
    const yd__model *model;
    const yd__validation_settings *settings;
    yd__device *device;
    yd__net *net;
    yd__arena arena;

    yd__val_image *order;
    yd__slice share;
    yd__val_chunk *chunks;
    int chunk_count, largest_chunk;
    size_t most_rows; /* that a chunk can decode to */
    yd__loader *loader;

    float *device_rows;
    int32_t *device_row_counts;
    yd__loss_sums *device_sums;
    int32_t *row_counts; /* from alloc_host: of the chunk on the device */
    yd__loss_sums *sums; /* from alloc_host: (image of the share, level) */

    yd__pool *pool;
    yd__nms *nms; /* per thread */
    yd__validator_output output;
    yd__buffer verdicts; /* of the share so far */
    yd__validation_time time;
} yd__validator;

static size_t yd__validator_row_size(const yd__validator *v)
{
    return YD__SLOT_CLASSES + (size_t)v->model->class_count;
}

static bool yd__validator_must_stop(const yd__validator *v)
{
    return yd__group_stop_signal(v->session->group) > 0;
}

/* The heads for an image's padded shape, without their data. */
static yd__heads yd__validator_head_shapes(const yd__model *model, const yd__val_image *image)
{
    yd__heads heads = YD__ZERO;
    heads.level_count = model->level_count;
    heads.anchor_count = model->anchor_count;
    heads.class_count = model->class_count;
    for (int level = 0; level < model->level_count; level++) {
        heads.levels[level].h = image->height / model->strides[level];
        heads.levels[level].w = image->width / model->strides[level];
    }
    return heads;
}

static yd__net_shape yd__validator_net_shape(const yd__validator *v, const yd__val_chunk *chunk)
{
    const yd__val_image *images = &v->order[chunk->first];
    const yd__size size = {images->width, images->height};
    yd__net_shape shape = {
        false, chunk->count, size.height, size.width, chunk->count * yd__picture_bytes(size), 0};
    for (int i = 0; i < chunk->count; i++)
        shape.label_count += v->settings->dataset->images[images[i].image].label_count;
    return shape;
}

/* Cuts `count` images of one shape into the fewest chunks that fit, as even as can be. */
static yd__status yd__validator_add_chunks(yd__validator *v, int first, int count, yd__error *err)
{
    const yd__val_image *image = &v->order[first];
    const yd__val_chunk single = {first, 1};
    const yd__net_shape shape = yd__validator_net_shape(v, &single);
    yd__footprint one_image = YD__ZERO;
    YD__TRY(yd__net_measure(v->net, &shape, &one_image, err));
    size_t fitting = YD__MIN(v->device->chunk_bytes / YD__MAX(one_image.arena, 1),
                             (size_t)v->settings->batch_size);
    int chunks = fitting == 0 ? count : (int)YD__CEIL_DIV((size_t)count, fitting);

    yd__heads heads = yd__validator_head_shapes(v->model, image);
    for (int i = 0; i < chunks; i++) {
        yd__slice slice = yd__batch_split(count, i, chunks);
        yd__val_chunk chunk = {first + slice.first, slice.count};
        v->chunks[v->chunk_count++] = chunk;
        v->largest_chunk = YD__MAX(v->largest_chunk, chunk.count);
        v->most_rows = YD__MAX(v->most_rows, chunk.count * yd__image_slots(&heads));
    }
    return YD__OK;
}

static yd__status yd__validator_plan(yd__validator *v, yd__error *err)
{
    const yd__validation_settings *settings = v->settings;
    YD__TRY(yd__val_order(settings->dataset, settings->image_size, v->model->grid_size,
                          settings->batch_size, &v->order, err));
    v->share = yd__batch_split(settings->dataset->image_count, yd__group_rank(v->session->group),
                               yd__group_size(v->session->group));
    v->chunks = YD__ARENA_NEW(&v->arena, yd__val_chunk, v->share.count);
    if (!v->chunks) return YD__FAIL_MEMORY(err);

    int end = v->share.first + v->share.count;
    for (int first = v->share.first, next = first; first < end; first = next) {
        while (next < end && v->order[next].height == v->order[first].height &&
               v->order[next].width == v->order[first].width)
            next++;
        YD__TRY(yd__validator_add_chunks(v, first, next - first, err));
    }
    return YD__OK;
}

static size_t yd__validator_rows_bytes(const yd__validator *v)
{
    return v->most_rows * yd__validator_row_size(v) * sizeof(float);
}

static yd__status yd__validator_allocate(yd__validator *v, yd__error *err)
{
    yd__device *device = v->device;
    size_t images = (size_t)v->largest_chunk;
    size_t sum_bytes = v->model->level_count * sizeof(yd__loss_sums);
    v->device_rows = (float *)device->ops->alloc(device, yd__validator_rows_bytes(v));
    v->device_row_counts = (int32_t *)device->ops->alloc(device, images * sizeof(int32_t));
    v->device_sums = (yd__loss_sums *)device->ops->alloc(device, images * sum_bytes);
    if (!v->device_rows || !v->device_row_counts || !v->device_sums)
        return YD__FAIL(err, YD__ERR_MEMORY,
                        "out of memory for validation on %s; lower --batch-size or --imgsz",
                        device->description);

    YD__TRY(yd__pool_create(YD__MIN(v->session->threads, v->largest_chunk), &v->pool, err));
    v->nms = YD__ARENA_NEW(&v->arena, yd__nms, yd__pool_size(v->pool));
    v->output.row_starts = YD__ARENA_NEW(&v->arena, size_t, images + 1);
    v->output.verdicts = YD__ARENA_NEW(&v->arena, yd__buffer, images);
    v->row_counts = (int32_t *)device->ops->alloc_host(device, images * sizeof(int32_t));
    v->sums = (yd__loss_sums *)device->ops->alloc_host(device, v->share.count * sum_bytes);
    return v->arena.failed || !v->row_counts || !v->sums ? YD__FAIL_MEMORY(err) : YD__OK;
}

static yd__status yd__validator_open_loader(yd__validator *v, yd__error *err)
{
    yd__loader_settings settings = YD__ZERO;
    settings.dataset = v->settings->dataset;
    settings.image_size = v->settings->image_size;
    settings.workers = v->session->workers;
    settings.cache = v->settings->cache;
    settings.memory = yd__inputs_loader_memory(v->device);
    return yd__loader_open_val(&settings, v->order, v->chunks, v->chunk_count, &v->loader, err);
}

static void yd__validator_close(yd__validator *v)
{
    /* These wait for the queue, which may still be reading the loader's batches. */
    yd__device *device = v->device;
    device->ops->free(device, v->device_rows);
    device->ops->free(device, v->device_row_counts);
    device->ops->free(device, v->device_sums);
    device->ops->free_host(device, v->row_counts);
    device->ops->free_host(device, v->sums);
    device->ops->free_host(device, v->output.rows);
    yd__loader_close(v->loader);

    for (int i = 0; v->nms && i < yd__pool_size(v->pool); i++) yd__nms_free(&v->nms[i]);
    for (int i = 0; v->output.verdicts && i < v->largest_chunk; i++)
        yd__buffer_free(&v->output.verdicts[i]);
    yd__pool_destroy(v->pool);
    yd__buffer_free(&v->verdicts);
    yd__free(v->output.truths);
    yd__free(v->order);
    yd__arena_free(&v->arena);
}

/* Queues all the device's work on a chunk, up to the download of its loss and its row counts. */
static yd__status yd__validator_queue(yd__validator *v, const yd__val_chunk *chunk,
                                      const yd__batch *batch, yd__error *err)
{
    yd__device *device = v->device;
    yd__net_shape shape = yd__validator_net_shape(v, chunk);
    YD__TRY(yd__net_prepare(v->net, &shape, err));
    YD__TRY(yd__net_feed(v->net, batch, err));
    yd__net_forward(v->net, 0);

    yd__loss_op loss = yd__net_loss_op(v->net);
    if (v->settings->loss) {
        size_t levels = (size_t)v->model->level_count;
        loss.settings = *v->settings->loss;
        loss.image_sums = v->device_sums;
        device->ops->loss(device, &loss);
        device->ops->download(device, v->sums + (chunk->first - v->share.first) * levels,
                              v->device_sums, chunk->count * levels * sizeof(yd__loss_sums));
    }
    yd__decode_op decode = {loss.heads, v->settings->nms.score_threshold, v->device_rows,
                            v->device_row_counts};
    device->ops->decode(device, &decode);
    device->ops->download(device, v->row_counts, v->device_row_counts,
                          chunk->count * sizeof(int32_t));
    return YD__OK;
}

/* Makes the queued chunk the output. Only the rows that passed the threshold are downloaded. */
static yd__status yd__validator_fetch(yd__validator *v, const yd__val_chunk *chunk,
                                      const yd__batch *batch, yd__error *err)
{
    yd__device *device = v->device;
    yd__validator_output *output = &v->output;
    YD__TRY(yd__device_finish(device, err));
    for (int i = 0; i < chunk->count; i++)
        output->row_starts[i + 1] = output->row_starts[i] + v->row_counts[i];

    size_t row_size = yd__validator_row_size(v), rows = output->row_starts[chunk->count];
    if (!output->rows || rows > output->row_capacity) {
        device->ops->free_host(device, output->rows);
        output->row_capacity = YD__MIN(2 * rows + 1, v->most_rows);
        output->rows = (float *)device->ops->alloc_host(device, output->row_capacity * row_size *
                                                                    sizeof(float));
        if (!output->rows) return YD__FAIL_MEMORY(err);
    }

    output->batch = batch;
    output->images = &v->order[chunk->first];
    yd__heads heads = yd__validator_head_shapes(v->model, output->images);
    for (int i = 0; i < chunk->count; i++)
        device->ops->download(device, output->rows + output->row_starts[i] * row_size,
                              v->device_rows + i * yd__image_slots(&heads) * row_size,
                              v->row_counts[i] * row_size * sizeof(float));
    return yd__device_finish(device, err);
}

static yd__truth yd__validator_truth(const yd__label *label, const yd__val_image *image,
                                     const yd__frame *frame)
{
    float width = (float)image->width, height = (float)image->height;
    yd__corners box = yd__corners_around(label->x * width, label->y * height, label->w * width,
                                         label->h * height);
    yd__truth truth = {yd__frame_restore(frame, box), label->class_id, 0};
    return truth;
}

static void yd__validator_judge_image(void *context, int index, int thread)
{
    const yd__validator *v = (const yd__validator *)context;
    const yd__validator_output *output = &v->output;
    const yd__val_image *image = &output->images[index];
    const yd__dataset_image *original = &v->settings->dataset->images[image->image];
    yd__frame frame = {image->pad_x, image->pad_y, image->gain, (float)original->width,
                       (float)original->height};
    int first = output->batch->label_starts[index], end = output->batch->label_starts[index + 1];
    for (int i = first; i < end; i++)
        output->truths[i] = yd__validator_truth(&output->batch->labels[i], image, &frame);

    yd__nms *nms = &v->nms[thread];
    yd__buffer *verdicts = &output->verdicts[index];
    const size_t *starts = &output->row_starts[index];
    verdicts->size = 0;
    verdicts->failed =
        !yd__nms_run(nms, &v->settings->nms, output->rows + starts[0] * yd__validator_row_size(v),
                     (int)(starts[1] - starts[0]), v->model->class_count);
    for (int i = 0; i < nms->count; i++) {
        yd__detection detection = nms->detections[i];
        detection.box = yd__frame_restore(&frame, detection.box);
        yd__verdict verdict = yd__match(&detection, output->truths + first, end - first);
        yd__buffer_append(verdicts, &verdict, sizeof verdict);
    }
}

/* Turns the output, if there is one, into verdicts, and gives its batch back. */
static yd__status yd__validator_judge(yd__validator *v, yd__error *err)
{
    yd__validator_output *output = &v->output;
    if (!output->batch) return YD__OK;
    double started = yd__seconds();
    int images = output->batch->count;
    void *truths = yd__grow(output->truths, &output->truth_capacity,
                            output->batch->label_starts[images], sizeof(yd__truth));
    if (!truths) return YD__FAIL_MEMORY(err);
    output->truths = (yd__truth *)truths;

    yd__pool_run(v->pool, images, yd__validator_judge_image, v);
    for (int i = 0; i < images; i++) {
        yd__buffer_append(&v->verdicts, output->verdicts[i].data, output->verdicts[i].size);
        if (output->verdicts[i].failed || v->verdicts.failed) return YD__FAIL_MEMORY(err);
    }
    output->batch = NULL;
    yd__loader_release(v->loader);
    v->time.images += images;
    v->time.nms += yd__seconds() - started;
    return YD__OK;
}

/* The progress line takes this rank's pace for that of all, which spares a collective per chunk. */
static yd__status yd__validator_run_share(yd__validator *v, float *values, yd__progress *progress,
                                          yd__error *err)
{
    YD__TRY(yd__validator_allocate(v, err));
    YD__TRY(yd__validator_open_loader(v, err));
    double started = yd__seconds();
    yd__net_load(v->net, values, false);
    for (int i = 0; i < v->chunk_count && !yd__validator_must_stop(v); i++) {
        const yd__batch *batch = NULL;
        double asked = yd__seconds();
        YD__TRY(yd__loader_next(v->loader, &batch, err));
        v->time.loading += yd__seconds() - asked;

        const yd__val_chunk *chunk = &v->chunks[i];
        YD__TRY(yd__validator_queue(v, chunk, batch, err));
        YD__TRY(yd__validator_judge(v, err));
        YD__TRY(yd__validator_fetch(v, chunk, batch, err));
        YD__TRY(yd__group_advance(v->session->group, err));
        int done = chunk->first + chunk->count - v->share.first;
        yd__progress_update(progress, progress->total * done / v->share.count, NULL);
    }
    YD__TRY(yd__validator_judge(v, err));
    v->time.inference = yd__seconds() - started - v->time.loading - v->time.nms;
    return YD__OK;
}

static yd__status yd__validator_gather_metrics(const yd__validator *v, yd__metrics *metrics,
                                               yd__error *err)
{
    const yd__dataset *dataset = v->settings->dataset;
    int classes = v->settings->nms.single_class ? 1 : v->model->class_count;
    YD__TRY(yd__metrics_create(dataset->image_count, classes, metrics, err));
    for (size_t i = 0; i < dataset->label_count; i++)
        metrics->classes[dataset->labels[i].class_id].instances++;

    yd__buffer all = YD__ZERO;
    yd__status status = yd__group_gather(v->session->group, &v->verdicts, &all, NULL, err);
    if (status == YD__OK)
        status = yd__metrics_compute(metrics, (yd__verdict *)(void *)all.data,
                                     all.size / sizeof(yd__verdict), err);
    yd__buffer_free(&all);
    return status;
}

/* `sums` is (image, level), for the whole validation order. */
static void yd__validator_mean_loss(const yd__validator *v, const yd__loss_sums *sums,
                                    double loss[YD__LOSS_TERMS])
{
    int images = v->settings->dataset->image_count, batches = 0;
    for (int first = 0, next = 0; first < images; first = next, batches++) {
        while (next < images && v->order[next].batch == v->order[first].batch) next++;
        yd__heads heads = yd__validator_head_shapes(v->model, &v->order[first]);
        double terms[YD__LOSS_TERMS];
        yd__loss_terms(v->settings->loss, &heads, sums + (size_t)first * heads.level_count,
                       next - first, next - first, NULL, terms);
        for (int term = 0; term < YD__LOSS_TERMS; term++) loss[term] += terms[term];
    }
    for (int term = 0; term < YD__LOSS_TERMS; term++) loss[term] /= batches;
}

static yd__status yd__validator_gather_loss(const yd__validator *v, double loss[YD__LOSS_TERMS],
                                            yd__error *err)
{
    yd__buffer mine = YD__ZERO, all = YD__ZERO;
    yd__buffer_append(&mine, v->sums,
                      (size_t)v->share.count * v->model->level_count * sizeof(yd__loss_sums));
    yd__status status = mine.failed ? YD__FAIL_MEMORY(err)
                                    : yd__group_gather(v->session->group, &mine, &all, NULL, err);
    if (status == YD__OK) yd__validator_mean_loss(v, (const yd__loss_sums *)(void *)all.data, loss);
    yd__buffer_free(&mine);
    yd__buffer_free(&all);
    return status;
}

static yd__status yd__validator_run(yd__validator *v, float *values, yd__validation *result,
                                    yd__error *err)
{
    yd__progress progress;
    yd__progress_start(&progress, v->session->log, "validating", 0,
                       v->settings->dataset->image_count);
    YD__TRY(yd__validator_plan(v, err));
    if (v->share.count > 0) YD__TRY(yd__validator_run_share(v, values, &progress, err));
    YD__TRY(yd__group_check_stop(v->session->group, err));
    YD__TRY(yd__validator_gather_metrics(v, &result->metrics, err));
    if (v->settings->loss) YD__TRY(yd__validator_gather_loss(v, result->loss, err));
    result->time = v->time;
    yd__progress_finish(&progress, NULL);
    return YD__OK;
}

static yd__validator yd__validator_of(const yd__session *session, const yd__model *model,
                                      yd__net *net, const yd__validation_settings *settings)
{
    yd__validator validator = YD__ZERO;
    validator.session = session;
    validator.model = model;
    validator.settings = settings;
    validator.device = session->device;
    validator.net = net;
    return validator;
}

yd__status yd__validation_measure(const yd__session *session, const yd__model *model, yd__net *net,
                                  const yd__validation_settings *settings, yd__footprint *footprint,
                                  yd__error *err)
{
    yd__validator v = yd__validator_of(session, model, net, settings);
    yd__status status = yd__validator_plan(&v, err);
    yd__net_shape measured = YD__ZERO;
    for (int i = 0; status == YD__OK && i < v.chunk_count; i++) {
        /* Of the chunks of one shape, the first is the largest. */
        const yd__net_shape shape = yd__validator_net_shape(&v, &v.chunks[i]);
        if (shape.height != measured.height || shape.width != measured.width)
            status = yd__net_measure(net, &shape, footprint, err);
        measured = shape;
    }
    footprint->own += yd__validator_rows_bytes(&v);
    yd__validator_close(&v);
    return status;
}

yd__status yd__validate(const yd__session *session, const yd__model *model, yd__net *net,
                        float *values, const yd__validation_settings *settings,
                        yd__validation *result, yd__error *err)
{
    yd__validator validator = yd__validator_of(session, model, net, settings);
    memset(result, 0, sizeof *result);
    yd__group_set_phase(session->group, "validating");

    yd__status status = yd__validator_run(&validator, values, result, err);
    if (status != YD__OK) yd__metrics_free(&result->metrics);
    yd__validator_close(&validator);
    return status;
}
