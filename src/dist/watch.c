#include "dist/watch.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/thread.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define YD__WATCH_LONGEST_BEAT_SECONDS 1.0
#define YD__WATCH_FAREWELL_SECONDS 1.0
#define YD__WATCH_BEATS_PER_TIMEOUT 8
#define YD__WATCH_LONGEST_REMINDER_SECONDS 30.0
/* Time to end in order after a fault; less than a launcher allows. */
#define YD__WATCH_GRACE_SECONDS 4.0

typedef enum yd__watch_note_kind { YD__WATCH_BEAT = 1, YD__WATCH_FAULT = 2 } yd__watch_note_kind;

typedef struct yd__watch_note {
    uint32_t kind;
    int32_t stop_signal;
    union {
        char fault[1016];
        yd__pulse pulse;
    } as;
} yd__watch_note;

typedef struct yd__watch_peer {
    int rank, fd;
    double silence; /* seconds since it was last heard */
    yd__watch_note inbox;
    size_t received;
    char outbox[2 * sizeof(yd__watch_note)]; /* a beat that is stuck, and the fault */
    size_t unsent;
} yd__watch_peer;

struct yd__watch {
    const yd__roster *roster;
    yd__group_settings settings;
    yd__watch_peer *peers;
    int peer_count;
    struct pollfd *waits; /* for each peer, then for the alarm */
    int alarm, closing;   /* events: the first is also set by the second */
    pthread_t thread, herald;
    bool has_herald;
    uint64_t progress;         /* atomic */
    int32_t activity, awaited; /* atomic */
    pthread_mutex_t lock;      /* over the outboxes, and over writing what follows */
    yd__vitals *vitals;        /* for each rank; only rank 0 hears of them all */
    yd_error fault;
    bool has_fault; /* atomic; once set, `fault` never changes */
};

/* Never waits, and ignores errors: reading finds a broken connection, after its last words. */
static void yd__watch_flush(yd__watch_peer *peer)
{
    ssize_t sent = yd__socket_send(peer->fd, peer->outbox, peer->unsent);
    if (sent <= 0) return;
    peer->unsent -= sent;
    memmove(peer->outbox, peer->outbox + sent, peer->unsent);
}

/* Call these two with the lock held. */
static void yd__watch_tell_all(yd__watch *watch, const yd__watch_note *note)
{
    if (watch->has_fault) return;
    for (int i = 0; i < watch->peer_count; i++) {
        yd__watch_peer *peer = &watch->peers[i];
        if (note->kind == YD__WATCH_FAULT || peer->unsent == 0) {
            memcpy(peer->outbox + peer->unsent, note, sizeof *note);
            peer->unsent += sizeof *note;
        }
        yd__watch_flush(peer);
    }
}

static void yd__watch_beat(yd__watch *watch)
{
    yd__vitals *own = &watch->vitals[watch->roster->rank];
    yd__watch_note note = YD__ZERO;
    note.kind = YD__WATCH_BEAT;
    note.stop_signal = yd__stop_signal(watch->settings.stop_signal);
    note.as.pulse = own->pulse;
    note.as.pulse.progress = __atomic_load_n(&watch->progress, __ATOMIC_RELAXED);
    note.as.pulse.activity = __atomic_load_n(&watch->activity, __ATOMIC_RELAXED);
    note.as.pulse.awaited = __atomic_load_n(&watch->awaited, __ATOMIC_RELAXED);
    yd__vitals_update(own, &note.as.pulse);
    yd__watch_tell_all(watch, &note);
}

void yd__watch_set_activity(yd__watch *watch, yd__activity activity, int awaited)
{
    __atomic_store_n(&watch->awaited, awaited, __ATOMIC_RELAXED);
    __atomic_store_n(&watch->activity, (int32_t)activity, __ATOMIC_RELAXED);
}

void yd__watch_advance(yd__watch *watch)
{
    __atomic_add_fetch(&watch->progress, 1, __ATOMIC_RELAXED);
}

/* Beats at once, so that a death in the next moment is reported with the right phase. */
void yd__watch_set_phase(yd__watch *watch, const char *phase)
{
    yd__watch_advance(watch);
    pthread_mutex_lock(&watch->lock);
    yd__format(watch->vitals[watch->roster->rank].pulse.phase, YD__PHASE_SIZE, "%s", phase);
    yd__watch_beat(watch);
    pthread_mutex_unlock(&watch->lock);
}

void yd__watch_raise(yd__watch *watch, const yd_error *fault)
{
    yd__watch_note note = YD__ZERO;
    note.kind = YD__WATCH_FAULT;
    yd__format(note.as.fault, sizeof note.as.fault, "%s", fault->text);
    pthread_mutex_lock(&watch->lock);
    if (!watch->has_fault) {
        watch->fault = *fault;
        yd__watch_tell_all(watch, &note);
        __atomic_store_n(&watch->has_fault, true, __ATOMIC_RELEASE);
        eventfd_write(watch->alarm, 1);
    }
    pthread_mutex_unlock(&watch->lock);
}

