#include "run/first_failure.h"

#include "base/text.h"

yd__status yd__first_failure(yd__group *group, yd__status status, yd__error *err)
{
    if (status == YD__ERR_PEER || yd__group_size(group) == 1) return status;
    yd__buffer mine = YD__ZERO, all = YD__ZERO;
    const int rank = yd__group_rank(group);
    if (status != YD__OK)
        yd__buffer_format(&mine, "%crank %d (host %s) failed: %s%c", (char)status, rank,
                          yd__group_host(group, rank), err->text, '\0');
    status = yd__group_gather(group, &mine, &all, NULL, err);
    if (status == YD__OK && all.size > 0)
        status = YD__FAIL(err, (yd__status)all.data[0], "%s", all.data + 1);
    yd__buffer_free(&mine);
    yd__buffer_free(&all);
    return status;
}

yd__status yd__share_interruption(yd__group *group, yd__status status, yd__error *err)
{
    int64_t is_interrupted = status == YD__ERR_INTERRUPTED;
    if (status != YD__OK && !is_interrupted) return status;
    YD__TRY(yd__group_max(group, &is_interrupted, 1, err));
    return is_interrupted ? yd__group_check_stop(group, err) : YD__OK;
}
