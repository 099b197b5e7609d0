/* A pass runs one model on one view of a batch; test-time augmentation has three views. Each pass
 * decodes into its own part of the device's rows, so all of them are queued without a wait. */
#include "infer/detect/predictor.h"

#include "infer/heads/head.h"
#include "infer/heads/prediction.h"

#include <limits.h>

/* The largest view is poor at large objects and the smallest at small ones, so each drops a level.
 */
typedef struct yd__predictor_view {
    double scale;
    bool is_mirrored;
    int finest_dropped, coarsest_dropped;
} yd__predictor_view;

static const yd__predictor_view yd__predictor_plain_view = {1, false, 0, 0};
static const yd__predictor_view yd__predictor_views[] = {
    {1, false, 0, 1}, {0.83, true, 0, 0}, {0.67, false, 1, 0}};

typedef struct yd__predictor_pass {
    const yd__ensemble_member *member;
    const yd__predictor_view *view;
    int height, width;  /* of the net's input */
    size_t predictions; /* of one image, on the levels that count */
} yd__predictor_pass;

struct yd__predictor {
    yd__ensemble ensemble;
    yd__device *device;
    float threshold;
    bool keeps_logits;
    int most_images, pass_count;
    int images, height, width; /* of the queued batch */

    float *device_rows; /* (pass, image, prediction) */
    size_t device_rows_bytes;
    int32_t *device_counts; /* (pass, most_images) */
    int32_t *counts;        /* from alloc_host: the same */
    yd__recipe *recipes;    /* from alloc_host: likewise, under --augment */

    float *rows; /* from alloc_host: image i has rows [starts[i], starts[i + 1]) */
    size_t *starts;
    size_t row_capacity;
    uint64_t counted, fetched; /* the events after which `counts` and `rows` have arrived */
};

int yd__ensemble_grid(const yd__ensemble *ensemble)
{
    int grid = ensemble->members[0].model->grid_size;
    for (int i = 1; i < ensemble->count; i++)
        for (const int step = grid; grid % ensemble->members[i].model->grid_size != 0;)
            grid += step;
    return grid;
}

yd__head_outputs yd__head_shapes(const yd__model *model, int height, int width)
{
    yd__head_outputs heads = YD__ZERO;
    heads.level_count = model->level_count;
    heads.anchor_count = model->anchor_count;
    heads.class_count = model->class_count;
    for (int level = 0; level < model->level_count; level++) {
        heads.levels[level].h = height / model->strides[level];
        heads.levels[level].w = width / model->strides[level];
    }
    return heads;
}

yd_status yd__ensemble_chunk(const yd__ensemble *ensemble, const yd__device *device,
                             const yd__net_shape *shape, int *images, yd_error *err)
{
    size_t arenas = 0;
    for (int i = 0; i < ensemble->count; i++) {
        yd__footprint footprint = YD__ZERO;
        YD__TRY(yd__net_measure(ensemble->members[i].net, shape, &footprint, err));
        arenas += footprint.arena;
    }
    size_t fitting = device->chunk_bytes / YD__MAX(arenas, 1);
    *images = (int)YD__MAX(YD__MIN(fitting, (size_t)INT_MAX), 1);
    return YD_OK;
}

static int yd__predictor_view_count(const yd__ensemble *ensemble)
{
    return ensemble->augment ? YD__COUNT(yd__predictor_views) : 1;
}

static size_t yd__predictor_row_size(const yd__ensemble *ensemble)
{
    return YD__PRED_CLASSES + (size_t)yd__ensemble_classes(ensemble);
}

static yd__head_outputs yd__predictor_kept_levels(yd__head_outputs heads,
                                                  const yd__predictor_view *view)
{
    heads.level_count -= view->finest_dropped + view->coarsest_dropped;
    for (int level = 0; level < heads.level_count; level++) {
        heads.levels[level] = heads.levels[level + view->finest_dropped];
        heads.classes[level] = heads.classes[level + view->finest_dropped];
        heads.strides[level] = heads.strides[level + view->finest_dropped];
    }
    if (heads.anchors) heads.anchors = yd__anchor_size(&heads, view->finest_dropped, 0);
    return heads;
}

