#include "support/models.h"
#include "support/oracle.h"
#include "support/rig.h"

#include "infer/model/module.h"
#include "train/cpu/device.h"
#include "train/plan.h"

/* Smooth throughout. Layer 1 is in two concats, 3 twice in one, 4 is a concat within another, and
 * layer 8 reads a part of concat 4 after that concat's own reader. */
static const char tangled_yaml[] =
    "nc: 1\ndepth_multiple: 1\nwidth_multiple: 1\nchannel_multiple: 1\n"
    "anchors: [[10, 13]]\n"
    "backbone:\n"
    "- [-1, 1, Conv, [5, 6, 2, 2]]\n"
    "- [-1, 1, Conv, [7, 3, 2]]\n"
    "- [-1, 2, C3, [8]]\n"
    "- [1, 1, Conv, [3, 1]]\n"
    "- [[1, 2, 3, 3], 1, Concat, [1]]\n"
    "- [-1, 1, Conv, [4, 3]]\n"
    "- [[5, 4, 1], 1, Concat, [1]]\n"
    "head:\n"
    "- [-1, 1, Conv, [9, 1]]\n"
    "- [2, 1, Bottleneck, [8]]\n"
    "- [[7, 8], 1, Concat, [1]]\n"
    "- [[9], 1, Detect, [nc, anchors]]\n";

static yd__model *model_of(const char *yaml)
{
    yd__model *model = NULL;
    CHECK_OK(test_build_model(yaml, &model));
    return model;
}

static int trainable_tensors(const yd__model *model)
{
    int count = 0;
    for (int i = 0; i < model->tensor_count; i++)
        count += model->tensors[i].section < YD__SECTION_STATISTICS;
    return count;
}

static void check_differences(const char *yaml)
{
    yd__model *model = model_of(yaml);
    test_rig rig = test_rig_open(model, NULL);
    CHECK_EQ(test_rig_check_differences(&rig, 0), trainable_tensors(model));
    test_rig_close(&rig);
    yd__model_free(model);
}

TEST(gradients_flow_through_shared_and_nested_concats)
{
    check_differences(tangled_yaml);
}

static void overwrite(char *text, const char *old, const char *replacement)
{
    char *at = strstr(text, old);
    CHECK(at);
    CHECK_EQ(strlen(old), strlen(replacement));
    while (*replacement) *at++ = *replacement++;
}

/* Differences mean nothing across a kink, so the leaky activation becomes SiLU and the pools get a
 * window of 1. The ops' own tests have both kinds of kink. */
TEST(gradients_flow_through_every_module)
{
    char *yaml = test_format("%s", test_mixed_model_yaml);
    overwrite(yaml, "activation:", "#ctivation:");
    overwrite(yaml, "[64, [3, 5]]", "[64, [1, 1]]");
    overwrite(yaml, "SPPF, [64, 3]", "SPPF, [64, 1]");
    check_differences(yaml);
}

static const char ghost_yaml[] = "nc: 1\ndepth_multiple: 1\nwidth_multiple: 1\n"
                                 "anchors: [[10, 13]]\n"
                                 "backbone:\n"
                                 "- [-1, 1, Conv, [8, 4, 4, 0]]\n"
                                 "- [-1, 1, GhostConv, [16, 3, 2]]\n"
                                 "- [-1, 2, C3Ghost, [16]]\n"
                                 "- [-1, 1, GhostBottleneck, [24, 3, 2]]\n"
                                 "head:\n"
                                 "- [[3], 1, Detect, [nc, anchors]]\n";

TEST(gradients_flow_through_the_ghost_modules)
{
    check_differences(ghost_yaml);
}

TEST(the_one_to_many_branch_trains_the_features_and_the_one_to_one_only_itself)
{
    yd__model *model = model_of(test_smooth_anchor_free_yaml);
    const int head = model->layer_count - 1;
    test_rig rig = test_rig_open(model, NULL);
    const int through_many = test_rig_check_differences(&rig, 0);
    rig.branch = YD__ONE_TO_ONE;
    CHECK_EQ(through_many + test_rig_check_differences(&rig, head), trainable_tensors(model));
    const float *gradients = test_rig_gradients(&rig);
    for (const yd__tensor_info *e = model->tensors; e->layer < head; e++)
        for (size_t i = 0; e->section < YD__SECTION_STATISTICS && i < e->count; i++)
            CHECK_EQ(gradients[e->offset + i], 0);
    test_rig_close(&rig);
    yd__model_free(model);
}

