/* Joining and leaving a process group. */
#ifndef YD__DIST_JOIN_H
#define YD__DIST_JOIN_H

#include "dist/collectives.h"

/* Returns when all ranks have met. Takes over launch->listener. A world of one opens no socket. */
YD__SHARED yd_status yd__group_join(const yd__launch *launch, const yd__group_settings *settings,
                                    yd__group **group, yd_error *err);
/* Waits until all ranks leave or one fails, so that none exits while another is still saving, and
 * frees the group. Accepts NULL. */
YD__SHARED void yd__group_leave(yd__group *group);

#endif
