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
#define YD__VENUE_STORE_KEY "yolodist/rank0"

/* What rank 0 leaves in the store. An earlier attempt's may still be there, hence the ticket. */
typedef struct yd__venue_notice {
    uint64_t port, ticket;
} yd__venue_notice;

/* Debian gives a machine's own name a loopback address, while other machines know it by its real
 * one. So a name means loopback only if it says so. */
static bool yd__venue_is_private(const char *name, const yd__address *address)
{
    const bool is_number = strchr(name, ':') || name[strspn(name, "0123456789.")] == '\0';
    return yd__address_is_loopback(address) && (is_number || strstr(name, "localhost"));
}

yd__status yd__venue_listen(const yd__launch *launch, int *port, int *listener, yd__error *err)
{
    yd__address address;
    YD__TRY(yd__address_resolve(launch->address, 0, &address, err));
    if (!yd__venue_is_private(launch->address, &address)) {
        const sa_family_t family = address.any.sa_family;
        memset(&address, 0, sizeof address);
        address.any.sa_family = family;
    }
    yd__address_set_port(&address, *port);
    *listener = yd__socket_listen(&address);
    if (*listener >= 0) {
        *port = yd__address_port(&address);
        return YD__OK;
    }
    if (errno != EADDRINUSE || *port == 0)
        return YD__FAIL_ERRNO(err, errno, "cannot listen on port %d", *port);
    return YD__FAIL(err, YD__ERR_IO,
                    "port %d is taken, by another program or by a second rank 0; check the ranks, "
                    "or choose another --master-port",
                    *port);
}

static int yd__venue_port_after(int port, int steps)
{
    return port + steps <= UINT16_MAX ? port + steps : port - steps;
}

static yd__patience yd__venue_sooner(const yd__patience *patience, double seconds)
{
    yd__patience sooner = *patience;
    sooner.deadline = YD__MIN(patience->deadline, yd__seconds() + seconds);
    return sooner;
}

/* If the store is not understood, all ranks fall back on the port after it. */
static yd__status yd__venue_open_by_store(yd__launch *launch, const yd__patience *patience,
                                          yd__error *err)
{
    const int fallback = yd__venue_port_after(launch->port, 1);
    const yd__patience brief = yd__venue_sooner(patience, YD__VENUE_STORE_SECONDS);
    yd__address store;
    YD__TRY(yd__address_resolve(launch->address, launch->port, &store, err));
    launch->port = 0;
    YD__TRY(yd__venue_listen(launch, &launch->port, &launch->listener, err));
    const yd__venue_notice notice = {(uint64_t)launch->port, yd__token_challenge()};
    if (yd__store_set(&store, YD__VENUE_STORE_KEY, &notice, sizeof notice, &brief)) {
        launch->ticket = notice.ticket;
        return YD__OK;
    }
    yd__socket_close(&launch->listener);
    launch->port = fallback;
    return yd__venue_listen(launch, &launch->port, &launch->listener, err);
}

yd__status yd__venue_open(yd__launch *launch, const yd__patience *patience, yd__error *err)
{
    if (launch->port_rule == YD__PORT_OF_STORE)
        return yd__venue_open_by_store(launch, patience, err);
    const int first = launch->port;
    const int candidates = launch->port_rule == YD__PORT_OR_NEXT ? YD__VENUE_CANDIDATE_PORTS : 1;
    yd__status status = YD__ERR_IO;
    for (int i = 0; i < candidates && status == YD__ERR_IO; i++) {
        launch->port = yd__venue_port_after(first, i);
        status = yd__venue_listen(launch, &launch->port, &launch->listener, err);
    }
    return status;
}

/* Rank 0 speaks first, so that nothing is sent to a stranger. Leaves the reason in errno: EPROTO
 * for a stranger. */
static bool yd__venue_try(int port, uint64_t ticket, const yd__patience *patience,
                          yd__venue_call *call)
{
    yd__greeting *greeting = &call->greeting;
    yd__address_set_port(&call->address, port);
    call->fd = yd__socket_connect(&call->address, patience);
    if (call->fd < 0) return false;
    if (yd__socket_receive_all(call->fd, greeting, sizeof *greeting, patience)) {
        if (greeting->magic == YD__WIRE_MAGIC && greeting->ticket == ticket) return true;
        errno = EPROTO;
    }
    yd__socket_close(&call->fd);
    return false;
}

static bool yd__venue_try_store(const yd__launch *launch, const yd__patience *patience,
                                yd__venue_call *call)
{
    yd__venue_notice notice = YD__ZERO;
    yd__patience brief = yd__venue_sooner(patience, YD__VENUE_STORE_SECONDS);
    yd__address_set_port(&call->address, launch->port);
    const yd__store_reply reply =
        yd__store_get(&call->address, YD__VENUE_STORE_KEY, &notice, sizeof notice, &brief);
    brief = yd__venue_sooner(patience, YD__VENUE_GLANCE_SECONDS);
    if (reply == YD__STORE_IS_MUTE)
        return yd__venue_try(yd__venue_port_after(launch->port, 1), 0, &brief, call);
    errno = ETIMEDOUT;
    return reply == YD__STORE_HAS_IT &&
           yd__venue_try((uint16_t)notice.port, notice.ticket, &brief, call);
}

static bool yd__venue_try_all(const yd__launch *launch, const yd__patience *patience,
                              yd__venue_call *call)
{
    if (launch->port_rule == YD__PORT_FIXED)
        return yd__venue_try(launch->port, launch->ticket, patience, call);
    if (launch->port_rule == YD__PORT_OF_STORE) return yd__venue_try_store(launch, patience, call);
    for (int i = 0; i < YD__VENUE_CANDIDATE_PORTS; i++) {
        const yd__patience brief = yd__venue_sooner(patience, YD__VENUE_GLANCE_SECONDS);
        if (yd__venue_try(yd__venue_port_after(launch->port, i), launch->ticket, &brief, call))
            return true;
    }
    return false;
}

yd__status yd__venue_find(const yd__launch *launch, double seconds,
                          const volatile sig_atomic_t *stop_signal, yd__venue_call *call,
                          yd__error *err)
{
    const yd__patience patience = {yd__seconds() + seconds, stop_signal};
    int reason = ETIMEDOUT;
    YD__TRY(yd__address_resolve(launch->address, launch->port, &call->address, err));
    while (yd__patience_lasts(&patience)) {
        if (yd__venue_try_all(launch, &patience, call)) return YD__OK;
        if (errno == EPROTO && launch->port_rule == YD__PORT_FIXED)
            return YD__FAIL(err, YD__ERR_PEER,
                            "%s port %d is held by another program or job, not by this one's rank "
                            "0; choose another --master-port",
                            launch->address, launch->port);
        if (errno != ETIMEDOUT) reason = errno;
        poll(NULL, 0, YD__PATIENCE_STEP_MS);
    }
    if (errno == EINTR)
        return YD__FAIL(err, YD__ERR_INTERRUPTED, "stopped while waiting for rank 0");
    yd__error_set_errno(err, reason, "rank 0 did not appear at %s port %d within %g s",
                        launch->address, launch->port, seconds);
    return YD__ERR_PEER;
}