TEST(freezing_removes_only_the_frozen_gradients)
{
    static const bool patterns[][11] = {{1, 1, 1},
                                        {0, 1, 0, 1, 0, 1},
                                        {1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1},
                                        {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0}};
    yd__model *model = model_of(tangled_yaml);
    test_rig whole = test_rig_open(model, NULL);
    const float *all = test_rig_gradients(&whole);
    for (int p = 0; p < YD__COUNT(patterns); p++) {
        test_rig rig = test_rig_open(model, test_freeze_layers(model, patterns[p]));
        const float *some = test_rig_gradients(&rig);
        for (const yd__tensor_info *e = model->tensors; e < model->tensors + model->tensor_count;
             e++)
            for (size_t i = e->offset;
                 e->section < YD__SECTION_STATISTICS && i < e->offset + e->count; i++)
                if (some[i] != (patterns[p][e->layer] ? 0 : all[i]))
                    FAIL("pattern %d, %s", p, e->key);
        test_rig_close(&rig);
    }
    test_rig_close(&whole);
    yd__model_free(model);
}

TEST(siblings_run_as_one_if_they_are_trained_alike)
{
    static const struct {
        const char *frozen[4]; /* parts of keys */
        int pairs;
    } cases[] = {{{NULL}, 2},
                 {{"model.1.cv2.conv"}, 1},
                 {{"model.1.cv1.bn.weight", "model.1.cv1.bn.bias", "model.2.cv2.bn.running"}, 0},
                 {{"model.0.", "bn.running"}, 2},
                 {{"bn.weight", "bn.bias"}, 2}};
    yd__model *model = model_of("nc: 1\ndepth_multiple: 1\nwidth_multiple: 1\nanchors: [[10, 13]]\n"
                                "backbone:\n- [-1, 1, Conv, [8, 8, 8, 0]]\n- [-1, 2, C3, [16]]\n"
                                "- [-1, 1, C3, [16, False]]\n"
                                "head:\n- [[-1], 1, Detect, [nc, anchors]]\n");
    for (int i = 0; i < YD__COUNT(cases); i++) {
        bool *frozen = test_alloc((size_t)model->tensor_count, sizeof *frozen);
        for (int tensor = 0; tensor < model->tensor_count; tensor++)
            for (const char *const *part = cases[i].frozen; *part; part++)
                frozen[tensor] |= strstr(model->tensors[tensor].key, *part) != NULL;
        test_rig rig = test_rig_open(model, frozen);
        const yd__plan_tensor *tensors = rig.net->plans[YD__PLAN_TRAINING].tensors;
        int pairs = 0, shared_gradients = 0;
        for (int tensor = 1; tensor <= model->node_count; tensor++) {
            pairs += tensors[tensor].later_sibling != 0;
            shared_gradients += tensors[tensor].gradient_home.count > 0;
        }
        CHECK_EQ(pairs, cases[i].pairs);
        CHECK_EQ(shared_gradients, 2);
        CHECK_GT(test_rig_check_differences(&rig, 0), 0);
        test_rig_close(&rig);
        test_rig_check_recomputing(model, frozen);
    }
    yd__model_free(model);
}

static void check_recomputing(const char *yaml, const bool *frozen_layers)
{
    yd__model *model = model_of(yaml);
    test_rig_check_recomputing(model,
                               frozen_layers ? test_freeze_layers(model, frozen_layers) : NULL);
    yd__model_free(model);
}

/* Layers 4 and 9 can be folded, the first into siblings. The input of the second has another
 * reader. Layer 12 is read by a 3x3, and so cannot. */
static const char upsampling_yaml[] =
    "nc: 1\ndepth_multiple: 1\nwidth_multiple: 1\nanchors: [[10, 13], [20, 30], [40, 40]]\n"
    "backbone:\n"
    "- [-1, 1, Conv, [8, 4, 4, 0]]\n- [-1, 1, Conv, [24, 3, 2]]\n- [-1, 1, Conv, [8, 3, 2]]\n"
    "- [-1, 1, Conv, [64, 1]]\n"
    "head:\n"
    "- [-1, 1, nn.Upsample, [None, 2, nearest]]\n- [[-1, 1], 1, Concat, [1]]\n"
    "- [-1, 1, C3, [24]]\n- [-1, 1, Conv, [8, 1]]\n- [2, 1, Conv, [128, 1]]\n"
    "- [-1, 1, nn.Upsample, [None, 4, nearest]]\n- [[-1, 0, 0], 1, Concat, [1]]\n"
    "- [-1, 1, Conv, [40, 1]]\n"
    "- [3, 1, nn.Upsample, [None, 2, nearest]]\n- [[-1, 7], 1, Concat, [1]]\n"
    "- [-1, 1, Conv, [8, 3]]\n"
    "- [[11, 14, 8], 1, Detect, [nc, anchors]]\n";

