/* A listening socket that lets in only those who introduce themselves as ranks. Anybody else is
 * dropped, and cannot hold up the rest by staying silent. */
#ifndef YD__DIST_DOOR_H
#define YD__DIST_DOOR_H

#include "dist/launch.h"
#include "dist/socket.h"

/* "YOLODIST" in little-endian order. All messages are in host order, which this checks too. */
#define YD__WIRE_MAGIC UINT64_C(0x545349444f4c4f59)

enum { YD__HOST_SIZE = 72 };

/* What rank 0 says first to anybody who calls before the job has begun. Later versions keep this
 * layout and the hello's, to be told apart. */
typedef struct yd__greeting {
    uint64_t magic, ticket, challenge;
    uint64_t has_token;
} yd__greeting;

/* A caller's first bytes. */
typedef struct yd__hello {
    uint64_t magic;
    uint64_t job; /* 0 when asking rank 0 to join, else the number that it gave the job */
    int32_t rank, world_size;
    int32_t port; /* where the sender listens for its neighbours */
    char version[20];
    char host[YD__HOST_SIZE];
    uint64_t challenge; /* for rank 0's answer */
    uint64_t proof;     /* see yd__hello_proof */
} yd__hello;

/* Of all before the proof, with the greeting's challenge or, between neighbours, the job's number.
 */
YD__SHARED uint64_t yd__hello_proof(const yd__hello *hello, const yd__token *token,
                                    uint64_t challenge);

typedef struct yd__visitor {
    int fd;
    yd__address address;
    yd__hello hello; /* its texts are printable and terminated */
} yd__visitor;

typedef struct yd__door yd__door;

/* Takes over the listener, even on failure. */
YD__SHARED yd__status yd__door_open(int listener, const yd__launch *launch, yd__door **door,
                                    yd__error *err);
YD__SHARED void yd__door_close(yd__door *door); /* accepts NULL */

/* Waits up to YD__PATIENCE_STEP_MS for a hello that names `job` and has its proof. The visitor's
 * socket is then the caller's; it is -1 if nobody came. */
YD__SHARED yd__status yd__door_admit(yd__door *door, uint64_t job, yd__visitor *visitor,
                                     yd__error *err);

#endif
