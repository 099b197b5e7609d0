#include "dist/bootstrap/handshake.h"

#include "base/text.h"
#include "dist/socket.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static uint64_t yd__auth_request_mac(const yd__auth_request *request, const yd__token *token)
{
    return yd__token_mac(token, 0, request, offsetof(yd__auth_request, mac));
}

uint64_t yd__auth_reply_mac(const yd__auth_reply *reply, const yd__token *token,
                            const yd__auth_request *request)
{
    /* The nonce is made odd, so that this is never a request's MAC. */
    return yd__token_mac(token, request->nonce | 1, reply, offsetof(yd__auth_reply, mac));
}

uint64_t yd__hello_mac(const yd__hello *hello, const yd__token *token, uint64_t nonce)
{
    return yd__token_mac(token, nonce, hello, offsetof(yd__hello, mac));
}

/* When ranks search for the port, a request is valid for one port only. Otherwise another process
 * on an earlier port could relay the handshake to rank 0 and keep the connection. */
static uint64_t yd__handshake_job_id(const yd__launch *launch, int port)
{
    return launch->port_rule == YD__PORT_FIXED ? launch->job_id : launch->job_id ^ (uint64_t)port;
}

typedef struct yd__owner_endpoint {
    char text[48];
} yd__owner_endpoint;

/* As /proc/net/tcp has it: the address as 32-bit words in host order, and the port. */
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

/* Whether a process of this user, on this machine, holds the other end open. TCP has no
 * SO_PEERCRED, but the kernel lists each socket with its owner in /proc/net/tcp. */
static bool yd__handshake_peer_is_own_user(int fd)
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

static bool yd__handshake_may_trust(const yd__launch *launch, int fd)
{
    return launch->token.is_set || yd__handshake_peer_is_own_user(fd);
}

yd__auth_request yd__handshake_request(const yd__launch *launch, int port, uint64_t nonce)
{
    yd__auth_request request = {YD__WIRE_MAGIC, yd__handshake_job_id(launch, port), nonce, 0};
    request.mac = yd__auth_request_mac(&request, &launch->token);
    return request;
}

yd__auth_result yd__handshake_check(const yd__launch *launch, int fd,
                                    const yd__auth_request *request, const yd__auth_reply *reply)
{
    if (reply->magic != YD__WIRE_MAGIC) return YD__AUTH_OTHER_JOB;
    if (reply->result == YD__AUTH_OTHER_SECRET) return YD__AUTH_OTHER_SECRET;
    const bool is_valid = reply->result == YD__AUTH_ACCEPTED &&
                          reply->mac == yd__auth_reply_mac(reply, &launch->token, request) &&
                          yd__handshake_may_trust(launch, fd);
    return is_valid ? YD__AUTH_ACCEPTED : YD__AUTH_OTHER_JOB;
}

yd__auth_reply yd__handshake_reply(const yd__launch *launch, int fd,
                                   const yd__auth_request *request, uint64_t nonce)
{
    yd__auth_reply reply = {YD__WIRE_MAGIC, YD__AUTH_ACCEPTED, 0, 0};
    if (request->job_id != yd__handshake_job_id(launch, launch->port)) {
        reply.result = YD__AUTH_OTHER_JOB;
    } else if (request->mac != yd__auth_request_mac(request, &launch->token) ||
               !yd__handshake_may_trust(launch, fd)) {
        reply.result = YD__AUTH_OTHER_SECRET;
    } else {
        reply.nonce = nonce;
        reply.mac = yd__auth_reply_mac(&reply, &launch->token, request);
    }
    return reply;
}
