/* How ranks find each other: all report to rank 0, which answers each with the list of them all. */
#ifndef YD__DIST_RENDEZVOUS_H
#define YD__DIST_RENDEZVOUS_H

#include "dist/door.h"
#include "dist/group_settings.h"

enum { YD__PHASE_SIZE = 64 };

typedef struct yd__member {
    yd__address address; /* where it listens for its neighbours */
    char host[YD__HOST_SIZE];
} yd__member;

typedef struct yd__roster {
    int rank, size;
    yd__member *members;
    int *control;           /* for each rank a socket or -1; only rank 0 has one to every other */
    yd__door *door;         /* where this rank's neighbours will call */
    yd__hello hello;        /* what it tells them; hello.job is the same on all ranks */
    double silence_seconds; /* rank 0's setting */
} yd__roster;

/* The launch gets the port that was used; its listener, once taken over, becomes -1. Free the
 * roster whatever the result. */
YD__SHARED yd_status yd__rendezvous(yd__launch *launch, const yd__group_settings *settings,
                                    yd__roster *roster, yd_error *err);
YD__SHARED void yd__roster_free(yd__roster *roster); /* accepts one that is all zero */

/* How errors name a rank: "rank 2 (host node7, validating)". The phase may be empty. */
typedef struct yd__rank_name {
    char text[32 + YD__HOST_SIZE + YD__PHASE_SIZE];
} yd__rank_name;

YD__SHARED const char *yd__roster_name(const yd__roster *roster, int rank, const char *phase,
                                       yd__rank_name *name);

#endif
