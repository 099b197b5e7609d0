#include "dist/rendezvous.h"

#include "api.h"
#include "base/random.h"
#include "base/text.h"
#include "base/thread.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

/* Others wait this much longer than rank 0, which alone can say who is missing. */
#define YD__RENDEZVOUS_ANSWER_SECONDS 5.0

/* Rank 0's reply to a hello. The members follow, unless it refuses. */
typedef struct yd__rendezvous_answer {
    uint64_t magic, job;
    double silence_seconds;
    char refusal[1000];
} yd__rendezvous_answer;

typedef struct yd__meeting {
    const yd__launch *launch;
    yd__roster *roster;
    yd__address master;
    double join_seconds;
    yd__patience patience;
} yd__meeting;

const char *yd__roster_name(const yd__roster *roster, int rank, const char *phase,
                            yd__rank_name *name)
{
    yd__format(name->text, sizeof name->text, "rank %d (host %s%s%s)", rank,
               roster->members[rank].host, *phase ? ", " : "", phase);
    return name->text;
}

/* Debian gives a machine's own name a loopback address, while other machines know it by its real
 * one. So a name means loopback only if it says so, or if no other machine takes part. */
static bool yd__rendezvous_is_private(const yd__meeting *meeting)
{
    const yd__launch *launch = meeting->launch;
    const char *name = launch->address;
    bool is_number = strchr(name, ':') || name[strspn(name, "0123456789.")] == '\0';
    return yd__address_is_loopback(&meeting->master) &&
           (is_number || strstr(name, "localhost") || launch->local_size == launch->world_size);
}

static yd__status yd__rendezvous_listen(yd__meeting *meeting, int port, yd__error *err)
{
    yd__roster *roster = meeting->roster;
    yd__address address = meeting->master;
    if (!yd__rendezvous_is_private(meeting)) {
        memset(&address, 0, sizeof address); /* every interface */
        address.any.sa_family = meeting->master.any.sa_family;
    }
    yd__address_set_port(&address, port);
    int listener = yd__socket_listen(&address);
    if (listener < 0 && errno == EADDRINUSE && port > 0)
        return YD__FAIL(err, YD__ERR_IO,
                        "port %d is taken, by another program or by a second rank 0; check RANK, "
                        "or choose another MASTER_PORT",
                        port);
    if (listener < 0) return YD__FAIL_ERRNO(err, errno, "cannot listen on port %d", port);
    roster->hello.port = yd__address_port(&address);
    return yd__door_open(listener, roster->size, &roster->door, err);
}

static yd__status yd__rendezvous_interrupted(yd__error *err)
{
    return YD__FAIL(err, YD__ERR_INTERRUPTED, "stopped while waiting for the other ranks");
}

static yd__status yd__rendezvous_name_missing(const yd__meeting *meeting, yd__error *err)
{
    const yd__roster *roster = meeting->roster;
    char list[512] = "";
    size_t length = 0;
    int missing = 0;
    for (int rank = 1; rank < roster->size; rank++) {
        if (roster->control[rank] >= 0) continue;
        const char *comma = missing++ > 0 ? ", " : "";
        if (length < sizeof list - 32)
            length += yd__format(list + length, sizeof list - length, "%s%d", comma, rank);
        else
            yd__format(list + length, sizeof list - length, " and more");
    }
    return YD__FAIL(
        err, YD__ERR_PEER,
        "rank%s %s of %d did not join at %s port %d within %g s; start every rank, with "
        "the same WORLD_SIZE, MASTER_ADDR and MASTER_PORT",
        missing > 1 ? "s" : "", list, roster->size, meeting->launch->address, meeting->launch->port,
        meeting->join_seconds);
}

static yd__status yd__rendezvous_check(const yd__roster *roster, const yd__hello *hello,
                                       yd__error *err)
{
    if (strcmp(hello->version, roster->hello.version) != 0)
        return YD__FAIL(err, YD__ERR_PEER,
                        "rank %d (host %s) runs yolodist %s, but rank 0 runs %s; use one version",
                        hello->rank, hello->host, hello->version, roster->hello.version);
    if (hello->world_size != roster->size)
        return YD__FAIL(err, YD__ERR_PEER, "rank %d (host %s) has WORLD_SIZE %d, but rank 0 has %d",
                        hello->rank, hello->host, hello->world_size, roster->size);
    if (hello->rank == 0 || roster->control[hello->rank] >= 0)
        return YD__FAIL(err, YD__ERR_PEER,
                        "rank %d joined twice, from host %s and from host %s; give every process "
                        "a RANK of its own",
                        hello->rank, roster->members[hello->rank].host, hello->host);
    return YD__OK;
}

/* Does not wait: a new connection has room for it. */
static void yd__rendezvous_refuse(int fd, const yd__error *reason)
{
    yd__rendezvous_answer answer = YD__ZERO;
    answer.magic = YD__WIRE_MAGIC;
    yd__format(answer.refusal, sizeof answer.refusal, "%s", reason->text);
    yd__socket_send(fd, &answer, sizeof answer);
}

