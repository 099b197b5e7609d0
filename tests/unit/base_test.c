#include "support/test.h"

#include "base/file.h"
#include "base/log.h"
#include "base/pool.h"
#include "base/random.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/value.h"

#include <dirent.h>
#include <limits.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static bool parses(const char *text, double wanted)
{
    double value = NAN;
    return yd__parse_real(text, strlen(text), &value) && value == wanted;
}

TEST(a_real_is_the_whole_token_or_nothing)
{
    CHECK(parses("5e-01", 0.5));
    CHECK(parses(".5", 0.5));
    CHECK(parses("-3.", -3));
    CHECK(parses("+30", 30));
    static const char *const bad[] = {"", ".", "1e", "0,5", "1.5x", " 1", "nan", "0x10", "1e999"};
    for (int i = 0; i < YD__COUNT(bad); i++) {
        double value = 0;
        if (yd__parse_real(bad[i], strlen(bad[i]), &value)) FAIL("accepted '%s'", bad[i]);
    }
}

TEST(an_integer_never_wraps)
{
    int64_t value = 0;
    CHECK(yd__parse_int("-9223372036854775808", 20, &value));
    CHECK_EQ(value, INT64_MIN);
    CHECK(!yd__parse_int("9223372036854775808", 19, &value));
    CHECK(!yd__parse_int("1.0", 3, &value));
    CHECK(!yd__parse_int("-", 1, &value));
}

TEST(a_written_real_has_a_dot_and_reads_back)
{
    char text[YD__REAL_TEXT_SIZE];
    yd__format_real(text, 1e-5);
    CHECK_TEXT(text, "1.0e-05");
    yd__format_real(text, 3);
    CHECK_TEXT(text, "3.0");
    yd__format_real(text, 0.1 + 0.2);
    CHECK_TEXT(text, "0.30000000000000004");
}

TEST(sizes_that_overflow_are_refused)
{
    yd__arena arena = YD__ZERO;
    CHECK(!yd__alloc(SIZE_MAX / 2, 4));
    CHECK(!yd__alloc_aligned(SIZE_MAX));
    CHECK(!yd__arena_alloc(&arena, SIZE_MAX / 2, 4));
    CHECK(arena.failed);
}

TEST(a_map_keeps_its_order_as_it_grows)
{
    yd__arena arena = YD__ZERO;
    yd__value *map = yd__value_new(&arena, YD__VALUE_MAP);
    for (int i = 0; i < 100; i++)
        yd__value_set(&arena, map, test_format("k%d", i % 50), yd__value_int(&arena, i));
    CHECK_INT(map->count, 50);
    CHECK_TEXT(map->keys[7]->text, "k7");
    CHECK_INT(yd__value_get(map, "k7")->integer, 57);
    yd__arena_free(&arena);
}

/* Saved runs replay these streams, so the bits are part of the checkpoint format. */
TEST(random_streams_never_change)
{
    yd__random random = yd__random_stream(1, YD__RANDOM_SAMPLE, 2, 3);
    CHECK_TEXT(test_format("%016llx", (unsigned long long)yd__random_bits(&random)),
               "e87a489d732c8966");
}

TEST(neighbouring_streams_are_normal_and_unrelated)
{
    enum { DRAWS = 40000 };
    double sum = 0, squares = 0, products = 0, previous = 0;
    for (int i = 0; i < DRAWS; i++) {
        yd__random random = yd__random_stream(0, YD__RANDOM_SAMPLE, 0, (uint64_t)i);
        double draw = yd__random_normal(&random);
        sum += draw, squares += draw * draw, products += draw * previous;
        previous = draw;
    }
    CHECK_NEAR(sum / DRAWS, 0, 0.02);
    CHECK_NEAR(squares / DRAWS, 1, 0.03);
    CHECK_NEAR(products / DRAWS, 0, 0.02);
}

static void count_task(void *context, int task, int thread)
{
    CHECK_GE(thread, 0);
    CHECK_LT(thread, 5);
    ((int *)context)[task]++;
}

TEST(a_pool_runs_each_task_once)
{
    yd__pool *pool = NULL;
    int runs[37] = {0};
    CHECK_OK(yd__pool_create(5, &pool, &test_error));
    for (int round = 0; round < 38 * 50; round++) yd__pool_run(pool, round % 38, count_task, runs);
    yd__pool_destroy(pool);
    for (int task = 0; task < 37; task++) CHECK_INT(runs[task], 50 * (37 - task));
}

