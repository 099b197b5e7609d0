/* What ranks hear from each other. The other end is always a socket of this process's own. MACs
 * are put right first, or they would refuse every mutation. */
#include "api.h"
#include "base/thread.h"
#include "dist/store.h"
#include "dist/watch.h"
#include "fuzz/fuzz.h"
#include "support/test.h"

#include <poll.h>
#include <unistd.h>

enum { HELLO, WELCOME, STORE, HEARTBEATS, PARSERS };
enum { MOST_BYTES = 4096, NOTE_BYTES = 1024, WAIT_MS = 30000 };

/* All that rank 0 says to a rank that joins. */
typedef struct welcome {
    yd__greeting greeting;
    uint64_t magic, job;
    double silence_seconds;
    char refusal[1000];
    yd__member members[2];
} welcome;

typedef struct exchange {
    const char *bytes;
    size_t size;
    int listener;
    yd__address address;
    yd__patience patience; /* of the thread that plays the other end */
    volatile sig_atomic_t stop_signal;
} exchange;

static void prepare(fuzz_seed_sink add)
{
    const yd__hello hello = {YD__WIRE_MAGIC, 0, 1, 2, 29500, YOLODIST_VERSION, "node7", 0};
    const welcome words = {
        .greeting.magic = YD__WIRE_MAGIC, .magic = YD__WIRE_MAGIC, .job = 7, .silence_seconds = 60};
    const yd__pulse pulse = {1, YD__WAITING_FOR_RANK, 0, "training"};
    char notes[2 * NOTE_BYTES] = {1, [NOTE_BYTES] = 2, [NOTE_BYTES + 8] = '!'};
    memcpy(notes + 8, &pulse, sizeof pulse);
    add(HELLO, &hello, sizeof hello);
    add(WELCOME, &words, sizeof words);
    add(HEARTBEATS, notes, sizeof notes);
    FUZZ_ADD_LITERAL(add, STORE, "\0\4\0\0\0\0\0\0\0port");
}

/* By a reset, so that no port is left lingering. */
static void hang_up(int fd)
{
    const struct linger at_once = {1, 0};
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    close(fd);
}

static void await_bytes(int fd)
{
    struct pollfd wait = {fd, POLLIN, 0};
    while (poll(&wait, 1, WAIT_MS) < 0) continue; /* libFuzzer's timer interrupts it */
    FUZZ_CHECK(wait.revents);
}

static int take_call(const exchange *talk)
{
    yd__address peer;
    await_bytes(talk->listener);
    const int fd = yd__socket_accept(talk->listener, &peer);
    FUZZ_CHECK(fd >= 0);
    return fd;
}

static void await_end(int fd, yd__patience *patience)
{
    char byte = 0;
    while (yd__socket_receive_all(fd, &byte, 1, patience)) continue;
    hang_up(fd);
}

static yd__launch launch_of(const exchange *talk, int rank)
{
    const yd__launch launch = {.launcher = YD__LAUNCHER_FOREIGN,
                               .rank = rank,
                               .world_size = 2,
                               .address = YD__LOOPBACK,
                               .token = {{1, 2}, true},
                               .port = yd__address_port(&talk->address),
                               .listener = rank == 0 ? dup(talk->listener) : -1};
    return launch;
}

static void play_joining_rank(void *context)
{
    exchange *talk = (exchange *)context;
    yd__greeting greeting;
    yd__hello hello = YD__ZERO;
    const size_t size = YD__MIN(talk->size, sizeof hello);
    const yd__launch launch = launch_of(talk, 1);
    const yd__knock knock = yd__handshake_knock(&launch, launch.port, 1);
    const int fd = yd__socket_connect(&talk->address, &talk->patience);
    FUZZ_CHECK(fd >= 0 && yd__socket_send_all(fd, &knock, sizeof knock, &talk->patience));
    FUZZ_CHECK(yd__socket_receive_all(fd, &greeting, sizeof greeting, &talk->patience));
    memcpy(&hello, talk->bytes, size);
    hello.mac ^= yd__hello_mac(&hello, &launch.token, greeting.nonce);
    yd__socket_send_all(fd, &hello, size, &talk->patience);
    if (size < sizeof hello) shutdown(fd, SHUT_WR);
    await_bytes(fd);
    /* A call wakes rank 0, which would else see the signal only after its next timeout. */
    yd__stop_signal_set(&talk->stop_signal, SIGINT);
    const int waker = yd__socket_connect(&talk->address, &talk->patience);
    await_end(fd, &talk->patience);
    if (waker >= 0) hang_up(waker);
}