static yd__status yd__rendezvous_enrol(yd__roster *roster, yd__visitor *visitor, yd__error *err)
{
    yd__status status = yd__rendezvous_check(roster, &visitor->hello, err);
    if (status != YD__OK) {
        yd__rendezvous_refuse(visitor->fd, err);
        yd__socket_close(&visitor->fd);
        return status;
    }
    yd__member *member = &roster->members[visitor->hello.rank];
    member->address = visitor->address;
    yd__address_set_port(&member->address, visitor->hello.port);
    memcpy(member->host, visitor->hello.host, sizeof member->host);
    roster->control[visitor->hello.rank] = visitor->fd;
    return YD__OK;
}

static yd__status yd__rendezvous_lost(const yd__roster *roster, int rank, yd__error *err)
{
    yd__rank_name name;
    return YD__FAIL(err, YD__ERR_PEER, "%s died or was disconnected",
                    yd__roster_name(roster, rank, "joining", &name));
}

/* A rank that waits for its answer sends nothing, so anything readable is its end. */
static yd__status yd__rendezvous_check_waiting(const yd__roster *roster, yd__error *err)
{
    char byte = 0;
    for (int rank = 1; rank < roster->size; rank++)
        if (roster->control[rank] >= 0 && yd__socket_receive(roster->control[rank], &byte, 1) != 0)
            return yd__rendezvous_lost(roster, rank, err);
    return YD__OK;
}

static yd__status yd__rendezvous_gather(yd__meeting *meeting, yd__error *err)
{
    yd__roster *roster = meeting->roster;
    for (int joined = 1; joined < roster->size;) {
        yd__visitor visitor;
        if (!yd__patience_lasts(&meeting->patience))
            return errno == EINTR ? yd__rendezvous_interrupted(err)
                                  : yd__rendezvous_name_missing(meeting, err);
        YD__TRY(yd__door_admit(roster->door, 0, &visitor, err));
        if (visitor.fd < 0) {
            YD__TRY(yd__rendezvous_check_waiting(roster, err));
        } else {
            YD__TRY(yd__rendezvous_enrol(roster, &visitor, err));
            joined++;
        }
    }
    return YD__OK;
}

static yd__status yd__rendezvous_welcome(yd__meeting *meeting, yd__error *err)
{
    yd__roster *roster = meeting->roster;
    size_t members_size = roster->size * sizeof *roster->members;
    double now = yd__seconds();
    yd__patience patience = {now + meeting->join_seconds, NULL};
    yd__rendezvous_answer answer = YD__ZERO;
    answer.magic = YD__WIRE_MAGIC;
    answer.job = yd__hash(yd__hash(0, &now, sizeof now), roster->members, members_size) | 1;
    answer.silence_seconds = roster->silence_seconds;
    roster->hello.job = answer.job;
    for (int rank = 1; rank < roster->size; rank++)
        if (!yd__socket_send_all(roster->control[rank], &answer, sizeof answer, &patience) ||
            !yd__socket_send_all(roster->control[rank], roster->members, members_size, &patience))
            return yd__rendezvous_lost(roster, rank, err);
    return YD__OK;
}

static yd__status yd__rendezvous_host(yd__meeting *meeting, yd__error *err)
{
    const yd__launch *launch = meeting->launch;
    yd__roster *roster = meeting->roster;
    if (!roster->door) YD__TRY(yd__rendezvous_listen(meeting, launch->port, err));
    memcpy(roster->members[0].host, roster->hello.host, YD__HOST_SIZE);
    yd__status status = yd__rendezvous_gather(meeting, err);
    if (status == YD__OK) return yd__rendezvous_welcome(meeting, err);
    for (int rank = 1; rank < roster->size; rank++)
        if (roster->control[rank] >= 0) yd__rendezvous_refuse(roster->control[rank], err);
    return status;
}

/* Rank 0 may start later than this one. */
static yd__status yd__rendezvous_dial(yd__meeting *meeting, yd__error *err)
{
    int *fd = &meeting->roster->control[0], reason = ETIMEDOUT;
    while (yd__patience_lasts(&meeting->patience)) {
        *fd = yd__socket_connect(&meeting->master, &meeting->patience);
        if (*fd >= 0) return YD__OK;
        if (errno != ETIMEDOUT) reason = errno;
        poll(NULL, 0, YD__PATIENCE_STEP_MS);
    }
    if (errno == EINTR) return yd__rendezvous_interrupted(err);
    yd__error_set_errno(err, reason, "rank 0 did not appear at %s port %d within %g s",
                        meeting->launch->address, meeting->launch->port, meeting->join_seconds);
    return YD__ERR_PEER;
}