TEST(a_failed_write_leaves_the_old_file_and_no_temp_file)
{
    yd__buffer contents = YD__ZERO;
    yd__buffer_format(&contents, "old");
    CHECK_OK(yd__file_write("file", &contents, &test_error));

    struct rlimit usual, tiny;
    CHECK_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
    tiny = usual;
    tiny.rlim_cur = 5;
    signal(SIGXFSZ, SIG_IGN);
    yd__buffer_format(&contents, " and far too long");
    CHECK_EQ(setrlimit(RLIMIT_FSIZE, &tiny), 0);
    yd_status status = yd__file_write("file", &contents, &test_error);
    CHECK_EQ(setrlimit(RLIMIT_FSIZE, &usual), 0);
    CHECK_REFUSED(status, "cannot write file");
    yd__buffer_free(&contents);

    CHECK_TEXT(test_read_file("file", NULL), "old");
    DIR *folder = opendir(".");
    CHECK(folder);
    int entries = 0;
    while (readdir(folder)) entries++;
    closedir(folder);
    CHECK_INT(entries, 3);
}

TEST(reading_refuses_what_is_not_the_file)
{
    yd__buffer contents = YD__ZERO;
    test_write_file("a/w.pt", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n");
    CHECK_REFUSED(yd__file_read("a", 100, &contents, &test_error), "a is a folder");
    CHECK_REFUSED(yd__file_read("b", 100, &contents, &test_error), "cannot open b");
    CHECK_REFUSED(yd__file_read("a/w.pt", 10, &contents, &test_error), "limit of 10 bytes");
    CHECK_REFUSED(yd__file_read("a/w.pt", 100, &contents, &test_error), "Git LFS pointer");
    yd__buffer_free(&contents);
}

static void write_many_times(void *letter)
{
    char bytes[4096];
    const yd__buffer contents = {memset(bytes, *(char *)letter, sizeof bytes), sizeof bytes, 0, 0};
    yd_error err;
    for (int i = 0; i < 100; i++)
        if (yd__file_write("file", &contents, &err) != YD_OK) FAIL("%s", err.text);
}

TEST(two_threads_may_replace_one_file)
{
    pthread_t other;
    char letters[] = "ab";
    CHECK_OK(yd__thread_start(&other, write_many_times, &letters[0], &test_error));
    write_many_times(&letters[1]);
    pthread_join(other, NULL);
}

TEST(a_file_with_the_longest_name_is_written_and_its_temp_file_is_known)
{
    const yd__buffer contents = {test_format("too long"), 8, 0, 0};
    const char *name = test_format("%0*d", NAME_MAX, 0);
    CHECK_EQ(mkdir("a", 0777), 0);
    const pid_t writer = fork();
    if (writer == 0) {
        CHECK_EQ(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}), 0);
        CHECK_EQ(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1, 1}), 0);
        signal(SIGXFSZ, SIG_DFL);
        _exit(yd__file_write(test_format("a/%s", name), &contents, &test_error));
    }
    CHECK_EQ(waitpid(writer, NULL, 0), writer);
    yd__file_remove_temps("a", test_format("%0*d", NAME_MAX, 1));
    CHECK_NE(rmdir("a"), 0);
    yd__file_remove_temps("a", name);
    CHECK_EQ(rmdir("a"), 0);

    CHECK_OK(yd__file_write(name, &contents, &test_error));
    CHECK_TEXT(test_read_file(name, NULL), contents.data);
}

static void note_mask(void *mask)
{
    pthread_sigmask(SIG_BLOCK, NULL, mask);
}

TEST(a_thread_leaves_its_own_faults_to_the_hosts_handlers)
{
    pthread_t thread;
    sigset_t mask;
    CHECK_OK(yd__thread_start(&thread, note_mask, &mask, &test_error));
    pthread_join(thread, NULL);
    CHECK(sigismember(&mask, SIGINT));
    CHECK(!sigismember(&mask, SIGSEGV));
    CHECK(!sigismember(&mask, SIGTRAP));
    CHECK(!sigismember(&mask, SIGSYS));
}

static void keep_level(void *kept, yd_log_level level, const char *line)
{
    (void)line;
    *(yd_log_level *)kept = level;
}

TEST(a_programs_log_gets_only_the_public_levels)
{
    yd_log_level level = YD_LOG_INFO;
    yd__user_log user_log;
    yd__user_log_open(&user_log, keep_level, &level);
    yd__log_printf(&user_log.log, YD__LOG_ERROR, "a bad label");
    CHECK_EQ(level, YD_LOG_WARNING);
    yd__log_printf(&user_log.log, YD_LOG_PROGRESS, "1/2");
    CHECK_EQ(level, YD_LOG_PROGRESS);
    yd__user_log_close(&user_log);
}
