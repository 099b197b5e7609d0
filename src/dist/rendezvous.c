#include "dist/rendezvous.h"

#include "base/memory.h"
#include "base/text.h"
#include "dist/api.h"
#include "dist/secret_file.h"
#include "dist/venue.h"

#include <errno.h>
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
    yd__launch *launch;
    yd__roster *roster;
    yd__address master;
    const yd__log *log;
    int joined;          /* on rank 0 */
    yd_error last_event; /* on rank 0: the latest refusal or departure, or "" */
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

static yd_status yd__rendezvous_interrupted(yd_error *err)
{
    return YD__FAIL(err, YD_STOPPED, "stopped while waiting for the other ranks");
}

static yd_status yd__rendezvous_name_missing(const yd__meeting *meeting, yd_error *err)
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
    const char *event = meeting->last_event.text;
    return YD__FAIL(err, YD_ERR_PEER, "rank%s %s of %d did not join at %s port %d within %g s; %s",
                    missing > 1 ? "s" : "", list, roster->size, meeting->launch->address,
                    meeting->launch->port, meeting->join_seconds,
                    *event ? event
                           : "start every rank, with the same number of ranks, address and port");
}

static yd_status yd__rendezvous_check(const yd__roster *roster, const yd__hello *hello,
                                      yd_error *err)
{
    if (strcmp(hello->version, roster->hello.version) != 0)
        return YD__FAIL(err, YD_ERR_PEER,
                        "rank %d (host %s) runs yolodist %s, but rank 0 runs %s; use one version",
                        hello->rank, hello->host, hello->version, roster->hello.version);
    if (hello->world_size != roster->size)
        return YD__FAIL(err, YD_ERR_PEER, "rank %d (host %s) has WORLD_SIZE %d, but rank 0 has %d",
                        hello->rank, hello->host, hello->world_size, roster->size);
    if (hello->rank == 0 || roster->control[hello->rank] >= 0)
        return YD__FAIL(err, YD_ERR_PEER,
                        "rank %d joined twice, from host %s and from host %s; give every process "
                        "a RANK, or every machine a --node-rank, of its own",
                        hello->rank, roster->members[hello->rank].host, hello->host);
    return YD_OK;
}

/* Does not wait: a new connection has room for it. */
static void yd__rendezvous_refuse(int fd, const yd_error *reason)
{
    yd__rendezvous_answer answer = YD__ZERO;
    answer.magic = YD__WIRE_MAGIC;
    yd__format(answer.refusal, sizeof answer.refusal, "%s", reason->text);
    yd__socket_send(fd, &answer, sizeof answer);
}

/* None of these events ends the job: the caller may be another job's, and this job's rank may yet
 * come. One that repeats is logged once. */
static void yd__rendezvous_note(yd__meeting *meeting, const yd_error *event)
{
    if (strcmp(event->text, meeting->last_event.text) != 0)
        YD__WARN(meeting->log, "%s", event->text);
    meeting->last_event = *event;
}

static void yd__rendezvous_note_stranger(yd__meeting *meeting, const yd__visitor *visitor)
{
    char address[INET6_ADDRSTRLEN];
    yd_error event;
    yd__address_format(&visitor->address, address);
    yd__error_set(&event,
                  "refused a caller from %s, which lacks this job's secret; if it is a rank of "
                  "this job, " YD__TOKEN_ADVICE,
                  address);
    yd__rendezvous_note(meeting, &event);
}

static void yd__rendezvous_enrol(yd__meeting *meeting, yd__visitor *visitor)
{
    yd__roster *roster = meeting->roster;
    yd_error event;
    if (yd__rendezvous_check(roster, &visitor->hello, &event) != YD_OK) {
        yd__rendezvous_refuse(visitor->fd, &event);
        yd__socket_close(&visitor->fd);
        yd__error_prefix(&event, "refused a caller");
        yd__rendezvous_note(meeting, &event);
        return;
    }
    yd__member *member = &roster->members[visitor->hello.rank];
    member->address = visitor->address;
    yd__address_set_port(&member->address, visitor->hello.port);
    memcpy(member->host, visitor->hello.host, sizeof member->host);
    roster->control[visitor->hello.rank] = visitor->fd;
    meeting->joined++;
}

static yd_status yd__rendezvous_lost(const yd__roster *roster, int rank, yd_error *err)
{
    yd__rank_name name;
    return YD__FAIL(err, YD_ERR_PEER, "%s died or was disconnected",
                    yd__roster_name(roster, rank, "joining", &name));
}