yd_status yd__watch_check(const yd__watch *watch, yd_error *err)
{
    if (!__atomic_load_n(&watch->has_fault, __ATOMIC_ACQUIRE)) return YD_OK;
    *err = watch->fault;
    return YD_ERR_PEER;
}

int yd__watch_alarm(const yd__watch *watch)
{
    return watch->alarm;
}

/* Returns whether the event was set in time. A signal neither ends the wait nor starts it anew. */
static bool yd__watch_await(int event, double seconds)
{
    const double deadline = yd__seconds() + seconds;
    struct pollfd wait = {event, POLLIN, 0};
    do {
        if (poll(&wait, 1, (int)(seconds * 1000) + 1) > 0) return true;
        seconds = deadline - yd__seconds();
    } while (seconds > 0);
    return false;
}

bool yd__watch_await_alarm(const yd__watch *watch, double seconds)
{
    return yd__watch_await(watch->alarm, seconds);
}

static yd_status yd__watch_listen(const yd__watch *watch, yd__watch_peer *peer, yd_error *fault)
{
    yd__watch_note *note = &peer->inbox;
    yd__vitals *vitals = &watch->vitals[peer->rank];
    yd__rank_name name;
    for (;;) {
        ssize_t moved = yd__socket_receive(peer->fd, (char *)note + peer->received,
                                           sizeof *note - peer->received);
        if (moved == 0) return YD_OK;
        if (moved < 0)
            return YD__FAIL(fault, YD_ERR_PEER, "%s died or was disconnected",
                            yd__roster_name(watch->roster, peer->rank, vitals->pulse.phase, &name));
        peer->silence = 0;
        peer->received += moved;
        if (peer->received < sizeof *note) continue;
        peer->received = 0;
        if (note->kind == YD__WATCH_FAULT)
            return YD__FAIL(fault, YD_ERR_PEER, "%.*s", (int)sizeof note->as.fault, note->as.fault);
        yd__vitals_update(vitals, &note->as.pulse);
        if (note->stop_signal > 0 && yd__stop_signal(watch->settings.stop_signal) == 0)
            yd__stop_signal_set(watch->settings.stop_signal, note->stop_signal);
    }
}

static yd_status yd__watch_review(yd__watch *watch, double seconds_passed, yd_error *fault)
{
    const yd__roster *roster = watch->roster;
    yd__rank_name name;
    for (int rank = 0; rank < roster->size; rank++) watch->vitals[rank].idle += seconds_passed;
    for (int i = 0; i < watch->peer_count; i++) {
        yd__watch_peer *peer = &watch->peers[i];
        peer->silence += seconds_passed;
        if (watch->waits[i].revents) YD__TRY(yd__watch_listen(watch, peer, fault));
        if (peer->silence > roster->silence_seconds)
            return YD__FAIL(
                fault, YD_ERR_PEER, "%s has sent no heartbeat for %g s: it is frozen or cut off",
                yd__roster_name(roster, peer->rank, watch->vitals[peer->rank].pulse.phase, &name),
                roster->silence_seconds);
    }
    /* A rank that froze while it waited must be found by its silence, and not taken for a cut. */
    for (int i = 0; i < watch->peer_count; i++)
        if (watch->peers[i].silence > roster->silence_seconds / 2) return YD_OK;
    if (roster->rank != 0) return YD_OK;
    return yd__vitals_judge(roster, watch->vitals, watch->settings.stall_seconds, fault);
}

static double yd__watch_interval(const yd__watch *watch)
{
    const double stall = watch->settings.stall_seconds, silence = watch->roster->silence_seconds;
    const double shortest = stall > 0 ? YD__MIN(stall, silence) : silence;
    return YD__MIN(shortest / YD__WATCH_BEATS_PER_TIMEOUT, YD__WATCH_LONGEST_BEAT_SECONDS);
}

static void yd__watch_run(void *context)
{
    yd__watch *watch = (yd__watch *)context;
    const double interval = yd__watch_interval(watch);
    double now = yd__seconds(), next_beat = now;
    while (!watch->waits[watch->peer_count].revents) {
        if (now >= next_beat) {
            pthread_mutex_lock(&watch->lock);
            yd__watch_beat(watch);
            pthread_mutex_unlock(&watch->lock);
            next_beat = now + interval;
        }
        poll(watch->waits, watch->peer_count + 1, (int)((next_beat - now) * 1000) + 1);
        double before = now;
        now = yd__seconds();
        /* Time that this process slept through, as when a whole job is suspended, is no silence. */
        yd_error fault;
        pthread_mutex_lock(&watch->lock);
        yd_status status = yd__watch_review(watch, YD__MIN(now - before, 2 * interval), &fault);
        pthread_mutex_unlock(&watch->lock);
        if (status != YD_OK) yd__watch_raise(watch, &fault);
    }
    for (int i = 0; i < watch->peer_count; i++) shutdown(watch->peers[i].fd, SHUT_WR);
    if (watch->settings.on_stuck && !yd__watch_await(watch->closing, YD__WATCH_GRACE_SECONDS))
        watch->settings.on_stuck(watch->settings.user, watch->fault.text);
}

