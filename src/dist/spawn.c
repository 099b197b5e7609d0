#include "dist/spawn.h"

#include "base/text.h"
#include "base/thread.h"
#include "dist/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifndef _GNU_SOURCE /* with which unistd.h declares it */
extern char **environ;
#endif

#define YD__SPAWN_ADDRESS "127.0.0.1"
/* Time for the other ranks to notice a failure and say so. */
#define YD__SPAWN_GRACE_SECONDS 5.0
/* timeout(1) and others signal both a process and its group, which is one request. */
#define YD__SPAWN_ECHO_SECONDS 0.2
enum { YD__SPAWN_VARIABLES = 8, YD__SPAWN_SIGNAL_EXIT = 128 };

typedef struct yd__spawn_job {
    const yd__log *log;
    pid_t *ranks; /* 0 when not running */
    int count, running;
    int exit_code;
    bool rank_was_killed; /* by somebody else */
    bool killing;
    double kill_time; /* 0 while no rank has failed */
    bool stopping;
    double stop_time;
} yd__spawn_job;

typedef struct yd__spawn_plan {
    char program[PATH_MAX];
    char **argv;
    sigset_t mask; /* the caller's, for the ranks */
    int port, listener;
    int handed_listener; /* the number that the listener gets in rank 0 */
} yd__spawn_plan;

/* Ours come first, and hide inherited ones of the same name. NULL when memory ran out. */
static char **yd__spawn_environment(const yd__spawn_plan *plan, int rank, int count,
                                    yd__arena *arena)
{
    size_t inherited = 0, used = 0;
    while (environ && environ[inherited]) inherited++;
    char **list = YD__ARENA_NEW(arena, char *, YD__SPAWN_VARIABLES + inherited + 1);
    if (!list) return NULL;
    list[used++] = yd__arena_format(arena, "RANK=%d", rank);
    list[used++] = yd__arena_format(arena, "WORLD_SIZE=%d", count);
    list[used++] = yd__arena_format(arena, "LOCAL_RANK=%d", rank);
    list[used++] = yd__arena_format(arena, "LOCAL_WORLD_SIZE=%d", count);
    list[used++] = yd__arena_format(arena, "MASTER_ADDR=%s", YD__SPAWN_ADDRESS);
    list[used++] = yd__arena_format(arena, "MASTER_PORT=%d", plan->port);
    list[used++] = yd__arena_format(arena, YD__LAUNCHER_VARIABLE "=%d", (int)getpid());
    list[used++] = yd__arena_format(arena, YD__LISTENER_VARIABLE "=%d", plan->handed_listener);
    if (arena->failed) return NULL;
    for (size_t i = 0; i < inherited; i++) {
        bool hidden = false;
        for (int own = 0; own < YD__SPAWN_VARIABLES; own++)
            hidden |= strncmp(environ[i], list[own], strcspn(list[own], "=") + 1) == 0;
        if (!hidden) list[used++] = environ[i];
    }
    return list;
}

/* Returns an errno code. */
static int yd__spawn_process(const yd__spawn_plan *plan, char **environment, bool hand_listener,
                             pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    int code = posix_spawn_file_actions_init(&actions);
    if (code != 0) return code;
    code = posix_spawnattr_init(&attributes);
    if (code == 0) {
        posix_spawnattr_setsigmask(&attributes, &plan->mask);
        posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
        if (hand_listener)
            code =
                posix_spawn_file_actions_adddup2(&actions, plan->listener, plan->handed_listener);
        if (code == 0)
            code = posix_spawn(pid, plan->program, &actions, &attributes, plan->argv, environment);
        posix_spawnattr_destroy(&attributes);
    }
    posix_spawn_file_actions_destroy(&actions);
    return code;
}

static yd__status yd__spawn_rank(yd__spawn_job *job, const yd__spawn_plan *plan, int rank,
                                 yd__error *err)
{
    yd__arena arena = YD__ZERO;
    pid_t pid = 0;
    char **environment = yd__spawn_environment(plan, rank, job->count, &arena);
    int code = environment ? yd__spawn_process(plan, environment, rank == 0, &pid) : ENOMEM;
    yd__arena_free(&arena);
    if (code != 0)
        return YD__FAIL_ERRNO(err, code, "cannot run %s as rank %d", plan->program, rank);
    job->ranks[rank] = pid;
    job->running++;
    return YD__OK;
}

/* By its real path where that still exists, so that ps and top show the ranks by name. */
static void yd__spawn_find_program(char *path, size_t size)
{
    static const char self[] = "/proc/self/exe";
    ssize_t length = readlink(self, path, size - 1);
    path[YD__MAX(length, 0)] = '\0';
    if (access(path, X_OK) != 0) memcpy(path, self, sizeof self);
}

/* The port is bound here and stays bound in rank 0, so no other job can ever be given it. */
static yd__status yd__spawn_start(yd__spawn_job *job, yd__spawn_plan *plan, yd__error *err)
{
    yd__address address;
    yd__status status = YD__OK;
    yd__spawn_find_program(plan->program, sizeof plan->program);
    YD__TRY(yd__address_resolve(YD__SPAWN_ADDRESS, 0, &address, err));
    plan->listener = yd__socket_listen(&address);
    plan->handed_listener = plan->listener < 0 ? -1 : fcntl(plan->listener, F_DUPFD_CLOEXEC, 3);
    plan->port = yd__address_port(&address);
    if (plan->handed_listener < 0)
        status = YD__FAIL_ERRNO(err, errno, "cannot listen on " YD__SPAWN_ADDRESS " for the ranks");
    for (int rank = 0; rank < job->count && status == YD__OK; rank++)
        status = yd__spawn_rank(job, plan, rank, err);
    yd__socket_close(&plan->listener);
    yd__socket_close(&plan->handed_listener);
    return status;
}

