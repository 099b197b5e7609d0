/* yd_launch, mostly as examples/own_model.c uses it. */
#include "base/file.h"
#include "support/library.h"
#include "support/program.h"
#include "support/ranks.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define ENDLESS "--epochs 1000000 --save-every 7 "

static test_process start(const char *arguments)
{
    const char *program = test_program();
    return test_start_shell(test_format("env '%.*sexample-own_model' %s",
                                        (int)(yd__path_name(program) - program), program,
                                        arguments));
}

static test_process finish(test_process process, int exit_code)
{
    process = test_finish(process);
    if (process.exit_code != exit_code)
        FAIL("it ended with %d, not %d:\n%s", process.exit_code, exit_code, process.err);
    return process;
}

TEST(own_launch_writes_help_and_starts_no_rank_for_it_or_for_a_bad_flag)
{
    const test_process help = finish(start("--nproc-per-node 3 --rate 0.5 --help"), 0);
    CHECK_INT(test_occurrences(help.out, "Usage: example-own_model [OPTION...]"), 1);
    CHECK_CONTAINS(help.out, "the learning rate; from 0 to 1 (default 0.05)\n");
    CHECK_CONTAINS(help.out, "--max-restarts");
    CHECK_TEXT(help.err, "");
    CHECK_TEXT(finish(start("--nproc-per-node 3 --rate 2"), 2).err,
               "error: --rate must be a number from 0 to 1, not '2'\n");
    CHECK(!yd__is_file("own_model.zip"));
    finish(start("--epochs 1 >/dev/full 2>said #"), 1);
    CHECK_TEXT(test_read_file("said", NULL), "error: cannot write to stdout\n");
}

TEST(own_launch_restarts_after_a_kill_saves_on_a_signal_and_keeps_the_bits)
{
    test_process job = start(ENDLESS "--nproc-per-node 3 --max-restarts 1");
    test_await_file("own_model.zip.previous");
    CHECK_EQ(kill(test_rank_id(job, 1), SIGKILL), 0);
    test_await_output(job, "restart 1 of 1");
    CHECK_EQ(unlink("own_model.zip.previous"), 0);
    test_await_file("own_model.zip.previous");
    CHECK_EQ(kill(job.id, SIGUSR1), 0);
    CHECK_CONTAINS(finish(job, 128 + SIGUSR1).err, "warning: interrupted");

    const char *stands = finish(start("--epochs 1"), 0).out;
    const int steps = (int)strtol(stands + strlen("steps "), NULL, 10);
    CHECK_GE(steps, 15);
    const char *rest = test_format("--save-every 99999 --epochs %d", steps / 16 + 2);
    const char *resumed = finish(start(test_format("%s --nproc-per-node 3", rest)), 0).out;
    const char *whole =
        finish(start(test_format("%s --nproc-per-node 3 --checkpoint whole.zip", rest)), 0).out;
    CHECK_TEXT(strstr(resumed, " to "), strstr(whole, " to "));
}

TEST(own_launch_joins_two_nodes)
{
    const char *job = test_format("--epochs 2 --nnodes 2 --master-addr 127.0.0.1 --master-port %d",
                                  test_free_port());
    setenv("YOLODIST_TOKEN", "a secret that both nodes have", 1);
    const test_process second = start(test_format("%s --node-rank 1", job));
    const char *out = finish(start(test_format("%s --node-rank 0", job)), 0).out;
    CHECK_TEXT(finish(second, 0).out, "");
    CHECK_TEXT(out, finish(start("--epochs 2 --nproc-per-node 2 --checkpoint b.zip"), 0).out);
}

static yd_status stop_on_a_signal(void *user, yd_group *group, yd_options *options, yd_error *error)
{
    (void)options;
    ++*(int *)user;
    CHECK_TEXT(getenv("NCCL_ALGO"), "Ring");
    raise(SIGTERM);
    return yd_group_check_stop(group, error);
}

TEST(own_launch_checks_its_arguments_and_gives_the_signals_back)
{
    char *argv[] = {"program", NULL};
    const yd_option nameless = {0};
    int calls = 0;
    unsetenv("NCCL_ALGO");
    setenv("NCCL_CONF_FILE", "none", 1);
    CHECK_NE(freopen("said", "w", stderr), NULL);
    CHECK_INT(yd_launch(1, NULL, "", NULL, 0, stop_on_a_signal, &calls), 2);
    CHECK_INT(yd_launch(1, argv, NULL, NULL, 0, stop_on_a_signal, &calls), 2);
    CHECK_INT(yd_launch(1, argv, "", NULL, 1, stop_on_a_signal, &calls), 2);
    CHECK_INT(yd_launch(1, argv, "", &nameless, 1, stop_on_a_signal, &calls), 2);
    CHECK_INT(yd_launch(1, argv, "", NULL, 0, NULL, &calls), 2);
    CHECK_INT(test_occurrences(test_read_file("said", NULL), "error: yd_"), 5);
    signal(SIGTERM, SIG_IGN);
    CHECK_INT(yd_launch(1, argv, "", NULL, 0, stop_on_a_signal, &calls), 128 + SIGTERM);
    CHECK_INT(calls, 1);
    CHECK_EQ((uintptr_t)signal(SIGTERM, SIG_DFL), (uintptr_t)SIG_IGN);
}
