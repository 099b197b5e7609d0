/* One task does a band of rows of one level of one image, from clearing its gradient to its last
 * term. So every gradient element has one writer, and is still in cache when it is added to. */
#include "train/loss/anchor_loss.h"
#include "train/cpu/ops.h"

#include <string.h>

enum { YD__LOSS_BAND_CELLS = 384, YD__LOSS_LEAD_CELLS = 6 /* how far ahead to prefetch */ };

typedef struct yd__loss_job {
    const yd__loss_op *op;
    int band_starts[YD__MAX_LEVELS + 1];           /* among an image's bands */
    int bands;                                     /* per image */
    float factors[YD__MAX_LEVELS][YD__LOSS_TERMS]; /* from a sum's derivative to the gradient */
    yd__loss_sums *band_sums;
    float *ciou_targets[YD__MAX_LEVELS]; /* (image, y, x, anchor): the last positive's CIoU */
} yd__loss_job;

typedef struct yd__loss_band {
    const yd__loss_op *op;
    int image, level, top, bottom;
    const float *factors;
    float *ciou_targets; /* from its first row on */
    yd__loss_sums sums;
} yd__loss_band;

static int yd__loss_band_rows(const yd__view *level)
{
    return YD__MAX(YD__LOSS_BAND_CELLS / level->w, 1);
}

static int yd__loss_level_bands(const yd__view *level)
{
    return YD__CEIL_DIV(level->h, yd__loss_band_rows(level));
}

static const float *yd__loss_logits(const yd__loss_band *band, int anchor, int y, int x)
{
    const yd__head_outputs *heads = &band->op->heads;
    const yd__view *view = &heads->levels[band->level];
    return (const float *)view->data + yd__anchor_offset(heads, view, band->image, anchor, y, x);
}

/* NULL in validation. */
static float *yd__loss_gradient(const yd__loss_band *band, int anchor, int y, int x)
{
    if (!band->op->positives) return NULL;
    const yd__view *view = &band->op->gradients[band->level];
    return (float *)view->data +
           yd__anchor_offset(&band->op->heads, view, band->image, anchor, y, x);
}

static void yd__loss_clear(const yd__loss_band *band)
{
    const yd__head_outputs *heads = &band->op->heads;
    size_t cells = (size_t)(band->bottom - band->top) * heads->levels[band->level].w;
    memset(band->ciou_targets, 0, cells * heads->anchor_count * sizeof(float));

    float *gradient = yd__loss_gradient(band, 0, band->top, 0);
    if (!gradient) return;
    const yd__view *view = &band->op->gradients[band->level];
    const uint8_t *positive = band->op->positive_cells[band->level];
    const size_t first = ((size_t)band->image * view->h + band->top) * view->w;
    for (size_t cell = 0; cell < cells; cell++)
        if (!positive || positive[first + cell])
            memset(gradient + cell * view->pitch, 0, view->c * sizeof(float));
}

static void yd__loss_add_positive(yd__loss_band *band, yd__box box, int class_id, int anchor, int y,
                                  int x)
{
    const yd__head_outputs *heads = &band->op->heads;
    const float *logits = yd__loss_logits(band, anchor, y, x);
    float *gradient = yd__loss_gradient(band, anchor, y, x);

    float grads[4];
    float ciou =
        yd__loss_box(logits, yd__anchor_size(heads, band->level, anchor), box, y, x, grads);
    size_t cell = (size_t)(y - band->top) * heads->levels[band->level].w + x;
    band->ciou_targets[cell * heads->anchor_count + anchor] = ciou;
    band->sums.positives += 1;
    band->sums.box += 1 - ciou;
    for (int i = 0; gradient && i < 4; i++) gradient[i] += band->factors[YD__LOSS_BOX] * grads[i];

    if (heads->class_count == 1) return;
    for (int i = 0; i < heads->class_count; i++) {
        float grad;
        band->sums.classes +=
            yd__loss_class(&band->op->settings, logits[YD__PRED_CLASSES + i], i == class_id, &grad);
        if (gradient) gradient[YD__PRED_CLASSES + i] += band->factors[YD__LOSS_CLASS] * grad;
    }
}

static void yd__loss_add_pass(yd__loss_band *band, int pass)
{
    const yd__loss_op *op = band->op;
    const yd__view *level = &op->heads.levels[band->level];
    for (int i = op->label_starts[band->image]; i < op->label_starts[band->image + 1]; i++) {
        yd__box box = yd__assign_box(&op->labels[i], level);
        int y, x;
        if (!yd__assign_cell(box, level, pass, &y, &x) || y < band->top || y >= band->bottom)
            continue;
        for (int anchor = 0; anchor < op->heads.anchor_count; anchor++)
            if (yd__assign_fits(box, yd__anchor_size(&op->heads, band->level, anchor),
                                op->settings.anchor_threshold))
                yd__loss_add_positive(band, box, op->labels[i].class_id, anchor, y, x);
    }
}