static yd__predictor_pass yd__predictor_pass_of(const yd__ensemble *ensemble, int index, int height,
                                                int width)
{
    const int views = yd__predictor_view_count(ensemble);
    yd__predictor_pass pass;
    pass.member = &ensemble->members[index / views];
    pass.view = ensemble->augment ? &yd__predictor_views[index % views] : &yd__predictor_plain_view;
    const int grid = pass.member->model->grid_size;
    pass.height = (int)ceil(height * pass.view->scale / grid) * grid;
    pass.width = (int)ceil(width * pass.view->scale / grid) * grid;
    const yd__head_outputs heads = yd__predictor_kept_levels(
        yd__head_shapes(pass.member->model, pass.height, pass.width), pass.view);
    pass.predictions = yd__image_predictions(&heads);
    return pass;
}

size_t yd__ensemble_predictions(const yd__ensemble *ensemble, int height, int width)
{
    size_t predictions = 0;
    for (int i = 0; i < ensemble->count * yd__predictor_view_count(ensemble); i++)
        predictions += yd__predictor_pass_of(ensemble, i, height, width).predictions;
    return predictions;
}

void yd__model_prefer_one_to_one(yd__model *model, const yd__log *log)
{
    if (yd__model_has_branch(model, YD__ONE_TO_ONE))
        model->branch = YD__ONE_TO_ONE;
    else
        YD__INFO(log, "This model has no one-to-one head, so it keeps NMS");
}

yd__nms_settings yd__ensemble_nms(const yd__ensemble *ensemble, yd__nms_settings settings,
                                  int height, int width)
{
    if (!yd__ensemble_is_nms_free(ensemble)) return settings;
    const size_t points = yd__ensemble_predictions(ensemble, height, width);
    settings.keeps_overlaps = true;
    settings.best_class_only = settings.agnostic || settings.single_class;
    settings.max_detections = (int)YD__MIN((size_t)settings.max_detections, points);
    return settings;
}

size_t yd__ensemble_rows_bytes(const yd__ensemble *ensemble, int height, int width)
{
    return yd__ensemble_predictions(ensemble, height, width) * yd__predictor_row_size(ensemble) *
           sizeof(float);
}

static yd_status yd__predictor_reserve_device(yd__predictor *p, size_t rows_bytes, yd_error *err)
{
    yd__device *device = p->device;
    if (!p->device_rows || rows_bytes > p->device_rows_bytes) {
        device->ops->free(device, p->device_rows);
        p->device_rows = (float *)device->ops->alloc(device, rows_bytes);
        p->device_rows_bytes = rows_bytes;
    }
    if (p->device_rows && p->device_counts) return YD_OK;
    return YD__FAIL(err, YD_ERR_MEMORY,
                    "out of memory for the predictions on %s; lower --batch-size or --imgsz",
                    device->description);
}

/* Makes room for `needed` rows on the host. If it has to grow, it takes `capacity`. */
static yd_status yd__predictor_reserve_host(yd__predictor *p, size_t needed, size_t capacity,
                                            yd_error *err)
{
    yd__device *device = p->device;
    if (p->rows && needed <= p->row_capacity) return YD_OK;
    device->ops->free_host(device, p->rows);
    p->row_capacity = capacity;
    p->rows = (float *)device->ops->alloc_host(
        device, capacity * yd__predictor_row_size(&p->ensemble) * sizeof(float));
    return p->rows ? YD_OK : YD__FAIL_MEMORY(err);
}

yd_status yd__predictor_reserve(yd__predictor *p, size_t rows, yd_error *err)
{
    YD__TRY(yd__predictor_reserve_device(
        p, rows * yd__predictor_row_size(&p->ensemble) * sizeof(float), err));
    return yd__predictor_reserve_host(p, rows, rows, err);
}

void yd__predictor_set_threshold(yd__predictor *p, float threshold)
{
    p->threshold = threshold;
}

void yd__predictor_keep_logits(yd__predictor *p)
{
    p->keeps_logits = true;
}

static yd_status yd__predictor_allocate(yd__predictor *p, size_t rows_bytes, yd_error *err)
{
    yd__device *device = p->device;
    const size_t entries = (size_t)p->pass_count * p->most_images;
    p->device_counts = (int32_t *)device->ops->alloc(device, entries * sizeof(int32_t));
    YD__TRY(yd__predictor_reserve_device(p, rows_bytes, err));
    p->counts = (int32_t *)device->ops->alloc_host(device, entries * sizeof(int32_t));
    p->starts = YD__NEW(size_t, p->most_images + 1);
    if (!p->counts || !p->starts) return YD__FAIL_MEMORY(err);
    if (!p->ensemble.augment) return YD_OK;
    p->recipes = (yd__recipe *)device->ops->alloc_host(device, entries * sizeof(yd__recipe));
    return p->recipes ? YD_OK : YD__FAIL_MEMORY(err);
}