static int folded_steps(const yd__plan *plan)
{
    int count = 0;
    for (int i = 0; i < plan->step_count; i++) count += plan->steps[i].coarse.count > 0;
    return count;
}

TEST(folding_an_upsampling_into_its_readers_changes_no_output_and_no_gradient)
{
    static const bool patterns[][16] = {{0},
                                        {1, 1, 1, 1}, /* layer 4's input needs no gradient */
                                        {0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1},
                                        {1, 1, 1, 1, 1, 1, 1, 1, 0}};
    yd__model *model = model_of(upsampling_yaml);
    for (int p = 0; p < YD__COUNT(patterns); p++) {
        const bool *frozen = test_freeze_layers(model, patterns[p]);
        test_rig folding = test_rig_open(model, frozen), plain = test_rig_open(model, frozen);
        yd__net_destroy(plain.net);
        plain.device->folds_upsampling = false;
        CHECK_OK(yd__net_create_training(model, plain.device, frozen, &plain.net, &test_error));
        CHECK_EQ(folded_steps(&folding.net->plans[YD__PLAN_TRAINING]), 3);
        CHECK_EQ(folded_steps(&plain.net->plans[YD__PLAN_TRAINING]), 0);

        const double score = test_rig_score(&plain, false);
        CHECK_NEAR(test_rig_score(&folding, false), score, 1e-6 * fabs(score));
        const float *got = test_rig_gradients(&folding), *wanted = test_rig_gradients(&plain);
        for (const yd__tensor_info *t = model->tensors; t < model->tensors + model->tensor_count;
             t++)
            if (t->section < YD__SECTION_STATISTICS)
                oracle_check(t->key, got + t->offset, oracle_widen(wanted + t->offset, t->count),
                             t->count, 1e-5);
        test_rig_close(&folding);
        test_rig_close(&plain);
        test_rig_check_recomputing(model, frozen);
    }
    yd__model_free(model);
}

TEST(recomputing_activations_changes_no_gradient_and_no_statistic)
{
    static const bool frozen[11] = {1, 0, 1, 0, 0, 1};
    check_recomputing(tangled_yaml, NULL);
    check_recomputing(tangled_yaml, frozen);
    check_recomputing(test_mixed_model_yaml, NULL);
    check_recomputing(ghost_yaml, NULL);
    check_recomputing(test_smooth_anchor_free_yaml, NULL);
    check_recomputing(test_smooth_anchor_free_yaml, frozen);
}

TEST(the_cpu_recomputes_past_a_quarter_of_the_available_memory_but_never_under_a_gibibyte)
{
    const int64_t gib = 1 << 30;
    yd__device *device = test_cpu(NULL, 1);
    yd__cpu_enable_training(device, 40 * gib);
    CHECK_EQ(device->recompute_threshold, 10 * gib);
    yd__cpu_enable_training(device, 2 * gib);
    CHECK_EQ(device->recompute_threshold, gib);
    test_close_device(device);
}

static bool overlap(const yd__block *a, const yd__block *b)
{
    return a != b && a->first_step >= 0 && b->first_step >= 0 && a->first_step <= b->last_step &&
           b->first_step <= a->last_step && a->offset < b->offset + b->bytes &&
           b->offset < a->offset + a->bytes;
}

