/* Each image has the input shape that it would have alone. Those of one shape share a batch. */
#include "infer/detect/detector.h"

#include "base/clock.h"
#include "infer/image/resize.h"

#include <math.h>
#include <string.h>

/* One image of a run. */
typedef struct yd__detector_job {
    yd__size resized;
    bool is_waiting, ran_out_of_memory;
    yd__nms nms;
} yd__detector_job;

/* An input shape that has been seen. */
typedef struct yd__detector_shape {
    yd__size input;
    int chunk;    /* the batch size that suits the device */
    int reserved; /* the largest count of yd__detector_reserve */
} yd__detector_shape;

struct yd__detector {
    yd__device *device;
    yd__detector_settings settings;
    yd__predictor *predictor;
    yd__detector_job *jobs;
    const yd__image_view *images; /* these two of the current run */
    yd__image_result *results;

    yd__detector_shape *shapes;
    size_t shape_count, shape_capacity;

    int *batched;         /* the index in `images` of each image of the batch */
    char *resize_scratch; /* for each thread of the pool */
    uint8_t *pixels;      /* these two from alloc_host */
    yd__recipe *recipes;
    size_t pixel_capacity;
};

static yd_status yd__detector_allocate(yd__detector *d, yd_error *err)
{
    yd__device *device = d->device;
    const yd__detector_settings *settings = &d->settings;
    const size_t most = (size_t)settings->max_images;
    d->jobs = YD__NEW(yd__detector_job, most);
    d->batched = YD__NEW(int, most);
    d->resize_scratch = (char *)yd__alloc((size_t)yd__pool_size(settings->pool),
                                          yd__resize_scratch_bytes(settings->size.width));
    d->recipes = (yd__recipe *)device->ops->alloc_host(device, most * sizeof(yd__recipe));
    if (!d->jobs || !d->batched || !d->resize_scratch || !d->recipes) return YD__FAIL_MEMORY(err);
    return yd__predictor_create(
        &settings->ensemble, device, settings->nms.score_threshold, settings->max_images,
        yd__ensemble_rows_bytes(&settings->ensemble, settings->size.height, settings->size.width),
        &d->predictor, err);
}

yd_status yd__detector_create(yd__device *device, const yd__detector_settings *settings,
                              yd__detector **detector, yd_error *err)
{
    *detector = YD__NEW(yd__detector, 1);
    if (!*detector) return YD__FAIL_MEMORY(err);
    (*detector)->device = device;
    (*detector)->settings = *settings;
    const yd_status status = yd__detector_allocate(*detector, err);
    if (status != YD_OK) {
        yd__detector_destroy(*detector);
        *detector = NULL;
    }
    return status;
}

void yd__detector_destroy(yd__detector *detector)
{
    if (!detector) return;
    yd__device *device = detector->device;
    yd__predictor_destroy(detector->predictor);
    device->ops->free_host(device, detector->pixels);
    device->ops->free_host(device, detector->recipes);
    for (int i = 0; detector->jobs && i < detector->settings.max_images; i++)
        yd__nms_free(&detector->jobs[i].nms);
    yd__free(detector->jobs);
    yd__free(detector->shapes);
    yd__free(detector->batched);
    yd__free(detector->resize_scratch);
    yd__free(detector);
}

const yd__detector_settings *yd__detector_settings_of(const yd__detector *d)
{
    return &d->settings;
}

void yd__detector_set_thresholds(yd__detector *d, float score, double iou)
{
    d->settings.nms.score_threshold = score;
    d->settings.nms.iou_threshold = iou;
    yd__predictor_set_threshold(d->predictor, score);
}

static double yd__detector_scale(yd__size image, yd__size input)
{
    return fmin((double)input.width / image.width, (double)input.height / image.height);
}

/* The image fills the largest input one way. */
static yd__size yd__detector_resized(const yd__detector *d, yd__size image)
{
    const double scale = yd__detector_scale(image, d->settings.size);
    const yd__size resized = {(int)fmax(rint(image.width * scale), 1),
                              (int)fmax(rint(image.height * scale), 1)};
    return resized;
}

