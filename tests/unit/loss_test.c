#include "base/random.h"
#include "infer/heads/anchor.h"
#include "support/test.h"
#include "train/cpu/ops.h"
#include "train/loss/anchor_loss.h"
#include "train/loss/criterion.h"

enum { LEVELS = 3, ANCHORS = 2, SPARE_CHANNELS = 3 };

static const float anchors[LEVELS * ANCHORS * 2] = {1, 1, 5, 5, 2, 2, 3, 3, 1, 1, 2, 2};
static const float unscaled = 1;

/* Zero logits, and gradients full of NaN. The first level has the given size. */
static yd__loss_op new_op(int images, int classes, int height, int width)
{
    yd__loss_op op = {.settings = {1, 1, 1, 1, 1, 4, 0, 0, 0, NULL},
                      .heads = {LEVELS, ANCHORS, classes, {8, 16, 32}, .anchors = anchors},
                      .global_images = images,
                      .loss_scale = &unscaled};
    int channels = ANCHORS * (YD__PRED_CLASSES + classes);
    for (int level = 0; level < LEVELS; level++) {
        yd__view view = {NULL, images, height >> level, width >> level, channels, channels + 1};
        size_t cells = (size_t)images * view.h * view.w;
        view.data = test_alloc(cells * view.pitch, sizeof(float));
        op.heads.levels[level] = view;
        view.pitch = channels + SPARE_CHANNELS;
        view.data = test_alloc(cells * view.pitch, sizeof(float));
        memset(view.data, 0xff, cells * view.pitch * sizeof(float));
        op.gradients[level] = view;
    }
    op.label_starts = test_alloc(images + 1, sizeof(int32_t));
    op.image_sums = test_alloc((size_t)images * LEVELS, sizeof(yd__loss_sums));
    op.workspace = test_alloc(yd__cpu_loss_workspace(NULL, &op.heads), 1);
    op.positives = test_alloc(LEVELS, sizeof(double));
    op.terms = test_alloc(YD__LOSS_TERMS, sizeof(double));
    return op;
}

static size_t cell_count(const yd__view *view)
{
    return (size_t)view->n * view->h * view->w;
}

static float *element(const yd__view *view, size_t cell, int channel)
{
    return (float *)view->data + cell * view->pitch + channel;
}

static float uniform(yd__random *random, double low, double high)
{
    return (float)yd__random_uniform(random, low, high);
}

/* Random logits and labels. Image 1 has no label. */
static yd__loss_op random_op(int images, int classes, int height, int width, int labels_per_image)
{
    yd__random random = yd__random_stream(1, YD__RANDOM_SYNTHETIC, 0, 0);
    yd__loss_op op = new_op(images, classes, height, width);
    op.settings = (yd__loss_settings){0.5f, 0.7f, 0.3f, 1.3f, 0.8f, 4, 0, 0.1f, 0, NULL};
    for (const yd__view *view = op.heads.levels; view < op.heads.levels + LEVELS; view++)
        for (size_t i = 0; i < cell_count(view) * view->pitch; i++)
            ((float *)view->data)[i] = uniform(&random, -2, 2);

    yd__label *labels = test_alloc((size_t)images * labels_per_image, sizeof *labels);
    int32_t *starts = test_alloc(images + 1, sizeof *starts);
    for (int i = 0; i < images; i++) starts[i + 1] = starts[i] + (i == 1 ? 0 : labels_per_image);
    for (int i = 0; i < starts[images]; i++) {
        float side = uniform(&random, 1, 6);
        labels[i].class_id = yd__random_below(&random, classes);
        labels[i].x = uniform(&random, 0, 1);
        labels[i].y = uniform(&random, 0, 1);
        labels[i].w = side / (float)width;
        labels[i].h = side / (float)height;
    }
    op.labels = labels;
    op.label_starts = starts;
    return op;
}

static void run_loss(const yd__loss_op *op, int threads)
{
    yd__cpu cpu = {0};
    CHECK_OK(yd__pool_create(threads, &cpu.pool, &test_error));
    yd__cpu_loss(&cpu.device, op);
    yd__pool_destroy(cpu.pool);
}

/* Returns what the gradient is of. */
static double train(const yd__loss_op *op, int threads)
{
    yd__cpu_loss_count(NULL, op);
    run_loss(op, threads);
    return (op->terms[0] + op->terms[1] + op->terms[2]) * op->global_images * *op->loss_scale;
}

