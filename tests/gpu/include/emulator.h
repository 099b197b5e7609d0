/* What tests can ask of the emulator, from C or C++. docs/design.md lists its variables. */
#ifndef TESTS_GPU_EMULATOR_H
#define TESTS_GPU_EMULATOR_H

#include <stdint.h>

/* A process that breaks a rule prints a report on standard error, and exits with this. */
enum { EMULATOR_EXIT_FAULT = 70 };

/* Totals for this process. */
typedef struct emulator_counters {
    uint64_t graph_launches;
    uint64_t kernel_launches;  /* by the host, outside graphs */
    uint64_t kernels_run;      /* those of graphs too */
    uint64_t blocks_run;       /* of those kernels */
    uint64_t mma;              /* one for each warp's instruction */
    uint64_t gemms;            /* run */
    uint64_t collectives;      /* run */
    uint64_t aborts;           /* of communicators, begun */
    uint64_t allocations;      /* of device or pinned memory */
    uint64_t synchronizations; /* calls that block until the device is done; queries do not */
    uint64_t live_objects;     /* allocations, streams, events, graphs, handles, communicators */
} emulator_counters;

#ifdef __cplusplus
extern "C" {
#endif

emulator_counters emulator_count(void);

#ifdef __cplusplus
}
#endif

#endif
