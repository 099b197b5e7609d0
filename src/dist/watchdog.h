/* The watchdog thread. It exchanges heartbeats on the control connections, which join rank 0 to
 * each other rank, so a busy rank is still seen to be alive. The first failure that any rank finds
 * goes to rank 0 and from there to all, and aborts the job. A request to stop travels the same way.
 */
#ifndef YD__DIST_WATCHDOG_H
#define YD__DIST_WATCHDOG_H

#include "dist/heartbeat.h"

typedef struct yd__watchdog yd__watchdog;

/* The world must outlive the watchdog. Stop *watchdog whatever the result. */
YD__SHARED yd_status yd__watchdog_start(const yd__world *world, const yd__group_settings *settings,
                                        yd__watchdog **watchdog, yd_error *err);
YD__SHARED void yd__watchdog_stop(yd__watchdog *watchdog); /* accepts NULL */

YD__SHARED void yd__watchdog_set_phase(yd__watchdog *watchdog, const char *phase);
/* These two cost no more than a store. `awaited` goes with YD__WAITING_FOR_RANK. */
YD__SHARED void yd__watchdog_set_activity(yd__watchdog *watchdog, yd__activity activity,
                                          int awaited);
YD__SHARED void yd__watchdog_advance(yd__watchdog *watchdog);

/* Aborts the job with this message, unless it has been aborted already. */
YD__SHARED void yd__watchdog_abort(yd__watchdog *watchdog, const yd_error *fault);
/* Returns YD_ERR_PEER with that message once the job is aborted. */
YD__SHARED yd_status yd__watchdog_check(const yd__watchdog *watchdog, yd_error *err);
/* A descriptor that becomes readable when the job is aborted. */
YD__SHARED int yd__watchdog_abort_fd(const yd__watchdog *watchdog);
YD__SHARED bool yd__watchdog_await_abort(const yd__watchdog *watchdog, double seconds);

#endif
