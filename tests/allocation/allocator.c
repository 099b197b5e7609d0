#include "allocation/allocator.h"

#include "base/random.h"

#include <execinfo.h>
#include <pthread.h>
#include <stdlib.h>

enum { MAX_FRAMES = 256, TELLING_FRAMES = 10 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static allocator_trial *watched;
static int victim_stack_file;
static _Thread_local int test_frames; /* the outermost, which vary between trials */

void allocator_watch(allocator_trial *trial, int stack_file)
{
    void *frames[MAX_FRAMES];
    test_frames = backtrace(frames, MAX_FRAMES) - 1;
    pthread_mutex_lock(&lock);
    watched = trial;
    victim_stack_file = stack_file;
    pthread_mutex_unlock(&lock);
}

static bool note_and_judge(allocator_trial *trial)
{
    void *frames[MAX_FRAMES];
    const int own_frames = backtrace(frames, MAX_FRAMES) - test_frames;
    const int depth = YD__MIN(own_frames, TELLING_FRAMES);
    allocation here = {yd__hash(0, frames, (size_t)depth * sizeof *frames), 0};
    for (int i = trial->count - 1; i >= 0 && here.repeat == 0; i--)
        if (trial->seen[i].stack == here.stack) here.repeat = trial->seen[i].repeat + 1;
    if (trial->count == MAX_ALLOCATIONS) abort();
    trial->seen[trial->count++] = here;

    if (trial->kind == SHORTAGE_NONE || here.stack != trial->victim.stack ||
        here.repeat != trial->victim.repeat)
        return true;
    backtrace_symbols_fd(frames, depth, victim_stack_file);
    trial->has_failed = true;
    return false;
}

bool allocator_grants(int new_blocks)
{
    bool is_granted = true;
    pthread_mutex_lock(&lock);
    if (watched) {
        is_granted =
            watched->has_failed ? watched->kind == SHORTAGE_BRIEF : note_and_judge(watched);
        if (is_granted) watched->live_blocks += new_blocks;
    }
    pthread_mutex_unlock(&lock);
    return is_granted;
}

static bool grants_bytes(int new_blocks, size_t bytes)
{
    pthread_mutex_lock(&lock);
    if (watched) watched->bytes += bytes;
    pthread_mutex_unlock(&lock);
    return allocator_grants(new_blocks);
}

__typeof__(qsort) __real_qsort;

void __wrap_qsort(void *items, size_t count, size_t size,
                  int (*compare)(const void *, const void *))
{
    pthread_mutex_lock(&lock);
    if (watched) watched->sorts++;
    pthread_mutex_unlock(&lock);
    __real_qsort(items, count, size, compare);
}

static void release(void *block)
{
    pthread_mutex_lock(&lock);
    if (watched) watched->live_blocks--;
    pthread_mutex_unlock(&lock);
    free(block);
}

#define YOLODIST_MALLOC(bytes) (grants_bytes(1, bytes) ? malloc(bytes) : NULL)
#define YOLODIST_REALLOC(block, bytes) (grants_bytes(0, bytes) ? realloc(block, bytes) : NULL)
#define YOLODIST_FREE(block) release(block)
#include "base/memory.c"
