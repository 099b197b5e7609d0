#include "dist/handshake.h"

#include "dist/socket_owner.h"

uint64_t yd__knock_mac(const yd__knock *knock, const yd__token *token)
{
    return yd__token_prove(token, 0, knock, offsetof(yd__knock, mac));
}

uint64_t yd__greeting_mac(const yd__greeting *greeting, const yd__token *token,
                          const yd__knock *knock)
{
    /* The nonce is made odd, so that this is never a knock's MAC. */
    return yd__token_prove(token, knock->nonce | 1, greeting, offsetof(yd__greeting, mac));
}

uint64_t yd__hello_mac(const yd__hello *hello, const yd__token *token, uint64_t nonce)
{
    return yd__token_prove(token, nonce, hello, offsetof(yd__hello, mac));
}

/* Where ranks search for the port, a knock holds for one port alone. Else a stranger on the port
 * that is tried first could relay the handshake to rank 0, and keep the connection. */
static uint64_t yd__handshake_ticket(const yd__launch *launch, int port)
{
    return launch->port_rule == YD__PORT_FIXED ? launch->ticket : launch->ticket ^ (uint64_t)port;
}

static bool yd__handshake_may_trust(const yd__launch *launch, int fd)
{
    return launch->token.is_set || yd__socket_peer_is_own_user(fd);
}

yd__knock yd__handshake_knock(const yd__launch *launch, int port, uint64_t nonce)
{
    yd__knock knock = {YD__WIRE_MAGIC, yd__handshake_ticket(launch, port), nonce, 0};
    knock.mac = yd__knock_mac(&knock, &launch->token);
    return knock;
}

yd__knock_verdict yd__handshake_check(const yd__launch *launch, int fd, const yd__knock *knock,
                                      const yd__greeting *greeting)
{
    if (greeting->magic != YD__WIRE_MAGIC) return YD__KNOCK_OTHER_JOB;
    if (greeting->verdict == YD__KNOCK_OTHER_SECRET) return YD__KNOCK_OTHER_SECRET;
    const bool is_true = greeting->verdict == YD__KNOCK_ACCEPTED &&
                         greeting->mac == yd__greeting_mac(greeting, &launch->token, knock) &&
                         yd__handshake_may_trust(launch, fd);
    return is_true ? YD__KNOCK_ACCEPTED : YD__KNOCK_OTHER_JOB;
}

yd__greeting yd__handshake_greet(const yd__launch *launch, int fd, const yd__knock *knock,
                                 uint64_t nonce)
{
    yd__greeting greeting = {YD__WIRE_MAGIC, YD__KNOCK_ACCEPTED, 0, 0};
    if (knock->ticket != yd__handshake_ticket(launch, launch->port)) {
        greeting.verdict = YD__KNOCK_OTHER_JOB;
    } else if (knock->mac != yd__knock_mac(knock, &launch->token) ||
               !yd__handshake_may_trust(launch, fd)) {
        greeting.verdict = YD__KNOCK_OTHER_SECRET;
    } else {
        greeting.nonce = nonce;
        greeting.mac = yd__greeting_mac(&greeting, &launch->token, knock);
    }
    return greeting;
}
