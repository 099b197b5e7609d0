#include "api/status.h"

#include "base/text.h"

static yd_status yd__api_status(yd__status status)
{
    switch (status) {
    case YD__OK: break;
    case YD__ERR_ARG: return YD_ERR_ARG;
    case YD__ERR_INPUT: return YD_ERR_INPUT;
    case YD__ERR_IO: return YD_ERR_IO;
    case YD__ERR_MEMORY: return YD_ERR_MEMORY;
    case YD__ERR_PEER: return YD_ERR_PEER;
    case YD__ERR_DEVICE: return YD_ERR_DEVICE;
    case YD__ERR_NUMERIC: return YD_ERR_NUMERIC;
    case YD__ERR_RESUME: return YD_ERR_RESUME;
    case YD__ERR_INTERRUPTED: return YD_STOPPED;
    }
    return YD_OK;
}

yd_status yd__api_report(yd__status status, const yd__error *why, yd_error *error)
{
    return status == YD__OK ? YD_OK : yd__api_fail(error, yd__api_status(status), "%s", why->text);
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
