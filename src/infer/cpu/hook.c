#include "infer/cpu/hook.h"

#include <string.h>

void yd__hook_begin(yd__hook *hook, int shards)
{
    if (!hook) return;
    hook->shards = shards;
    if (hook->sum_count > 0)
        memset(hook->partials, 0, (size_t)YD__MAX(shards, 1) * hook->sum_count * sizeof(double));
}

void yd__hook_plan_prefetch(const yd__hook *hook, yd__span channels, yd__prefetchers *ahead)
{
    for (int i = 0; hook && i < YD__MAX_HOOK_VIEWS && ahead->of[1].pixels > 0; i++) {
        const yd__hook_view *read = &hook->reads[i];
        const yd__span common = yd__span_within(channels, read->first, read->view.c);
        if (common.first >= common.end) continue;
        yd__prefetcher *added = &ahead->of[ahead->count++];
        *added = ahead->of[1];
        added->strip = yd__view_strip(&read->view, added->start, common.first - read->first);
        added->channels = common.end - common.first;
    }
}

typedef struct yd__hook_job {
    const yd__hook *hook;
    size_t pixels;
    yd__span channels;
} yd__hook_job;

static void yd__hook_task(void *context, int shard, int thread)
{
    const yd__hook_job *job = (const yd__hook_job *)context;
    const size_t start = yd__shard_start(job->pixels, shard, job->hook->shards),
                 end = yd__shard_start(job->pixels, shard + 1, job->hook->shards);
    (void)thread;
    job->hook->run(job->hook, shard, start, (int)(end - start), job->channels);
}

void yd__hook_run_alone(yd__cpu *cpu, yd__hook *hook, const yd__view *target)
{
    yd__hook_job job = {hook, yd__view_pixels(target), {0, target->c}};
    yd__hook_begin(hook, yd__shard_count(job.pixels));
    yd__pool_run(cpu->pool, hook->shards, yd__hook_task, &job);
}

const double *yd__hook_totals(const yd__hook *hook)
{
    for (int shard = 1; shard < hook->shards; shard++) {
        const double *sums = yd__hook_sums(hook, shard);
        for (int i = 0; i < hook->sum_count; i++) hook->partials[i] += sums[i];
    }
    return hook->partials;
}
