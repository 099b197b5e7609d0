/* TCP sockets. All are non-blocking and close-on-exec, and none raises SIGPIPE. A function that
 * returns -1 or false leaves the reason in errno. */
#ifndef YD__DIST_SOCKET_H
#define YD__DIST_SOCKET_H

#include "base/error.h"
#include "dist/stop_signal.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/types.h>

typedef union yd__address {
    struct sockaddr_in6 v6;
    struct sockaddr_in v4;
    struct sockaddr any;
} yd__address;

/* Prefers IPv4, so that all ranks pick the same address of a name that has both kinds. */
YD__SHARED yd_status yd__address_resolve(const char *host, int port, yd__address *address,
                                         yd_error *err);
YD__SHARED bool yd__address_is_loopback(const yd__address *address);
YD__SHARED void yd__address_format(const yd__address *address, char text[INET6_ADDRSTRLEN]);
YD__SHARED int yd__address_port(const yd__address *address);
YD__SHARED void yd__address_set_port(yd__address *address, int port);

/* The limit of a wait, which fails with ETIMEDOUT when the time is up, or with EINTR once the user
 * asked to stop. Time in which the process was suspended is not counted. */
typedef struct yd__deadline {
    double seconds_left;
    double checked_at;                        /* yd__seconds */
    const volatile sig_atomic_t *stop_signal; /* may be NULL */
    struct yd__deadline *outer;               /* a longer wait that this is part of, or NULL */
} yd__deadline;

YD__SHARED yd__deadline yd__deadline_after(double seconds,
                                           const volatile sig_atomic_t *stop_signal);
YD__SHARED yd__deadline yd__deadline_within(yd__deadline *outer, double seconds);

/* The longest time between two checks of a deadline. */
enum { YD__DEADLINE_POLL_MS = 50 };
YD__SHARED bool yd__deadline_has_time(yd__deadline *deadline);

/* Port 0 takes a free port, and *address gets it. */
YD__SHARED int yd__socket_listen(yd__address *address);
/* Checks that an inherited descriptor is a listening socket, and makes it like our own. */
YD__SHARED bool yd__socket_adopt_listener(int fd);
YD__SHARED int yd__socket_accept(int listener, yd__address *peer);
YD__SHARED int yd__socket_connect(const yd__address *address, yd__deadline *deadline);
YD__SHARED bool yd__socket_own_address(int fd, yd__address *address);
/* Accepts -1, and leaves -1. Keeps errno. */
YD__SHARED void yd__socket_close(int *fd);

/* These move what they can without waiting, maybe nothing. -1 means that the connection is over. */
YD__SHARED ssize_t yd__socket_send(int fd, const void *bytes, size_t size);
YD__SHARED ssize_t yd__socket_receive(int fd, void *bytes, size_t size);

YD__SHARED bool yd__socket_send_all(int fd, const void *bytes, size_t size, yd__deadline *deadline);
YD__SHARED bool yd__socket_receive_all(int fd, void *bytes, size_t size, yd__deadline *deadline);

#endif
