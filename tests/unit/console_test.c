#include "base/progress.h"
#include "command/console.h"
#include "support/test.h"

static yd__console console;

static void open_console(void)
{
    FILE *out = fopen("out", "w"), *errors = fopen("errors", "w");
    CHECK(out && errors);
    yd__console_open(&console, out, errors);
}

static void check_printed(const char *out, const char *errors)
{
    yd__console_close(&console);
    CHECK(fclose(console.out) == 0 && fclose(console.errors) == 0);
    CHECK_TEXT(test_read_file("out", NULL), out);
    CHECK_TEXT(test_read_file("errors", NULL), errors);
}

static void say(yd__log_level level, const char *text)
{
    yd__say(&console.log, level, "%s", text);
}

TEST(console_splits_streams_and_neutralises_control_codes)
{
    open_console();
    say(YD__LOG_INFO, "猫\033[2J\r\xC2\x9B\xE9\nnext");
    say(YD__LOG_WARNING, "w");
    say(YD__LOG_ERROR, "e");
    check_printed("猫\\x1b[2J\\x0d\\x9b\\xe9\nnext\n", "warning: w\nerror: e\n");
}

TEST(console_of_another_rank_prints_errors_only)
{
    open_console();
    console.rank = 2;
    console.world_size = 4;
    console.terminal = true;
    for (int level = YD__LOG_INFO; level <= YD__LOG_ERROR; level++) say((yd__log_level)level, "x");
    check_printed("", "error on rank 2: x\n");
}

TEST(console_thins_out_progress_in_a_file)
{
    open_console();
    console.quiet_since += 3600;
    say(YD__LOG_PROGRESS, "too soon");
    console.quiet_since -= 3611;
    say(YD__LOG_PROGRESS, "due");
    say(YD__LOG_PROGRESS, "too soon again");
    check_printed("due\n", "");
}

TEST(console_redraws_progress_within_the_width_of_a_terminal)
{
    open_console();
    console.terminal = true; /* of 80 columns, since a file reports no width */
    say(YD__LOG_PROGRESS, test_format("%0200d", 0));
    say(YD__LOG_PROGRESS, test_format("%078d猫", 0));
    say(YD__LOG_INFO, "done");
    say(YD__LOG_PROGRESS, "a\nb");
    check_printed(
        test_format("\r\033[K%079d\r\033[K%078d\r\033[Kdone\n\r\033[Ka\\x0ab\r\033[K", 0, 0), "");
}

static int lines;
static yd__log_level last_level;
static const char *last_line;

static void record(void *user, yd__log_level level, const char *line)
{
    (void)user;
    lines++;
    last_level = level;
    last_line = test_format("%s", line);
}

TEST(progress_shows_rate_and_time_left_and_is_throttled)
{
    const yd__log log = {record, NULL};
    yd__progress progress;
    yd__progress_start(&progress, &log, "epoch 1/3", 10000, 100000);
    progress.started -= 10000;
    yd__progress_update(&progress, 30000, "box 0.05");
    CHECK_INT(last_level, YD__LOG_PROGRESS);
    CHECK_CONTAINS(last_line, "epoch 1/3   30000/100000  box 0.05  2.0 img/s  9:43:");
    CHECK_CONTAINS(last_line, " left  [###-------]");

    progress.shown += 3600;
    yd__progress_update(&progress, 100000, NULL);
    CHECK_INT(lines, 1);
    yd__progress_finish(&progress, NULL);
    CHECK_INT(last_level, YD__LOG_INFO);
    CHECK_CONTAINS(last_line, "epoch 1/3  100000/100000  9.0 img/s  2:46:");

    yd__progress_start(&progress, &log, "scan", 0, 0);
    yd__progress_update(&progress, 0, "");
    CHECK_TEXT(last_line, "scan  0/0");
}
