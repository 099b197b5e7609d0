/* Runs a kernel's threads in turn. Blocks go in shuffled order, two at a time, alternating at
 * barriers. Each warp runs alone from one barrier to the next, and each of its lanes from one warp
 * instruction to the next: the most skew that a GPU could show. */
#ifndef TESTS_GPU_EMULATOR_GRID_H
#define TESTS_GPU_EMULATOR_GRID_H

#include "fiber.h"
#include "state.h"

namespace emu
{

struct Launch {
    Kernel kernel;
    void *const *arguments;
    dim3 grid, block;
    size_t shared_bytes;
    const Gpu *gpu;
};

void run_grid(const Launch &launch);

/* A cp.async that its thread has not waited for. */
struct PendingCopy {
    void *to;
    const void *from;
    int bytes;
    unsigned group;
};

struct Thread {
    void *context; /* null until it first has to wait */
    uint3 index;
    unsigned open_group;
    std::vector<PendingCopy> copies;
};

/* Completes the running thread's copies, but for those of its newest committed groups. */
void finish_copies(int pending_groups);

enum Instruction { SYNC_WARP, SHUFFLE, BALLOT, LOAD_MATRICES, MMA };

/* The warp that is running. */
struct Warp {
    const Launch *launch;
    Thread *threads;
    void *scheduler; /* the context to resume when no lane can run */
    uint32_t live, waiting;
    int ready_count;
    uint8_t ready[32];     /* the last runs next */
    uint64_t requests[32]; /* mask, instruction and line: lanes meet when theirs are equal */
    const char *files[32];
};
extern Warp warp;

void *start_context();
/* Returns whether all of `mask` wait with this request, and if so makes the others ready. */
bool release_lanes(uint32_t mask, uint64_t request);

inline Thread &enter_next_lane()
{
    position.lane = warp.ready[--warp.ready_count];
    Thread &thread = warp.threads[position.lane];
    position.thread = thread.index;
    return thread;
}

inline void *next_context()
{
    if (warp.ready_count == 0) return warp.scheduler;
    void *context = enter_next_lane().context;
    return context ? context : start_context();
}

inline void suspend()
{
    void **save = &warp.threads[position.lane].context;
    emu_switch_context(save, next_context());
}

/* Returns once all lanes of `mask` have come to the same instruction. It returns true, and first,
 * in the last to come, which then does the work for all. */
inline bool meet(Instruction instruction, uint32_t mask, Site site)
{
    /* Only __syncwarp may pair with a call elsewhere on every architecture. */
    uint64_t line = instruction == SYNC_WARP ? 0 : site.line;
    uint64_t request = mask | (uint64_t)instruction << 32 | line << 40;
    warp.requests[position.lane] = request;
    warp.files[position.lane] = site.file;
    warp.waiting |= 1u << position.lane;
    if ((warp.waiting & mask) == mask && release_lanes(mask, request)) return true;
    suspend();
    return false;
}

} // namespace emu

#endif
