/* TCP has no SO_PEERCRED, but the kernel lists each socket with its owner in /proc/net/tcp. */
#include "dist/bootstrap/socket_owner.h"

#include "base/text.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef struct yd__owner_endpoint {
    char text[48];
} yd__owner_endpoint;

/* As the list has it: the address as 32-bit words in host order, and the port. */
static yd__owner_endpoint yd__owner_format(const yd__address *address)
{
    yd__owner_endpoint endpoint;
    uint32_t words[4];
    const unsigned port = (unsigned)yd__address_port(address);
    memcpy(words, &address->v6.sin6_addr, sizeof words);
    if (address->any.sa_family == AF_INET)
        yd__format(endpoint.text, sizeof endpoint.text, "%08X:%04X", address->v4.sin_addr.s_addr,
                   port);
    else
        yd__format(endpoint.text, sizeof endpoint.text, "%08X%08X%08X%08X:%04X", words[0], words[1],
                   words[2], words[3], port);
    return endpoint;
}

/* -1 if the field is no number. */
static int64_t yd__owner_field(const char *fields, int index)
{
    int64_t number = 0;
    for (; index > 0; index--) {
        fields += strcspn(fields, " ");
        fields += strspn(fields, " ");
    }
    return yd__parse_int(fields, strcspn(fields, " "), &number) ? number : -1;
}

bool yd__socket_peer_is_own_user(int fd)
{
    enum { UID = 3, INODE = 5 }; /* the fields after the state */
    yd__address own = YD__ZERO, peer = YD__ZERO;
    socklen_t size = sizeof peer;
    char key[128], line[512];
    if (!yd__socket_own_address(fd, &own) || getpeername(fd, &peer.any, &size) != 0) return false;
    /* State 01 is "established". */
    const size_t length = yd__format(key, sizeof key, ": %s %s 01 ", yd__owner_format(&peer).text,
                                     yd__owner_format(&own).text);
    FILE *list = fopen(own.any.sa_family == AF_INET ? "/proc/net/tcp" : "/proc/net/tcp6", "re");
    const char *entry = NULL;
    if (!list) return false;
    while (!entry && fgets(line, sizeof line, list)) entry = strstr(line, key);
    (void)fclose(list);
    /* A socket that no process holds has no inode, and is listed as root's. */
    return entry && yd__owner_field(entry + length, UID) == geteuid() &&
           yd__owner_field(entry + length, INODE) > 0;
}
