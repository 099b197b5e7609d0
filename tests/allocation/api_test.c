/* The public API, short of memory. */
#include "allocation/sweep.h"

#include "api.h"
#include "support/detector.h"
#include "support/program.h"

#include <stdio.h>
#include <unistd.h>

static yd_error error;
static const unsigned char pixels[32 * 32] = {255, 128};
static const yd_image image = {pixels, 32, 32, 0, YD_PIXELS_GREY};

static int conclude(bool has_failed)
{
    if (has_failed) puts(error.text);
    return has_failed;
}

static void prepare(const char *options)
{
    test_write_file("start/options.yaml", options);
    CHECK(chdir("start") == 0);
    test_make_tiny_job(1, 1);
    test_write_grid_weights("grid.pt", "cat", "dog");
    CHECK(chdir("..") == 0);
}

static int train_from_memory(const char *path)
{
    const yd_label label = {0, 0.5f, 0.5f, 0.25f, 0.25f};
    yd_options *options = NULL;
    yd_dataset *dataset = NULL;
    yd_trainer *trainer = NULL;
    yd_scores scores;
    const bool has_failed = yd_dataset_create((const char *[]){"dot"}, 1, &dataset, &error) ||
                            yd_dataset_add(dataset, YD_SPLIT_TRAIN, &image, &label, 1, &error) ||
                            yd_dataset_add(dataset, YD_SPLIT_VAL, &image, &label, 1, &error) ||
                            yd_options_create(YD_FOR_TRAINER, &options, &error) ||
                            yd_options_read(options, path, &error) ||
                            yd_trainer_create(options, dataset, &trainer, &error) ||
                            yd_trainer_validate(trainer, &scores, &error) ||
                            yd_trainer_step(trainer, &error);
    yd_dataset_destroy(dataset);
    yd_options_destroy(options);
    yd_trainer_destroy(trainer);
    return conclude(has_failed);
}

TEST(a_trainer_on_images_in_memory)
{
    prepare("{weights: '', cfg: tiny.yaml, img: 64, batch-size: 1, epochs: 1, noplots: true,\n"
            " noautoanchor: true, threads: 2, workers: 2}");
    sweep_allocations(train_from_memory, "options.yaml", 20);
}

static int detect(const char *path)
{
    yd_options *options = NULL;
    yd_detector *detector = NULL;
    const yd_detection *found = NULL;
    int count = 0;
    const bool has_failed = yd_options_create(YD_FOR_DETECTOR, &options, &error) ||
                            yd_options_read(options, path, &error) ||
                            yd_detector_create(options, &detector, &error) ||
                            yd_detector_run(detector, &image, &found, &count, &error);
    yd_options_destroy(options);
    yd_detector_destroy(detector);
    CHECK(has_failed || count == 4);
    return conclude(has_failed);
}

TEST(a_detector)
{
    prepare("{weights: grid.pt, img: 64, classes: [1], threads: 2}");
    sweep_allocations(detect, "options.yaml", 5);
}

static int save_and_restore(const char *path)
{
    int step = 5;
    const char *title = "";
    const yd_part part = {"step", &step, sizeof step};
    yd_options *options = NULL;
    yd_group *group = NULL;
    yd_checkpoint *checkpoint = NULL;
    const bool has_failed = yd_options_create(YD_FOR_GROUP, &options, &error) ||
                            yd_options_add_text(options, "title", YD_OPTION_RUN, &title, &error) ||
                            yd_options_read(options, path, &error) ||
                            yd_group_create(options, &group, &error) ||
                            yd_checkpoint_save(group, "run.zip", options, &part, 1, &error) ||
                            yd_checkpoint_open(group, "run.zip", options, &checkpoint, &error) ||
                            yd_checkpoint_read(checkpoint, &part, 1, &error);
    yd_checkpoint_close(checkpoint);
    yd_group_destroy(group);
    yd_options_destroy(options);
    return conclude(has_failed);
}

TEST(a_group_and_its_checkpoint)
{
    prepare("{title: first, timeout: 30}");
    sweep_allocations(save_and_restore, "options.yaml", 1);
}
