/* The job's shared secret, and proofs of knowing it that do not give it away. */
#ifndef YD__DIST_TOKEN_H
#define YD__DIST_TOKEN_H

#include "base/common.h"

#define YD__TOKEN_VARIABLE "YOLODIST_TOKEN"

/* All zero when the job has no token; proofs then only show that a message is whole. */
typedef struct yd__token {
    uint64_t key[2];
    bool is_set;
} yd__token;

YD__SHARED yd__token yd__token_of(const char *text); /* accepts NULL */

/* SipHash-2-4 of the challenge's 8 bytes, low first, and then the message. */
YD__SHARED uint64_t yd__token_prove(const yd__token *token, uint64_t challenge, const void *message,
                                    size_t size);

/* A number that no other process can foresee. Never 0. */
YD__SHARED uint64_t yd__token_challenge(void);

#endif
