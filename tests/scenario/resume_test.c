#include "support/gate.h"
#include "support/program.h"
#include "support/ranks.h"

#include "base/file.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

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
    CHECK_EQ(kill(broken.id, signal_number), 0);
    broken = test_finish(broken);
    CHECK_INT(broken.exit_code, 128 + signal_number);
    if (signal_number != SIGKILL) CHECK_CONTAINS(broken.err, "--resume " LAST("broken"));

    CHECK_CONTAINS(test_run(0, "train --resume %s", placement).out, "Resuming " LAST("broken"));
    CHECK_EQ(test_hash_state(LAST("broken")), test_hash_state(LAST("whole")));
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
    CHECK_EQ(rename("runs/train/exp/weights/epoch21.pt", "moved/weights/last.pt"), 0);
    test_run(0, "train --resume auto --project . --name moved --threads 1");
    CHECK_EQ(test_hash_state("moved/weights/last.pt"), test_hash_state(LAST("exp")));
}

TEST(a_finished_run_changes_nothing_until_it_is_extended)
{
    test_make_tiny_job(7, 2);
    test_run(0, TINY_TRAIN "--epochs 2 --batch-size 30 --nproc-per-node 2");
    const uint64_t finished = test_hash_state(LAST("exp"));
    CHECK_CONTAINS(test_run(0, "train --resume").out, "is finished");
    CHECK_CONTAINS(test_run(1, "train --resume --epochs 4 --batch-size 15").err, "30");
    CHECK_CONTAINS(test_run(1, "train --resume --epochs 1").err, "has begun 2");
    CHECK_EQ(test_hash_state(LAST("exp")), finished);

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
    CHECK_CONTAINS(test_run(1, "train --resume --epochs 2").err, "`train` had");
}

/* YOLOv5 gave every process the saved rank 0, and halved a batch of 30 at each resume. */
TEST(a_batch_of_30_on_two_ranks_resumes_twice_as_30)
{
    test_process ranks[2];
    test_make_tiny_job(60, 2);
    test_run(0, TINY_TRAIN "--epochs 1 --batch-size 30 --nproc-per-node 2");
    for (int epochs = 2; epochs <= 3; epochs++) {
        test_start_pair(test_format("--local_rank=0 train --resume --epochs %d", epochs),
                        test_format("--local_rank=1 train --resume --epochs %d", epochs), ranks);
        for (int rank = 1; rank >= 0; rank--)
            CHECK_INT((ranks[rank] = test_finish(ranks[rank])).exit_code, 0);
        CHECK_CONTAINS(ranks[0].out, "in batches of 30");
        CHECK_INT(test_read_cursor(LAST("exp")).last_step, 2 * epochs - 1);
    }
    CHECK_CONTAINS(test_read_file("runs/train/exp/opt.yaml", NULL), "\nlocal_rank: -1\n");
}

/* Stops a job for good in its first validation, so that only saves within the epoch exist. */
static yd__train_state kill_in_first_validation(const char *arguments)
{
    test_gate scan = test_gate_shut("shapes/labels/val/000000.txt");
    const test_process job = test_start("", arguments);
    test_gate_await(&scan);
    test_gate image = test_gate_shut("shapes/images/val/000000.png");
    test_gate_open(&scan);
    test_gate_await(&image);
    test_await_file(LAST("exp"));
    CHECK_EQ(kill(job.id, SIGKILL), 0);
    test_finish(job);
    test_gate_open(&image);
    return test_read_cursor(LAST("exp"));
}

TEST(saves_within_an_epoch_follow_the_clock)
{
    test_make_tiny_job(40, 1);
    CHECK_INT(kill_in_first_validation(TINY_TRAIN "--batch-size 4 --save-minutes 1e-6").next_epoch,
              0);
}

TEST(with_sync_bn_another_number_of_ranks_goes_on_as_if_unbroken)
{
    const char *line =
        TINY_TRAIN "--hyp busy.yaml --epochs 2 --batch-size 7 --sync-bn --save-steps 4";
    int count = 0;
    test_make_tiny_job(40, 1);
    test_run(0, "%s --name whole", line);
    CHECK_INT(kill_in_first_validation(test_format("%s --nproc-per-node 2", line)).next_batch, 4);
    CHECK_CONTAINS(test_run(0, "train --resume --nproc-per-node 3").out, "now runs on 3\n");
    const yd__result_row *whole = test_read_results("runs/train/whole/results.csv", &count);
    const yd__result_row *rows = test_read_results("runs/train/exp/results.csv", &count);
    CHECK_INT(count, 2);
    for (int i = 0; i < 2 * 3; i++) {
        const double wanted = whole[i / 3].train_loss[i % 3];
        CHECK_NEAR(rows[i / 3].train_loss[i % 3], wanted, 2e-4 * wanted);
    }
}

