#include "base/memory.h"

#include "base/allocator.h"

#include <string.h>

enum { YD__CACHE_LINE = 64, YD__ARENA_ALIGN = 16, YD__ARENA_BLOCK_BYTES = 64 * 1024 };

struct yd__arena_block {
    struct yd__arena_block *next;
    size_t used, capacity; /* both count this header */
};

static bool yd__memory_bytes(size_t count, size_t size, size_t *bytes)
{
    return !__builtin_mul_overflow(count, size, bytes) && *bytes <= PTRDIFF_MAX / 2;
}

void *yd__realloc(void *block, size_t count, size_t size)
{
    size_t bytes = 0;
    if (!yd__memory_bytes(count, size, &bytes)) return NULL;
    return yd__allocator_resize(block, YD__MAX(bytes, 1));
}

void *yd__alloc(size_t count, size_t size)
{
    return yd__realloc(NULL, count, size);
}

void *yd__alloc_zero(size_t count, size_t size)
{
    size_t bytes = 0;
    return yd__memory_bytes(count, size, &bytes) ? yd__allocator_cleared(YD__MAX(bytes, 1)) : NULL;
}

void yd__free(void *block)
{
    yd__allocator_release(block);
}

void *yd__grow(void *items, size_t *capacity, size_t needed, size_t size)
{
    if (items && needed <= *capacity) return items;
    size_t wanted = YD__MAX(needed, *capacity + *capacity / 2 + 8);
    void *grown = yd__realloc(items, wanted, size);
    if (grown) *capacity = wanted;
    return grown;
}

void *yd__alloc_aligned(size_t bytes)
{
    if (bytes > PTRDIFF_MAX / 2) return NULL;
    unsigned char *start = (unsigned char *)yd__alloc(bytes + YD__CACHE_LINE, 1);
    if (!start) return NULL;
    size_t shift = YD__CACHE_LINE - (uintptr_t)start % YD__CACHE_LINE;
    start[shift - 1] = (unsigned char)shift;
    return start + shift;
}

void yd__free_aligned(void *block)
{
    unsigned char *aligned = (unsigned char *)block;
    if (aligned) yd__free(aligned - aligned[-1]);
}

static struct yd__arena_block *yd__arena_block_for(yd__arena *arena, size_t bytes)
{
    struct yd__arena_block *newest = arena->blocks;
    if (newest && newest->capacity - newest->used >= bytes) return newest;

    size_t header = YD__ROUND_UP(sizeof *newest, YD__ARENA_ALIGN);
    bool alone = bytes > YD__ARENA_BLOCK_BYTES / 4;
    size_t capacity = alone ? header + bytes : (size_t)YD__ARENA_BLOCK_BYTES;
    struct yd__arena_block *block = (struct yd__arena_block *)yd__alloc_zero(capacity, 1);
    if (!block) return NULL;
    block->used = header;
    block->capacity = capacity;
    /* A large block goes second, so that the room left in the newest is not lost. */
    struct yd__arena_block **link = alone && newest ? &newest->next : &arena->blocks;
    block->next = *link;
    *link = block;
    return block;
}

void *yd__arena_alloc(yd__arena *arena, size_t count, size_t size)
{
    size_t bytes = 0;
    struct yd__arena_block *block = NULL;
    if (yd__memory_bytes(count, size, &bytes)) {
        bytes = YD__ROUND_UP(bytes, YD__ARENA_ALIGN);
        block = yd__arena_block_for(arena, bytes);
    }
    if (!block) {
        arena->failed = true;
        return NULL;
    }
    block->used += bytes;
    return (char *)block + block->used - bytes;
}

char *yd__arena_text(yd__arena *arena, const char *text, size_t length)
{
    char *copy = YD__ARENA_NEW(arena, char, length + 1);
    if (copy && length > 0) memcpy(copy, text, length);
    return copy;
}

void yd__arena_free(yd__arena *arena)
{
    while (arena->blocks) {
        struct yd__arena_block *next = arena->blocks->next;
        yd__free(arena->blocks);
        arena->blocks = next;
    }
    arena->failed = false;
}

char *yd__buffer_extend(yd__buffer *buffer, size_t size)
{
    char *data = NULL;
    if (!buffer->failed && size < PTRDIFF_MAX / 2)
        data = (char *)yd__grow(buffer->data, &buffer->capacity, buffer->size + size + 1, 1);
    if (!data) {
        buffer->failed = true;
        return NULL;
    }
    buffer->data = data;
    buffer->size += size;
    data[buffer->size] = '\0';
    return data + buffer->size - size;
}

void yd__buffer_append(yd__buffer *buffer, const void *bytes, size_t size)
{
    char *room = yd__buffer_extend(buffer, size);
    if (room && size > 0) memcpy(room, bytes, size);
}

void yd__buffer_free(yd__buffer *buffer)
{
    yd__free(buffer->data);
    memset(buffer, 0, sizeof *buffer);
}