static void yd__loss_add_objects(yd__loss_band *band)
{
    const yd__head_outputs *heads = &band->op->heads;
    const float *ciou_target = band->ciou_targets;
    const size_t lead = (size_t)YD__LOSS_LEAD_CELLS * heads->levels[band->level].pitch;
    for (int y = band->top; y < band->bottom; y++)
        for (int x = 0; x < heads->levels[band->level].w; x++)
            for (int anchor = 0; anchor < heads->anchor_count; anchor++) {
                const float *logit = yd__loss_logits(band, anchor, y, x) + YD__PRED_OBJECT;
                float *gradient = yd__loss_gradient(band, anchor, y, x), grad;
                yd__prefetch(logit, lead);
                band->sums.object +=
                    yd__loss_object(&band->op->settings, *logit, *ciou_target++, &grad);
                if (!gradient) continue;
                yd__prefetch(gradient + YD__PRED_OBJECT, lead);
                gradient[YD__PRED_OBJECT] = band->factors[YD__LOSS_OBJECT] * grad;
            }
}

static void yd__loss_band_task(void *context, int task, int thread)
{
    (void)thread;
    const yd__loss_job *job = (const yd__loss_job *)context;
    int index = task % job->bands;
    yd__loss_band band = YD__ZERO;
    band.op = job->op;
    band.image = task / job->bands;
    while (index >= job->band_starts[band.level + 1]) band.level++;

    const yd__view *level = &job->op->heads.levels[band.level];
    int rows = yd__loss_band_rows(level);
    band.top = (index - job->band_starts[band.level]) * rows;
    band.bottom = YD__MIN(band.top + rows, level->h);
    band.factors = job->factors[band.level];
    size_t cell = ((size_t)band.image * level->h + band.top) * level->w;
    band.ciou_targets = job->ciou_targets[band.level] + cell * job->op->heads.anchor_count;

    yd__loss_clear(&band);
    for (int pass = 0; pass < YD__ASSIGN_PASSES; pass++) yd__loss_add_pass(&band, pass);
    yd__loss_add_objects(&band);
    job->band_sums[task] = band.sums;
}

/* The workspace holds the bands' sums, then each level's CIoU targets. */
static void yd__loss_lay_out(yd__loss_job *job, int images)
{
    const yd__head_outputs *heads = &job->op->heads;
    for (int level = 0; level < heads->level_count; level++) {
        job->bands += yd__loss_level_bands(&heads->levels[level]);
        job->band_starts[level + 1] = job->bands;
    }
    job->band_sums = (yd__loss_sums *)job->op->workspace;
    float *ciou_targets = (float *)(job->band_sums + (size_t)images * job->bands);
    for (int level = 0; level < heads->level_count; level++) {
        job->ciou_targets[level] = ciou_targets;
        ciou_targets += images * yd__level_predictions(heads, level);
    }
}

size_t yd__cpu_loss_workspace(yd__device *device, const yd__head_outputs *heads)
{
    (void)device;
    size_t bytes = yd__image_predictions(heads) * sizeof(float);
    for (int level = 0; level < heads->level_count; level++)
        bytes += yd__loss_level_bands(&heads->levels[level]) * sizeof(yd__loss_sums);
    return heads->levels[0].n * bytes;
}

static void yd__loss_sum_bands(const yd__loss_job *job, int images)
{
    yd__loss_sums *image_sums = job->op->image_sums;
    const yd__loss_sums *band_sums = job->band_sums;
    for (int image = 0; image < images; image++)
        for (int level = 0; level < job->op->heads.level_count; level++) {
            yd__loss_sums sums = YD__ZERO;
            for (int band = job->band_starts[level]; band < job->band_starts[level + 1]; band++)
                yd__loss_add_sums(&sums, band_sums++);
            *image_sums++ = sums;
        }
}

static void yd__loss_mark_cells(const yd__view *level, const yd__label *label, uint8_t *cells)
{
    for (int pass = 0, y = 0, x = 0; pass < YD__ASSIGN_PASSES; pass++)
        if (yd__assign_cell(yd__assign_box(label, level), level, pass, &y, &x))
            cells[y * level->w + x] = 1;
}

void yd__cpu_loss_count(yd__device *device, const yd__loss_op *op)
{
    (void)device;
    for (int level = 0; level < op->heads.level_count; level++) {
        const yd__view *view = &op->heads.levels[level];
        uint8_t *cells = op->positive_cells[level];
        int64_t total = 0;
        if (cells) memset(cells, 0, yd__view_pixels(view));
        for (int image = 0; image < view->n; image++) {
            for (int i = op->label_starts[image]; i < op->label_starts[image + 1]; i++) {
                const yd__label *label = &op->labels[i];
                const int count =
                    yd__assign_count(label, &op->heads, level, op->settings.anchor_threshold);
                if (cells && count > 0)
                    yd__loss_mark_cells(view, label, cells + (size_t)image * view->h * view->w);
                total += count;
            }
        }
        op->positives[level] = (double)total;
    }
}

void yd__cpu_loss(yd__device *device, const yd__loss_op *op)
{
    int images = op->heads.levels[0].n;
    if (images > 0) {
        yd__loss_job job = YD__ZERO;
        job.op = op;
        yd__loss_lay_out(&job, images);
        for (int level = 0; op->positives && level < op->heads.level_count; level++)
            yd__loss_gradient_factors(op, level, job.factors[level]);
        yd__pool_run(yd__cpu_of(device)->pool, images * job.bands, yd__loss_band_task, &job);
        yd__loss_sum_bands(&job, images);
    }
    if (op->positives)
        yd__loss_terms(&op->settings, &op->heads, op->image_sums, images, op->global_images,
                       op->positives, op->terms);
}
