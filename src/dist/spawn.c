#include "dist/spawn.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "base/thread.h"
#include "dist/socket.h"
#include "dist/system.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifndef _GNU_SOURCE /* with which unistd.h declares it */
extern char **environ;
#endif

/* Time for the other ranks to notice a failure and say so. */
#define YD__SPAWN_GRACE_SECONDS 5.0
/* The pause before a restart doubles each time, so that restarts outlast an outage. */
#define YD__SPAWN_FIRST_PAUSE_SECONDS 0.5
#define YD__SPAWN_LONGEST_PAUSE_SECONDS 30.0
enum { YD__SPAWN_VARIABLES = 10 };

typedef struct yd__spawn_job {
    const yd__log *log;
    pid_t *ranks; /* 0 when not running */
    int first_rank, count, running;
    int exit_code;
    bool rank_was_killed; /* by somebody else */
    bool killing;
    double kill_time; /* 0 while no rank has failed */
    bool stopping;
    double stop_time;
} yd__spawn_job;

typedef struct yd__spawn_plan {
    char program[PATH_MAX];
    const yd__spawn_settings *settings;
    sigset_t mask; /* the caller's, for the ranks */
    int port;
    const char *secret;
    int listener, restart_state; /* for rank 0; either may be -1 */
} yd__spawn_plan;

