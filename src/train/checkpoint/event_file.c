/* TensorBoard reads a folder's event files in the order of their names, and keeps the last one open
 * to follow it. So we append to our file while it agrees with the rows. When it does not, we write
 * it anew and give it a later name. Other programs' files are only read. */
#include "train/checkpoint/event_file.h"

#include "base/file.h"
#include "base/text.h"
#include "train/format/events.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#define YD__EVENT_FILE_PREFIX "events.out.tfevents."
#define YD__EVENT_FILE_SUFFIX ".yolodist"

/* What event files say of one epoch. */
typedef struct yd__logged_epoch {
    double time;
    float values[YD__RESULTS_NUMBERS];
    uint32_t known; /* a bit for each value */
} yd__logged_epoch;

typedef struct yd__logged_run {
    yd__logged_epoch *epochs; /* one for each row */
    int end;                  /* 1 + the last that has a value */
    bool has_excess;          /* epochs beyond the rows, or a damaged end */
} yd__logged_run;

typedef struct yd__event_update {
    const char *folder;
    const yd__result_row *rows;
    int count;
    double now;
    yd__arena arena;
    const char **names;  /* of the folder's event files */
    int name_count, own; /* which is ours, or -1 */
    yd__logged_run ours;
    yd__events out;
} yd__event_update;

static void yd__logged_note(yd__logged_epoch *epoch, const yd__event *event)
{
    epoch->time = event->time;
    for (int i = 0; i < event->scalar_count; i++) {
        const yd__event_scalar *scalar = &event->scalars[i];
        for (int tag = 0; tag < YD__RESULTS_NUMBERS; tag++) {
            if (scalar->tag_length != strlen(yd__results_column(tag)) ||
                memcmp(scalar->tag, yd__results_column(tag), scalar->tag_length) != 0)
                continue;
            epoch->values[tag] = scalar->value;
            epoch->known |= 1u << tag;
        }
    }
}

static yd_status yd__logged_read(yd__event_update *u, const char *name, yd__logged_run *run,
                                 yd_error *err)
{
    const size_t most_bytes = (size_t)1 << 30;
    const char *path = yd__path_join(&u->arena, u->folder, name);
    if (!path) return YD__FAIL_MEMORY(err);
    yd__events events;
    yd__events_start(&events);
    const yd_status status = yd__file_read(path, most_bytes, &events.bytes, err);
    for (yd__event event; status == YD_OK && yd__events_next(&events, &event);) {
        if (event.step < 0 || event.step >= u->count) {
            run->has_excess = true;
            continue;
        }
        yd__logged_note(&run->epochs[event.step], &event);
        run->end = YD__MAX(run->end, (int)event.step + 1);
    }
    if (events.offset < events.bytes.size) run->has_excess = true;
    yd__buffer_free(&events.bytes);
    return status;
}

/* A row may have come through results.csv, which keeps five digits. */
static bool yd__logged_agrees(const yd__logged_epoch *epoch, const yd__result_row *row)
{
    double numbers[YD__RESULTS_NUMBERS];
    if (yd__row_is_lost(row)) return true;
    if (epoch->known != (1u << YD__RESULTS_NUMBERS) - 1) return false;
    memcpy(numbers, row, sizeof numbers);
    for (int i = 0; i < YD__RESULTS_NUMBERS; i++) {
        const float value = (float)numbers[i], logged = epoch->values[i];
        const bool is_near = isfinite(value) && fabsf(value - logged) <= 1e-4f * fabsf(value);
        if (!is_near && value != logged && !(isnan(value) && isnan(logged))) return false;
    }
    return true;
}

/* An epoch that our file has right keeps its record, and so does one whose row is lost. */
static void yd__event_update_put(yd__event_update *u, int first)
{
    for (int epoch = first; epoch < u->count; epoch++) {
        const yd__logged_epoch *logged = &u->ours.epochs[epoch];
        const bool is_kept = logged->known && yd__logged_agrees(logged, &u->rows[epoch]);
        if (!is_kept && yd__row_is_lost(&u->rows[epoch])) continue;
        double numbers[YD__RESULTS_NUMBERS];
        memcpy(numbers, &u->rows[epoch], sizeof numbers);
        yd__event event = YD__ZERO;
        event.time = is_kept ? logged->time : u->now;
        event.step = epoch;
        event.scalar_count = YD__RESULTS_NUMBERS;
        for (int i = 0; i < YD__RESULTS_NUMBERS; i++) {
            const yd__event_scalar scalar = {yd__results_column(i), strlen(yd__results_column(i)),
                                             is_kept ? logged->values[i] : (float)numbers[i]};
            event.scalars[i] = scalar;
        }
        yd__events_put(&u->out, &event);
    }
}

/* A header, and the epochs from the first that the other files lack or have wrong. A file that
 * cannot be read has none. */
