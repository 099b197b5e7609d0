/* Every collective begins with the same exchange of headers, by recursive doubling. So ranks that
 * call different collectives still reach each other, and report the mismatch instead of hanging.
 * The exchange also reduces a few values, which is all that a small all-reduce needs; large data
 * then goes around the ring, or through MPI.
 *
 * To add a collective, give it a kind, and a name below, and start it with yd__collective_begin. */
#include "dist/collectives.h"

#include "base/clock.h"
#include "base/text.h"
#include "dist/group_state.h"
#include "dist/reduce.h"

#include <string.h>

static const char *const yd__collective_names[YD__COLLECTIVE_KINDS] = {
    "an all-reduce",           "a broadcast", "an all-gather", "a barrier", "a comparison",
    "an exchange of statuses", "leaving",
};

/* The most data that the header exchange carries: a word from each rank must fit. */
enum { YD__COLLECTIVE_SMALL_BYTES = YD__MAX_RANKS * sizeof(uint64_t) };

static yd__collective_call yd__collective_call_of(yd__collective_kind kind, size_t count)
{
    const yd__collective_call call = {(uint16_t)kind, YD_UINT8, YD_REDUCE_SUM, false, count};
    return call;
}

/* A partner's header comes from the network, so its fields may be out of range. */
static bool yd__collective_is_known(const yd__collective_call *call)
{
    return call->kind < YD__COLLECTIVE_KINDS && call->type >= YD_FLOAT32 &&
           call->type <= YD_INT64 && call->reduction >= YD_REDUCE_SUM &&
           call->reduction <= YD_REDUCE_MAX;
}

static void yd__collective_describe(const yd_group *group, int rank,
                                    const yd__collective_header *header, char *text, size_t size)
{
    static const char *const reductions[] = {"sum", "mean", "max"};
    const yd__collective_call *call = &header->call;
    const bool is_known = yd__collective_is_known(call);
    yd__rank_name name;
    char operands[64] = "";
    if (is_known && call->kind == YD__ALL_REDUCE)
        yd__format(operands, sizeof operands, " (%s) of %llu %s",
                   reductions[call->reduction - YD_REDUCE_SUM], (unsigned long long)call->count,
                   yd__dtype_lookup((yd_dtype)call->type)->name);
    else if (call->count > 0)
        yd__format(operands, sizeof operands, " of %llu bytes", (unsigned long long)call->count);
    yd__format(text, size, "%s is at collective %llu, %s%s%s",
               yd__world_rank_name(&group->mesh.world, rank, header->phase, &name),
               (unsigned long long)header->sequence,
               is_known ? yd__collective_names[call->kind] : "unknown", operands,
               call->is_on_gpu ? " on the GPU" : "");
}

static yd_status yd__collective_check_header(const yd_group *group, int partner,
                                             const char *message, yd_error *err)
{
    if (memcmp(message, &group->header, offsetof(yd__collective_header, phase)) == 0) return YD_OK;
    yd__collective_header header;
    char ours[320], theirs[320];
    memcpy(&header, message, sizeof header);
    header.phase[YD__PHASE_SIZE - 1] = '\0';
    yd__collective_describe(group, group->rank, &group->header, ours, sizeof ours);
    yd__collective_describe(group, partner, &header, theirs, sizeof theirs);
    yd__error_set(err, "the ranks are out of step: %s, but %s", ours, theirs);
    yd__watchdog_abort(group->mesh.watchdog, err);
    return YD_ERR_PEER;
}

/* Sends a message, receives one, or both; the other is then NULL. The header is checked as soon as
 * it is in, since a partner that is out of step may never send the rest. */
static yd_status yd__collective_sendrecv(yd_group *group, int partner, char *sent, char *received,
                                         size_t payload, yd_error *err)
{
    size_t size = sizeof group->header + payload;
    yd__transfer out = {partner, sent, sent ? size : 0},
                 in = {partner, received, received ? size : 0};
    if (sent) memcpy(sent, &group->header, sizeof group->header);
    if (received) {
        while (in.left > payload) YD__TRY(yd__mesh_progress(&group->mesh, &out, &in, err));
        YD__TRY(yd__collective_check_header(group, partner, received, err));
    }
    return yd__mesh_sendrecv(&group->mesh, &out, &in, err);
}

