#include "dist/venue.h"

#include "base/clock.h"
#include "dist/store.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

enum { YD__VENUE_CANDIDATE_PORTS = 8 };

/* For a port that may be another program's, before the next is tried. */
#define YD__VENUE_GLANCE_SECONDS 2.0
#define YD__VENUE_STORE_SECONDS 10.0
#define YD__VENUE_LOOKUP_PAUSE_SECONDS 0.5
#define YD__VENUE_STORE_KEY "yolodist/rank0"

/* What rank 0 leaves in the store. An earlier attempt's may still be there, hence the ticket. */
typedef struct yd__venue_notice {
    uint64_t port, ticket;
} yd__venue_notice;

yd_status yd__venue_resolve(const yd__launch *launch, yd__patience *patience, const yd__log *log,
                            yd__address *master, yd_error *err)
{
    for (bool is_first = true;; is_first = false) {
        const double asked = yd__seconds();
        if (yd__address_resolve(launch->address, launch->port, master, err) == YD_OK) return YD_OK;
        /* A name server that does not answer takes seconds, which are no suspension. */
        patience->checked_at = yd__seconds();
        patience->seconds_left -= patience->checked_at - asked;
        if (is_first) YD__WARN(log, "%s; trying again until --join-timeout", err->text);
        yd__patience pause = yd__patience_within(patience, YD__VENUE_LOOKUP_PAUSE_SECONDS);
        while (yd__patience_lasts(&pause)) poll(NULL, 0, YD__PATIENCE_STEP_MS);
        if (yd__patience_lasts(patience)) continue;
        if (errno != EINTR) return YD_ERR_PEER;
        return YD__FAIL(err, YD_STOPPED, "stopped while looking up %s", launch->address);
    }
}

/* Debian gives a machine's own name a loopback address, while other machines know it by its real
 * one. So a name means loopback only if it says so. */
bool yd__venue_is_private(const yd__launch *launch, const yd__address *address)
{
    const char *name = launch->address;
    const bool is_number = strchr(name, ':') || name[strspn(name, "0123456789.")] == '\0';
    return yd__address_is_loopback(address) && (is_number || strstr(name, "localhost"));
}

yd_status yd__venue_listen(const yd__launch *launch, const yd__address *address, int *port,
                           int *listener, yd_error *err)
{
    const bool is_private = yd__venue_is_private(launch, address);
    const bool is_misleading = !is_private && yd__address_is_loopback(address);
    yd__address bound = *address;
    yd__address_set_port(&bound, *port);
    *listener = is_misleading ? -1 : yd__socket_listen(&bound);
    /* Behind NAT, as in a container, the address is none of this machine's own. */
    if (is_misleading || (*listener < 0 && errno == EADDRNOTAVAIL && !is_private)) {
        memset(&bound, 0, sizeof bound);
        bound.any.sa_family = address->any.sa_family;
        yd__address_set_port(&bound, *port);
        *listener = yd__socket_listen(&bound);
    }
    if (*listener >= 0) {
        *port = yd__address_port(&bound);
        return YD_OK;
    }
    if (errno != EADDRINUSE || *port == 0)
        return YD__FAIL_ERRNO(err, errno, "cannot listen on port %d", *port);
    return YD__FAIL(err, YD_ERR_IO,
                    "port %d is taken, by another program or by a second rank 0; check the ranks, "
                    "or choose another --master-port",
                    *port);
}

static int yd__venue_port_after(int port, int steps)
{
    return port + steps <= UINT16_MAX ? port + steps : port - steps;
}

/* If the store is not understood, all ranks fall back on the port after it. */
static yd_status yd__venue_open_by_store(yd__launch *launch, const yd__address *store,
                                         yd__patience *patience, yd_error *err)
{
    const int fallback = yd__venue_port_after(launch->port, 1);
    yd__patience brief = yd__patience_within(patience, YD__VENUE_STORE_SECONDS);
    yd__venue_notice notice = YD__ZERO;
    launch->port = 0;
    YD__TRY(yd__token_nonce(&notice.ticket, err));
    YD__TRY(yd__venue_listen(launch, store, &launch->port, &launch->listener, err));
    notice.port = (uint64_t)launch->port;
    if (yd__store_set(store, YD__VENUE_STORE_KEY, &notice, sizeof notice, &brief)) {
        launch->ticket = notice.ticket;
        return YD_OK;
    }
    yd__socket_close(&launch->listener);
    launch->port = fallback;
    return yd__venue_listen(launch, store, &launch->port, &launch->listener, err);
}

