/* A count of anchors, in the hyperparameters or the model, never leaves placeholders in a run. */
#include "support/detector.h"
#include "support/program.h"

#define TRAIN "train --data data.yaml --img 64 --epochs 1 --noplots "

static void write_model(const char *path, const char *anchors)
{
    test_write_file(
        path, test_format("nc: 2\ndepth_multiple: 1\nwidth_multiple: 1\nanchors: %s\n"
                          "backbone: [[-1, 1, Conv, [8, 4, 4, 0]], [-1, 1, Conv, [8, 3, 2]]]\n"
                          "head: [[[-1], 1, Detect, [nc, anchors]]]\n",
                          anchors));
}

/* Writes two.yaml and three.yaml, hyperparameters that ask for so many anchors, after a plain run.
 */
static void prepare(void)
{
    test_write_noise_dataset(2);
    write_model("listed.yaml", "[[10, 14, 30, 22]]");
    write_model("counted.yaml", "2");
    test_run(0, TRAIN "--weights '' --cfg listed.yaml --noautoanchor --name plain");
    const char *hyp = test_read_file("runs/train/plain/hyp.yaml", NULL);
    test_write_file("two.yaml", test_format("%sanchors: 2\n", hyp));
    test_write_file("three.yaml", test_format("%sanchors: 3\n", hyp));
}

static void check_anchors(const char *run, const float *wanted)
{
    yd__checkpoint *best = NULL;
    yd__model *model = NULL;
    CHECK_OK(
        yd__checkpoint_open(test_format("runs/train/%s/weights/best.pt", run), &best, &test_error));
    CHECK_OK(yd__checkpoint_build_model(best, 0, 0, &model, &test_error));
    float *values = test_alloc(yd__model_param_count(model), sizeof(float));
    CHECK_OK(yd__checkpoint_load(best, model, values, &test_error));
    for (int i = 0; i < 4; i++)
        CHECK_NEAR(values[model->sections[YD__SECTION_ANCHORS] + i] * 8, wanted[i], 0.02);
    yd__model_free(model);
    yd__checkpoint_close(best);
}

TEST(without_autoanchor_a_count_takes_the_models_own_anchors)
{
    const float listed[] = {10, 14, 30, 22};
    prepare();
    test_run(0, TRAIN "--noautoanchor --hyp two.yaml --weights '' --cfg listed.yaml --name a");
    check_anchors("a", listed);
    test_run(0,
             TRAIN "--noautoanchor --hyp two.yaml --weights runs/train/a/weights/best.pt --name b");
    check_anchors("b", listed);
    test_run(0, TRAIN
             "--noautoanchor --cfg counted.yaml --weights runs/train/a/weights/best.pt --name c");
    check_anchors("c", listed);
}

TEST(without_autoanchor_a_count_that_the_model_lacks_is_refused)
{
    prepare();
    CHECK_CONTAINS(
        test_run(2, TRAIN "--noautoanchor --hyp three.yaml --weights '' --cfg listed.yaml").err,
        "asks for 3 anchors a level, but listed.yaml does not list that many");
    CHECK_CONTAINS(test_run(2, TRAIN "--noautoanchor --weights '' --cfg counted.yaml").err,
                   "asks for 2 anchors a level");
}

/* The placeholder (2, 3) recalls every one of these labels. */
TEST(autoanchor_never_keeps_placeholders)
{
    prepare();
    for (int i = 0; i < 2; i++)
        test_write_file(test_format("labels/%d.txt", i), "0 .5 .5 .04 .08\n");
    CHECK_CONTAINS(test_run(0, TRAIN "--weights '' --cfg counted.yaml").out,
                   "using the new anchors");
}
