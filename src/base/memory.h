/* Host memory. All of it comes from here, so that one place can hook or fail it. */
#ifndef YD__BASE_MEMORY_H
#define YD__BASE_MEMORY_H

#include "base/common.h"

/* These return NULL when count * size overflows or memory ran out, and never for a count of 0. */
YD__SHARED void *yd__alloc(size_t count, size_t size); /* not cleared */
YD__SHARED void *yd__alloc_zero(size_t count, size_t size);
YD__SHARED void *yd__realloc(void *block, size_t count, size_t size); /* failure keeps `block` */
YD__SHARED void yd__free(void *block);
#define YD__NEW(type, count) ((type *)yd__alloc_zero((size_t)(count), sizeof(type)))

/* Returns `items`, moved if need be, with room for `needed` of them. Failure returns NULL and
 * keeps both `items` and *capacity. */
YD__SHARED void *yd__grow(void *items, size_t *capacity, size_t needed, size_t size);

/* Aligned to a cache line and not cleared. */
YD__SHARED void *yd__alloc_aligned(size_t bytes);
YD__SHARED void yd__free_aligned(void *block);

/* An arena: many small blocks that are freed together. Starts as YD__ZERO. A failed allocation
 * returns NULL and `failed` stays set, so one check at the end is enough. */
typedef struct yd__arena {
    struct yd__arena_block *blocks;
    bool failed;
} yd__arena;

YD__SHARED void *yd__arena_alloc(yd__arena *arena, size_t count, size_t size); /* cleared */
YD__SHARED char *yd__arena_text(yd__arena *arena, const char *text, size_t length);
YD__SHARED void yd__arena_free(yd__arena *arena); /* leaves it empty and usable */
#define YD__ARENA_NEW(arena, type, count)                                                          \
    ((type *)yd__arena_alloc(arena, (size_t)(count), sizeof(type)))

/* A growable byte buffer. Starts as YD__ZERO. A zero byte always follows `size` bytes of `data`,
 * which is NULL until the first append. After a failure appends do nothing and `failed` stays set.
 */
typedef struct yd__buffer {
    char *data;
    size_t size, capacity;
    bool failed;
} yd__buffer;

/* Adds `size` bytes for the caller to fill; NULL on failure. */
YD__SHARED char *yd__buffer_extend(yd__buffer *buffer, size_t size);
YD__SHARED void yd__buffer_append(yd__buffer *buffer, const void *bytes, size_t size);
YD__SHARED void yd__buffer_free(yd__buffer *buffer); /* leaves it empty and usable */

#endif
