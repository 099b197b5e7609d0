/* Liveness. A thread trades heartbeats on the control connections, which join rank 0 to each other
 * rank, so that a busy rank still shows that it lives. The first fault that any rank finds goes to
 * rank 0 and from there to all, and is final. A request to stop travels the same way. */
#ifndef YD__DIST_WATCH_H
#define YD__DIST_WATCH_H

#include "dist/vitals.h"

typedef struct yd__watch yd__watch;

/* The roster must outlive the watch. Stop *watch whatever the result. */
YD__SHARED yd_status yd__watch_start(const yd__roster *roster, const yd__group_settings *settings,
                                     yd__watch **watch, yd_error *err);
YD__SHARED void yd__watch_stop(yd__watch *watch); /* accepts NULL */

YD__SHARED void yd__watch_set_phase(yd__watch *watch, const char *phase);
/* These two cost no more than a store. `awaited` goes with YD__WAITING_FOR_RANK. */
YD__SHARED void yd__watch_set_activity(yd__watch *watch, yd__activity activity, int awaited);
YD__SHARED void yd__watch_advance(yd__watch *watch);

/* Makes `fault` the job's, unless it has one. */
YD__SHARED void yd__watch_raise(yd__watch *watch, const yd_error *fault);
/* YD_ERR_PEER and the job's fault, once it has one. */
YD__SHARED yd_status yd__watch_check(const yd__watch *watch, yd_error *err);
/* A descriptor to poll, which is readable from then on. */
YD__SHARED int yd__watch_alarm(const yd__watch *watch);
YD__SHARED bool yd__watch_await_alarm(const yd__watch *watch, double seconds);

#endif
