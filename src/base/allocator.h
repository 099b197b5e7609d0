/* Where host memory comes from: the C library, or the three macros of the host program. */
#ifndef YD__BASE_ALLOCATOR_H
#define YD__BASE_ALLOCATOR_H

#include <stdlib.h>
#include <string.h>

#if defined(YOLODIST_MALLOC) && defined(YOLODIST_REALLOC) && defined(YOLODIST_FREE)

/* The hooks never see a null block. */
static inline void *yd__allocator_resize(void *block, size_t bytes)
{
    return block ? YOLODIST_REALLOC(block, bytes) : YOLODIST_MALLOC(bytes);
}

static inline void *yd__allocator_cleared(size_t bytes)
{
    void *block = YOLODIST_MALLOC(bytes);
    return block ? memset(block, 0, bytes) : NULL;
}

static inline void yd__allocator_release(void *block)
{
    if (block) YOLODIST_FREE(block);
}

#elif defined(YOLODIST_MALLOC) || defined(YOLODIST_REALLOC) || defined(YOLODIST_FREE)
#error "define all of YOLODIST_MALLOC, YOLODIST_REALLOC and YOLODIST_FREE, or none"
#else

static inline void *yd__allocator_resize(void *block, size_t bytes)
{
    return realloc(block, bytes);
}

static inline void *yd__allocator_cleared(size_t bytes)
{
    return calloc(bytes, 1);
}

static inline void yd__allocator_release(void *block)
{
    free(block);
}

#endif
#endif
