#include "dist/watchdog.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/thread.h"
#include "dist/system.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#define YD__WATCHDOG_LONGEST_HEARTBEAT_SECONDS 1.0
#define YD__WATCHDOG_DRAIN_SECONDS 1.0
#define YD__WATCHDOG_HEARTBEATS_PER_TIMEOUT 8
#define YD__WATCHDOG_LONGEST_WAIT_LOG_SECONDS 30.0
/* Time for a clean exit after an abort; shorter than the launcher allows. */
#define YD__WATCHDOG_GRACE_SECONDS 4.0

typedef enum yd__watchdog_message_kind {
    YD__WATCHDOG_HEARTBEAT = 1,
    YD__WATCHDOG_ABORT = 2
} yd__watchdog_message_kind;

typedef struct yd__watchdog_message {
    uint32_t kind;
    int32_t stop_signal;
    union {
        char fault[1016];
        yd__heartbeat heartbeat;
    } as;
} yd__watchdog_message;

typedef struct yd__watchdog_peer {
    int rank, fd;
    double silence; /* seconds since it was last heard */
    yd__watchdog_message inbox;
    size_t received;
    char outbox[2 * sizeof(yd__watchdog_message)]; /* an unsent heartbeat, and the abort */
    size_t unsent;
} yd__watchdog_peer;

struct yd__watchdog {
    const yd__world *world;
    yd__group_settings settings;
    yd__watchdog_peer *peers;
    int peer_count;
    struct pollfd *waits;   /* for each peer, then for `abort_fd` */
    int abort_fd, close_fd; /* events; closing sets both */
    pthread_t thread, wait_logger;
    bool has_wait_logger;
    uint64_t progress;         /* atomic */
    int32_t activity, awaited; /* atomic */
    pthread_mutex_t lock;      /* guards the outboxes, and writes to the fields below */
    yd__rank_status *statuses; /* for each rank; only rank 0 receives them all */
    yd_error fault;
    bool is_aborted; /* atomic; once set, `fault` never changes */
};

/* Never waits. Errors are ignored, since the reader finds a broken connection after it has read any
 * abort message. */
static void yd__watchdog_flush(yd__watchdog_peer *peer)
{
    ssize_t sent = yd__socket_send(peer->fd, peer->outbox, peer->unsent);
    if (sent <= 0) return;
    peer->unsent -= sent;
    memmove(peer->outbox, peer->outbox + sent, peer->unsent);
}

/* Call these two with the lock held. */
static void yd__watchdog_send_all(yd__watchdog *watchdog, const yd__watchdog_message *message)
{
    if (watchdog->is_aborted) return;
    for (int i = 0; i < watchdog->peer_count; i++) {
        yd__watchdog_peer *peer = &watchdog->peers[i];
        if (message->kind == YD__WATCHDOG_ABORT || peer->unsent == 0) {
            memcpy(peer->outbox + peer->unsent, message, sizeof *message);
            peer->unsent += sizeof *message;
        }
        yd__watchdog_flush(peer);
    }
}

static void yd__watchdog_send_heartbeat(yd__watchdog *watchdog)
{
    yd__rank_status *own = &watchdog->statuses[watchdog->world->rank];
    yd__watchdog_message message = YD__ZERO;
    message.kind = YD__WATCHDOG_HEARTBEAT;
    message.stop_signal = yd__stop_signal(watchdog->settings.stop_signal);
    message.as.heartbeat = own->heartbeat;
    message.as.heartbeat.progress = __atomic_load_n(&watchdog->progress, __ATOMIC_RELAXED);
    message.as.heartbeat.activity = __atomic_load_n(&watchdog->activity, __ATOMIC_RELAXED);
    message.as.heartbeat.awaited = __atomic_load_n(&watchdog->awaited, __ATOMIC_RELAXED);
    yd__rank_status_update(own, &message.as.heartbeat);
    yd__watchdog_send_all(watchdog, &message);
}

