#include "cli/profile.h"

#include "base/clock.h"
#include "base/text.h"
#include "train/cpu/ops.h"

#include <string.h>

/* The kinds before YD__PROFILE_POOL are also timed for each node. */
typedef enum yd__profile_kind {
    YD__PROFILE_CONV,
    YD__PROFILE_CONV_DATA,
    YD__PROFILE_CONV_WEIGHTS,
    YD__PROFILE_CONV_FUSED,
    YD__PROFILE_BN,
    YD__PROFILE_BN_BACKWARD,
    YD__PROFILE_POOL,
    YD__PROFILE_ATTENTION,
    YD__PROFILE_MOVE,
    YD__PROFILE_COPY,
    YD__PROFILE_RENDER,
    YD__PROFILE_LOSS,
    YD__PROFILE_ALL_REDUCE,
    YD__PROFILE_OPTIMIZER,
    YD__PROFILE_PACK,
    YD__PROFILE_ZERO,
    YD__PROFILE_KINDS,
    YD__PROFILE_UNTIMED
} yd__profile_kind;

enum { YD__PROFILE_NODE_KINDS = YD__PROFILE_POOL, YD__PROFILE_SLOWEST = 10 };

static const char *const yd__profile_names[YD__PROFILE_KINDS] = {"convolution",
                                                                 "convolution, data gradient",
                                                                 "convolution, weight gradient",
                                                                 "convolution, fused backward",
                                                                 "BN and activation",
                                                                 "BN and activation, backward",
                                                                 "max pool",
                                                                 "attention",
                                                                 "upsample, focus and concat",
                                                                 "upload and download",
                                                                 "rendering",
                                                                 "loss",
                                                                 "all-reduce",
                                                                 "clipping, optimiser and EMA",
                                                                 "packing weights",
                                                                 "clearing"};

typedef struct yd__profile_node {
    double seconds[YD__PROFILE_NODE_KINDS], total;
    double operations;           /* of all its passes */
    int height, width, channels; /* of its output, with a sibling's channels */
} yd__profile_node;

typedef struct yd__profile {
    yd__device device;
    yd__infer_ops ops;
    yd__train_ops train;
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
    if (kind == YD__PROFILE_UNTIMED) return;
    yd_error ignored; /* a failure sticks, and the caller's next wait reports it */
    (void)yd__device_finish(profile->timed, &ignored);
    const double seconds = yd__seconds() - started;
    profile->seconds[kind] += seconds;
    profile->calls[kind]++;
    if ((int)kind >= (int)YD__PROFILE_NODE_KINDS) return;
    profile->nodes[profile->device.node].seconds[kind] += seconds;
    profile->nodes[profile->device.node].total += seconds;
}

