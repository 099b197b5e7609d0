/* A head's convolutions skip the pixels that the threshold rules out, or in training the labels. */
#include "support/models.h"
#include "support/oracle.h"

#include "infer/heads/head.h"
#include "infer/heads/prediction.h"
#include "train/net.h"

#include <stdlib.h>

enum { IMAGES = 2, HEIGHT = 104, WIDTH = 136, IMAGE_BYTES = HEIGHT * WIDTH * 3 };

static const char body_yaml[] = "depth_multiple: 1\nwidth_multiple: 1\n"
                                "backbone:\n"
                                "- [-1, 1, Conv, [16, 4, 4, 0]]\n"
                                "- [-1, 1, Conv, [16, 3, 2]]\n"
                                "head:\n";

typedef struct outcome {
    float *rows, *boxes;
    int32_t *counts;
    size_t predictions, row_size, box_count;
} outcome;

static outcome predict(yd__net *net, const yd__batch *batch, float threshold, bool skips)
{
    yd__device *device = net->device;
    memset(net->arena.data, 0xff, net->arena.bytes);
    CHECK_OK(yd__net_feed(net, batch, &test_error));
    net->threshold = skips ? threshold : 0;
    yd__net_forward(net);
    const yd__head_outputs heads = yd__net_heads(net);
    outcome out = {.predictions = yd__image_predictions(&heads),
                   .row_size = (size_t)yd__prediction_size(&heads),
                   .boxes = test_view_values(device, heads.levels),
                   .box_count = test_view_count(heads.levels),
                   .counts = test_alloc(IMAGES, sizeof(int32_t))};
    out.rows = test_alloc(IMAGES * out.predictions * out.row_size, sizeof(float));
    net->model->head->decode(device, &(yd__decode_op){heads, threshold, out.rows, out.counts});
    return out;
}

static int higher_first(const void *a, const void *b)
{
    return (*(const float *)a < *(const float *)b) - (*(const float *)a > *(const float *)b);
}

/* The score that decides on each prediction, highest first. */
static float *ranked_scores(const outcome *all)
{
    float *scores = test_alloc(IMAGES * all->predictions, sizeof *scores);
    for (size_t i = 0; i < IMAGES * all->predictions; i++) {
        const float *row = all->rows + i * all->row_size;
        for (size_t k = YD__PRED_CLASSES; k < all->row_size; k++)
            scores[i] = fmaxf(scores[i], row[YD__PRED_OBJECT] * row[k]);
    }
    qsort(scores, IMAGES * all->predictions, sizeof *scores, higher_first);
    return scores;
}

static yd__batch noise_batch(void)
{
    yd__random random = yd__random_stream(5, YD__RANDOM_SYNTHETIC, 0, 0);
    const size_t bytes = (size_t)IMAGES * IMAGE_BYTES;
    uint8_t *pixels = test_alloc(bytes, 1);
    yd__recipe *recipes = test_alloc(IMAGES, sizeof *recipes);
    for (size_t i = 0; i < bytes; i++) pixels[i] = (uint8_t)yd__random_bits(&random);
    for (size_t i = 0; i < IMAGES; i++)
        recipes[i] = yd__recipe_plain(i * IMAGE_BYTES, WIDTH, HEIGHT);
    return (yd__batch){IMAGES, HEIGHT, WIDTH, recipes, pixels, bytes, NULL, NULL, 1};
}

static void check_model(yd__device *device, const char *head_yaml)
{
    yd__model *model = NULL;
    yd__net *net = NULL;
    CHECK_OK(test_build_model(test_format("%s%s", body_yaml, head_yaml), &model));
    CHECK_OK(yd__net_create(model, device, &net, &test_error));
    float *params = test_initial_values(model, 1);
    for (size_t i = 0; i < model->sections[YD__SECTION_GAMMAS]; i++)
        params[i] *= i < model->sections[YD__SECTION_WEIGHTS] ? 0.1f : 3;
    yd__net_load(net, params, false);

    const yd__batch batch = noise_batch();
    const yd__net_shape shape = {false, IMAGES, HEIGHT, WIDTH, batch.pixel_bytes, 0};
    CHECK_OK(yd__net_prepare(net, &shape, &test_error));

    const outcome all = predict(net, &batch, 0, false);
    const float *scores = ranked_scores(&all);
    static const int ranks[] = {3, 40, 2000};
    for (int i = 0; i < YD__COUNT(ranks); i++) {
        /* The last prediction to pass does so by one bit. */
        const float threshold = nextafterf(scores[ranks[i] - 1], 0);
        const outcome whole = predict(net, &batch, threshold, false);
        const outcome skipping = predict(net, &batch, threshold, true);
        CHECK_GE(whole.counts[0] + whole.counts[1], ranks[i]);
        for (size_t image = 0; image < IMAGES; image++) {
            const size_t first = image * all.predictions * all.row_size;
            CHECK_EQ(skipping.counts[image], whole.counts[image]);
            CHECK_BYTES(skipping.rows + first, whole.rows + first,
                        whole.counts[image] * all.row_size * sizeof(float));
        }
        size_t computed = 0;
        for (size_t k = 0; k < all.box_count; k++) computed += skipping.boxes[k] == all.boxes[k];
        if (i == 0) CHECK_LT(computed, all.box_count / 4);
    }
    yd__net_destroy(net);
    yd__model_free(model);
}