/* A thread of its own, since a log may block and heartbeats must not. */
static void yd__watch_remind(void *context)
{
    yd__watch *watch = (yd__watch *)context;
    const double period =
        YD__MIN(watch->roster->silence_seconds, YD__WATCH_LONGEST_REMINDER_SECONDS);
    for (double pause = period; !yd__watch_await_alarm(watch, pause);) {
        char line[1024];
        pthread_mutex_lock(&watch->lock);
        const bool is_due =
            yd__vitals_describe_wait(watch->roster, watch->vitals, period, line, sizeof line);
        pthread_mutex_unlock(&watch->lock);
        if (is_due) YD__INFO(watch->settings.log, "%s", line);
        pause = is_due ? period : yd__watch_interval(watch);
    }
}

static void yd__watch_free(yd__watch *watch)
{
    if (watch->alarm >= 0) close(watch->alarm);
    if (watch->closing >= 0) close(watch->closing);
    yd__free(watch->vitals);
    pthread_mutex_destroy(&watch->lock);
    yd__free(watch->peers);
    yd__free(watch->waits);
    yd__free(watch);
}

static yd_status yd__watch_prepare(yd__watch *watch, yd_error *err)
{
    const yd__roster *roster = watch->roster;
    watch->alarm = eventfd(0, EFD_CLOEXEC);
    watch->closing = eventfd(0, EFD_CLOEXEC);
    if (watch->alarm < 0 || watch->closing < 0)
        return YD__FAIL_ERRNO(err, errno, "cannot watch the other ranks");
    watch->peer_count = roster->rank == 0 ? roster->size - 1 : 1;
    watch->peers = YD__NEW(yd__watch_peer, watch->peer_count);
    watch->waits = YD__NEW(struct pollfd, watch->peer_count + 1);
    watch->vitals = YD__NEW(yd__vitals, roster->size);
    if (!watch->peers || !watch->waits || !watch->vitals) return YD__FAIL_MEMORY(err);
    for (int i = 0; i < watch->peer_count; i++) {
        yd__watch_peer *peer = &watch->peers[i];
        peer->rank = roster->rank == 0 ? i + 1 : 0;
        watch->waits[i].fd = peer->fd = roster->control[peer->rank];
        watch->waits[i].events = POLLIN;
    }
    watch->waits[watch->peer_count].fd = watch->alarm;
    watch->waits[watch->peer_count].events = POLLIN;
    return YD_OK;
}

yd_status yd__watch_start(const yd__roster *roster, const yd__group_settings *settings,
                          yd__watch **watch, yd_error *err)
{
    yd__watch *made = YD__NEW(yd__watch, 1);
    if (!made) return YD__FAIL_MEMORY(err);
    made->roster = roster;
    made->settings = *settings;
    pthread_mutex_init(&made->lock, NULL);
    yd_status status = yd__watch_prepare(made, err);
    if (status == YD_OK) status = yd__thread_start(&made->thread, yd__watch_run, made, err);
    if (status != YD_OK) {
        yd__watch_free(made);
        return status;
    }
    *watch = made;
    if (roster->rank != 0 || roster->size == 1 || !settings->log) return YD_OK;
    YD__TRY(yd__thread_start(&made->herald, yd__watch_remind, made, err));
    made->has_herald = true;
    return YD_OK;
}

void yd__watch_stop(yd__watch *watch)
{
    if (!watch) return;
    eventfd_write(watch->closing, 1);
    eventfd_write(watch->alarm, 1);
    pthread_join(watch->thread, NULL);
    if (watch->has_herald) pthread_join(watch->herald, NULL);
    /* Closing with beats unread would reset the connection, and could lose a fault on its way. */
    yd__patience patience = yd__patience_of(YD__WATCH_FAREWELL_SECONDS, NULL);
    for (int i = 0; i < watch->peer_count; i++) {
        yd__watch_peer *peer = &watch->peers[i];
        while (yd__patience_lasts(&patience) &&
               yd__socket_receive_all(peer->fd, &peer->inbox, sizeof peer->inbox, &patience)) {
        }
    }
    yd__watch_free(watch);
}