yd_status yd__venue_open(yd__launch *launch, const yd__address *master, yd__patience *patience,
                         yd_error *err)
{
    if (launch->port_rule == YD__PORT_OF_STORE)
        return yd__venue_open_by_store(launch, master, patience, err);
    const int first = launch->port;
    const int candidates = launch->port_rule == YD__PORT_OR_NEXT ? YD__VENUE_CANDIDATE_PORTS : 1;
    yd_status status = YD_ERR_IO;
    for (int i = 0; i < candidates && status == YD_ERR_IO; i++) {
        launch->port = yd__venue_port_after(first, i);
        status = yd__venue_listen(launch, master, &launch->port, &launch->listener, err);
    }
    return status;
}

/* This and the next two leave the reason in errno: EKEYREJECTED if rank 0 has another secret,
 * EPROTO if the port is a stranger's. */
static bool yd__venue_try(const yd__launch *launch, int port, uint64_t nonce,
                          yd__patience *patience, yd__venue_call *call)
{
    const yd__knock knock = yd__handshake_knock(launch, port, nonce);
    yd__greeting *greeting = &call->greeting;
    yd__address_set_port(&call->address, port);
    call->fd = yd__socket_connect(&call->address, patience);
    if (call->fd < 0) return false;
    if (yd__socket_send_all(call->fd, &knock, sizeof knock, patience) &&
        yd__socket_receive_all(call->fd, greeting, sizeof *greeting, patience)) {
        const yd__knock_verdict verdict = yd__handshake_check(launch, call->fd, &knock, greeting);
        if (verdict == YD__KNOCK_ACCEPTED) return true;
        errno = verdict == YD__KNOCK_OTHER_SECRET ? EKEYREJECTED : EPROTO;
    }
    yd__socket_close(&call->fd);
    return false;
}

static bool yd__venue_try_store(const yd__launch *launch, uint64_t nonce, yd__patience *patience,
                                yd__venue_call *call)
{
    yd__venue_notice notice = YD__ZERO;
    yd__patience brief = yd__patience_within(patience, YD__VENUE_STORE_SECONDS);
    yd__address_set_port(&call->address, launch->port);
    const yd__store_reply reply =
        yd__store_get(&call->address, YD__VENUE_STORE_KEY, &notice, sizeof notice, &brief);
    brief = yd__patience_within(patience, YD__VENUE_GLANCE_SECONDS);
    if (reply == YD__STORE_IS_MUTE)
        return yd__venue_try(launch, yd__venue_port_after(launch->port, 1), nonce, &brief, call);
    yd__launch noticed = *launch;
    noticed.ticket = notice.ticket;
    errno = ETIMEDOUT;
    return reply == YD__STORE_HAS_IT &&
           yd__venue_try(&noticed, (uint16_t)notice.port, nonce, &brief, call);
}

static bool yd__venue_try_all(const yd__launch *launch, uint64_t nonce, yd__patience *patience,
                              yd__venue_call *call)
{
    if (launch->port_rule == YD__PORT_FIXED)
        return yd__venue_try(launch, launch->port, nonce, patience, call);
    if (launch->port_rule == YD__PORT_OF_STORE)
        return yd__venue_try_store(launch, nonce, patience, call);
    for (int i = 0; i < YD__VENUE_CANDIDATE_PORTS; i++) {
        yd__patience brief = yd__patience_within(patience, YD__VENUE_GLANCE_SECONDS);
        if (yd__venue_try(launch, yd__venue_port_after(launch->port, i), nonce, &brief, call))
            return true;
        if (errno == EKEYREJECTED) break;
    }
    return false;
}

yd_status yd__venue_find(const yd__launch *launch, const yd__address *master,
                         yd__patience *patience, double seconds, yd__venue_call *call,
                         yd_error *err)
{
    int reason = ETIMEDOUT;
    call->address = *master;
    while (yd__patience_lasts(patience)) {
        uint64_t nonce = 0;
        YD__TRY(yd__token_nonce(&nonce, err));
        if (yd__venue_try_all(launch, nonce, patience, call)) return YD_OK;
        if (errno == EKEYREJECTED)
            return YD__FAIL(
                err, YD_ERR_PEER,
                "rank 0 at %s port %d refused this rank, which lacks its secret; " YD__TOKEN_ADVICE,
                launch->address, yd__address_port(&call->address));
        if (errno == EPROTO && launch->port_rule == YD__PORT_FIXED)
            return YD__FAIL(err, YD_ERR_PEER,
                            "%s port %d is held by another program or job, not by this one's rank "
                            "0; choose another --master-port",
                            launch->address, launch->port);
        if (errno != ETIMEDOUT) reason = errno;
        poll(NULL, 0, YD__PATIENCE_STEP_MS);
    }
    if (errno == EINTR) return YD__FAIL(err, YD_STOPPED, "stopped while waiting for rank 0");
    yd__error_set_errno(err, reason, "rank 0 did not appear at %s port %d within %g s",
                        launch->address, launch->port, seconds);
    return YD_ERR_PEER;
}
