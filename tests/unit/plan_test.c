/* Graphs of every kind of node, wired at random, since the planner's faults lie in the wirings that
 * no stock model has. */
#include "support/models.h"
#include "support/rig.h"

#include "infer/model/trace.h"
#include "train/plan.h"

enum { GRAPHS = 40, CONVS = 7, CHANNELS = 8, MOST_TENSORS = 4 * CONVS };

/* It supplies the modules, which wire() then connects anew. */
static const char yaml[] = "nc: 1\ndepth_multiple: 1\nwidth_multiple: 1\nanchors: [[10, 13]]\n"
                           "backbone:\n"
                           "- [-1, 1, Conv, [8, 8, 8, 0]]\n"
                           "- [-1, 1, Conv, [8, 3]]\n- [-1, 1, Conv, [8, 1]]\n"
                           "- [-1, 1, Conv, [8, 1]]\n- [-1, 1, Conv, [8, 3]]\n"
                           "- [-1, 1, Conv, [8, 1]]\n- [-1, 1, Conv, [8, 1]]\n"
                           "head:\n- [[-1], 1, Detect, [nc, anchors]]\n";

typedef struct wiring {
    yd__tracer tracer;
    yd__random random;
    int tensors[MOST_TENSORS], count; /* that later nodes may read; each has CHANNELS */
} wiring;

static int below(yd__random *random, int limit)
{
    return (int)(yd__random_bits(random) % (unsigned)limit);
}

/* The later ones are likelier, so that most of a graph is used. */
static int pick(wiring *w)
{
    const int first = below(&w->random, w->count), second = below(&w->random, w->count);
    return w->tensors[YD__MAX(first, second)];
}

static int join_and_slice(wiring *w)
{
    const int count = 2 + below(&w->random, 2);
    int parts[3];
    for (int i = 0; i < count; i++) parts[i] = pick(w);
    const int joined = yd__trace_node(&w->tracer, YD__NODE_CONCAT, parts, count);
    return yd__trace_slice(&w->tracer, joined, below(&w->random, (count - 1) * CHANNELS + 1),
                           CHANNELS);
}

/* A window of 1 has no kink. */
static int resample(wiring *w)
{
    int x = pick(w);
    x = yd__trace_node(&w->tracer, YD__NODE_UPSAMPLE, &x, 1);
    yd__trace_producer(&w->tracer, x)->window = 2;
    x = yd__trace_pad(&w->tracer, x, 0, 0, 0, 0);
    return yd__trace_max_pool(&w->tracer, x, 1, 2, 0);
}

/* An ADD, unless the later term is a convolution that was made for it. */
static int add(wiring *w)
{
    const int a = pick(w), b = pick(w);
    return yd__trace_add(&w->tracer, yd__trace_slice(&w->tracer, a, 0, CHANNELS), b);
}

static int convolve(wiring *w, const yd__module *module)
{
    const int y = yd__trace_module(&w->tracer, module, pick(w)), choice = below(&w->random, 4);
    int halves[2];
    if (choice > 1) return y;
    if (choice == 1) return yd__trace_add(&w->tracer, pick(w), y);
    halves[0] = yd__trace_attention(&w->tracer, y, 2, 1, &halves[1]);
    return yd__trace_node(&w->tracer, YD__NODE_CONCAT, halves, 2);
}

static yd__model *wire(int seed)
{
    static int (*const moves[])(wiring * w) = {join_and_slice, join_and_slice, add, add, resample};
    yd__model *model = NULL;
    CHECK_OK(test_build_model(yaml, &model));
    wiring w = {.tracer.model = model,
                .random = yd__random_stream((uint64_t)seed, YD__RANDOM_SYNTHETIC, 0, 0)};
    const yd__module *module = model->root->first_child->first_child;
    model->node_count = 0;
    w.tensors[w.count++] = yd__trace_module(&w.tracer, module, 0);
    for (module = module->next; module->next; module = module->next) {
        w.tracer.layer++;
        for (int turn = 0, turns = 1 + below(&w.random, 3); turn < turns; turn++) {
            const int y =
                turn == 0 ? convolve(&w, module) : moves[below(&w.random, YD__COUNT(moves))](&w);
            w.tensors[w.count++] = y;
        }
    }
    const int last = yd__trace_add(&w.tracer, add(&w), w.tensors[w.count - 1]);
    w.tracer.layer++;
    w.tracer.inputs = &last;
    w.tracer.input_count = 1;
    yd__trace_module(&w.tracer, module, last);
    return model;
}

/* Freezes each convolution, BN's gamma and beta, and BN's statistics, on its own draw. */
static bool *freeze_at_random(const yd__model *model, int seed)
{
    yd__random random = yd__random_stream((uint64_t)seed, YD__RANDOM_SYNTHETIC, 1, 0);
    bool *frozen = test_alloc((size_t)model->tensor_count, sizeof *frozen);
    for (int i = 0; model->tensors[i].layer < CONVS; i++) {
        const char *name = strrchr(model->tensors[i].key, '.');
        const bool follows = strcmp(name, ".bias") == 0 || strcmp(name, ".running_var") == 0;
        frozen[i] = follows ? frozen[i - 1] : below(&random, 3) > 0;
    }
    return frozen;
}

