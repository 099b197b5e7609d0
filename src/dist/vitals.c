#include "dist/vitals.h"

#include "base/text.h"

enum { YD__VITALS_MOST_NAMES = 4, YD__VITALS_LIST_SIZE = 900 };

void yd__vitals_update(yd__vitals *vitals, const yd__pulse *pulse)
{
    if (pulse->progress != vitals->pulse.progress) vitals->idle = 0;
    vitals->pulse = *pulse;
    vitals->pulse.phase[YD__PHASE_SIZE - 1] = '\0';
}

static int yd__vitals_least_activity(const yd__roster *roster, const yd__vitals *all)
{
    int least = YD__WAITING_FOR_RANK;
    for (int rank = 0; rank < roster->size; rank++)
        least = YD__MIN(least, all[rank].pulse.activity);
    return least;
}

static void yd__vitals_list(const yd__roster *roster, const yd__vitals *all, int activity,
                            char list[YD__VITALS_LIST_SIZE])
{
    size_t length = 0;
    int count = 0;
    list[0] = '\0';
    for (int rank = 0; rank < roster->size; rank++) {
        const yd__pulse *pulse = &all[rank].pulse;
        yd__rank_name name;
        if (pulse->activity != activity || count++ >= YD__VITALS_MOST_NAMES) continue;
        length +=
            yd__format(list + length, YD__VITALS_LIST_SIZE - length, "%s%s", length > 0 ? ", " : "",
                       yd__roster_name(roster, rank, pulse->phase, &name));
        if (activity == YD__WAITING_FOR_RANK)
            length += yd__format(list + length, YD__VITALS_LIST_SIZE - length, " waits for rank %d",
                                 pulse->awaited);
    }
    if (count > YD__VITALS_MOST_NAMES)
        yd__format(list + length, YD__VITALS_LIST_SIZE - length, " and %d more",
                   count - YD__VITALS_MOST_NAMES);
}

yd_status yd__vitals_judge(const yd__roster *roster, const yd__vitals *all, double stall_seconds,
                           yd_error *fault)
{
    double idle = all[0].idle;
    for (int rank = 1; rank < roster->size; rank++) idle = YD__MIN(idle, all[rank].idle);
    const int activity = yd__vitals_least_activity(roster, all);
    /* Heartbeats take other connections than data does, so they can pass where it cannot. */
    const bool is_cut = activity == YD__WAITING_FOR_RANK && idle > roster->silence_seconds;
    if (!is_cut && (stall_seconds <= 0 || idle <= stall_seconds)) return YD_OK;

    char list[YD__VITALS_LIST_SIZE];
    yd__vitals_list(roster, all, activity, list);
    if (is_cut)
        return YD__FAIL(fault, YD_ERR_PEER,
                        "no data has passed between the ranks for %g s, so a link is cut: %s",
                        roster->silence_seconds, list);
    return YD__FAIL(fault, YD_ERR_PEER,
                    "no rank has made progress for %g s (--stall-timeout); stuck: %s",
                    stall_seconds, list);
}

bool yd__vitals_describe_wait(const yd__roster *roster, const yd__vitals *all, double seconds,
                              char *line, size_t size)
{
    const int activity = yd__vitals_least_activity(roster, all);
    double longest = 0;
    for (int rank = 0; rank < roster->size; rank++)
        if (all[rank].pulse.activity > activity) longest = YD__MAX(longest, all[rank].idle);
    if (longest < seconds) return false;
    char list[YD__VITALS_LIST_SIZE];
    yd__vitals_list(roster, all, activity, list);
    yd__format(line, size, "Waiting for %s, for %.0f s so far", list, longest);
    return true;
}
