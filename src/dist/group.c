/* Every collective opens with the same exchange, by recursive doubling, whatever it goes on to do.
 * So ranks that call different ones still meet, and find out from each other's headers. The opening
 * also sums a few values, which is all that a small sum needs. */
#include "dist/group.h"

#include "base/clock.h"
#include "base/text.h"
#include "dist/mpi_link.h"

#include <string.h>

typedef enum yd__group_call {
    YD__GROUP_SUM_FLOATS,
    YD__GROUP_SUM_DOUBLES,
    YD__GROUP_MAX,
    YD__GROUP_BROADCAST,
    YD__GROUP_GATHER,
    YD__GROUP_AGREE,
    YD__GROUP_LEAVE
} yd__group_call;

typedef struct yd__group_header {
    uint64_t sequence, call, count; /* must be the same on all ranks */
    char phase[YD__PHASE_SIZE];
} yd__group_header;

/* The most that an opening carries: a word from each rank must fit. */
enum { YD__GROUP_SMALL_BYTES = YD__MAX_RANKS * sizeof(uint64_t) };

struct yd__group {
    int rank, size;
    yd__group_settings settings;
    yd__mesh mesh;
    yd__mpi *mpi; /* or NULL */
    double seconds;
    yd__group_header header; /* of the current collective */
    uint64_t *words;         /* one for each rank, and one more */
    char *scratch;           /* for the ring; its halves hold the two messages of an opening */
};

