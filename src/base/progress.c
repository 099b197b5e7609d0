#include "base/progress.h"

#include "base/clock.h"
#include "base/text.h"

#define YD__PROGRESS_INTERVAL 0.1 /* seconds */
enum { YD__PROGRESS_BAR_WIDTH = 10 };

void yd__progress_start(yd__progress *progress, const yd__log *log, const char *label, int64_t done,
                        int64_t total)
{
    progress->log = log;
    yd__format(progress->label, sizeof progress->label, "%s", label);
    progress->first = progress->done = done;
    progress->total = total;
    progress->started = yd__seconds();
    progress->shown = progress->started - 2 * YD__PROGRESS_INTERVAL;
}

/* 0:07 or 2:05:07. */
static void yd__progress_clock(char *out, size_t size, double seconds)
{
    int whole = (int)YD__MIN(seconds + 0.5, 1e9);
    if (whole < 3600)
        yd__format(out, size, "%d:%02d", whole / 60, whole % 60);
    else
        yd__format(out, size, "%d:%02d:%02d", whole / 3600, whole / 60 % 60, whole % 60);
}

/* The bar comes last, so that a narrow terminal cuts it and not the figures. */
static void yd__progress_log(const yd__progress *progress, yd_log_level level, const char *detail,
                             double now)
{
    double taken = now - progress->started, count = (double)(progress->done - progress->first);
    int64_t left = YD__MAX(progress->total - progress->done, 0);
    bool is_running = level == YD_LOG_PROGRESS;
    char clock[32], pace[96] = "", bar[YD__PROGRESS_BAR_WIDTH + 8] = "", total[24];
    if (count > 0 && taken > 0) {
        double rate = count / taken;
        yd__progress_clock(clock, sizeof clock, is_running ? (double)left / rate : taken);
        yd__format(pace, sizeof pace, "  %.*f img/s  %s%s", rate < 100, rate, clock,
                   is_running ? " left" : "");
    }
    if (is_running && progress->total > 0) {
        int empty = (int)YD__CEIL_DIV(left * YD__PROGRESS_BAR_WIDTH, progress->total);
        yd__format(bar, sizeof bar, "  [%.*s%.*s]", YD__PROGRESS_BAR_WIDTH - empty, "##########",
                   empty, "----------");
    }
    int digits = (int)yd__format(total, sizeof total, "%lld", (long long)progress->total);
    yd__log_printf(progress->log, level, "%s  %*lld/%s%s%s%s%s", progress->label, digits,
                   (long long)progress->done, total, detail && *detail ? "  " : "",
                   detail ? detail : "", pace, bar);
}

void yd__progress_update(yd__progress *progress, int64_t done, const char *detail)
{
    double now = yd__seconds();
    progress->done = done;
    if (now - progress->shown < YD__PROGRESS_INTERVAL) return;
    progress->shown = now;
    yd__progress_log(progress, YD_LOG_PROGRESS, detail, now);
}

void yd__progress_finish(const yd__progress *progress, const char *detail)
{
    yd__progress_log(progress, YD_LOG_INFO, detail, yd__seconds());
}
