#include "cli/profile.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"

#include <string.h>

/* The first kinds are also kept for each node. */
typedef enum yd__profile_kind {
    YD__PROFILE_CONV,
    YD__PROFILE_CONV_DATA,
    YD__PROFILE_CONV_WEIGHTS,
    YD__PROFILE_BN,
    YD__PROFILE_BN_BACKWARD,
    YD__PROFILE_POOL,
    YD__PROFILE_MOVE,
    YD__PROFILE_COPY,
    YD__PROFILE_RENDER,
    YD__PROFILE_LOSS,
    YD__PROFILE_SUM,
    YD__PROFILE_OPTIMIZER,
    YD__PROFILE_PACK,
    YD__PROFILE_ZERO,
    YD__PROFILE_KINDS
} yd__profile_kind;

enum { YD__PROFILE_NODE_KINDS = YD__PROFILE_POOL, YD__PROFILE_SLOWEST = 10 };

static const char *const yd__profile_names[YD__PROFILE_KINDS] = {"convolution",
                                                                 "convolution, data gradient",
                                                                 "convolution, weight gradient",
                                                                 "BN and activation",
                                                                 "BN and activation, backward",
                                                                 "max pool",
                                                                 "upsample, focus and concat",
                                                                 "upload and download",
                                                                 "rendering",
                                                                 "loss",
                                                                 "sums over ranks",
                                                                 "clipping, optimiser and EMA",
                                                                 "packing weights",
                                                                 "clearing"};

typedef struct yd__profile_node {
    double seconds[YD__PROFILE_NODE_KINDS], total;
    double operations; /* of all its passes */
    int height, width; /* of its output */
} yd__profile_node;

typedef struct yd__profile {
    yd__device device;
    yd__device *timed;
    const yd__model *model;
    double seconds[YD__PROFILE_KINDS];
    double operations[YD__PROFILE_KINDS]; /* of convolutions, by their definition */
    int64_t calls[YD__PROFILE_KINDS];
    yd__profile_node *nodes;
} yd__profile;

static yd__profile *yd__profile_of(yd__device *device)
{
    return (yd__profile *)device;
}

static void yd__profile_charge(yd__profile *profile, yd__profile_kind kind, double started)
{
    yd_error ignored; /* a failure sticks, and the caller's next wait reports it */
    (void)yd__device_finish(profile->timed, &ignored);
    const double seconds = yd__seconds() - started;
    profile->seconds[kind] += seconds;
    profile->calls[kind]++;
    if ((int)kind >= (int)YD__PROFILE_NODE_KINDS) return;
    profile->nodes[profile->device.node].seconds[kind] += seconds;
    profile->nodes[profile->device.node].total += seconds;
}

/* Each defines yd__profile_<name>, whose parameters and arguments come in brackets. */
#define YD__PROFILE_LIST(...) __VA_ARGS__
#define YD__PROFILE_ASK(type, name, parameters, arguments)                                         \
    static type yd__profile_##name(yd__device *device, YD__PROFILE_LIST parameters)                \
    {                                                                                              \
        yd__device *timed = yd__profile_of(device)->timed;                                         \
        return timed->ops->name(timed, YD__PROFILE_LIST arguments);                                \
    }