/* The other way, it is padded to the stride. */
static yd__size yd__detector_padded(const yd__detector *d, yd__size resized)
{
    const int grid = yd__ensemble_grid(&d->settings.ensemble);
    const yd__size input = {YD__ROUND_UP(resized.width, grid), YD__ROUND_UP(resized.height, grid)};
    return d->settings.is_padded_whole ? d->settings.size : input;
}

/* Finds the shape, or measures and adds it. */
static yd_status yd__detector_find_shape(yd__detector *d, yd__size input,
                                         yd__detector_shape **shape, yd_error *err)
{
    size_t at = 0;
    while (at < d->shape_count && !yd__same_size(d->shapes[at].input, input)) at++;
    if (at == d->shape_count) {
        const yd__net_shape one = {false, 1, input.height, input.width, yd__image_bytes(input), 0};
        yd__detector_shape added = {input, 0, 0};
        YD__TRY(yd__ensemble_chunk(&d->settings.ensemble, d->device, &one, &added.chunk, err));
        void *grown = yd__grow(d->shapes, &d->shape_capacity, at + 1, sizeof added);
        if (!grown) return YD__FAIL_MEMORY(err);
        d->shapes = (yd__detector_shape *)grown;
        d->shapes[d->shape_count++] = added;
    }
    *shape = &d->shapes[at];
    return YD_OK;
}

yd_status yd__detector_reserve(yd__detector *d, yd__size image, int count, yd_error *err)
{
    const yd__ensemble *ensemble = &d->settings.ensemble;
    const yd__size input = yd__detector_padded(d, yd__detector_resized(d, image));
    yd__detector_shape *shape = NULL;
    YD__TRY(yd__detector_find_shape(d, input, &shape, err));
    if (count <= shape->reserved) return YD_OK;
    const size_t rows = yd__ensemble_predictions(ensemble, input.height, input.width);
    YD__TRY(yd__predictor_reserve(d->predictor, rows * YD__MIN(count, shape->chunk), err));
    const yd__nms_settings nms =
        yd__ensemble_nms(ensemble, d->settings.nms, input.height, input.width);
    for (int i = 0; i < count; i++)
        if (!yd__nms_reserve(&d->jobs[i].nms, &nms, rows, yd__ensemble_classes(ensemble)))
            return YD__FAIL_MEMORY(err);
    shape->reserved = count;
    return YD_OK;
}

static yd_status yd__detector_reserve_pixels(yd__detector *d, size_t bytes, yd_error *err)
{
    yd__device *device = d->device;
    if (d->pixels && bytes <= d->pixel_capacity) return YD_OK;
    device->ops->free_host(device, d->pixels);
    d->pixels = (uint8_t *)device->ops->alloc_host(device, bytes);
    d->pixel_capacity = bytes;
    return d->pixels ? YD_OK : YD__FAIL_MEMORY(err);
}

static void yd__detector_letterbox(void *context, int image, int thread)
{
    const yd__detector *d = (const yd__detector *)context;
    const int index = d->batched[image];
    const yd__size input = d->results[index].input, resized = d->jobs[index].resized;
    const size_t offset = image * yd__image_bytes(input);
    const yd__rect whole = {0, 0, resized.width, resized.height};
    yd__recipe *recipe = &d->recipes[image];
    *recipe = yd__recipe_plain(offset, resized.width, resized.height);
    recipe->scenes[0].tiles[0].place.x = (input.width - resized.width) / 2;
    recipe->scenes[0].tiles[0].place.y = (input.height - resized.height) / 2;
    char *scratch = d->resize_scratch + thread * yd__resize_scratch_bytes(d->settings.size.width);
    yd__resize_bilinear(&d->images[index], resized, whole, scratch, d->pixels + offset);
}

static yd__frame yd__detector_frame(const yd__detector *d, int index)
{
    const yd__size original = d->images[index].size, input = d->results[index].input;
    const yd__size resized = d->jobs[index].resized;
    const int left = (input.width - resized.width) / 2, top = (input.height - resized.height) / 2;
    const yd__frame exact = {(float)left,
                             (float)top,
                             (float)((double)resized.width / original.width),
                             (float)((double)resized.height / original.height),
                             (float)original.width,
                             (float)original.height};
    const double scale = yd__detector_scale(original, input);
    const yd__frame centred = {(float)((input.width - original.width * scale) / 2),
                               (float)((input.height - original.height * scale) / 2),
                               (float)scale,
                               (float)scale,
                               (float)original.width,
                               (float)original.height};
    return d->settings.has_exact_boxes ? exact : centred;
}

