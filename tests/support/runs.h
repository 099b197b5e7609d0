/* Runs that stand at a known step, and what their folders hold. */
#ifndef TESTS_SUPPORT_RUNS_H
#define TESTS_SUPPORT_RUNS_H

#include "support/library.h"
#include "support/program.h"

/* For the library and for `train`. With 8 images, an epoch has 2 steps. */
#define SMALL_RUN                                                                                  \
    "--data shapes/data.yaml --weights '' --cfg tiny.yaml --img 64 --batch-size 4 --noplots "      \
    "--noautoanchor --device cpu --threads 1 --workers 0 "
#define RUN_FOLDER "runs/train/exp"

static inline void take_steps(yd_trainer *trainer, int steps)
{
    while (steps-- > 0) API_OK(yd_trainer_step(trainer, &api_error));
}

/* Leaves the run unfinished and saved. */
static inline void train_steps(const char *flags, int steps)
{
    yd_trainer *trainer = api_trainer(flags, NULL);
    take_steps(trainer, steps);
    API_OK(yd_trainer_save(trainer, &api_error));
    yd_trainer_destroy(trainer);
}

static inline const char *shell(const char *command)
{
    test_write_file(".command", command);
    const test_process ended = test_finish(test_start_shell("sh -e .command"));
    if (ended.exit_code != 0) FAIL("`%s` failed: %s", command, ended.err);
    return ended.out;
}

/* Each file's name and checksum, but for locks. */
static inline const char *checksums(const char *folder)
{
    return shell(test_format("cd %s; find . -type f ! -name .lock | sort | xargs cksum", folder));
}

#endif
