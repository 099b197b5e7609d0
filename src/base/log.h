/* Messages for the user. The library never prints: it hands whole lines to a callback. */
#ifndef YD__BASE_LOG_H
#define YD__BASE_LOG_H

#include "base/api.h"
#include "base/common.h"

#include <pthread.h>

/* One more level, for the console and the dataset check. A program's callback gets such a
 * line as a warning. */
#define YD__LOG_ERROR ((yd_log_level)0)

enum { YD__LOG_LINE_SIZE = 8000 };

/* `line` is printable UTF-8: newlines, other control codes and stray bytes are escapes, as \x0a. A
 * log that is NULL or has no `write` is silent. */
typedef struct yd__log {
    yd_log_callback write;
    void *user;
} yd__log;

YD__SHARED void yd__log_printf(const yd__log *log, yd_log_level level, const char *format, ...)
    YD__PRINTF(3);
/* Information of several lines, such as --help. Only for the program's own text, never a name. */
YD__SHARED void yd__log_lines(const yd__log *log, const char *format, ...) YD__PRINTF(2);
#define YD__INFO(log, ...) yd__log_printf(log, YD_LOG_INFO, __VA_ARGS__)
#define YD__WARN(log, ...) yd__log_printf(log, YD_LOG_WARNING, __VA_ARGS__)

/* The log of a public handle. It calls the program's callback from one thread at a time. */
typedef struct yd__user_log {
    yd__log log, callback;
    pthread_mutex_t lock;
} yd__user_log;

/* `callback` may be NULL. The struct must not move until it is closed. */
YD__SHARED void yd__user_log_open(yd__user_log *user_log, yd_log_callback callback, void *user);
YD__SHARED void yd__user_log_close(yd__user_log *user_log);

#endif
