#include "run/check.h"

yd__status yd__check_command(const yd__session *session, yd__options *options, yd__error *err)
{
    (void)options, (void)session;
    return YD__FAIL(err, YD__ERR_ARG, "check is not in this build");
}
