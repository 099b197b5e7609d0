/* Jobs on two machines, which are network namespaces, and under other launchers. */
#include "support/program.h"
#include "support/ranks.h"

#include "base/file.h"
#include "dist/transport/mpi.h"

#include <linux/sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define JOB TINY_TRAIN "--hyp busy.yaml --epochs 3 --batch-size 7 --sync-bn "
#define ENDLESS TINY_TRAIN "--epochs 999999 --patience 0 "
#define LAST "runs/train/exp/weights/last.pt"

static bool succeeds(const char *command)
{
    return test_finish(test_start_shell(command)).exit_code == 0;
}

static const char *on_second; /* runs a command on the second machine */

/* This process becomes the first machine, 10.9.0.1, which reaches only the second, 10.9.0.2. */
static void make_two_machines(void)
{
    const long user = (long)geteuid(), group = (long)getegid();
    if (syscall(SYS_unshare, CLONE_NEWNET) != 0) {
        if (syscall(SYS_unshare, CLONE_NEWUSER | CLONE_NEWNET) != 0)
            test_skip("needs network namespaces");
        const char *const maps[][2] = {{"setgroups", "deny"},
                                       {"uid_map", test_format("0 %ld 1", user)},
                                       {"gid_map", test_format("0 %ld 1", group)}};
        for (int i = 0; i < YD__COUNT(maps); i++) {
            FILE *file = fopen(test_format("/proc/self/%s", maps[i][0]), "w");
            if (!file || fputs(maps[i][1], file) < 0 || fclose(file) != 0)
                test_skip("needs user namespaces");
        }
    }
    CHECK_EQ(setenv("PATH", test_format("%s:/usr/sbin:/sbin", getenv("PATH")), 1), 0);
    if (!succeeds("ip link add near type veth peer name far") || !succeeds("unshare -n -u true"))
        test_skip("needs ip, unshare and veth devices");
    const test_process second =
        test_start_shell("unshare -n -u sh -c 'hostname second; echo ready; exec sleep 900'");
    test_await_output(second, "ready");
    on_second = test_format("nsenter -t %ld -n -u", (long)second.id);
    CHECK(succeeds(test_format("ip link set far netns %ld", (long)second.id)));
    static const char setup[] = "sh -ec 'ip link set lo up; ip addr add 10.9.0.%d/24 dev %s; "
                                "ip link set %s up'";
    CHECK(succeeds(test_format(setup, 1, "near", "near")));
    CHECK(succeeds(test_format("%s %s", on_second, test_format(setup, 2, "far", "far"))));
}

/* The second machine works in a folder of its own, with a copy of the inputs and no runs. */
static void start_on_both(const char *variables, const char *arguments, test_process *machines)
{
    const char *flags =
        test_format("%s --nnodes 2 --nproc_per_node 2 --master_addr 10.9.0.1", arguments);
    CHECK(succeeds("sh -ec 'mkdir -p second; cp -r shapes tiny.yaml busy.yaml second'"));
    machines[1] = test_start_shell(test_format("%s env -C second %s '%s' %s --node_rank 1",
                                               on_second, variables, test_program(), flags));
    machines[0] = test_start(variables, test_format("%s --node-rank 0", flags));
}

TEST(two_machines_equal_one_and_resume_from_the_first_alone)
{
    test_process machines[2];
    make_two_machines();
    test_make_tiny_job(15, 5);
    test_run(0, JOB "--nproc-per-node 4 --name one --save-period 1");
    CHECK(succeeds("install -D runs/train/one/weights/epoch0.pt runs/train/late/weights/last.pt"));
    static const char *const runs[][2] = {{JOB, "exp"}, {JOB "--resume auto --name late", "late"}};
    for (int i = 0; i < YD__COUNT(runs); i++) {
        start_on_both("YOLODIST_TOKEN=secret", runs[i][0], machines);
        for (int machine = 0; machine < 2; machine++) {
            const test_process ended = test_finish(machines[machine]);
            if (ended.exit_code != 0) FAIL("%s", ended.err);
        }
        CHECK_EQ(test_hash_state(test_format("runs/train/%s/weights/last.pt", runs[i][1])),
                 test_hash_state("runs/train/one/weights/last.pt"));
    }
    CHECK(!yd__is_folder("second/runs"));
}

/* Names come from the file "hosts" alone, since the two machines reach no name server. */
static test_process start_by_name(const char *machine, const char *variables, int node)
{
    return test_start_shell(test_format(
        "%s unshare -m sh -c 'mount --bind hosts /etc/hosts && exec \"$@\"' sh env %s '%s' " JOB
        "--nnodes 2 --node-rank %d --master-addr first.test",
        machine, variables, test_program(), node));
}