static yd__status yd__rendezvous_unanswered(const yd__meeting *meeting, int reason, yd__error *err)
{
    if (reason == EINTR) return yd__rendezvous_interrupted(err);
    yd__error_set_errno(err, reason,
                        "no answer from rank 0 at %s port %d (it may have died, or another program "
                        "may hold that port)",
                        meeting->launch->address, meeting->launch->port);
    return YD__ERR_PEER;
}

/* Whoever rank 0 saw on loopback is on its machine, which this rank knows by another address. */
static void yd__rendezvous_localise(const yd__meeting *meeting)
{
    const yd__roster *roster = meeting->roster;
    roster->members[0].address = meeting->master;
    for (int rank = 0; rank < roster->size; rank++) {
        yd__member *member = &roster->members[rank];
        int port = yd__address_port(&member->address);
        if (yd__address_is_loopback(&member->address)) member->address = meeting->master;
        yd__address_set_port(&member->address, port);
        member->host[YD__HOST_SIZE - 1] = '\0';
    }
}

static yd__status yd__rendezvous_visit(yd__meeting *meeting, yd__error *err)
{
    yd__roster *roster = meeting->roster;
    yd__patience *patience = &meeting->patience;
    yd__rendezvous_answer answer = YD__ZERO;
    YD__TRY(yd__rendezvous_dial(meeting, err));
    YD__TRY(yd__rendezvous_listen(meeting, 0, err)); /* only now, or it might take rank 0's port */

    int fd = roster->control[0];
    patience->deadline = yd__seconds() + meeting->join_seconds + YD__RENDEZVOUS_ANSWER_SECONDS;
    if (!yd__socket_send_all(fd, &roster->hello, sizeof roster->hello, patience) ||
        !yd__socket_receive_all(fd, &answer, sizeof answer, patience))
        return yd__rendezvous_unanswered(meeting, errno, err);
    if (answer.magic != YD__WIRE_MAGIC) return yd__rendezvous_unanswered(meeting, EPROTO, err);
    if (answer.refusal[0])
        return YD__FAIL(err, YD__ERR_PEER, "%.*s", (int)sizeof answer.refusal, answer.refusal);
    size_t members_size = roster->size * sizeof *roster->members;
    if (!yd__socket_receive_all(fd, roster->members, members_size, patience))
        return yd__rendezvous_unanswered(meeting, errno, err);
    roster->hello.job = answer.job;
    roster->silence_seconds = answer.silence_seconds;
    yd__rendezvous_localise(meeting);
    return YD__OK;
}

static yd__status yd__roster_start(yd__roster *roster, const yd__launch *launch, yd__error *err)
{
    yd__hello *hello = &roster->hello;
    memset(roster, 0, sizeof *roster);
    hello->magic = YD__WIRE_MAGIC;
    hello->rank = roster->rank = launch->rank;
    hello->world_size = roster->size = launch->world_size;
    yd__format(hello->version, sizeof hello->version, "%s", YOLODIST_VERSION);
    if (gethostname(hello->host, sizeof hello->host - 1) != 0)
        yd__format(hello->host, sizeof hello->host, "unknown");

    if (launch->listener >= 0) {
        if (!yd__socket_adopt_listener(launch->listener))
            return YD__FAIL_ERRNO(err, errno, "cannot use the socket in " YD__LISTENER_VARIABLE);
        YD__TRY(yd__door_open(launch->listener, roster->size, &roster->door, err));
    }
    roster->control = YD__NEW(int, roster->size);
    if (!roster->control) return YD__FAIL_MEMORY(err);
    for (int rank = 0; rank < roster->size; rank++) roster->control[rank] = -1;
    roster->members = YD__NEW(yd__member, roster->size);
    return roster->members ? YD__OK : YD__FAIL_MEMORY(err);
}

yd__status yd__rendezvous(const yd__launch *launch, const yd__group_settings *settings,
                          yd__roster *roster, yd__error *err)
{
    yd__meeting meeting = YD__ZERO;
    meeting.launch = launch;
    meeting.roster = roster;
    meeting.join_seconds = settings->join_seconds;
    meeting.patience.deadline = yd__seconds() + settings->join_seconds;
    meeting.patience.stop_signal = settings->stop_signal;
    YD__TRY(yd__roster_start(roster, launch, err));
    roster->silence_seconds = settings->silence_seconds;
    YD__TRY(yd__address_resolve(launch->address, launch->port, &meeting.master, err));
    return launch->rank == 0 ? yd__rendezvous_host(&meeting, err)
                             : yd__rendezvous_visit(&meeting, err);
}

void yd__roster_free(yd__roster *roster)
{
    for (int rank = 0; roster->control && rank < roster->size; rank++)
        yd__socket_close(&roster->control[rank]);
    yd__door_close(roster->door);
    yd__free(roster->control);
    yd__free(roster->members);
    memset(roster, 0, sizeof *roster);
}
