#include "dist/api_group.h"

#include "dist/resume_options.h"

yd_status yd_group_create(const yd_options *options, yd_group **group, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(group);
    *group = NULL;
    YD__API_NEED(options);
    yd_group *made = YD__NEW(yd_group, 1);
    if (!made) return YD__FAIL_MEMORY(err);
    yd_status status = yd__api_rank_open(&made->rank, options, YD_FOR_GROUP, err);
    if (status == YD_OK) status = yd__own_options_agree(options->own, yd__api_ranks(made), err);
    if (status == YD_OK) {
        yd__group_set_phase(yd__api_ranks(made), "running");
        *group = made;
    } else {
        yd_group_destroy(made);
    }
    return status;
}

void yd_group_destroy(yd_group *group)
{
    if (!group) return;
    yd__api_rank_close(&group->rank);
    yd__free(group);
}

int yd_group_rank(const yd_group *group)
{
    return group ? yd__group_rank(yd__api_ranks(group)) : -1;
}

int yd_group_size(const yd_group *group)
{
    return group ? yd__group_size(yd__api_ranks(group)) : 0;
}

yd_status yd_group_sum_floats(yd_group *group, float *values, size_t count, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(group);
    if (count > 0) YD__API_NEED(values);
    return yd__group_sum_floats(yd__api_ranks(group), values, count, err);
}

yd_status yd_group_sum_doubles(yd_group *group, double *values, size_t count, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(group);
    if (count > 0) YD__API_NEED(values);
    return yd__group_sum_doubles(yd__api_ranks(group), values, count, err);
}

yd_status yd_group_broadcast(yd_group *group, void *data, size_t size, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(group);
    if (size > 0) YD__API_NEED(data);
    return yd__group_broadcast_bytes(yd__api_ranks(group), data, size, err);
}

void yd_group_request_stop(yd_group *group)
{
    if (group) yd__api_rank_request_stop(&group->rank);
}

yd_status yd_group_check_stop(yd_group *group, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(group);
    return yd__group_check_stop(yd__api_ranks(group), err);
}

void yd_group_fail(yd_group *group, const char *reason)
{
    if (group) yd__group_fail(yd__api_ranks(group), reason ? reason : "no reason was given");
}
