/* This process's place in its job, as its launcher's environment variables give it. */
#ifndef YD__DIST_LAUNCH_H
#define YD__DIST_LAUNCH_H

#include "base/error.h"

enum { YD__MAX_RANKS = 4096 };

/* What our own launcher adds to the usual variables. */
#define YD__LAUNCHER_VARIABLE "YOLODIST_LAUNCHER_PID"
#define YD__LISTENER_VARIABLE "YOLODIST_LISTENER_FD"

typedef enum yd__launcher {
    YD__LAUNCHER_NONE,    /* rank 0 of 1; only such a process may spawn ranks */
    YD__LAUNCHER_FOREIGN, /* somebody else set RANK and WORLD_SIZE */
    YD__LAUNCHER_OWN      /* a child of yd__spawn_ranks */
} yd__launcher;

typedef struct yd__launch {
    yd__launcher launcher;
    int rank, world_size;
    int local_rank;    /* -1 when no variable says */
    int local_size;    /* 0 when no variable says; see yd__group_local_size */
    char address[256]; /* where rank 0 listens; empty for a world of one */
    int port;
    int launcher_pid; /* of YD__LAUNCHER_OWN */
    int listener;     /* a socket on that port that rank 0 inherited, else -1 */
} yd__launch;

/* Reads RANK, WORLD_SIZE, LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR and MASTER_PORT. An error
 * names the variable that is bad or missing. An empty variable counts as unset. */
YD__SHARED yd__status yd__launch_read(yd__launch *launch, yd__error *err);

#endif