static void check_same_gradients(const yd__loss_op *a, const yd__loss_op *b)
{
    for (int level = 0; level < LEVELS; level++) {
        const yd__view *view = &a->gradients[level];
        size_t bytes = cell_count(view) * view->pitch * sizeof(float);
        CHECK_BYTES(view->data, b->gradients[level].data, bytes);
    }
}

/* The cells that the five passes give to a centre on an 8 x 8 grid, as "x,y" or "-". */
static const char *cells_of(float x, float y)
{
    const yd__view grid = {.h = 8, .w = 8};
    const char *text = "";
    for (int pass = 0; pass < YD__ASSIGN_PASSES; pass++) {
        int row, column;
        bool given = yd__assign_cell((yd__box){x, y, 1, 1}, &grid, pass, &row, &column);
        text = given ? test_format("%s %d,%d", text, column, row) : test_format("%s -", text);
    }
    return text + 1;
}

TEST(a_label_takes_its_cell_and_the_nearest_neighbours)
{
    CHECK_TEXT(cells_of(3.25f, 4.75f), "3,4 2,4 - - 3,5");
    CHECK_TEXT(cells_of(3.75f, 4.25f), "3,4 - 3,3 4,4 -");
    CHECK_TEXT(cells_of(3.5f, 4.5f), "3,4 - - - -");
    CHECK_TEXT(cells_of(3, 4), "3,4 2,4 3,3 3,4 3,4");
    CHECK_TEXT(cells_of(0.25f, 7.75f), "0,7 - - - -");
    CHECK_TEXT(cells_of(8, 0), "7,0 7,0 - - 7,0");
}

TEST(an_anchor_fits_strictly_within_the_threshold)
{
    const float anchor[2] = {2, 4};
    CHECK(yd__assign_fits((yd__box){0, 0, 7.9f, 1.1f}, anchor, 4));
    CHECK(!yd__assign_fits((yd__box){0, 0, 8, 4}, anchor, 4));
    CHECK(!yd__assign_fits((yd__box){0, 0, 2, 1}, anchor, 4));
    CHECK(!yd__assign_fits((yd__box){0, 0, 0, 4}, anchor, 4));
}

TEST(gains_scale_with_levels_classes_and_size)
{
    const yd__model model = {.head = yd__anchor_head(), .level_count = 4, .class_count = 20};
    const yd__hyp hyp = {.box = 0.05, .obj = 1, .cls = 0.5, .obj_pw = 2, .cls_pw = 3};
    const yd__loss_settings scaled = yd__criterion_of(&model)->settings(&model, &hyp, 0.1, 1280);
    CHECK_NEAR(scaled.box_gain, 0.0375, 1e-8);
    CHECK_NEAR(scaled.object_gain, 3, 0);
    CHECK_NEAR(scaled.class_gain, 0.09375, 0);
    CHECK_NEAR(scaled.class_positive_weight, 3, 0);
    CHECK_NEAR(yd__loss_level_weight(2, 3), 0.4, 0);
    CHECK_NEAR(yd__loss_level_weight(2, 4), 0.25, 0);
}

TEST(cross_entropy_by_hand_and_at_extremes)
{
    float grad, three_to_one = logf(3);
    CHECK_NEAR(yd__loss_bce(three_to_one, 0.5f, 2, 0, &grad), -log(0.75) - log(0.25) / 2, 1e-6);
    CHECK_NEAR(grad, 0.125, 1e-6);
    CHECK_NEAR(yd__loss_bce(three_to_one, 0, 1, 2, &grad), -log(0.25) * 0.75 * 0.75 * 0.75, 1e-6);
    CHECK_NEAR(yd__loss_bce(-200, 1, 1, 0, &grad), 200, 0);
    CHECK_NEAR(grad, -1, 0);
    CHECK_NEAR(yd__loss_bce(200, 1, 1, 0.5f, &grad), 0, 0);
    CHECK_NEAR(grad, 0, 0);
}

