#include "dist/token.h"

#include "base/text.h"

#include <string.h>
#include <sys/random.h>

static uint64_t yd__sip_rotate(uint64_t word, int bits)
{
    return word << bits | word >> (64 - bits);
}

static void yd__sip_rounds(uint64_t v[4], int rounds)
{
    static const int shifts[2][2] = {{13, 16}, {17, 21}};
    for (int half = 0; half < 2 * rounds; half++) {
        /* The second half of a round is the first with v[0] and v[2] exchanged. */
        uint64_t *a = &v[half % 2 * 2], *c = &v[2 - half % 2 * 2];
        *a += v[1];
        *c += v[3];
        v[1] = yd__sip_rotate(v[1], shifts[half % 2][0]) ^ *a;
        v[3] = yd__sip_rotate(v[3], shifts[half % 2][1]) ^ *c;
        *a = yd__sip_rotate(*a, 32);
    }
}

static void yd__sip_absorb(uint64_t v[4], uint64_t word)
{
    v[3] ^= word;
    yd__sip_rounds(v, 2);
    v[0] ^= word;
}

uint64_t yd__token_prove(const yd__token *token, uint64_t nonce, const void *message, size_t size)
{
    uint64_t v[4] = {
        token->key[0] ^ UINT64_C(0x736f6d6570736575), token->key[1] ^ UINT64_C(0x646f72616e646f6d),
        token->key[0] ^ UINT64_C(0x6c7967656e657261), token->key[1] ^ UINT64_C(0x7465646279746573)};
    uint64_t word = 0;
    yd__sip_absorb(v, nonce);
    for (size_t i = 0; i < size; i++) {
        word |= (uint64_t)((const uint8_t *)message)[i] << 8 * (i % 8);
        if (i % 8 < 7) continue;
        yd__sip_absorb(v, word);
        word = 0;
    }
    yd__sip_absorb(v, word | (uint64_t)(size + sizeof nonce) << 56);
    v[2] ^= 0xff;
    yd__sip_rounds(v, 4);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

yd__token yd__token_of(const char *text)
{
    const yd__token none = YD__ZERO;
    yd__token token = none;
    size_t length = text ? strlen(text) : 0;
    while (length > 0 && strchr(" \t\r\n", text[length - 1])) length--;
    token.is_set = length > 0;
    for (int i = 0; token.is_set && i < 2; i++)
        token.key[i] = yd__token_prove(&none, (uint64_t)i, text, length);
    return token;
}

static yd_status yd__token_random(void *bytes, size_t size, yd_error *err)
{
    if (getrandom(bytes, size, 0) == (ssize_t)size) return YD_OK;
    return YD__FAIL_ERRNO(err, errno, "cannot get random numbers from the system");
}

yd_status yd__token_generate(yd__token_text *secret, yd_error *err)
{
    unsigned long long words[2];
    YD__TRY(yd__token_random(words, sizeof words, err));
    yd__format(secret->text, sizeof secret->text, "%016llx%016llx", words[0], words[1]);
    return YD_OK;
}

yd_status yd__token_nonce(uint64_t *nonce, yd_error *err)
{
    YD__TRY(yd__token_random(nonce, sizeof *nonce, err));
    *nonce |= 1;
    return YD_OK;
}
