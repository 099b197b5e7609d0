/* A client of torchrun's TCPStore. The protocol is private to PyTorch and may change, so users of
 * these functions need a fallback. */
#ifndef YD__DIST_BOOTSTRAP_TCP_STORE_H
#define YD__DIST_BOOTSTRAP_TCP_STORE_H

#include "dist/socket.h"

typedef enum yd__store_reply {
    YD__STORE_FOUND,
    YD__STORE_NOT_FOUND,
    YD__STORE_FAILED /* unreachable, or not understood */
} yd__store_reply;

/* The value has exactly `size` bytes. */
YD__SHARED yd__store_reply yd__store_get(const yd__address *store, const char *key, void *value,
                                         size_t size, yd__deadline *deadline);
/* True once the store has the key. */
YD__SHARED bool yd__store_set(const yd__address *store, const char *key, const void *value,
                              size_t size, yd__deadline *deadline);

#endif