TEST(rank_0_waits_for_its_name_listens_there_alone_and_outlasts_a_stranger)
{
    make_two_machines();
    test_write_file("hosts", "");
    if (!succeeds("unshare -m mount --bind hosts /etc/hosts")) test_skip("needs bind mounts");
    test_make_tiny_job(4, 2);
    test_process first = start_by_name("", "", 0);
    test_process stranger = start_by_name(on_second, "XDG_CONFIG_HOME=\"$PWD/other\"", 1);
    test_await_output(first, "trying again");
    CHECK(succeeds("sh -c 'echo 10.9.0.1 first.test >>hosts'"));
    stranger = test_finish(stranger);
    CHECK_INT(stranger.exit_code, 1);
    CHECK_CONTAINS(stranger.err, "set YOLODIST_TOKEN");
    CHECK_INT(test_occurrences(stranger.err, "\n"), 1);
    CHECK_CONTAINS(test_finish(test_start_shell("ss -Hltn")).out, " 10.9.0.1:29500 ");

    CHECK_INT(test_finish(start_by_name(on_second, "", 1)).exit_code, 0);
    first = test_finish(first);
    CHECK_INT(first.exit_code, 0);
    CHECK_CONTAINS(first.err, "refused a connection from 10.9.0.2");
}

static void check_cut(const char *cut, const char *first_says, const char *second_says)
{
    test_process machines[2];
    test_make_tiny_job(8, 2);
    start_on_both("", ENDLESS "--timeout 2 --join-timeout 300", machines);
    test_await_file(LAST);
    CHECK(succeeds(cut));
    for (int machine = 0; machine < 2; machine++) {
        const test_process ended = test_finish(machines[machine]);
        CHECK_INT(ended.exit_code, 1);
        CHECK_INT(test_occurrences(ended.err, machine == 0 ? first_says : second_says), 2);
    }
}

TEST(a_cut_link_ends_the_ranks_on_both_sides)
{
    make_two_machines();
    check_cut("ip link set near down", "(host second, ", "has sent no heartbeat for 2 s");
}

/* As a firewall might: rank 0's port stays open, and heartbeats with it, but no other. */
TEST(a_link_that_passes_only_heartbeats_ends_all_ranks)
{
    make_two_machines();
    if (!succeeds("ip rule add priority 10 ipproto tcp sport 29500 lookup main"))
        test_skip("needs routing rules by port");
    check_cut("ip rule add priority 20 to 10.9.0.2 blackhole", "a link is cut", "a link is cut");
}

TEST(jobs_that_start_together_with_one_port_and_name_never_meet)
{
    const char *line =
        test_format(JOB "--nproc-per-node 2 --master_port %d", test_new_job(1).launch.port);
    test_make_tiny_job(8, 2);
    const test_process jobs[] = {test_start("", line), test_start("", line)};
    for (int i = 0; i < YD__COUNT(jobs); i++) {
        const test_process ended = test_finish(jobs[i]);
        CHECK_INT(ended.exit_code, 0);
        CHECK_CONTAINS(ended.out, "any free port will do");
    }
    test_check_same_run("runs/train/exp2", "runs/train/exp");
}

TEST(a_slurm_step_on_two_machines_needs_no_flag)
{
    test_process tasks[3];
    make_two_machines();
    test_make_tiny_job(15, 5);
    test_run(0, JOB "--nproc-per-node 3 --name spawned");
    for (int task = 0; task < 3; task++)
        tasks[task] = test_start_shell(test_format(
            "%s env SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=3 SLURM_PROCID=%d "
            "SLURM_NODEID=%d SLURM_LOCALID=%d SLURM_STEP_TASKS_PER_NODE=2,1 "
            "SLURM_STEP_NODELIST=10.9.0.[1-2] '%s' " JOB,
            task == 2 ? on_second : "", task, task / 2, task % 2, test_program()));
    for (int task = 0; task < 3; task++)
        CHECK_INT((tasks[task] = test_finish(tasks[task])).exit_code, 0);
    CHECK_CONTAINS(tasks[0].out, "Joining 3 ranks from Slurm");
    test_check_same_run("runs/train/exp", "runs/train/spawned");
}

/* Its srun starts two tasks here and notes their ids; its scontrol only notes its arguments. */
static void make_mock_slurm(void)
{
    test_write_file("bin/srun",
                    "#!/bin/sh\n"
                    "echo \"$1 $2\" >srun-flags\n"
                    "while [ \"${1#--}\" != \"$1\" ]; do shift; done\n"
                    "export SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_TASKS_PER_NODE=2\n"
                    "export SLURM_STEP_NODELIST=127.0.0.1 SLURM_NODEID=0\n"
                    "for task in 0 1; do\n"
                    "    SLURM_PROCID=$task SLURM_LOCALID=$task \"$@\" &\n"
                    "    tasks=\"$tasks $!\"\n"
                    "done\n"
                    "echo $tasks >tasks\n"
                    "echo the tasks have started\n"
                    "for task in $tasks; do wait $task; status=$?; done\n"
                    "exit $status\n");
    test_write_file("bin/scontrol", "#!/bin/sh\necho \"$@\" >>requests\n");
    CHECK(succeeds("chmod +x bin/srun bin/scontrol"));
    CHECK_EQ(symlink(test_program(), "bin/yolodist"), 0);
}

