#include "support/devices.h"

#include "base/memory.h"
#include "train/cpu/ops.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { MAX_BLOCKS = 256, MAX_GRAPHS = 64 };

typedef struct queued_op queued_op;
struct queued_op {
    void (*run)(const queued_op *op);
    void *to, *other;
    const void *from, *more, *state;
    size_t count;
    double number;
    union {
        yd__view view;
        yd__pack_op pack;
        yd__conv_op conv;
        struct {
            yd__conv_bn_op op;
            yd__bn_ranges ranges;
        } layer;
        yd__bn_fold_op fold;
        yd__bn_op bn;
        yd__attention_op attention;
        yd__move_op move;
        yd__loss_op loss;
        yd__decode_op decode;
        yd__update_op update;
        yd__muon_op muon;
    } as;
};

int test_deferred_full_waits;
static yd__device *cpu;
static yd__buffer queue;
static uint64_t queued, done;
static struct {
    void *start;
    size_t bytes;
} blocks[MAX_BLOCKS];
static struct {
    uint64_t key;
    yd__buffer ops;
} graphs[MAX_GRAPHS];
static int graph_count;
static bool is_capturing;

static queued_op *push(void (*run)(const queued_op *op), void *to, const void *from, size_t count)
{
    queued_op *op = (queued_op *)yd__buffer_extend(&queue, sizeof *op);
    CHECK(op);
    op->run = run, op->to = to, op->from = from, op->count = count;
    queued++;
    return op;
}

static void protect(int access)
{
    for (int i = 0; i < MAX_BLOCKS; i++)
        if (blocks[i].start) CHECK_EQ(mprotect(blocks[i].start, blocks[i].bytes, access), 0);
}

/* An event is one more than the ops before it. Nothing past it runs. */
static yd_status run_until(uint64_t event, yd_error *err)
{
    const queued_op *ops = (const queued_op *)queue.data;
    uint64_t first = queued - queue.size / sizeof *ops;
    CHECK(!is_capturing);
    protect(PROT_READ | PROT_WRITE);
    for (; done + 1 < event; done++) ops[done - first].run(&ops[done - first]);
    protect(PROT_NONE);
    if (done == queued) queue.size = 0;
    return yd__device_finish(cpu, err);
}

static yd_status deferred_event_wait(yd__device *device, uint64_t event, yd_error *err)
{
    (void)device;
    test_deferred_full_waits += done < queued && event > queued;
    return run_until(event, err);
}

static uint64_t deferred_event_record(yd__device *device)
{
    (void)device;
    CHECK(!is_capturing);
    return queued + 1;
}

static bool deferred_event_query(yd__device *device, uint64_t event)
{
    (void)device;
    return done + 1 >= event;
}

