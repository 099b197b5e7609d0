#include "support/test.h"

#include "base/file.h"
#include "base/text.h"
#include "support/runner.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static yd__arena test_arena;
static yd__buffer logged;

yd_error test_error;
const char *test_context;
bool test_failure_aborts;

void test_fail(const char *file, int line, const char *format, ...)
{
    char message[16384];
    va_list args;
    va_start(args, format);
    yd__vformat(message, sizeof message, format, args);
    va_end(args);
    printf("    %s:%d: %s\n", file, line, message);
    if (test_context) printf("    in %s\n", test_context);
    fflush(NULL);
    if (test_failure_aborts) abort();
    _exit(EXIT_FAILURE);
}

void test_skip(const char *reason)
{
    printf("    %s\n", reason);
    fflush(NULL);
    _exit(TEST_EXIT_SKIPPED);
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

void test_check_lacks(const char *file, int line, const char *what, const char *got,
                      const char *part)
{
    if (strstr(got, part)) test_fail(file, line, "%s holds \"%s\": \"%s\"", what, part, got);
}

void test_check_bytes(const char *file, int line, const char *what, const void *got,
                      const void *wanted, size_t size)
{
    const uint8_t *left = got, *right = wanted;
    for (size_t i = 0; i < size; i++)
        if (left[i] != right[i])
            test_fail(file, line, "byte %zu of %zu of %s is %#x, not %#x", i, size, what, left[i],
                      right[i]);
}

static void collect_line(void *user, yd_log_level level, const char *line)
{
    (void)user;
    yd__buffer_format(&logged, "%s%s\n", level == YD_LOG_WARNING ? "warning: " : "", line);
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
    return test_format("%s/%s", test_repo_folder, relative);
}

const char *test_shared_path(const char *relative)
{
    const char *path = test_format("%s/../shared/%s", test_repo_folder, relative);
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
    if (size > 0) CHECK_EQ(fwrite(bytes, 1, size, file), size);
    CHECK_EQ(fclose(file), 0);
}

void test_write_file(const char *path, const char *text)
{
    test_write_bytes(path, text, strlen(text));
}
