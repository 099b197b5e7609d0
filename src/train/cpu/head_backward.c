/* The gradients of the anchor head's convolution, whose y is 0 outside the positive cells but for
 * the objectness. Each is the sum of two small dense ones: that of the objectness in all cells, and
 * that of the other channels in a copy of the positive cells. */
#include "infer/cpu/direct.h"
#include "train/cpu/batch_norm.h"

#include <string.h>

enum { YD__HEAD_COPIED_CELLS = 16 * YD__BLOCK_PIXELS }; /* at a time */

/* The two ops, as the workspace holds them. Its rest serves both. */
typedef struct yd__head_parts {
    yd__conv_op objectness, positives;
    size_t bytes;
} yd__head_parts;

static float *yd__head_take(yd__head_parts *parts, void *workspace, size_t floats)
{
    const size_t start = parts->bytes;
    parts->bytes += YD__ROUND_UP(floats, YD__LINE_FLOATS) * sizeof(float);
    return workspace ? (float *)(void *)((char *)workspace + start) : NULL;
}

static yd__view yd__head_dense(yd__head_parts *parts, void *workspace, yd__view view, int channels)
{
    view.c = channels;
    view.pitch = channels;
    view.data = yd__head_take(parts, workspace, yd__view_pixels(&view) * view.pitch);
    return view;
}

static yd__head_parts yd__head_parts_of(const yd__cpu *cpu, const yd__conv_op *op)
{
    const int anchors = YD__CEIL_DIV(op->y.c - op->candidates.first, op->candidates.step);
    const int copied = (int)YD__MIN(yd__view_pixels(&op->y), (size_t)YD__HEAD_COPIED_CELLS);
    const yd__view row = {NULL, 1, 1, copied, 0, 0};
    yd__head_parts parts = {*op, *op, 0};
    yd__conv_op *objectness = &parts.objectness, *positives = &parts.positives;
    objectness->conv.out_channels = anchors;
    objectness->y = yd__head_dense(&parts, op->workspace, op->y, anchors);
    objectness->packed = yd__head_take(
        &parts, op->workspace, yd__direct_packed_bytes(cpu, &objectness->conv) / sizeof(float));
    objectness->weight_gradient =
        yd__head_take(&parts, op->workspace, (size_t)anchors * (op->x.c + 1));
    positives->x = yd__head_dense(&parts, op->workspace, row, op->x.c);
    positives->y = yd__head_dense(&parts, op->workspace, row, op->y.c);
    positives->accumulate = false;
    objectness->workspace = positives->workspace = yd__head_take(&parts, op->workspace, 0);
    return parts;
}

size_t yd__head_backward_workspace(const yd__cpu *cpu, const yd__conv_op *op)
{
    return yd__head_parts_of(cpu, op).bytes;
}

static int yd__head_channel(const yd__conv_op *op, int anchor)
{
    return op->candidates.first + anchor * op->candidates.step;
}

typedef struct yd__head_copy {
    yd__hook hook;
    const yd__conv_op *op;
    yd__view to;
} yd__head_copy;

static void yd__head_copy_run(const yd__hook *hook, int shard, size_t start, int pixels,
                              yd__span anchors)
{
    const yd__head_copy *copy = (const yd__head_copy *)hook;
    (void)shard;
    for (size_t pixel = start; pixel < start + pixels; pixel++)
        for (int anchor = anchors.first; anchor < anchors.end; anchor++)
            *yd__view_at(&copy->to, pixel, anchor) =
                *yd__view_at(&copy->op->y, pixel, yd__head_channel(copy->op, anchor));
}

static void yd__head_copy_objectness(yd__cpu *cpu, const yd__conv_op *op, const yd__view *to)
{
    yd__head_copy copy = {YD__ZERO, op, *to};
    copy.hook.run = yd__head_copy_run;
    yd__hook_run_alone(cpu, &copy.hook, to);
}

