#include "dist/socket.h"

#include "base/clock.h"
#include "dist/system.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

/* A longer time between two checks of a wait means that the process was suspended. */
#define YD__DEADLINE_LONGEST_GAP_SECONDS 0.5

static bool yd__address_is_v4(const yd__address *address)
{
    return address->any.sa_family == AF_INET;
}

static socklen_t yd__address_size(const yd__address *address)
{
    return yd__address_is_v4(address) ? sizeof address->v4 : sizeof address->v6;
}

yd_status yd__address_resolve(const char *host, int port, yd__address *address, yd_error *err)
{
    struct addrinfo hints = YD__ZERO, *found = NULL;
    hints.ai_socktype = SOCK_STREAM;
    int code = getaddrinfo(host, NULL, &hints, &found);
    if (code != 0)
        return YD__FAIL(err, YD_ERR_ARG, "cannot find the address of rank 0's machine, '%s': %s",
                        host, gai_strerror(code));
    const struct addrinfo *chosen = found;
    while (chosen && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
    if (!chosen) chosen = found;
    memset(address, 0, sizeof *address);
    if (chosen) memcpy(address, chosen->ai_addr, YD__MIN(chosen->ai_addrlen, sizeof *address));
    freeaddrinfo(found);
    yd__address_set_port(address, port);
    return YD_OK;
}

bool yd__address_is_loopback(const yd__address *address)
{
    if (yd__address_is_v4(address)) return ntohl(address->v4.sin_addr.s_addr) >> 24 == 127;
    return memcmp(&address->v6.sin6_addr, &in6addr_loopback, sizeof in6addr_loopback) == 0;
}

void yd__address_format(const yd__address *address, char text[INET6_ADDRSTRLEN])
{
    if (yd__address_is_v4(address))
        inet_ntop(AF_INET, &address->v4.sin_addr, text, INET6_ADDRSTRLEN);
    else
        inet_ntop(AF_INET6, &address->v6.sin6_addr, text, INET6_ADDRSTRLEN);
}

int yd__address_port(const yd__address *address)
{
    return ntohs(yd__address_is_v4(address) ? address->v4.sin_port : address->v6.sin6_port);
}

void yd__address_set_port(yd__address *address, int port)
{
    in_port_t *field = yd__address_is_v4(address) ? &address->v4.sin_port : &address->v6.sin6_port;
    *field = htons((uint16_t)port);
}

yd__deadline yd__deadline_after(double seconds, const volatile sig_atomic_t *stop_signal)
{
    const yd__deadline deadline = {seconds, yd__seconds(), stop_signal, NULL};
    return deadline;
}

yd__deadline yd__deadline_within(yd__deadline *outer, double seconds)
{
    const yd__deadline deadline = {seconds, yd__seconds(), outer->stop_signal, outer};
    return deadline;
}

bool yd__deadline_has_time(yd__deadline *deadline)
{
    const double now = yd__seconds();
    const bool stopped = yd__stop_signal(deadline->stop_signal) > 0;
    bool has_time = true;
    for (yd__deadline *wait = deadline; wait; wait = wait->outer) {
        wait->seconds_left -= YD__MIN(now - wait->checked_at, YD__DEADLINE_LONGEST_GAP_SECONDS);
        wait->checked_at = now;
        has_time &= wait->seconds_left > 0;
    }
    if (!stopped && has_time) return true;
    errno = stopped ? EINTR : ETIMEDOUT;
    return false;
}

static bool yd__socket_wait(int fd, short events, yd__deadline *deadline)
{
    struct pollfd wait = {fd, events, 0};
    while (yd__deadline_has_time(deadline))
        if (poll(&wait, 1, YD__DEADLINE_POLL_MS) > 0) return true;
    return false;
}

void yd__socket_close(int *fd)
{
    int reason = errno;
    if (*fd >= 0) close(*fd);
    *fd = -1;
    errno = reason;
}

static bool yd__socket_enable(int fd, int level, int option)
{
    int on = 1;
    return setsockopt(fd, level, option, &on, sizeof on) == 0;
}

static bool yd__socket_prepare(int fd)
{
    return fcntl(fd, F_SETFD, FD_CLOEXEC) == 0 && fcntl(fd, F_SETFL, O_NONBLOCK) == 0 &&
           yd__socket_enable(fd, IPPROTO_TCP, TCP_NODELAY);
}

/* SO_REUSEADDR lets a restarted job take the port that the last one's connections linger on. */
static int yd__socket_open(const yd__address *address)
{
    int fd = yd__system_socket(address->any.sa_family);
    if (fd >= 0 && !(yd__socket_prepare(fd) && yd__socket_enable(fd, SOL_SOCKET, SO_REUSEADDR)))
        yd__socket_close(&fd);
    return fd;
}

int yd__socket_listen(yd__address *address)
{
    socklen_t size = yd__address_size(address);
    int fd = yd__socket_open(address);
    if (fd >= 0 && (bind(fd, &address->any, size) != 0 || listen(fd, SOMAXCONN) != 0 ||
                    getsockname(fd, &address->any, &size) != 0))
        yd__socket_close(&fd);
    return fd;
}

bool yd__socket_adopt_listener(int fd)
{
    return yd__system_is_listening(fd) && yd__socket_prepare(fd);
}

int yd__socket_accept(int listener, yd__address *peer)
{
    socklen_t size = sizeof *peer;
    memset(peer, 0, sizeof *peer);
    int fd = yd__system_accept(listener, &peer->any, &size);
    if (fd >= 0 && !yd__socket_prepare(fd)) yd__socket_close(&fd);
    return fd;
}

bool yd__socket_own_address(int fd, yd__address *address)
{
    socklen_t size = sizeof *address;
    return getsockname(fd, &address->any, &size) == 0;
}

static bool yd__socket_finish_connecting(int fd, const yd__address *address)
{
    int reason = 0;
    yd__address own;
    socklen_t reason_size = sizeof reason;
    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &reason, &reason_size) != 0 ||
        !yd__socket_own_address(fd, &own))
        return false;
    /* Connecting to a free local port can pick that same port as the source: a self-connect. */
    if (reason == 0 && memcmp(&own, address, yd__address_size(address)) == 0) reason = ECONNREFUSED;
    errno = reason;
    return reason == 0;
}