static void vary_statistics(const test_rig *rig)
{
    yd__random random = yd__random_stream(1, YD__RANDOM_SYNTHETIC, 2, 0);
    const size_t *section = &rig->model->sections[YD__SECTION_STATISTICS];
    for (size_t i = section[0]; i < section[1]; i++)
        rig->values[i] = (float)yd__random_uniform(&random, 0.2, 0.6);
}

TEST(gradients_match_differences_whatever_is_frozen)
{
    int with_gradient = 0;
    for (int seed = 0; seed < GRAPHS; seed++) {
        yd__model *model = wire(seed);
        const bool *frozen = seed % 2 ? freeze_at_random(model, seed) : NULL;
        test_rig rig = test_rig_open(model, frozen);
        vary_statistics(&rig);
        with_gradient += test_rig_check_differences(&rig, 0);
        test_rig_close(&rig);
        test_rig_check_recomputing(model, frozen);
        yd__model_free(model);
    }
    CHECK_GT(with_gradient, 8 * GRAPHS);
}

TEST(frozen_statistics_stay_and_give_the_outputs_of_inference)
{
    for (int seed = 0; seed < GRAPHS; seed++) {
        yd__model *model = wire(seed);
        bool *frozen = freeze_at_random(model, seed);
        for (int i = 0; i < model->tensor_count; i++)
            frozen[i] |= model->tensors[i].section == YD__SECTION_STATISTICS;
        test_rig training = test_rig_open(model, frozen), inference = test_rig_open(model, NULL);
        vary_statistics(&training);
        vary_statistics(&inference);
        CHECK_LT(fabs(test_rig_score(&training, true) - test_rig_score(&inference, false)), 1e-4);
        CHECK_BYTES(training.values, inference.values,
                    yd__model_param_count(model) * sizeof(float));
        test_rig_close(&training);
        test_rig_close(&inference);
        yd__model_free(model);
    }
}

TEST(a_batch_of_no_images_changes_nothing)
{
    for (int seed = 0; seed < GRAPHS; seed++) {
        yd__model *model = wire(seed);
        test_rig rig = test_rig_open(model, seed % 2 ? freeze_at_random(model, seed) : NULL);
        rig.batch.count = 0;
        const float *gradients = test_rig_gradients(&rig);
        for (size_t i = 0; i < yd__model_trainable_count(model); i++) CHECK_EQ(gradients[i], 0);
        CHECK_BYTES(rig.values, test_initial_values(model, 1),
                    yd__model_param_count(model) * sizeof(float));
        test_rig_close(&rig);
        yd__model_free(model);
    }
}

static bool writes_gradient(const yd__backward_step *step, int owner, int channel)
{
    const yd__place x = step->forward.x, residual = step->forward.residual;
    const bool writes_x = step->needs_dgrad || step->kind == YD__STEP_ZERO;
    return step->kind != YD__STEP_RECOMPUTE &&
           ((writes_x && x.owner == owner && channel >= x.first && channel < x.first + x.count) ||
            (residual.owner == owner && channel >= residual.first &&
             channel < residual.first + residual.count));
}

/* How many data gradients sum channel c of the BN in step `bn`. */
static int count_summers(const yd__backward_step *steps, int bn, int c)
{
    const yd__place y = steps[bn].forward.y;
    int summers = 0;
    for (int i = 0; i < bn; i++) {
        if (summers > 0) CHECK(!writes_gradient(&steps[i], y.owner, y.first + c));
        for (int slot = 0; slot < YD__MAX_BN_RANGES; slot++) {
            const yd__plan_bn_range range = steps[i].bn_ranges[slot];
            if (range.step != bn || c < range.first || c >= range.first + range.count) continue;
            CHECK_EQ(steps[i].forward.x.owner, y.owner);
            CHECK_EQ(steps[i].forward.x.first + range.x_first + c - range.first, y.first + c);
            summers++;
        }
    }
    return summers;
}

TEST(a_data_gradient_sums_only_what_is_finished_and_each_channel_once)
{
    int summed = 0;
    for (int seed = 0; seed < 10 * GRAPHS; seed++) {
        yd__model *model = wire(seed);
        yd__plan plan;
        size_t count = 0;
        CHECK_OK(yd__plan_compile_training(model, &(yd__device){0},
                                           seed % 2 ? freeze_at_random(model, seed) : NULL, false,
                                           &plan, &test_error));
        const yd__backward_step *steps = yd__plan_backward_steps(&plan, &count);
        for (int i = 0; i < (int)count; i++) {
            summed += steps[i].is_summed;
            for (int c = 0; c < steps[i].forward.y.count; c++)
                CHECK_EQ(count_summers(steps, i, c), steps[i].is_summed ? 1 : 0);
        }
        yd__plan_free(&plan);
        yd__model_free(model);
    }
    CHECK_GT(summed, GRAPHS);
}
