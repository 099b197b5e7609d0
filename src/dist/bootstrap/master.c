#include "dist/bootstrap/master.h"

#include "base/clock.h"
#include "dist/bootstrap/tcp_store.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

enum { YD__MASTER_CANDIDATE_PORTS = 8 };

/* The wait on a port that may be another program's, before the next is tried. */
#define YD__MASTER_PROBE_SECONDS 2.0
#define YD__MASTER_STORE_SECONDS 10.0
#define YD__MASTER_LOOKUP_PAUSE_SECONDS 0.5
#define YD__MASTER_STORE_KEY "yolodist/rank0"

/* What rank 0 publishes in the store. The job id tells it from an earlier attempt's entry. */
typedef struct yd__master_entry {
    uint64_t port, job_id;
} yd__master_entry;

yd_status yd__master_resolve(const yd__launch *launch, yd__deadline *deadline, const yd__log *log,
                             yd__address *master, yd_error *err)
{
    for (bool is_first = true;; is_first = false) {
        const double asked = yd__seconds();
        if (yd__address_resolve(launch->address, launch->port, master, err) == YD_OK) return YD_OK;
        /* A slow lookup must count in full, and not be taken for a suspension. */
        deadline->checked_at = yd__seconds();
        deadline->seconds_left -= deadline->checked_at - asked;
        if (is_first) YD__WARN(log, "%s; trying again until --join-timeout", err->text);
        yd__deadline pause = yd__deadline_within(deadline, YD__MASTER_LOOKUP_PAUSE_SECONDS);
        while (yd__deadline_has_time(&pause)) poll(NULL, 0, YD__DEADLINE_POLL_MS);
        if (yd__deadline_has_time(deadline)) continue;
        if (errno != EINTR) return YD_ERR_PEER;
        return YD__FAIL(err, YD_STOPPED, "stopped while looking up %s", launch->address);
    }
}

/* Debian gives a machine's own name a loopback address, while other machines know it by its real
 * one. So a name means loopback only if it says so. */
bool yd__master_is_loopback_only(const yd__launch *launch, const yd__address *address)
{
    const char *name = launch->address;
    const bool is_number = strchr(name, ':') || name[strspn(name, "0123456789.")] == '\0';
    return yd__address_is_loopback(address) && (is_number || strstr(name, "localhost"));
}