int yd__socket_connect(const yd__address *address, yd__deadline *deadline)
{
    int fd = yd__socket_open(address);
    if (fd < 0) return -1;
    bool started =
        connect(fd, &address->any, yd__address_size(address)) == 0 || errno == EINPROGRESS;
    if (!started || !yd__socket_wait(fd, POLLOUT, deadline) ||
        !yd__socket_finish_connecting(fd, address))
        yd__socket_close(&fd);
    return fd;
}

static ssize_t yd__socket_moved(ssize_t result)
{
    return result < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : result;
}

ssize_t yd__socket_send(int fd, const void *bytes, size_t size)
{
    return size == 0 ? 0 : yd__socket_moved(send(fd, bytes, size, MSG_NOSIGNAL));
}

ssize_t yd__socket_receive(int fd, void *bytes, size_t size)
{
    if (size == 0) return 0;
    ssize_t result = recv(fd, bytes, size, 0);
    if (result != 0) return yd__socket_moved(result);
    errno = ECONNRESET;
    return -1;
}

bool yd__socket_send_all(int fd, const void *bytes, size_t size, yd__deadline *deadline)
{
    for (size_t done = 0; done < size;) {
        ssize_t moved = yd__socket_send(fd, (const char *)bytes + done, size - done);
        if (moved < 0 || (moved == 0 && !yd__socket_wait(fd, POLLOUT, deadline))) return false;
        done += moved;
    }
    return true;
}

bool yd__socket_receive_all(int fd, void *bytes, size_t size, yd__deadline *deadline)
{
    for (size_t done = 0; done < size;) {
        ssize_t moved = yd__socket_receive(fd, (char *)bytes + done, size - done);
        if (moved < 0 || (moved == 0 && !yd__socket_wait(fd, POLLIN, deadline))) return false;
        done += moved;
    }
    return true;
}
