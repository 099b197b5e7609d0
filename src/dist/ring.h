/* Bulk transfers around the ring of ranks, in which each sends only to the next. All ranks must
 * already know that they are making the same call. */
#ifndef YD__DIST_RING_H
#define YD__DIST_RING_H

#include "dist/mesh.h"

/* A kind of number that can be summed. */
typedef struct yd__summand {
    size_t size;
    void (*add)(void *sums, const void *terms, size_t count);
} yd__summand;

/* Large enough to make system calls cheap, and small enough to stay in the cache. */
enum { YD__RING_SCRATCH_BYTES = 256 * 1024 };

static inline size_t yd__ring_part_start(size_t count, int part, int parts)
{
    return count * part / parts;
}

/* Each rank sums one part and passes the result on, so that it sends under twice the data however
 * many ranks there are, and all get the same bits. Part p is added in the order p, p + 1 and so on.
 */
YD__SHARED yd_status yd__ring_sum(yd__mesh *mesh, const yd__summand *summand, void *values,
                                  size_t count, char *scratch, yd_error *err);

/* Rank r starts with the bytes from offsets[r] to offsets[r + 1], and ends with them all. */
YD__SHARED yd_status yd__ring_gather(yd__mesh *mesh, char *bytes, const uint64_t *offsets,
                                     yd_error *err);

YD__SHARED yd_status yd__ring_broadcast(yd__mesh *mesh, char *bytes, size_t size, yd_error *err);

#endif