yd_status yd__predictor_create(const yd__ensemble *ensemble, yd__device *device, float threshold,
                               int most_images, size_t rows_bytes, yd__predictor **predictor,
                               yd_error *err)
{
    *predictor = NULL;
    yd__predictor *made = YD__NEW(yd__predictor, 1);
    if (!made) return YD__FAIL_MEMORY(err);
    made->ensemble = *ensemble;
    made->device = device;
    made->threshold = threshold;
    made->most_images = most_images;
    made->pass_count = ensemble->count * yd__predictor_view_count(ensemble);
    const yd_status status = yd__predictor_allocate(made, rows_bytes, err);
    if (status != YD_OK) {
        yd__predictor_destroy(made);
        return status;
    }
    for (int i = 0; i < ensemble->count; i++)
        yd__net_load(ensemble->members[i].net, ensemble->members[i].values, false);
    *predictor = made;
    return YD_OK;
}

void yd__predictor_destroy(yd__predictor *predictor)
{
    if (!predictor) return;
    yd__device *device = predictor->device;
    device->ops->free(device, predictor->device_rows);
    device->ops->free(device, predictor->device_counts);
    device->ops->free_host(device, predictor->counts);
    device->ops->free_host(device, predictor->recipes);
    device->ops->free_host(device, predictor->rows);
    yd__free(predictor->starts);
    yd__free(predictor);
}

/* Scales one axis of the image into the output's first pixels. The rest is padded with grey. */
static void yd__predictor_scale_axis(yd__scene *scene, int axis, int side, double scale,
                                     bool is_mirrored)
{
    const double step = (double)side / (int)(side * scale), start = step / 2 - 0.5;
    scene->affine[axis][axis] = llround(ldexp(is_mirrored ? -step : step, YD__POSITION_BITS));
    scene->affine[axis][2] =
        llround(ldexp(is_mirrored ? side - 1 - start : start, YD__POSITION_BITS));
}

static yd__batch yd__predictor_view_of(yd__predictor *p, int index, const yd__predictor_pass *pass,
                                       const yd__batch *batch)
{
    yd__batch view_batch = *batch;
    if (pass->view->scale == 1) return view_batch;
    yd__recipe *recipes = p->recipes + (size_t)index * p->most_images;
    for (int i = 0; i < batch->count; i++) {
        recipes[i] = batch->recipes[i];
        yd__scene *scene = &recipes[i].scenes[0];
        yd__predictor_scale_axis(scene, 0, batch->width, pass->view->scale,
                                 pass->view->is_mirrored);
        yd__predictor_scale_axis(scene, 1, batch->height, pass->view->scale, false);
    }
    view_batch.recipes = recipes;
    view_batch.height = pass->height;
    view_batch.width = pass->width;
    return view_batch;
}

static yd_status yd__predictor_forward(yd__predictor *p, int index, const yd__net_shape *shape,
                                       const yd__batch *batch, yd_error *err)
{
    const yd__predictor_pass pass =
        yd__predictor_pass_of(&p->ensemble, index, batch->height, batch->width);
    if (pass.predictions == 0) return YD_OK; /* a model of one level */
    const yd__batch view_batch = yd__predictor_view_of(p, index, &pass, batch);
    yd__net *net = pass.member->net;
    yd__net_shape view_shape = *shape;
    view_shape.height = pass.height;
    view_shape.width = pass.width;
    YD__TRY(yd__net_prepare(net, &view_shape, err));
    YD__TRY(yd__net_feed(net, &view_batch, err));
    net->threshold = p->keeps_logits ? 0 : p->threshold;
    yd__net_forward(net);
    net->threshold = 0;
    return YD_OK;
}

yd_status yd__predictor_begin(yd__predictor *p, const yd__net_shape *shape, const yd__batch *batch,
                              yd_error *err)
{
    return yd__predictor_forward(p, 0, shape, batch, err);
}

