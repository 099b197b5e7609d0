/* The ranks that these tests spawn are copies of the test runner, which act_as_rank takes over. */
#include "base/clock.h"
#include "base/file.h"
#include "dist/spawn.h"
#include "support/ranks.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define ROLE_VARIABLE "SPAWN_TEST_ROLE"
enum { RANKS = 3 };

static volatile sig_atomic_t stop_signal;
static int max_restarts;
static yd__log launcher_log;

static void note_signal(int signal_number)
{
    stop_signal = signal_number;
}

static void announce(const yd__launch *launch, const char *event)
{
    test_write_file(test_format("%s%d", event, launch->rank), "");
}

static void await_all(const char *event)
{
    for (int rank = 0; rank < RANKS; rank++) test_await_file(test_format("%s%d", event, rank));
}

static int meet(const yd__launch *launch)
{
    yd__group_settings settings = test_patient_settings();
    yd_group *group = NULL;
    double sum = 1 << launch->rank;
    CHECK_INT(launch->launcher, YD__LAUNCHER_OWN);
    CHECK_INT(launch->local_rank, launch->rank);
    CHECK_INT(launch->local_size, RANKS);
    CHECK(launch->token.is_set);
    CHECK_CONTAINS(test_read_file("/proc/self/cmdline", NULL), "the program's name");
    CHECK_OK(yd__group_join(launch, &settings, &group, &test_error));
    CHECK_OK(yd_group_sum_doubles(group, &sum, 1, &test_error));
    CHECK_NEAR(sum, (1 << RANKS) - 1, 0);
    yd_group_destroy(group);
    announce(launch, "met");
    return 0;
}

static int play(const char *role, const yd__launch *launch)
{
    if (strcmp(role, "meet") == 0) return meet(launch);
    if (strcmp(role, "fail") == 0) return 1;
    if (strcmp(role, "crash") == 0) return launch->rank == 1 ? raise(SIGKILL) : 1;
    if (strcmp(role, "straggle") == 0 && launch->rank == 1) return 7;
    signal(SIGINT, note_signal);
    signal(SIGTERM, note_signal);
    announce(launch, "ready");
    while (!stop_signal) poll(NULL, 0, 5);
    announce(launch, "asked");
    if (strcmp(role, "stop") != 0) test_await_file("never");
    poll(NULL, 0, 100); /* a launcher that wrongly kills has time to do so */
    announce(launch, "stopped");
    return 128 + stop_signal;
}

__attribute__((constructor)) static void act_as_rank(void)
{
    const char *role = getenv(ROLE_VARIABLE);
    yd__launch launch;
    if (!role) return;
    CHECK_OK(yd__launch_read(&(yd__cluster){0, -1, "", 0}, &launch, &test_error));
    CHECK_OK(yd__spawn_follow_launcher(&launch, &test_error));
    _exit(play(role, &launch));
}

static int launch_ranks(const char *role)
{
    char *argv[] = {test_format("the program's name"), NULL};
    int exit_code = -1;
    CHECK_EQ(setenv(ROLE_VARIABLE, role, 1), 0);
    const yd__spawn_settings settings = {.count = RANKS,
                                         .node_count = 1,
                                         .argv = argv,
                                         .max_restarts = max_restarts,
                                         .log = max_restarts > 0 ? &launcher_log : &test_log};
    CHECK_OK(yd__spawn_ranks(&settings, &exit_code, &test_error));
    return exit_code;
}

static pid_t start_launcher(const char *role)
{
    pid_t launcher = fork();
    CHECK_GE(launcher, 0);
    if (launcher == 0) _exit(launch_ranks(role));
    await_all("ready");
    return launcher;
}

static int exit_code_of(pid_t child)
{
    int status = 0;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK(WIFEXITED(status));
    return WEXITSTATUS(status);
}

