#include "data/cache.h"

#include "base/file.h"
#include "base/text.h"
#include "data/resize.h"

#include <pthread.h>
#include <string.h>

enum { YD__CACHE_EMPTY, YD__CACHE_FILLING, YD__CACHE_FILLED };

struct yd__cache {
    pthread_mutex_t lock; /* guards `states` */
    pthread_cond_t settled;
    uint8_t *states;
    size_t *offsets;
    uint8_t *pixels; /* one block, whose pages the system provides as they are first written */
};

/* The whole number that follows `label` in a small system file, or `otherwise`. */
static int64_t yd__cache_system_number(const char *path, const char *label, int64_t otherwise)
{
    yd__buffer text = YD__ZERO;
    yd__error ignored;
    int64_t number = 0;
    const char *at =
        yd__file_read(path, 1 << 20, &text, &ignored) == YD__OK ? strstr(text.data, label) : NULL;
    if (at) at += strlen(label) + strspn(at + strlen(label), " ");
    bool found = at && yd__parse_int(at, strspn(at, "0123456789"), &number);
    yd__buffer_free(&text);
    return found ? number : otherwise;
}

size_t yd__cache_budget(int local_ranks)
{
    int64_t available = yd__cache_system_number("/proc/meminfo", "MemAvailable:", 0) * 1024;
    /* A container's limit, less what it holds and cannot give back; cgroups 2, then 1. */
    int64_t limits[] = {
        yd__cache_system_number("/sys/fs/cgroup/memory.max", "", INT64_MAX) -
            yd__cache_system_number("/sys/fs/cgroup/memory.stat", "anon ", 0),
        yd__cache_system_number("/sys/fs/cgroup/memory/memory.limit_in_bytes", "", INT64_MAX) -
            yd__cache_system_number("/sys/fs/cgroup/memory/memory.stat", "total_rss ", 0)};
    for (int i = 0; i < YD__COUNT(limits); i++) available = YD__MIN(available, limits[i]);
    /* The rest is for training itself, which has yet to touch its memory. */
    return (size_t)(YD__MAX(available, 0) / 3 * 2 / local_ranks);
}

static size_t yd__cache_image_bytes(const yd__dataset_image *image, int image_size)
{
    return yd__picture_bytes(yd__loaded_size(image->width, image->height, image_size));
}

yd__status yd__cache_create(const yd__dataset *dataset, int image_size, size_t *budget,
                            const yd__log *log, yd__cache **cache, yd__error *err)
{
    *cache = NULL;
    size_t bytes = 0;
    for (int i = 0; i < dataset->image_count; i++)
        bytes += yd__cache_image_bytes(&dataset->images[i], image_size);
    if (bytes > *budget) {
        YD__WARN(log, "%s: not caching the images: they need %.2f GB, and %.2f GB can be spared",
                 dataset->name, (double)bytes / 1e9, (double)*budget / 1e9);
        return YD__OK;
    }

    yd__cache *made = YD__NEW(yd__cache, 1);
    if (!made) return YD__FAIL_MEMORY(err);
    pthread_mutex_init(&made->lock, NULL);
    pthread_cond_init(&made->settled, NULL);
    made->states = YD__NEW(uint8_t, dataset->image_count);
    made->offsets = YD__NEW(size_t, dataset->image_count);
    made->pixels = (uint8_t *)yd__alloc(bytes, 1);
    if (!made->states || !made->offsets || !made->pixels) {
        yd__cache_destroy(made);
        return YD__FAIL(err, YD__ERR_MEMORY, "out of memory for the image cache; drop --cache");
    }
    for (int i = 1; i < dataset->image_count; i++)
        made->offsets[i] =
            made->offsets[i - 1] + yd__cache_image_bytes(&dataset->images[i - 1], image_size);
    YD__INFO(log, "%s: caching images in %.2f GB of memory", dataset->name, (double)bytes / 1e9);
    *budget -= bytes;
    *cache = made;
    return YD__OK;
}

void yd__cache_destroy(yd__cache *cache)
{
    if (!cache) return;
    pthread_cond_destroy(&cache->settled);
    pthread_mutex_destroy(&cache->lock);
    yd__free(cache->states);
    yd__free(cache->offsets);
    yd__free(cache->pixels);
    yd__free(cache);
}

yd__cache_answer yd__cache_find(yd__cache *cache, int image, uint8_t **pixels)
{
    *pixels = cache->pixels + cache->offsets[image];
    pthread_mutex_lock(&cache->lock);
    while (cache->states[image] == YD__CACHE_FILLING)
        pthread_cond_wait(&cache->settled, &cache->lock);
    bool is_ready = cache->states[image] == YD__CACHE_FILLED;
    if (!is_ready) cache->states[image] = YD__CACHE_FILLING;
    pthread_mutex_unlock(&cache->lock);
    return is_ready ? YD__CACHE_READY : YD__CACHE_CLAIMED;
}

void yd__cache_settle(yd__cache *cache, int image, bool filled)
{
    pthread_mutex_lock(&cache->lock);
    cache->states[image] = filled ? YD__CACHE_FILLED : YD__CACHE_EMPTY;
    pthread_cond_broadcast(&cache->settled);
    pthread_mutex_unlock(&cache->lock);
}