/* CIoU in double, straight from its definition. A negative *alpha is set; another is used. */
static double plain_ciou(const double logits[4], const float anchor[2], yd__box b, double *alpha)
{
    double s[4];
    for (int i = 0; i < 4; i++) s[i] = 2 / (1 + exp(-logits[i]));
    double x = s[0] - 0.5, y = s[1] - 0.5, w = s[2] * s[2] * anchor[0], h = s[3] * s[3] * anchor[1];
    double wide = fmin(x + w / 2, b.x + b.w / 2) - fmax(x - w / 2, b.x - b.w / 2);
    double high = fmin(y + h / 2, b.y + b.h / 2) - fmax(y - h / 2, b.y - b.h / 2);
    double common = fmax(wide, 0) * fmax(high, 0), iou = common / (w * h + b.w * b.h - common);
    double v = pow(2 / YD__PI * (atan2((double)b.w, (double)b.h) - atan2(w, h)), 2);
    if (*alpha < 0) *alpha = v / (v - iou + 1);
    double distance = hypot(x - b.x, y - b.y) / hypot(w + b.w - wide, h + b.h - high);
    return iou - distance * distance - *alpha * v;
}

TEST(box_grads_match_finite_differences)
{
    yd__random random = yd__random_stream(2, YD__RANDOM_SYNTHETIC, 0, 0);
    const float anchor[2] = {1.5f, 0.8f};
    for (int trial = 0; trial < 500; trial++) {
        float logits[4], grads[4], label[4];
        double exact[4], alpha = -1, step = 1e-6;
        for (int i = 0; i < 4; i++) {
            exact[i] = logits[i] = uniform(&random, -2, 2);
            label[i] = i < 2 ? uniform(&random, -0.5, 1.5) : uniform(&random, 0.2, 4);
        }
        yd__box box = {label[0], label[1], label[2], label[3]};
        CHECK_NEAR(yd__loss_box(logits, anchor, box, 0, 0, grads),
                   plain_ciou(exact, anchor, box, &alpha), 1e-5);
        for (int i = 0; i < 4; i++) {
            exact[i] = logits[i] - step;
            double below = plain_ciou(exact, anchor, box, &alpha);
            exact[i] = logits[i] + step;
            CHECK_NEAR(grads[i], (below - plain_ciou(exact, anchor, box, &alpha)) / 2 / step, 1e-5);
            exact[i] = logits[i];
        }
    }
}

TEST(equal_and_vanished_boxes_have_finite_grads)
{
    yd__box box = {0.5f, 0.5f, 2, 1}, grads;
    CHECK_NEAR(yd__ciou(box, box, &grads), 1, 1e-6);
    CHECK_NEAR(fabsf(grads.x) + fabsf(grads.y) + fabsf(grads.w) + fabsf(grads.h), 0, 1e-6);
    CHECK(isfinite(yd__ciou((yd__box){0, 0, 0, 0}, box, &grads)));
    CHECK(isfinite(grads.x + grads.y + grads.w + grads.h));
}

/* Zero logits predict the anchor, centred on the cell. Labels of half a cell and of one cell fit
 * only the first anchor of the first level, where their CIoUs are 1/4 and 1. */
TEST(the_last_positive_sets_a_shared_objectness)
{
    const yd__label small = {0, 2.5f / 8, 1.5f / 4, 0.5f / 8, 0.5f / 4};
    const yd__label exact = {1, 2.5f / 8, 1.5f / 4, 1.0f / 8, 1.0f / 4};
    const yd__label labels[3] = {exact, small, exact};
    const int32_t starts[2] = {0, 2};
    for (int first = 0; first < 2; first++) {
        yd__loss_op op = new_op(1, 2, 4, 8);
        op.labels = labels + first;
        op.label_starts = starts;
        op.settings.anchor_threshold = 3;
        train(&op, 1);
        CHECK_NEAR(op.positives[0], 2, 0);
        CHECK_NEAR(op.positives[1] + op.positives[2], 0, 0);
        CHECK_NEAR(op.terms[YD__LOSS_BOX], 0.75 / 2, 1e-6);
        CHECK_NEAR(op.terms[YD__LOSS_OBJECT], (4 + 1 + 0.4) * log(2), 1e-6);
        CHECK_NEAR(op.terms[YD__LOSS_CLASS], log(2), 1e-6);
        double target = first == 0 ? 0.25 : 1;
        CHECK_NEAR(*element(&op.gradients[0], 8 + 2, YD__PRED_OBJECT), (0.5 - target) * 4 / 64,
                   1e-7);
    }
}

