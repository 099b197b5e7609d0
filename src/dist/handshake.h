/* How a caller and rank 0 prove to each other that they are of one job. The caller knocks, with a
 * MAC under the job's secret. Rank 0 answers a right knock with a greeting, which holds its own MAC
 * and a nonce. The caller's hello covers that nonce, so it cannot be replayed.
 *
 * Ranks without a secret take only sockets of their own user on their own machine. */
#ifndef YD__DIST_HANDSHAKE_H
#define YD__DIST_HANDSHAKE_H

#include "dist/launch.h"

/* "YOLODIST" in little-endian order. All messages are in host order, which this checks too. Later
 * versions keep these layouts, to be told apart. */
#define YD__WIRE_MAGIC UINT64_C(0x545349444f4c4f59)

enum { YD__HOST_SIZE = 72 };

typedef enum yd__knock_verdict {
    YD__KNOCK_ACCEPTED,
    YD__KNOCK_OTHER_JOB,
    YD__KNOCK_OTHER_SECRET
} yd__knock_verdict;

typedef struct yd__knock {
    uint64_t magic, ticket, nonce, mac;
} yd__knock;

/* A refusal is all zero but for the magic and the verdict. */
typedef struct yd__greeting {
    uint64_t magic, verdict, nonce, mac;
} yd__greeting;

/* Also a neighbour's first bytes, once rank 0 has given the job its random number. */
typedef struct yd__hello {
    uint64_t magic;
    uint64_t job; /* 0 when asking rank 0 to join */
    int32_t rank, world_size;
    int32_t port; /* where the sender listens for its neighbours */
    char version[20];
    char host[YD__HOST_SIZE];
    uint64_t mac;
} yd__hello;

/* Each MAC covers the fields before it. A hello's nonce is the greeting's or, between neighbours,
 * the job's number. */
YD__SHARED uint64_t yd__knock_mac(const yd__knock *knock, const yd__token *token);
YD__SHARED uint64_t yd__greeting_mac(const yd__greeting *greeting, const yd__token *token,
                                     const yd__knock *knock);
YD__SHARED uint64_t yd__hello_mac(const yd__hello *hello, const yd__token *token, uint64_t nonce);

/* The caller's side. `port` is the one that it has dialled. */
YD__SHARED yd__knock yd__handshake_knock(const yd__launch *launch, int port, uint64_t nonce);
/* What is no true greeting counts as another job's. */
YD__SHARED yd__knock_verdict yd__handshake_check(const yd__launch *launch, int fd,
                                                 const yd__knock *knock,
                                                 const yd__greeting *greeting);

/* Rank 0's side; launch->port is where it listens. */
YD__SHARED yd__greeting yd__handshake_greet(const yd__launch *launch, int fd,
                                            const yd__knock *knock, uint64_t nonce);

#endif
