#include "dist/door.h"

#include "base/memory.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

enum { YD__DOOR_STRAYS = 32 };

typedef struct yd__door_caller {
    yd__visitor visitor;
    uint64_t challenge;
    size_t received; /* of its hello */
} yd__door_caller;

struct yd__door {
    int listener;
    uint64_t ticket;
    yd__token token;
    int count, capacity;
    yd__door_caller *callers; /* the oldest first */
    struct pollfd *waits;     /* for each caller, then for the listener */
};

uint64_t yd__hello_proof(const yd__hello *hello, const yd__token *token, uint64_t challenge)
{
    return yd__token_prove(token, challenge, hello, offsetof(yd__hello, proof));
}

yd__status yd__door_open(int listener, const yd__launch *launch, yd__door **door, yd__error *err)
{
    yd__door *made = YD__NEW(yd__door, 1);
    if (!made) {
        yd__socket_close(&listener);
        return YD__FAIL_MEMORY(err);
    }
    made->listener = listener;
    made->ticket = launch->ticket;
    made->token = launch->token;
    made->capacity = launch->world_size + YD__DOOR_STRAYS;
    made->callers = YD__NEW(yd__door_caller, made->capacity);
    made->waits = YD__NEW(struct pollfd, made->capacity + 1);
    if (!made->callers || !made->waits) {
        yd__door_close(made);
        return YD__FAIL_MEMORY(err);
    }
    *door = made;
    return YD__OK;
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

static yd__status yd__door_accept(yd__door *door, uint64_t job, yd__error *err)
{
    yd__door_caller caller = YD__ZERO;
    caller.visitor.fd = yd__socket_accept(door->listener, &caller.visitor.address);
    if (caller.visitor.fd < 0) {
        if (errno != EMFILE && errno != ENFILE) return YD__OK; /* the caller's own trouble */
        return YD__FAIL_ERRNO(err, errno, "cannot accept another rank (raise ulimit -n)");
    }
    caller.challenge = job != 0 ? job : yd__token_challenge();
    if (job == 0) {
        /* A new connection has room for it, and reading finds one that has gone. */
        const yd__greeting greeting = {YD__WIRE_MAGIC, door->ticket, caller.challenge,
                                       door->token.is_set};
        yd__socket_send(caller.visitor.fd, &greeting, sizeof greeting);
    }
    if (door->count == door->capacity) yd__door_drop(door, 0);
    door->callers[door->count++] = caller;
    return YD__OK;
}

static void yd__door_make_printable(char *text, size_t size)
{
    text[size - 1] = '\0';
    for (; *text; text++)
        if (*text < ' ' || *text > '~') *text = '?';
}

/* Returns false for a caller that has gone, or is none of ours. */
static bool yd__door_hear(const yd__door *door, yd__door_caller *caller, uint64_t job)
{
    yd__hello *hello = &caller->visitor.hello;
    ssize_t moved = yd__socket_receive(caller->visitor.fd, (char *)hello + caller->received,
                                       sizeof *hello - caller->received);
    if (moved < 0) return false;
    caller->received += moved;
    if (caller->received >= sizeof hello->magic && hello->magic != YD__WIRE_MAGIC) return false;
    if (caller->received < sizeof *hello) return true;
    if (hello->proof != yd__hello_proof(hello, &door->token, caller->challenge)) return false;
    yd__door_make_printable(hello->version, sizeof hello->version);
    yd__door_make_printable(hello->host, sizeof hello->host);
    return hello->job == job && hello->rank >= 0 && hello->rank < hello->world_size &&
           hello->port > 0 && hello->port <= UINT16_MAX;
}

yd__status yd__door_admit(yd__door *door, uint64_t job, yd__visitor *visitor, yd__error *err)
{
    int count = door->count;
    visitor->fd = -1;
    for (int i = 0; i <= count; i++) {
        struct pollfd wait = {i < count ? door->callers[i].visitor.fd : door->listener, POLLIN, 0};
        door->waits[i] = wait;
    }
    if (poll(door->waits, count + 1, YD__PATIENCE_STEP_MS) <= 0) return YD__OK;
    for (int i = count - 1; i >= 0; i--) {
        if (!door->waits[i].revents) continue;
        if (!yd__door_hear(door, &door->callers[i], job)) {
            yd__door_drop(door, i);
        } else if (door->callers[i].received == sizeof visitor->hello) {
            *visitor = yd__door_take(door, i);
            return YD__OK;
        }
    }
    return door->waits[count].revents ? yd__door_accept(door, job, err) : YD__OK;
}
