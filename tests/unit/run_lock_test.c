/* A lock whose holder is on another host may be a dead machine's. */
#include "support/runs.h"
#include "train/checkpoint/run_lock.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <unistd.h>

static int hold_from_afar(void)
{
    test_write_file(RUN_FOLDER "/.lock", "process 7 on host far-away\n");
    const int file = open(RUN_FOLDER "/.lock", O_RDWR | O_CLOEXEC);
    CHECK_GE(file, 0);
    CHECK_EQ(flock(file, LOCK_EX), 0);
    return file;
}

TEST(a_job_waits_out_the_lease_of_another_host_unless_it_is_stopped)
{
    test_make_tiny_job(4, 1);
    const int file = hold_from_afar();
    for (int ranks = 2; ranks >= 1; ranks--) {
        const test_process job = test_start(
            "",
            test_format("train " SMALL_RUN "--epochs 1 --resume auto --nproc-per-node %d", ranks));
        test_await_output(job, "process 7 on host far-away. Waiting up to 120 seconds");
        CHECK_EQ(ranks == 2 ? kill(job.id, SIGTERM) : close(file), 0);
        const test_process ended = test_finish(job);
        CHECK_INT(ended.exit_code, ranks == 2 ? 128 + SIGTERM : 0);
        CHECK_LACKS(ended.err, "error");
    }
}

TEST(after_the_lease_it_says_what_to_do_if_that_machine_is_gone)
{
    yd__run_lock lock = {.lease_seconds = 0.01};
    hold_from_afar();
    CHECK_REFUSED(yd__run_lock_take(&lock, RUN_FOLDER, true, NULL, &test_error),
                  "If that machine is gone, remove .lock");
    CHECK_EQ(unlink(RUN_FOLDER "/.lock"), 0);
    CHECK_OK(yd__run_lock_take(&lock, RUN_FOLDER, true, NULL, &test_error));
    yd__run_lock_release(&lock);
}
