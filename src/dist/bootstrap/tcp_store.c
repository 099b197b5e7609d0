#include "dist/bootstrap/tcp_store.h"

#include "base/memory.h"

#include <string.h>

/* A request is one of these bytes and then its fields. A string is a 64-bit length and its bytes.
 */
enum { YD__STORE_VALIDATE = 0, YD__STORE_SET = 1, YD__STORE_GET = 3, YD__STORE_CHECK = 5 };

static void yd__store_put_string(yd__buffer *request, const void *bytes, uint64_t size)
{
    yd__buffer_append(request, &size, sizeof size);
    yd__buffer_append(request, bytes, size);
}

static void yd__store_put_opcode(yd__buffer *request, uint8_t opcode)
{
    yd__buffer_append(request, &opcode, sizeof opcode);
}

static void yd__store_put_validate(yd__buffer *request)
{
    const uint32_t magic = 0x3C85F7CE;
    yd__store_put_opcode(request, YD__STORE_VALIDATE);
    yd__buffer_append(request, &magic, sizeof magic);
}

/* Sends the request, and frees it. */
static bool yd__store_send(int fd, yd__buffer *request, yd__deadline *deadline)
{
    const bool sent = fd >= 0 && !request->failed &&
                      yd__socket_send_all(fd, request->data, request->size, deadline);
    yd__buffer_free(request);
    return sent;
}

/* Ends the request with a CHECK of the key, which never blocks, and sends it. */
static yd__store_reply yd__store_check(int fd, yd__buffer *request, const char *key,
                                       yd__deadline *deadline)
{
    const uint64_t keys = 1;
    uint8_t is_absent = 0;
    yd__store_put_opcode(request, YD__STORE_CHECK);
    yd__buffer_append(request, &keys, sizeof keys);
    yd__store_put_string(request, key, strlen(key));
    if (!yd__store_send(fd, request, deadline) ||
        !yd__socket_receive_all(fd, &is_absent, sizeof is_absent, deadline) || is_absent > 1)
        return YD__STORE_FAILED;
    return is_absent ? YD__STORE_NOT_FOUND : YD__STORE_FOUND;
}

yd__store_reply yd__store_get(const yd__address *store, const char *key, void *value, size_t size,
                              yd__deadline *deadline)
{
    yd__buffer request = YD__ZERO;
    uint64_t length = 0;
    int fd = yd__socket_connect(store, deadline);
    yd__store_put_validate(&request);
    yd__store_reply reply = yd__store_check(fd, &request, key, deadline);
    if (reply == YD__STORE_FOUND) {
        yd__store_put_opcode(&request, YD__STORE_GET);
        yd__store_put_string(&request, key, strlen(key));
        if (!yd__store_send(fd, &request, deadline) ||
            !yd__socket_receive_all(fd, &length, sizeof length, deadline) || length != size ||
            !yd__socket_receive_all(fd, value, size, deadline))
            reply = YD__STORE_FAILED;
    }
    yd__socket_close(&fd);
    return reply;
}

bool yd__store_set(const yd__address *store, const char *key, const void *value, size_t size,
                   yd__deadline *deadline)
{
    yd__buffer request = YD__ZERO;
    int fd = yd__socket_connect(store, deadline);
    yd__store_put_validate(&request);
    yd__store_put_opcode(&request, YD__STORE_SET);
    yd__store_put_string(&request, key, strlen(key));
    yd__store_put_string(&request, value, size);
    const bool is_set = yd__store_check(fd, &request, key, deadline) == YD__STORE_FOUND;
    yd__socket_close(&fd);
    return is_set;
}
