/* Little-endian integers of 1 to 8 bytes, at any alignment. */
#ifndef YD__BASE_BYTES_H
#define YD__BASE_BYTES_H

#include "base/memory.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "yolodist needs a little-endian machine"
#endif

#include <string.h>

static inline uint64_t yd__bytes_get(const char *at, int size)
{
    uint64_t number = 0;
    memcpy(&number, at, (size_t)size);
    return number;
}

static inline void yd__bytes_put(yd__buffer *out, uint64_t number, int size)
{
    yd__buffer_append(out, &number, (size_t)size);
}

#endif
