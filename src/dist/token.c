#include "dist/token.h"

#include "base/file.h"
#include "base/system.h"
#include "base/text.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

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

uint64_t yd__token_mac(const yd__token *token, uint64_t nonce, const void *message, size_t size)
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
        token.key[i] = yd__token_mac(&none, (uint64_t)i, text, length);
    return token;
}

static yd_status yd__token_random(void *bytes, size_t size, yd_error *err)
{
    if (getentropy(bytes, size) == 0) return YD_OK;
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

enum { YD__SECRET_FILE_LIMIT = 4096 };

/* A relative $XDG_CONFIG_HOME is to be ignored, says its specification. */
static yd_status yd__secret_file_folder(yd__arena *arena, const char **folder, yd_error *err)
{
    const char *config = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");
    if (config && config[0] == '/')
        *folder = yd__arena_format(arena, "%s/yolodist", config);
    else if (home && home[0])
        *folder = yd__arena_format(arena, "%s/.config/yolodist", home);
    else
        return YD__FAIL(err, YD_ERR_IO, "the variable HOME is not set");
    return YD_OK;
}

/* The file gets its name only when it is whole. link, unlike rename, keeps a file that another
 * process made meanwhile, also over NFS. */
static yd_status yd__secret_file_make(const char *path, yd__arena *arena, yd_error *err)
{
    yd__token_text secret, suffix;
    YD__TRY(yd__token_generate(&secret, err));
    YD__TRY(yd__token_generate(&suffix, err));
    const char *temporary = yd__arena_format(arena, "%s.%s", path, suffix.text);
    if (!temporary) return YD__FAIL_MEMORY(err);
    const int file = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0) return YD__FAIL_ERRNO(err, errno, "cannot make %s", path);
    const bool is_made = dprintf(file, "%s\n", secret.text) > 0 && yd__system_sync(file) &&
                         (link(temporary, path) == 0 || errno == EEXIST);
    const int reason = errno;
    close(file);
    unlink(temporary);
    return is_made ? YD_OK : YD__FAIL_ERRNO(err, reason, "cannot make %s", path);
}

static yd_status yd__secret_file_take(int file, const char *path, yd__token *token, yd_error *err)
{
    struct stat facts;
    char text[YD__SECRET_FILE_LIMIT + 1] = "";
    if (fstat(file, &facts) != 0 || read(file, text, YD__SECRET_FILE_LIMIT) < 0)
        return YD__FAIL_ERRNO(err, errno, "cannot read %s", path);
    if (facts.st_uid != geteuid() || (facts.st_mode & (S_IRWXG | S_IRWXO)) != 0)
        return YD__FAIL(err, YD_ERR_INPUT,
                        "%s is open to other users; it must be yours, with mode 600", path);
    *token = yd__token_of(text);
    return token->is_set ? YD_OK : YD__FAIL(err, YD_ERR_INPUT, "%s is empty; remove it", path);
}

static yd_status yd__secret_file_load(yd__arena *arena, yd__token *token, yd_error *err)
{
    const char *folder = NULL;
    YD__TRY(yd__secret_file_folder(arena, &folder, err));
    const char *path = yd__path_join(arena, folder, "token");
    if (!path) return YD__FAIL_MEMORY(err);
    if (!yd__is_file(path)) {
        YD__TRY(yd__make_folders(folder, err));
        YD__TRY(yd__secret_file_make(path, arena, err));
    }
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return YD__FAIL_ERRNO(err, errno, "cannot open %s", path);
    const yd_status status = yd__secret_file_take(file, path, token, err);
    close(file);
    return status;
}

yd_status yd__secret_file_read(yd__token *token, yd_error *err)
{
    yd__arena arena = YD__ZERO;
    const yd_status status = yd__secret_file_load(&arena, token, err);
    yd__arena_free(&arena);
    return status;
}