/* All-reduces `count` values over the ranks below pow2. *mine and *theirs are whole messages. */
static yd_status yd__collective_recursive_doubling(yd_group *group, const yd__reduce_op *op,
                                                   size_t count, char **mine, char **theirs,
                                                   yd_error *err)
{
    for (int bit = 1; bit < group->mesh.pow2; bit *= 2) {
        YD__TRY(yd__collective_sendrecv(group, group->rank ^ bit, *mine, *theirs, count * op->size,
                                        err));
        /* Both partners add the higher rank's values to the lower's, or NaNs could differ. */
        char *low = group->rank & bit ? *theirs : *mine;
        char *high = group->rank & bit ? *mine : *theirs;
        op->reduce(low + sizeof group->header, high + sizeof group->header, count);
        *mine = low;
        *theirs = high;
    }
    return YD_OK;
}

static yd_status yd__collective_exchange(yd_group *group, const yd__reduce_op *op, void *values,
                                         size_t count, yd_error *err)
{
    size_t payload = count * op->size, header = sizeof group->header;
    char *mine = group->scratch, *theirs = group->scratch + YD__RING_SCRATCH_BYTES / 2;
    int pow2 = group->mesh.pow2, outer = group->rank + pow2;
    if (count > 0) memcpy(mine + header, values, payload);

    if (group->rank >= pow2) {
        YD__TRY(yd__collective_sendrecv(group, group->rank - pow2, mine, theirs, payload, err));
        mine = theirs;
    } else {
        if (outer < group->size) {
            YD__TRY(yd__collective_sendrecv(group, outer, NULL, theirs, payload, err));
            op->reduce(mine + header, theirs + header, count);
        }
        YD__TRY(yd__collective_recursive_doubling(group, op, count, &mine, &theirs, err));
        if (outer < group->size)
            YD__TRY(yd__collective_sendrecv(group, outer, mine, NULL, payload, err));
    }
    if (count > 0) memcpy(values, mine + header, payload);
    return YD_OK;
}

/* Checks that all ranks are at this call, and all-reduces `count` values. */
static yd_status yd__collective_begin(yd_group *group, yd__collective_call call,
                                      const yd__reduce_op *op, void *values, size_t count,
                                      yd_error *err)
{
    YD__TRY(yd__group_advance(group, err));
    if (group->size == 1) return YD_OK;
    const double started = yd__seconds();
    group->header.sequence++;
    group->header.call = call;
    const yd_status status = yd__collective_exchange(group, op, values, count, err);
    group->seconds += yd__seconds() - started;
    return status;
}

/* Begins a collective with a sum of `count` words, which may be none. */
static yd_status yd__collective_begin_with_sum(yd_group *group, yd__collective_call call,
                                               void *words, size_t count, yd_error *err)
{
    return yd__collective_begin(group, call, &yd__dtype_lookup(YD_INT64)->sum, words, count, err);
}

/* Begins a collective with an all-gather of one word from each rank, into group->words. */
static yd_status yd__collective_begin_with_word(yd_group *group, yd__collective_kind kind,
                                                uint64_t word, yd_error *err)
{
    memset(group->words, 0, group->size * sizeof *group->words);
    group->words[group->rank] = word;
    return yd__collective_begin_with_sum(group, yd__collective_call_of(kind, 0), group->words,
                                         group->size, err);
}

yd_status yd__group_match_gpu_op(yd_group *group, const yd__comm_op *op, yd_error *err)
{
    const yd__collective_call call = {(uint16_t)op->kind, (uint16_t)op->type,
                                      (uint16_t)op->reduction, true, op->count};
    return yd__collective_begin_with_sum(group, call, NULL, 0, err);
}

