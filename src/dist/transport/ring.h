/* Ring algorithms for large collectives: each rank sends only to the next. The ranks must already
 * have checked that they are in the same collective. */
#ifndef YD__DIST_TRANSPORT_RING_H
#define YD__DIST_TRANSPORT_RING_H

#include "dist/transport/mesh.h"

/* A data type and its reduction, which works in place on `sums`. */
typedef struct yd__reduce_op {
    size_t size;
    void (*reduce)(void *sums, const void *terms, size_t count);
} yd__reduce_op;

/* Large enough to make system calls cheap, and small enough to stay in the cache. */
enum { YD__RING_SCRATCH_BYTES = 256 * 1024 };

static inline size_t yd__ring_chunk_start(size_t count, int chunk, int chunks)
{
    return count * chunk / chunks;
}

/* A reduce-scatter and then an all-gather, so a rank sends under twice the data at any world size,
 * and all get the same bits. Chunk c is reduced in the rank order c, c + 1 and so on. */
YD__SHARED yd_status yd__ring_all_reduce(yd__mesh *mesh, const yd__reduce_op *op, void *values,
                                         size_t count, char *scratch, yd_error *err);

/* Rank r starts with the bytes from offsets[r] to offsets[r + 1], and ends with them all. */
YD__SHARED yd_status yd__ring_all_gather(yd__mesh *mesh, char *bytes, const uint64_t *offsets,
                                         yd_error *err);

YD__SHARED yd_status yd__ring_broadcast(yd__mesh *mesh, char *bytes, size_t size, yd_error *err);

#endif
