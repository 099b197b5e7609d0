#include "dist/group_options.h"

#include <assert.h>

static_assert(sizeof(yd__backend_option) == sizeof(int), "choices are stored as int");

/* However short --timeout is, processes take a while to start. */
#define YD__LEAST_JOIN_SECONDS 5.0

void yd__group_options_resolve(const void *options, yd__group_options *group)
{
    if (!yd__options_given(options, "node-rank")) group->cluster.node_rank = -1;
    if (yd__options_given(options, "timeout") && !yd__options_given(options, "join-timeout"))
        group->join_timeout = YD__MAX(group->timeout, YD__LEAST_JOIN_SECONDS);
}

void yd__group_options_alone(yd__group_options *group)
{
    group->cluster.node_count = 1;
    group->cluster.node_rank = group->local_rank = -1;
    group->cluster.address = "";
    group->timeout = group->join_timeout = 60;
}

static yd_status yd__api_group_validate(void *options, yd_error *err)
{
    (void)err;
    yd__group_options_resolve(options, &((yd__api_group_options *)options)->group);
    return YD_OK;
}

#define YD__API_GROUP_AT offsetof(yd__api_group_options, group)

enum { YD__LAUNCHER_ONLY_ROWS = 4 }; /* they come first */

static const yd__option yd__api_group_rows[] = {
    YD__NODE_ROWS(YD__API_GROUP_AT),    YD__RESTARTS_ROW(YD__API_GROUP_AT),
    YD__BACKEND_ROW(YD__API_GROUP_AT),  YD__MASTER_ROWS(YD__API_GROUP_AT),
    YD__TIMEOUT_ROWS(YD__API_GROUP_AT), YD__LOCAL_RANK_ROW(YD__API_GROUP_AT, OURS),
};

const yd__option_table *yd__api_group_table(void)
{
    static const yd__option_table table = {"group", yd__api_group_rows + YD__LAUNCHER_ONLY_ROWS,
                                           YD__COUNT(yd__api_group_rows) - YD__LAUNCHER_ONLY_ROWS,
                                           sizeof(yd__api_group_options), yd__api_group_validate};
    return &table;
}

const yd__option_table *yd__launcher_table(void)
{
    static const yd__option_table table = {"launcher", yd__api_group_rows,
                                           YD__COUNT(yd__api_group_rows),
                                           sizeof(yd__api_group_options), yd__api_group_validate};
    return &table;
}
