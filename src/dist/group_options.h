/* The flags that say how ranks start and meet. */
#ifndef YD__DIST_GROUP_OPTIONS_H
#define YD__DIST_GROUP_OPTIONS_H

#include "base/options.h"
#include "dist/launch.h"

typedef enum yd__backend_option {
    YD__BACKEND_OPTION_AUTO,
    YD__BACKEND_OPTION_NCCL,
    YD__BACKEND_OPTION_TCP,
    YD__BACKEND_OPTION_MPI
} yd__backend_option;

typedef struct yd__group_options {
    yd__cluster cluster;
    yd__backend_option backend;
    int local_rank;     /* -1 when not given */
    int nproc_per_node; /* 0 when not given */
    int max_restarts;
    double timeout, join_timeout, stall_timeout; /* seconds */
} yd__group_options;

/* Whether collectives on a GPU go through the host, and not through NCCL. */
static inline bool yd__group_options_stages(const yd__group_options *group)
{
    return group->backend == YD__BACKEND_OPTION_TCP || group->backend == YD__BACKEND_OPTION_MPI;
}

/* Rows for a table whose struct has a yd__group_options at the offset `at`. */
/* clang-format off */
#define YD__GROUP_FIELD(at, field) ((at) + offsetof(yd__group_options, field))
#define YD__LOCAL_RANK_ROW(at, origin) \
    YD__ROW("local_rank|local-rank", origin, LAUNCH, INT, YD__GROUP_FIELD(at, local_rank), "-1", \
            -1, 65535, "N", "passed by launchers; not for typing")
#define YD__BACKEND_ROW(at) \
    YD__ROW("backend", OURS, PLACEMENT, CHOICE, YD__GROUP_FIELD(at, backend), "auto", \
            0, 0, "auto|nccl|tcp|mpi", "how ranks send tensors; auto: nccl on GPUs, mpi under mpirun")
#define YD__NODE_ROWS(at) \
    YD__ROW("nproc-per-node|nproc_per_node", OURS, PLACEMENT, INT, YD__GROUP_FIELD(at, nproc_per_node), "", \
            1, 1024, "N", "start N ranks on this machine"), \
    YD__ROW("nnodes", OURS, PLACEMENT, INT, YD__GROUP_FIELD(at, cluster.node_count), "", \
            1, (double)YD__MAX_RANKS, "N", "machines in the job; start the command once on each"), \
    YD__ROW("node-rank|node_rank", OURS, PLACEMENT, INT, YD__GROUP_FIELD(at, cluster.node_rank), "", \
            0, (double)YD__MAX_RANKS - 1, "N", "this machine among them, from 0")
#define YD__RESTARTS_ROW(at) \
    YD__ROW("max-restarts|max_restarts", OURS, PLACEMENT, INT, YD__GROUP_FIELD(at, max_restarts), "0", \
            0, 1e6, "N", "after a failure, go on from the last checkpoint, N times at most")
#define YD__MASTER_ROWS(at) \
    YD__ROW("master-addr|master_addr", OURS, PLACEMENT, TEXT, YD__GROUP_FIELD(at, cluster.address), "", \
            0, 0, "HOST", "the machine of rank 0"), \
    YD__ROW("master-port|master_port", OURS, PLACEMENT, INT, YD__GROUP_FIELD(at, cluster.port), "", \
            1, 65535, "PORT", "where rank 0 listens; 29500 with --nnodes")
#define YD__TIMEOUT_ROWS(at) \
    YD__ROW("timeout", OURS, PLACEMENT, REAL, YD__GROUP_FIELD(at, timeout), "60", \
            0.1, 1e6, "SECONDS", "give up a rank that is frozen or cut off for this long"), \
    YD__ROW("join-timeout", OURS, PLACEMENT, REAL, YD__GROUP_FIELD(at, join_timeout), "300", \
            0.1, 1e6, "SECONDS", "wait this long for all ranks to start; follows a given --timeout"), \
    YD__ROW("stall-timeout", OURS, PLACEMENT, REAL, YD__GROUP_FIELD(at, stall_timeout), "1800", \
            0, 1e9, "SECONDS", "end a job in which no rank gets anything done; 0 never")
/* clang-format on */

/* Sets what follows from the flags that were given. `options` is the struct that holds `group`. */
YD__SHARED void yd__group_options_resolve(const void *options, yd__group_options *group);
/* For a struct without these rows: one rank, inside any launcher. */
YD__SHARED void yd__group_options_alone(yd__group_options *group);

/* The options of YD_FOR_GROUP. */
typedef struct yd__api_group_options {
    yd__option_header header;
    yd__group_options group;
} yd__api_group_options;

YD__SHARED const yd__option_table *yd__api_group_table(void);
/* The same, and the flags that start ranks. */
YD__SHARED const yd__option_table *yd__launcher_table(void);

#endif
