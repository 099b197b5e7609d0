#include "cuda/base/support.cuh"

#include "base/allocator.h"

#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

void yd__error_set(yd_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(err->text, sizeof err->text, format, args);
    va_end(args);
}

void yd__log_printf(const yd__log *log, yd_log_level level, const char *format, ...)
{
    if (!log || !log->write) return;
    char line[4096];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    log->write(log->user, level, line);
}

void *yd__cuda_new(size_t count, size_t size)
{
    count = YD__MAX(count, 1);
    return count <= SIZE_MAX / size ? yd__allocator_cleared(count * size) : nullptr;
}

void yd__cuda_delete(void *block)
{
    yd__allocator_release(block);
}

double yd__cuda_seconds()
{
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void yd__cuda_sleep(double seconds)
{
    const time_t whole = (time_t)seconds;
    const timespec span = {whole, (long)(1e9 * (seconds - (double)whole))};
    nanosleep(&span, nullptr);
}

/* Each sleep is a small share of the time waited, so that little is lost by oversleeping. */
void yd__cuda_pause(double start)
{
    const double waited = yd__cuda_seconds() - start;
    if (waited < 1e-3)
        sched_yield();
    else
        yd__cuda_sleep(YD__MIN(waited / 64, 1e-3));
}
