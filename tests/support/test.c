#include "support/test.h"

#include "base/file.h"
#include "base/text.h"
#include "base/thread.h"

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
enum { MAX_TESTS = 2048, EXIT_SKIPPED = 77, TIME_LIMIT_SECONDS = 900 };

typedef enum outcome { PASSED, FAILED, SKIPPED } outcome;

static struct {
    char name[128];
    void (*run)(void);
} tests[MAX_TESTS];
static int test_count;
static char repo_folder[PATH_MAX];
static yd__arena test_arena;
static yd__buffer logged;
static volatile sig_atomic_t running_group;

yd__error test_error;

void test_register(const char *file, const char *name, void (*run)(void))
{
    if (test_count == MAX_TESTS) abort();
    const char *base = yd__path_name(file), *suffix = strstr(base, "_test.c");
    int length = (int)(suffix ? (size_t)(suffix - base) : strlen(base));
    yd__format(tests[test_count].name, sizeof tests[0].name, "%.*s/%s", length, base, name);
    tests[test_count++].run = run;
}

void test_fail(const char *file, int line, const char *format, ...)
{
    char message[16384];
    va_list args;
    va_start(args, format);
    yd__vformat(message, sizeof message, format, args);
    va_end(args);
    printf("    %s:%d: %s\n", file, line, message);
    fflush(NULL);
    _exit(EXIT_FAILURE);
}

void test_skip(const char *reason)
{
    printf("    %s\n", reason);
    fflush(NULL);
    _exit(EXIT_SKIPPED);
}

void test_check_int(const char *file, int line, const char *what, long long got, long long wanted)
{
    if (got != wanted) test_fail(file, line, "%s is %lld, not %lld", what, got, wanted);
}

void test_check_near(const char *file, int line, const char *what, double got, double wanted,
                     double tolerance)
{
    if (!(fabs(got - wanted) <= tolerance))
        test_fail(file, line, "%s is %.9g, not %.9g within %.3g", what, got, wanted, tolerance);
}

void test_check_text(const char *file, int line, const char *what, const char *got,
                     const char *wanted, bool whole)
{
    if (got && (whole ? strcmp(got, wanted) == 0 : strstr(got, wanted) != NULL)) return;
    test_fail(file, line, "%s %s \"%s\": \"%s\"", what, whole ? "is not" : "lacks", wanted,
              got ? got : "(null)");
}

static void collect_line(void *user, yd__log_level level, const char *line)
{
    (void)user;
    yd__buffer_format(&logged, "%s%s\n", level == YD__LOG_WARNING ? "warning: " : "", line);
}

const yd__log test_log = {collect_line, NULL};

const char *test_logged(void)
{
    return logged.data ? logged.data : "";
}

void *test_alloc(size_t count, size_t size)
{
    void *block = yd__arena_alloc(&test_arena, count, size);
    CHECK(block);
    return block;
}

char *test_format(const char *format, ...)
{
    char nothing[1];
    va_list args;
    va_start(args, format);
    size_t size = yd__vformat(nothing, sizeof nothing, format, args) + 1;
    va_end(args);
    char *text = (char *)test_alloc(size, 1);
    va_start(args, format);
    yd__vformat(text, size, format, args);
    va_end(args);
    return text;
}

char *test_read_file(const char *path, size_t *size)
{
    yd__buffer contents = YD__ZERO;
    CHECK_OK(yd__file_read(path, SIZE_MAX, &contents, &test_error));
    char *copy = yd__arena_text(&test_arena, contents.data, contents.size);
    if (size) *size = contents.size;
    yd__buffer_free(&contents);
    return copy;
}

const char *test_repo_path(const char *relative)
{
    return test_format("%s/%s", repo_folder, relative);
}

const char *test_shared_path(const char *relative)
{
    const char *path = test_format("%s/../shared/%s", repo_folder, relative);
    if (access(path, R_OK) != 0) test_skip(test_format("needs ../shared/%s", relative));
    return path;
}

const char *test_program(void)
{
    const char *program = getenv("YOLODIST_PROGRAM");
    return program ? program : test_repo_path("build/yolodist");
}

void test_write_bytes(const char *path, const void *bytes, size_t size)
{
    CHECK_OK(yd__make_folders(yd__path_folder(&test_arena, path), &test_error));
    FILE *file = fopen(path, "wb");
    if (!file) FAIL("cannot write %s", path);
    CHECK(size == 0 || fwrite(bytes, 1, size, file) == size);
    CHECK(fclose(file) == 0);
}

void test_write_file(const char *path, const char *text)
{
    test_write_bytes(path, text, strlen(text));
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

static void end_running_test(int signal_number)
{
    if (running_group > 0) kill(-running_group, SIGKILL);
    _exit(128 + signal_number);
}

static outcome run_alone(void (*run)(void))
{
    char scratch[PATH_MAX];
    const char *temporary = getenv("TMPDIR");
    yd__format(scratch, sizeof scratch, "%s/yolodist-test-XXXXXX", temporary ? temporary : "/tmp");
    CHECK(mkdtemp(scratch));
    fflush(NULL);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        signal(SIGINT, SIG_DFL);
        signal(SIGTERM, SIG_DFL);
        CHECK(setpgid(0, 0) == 0 && chdir(scratch) == 0);
        alarm(TIME_LIMIT_SECONDS);
        run();
        exit(EXIT_SUCCESS); /* not _exit, so that a leak checker runs */
    }
    running_group = child;
    int status = 0;
    while (waitpid(child, &status, 0) < 0) CHECK(errno == EINTR);
    kill(-child, SIGKILL); /* whatever a failed test left running */
    running_group = 0;
    remove_tree(scratch);
    if (WIFSIGNALED(status)) printf("    ended by: %s\n", strsignal(WTERMSIG(status)));
    if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED) return SKIPPED;
    return status == 0 ? PASSED : FAILED;
}

static bool is_selected(const char *name, int filter_count, char **filters)
{
    for (int i = 0; i < filter_count; i++)
        if (strstr(name, filters[i])) return true;
    return filter_count == 0;
}

int main(int argc, char **argv)
{
    static const char *const words[] = {"ok  ", "FAIL", "skip"};
    int totals[3] = {0, 0, 0};
    CHECK(getcwd(repo_folder, sizeof repo_folder));
    signal(SIGINT, end_running_test);
    signal(SIGTERM, end_running_test);
    for (int i = 0; i < test_count; i++) {
        if (!is_selected(tests[i].name, argc - 1, argv + 1)) continue;
        double start = yd__seconds();
        outcome result = run_alone(tests[i].run);
        totals[result]++;
        printf("%s %s (%.2f s)\n", words[result], tests[i].name, yd__seconds() - start);
    }
    printf("%d passed, %d failed, %d skipped\n", totals[PASSED], totals[FAILED], totals[SKIPPED]);
    return totals[FAILED] > 0 || totals[PASSED] + totals[SKIPPED] == 0;
}