static yd_status yd__event_update_put_all(yd__event_update *u, yd_error *err)
{
    yd__logged_run theirs = YD__ZERO;
    theirs.epochs = YD__ARENA_NEW(&u->arena, yd__logged_epoch, u->count);
    if (!theirs.epochs) return YD__FAIL_MEMORY(err);
    for (int i = 0; i < u->name_count; i++)
        if (i != u->own && yd__logged_read(u, u->names[i], &theirs, err) == YD_ERR_MEMORY)
            return YD_ERR_MEMORY;
    int first = 0;
    for (; first < u->count; first++) {
        const yd__logged_epoch *epoch = &theirs.epochs[first];
        const bool is_only_ours = !epoch->known && u->ours.epochs[first].known;
        if (is_only_ours || !yd__logged_agrees(epoch, &u->rows[first])) break;
    }
    yd__events_put_header(&u->out, u->now, first);
    yd__event_update_put(u, first);
    return YD_OK;
}

static bool yd__event_update_can_append(const yd__event_update *u)
{
    if (u->own < 0 || u->ours.has_excess || u->own != u->name_count - 1) return false;
    int epoch = 0;
    while (u->own > 0 && epoch < u->ours.end && !u->ours.epochs[epoch].known) epoch++;
    while (epoch < u->ours.end && yd__logged_agrees(&u->ours.epochs[epoch], &u->rows[epoch]))
        epoch++;
    return epoch == u->ours.end;
}

/* Not synced: the next update mends what a crash has cut. */
static yd_status yd__event_update_append(yd__event_update *u, yd_error *err)
{
    if (u->ours.end > 0)
        yd__event_update_put(u, u->ours.end);
    else
        YD__TRY(yd__event_update_put_all(u, err));
    if (u->out.bytes.size == 0 && !u->out.bytes.failed) return YD_OK;
    return yd__file_append(yd__path_join(&u->arena, u->folder, u->names[u->own]), &u->out.bytes,
                           err);
}

/* It sorts after every other name, even one from a machine whose clock is ahead. */
static const char *yd__event_update_new_path(yd__event_update *u)
{
    int64_t stamp = (int64_t)u->now;
    for (int i = 0; i < u->name_count; i++) {
        const char *digits = u->names[i] + strlen(YD__EVENT_FILE_PREFIX);
        int64_t other = 0;
        if (yd__parse_int(digits, strcspn(digits, "."), &other) && other < INT64_MAX)
            stamp = YD__MAX(stamp, other + 1);
    }
    return yd__path_join(&u->arena, u->folder,
                         yd__arena_format(&u->arena,
                                          YD__EVENT_FILE_PREFIX "%010lld" YD__EVENT_FILE_SUFFIX,
                                          (long long)stamp));
}

/* The old file is replaced and then renamed, so that there are never two. */
static yd_status yd__event_update_rewrite(yd__event_update *u, yd_error *err)
{
    YD__TRY(yd__event_update_put_all(u, err));
    const char *path = yd__event_update_new_path(u);
    const char *old = u->own < 0 ? path : yd__path_join(&u->arena, u->folder, u->names[u->own]);
    if (!path || !old) return YD__FAIL_MEMORY(err);
    YD__TRY(yd__file_write(old, &u->out.bytes, err));
    if (old != path && rename(old, path) != 0)
        return YD__FAIL_ERRNO(err, errno, "cannot rename %s to %s", old, path);
    return YD_OK;
}

static yd_status yd__event_update_run(yd__event_update *u, yd_error *err)
{
    int listed = 0;
    YD__TRY(yd__list_folder(u->folder, &u->arena, &u->names, &listed, err));
    u->own = -1;
    for (int i = 0; i < listed; i++) {
        if (!yd__starts_with(u->names[i], YD__EVENT_FILE_PREFIX)) continue;
        if (yd__ends_with(u->names[i], YD__EVENT_FILE_SUFFIX)) u->own = u->name_count;
        u->names[u->name_count++] = u->names[i];
    }
    u->ours.epochs = YD__ARENA_NEW(&u->arena, yd__logged_epoch, u->count);
    if (!u->ours.epochs) return YD__FAIL_MEMORY(err);
    if (u->own >= 0) YD__TRY(yd__logged_read(u, u->names[u->own], &u->ours, err));
    return yd__event_update_can_append(u) ? yd__event_update_append(u, err)
                                          : yd__event_update_rewrite(u, err);
}

yd_status yd__event_file_update(const char *folder, const yd__result_row *rows, int count,
                                yd_error *err)
{
    struct timespec now = YD__ZERO;
    clock_gettime(CLOCK_REALTIME, &now);
    yd__event_update update = YD__ZERO;
    update.folder = folder;
    update.rows = rows;
    update.count = count;
    update.now = (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
    yd__events_start(&update.out);
    const yd_status status = yd__event_update_run(&update, err);
    yd__buffer_free(&update.out.bytes);
    yd__arena_free(&update.arena);
    return status;
}
