/* An allocator behind the library's hooks, which notes where it is called from and fails on cue. */
#ifndef TESTS_ALLOCATION_ALLOCATOR_H
#define TESTS_ALLOCATION_ALLOCATOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_ALLOCATIONS = 1 << 16 };

/* Threads change the order of a run's allocations, so one is known by its call stack and by how
 * many came from that stack before it. */
typedef struct allocation {
    uint64_t stack;
    int repeat;
} allocation;

typedef enum shortage {
    SHORTAGE_NONE,
    SHORTAGE_BRIEF,  /* one allocation fails */
    SHORTAGE_LASTING /* so do all after it */
} shortage;

typedef struct allocator_trial {
    shortage kind;
    allocation victim;

    bool has_failed;
    int live_blocks; /* taken less given back */
    size_t bytes;    /* asked of the hooks, in all */
    int sorts;       /* calls of qsort, which may allocate behind the hooks */
    int count;
    allocation seen[MAX_ALLOCATIONS];
} allocator_trial;

/* Begins a trial, or with NULL ends it. The victim's call stack is written to `stack_file`. */
void allocator_watch(allocator_trial *trial, int stack_file);

/* Notes a request for memory, which takes `new_blocks` that must come back, and says if it works.
 */
bool allocator_grants(int new_blocks);

#endif