/* The first label reaches cell 2 as a neighbour, which counts as later than any own cell. */
TEST(a_later_pass_beats_a_later_label)
{
    const yd__label labels[2] = {{0, 3.25f / 8, 1.5f / 4, 1.0f / 8, 1.0f / 4},
                                 {0, 2.5f / 8, 1.5f / 4, 1.0f / 8, 1.0f / 4}};
    const int32_t starts[2] = {0, 2};
    yd__loss_op op = new_op(1, 1, 4, 8);
    op.labels = labels;
    op.label_starts = starts;
    train(&op, 1);
    double ciou = 0.25 / 1.75 - 0.75 * 0.75 / (1.75 * 1.75 + 1); /* just above 0 */
    CHECK_NEAR(*element(&op.gradients[0], 8 + 2, YD__PRED_OBJECT), (0.5 - ciou) * 4 / 64, 1e-7);
    CHECK_NEAR(op.terms[YD__LOSS_CLASS], 0, 0);
}

/* Over the parts [first, end) of every prediction. */
static void check_differences(const yd__loss_op *op, int first, int end)
{
    const float step = 0.004f;
    double error = 0, norm = 0;
    for (int level = 0; level < LEVELS; level++) {
        const yd__view *view = &op->heads.levels[level];
        for (size_t i = 0; i < cell_count(view) * view->c; i++) {
            int channel = (int)(i % view->c), part = channel % yd__prediction_size(&op->heads);
            if (part < first || part >= end) continue;
            float *logit = element(view, i / view->c, channel), kept = *logit;
            *logit = kept + step;
            double above = train(op, 1);
            *logit = kept - step;
            double grad = (above - train(op, 1)) / (2 * step);
            *logit = kept;
            train(op, 1);
            error += pow(*element(&op->gradients[level], i / view->c, channel) - grad, 2);
            norm += grad * grad;
        }
    }
    CHECK_NEAR(sqrt(error / norm), 0, 1e-3);
}

TEST(object_and_class_gradients_match_finite_differences)
{
    const float loss_scale = 8;
    yd__loss_op op = random_op(2, 3, 4, 4, 3);
    op.loss_scale = &loss_scale;
    check_differences(&op, YD__PRED_OBJECT, yd__prediction_size(&op.heads));
    op.settings.focal_gamma = 1.5f;
    check_differences(&op, YD__PRED_OBJECT, yd__prediction_size(&op.heads));
}

/* The objectness target and CIoU's alpha are constants for the gradient. So the object term is off,
 * and all boxes are square, where alpha is 0. */
TEST(box_gradients_match_finite_differences)
{
    yd__loss_op op = random_op(2, 1, 4, 4, 3);
    op.settings.object_gain = 0;
    for (const yd__view *view = op.heads.levels; view < op.heads.levels + LEVELS; view++)
        for (size_t cell = 0; cell < cell_count(view); cell++)
            for (int prediction = 0; prediction < view->c;
                 prediction += yd__prediction_size(&op.heads))
                *element(view, cell, prediction + YD__PRED_H) =
                    *element(view, cell, prediction + YD__PRED_W);
    check_differences(&op, YD__PRED_X, YD__PRED_OBJECT);
}

TEST(every_channel_is_written_and_threads_change_no_bit)
{
    yd__loss_op one = random_op(3, 4, 44, 36, 300), many = random_op(3, 4, 44, 36, 300);
    CHECK_NEAR(train(&many, 5), train(&one, 1), 0);
    check_same_gradients(&one, &many);
    for (int level = 0; level < LEVELS; level++) {
        const yd__view *view = &one.gradients[level];
        for (size_t cell = 0; cell < cell_count(view); cell++)
            for (int channel = 0; channel < view->pitch; channel++)
                CHECK_EQ((channel < view->c), !isnan(*element(view, cell, channel)));
        double positives = 0;
        for (int i = 0; i < 3; i++) positives += one.image_sums[i * LEVELS + level].positives;
        CHECK_GT(positives, 0);
        CHECK_NEAR(one.positives[level], positives, 0);
    }
}

static yd__loss_op share_of(yd__loss_op op, int first, int count)
{
    for (int level = 0; level < LEVELS; level++) {
        yd__view *views[2] = {&op.heads.levels[level], &op.gradients[level]};
        for (int i = 0; i < 2; i++) {
            views[i]->data = element(views[i], (size_t)first * views[i]->h * views[i]->w, 0);
            views[i]->n = count;
        }
    }
    op.label_starts += first;
    return op;
}

