/* The test harness. Each TEST runs in a process of its own, in an empty scratch folder. */
#ifndef TESTS_SUPPORT_TEST_H
#define TESTS_SUPPORT_TEST_H

#include <math.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "base/error.h"
#include "base/log.h"

/* clang has another way than gcc's macros to say that a sanitizer is on. */
#ifdef __has_feature
#define TEST_HAS_FEATURE(name) __has_feature(name)
#else
#define TEST_HAS_FEATURE(name) 0
#endif
#if defined(__SANITIZE_THREAD__) || TEST_HAS_FEATURE(thread_sanitizer)
#define TEST_UNDER_TSAN
#endif
#if defined(TEST_UNDER_TSAN) || defined(__SANITIZE_ADDRESS__) || TEST_HAS_FEATURE(address_sanitizer)
#define TEST_UNDER_SANITIZER
#endif

void test_register(const char *file, const char *name, void (*run)(void));

#define TEST(name)                                                                                 \
    static void test_##name(void);                                                                 \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        test_register(__FILE__, #name, test_##name);                                               \
    }                                                                                              \
    static void test_##name(void)

/* What the test is at, for its failure to name; or NULL. */
extern const char *test_context;

/* Makes a failure call abort, since libFuzzer keeps an input only after a signal. */
extern bool test_failure_aborts;

/* Both end the test. */
__attribute__((noreturn)) void test_fail(const char *file, int line, const char *format, ...)
    YD__PRINTF(3);
__attribute__((noreturn)) void test_skip(const char *reason);

void test_check_int(const char *file, int line, const char *what, long long got, long long wanted);
void test_check_near(const char *file, int line, const char *what, double got, double wanted,
                     double tolerance);
void test_check_text(const char *file, int line, const char *what, const char *got,
                     const char *wanted, bool whole);

void test_check_lacks(const char *file, int line, const char *what, const char *got,
                      const char *part);
void test_check_bytes(const char *file, int line, const char *what, const void *got,
                      const void *wanted, size_t size);

#define FAIL(...) test_fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s", #condition))
#define CHECK_INT(got, wanted)                                                                     \
    test_check_int(__FILE__, __LINE__, #got, (long long)(got), (long long)(wanted))
#define CHECK_NEAR(got, wanted, tolerance)                                                         \
    test_check_near(__FILE__, __LINE__, #got, got, wanted, tolerance)
#define CHECK_TEXT(got, wanted) test_check_text(__FILE__, __LINE__, #got, got, wanted, true)
#define CHECK_CONTAINS(got, part) test_check_text(__FILE__, __LINE__, #got, got, part, false)
#define CHECK_LACKS(got, part) test_check_lacks(__FILE__, __LINE__, #got, got, part)
#define CHECK_BYTES(got, wanted, size) test_check_bytes(__FILE__, __LINE__, #got, got, wanted, size)

/* These compare numbers of any type, or pointers, and print both when they fail. A long double
 * holds every 64-bit integer. */
#define CHECK_EQ(left, right) TEST_COMPARE(left, ==, right)
#define CHECK_NE(left, right) TEST_COMPARE(left, !=, right)
#define CHECK_LT(left, right) TEST_COMPARE(left, <, right)
#define CHECK_LE(left, right) TEST_COMPARE(left, <=, right)
#define CHECK_GT(left, right) TEST_COMPARE(left, >, right)
#define CHECK_GE(left, right) TEST_COMPARE(left, >=, right)
#define TEST_COMPARE(left, relation, right)                                                        \
    __extension__({                                                                                \
        TEST_AUTO left_operand = (left);                                                           \
        TEST_AUTO right_operand = (right);                                                         \
        const long double left_value = TEST_NUMBER(left_operand);                                  \
        const long double right_value = TEST_NUMBER(right_operand);                                \
        if (!(left_value relation right_value))                                                    \
            FAIL("%s is %.20Lg, and %s is %.20Lg: not %s", #left, left_value, #right, right_value, \
                 #relation);                                                                       \
    })

/* Pass &test_error as the yd_error of calls under these two. */
extern yd_error test_error;
#define CHECK_OK(call) ((call) == YD_OK ? (void)0 : FAIL("%s: %s", #call, test_error.text))
#define CHECK_REFUSED(call, part)                                                                  \
    ((call) != YD_OK ? CHECK_CONTAINS(test_error.text, part) : FAIL("%s succeeded", #call))

/* A log that collects its lines in test_logged(); warnings begin "warning: ". */
extern const yd__log test_log;
const char *test_logged(void);

/* What these return lives until the test ends. */
void *test_alloc(size_t count, size_t size); /* cleared */
char *test_format(const char *format, ...) YD__PRINTF(1);
char *test_read_file(const char *path, size_t *size); /* `size` may be NULL */
const char *test_repo_path(const char *relative);
const char *test_shared_path(const char *relative); /* under ../shared; skips the test without it */
const char *test_program(void);                     /* the yolodist under test */

/* These make the folders on the way. */
void test_write_file(const char *path, const char *text);
void test_write_bytes(const char *path, const void *bytes, size_t size);

#ifdef __cplusplus
}

extern "C++" template <typename T> long double test_number(T value)
{
    return (long double)value;
}

extern "C++" template <typename T> long double test_number(T *value)
{
    return (long double)(uintptr_t)value;
}
#define TEST_AUTO auto
#define TEST_NUMBER(value) test_number(value)
#else
#define TEST_AUTO __auto_type
#define TEST_NUMBER(value)                                                                         \
    ((long double)__builtin_choose_expr(__builtin_classify_type(value) ==                          \
                                            __builtin_classify_type((void *)0),                    \
                                        (uintptr_t)(value), (value)))
#endif

#endif