static yd_status yd__collective_all_reduce(yd_group *group, yd__collective_call call,
                                           const yd__reduce_op *op, void *values, yd_error *err)
{
    const size_t count = call.count;
    const bool is_small = count * op->size <= YD__COLLECTIVE_SMALL_BYTES;
    YD__TRY(yd__collective_begin(group, call, op, values, is_small ? count : 0, err));
    if (is_small || group->size == 1) return YD_OK;
    const double started = yd__seconds();
    const yd_status status =
        yd__group_reduces_by_mpi(group)
            ? yd__mpi_all_reduce(group->mpi, &group->mesh, op, values, count, err)
            : yd__ring_all_reduce(&group->mesh, op, values, count, group->scratch, err);
    group->seconds += yd__seconds() - started;
    if (status != YD_OK) yd_group_fail(group, err->text); /* or the others would stay in MPI */
    return status;
}

yd_status yd_group_all_reduce(yd_group *group, void *values, size_t count, yd_dtype type,
                              yd_reduction reduction, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(group);
    YD__API_NEED_BUFFER(values, count);
    YD__API_RANGE(type, YD_FLOAT32, YD_INT64);
    YD__API_RANGE(reduction, YD_REDUCE_SUM, YD_REDUCE_MAX);
    const yd__dtype_info *info = yd__dtype_lookup(type);
    const yd__collective_call call = {YD__ALL_REDUCE, (uint16_t)type, (uint16_t)reduction, false,
                                      count};
    /* A sum of fp16 overflows at 65504, so its terms are divided first, as NCCL does. */
    const bool is_mean = reduction == YD_REDUCE_MEAN, divides_first = type == YD_FLOAT16;
    if (is_mean && divides_first) info->divide(values, count, group->size);
    YD__TRY(yd__collective_all_reduce(
        group, call, reduction == YD_REDUCE_MAX ? &info->max : &info->sum, values, err));
    if (is_mean && !divides_first) info->divide(values, count, group->size);
    return YD_OK;
}

yd_status yd_group_sum_floats(yd_group *group, float *values, size_t count, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(group);
    if (count > 0) YD__API_NEED(values);
    return yd_group_all_reduce(group, values, count, YD_FLOAT32, YD_REDUCE_SUM, err);
}

yd_status yd_group_sum_doubles(yd_group *group, double *values, size_t count, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(group);
    if (count > 0) YD__API_NEED(values);
    return yd_group_all_reduce(group, values, count, YD_FLOAT64, YD_REDUCE_SUM, err);
}

yd_status yd__group_all_reduce_max(yd_group *group, int64_t *values, int count, yd_error *err)
{
    return yd_group_all_reduce(group, values, count, YD_INT64, YD_REDUCE_MAX, err);
}

yd_status yd_group_barrier(yd_group *group, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(group);
    return yd__collective_begin_with_sum(group, yd__collective_call_of(YD__BARRIER, 0), NULL, 0,
                                         err);
}

yd_status yd_group_check_stop(yd_group *group, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(group);
    int64_t number = yd__group_stop_signal(group);
    YD__TRY(yd__group_all_reduce_max(group, &number, 1, err));
    if (number == 0) return YD_OK;
    yd__stop_signal_set(group->settings.stop_signal, (int)number);
    return YD__FAIL(err, YD_STOPPED, "interrupted");
}

static bool yd__collective_resize(yd__buffer *buffer, size_t size)
{
    buffer->size = 0;
    return yd__buffer_extend(buffer, size) != NULL;
}

yd_status yd__group_broadcast_buffer(yd_group *group, yd__buffer *buffer, yd_error *err)
{
    if (buffer->failed) return yd__group_out_of_memory(group, err);
    if (group->size == 1) return YD_OK;
    YD__TRY(yd__collective_begin_with_word(group, YD__BROADCAST, buffer->size, err));
    if (group->rank != 0 && !yd__collective_resize(buffer, group->words[0]))
        return yd__group_out_of_memory(group, err);
    return yd__ring_broadcast(&group->mesh, buffer->data, buffer->size, err);
}

yd_status yd_group_broadcast(yd_group *group, void *data, size_t size, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(group);
    YD__API_NEED_BUFFER(data, size);
    YD__TRY(yd__group_agree(group, size, "size of a broadcast", err));
    return group->size == 1 ? YD_OK : yd__ring_broadcast(&group->mesh, (char *)data, size, err);
}

