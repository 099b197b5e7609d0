#include "dist/bootstrap/handshake.h"

#include "dist/bootstrap/socket_owner.h"

uint64_t yd__auth_request_mac(const yd__auth_request *request, const yd__token *token)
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

static bool yd__handshake_may_trust(const yd__launch *launch, int fd)
{
    return launch->token.is_set || yd__socket_peer_is_own_user(fd);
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