static void play_rank_0(void *context)
{
    exchange *talk = (exchange *)context;
    welcome words = YD__ZERO;
    yd__hello hello;
    yd__knock knock;
    const yd__token token = launch_of(talk, 1).token;
    const size_t size = YD__MIN(talk->size, sizeof words), first = sizeof words.greeting;
    const int fd = take_call(talk);
    memcpy(&words, talk->bytes, size);
    FUZZ_CHECK(yd__socket_receive_all(fd, &knock, sizeof knock, &talk->patience));
    words.greeting.mac ^= yd__greeting_mac(&words.greeting, &token, &knock);
    if (yd__socket_send_all(fd, &words.greeting, first, &talk->patience) &&
        yd__socket_receive_all(fd, &hello, sizeof hello, &talk->patience)) {
        yd__socket_send_all(fd, &words.magic, YD__MAX(size, first) - first, &talk->patience);
        shutdown(fd, SHUT_WR);
    }
    await_end(fd, &talk->patience);
}

static void play_store(void *context)
{
    exchange *talk = (exchange *)context;
    const int fd = take_call(talk);
    yd__socket_send_all(fd, talk->bytes, talk->size, &talk->patience);
    shutdown(fd, SHUT_WR);
    await_end(fd, &talk->patience);
}

static bool join(exchange *talk, int rank)
{
    const yd__group_settings settings = {WAIT_MS / 1000.0, 60, .stop_signal = &talk->stop_signal};
    yd__launch launch = launch_of(talk, rank);
    yd__roster roster;
    const bool joined = fuzz_accepted(yd__rendezvous(&launch, &settings, &roster, &fuzz_error));
    if (joined) FUZZ_CHECK(strlen(roster.members[1 - rank].host) < YD__HOST_SIZE);
    yd__roster_free(&roster);
    return joined;
}

static bool talk_over_loopback(int parser, exchange *talk)
{
    void (*const players[])(void *) = {play_joining_rank, play_rank_0, play_store};
    pthread_t player;
    char value[4];
    yd__patience patience = talk->patience;
    FUZZ_CHECK(yd__address_resolve(YD__LOOPBACK, 0, &talk->address, &fuzz_error) == YD_OK);
    talk->listener = yd__socket_listen(&talk->address);
    FUZZ_CHECK(talk->listener >= 0);
    FUZZ_CHECK(yd__thread_start(&player, players[parser], talk, &fuzz_error) == YD_OK);
    const bool accepted = parser == STORE
                              ? yd__store_get(&talk->address, "key", value, sizeof value,
                                              &patience) == YD__STORE_HAS_IT
                              : join(talk, parser == WELCOME);
    pthread_join(player, NULL);
    close(talk->listener);
    return accepted;
}

/* However the notes end, the job gets a fault. */
static bool hear_heartbeats(exchange *talk)
{
    int ends[2];
    FUZZ_CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    int control[2] = {-1, ends[0]};
    yd__member members[2] = {{.host = "a"}, {.host = "b"}};
    const yd__roster roster = {0, 2, members, control, .silence_seconds = 60};
    const yd__group_settings settings = {1, 60, .stop_signal = &talk->stop_signal};
    yd__watch *watch = NULL;
    FUZZ_CHECK(yd__socket_send_all(ends[1], talk->bytes, talk->size, &talk->patience));
    shutdown(ends[1], SHUT_WR);
    FUZZ_CHECK(yd__watch_start(&roster, &settings, &watch, &fuzz_error) == YD_OK);
    await_bytes(yd__watch_alarm(watch));
    FUZZ_CHECK(yd__watch_check(watch, &fuzz_error) == YD_ERR_PEER);
    yd__watch_stop(watch);
    close(ends[0]);
    close(ends[1]);

    yd__vitals vitals[2] = {{.pulse.activity = YD__WAITING_FOR_RANK}};
    yd__pulse pulse = YD__ZERO;
    char line[1024];
    if (talk->size >= 8 + sizeof pulse) memcpy(&pulse, talk->bytes + 8, sizeof pulse);
    yd__vitals_update(&vitals[1], &pulse);
    vitals[0].idle = vitals[1].idle = 100;
    yd__vitals_describe_wait(&roster, vitals, 1, line, sizeof line);
    FUZZ_CHECK(!fuzz_accepted(yd__vitals_judge(&roster, vitals, 1, &fuzz_error)));
    return talk->size >= NOTE_BYTES;
}

static bool run(int parser, const char *bytes, size_t size)
{
    exchange talk = {bytes, YD__MIN(size, (size_t)MOST_BYTES), .listener = -1};
    talk.patience = yd__patience_of(WAIT_MS / 1000.0, NULL);
    parser %= PARSERS;
    return parser == HEARTBEATS ? hear_heartbeats(&talk) : talk_over_loopback(parser, &talk);
}

const fuzz_target fuzz_network = {"network", prepare, run};
