#include "run/autosplit.h"

yd__status yd__autosplit_command(const yd__options *options, const yd__log *log, yd__error *err)
{
    (void)options, (void)log;
    return YD__FAIL(err, YD__ERR_ARG, "autosplit is not in this build");
}
