#include "run/detect.h"

yd__status yd__detect_command(const yd__session *session, yd__options *options, yd__error *err)
{
    (void)options, (void)session;
    return YD__FAIL(err, YD__ERR_ARG, "detect is not in this build");
}
