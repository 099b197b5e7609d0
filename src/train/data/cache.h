/* Resized images kept in memory, once for all the ranks of a machine. The cache fills as they are
 * first used, and changes no pixel. */
#ifndef YD__TRAIN_DATA_CACHE_H
#define YD__TRAIN_DATA_CACHE_H

#include "train/data/dataset.h"

typedef struct yd__cache yd__cache;

/* The bytes that this process may spend on caches, given the number of ranks on its machine. */
YD__SHARED size_t yd__cache_budget(int local_ranks);

/* A cache serves the loaders of one dataset and image size, and either training or validation,
 * which resize with different filters. Every rank calls this, and its part of the size is
 * subtracted from *budget. When that is too small, it warns and succeeds with *cache NULL. With a
 * `folder`, it is an unnamed file on that disk, which is gone when the job ends. */
YD__SHARED yd_status yd__cache_create(yd_group *group, const yd__dataset *dataset, int image_size,
                                      const char *folder, size_t *budget, const yd__log *log,
                                      yd__cache **cache, yd_error *err);
YD__SHARED void yd__cache_destroy(yd__cache *cache); /* accepts NULL */

/* The rest is for loaders, and is safe from any thread. */
typedef enum yd__cache_result {
    YD__CACHE_READY,  /* *pixels holds the image */
    YD__CACHE_BUSY,   /* another thread or rank is filling it: decode it without the cache */
    YD__CACHE_CLAIMED /* fill *pixels, then call yd__cache_publish */
} yd__cache_result;

/* Never waits, since the rank that claimed the image may have died. */
YD__SHARED yd__cache_result yd__cache_find(yd__cache *cache, int image, uint8_t **pixels);
YD__SHARED void yd__cache_publish(yd__cache *cache, int image, bool filled);

#endif