yd_status yd_group_all_gather(yd_group *group, const void *mine, void *all, size_t size,
                              yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(group);
    YD__API_NEED_BUFFER(mine, size);
    YD__API_NEED_BUFFER(all, size);
    YD__TRY(yd__collective_begin_with_sum(group, yd__collective_call_of(YD__ALL_GATHER, size), NULL,
                                          0, err));
    if (size == 0) return YD_OK;
    uint64_t *offsets = group->words;
    for (int rank = 0; rank <= group->size; rank++) offsets[rank] = (uint64_t)rank * size;
    memmove((char *)all + offsets[group->rank], mine, size);
    return group->size == 1 ? YD_OK : yd__ring_all_gather(&group->mesh, (char *)all, offsets, err);
}

yd_status yd__group_all_gather_buffer(yd_group *group, const yd__buffer *mine, yd__buffer *all,
                                      size_t *sizes, yd_error *err)
{
    if (mine->failed) return yd__group_out_of_memory(group, err);
    YD__TRY(yd__collective_begin_with_word(group, YD__ALL_GATHER, mine->size, err));
    uint64_t *offsets = group->words, total = 0;
    for (int rank = 0; rank < group->size; rank++) {
        uint64_t size = group->words[rank];
        if (sizes) sizes[rank] = size;
        offsets[rank] = total;
        total += size;
    }
    offsets[group->size] = total;
    if (!yd__collective_resize(all, total)) return yd__group_out_of_memory(group, err);
    if (mine->size > 0) memcpy(all->data + offsets[group->rank], mine->data, mine->size);
    return group->size == 1 ? YD_OK : yd__ring_all_gather(&group->mesh, all->data, offsets, err);
}

yd_status yd__group_agree(yd_group *group, uint64_t value, const char *what, yd_error *err)
{
    const yd__world *world = &group->mesh.world;
    yd__rank_name first, other;
    YD__TRY(yd__collective_begin_with_word(group, YD__AGREE, value, err));
    for (int rank = 1; rank < group->size; rank++)
        if (group->words[rank] != group->words[0])
            return YD__FAIL(err, YD_ERR_PEER, "%s and %s differ in their %s",
                            yd__world_rank_name(world, rank, "", &other),
                            yd__world_rank_name(world, 0, "", &first), what);
    return YD_OK;
}

yd_status yd__group_share_status(yd_group *group, yd_status status, yd_error *err)
{
    if (group->size == 1) return status;
    YD__TRY(yd__collective_begin_with_word(group, YD__SHARE_STATUS, (uint64_t)status, err));
    int first = 0;
    while (first < group->size && group->words[first] == YD_OK) first++;
    if (first == group->size) return YD_OK;

    /* The other ranks add zeros, which needs no allocation: memory may be what ran out. */
    yd_error message = YD__ZERO;
    if (group->rank == first) yd__error_set(&message, "%s", err->text);
    YD__TRY(yd__collective_begin_with_sum(group, yd__collective_call_of(YD__SHARE_STATUS, 0),
                                          &message, sizeof message / sizeof(uint64_t), err));
    *err = message;
    return (yd_status)group->words[first];
}

yd_status yd__group_first_failure(yd_group *group, yd_status status, yd_error *err)
{
    if (status == YD_ERR_PEER || group->size == 1) return status;
    if (status != YD_OK)
        yd__error_prefix(err, "rank %d (host %s) failed", group->rank,
                         yd__group_host(group, group->rank));
    return yd__group_share_status(group, status, err);
}

yd_status yd__group_share_stop(yd_group *group, yd_status status, yd_error *err)
{
    int64_t is_interrupted = status == YD_STOPPED;
    if (status != YD_OK && !is_interrupted) return status;
    YD__TRY(yd__group_all_reduce_max(group, &is_interrupted, 1, err));
    return is_interrupted ? yd_group_check_stop(group, err) : YD_OK;
}

yd_status yd__group_leave_barrier(yd_group *group, yd_error *err)
{
    return yd__collective_begin_with_word(group, YD__LEAVE, 0, err);
}