/* A rank that waits for its answer sends nothing, so anything readable is its end. */
static void yd__rendezvous_drop_departed(yd__meeting *meeting)
{
    yd__roster *roster = meeting->roster;
    for (int rank = 1; rank < roster->size; rank++) {
        char byte = 0;
        yd_error event;
        if (roster->control[rank] < 0 || yd__socket_receive(roster->control[rank], &byte, 1) == 0)
            continue;
        yd__socket_close(&roster->control[rank]);
        meeting->joined--;
        yd__rendezvous_lost(roster, rank, &event);
        yd__rendezvous_note(meeting, &event);
    }
}

static yd_status yd__rendezvous_gather(yd__meeting *meeting, yd_error *err)
{
    yd__roster *roster = meeting->roster;
    for (meeting->joined = 1; meeting->joined < roster->size;) {
        yd__visitor visitor;
        if (!yd__patience_lasts(&meeting->patience))
            return errno == EINTR ? yd__rendezvous_interrupted(err)
                                  : yd__rendezvous_name_missing(meeting, err);
        YD__TRY(yd__door_admit(roster->door, 0, &visitor, err));
        if (visitor.has_other_secret) yd__rendezvous_note_stranger(meeting, &visitor);
        if (visitor.fd >= 0)
            yd__rendezvous_enrol(meeting, &visitor);
        else
            yd__rendezvous_drop_departed(meeting);
    }
    return YD_OK;
}

static yd_status yd__rendezvous_welcome(yd__meeting *meeting, yd_error *err)
{
    yd__roster *roster = meeting->roster;
    size_t members_size = roster->size * sizeof *roster->members;
    yd__patience patience = yd__patience_of(meeting->join_seconds, NULL);
    yd__rendezvous_answer answer = YD__ZERO;
    answer.magic = YD__WIRE_MAGIC;
    YD__TRY(yd__token_nonce(&answer.job, err));
    roster->hello.job = answer.job;
    answer.silence_seconds = roster->silence_seconds;
    for (int rank = 1; rank < roster->size; rank++) {
        if (!yd__socket_send_all(roster->control[rank], &answer, sizeof answer, &patience) ||
            !yd__socket_send_all(roster->control[rank], roster->members, members_size, &patience))
            return yd__rendezvous_lost(roster, rank, err);
    }
    return YD_OK;
}

static yd_status yd__rendezvous_host(yd__meeting *meeting, yd_error *err)
{
    yd__launch *launch = meeting->launch;
    yd__roster *roster = meeting->roster;
    const bool is_inherited = launch->listener >= 0;
    if (!is_inherited) YD__TRY(yd__venue_open(launch, &meeting->master, &meeting->patience, err));
    const int listener = launch->listener;
    launch->listener = -1;
    /* A stale variable may name any file of the host's, which is not ours to close. */
    if (is_inherited && !yd__socket_adopt_listener(listener))
        return YD__FAIL_ERRNO(err, errno, "cannot use the socket in " YD__LISTENER_VARIABLE);
    YD__TRY(yd__door_open(listener, launch, &roster->door, err));

    yd_status status = yd__rendezvous_gather(meeting, err);
    if (status == YD_OK) return yd__rendezvous_welcome(meeting, err);
    for (int rank = 1; rank < roster->size; rank++)
        if (roster->control[rank] >= 0) yd__rendezvous_refuse(roster->control[rank], err);
    return status;
}

static yd_status yd__rendezvous_unanswered(const yd__meeting *meeting, int reason, yd_error *err)
{
    if (reason == EINTR) return yd__rendezvous_interrupted(err);
    yd__error_set_errno(err, reason, "no answer from rank 0 at %s port %d (it may have died)",
                        meeting->launch->address, meeting->launch->port);
    return YD_ERR_PEER;
}

/* Whoever rank 0 saw on loopback is on its machine, which this rank knows by another address. */
static void yd__rendezvous_localise(const yd__roster *roster, const yd__address *master)
{
    roster->members[0].address = *master;
    for (int rank = 0; rank < roster->size; rank++) {
        yd__member *member = &roster->members[rank];
        int port = yd__address_port(&member->address);
        if (yd__address_is_loopback(&member->address)) member->address = *master;
        yd__address_set_port(&member->address, port);
        member->host[YD__HOST_SIZE - 1] = '\0';
    }
}

/* Finds rank 0, opens this rank's own door, and makes the hello ready to send. */
static yd_status yd__rendezvous_approach(yd__meeting *meeting, yd__venue_call *call, yd_error *err)
{
    yd__launch *launch = meeting->launch;
    yd__roster *roster = meeting->roster;
    int port = 0, listener = -1;
    yd__address own;
    YD__TRY(yd__venue_find(launch, &meeting->master, &meeting->patience, meeting->join_seconds,
                           call, err));
    roster->control[0] = call->fd;
    launch->port = yd__address_port(&call->address);
    /* Rank 0 tells the neighbours the address that this call came from. */
    if (!yd__socket_own_address(call->fd, &own))
        return YD__FAIL_ERRNO(err, errno, "cannot tell this machine's address");
    if (yd__address_is_loopback(&own)) own = meeting->master;
    YD__TRY(yd__venue_listen(launch, &own, &port, &listener, err));
    roster->hello.port = port;
    roster->hello.mac = yd__hello_mac(&roster->hello, &launch->token, call->greeting.nonce);
    return yd__door_open(listener, launch, &roster->door, err);
}

