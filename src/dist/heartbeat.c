#include "dist/heartbeat.h"

#include "base/text.h"

enum { YD__RANK_STATUS_MOST_NAMES = 4, YD__RANK_STATUS_LIST_SIZE = 900 };

void yd__rank_status_update(yd__rank_status *status, const yd__heartbeat *heartbeat)
{
    if (heartbeat->progress != status->heartbeat.progress) status->idle = 0;
    status->heartbeat = *heartbeat;
    status->heartbeat.phase[YD__PHASE_SIZE - 1] = '\0';
}

static int yd__rank_status_least_activity(const yd__world *world, const yd__rank_status *all)
{
    int least = YD__WAITING_FOR_RANK;
    for (int rank = 0; rank < world->size; rank++)
        least = YD__MIN(least, all[rank].heartbeat.activity);
    return least;
}

static void yd__rank_status_list(const yd__world *world, const yd__rank_status *all, int activity,
                                 char list[YD__RANK_STATUS_LIST_SIZE])
{
    size_t length = 0;
    int count = 0;
    list[0] = '\0';
    for (int rank = 0; rank < world->size; rank++) {
        const yd__heartbeat *heartbeat = &all[rank].heartbeat;
        yd__rank_name name;
        if (heartbeat->activity != activity || count++ >= YD__RANK_STATUS_MOST_NAMES) continue;
        length += yd__format(list + length, YD__RANK_STATUS_LIST_SIZE - length, "%s%s",
                             length > 0 ? ", " : "",
                             yd__world_rank_name(world, rank, heartbeat->phase, &name));
        if (activity == YD__WAITING_FOR_RANK)
            length += yd__format(list + length, YD__RANK_STATUS_LIST_SIZE - length,
                                 " waits for rank %d", heartbeat->awaited);
    }
    if (count > YD__RANK_STATUS_MOST_NAMES)
        yd__format(list + length, YD__RANK_STATUS_LIST_SIZE - length, " and %d more",
                   count - YD__RANK_STATUS_MOST_NAMES);
}

yd_status yd__rank_status_check_stall(const yd__world *world, const yd__rank_status *all,
                                      double stall_timeout, yd_error *fault)
{
    double idle = all[0].idle;
    for (int rank = 1; rank < world->size; rank++) idle = YD__MIN(idle, all[rank].idle);
    const int activity = yd__rank_status_least_activity(world, all);
    /* Heartbeats and data use different connections, so one may work while the other is cut. */
    const bool is_cut = activity == YD__WAITING_FOR_RANK && idle > world->heartbeat_timeout;
    if (!is_cut && (stall_timeout <= 0 || idle <= stall_timeout)) return YD_OK;

    char list[YD__RANK_STATUS_LIST_SIZE];
    yd__rank_status_list(world, all, activity, list);
    if (is_cut)
        return YD__FAIL(fault, YD_ERR_PEER,
                        "no data has passed between the ranks for %g s, so a link is cut: %s",
                        world->heartbeat_timeout, list);
    return YD__FAIL(fault, YD_ERR_PEER,
                    "no rank has made progress for %g s (--stall-timeout); stuck: %s",
                    stall_timeout, list);
}

bool yd__rank_status_describe_wait(const yd__world *world, const yd__rank_status *all,
                                   double seconds, char *line, size_t size)
{
    const int activity = yd__rank_status_least_activity(world, all);
    double longest = 0;
    for (int rank = 0; rank < world->size; rank++)
        if (all[rank].heartbeat.activity > activity) longest = YD__MAX(longest, all[rank].idle);
    if (longest < seconds) return false;
    char list[YD__RANK_STATUS_LIST_SIZE];
    yd__rank_status_list(world, all, activity, list);
    yd__format(line, size, "Waiting for %s, for %.0f s so far", list, longest);
    return true;
}
