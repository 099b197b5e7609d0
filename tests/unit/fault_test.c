/* What the other ranks see when one dies, fails, freezes, dawdles or falls out of step. */
#include "base/file.h"
#include "support/ranks.h"

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RANKS = 4, SHORT_SILENCE_MS = 1000 };

static int culprit;
static size_t sum_count = 1;

static yd_status sum_something(yd_group *group)
{
    float *values = YD__NEW(float, sum_count);
    CHECK(values);
    yd_status status = yd_group_sum_floats(group, values, sum_count, &test_error);
    yd__free(values);
    return status;
}

/* Sums until the fault arrives, which must then stay. */
static void expect_fault(yd_group *group, const char *what)
{
    char host[256] = "";
    CHECK_EQ(gethostname(host, sizeof host - 1), 0);
    const char *wanted = test_format("rank %d (host %s, saving) %s", culprit, host, what);
    yd_status status = YD_OK;
    while (status == YD_OK) status = sum_something(group);
    CHECK_INT(status, YD_ERR_PEER);
    CHECK_CONTAINS(test_error.text, wanted);
    yd_group_fail(group, "only an echo");
    test_error.text[0] = '\0';
    CHECK_REFUSED(sum_something(group), wanted);
}

static bool begin_as_culprit(yd_group *group)
{
    yd__group_set_phase(group, "training");
    if (yd_group_rank(group) != culprit) return false;
    CHECK_OK(sum_something(group));
    yd__group_set_phase(group, "saving");
    return true;
}

static test_rank impatient_job(void)
{
    test_rank first = test_new_job(RANKS);
    first.settings.heartbeat_timeout = SHORT_SILENCE_MS / 1000.0;
    return first;
}

static void run_with_lost_culprit(test_rank first, void (*run)(yd_group *group))
{
    pid_t children[RANKS];
    test_start_group(first, run, children);
    for (int rank = 0; rank < RANKS; rank++)
        if (rank != culprit) test_await_success(children[rank]);
    kill(children[culprit], SIGKILL);
    CHECK_GT(waitpid(children[culprit], NULL, 0), 0);
}

static void die_or_watch(yd_group *group)
{
    if (begin_as_culprit(group)) raise(SIGKILL);
    expect_fault(group, "died");
}

TEST(a_killed_rank_is_named_by_all)
{
    for (sum_count = 1; sum_count <= 1000000; sum_count *= 1000000)
        for (culprit = 0; culprit < RANKS; culprit++)
            run_with_lost_culprit(test_new_job(RANKS), die_or_watch);
}

static void fail_or_watch(yd_group *group)
{
    if (begin_as_culprit(group))
        yd_group_fail(group, "the disk is full");
    else
        expect_fault(group, "failed: the disk is full");
}

TEST(a_failed_rank_gives_its_reason_to_all)
{
    for (culprit = 0; culprit < RANKS; culprit++) test_run_group(RANKS, fail_or_watch);
}

static void freeze_or_watch(yd_group *group)
{
    if (begin_as_culprit(group)) raise(SIGSTOP);
    expect_fault(group, "has sent no heartbeat for 1 s");
}

TEST(a_frozen_rank_is_named_by_all)
{
    culprit = 2;
    run_with_lost_culprit(impatient_job(), freeze_or_watch);
}

TEST(a_frozen_rank_0_is_named_by_all)
{
    run_with_lost_culprit(impatient_job(), freeze_or_watch);
}

static void dawdle_or_wait(yd_group *group)
{
    if (yd_group_rank(group) < 2) poll(NULL, 0, 2 * SHORT_SILENCE_MS);
    CHECK_OK(sum_something(group));
}

TEST(slow_is_not_dead)
{
    pid_t children[RANKS];
    test_start_group(impatient_job(), dawdle_or_wait, children);
    for (int rank = 0; rank < RANKS; rank++) test_await_success(children[rank]);
}

static void sum_after_suspension(yd_group *group)
{
    test_write_file(test_format("joined%d", yd_group_rank(group)), "");
    test_await_file("resumed");
    CHECK_OK(sum_something(group));
}

TEST(a_job_that_is_suspended_as_a_whole_goes_on)
{
    pid_t children[RANKS];
    test_start_group(impatient_job(), sum_after_suspension, children);
    for (int rank = 0; rank < RANKS; rank++) test_await_file(test_format("joined%d", rank));
    for (int rank = 0; rank < RANKS; rank++) kill(children[rank], SIGSTOP);
    poll(NULL, 0, 3 * SHORT_SILENCE_MS / 2);
    for (int rank = 0; rank < RANKS; rank++) {
        kill(children[rank], SIGCONT);
        poll(NULL, 0, 20);
    }
    test_write_file("resumed", "");
    for (int rank = 0; rank < RANKS; rank++) test_await_success(children[rank]);
}

static void expect_out_of_step(yd_status status, const char *odd_call)
{
    CHECK_INT(status, YD_ERR_PEER);
    CHECK_CONTAINS(test_error.text, "out of step");
    CHECK_CONTAINS(test_error.text, test_format("rank %d (host ", culprit));
    CHECK_CONTAINS(test_error.text, test_format("is at collective 1, %s", odd_call));
}

static void sum_another_count(yd_group *group)
{
    sum_count = yd_group_rank(group) == culprit ? 500000 : 300;
    expect_out_of_step(sum_something(group), "an all-reduce (sum) of 500000 fp32");
}

static void call_something_else(yd_group *group)
{
    yd__buffer buffer = YD__ZERO;
    bool is_odd = yd_group_rank(group) == culprit;
    expect_out_of_step(is_odd ? yd__group_broadcast_buffer(group, &buffer, &test_error)
                              : sum_something(group),
                       "a broadcast");
}

static void leave_early(yd_group *group)
{
    if (yd_group_rank(group) != culprit) expect_out_of_step(sum_something(group), "leaving");
}

TEST(a_rank_out_of_step_is_named_by_all)
{
    for (culprit = 0; culprit < 5; culprit += 2) {
        test_run_group(5, sum_another_count);
        test_run_group(5, call_something_else);
        test_run_group(5, leave_early);
    }
}

static void save_before_leaving(yd_group *group)
{
    CHECK_OK(sum_something(group));
    if (yd_group_rank(group) != 0) return;
    poll(NULL, 0, 200);
    test_write_file("saved", "");
}

TEST(no_rank_leaves_before_the_last)
{
    pid_t children[RANKS];
    test_start_group(test_new_job(RANKS), save_before_leaving, children);
    for (int rank = RANKS - 1; rank >= 0; rank--) {
        test_await_success(children[rank]);
        CHECK(yd__is_file("saved"));
    }
}