/* The row of the report that each op is charged to. */
enum {
    yd__profile_kind_close = YD__PROFILE_UNTIMED,
    yd__profile_kind_free = YD__PROFILE_UNTIMED,
    yd__profile_kind_free_host = YD__PROFILE_UNTIMED,
    yd__profile_kind_graph_launch = YD__PROFILE_UNTIMED,
    yd__profile_kind_graph_clear = YD__PROFILE_UNTIMED,
    yd__profile_kind_all_reduce_async = YD__PROFILE_UNTIMED,
    yd__profile_kind_all_reduce_wait = YD__PROFILE_UNTIMED,
    yd__profile_kind_conv_forward = YD__PROFILE_CONV,
    yd__profile_kind_conv_backward_data = YD__PROFILE_CONV_DATA,
    yd__profile_kind_conv_backward_weights = YD__PROFILE_CONV_WEIGHTS,
    yd__profile_kind_bn_forward = YD__PROFILE_BN,
    yd__profile_kind_bn_backward_reduce = YD__PROFILE_BN_BACKWARD,
    yd__profile_kind_bn_backward = YD__PROFILE_BN_BACKWARD,
    yd__profile_kind_attention_forward = YD__PROFILE_ATTENTION,
    yd__profile_kind_attention_backward = YD__PROFILE_ATTENTION,
    yd__profile_kind_max_pool_forward = YD__PROFILE_POOL,
    yd__profile_kind_max_pool_backward = YD__PROFILE_POOL,
    yd__profile_kind_upsample_forward = YD__PROFILE_MOVE,
    yd__profile_kind_upsample_backward = YD__PROFILE_MOVE,
    yd__profile_kind_pad_forward = YD__PROFILE_MOVE,
    yd__profile_kind_pad_backward = YD__PROFILE_MOVE,
    yd__profile_kind_add = YD__PROFILE_MOVE,
    yd__profile_kind_focus_forward = YD__PROFILE_MOVE,
    yd__profile_kind_focus_backward = YD__PROFILE_MOVE,
    yd__profile_kind_upload = YD__PROFILE_COPY,
    yd__profile_kind_prefetch = YD__PROFILE_COPY,
    yd__profile_kind_download = YD__PROFILE_COPY,
    yd__profile_kind_render = YD__PROFILE_RENDER,
    yd__profile_kind_loss_count = YD__PROFILE_LOSS,
    yd__profile_kind_loss = YD__PROFILE_LOSS,
    yd__profile_kind_tal_assign = YD__PROFILE_LOSS,
    yd__profile_kind_tal_loss = YD__PROFILE_LOSS,
    yd__profile_kind_decode = YD__PROFILE_LOSS,
    yd__profile_kind_anchor_free_decode = YD__PROFILE_LOSS,
    yd__profile_kind_all_reduce = YD__PROFILE_ALL_REDUCE,
    yd__profile_kind_clip = YD__PROFILE_OPTIMIZER,
    yd__profile_kind_update = YD__PROFILE_OPTIMIZER,
    yd__profile_kind_muon = YD__PROFILE_OPTIMIZER,
    yd__profile_kind_ema = YD__PROFILE_OPTIMIZER,
    yd__profile_kind_commit_or_roll_back = YD__PROFILE_OPTIMIZER,
    yd__profile_kind_scale = YD__PROFILE_OPTIMIZER,
    yd__profile_kind_pack = YD__PROFILE_PACK,
    yd__profile_kind_bn_fold = YD__PROFILE_PACK,
    yd__profile_kind_zero = YD__PROFILE_ZERO,
    yd__profile_kind_zero_view = YD__PROFILE_ZERO
};

