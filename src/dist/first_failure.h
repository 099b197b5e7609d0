/* Lets all ranks fail together, so that the group stays usable and a run can still be saved. */
#ifndef YD__DIST_FIRST_FAILURE_H
#define YD__DIST_FIRST_FAILURE_H

#include "dist/group.h"

/* A collective. Every rank gives its own status, with the message in `err`, and gets the status and
 * message of the lowest rank that failed, which it names. */
YD__SHARED yd_status yd__first_failure(yd__group *group, yd_status status, yd_error *err);

/* A collective, after work of some ranks that a stop signal may have ended: all then stop. Any
 * other failure is returned at once. */
YD__SHARED yd_status yd__share_interruption(yd__group *group, yd_status status, yd_error *err);

#endif
