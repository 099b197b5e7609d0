#include "base/log.h"

#include "base/text.h"
#include "base/utf8.h"

#include <string.h>

/* Escapes control codes, so that a file name cannot forge a line or send terminal commands. */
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

void yd__log_printf(const yd__log *log, yd_log_level level, const char *format, ...)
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

void yd__log_lines(const yd__log *log, const char *format, ...)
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

static void yd__user_log_write(void *context, yd_log_level level, const char *line)
{
    yd__user_log *user_log = (yd__user_log *)context;
    if (level == YD__LOG_ERROR) level = YD_LOG_WARNING;
    pthread_mutex_lock(&user_log->lock);
    user_log->callback.write(user_log->callback.user, level, line);
    pthread_mutex_unlock(&user_log->lock);
}

void yd__user_log_open(yd__user_log *user_log, yd_log_callback callback, void *user)
{
    user_log->log.write = callback ? yd__user_log_write : NULL;
    user_log->log.user = user_log;
    user_log->callback.write = callback;
    user_log->callback.user = user;
    pthread_mutex_init(&user_log->lock, NULL);
}

void yd__user_log_close(yd__user_log *user_log)
{
    pthread_mutex_destroy(&user_log->lock);
}
