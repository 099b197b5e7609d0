/* The public API on emulated GPUs. */
#include "support/detector.h"
#include "support/library.h"
#include "support/program.h"
#include "support/ranks.h"

#include <pthread.h>
#include <unistd.h>

#define JOB                                                                                        \
    "--data shapes/data.yaml --weights '' --cfg tiny.yaml --img 64 --noplots --noautoanchor "      \
    "--batch-size 2 --epochs 1 "

static void *fit(void *trainer)
{
    API_OK(yd_trainer_fit(trainer, &api_error));
    return NULL;
}

TEST(handles_on_two_gpus_survive_a_fork_take_turns_and_change_threads)
{
    test_make_tiny_job(4, 1);
    test_write_grid_weights("grid.pt", "cat", "dog");
    test_run(0, "train " JOB "--device 0 --name wanted");
    yd_trainer *trainer = api_trainer(JOB "--device 1", NULL);
    yd_options *options = api_options(YD_FOR_DETECTOR, "--weights grid.pt --img 64 --device 0");
    yd_detector *detector;
    API_OK(yd_detector_create(options, &detector, &api_error));
    yd_options_destroy(options);

    /* The emulator refuses CUDA calls in a forked child. */
    const pid_t child = fork();
    if (child == 0) {
        alarm(60);
        yd_trainer_destroy(trainer);
        yd_detector_destroy(detector);
        _exit(0);
    }
    test_await_success(child);

    yd_scores scores;
    API_OK(yd_trainer_step(trainer, &api_error));
    CHECK_INT(yd_trainer_progress(trainer)->batch, 1);
    API_OK(yd_trainer_validate(trainer, &scores, &api_error));
    const yd_image image = {test_alloc(64, 32), 64, 32, 0, YD_PIXELS_GREY};
    const yd_detection *found;
    int count;
    API_OK(yd_detector_run(detector, &image, &found, &count, &api_error));
    CHECK_EQ(count, 2);
    CHECK_EQ(found[0].left, 10);

    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, fit, trainer), 0);
    CHECK_EQ(pthread_join(thread, NULL), 0);
    yd_trainer_destroy(trainer);
    yd_detector_destroy(detector);
    test_check_same_run("runs/train/exp", "runs/train/wanted");
}
