#include "dist/door.h"

#include "base/memory.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

enum { YD__DOOR_STRAYS = 32 };

typedef struct yd__door_caller {
    yd__visitor visitor;
    yd__knock knock;
    uint64_t nonce;  /* for its hello; 0 until it has knocked rightly */
    size_t received; /* of its knock, and then of its hello */
} yd__door_caller;

struct yd__door {
    int listener;
    yd__launch launch;
    int count, capacity;
    yd__door_caller *callers; /* the oldest first */
    struct pollfd *waits;     /* for each caller, then for the listener */
};

yd_status yd__door_open(int listener, const yd__launch *launch, yd__door **door, yd_error *err)
{
    yd__door *made = YD__NEW(yd__door, 1);
    if (!made) {
        yd__socket_close(&listener);
        return YD__FAIL_MEMORY(err);
    }
    made->listener = listener;
    made->launch = *launch;
    made->capacity = launch->world_size + YD__DOOR_STRAYS;
    made->callers = YD__NEW(yd__door_caller, made->capacity);
    made->waits = YD__NEW(struct pollfd, made->capacity + 1);
    if (!made->callers || !made->waits) {
        yd__door_close(made);
        return YD__FAIL_MEMORY(err);
    }
    *door = made;
    return YD_OK;
}

void yd__door_close(yd__door *door)
{
    if (!door) return;
    for (int i = 0; i < door->count; i++) yd__socket_close(&door->callers[i].visitor.fd);
    yd__socket_close(&door->listener);
    yd__free(door->callers);
    yd__free(door->waits);
    yd__free(door);
}

static yd__visitor yd__door_take(yd__door *door, int index)
{
    yd__door_caller *caller = &door->callers[index];
    yd__visitor visitor = caller->visitor;
    memmove(caller, caller + 1, (--door->count - index) * sizeof *caller);
    return visitor;
}

static void yd__door_drop(yd__door *door, int index)
{
    yd__visitor visitor = yd__door_take(door, index);
    yd__socket_close(&visitor.fd);
}

/* Strangers make way before a rank that is half through its handshake. */
static void yd__door_make_room(yd__door *door)
{
    int oldest = 0;
    while (oldest < door->count && door->callers[oldest].nonce != 0) oldest++;
    yd__door_drop(door, oldest < door->count ? oldest : 0);
}

static yd_status yd__door_accept(yd__door *door, uint64_t job, yd_error *err)
{
    yd__door_caller caller = YD__ZERO;
    caller.visitor.fd = yd__socket_accept(door->listener, &caller.visitor.address);
    if (caller.visitor.fd < 0) {
        if (errno != EMFILE && errno != ENFILE) return YD_OK; /* the caller's own trouble */
        return YD__FAIL_ERRNO(err, errno, "cannot accept another rank (raise ulimit -n)");
    }
    caller.nonce = job; /* neighbours do not knock */
    if (door->count == door->capacity) yd__door_make_room(door);
    door->callers[door->count++] = caller;
    return YD_OK;
}

static void yd__door_make_printable(char *text, size_t size)
{
    text[size - 1] = '\0';
    for (; *text; text++)
        if (*text < ' ' || *text > '~') *text = '?';
}

/* Reads on in a message that begins with the magic. This and the next two return false for a caller
 * that has gone, or is none of ours. */
static bool yd__door_receive(yd__door_caller *caller, void *message, size_t size)
{
    const uint64_t magic = YD__WIRE_MAGIC;
    const ssize_t moved = yd__socket_receive(caller->visitor.fd, (char *)message + caller->received,
                                             size - caller->received);
    if (moved < 0) return false;
    caller->received += moved;
    return memcmp(message, &magic, YD__MIN(caller->received, sizeof magic)) == 0;
}

static bool yd__door_hear_knock(const yd__door *door, yd__door_caller *caller, uint64_t nonce)
{
    const int fd = caller->visitor.fd;
    if (!yd__door_receive(caller, &caller->knock, sizeof caller->knock)) return false;
    if (caller->received < sizeof caller->knock) return true;
    const yd__greeting greeting = yd__handshake_greet(&door->launch, fd, &caller->knock, nonce);
    /* A new connection has room for it, and reading finds one that has gone. */
    yd__socket_send(fd, &greeting, sizeof greeting);
    caller->visitor.has_other_secret = greeting.verdict == YD__KNOCK_OTHER_SECRET;
    caller->nonce = greeting.nonce;
    caller->received = 0;
    return greeting.verdict == YD__KNOCK_ACCEPTED;
}

static bool yd__door_hear_hello(const yd__door *door, yd__door_caller *caller, uint64_t job)
{
    yd__hello *hello = &caller->visitor.hello;
    if (!yd__door_receive(caller, hello, sizeof *hello)) return false;
    if (caller->received < sizeof *hello) return true;
    if (hello->mac != yd__hello_mac(hello, &door->launch.token, caller->nonce)) return false;
    yd__door_make_printable(hello->version, sizeof hello->version);
    yd__door_make_printable(hello->host, sizeof hello->host);
    return hello->job == job && hello->rank >= 0 && hello->rank < hello->world_size &&
           hello->port > 0 && hello->port <= UINT16_MAX;
}

yd_status yd__door_admit(yd__door *door, uint64_t job, yd__visitor *visitor, yd_error *err)
{
    int count = door->count;
    visitor->fd = -1;
    visitor->has_other_secret = false;
    for (int i = 0; i <= count; i++) {
        struct pollfd wait = {i < count ? door->callers[i].visitor.fd : door->listener, POLLIN, 0};
        door->waits[i] = wait;
    }
    if (poll(door->waits, count + 1, YD__PATIENCE_STEP_MS) <= 0) return YD_OK;
    for (int i = count - 1; i >= 0; i--) {
        yd__door_caller *caller = &door->callers[i];
        uint64_t nonce = 0;
        if (!door->waits[i].revents) continue;
        if (caller->nonce == 0) YD__TRY(yd__token_nonce(&nonce, err));
        const bool is_kept = caller->nonce == 0 ? yd__door_hear_knock(door, caller, nonce)
                                                : yd__door_hear_hello(door, caller, job);
        if (is_kept && caller->received < sizeof visitor->hello) continue;
        *visitor = yd__door_take(door, i);
        if (!is_kept) yd__socket_close(&visitor->fd);
        if (is_kept || visitor->has_other_secret) return YD_OK;
    }
    return door->waits[count].revents ? yd__door_accept(door, job, err) : YD_OK;
}