void yd__watchdog_set_activity(yd__watchdog *watchdog, yd__activity activity, int awaited)
{
    __atomic_store_n(&watchdog->awaited, awaited, __ATOMIC_RELAXED);
    __atomic_store_n(&watchdog->activity, (int32_t)activity, __ATOMIC_RELAXED);
}

void yd__watchdog_advance(yd__watchdog *watchdog)
{
    __atomic_add_fetch(&watchdog->progress, 1, __ATOMIC_RELAXED);
}

/* Sends a heartbeat at once, so that a crash right after is reported with the right phase. */
void yd__watchdog_set_phase(yd__watchdog *watchdog, const char *phase)
{
    yd__watchdog_advance(watchdog);
    pthread_mutex_lock(&watchdog->lock);
    yd__format(watchdog->statuses[watchdog->world->rank].heartbeat.phase, YD__PHASE_SIZE, "%s",
               phase);
    yd__watchdog_send_heartbeat(watchdog);
    pthread_mutex_unlock(&watchdog->lock);
}

void yd__watchdog_abort(yd__watchdog *watchdog, const yd_error *fault)
{
    yd__watchdog_message message = YD__ZERO;
    message.kind = YD__WATCHDOG_ABORT;
    yd__format(message.as.fault, sizeof message.as.fault, "%s", fault->text);
    pthread_mutex_lock(&watchdog->lock);
    if (!watchdog->is_aborted) {
        watchdog->fault = *fault;
        yd__watchdog_send_all(watchdog, &message);
        __atomic_store_n(&watchdog->is_aborted, true, __ATOMIC_RELEASE);
        yd__system_set_event(watchdog->abort_fd);
    }
    pthread_mutex_unlock(&watchdog->lock);
}

yd_status yd__watchdog_check(const yd__watchdog *watchdog, yd_error *err)
{
    if (!__atomic_load_n(&watchdog->is_aborted, __ATOMIC_ACQUIRE)) return YD_OK;
    *err = watchdog->fault;
    return YD_ERR_PEER;
}

int yd__watchdog_abort_fd(const yd__watchdog *watchdog)
{
    return watchdog->abort_fd;
}

/* Returns whether the event was set in time. A signal neither ends the wait nor starts it anew. */
static bool yd__watchdog_await(int event, double seconds)
{
    const double deadline = yd__seconds() + seconds;
    struct pollfd wait = {event, POLLIN, 0};
    do {
        if (poll(&wait, 1, (int)(seconds * 1000) + 1) > 0) return true;
        seconds = deadline - yd__seconds();
    } while (seconds > 0);
    return false;
}

bool yd__watchdog_await_abort(const yd__watchdog *watchdog, double seconds)
{
    return yd__watchdog_await(watchdog->abort_fd, seconds);
}

static yd_status yd__watchdog_receive(const yd__watchdog *watchdog, yd__watchdog_peer *peer,
                                      yd_error *fault)
{
    yd__watchdog_message *message = &peer->inbox;
    yd__rank_status *status = &watchdog->statuses[peer->rank];
    yd__rank_name name;
    for (;;) {
        ssize_t moved = yd__socket_receive(peer->fd, (char *)message + peer->received,
                                           sizeof *message - peer->received);
        if (moved == 0) return YD_OK;
        if (moved < 0)
            return YD__FAIL(
                fault, YD_ERR_PEER, "%s died or was disconnected",
                yd__world_rank_name(watchdog->world, peer->rank, status->heartbeat.phase, &name));
        peer->silence = 0;
        peer->received += moved;
        if (peer->received < sizeof *message) continue;
        peer->received = 0;
        if (message->kind == YD__WATCHDOG_ABORT)
            return YD__FAIL(fault, YD_ERR_PEER, "%.*s", (int)sizeof message->as.fault,
                            message->as.fault);
        yd__rank_status_update(status, &message->as.heartbeat);
        if (message->stop_signal > 0 && yd__stop_signal(watchdog->settings.stop_signal) == 0)
            yd__stop_signal_set(watchdog->settings.stop_signal, message->stop_signal);
    }
}

