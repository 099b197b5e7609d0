/* The scores of each class, through the public trainer. */
#include "support/library.h"
#include "support/program.h"

#define JOB                                                                                        \
    "--weights '' --cfg tiny.yaml --img 64 --batch-size 4 --epochs 20 --noplots --noval "          \
    "--optimizer Adam --mosaic 0 --scale 0 --translate 0 --noautoanchor "

static const char *const names[] = {"red", "unseen", "blue"};

/* A square on black: red in two images of three, and blue in the third. */
static yd_dataset *squares(void)
{
    yd_dataset *dataset;
    API_OK(yd_dataset_create(names, 3, &dataset, &api_error));
    for (int i = 0; i < 12; i++) {
        uint8_t pixels[64][64][3] = {0};
        const yd_label label = {i % 3 == 2 ? 2 : 0, 0.5f, 0.5f, 0.25f, 0.25f};
        for (int at = 0; at < 16 * 16; at++)
            pixels[24 + at / 16][24 + at % 16][label.class_id] = 240;
        const yd_image image = {pixels, 64, 64, 0, YD_PIXELS_RGB};
        API_OK(yd_dataset_add(dataset, i < 9 ? YD_SPLIT_TRAIN : YD_SPLIT_VAL, &image, &label, 1,
                              &api_error));
    }
    return dataset;
}

static void check_classes(const yd_trainer *trainer, yd_scores mean)
{
    const yd_class_scores *classes;
    int count;
    API_OK(yd_trainer_class_scores(trainer, &classes, &count, &api_error));
    CHECK_EQ(count, 3);
    for (int id = 0; id < YD__COUNT(names); id++) CHECK_TEXT(classes[id].name, names[id]);
    CHECK_EQ(classes[0].labels, 2);
    CHECK_EQ(classes[1].labels, 0);
    CHECK_EQ(classes[2].labels, 1);
    CHECK_BYTES(&classes[1].scores, &(yd_scores){0}, sizeof mean);
    const yd_scores red = classes[0].scores, blue = classes[2].scores;
    CHECK_NEAR((red.precision + blue.precision) / 2, mean.precision, 1e-12);
    CHECK_NEAR((red.recall + blue.recall) / 2, mean.recall, 1e-12);
    CHECK_NEAR((red.map50 + blue.map50) / 2, mean.map50, 1e-12);
    CHECK_NEAR((red.map50_95 + blue.map50_95) / 2, mean.map50_95, 1e-12);
}

static void check_last_epoch(void *checked, yd_trainer *trainer, const yd_progress *now)
{
    if (now->epoch < now->epochs) return;
    CHECK_GT(now->scores.map50, 0);
    check_classes(trainer, now->scores);
    *(bool *)checked = true;
}

static void score_as_rank(int rank)
{
    (void)rank;
    yd_dataset *dataset = squares();
    yd_trainer *trainer = api_trainer(JOB, dataset);
    const yd_class_scores *classes;
    int count = -1;
    API_OK(yd_trainer_class_scores(trainer, &classes, &count, &api_error));
    CHECK_EQ(count, 0);
    API_REFUSED(yd_trainer_class_scores(NULL, &classes, &count, &api_error), YD_ERR_ARG, "trainer");
    API_REFUSED(yd_trainer_class_scores(trainer, NULL, &count, &api_error), YD_ERR_ARG, "classes");
    API_REFUSED(yd_trainer_class_scores(trainer, &classes, NULL, &api_error), YD_ERR_ARG, "count");

    yd_scores mean;
    API_OK(yd_trainer_validate(trainer, &mean, &api_error));
    check_classes(trainer, mean);
    bool checked = false;
    API_OK(
        yd_trainer_set_callback(trainer, YD_EVENT_EPOCH, check_last_epoch, &checked, &api_error));
    API_OK(yd_trainer_fit(trainer, &api_error));
    CHECK(checked);
    check_classes(trainer, yd_trainer_progress(trainer)->scores);
    yd_trainer_destroy(trainer);
    yd_dataset_destroy(dataset);
}

TEST(every_rank_has_the_classes_behind_the_latest_means)
{
    test_make_tiny_job(1, 1);
    api_run_ranks(2, score_as_rank);
}