TEST(the_shares_of_a_batch_add_up_to_it)
{
    yd__loss_op whole = random_op(5, 3, 24, 20, 9), split = random_op(5, 3, 24, 20, 9);
    train(&whole, 1);
    /* The second has no label, and the last no image. */
    yd__loss_op shares[] = {share_of(split, 0, 1), share_of(split, 1, 1), share_of(split, 2, 3),
                            share_of(split, 5, 0)};
    double positives[LEVELS] = {0}, terms[YD__LOSS_TERMS] = {0};
    for (int i = 0; i < YD__COUNT(shares); i++) {
        yd__cpu_loss_count(NULL, &shares[i]);
        for (int level = 0; level < LEVELS; level++) positives[level] += split.positives[level];
    }
    for (int i = 0; i < YD__COUNT(shares); i++) {
        shares[i].positives = positives;
        run_loss(&shares[i], 2);
        for (int term = 0; term < YD__LOSS_TERMS; term++) terms[term] += split.terms[term];
    }
    for (int term = 0; term < YD__LOSS_TERMS; term++)
        CHECK_NEAR(terms[term], whole.terms[term], 1e-12);
    check_same_gradients(&whole, &split);
}

TEST(a_batch_without_labels_has_only_an_object_term)
{
    yd__loss_op op = new_op(2, 3, 8, 8);
    CHECK_NEAR(train(&op, 1), 2 * 5.4 * log(2), 1e-6);
    CHECK_NEAR(*element(&op.gradients[1], 5, YD__PRED_X), 0, 0);
}

TEST(validation_gives_the_same_terms_without_gradients)
{
    yd__loss_op trained = random_op(3, 3, 8, 12, 5), op = random_op(3, 3, 8, 12, 5);
    train(&trained, 1);
    op.positives = op.terms = NULL;
    op.loss_scale = NULL;
    memset(op.gradients, 0, sizeof op.gradients);
    run_loss(&op, 1);
    double terms[YD__LOSS_TERMS];
    yd__loss_terms(&op.settings, &op.heads, op.image_sums, 3, 3, NULL, terms);
    for (int term = 0; term < YD__LOSS_TERMS; term++)
        CHECK_NEAR(terms[term], trained.terms[term], 0);
}

TEST(decoding_keeps_the_likely_predictions_in_order)
{
    enum { SIZE = YD__PRED_CLASSES + 1, PREDICTIONS = ANCHORS * (32 + 8 + 2) };
    yd__head_outputs heads = new_op(2, 1, 4, 8).heads;
    const float sure = logf(3);
    /* All in the second image. Elsewhere the score is exactly the threshold, or the objectness
     * alone is above it. */
    *element(&heads.levels[0], 32 + 5, YD__PRED_OBJECT) = sure;
    *element(&heads.levels[0], 32 + 5, YD__PRED_CLASSES) = -sure;
    *element(&heads.levels[0], 32 + 1, SIZE + YD__PRED_OBJECT) = sure;
    *element(&heads.levels[0], 32 + 3 * 8 + 6, YD__PRED_OBJECT) = sure;
    for (int i = 0; i < SIZE; i++) *element(&heads.levels[1], 8 + 4 + 2, i) = i == 1 ? -sure : sure;
    const float wanted[3][SIZE] = {
        {52, 28, 8, 8, 0.75f, 0.5f}, {12, 4, 40, 40, 0.75f, 0.5f}, {48, 16, 72, 72, 0.75f, 0.75f}};

    float rows[2 * PREDICTIONS][SIZE];
    int32_t counts[2] = {-1, -1};
    yd__cpu cpu = {0};
    CHECK_OK(yd__pool_create(2, &cpu.pool, &test_error));
    yd__cpu_decode(&cpu.device, &(yd__decode_op){heads, 0.25f, (float *)rows, counts});
    yd__pool_destroy(cpu.pool);
    CHECK_INT(counts[0], 0);
    CHECK_INT(counts[1], 3);
    for (int row = 0; row < 3; row++)
        for (int i = 0; i < SIZE; i++) CHECK_NEAR(rows[PREDICTIONS + row][i], wanted[row][i], 1e-4);
}