static test_process start_slurm_script(const char *variables, const char *flags)
{
    return test_start_shell(test_format(
        "env PATH=\"$PWD/bin:$PATH\" SLURM_JOB_ID=7 %s MASTER_PORT=%d '%s' --data shapes/data.yaml "
        "--weights '' --cfg tiny.yaml --img 64 --noplots --patience 0 %s",
        variables, test_free_port(), test_repo_path("examples/train.slurm"), flags));
}

TEST(the_slurm_script_requeues_a_warned_job_and_no_failed_one)
{
    make_mock_slurm();
    test_make_tiny_job(8, 2);
    for (int attempt = 0; attempt < 2; attempt++) {
        test_process job = start_slurm_script(
            attempt == 0 ? "" : "SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID=3", "--epochs 999999");
        test_await_output(job, "the tasks have started");
        test_await_output(job, "seconds:");
        if (attempt == 1) CHECK_EQ(kill(job.id, SIGUSR1), 0); /* as scancel --full does */
        CHECK(succeeds("sh -c 'kill -USR1 $(cat tasks)'"));
        job = test_finish(job);
        CHECK_INT(job.exit_code, 128 + SIGUSR1);
        CHECK_CONTAINS(job.out, "Joining 2 ranks from Slurm");
        CHECK_INT(test_occurrences(job.out, "Resuming runs/train/job7"), attempt);
    }
    CHECK_INT(test_finish(start_slurm_script("SLURM_CPUS_PER_TASK=8", "--epochs none")).exit_code,
              2);
    CHECK_CONTAINS(test_read_file("srun-flags", NULL), "--cpus-per-task=8");
    CHECK_TEXT(test_read_file("requests", NULL), "requeue 7\nrequeue 7_3\n");
}

static test_process start_mpirun(int ranks, const char *arguments)
{
    return test_start_mpirun(ranks, test_format("'%s' %s", test_program(), arguments));
}

TEST(under_mpirun_every_backend_gives_the_bits_of_spawned_ranks)
{
    test_make_tiny_job(15, 5);
    test_run(0, JOB "--nproc-per-node 3 --name spawned");
    for (int is_tcp = 0; is_tcp < 2; is_tcp++) {
        const test_process job = test_finish(start_mpirun(
            3, test_format(JOB "--name %d %s", is_tcp, is_tcp ? "--backend tcp" : "")));
        if (job.exit_code != 0) FAIL("%s", job.err);
        CHECK_CONTAINS(job.out, yd__mpi_is_built() && !is_tcp ? "through MPI" : "over TCP");
        CHECK(!strchr(job.out, '\033')); /* its ranks see a terminal, but this is a file */
        test_check_same_run(test_format("runs/train/%d", is_tcp), "runs/train/spawned");
    }
    CHECK_CONTAINS(test_run(2, JOB "--nproc-per-node 2 --backend mpi").err, "--backend mpi");
}

/* The ranks are told that each is alone on its machine, and have no home to share a secret in. */
TEST(under_mpirun_the_secret_travels_through_mpi)
{
    if (!yd__mpi_is_built()) test_skip("needs a build with MPI");
    test_make_tiny_job(4, 2);
    const test_process job = test_finish(test_start_mpirun(
        2, test_format("env XDG_CONFIG_HOME=/dev/null OMPI_COMM_WORLD_LOCAL_SIZE=1 "
                       "OMPI_COMM_WORLD_LOCAL_RANK=0 '%s' " JOB
                       "--backend tcp --master-addr 127.0.0.1",
                       test_program())));
    if (job.exit_code != 0) FAIL("%s", job.err);
}

TEST(under_mpirun_a_frozen_rank_ends_the_job)
{
    test_make_tiny_job(8, 2);
    test_process job = start_mpirun(2, ENDLESS "--timeout 1.5 --join-timeout 300");
    test_await_output(job, "seconds:");
    const pid_t frozen = test_rank_id(job, 1);
    CHECK_GT(frozen, 0);
    CHECK_EQ(kill(frozen, SIGSTOP), 0);
    job = test_finish(job);
    CHECK_NE(job.exit_code, 0);
    CHECK_CONTAINS(job.err, "has sent no heartbeat");
}
