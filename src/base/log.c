#include "base/log.h"

#include "base/text.h"
#include "base/utf8.h"

#include <string.h>

/* A name in a dataset must not be able to forge a line or steer the terminal. */
static void yd__log_escape(const char *text, char *line, size_t size)
{
    enum { LONGEST = 4 }; /* of an escape, and of a character */
    size_t used = 0;
    while (*text && used + LONGEST < size) {
        uint32_t code = 0;
        const int length = yd__utf8_decode(text, &code);
        if (length == 0 || yd__utf8_is_control(code)) {
            used += yd__format(line + used, size - used, "\\x%02x", (unsigned)code);
        } else {
            memcpy(line + used, text, (size_t)length);
            used += (size_t)length;
        }
        text += YD__MAX(length, 1);
    }
    line[used] = '\0';
}

void yd__say(const yd__log *log, yd_log_level level, const char *format, ...)
{
    if (!log || !log->write) return;
    char text[4096], line[YD__LOG_LINE_SIZE];
    va_list args;
    va_start(args, format);
    yd__vformat(text, sizeof text, format, args);
    va_end(args);
    yd__log_escape(text, line, sizeof line);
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
