/* A client of torchrun's key-value store. Its protocol is PyTorch's own and may change, so a caller
 * needs a way on when these fail. */
#ifndef YD__DIST_STORE_H
#define YD__DIST_STORE_H

#include "dist/socket.h"

typedef enum yd__store_reply {
    YD__STORE_HAS_IT,
    YD__STORE_LACKS_IT,
    YD__STORE_IS_MUTE /* unreachable, or not understood */
} yd__store_reply;

/* The value has exactly `size` bytes. */
YD__SHARED yd__store_reply yd__store_get(const yd__address *store, const char *key, void *value,
                                         size_t size, yd__patience *patience);
/* True once the store has the key. */
YD__SHARED bool yd__store_set(const yd__address *store, const char *key, const void *value,
                              size_t size, yd__patience *patience);

#endif
