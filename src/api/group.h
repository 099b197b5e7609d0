/* What a yd_group holds. */
#ifndef YD__API_GROUP_H
#define YD__API_GROUP_H

#include "api/rank.h"

struct yd_group {
    yd__api_rank rank;
};

static inline yd__group *yd__api_ranks(const yd_group *group)
{
    return group->rank.session.group;
}

#endif