static void yd__spawn_signal_all(const yd__spawn_job *job, int signal_number)
{
    for (int rank = 0; rank < job->count; rank++)
        if (job->ranks[rank] > 0) kill(job->ranks[rank], signal_number);
}

static void yd__spawn_kill_all(yd__spawn_job *job)
{
    job->killing = true;
    yd__spawn_signal_all(job, SIGKILL);
}

/* A rank that a signal killed is taken as the cause even if it is not the first to be found: its
 * peers see its sockets close, and can exit, before the system reports its death. */
static void yd__spawn_record(yd__spawn_job *job, int rank, int status)
{
    if (status == 0 || job->killing) return;
    if (job->kill_time == 0) job->kill_time = yd__seconds() + YD__SPAWN_GRACE_SECONDS;
    if (!WIFSIGNALED(status)) {
        if (job->exit_code == 0) job->exit_code = WEXITSTATUS(status);
        return;
    }
    int signal_number = WTERMSIG(status);
    yd__say(job->log, YD__LOG_ERROR, "rank %d was killed by signal %d (%s)", rank, signal_number,
            strsignal(signal_number));
    if (!job->rank_was_killed) job->exit_code = YD__SPAWN_SIGNAL_EXIT + signal_number;
    job->rank_was_killed = true;
}

static void yd__spawn_reap(yd__spawn_job *job)
{
    for (int rank = 0; rank < job->count; rank++) {
        int status = 0;
        if (job->ranks[rank] == 0 || waitpid(job->ranks[rank], &status, WNOHANG) == 0) continue;
        job->ranks[rank] = 0;
        job->running--;
        yd__spawn_record(job, rank, status);
    }
}

static void yd__spawn_stop(yd__spawn_job *job, int signal_number)
{
    if (!job->stopping) {
        job->stopping = true;
        job->stop_time = yd__seconds();
        yd__spawn_signal_all(job, signal_number);
    } else if (yd__seconds() > job->stop_time + YD__SPAWN_ECHO_SECONDS) {
        if (job->exit_code == 0) job->exit_code = YD__SPAWN_SIGNAL_EXIT + signal_number;
        yd__spawn_kill_all(job);
    }
}

static void yd__spawn_end_stragglers(yd__spawn_job *job)
{
    for (int rank = 0; rank < job->count; rank++)
        if (job->ranks[rank] > 0)
            YD__WARN(job->log, "killing rank %d, which still runs %g s after another failed", rank,
                     YD__SPAWN_GRACE_SECONDS);
    yd__spawn_kill_all(job);
}

static void yd__spawn_wait(yd__spawn_job *job, const sigset_t *signals)
{
    const struct timespec tick = {0, 100000000};
    while (job->running > 0) {
        int signal_number = sigtimedwait(signals, NULL, &tick);
        if (signal_number > 0 && signal_number != SIGCHLD) yd__spawn_stop(job, signal_number);
        yd__spawn_reap(job);
        if (!job->killing && job->kill_time > 0 && yd__seconds() > job->kill_time)
            yd__spawn_end_stragglers(job);
    }
    /* A late signal has nothing left to stop, and must not replace the exit code. */
    const struct timespec no_time = {0, 0};
    while (sigtimedwait(signals, NULL, &no_time) > 0) {
    }
}

/* Signals are blocked and then waited for, which needs no handler and no global. */
yd__status yd__spawn_ranks(int count, char **argv, const yd__log *log, int *exit_code,
                           yd__error *err)
{
    if (count < 1 || count > YD__MAX_RANKS)
        return YD__FAIL(err, YD__ERR_ARG, "--nproc-per-node is %d; it must be from 1 to %d", count,
                        (int)YD__MAX_RANKS);
    yd__spawn_job job = YD__ZERO;
    job.log = log;
    job.count = count;
    job.ranks = YD__NEW(pid_t, count);
    if (!job.ranks) return YD__FAIL_MEMORY(err);

    yd__spawn_plan plan = YD__ZERO;
    plan.argv = argv;
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGCHLD);
    pthread_sigmask(SIG_BLOCK, &signals, &plan.mask);
    struct sigaction by_default, on_child; /* an ignored SIGCHLD would discard the exit codes */
    memset(&by_default, 0, sizeof by_default);
    by_default.sa_handler = SIG_DFL;
    sigaction(SIGCHLD, &by_default, &on_child);

    yd__status status = yd__spawn_start(&job, &plan, err);
    if (status != YD__OK) yd__spawn_kill_all(&job);
    yd__spawn_wait(&job, &signals);

    sigaction(SIGCHLD, &on_child, NULL);
    pthread_sigmask(SIG_SETMASK, &plan.mask, NULL);
    yd__free(job.ranks);
    *exit_code = job.exit_code;
    return status;
}

yd__status yd__spawn_follow_launcher(const yd__launch *launch, yd__error *err)
{
    if (launch->launcher != YD__LAUNCHER_OWN) return YD__OK;
    if (prctl(PR_SET_PDEATHSIG, (unsigned long)SIGKILL) != 0)
        return YD__FAIL_ERRNO(err, errno, "cannot tie this rank to its launcher");
    if (getppid() == launch->launcher_pid) return YD__OK;
    return YD__FAIL(err, YD__ERR_PEER, "the launcher (process %d) has ended", launch->launcher_pid);
}