static void *deferred_alloc(yd__device *device, size_t bytes)
{
    int slot = 0;
    (void)device;
    while (blocks[slot].start) CHECK_LT(++slot, MAX_BLOCKS);
    void *start = mmap(NULL, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK_NE(start, MAP_FAILED);
    blocks[slot].start = memset(start, 0xFF, bytes);
    blocks[slot].bytes = bytes + 1;
    protect(PROT_NONE);
    return start;
}

static void deferred_free(yd__device *device, void *memory)
{
    (void)device;
    CHECK_OK(run_until(queued + 1, &test_error));
    for (int i = 0; memory && i < MAX_BLOCKS; i++) {
        if (blocks[i].start != memory) continue;
        CHECK_EQ(munmap(memory, blocks[i].bytes), 0);
        blocks[i].start = NULL;
    }
}

static void deferred_free_host(yd__device *device, void *memory)
{
    (void)device;
    CHECK_OK(run_until(queued + 1, &test_error));
    cpu->ops->free_host(cpu, memory);
}

static void deferred_graph_launch(yd__device *device, uint64_t key, void (*work)(void *context),
                                  void *context)
{
    (void)device;
    for (int i = 0; i < graph_count; i++) {
        if (graphs[i].key != key) continue;
        yd__buffer_append(&queue, graphs[i].ops.data, graphs[i].ops.size);
        queued += graphs[i].ops.size / sizeof(queued_op);
        return;
    }
    const size_t start = queue.size;
    is_capturing = true;
    work(context);
    is_capturing = false;
    CHECK_LT(graph_count, MAX_GRAPHS);
    graphs[graph_count].key = key;
    yd__buffer_append(&graphs[graph_count++].ops, queue.data + start, queue.size - start);
}

static void deferred_graph_clear(yd__device *device)
{
    (void)device;
    while (graph_count > 0) yd__buffer_free(&graphs[--graph_count].ops);
}

static void deferred_close(yd__device *device)
{
    deferred_graph_clear(device);
    for (int i = 0; i < MAX_BLOCKS; i++) CHECK(!blocks[i].start);
    yd__buffer_free(&queue);
    cpu->ops->close(cpu);
}

/* Defines `name`, which takes the parameters and runs `save`, and its other half, which later calls
 * the CPU with the remaining arguments. */
#define UNWRAP(...) __VA_ARGS__
#define DEFER(name, parameters, save, ...)                                                         \
    static void run_##name(const queued_op *op)                                                    \
    {                                                                                              \
        yd__cpu_##name(cpu, __VA_ARGS__);                                                          \
    }                                                                                              \
    static void deferred_##name(yd__device *device, UNWRAP parameters)                             \
    {                                                                                              \
        void (*run)(const queued_op *) = run_##name;                                               \
        (void)device;                                                                              \
        save;                                                                                      \
    }
#define DEFER_OP(name, type, member)                                                               \
    DEFER(name, (const type *given), push(run, NULL, NULL, 0)->as.member = *given, &op->as.member)

/* clang-format off */
DEFER(upload, (void *to, const void *from, size_t bytes), push(run, to, from, bytes),
      op->to, op->from, op->count)
DEFER(prefetch, (void *to, const void *from, size_t bytes, uint64_t after),
      CHECK_LE(after, queued + 1); push(run, to, from, bytes), op->to, op->from, op->count, 0)
DEFER(download, (void *to, const void *from, size_t bytes), push(run, to, from, bytes),
      op->to, op->from, op->count)
DEFER(zero, (void *to, size_t bytes), push(run, to, NULL, bytes), op->to, op->count)
DEFER(render, (const struct yd__recipe *recipes, const uint8_t *pixels, const yd__view *images, int quad_side),
      queued_op *op = push(run, NULL, recipes, quad_side); op->more = pixels; op->as.view = *images,
      op->from, op->more, &op->as.view, (int)op->count)
DEFER(pack, (const yd__pack_op *ops, int count),
      for (int i = 0; i < count; i++) push(run, NULL, NULL, 0)->as.pack = ops[i], &op->as.pack, 1)
DEFER(clip, (const float *gradients, size_t count, yd__step_state *state),
      push(run, state, gradients, count), op->from, op->count, op->to)
DEFER(ema, (float *average, const float *values, size_t count, const yd__step_scalars *scalars,
            const yd__step_state *state),
      queued_op *op = push(run, average, values, count); op->more = scalars; op->state = state,
      op->to, op->from, op->count, op->more, op->state)
DEFER(commit_or_roll_back, (float *values, float *backup, size_t count, const float *commit),
      push(run, values, commit, count)->other = backup, op->to, op->other, op->count, op->from)
DEFER(scale, (float *values, size_t count, float factor),
      push(run, values, NULL, count)->number = factor, op->to, op->count, (float)op->number)
DEFER_OP(conv_forward, yd__conv_op, conv)
DEFER_OP(conv_backward_weights, yd__conv_op, conv)
DEFER_OP(bn_fold, yd__bn_fold_op, fold)
DEFER_OP(bn_forward, yd__bn_op, bn)
DEFER_OP(bn_backward_reduce, yd__bn_op, bn)
DEFER_OP(bn_backward, yd__bn_op, bn)
DEFER_OP(attention_forward, yd__attention_op, attention)
DEFER_OP(attention_backward, yd__attention_op, attention)
DEFER_OP(max_pool_forward, yd__move_op, move)
DEFER_OP(max_pool_backward, yd__move_op, move)
DEFER_OP(upsample_forward, yd__move_op, move)
DEFER_OP(upsample_backward, yd__move_op, move)
DEFER_OP(pad_forward, yd__move_op, move)
DEFER_OP(pad_backward, yd__move_op, move)
DEFER_OP(add, yd__move_op, move)
DEFER_OP(focus_forward, yd__move_op, move)
DEFER_OP(focus_backward, yd__move_op, move)
DEFER_OP(zero_view, yd__view, view)
DEFER_OP(loss_count, yd__loss_op, loss)
DEFER_OP(loss, yd__loss_op, loss)
DEFER_OP(tal_assign, yd__loss_op, loss)
DEFER_OP(tal_loss, yd__loss_op, loss)
DEFER_OP(decode, yd__decode_op, decode)
DEFER_OP(anchor_free_decode, yd__decode_op, decode)
DEFER_OP(update, yd__update_op, update)
DEFER_OP(muon, yd__muon_op, muon)
/* clang-format on */

/* Without BN, this runs only the data gradient. */
static void run_layer(const queued_op *queued_layer)
{
    yd__conv_bn_op op = queued_layer->as.layer.op;
    if (op.dgrad.bn_ranges) op.dgrad.bn_ranges = &queued_layer->as.layer.ranges;
    if (op.bn.z.data)
        CHECK(yd__cpu_conv_bn_backward(cpu, &op));
    else
        yd__cpu_conv_backward_data(cpu, &op.dgrad);
}

static void push_layer(const yd__conv_bn_op *given)
{
    queued_op *op = push(run_layer, NULL, NULL, 0);
    op->as.layer.op = *given;
    if (given->dgrad.bn_ranges) op->as.layer.ranges = *given->dgrad.bn_ranges;
}

static void deferred_conv_backward_data(yd__device *device, const yd__conv_op *given)
{
    (void)device;
    push_layer(&(yd__conv_bn_op){.dgrad = *given});
}

static bool deferred_conv_bn_backward(yd__device *device, const yd__conv_bn_op *given)
{
    (void)device;
    if (!given->bn.z.data || given->bn.z.n == 0) return false;
    push_layer(given);
    return true;
}

/* These queue nothing, or have nothing to do for one rank. */
#define deferred_alloc_host yd__cpu_alloc_host
#define deferred_free_bytes yd__cpu_free_bytes
#define deferred_packed_bytes yd__cpu_packed_bytes
#define deferred_attention_workspace yd__cpu_attention_workspace
#define deferred_conv_workspace yd__cpu_conv_workspace
#define deferred_conv_backward_workspace yd__cpu_conv_backward_workspace
#define deferred_bn_accumulator_bytes yd__cpu_bn_accumulator_bytes
#define deferred_loss_workspace yd__cpu_loss_workspace
#define deferred_tal_workspace yd__cpu_tal_workspace
#define deferred_all_reduce yd__cpu_all_reduce
#define deferred_all_reduce_async yd__cpu_all_reduce_async
#define deferred_all_reduce_wait yd__cpu_all_reduce_wait

#define OP_ENTRY(name, ...) deferred_##name,
#define QUERY_ENTRY(type, name, ...) deferred_##name,

yd__device *test_deferred_device(void)
{
    static const yd__infer_ops ops = {YD__INFER_OPS(OP_ENTRY, QUERY_ENTRY)};
    static const yd__train_ops train = {YD__TRAIN_OPS(OP_ENTRY, QUERY_ENTRY)};
    static yd__cpu front; /* the ops that only measure read the CPU's state through it */
    cpu = test_cpu(NULL, 2);
    front = *yd__cpu_of(cpu);
    front.device.ops = &ops;
    front.device.train = &train;
    return &front.device;
}
