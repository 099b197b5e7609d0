#include "support/program.h"
#include "support/ranks.h"

#include "base/file.h"

#include <signal.h>
#include <stdio.h>

#define LONG_RUN TINY_TRAIN "--hyp busy.yaml --epochs 25 --batch-size 5 --cos-lr "
#define LAST(name) "runs/train/" name "/weights/last.pt"

/* The run is long enough to pass the warm-up, and to accumulate across epochs' ends. */
static void check_break(const char *flags, const char *placement, int signal_number)
{
    test_make_tiny_job(23, 3);
    test_run(0, LONG_RUN "%s %s --name whole", flags, placement);
    test_process broken =
        test_start("", test_format(LONG_RUN "%s %s --name broken", flags, placement));
    test_await_file(LAST("broken"));
    CHECK(kill(broken.id, signal_number) == 0);
    broken = test_finish(broken);
    CHECK_INT(broken.exit_code, 128 + signal_number);
    if (signal_number != SIGKILL) CHECK_CONTAINS(broken.err, "--resume " LAST("broken"));

    CHECK_CONTAINS(test_run(0, "train --resume %s", placement).out, "Resuming " LAST("broken"));
    CHECK(test_hash_state(LAST("broken")) == test_hash_state(LAST("whole")));
    CHECK_TEXT(test_read_file("runs/train/broken/results.csv", NULL),
               test_read_file("runs/train/whole/results.csv", NULL));
}

TEST(a_killed_run_ends_on_the_same_bits)
{
    check_break("--optimizer Adam --freeze 1", "--threads 1", SIGKILL);
}

TEST(two_interrupted_ranks_end_on_the_same_bits)
{
    check_break("", "--nproc-per-node 2", SIGTERM);
}

TEST(a_saved_epoch_resumes_to_the_same_bits_after_the_warm_up)
{
    test_make_tiny_job(23, 3);
    test_run(0, LONG_RUN "--save-period 21 --threads 1");
    CHECK_OK(yd__make_folders("moved/weights", &test_error));
    CHECK(rename("runs/train/exp/weights/epoch21.pt", "moved/weights/last.pt") == 0);
    test_run(0, "train --resume moved --threads 1");
    CHECK(test_hash_state("moved/weights/last.pt") == test_hash_state(LAST("exp")));
}

TEST(a_finished_run_changes_nothing_until_it_is_extended)
{
    test_make_tiny_job(7, 2);
    test_run(0, TINY_TRAIN "--epochs 2 --batch-size 30 --nproc-per-node 2");
    const uint64_t finished = test_hash_state(LAST("exp"));
    CHECK_CONTAINS(test_run(0, "train --resume").out, "is finished");
    CHECK_CONTAINS(test_run(1, "train --resume --epochs 4 --batch-size 15").err, "30");
    CHECK(test_hash_state(LAST("exp")) == finished);

    int rows = 0;
    CHECK_CONTAINS(test_run(0, "train --resume --epochs 4 --nproc-per-node 3").out,
                   "now runs on 3");
    test_read_results("runs/train/exp/results.csv", &rows);
    CHECK_INT(rows, 4);
}

TEST(an_edited_opt_yaml_is_not_passed_over_in_silence)
{
    test_make_tiny_job(2, 1);
    test_run(0, TINY_TRAIN "--epochs 1");
    CHECK_TEXT(test_run(0, "train --resume").err, "");
    char *options = test_read_file("runs/train/exp/opt.yaml", NULL);
    strstr(options, "\nepochs: 1")[9] = '9';
    test_write_file("runs/train/exp/opt.yaml", options);
    CHECK_CONTAINS(test_run(0, "train --resume").err, "opt.yaml differs from the checkpoint");
}

TEST(what_cannot_be_resumed_is_refused)
{
    test_make_tiny_job(4, 2);
    CHECK_CONTAINS(test_run(1, "train --resume").err, "last.pt");
    test_run(0, TINY_TRAIN "--epochs 1");
    CHECK_CONTAINS(test_run(1, "train --resume runs/train/exp/weights/best.pt").err, "--weights");
    test_write_file("shapes/labels/train/000001.txt", "0 0.5 0.5 0.1 0.1\n");
    CHECK_CONTAINS(test_run(1, "train --resume --epochs 2").err, "are not those");
}
