#include "base/log.h"

#include "base/text.h"

void yd__say(const yd__log *log, yd__log_level level, const char *format, ...)
{
    if (!log || !log->write) return;
    char line[4096];
    va_list args;
    va_start(args, format);
    yd__vformat(line, sizeof line, format, args);
    va_end(args);
    log->write(log->user, level, line);
}