static void yd__detector_suppress(void *context, int image, int thread)
{
    (void)thread;
    const yd__detector *d = (const yd__detector *)context;
    const int index = d->batched[image];
    yd__image_result *result = &d->results[index];
    yd__nms *nms = &d->jobs[index].nms;
    int row_count = 0;
    const float *rows = yd__predictor_rows(d->predictor, image, &row_count);
    const yd__ensemble *ensemble = &d->settings.ensemble;
    const yd__nms_settings settings =
        yd__ensemble_nms(ensemble, d->settings.nms, result->input.height, result->input.width);
    d->jobs[index].ran_out_of_memory =
        !yd__nms_run(nms, &settings, rows, row_count, yd__ensemble_classes(ensemble));

    const yd__frame frame = yd__detector_frame(d, index);
    for (int i = 0; i < nms->count; i++) {
        const yd__corners box = yd__frame_restore(&frame, nms->detections[i].box);
        const yd__corners whole = {rintf(box.left), rintf(box.top), rintf(box.right),
                                   rintf(box.bottom)};
        nms->detections[i].box = d->settings.has_exact_boxes ? box : whole;
    }
    result->detections = nms->detections;
    result->count = nms->count;
}

/* Runs image `first`, and as many later ones of its shape as suit the device. */
static yd_status yd__detector_run_batch(yd__detector *d, int first, int end, yd_error *err)
{
    const yd__size input = d->results[first].input;
    yd__detector_shape *seen = NULL;
    YD__TRY(yd__detector_find_shape(d, input, &seen, err));
    yd__batch batch = YD__ZERO;
    for (int i = first; i < end && batch.count < seen->chunk; i++) {
        if (!d->jobs[i].is_waiting || !yd__same_size(d->results[i].input, input)) continue;
        d->jobs[i].is_waiting = false;
        d->batched[batch.count++] = i;
    }
    /* Smaller batches keep the layout of the reserved one, which is known to fit the arena. */
    const int room = YD__MAX(batch.count, YD__MIN(seen->reserved, seen->chunk));
    const yd__net_shape shape = {
        false, room, input.height, input.width, room * yd__image_bytes(input), 0};
    YD__TRY(yd__detector_reserve_pixels(d, shape.pixel_bytes, err));
    batch.height = input.height;
    batch.width = input.width;
    batch.recipes = d->recipes;
    batch.pixels = d->pixels;
    batch.pixel_bytes = batch.count * yd__image_bytes(input);

    const double started = yd__seconds();
    yd__pool_run(d->settings.pool, batch.count, yd__detector_letterbox, d);
    const double prepared = yd__seconds();
    YD__TRY(yd__predictor_run(d->predictor, &shape, &batch, err));
    const double predicted = yd__seconds();
    yd__pool_run(d->settings.pool, batch.count, yd__detector_suppress, d);
    for (int i = 0; i < batch.count; i++)
        if (d->jobs[d->batched[i]].ran_out_of_memory) return YD__FAIL_MEMORY(err);
    const yd__detect_time each = {(prepared - started) / batch.count,
                                  (predicted - prepared) / batch.count,
                                  (yd__seconds() - predicted) / batch.count};
    for (int i = 0; i < batch.count; i++) d->results[d->batched[i]].time = each;
    return YD_OK;
}

yd_status yd__detector_run(yd__detector *d, const yd__image_view *images, int count,
                           yd__image_result *results, yd_error *err)
{
    d->images = images;
    d->results = results;
    memset(results, 0, count * sizeof *results);
    for (int i = 0; i < count; i++) {
        yd__detector_job *job = &d->jobs[i];
        job->is_waiting = images[i].pixels != NULL;
        if (!job->is_waiting) continue;
        job->resized = yd__detector_resized(d, images[i].size);
        results[i].input = yd__detector_padded(d, job->resized);
    }
    for (int i = 0; i < count; i++)
        if (d->jobs[i].is_waiting) YD__TRY(yd__detector_run_batch(d, i, count, err));
    return YD_OK;
}
