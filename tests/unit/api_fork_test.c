/* Handles in a forked child, which destroys them or outlives its parent. */
#include "dist/transport/mpi.h"
#include "support/detector.h"
#include "support/library.h"
#include "support/program.h"
#include "support/ranks.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#define JOB                                                                                        \
    "--data shapes/data.yaml --weights '' --cfg tiny.yaml --img 64 --batch-size 4 --epochs 2 "     \
    "--noplots --threads 2 "

typedef struct handles {
    yd_options *options;
    yd_group *group;
    yd_checkpoint *checkpoint;
    yd_dataset *dataset;
    yd_trainer *trainer;
    yd_detector *detector;
} handles;

static void destroy(const handles *all)
{
    yd_detector_destroy(all->detector);
    yd_trainer_destroy(all->trainer);
    yd_dataset_destroy(all->dataset);
    yd_checkpoint_close(all->checkpoint);
    yd_group_destroy(all->group);
    yd_options_destroy(all->options);
}

static void destroy_in_child(const handles *all)
{
    fflush(NULL);
    const pid_t child = fork();
    CHECK_GE(child, 0);
    if (child == 0) {
        alarm(60);
        destroy(all);
#ifdef TEST_UNDER_SANITIZER
        _exit(EXIT_SUCCESS); /* what the parent's threads hold would count as leaked */
#else
        exit(EXIT_SUCCESS);
#endif
    }
    test_await_success(child);
}

static bool is_locked(const char *path)
{
    const int file = open(path, O_RDWR | O_CLOEXEC);
    CHECK_GE(file, 0);
    const bool is_busy = flock(file, LOCK_EX | LOCK_NB) != 0;
    close(file);
    return is_busy;
}

static void on_batch(void *all, yd_trainer *trainer, const yd_progress *now)
{
    (void)trainer, (void)now;
    destroy_in_child(all);
    CHECK(is_locked("runs/train/exp/.lock"));
}

static void train_as_rank(int rank)
{
    (void)rank;
    handles all = {.trainer = api_trainer(JOB, NULL)};
    API_OK(yd_dataset_create((const char *[]){"cat"}, 1, &all.dataset, &api_error));
    destroy_in_child(&all);
    API_OK(yd_trainer_set_callback(all.trainer, YD_EVENT_BATCH, on_batch, &all, &api_error));
    API_OK(yd_trainer_fit(all.trainer, &api_error));
    destroy(&all);
}

TEST(two_ranks_train_to_the_same_bits_while_children_destroy_the_trainer)
{
    test_make_tiny_job(8, 2);
    test_run(0, "train " JOB "--name wanted --nproc-per-node 2");
    api_run_ranks(2, train_as_rank);
    test_check_same_run("runs/train/exp", "runs/train/wanted");
}

static void sum_as_rank(int rank)
{
    double saved = 7;
    const char *backend = getenv("FORK_TEST_RANK") ? "--backend mpi" : "";
    const yd_part part = {"saved", &saved, sizeof saved};
    handles all = {.options = api_options(YD_FOR_GROUP, backend)};
    API_OK(yd_group_create(all.options, &all.group, &api_error));
    API_OK(yd_checkpoint_save(all.group, "run.zip", all.options, &part, 1, &api_error));
    API_OK(yd_checkpoint_open(all.group, "run.zip", all.options, &all.checkpoint, &api_error));
    destroy_in_child(&all);
    double value = rank + 1;
    API_OK(yd_group_sum_doubles(all.group, &value, 1, &api_error));
    CHECK_EQ(value, 3);
    saved = 0;
    API_OK(yd_checkpoint_read(all.checkpoint, &part, 1, &api_error));
    CHECK_EQ(saved, 7);
    destroy(&all);
}

TEST(a_group_and_its_checkpoint_work_after_a_child_destroys_them)
{
    api_run_ranks(2, sum_as_rank);
}

TEST(a_detector_works_after_a_child_destroys_it)
{
    const yd_image image = {test_alloc(64, 32), 64, 32, 0, YD_PIXELS_GREY};
    test_write_grid_weights("grid.pt", "cat", "dog");
    handles all = {.options =
                       api_options(YD_FOR_DETECTOR, "--weights grid.pt --img 64 --threads 2")};
    API_OK(yd_detector_create(all.options, &all.detector, &api_error));
    for (int turn = 0; turn < 2; turn++) {
        const yd_detection *found;
        int count;
        destroy_in_child(&all);
        API_OK(yd_detector_run(all.detector, &image, &found, &count, &api_error));
        CHECK_EQ(count, 2);
    }
    destroy(&all);
}

/* The ranks that mpirun starts are copies of the test runner. */
__attribute__((constructor)) static void act_as_mpi_rank(void)
{
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    if (!rank || !getenv("FORK_TEST_RANK")) return;
    sum_as_rank((int)strtol(rank, NULL, 10));
    _exit(EXIT_SUCCESS);
}

TEST(a_child_does_not_finalise_its_parents_mpi)
{
    if (!yd__mpi_is_built()) test_skip("needs a build with MPI");
    const char *command = test_format("env FORK_TEST_RANK=1 /proc/%d/exe", (int)getpid());
    CHECK_EQ(test_finish(test_start_mpirun(2, command)).exit_code, 0);
}

/* The child lives until the test closes the writing end. */
static int test_is_running[2];

static void die_and_leave_a_child_as_rank(int rank)
{
    yd_trainer *trainer = api_trainer(JOB, NULL);
    API_OK(yd_trainer_step(trainer, &api_error));
    API_OK(yd_trainer_save(trainer, &api_error));
    if (rank == 1) {
        test_write_file("saved", "");
        API_REFUSED(yd_trainer_fit(trainer, &api_error), YD_ERR_PEER, "died or was disconnected");
        yd_trainer_destroy(trainer);
        return;
    }
    test_await_file("saved");
    const pid_t child = fork();
    CHECK_GE(child, 0);
    if (child == 0) {
        char byte;
        close(test_is_running[1]);
        CHECK_EQ(read(test_is_running[0], &byte, 1), 0);
    }
    _exit(EXIT_SUCCESS);
}

TEST(a_child_that_outlives_a_rank_holds_neither_its_sockets_nor_its_lock)
{
    test_make_tiny_job(8, 2);
    test_run(0, "train " JOB "--name wanted --nproc-per-node 2");
    CHECK_EQ(pipe(test_is_running), 0);
    api_run_ranks(2, die_and_leave_a_child_as_rank);
    test_run(0, "train --resume runs/train/exp --nproc-per-node 2");
    test_check_same_run("runs/train/exp", "runs/train/wanted");
    close(test_is_running[1]);
}
