/* The job's shared secret, and MACs under it. */
#ifndef YD__DIST_TOKEN_H
#define YD__DIST_TOKEN_H

#include "base/error.h"

#define YD__TOKEN_VARIABLE "YOLODIST_TOKEN"
#define YD__TOKEN_ADVICE "set " YD__TOKEN_VARIABLE " to the same long random text on every machine"

/* All zero without a secret; a MAC then only shows that a message is whole. */
typedef struct yd__token {
    uint64_t key[2];
    bool is_set;
} yd__token;

/* Accepts NULL. Blanks and newlines at the end are no part of the secret. */
YD__SHARED yd__token yd__token_of(const char *text);

typedef struct yd__token_text {
    char text[33];
} yd__token_text;

/* A new secret: 128 random bits in hexadecimal. */
YD__SHARED yd_status yd__token_generate(yd__token_text *secret, yd_error *err);

/* SipHash-2-4 of the nonce's 8 bytes, low first, and then the message. */
YD__SHARED uint64_t yd__token_mac(const yd__token *token, uint64_t nonce, const void *message,
                                  size_t size);

/* A number that no other process can foresee. Never 0. */
YD__SHARED yd_status yd__token_nonce(uint64_t *nonce, yd_error *err);

/* Reads the user's default secret from yolodist/token under $XDG_CONFIG_HOME or $HOME/.config.
 * Makes the file if there is none; processes that do so at once all get the same secret. Returns
 * YD_ERR_IO if it can be neither read nor made, and YD_ERR_INPUT if it is empty or not private. */
YD__SHARED yd_status yd__secret_file_read(yd__token *token, yd_error *err);

#endif