/* Each defines yd__profile_<name>, which passes the call on to the timed device's table. */
#define YD__PROFILE_OP(name, parameters, arguments)                                                \
    static void yd__profile_##name parameters                                                      \
    {                                                                                              \
        yd__profile *profile = yd__profile_of(device);                                             \
        const double started = yd__seconds();                                                      \
        device = profile->timed;                                                                   \
        device->YD__PROFILE_TABLE->name arguments;                                                 \
        yd__profile_charge(profile, (yd__profile_kind)yd__profile_kind_##name, started);           \
    }
#define YD__PROFILE_QUERY(type, name, parameters, arguments)                                       \
    static type yd__profile_##name parameters                                                      \
    {                                                                                              \
        device = yd__profile_of(device)->timed;                                                    \
        return device->YD__PROFILE_TABLE->name arguments;                                          \
    }
#define YD__PROFILE_OP_ENTRY(name, ...) yd__profile_##name,
#define YD__PROFILE_QUERY_ENTRY(type, name, ...) yd__profile_##name,

#define YD__PROFILE_TABLE ops
YD__INFER_OPS(YD__PROFILE_OP, YD__PROFILE_QUERY)
#undef YD__PROFILE_TABLE
#define YD__PROFILE_TABLE train
YD__TRAIN_OPS(YD__PROFILE_OP, YD__PROFILE_QUERY)

static void yd__profile_count(yd__device *device, yd__profile_kind kind, const yd__conv_op *op)
{
    yd__profile *profile = yd__profile_of(device);
    yd__profile_node *node = &profile->nodes[device->node];
    const yd__conv *conv = &op->conv;
    const double operations = 2.0 * (double)yd__view_pixels(&op->y) * conv->kernel * conv->kernel *
                              conv->in_channels * conv->out_channels / conv->groups;
    node->height = op->y.h;
    node->width = op->y.w;
    node->channels = op->y.c;
    node->operations += operations;
    profile->operations[kind] += operations;
}

#define YD__PROFILE_COUNTED(name)                                                                  \
    static void yd__profile_counted_##name(yd__device *device, const yd__conv_op *op)              \
    {                                                                                              \
        yd__profile_count(device, (yd__profile_kind)yd__profile_kind_##name, op);                  \
        yd__profile_##name(device, op);                                                            \
    }
YD__PROFILE_COUNTED(conv_forward)
YD__PROFILE_COUNTED(conv_backward_data)
YD__PROFILE_COUNTED(conv_backward_weights)

static bool yd__profile_timed_conv_bn_backward(yd__device *device, const yd__conv_bn_op *op)
{
    const double started = yd__seconds();
    if (!yd__profile_conv_bn_backward(device, op)) return false;
    yd__profile_charge(yd__profile_of(device), YD__PROFILE_CONV_FUSED, started);
    yd__profile_count(device, YD__PROFILE_CONV_FUSED, &op->wgrad);
    if (op->dgrad.x.data) yd__profile_count(device, YD__PROFILE_CONV_FUSED, &op->dgrad);
    return true;
}

yd__device *yd__profile_new(yd__device *timed, const yd__model *model, yd__arena *arena)
{
    const yd__infer_ops ops = {YD__INFER_OPS(YD__PROFILE_OP_ENTRY, YD__PROFILE_QUERY_ENTRY)};
    const yd__train_ops train = {YD__TRAIN_OPS(YD__PROFILE_OP_ENTRY, YD__PROFILE_QUERY_ENTRY)};
    yd__profile *profile = YD__ARENA_NEW(arena, yd__profile, 1);
    yd__profile_node *nodes = YD__ARENA_NEW(arena, yd__profile_node, model->node_count);
    if (!profile || !nodes) return NULL;
    profile->timed = timed;
    profile->model = model;
    profile->nodes = nodes;
    profile->ops = ops;
    profile->ops.conv_forward = yd__profile_counted_conv_forward;
    profile->train = train;
    profile->train.conv_backward_data = yd__profile_counted_conv_backward_data;
    profile->train.conv_backward_weights = yd__profile_counted_conv_backward_weights;
    profile->train.conv_bn_backward = yd__profile_timed_conv_bn_backward;
    /* An op inside a graph, or beside another, could not be timed alone. */
    profile->train.graph_launch = yd__cpu_graph_launch;
    profile->train.all_reduce_async = yd__profile_all_reduce;
    profile->device = *timed;
    profile->device.ops = &profile->ops;
    profile->device.train = &profile->train;
    return &profile->device;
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
    yd__log_lines(log, "\n%-30s %6s %9s %7s%s", "Op", "Calls", "ms", "Share",
                  yd__profile_rate_heading(peak));
    for (int kind = 0; kind < YD__PROFILE_KINDS; kind++) {
        if (kind == YD__PROFILE_CONV_FUSED && profile->calls[kind] == 0) continue;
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
    yd__log_lines(log, "\n%5s  %-30s %9s %9s %9s %9s %9s%s", "Layer", "Slowest convolutions",
                  "Forward", "Data",
                  profile->calls[YD__PROFILE_CONV_FUSED] > 0 ? "Fused" : "Weights", "BN", "All ms",
                  yd__profile_rate_heading(peak));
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
                   node->conv.kernel, node->conv.stride, node->conv.in_channels, times->channels,
                   times->width, times->height);
        const yd__profile_rate rate = yd__profile_rate_of(times->operations, times->total, peak);
        YD__INFO(log, "%5d  %-30s %9.3f %9.3f %9.3f %9.3f %9.3f%s", node->layer, shape,
                 to_ms * seconds[YD__PROFILE_CONV], to_ms * seconds[YD__PROFILE_CONV_DATA],
                 to_ms * (seconds[YD__PROFILE_CONV_WEIGHTS] + seconds[YD__PROFILE_CONV_FUSED]),
                 to_ms * (seconds[YD__PROFILE_BN] + seconds[YD__PROFILE_BN_BACKWARD]),
                 to_ms * times->total, rate.text);
    }
}

void yd__profile_report(yd__device *device, int steps, double peak, const yd__log *log)
{
    if (peak > 0)
        YD__INFO(log,
                 "These threads peak at %.0f GFLOP/s. Rates count all the products of a direct "
                 "convolution, also those that are saved",
                 peak / 1e9);
    yd__profile_report_kinds(yd__profile_of(device), steps, peak, log);
    yd__profile_report_nodes(yd__profile_of(device), steps, peak, log);
}
