#include "dist/bootstrap/listener.h"

#include "base/memory.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

enum { YD__LISTENER_SPARE_SLOTS = 32 };

typedef struct yd__pending_peer {
    yd__peer peer;
    yd__auth_request request;
    uint64_t nonce;  /* of its hello; 0 until it has authenticated */
    size_t received; /* bytes of its request, and then of its hello */
} yd__pending_peer;

struct yd__listener {
    int fd;
    yd__launch launch;
    int count, capacity;
    yd__pending_peer *queue; /* the oldest first */
    struct pollfd *waits;    /* for each pending connection, then for `fd` */
};

yd_status yd__listener_open(int fd, const yd__launch *launch, yd__listener **listener,
                            yd_error *err)
{
    yd__listener *made = YD__NEW(yd__listener, 1);
    if (!made) {
        yd__socket_close(&fd);
        return YD__FAIL_MEMORY(err);
    }
    made->fd = fd;
    made->launch = *launch;
    made->capacity = launch->world_size + YD__LISTENER_SPARE_SLOTS;
    made->queue = YD__NEW(yd__pending_peer, made->capacity);
    made->waits = YD__NEW(struct pollfd, made->capacity + 1);
    if (!made->queue || !made->waits) {
        yd__listener_close(made);
        return YD__FAIL_MEMORY(err);
    }
    *listener = made;
    return YD_OK;
}

void yd__listener_close(yd__listener *listener)
{
    if (!listener) return;
    for (int i = 0; i < listener->count; i++) yd__socket_close(&listener->queue[i].peer.fd);
    yd__socket_close(&listener->fd);
    yd__free(listener->queue);
    yd__free(listener->waits);
    yd__free(listener);
}

static yd__peer yd__listener_take(yd__listener *listener, int index)
{
    yd__pending_peer *pending = &listener->queue[index];
    yd__peer peer = pending->peer;
    memmove(pending, pending + 1, (--listener->count - index) * sizeof *pending);
    return peer;
}

static void yd__listener_drop(yd__listener *listener, int index)
{
    yd__peer peer = yd__listener_take(listener, index);
    yd__socket_close(&peer.fd);
}

/* Drops the oldest unauthenticated connection, or the oldest of all if there is none. */
static void yd__listener_make_room(yd__listener *listener)
{
    int oldest = 0;
    while (oldest < listener->count && listener->queue[oldest].nonce != 0) oldest++;
    yd__listener_drop(listener, oldest < listener->count ? oldest : 0);
}

static yd_status yd__listener_accept(yd__listener *listener, uint64_t comm_id, yd_error *err)
{
    yd__pending_peer pending = YD__ZERO;
    pending.peer.fd = yd__socket_accept(listener->fd, &pending.peer.address);
    if (pending.peer.fd < 0) {
        if (errno != EMFILE && errno != ENFILE) return YD_OK; /* only that connection failed */
        return YD__FAIL_ERRNO(err, errno, "cannot accept another rank (raise ulimit -n)");
    }
    pending.nonce = comm_id; /* neighbours skip the authentication request */
    if (listener->count == listener->capacity) yd__listener_make_room(listener);
    listener->queue[listener->count++] = pending;
    return YD_OK;
}

static void yd__listener_make_printable(char *text, size_t size)
{
    text[size - 1] = '\0';
    for (; *text; text++)
        if (*text < ' ' || *text > '~') *text = '?';
}

/* Reads more of a message that begins with the magic. This and the next two return false if the
 * connection has closed or is not from this job. */
static bool yd__listener_receive(yd__pending_peer *pending, void *message, size_t size)
{
    const uint64_t magic = YD__WIRE_MAGIC;
    const ssize_t moved = yd__socket_receive(pending->peer.fd, (char *)message + pending->received,
                                             size - pending->received);
    if (moved < 0) return false;
    pending->received += moved;
    return memcmp(message, &magic, YD__MIN(pending->received, sizeof magic)) == 0;
}

static bool yd__listener_read_request(const yd__listener *listener, yd__pending_peer *pending,
                                      uint64_t nonce)
{
    const int fd = pending->peer.fd;
    if (!yd__listener_receive(pending, &pending->request, sizeof pending->request)) return false;
    if (pending->received < sizeof pending->request) return true;
    const yd__auth_reply reply =
        yd__handshake_reply(&listener->launch, fd, &pending->request, nonce);
    /* The reply fits in a new socket's buffer, and the next read detects a closed connection. */
    yd__socket_send(fd, &reply, sizeof reply);
    pending->peer.has_other_secret = reply.result == YD__AUTH_OTHER_SECRET;
    pending->nonce = reply.nonce;
    pending->received = 0;
    return reply.result == YD__AUTH_ACCEPTED;
}

static bool yd__listener_read_hello(const yd__listener *listener, yd__pending_peer *pending,
                                    uint64_t comm_id)
{
    yd__hello *hello = &pending->peer.hello;
    if (!yd__listener_receive(pending, hello, sizeof *hello)) return false;
    if (pending->received < sizeof *hello) return true;
    if (hello->mac != yd__hello_mac(hello, &listener->launch.token, pending->nonce)) return false;
    yd__listener_make_printable(hello->version, sizeof hello->version);
    yd__listener_make_printable(hello->host, sizeof hello->host);
    return hello->comm_id == comm_id && hello->rank >= 0 && hello->rank < hello->world_size &&
           hello->port > 0 && hello->port <= UINT16_MAX;
}

yd_status yd__listener_accept_peer(yd__listener *listener, uint64_t comm_id, yd__peer *peer,
                                   yd_error *err)
{
    int count = listener->count;
    peer->fd = -1;
    peer->has_other_secret = false;
    for (int i = 0; i <= count; i++) {
        struct pollfd wait = {i < count ? listener->queue[i].peer.fd : listener->fd, POLLIN, 0};
        listener->waits[i] = wait;
    }
    if (poll(listener->waits, count + 1, YD__DEADLINE_POLL_MS) <= 0) return YD_OK;
    for (int i = count - 1; i >= 0; i--) {
        yd__pending_peer *pending = &listener->queue[i];
        uint64_t nonce = 0;
        if (!listener->waits[i].revents) continue;
        if (pending->nonce == 0) YD__TRY(yd__token_nonce(&nonce, err));
        const bool is_kept = pending->nonce == 0
                                 ? yd__listener_read_request(listener, pending, nonce)
                                 : yd__listener_read_hello(listener, pending, comm_id);
        if (is_kept && pending->received < sizeof peer->hello) continue;
        *peer = yd__listener_take(listener, i);
        if (!is_kept) yd__socket_close(&peer->fd);
        if (is_kept || peer->has_other_secret) return YD_OK;
    }
    return listener->waits[count].revents ? yd__listener_accept(listener, comm_id, err) : YD_OK;
}
