#include "dist/watch.h"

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

typedef enum yd__watch_note_kind { YD__WATCH_BEAT = 1, YD__WATCH_FAULT = 2 } yd__watch_note_kind;

typedef struct yd__watch_note {
    uint32_t kind;
    char text[1020]; /* a beat's phase, or the fault */
} yd__watch_note;

typedef struct yd__watch_peer {
    int rank, fd;
    double silence; /* seconds since it was last heard */
    char phase[YD__PHASE_SIZE];
    yd__watch_note inbox;
    size_t received;
    char outbox[2 * sizeof(yd__watch_note)]; /* a beat that is stuck, and the fault */
    size_t unsent;
} yd__watch_peer;

struct yd__watch {
    const yd__roster *roster;
    yd__watch_peer *peers;
    int peer_count;
    struct pollfd *waits; /* for each peer, then for the alarm */
    int alarm;
    pthread_t thread;
    pthread_mutex_t lock; /* over the outboxes, and over writing what follows */
    char phase[YD__PHASE_SIZE];
    yd__error fault;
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

/* Call with the lock held. */
static void yd__watch_tell_all(yd__watch *watch, yd__watch_note_kind kind, const char *text)
{
    yd__watch_note note = YD__ZERO;
    if (watch->has_fault) return;
    note.kind = kind;
    yd__format(note.text, sizeof note.text, "%s", text);
    for (int i = 0; i < watch->peer_count; i++) {
        yd__watch_peer *peer = &watch->peers[i];
        if (kind == YD__WATCH_FAULT || peer->unsent == 0) {
            memcpy(peer->outbox + peer->unsent, &note, sizeof note);
            peer->unsent += sizeof note;
        }
        yd__watch_flush(peer);
    }
}

/* Beats at once, so that a death in the next moment is reported with the right phase. */
void yd__watch_set_phase(yd__watch *watch, const char *phase)
{
    pthread_mutex_lock(&watch->lock);
    yd__format(watch->phase, sizeof watch->phase, "%s", phase);
    yd__watch_tell_all(watch, YD__WATCH_BEAT, watch->phase);
    pthread_mutex_unlock(&watch->lock);
}

void yd__watch_raise(yd__watch *watch, const yd__error *fault)
{
    pthread_mutex_lock(&watch->lock);
    if (!watch->has_fault) {
        watch->fault = *fault;
        yd__watch_tell_all(watch, YD__WATCH_FAULT, fault->text);
        __atomic_store_n(&watch->has_fault, true, __ATOMIC_RELEASE);
        eventfd_write(watch->alarm, 1);
    }
    pthread_mutex_unlock(&watch->lock);
}

yd__status yd__watch_check(const yd__watch *watch, yd__error *err)
{
    if (!__atomic_load_n(&watch->has_fault, __ATOMIC_ACQUIRE)) return YD__OK;
    *err = watch->fault;
    return YD__ERR_PEER;
}

int yd__watch_alarm(const yd__watch *watch)
{
    return watch->alarm;
}

static yd__status yd__watch_listen(const yd__watch *watch, yd__watch_peer *peer, yd__error *fault)
{
    yd__watch_note *note = &peer->inbox;
    yd__rank_name name;
    for (;;) {
        ssize_t moved = yd__socket_receive(peer->fd, (char *)note + peer->received,
                                           sizeof *note - peer->received);
        if (moved == 0) return YD__OK;
        if (moved < 0)
            return YD__FAIL(fault, YD__ERR_PEER, "%s died or was disconnected",
                            yd__roster_name(watch->roster, peer->rank, peer->phase, &name));
        peer->silence = 0;
        peer->received += moved;
        if (peer->received < sizeof *note) continue;
        peer->received = 0;
        note->text[sizeof note->text - 1] = '\0';
        if (note->kind == YD__WATCH_FAULT) return YD__FAIL(fault, YD__ERR_PEER, "%s", note->text);
        yd__format(peer->phase, sizeof peer->phase, "%s", note->text);
    }
}

static yd__status yd__watch_review(yd__watch *watch, double seconds_passed, yd__error *fault)
{
    const yd__roster *roster = watch->roster;
    yd__rank_name name;
    for (int i = 0; i < watch->peer_count; i++) {
        yd__watch_peer *peer = &watch->peers[i];
        peer->silence += seconds_passed;
        if (watch->waits[i].revents) YD__TRY(yd__watch_listen(watch, peer, fault));
        if (peer->silence > roster->silence_seconds)
            return YD__FAIL(
                fault, YD__ERR_PEER, "%s has sent no heartbeat for %g s: it is frozen or cut off",
                yd__roster_name(roster, peer->rank, peer->phase, &name), roster->silence_seconds);
    }
    return YD__OK;
}

static void yd__watch_run(void *context)
{
    yd__watch *watch = (yd__watch *)context;
    double interval = YD__MIN(watch->roster->silence_seconds / YD__WATCH_BEATS_PER_TIMEOUT,
                              YD__WATCH_LONGEST_BEAT_SECONDS);
    double now = yd__seconds(), next_beat = now;
    while (!watch->waits[watch->peer_count].revents) {
        if (now >= next_beat) {
            pthread_mutex_lock(&watch->lock);
            yd__watch_tell_all(watch, YD__WATCH_BEAT, watch->phase);
            pthread_mutex_unlock(&watch->lock);
            next_beat = now + interval;
        }
        poll(watch->waits, watch->peer_count + 1, (int)((next_beat - now) * 1000) + 1);
        double before = now;
        now = yd__seconds();
        /* Time that this process slept through, as when a whole job is suspended, is no silence. */
        yd__error fault;
        if (yd__watch_review(watch, YD__MIN(now - before, 2 * interval), &fault) != YD__OK)
            yd__watch_raise(watch, &fault);
    }
    for (int i = 0; i < watch->peer_count; i++) shutdown(watch->peers[i].fd, SHUT_WR);
}

static void yd__watch_free(yd__watch *watch)
{
    if (watch->alarm >= 0) close(watch->alarm);
    pthread_mutex_destroy(&watch->lock);
    yd__free(watch->peers);
    yd__free(watch->waits);
    yd__free(watch);
}

static yd__status yd__watch_prepare(yd__watch *watch, yd__error *err)
{
    const yd__roster *roster = watch->roster;
    watch->alarm = eventfd(0, EFD_CLOEXEC);
    if (watch->alarm < 0) return YD__FAIL_ERRNO(err, errno, "cannot watch the other ranks");
    watch->peer_count = roster->rank == 0 ? roster->size - 1 : 1;
    watch->peers = YD__NEW(yd__watch_peer, watch->peer_count);
    watch->waits = YD__NEW(struct pollfd, watch->peer_count + 1);
    if (!watch->peers || !watch->waits) return YD__FAIL_MEMORY(err);
    for (int i = 0; i < watch->peer_count; i++) {
        yd__watch_peer *peer = &watch->peers[i];
        peer->rank = roster->rank == 0 ? i + 1 : 0;
        watch->waits[i].fd = peer->fd = roster->control[peer->rank];
        watch->waits[i].events = POLLIN;
    }
    watch->waits[watch->peer_count].fd = watch->alarm;
    watch->waits[watch->peer_count].events = POLLIN;
    return YD__OK;
}

yd__status yd__watch_start(const yd__roster *roster, yd__watch **watch, yd__error *err)
{
    yd__watch *made = YD__NEW(yd__watch, 1);
    if (!made) return YD__FAIL_MEMORY(err);
    made->roster = roster;
    pthread_mutex_init(&made->lock, NULL);
    yd__status status = yd__watch_prepare(made, err);
    if (status == YD__OK) status = yd__thread_start(&made->thread, yd__watch_run, made, err);
    if (status == YD__OK)
        *watch = made;
    else
        yd__watch_free(made);
    return status;
}

void yd__watch_stop(yd__watch *watch)
{
    if (!watch) return;
    eventfd_write(watch->alarm, 1);
    pthread_join(watch->thread, NULL);
    /* Closing with beats unread would reset the connection, and could lose a fault on its way. */
    yd__patience patience = {yd__seconds() + YD__WATCH_FAREWELL_SECONDS, NULL};
    for (int i = 0; i < watch->peer_count; i++) {
        yd__watch_peer *peer = &watch->peers[i];
        while (yd__patience_lasts(&patience) &&
               yd__socket_receive_all(peer->fd, &peer->inbox, sizeof peer->inbox, &patience)) {
        }
    }
    yd__watch_free(watch);
}