TEST(a_standard_model_copies_nothing_and_its_live_blocks_never_meet)
{
    yd__device *device = test_cpu(NULL, 1);
    yd__model *model = test_builtin_model("yolov5m6.yaml", 0);
    size_t bytes[YD__PLAN_MODES];
    for (int mode = 0; mode < YD__PLAN_MODES; mode++) {
        yd__plan plan;
        CHECK_OK(mode == YD__PLAN_INFERENCE
                     ? yd__plan_compile(model, device, false, &plan, &test_error)
                     : yd__plan_compile_training(model, device, NULL, mode == YD__PLAN_RECOMPUTING,
                                                 &plan, &test_error));
        CHECK_OK(yd__plan_lay_out(&plan, device, 64, 1280, 768, &test_error));
        for (const yd__step *step = plan.steps; step < plan.steps + plan.step_count; step++)
            CHECK_NE(model->nodes[step->node].kind, YD__NODE_CONCAT);
        size_t count = 0;
        const yd__backward_step *backward = yd__plan_backward_steps(&plan, &count);
        for (size_t i = 0; i < count; i++) {
            CHECK_NE(backward[i].kind, YD__STEP_ZERO);
            CHECK_NE(model->nodes[backward[i].forward.node].kind, YD__NODE_CONCAT);
        }
        const int blocks = (model->node_count + 1) * YD__BLOCK_KINDS;
        for (int a = 0; a < blocks; a++)
            for (int b = 0; b < a; b++)
                CHECK(!overlap(&plan.tensors[a / YD__BLOCK_KINDS].blocks[a % YD__BLOCK_KINDS],
                               &plan.tensors[b / YD__BLOCK_KINDS].blocks[b % YD__BLOCK_KINDS]));
        bytes[mode] = plan.bytes;
        CHECK_REFUSED(yd__plan_lay_out(&plan, device, 1, 96, 64, &test_error),
                      "does not fit images of 64x96");
        yd__plan_free(&plan);
    }
    CHECK_LT(bytes[YD__PLAN_INFERENCE], bytes[YD__PLAN_TRAINING] / 8); /* it reuses its blocks */
    CHECK_LT(bytes[YD__PLAN_RECOMPUTING], bytes[YD__PLAN_TRAINING] * 2 / 3);
    yd__model_free(model);
    test_close_device(device);
}

/* The steps that only move memory: copies into concats, sums, and the clearing of gradients. */
static int count_moves(const char *name)
{
    yd__model *model = test_builtin_model(name, 0);
    yd__plan plan;
    CHECK_OK(yd__plan_compile_training(model, &(yd__device){0}, NULL, false, &plan, &test_error));
    size_t count = 0;
    const yd__backward_step *steps = yd__plan_backward_steps(&plan, &count);
    int moves = 0;
    for (size_t i = 0; i < count; i++) {
        const yd__node_kind kind = model->nodes[steps[i].forward.node].kind;
        moves += steps[i].kind == YD__STEP_ZERO || kind == YD__NODE_CONCAT || kind == YD__NODE_ADD;
    }
    yd__plan_free(&plan);
    yd__model_free(model);
    return moves;
}

TEST(c2f_copies_nothing_and_c2psa_one_half)
{
    CHECK_EQ(count_moves("yolov8m.yaml"), 0);
    CHECK_EQ(count_moves("yolo11l.yaml"), 1);
    CHECK_EQ(count_moves("yolo26n.yaml"), 1);
}

static int count_convs(const yd__model *model, bool all_branches, const char *in_path)
{
    yd__plan plan;
    int count = 0;
    CHECK_OK(yd__plan_compile(model, &(yd__device){0}, all_branches, &plan, &test_error));
    for (const yd__step *step = plan.steps; step < plan.steps + plan.step_count; step++) {
        const yd__node *node = &model->nodes[step->node];
        count += node->kind == YD__NODE_CONV && strstr(node->module->path, in_path);
    }
    yd__plan_free(&plan);
    return count;
}

TEST(a_plan_runs_only_what_its_outputs_need)
{
    enum { BRANCH = 2 * (3 + 5) }; /* on each level, the box and class convolutions */
    yd__model *model = model_of(test_smooth_anchor_free_yaml);
    CHECK_EQ(count_convs(model, true, "model.7."), 2 * BRANCH);
    CHECK_EQ(count_convs(model, false, "model.7."), BRANCH);
    CHECK_EQ(count_convs(model, false, "one2one"), 0);
    model->branch = YD__ONE_TO_ONE;
    CHECK_EQ(count_convs(model, false, "model.7."), BRANCH);
    CHECK_EQ(count_convs(model, false, "one2one"), BRANCH);
    yd__model_free(model);

    char *yaml = test_format("%s", tangled_yaml);
    overwrite(yaml, "[[7, 8], 1", "[[8, 8], 1");
    model = model_of(yaml);
    for (int layer = 0; layer < model->layer_count; layer++)
        CHECK_EQ(model->layers[layer].is_used, layer < 3 || layer > 7);
    CHECK_EQ(count_convs(model, true, "model.5."), 0);
    test_rig rig = test_rig_open(model, NULL);
    CHECK_EQ(test_rig_check_differences(&rig, 0), trainable_tensors(model) - 3 * 3);
    test_rig_close(&rig);
    yd__model_free(model);
}
