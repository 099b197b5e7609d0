/* Every collective begins with the same exchange of headers, by recursive doubling. So ranks that
 * call different collectives still reach each other, and report the mismatch instead of hanging.
 * The exchange also reduces a few values, which is all that a small all-reduce needs; large data
 * then goes around the ring, or through MPI.
 *
 * To add a collective, give it a kind and a name below, and start it with yd__collective_begin. */
#include "dist/collectives.h"

#include "base/clock.h"
#include "base/text.h"
#include "dist/group_state.h"

#include <string.h>

typedef enum yd__collective_kind {
    YD__ALL_REDUCE_FLOATS,
    YD__ALL_REDUCE_DOUBLES,
    YD__ALL_REDUCE_MAX,
    YD__BROADCAST,
    YD__ALL_GATHER,
    YD__AGREE,
    YD__SHARE_STATUS,
    YD__LEAVE,
    YD__COLLECTIVE_KINDS
} yd__collective_kind;

static const char *const yd__collective_names[YD__COLLECTIVE_KINDS] = {
    "an all-reduce of floats", "an all-reduce of doubles",
    "an all-reduce of maxima", "a broadcast",
    "an all-gather",           "a comparison",
    "an exchange of statuses", "leaving",
};

/* The most data that the header exchange carries: a word from each rank must fit. */
enum { YD__COLLECTIVE_SMALL_BYTES = YD__MAX_RANKS * sizeof(uint64_t) };

/* Blocks of a fixed length, because GCC vectorises nothing else at -O2. */
#define YD__DEFINE_SUM_OP(name, type)                                                              \
    static void name##_reduce(void *__restrict sums, const void *__restrict terms, size_t count)   \
    {                                                                                              \
        size_t i = 0;                                                                              \
        for (; i + 16 <= count; i += 16)                                                           \
            for (size_t j = 0; j < 16; j++) ((type *)sums)[i + j] += ((const type *)terms)[i + j]; \
        for (; i < count; i++) ((type *)sums)[i] += ((const type *)terms)[i];                      \
    }                                                                                              \
    static const yd__reduce_op name = {sizeof(type), name##_reduce}

YD__DEFINE_SUM_OP(yd__op_sum_floats, float);
YD__DEFINE_SUM_OP(yd__op_sum_doubles, double);
YD__DEFINE_SUM_OP(yd__op_sum_words, uint64_t);

static void yd__op_max_reduce(void *largest, const void *others, size_t count)
{
    for (size_t i = 0; i < count; i++)
        ((int64_t *)largest)[i] = YD__MAX(((int64_t *)largest)[i], ((const int64_t *)others)[i]);
}

static const yd__reduce_op yd__op_max = {sizeof(int64_t), yd__op_max_reduce};

static void yd__collective_describe(const yd_group *group, int rank,
                                    const yd__collective_header *header, char *text, size_t size)
{
    yd__rank_name name;
    size_t length = yd__format(
        text, size, "%s is at collective %llu, %s",
        yd__world_rank_name(&group->mesh.world, rank, header->phase, &name),
        (unsigned long long)header->sequence,
        header->kind < YD__COLLECTIVE_KINDS ? yd__collective_names[header->kind] : "unknown");
    if (header->kind <= YD__ALL_REDUCE_DOUBLES && length < size)
        yd__format(text + length, size - length, " (%llu)", (unsigned long long)header->count);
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

/* Checks that all ranks are at this `kind` and `total_count`, and all-reduces `count` values. */
static yd_status yd__collective_begin(yd_group *group, yd__collective_kind kind, size_t total_count,
                                      const yd__reduce_op *op, void *values, size_t count,
                                      yd_error *err)
{
    YD__TRY(yd__group_advance(group, err));
    if (group->size == 1) return YD_OK;
    const double started = yd__seconds();
    group->header.sequence++;
    group->header.kind = kind;
    group->header.count = total_count;
    const yd_status status = yd__collective_exchange(group, op, values, count, err);
    group->seconds += yd__seconds() - started;
    return status;
}

/* Begins a collective with an all-gather of one word from each rank, into group->words. */
static yd_status yd__collective_begin_with_word(yd_group *group, yd__collective_kind kind,
                                                uint64_t word, yd_error *err)
{
    memset(group->words, 0, group->size * sizeof *group->words);
    group->words[group->rank] = word;
    return yd__collective_begin(group, kind, 0, &yd__op_sum_words, group->words, group->size, err);
}

static yd_status yd__collective_all_reduce(yd_group *group, yd__collective_kind kind,
                                           const yd__reduce_op *op, void *values, size_t count,
                                           yd_error *err)
{
    const bool is_small = count * op->size <= YD__COLLECTIVE_SMALL_BYTES;
    YD__TRY(yd__collective_begin(group, kind, count, op, values, is_small ? count : 0, err));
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

yd_status yd_group_sum_floats(yd_group *group, float *values, size_t count, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(group);
    if (count > 0) YD__API_NEED(values);
    return yd__collective_all_reduce(group, YD__ALL_REDUCE_FLOATS, &yd__op_sum_floats, values,
                                     count, err);
}

yd_status yd_group_sum_doubles(yd_group *group, double *values, size_t count, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(group);
    if (count > 0) YD__API_NEED(values);
    return yd__collective_all_reduce(group, YD__ALL_REDUCE_DOUBLES, &yd__op_sum_doubles, values,
                                     count, err);
}

yd_status yd__group_all_reduce_max(yd_group *group, int64_t *values, int count, yd_error *err)
{
    return yd__collective_begin(group, YD__ALL_REDUCE_MAX, count, &yd__op_max, values, count, err);
}

yd_status yd__group_barrier(yd_group *group, yd_error *err)
{
    return yd__group_all_reduce_max(group, NULL, 0, err);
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
    if (size > 0) YD__API_NEED(data);
    YD__TRY(yd__group_agree(group, size, "size of a broadcast", err));
    return group->size == 1 ? YD_OK : yd__ring_broadcast(&group->mesh, (char *)data, size, err);
}

yd_status yd__group_all_gather(yd_group *group, const yd__buffer *mine, yd__buffer *all,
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
    YD__TRY(yd__collective_begin(group, YD__SHARE_STATUS, 0, &yd__op_sum_words, &message,
                                 sizeof message / sizeof(uint64_t), err));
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
