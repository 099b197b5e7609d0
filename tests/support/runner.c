/* Runs the tests whose names contain an argument, YOLODIST_TEST_JOBS at a time. */
#include "support/runner.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "support/test.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* The time limit only turns a hang into a failure; it is far above what any test needs. */
enum { MAX_TESTS = 2048, MAX_JOBS = 64, TIME_LIMIT_SECONDS = 900 };

typedef enum outcome { PASSED, FAILED, SKIPPED, OUTCOMES } outcome;

typedef struct test {
    char name[128];
    void (*run)(void);
} test;

typedef struct job {
    volatile sig_atomic_t process; /* which leads a group; 0 while the job is free */
    const test *test;
    double started;
    FILE *held_output; /* NULL if the test runs alone, and prints as it goes */
    char scratch[PATH_MAX];
} job;

static test tests[MAX_TESTS];
static int test_count;
static job jobs[MAX_JOBS];

char test_repo_folder[PATH_MAX];

void test_register(const char *file, const char *name, void (*run)(void))
{
    if (test_count == MAX_TESTS) abort();
    const char *base = yd__path_name(file), *suffix = strstr(base, "_test.c");
    int length = (int)(suffix ? (size_t)(suffix - base) : strlen(base));
    yd__format(tests[test_count].name, sizeof tests[0].name, "%.*s/%s", length, base, name);
    tests[test_count++].run = run;
}

static void remove_tree(const char *path)
{
    if (unlink(path) == 0) return;
    chmod(path, 0700);
    DIR *folder = opendir(path);
    if (!folder) return;
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        char child[PATH_MAX];
        yd__format(child, sizeof child, "%s/%s", path, entry->d_name);
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0) remove_tree(child);
    }
    closedir(folder);
    rmdir(path);
}

static void end_running_tests(int signal_number)
{
    for (int i = 0; i < MAX_JOBS; i++)
        if (jobs[i].process > 0) kill(-jobs[i].process, SIGKILL);
    _exit(128 + signal_number);
}

/* Ranks keep a secret under the home folder, which must not be the real one. The variables of a GPU
 * job that runs the tests would make training on the CPU an error. */
static void set_scratch_environment(const char *scratch)
{
    static const char *const unset[] = {"YOLODIST_TOKEN", "SLURM_GPUS_ON_NODE", "SLURM_STEP_GPUS",
                                        "SLURM_JOB_GPUS"};
    char config[PATH_MAX];
    yd__format(config, sizeof config, "%s/.config", scratch);
    CHECK_EQ(setenv("HOME", scratch, 1), 0);
    CHECK_EQ(setenv("XDG_CONFIG_HOME", config, 1), 0);
    for (int i = 0; i < YD__COUNT(unset); i++) CHECK_EQ(unsetenv(unset[i]), 0);
}

__attribute__((noreturn)) static void run_in_child(const job *own)
{
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    signal(SIGHUP, SIG_DFL); /* the tests may run under nohup */
    if (own->held_output) {
        const int file = fileno(own->held_output);
        CHECK_GE(dup2(file, STDOUT_FILENO), 0);
        CHECK_GE(dup2(file, STDERR_FILENO), 0);
    }
    for (int i = 0; i < MAX_JOBS; i++)
        if (jobs[i].held_output) fclose(jobs[i].held_output);
    CHECK_EQ(setpgid(0, 0), 0);
    CHECK_EQ(chdir(own->scratch), 0);
    set_scratch_environment(own->scratch);
    alarm(TIME_LIMIT_SECONDS);
    own->test->run();
    exit(EXIT_SUCCESS); /* not _exit, so that a leak checker runs */
}

static job *job_of(pid_t process)
{
    for (int i = 0; i < MAX_JOBS; i++)
        if (jobs[i].process == process) return &jobs[i];
    return NULL;
}

static void start(const test *chosen, bool holds_output)
{
    job *own = job_of(0);
    const char *temporary = getenv("TMPDIR");
    yd__format(own->scratch, sizeof own->scratch, "%s/yolodist-test-XXXXXX",
               temporary ? temporary : "/tmp");
    CHECK(mkdtemp(own->scratch));
    own->held_output = holds_output ? tmpfile() : NULL;
    if (holds_output) CHECK(own->held_output);
    own->test = chosen;
    own->started = yd__seconds();
    fflush(NULL);
    const pid_t child = fork();
    CHECK_GE(child, 0);
    if (child == 0) run_in_child(own);
    own->process = child;
}

static void print_held_output(job *own)
{
    char bytes[4096];
    if (!own->held_output) return;
    rewind(own->held_output);
    for (size_t size; (size = fread(bytes, 1, sizeof bytes, own->held_output)) > 0;)
        fwrite(bytes, 1, size, stdout);
    fclose(own->held_output);
    own->held_output = NULL;
}

static outcome finish_one(void)
{
    static const char *const words[OUTCOMES] = {"ok  ", "FAIL", "skip"};
    int status = 0;
    job *own = NULL;
    while (!own) {
        const pid_t child = wait(&status);
        if (child <= 0) CHECK_EQ(errno, EINTR);
        own = job_of(child);
    }
    kill(-own->process, SIGKILL); /* whatever a failed test left running */
    own->process = 0;
    remove_tree(own->scratch);
    print_held_output(own);
    if (WIFSIGNALED(status)) printf("    ended by: %s\n", strsignal(WTERMSIG(status)));
    outcome result = status == 0 ? PASSED : FAILED;
    if (WIFEXITED(status) && WEXITSTATUS(status) == TEST_EXIT_SKIPPED) result = SKIPPED;
    printf("%s %s (%.2f s)\n", words[result], own->test->name, yd__seconds() - own->started);
    fflush(stdout);
    return result;
}

static bool is_selected(const char *name, int filter_count, char **filters)
{
    for (int i = 0; i < filter_count; i++)
        if (strstr(name, filters[i])) return true;
    return filter_count == 0;
}

static int job_count(void)
{
    const char *text = getenv("YOLODIST_TEST_JOBS");
    int64_t count = 1;
    if (text && (!yd__parse_int(text, strlen(text), &count) || count < 1 || count > MAX_JOBS))
        FAIL("YOLODIST_TEST_JOBS must be from 1 to %d, not '%s'", MAX_JOBS, text);
    return (int)count;
}

int main(int argc, char **argv)
{
    const int most = job_count();
    int totals[OUTCOMES] = {0, 0, 0}, running = 0;
    CHECK(getcwd(test_repo_folder, sizeof test_repo_folder));
    signal(SIGINT, end_running_tests);
    signal(SIGTERM, end_running_tests);
    for (int i = 0; i < test_count; i++) {
        if (!is_selected(tests[i].name, argc - 1, argv + 1)) continue;
        for (; running >= most; running--) totals[finish_one()]++;
        start(&tests[i], most > 1);
        running++;
    }
    for (; running > 0; running--) totals[finish_one()]++;
    printf("%d passed, %d failed, %d skipped\n", totals[PASSED], totals[FAILED], totals[SKIPPED]);
    return totals[FAILED] > 0 || totals[PASSED] + totals[SKIPPED] == 0;
}