yd_status yd__predictor_decode(yd__predictor *p, const yd__net_shape *shape, const yd__batch *batch,
                               yd_error *err)
{
    yd__device *device = p->device;
    p->images = batch->count;
    p->height = batch->height;
    p->width = batch->width;
    YD__TRY(yd__predictor_reserve_device(
        p, p->images * yd__ensemble_rows_bytes(&p->ensemble, p->height, p->width), err));

    float *rows = p->device_rows;
    for (int index = 0; index < p->pass_count; index++) {
        const yd__predictor_pass pass =
            yd__predictor_pass_of(&p->ensemble, index, p->height, p->width);
        const size_t first = (size_t)index * p->most_images;
        if (pass.predictions == 0) continue;
        if (index > 0) YD__TRY(yd__predictor_forward(p, index, shape, batch, err));
        const yd__head_outputs heads = yd__net_heads(pass.member->net);
        const yd__decode_op decode = {yd__predictor_kept_levels(heads, pass.view), p->threshold,
                                      rows, p->device_counts + first};
        pass.member->model->head->decode(device, &decode);
        device->ops->download(device, p->counts + first, p->device_counts + first,
                              p->images * sizeof(int32_t));
        rows += p->images * pass.predictions * yd__predictor_row_size(&p->ensemble);
    }
    p->counted = device->ops->event_record(device);
    return YD_OK;
}

static void yd__predictor_undo_view(const yd__predictor *p, const yd__predictor_view *view,
                                    float *row, size_t count)
{
    if (view->scale == 1) return;
    for (size_t i = 0; i < count; i++, row += yd__predictor_row_size(&p->ensemble)) {
        for (int k = YD__PRED_X; k <= YD__PRED_H; k++) row[k] /= (float)view->scale;
        if (view->is_mirrored) row[YD__PRED_X] = (float)p->width - row[YD__PRED_X];
    }
}

typedef enum yd__predictor_step {
    YD__PREDICTOR_COUNT,
    YD__PREDICTOR_DOWNLOAD,
    YD__PREDICTOR_UNDO_VIEWS
} yd__predictor_step;

/* Applies one step of the fetch to the rows of each image and pass. */
static void yd__predictor_walk(yd__predictor *p, yd__predictor_step step)
{
    const size_t row_size = yd__predictor_row_size(&p->ensemble);
    for (int image = 0; image < p->images; image++) {
        size_t end = p->starts[image], pass_start = 0;
        for (int index = 0; index < p->pass_count; index++) {
            const yd__predictor_pass pass =
                yd__predictor_pass_of(&p->ensemble, index, p->height, p->width);
            if (pass.predictions == 0) continue;
            const size_t count = (size_t)p->counts[(size_t)index * p->most_images + image];
            if (step == YD__PREDICTOR_DOWNLOAD)
                p->device->ops->download(p->device, p->rows + end * row_size,
                                         p->device_rows +
                                             (pass_start + image * pass.predictions) * row_size,
                                         count * row_size * sizeof(float));
            if (step == YD__PREDICTOR_UNDO_VIEWS)
                yd__predictor_undo_view(p, pass.view, p->rows + end * row_size, count);
            end += count;
            pass_start += p->images * pass.predictions;
        }
        p->starts[image + 1] = end;
    }
}

yd_status yd__predictor_fetch(yd__predictor *p, yd_error *err)
{
    yd__device *device = p->device;
    YD__TRY(device->ops->event_wait(device, p->counted, err));
    yd__predictor_walk(p, YD__PREDICTOR_COUNT);
    const size_t row_bytes = yd__predictor_row_size(&p->ensemble) * sizeof(float);
    const size_t rows = p->starts[p->images];
    YD__TRY(yd__predictor_reserve_host(
        p, rows, YD__MIN(2 * rows + 1, p->device_rows_bytes / row_bytes), err));
    yd__predictor_walk(p, YD__PREDICTOR_DOWNLOAD);
    p->fetched = device->ops->event_record(device);
    if (!p->ensemble.augment) return YD_OK;
    /* Undoing the views needs this batch's counts, which the next batch overwrites. */
    YD__TRY(yd__predictor_wait(p, err));
    yd__predictor_walk(p, YD__PREDICTOR_UNDO_VIEWS);
    return YD_OK;
}

yd_status yd__predictor_wait(yd__predictor *p, yd_error *err)
{
    return p->device->ops->event_wait(p->device, p->fetched, err);
}

yd_status yd__predictor_run(yd__predictor *p, const yd__net_shape *shape, const yd__batch *batch,
                            yd_error *err)
{
    YD__TRY(yd__predictor_begin(p, shape, batch, err));
    YD__TRY(yd__predictor_decode(p, shape, batch, err));
    YD__TRY(yd__predictor_fetch(p, err));
    return yd__predictor_wait(p, err);
}

const float *yd__predictor_rows(const yd__predictor *p, int image, int *count)
{
    *count = (int)(p->starts[image + 1] - p->starts[image]);
    return p->rows + p->starts[image] * yd__predictor_row_size(&p->ensemble);
}