bool yd__stop_signal_is_handled(int number)
{
    struct sigaction inherited;
    if (number == SIGINT || number == SIGTERM || number == SIGUSR1) return true;
    return sigaction(number, NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN;
}

/* Empty for -1, which counts as unset. */
static char *yd__spawn_descriptor_variable(yd__arena *arena, const char *name, int fd)
{
    return fd < 0 ? yd__arena_format(arena, "%s=", name)
                  : yd__arena_format(arena, "%s=%d", name, fd);
}

/* Ours come first, and hide inherited ones of the same name. NULL when memory ran out. */
static char **yd__spawn_environment(const yd__spawn_plan *plan, int local_rank, yd__arena *arena)
{
    const yd__spawn_settings *settings = plan->settings;
    const int rank = settings->node_rank * settings->count + local_rank;
    size_t inherited = 0, used = 0;
    while (environ && environ[inherited]) inherited++;
    char **list = YD__ARENA_NEW(arena, char *, YD__SPAWN_VARIABLES + inherited + 1);
    if (!list) return NULL;
    list[used++] = yd__arena_format(arena, "RANK=%d", rank);
    list[used++] = yd__arena_format(arena, "WORLD_SIZE=%d", settings->node_count * settings->count);
    list[used++] = yd__arena_format(arena, "LOCAL_RANK=%d", local_rank);
    list[used++] = yd__arena_format(arena, "LOCAL_WORLD_SIZE=%d", settings->count);
    list[used++] = yd__arena_format(arena, "MASTER_ADDR=%s",
                                    settings->node_count > 1 ? settings->address : YD__LOOPBACK);
    list[used++] = yd__arena_format(arena, "MASTER_PORT=%d", plan->port);
    list[used++] = yd__arena_format(arena, YD__LAUNCHER_VARIABLE "=%d", (int)getpid());
    list[used++] = yd__arena_format(arena, YD__TOKEN_VARIABLE "=%s", plan->secret);
    list[used++] = yd__spawn_descriptor_variable(arena, YD__LISTENER_VARIABLE,
                                                 rank == 0 ? plan->listener : -1);
    list[used++] = yd__spawn_descriptor_variable(arena, YD__RESTART_STATE_VARIABLE,
                                                 rank == 0 ? plan->restart_state : -1);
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
static int yd__spawn_process(const yd__spawn_plan *plan, char **environment, pid_t *pid)
{
    posix_spawnattr_t attributes;
    int code = posix_spawnattr_init(&attributes);
    if (code != 0) return code;
    posix_spawnattr_setsigmask(&attributes, &plan->mask);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    code = posix_spawn(pid, plan->program, NULL, &attributes, plan->settings->argv, environment);
    posix_spawnattr_destroy(&attributes);
    return code;
}

/* Clears close-on-exec for rank 0's spawn. No other thread exists that could exec meanwhile. */
static void yd__spawn_set_inherited(const yd__spawn_plan *plan, bool is_inherited)
{
    if (plan->listener >= 0) fcntl(plan->listener, F_SETFD, is_inherited ? 0 : FD_CLOEXEC);
    if (plan->restart_state >= 0)
        fcntl(plan->restart_state, F_SETFD, is_inherited ? 0 : FD_CLOEXEC);
}

static yd_status yd__spawn_rank(yd__spawn_job *job, const yd__spawn_plan *plan, int local_rank,
                                yd_error *err)
{
    const int rank = job->first_rank + local_rank;
    yd__arena arena = YD__ZERO;
    pid_t pid = 0;
    char **environment = yd__spawn_environment(plan, local_rank, &arena);
    yd__spawn_set_inherited(plan, rank == 0);
    int code = environment ? yd__spawn_process(plan, environment, &pid) : ENOMEM;
    yd__spawn_set_inherited(plan, false);
    yd__arena_free(&arena);
    if (code != 0)
        return YD__FAIL_ERRNO(err, code, "cannot run %s as rank %d", plan->program, rank);
    job->ranks[local_rank] = pid;
    job->running++;
    return YD_OK;
}

/* The port is bound here and stays bound in rank 0, so no other job can ever be given it. */
static yd_status yd__spawn_listen(yd__spawn_plan *plan, yd_error *err)
{
    const int wanted = plan->settings->port;
    yd__address address;
    YD__TRY(yd__address_resolve(YD__LOOPBACK, wanted, &address, err));
    plan->listener = yd__socket_listen(&address);
    if (plan->listener < 0 && wanted > 0) {
        YD__INFO(plan->settings->log,
                 "--master-port %d cannot be used (%s); on one machine any free port will do",
                 wanted, strerror(errno));
        yd__address_set_port(&address, 0);
        plan->listener = yd__socket_listen(&address);
    }
    if (plan->listener < 0)
        return YD__FAIL_ERRNO(err, errno, "cannot listen on " YD__LOOPBACK " for the ranks");
    plan->port = yd__address_port(&address);
    return YD_OK;
}

static yd_status yd__spawn_start(yd__spawn_job *job, yd__spawn_plan *plan, yd_error *err)
{
    yd_status status = YD_OK;
    yd__system_program(plan->program);
    plan->port = plan->settings->port;
    if (plan->settings->node_count == 1 && job->count > 1) status = yd__spawn_listen(plan, err);
    for (int rank = 0; rank < job->count && status == YD_OK; rank++)
        status = yd__spawn_rank(job, plan, rank, err);
    yd__socket_close(&plan->listener);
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
    yd__log_printf(job->log, YD__LOG_ERROR, "rank %d was killed by signal %d (%s)", rank,
                   signal_number, strsignal(signal_number));
    if (!job->rank_was_killed) job->exit_code = YD__EXIT_SIGNAL + signal_number;
    job->rank_was_killed = true;
}

static void yd__spawn_reap(yd__spawn_job *job)
{
    for (int rank = 0; rank < job->count; rank++) {
        int status = 0;
        if (job->ranks[rank] == 0 || waitpid(job->ranks[rank], &status, WNOHANG) == 0) continue;
        job->ranks[rank] = 0;
        job->running--;
        yd__spawn_record(job, job->first_rank + rank, status);
    }
}

static void yd__spawn_stop(yd__spawn_job *job, int signal_number)
{
    if (!job->stopping) {
        job->stopping = true;
        job->stop_time = yd__seconds();
        yd__spawn_signal_all(job, signal_number);
    } else if (signal_number == SIGINT &&
               yd__seconds() > job->stop_time + YD__SIGNAL_ECHO_SECONDS) {
        if (job->exit_code == 0) job->exit_code = YD__EXIT_SIGNAL + signal_number;
        yd__spawn_kill_all(job);
    }
}

static void yd__spawn_end_stragglers(yd__spawn_job *job)
{
    for (int rank = 0; rank < job->count; rank++)
        if (job->ranks[rank] > 0)
            YD__WARN(job->log, "killing rank %d, which still runs %g s after another failed",
                     job->first_rank + rank, YD__SPAWN_GRACE_SECONDS);
    yd__spawn_kill_all(job);
}

static void yd__spawn_wait(yd__spawn_job *job, const sigset_t *signals)
{
    const struct timespec tick = {0, 100000000};
    while (job->running > 0) {
        int signal_number = yd__system_take_signal(signals, &tick);
        if (signal_number > 0 && signal_number != SIGCHLD) yd__spawn_stop(job, signal_number);
        yd__spawn_reap(job);
        if (!job->killing && job->kill_time > 0 && yd__seconds() > job->kill_time)
            yd__spawn_end_stragglers(job);
    }
    /* A late signal has nothing left to stop, and must not replace the exit code. */
    const struct timespec no_time = {0, 0};
    for (int late = 0; (late = yd__system_take_signal(signals, &no_time)) > 0;)
        job->stopping |= late != SIGCHLD;
}

static bool yd__spawn_should_restart(const yd__spawn_job *job)
{
    if (job->exit_code == 0 || job->stopping) return false;
    return job->rank_was_killed ||
           (job->exit_code != YD__EXIT_USAGE && job->exit_code < YD__EXIT_SIGNAL);
}

/* Returns the stop signal that ended the pause, or 0. */
static int yd__spawn_pause(double seconds, const sigset_t *signals)
{
    const struct timespec tick = {0, 100000000};
    for (const double end = yd__seconds() + seconds; yd__seconds() < end;) {
        const int signal_number = yd__system_take_signal(signals, &tick);
        if (signal_number > 0 && signal_number != SIGCHLD) return signal_number;
    }
    return 0;
}

static yd_status yd__spawn_attempts(yd__spawn_plan *plan, pid_t *ranks, const sigset_t *signals,
                                    int *exit_code, yd_error *err)
{
    const yd__spawn_settings *settings = plan->settings;
    double pause = YD__SPAWN_FIRST_PAUSE_SECONDS;
    for (int restart = 1;; restart++) {
        yd__spawn_job job = YD__ZERO;
        job.log = settings->log;
        job.ranks = ranks;
        job.first_rank = settings->node_rank * settings->count;
        job.count = settings->count;
        const yd_status status = yd__spawn_start(&job, plan, err);
        if (status != YD_OK) yd__spawn_kill_all(&job);
        yd__spawn_wait(&job, signals);
        *exit_code = job.exit_code;
        if (status != YD_OK || restart > settings->max_restarts || !yd__spawn_should_restart(&job))
            return status;
        YD__WARN(settings->log,
                 "starting the ranks again in %g s: restart %d of %d (--max-restarts)", pause,
                 restart, settings->max_restarts);
        const int stop_signal = yd__spawn_pause(pause, signals);
        if (stop_signal > 0) {
            *exit_code = YD__EXIT_SIGNAL + stop_signal;
            return YD_OK;
        }
        pause = YD__MIN(2 * pause, YD__SPAWN_LONGEST_PAUSE_SECONDS);
    }
}

/* Signals are blocked and then waited for, which needs no handler and no global. */
static yd_status yd__spawn_with_signals_blocked(yd__spawn_plan *plan, pid_t *ranks, int *exit_code,
                                                yd_error *err)
{
    sigset_t signals;
    sigemptyset(&signals);
    for (int i = 0; i < YD__STOP_SIGNALS; i++)
        if (yd__stop_signal_is_handled(yd__stop_signals[i]))
            sigaddset(&signals, yd__stop_signals[i]);
    sigaddset(&signals, SIGCHLD);
    pthread_sigmask(SIG_BLOCK, &signals, &plan->mask);
    struct sigaction by_default, on_child; /* an ignored SIGCHLD would discard the exit codes */
    memset(&by_default, 0, sizeof by_default);
    by_default.sa_handler = SIG_DFL;
    sigaction(SIGCHLD, &by_default, &on_child);

    const yd_status status = yd__spawn_attempts(plan, ranks, &signals, exit_code, err);

    sigaction(SIGCHLD, &on_child, NULL);
    pthread_sigmask(SIG_SETMASK, &plan->mask, NULL);
    return status;
}

yd_status yd__spawn_ranks(const yd__spawn_settings *settings, int *exit_code, yd_error *err)
{
    if ((int64_t)settings->count * settings->node_count > YD__MAX_RANKS)
        return YD__FAIL(err, YD_ERR_ARG, "--nnodes %d with %d ranks each is over the limit of %d",
                        settings->node_count, settings->count, (int)YD__MAX_RANKS);
    /* The ranks of one machine get a new secret, in their environment, which only their user can
     * read. */
    yd__token_text new_secret;
    YD__TRY(yd__token_generate(&new_secret, err));
    const char *given = getenv(YD__TOKEN_VARIABLE);
    yd__spawn_plan plan = YD__ZERO;
    plan.secret = new_secret.text;
    if (settings->node_count > 1) plan.secret = given ? given : "";
    plan.settings = settings;
    plan.listener = -1;
    plan.restart_state =
        settings->max_restarts > 0 ? yd__file_in_memory("yolodist-restart-state") : -1;
    if (settings->max_restarts > 0 && plan.restart_state < 0)
        return YD__FAIL_ERRNO(err, errno, "--max-restarts cannot keep track of the run");
    pid_t *ranks = YD__NEW(pid_t, settings->count);
    const yd_status status =
        ranks ? yd__spawn_with_signals_blocked(&plan, ranks, exit_code, err) : YD__FAIL_MEMORY(err);
    if (plan.restart_state >= 0) close(plan.restart_state);
    yd__free(ranks);
    return status;
}

yd_status yd__spawn_follow_launcher(const yd__launch *launch, yd_error *err)
{
    if (launch->launcher != YD__LAUNCHER_OWN) return YD_OK;
    if (!yd__system_die_with_parent())
        return YD__FAIL_ERRNO(err, errno, "cannot tie this rank to its launcher");
    if (getppid() == launch->launcher_pid) return YD_OK;
    return YD__FAIL(err, YD_ERR_PEER, "the launcher (process %d) has ended", launch->launcher_pid);
}