/* Blocks of a fixed length, because GCC vectorises nothing else at -O2. */
#define YD__GROUP_DEFINE_SUMMAND(name, type)                                                       \
    static void name##_add(void *__restrict sums, const void *__restrict terms, size_t count)      \
    {                                                                                              \
        size_t i = 0;                                                                              \
        for (; i + 16 <= count; i += 16)                                                           \
            for (size_t j = 0; j < 16; j++) ((type *)sums)[i + j] += ((const type *)terms)[i + j]; \
        for (; i < count; i++) ((type *)sums)[i] += ((const type *)terms)[i];                      \
    }                                                                                              \
    static const yd__summand name = {sizeof(type), name##_add}

YD__GROUP_DEFINE_SUMMAND(yd__group_floats, float);
YD__GROUP_DEFINE_SUMMAND(yd__group_doubles, double);
YD__GROUP_DEFINE_SUMMAND(yd__group_words, uint64_t);

static void yd__group_keep_larger(void *largest, const void *others, size_t count)
{
    for (size_t i = 0; i < count; i++)
        ((int64_t *)largest)[i] = YD__MAX(((int64_t *)largest)[i], ((const int64_t *)others)[i]);
}

static const yd__summand yd__group_maxima = {sizeof(int64_t), yd__group_keep_larger};

static void yd__group_describe(const yd__group *group, int rank, const yd__group_header *header,
                               char *text, size_t size)
{
    static const char *const calls[] = {"a sum of floats", "a sum of doubles", "a vote",
                                        "a broadcast",     "a gather",         "a comparison",
                                        "leaving"};
    yd__rank_name name;
    size_t length = yd__format(text, size, "%s is at collective %llu, %s",
                               yd__roster_name(&group->mesh.roster, rank, header->phase, &name),
                               (unsigned long long)header->sequence,
                               header->call <= YD__GROUP_LEAVE ? calls[header->call] : "unknown");
    if (header->call <= YD__GROUP_SUM_DOUBLES && length < size)
        yd__format(text + length, size - length, " (%llu)", (unsigned long long)header->count);
}

static yd_status yd__group_check_step(const yd__group *group, int partner, const char *message,
                                      yd_error *err)
{
    if (memcmp(message, &group->header, offsetof(yd__group_header, phase)) == 0) return YD_OK;
    yd__group_header header;
    char ours[320], theirs[320];
    memcpy(&header, message, sizeof header);
    header.phase[YD__PHASE_SIZE - 1] = '\0';
    yd__group_describe(group, group->rank, &group->header, ours, sizeof ours);
    yd__group_describe(group, partner, &header, theirs, sizeof theirs);
    yd__error_set(err, "the ranks are out of step: %s, but %s", ours, theirs);
    yd__watch_raise(group->mesh.watch, err);
    return YD_ERR_PEER;
}

/* Sends a message, receives one, or both; the other is then NULL. The header is checked as soon as
 * it is in, since a partner that is out of step may never send the rest. */
static yd_status yd__group_trade(yd__group *group, int partner, char *sent, char *received,
                                 size_t payload, yd_error *err)
{
    size_t size = sizeof group->header + payload;
    yd__flow out = {partner, sent, sent ? size : 0}, in = {partner, received, received ? size : 0};
    if (sent) memcpy(sent, &group->header, sizeof group->header);
    if (received) {
        while (in.left > payload) YD__TRY(yd__mesh_advance(&group->mesh, &out, &in, err));
        YD__TRY(yd__group_check_step(group, partner, received, err));
    }
    return yd__mesh_finish(&group->mesh, &out, &in, err);
}

/* Sums `count` values over the ranks that form the cube. *mine and *theirs are messages. */
static yd_status yd__group_double_up(yd__group *group, const yd__summand *summand, size_t count,
                                     char **mine, char **theirs, yd_error *err)
{
    for (int bit = 1; bit < group->mesh.cube; bit *= 2) {
        YD__TRY(
            yd__group_trade(group, group->rank ^ bit, *mine, *theirs, count * summand->size, err));
        /* Both partners add the higher rank's values to the lower's, or NaNs could differ. */
        char *low = group->rank & bit ? *theirs : *mine;
        char *high = group->rank & bit ? *mine : *theirs;
        summand->add(low + sizeof group->header, high + sizeof group->header, count);
        *mine = low;
        *theirs = high;
    }
    return YD_OK;
}

static yd_status yd__group_exchange(yd__group *group, const yd__summand *summand, void *values,
                                    size_t count, yd_error *err)
{
    size_t payload = count * summand->size, header = sizeof group->header;
    char *mine = group->scratch, *theirs = group->scratch + YD__RING_SCRATCH_BYTES / 2;
    int cube = group->mesh.cube, outer = group->rank + cube;
    if (count > 0) memcpy(mine + header, values, payload);

    if (group->rank >= cube) {
        YD__TRY(yd__group_trade(group, group->rank - cube, mine, theirs, payload, err));
        mine = theirs;
    } else {
        if (outer < group->size) {
            YD__TRY(yd__group_trade(group, outer, NULL, theirs, payload, err));
            summand->add(mine + header, theirs + header, count);
        }
        YD__TRY(yd__group_double_up(group, summand, count, &mine, &theirs, err));
        if (outer < group->size) YD__TRY(yd__group_trade(group, outer, mine, NULL, payload, err));
    }
    if (count > 0) memcpy(values, mine + header, payload);
    return YD_OK;
}

/* Begins the collective whose signature is `call` and `call_count`, and sums `count` values. */
static yd_status yd__group_open(yd__group *group, yd__group_call call, size_t call_count,
                                const yd__summand *summand, void *values, size_t count,
                                yd_error *err)
{
    YD__TRY(yd__group_advance(group, err));
    if (group->size == 1) return YD_OK;
    const double started = yd__seconds();
    group->header.sequence++;
    group->header.call = call;
    group->header.count = call_count;
    const yd_status status = yd__group_exchange(group, summand, values, count, err);
    group->seconds += yd__seconds() - started;
    return status;
}

/* Begins a collective by giving every rank the word of every other, in group->words. */
static yd_status yd__group_share(yd__group *group, yd__group_call call, uint64_t word,
                                 yd_error *err)
{
    memset(group->words, 0, group->size * sizeof *group->words);
    group->words[group->rank] = word;
    return yd__group_open(group, call, 0, &yd__group_words, group->words, group->size, err);
}

static void yd__group_free(yd__group *group)
{
    yd__mesh_close(&group->mesh);
    yd__mpi_close(group->mpi, false);
    yd__free(group->words);
    yd__free_aligned(group->scratch);
    yd__free(group);
}

/* The others are already in the collective, and must not wait for this rank. */
static yd_status yd__group_out_of_memory(yd__group *group, yd_error *err)
{
    yd_status status = YD__FAIL_MEMORY(err);
    yd__group_fail(group, err->text);
    return status;
}

static yd_status yd__group_prepare(yd__group *group, yd__launch *launch,
                                   const yd__group_settings *settings, yd_error *err)
{
    group->rank = launch->rank;
    group->size = launch->world_size;
    group->settings = *settings;
    if (settings->mpi != YD__MPI_UNUSED) YD__TRY(yd__mpi_open(launch, settings, &group->mpi, err));
    YD__TRY(yd__mesh_open(&group->mesh, launch, settings, err));
    group->scratch = (char *)yd__alloc_aligned(YD__RING_SCRATCH_BYTES);
    group->words = YD__NEW(uint64_t, group->size + 1);
    return group->scratch && group->words ? YD_OK : yd__group_out_of_memory(group, err);
}

yd_status yd__group_join(const yd__launch *launch, const yd__group_settings *settings,
                         yd__group **group, yd_error *err)
{
    yd__launch own = *launch;
    yd__group *made = YD__NEW(yd__group, 1);
    const yd_status status =
        made ? yd__group_prepare(made, &own, settings, err) : YD__FAIL_MEMORY(err);
    yd__socket_close(&own.listener);
    if (made && status != YD_OK) yd__group_free(made);
    *group = status == YD_OK ? made : NULL;
    return status;
}

/* No rank gets through an opening before all have entered it. So when the first hangs up, all are
 * in the last one, where an error no longer matters. */
void yd__group_leave(yd__group *group)
{
    yd_error ignored;
    if (!group) return;
    if (group->mpi) {
        /* The watch is still there, should a rank fail while the others finalise. */
        yd__mpi_close(group->mpi, yd__group_share(group, YD__GROUP_LEAVE, 0, &ignored) == YD_OK);
        group->mpi = NULL;
    }
    yd__group_share(group, YD__GROUP_LEAVE, 0, &ignored);
    yd__group_free(group);
}

int yd__group_rank(const yd__group *group)
{
    return group->rank;
}

int yd__group_size(const yd__group *group)
{
    return group->size;
}

int yd__group_local_size(const yd__group *group)
{
    return group->mesh.local_size;
}

int yd__group_stop_signal(const yd__group *group)
{
    return yd__stop_signal(group->settings.stop_signal);
}

const char *yd__group_host(const yd__group *group, int rank)
{
    return group->mesh.roster.members[rank].host;
}

double yd__group_seconds(const yd__group *group)
{
    return group->seconds;
}

void yd__group_set_phase(yd__group *group, const char *phase)
{
    if (strncmp(group->header.phase, phase, YD__PHASE_SIZE - 1) == 0) return;
    yd__format(group->header.phase, YD__PHASE_SIZE, "%s", phase);
    yd__watch_set_phase(group->mesh.watch, phase);
}

yd_status yd__group_advance(yd__group *group, yd_error *err)
{
    yd__watch_advance(group->mesh.watch);
    return yd__group_check(group, err);
}

void yd__group_set_waiting(yd__group *group, bool is_waiting)
{
    yd__watch_set_activity(group->mesh.watch, is_waiting ? YD__WAITING_BLINDLY : YD__WORKING, 0);
}

void yd__group_fail(yd__group *group, const char *reason)
{
    yd_error fault;
    yd__rank_name name;
    yd__roster_name(&group->mesh.roster, group->rank, group->header.phase, &name);
    yd__error_set(&fault, "%s failed: %s", name.text, reason);
    yd__watch_raise(group->mesh.watch, &fault);
}

yd_status yd__group_check(const yd__group *group, yd_error *err)
{
    return yd__watch_check(group->mesh.watch, err);
}

static yd_status yd__group_sum(yd__group *group, yd__group_call call, const yd__summand *summand,
                               void *values, size_t count, yd_error *err)
{
    const bool is_small = count * summand->size <= YD__GROUP_SMALL_BYTES;
    YD__TRY(yd__group_open(group, call, count, summand, values, is_small ? count : 0, err));
    if (is_small || group->size == 1) return YD_OK;
    const double started = yd__seconds();
    const yd_status status =
        group->settings.mpi == YD__MPI_TO_SUM
            ? yd__mpi_sum(group->mpi, &group->mesh, summand, values, count, err)
            : yd__ring_sum(&group->mesh, summand, values, count, group->scratch, err);
    group->seconds += yd__seconds() - started;
    if (status != YD_OK) yd__group_fail(group, err->text); /* or the others would stay in MPI */
    return status;
}

yd_status yd__group_sum_floats(yd__group *group, float *values, size_t count, yd_error *err)
{
    return yd__group_sum(group, YD__GROUP_SUM_FLOATS, &yd__group_floats, values, count, err);
}

yd_status yd__group_sum_doubles(yd__group *group, double *values, size_t count, yd_error *err)
{
    return yd__group_sum(group, YD__GROUP_SUM_DOUBLES, &yd__group_doubles, values, count, err);
}

yd_status yd__group_max(yd__group *group, int64_t *values, int count, yd_error *err)
{
    return yd__group_open(group, YD__GROUP_MAX, count, &yd__group_maxima, values, count, err);
}

yd_status yd__group_barrier(yd__group *group, yd_error *err)
{
    return yd__group_max(group, NULL, 0, err);
}

yd_status yd__group_check_stop(yd__group *group, yd_error *err)
{
    int64_t number = yd__group_stop_signal(group);
    YD__TRY(yd__group_max(group, &number, 1, err));
    if (number == 0) return YD_OK;
    yd__stop_signal_set(group->settings.stop_signal, (int)number);
    return YD__FAIL(err, YD_STOPPED, "interrupted");
}

static bool yd__group_resize(yd__buffer *buffer, size_t size)
{
    buffer->size = 0;
    return yd__buffer_extend(buffer, size) != NULL;
}

yd_status yd__group_broadcast(yd__group *group, yd__buffer *buffer, yd_error *err)
{
    if (buffer->failed) return yd__group_out_of_memory(group, err);
    if (group->size == 1) return YD_OK;
    YD__TRY(yd__group_share(group, YD__GROUP_BROADCAST, buffer->size, err));
    if (group->rank != 0 && !yd__group_resize(buffer, group->words[0]))
        return yd__group_out_of_memory(group, err);
    return yd__ring_broadcast(&group->mesh, buffer->data, buffer->size, err);
}

yd_status yd__group_broadcast_bytes(yd__group *group, void *data, size_t size, yd_error *err)
{
    YD__TRY(yd__group_agree(group, size, "size of a broadcast", err));
    return group->size == 1 ? YD_OK : yd__ring_broadcast(&group->mesh, (char *)data, size, err);
}

yd_status yd__group_gather(yd__group *group, const yd__buffer *mine, yd__buffer *all, size_t *sizes,
                           yd_error *err)
{
    if (mine->failed) return yd__group_out_of_memory(group, err);
    YD__TRY(yd__group_share(group, YD__GROUP_GATHER, mine->size, err));
    uint64_t *offsets = group->words, total = 0;
    for (int rank = 0; rank < group->size; rank++) {
        uint64_t size = group->words[rank];
        if (sizes) sizes[rank] = size;
        offsets[rank] = total;
        total += size;
    }
    offsets[group->size] = total;
    if (!yd__group_resize(all, total)) return yd__group_out_of_memory(group, err);
    if (mine->size > 0) memcpy(all->data + offsets[group->rank], mine->data, mine->size);
    return group->size == 1 ? YD_OK : yd__ring_gather(&group->mesh, all->data, offsets, err);
}

yd_status yd__group_agree(yd__group *group, uint64_t value, const char *what, yd_error *err)
{
    const yd__roster *roster = &group->mesh.roster;
    yd__rank_name first, other;
    YD__TRY(yd__group_share(group, YD__GROUP_AGREE, value, err));
    for (int rank = 1; rank < group->size; rank++)
        if (group->words[rank] != group->words[0])
            return YD__FAIL(err, YD_ERR_PEER, "%s and %s differ in their %s",
                            yd__roster_name(roster, rank, "", &other),
                            yd__roster_name(roster, 0, "", &first), what);
    return YD_OK;
}