/* Copies y of the next positive cells from *cell on, and lists them. False if there are no more. */
static bool yd__head_next_positives(const yd__conv_op *op, yd__head_parts *parts, size_t *cell,
                                    size_t cells[YD__HEAD_COPIED_CELLS])
{
    yd__view *y = &parts->positives.y;
    int count = 0;
    for (; *cell < yd__view_pixels(&op->y) && count < YD__HEAD_COPIED_CELLS; ++*cell) {
        if (!op->candidates.positive_cells[*cell]) continue;
        memcpy(yd__view_at(y, count, 0), yd__view_at(&op->y, *cell, 0), y->c * sizeof(float));
        for (int anchor = 0; anchor < parts->objectness.y.c; anchor++)
            *yd__view_at(y, count, yd__head_channel(op, anchor)) = 0;
        cells[count++] = *cell;
    }
    y->w = parts->positives.x.w = count;
    return count > 0;
}

/* Copies the objectness's rows of the backward panels. */
static void yd__head_pack(const yd__cpu *cpu, const yd__conv_op *op, const yd__conv_op *objectness)
{
    const int wide = cpu->kernels->panel_width;
    const float *from = (const float *)op->packed + yd__conv_panels_start(cpu, &op->conv, 0, true);
    float *to =
        (float *)objectness->packed + yd__conv_panels_start(cpu, &objectness->conv, 0, true);
    for (int first = 0; first < op->x.c; first += wide) {
        const size_t padded = YD__ROUND_UP(YD__MIN(op->x.c - first, wide), cpu->kernels->lanes);
        for (int anchor = 0; anchor < objectness->y.c; anchor++, to += padded)
            memcpy(to, from + yd__head_channel(op, anchor) * padded, padded * sizeof *to);
        from += op->y.c * padded;
    }
}

void yd__head_backward_data(yd__cpu *cpu, const yd__conv_op *op)
{
    yd__head_parts parts = yd__head_parts_of(cpu, op);
    yd__head_copy_objectness(cpu, op, &parts.objectness.y);
    yd__head_pack(cpu, op, &parts.objectness);
    yd__direct_dgrad(cpu, &parts.objectness, NULL);

    size_t cells[YD__HEAD_COPIED_CELLS];
    for (size_t cell = 0; yd__head_next_positives(op, &parts, &cell, cells);) {
        const yd__view *x = &parts.positives.x;
        yd__direct_dgrad(cpu, &parts.positives, NULL);
        for (int i = 0; i < x->w; i++)
            cpu->kernels->copy(yd__view_strip(&op->x, cells[i], 0), yd__view_strip(x, i, 0), 1,
                               x->c, true);
    }
}

static void yd__head_wgrad(yd__cpu *cpu, const yd__conv_op *part)
{
    yd__direct_wgrad(cpu, part, NULL);
    yd__cpu_add_channel_sums(cpu, &part->y, part->workspace, part->bias_gradient);
}

void yd__head_backward_weights(yd__cpu *cpu, const yd__conv_op *op)
{
    yd__head_parts parts = yd__head_parts_of(cpu, op);
    yd__conv_op *objectness = &parts.objectness;
    const size_t in = (size_t)op->x.c, anchors = (size_t)objectness->y.c;
    yd__head_copy_objectness(cpu, op, &objectness->y);
    memset(objectness->weight_gradient, 0, anchors * (in + 1) * sizeof(float));
    objectness->bias_gradient = objectness->weight_gradient + anchors * in;
    yd__head_wgrad(cpu, objectness);
    for (size_t anchor = 0; anchor < anchors; anchor++) {
        const size_t channel = (size_t)yd__head_channel(op, (int)anchor);
        for (size_t k = 0; k < in; k++)
            op->weight_gradient[channel * in + k] += objectness->weight_gradient[anchor * in + k];
        op->bias_gradient[channel] += objectness->bias_gradient[anchor];
    }

    size_t cells[YD__HEAD_COPIED_CELLS];
    for (size_t cell = 0; yd__head_next_positives(op, &parts, &cell, cells);) {
        const yd__view *x = &parts.positives.x;
        for (int i = 0; i < x->w; i++)
            memcpy(yd__view_at(x, i, 0), yd__view_at(&op->x, cells[i], 0), in * sizeof(float));
        yd__head_wgrad(cpu, &parts.positives);
    }
}
