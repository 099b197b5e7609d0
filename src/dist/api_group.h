/* What a yd_group holds. */
#ifndef YD__DIST_API_GROUP_H
#define YD__DIST_API_GROUP_H

#include "dist/api.h"
#include "train/api_rank.h"

struct yd_group {
    yd__api_rank rank;
};

static inline yd__group *yd__api_ranks(const yd_group *group)
{
    return group->rank.session.group;
}

#endif
