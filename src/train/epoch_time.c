#include "train/epoch_time.h"

#include "base/clock.h"
#include "base/text.h"

/* Reads two clocks: one that runs in collectives, and one that runs only while computing. */
yd__epoch_time yd__epoch_time_start(const yd__epoch_time *time, const yd_group *group)
{
    yd__epoch_time now = YD__ZERO;
    now.communication = yd__group_seconds(group);
    now.compute = yd__seconds() - now.communication - time->data - time->saving;
    return now;
}

void yd__epoch_time_stop(yd__epoch_time *time, const yd_group *group, yd__epoch_time started)
{
    const yd__epoch_time now = yd__epoch_time_start(time, group);
    time->communication += now.communication - started.communication;
    time->compute += now.compute - started.compute;
}

static void yd__epoch_time_say(const yd_group *group, const yd__epoch_time *all, const yd__log *log)
{
    const int ranks = yd_group_size(group);
    yd__epoch_time mean = YD__ZERO;
    int slowest = 0;
    char rank_text[192] = "";
    for (int rank = 0; rank < ranks; rank++) {
        const yd__epoch_time *time = &all[rank];
        mean.data += time->data / ranks;
        mean.compute += time->compute / ranks;
        mean.communication += time->communication / ranks;
        mean.validation += time->validation / ranks;
        mean.saving = YD__MAX(mean.saving, time->saving);
        if (time->data + time->compute > all[slowest].data + all[slowest].compute) slowest = rank;
    }
    if (ranks > 1)
        yd__format(rank_text, sizeof rank_text,
                   "; slowest: rank %d (host %s), data %.1f, compute %.1f", slowest,
                   yd__group_host(group, slowest), all[slowest].data, all[slowest].compute);
    YD__INFO(log,
             "seconds: data %.1f, compute %.1f, communication %.1f, validation %.1f, saving %.1f%s",
             mean.data, mean.compute, mean.communication, mean.validation, mean.saving, rank_text);
}

yd_status yd__epoch_time_report(yd_group *group, const yd__epoch_time *own, const yd__log *log,
                                yd_error *err)
{
    yd__buffer mine = YD__ZERO, all = YD__ZERO;
    yd__buffer_append(&mine, own, sizeof *own);
    const yd_status status = yd__group_all_gather_buffer(group, &mine, &all, NULL, err);
    if (status == YD_OK) yd__epoch_time_say(group, (const yd__epoch_time *)(void *)all.data, log);
    yd__buffer_free(&mine);
    yd__buffer_free(&all);
    return status;
}
