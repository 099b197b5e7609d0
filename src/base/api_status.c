#include "base/api_status.h"

#include "base/text.h"

yd_status yd__api_report(yd_status status, const yd_error *why, yd_error *error)
{
    return status == YD_OK ? YD_OK : yd__api_fail(error, status, "%s", why->text);
}

yd_status yd__api_fail(yd_error *error, yd_status status, const char *format, ...)
{
    if (!error) return status;
    va_list args;
    va_start(args, format);
    yd__vformat(error->text, sizeof error->text, format, args);
    va_end(args);
    return status;
}
