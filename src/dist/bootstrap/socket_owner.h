/* Who is at the other end of a TCP connection within one machine. */
#ifndef YD__DIST_BOOTSTRAP_SOCKET_OWNER_H
#define YD__DIST_BOOTSTRAP_SOCKET_OWNER_H

#include "dist/socket.h"

/* Whether a process of this user, on this machine, holds the other end open. */
YD__SHARED bool yd__socket_peer_is_own_user(int fd);

#endif
