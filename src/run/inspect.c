#include "run/inspect.h"

yd__status yd__inspect_command(const yd__options *options, const yd__log *log, yd__error *err)
{
    (void)options, (void)log;
    return YD__FAIL(err, YD__ERR_ARG, "inspect is not in this build");
}
