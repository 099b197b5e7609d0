#include "run/first_failure.h"

#include "base/text.h"

yd__status yd__first_failure(yd__group *group, yd__status status, yd__error *err)
{
    if (status == YD__ERR_PEER || yd__group_size(group) == 1) return status;
    yd__buffer mine = YD__ZERO, all = YD__ZERO;
    if (status != YD__OK) yd__buffer_format(&mine, "%c%s%c", (char)status, err->text, '\0');
    status = yd__group_gather(group, &mine, &all, NULL, err);
    if (status == YD__OK && all.size > 0)
        status = YD__FAIL(err, (yd__status)all.data[0], "%s", all.data + 1);
    yd__buffer_free(&mine);
    yd__buffer_free(&all);
    return status;
}
