#include "dist/transport/ring.h"

/* The rank that is `steps` before this one; -1 gives the next. */
static int yd__ring_before(const yd__mesh *mesh, int steps)
{
    return (mesh->world.rank - steps + mesh->world.size) % mesh->world.size;
}

typedef struct yd__ring_chunks {
    char *values;
    size_t count, value_size;
    int chunks;
} yd__ring_chunks;

static yd__transfer yd__ring_chunk(const yd__ring_chunks *whole, int chunk, int neighbour)
{
    size_t first = yd__ring_chunk_start(whole->count, chunk, whole->chunks);
    size_t end = yd__ring_chunk_start(whole->count, chunk + 1, whole->chunks);
    yd__transfer transfer = {neighbour, whole->values + first * whole->value_size,
                             (end - first) * whole->value_size};
    return transfer;
}

/* Reduces what arrives into `sums` piece by piece, while it is still in the cache. */
static yd_status yd__ring_send_and_reduce(yd__mesh *mesh, const yd__reduce_op *op,
                                          yd__transfer *out, yd__transfer *sums, char *scratch,
                                          yd_error *err)
{
    while (sums->left > 0) {
        size_t piece = YD__MIN(sums->left, (size_t)YD__RING_SCRATCH_BYTES);
        yd__transfer in = {sums->rank, scratch, piece};
        while (in.left > 0) YD__TRY(yd__mesh_progress(mesh, out, &in, err));
        op->reduce(sums->at, scratch, piece / op->size);
        sums->at += piece;
        sums->left -= piece;
    }
    return yd__mesh_sendrecv(mesh, out, sums, err);
}

yd_status yd__ring_all_reduce(yd__mesh *mesh, const yd__reduce_op *op, void *values, size_t count,
                              char *scratch, yd_error *err)
{
    int ranks = mesh->world.size;
    int next = yd__ring_before(mesh, -1), previous = yd__ring_before(mesh, 1);
    yd__ring_chunks whole = {(char *)values, count, op->size, ranks};
    /* Each step sends the chunk that the last one received. The first lap is the reduce-scatter,
     * and the second the all-gather. */
    for (int step = 0; step < 2 * (ranks - 1); step++) {
        yd__transfer out = yd__ring_chunk(&whole, yd__ring_before(mesh, step % ranks), next);
        yd__transfer in = yd__ring_chunk(&whole, yd__ring_before(mesh, step % ranks + 1), previous);
        YD__TRY(step < ranks - 1 ? yd__ring_send_and_reduce(mesh, op, &out, &in, scratch, err)
                                 : yd__mesh_sendrecv(mesh, &out, &in, err));
    }
    return YD_OK;
}

yd_status yd__ring_all_gather(yd__mesh *mesh, char *bytes, const uint64_t *offsets, yd_error *err)
{
    for (int step = 0; step < mesh->world.size - 1; step++) {
        const uint64_t *sent = offsets + yd__ring_before(mesh, step);
        const uint64_t *received = offsets + yd__ring_before(mesh, step + 1);
        yd__transfer out = {yd__ring_before(mesh, -1), bytes + sent[0], sent[1] - sent[0]};
        yd__transfer in = {yd__ring_before(mesh, 1), bytes + received[0],
                           received[1] - received[0]};
        YD__TRY(yd__mesh_sendrecv(mesh, &out, &in, err));
    }
    return YD_OK;
}

/* Each rank forwards bytes as they come, so the whole chain takes about as long as one link. */
yd_status yd__ring_broadcast(yd__mesh *mesh, char *bytes, size_t size, yd_error *err)
{
    yd__transfer out = {yd__ring_before(mesh, -1), bytes, 0};
    yd__transfer in = {yd__ring_before(mesh, 1), bytes, mesh->world.rank == 0 ? 0 : size};
    for (;;) {
        if (out.rank != 0 && size > 0) out.left = size - in.left - (size_t)(out.at - bytes);
        if (out.left == 0 && in.left == 0) return YD_OK;
        YD__TRY(yd__mesh_progress(mesh, &out, &in, err));
    }
}
