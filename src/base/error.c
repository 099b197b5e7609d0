#include "base/error.h"

#include "base/text.h"

#include <stdarg.h>
#include <string.h>

void yd__error_set(yd_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    yd__vformat(err->text, sizeof err->text, format, args);
    va_end(args);
}

static void yd__error_join(yd_error *err, const char *format, va_list args, const char *cause)
{
    yd_error joined;
    size_t length = yd__vformat(joined.text, sizeof joined.text, format, args);
    if (length < sizeof joined.text)
        yd__format(joined.text + length, sizeof joined.text - length, ": %s", cause);
    *err = joined;
}

int yd__error_set_errno(yd_error *err, int code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    yd__error_join(err, format, args, strerror(code));
    va_end(args);
    errno = code;
    return code;
}

void yd__error_prefix(yd_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    yd__error_join(err, format, args, err->text);
    va_end(args);
}
