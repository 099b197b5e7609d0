/* The bootstrap (rendezvous): every rank connects to rank 0, which replies with the addresses of
 * all. */
#ifndef YD__DIST_BOOTSTRAP_BOOTSTRAP_H
#define YD__DIST_BOOTSTRAP_BOOTSTRAP_H

#include "dist/bootstrap/listener.h"
#include "dist/group_settings.h"

enum { YD__PHASE_SIZE = 64 };

typedef struct yd__member {
    yd__address address; /* where it listens for its neighbours */
    char host[YD__HOST_SIZE];
} yd__member;

/* One rank's view of the job after the bootstrap. */
typedef struct yd__world {
    int rank, size;
    yd__member *members;
    int *control;             /* for each rank a socket or -1; only rank 0 has one to every other */
    yd__listener *listener;   /* where its neighbours will connect */
    yd__hello hello;          /* what it sends them; hello.comm_id is the same on all ranks */
    double heartbeat_timeout; /* rank 0's setting */
} yd__world;

/* The launch gets the port that was used; its listener, once taken over, becomes -1. Free the
 * world whatever the result. */
YD__SHARED yd_status yd__bootstrap(yd__launch *launch, const yd__group_settings *settings,
                                   yd__world *world, yd_error *err);
YD__SHARED void yd__world_free(yd__world *world); /* accepts one that is all zero */

/* How errors name a rank: "rank 2 (host node7, validating)". The phase may be empty. */
typedef struct yd__rank_name {
    char text[32 + YD__HOST_SIZE + YD__PHASE_SIZE];
} yd__rank_name;

YD__SHARED const char *yd__world_rank_name(const yd__world *world, int rank, const char *phase,
                                           yd__rank_name *name);

#endif