TEST(ranks_meet_whatever_the_launcher_inherited)
{
    sigset_t mask;
    CHECK_EQ(setenv("MASTER_PORT", "stale", 1), 0);
    signal(SIGCHLD, SIG_IGN);
    signal(SIGTERM, note_signal);
    CHECK_INT(launch_ranks("meet"), 0);
    for (int rank = 0; rank < RANKS; rank++) CHECK(yd__is_file(test_format("met%d", rank)));
    CHECK_TEXT(test_logged(), "");
    CHECK_EQ(signal(SIGCHLD, SIG_DFL), SIG_IGN);
    CHECK_EQ(signal(SIGTERM, SIG_DFL), note_signal);
    CHECK_EQ(sigprocmask(SIG_BLOCK, NULL, &mask), 0);
    CHECK(!sigismember(&mask, SIGTERM));
}

TEST(a_killed_rank_is_named_and_gives_the_exit_code)
{
    CHECK_INT(launch_ranks("crash"), 128 + SIGKILL);
    CHECK_CONTAINS(test_logged(), "rank 1 was killed by signal 9");
}

static void stop_at_the_third_restart(void *user, yd_log_level level, const char *line)
{
    test_log.write(user, level, line);
    if (strstr(line, "restart 3 of")) CHECK_EQ(raise(SIGTERM), 0);
}

TEST(the_pause_before_a_restart_grows_and_a_signal_ends_it)
{
    max_restarts = 9;
    launcher_log = (yd__log){stop_at_the_third_restart, test_log.user};
    const double started = yd__seconds();
    CHECK_INT(launch_ranks("fail"), 128 + SIGTERM);
    CHECK_GE(yd__seconds() - started, 0.5 + 1);
    CHECK_CONTAINS(test_logged(), "again in 2 s: restart 3 of 9");
    CHECK_LACKS(test_logged(), "restart 4");
}

TEST(stragglers_are_ended_after_a_failure)
{
    CHECK_INT(launch_ranks("straggle"), 7);
    CHECK_CONTAINS(test_logged(), "killing rank 0");
    CHECK_CONTAINS(test_logged(), "killing rank 2");
    CHECK_LT(wait(NULL), 0);
    CHECK_EQ(errno, ECHILD);
}

TEST(a_signal_to_the_launcher_lets_the_ranks_stop)
{
    pid_t launcher = start_launcher("stop");
    kill(launcher, SIGTERM);
    CHECK_INT(exit_code_of(launcher), 128 + SIGTERM);
    for (int rank = 0; rank < RANKS; rank++) CHECK(yd__is_file(test_format("stopped%d", rank)));
}

TEST(a_signal_to_the_whole_process_group_counts_once)
{
    pid_t launcher = start_launcher("stop");
    signal(SIGINT, SIG_IGN);
    CHECK_EQ(getpgrp(), getpid());
    CHECK_EQ(kill(0, SIGINT), 0);
    CHECK_INT(exit_code_of(launcher), 128 + SIGINT);
    for (int rank = 0; rank < RANKS; rank++) CHECK(yd__is_file(test_format("stopped%d", rank)));
}

TEST(a_second_signal_kills_the_ranks)
{
    pid_t launcher = start_launcher("refuse");
    kill(launcher, SIGINT);
    await_all("asked");
    poll(NULL, 0, 300);
    kill(launcher, SIGINT);
    CHECK_INT(exit_code_of(launcher), 128 + SIGINT);
}

TEST(no_rank_outlives_a_killed_launcher)
{
    CHECK_EQ(prctl(PR_SET_CHILD_SUBREAPER, 1UL), 0);
    kill(start_launcher("refuse"), SIGKILL);
    for (int i = 0; i < 1 + RANKS; i++) {
        int status = 0;
        CHECK_GT(wait(&status), 0);
        CHECK(WIFSIGNALED(status));
        CHECK_EQ(WTERMSIG(status), SIGKILL);
    }
}

TEST(a_rank_whose_launcher_is_already_gone_does_not_start)
{
    yd__launch launch = YD__ZERO;
    launch.launcher = YD__LAUNCHER_OWN;
    launch.launcher_pid = getpid();
    CHECK_REFUSED(yd__spawn_follow_launcher(&launch, &test_error), "has ended");
}
