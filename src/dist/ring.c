#include "dist/ring.h"

/* The rank that is `steps` before this one; -1 gives the next. */
static int yd__ring_before(const yd__mesh *mesh, int steps)
{
    return (mesh->roster.rank - steps + mesh->roster.size) % mesh->roster.size;
}

typedef struct yd__ring_parts {
    char *values;
    size_t count, value_size;
    int parts;
} yd__ring_parts;

static yd__flow yd__ring_part(const yd__ring_parts *whole, int part, int neighbour)
{
    size_t first = yd__ring_part_start(whole->count, part, whole->parts);
    size_t end = yd__ring_part_start(whole->count, part + 1, whole->parts);
    yd__flow flow = {neighbour, whole->values + first * whole->value_size,
                     (end - first) * whole->value_size};
    return flow;
}

/* Adds what arrives to `sums` piece by piece, while it is still in the cache. */
static yd_status yd__ring_send_and_add(yd__mesh *mesh, const yd__summand *summand, yd__flow *out,
                                       yd__flow *sums, char *scratch, yd_error *err)
{
    while (sums->left > 0) {
        size_t piece = YD__MIN(sums->left, (size_t)YD__RING_SCRATCH_BYTES);
        yd__flow in = {sums->rank, scratch, piece};
        while (in.left > 0) YD__TRY(yd__mesh_advance(mesh, out, &in, err));
        summand->add(sums->at, scratch, piece / summand->size);
        sums->at += piece;
        sums->left -= piece;
    }
    return yd__mesh_finish(mesh, out, sums, err);
}

yd_status yd__ring_sum(yd__mesh *mesh, const yd__summand *summand, void *values, size_t count,
                       char *scratch, yd_error *err)
{
    int ranks = mesh->roster.size;
    int next = yd__ring_before(mesh, -1), previous = yd__ring_before(mesh, 1);
    yd__ring_parts whole = {(char *)values, count, summand->size, ranks};
    /* Every step passes on the part that the last one received. One lap adds, a second copies. */
    for (int step = 0; step < 2 * (ranks - 1); step++) {
        yd__flow out = yd__ring_part(&whole, yd__ring_before(mesh, step % ranks), next);
        yd__flow in = yd__ring_part(&whole, yd__ring_before(mesh, step % ranks + 1), previous);
        YD__TRY(step < ranks - 1 ? yd__ring_send_and_add(mesh, summand, &out, &in, scratch, err)
                                 : yd__mesh_finish(mesh, &out, &in, err));
    }
    return YD_OK;
}

yd_status yd__ring_gather(yd__mesh *mesh, char *bytes, const uint64_t *offsets, yd_error *err)
{
    for (int step = 0; step < mesh->roster.size - 1; step++) {
        const uint64_t *sent = offsets + yd__ring_before(mesh, step);
        const uint64_t *received = offsets + yd__ring_before(mesh, step + 1);
        yd__flow out = {yd__ring_before(mesh, -1), bytes + sent[0], sent[1] - sent[0]};
        yd__flow in = {yd__ring_before(mesh, 1), bytes + received[0], received[1] - received[0]};
        YD__TRY(yd__mesh_finish(mesh, &out, &in, err));
    }
    return YD_OK;
}

/* Each rank forwards bytes as they come, so the whole chain takes about as long as one link. */
yd_status yd__ring_broadcast(yd__mesh *mesh, char *bytes, size_t size, yd_error *err)
{
    yd__flow out = {yd__ring_before(mesh, -1), bytes, 0};
    yd__flow in = {yd__ring_before(mesh, 1), bytes, mesh->roster.rank == 0 ? 0 : size};
    for (;;) {
        if (out.rank != 0 && size > 0) out.left = size - in.left - (size_t)(out.at - bytes);
        if (out.left == 0 && in.left == 0) return YD_OK;
        YD__TRY(yd__mesh_advance(mesh, &out, &in, err));
    }
}