static yd_status yd__rendezvous_visit(yd__meeting *meeting, yd_error *err)
{
    const yd__token *token = &meeting->launch->token;
    yd__roster *roster = meeting->roster;
    yd__patience *patience = &meeting->patience;
    yd__rendezvous_answer answer = YD__ZERO;
    yd__venue_call call = YD__ZERO;
    YD__TRY(yd__rendezvous_approach(meeting, &call, err));

    int fd = roster->control[0];
    patience->seconds_left = meeting->join_seconds + YD__RENDEZVOUS_ANSWER_SECONDS;
    if (!yd__socket_send_all(fd, &roster->hello, sizeof roster->hello, patience) ||
        !yd__socket_receive_all(fd, &answer, sizeof answer, patience))
        return yd__rendezvous_unanswered(meeting, errno, err);
    if (answer.magic != YD__WIRE_MAGIC) return yd__rendezvous_unanswered(meeting, EPROTO, err);
    if (answer.refusal[0])
        return YD__FAIL(err, YD_ERR_PEER, "%.*s", (int)sizeof answer.refusal, answer.refusal);
    size_t members_size = roster->size * sizeof *roster->members;
    if (!yd__socket_receive_all(fd, roster->members, members_size, patience))
        return yd__rendezvous_unanswered(meeting, errno, err);
    roster->hello.job = answer.job;
    roster->hello.mac = yd__hello_mac(&roster->hello, token, answer.job);
    roster->silence_seconds = answer.silence_seconds;
    yd__rendezvous_localise(roster, &call.address);
    return YD_OK;
}

static yd_status yd__roster_start(yd__roster *roster, const yd__launch *launch, yd_error *err)
{
    yd__hello *hello = &roster->hello;
    memset(roster, 0, sizeof *roster);
    hello->magic = YD__WIRE_MAGIC;
    hello->rank = roster->rank = launch->rank;
    hello->world_size = roster->size = launch->world_size;
    yd__format(hello->version, sizeof hello->version, "%s", YOLODIST_VERSION);
    if (gethostname(hello->host, sizeof hello->host - 1) != 0)
        yd__format(hello->host, sizeof hello->host, "unknown");

    roster->control = YD__NEW(int, roster->size);
    if (!roster->control) return YD__FAIL_MEMORY(err);
    for (int rank = 0; rank < roster->size; rank++) roster->control[rank] = -1;
    roster->members = YD__NEW(yd__member, roster->size);
    if (!roster->members) return YD__FAIL_MEMORY(err);
    memcpy(roster->members[roster->rank].host, hello->host, YD__HOST_SIZE);
    return YD_OK;
}

/* A job on one machine needs no secret, since the system can tell whose a socket is. */
static yd_status yd__rendezvous_find_secret(const yd__meeting *meeting, yd_error *err)
{
    yd__launch *launch = meeting->launch;
    const bool may_be_local = launch->local_size == 0; /* the launcher does not say */
    if (launch->token.is_set || yd__launch_is_local(launch) ||
        (may_be_local && yd__venue_is_private(launch, &meeting->master)))
        return YD_OK;
    const yd_status status = yd__secret_file_read(&launch->token, err);
    if (status == YD_OK || (status == YD_ERR_IO && may_be_local)) return YD_OK;
    yd__error_prefix(err, "a job of several machines needs a secret, so " YD__TOKEN_ADVICE
                          ". The default one cannot be used");
    return status;
}

yd_status yd__rendezvous(yd__launch *launch, const yd__group_settings *settings, yd__roster *roster,
                         yd_error *err)
{
    yd__meeting meeting = YD__ZERO;
    meeting.launch = launch;
    meeting.roster = roster;
    meeting.join_seconds = settings->join_seconds;
    meeting.patience = yd__patience_of(settings->join_seconds, settings->stop_signal);
    meeting.log = settings->log;
    YD__TRY(yd__roster_start(roster, launch, err));
    roster->silence_seconds = settings->silence_seconds;
    if (roster->size == 1) return YD_OK;
    YD__TRY(yd__venue_resolve(launch, &meeting.patience, meeting.log, &meeting.master, err));
    YD__TRY(yd__rendezvous_find_secret(&meeting, err));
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
