/* The decode op of the anchor head. */
#include "infer/cpu/candidates.h"
#include "infer/heads/anchor_box.h"

/* Returns the end of the rows that it wrote. */
static float *yd__decode_anchor(const yd__decode_op *op, int image, int level, int anchor,
                                float *row)
{
    const yd__head_outputs *heads = &op->heads;
    const yd__view *view = &heads->levels[level];
    int size = yd__prediction_size(heads);
    const float bound = yd__logit_bound(op->threshold);
    for (int y = 0; y < view->h; y++)
        for (int x = 0; x < view->w; x++) {
            const float *logits =
                (const float *)view->data + yd__anchor_offset(heads, view, image, anchor, y, x);
            const float object = logits[YD__PRED_OBJECT];
            if (!(object > bound)) continue;
            float best = logits[YD__PRED_CLASSES];
            for (int i = YD__PRED_CLASSES; i < size; i++) best = YD__MAX(logits[i], best);
            if (!(yd__sigmoid(object) * yd__sigmoid(best) > op->threshold)) continue;
            yd__anchor_decode_box(logits, yd__anchor_size(heads, level, anchor),
                                  heads->strides[level], y, x, row);
            for (int i = YD__PRED_OBJECT; i < size; i++) row[i] = yd__sigmoid(logits[i]);
            row += size;
        }
    return row;
}

static void yd__decode_image(void *context, int image, int thread)
{
    (void)thread;
    const yd__decode_op *op = (const yd__decode_op *)context;
    int size = yd__prediction_size(&op->heads);
    float *first = op->rows + image * yd__image_predictions(&op->heads) * size, *end = first;
    for (int level = 0; level < op->heads.level_count; level++)
        for (int anchor = 0; anchor < op->heads.anchor_count; anchor++)
            end = yd__decode_anchor(op, image, level, anchor, end);
    op->row_counts[image] = (int32_t)((end - first) / size);
}

void yd__cpu_decode(yd__device *device, const yd__decode_op *op)
{
    yd__decode_op context = *op;
    yd__pool_run(yd__cpu_of(device)->pool, op->heads.levels[0].n, yd__decode_image, &context);
}
