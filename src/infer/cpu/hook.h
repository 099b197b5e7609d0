/* Pointwise work that a pass of a convolution does on each run of its target's pixels, while they
 * are in the cache: after it has written them, or in the weight gradient before it reads them. */
#ifndef YD__INFER_CPU_HOOK_H
#define YD__INFER_CPU_HOOK_H

#include "infer/cpu/ops.h"
#include "infer/cpu/shards.h"

/* Another view of the same pixels, whose channels go with the target's from `first` on. */
typedef struct yd__hook_view {
    yd__view view;
    int first;
} yd__hook_view;

/* A hook's own state begins with this. */
typedef struct yd__hook yd__hook;
struct yd__hook {
    void (*run)(const yd__hook *hook, int shard, size_t start, int pixels, yd__span channels);
    yd__hook_view reads[YD__MAX_HOOK_VIEWS]; /* which the pass prefetches; absent ones have no c */
    /* A hook may take `sum_count` sums in each of the pass's shards. */
    double *partials;
    int sum_count, shards;
};

static inline size_t yd__hook_partials_bytes(int sum_count)
{
    return (size_t)YD__MAX_SHARDS * sum_count * sizeof(double);
}

static inline double *yd__hook_sums(const yd__hook *hook, int shard)
{
    return hook->partials + (size_t)shard * hook->sum_count;
}

/* These two are for the pass, and accept NULL. */
YD__SHARED void yd__hook_begin(yd__hook *hook, int shards);
/* Adds what the hook reads beside the target's prefetcher, which has these channels. */
YD__SHARED void yd__hook_plan_prefetch(const yd__hook *hook, yd__span channels,
                                       yd__prefetchers *ahead);

/* Runs the hook as a pass of its own. */
YD__SHARED void yd__hook_run_alone(yd__cpu *cpu, yd__hook *hook, const yd__view *target);
/* Adds up the shards' sums, in order, and returns the totals. */
YD__SHARED const double *yd__hook_totals(const yd__hook *hook);

#endif
