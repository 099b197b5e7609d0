/* The public API, short of memory. */
#include "allocation/sweep.h"

#include "api.h"
#include "support/detector.h"
#include "support/program.h"

#include <errno.h>
#include <stdio.h>

enum { SIDE = 40 };

static yd_error error;
static unsigned char pixels[SIDE * SIDE * 4];
static const yd_image image = {pixels, SIDE, SIDE, 0, YD_PIXELS_BGRA};

/* Runs `call` unless one before it has failed. */
#define THEN(call) (status = status == YD_OK ? (call) : status)

static int report(yd_status status)
{
    if (status == YD_OK) return 0;
    printf("status %d: %s\n", (int)status, error.text);
    return status == YD_ERR_MEMORY || (status == YD_ERR_IO && strstr(error.text, strerror(ENOMEM)))
               ? 1
               : 2;
}

static int train_from_memory(const char *settings)
{
    const char *const names[] = {"one", "two"};
    const yd_label labels[] = {{0, 0.3f, 0.3f, 0.4f, 0.4f}, {1, 0.6f, 0.7f, 0.3f, 0.5f}};
    char *argv[] = {"trainer", "--epochs", "1", "--noplots", "--threads", "2", "--workers", "2"};
    yd_dataset *dataset = NULL;
    yd_options *options = NULL;
    yd_trainer *trainer = NULL;
    yd_scores scores;
    yd_status status = yd_dataset_create(names, 2, &dataset, &error);
    for (int i = 0; i < 5; i++)
        THEN(yd_dataset_add(dataset, i < 4 ? YD_SPLIT_TRAIN : YD_SPLIT_VAL, &image, labels, 2,
                            &error));
    THEN(yd_options_create(YD_FOR_TRAINER, &options, &error));
    THEN(yd_options_read(options, settings, &error));
    THEN(yd_options_parse(options, YD__COUNT(argv), argv, &error));
    THEN(yd_options_set(options, "lr0", "0.02", &error));
    THEN(yd_trainer_create(options, dataset, &trainer, &error));
    THEN(yd_trainer_step(trainer, &error));
    THEN(yd_trainer_validate(trainer, &scores, &error));
    THEN(yd_trainer_save(trainer, &error));
    THEN(yd_trainer_fit(trainer, &error));
    yd_dataset_destroy(dataset);
    yd_options_destroy(options);
    yd_trainer_destroy(trainer);
    return report(status);
}

TEST(trainer)
{
    sweep_prepare(NULL);
    test_write_file("start/settings.yaml",
                    "{weights: '', cfg: tiny.yaml, imgsz: 64, batch-size: 2}");
    sweep_allocations(train_from_memory, "settings.yaml", 40);
}

static int detect_in_memory(const char *weights)
{
    yd_options *options = NULL;
    yd_detector *detector = NULL;
    const yd_detection *found = NULL;
    int count = 0;
    yd_status status = yd_options_create(YD_FOR_DETECTOR, &options, &error);
    THEN(yd_options_set(options, "weights", weights, &error));
    THEN(yd_options_set(options, "imgsz", "64", &error));
    THEN(yd_options_set(options, "conf-thres", "0.001", &error));
    THEN(yd_detector_create(options, &detector, &error));
    for (int i = 0; i < 2; i++) THEN(yd_detector_run(detector, &image, &found, &count, &error));
    if (status == YD_OK) CHECK_GT(count, 0);
    yd_detector_destroy(detector);
    yd_options_destroy(options);
    return report(status);
}

TEST(detector)
{
    sweep_prepare(SWEEP_TRAIN "--epochs 1 --noplots");
    sweep_allocations(detect_in_memory, SWEEP_WEIGHTS, 10);
}

static int detect_with_a_clone(const char *weights)
{
    static char bytes[1 << 20];
    FILE *file = fopen(weights, "rb");
    CHECK(file);
    const size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    const yd_image images[] = {image, {pixels, SIDE, SIDE / 2, 0, YD_PIXELS_RGB}, image};
    yd_detections found[YD__COUNT(images)];
    yd_options *options = NULL;
    yd_detector *detector = NULL, *clone = NULL;
    yd_status status = yd_options_create(YD_FOR_DETECTOR, &options, &error);
    THEN(yd_options_set(options, "imgsz", "64", &error));
    THEN(yd_options_set(options, "classes", "1", &error));
    THEN(yd_detector_create_from_memory(options, bytes, size, &detector, &error));
    THEN(yd_detector_clone(detector, &clone, &error));
    yd_detector_destroy(detector);
    THEN(yd_detector_run_batch(clone, images, YD__COUNT(images), found, &error));
    if (status == YD_OK) CHECK_EQ(found[2].count, 4);
    yd_detector_destroy(clone);
    yd_options_destroy(options);
    return report(status);
}

TEST(detector_clone)
{
    sweep_prepare(NULL);
    test_write_grid_weights("start/grid.weights", "cat", "dog");
    sweep_allocations(detect_with_a_clone, "grid.weights", 5);
}

static int save_and_restore(const char *path)
{
    int seed = 3, order[16];
    const char *name = "model";
    const yd_part part = {"order", order, sizeof order};
    yd_options *options = NULL;
    yd_group *group = NULL;
    yd_checkpoint *saved = NULL;
    yd_status status = yd_options_create(YD_FOR_GROUP, &options, &error);
    THEN(yd_options_add_int(options, "seed", YD_OPTION_RUN, &seed, 0, 9, &error));
    THEN(yd_options_add_text(options, "name", YD_OPTION_ADJUSTABLE, &name, &error));
    THEN(yd_options_set(options, "name", "other", &error));
    THEN(yd_group_create(options, &group, &error));
    THEN(yd_sample_order((uint64_t)seed, 0, order, YD__COUNT(order), &error));
    THEN(yd_group_broadcast(group, order, sizeof order, &error));
    THEN(yd_checkpoint_save(group, path, options, &part, 1, &error));
    THEN(yd_checkpoint_open(group, path, options, &saved, &error));
    if (status == YD_OK) CHECK(saved);
    THEN(yd_checkpoint_read(saved, &part, 1, &error));
    yd_checkpoint_close(saved);
    yd_group_destroy(group);
    yd_options_destroy(options);
    return report(status);
}

TEST(host_logic)
{
    sweep_prepare(NULL);
    sweep_allocations(save_and_restore, "state.zip", 2);
}
