/* Signals that ask a job to save and stop. */
#include "support/gate.h"
#include "support/program.h"
#include "support/ranks.h"

#include <poll.h>
#include <signal.h>

#define JOB TINY_TRAIN "--hyp busy.yaml --epochs 2 --batch-size 4 --nproc-per-node 2 "
#define ENDLESS TINY_TRAIN "--epochs 999999 --patience 0 "
#define LAST "runs/train/exp/weights/last.pt"

/* An image that the first epoch needs holds the job until the signal has come. */
static void check_stop(int signal_number, int rank, bool in_validation)
{
    test_make_tiny_job(160, 2);
    test_run(0, JOB "--name whole");
    test_gate scan = test_gate_shut("shapes/labels/val/000001.txt");
    test_process job = test_start("", JOB "--workers 0");
    test_gate_await(&scan);
    test_gate gate = test_gate_shut("shapes/images/train/000003.png");
    test_gate_open(&scan);
    test_gate_await(&gate);
    if (in_validation) { /* only now has the scan surely read this image too */
        test_gate training = gate;
        gate = test_gate_shut("shapes/images/val/000000.png");
        test_gate_open(&training);
        test_gate_await(&gate);
    }
    CHECK_EQ(kill(rank < 0 ? job.id : test_rank_id(job, rank), signal_number), 0);
    poll(NULL, 0, 200);
    test_gate_open(&gate);
    job = test_finish(job);
    CHECK_INT(job.exit_code, 128 + signal_number);
    CHECK_CONTAINS(job.err, "--resume " LAST " --nproc-per-node 2\n");

    const yd__train_state cursor = test_read_cursor(LAST);
    CHECK_EQ(cursor.next_epoch, 0);
    CHECK_GT(cursor.next_batch, 0);
    CHECK_INT(cursor.next_batch == 40, in_validation);
    CHECK_CONTAINS(test_run(0, JOB "--resume").out, "with 0 of 2 epochs done, and ");
    test_check_same_run("runs/train/exp", "runs/train/whole");
}

TEST(one_to_the_launcher_saves_in_mid_epoch)
{
    check_stop(SIGINT, -1, false);
}

TEST(one_to_any_rank_stops_all_with_its_number)
{
    check_stop(SIGUSR1, 1, false);
}

TEST(one_during_validation_loses_no_batch)
{
    check_stop(SIGTERM, 0, true);
}

TEST(every_rank_exits_with_the_signal_that_one_got_even_under_nosave)
{
    test_process ranks[2];
    test_make_tiny_job(8, 2);
    test_start_pair(ENDLESS "--nosave", ENDLESS "--nosave", ranks);
    test_await_output(ranks[0], "seconds:");
    CHECK_EQ(kill(ranks[1].id, SIGUSR1), 0);
    for (int rank = 0; rank < 2; rank++)
        CHECK_INT(test_finish(ranks[rank]).exit_code, 128 + SIGUSR1);
    CHECK_GT(test_read_cursor(LAST).next_epoch, 0);
}

TEST(a_hangup_and_a_schedulers_warnings_save_too)
{
    static const int numbers[] = {SIGHUP, SIGUSR2, SIGXCPU};
    test_make_tiny_job(8, 2);
    for (int i = 0; i < YD__COUNT(numbers); i++) {
        const test_process job = test_start(
            "", test_format(ENDLESS "--nosave --name %d --nproc-per-node %d", i, 2 - i % 2));
        test_await_output(job, "seconds:");
        CHECK_EQ(kill(job.id, numbers[i]), 0);
        CHECK_INT(test_finish(job).exit_code, 128 + numbers[i]);
        CHECK_GT(test_read_cursor(test_format("runs/train/%d/weights/last.pt", i)).next_epoch, 0);
    }
}

/* The first signal gives the exit code, and of two that are pending SIGHUP would come first. */
TEST(under_nohup_a_hangup_stays_ignored)
{
    test_make_tiny_job(8, 2);
    signal(SIGHUP, SIG_IGN);
    const test_process job = test_start("", ENDLESS "--nproc-per-node 2");
    test_await_output(job, "seconds:");
    CHECK_EQ(kill(0, SIGHUP), 0);
    CHECK_EQ(kill(job.id, SIGTERM), 0);
    CHECK_INT(test_finish(job).exit_code, 128 + SIGTERM);
}

static void check_second_interrupt(const char *placement)
{
    test_gate gate = test_gate_shut("shapes/labels/val/000001.txt");
    const test_process job = test_start("", test_format(ENDLESS "%s", placement));
    test_gate_await(&gate);
    for (int i = 0; i < 2; i++) {
        CHECK_EQ(kill(job.id, SIGINT), 0);
        poll(NULL, 0, 1000);
    }
    CHECK_INT(test_finish(job).exit_code, 128 + SIGINT);
    test_gate_open(&gate);
}

TEST(a_second_interrupt_stops_at_once)
{
#ifdef TEST_UNDER_TSAN
    test_skip("ThreadSanitizer holds back a handler until read() returns");
#endif
    test_make_tiny_job(2, 2);
    check_second_interrupt("");
    check_second_interrupt("--nproc-per-node 2");
}

/* Each rank gets the terminal's signal and then the launcher's. */
TEST(an_interrupt_of_the_whole_process_group_counts_once)
{
    test_make_tiny_job(8, 2);
    test_process job = test_start("", ENDLESS "--nproc-per-node 2 --max-restarts 1");
    test_await_file(LAST);
    signal(SIGINT, SIG_IGN);
    CHECK_EQ(kill(0, SIGINT), 0);
    job = test_finish(job);
    CHECK_INT(job.exit_code, 128 + SIGINT);
    CHECK_CONTAINS(job.err, "interrupted and saved");
    CHECK_LACKS(job.err, "restart");
}
