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

struct yd__detector {
    yd__device *device;
    yd__detector_settings settings;
    yd__predictor *predictor;
    yd__detector_job *jobs;
    const yd__rgb_image *rgb_images; /* these two of the current run */
    yd__image_result *results;

    int *batched;    /* the index in `rgb_images` of each image of the batch */
    uint8_t *pixels; /* these two from alloc_host */
    yd__recipe *recipes;
};

static yd_status yd__detector_allocate(yd__detector *d, yd_error *err)
{
    yd__device *device = d->device;
    const yd__detector_settings *settings = &d->settings;
    const size_t most = (size_t)settings->max_images;
    d->jobs = YD__NEW(yd__detector_job, most);
    d->batched = YD__NEW(int, most);
    d->pixels = (uint8_t *)device->ops->alloc_host(device, most * yd__image_bytes(settings->size));
    d->recipes = (yd__recipe *)device->ops->alloc_host(device, most * sizeof(yd__recipe));
    if (!d->jobs || !d->batched || !d->pixels || !d->recipes) return YD__FAIL_MEMORY(err);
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
    yd__free(detector->batched);
    yd__free(detector);
}

static double yd__detector_scale(yd__size image, yd__size input)
{
    return fmin((double)input.width / image.width, (double)input.height / image.height);
}

/* The image fills the largest input one way, and is padded to the stride the other way. */
static void yd__detector_fit(yd__detector *d, int index)
{
    const yd__size image = d->rgb_images[index].size;
    const double scale = yd__detector_scale(image, d->settings.size);
    const int grid = yd__ensemble_grid(&d->settings.ensemble);
    const yd__size resized = {(int)fmax(rint(image.width * scale), 1),
                              (int)fmax(rint(image.height * scale), 1)};
    const yd__size input = {YD__ROUND_UP(resized.width, grid), YD__ROUND_UP(resized.height, grid)};
    d->jobs[index].resized = resized;
    d->results[index].input = input;
}

static void yd__detector_letterbox(void *context, int image, int thread)
{
    (void)thread;
    const yd__detector *d = (const yd__detector *)context;
    const int index = d->batched[image];
    const yd__size input = d->results[index].input, resized = d->jobs[index].resized;
    const size_t offset = image * yd__image_bytes(input);
    const yd__rect whole = {0, 0, resized.width, resized.height};
    yd__recipe *recipe = &d->recipes[image];
    *recipe = yd__recipe_plain(offset, resized.width, resized.height);
    recipe->scenes[0].tiles[0].place.x = (input.width - resized.width) / 2;
    recipe->scenes[0].tiles[0].place.y = (input.height - resized.height) / 2;
    yd_error err;
    d->jobs[index].ran_out_of_memory =
        yd__resize(&d->rgb_images[index], resized, YD__RESIZE_BILINEAR, whole, d->pixels + offset,
                   &err) != YD_OK;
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
    d->jobs[index].ran_out_of_memory = !yd__nms_run(nms, &d->settings.nms, rows, row_count,
                                                    yd__ensemble_classes(&d->settings.ensemble));

    const yd__size original = d->rgb_images[index].size, input = result->input;
    const double scale = yd__detector_scale(original, input);
    const yd__frame frame = {(float)((input.width - original.width * scale) / 2),
                             (float)((input.height - original.height * scale) / 2), (float)scale,
                             (float)original.width, (float)original.height};
    for (int i = 0; i < nms->count; i++) {
        const yd__corners box = yd__frame_restore(&frame, nms->detections[i].box);
        const yd__corners whole = {rintf(box.left), rintf(box.top), rintf(box.right),
                                   rintf(box.bottom)};
        nms->detections[i].box = whole;
    }
    result->detections = nms->detections;
    result->count = nms->count;
}

static yd_status yd__detector_for_each(yd__detector *d, int images, yd__task task, yd_error *err)
{
    yd__pool_run(d->settings.pool, images, task, d);
    for (int i = 0; i < images; i++)
        if (d->jobs[d->batched[i]].ran_out_of_memory) return YD__FAIL_MEMORY(err);
    return YD_OK;
}

/* Runs image `first`, and as many later ones of its shape as suit the device. */
static yd_status yd__detector_run_batch(yd__detector *d, int first, int end, yd_error *err)
{
    const yd__size input = d->results[first].input;
    yd__net_shape shape = {false, 1, input.height, input.width, yd__image_bytes(input), 0};
    int most = 0;
    YD__TRY(yd__ensemble_chunk(&d->settings.ensemble, d->device, &shape, &most, err));
    yd__batch batch = YD__ZERO;
    for (int i = first; i < end && batch.count < most; i++) {
        const yd__size other = d->results[i].input;
        if (!d->jobs[i].is_waiting || other.width != input.width || other.height != input.height)
            continue;
        d->jobs[i].is_waiting = false;
        d->batched[batch.count++] = i;
    }
    batch.height = input.height;
    batch.width = input.width;
    batch.recipes = d->recipes;
    batch.pixels = d->pixels;
    batch.pixel_bytes = shape.pixel_bytes *= (size_t)batch.count;
    shape.images = batch.count;

    const double started = yd__seconds();
    YD__TRY(yd__detector_for_each(d, batch.count, yd__detector_letterbox, err));
    const double prepared = yd__seconds();
    YD__TRY(yd__predictor_queue(d->predictor, &shape, &batch, err));
    YD__TRY(yd__predictor_fetch(d->predictor, err));
    const double predicted = yd__seconds();
    YD__TRY(yd__detector_for_each(d, batch.count, yd__detector_suppress, err));
    const yd__detect_time each = {(prepared - started) / batch.count,
                                  (predicted - prepared) / batch.count,
                                  (yd__seconds() - predicted) / batch.count};
    for (int i = 0; i < batch.count; i++) d->results[d->batched[i]].time = each;
    return YD_OK;
}

yd_status yd__detector_run(yd__detector *d, const yd__rgb_image *rgb_images, int count,
                           yd__image_result *results, yd_error *err)
{
    d->rgb_images = rgb_images;
    d->results = results;
    memset(results, 0, count * sizeof *results);
    for (int i = 0; i < count; i++) {
        d->jobs[i].is_waiting = rgb_images[i].pixels != NULL;
        if (d->jobs[i].is_waiting) yd__detector_fit(d, i);
    }
    for (int i = 0; i < count; i++)
        if (d->jobs[i].is_waiting) YD__TRY(yd__detector_run_batch(d, i, count, err));
    return YD_OK;
}
