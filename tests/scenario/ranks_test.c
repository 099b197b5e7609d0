#include "support/program.h"
#include "support/ranks.h"

#include <signal.h>
#include <unistd.h>

static int occurrences(const char *text, const char *part)
{
    int count = 0;
    while ((text = strstr(text, part)) != NULL) count++, text++;
    return count;
}

/* Batches of 7, 7 and 1: none divides, and the last leaves all ranks but one without an image. */
TEST(with_sync_bn_any_number_of_ranks_learns_the_same)
{
    const yd__result_row *rows[4];
    test_make_tiny_job(15, 5);
    for (int ranks = 1; ranks <= 3; ranks++) {
        int count = 0;
        test_process run =
            test_run(0,
                     TINY_TRAIN "--hyp busy.yaml --label-smoothing 0.1 --epochs 3 --batch-size 7 "
                                "--sync-bn --nproc_per_node %d --name %d",
                     ranks, ranks);
        CHECK_INT(occurrences(run.out, "Results saved"), 1);
        rows[ranks] = test_read_results(test_format("runs/train/%d/results.csv", ranks), &count);
        CHECK_INT(count, 3);
        for (int i = 0; i < 3 * 3; i++) {
            const yd__result_row *got = &rows[ranks][i / 3], *alone = &rows[1][i / 3];
            CHECK_NEAR(got->train_loss[i % 3], alone->train_loss[i % 3],
                       2e-4 * alone->train_loss[i % 3]);
            CHECK_NEAR(got->val_loss[i % 3], alone->val_loss[i % 3], 2e-4 * alone->val_loss[i % 3]);
        }
    }
}

/* Rank 0 has every image, so the others' weight in BN's statistics must be exactly 0. */
TEST(ranks_that_never_get_an_image_change_nothing)
{
    test_make_tiny_job(3, 2);
    test_run(0, TINY_TRAIN "--epochs 2 --batch-size 1 --name alone");
    test_run(0, TINY_TRAIN "--epochs 2 --batch-size 1 --name idle --nproc-per-node 3");
    CHECK(test_hash_state("runs/train/idle/weights/last.pt") ==
          test_hash_state("runs/train/alone/weights/last.pt"));
}

static void start_by_variables(const char *const *arguments, test_process *ranks)
{
    test_rank job = test_new_job(2);
    close(job.launch.listener);
    for (int rank = 0; rank < 2; rank++)
        ranks[rank] = test_start(
            test_format("RANK=%d LOCAL_RANK=%d WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=%d",
                        rank, rank, job.launch.port),
            arguments[rank]);
}

TEST(ranks_from_variables_equal_spawned_ones_and_only_the_first_prints)
{
    const char *line = TINY_TRAIN "--epochs 2 --batch-size 5", *const lines[] = {line, line};
    test_process ranks[2];
    test_make_tiny_job(9, 3);
    start_by_variables(lines, ranks);
    for (int rank = 0; rank < 2; rank++)
        CHECK_INT((ranks[rank] = test_finish(ranks[rank])).exit_code, 0);
    CHECK_CONTAINS(ranks[0].out, "2 ranks");
    CHECK_TEXT(ranks[1].out, "");
    CHECK_TEXT(ranks[1].err, "");
    test_run(0, "%s --nproc-per-node 2", line);
    CHECK(test_hash_state("runs/train/exp/weights/last.pt") ==
          test_hash_state("runs/train/exp2/weights/last.pt"));
}

TEST(ranks_with_different_settings_do_not_train)
{
    const char *const lines[] = {TINY_TRAIN "--seed 1", TINY_TRAIN "--seed 2"};
    test_process ranks[2];
    test_make_tiny_job(2, 1);
    start_by_variables(lines, ranks);
    for (int rank = 0; rank < 2; rank++) {
        test_process ended = test_finish(ranks[rank]);
        CHECK_INT(ended.exit_code, 1);
        CHECK_CONTAINS(ended.err, "settings");
        CHECK_CONTAINS(ended.err, test_format("rank %d", rank));
    }
}

TEST(a_killed_rank_ends_the_other)
{
    const char *line = TINY_TRAIN "--epochs 100000 --patience 0", *const lines[] = {line, line};
    test_process ranks[2];
    test_make_tiny_job(8, 2);
    start_by_variables(lines, ranks);
    test_await_file("runs/train/exp/weights/last.pt");
    CHECK(kill(ranks[1].id, SIGKILL) == 0);
    test_process survivor = test_finish(ranks[0]);
    CHECK_INT(survivor.exit_code, 1);
    CHECK_CONTAINS(survivor.err, "rank 1");
}
