/* examples/own_cuda_model.cu, as a real program on emulated GPUs. */
#include "base/path.h"
#include "support/program.h"
#include "support/ranks.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

static test_process start(const char *variables, const char *arguments)
{
    const char *program = test_program();
    return test_start_shell(test_format("env %s '%.*sown_cuda_model-emu' %s", variables,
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

/* Returns the last line from the words that follow "steps". */
static const char *run(int ranks, const char *arguments)
{
    const char *all = test_format("--nproc-per-node %d %s", ranks, arguments);
    const char *out = finish(start("", all), 0).out;
    CHECK_CONTAINS(out, "\nsteps ");
    return strstr(out, "\nsteps ") + strlen("\nsteps ");
}

static double error_of(const char *line)
{
    return strtod(strrchr(line, ' '), NULL);
}

static void check_resumes_after_a_kill(int ranks)
{
    const test_process job = start(
        "", test_format("--nproc-per-node %d --seed 5 --epochs 1000000 --save-every 9", ranks));
    test_await_file("own_cuda_model.zip");
    const pid_t victim = ranks > 1 ? test_rank_id(job, 1) : job.id;
    CHECK_GT(victim, 0);
    CHECK_EQ(kill(victim, SIGKILL), 0);
    const test_process killed = test_finish(job);
    CHECK_NE(killed.exit_code, 0);
    if (ranks > 1) CHECK_CONTAINS(killed.err, "rank 1");

    /* With fewer epochs than it has done, it only says where it stands. */
    const int saved_at = (int)strtol(run(1, "--epochs 1"), NULL, 10);
    CHECK_GT(saved_at, 0);
    const int epochs = saved_at / 8 + 3;
    const char *resumed = run(ranks, test_format("--epochs %d", epochs));
    const char *whole =
        run(ranks, test_format("--epochs %d --seed 5 --checkpoint whole.zip", epochs));
    CHECK_EQ(strtol(resumed, NULL, 10), saved_at);
    CHECK_EQ(strtol(whole, NULL, 10), 0);
    CHECK_TEXT(strstr(resumed, " to "), strstr(whole, " to "));
}

TEST(one_rank_resumes_after_a_kill_to_the_same_bits)
{
    check_resumes_after_a_kill(1);
}

TEST(three_ranks_resume_after_a_kill_to_the_same_bits)
{
    check_resumes_after_a_kill(3);
}

TEST(it_learns_alike_on_any_ranks_and_backend)
{
    CHECK_LT(error_of(run(1, "--epochs 40 --checkpoint long.zip")), 0.1); /* 0.65 untrained */
    /* An epoch's last batch has 2 points, so one rank of 3 has none. */
    const char *flags = "--batch-size 102 --epochs 2 --checkpoint";
    const double alone = error_of(run(1, test_format("%s 1.zip", flags)));
    CHECK_NEAR(error_of(run(3, test_format("%s 3.zip", flags))), alone, 1e-5);
    CHECK_EQ(setenv("YOLODIST_EMU_MISSING", "nccl", 1), 0);
    CHECK_NEAR(error_of(run(3, test_format("%s tcp.zip --backend tcp", flags))), alone, 1e-5);
}

TEST(the_launcher_gives_nccl_its_defaults)
{
    const test_process ended =
        finish(start("-u NCCL_ALGO HOME=.", "--nproc-per-node 2 --epochs 1"), 0);
    CHECK_CONTAINS(ended.err, "NCCL joins 2 ranks, with NCCL_ALGO=Ring");
    CHECK_CONTAINS(ended.out, " on GPU 0 1\n");
}

TEST(without_a_driver_it_has_help_and_a_clear_error)
{
    CHECK_CONTAINS(finish(start("YOLODIST_EMU_DRIVER=0", "--help"), 0).out, "the learning rate");
    CHECK_CONTAINS(finish(start("YOLODIST_EMU_DRIVER=0", ""), 1).err, "there is no NVIDIA driver");
}