static yd_status yd__watchdog_check_peers(yd__watchdog *watchdog, double seconds_passed,
                                          yd_error *fault)
{
    const yd__world *world = watchdog->world;
    yd__rank_name name;
    for (int rank = 0; rank < world->size; rank++) watchdog->statuses[rank].idle += seconds_passed;
    for (int i = 0; i < watchdog->peer_count; i++) {
        yd__watchdog_peer *peer = &watchdog->peers[i];
        peer->silence += seconds_passed;
        if (watchdog->waits[i].revents) YD__TRY(yd__watchdog_receive(watchdog, peer, fault));
        if (peer->silence > world->heartbeat_timeout)
            return YD__FAIL(
                fault, YD_ERR_PEER, "%s has sent no heartbeat for %g s: it is frozen or cut off",
                yd__world_rank_name(world, peer->rank,
                                    watchdog->statuses[peer->rank].heartbeat.phase, &name),
                world->heartbeat_timeout);
    }
    /* A rank that froze while waiting must be reported as frozen, not as a cut connection. */
    for (int i = 0; i < watchdog->peer_count; i++)
        if (watchdog->peers[i].silence > world->heartbeat_timeout / 2) return YD_OK;
    if (world->rank != 0) return YD_OK;
    return yd__rank_status_check_stall(world, watchdog->statuses, watchdog->settings.stall_timeout,
                                       fault);
}

static double yd__watchdog_interval(const yd__watchdog *watchdog)
{
    const double stall = watchdog->settings.stall_timeout,
                 silence = watchdog->world->heartbeat_timeout;
    const double shortest = stall > 0 ? YD__MIN(stall, silence) : silence;
    return YD__MIN(shortest / YD__WATCHDOG_HEARTBEATS_PER_TIMEOUT,
                   YD__WATCHDOG_LONGEST_HEARTBEAT_SECONDS);
}

static void yd__watchdog_run(void *context)
{
    yd__watchdog *watchdog = (yd__watchdog *)context;
    const double interval = yd__watchdog_interval(watchdog);
    double now = yd__seconds(), next_heartbeat = now;
    while (!watchdog->waits[watchdog->peer_count].revents) {
        if (now >= next_heartbeat) {
            pthread_mutex_lock(&watchdog->lock);
            yd__watchdog_send_heartbeat(watchdog);
            pthread_mutex_unlock(&watchdog->lock);
            next_heartbeat = now + interval;
        }
        poll(watchdog->waits, watchdog->peer_count + 1, (int)((next_heartbeat - now) * 1000) + 1);
        double before = now;
        now = yd__seconds();
        /* Time in which this process was suspended does not count against the peers. */
        yd_error fault;
        pthread_mutex_lock(&watchdog->lock);
        yd_status status =
            yd__watchdog_check_peers(watchdog, YD__MIN(now - before, 2 * interval), &fault);
        pthread_mutex_unlock(&watchdog->lock);
        if (status != YD_OK) yd__watchdog_abort(watchdog, &fault);
    }
    for (int i = 0; i < watchdog->peer_count; i++) shutdown(watchdog->peers[i].fd, SHUT_WR);
    if (watchdog->settings.on_stuck &&
        !yd__watchdog_await(watchdog->close_fd, YD__WATCHDOG_GRACE_SECONDS))
        watchdog->settings.on_stuck(watchdog->settings.user, watchdog->fault.text);
}

/* Logs which ranks are being waited for. It has its own thread, since a log may block and
 * heartbeats must not. */
static void yd__watchdog_log_waits(void *context)
{
    yd__watchdog *watchdog = (yd__watchdog *)context;
    const double period =
        YD__MIN(watchdog->world->heartbeat_timeout, YD__WATCHDOG_LONGEST_WAIT_LOG_SECONDS);
    for (double pause = period; !yd__watchdog_await_abort(watchdog, pause);) {
        char line[1024];
        pthread_mutex_lock(&watchdog->lock);
        const bool is_due = yd__rank_status_describe_wait(watchdog->world, watchdog->statuses,
                                                          period, line, sizeof line);
        pthread_mutex_unlock(&watchdog->lock);
        if (is_due) YD__INFO(watchdog->settings.log, "%s", line);
        pause = is_due ? period : yd__watchdog_interval(watchdog);
    }
}

