/* Jobs whose machines share no run folder. A machine here is a rank with a folder of its own. */
#include "support/ranks.h"
#include "support/runs.h"

#include "base/file.h"

#include <signal.h>
#include <unistd.h>

#define JOB SMALL_RUN "--resume auto "
#define LAST RUN_FOLDER "/weights/last.pt"

static void make_machines(void)
{
    test_make_tiny_job(8, 2);
    shell("for m in a b c; do mkdir $m; cp -R shapes tiny.yaml $m; done");
}

/* `machines` has a letter for each rank. */
static void start_on(const char *machines, const char *flags, test_process *ranks)
{
    const int port = test_free_port(), size = (int)strlen(machines);
    for (int rank = 0; rank < size; rank++)
        ranks[rank] = test_start(test_format("-C %c RANK=%d LOCAL_RANK=0 WORLD_SIZE=%d "
                                             "MASTER_ADDR=127.0.0.1 MASTER_PORT=%d",
                                             machines[rank], rank, size, port),
                                 test_format("train %s", flags));
}

/* Returns rank 0. */
static test_process run_on(const char *machines, int exit_code, const char *flags)
{
    test_process ranks[4];
    start_on(machines, flags, ranks);
    for (int rank = (int)strlen(machines) - 1; rank >= 0; rank--) {
        ranks[rank] = test_finish(ranks[rank]);
        if (ranks[rank].exit_code != exit_code) FAIL("rank %d: %s", rank, ranks[rank].err);
    }
    return ranks[0];
}

static void train_on(const char *machine, const char *flags, int steps)
{
    CHECK_EQ(chdir(machine), 0);
    train_steps(flags, steps);
    CHECK_EQ(chdir(".."), 0);
}

TEST(auto_resumes_the_checkpoint_with_the_most_steps_on_any_machine)
{
    make_machines();
    train_on("a", JOB "--epochs 4", 1);
    shell("cp -R a/runs b");
    train_on("b", JOB, 3);
    const char *on_b = checksums("b/runs");
    const test_process job = run_on("acb", 0, JOB);
    CHECK_CONTAINS(job.out, "(rank 2) with 2 of 4 epochs done");
    CHECK(test_read_cursor("a/" LAST).finished);
    CHECK(!yd__is_folder("c/runs"));
    CHECK_TEXT(checksums("b/runs"), on_b);

    /* A machine that has nothing gets best.pt too. */
    CHECK_CONTAINS(run_on("cb", 0, JOB "--epochs 2").out, "Validating");
    CHECK_TEXT(shell("cksum < c/" RUN_FOLDER "/weights/best.pt"),
               shell("cksum < b/" RUN_FOLDER "/weights/best.pt"));
}

TEST(checkpoints_of_different_runs_are_an_error_that_names_both)
{
    make_machines();
    train_on("a", JOB, 1);
    train_on("b", JOB, 3);
    const char *before = checksums("a/runs"), *error = run_on("ab", 1, JOB).err;
    CHECK_CONTAINS(error, "different runs: " LAST " on ");
    CHECK_CONTAINS(error, "(rank 0), and " LAST " on ");
    CHECK_TEXT(checksums("a/runs"), before);
}

TEST(with_a_copy_on_each_machine_a_run_outlives_that_of_rank_0)
{
    const char *job = JOB "--epochs 30 --save-on-each-node";
    test_process ranks[2];
    make_machines();
    run_on("cc", 0, test_format("%s --name whole", job));
    start_on("ab", job, ranks);
    test_await_file("b/" LAST);
    CHECK_EQ(kill(ranks[0].id, SIGKILL), 0);
    for (int rank = 0; rank < 2; rank++) test_finish(ranks[rank]);
    CHECK_CONTAINS(run_on("cb", 0, job).out, "(rank 1)");
    test_check_same_run("c/" RUN_FOLDER, "c/runs/train/whole");
    test_check_same_run("b/" RUN_FOLDER, "c/runs/train/whole");
}

TEST(a_copy_is_written_once_for_each_folder_and_spares_other_runs)
{
    make_machines();
    train_on("c", SMALL_RUN, 1);
    const char *other = checksums("c/" RUN_FOLDER);
    run_on("abbc", 0, SMALL_RUN "--epochs 1 --save-on-each-node");
    CHECK_TEXT(shell("ls b/runs/train"), "exp\n");
    test_check_same_run("b/" RUN_FOLDER, "a/" RUN_FOLDER);
    test_check_same_run("c/" RUN_FOLDER "2", "a/" RUN_FOLDER);
    run_on("abc", 0, "--resume --epochs 2 --save-on-each-node");
    test_check_same_run("b/" RUN_FOLDER, "a/" RUN_FOLDER);
    CHECK_TEXT(checksums("c/" RUN_FOLDER), other);
}