static void check_both_heads(yd__device *device)
{
    check_model(device, "- [[0, 1], 1, Detect, [nc, anchors]]\nnc: 20\nanchors: 3\n");
    check_model(device, "- [[0, 1], 1, Detect, [nc, anchors]]\nnc: 1\nanchors: 11\n");
    check_model(device, "- [[0, 1], 1, Detect, [nc]]\nnc: 5\nreg_max: 4\n");
}

TEST(skipping_changes_no_bit_of_the_decoded_rows)
{
    test_each_device(check_both_heads);
    yd__device *threaded = test_cpu(NULL, 5);
    check_both_heads(threaded);
    test_close_device(threaded);
}

typedef struct trained {
    double terms[YD__MAX_LOSS_TERMS];
    float *gradients;
    size_t nonzero; /* in the first level's gradient, where what is left undefined counts too */
} trained;

static trained train_once(yd__net *net, const yd__batch *batch, bool skips)
{
    yd__device *device = net->device;
    const yd__hyp hyp = yd__hyp_defaults(YD__DIALECT_YOLOV5);
    const float loss_scale = 1;
    double positives[YD__MAX_LEVELS];
    yd__loss_sums sums[IMAGES * YD__MAX_LEVELS];
    trained out = {.gradients = test_alloc(yd__model_trainable_count(net->model), sizeof(float))};
    memset(net->arena.data, 0xff, net->arena.bytes);
    yd__net_load(net, test_initial_values(net->model, 1), true);
    CHECK_OK(yd__net_feed(net, batch, &test_error));
    net->skips_negatives = skips;
    yd__loss_op op = yd__net_loss_op(net);
    op.settings = yd__criterion_of(net->model)->settings(net->model, &hyp, 0, WIDTH);
    op.image_sums = sums;
    op.positives = positives;
    op.global_images = IMAGES;
    op.loss_scale = &loss_scale;
    op.terms = out.terms;
    device->train->loss_count(device, &op);
    yd__net_forward_training(net, 0);
    device->train->loss(device, &op);
    const float *gradient = test_view_values(device, op.gradients);
    for (size_t i = 0; i < test_view_count(op.gradients); i++) out.nonzero += gradient[i] != 0;
    yd__net_backward(net, 0, out.gradients, NULL);
    return out;
}

static void check_training(yd__device *device, const char *counts, int label_count)
{
    yd__model *model = NULL;
    yd__net *net = NULL;
    CHECK_OK(test_build_model(
        test_format("%s- [[0, 1], 1, Detect, [nc, anchors]]\n%s", body_yaml, counts), &model));
    CHECK_OK(yd__net_create_training(model, device, NULL, &net, &test_error));
    yd__random random = yd__random_stream(6, YD__RANDOM_SYNTHETIC, 0, 0);
    yd__label *labels = test_alloc((size_t)label_count + 1, sizeof *labels);
    for (int i = 0; i < label_count; i++)
        labels[i] = (yd__label){.class_id = yd__random_below(&random, model->class_count),
                                .x = (float)yd__random_uniform(&random, 0, 1),
                                .y = (float)yd__random_uniform(&random, 0, 1),
                                .w = (float)yd__random_uniform(&random, 0.02, 0.5),
                                .h = (float)yd__random_uniform(&random, 0.02, 0.5)};
    yd__batch batch = noise_batch();
    batch.labels = labels;
    batch.label_starts = (int32_t[]){0, label_count / 2, label_count};
    const yd__net_shape shape = {true, IMAGES, HEIGHT, WIDTH, batch.pixel_bytes, label_count};
    CHECK_OK(yd__net_prepare(net, &shape, &test_error));

    const trained whole = train_once(net, &batch, false), skipping = train_once(net, &batch, true);
    CHECK_BYTES(skipping.terms, whole.terms, sizeof whole.terms);
    CHECK_GT(skipping.nonzero, whole.nonzero);
    for (const yd__tensor_info *t = model->tensors; t < model->tensors + model->tensor_count; t++)
        if (t->section < YD__SECTION_STATISTICS)
            oracle_check(t->key, skipping.gradients + t->offset,
                         oracle_widen(whole.gradients + t->offset, t->count), t->count, 1e-5);
    yd__net_destroy(net);
    yd__model_free(model);
}

static void check_few_and_many_labels(yd__device *device)
{
    static const char three[] =
        "nc: 20\nanchors: [[8, 8, 20, 30, 50, 30], [9, 9, 30, 20, 60, 60]]\n";
    check_training(device, three, 0);
    check_training(device, three, 9);
    check_training(device, three, 1800); /* more positive cells than are copied at a time */
    check_training(device, "nc: 1\nanchors: [[10, 13], [30, 61]]\n", 9);
}

TEST(training_on_the_positive_cells_alone_gives_the_same_loss_and_gradients)
{
    test_each_device(check_few_and_many_labels);
}