#define YD__PROFILE_TIME(kind, name, parameters, arguments)                                        \
    static void yd__profile_##name(yd__device *device, YD__PROFILE_LIST parameters)                \
    {                                                                                              \
        yd__profile *profile = yd__profile_of(device);                                             \
        const double started = yd__seconds();                                                      \
        profile->timed->ops->name(profile->timed, YD__PROFILE_LIST arguments);                     \
        yd__profile_charge(profile, YD__PROFILE_##kind, started);                                  \
    }

/* clang-format off */
YD__PROFILE_ASK(void *, alloc, (size_t bytes), (bytes))
YD__PROFILE_ASK(void *, alloc_host, (size_t bytes), (bytes))
YD__PROFILE_ASK(bool, reached, (uint64_t mark), (mark))
YD__PROFILE_ASK(yd_status, wait, (uint64_t mark, yd_error *err), (mark, err))
YD__PROFILE_ASK(size_t, packed_bytes, (const yd__conv *conv), (conv))
YD__PROFILE_ASK(size_t, conv_workspace, (const yd__conv_op *op, bool backward), (op, backward))
YD__PROFILE_ASK(size_t, loss_workspace, (const yd__heads *heads), (heads))
YD__PROFILE_TIME(COPY, upload, (void *to, const void *from, size_t bytes), (to, from, bytes))
YD__PROFILE_TIME(COPY, upload_ahead, (void *to, const void *from, size_t bytes, uint64_t after),
                 (to, from, bytes, after))
YD__PROFILE_TIME(COPY, download, (void *to, const void *from, size_t bytes), (to, from, bytes))
YD__PROFILE_TIME(ZERO, zero, (void *memory, size_t bytes), (memory, bytes))
YD__PROFILE_TIME(ZERO, zero_view, (const yd__view *view), (view))
YD__PROFILE_TIME(SUM, all_reduce, (void *data, size_t count, yd__sum_type type),
                 (data, count, type))
YD__PROFILE_TIME(RENDER, render,
                 (const struct yd__recipe *recipes, const uint8_t *pixels, const yd__view *images, int panes),
                 (recipes, pixels, images, panes))
YD__PROFILE_TIME(PACK, pack, (const yd__conv *conv, const float *weights, bool backward, void *to),
                 (conv, weights, backward, to))
YD__PROFILE_TIME(PACK, bn_fold, (const yd__bn_op *op, float *folded), (op, folded))
YD__PROFILE_TIME(BN, bn_forward, (const yd__bn_op *op), (op))
YD__PROFILE_TIME(BN_BACKWARD, bn_backward_sums, (const yd__bn_op *op), (op))
YD__PROFILE_TIME(BN_BACKWARD, bn_backward, (const yd__bn_op *op), (op))
YD__PROFILE_TIME(POOL, max_pool_forward, (const yd__move_op *op), (op))
YD__PROFILE_TIME(POOL, max_pool_backward, (const yd__move_op *op), (op))
YD__PROFILE_TIME(MOVE, upsample_forward, (const yd__move_op *op), (op))
YD__PROFILE_TIME(MOVE, upsample_backward, (const yd__move_op *op), (op))
YD__PROFILE_TIME(MOVE, focus_forward, (const yd__move_op *op), (op))
YD__PROFILE_TIME(MOVE, focus_backward, (const yd__move_op *op), (op))
YD__PROFILE_TIME(LOSS, loss_count, (const yd__loss_op *op), (op))
YD__PROFILE_TIME(LOSS, loss, (const yd__loss_op *op), (op))
YD__PROFILE_TIME(LOSS, decode, (const yd__decode_op *op), (op))
YD__PROFILE_TIME(OPTIMIZER, clip, (const float *gradients, size_t count, yd__step_state *state),
                 (gradients, count, state))
YD__PROFILE_TIME(OPTIMIZER, update, (const yd__update_op *op), (op))
YD__PROFILE_TIME(OPTIMIZER, ema,
                 (float *average, const float *values, size_t count, const yd__step_scalars *step,
                  const yd__step_state *state),
                 (average, values, count, step, state))
YD__PROFILE_TIME(OPTIMIZER, settle,
                 (float *values, float *kept, size_t count, const float *verdict),
                 (values, kept, count, verdict))
YD__PROFILE_TIME(OPTIMIZER, scale, (float *values, size_t count, float factor),
                 (values, count, factor))
/* clang-format on */

static void yd__profile_close(yd__device *device)
{
    yd__free(yd__profile_of(device)->nodes);
    yd__free(device);
}

static void yd__profile_free(yd__device *device, void *memory)
{
    yd__device *timed = yd__profile_of(device)->timed;
    timed->ops->free(timed, memory);
}

static void yd__profile_free_host(yd__device *device, void *memory)
{
    yd__device *timed = yd__profile_of(device)->timed;
    timed->ops->free_host(timed, memory);
}

static size_t yd__profile_free_bytes(yd__device *device)
{
    yd__device *timed = yd__profile_of(device)->timed;
    return timed->ops->free_bytes(timed);
}

static uint64_t yd__profile_mark(yd__device *device)
{
    yd__device *timed = yd__profile_of(device)->timed;
    return timed->ops->mark(timed);
}

static void yd__profile_replay(yd__device *device, uint64_t key, void (*work)(void *context),
                               void *context)
{
    (void)device;
    (void)key;
    work(context);
}

static void yd__profile_do_nothing(yd__device *device)
{
    (void)device;
}

static void yd__profile_conv(yd__device *device, yd__profile_kind kind, const yd__conv_op *op,
                             void (*pass)(yd__device *device, const yd__conv_op *op))
{
    yd__profile *profile = yd__profile_of(device);
    yd__profile_node *node = &profile->nodes[device->node];
    const yd__conv *conv = &op->conv;
    const double operations = 2.0 * (double)yd__view_pixels(&op->y) * conv->kernel * conv->kernel *
                              conv->in_channels * conv->out_channels / conv->groups;
    node->height = op->y.h;
    node->width = op->y.w;
    node->operations += operations;
    profile->operations[kind] += operations;
    const double started = yd__seconds();
    pass(profile->timed, op);
    yd__profile_charge(profile, kind, started);
}

#define YD__PROFILE_PASS(kind, name)                                                               \
    static void yd__profile_##name(yd__device *device, const yd__conv_op *op)                      \
    {                                                                                              \
        yd__profile_conv(device, YD__PROFILE_##kind, op,                                           \
                         yd__profile_of(device)->timed->ops->name);                                \
    }
YD__PROFILE_PASS(CONV, conv_forward)
YD__PROFILE_PASS(CONV_DATA, conv_backward_data)
YD__PROFILE_PASS(CONV_WEIGHTS, conv_backward_weights)

static const yd__backend yd__profile_backend = {
    yd__profile_close,
    yd__profile_alloc,
    yd__profile_free,
    yd__profile_alloc_host,
    yd__profile_free_host,
    yd__profile_free_bytes,
    yd__profile_upload,
    yd__profile_upload_ahead,
    yd__profile_download,
    yd__profile_zero,
    yd__profile_mark,
    yd__profile_reached,
    yd__profile_wait,
    yd__profile_replay,
    yd__profile_do_nothing,
    yd__profile_all_reduce,
    yd__profile_all_reduce,
    yd__profile_do_nothing,
    yd__profile_render,
    yd__profile_packed_bytes,
    yd__profile_pack,
    yd__profile_conv_workspace,
    yd__profile_conv_forward,
    yd__profile_conv_backward_data,
    yd__profile_conv_backward_weights,
    yd__profile_bn_fold,
    yd__profile_bn_forward,
    yd__profile_bn_backward_sums,
    yd__profile_bn_backward,
    yd__profile_max_pool_forward,
    yd__profile_max_pool_backward,
    yd__profile_upsample_forward,
    yd__profile_upsample_backward,
    yd__profile_focus_forward,
    yd__profile_focus_backward,
    yd__profile_zero_view,
    yd__profile_loss_workspace,
    yd__profile_loss_count,
    yd__profile_loss,
    yd__profile_decode,
    yd__profile_clip,
    yd__profile_update,
    yd__profile_ema,
    yd__profile_settle,
    yd__profile_scale,
};

yd_status yd__profile_open(yd__device *timed, const yd__model *model, yd__device **profile,
                           yd_error *err)
{
    yd__profile *made = YD__NEW(yd__profile, 1);
    if (made) made->nodes = YD__NEW(yd__profile_node, model->node_count);
    if (!made || !made->nodes) {
        yd__free(made);
        return YD__FAIL_MEMORY(err);
    }
    made->device = *timed;
    made->device.ops = &yd__profile_backend;
    made->timed = timed;
    made->model = model;
    *profile = &made->device;
    return YD_OK;
}

void yd__profile_reset(yd__device *device)
{
    yd__profile *profile = yd__profile_of(device);
    memset(profile->seconds, 0, sizeof profile->seconds);
    memset(profile->operations, 0, sizeof profile->operations);
    memset(profile->calls, 0, sizeof profile->calls);
    memset(profile->nodes, 0, profile->model->node_count * sizeof *profile->nodes);
}

typedef struct yd__profile_rate {
    char text[32];
} yd__profile_rate;

static yd__profile_rate yd__profile_rate_of(double operations, double seconds, double peak)
{
    yd__profile_rate rate = YD__ZERO;
    if (operations > 0)
        yd__format(rate.text, sizeof rate.text, peak > 0 ? " %8.0f %7.0f%%" : " %8.0f",
                   operations / seconds / 1e9, peak > 0 ? 100 * operations / seconds / peak : 0);
    return rate;
}

static const char *yd__profile_rate_heading(double peak)
{
    return peak > 0 ? "  GFLOP/s  Of peak" : "  GFLOP/s";
}

static void yd__profile_report_kinds(const yd__profile *profile, int steps, double peak,
                                     const yd__log *log)
{
    double total = 0, operations = 0;
    for (int kind = 0; kind < YD__PROFILE_KINDS; kind++) {
        total += profile->seconds[kind];
        operations += profile->operations[kind];
    }
    yd__say_lines(log, "\n%-30s %6s %9s %7s%s", "Op", "Calls", "ms", "Share",
                  yd__profile_rate_heading(peak));
    for (int kind = 0; kind < YD__PROFILE_KINDS; kind++) {
        const double seconds = profile->seconds[kind];
        const yd__profile_rate rate = yd__profile_rate_of(profile->operations[kind], seconds, peak);
        YD__INFO(log, "%-30s %6lld %9.3f %6.1f%%%s", yd__profile_names[kind],
                 (long long)(profile->calls[kind] / steps), 1e3 * seconds / steps,
                 100 * seconds / total, rate.text);
    }
    const yd__profile_rate rate = yd__profile_rate_of(operations, total, peak);
    YD__INFO(log, "%-30s %6s %9.3f %7s%s", "all", "", 1e3 * total / steps, "", rate.text);
}

/* Ties go by position, so that no two nodes are equal. */
static bool yd__profile_is_slower(const yd__profile_node *a, const yd__profile_node *b)
{
    return a->total > b->total || (a->total == b->total && a < b);
}

static void yd__profile_report_nodes(const yd__profile *profile, int steps, double peak,
                                     const yd__log *log)
{
    const yd__profile_node *end = profile->nodes + profile->model->node_count, *previous = NULL;
    const double to_ms = 1e3 / steps;
    yd__say_lines(log, "\n%5s  %-30s %9s %9s %9s %9s %9s%s", "Layer", "Slowest convolutions",
                  "Forward", "Data", "Weights", "BN", "All ms", yd__profile_rate_heading(peak));
    for (int row = 0; row < YD__PROFILE_SLOWEST; row++) {
        const yd__profile_node *times = NULL;
        for (const yd__profile_node *node = profile->nodes; node < end; node++)
            if (node->height > 0 && (!previous || yd__profile_is_slower(previous, node)) &&
                (!times || yd__profile_is_slower(node, times)))
                times = node;
        if (!times) return;
        previous = times;

        const yd__node *node = &profile->model->nodes[times - profile->nodes];
        const double *seconds = times->seconds;
        char shape[96];
        yd__format(shape, sizeof shape, "%dx%d/%d, %d to %d, at %dx%d", node->conv.kernel,
                   node->conv.kernel, node->conv.stride, node->conv.in_channels,
                   node->conv.out_channels, times->width, times->height);
        const yd__profile_rate rate = yd__profile_rate_of(times->operations, times->total, peak);
        YD__INFO(log, "%5d  %-30s %9.3f %9.3f %9.3f %9.3f %9.3f%s", node->layer, shape,
                 to_ms * seconds[YD__PROFILE_CONV], to_ms * seconds[YD__PROFILE_CONV_DATA],
                 to_ms * seconds[YD__PROFILE_CONV_WEIGHTS],
                 to_ms * (seconds[YD__PROFILE_BN] + seconds[YD__PROFILE_BN_BACKWARD]),
                 to_ms * times->total, rate.text);
    }
}

void yd__profile_report(yd__device *device, int steps, double peak, const yd__log *log)
{
    if (peak > 0)
        YD__INFO(log,
                 "These threads peak at %.0f GFLOP/s. Rates count the products that Winograd's "
                 "method saves",
                 peak / 1e9);
    yd__profile_report_kinds(yd__profile_of(device), steps, peak, log);
    yd__profile_report_nodes(yd__profile_of(device), steps, peak, log);
}
