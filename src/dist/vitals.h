/* What the ranks say of themselves in their heartbeats, and what rank 0 concludes from it. */
#ifndef YD__DIST_VITALS_H
#define YD__DIST_VITALS_H

#include "dist/rendezvous.h"

/* Those further up hold up those further down. */
typedef enum yd__activity {
    YD__WORKING,
    YD__WAITING_BLINDLY, /* for a device or a library, which may or may not be getting on */
    YD__WAITING_FOR_RANK
} yd__activity;

typedef struct yd__pulse {
    uint64_t progress; /* changes whenever the rank gets anything done */
    int32_t activity;
    int32_t awaited; /* the rank, with YD__WAITING_FOR_RANK */
    char phase[YD__PHASE_SIZE];
} yd__pulse;

typedef struct yd__vitals {
    yd__pulse pulse;
    double idle; /* seconds since its progress changed */
} yd__vitals;

YD__SHARED void yd__vitals_update(yd__vitals *vitals, const yd__pulse *pulse);

/* These take the vitals of every rank. */

/* Fails if the job can be taken never to go on. `stall_seconds` may be 0, for no limit. */
YD__SHARED yd_status yd__vitals_judge(const yd__roster *roster, const yd__vitals *all,
                                      double stall_seconds, yd_error *fault);
/* Says for whom, if a rank has been waiting for others for `seconds` or more. */
YD__SHARED bool yd__vitals_describe_wait(const yd__roster *roster, const yd__vitals *all,
                                         double seconds, char *line, size_t size);

#endif
