/* Where a process group meets cuda/comm, which is compiled separately. */
#ifndef YD__DIST_COMM_DRIVER_H
#define YD__DIST_COMM_DRIVER_H

#include "base/log.h"
#include "dist/api.h"

/* Raise it with any change to this file. */
enum { YD__COMM_DRIVER_VERSION = 1 };

/* The group's own calls, on host memory. */
typedef struct yd__host_collectives {
    yd_status (*all_reduce)(yd_group *group, void *values, size_t count, yd_dtype type,
                            yd_reduction reduction, yd_error *err);
    yd_status (*broadcast)(yd_group *group, void *data, size_t size, yd_error *err);
    yd_status (*all_gather)(yd_group *group, const void *mine, void *all, size_t size,
                            yd_error *err);
    /* These two never block, and are safe from any thread. `check` fails once a rank has died or
     * failed. */
    yd_status (*check)(const yd_group *group, yd_error *err);
    void (*fail)(yd_group *group, const char *reason);
} yd__host_collectives;

typedef struct yd__comm_settings {
    int gpu_index, rank, world_size;
    const yd__log *log;
    yd_group *group;
    const yd__host_collectives *host;
} yd__comm_settings;

/* Those after the first three occur only on the host. */
typedef enum yd__collective_kind {
    YD__ALL_REDUCE,
    YD__BROADCAST,
    YD__ALL_GATHER,
    YD__BARRIER,
    YD__AGREE,
    YD__SHARE_STATUS,
    YD__LEAVE,
    YD__COLLECTIVE_KINDS
} yd__collective_kind;

/* A collective on device memory. Only an all-gather has `from` apart from `to`, and only an
 * all-reduce has a type other than YD_UINT8. */
typedef struct yd__comm_op {
    yd__collective_kind kind;
    const void *from;
    void *to;
    size_t count, element_bytes; /* of `from` */
    yd_dtype type;
    yd_reduction reduction;
} yd__comm_op;

/* A rank's GPU, with its NCCL communicator or its staging buffer. */
typedef struct yd__group_gpu yd__group_gpu;

typedef struct yd__comm_driver {
    /* What it was compiled with. These two never move, so that any release can refuse any other. */
    const char *release;
    int version;

    /* Makes GPU *index current. -1 becomes the local rank, or 0 if only one GPU is visible. */
    yd_status (*select)(int *index, int local_rank, yd_error *err);
    /* All ranks call it together. After a failure there is nothing to close. */
    yd_status (*open)(const yd__comm_settings *settings, bool is_staged, yd__group_gpu **gpu,
                      yd_error *err);
    yd_status (*run)(yd__group_gpu *gpu, const yd__comm_op *op, void *stream, yd_error *err);
    yd_status (*wait)(yd__group_gpu *gpu, void *stream, yd_error *err);
    void (*close)(yd__group_gpu *gpu, bool aborts);
} yd__comm_driver;

/* Exported by yolodist_cuda.cu. Its signature never changes, and it makes no CUDA call. */
#ifdef __cplusplus
extern "C" const yd__comm_driver *yd_cuda_comm_driver(void);
#else
const yd__comm_driver *yd_cuda_comm_driver(void);
#endif

#endif