yd_status yd__master_listen(const yd__launch *launch, const yd__address *address, int *port,
                            int *listener, yd_error *err)
{
    const bool is_private = yd__master_is_loopback_only(launch, address);
    const bool is_own_name = !is_private && yd__address_is_loopback(address);
    yd__address bound = *address;
    yd__address_set_port(&bound, *port);
    *listener = is_own_name ? -1 : yd__socket_listen(&bound);
    /* Behind NAT, as in a container, the address is none of this machine's own. */
    if (is_own_name || (*listener < 0 && errno == EADDRNOTAVAIL && !is_private)) {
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

static int yd__master_port_after(int port, int steps)
{
    return port + steps <= UINT16_MAX ? port + steps : port - steps;
}

/* If the store is not understood, all ranks fall back on the port after it. */
static yd_status yd__master_open_by_store(yd__launch *launch, const yd__address *store,
                                          yd__deadline *deadline, yd_error *err)
{
    const int fallback = yd__master_port_after(launch->port, 1);
    yd__deadline brief = yd__deadline_within(deadline, YD__MASTER_STORE_SECONDS);
    yd__master_entry entry = YD__ZERO;
    launch->port = 0;
    YD__TRY(yd__token_nonce(&entry.job_id, err));
    YD__TRY(yd__master_listen(launch, store, &launch->port, &launch->listener, err));
    entry.port = (uint64_t)launch->port;
    if (yd__store_set(store, YD__MASTER_STORE_KEY, &entry, sizeof entry, &brief)) {
        launch->job_id = entry.job_id;
        return YD_OK;
    }
    yd__socket_close(&launch->listener);
    launch->port = fallback;
    return yd__master_listen(launch, store, &launch->port, &launch->listener, err);
}

yd_status yd__master_open(yd__launch *launch, const yd__address *master, yd__deadline *deadline,
                          yd_error *err)
{
    if (launch->port_rule == YD__PORT_OF_STORE)
        return yd__master_open_by_store(launch, master, deadline, err);
    const int first = launch->port;
    const int candidates = launch->port_rule == YD__PORT_OR_NEXT ? YD__MASTER_CANDIDATE_PORTS : 1;
    yd_status status = YD_ERR_IO;
    for (int i = 0; i < candidates && status == YD_ERR_IO; i++) {
        launch->port = yd__master_port_after(first, i);
        status = yd__master_listen(launch, master, &launch->port, &launch->listener, err);
    }
    return status;
}

/* This and the next two leave the reason in errno: EBADMSG if rank 0 has another secret,
 * EPROTO if another program or job has the port. */
static bool yd__master_try(const yd__launch *launch, int port, uint64_t nonce,
                           yd__deadline *deadline, yd__master_connection *connection)
{
    const yd__auth_request request = yd__handshake_request(launch, port, nonce);
    yd__auth_reply *reply = &connection->reply;
    yd__address_set_port(&connection->address, port);
    connection->fd = yd__socket_connect(&connection->address, deadline);
    if (connection->fd < 0) return false;
    if (yd__socket_send_all(connection->fd, &request, sizeof request, deadline) &&
        yd__socket_receive_all(connection->fd, reply, sizeof *reply, deadline)) {
        const yd__auth_result result = yd__handshake_check(launch, connection->fd, &request, reply);
        if (result == YD__AUTH_ACCEPTED) return true;
        errno = result == YD__AUTH_OTHER_SECRET ? EBADMSG : EPROTO;
    }
    yd__socket_close(&connection->fd);
    return false;
}

static bool yd__master_try_store(const yd__launch *launch, uint64_t nonce, yd__deadline *deadline,
                                 yd__master_connection *connection)
{
    yd__master_entry entry = YD__ZERO;
    yd__deadline brief = yd__deadline_within(deadline, YD__MASTER_STORE_SECONDS);
    yd__address_set_port(&connection->address, launch->port);
    const yd__store_reply reply =
        yd__store_get(&connection->address, YD__MASTER_STORE_KEY, &entry, sizeof entry, &brief);
    brief = yd__deadline_within(deadline, YD__MASTER_PROBE_SECONDS);
    if (reply == YD__STORE_FAILED)
        return yd__master_try(launch, yd__master_port_after(launch->port, 1), nonce, &brief,
                              connection);
    yd__launch published = *launch;
    published.job_id = entry.job_id;
    errno = ETIMEDOUT;
    return reply == YD__STORE_FOUND &&
           yd__master_try(&published, (uint16_t)entry.port, nonce, &brief, connection);
}

static bool yd__master_try_all(const yd__launch *launch, uint64_t nonce, yd__deadline *deadline,
                               yd__master_connection *connection)
{
    if (launch->port_rule == YD__PORT_FIXED)
        return yd__master_try(launch, launch->port, nonce, deadline, connection);
    if (launch->port_rule == YD__PORT_OF_STORE)
        return yd__master_try_store(launch, nonce, deadline, connection);
    for (int i = 0; i < YD__MASTER_CANDIDATE_PORTS; i++) {
        yd__deadline brief = yd__deadline_within(deadline, YD__MASTER_PROBE_SECONDS);
        if (yd__master_try(launch, yd__master_port_after(launch->port, i), nonce, &brief,
                           connection))
            return true;
        if (errno == EBADMSG) break;
    }
    return false;
}

yd_status yd__master_connect(const yd__launch *launch, const yd__address *master,
                             yd__deadline *deadline, double seconds,
                             yd__master_connection *connection, yd_error *err)
{
    int reason = ETIMEDOUT;
    connection->address = *master;
    while (yd__deadline_has_time(deadline)) {
        uint64_t nonce = 0;
        YD__TRY(yd__token_nonce(&nonce, err));
        if (yd__master_try_all(launch, nonce, deadline, connection)) return YD_OK;
        if (errno == EBADMSG)
            return YD__FAIL(
                err, YD_ERR_PEER,
                "rank 0 at %s port %d refused this rank, which lacks its secret; " YD__TOKEN_ADVICE,
                launch->address, yd__address_port(&connection->address));
        if (errno == EPROTO && launch->port_rule == YD__PORT_FIXED)
            return YD__FAIL(err, YD_ERR_PEER,
                            "%s port %d is held by another program or job, not by this one's rank "
                            "0; choose another --master-port",
                            launch->address, launch->port);
        if (errno != ETIMEDOUT) reason = errno;
        poll(NULL, 0, YD__DEADLINE_POLL_MS);
    }
    if (errno == EINTR) return YD__FAIL(err, YD_STOPPED, "stopped while waiting for rank 0");
    yd__error_set_errno(err, reason, "rank 0 did not appear at %s port %d within %g s",
                        launch->address, launch->port, seconds);
    return YD_ERR_PEER;
}