static void yd__watchdog_free(yd__watchdog *watchdog)
{
    if (watchdog->abort_fd >= 0) close(watchdog->abort_fd);
    if (watchdog->close_fd >= 0) close(watchdog->close_fd);
    yd__free(watchdog->statuses);
    pthread_mutex_destroy(&watchdog->lock);
    yd__free(watchdog->peers);
    yd__free(watchdog->waits);
    yd__free(watchdog);
}

static yd_status yd__watchdog_prepare(yd__watchdog *watchdog, yd_error *err)
{
    const yd__world *world = watchdog->world;
    watchdog->abort_fd = yd__system_event();
    watchdog->close_fd = yd__system_event();
    if (watchdog->abort_fd < 0 || watchdog->close_fd < 0)
        return YD__FAIL_ERRNO(err, errno, "cannot start the watchdog");
    watchdog->peer_count = world->rank == 0 ? world->size - 1 : 1;
    watchdog->peers = YD__NEW(yd__watchdog_peer, watchdog->peer_count);
    watchdog->waits = YD__NEW(struct pollfd, watchdog->peer_count + 1);
    watchdog->statuses = YD__NEW(yd__rank_status, world->size);
    if (!watchdog->peers || !watchdog->waits || !watchdog->statuses) return YD__FAIL_MEMORY(err);
    for (int i = 0; i < watchdog->peer_count; i++) {
        yd__watchdog_peer *peer = &watchdog->peers[i];
        peer->rank = world->rank == 0 ? i + 1 : 0;
        watchdog->waits[i].fd = peer->fd = world->control[peer->rank];
        watchdog->waits[i].events = POLLIN;
    }
    watchdog->waits[watchdog->peer_count].fd = watchdog->abort_fd;
    watchdog->waits[watchdog->peer_count].events = POLLIN;
    return YD_OK;
}

yd_status yd__watchdog_start(const yd__world *world, const yd__group_settings *settings,
                             yd__watchdog **watchdog, yd_error *err)
{
    yd__watchdog *made = YD__NEW(yd__watchdog, 1);
    if (!made) return YD__FAIL_MEMORY(err);
    made->world = world;
    made->settings = *settings;
    pthread_mutex_init(&made->lock, NULL);
    yd_status status = yd__watchdog_prepare(made, err);
    if (status == YD_OK) status = yd__thread_start(&made->thread, yd__watchdog_run, made, err);
    if (status != YD_OK) {
        yd__watchdog_free(made);
        return status;
    }
    *watchdog = made;
    if (world->rank != 0 || world->size == 1 || !settings->log) return YD_OK;
    YD__TRY(yd__thread_start(&made->wait_logger, yd__watchdog_log_waits, made, err));
    made->has_wait_logger = true;
    return YD_OK;
}

void yd__watchdog_stop(yd__watchdog *watchdog)
{
    if (!watchdog) return;
    yd__system_set_event(watchdog->close_fd);
    yd__system_set_event(watchdog->abort_fd);
    pthread_join(watchdog->thread, NULL);
    if (watchdog->has_wait_logger) pthread_join(watchdog->wait_logger, NULL);
    /* Closing with heartbeats unread resets the connection, which could lose an abort. */
    yd__deadline deadline = yd__deadline_after(YD__WATCHDOG_DRAIN_SECONDS, NULL);
    for (int i = 0; i < watchdog->peer_count; i++) {
        yd__watchdog_peer *peer = &watchdog->peers[i];
        while (yd__deadline_has_time(&deadline) &&
               yd__socket_receive_all(peer->fd, &peer->inbox, sizeof peer->inbox, &deadline)) {
        }
    }
    yd__watchdog_free(watchdog);
}
