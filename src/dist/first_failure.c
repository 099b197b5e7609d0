#include "dist/first_failure.h"

#include "base/text.h"

yd_status yd__first_failure(yd__group *group, yd_status status, yd_error *err)
{
    if (status == YD_ERR_PEER || yd__group_size(group) == 1) return status;
    yd__buffer mine = YD__ZERO, all = YD__ZERO;
    const int rank = yd__group_rank(group);
    if (status != YD_OK)
        yd__buffer_format(&mine, "%crank %d (host %s) failed: %s%c", (char)status, rank,
                          yd__group_host(group, rank), err->text, '\0');
    status = yd__group_gather(group, &mine, &all, NULL, err);
    if (status == YD_OK && all.size > 0)
        status = YD__FAIL(err, (yd_status)all.data[0], "%s", all.data + 1);
    yd__buffer_free(&mine);
    yd__buffer_free(&all);
    return status;
}

yd_status yd__share_interruption(yd__group *group, yd_status status, yd_error *err)
{
    int64_t is_interrupted = status == YD_STOPPED;
    if (status != YD_OK && !is_interrupted) return status;
    YD__TRY(yd__group_max(group, &is_interrupted, 1, err));
    return is_interrupted ? yd__group_check_stop(group, err) : YD_OK;
}
