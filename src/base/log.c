#include "base/log.h"

#include "base/text.h"

#include <string.h>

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

void yd__say_lines(const yd__log *log, const char *format, ...)
{
    char text[4096];
    va_list args;
    va_start(args, format);
    yd__vformat(text, sizeof text, format, args);
    va_end(args);
    for (const char *line = text;; line++) {
        const int length = (int)strcspn(line, "\n");
        YD__INFO(log, "%.*s", length, line);
        line += length;
        if (!*line) return;
    }
}