static const char *listing(void)
{
    return test_finish(test_start_shell("find runs -printf '%p %T@ %s\\n'")).out;
}

TEST(auto_starts_continues_and_then_changes_nothing)
{
    const char *line = TINY_TRAIN "--img 70 --epochs 2 --batch-size 4 --save-steps 3 --resume auto";
    test_make_tiny_job(16, 1);
    test_write_file("runs/train/exp/.lock", "");
    test_write_file("runs/train/exp/opt.yaml", "left by a job that never saved");
    CHECK_INT(kill_in_first_validation(line).next_batch, 3);
    CHECK_CONTAINS(test_run(0, "%s", line).out, "and 3 batches of the next");
    const char *before = listing();
    CHECK_CONTAINS(test_run(0, "%s --nproc-per-node 2", line).out, "is finished");
    CHECK_TEXT(listing(), before);
    CHECK_CONTAINS(test_run(1, "%s --seed 1", line).err, "--seed: the run has 0, this command 1");
    CHECK_CONTAINS(test_run(0, "%s --epochs 3", line).out, "--epochs changes from 2 to 3");
    CHECK(!yd__is_folder("runs/train/exp2"));
}

/* previous.pt is what a kill between the last epoch and the final validation leaves. */
TEST(a_run_is_not_finished_before_its_final_validation)
{
    test_make_tiny_job(4, 1);
    test_run(0, TINY_TRAIN "--epochs 2");
    const uint64_t finished = test_hash_state(LAST("exp"));
    CHECK_EQ(rename("runs/train/exp/weights/previous.pt", LAST("exp")), 0);
    CHECK_CONTAINS(test_run(1, "train --resume --epochs 1").err, "--epochs is 1, but");
    const char *out = test_run(0, "train --resume").out;
    CHECK_CONTAINS(out, "Validating runs/train/exp/weights/best.pt");
    CHECK_CONTAINS(out, "this launch's default placement");
    CHECK_EQ(test_hash_state(LAST("exp")), finished);
    CHECK(test_read_cursor(LAST("exp")).finished);
}

TEST(a_changed_setting_outlives_a_kill_before_the_next_epoch)
{
    test_make_tiny_job(4, 1);
    test_run(0, TINY_TRAIN "--epochs 1");
    kill_in_first_validation("train --resume --epochs 3");
    const test_process resumed = test_run(0, "train --resume");
    CHECK_CONTAINS(resumed.out, "with 1 of 3 epochs done");
    CHECK_TEXT(resumed.err, "");
}

TEST(a_moved_project_resumes_and_so_does_last_pt_alone)
{
    test_make_tiny_job(8, 2);
    test_run(0, TINY_TRAIN "--epochs 3 --save-period 1");
    CHECK_OK(yd__make_folders("moved/alone", &test_error));
    CHECK_EQ(rename("shapes", "moved/shapes"), 0);
    CHECK_EQ(rename("runs/train/exp/weights/epoch0.pt", "moved/alone/last.pt"), 0);
    CHECK_CONTAINS(test_run(1, "train --resume moved/alone/last.pt").err, "with --data");
    CHECK_EQ(chdir("moved"), 0);
    CHECK_CONTAINS(test_run(0, "train --resume alone/last.pt").out, "is gone, to shapes/data.yaml");
    CHECK_TEXT(test_read_file("runs/train/exp/results.csv", NULL),
               test_read_file("../runs/train/exp/results.csv", NULL));
    CHECK_EQ(test_hash_state(LAST("exp")), test_hash_state("../" LAST("exp")));
}

/* The fixture was stopped in its second epoch. It is never made anew: releases promise to resume
 * it. */
TEST(a_checkpoint_of_format_1_resumes)
{
    const char *fixture = test_repo_path("tests/fixtures/format1");
    int count = 0, wanted_count = 0;
    test_write_file("run/weights/last.pt", "");
    CHECK_INT(test_finish(test_start_shell(test_format("cp '%s/last.pt' run/weights", fixture)))
                  .exit_code,
              0);
    test_run(0, "train --resume run --data '%s/data.yaml'", fixture);
    const yd__result_row *rows = test_read_results("run/results.csv", &count);
    const yd__result_row *wanted =
        test_read_results(test_format("%s/results.csv", fixture), &wanted_count);
    CHECK_INT(count, wanted_count);
    for (int i = 0; i < 3 * count; i++) {
        const yd__result_row *got = &rows[i / 3], *row = &wanted[i / 3];
        CHECK_NEAR(got->train_loss[i % 3], row->train_loss[i % 3], 1e-3 * row->train_loss[i % 3]);
        CHECK_NEAR(got->val_loss[i % 3], row->val_loss[i % 3], 1e-3 * row->val_loss[i % 3]);
    }
}
