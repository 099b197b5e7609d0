/* Commands whose stdout is full, closed or without a reader. */
#include "support/program.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define JOB TINY_TRAIN "--epochs 1 --nproc-per-node 2 "

/* The redirection comes after those of test_start_shell, and so wins. */
static test_process start_with(const char *arguments, const char *redirection)
{
    return test_start_shell(test_format("sh -c 'exec \"$0\" \"$@\" %s' '%s' %s", redirection,
                                        test_program(), arguments));
}

/* Makes "pipe", which stays open and full until the test ends. */
static void make_full_pipe(void)
{
    CHECK_EQ(mkfifo("pipe", 0600), 0);
    const int fd = open("pipe", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    CHECK_GE(fd, 0);
    while (write(fd, "12345678", 8) > 0) continue;
}

TEST(training_is_the_same_whatever_becomes_of_its_output)
{
    static const char *const redirections[] = {"<&- >&- 2>&-", ">/dev/full", ">pipe 2>&1"};
    test_make_tiny_job(4, 2);
    make_full_pipe();
    test_run(0, JOB "--name usual");
    for (int i = 0; i < YD__COUNT(redirections); i++) {
        const test_process job = start_with(test_format(JOB "--name %d", i), redirections[i]);
        CHECK_INT(test_finish(job).exit_code, 0);
        test_check_same_run(test_format("runs/train/%d", i), "runs/train/usual");
    }
}

/* The launcher has a note to write, and must live through that. */
TEST(a_pipe_without_a_reader_kills_no_launcher)
{
    int ends[2];
    test_make_tiny_job(4, 2);
    CHECK_EQ(pipe(ends), 0);
    CHECK_EQ(close(ends[0]), 0);
    CHECK_EQ(dup2(ends[1], 9), 9);
    CHECK_INT(test_finish(start_with(JOB "--master-addr unused", ">&9 2>&9")).exit_code, 0);
}

TEST(a_result_that_cannot_be_printed_is_a_failure)
{
    static const char *const commands[] = {
        "inspect runs/train/exp/weights/best.pt", "check --data shapes/data.yaml",
        "val --data shapes/data.yaml --weights runs/train/exp/weights/best.pt --nproc-per-node 2"};
    test_make_tiny_job(4, 2);
    test_run(0, TINY_TRAIN "--epochs 1");
    for (int i = 0; i < YD__COUNT(commands); i++) {
        const test_process ended = test_finish(start_with(commands[i], ">/dev/full"));
        CHECK_INT(ended.exit_code, 1);
        CHECK_CONTAINS(ended.err, "cannot write to stdout: No space left");
    }
    CHECK_INT(test_finish(start_with(commands[0], ">&-")).exit_code, 1);
}

TEST(a_newline_in_a_name_forges_no_line)
{
    test_make_tiny_job(2, 2);
    test_write_file("shapes/images/val/x\nerror: forged.jpg", "");
    const test_process ended = test_finish(test_start("", "check --data shapes/data.yaml"));
    const char *all = test_format("%s%s", ended.out, ended.err);
    CHECK_CONTAINS(all, "x\\x0aerror: forged.jpg");
    CHECK_LACKS(all, "\nerror: forged");
}
