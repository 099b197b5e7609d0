/* yolodist: YOLOv5 training on many ranks, in C, with no Python. MIT licence; see LICENSE.
 *
 * This file is packed from src/ by `./build.sh pack`. Edit those files, not this one.
 *
 * A whole trainer is this main.c:
 *
 *     #define YOLODIST_IMPLEMENTATION
 *     #include "yolodist.h"
 *     int main(int argc, char **argv) { return yd_main(argc, argv); }
 *
 *     cc -O2 -I/usr/include/stb main.c -lm -pthread -o yolodist
 *     ./yolodist train --data data.yaml --weights yolov5s.pt --nproc-per-node 2
 *
 * Define YOLODIST_IMPLEMENTATION in one file, and include this header before any other there. It
 * needs Linux, gcc or clang, C11 or C++17, and stb_image.h on the include path. Do not use
 * -ffast-math. No -march flag is needed: the kernels are chosen at run time.
 *
 * Optional: -DYOLODIST_LIBJPEG with -ljpeg decodes JPEG with libjpeg-turbo.
 */

/* Made by ./build.sh pack from the files under src/. Edit those, not this one. */

#if defined(YOLODIST_IMPLEMENTATION) && !defined(_DEFAULT_SOURCE)
#define _DEFAULT_SOURCE 1
#endif

#ifndef YOLODIST_H
#define YOLODIST_H

#define YOLODIST_VERSION "0.1.0"

#ifndef YD_API
#define YD_API extern
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Runs the yolodist command line (train, val, bench) and returns its exit code. It prints, handles
 * SIGINT and SIGTERM, and for --nproc-per-node runs this executable again with the same arguments,
 * so call it first thing in main. */
YD_API int yd_main(int argc, char **argv);

#ifdef __cplusplus
}
#endif

#endif

#if defined(YOLODIST_IMPLEMENTATION) && !defined(YOLODIST_IMPLEMENTED)
#define YOLODIST_IMPLEMENTED

#include <fcntl.h>
#ifndef O_CLOEXEC
#error "yolodist needs POSIX 2008: include yolodist.h first, or compile with -D_DEFAULT_SOURCE"
#endif

#define YD__SHARED static

/* ======== src/base/error.c ======== */


/* ======== src/base/error.h ======== */

/* A failure is a status, returned, and a message, left in the caller's yd__error. */
#ifndef YD__BASE_ERROR_H
#define YD__BASE_ERROR_H


/* ======== src/base/common.h ======== */

/* What every private file needs: linkage, and the spellings that differ between C and C++. */
#ifndef YD__BASE_COMMON_H
#define YD__BASE_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "yolodist needs IEEE arithmetic: compile it without -ffast-math"
#endif

/* Marks the declaration of a function that files share. The packed header makes it static. */
#ifndef YD__SHARED
#define YD__SHARED extern
#endif

/* Marks arithmetic that is written once, in a header, for the host and for a device. */
#ifdef __CUDACC__
#define YD__PORTABLE static inline __host__ __device__
#else
#define YD__PORTABLE static inline
#endif

/* clang-format off */
#ifdef __cplusplus
#define YD__ZERO {}
#else
#define YD__ZERO {0}
#endif
/* clang-format on */

#define YD__PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define YD__COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define YD__MIN(a, b) ((a) < (b) ? (a) : (b))
#define YD__MAX(a, b) ((a) > (b) ? (a) : (b))
#define YD__CEIL_DIV(value, unit) (((value) + (unit)-1) / (unit))
#define YD__ROUND_UP(value, unit) (YD__CEIL_DIV(value, unit) * (unit))
#define YD__PI 3.14159265358979323846

#endif

/* ======== src/base/error.h, continued ======== */

typedef enum yd__status {
    YD__OK = 0,
    YD__ERR_ARG,    /* a flag or setting */
    YD__ERR_INPUT,  /* the contents of a file */
    YD__ERR_IO,     /* the system refused a file, process or socket operation */
    YD__ERR_MEMORY, /* host or device memory ran out */
    YD__ERR_PEER,   /* another rank failed, vanished or fell out of step */
    YD__ERR_DEVICE,
    YD__ERR_NUMERIC, /* training diverged */
    YD__ERR_RESUME,
    YD__ERR_INTERRUPTED
} yd__status;

typedef struct yd__error {
    char text[2048];
} yd__error;

YD__SHARED void yd__error_set(yd__error *err, const char *format, ...) YD__PRINTF(2);
/* Appends ": " and the system's text for `code`. */
YD__SHARED void yd__error_set_errno(yd__error *err, int code, const char *format, ...)
    YD__PRINTF(3);
/* Puts context and ": " before the message that is already there. */
YD__SHARED void yd__error_prefix(yd__error *err, const char *format, ...) YD__PRINTF(2);

/* Macros, so that compilers and analysers see which status comes back. */
#define YD__FAIL(err, status, ...) (yd__error_set(err, __VA_ARGS__), (status))
#define YD__FAIL_ERRNO(err, code, ...) (yd__error_set_errno(err, code, __VA_ARGS__), YD__ERR_IO)
#define YD__FAIL_MEMORY(err) YD__FAIL(err, YD__ERR_MEMORY, "out of memory")

/* Returns a failure at once. Only for functions that hold nothing to release. */
#define YD__TRY(call)                                                                              \
    do {                                                                                           \
        yd__status yd__tried = (call);                                                             \
        if (yd__tried != YD__OK) return yd__tried;                                                 \
    } while (0)

#endif

/* ======== src/base/text.h ======== */

/* Numbers to and from text, the same under every locale. Use these, never printf or strtod. */
#ifndef YD__BASE_TEXT_H
#define YD__BASE_TEXT_H


/* ======== src/base/memory.h ======== */

/* Host memory. All of it comes from here, so that one place can hook or fail it. */
#ifndef YD__BASE_MEMORY_H
#define YD__BASE_MEMORY_H

/* These return NULL when count * size overflows or memory ran out, and never for a count of 0. */
YD__SHARED void *yd__alloc(size_t count, size_t size); /* not cleared */
YD__SHARED void *yd__alloc_zero(size_t count, size_t size);
YD__SHARED void *yd__realloc(void *block, size_t count, size_t size); /* failure keeps `block` */
YD__SHARED void yd__free(void *block);
#define YD__NEW(type, count) ((type *)yd__alloc_zero((size_t)(count), sizeof(type)))

/* Returns `items`, moved if need be, with room for `needed` of them. Failure returns NULL and
 * keeps both `items` and *capacity. */
YD__SHARED void *yd__grow(void *items, size_t *capacity, size_t needed, size_t size);

/* Aligned to a cache line and not cleared. */
YD__SHARED void *yd__alloc_aligned(size_t bytes);
YD__SHARED void yd__free_aligned(void *block);

/* Many small blocks that die together. Starts as YD__ZERO. A failed allocation returns NULL and
 * sets `failed` for good, so a builder may check once, at its end. */
typedef struct yd__arena {
    struct yd__arena_block *blocks;
    bool failed;
} yd__arena;

YD__SHARED void *yd__arena_alloc(yd__arena *arena, size_t count, size_t size); /* cleared */
YD__SHARED char *yd__arena_text(yd__arena *arena, const char *text, size_t length);
YD__SHARED void yd__arena_free(yd__arena *arena); /* leaves it empty and usable */
#define YD__ARENA_NEW(arena, type, count)                                                          \
    ((type *)yd__arena_alloc(arena, (size_t)(count), sizeof(type)))

/* Growing bytes. Starts as YD__ZERO. A zero byte always follows `size` bytes of `data`, which is
 * NULL until the first append. After a failure appends do nothing and `failed` stays set. */
typedef struct yd__buffer {
    char *data;
    size_t size, capacity;
    bool failed;
} yd__buffer;

/* Adds `size` bytes for the caller to fill; NULL on failure. */
YD__SHARED char *yd__buffer_extend(yd__buffer *buffer, size_t size);
YD__SHARED void yd__buffer_append(yd__buffer *buffer, const void *bytes, size_t size);
YD__SHARED void yd__buffer_free(yd__buffer *buffer); /* leaves it empty and usable */

#endif

/* ======== src/base/text.h, continued ======== */

#include <stdarg.h>

/* As snprintf: returns the length that the whole text has. */
YD__SHARED size_t yd__format(char *out, size_t size, const char *format, ...) YD__PRINTF(3);
YD__SHARED size_t yd__vformat(char *out, size_t size, const char *format, va_list args)
    __attribute__((format(printf, 3, 0)));
YD__SHARED void yd__buffer_format(yd__buffer *buffer, const char *format, ...) YD__PRINTF(2);
YD__SHARED char *yd__arena_format(yd__arena *arena, const char *format, ...) YD__PRINTF(2);

/* The shortest text that reads back as the finite `value`, always with a dot, since YAML 1.1 takes
 * 1e-05 for a string: 3.0, 0.937, 1.0e-05. */
enum { YD__REAL_TEXT_SIZE = 32 };
YD__SHARED void yd__format_real(char out[YD__REAL_TEXT_SIZE], double value);

/* True only when all `length` bytes are one finite decimal number: no blanks, hex, nan or inf. */
YD__SHARED bool yd__parse_real(const char *text, size_t length, double *value);
YD__SHARED bool yd__parse_int(const char *text, size_t length, int64_t *value);

YD__SHARED bool yd__starts_with(const char *text, const char *prefix);
YD__SHARED bool yd__ends_with(const char *text, const char *suffix);
YD__SHARED bool yd__equal_ignoring_case(const char *a, const char *b); /* ASCII only */

#endif

/* ======== src/base/error.c, continued ======== */

#include <stdarg.h>
#include <string.h>

void yd__error_set(yd__error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    yd__vformat(err->text, sizeof err->text, format, args);
    va_end(args);
}

static void yd__error_join(yd__error *err, const char *format, va_list args, const char *cause)
{
    yd__error joined;
    size_t length = yd__vformat(joined.text, sizeof joined.text, format, args);
    if (length < sizeof joined.text)
        yd__format(joined.text + length, sizeof joined.text - length, ": %s", cause);
    *err = joined;
}

void yd__error_set_errno(yd__error *err, int code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    yd__error_join(err, format, args, strerror(code));
    va_end(args);
}

void yd__error_prefix(yd__error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    yd__error_join(err, format, args, err->text);
    va_end(args);
}

/* ======== src/base/file.c ======== */


/* ======== src/base/file.h ======== */

/* Whole files and paths. Errors name the path. */
#ifndef YD__BASE_FILE_H
#define YD__BASE_FILE_H

/* Appends the file to `contents`, whose data is then never NULL. Refuses a folder, a file of over
 * `limit` bytes, and a Git LFS pointer left in place of the real file. */
YD__SHARED yd__status yd__file_read(const char *path, size_t limit, yd__buffer *contents,
                                    yd__error *err);

/* Replaces the file atomically and durably: a reader or a crash finds the old one or the new one.
 * Reports a buffer that has `failed` as memory running out. */
YD__SHARED yd__status yd__file_write(const char *path, const yd__buffer *contents, yd__error *err);

YD__SHARED bool yd__is_file(const char *path);
YD__SHARED bool yd__is_folder(const char *path);
YD__SHARED yd__status yd__make_folders(const char *path, yd__error *err); /* as mkdir -p */

/* A folder's names in byte order, without those that begin with a dot. */
YD__SHARED yd__status yd__list_folder(const char *path, yd__arena *arena, const char ***names,
                                      int *count, yd__error *err);

/* The part after the last slash. */
YD__SHARED const char *yd__path_name(const char *path);
/* These return NULL when memory ran out, and when given NULL. */
YD__SHARED char *yd__path_folder(yd__arena *arena, const char *path); /* "." when it has none */
YD__SHARED char *yd__path_join(yd__arena *arena, const char *folder, const char *path);
YD__SHARED char *yd__path_absolute(yd__arena *arena, const char *path);

#endif

/* ======== src/base/file.c, continued ======== */

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static yd__status yd__file_read_open(int file, const char *path, size_t limit, yd__buffer *contents,
                                     yd__error *err)
{
    struct stat facts;
    if (fstat(file, &facts) != 0) return YD__FAIL_ERRNO(err, errno, "cannot read %s", path);
    if (S_ISDIR(facts.st_mode))
        return YD__FAIL(err, YD__ERR_INPUT, "%s is a folder, not a file", path);

    /* The size is only a hint: a pipe has none. One spare byte lets a read find the end. */
    size_t start = contents->size, filled = 0, room = 0, more = (size_t)facts.st_size + 1;
    for (ssize_t got = -1; got != 0;) {
        if (YD__MAX(filled, (size_t)facts.st_size) > limit)
            return YD__FAIL(err, YD__ERR_INPUT, "%s is larger than the limit of %zu bytes", path,
                            limit);
        if (filled == room) {
            if (!yd__buffer_extend(contents, more)) return YD__FAIL_MEMORY(err);
            room += more;
            more = room + 4096;
        }
        got = read(file, contents->data + start + filled, room - filled);
        if (got < 0 && errno != EINTR) return YD__FAIL_ERRNO(err, errno, "cannot read %s", path);
        if (got > 0) filled += (size_t)got;
    }
    contents->size = start + filled;
    contents->data[contents->size] = '\0';
    if (yd__starts_with(contents->data + start, "version https://git-lfs."))
        return YD__FAIL(err, YD__ERR_INPUT,
                        "%s is a Git LFS pointer, not the file itself; run `git lfs pull`", path);
    return YD__OK;
}

yd__status yd__file_read(const char *path, size_t limit, yd__buffer *contents, yd__error *err)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return YD__FAIL_ERRNO(err, errno, "cannot open %s", path);
    yd__status status = yd__file_read_open(file, path, limit, contents, err);
    close(file);
    return status;
}

/* These two return 0 or an errno. */
static int yd__file_write_synced(const char *path, const yd__buffer *contents)
{
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (file < 0) return errno;
    int code = 0;
    for (size_t done = 0; done < contents->size && code == 0;) {
        ssize_t wrote = write(file, contents->data + done, contents->size - done);
        if (wrote >= 0)
            done += (size_t)wrote;
        else if (errno != EINTR)
            code = errno;
    }
    /* Neither is ever retried: after a failure the data may be gone, though a retry succeeds. */
    if (code == 0 && fsync(file) != 0) code = errno;
    if (close(file) != 0 && code == 0) code = errno;
    return code;
}

static int yd__file_sync_folder(const char *path)
{
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) return errno;
    int code = fsync(folder) != 0 && errno != EINVAL ? errno : 0;
    close(folder);
    return code;
}

yd__status yd__file_write(const char *path, const yd__buffer *contents, yd__error *err)
{
    yd__arena arena = YD__ZERO;
    const char *folder = yd__path_folder(&arena, path);
    const char *draft =
        yd__path_join(&arena, folder,
                      yd__arena_format(&arena, ".%s.%ld.tmp", yd__path_name(path), (long)getpid()));
    int code = ENOMEM;
    if (draft && !contents->failed) {
        code = yd__file_write_synced(draft, contents);
        if (code == 0 && rename(draft, path) != 0) code = errno;
        if (code == 0)
            code = yd__file_sync_folder(folder);
        else
            unlink(draft);
    }
    yd__arena_free(&arena);
    if (code == 0) return YD__OK;
    yd__error_set_errno(err, code, "cannot write %s", path);
    return code == ENOMEM ? YD__ERR_MEMORY : YD__ERR_IO;
}

bool yd__is_file(const char *path)
{
    struct stat facts;
    return stat(path, &facts) == 0 && !S_ISDIR(facts.st_mode);
}

bool yd__is_folder(const char *path)
{
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

yd__status yd__make_folders(const char *path, yd__error *err)
{
    char prefix[PATH_MAX];
    size_t length = strlen(path);
    if (length >= sizeof prefix) return YD__FAIL_ERRNO(err, ENAMETOOLONG, "cannot make %s", path);
    for (size_t end = 1; end <= length; end++) {
        if (end < length && path[end] != '/') continue;
        memcpy(prefix, path, end);
        prefix[end] = '\0';
        int code = mkdir(prefix, 0777) == 0 ? 0 : errno;
        if (code != 0 && !yd__is_folder(prefix))
            return YD__FAIL_ERRNO(err, code, "cannot make the folder %s", prefix);
    }
    return YD__OK;
}

static int yd__file_compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

yd__status yd__list_folder(const char *path, yd__arena *arena, const char ***names, int *count,
                           yd__error *err)
{
    DIR *folder = opendir(path);
    if (!folder) return YD__FAIL_ERRNO(err, errno, "cannot list %s", path);
    yd__buffer found = YD__ZERO;
    const struct dirent *entry = NULL;
    for (errno = 0; (entry = readdir(folder)) != NULL; errno = 0) {
        if (entry->d_name[0] == '.') continue;
        const char *name = yd__arena_text(arena, entry->d_name, strlen(entry->d_name));
        yd__buffer_append(&found, &name, sizeof name);
    }
    int code = errno;
    closedir(folder);

    *count = (int)(found.size / sizeof(const char *));
    *names = YD__ARENA_NEW(arena, const char *, *count);
    bool complete = *names && !arena->failed && !found.failed;
    if (complete && found.data) {
        memcpy(*names, found.data, found.size);
        qsort(*names, (size_t)*count, sizeof **names, yd__file_compare_names);
    }
    yd__buffer_free(&found);
    if (code != 0) return YD__FAIL_ERRNO(err, code, "cannot list %s", path);
    return complete ? YD__OK : YD__FAIL_MEMORY(err);
}

const char *yd__path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *yd__path_folder(yd__arena *arena, const char *path)
{
    if (!path) return NULL;
    const char *slash = strrchr(path, '/');
    if (!slash) return yd__arena_text(arena, ".", 1);
    return yd__arena_text(arena, path, slash == path ? 1 : (size_t)(slash - path));
}

char *yd__path_join(yd__arena *arena, const char *folder, const char *path)
{
    if (!folder || !path) return NULL;
    if (path[0] == '/' || !folder[0] || strcmp(folder, ".") == 0)
        return yd__arena_text(arena, path, strlen(path));
    return yd__arena_format(arena, "%s%s%s", folder, yd__ends_with(folder, "/") ? "" : "/", path);
}

char *yd__path_absolute(yd__arena *arena, const char *path)
{
    if (!path) return NULL;
    char resolved[PATH_MAX];
    if (realpath(path, resolved)) return yd__arena_text(arena, resolved, strlen(resolved));
    return yd__path_join(arena, getcwd(resolved, sizeof resolved) ? resolved : ".", path);
}

/* ======== src/base/half.c ======== */


/* ======== src/base/half.h ======== */

/* IEEE half precision. Rounding is to nearest, ties to even; too large a value becomes infinite. */
#ifndef YD__BASE_HALF_H
#define YD__BASE_HALF_H

/* `halves` is two bytes per value, at any alignment. */
YD__SHARED void yd__halves_from_floats(void *halves, const float *floats, size_t count);
YD__SHARED void yd__halves_to_floats(float *floats, const void *halves, size_t count);

/* Replaces each value by the nearest that half precision holds. */
YD__SHARED void yd__round_through_half(float *values, size_t count);

#endif

/* ======== src/base/half.c, continued ======== */

#include <string.h>

/* The conversions have no branch and work on blocks of a fixed size, so that -O2 vectorises them.
 */
enum { YD__HALF_BLOCK = 64 };

static inline uint32_t yd__half_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float yd__half_bits_float(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t yd__half_choose(bool condition, uint32_t yes, uint32_t no)
{
    uint32_t mask = 0u - (uint32_t)condition;
    return (yes & mask) | (no & ~mask);
}

static inline uint16_t yd__half_from_float(float value)
{
    uint32_t bits = yd__half_float_bits(value), size = bits & 0x7FFFFFFFu;
    /* Moves the exponent's bias from 127 to 15, and rounds 13 bits away. */
    uint32_t half = (size - (112u << 23) + 0xFFFu + ((size >> 13) & 1)) >> 13;
    /* Floats from 0.5 up are 2^-24 apart, as subnormal halves are, so the addition rounds. */
    uint32_t subnormal = yd__half_float_bits(yd__half_bits_float(size) + 0.5f) & 0x7FFu;
    half = yd__half_choose(size < 113u << 23, subnormal, half);
    half = yd__half_choose(size >= 143u << 23, 0x7C00u, half);
    half = yd__half_choose(size > 255u << 23, 0x7E00u, half);
    return (uint16_t)(half | ((bits >> 16) & 0x8000u));
}

static inline float yd__half_to_float(uint32_t half)
{
    uint32_t size = half & 0x7FFFu;
    uint32_t bits = (size << 13) + yd__half_choose(size >= 0x7C00u, 224u << 23, 112u << 23);
    uint32_t subnormal = yd__half_float_bits((float)(int32_t)size * 0x1p-24f);
    bits = yd__half_choose(size < 0x400u, subnormal, bits);
    return yd__half_bits_float(bits | ((half & 0x8000u) << 16));
}

void yd__halves_from_floats(void *halves, const float *floats, size_t count)
{
    char *out = (char *)halves;
    uint16_t block[YD__HALF_BLOCK];
    size_t at = 0;
    for (; count - at >= YD__HALF_BLOCK; at += YD__HALF_BLOCK) {
        for (int i = 0; i < YD__HALF_BLOCK; i++) block[i] = yd__half_from_float(floats[at + i]);
        memcpy(out + at * sizeof *block, block, sizeof block);
    }
    for (; at < count; at++) {
        block[0] = yd__half_from_float(floats[at]);
        memcpy(out + at * sizeof *block, block, sizeof *block);
    }
}

void yd__halves_to_floats(float *floats, const void *halves, size_t count)
{
    const char *in = (const char *)halves;
    uint16_t block[YD__HALF_BLOCK];
    size_t at = 0;
    for (; count - at >= YD__HALF_BLOCK; at += YD__HALF_BLOCK) {
        memcpy(block, in + at * sizeof *block, sizeof block);
        for (int i = 0; i < YD__HALF_BLOCK; i++) floats[at + i] = yd__half_to_float(block[i]);
    }
    for (; at < count; at++) {
        memcpy(block, in + at * sizeof *block, sizeof *block);
        floats[at] = yd__half_to_float(block[0]);
    }
}

void yd__round_through_half(float *values, size_t count)
{
    uint16_t halves[YD__HALF_BLOCK];
    for (size_t at = 0; at < count; at += YD__HALF_BLOCK) {
        size_t length = YD__MIN(count - at, (size_t)YD__HALF_BLOCK);
        yd__halves_from_floats(halves, values + at, length);
        yd__halves_to_floats(values + at, halves, length);
    }
}

/* ======== src/base/log.c ======== */


/* ======== src/base/log.h ======== */

/* Messages for the user. The library never prints: it hands whole lines to a callback. */
#ifndef YD__BASE_LOG_H
#define YD__BASE_LOG_H

typedef enum yd__log_level {
    YD__LOG_INFO,
    YD__LOG_PROGRESS, /* a passing state, which the next line of any level replaces */
    YD__LOG_WARNING,
    YD__LOG_ERROR
} yd__log_level;

/* `line` has no final newline. A log that is NULL or has no `write` is silent. */
typedef struct yd__log {
    void (*write)(void *user, yd__log_level level, const char *line);
    void *user;
} yd__log;

YD__SHARED void yd__say(const yd__log *log, yd__log_level level, const char *format, ...)
    YD__PRINTF(3);
#define YD__INFO(log, ...) yd__say(log, YD__LOG_INFO, __VA_ARGS__)
#define YD__WARN(log, ...) yd__say(log, YD__LOG_WARNING, __VA_ARGS__)

#endif

/* ======== src/base/log.c, continued ======== */

void yd__say(const yd__log *log, yd__log_level level, const char *format, ...)
{
    if (!log || !log->write) return;
    char line[4096];
    va_list args;
    va_start(args, format);
    yd__vformat(line, sizeof line, format, args);
    va_end(args);
    log->write(log->user, level, line);
}

/* ======== src/base/memory.c ======== */


#include <stdlib.h>
#include <string.h>

enum { YD__CACHE_LINE = 64, YD__ARENA_ALIGN = 16, YD__ARENA_BLOCK_BYTES = 64 * 1024 };

struct yd__arena_block {
    struct yd__arena_block *next;
    size_t used, capacity; /* both count this header */
};

static bool yd__memory_bytes(size_t count, size_t size, size_t *bytes)
{
    return !__builtin_mul_overflow(count, size, bytes) && *bytes <= PTRDIFF_MAX / 2;
}

void *yd__realloc(void *block, size_t count, size_t size)
{
    size_t bytes = 0;
    return yd__memory_bytes(count, size, &bytes) ? realloc(block, YD__MAX(bytes, 1)) : NULL;
}

void *yd__alloc(size_t count, size_t size)
{
    return yd__realloc(NULL, count, size);
}

void *yd__alloc_zero(size_t count, size_t size)
{
    size_t bytes = 0;
    return yd__memory_bytes(count, size, &bytes) ? calloc(YD__MAX(bytes, 1), 1) : NULL;
}

void yd__free(void *block)
{
    free(block);
}

void *yd__grow(void *items, size_t *capacity, size_t needed, size_t size)
{
    if (items && needed <= *capacity) return items;
    size_t wanted = YD__MAX(needed, *capacity + *capacity / 2 + 8);
    void *grown = yd__realloc(items, wanted, size);
    if (grown) *capacity = wanted;
    return grown;
}

void *yd__alloc_aligned(size_t bytes)
{
    if (bytes > PTRDIFF_MAX / 2) return NULL;
    unsigned char *start = (unsigned char *)yd__alloc(bytes + YD__CACHE_LINE, 1);
    if (!start) return NULL;
    size_t shift = YD__CACHE_LINE - (uintptr_t)start % YD__CACHE_LINE;
    start[shift - 1] = (unsigned char)shift;
    return start + shift;
}

void yd__free_aligned(void *block)
{
    unsigned char *aligned = (unsigned char *)block;
    if (aligned) yd__free(aligned - aligned[-1]);
}

static struct yd__arena_block *yd__arena_block_for(yd__arena *arena, size_t bytes)
{
    struct yd__arena_block *newest = arena->blocks;
    if (newest && newest->capacity - newest->used >= bytes) return newest;

    size_t header = YD__ROUND_UP(sizeof *newest, YD__ARENA_ALIGN);
    bool alone = bytes > YD__ARENA_BLOCK_BYTES / 4;
    size_t capacity = alone ? header + bytes : (size_t)YD__ARENA_BLOCK_BYTES;
    struct yd__arena_block *block = (struct yd__arena_block *)yd__alloc_zero(capacity, 1);
    if (!block) return NULL;
    block->used = header;
    block->capacity = capacity;
    /* A large block goes second, so that the room left in the newest is not lost. */
    struct yd__arena_block **link = alone && newest ? &newest->next : &arena->blocks;
    block->next = *link;
    *link = block;
    return block;
}

void *yd__arena_alloc(yd__arena *arena, size_t count, size_t size)
{
    size_t bytes = 0;
    struct yd__arena_block *block = NULL;
    if (yd__memory_bytes(count, size, &bytes)) {
        bytes = YD__ROUND_UP(bytes, YD__ARENA_ALIGN);
        block = yd__arena_block_for(arena, bytes);
    }
    if (!block) {
        arena->failed = true;
        return NULL;
    }
    block->used += bytes;
    return (char *)block + block->used - bytes;
}

char *yd__arena_text(yd__arena *arena, const char *text, size_t length)
{
    char *copy = YD__ARENA_NEW(arena, char, length + 1);
    if (copy && length > 0) memcpy(copy, text, length);
    return copy;
}

void yd__arena_free(yd__arena *arena)
{
    while (arena->blocks) {
        struct yd__arena_block *next = arena->blocks->next;
        yd__free(arena->blocks);
        arena->blocks = next;
    }
    arena->failed = false;
}

char *yd__buffer_extend(yd__buffer *buffer, size_t size)
{
    char *data = NULL;
    if (!buffer->failed && size < PTRDIFF_MAX / 2)
        data = (char *)yd__grow(buffer->data, &buffer->capacity, buffer->size + size + 1, 1);
    if (!data) {
        buffer->failed = true;
        return NULL;
    }
    buffer->data = data;
    buffer->size += size;
    data[buffer->size] = '\0';
    return data + buffer->size - size;
}

void yd__buffer_append(yd__buffer *buffer, const void *bytes, size_t size)
{
    char *room = yd__buffer_extend(buffer, size);
    if (room && size > 0) memcpy(room, bytes, size);
}

void yd__buffer_free(yd__buffer *buffer)
{
    yd__free(buffer->data);
    memset(buffer, 0, sizeof *buffer);
}

/* ======== src/base/progress.c ======== */


/* ======== src/base/progress.h ======== */

/* A progress line for one stretch of work, such as an epoch or a scan. For one thread at a time. */
#ifndef YD__BASE_PROGRESS_H
#define YD__BASE_PROGRESS_H

typedef struct yd__progress {
    const yd__log *log;
    char label[64];
    int64_t first, done, total; /* images */
    double started, shown;      /* yd__seconds */
} yd__progress;

/* `done` is where the work starts, and counts toward no rate. Says nothing yet. */
YD__SHARED void yd__progress_start(yd__progress *progress, const yd__log *log, const char *label,
                                   int64_t done, int64_t total);
/* Sends a YD__LOG_PROGRESS line, at most ten a second. `detail` may be NULL. */
YD__SHARED void yd__progress_update(yd__progress *progress, int64_t done, const char *detail);
/* Sends the YD__LOG_INFO line that stays: the last count, the mean rate and the time taken. */
YD__SHARED void yd__progress_finish(const yd__progress *progress, const char *detail);

#endif

/* ======== src/base/thread.h ======== */

/* Threads, the clock, and a pool that shares out numbered tasks. */
#ifndef YD__BASE_THREAD_H
#define YD__BASE_THREAD_H

#include <pthread.h>

/* Seconds since some fixed moment; never jumps. */
YD__SHARED double yd__seconds(void);

/* The cores that this process may use: its affinity mask, cut to its cgroup's quota. */
YD__SHARED int yd__allowed_cores(void);

/* The thread has asynchronous signals blocked and the default floating-point environment. */
YD__SHARED yd__status yd__thread_start(pthread_t *thread, void (*run)(void *context), void *context,
                                       yd__error *err);

typedef struct yd__pool yd__pool;

/* `thread` is below the pool's size, and picks per-thread scratch. Which thread gets which task
 * varies, so no result may depend on it. */
typedef void (*yd__task)(void *context, int task, int thread);

/* `threads` counts the caller, which works too. */
YD__SHARED yd__status yd__pool_create(int threads, yd__pool **pool, yd__error *err);
YD__SHARED void yd__pool_destroy(yd__pool *pool); /* accepts NULL */
YD__SHARED int yd__pool_size(const yd__pool *pool);
/* Runs tasks 0 to count - 1 and returns when all are done. One caller at a time. */
YD__SHARED void yd__pool_run(yd__pool *pool, int count, yd__task task, void *context);

#endif

/* ======== src/base/progress.c, continued ======== */

#define YD__PROGRESS_INTERVAL 0.1 /* seconds */
enum { YD__PROGRESS_BAR_WIDTH = 10 };

void yd__progress_start(yd__progress *progress, const yd__log *log, const char *label, int64_t done,
                        int64_t total)
{
    progress->log = log;
    yd__format(progress->label, sizeof progress->label, "%s", label);
    progress->first = progress->done = done;
    progress->total = total;
    progress->started = yd__seconds();
    progress->shown = progress->started - 2 * YD__PROGRESS_INTERVAL;
}

/* 0:07 or 2:05:07. */
static void yd__progress_clock(char *out, size_t size, double seconds)
{
    int whole = (int)YD__MIN(seconds + 0.5, 1e9);
    if (whole < 3600)
        yd__format(out, size, "%d:%02d", whole / 60, whole % 60);
    else
        yd__format(out, size, "%d:%02d:%02d", whole / 3600, whole / 60 % 60, whole % 60);
}

/* The bar comes last, so that a narrow terminal cuts it and not the figures. */
static void yd__progress_say(const yd__progress *progress, yd__log_level level, const char *detail,
                             double now)
{
    double taken = now - progress->started, count = (double)(progress->done - progress->first);
    int64_t left = YD__MAX(progress->total - progress->done, 0);
    bool passing = level == YD__LOG_PROGRESS;
    char clock[32], pace[96] = "", bar[YD__PROGRESS_BAR_WIDTH + 8] = "", total[24];
    if (count > 0 && taken > 0) {
        double rate = count / taken;
        yd__progress_clock(clock, sizeof clock, passing ? (double)left / rate : taken);
        yd__format(pace, sizeof pace, "  %.*f img/s  %s%s", rate < 100, rate, clock,
                   passing ? " left" : "");
    }
    if (passing && progress->total > 0) {
        int empty = (int)YD__CEIL_DIV(left * YD__PROGRESS_BAR_WIDTH, progress->total);
        yd__format(bar, sizeof bar, "  [%.*s%.*s]", YD__PROGRESS_BAR_WIDTH - empty, "##########",
                   empty, "----------");
    }
    int digits = (int)yd__format(total, sizeof total, "%lld", (long long)progress->total);
    yd__say(progress->log, level, "%s  %*lld/%s%s%s%s%s", progress->label, digits,
            (long long)progress->done, total, detail && *detail ? "  " : "", detail ? detail : "",
            pace, bar);
}

void yd__progress_update(yd__progress *progress, int64_t done, const char *detail)
{
    double now = yd__seconds();
    progress->done = done;
    if (now - progress->shown < YD__PROGRESS_INTERVAL) return;
    progress->shown = now;
    yd__progress_say(progress, YD__LOG_PROGRESS, detail, now);
}

void yd__progress_finish(const yd__progress *progress, const char *detail)
{
    yd__progress_say(progress, YD__LOG_INFO, detail, yd__seconds());
}

/* ======== src/base/random.c ======== */


/* ======== src/base/random.h ======== */

/* Counter-based random numbers: a stream is a pure function of its seed, purpose and place. */
#ifndef YD__BASE_RANDOM_H
#define YD__BASE_RANDOM_H

/* A saved run replays these streams, so the numbers never change. */
typedef enum yd__random_purpose {
    YD__RANDOM_WEIGHTS = 1,
    YD__RANDOM_ORDER = 2,
    YD__RANDOM_SAMPLE = 3,
    YD__RANDOM_ANCHORS = 4,
    YD__RANDOM_SYNTHETIC = 5
} yd__random_purpose;

typedef struct yd__random {
    uint64_t key, counter;
} yd__random;

YD__SHARED yd__random yd__random_stream(uint64_t seed, yd__random_purpose purpose, uint64_t epoch,
                                        uint64_t position);
YD__SHARED uint64_t yd__random_bits(yd__random *random);
YD__SHARED int yd__random_below(yd__random *random, int bound);                    /* [0, bound) */
YD__SHARED double yd__random_uniform(yd__random *random, double low, double high); /* [low, high) */
YD__SHARED double yd__random_normal(yd__random *random);

/* Folds bytes into a running hash, for fingerprints. Start with 0. Not cryptographic. */
YD__SHARED uint64_t yd__hash(uint64_t hash, const void *bytes, size_t size);

#endif

/* ======== src/base/random.c, continued ======== */

#include <math.h>

/* SplitMix64's step and finaliser: a bijection in which each input bit reaches every output bit. */
static uint64_t yd__random_mix(uint64_t x)
{
    x += 0x9E3779B97F4A7C15u;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9u;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBu;
    return x ^ (x >> 31);
}

yd__random yd__random_stream(uint64_t seed, yd__random_purpose purpose, uint64_t epoch,
                             uint64_t position)
{
    yd__random random = YD__ZERO;
    random.key = yd__random_mix(yd__random_mix(seed) ^ (uint64_t)purpose);
    random.key = yd__random_mix(yd__random_mix(random.key ^ epoch) ^ position);
    return random;
}

uint64_t yd__random_bits(yd__random *random)
{
    return yd__random_mix(random->key ^ yd__random_mix(random->counter++));
}

int yd__random_below(yd__random *random, int bound)
{
    return (int)(yd__random_bits(random) % (uint64_t)bound);
}

double yd__random_uniform(yd__random *random, double low, double high)
{
    return low + (high - low) * ((double)(yd__random_bits(random) >> 11) * 0x1p-53);
}

double yd__random_normal(yd__random *random)
{
    double radius = sqrt(-2 * log(1 - yd__random_uniform(random, 0, 1)));
    return radius * cos(yd__random_uniform(random, 0, 2 * YD__PI));
}

uint64_t yd__hash(uint64_t hash, const void *bytes, size_t size)
{
    const unsigned char *at = (const unsigned char *)bytes;
    for (size_t i = 0; i < size; i++) hash = (hash ^ at[i]) * 0x100000001B3u;
    return yd__random_mix(hash ^ size);
}

/* ======== src/base/text.c ======== */


#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct yd__text_locale {
    locale_t plain, previous;
} yd__text_locale;

/* Switches this thread alone to the "C" locale, which glibc and musl hand out without allocating.
 */
static yd__text_locale yd__text_enter_c_locale(void)
{
    yd__text_locale scope = YD__ZERO;
    scope.plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (scope.plain) scope.previous = uselocale(scope.plain);
    return scope;
}

static void yd__text_leave_c_locale(yd__text_locale scope)
{
    if (!scope.plain) return;
    uselocale(scope.previous);
    freelocale(scope.plain);
}

size_t yd__vformat(char *out, size_t size, const char *format, va_list args)
{
    yd__text_locale scope = yd__text_enter_c_locale();
    int length = vsnprintf(out, size, format, args);
    yd__text_leave_c_locale(scope);
    if (length < 0 && size > 0) out[0] = '\0';
    return length < 0 ? 0 : (size_t)length;
}

size_t yd__format(char *out, size_t size, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    size_t length = yd__vformat(out, size, format, args);
    va_end(args);
    return length;
}

static __attribute__((format(printf, 1, 0))) size_t yd__text_measure(const char *format,
                                                                     va_list args)
{
    char nothing[1];
    va_list copy;
    va_copy(copy, args);
    size_t length = yd__vformat(nothing, sizeof nothing, format, copy);
    va_end(copy);
    return length;
}

void yd__buffer_format(yd__buffer *buffer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    size_t length = yd__text_measure(format, args);
    char *room = yd__buffer_extend(buffer, length);
    if (room) yd__vformat(room, length + 1, format, args);
    va_end(args);
}

char *yd__arena_format(yd__arena *arena, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    size_t length = yd__text_measure(format, args);
    char *text = YD__ARENA_NEW(arena, char, length + 1);
    if (text) yd__vformat(text, length + 1, format, args);
    va_end(args);
    return text;
}

void yd__format_real(char out[YD__REAL_TEXT_SIZE], double value)
{
    char digits[YD__REAL_TEXT_SIZE];
    for (int precision = 15; precision <= 17; precision++) {
        double back = 0;
        size_t length = yd__format(digits, sizeof digits, "%.*g", precision, value);
        if (yd__parse_real(digits, length, &back) && back == value) break;
    }
    int mantissa = (int)strcspn(digits, "e");
    bool needs_dot = isfinite(value) && !strchr(digits, '.');
    yd__format(out, YD__REAL_TEXT_SIZE, "%.*s%s%s", mantissa, digits, needs_dot ? ".0" : "",
               digits + mantissa);
}

static size_t yd__text_skip_digits(const char *text, size_t length, size_t at)
{
    while (at < length && text[at] >= '0' && text[at] <= '9') at++;
    return at;
}

static size_t yd__text_skip_sign(const char *text, size_t length, size_t at)
{
    return at < length && (text[at] == '+' || text[at] == '-') ? at + 1 : at;
}

static bool yd__text_is_decimal(const char *text, size_t length)
{
    size_t start = yd__text_skip_sign(text, length, 0);
    size_t at = yd__text_skip_digits(text, length, start);
    size_t digits = at - start;
    if (at < length && text[at] == '.') {
        start = at + 1;
        at = yd__text_skip_digits(text, length, start);
        digits += at - start;
    }
    if (digits == 0) return false;
    if (at < length && (text[at] == 'e' || text[at] == 'E')) {
        start = yd__text_skip_sign(text, length, at + 1);
        at = yd__text_skip_digits(text, length, start);
        if (at == start) return false;
    }
    return at == length;
}

bool yd__parse_real(const char *text, size_t length, double *value)
{
    char copy[512]; /* strtod needs an end mark */
    if (length >= sizeof copy || !yd__text_is_decimal(text, length)) return false;
    memcpy(copy, text, length);
    copy[length] = '\0';
    char *end = NULL;
    yd__text_locale scope = yd__text_enter_c_locale();
    double parsed = strtod(copy, &end);
    yd__text_leave_c_locale(scope);
    if (end != copy + length || !isfinite(parsed)) return false;
    *value = parsed;
    return true;
}

bool yd__parse_int(const char *text, size_t length, int64_t *value)
{
    size_t start = yd__text_skip_sign(text, length, 0);
    if (start == length || yd__text_skip_digits(text, length, start) != length) return false;
    int64_t sign = text[0] == '-' ? -1 : 1, total = 0;
    for (size_t at = start; at < length; at++) {
        if (__builtin_mul_overflow(total, (int64_t)10, &total) ||
            __builtin_add_overflow(total, sign * (text[at] - '0'), &total))
            return false;
    }
    *value = total;
    return true;
}

bool yd__starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool yd__ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

static int yd__text_lower(char c)
{
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

bool yd__equal_ignoring_case(const char *a, const char *b)
{
    while (*a && yd__text_lower(*a) == yd__text_lower(*b)) a++, b++;
    return *a == *b;
}

/* ======== src/base/thread.c ======== */


#include <fcntl.h>
#include <fenv.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Ops follow each other within microseconds, so a thread looks for work this long before it
 * sleeps. It yields while it looks, which keeps that harmless when threads outnumber cores. */
#define YD__POOL_LINGER_SECONDS 200e-6

double yd__seconds(void)
{
    struct timespec now = YD__ZERO;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* A container's limit, from "QUOTA PERIOD" or "max PERIOD". */
static int yd__thread_quota_cores(void)
{
    char text[64] = YD__ZERO;
    int file = open("/sys/fs/cgroup/cpu.max", O_RDONLY | O_CLOEXEC);
    if (file < 0) return INT_MAX;
    ssize_t size = read(file, text, sizeof text - 1);
    close(file);
    const char *blank = size > 0 ? strchr(text, ' ') : NULL;
    int64_t quota = 0, period = 0;
    if (!blank || !yd__parse_int(text, (size_t)(blank - text), &quota) ||
        !yd__parse_int(blank + 1, strcspn(blank + 1, "\n"), &period) || period <= 0)
        return INT_MAX;
    return (int)YD__MIN(YD__CEIL_DIV(quota, period), INT_MAX);
}

int yd__allowed_cores(void)
{
    /* sched_getaffinity itself would need _GNU_SOURCE in the host's translation unit. */
    unsigned long mask[128] = YD__ZERO;
    int cores = 0, quota = yd__thread_quota_cores();
    if (syscall(SYS_sched_getaffinity, 0, sizeof mask, mask) > 0)
        for (int i = 0; i < YD__COUNT(mask); i++) cores += __builtin_popcountl(mask[i]);
    if (cores == 0) cores = (int)sysconf(_SC_NPROCESSORS_ONLN);
    return YD__MAX(1, YD__MIN(cores, quota));
}

typedef struct yd__thread_job {
    void (*run)(void *context);
    void *context;
} yd__thread_job;

static void *yd__thread_main(void *argument)
{
    yd__thread_job job = *(yd__thread_job *)argument;
    yd__free(argument);
    fesetenv(FE_DFL_ENV);
    job.run(job.context);
    return NULL;
}

yd__status yd__thread_start(pthread_t *thread, void (*run)(void *context), void *context,
                            yd__error *err)
{
    yd__thread_job *job = YD__NEW(yd__thread_job, 1);
    if (!job) return YD__FAIL_MEMORY(err);
    job->run = run;
    job->context = context;

    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF};
    sigset_t blocked, previous;
    sigfillset(&blocked);
    for (int i = 0; i < YD__COUNT(faults); i++) sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    int code = pthread_create(thread, NULL, yd__thread_main, job);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (code == 0) return YD__OK;
    yd__free(job);
    return YD__FAIL_ERRNO(err, code, "cannot start a thread");
}

typedef struct yd__pool_worker {
    yd__pool *pool;
    pthread_t thread;
    int index;
} yd__pool_worker;

/* A run ends when its tasks are done, not when every worker has seen it, so a worker that has no
 * core delays nobody unless it holds a task. */
struct yd__pool {
    yd__pool_worker *workers; /* 0 is the caller's place */
    int size;
    pthread_mutex_t lock;
    pthread_cond_t has_work, is_done;

    /* Stable from a claim until that task is finished. */
    yd__task task;
    void *context;
    int count;

    int unclaimed;  /* atomic; -1 closes the pool */
    int unfinished; /* atomic */
};

static void yd__pool_wake(yd__pool *pool, pthread_cond_t *sleepers)
{
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(sleepers);
    pthread_mutex_unlock(&pool->lock);
}

static void yd__pool_await(yd__pool *pool, const int *counter, bool zero, pthread_cond_t *sleepers)
{
    double deadline = yd__seconds() + YD__POOL_LINGER_SECONDS;
    do {
        if ((__atomic_load_n(counter, __ATOMIC_ACQUIRE) == 0) == zero) return;
        sched_yield();
    } while (yd__seconds() < deadline);

    pthread_mutex_lock(&pool->lock);
    while ((__atomic_load_n(counter, __ATOMIC_ACQUIRE) == 0) != zero)
        pthread_cond_wait(sleepers, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}

/* Returns false once the pool is closed. */
static bool yd__pool_drain(yd__pool *pool, int thread)
{
    int left = __atomic_load_n(&pool->unclaimed, __ATOMIC_RELAXED);
    while (left > 0) {
        if (!__atomic_compare_exchange_n(&pool->unclaimed, &left, left - 1, true, __ATOMIC_ACQUIRE,
                                         __ATOMIC_RELAXED))
            continue;
        pool->task(pool->context, pool->count - left, thread);
        if (__atomic_sub_fetch(&pool->unfinished, 1, __ATOMIC_ACQ_REL) == 0 && thread > 0)
            yd__pool_wake(pool, &pool->is_done);
        left = __atomic_load_n(&pool->unclaimed, __ATOMIC_RELAXED);
    }
    return left == 0;
}

static void yd__pool_work(void *context)
{
    const yd__pool_worker *worker = (const yd__pool_worker *)context;
    yd__pool *pool = worker->pool;
    while (yd__pool_drain(pool, worker->index))
        yd__pool_await(pool, &pool->unclaimed, false, &pool->has_work);
}

yd__status yd__pool_create(int threads, yd__pool **pool, yd__error *err)
{
    yd__pool *made = YD__NEW(yd__pool, 1);
    if (!made) return YD__FAIL_MEMORY(err);
    pthread_mutex_init(&made->lock, NULL);
    pthread_cond_init(&made->has_work, NULL);
    pthread_cond_init(&made->is_done, NULL);
    made->size = 1;
    made->workers = YD__NEW(yd__pool_worker, YD__MAX(threads, 1));
    yd__status status = made->workers ? YD__OK : YD__FAIL_MEMORY(err);
    while (status == YD__OK && made->size < threads) {
        yd__pool_worker *worker = &made->workers[made->size];
        worker->pool = made;
        worker->index = made->size;
        status = yd__thread_start(&worker->thread, yd__pool_work, worker, err);
        if (status == YD__OK) made->size++;
    }
    if (status == YD__OK)
        *pool = made;
    else
        yd__pool_destroy(made);
    return status;
}

void yd__pool_destroy(yd__pool *pool)
{
    if (!pool) return;
    __atomic_store_n(&pool->unclaimed, -1, __ATOMIC_RELEASE);
    yd__pool_wake(pool, &pool->has_work);
    for (int i = 1; i < pool->size; i++) pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->is_done);
    pthread_cond_destroy(&pool->has_work);
    pthread_mutex_destroy(&pool->lock);
    yd__free(pool->workers);
    yd__free(pool);
}

int yd__pool_size(const yd__pool *pool)
{
    return pool->size;
}

void yd__pool_run(yd__pool *pool, int count, yd__task task, void *context)
{
    if (count <= 1 || pool->size == 1) {
        for (int i = 0; i < count; i++) task(context, i, 0);
        return;
    }
    pool->task = task;
    pool->context = context;
    pool->count = count;
    __atomic_store_n(&pool->unfinished, count, __ATOMIC_RELAXED);
    __atomic_store_n(&pool->unclaimed, count, __ATOMIC_RELEASE);
    yd__pool_wake(pool, &pool->has_work);
    yd__pool_drain(pool, 0);
    yd__pool_await(pool, &pool->unfinished, true, &pool->is_done);
}

/* ======== src/base/utf8.c ======== */


/* ======== src/base/utf8.h ======== */

/* UTF-8, one character at a time. */
#ifndef YD__BASE_UTF8_H
#define YD__BASE_UTF8_H

/* Returns the length of the character that begins the zero-ended `text`, or 0 when the bytes there
 * are not UTF-8 (overlong forms and surrogates are not). */
YD__SHARED int yd__utf8_decode(const char *text, uint32_t *code);
YD__SHARED void yd__utf8_append(yd__buffer *buffer, uint32_t code);

static inline bool yd__utf8_is_character(uint32_t code)
{
    return code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF);
}

static inline bool yd__utf8_is_control(uint32_t code)
{
    return code < 0x20 || (code >= 0x7F && code < 0xA0);
}

#endif

/* ======== src/base/utf8.c, continued ======== */

static int yd__utf8_length(uint32_t code)
{
    return 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
}

int yd__utf8_decode(const char *text, uint32_t *code)
{
    const unsigned char *bytes = (const unsigned char *)text;
    *code = bytes[0];
    if (bytes[0] < 0x80) return 1;
    if (bytes[0] < 0xC0 || bytes[0] >= 0xF8) return 0;
    int length = 2 + (bytes[0] >= 0xE0) + (bytes[0] >= 0xF0);
    uint32_t decoded = bytes[0] & (0x7Fu >> length);
    for (int i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80) return 0;
        decoded = decoded << 6 | (bytes[i] & 0x3Fu);
    }
    if (!yd__utf8_is_character(decoded) || yd__utf8_length(decoded) != length) return 0;
    *code = decoded;
    return length;
}

void yd__utf8_append(yd__buffer *buffer, uint32_t code)
{
    static const unsigned char leads[] = {0x00, 0xC0, 0xE0, 0xF0};
    unsigned char bytes[4];
    int length = yd__utf8_length(code);
    for (int i = length - 1; i > 0; i--, code >>= 6)
        bytes[i] = (unsigned char)(0x80 | (code & 0x3F));
    bytes[0] = (unsigned char)(leads[length - 1] | code);
    yd__buffer_append(buffer, bytes, (size_t)length);
}

/* ======== src/base/value.c ======== */


/* ======== src/base/value.h ======== */

/* One tree for all that YAML, JSON and pickles hold. It lives in an arena. */
#ifndef YD__BASE_VALUE_H
#define YD__BASE_VALUE_H

typedef enum yd__value_kind {
    YD__VALUE_NULL,
    YD__VALUE_BOOL,
    YD__VALUE_INT,
    YD__VALUE_REAL,
    YD__VALUE_TEXT,
    YD__VALUE_LIST,
    YD__VALUE_MAP,
    /* Only pickles hold the rest. */
    YD__VALUE_BYTES,
    YD__VALUE_TUPLE,
    YD__VALUE_OBJECT,
    YD__VALUE_TENSOR
} yd__value_kind;

typedef struct yd__value {
    yd__value_kind kind;
    int line;        /* in its YAML file, from 1; else 0 */
    int64_t integer; /* BOOL, INT */
    double real;     /* INT, REAL */
    /* TEXT and BYTES: the contents. Other YAML scalars: as typed. OBJECT: its dotted class. */
    const char *text;
    size_t length;
    /* LIST and TUPLE: items. MAP, and OBJECT for its attributes: keys and items, in order. */
    struct yd__value **keys, **items;
    int count, capacity;
    struct yd__tensor_data *tensor; /* TENSOR; see format/tensor.h */
} yd__value;

/* Builders return NULL when memory ran out and accept NULL, so check arena->failed once. */
YD__SHARED yd__value *yd__value_new(yd__arena *arena, yd__value_kind kind);
YD__SHARED yd__value *yd__value_bool(yd__arena *arena, bool truth);
YD__SHARED yd__value *yd__value_int(yd__arena *arena, int64_t integer);
YD__SHARED yd__value *yd__value_real(yd__arena *arena, double real);
YD__SHARED yd__value *yd__value_text(yd__arena *arena, const char *text); /* copies it */
YD__SHARED void yd__value_push(yd__arena *arena, yd__value *list, yd__value *item);
/* Appends a pair without looking for its key. */
YD__SHARED void yd__value_pair(yd__arena *arena, yd__value *map, yd__value *key, yd__value *item);
/* Replaces the key's item, or appends the pair. */
YD__SHARED void yd__value_set(yd__arena *arena, yd__value *map, const char *key, yd__value *item);
YD__SHARED void yd__value_set_null(yd__arena *arena, yd__value *map, const char *key);
YD__SHARED void yd__value_set_bool(yd__arena *arena, yd__value *map, const char *key, bool truth);
YD__SHARED void yd__value_set_int(yd__arena *arena, yd__value *map, const char *key,
                                  int64_t integer);
YD__SHARED void yd__value_set_real(yd__arena *arena, yd__value *map, const char *key, double real);
YD__SHARED void yd__value_set_text(yd__arena *arena, yd__value *map, const char *key,
                                   const char *text);

/* Readers accept NULL and any kind. */
YD__SHARED yd__value *yd__value_get(const yd__value *map, const char *key); /* last, or NULL */
YD__SHARED bool yd__value_is(const yd__value *value, yd__value_kind kind);
YD__SHARED bool yd__value_is_absent(const yd__value *value);   /* NULL, or of the null kind */
YD__SHARED bool yd__value_is_number(const yd__value *value);   /* INT or REAL */
YD__SHARED bool yd__value_is_sequence(const yd__value *value); /* LIST or TUPLE */

/* Whether the tree, with each shared value counted wherever it appears, is at most `depth` deep
 * and `bytes` large. A cycle never fits. Takes time in proportion to `bytes` at worst. */
YD__SHARED bool yd__value_fits(const yd__value *value, int depth, size_t bytes);
/* A deep copy of a tree that fits. Objects and tensors become null. */
YD__SHARED yd__value *yd__value_copy(yd__arena *arena, const yd__value *value);

#endif

/* ======== src/base/value.c, continued ======== */

#include <limits.h>
#include <string.h>

yd__value *yd__value_new(yd__arena *arena, yd__value_kind kind)
{
    yd__value *value = YD__ARENA_NEW(arena, yd__value, 1);
    if (value) value->kind = kind;
    return value;
}

yd__value *yd__value_bool(yd__arena *arena, bool truth)
{
    yd__value *value = yd__value_new(arena, YD__VALUE_BOOL);
    if (value) value->integer = truth;
    return value;
}

yd__value *yd__value_int(yd__arena *arena, int64_t integer)
{
    yd__value *value = yd__value_new(arena, YD__VALUE_INT);
    if (!value) return NULL;
    value->integer = integer;
    value->real = (double)integer;
    return value;
}

yd__value *yd__value_real(yd__arena *arena, double real)
{
    yd__value *value = yd__value_new(arena, YD__VALUE_REAL);
    if (value) value->real = real;
    return value;
}

yd__value *yd__value_text(yd__arena *arena, const char *text)
{
    yd__value *value = text ? yd__value_new(arena, YD__VALUE_TEXT) : NULL;
    if (!value) return NULL;
    value->length = strlen(text);
    value->text = yd__arena_text(arena, text, value->length);
    return value->text ? value : NULL;
}

static yd__value **yd__value_moved(yd__arena *arena, yd__value **old, int count, int capacity)
{
    yd__value **moved = YD__ARENA_NEW(arena, yd__value *, capacity);
    if (moved && old) memcpy(moved, old, (size_t)count * sizeof(yd__value *));
    return moved;
}

static bool yd__value_make_room(yd__arena *arena, yd__value *value, bool keyed)
{
    if (value->count < value->capacity) return true;
    if (value->capacity > INT_MAX / 2) {
        arena->failed = true;
        return false;
    }
    int capacity = YD__MAX(4, 2 * value->capacity);
    yd__value **items = yd__value_moved(arena, value->items, value->count, capacity);
    yd__value **keys = keyed ? yd__value_moved(arena, value->keys, value->count, capacity) : NULL;
    if (!items || (keyed && !keys)) return false;
    value->items = items;
    value->keys = keys;
    value->capacity = capacity;
    return true;
}

void yd__value_push(yd__arena *arena, yd__value *list, yd__value *item)
{
    if (list && item && yd__value_make_room(arena, list, false)) list->items[list->count++] = item;
}

void yd__value_pair(yd__arena *arena, yd__value *map, yd__value *key, yd__value *item)
{
    if (!map || !key || !item || !yd__value_make_room(arena, map, true)) return;
    map->keys[map->count] = key;
    map->items[map->count++] = item;
}

static int yd__value_find(const yd__value *map, const char *key)
{
    if (!map || !map->keys) return -1;
    int at = map->count - 1;
    while (at >= 0 &&
           !(map->keys[at]->kind == YD__VALUE_TEXT && strcmp(map->keys[at]->text, key) == 0))
        at--;
    return at;
}

void yd__value_set(yd__arena *arena, yd__value *map, const char *key, yd__value *item)
{
    if (!map || !key || !item) return;
    int at = yd__value_find(map, key);
    if (at >= 0)
        map->items[at] = item;
    else
        yd__value_pair(arena, map, yd__value_text(arena, key), item);
}

void yd__value_set_null(yd__arena *arena, yd__value *map, const char *key)
{
    yd__value_set(arena, map, key, yd__value_new(arena, YD__VALUE_NULL));
}

void yd__value_set_bool(yd__arena *arena, yd__value *map, const char *key, bool truth)
{
    yd__value_set(arena, map, key, yd__value_bool(arena, truth));
}

void yd__value_set_int(yd__arena *arena, yd__value *map, const char *key, int64_t integer)
{
    yd__value_set(arena, map, key, yd__value_int(arena, integer));
}

void yd__value_set_real(yd__arena *arena, yd__value *map, const char *key, double real)
{
    yd__value_set(arena, map, key, yd__value_real(arena, real));
}

void yd__value_set_text(yd__arena *arena, yd__value *map, const char *key, const char *text)
{
    yd__value_set(arena, map, key, yd__value_text(arena, text));
}

yd__value *yd__value_get(const yd__value *map, const char *key)
{
    int at = yd__value_find(map, key);
    return at >= 0 ? map->items[at] : NULL;
}

bool yd__value_is(const yd__value *value, yd__value_kind kind)
{
    return value && value->kind == kind;
}

bool yd__value_is_absent(const yd__value *value)
{
    return !value || value->kind == YD__VALUE_NULL;
}

bool yd__value_is_number(const yd__value *value)
{
    return yd__value_is(value, YD__VALUE_INT) || yd__value_is(value, YD__VALUE_REAL);
}

bool yd__value_is_sequence(const yd__value *value)
{
    return yd__value_is(value, YD__VALUE_LIST) || yd__value_is(value, YD__VALUE_TUPLE);
}

static bool yd__value_spend(const yd__value *value, int depth, size_t *bytes)
{
    size_t size = sizeof *value + value->length;
    if (depth < 1 || size > *bytes) return false;
    *bytes -= size;
    for (int i = 0; i < value->count; i++) {
        if (value->keys && !yd__value_spend(value->keys[i], depth - 1, bytes)) return false;
        if (!yd__value_spend(value->items[i], depth - 1, bytes)) return false;
    }
    return true;
}

bool yd__value_fits(const yd__value *value, int depth, size_t bytes)
{
    return yd__value_spend(value, depth, &bytes);
}

yd__value *yd__value_copy(yd__arena *arena, const yd__value *value)
{
    if (value->kind == YD__VALUE_OBJECT || value->kind == YD__VALUE_TENSOR)
        return yd__value_new(arena, YD__VALUE_NULL);
    yd__value *copy = yd__value_new(arena, value->kind);
    if (!copy) return NULL;
    copy->line = value->line;
    copy->integer = value->integer;
    copy->real = value->real;
    copy->length = value->length;
    if (value->text) copy->text = yd__arena_text(arena, value->text, value->length);
    for (int i = 0; i < value->count; i++) {
        yd__value *item = yd__value_copy(arena, value->items[i]);
        if (value->keys)
            yd__value_pair(arena, copy, yd__value_copy(arena, value->keys[i]), item);
        else
            yd__value_push(arena, copy, item);
    }
    return arena->failed ? NULL : copy;
}

/* ======== src/base/yaml_read.c ======== */

/* The structure of a YAML document, by recursive descent. Scalars are in yaml_scalar.c. */

/* ======== src/base/yaml.h ======== */

/* YAML as people and PyYAML write it: one document of maps, lists and scalars. */
#ifndef YD__BASE_YAML_H
#define YD__BASE_YAML_H

/* Scalars take their YAML 1.1 kind (`no` is a BOOL), except that 2e-3 is a REAL, and that octal,
 * hex, 1_000, 1:30 and dates stay TEXT. Keys are typed likewise. Every scalar keeps its `text` as
 * typed (empty for a missing value), and every value its `line`. An alias shares its anchor's
 * value. A pathlib tag gives the path as TEXT. Of a key given twice only the later is kept, with
 * a warning. An empty document is of the null kind. Errors begin "source_name:line: ". */
YD__SHARED yd__status yd__yaml_parse(const char *text, size_t size, const char *source_name,
                                     yd__arena *arena, const yd__log *log, yd__value **value,
                                     yd__error *err);
YD__SHARED yd__status yd__yaml_read(const char *path, yd__arena *arena, const yd__log *log,
                                    yd__value **value, yd__error *err);

/* Appends a document in block style. A tuple becomes a list; bytes, objects and tensors, null.
 * A NULL value, which a builder gives when memory ran out, fails the buffer. */
YD__SHARED void yd__yaml_write(const yd__value *value, yd__buffer *out);

#endif

/* ======== src/base/yaml_scalar.h ======== */

/* Private to the YAML reader and writer: a cursor over the text, and the scalars under it. */
#ifndef YD__BASE_YAML_SCALAR_H
#define YD__BASE_YAML_SCALAR_H

typedef struct yd__yaml_cursor {
    const char *at, *line_start; /* in zero-ended text whose lines end in '\n' alone */
    int line;
    const char *source_name;
    yd__buffer scalar; /* the text of the last one scanned */
    yd__error *err;
} yd__yaml_cursor;

/* What surrounds a value, which decides where it ends. */
typedef enum yd__yaml_place {
    YD__YAML_DOCUMENT,
    YD__YAML_KEY,
    YD__YAML_MAP_ITEM,
    YD__YAML_LIST_ITEM,
    YD__YAML_FLOW /* between brackets */
} yd__yaml_place;

#define YD__YAML_FAIL_AT(cursor, at_line, ...)                                                     \
    (yd__error_set((cursor)->err, __VA_ARGS__),                                                    \
     yd__error_prefix((cursor)->err, "%s:%d", (cursor)->source_name, at_line), YD__ERR_INPUT)
#define YD__YAML_FAIL(cursor, ...) YD__YAML_FAIL_AT(cursor, (cursor)->line, __VA_ARGS__)

static inline bool yd__yaml_is_blank(char c)
{
    return c == ' ' || c == '\t';
}

static inline bool yd__yaml_ends_line(char c)
{
    return c == '\n' || c == '\0';
}

/* Whether `sign` stands at `at` as syntax, which takes a blank or the line's end after it. */
static inline bool yd__yaml_is_sign(const char *at, char sign)
{
    return at[0] == sign && (yd__yaml_is_blank(at[1]) || yd__yaml_ends_line(at[1]));
}

/* Steps over the '\n' under the cursor. */
static inline void yd__yaml_next_line(yd__yaml_cursor *cursor)
{
    cursor->line_start = ++cursor->at;
    cursor->line++;
}

YD__SHARED bool yd__yaml_at_document_mark(const yd__yaml_cursor *cursor); /* --- or ... */
/* Whether a scalar and a colon follow on this line. */
YD__SHARED bool yd__yaml_at_key(const yd__yaml_cursor *cursor);

/* Scans a scalar of any style into cursor->scalar. Its later lines are indented past `indent`. */
YD__SHARED yd__status yd__yaml_scan_scalar(yd__yaml_cursor *cursor, yd__yaml_place place,
                                           int indent, bool *plain);

/* Gives a value the kind and number that its `text` has when it is not quoted. */
YD__SHARED void yd__yaml_resolve(yd__value *value);

#endif

/* ======== src/base/yaml_read.c, continued ======== */

#include <string.h>

enum {
    YD__YAML_MAX_BYTES = 16 << 20,
    YD__YAML_MAX_DEPTH = 64,
    YD__YAML_MAX_ANCHORS = 1024,
    /* A tree's weight is its text plus a fixed amount per value, with aliases written out. */
    YD__YAML_VALUE_WEIGHT = 64,
    YD__YAML_MAX_WEIGHT = 64 << 20
};

typedef struct yd__yaml_word {
    const char *text; /* NULL when absent */
    int length;
} yd__yaml_word;

typedef struct yd__yaml_anchor {
    yd__yaml_word name;
    yd__value *value;
    int weight, height;
} yd__yaml_anchor;

typedef struct yd__yaml_reader {
    yd__yaml_cursor cursor;
    yd__arena *arena;
    const yd__log *log;
    int depth, deepest, weight;
    yd__yaml_anchor *anchors;
    size_t anchor_count, anchor_capacity;
} yd__yaml_reader;

static yd__status yd__yaml_node(yd__yaml_reader *reader, yd__yaml_place place, int indent,
                                yd__value **value);

static int yd__yaml_column(const yd__yaml_cursor *cursor)
{
    return (int)(cursor->at - cursor->line_start);
}

static bool yd__yaml_begins_line(const yd__yaml_cursor *cursor)
{
    const char *at = cursor->at;
    while (at > cursor->line_start && yd__yaml_is_blank(at[-1])) at--;
    return at == cursor->line_start;
}

static bool yd__yaml_at_end(const yd__yaml_cursor *cursor)
{
    return *cursor->at == '\0' || yd__yaml_at_document_mark(cursor);
}

/* Skips blanks, comments and line breaks. */
static void yd__yaml_skip(yd__yaml_cursor *cursor)
{
    for (;; yd__yaml_next_line(cursor)) {
        cursor->at += strspn(cursor->at, " \t");
        if (*cursor->at == '#') cursor->at += strcspn(cursor->at, "\n");
        if (*cursor->at != '\n') return;
    }
}

/* The same where indentation has a meaning. */
static yd__status yd__yaml_skip_in_block(yd__yaml_cursor *cursor)
{
    yd__yaml_skip(cursor);
    if (*cursor->at != '\0' && yd__yaml_begins_line(cursor) &&
        memchr(cursor->line_start, '\t', (size_t)yd__yaml_column(cursor)))
        return YD__YAML_FAIL(cursor, "a tab cannot indent YAML; use spaces");
    return YD__OK;
}

/* The start of what follows on this line, for messages. */
static int yd__yaml_excerpt(const yd__yaml_cursor *cursor)
{
    int length = 0;
    while (!yd__yaml_ends_line(cursor->at[length]) &&
           (length < 24 || (length < 28 && (cursor->at[length] & 0xC0) == 0x80)))
        length++;
    return length;
}

static yd__status yd__yaml_expected(yd__yaml_cursor *cursor, const char *what)
{
    return YD__YAML_FAIL(cursor, "expected %s, found \"%.*s\"", what, yd__yaml_excerpt(cursor),
                         cursor->at);
}

static yd__status yd__yaml_account(yd__yaml_reader *reader, size_t weight, int height)
{
    reader->deepest = YD__MAX(reader->deepest, reader->depth + height);
    if (reader->deepest > YD__YAML_MAX_DEPTH)
        return YD__YAML_FAIL(&reader->cursor, "nested more than %d deep", YD__YAML_MAX_DEPTH);
    if (weight > (size_t)(YD__YAML_MAX_WEIGHT - reader->weight))
        return YD__YAML_FAIL(&reader->cursor,
                             "too large: about a million values at most, aliases written out");
    reader->weight += (int)weight;
    return YD__OK;
}

/* `text` is NULL for a list or a map. */
static yd__status yd__yaml_new(yd__yaml_reader *reader, yd__value_kind kind, const char *text,
                               size_t length, yd__value **value)
{
    YD__TRY(yd__yaml_account(reader, YD__YAML_VALUE_WEIGHT + length, 0));
    *value = yd__value_new(reader->arena, kind);
    const char *copy = text ? yd__arena_text(reader->arena, text, length) : NULL;
    if (!*value || reader->arena->failed || reader->cursor.scalar.failed)
        return YD__FAIL_MEMORY(reader->cursor.err);
    (*value)->line = reader->cursor.line;
    (*value)->text = copy;
    (*value)->length = length;
    return YD__OK;
}

static yd__status yd__yaml_new_scanned(yd__yaml_reader *reader, int line, yd__value **value)
{
    const yd__buffer *scalar = &reader->cursor.scalar;
    YD__TRY(yd__yaml_new(reader, YD__VALUE_TEXT, scalar->data ? scalar->data : "", scalar->size,
                         value));
    (*value)->line = line;
    return YD__OK;
}

static yd__status yd__yaml_missing(yd__yaml_reader *reader, int line, yd__value **value)
{
    YD__TRY(yd__yaml_new(reader, YD__VALUE_NULL, "", 0, value));
    (*value)->line = line;
    return YD__OK;
}

static yd__status yd__yaml_scalar(yd__yaml_reader *reader, yd__yaml_place place, int indent,
                                  bool is_key, yd__value **value)
{
    int line = reader->cursor.line;
    bool plain = false;
    YD__TRY(yd__yaml_scan_scalar(&reader->cursor, place, indent, &plain));
    YD__TRY(yd__yaml_new_scanned(reader, line, value));
    if (plain) yd__yaml_resolve(*value);
    if (plain && is_key && strcmp((*value)->text, "<<") == 0)
        return YD__YAML_FAIL(&reader->cursor, "merge keys are not supported; write the keys out");
    return YD__OK;
}

static bool yd__yaml_same_key(const yd__value *a, const yd__value *b)
{
    return a->kind == b->kind &&
           (a->kind == YD__VALUE_INT ? a->integer == b->integer : strcmp(a->text, b->text) == 0);
}

/* Hashes, since a map of class names may have tens of thousands of keys. */
static yd__status yd__yaml_drop_repeats(yd__yaml_reader *reader, yd__value *map)
{
    size_t size = 2 * (size_t)map->count + 1;
    int *slots = YD__NEW(int, size); /* a key's index plus one */
    if (!slots) return YD__FAIL_MEMORY(reader->cursor.err);
    for (int i = 0; i < map->count; i++) {
        const yd__value *key = map->keys[i];
        size_t at = (key->kind == YD__VALUE_INT ? yd__hash(0, &key->integer, sizeof key->integer)
                                                : yd__hash(0, key->text, key->length)) %
                    size;
        while (slots[at] && !yd__yaml_same_key(map->keys[slots[at] - 1], key)) at = (at + 1) % size;
        if (slots[at]) {
            YD__WARN(reader->log, "%s:%d: '%s' is given again on line %d; the earlier is skipped",
                     reader->cursor.source_name, map->keys[slots[at] - 1]->line, key->text,
                     key->line);
            map->items[slots[at] - 1] = NULL;
        }
        slots[at] = i + 1;
    }
    yd__free(slots);
    int kept = 0;
    for (int i = 0; i < map->count; i++) {
        if (!map->items[i]) continue;
        map->keys[kept] = map->keys[i];
        map->items[kept++] = map->items[i];
    }
    map->count = kept;
    return YD__OK;
}

/* Moves to the next token, and says whether it is an entry of the block at `indent`. */
static yd__status yd__yaml_next_entry(yd__yaml_cursor *cursor, int indent, bool *more)
{
    YD__TRY(yd__yaml_skip_in_block(cursor));
    *more = false;
    if (yd__yaml_at_end(cursor)) return YD__OK;
    if (!yd__yaml_begins_line(cursor)) return yd__yaml_expected(cursor, "the end of the line");
    if (yd__yaml_column(cursor) > indent)
        return YD__YAML_FAIL(cursor, "the indentation does not match the lines above");
    *more = yd__yaml_column(cursor) == indent;
    return YD__OK;
}

static yd__status yd__yaml_block_list(yd__yaml_reader *reader, yd__value **list)
{
    yd__yaml_cursor *cursor = &reader->cursor;
    int indent = yd__yaml_column(cursor);
    YD__TRY(yd__yaml_new(reader, YD__VALUE_LIST, NULL, 0, list));
    for (bool more = true; more && yd__yaml_is_sign(cursor->at, '-');) {
        yd__value *item = NULL;
        cursor->at++;
        YD__TRY(yd__yaml_node(reader, YD__YAML_LIST_ITEM, indent, &item));
        yd__value_push(reader->arena, *list, item);
        YD__TRY(yd__yaml_next_entry(cursor, indent, &more));
    }
    return YD__OK;
}

static yd__status yd__yaml_block_map(yd__yaml_reader *reader, yd__value **map)
{
    yd__yaml_cursor *cursor = &reader->cursor;
    int indent = yd__yaml_column(cursor);
    YD__TRY(yd__yaml_new(reader, YD__VALUE_MAP, NULL, 0, map));
    for (bool more = true; more;) {
        yd__value *key = NULL, *item = NULL;
        if (!yd__yaml_at_key(cursor))
            return yd__yaml_expected(cursor, "'key: value', with a plain space after the colon");
        YD__TRY(yd__yaml_scalar(reader, YD__YAML_KEY, indent, true, &key));
        cursor->at += strspn(cursor->at, " \t") + 1;
        YD__TRY(yd__yaml_node(reader, YD__YAML_MAP_ITEM, indent, &item));
        yd__value_pair(reader->arena, *map, key, item);
        YD__TRY(yd__yaml_next_entry(cursor, indent, &more));
    }
    return yd__yaml_drop_repeats(reader, *map);
}

static yd__status yd__yaml_flow_entry(yd__yaml_reader *reader, yd__value *collection)
{
    yd__yaml_cursor *cursor = &reader->cursor;
    yd__value *key = NULL, *item = NULL;
    if (collection->kind == YD__VALUE_LIST) {
        YD__TRY(yd__yaml_node(reader, YD__YAML_FLOW, -1, &item));
        yd__value_push(reader->arena, collection, item);
        return YD__OK;
    }
    YD__TRY(yd__yaml_scalar(reader, YD__YAML_FLOW, -1, true, &key));
    yd__yaml_skip(cursor);
    bool has_colon = *cursor->at == ':';
    cursor->at += has_colon;
    yd__yaml_skip(cursor);
    if (!has_colon || *cursor->at == ',' || *cursor->at == '}')
        YD__TRY(yd__yaml_missing(reader, key->line, &item));
    else
        YD__TRY(yd__yaml_node(reader, YD__YAML_FLOW, -1, &item));
    yd__value_pair(reader->arena, collection, key, item);
    return YD__OK;
}

static yd__status yd__yaml_flow(yd__yaml_reader *reader, yd__value **collection)
{
    yd__yaml_cursor *cursor = &reader->cursor;
    int line = cursor->line;
    char open = *cursor->at++, close = open == '[' ? ']' : '}';
    YD__TRY(
        yd__yaml_new(reader, open == '[' ? YD__VALUE_LIST : YD__VALUE_MAP, NULL, 0, collection));
    for (bool after_entry = false;; after_entry = !after_entry) {
        yd__yaml_skip(cursor);
        if (*cursor->at == close) break;
        if (yd__yaml_at_end(cursor))
            return YD__YAML_FAIL_AT(cursor, line, "the bracket %c is not closed", open);
        if (!after_entry)
            YD__TRY(yd__yaml_flow_entry(reader, *collection));
        else if (*cursor->at == ',')
            cursor->at++;
        else
            return YD__YAML_FAIL(cursor,
                                 "expected a plain comma, or the %c for the %c on line %d, found "
                                 "\"%.*s\"",
                                 close, open, line, yd__yaml_excerpt(cursor), cursor->at);
    }
    cursor->at++;
    return open == '{' ? yd__yaml_drop_repeats(reader, *collection) : YD__OK;
}

/* The name after &, * or !. */
static yd__yaml_word yd__yaml_scan_word(yd__yaml_cursor *cursor)
{
    yd__yaml_word word = {cursor->at + 1, (int)strcspn(cursor->at + 1, " \t\n,[]{}")};
    cursor->at = word.text + word.length;
    return word;
}

static yd__status yd__yaml_alias(yd__yaml_reader *reader, yd__value **value)
{
    yd__yaml_word name = yd__yaml_scan_word(&reader->cursor);
    for (size_t i = reader->anchor_count; i-- > 0;) {
        const yd__yaml_anchor *anchor = &reader->anchors[i];
        if (anchor->name.length != name.length ||
            memcmp(anchor->name.text, name.text, (size_t)name.length) != 0)
            continue;
        *value = anchor->value;
        return yd__yaml_account(reader, (size_t)anchor->weight, anchor->height);
    }
    return YD__YAML_FAIL(&reader->cursor,
                         "*%.*s names no earlier anchor; if it is text, put it in quotes",
                         name.length, name.text);
}

static yd__status yd__yaml_add_anchor(yd__yaml_reader *reader, const yd__yaml_anchor *anchor)
{
    if (reader->anchor_count == YD__YAML_MAX_ANCHORS)
        return YD__YAML_FAIL(&reader->cursor, "more than %d anchors", YD__YAML_MAX_ANCHORS);
    void *anchors = yd__grow(reader->anchors, &reader->anchor_capacity, reader->anchor_count + 1,
                             sizeof *anchor);
    if (!anchors) return YD__FAIL_MEMORY(reader->cursor.err);
    reader->anchors = (yd__yaml_anchor *)anchors;
    reader->anchors[reader->anchor_count++] = *anchor;
    return YD__OK;
}

/* Joins a pathlib object's parts in cursor->scalar. False when they are not a list of scalars. */
static bool yd__yaml_join_path(yd__yaml_cursor *cursor, const yd__value *parts)
{
    yd__buffer *path = &cursor->scalar;
    path->size = 0;
    if (parts->kind != YD__VALUE_LIST) return false;
    for (int i = 0; i < parts->count; i++) {
        if (!parts->items[i]->text) return false;
        if (path->size > 0 && !strchr("/\\", path->data[path->size - 1]))
            yd__buffer_append(path, "/", 1);
        yd__buffer_append(path, parts->items[i]->text, parts->items[i]->length);
    }
    if (path->size == 0) yd__buffer_append(path, ".", 1);
    return true;
}

/* Two tags that Python programs leave in opt.yaml stand for plain data. Nothing is ever run. */
static yd__status yd__yaml_apply_tag(yd__yaml_reader *reader, yd__yaml_word tag, int line,
                                     yd__value **value)
{
    char name[128];
    yd__format(name, sizeof name, "!%.*s", tag.length, tag.text);
    if (yd__starts_with(name, "!!python/object:") && reader->depth == 1 &&
        (*value)->kind == YD__VALUE_MAP)
        return YD__OK;
    if (yd__starts_with(name, "!!python/object/apply:pathlib.") && yd__ends_with(name, "Path") &&
        yd__yaml_join_path(&reader->cursor, *value))
        return yd__yaml_new_scanned(reader, line, value);
    return YD__YAML_FAIL_AT(&reader->cursor, line,
                            "the tag %s is not supported here; write a plain value", name);
}

/* Whether the next token belongs to an outer block, which leaves this value out. */
static bool yd__yaml_at_outer_token(const yd__yaml_cursor *cursor, yd__yaml_place place, int indent)
{
    if (yd__yaml_at_end(cursor)) return true;
    if (!yd__yaml_begins_line(cursor)) return false;
    bool may_be_level = place == YD__YAML_MAP_ITEM && yd__yaml_is_sign(cursor->at, '-');
    return yd__yaml_column(cursor) + may_be_level <= indent;
}

/* `compact` lets a block begin in mid-line, as it may after a dash. */
static yd__status yd__yaml_content(yd__yaml_reader *reader, yd__yaml_place place, int indent,
                                   bool compact, yd__value **value)
{
    yd__yaml_cursor *cursor = &reader->cursor;
    if (*cursor->at == '*') return yd__yaml_alias(reader, value);
    if (*cursor->at == '[' || *cursor->at == '{') return yd__yaml_flow(reader, value);
    if (place != YD__YAML_FLOW) {
        bool block_fits = compact || yd__yaml_begins_line(cursor);
        if (block_fits && yd__yaml_is_sign(cursor->at, '-'))
            return yd__yaml_block_list(reader, value);
        if (yd__yaml_at_key(cursor))
            return block_fits
                       ? yd__yaml_block_map(reader, value)
                       : YD__YAML_FAIL(cursor, "a second key on this line; give it a line of "
                                               "its own, or put the value in quotes");
    }
    return yd__yaml_scalar(reader, place, indent, false, value);
}

/* A value with its anchor and tag. `indent` is that of the block around it, or -1. */
static yd__status yd__yaml_node(yd__yaml_reader *reader, yd__yaml_place place, int indent,
                                yd__value **value)
{
    yd__yaml_cursor *cursor = &reader->cursor;
    yd__yaml_anchor anchor = YD__ZERO;
    yd__yaml_word tag = YD__ZERO;
    int line = cursor->line, weight_before = reader->weight, deepest_before = reader->deepest;
    reader->deepest = ++reader->depth;

    bool missing = false;
    for (;;) {
        if (place == YD__YAML_FLOW)
            yd__yaml_skip(cursor);
        else
            YD__TRY(yd__yaml_skip_in_block(cursor));
        missing = yd__yaml_at_outer_token(cursor, place, indent);
        yd__yaml_word *word = *cursor->at == '&' ? &anchor.name : &tag;
        if (missing || word->text || (*cursor->at != '&' && *cursor->at != '!')) break;
        line = cursor->line;
        *word = yd__yaml_scan_word(cursor);
    }
    bool compact = place == YD__YAML_LIST_ITEM && !anchor.name.text && !tag.text;
    YD__TRY(missing ? yd__yaml_missing(reader, line, value)
                    : yd__yaml_content(reader, place, indent, compact, value));
    if (tag.text) YD__TRY(yd__yaml_apply_tag(reader, tag, line, value));

    anchor.value = *value;
    anchor.weight = reader->weight - weight_before;
    anchor.height = reader->deepest - reader->depth--;
    reader->deepest = YD__MAX(reader->deepest, deepest_before);
    return anchor.name.text ? yd__yaml_add_anchor(reader, &anchor) : YD__OK;
}

static yd__status yd__yaml_document(yd__yaml_reader *reader, yd__value **value)
{
    yd__yaml_cursor *cursor = &reader->cursor;
    yd__yaml_skip(cursor);
    if (yd__yaml_at_document_mark(cursor)) cursor->at += 3;
    YD__TRY(yd__yaml_node(reader, YD__YAML_DOCUMENT, -1, value));
    yd__yaml_skip(cursor);
    if (!yd__yaml_at_end(cursor))
        return yd__yaml_expected(cursor, "the end of the file, or indentation like that above");
    for (; yd__yaml_at_document_mark(cursor); yd__yaml_skip(cursor)) cursor->at += 3;
    if (*cursor->at != '\0')
        return YD__YAML_FAIL(cursor, "a second document begins; remove the --- or ... above");
    return reader->arena->failed ? YD__FAIL_MEMORY(cursor->err) : YD__OK;
}

/* Copies the text with '\n' line ends, and points the cursor at the copy. */
static yd__status yd__yaml_normalize(yd__yaml_cursor *cursor, const char *text, size_t size,
                                     char *copy)
{
    char *out = copy;
    size_t at = size >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    for (int line = 1; at < size; at++) {
        if (text[at] == '\0')
            return YD__YAML_FAIL_AT(cursor, line,
                                    "a zero byte: this is UTF-16, or not text; save it as UTF-8");
        if (text[at] == '\r' && at + 1 < size && text[at + 1] == '\n') continue;
        *out = text[at] == '\r' ? (char)'\n' : text[at];
        line += *out++ == '\n';
    }
    *out = '\0';
    cursor->at = cursor->line_start = copy;
    cursor->line = 1;
    return YD__OK;
}

yd__status yd__yaml_parse(const char *text, size_t size, const char *source_name, yd__arena *arena,
                          const yd__log *log, yd__value **value, yd__error *err)
{
    *value = NULL;
    if (size > YD__YAML_MAX_BYTES)
        return YD__FAIL(err, YD__ERR_INPUT, "%s: too large for YAML: over %d MiB", source_name,
                        YD__YAML_MAX_BYTES >> 20);
    char *copy = (char *)yd__alloc(size + 1, 1);
    if (!copy) return YD__FAIL_MEMORY(err);
    yd__yaml_reader reader = YD__ZERO;
    reader.cursor.source_name = source_name;
    reader.cursor.err = err;
    reader.arena = arena;
    reader.log = log;
    yd__status status = yd__yaml_normalize(&reader.cursor, text, size, copy);
    if (status == YD__OK) status = yd__yaml_document(&reader, value);
    if (status != YD__OK) *value = NULL;
    yd__buffer_free(&reader.cursor.scalar);
    yd__free(reader.anchors);
    yd__free(copy);
    return status;
}

yd__status yd__yaml_read(const char *path, yd__arena *arena, const yd__log *log, yd__value **value,
                         yd__error *err)
{
    yd__buffer contents = YD__ZERO;
    *value = NULL;
    yd__status status = yd__file_read(path, YD__YAML_MAX_BYTES, &contents, err);
    if (status == YD__OK)
        status = yd__yaml_parse(contents.data, contents.size, path, arena, log, value, err);
    yd__buffer_free(&contents);
    return status;
}

/* ======== src/base/yaml_scalar.c ======== */


#include <math.h>
#include <string.h>

bool yd__yaml_at_document_mark(const yd__yaml_cursor *cursor)
{
    const char *at = cursor->at;
    return at == cursor->line_start && (at[0] == '-' || at[0] == '.') && at[1] == at[0] &&
           yd__yaml_is_sign(at + 2, at[0]);
}

static bool yd__yaml_is_one_of(char c, const char *set)
{
    return c != '\0' && strchr(set, c) != NULL;
}

/* Where this line's part of a plain scalar ends, before any blanks. */
static const char *yd__yaml_plain_end(const char *at, bool flow)
{
    const char *end = at;
    for (; !yd__yaml_ends_line(*at) && !yd__yaml_is_sign(at, ':'); at++) {
        if (flow && yd__yaml_is_one_of(at[*at == ':'], ",[]{}")) break;
        if (!yd__yaml_is_blank(*at))
            end = at + 1;
        else if (at[1] == '#')
            break;
    }
    return end;
}

/* Just past the closing quote, or the line's end when it has none. */
static const char *yd__yaml_quoted_end(const char *at)
{
    char quote = *at++, escape = quote == '"' ? '\\' : '\'';
    for (; !yd__yaml_ends_line(*at); at++) {
        if (*at == escape && (at[1] == quote || at[1] == escape))
            at++;
        else if (*at == quote)
            return at + 1;
    }
    return at;
}

bool yd__yaml_at_key(const yd__yaml_cursor *cursor)
{
    const char *at = cursor->at;
    if (yd__yaml_is_one_of(*at, "[{|>")) return false;
    at = yd__yaml_is_one_of(*at, "'\"") ? yd__yaml_quoted_end(at) : yd__yaml_plain_end(at, false);
    return yd__yaml_is_sign(at + strspn(at, " \t"), ':');
}

/* Moves the character under the cursor into the scalar. */
static yd__status yd__yaml_take(yd__yaml_cursor *cursor)
{
    uint32_t code = 0;
    int length = yd__utf8_decode(cursor->at, &code);
    if (length == 0)
        return YD__YAML_FAIL(cursor, "the byte 0x%02X is not UTF-8; save the file as UTF-8",
                             (unsigned)code);
    if (code != '\t' && yd__utf8_is_control(code))
        return YD__YAML_FAIL(cursor, "remove the control character U+%04X", (unsigned)code);
    yd__buffer_append(&cursor->scalar, cursor->at, (size_t)length);
    cursor->at += length;
    return YD__OK;
}

static void yd__yaml_add_breaks(yd__yaml_cursor *cursor, int count)
{
    for (int i = 0; i < count; i++) yd__buffer_append(&cursor->scalar, "\n", 1);
}

/* One line break folds into a space; more lose the first. */
static void yd__yaml_fold(yd__yaml_cursor *cursor, int breaks)
{
    if (breaks == 1) yd__buffer_append(&cursor->scalar, " ", 1);
    yd__yaml_add_breaks(cursor, breaks - 1);
}

/* Skips blanks and empty lines, and returns the number of line breaks among them. */
static int yd__yaml_skip_breaks(yd__yaml_cursor *cursor)
{
    int first = cursor->line;
    while (*(cursor->at += strspn(cursor->at, " \t")) == '\n') yd__yaml_next_line(cursor);
    return cursor->line - first;
}

static bool yd__yaml_line_continues(const yd__yaml_cursor *cursor, int indent)
{
    return *cursor->at != '\0' && (int)strspn(cursor->line_start, " ") > indent &&
           !yd__yaml_at_document_mark(cursor);
}

/* Characters that word processors and input methods put in place of syntax. */
static yd__status yd__yaml_refuse_lookalike(yd__yaml_cursor *cursor, bool first, bool flow)
{
    static const struct {
        uint32_t code;
        bool separates; /* rather than opens */
        const char *meant;
    } lookalikes[] = {
        {0x2018, false, "a straight quote"}, {0x2019, false, "a straight quote"},
        {0x201C, false, "a straight quote"}, {0x201D, false, "a straight quote"},
        {0x00A0, false, "a plain space"},    {0x3000, false, "a plain space"},
        {0xFF3B, false, "a plain bracket"},  {0xFEFF, false, "nothing"},
        {0xFF0C, true, "a plain comma"},     {0x3001, true, "a plain comma"},
    };
    uint32_t code = 0;
    int length = yd__utf8_decode(cursor->at, &code);
    for (int i = 0; length > 1 && i < YD__COUNT(lookalikes); i++) {
        if (code == lookalikes[i].code && (lookalikes[i].separates ? flow : first))
            return YD__YAML_FAIL(cursor,
                                 "'%.*s' (U+%04X) is not YAML syntax; replace it with %s, or put "
                                 "the text in straight quotes",
                                 length, cursor->at, (unsigned)code, lookalikes[i].meant);
    }
    return YD__OK;
}

/* Moves to a plain scalar's next line if it has one, and returns the line breaks passed. */
static int yd__yaml_plain_advance(yd__yaml_cursor *cursor, bool flow, int indent)
{
    yd__yaml_cursor ahead = *cursor;
    int breaks = yd__yaml_skip_breaks(&ahead);
    if (breaks == 0 || !yd__yaml_line_continues(&ahead, indent) || *ahead.at == '#' ||
        yd__yaml_plain_end(ahead.at, flow) == ahead.at)
        return 0;
    *cursor = ahead;
    return breaks;
}

static yd__status yd__yaml_scan_plain(yd__yaml_cursor *cursor, yd__yaml_place place, int indent)
{
    bool flow = place == YD__YAML_FLOW;
    int first_line = cursor->line;
    const char *start = cursor->at;
    if (yd__yaml_is_one_of(*start, ",[]{}&*!|>%@`") || yd__yaml_is_sign(start, '-') ||
        yd__yaml_is_sign(start, '?') || yd__yaml_plain_end(start, flow) == start)
        return YD__YAML_FAIL(cursor, "unexpected '%c'; if it is text, put the text in quotes",
                             *start);
    for (;;) {
        for (const char *end = yd__yaml_plain_end(cursor->at, flow); cursor->at < end;) {
            YD__TRY(yd__yaml_refuse_lookalike(cursor, cursor->at == start, flow));
            YD__TRY(yd__yaml_take(cursor));
        }
        int breaks = yd__yaml_plain_advance(cursor, flow, indent);
        if (breaks == 0) return YD__OK;
        if (!flow && yd__yaml_at_key(cursor))
            return YD__YAML_FAIL(cursor,
                                 "this key continues the text on line %d; check the indentation, "
                                 "and that a plain space follows each colon",
                                 first_line);
        /* Legal YAML, but it would join two items into one without a word. */
        if (place == YD__YAML_LIST_ITEM && yd__yaml_is_sign(cursor->at, '-'))
            return YD__YAML_FAIL(cursor, "this item is indented more than the one on line %d",
                                 first_line);
        yd__yaml_fold(cursor, breaks);
    }
}

static bool yd__yaml_parse_hex(const char *text, int digits, uint32_t *code)
{
    *code = 0;
    for (int i = 0; i < digits; i++) {
        if (!yd__yaml_is_one_of(text[i], "0123456789abcdefABCDEF")) return false;
        *code = *code << 4 | (uint32_t)(text[i] <= '9' ? text[i] - '0' : (text[i] & 7) + 9);
    }
    return true;
}

static yd__status yd__yaml_scan_escape(yd__yaml_cursor *cursor)
{
    static const char letters[] = "abt\tnvfre \"/\\N_LP";
    static const uint32_t meanings[] = {7,   8,   9,   9,    10,   11,   12,     13,    27,
                                        ' ', '"', '/', '\\', 0x85, 0xA0, 0x2028, 0x2029};
    char letter = cursor->at[1];
    int digits = 2 * (letter == 'x') + 4 * (letter == 'u') + 8 * (letter == 'U');
    uint32_t code = 0;
    if (yd__yaml_is_one_of(letter, letters))
        code = meanings[strchr(letters, letter) - letters];
    else if (!yd__yaml_parse_hex(cursor->at + 2, digits, &code))
        code = 0;

    if (code >= 0xDC80 && code <= 0xDCFF) { /* Python's spelling of a file name's stray byte */
        unsigned char byte = (unsigned char)code;
        yd__buffer_append(&cursor->scalar, &byte, 1);
    } else if (code != 0 && yd__utf8_is_character(code)) {
        yd__utf8_append(&cursor->scalar, code);
    } else {
        return YD__YAML_FAIL(cursor,
                             "bad escape '%.2s' inside double quotes; in a path write / for \\, "
                             "or use single quotes",
                             cursor->at);
    }
    cursor->at += 2 + digits;
    return YD__OK;
}

/* Takes blanks, which count only within a line, or a line break with those around it. */
static bool yd__yaml_quoted_gap(yd__yaml_cursor *cursor, int indent)
{
    bool escaped = *cursor->at == '\\';
    cursor->at += escaped;
    const char *start = cursor->at;
    int breaks = yd__yaml_skip_breaks(cursor);
    if (breaks == 0)
        yd__buffer_append(&cursor->scalar, start, (size_t)(cursor->at - start));
    else if (escaped)
        yd__yaml_add_breaks(cursor, breaks - 1);
    else
        yd__yaml_fold(cursor, breaks);
    return breaks == 0 || yd__yaml_line_continues(cursor, indent);
}

static yd__status yd__yaml_scan_quoted(yd__yaml_cursor *cursor, int indent)
{
    int first_line = cursor->line;
    char quote = *cursor->at++;
    while (*cursor->at != '\0') {
        const char *at = cursor->at;
        bool escape = quote == '"' && at[0] == '\\';
        if (yd__yaml_is_blank(*at) || at[escape] == '\n') {
            if (!yd__yaml_quoted_gap(cursor, indent)) break;
        } else if (escape) {
            YD__TRY(yd__yaml_scan_escape(cursor));
        } else {
            if (*at == quote) {
                cursor->at++;
                if (quote == '"' || at[1] != '\'') return YD__OK;
            }
            YD__TRY(yd__yaml_take(cursor));
        }
    }
    return YD__YAML_FAIL_AT(cursor, first_line, "the quote %c is not closed", quote);
}

/* Reads what follows | or >. *margin stays 0 unless a digit gives it. */
static yd__status yd__yaml_block_header(yd__yaml_cursor *cursor, int indent, char *chomp,
                                        int *margin)
{
    for (;; cursor->at++) {
        if (!*chomp && yd__yaml_is_one_of(*cursor->at, "+-"))
            *chomp = *cursor->at;
        else if (!*margin && yd__yaml_is_one_of(*cursor->at, "123456789"))
            *margin = indent + (*cursor->at - '0');
        else
            break;
    }
    cursor->at += strspn(cursor->at, " \t");
    if (*cursor->at == '#') cursor->at += strcspn(cursor->at, "\n");
    if (yd__yaml_ends_line(*cursor->at)) return YD__OK;
    return YD__YAML_FAIL(cursor, "text after | or > belongs on the next line, or in quotes");
}

/* Leaves the cursor at the end of the block's last line. */
static yd__status yd__yaml_scan_block(yd__yaml_cursor *cursor, int indent)
{
    bool folded = *cursor->at++ == '>', started = false, last_folds = false;
    char chomp = '\0';
    int margin = 0, breaks = -1; /* the header's line break is no part of the text */
    indent = YD__MAX(indent, 0);
    YD__TRY(yd__yaml_block_header(cursor, indent, &chomp, &margin));
    while (*cursor->at == '\n') {
        breaks++;
        const char *line = cursor->at + 1;
        int spaces = (int)strspn(line, " ");
        bool empty = yd__yaml_ends_line(line[spaces]) && (margin == 0 || spaces <= margin);
        if (!empty && margin == 0) margin = YD__MAX(spaces, indent + 1);
        if (!empty && spaces < margin) break;
        yd__yaml_next_line(cursor);
        cursor->at += empty ? spaces : margin;
        if (empty) continue;

        bool folds = folded && !yd__yaml_is_blank(*cursor->at);
        if (folds && last_folds)
            yd__yaml_fold(cursor, breaks);
        else
            yd__yaml_add_breaks(cursor, breaks);
        while (!yd__yaml_ends_line(*cursor->at)) YD__TRY(yd__yaml_take(cursor));
        started = true;
        last_folds = folds;
        breaks = 0;
    }
    if (chomp == '+') yd__yaml_add_breaks(cursor, breaks);
    if (chomp == '\0' && started) yd__yaml_add_breaks(cursor, YD__MIN(breaks, 1));
    return YD__OK;
}

yd__status yd__yaml_scan_scalar(yd__yaml_cursor *cursor, yd__yaml_place place, int indent,
                                bool *plain)
{
    cursor->scalar.size = 0;
    *plain = false;
    if (yd__yaml_is_one_of(*cursor->at, "'\"")) return yd__yaml_scan_quoted(cursor, indent);
    if (yd__yaml_is_one_of(*cursor->at, "|>") && place != YD__YAML_FLOW)
        return yd__yaml_scan_block(cursor, indent);
    *plain = true;
    return yd__yaml_scan_plain(cursor, place, indent);
}

/* `words` are separated by single spaces. */
static bool yd__yaml_is_word(const yd__value *value, const char *words)
{
    for (size_t length = 0; *words; words += length + (words[length] == ' ')) {
        length = strcspn(words, " ");
        if (length == value->length && memcmp(words, value->text, length) == 0) return true;
    }
    return false;
}

static yd__value_kind yd__yaml_resolve_number(yd__value *value)
{
    const char *text = value->text, *digits = text + yd__yaml_is_one_of(*text, "+-");
    if (yd__yaml_is_word(value, ".nan .NaN .NAN")) {
        value->real = (double)NAN;
        return YD__VALUE_REAL;
    }
    if (yd__yaml_is_word(value, ".inf .Inf .INF +.inf +.Inf +.INF -.inf -.Inf -.INF")) {
        value->real = *text == '-' ? -HUGE_VAL : HUGE_VAL;
        return YD__VALUE_REAL;
    }
    if (strpbrk(text, ".eE"))
        return yd__parse_real(text, value->length, &value->real) ? YD__VALUE_REAL : YD__VALUE_TEXT;
    /* 010 is eight in YAML 1.1 and ten in 1.2, so it is neither here. */
    if (digits[0] == '0' && digits[1] != '\0') return YD__VALUE_TEXT;
    if (!yd__parse_int(text, value->length, &value->integer)) return YD__VALUE_TEXT;
    value->real = (double)value->integer;
    return YD__VALUE_INT;
}

void yd__yaml_resolve(yd__value *value)
{
    value->integer = yd__yaml_is_word(value, "true True TRUE yes Yes YES on On ON");
    if (value->integer || yd__yaml_is_word(value, "false False FALSE no No NO off Off OFF"))
        value->kind = YD__VALUE_BOOL;
    else if (value->length == 0 || yd__yaml_is_word(value, "~ null Null NULL"))
        value->kind = YD__VALUE_NULL;
    else
        value->kind = yd__yaml_resolve_number(value);
}

/* ======== src/base/yaml_write.c ======== */

/* Writes ASCII only, laid out as PyYAML does, since YOLOv5 reads it in the system's encoding. */

#include <math.h>
#include <string.h>

#define YD__YAML_WORD_START "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_/"

static void yd__yaml_put(yd__buffer *out, const char *text)
{
    yd__buffer_append(out, text, strlen(text));
}

/* Words and ordinary paths, which no YAML reader takes for anything but text. */
static bool yd__yaml_needs_no_quotes(const yd__value *value)
{
    const char *text = value->text;
    if (strspn(text + strspn(text, "."), "/") == 0 && strspn(text, YD__YAML_WORD_START) == 0)
        return false;
    if (strspn(text, YD__YAML_WORD_START "0123456789.- ") != value->length ||
        text[value->length - 1] == ' ')
        return false;
    yd__value unquoted = *value;
    yd__yaml_resolve(&unquoted);
    return unquoted.kind == YD__VALUE_TEXT;
}

static void yd__yaml_write_escaped(const char *text, yd__buffer *out)
{
    yd__yaml_put(out, "\"");
    while (*text) {
        uint32_t code = 0;
        int length = yd__utf8_decode(text, &code);
        if (length == 0) /* Python reads this back as the same byte of a file name */
            yd__buffer_format(out, "\\uDC%02X", (unsigned)code);
        else if (code > 0xFFFF)
            yd__buffer_format(out, "\\U%08X", (unsigned)code);
        else if (code > 0xFF)
            yd__buffer_format(out, "\\u%04X", (unsigned)code);
        else if (code < ' ' || code > '~')
            yd__buffer_format(out, "\\x%02X", (unsigned)code);
        else
            yd__buffer_format(out, "%s%c", strchr("\"\\", *text) ? "\\" : "", *text);
        text += YD__MAX(length, 1);
    }
    yd__yaml_put(out, "\"");
}

static void yd__yaml_write_text(const yd__value *value, yd__buffer *out)
{
    const char *at = value->text;
    while (*at >= ' ' && *at <= '~') at++;
    if (*at != '\0') {
        yd__yaml_write_escaped(value->text, out);
    } else if (yd__yaml_needs_no_quotes(value)) {
        yd__yaml_put(out, value->text);
    } else {
        yd__yaml_put(out, "'");
        for (at = value->text; *at; at++) {
            if (*at == '\'') yd__yaml_put(out, "'");
            yd__buffer_append(out, at, 1);
        }
        yd__yaml_put(out, "'");
    }
}

static void yd__yaml_write_real(double real, yd__buffer *out)
{
    char text[YD__REAL_TEXT_SIZE];
    if (isnan(real)) {
        yd__yaml_put(out, ".nan");
    } else if (isinf(real)) {
        yd__yaml_put(out, real < 0 ? "-.inf" : ".inf");
    } else {
        yd__format_real(text, real);
        yd__yaml_put(out, text);
    }
}

/* A scalar, or an empty list or map. */
static void yd__yaml_write_leaf(const yd__value *value, yd__buffer *out)
{
    switch (value->kind) {
    case YD__VALUE_BOOL: yd__yaml_put(out, value->integer ? "true" : "false"); break;
    case YD__VALUE_INT: yd__buffer_format(out, "%lld", (long long)value->integer); break;
    case YD__VALUE_REAL: yd__yaml_write_real(value->real, out); break;
    case YD__VALUE_TEXT: yd__yaml_write_text(value, out); break;
    case YD__VALUE_LIST:
    case YD__VALUE_TUPLE: yd__yaml_put(out, "[]"); break;
    case YD__VALUE_MAP: yd__yaml_put(out, "{}"); break;
    default: yd__yaml_put(out, "null"); break;
    }
}

static bool yd__yaml_is_block(const yd__value *value)
{
    return (value->kind == YD__VALUE_MAP || yd__value_is_sequence(value)) && value->count > 0;
}

/* The first line is already indented. */
static void yd__yaml_write_node(const yd__value *value, int indent, yd__buffer *out)
{
    if (!yd__yaml_is_block(value)) {
        yd__yaml_write_leaf(value, out);
        yd__yaml_put(out, "\n");
        return;
    }
    for (int i = 0; i < value->count; i++) {
        const yd__value *item = value->items[i];
        int item_indent = indent + 2;
        if (i > 0) yd__buffer_format(out, "%*s", indent, "");
        if (value->kind != YD__VALUE_MAP) {
            yd__yaml_put(out, "- ");
        } else {
            yd__yaml_write_leaf(value->keys[i], out);
            if (yd__value_is_sequence(item)) item_indent = indent;
            if (yd__yaml_is_block(item))
                yd__buffer_format(out, ":\n%*s", item_indent, "");
            else
                yd__yaml_put(out, ": ");
        }
        yd__yaml_write_node(item, item_indent, out);
    }
}

void yd__yaml_write(const yd__value *value, yd__buffer *out)
{
    if (value)
        yd__yaml_write_node(value, 0, out);
    else
        out->failed = true;
}

/* ======== src/format/crc.c ======== */


/* ======== src/format/crc.h ======== */

/* The CRC-32 of zip and PNG. */
#ifndef YD__FORMAT_CRC_H
#define YD__FORMAT_CRC_H

/* Row i holds what each byte adds to the remainder when i more bytes follow it. */
typedef struct yd__crc_table {
    uint32_t rows[16][256];
} yd__crc_table;

YD__SHARED void yd__crc_prepare(yd__crc_table *table);
YD__SHARED uint32_t yd__crc(const yd__crc_table *table, const char *bytes, size_t size);

#endif

/* ======== src/format/bytes.h ======== */

/* Little-endian integers of 1 to 8 bytes, at any alignment. */
#ifndef YD__FORMAT_BYTES_H
#define YD__FORMAT_BYTES_H

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "yolodist needs a little-endian machine"
#endif

#include <string.h>

static inline uint64_t yd__bytes_get(const char *at, int size)
{
    uint64_t number = 0;
    memcpy(&number, at, (size_t)size);
    return number;
}

static inline void yd__bytes_put(yd__buffer *out, uint64_t number, int size)
{
    yd__buffer_append(out, &number, (size_t)size);
}

#endif

/* ======== src/format/crc.c, continued ======== */

void yd__crc_prepare(yd__crc_table *table)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++) crc = (crc >> 1) ^ (crc & 1 ? 0xEDB88320u : 0);
        table->rows[0][byte] = crc;
    }
    for (int row = 1; row < YD__COUNT(table->rows); row++) {
        for (int byte = 0; byte < 256; byte++) {
            uint32_t crc = table->rows[row - 1][byte];
            table->rows[row][byte] = (crc >> 8) ^ table->rows[0][crc & 0xFF];
        }
    }
}

static inline uint32_t yd__crc_word(const uint32_t (*rows)[256], uint64_t word)
{
    return (rows[3][word & 0xFF] ^ rows[2][(word >> 8) & 0xFF]) ^
           (rows[1][(word >> 16) & 0xFF] ^ rows[0][word >> 24]);
}

uint32_t yd__crc(const yd__crc_table *table, const char *bytes, size_t size)
{
    const uint32_t(*rows)[256] = table->rows;
    uint32_t crc = 0xFFFFFFFFu;
    for (; size >= 16; size -= 16, bytes += 16)
        crc = yd__crc_word(rows, yd__bytes_get(bytes + 12, 4)) ^
              yd__crc_word(rows + 4, yd__bytes_get(bytes + 8, 4)) ^
              yd__crc_word(rows + 8, yd__bytes_get(bytes + 4, 4)) ^
              yd__crc_word(rows + 12, yd__bytes_get(bytes, 4) ^ crc);
    for (size_t i = 0; i < size; i++) crc = (crc >> 8) ^ rows[0][(crc ^ (uint8_t)bytes[i]) & 0xFF];
    return ~crc;
}

/* ======== src/format/json.c ======== */


/* ======== src/format/json.h ======== */

/* JSON output. */
#ifndef YD__FORMAT_JSON_H
#define YD__FORMAT_JSON_H

/* Appends an indented document and a newline. Keys become text and tuples lists. Non-finite
 * numbers, bytes, objects and tensors become null, and bytes that are not UTF-8 become U+FFFD. */
YD__SHARED void yd__json_write(const yd__value *value, yd__buffer *out);

#endif

/* ======== src/format/json.c, continued ======== */

#include <inttypes.h>
#include <math.h>

static void yd__json_text(const char *text, size_t size, yd__buffer *out)
{
    yd__buffer_append(out, "\"", 1);
    for (size_t at = 0; at < size;) {
        uint32_t code = 0;
        int length = yd__utf8_decode(text + at, &code);
        if (length == 0)
            yd__buffer_format(out, "\\ufffd");
        else if (code == '"' || code == '\\')
            yd__buffer_format(out, "\\%c", (char)code);
        else if (yd__utf8_is_control(code))
            yd__buffer_format(out, "\\u%04" PRIx32, code);
        else
            yd__buffer_append(out, text + at, (size_t)length);
        at += (size_t)YD__MAX(length, 1);
    }
    yd__buffer_append(out, "\"", 1);
}

/* Any value that needs neither quotes nor brackets. */
static void yd__json_word(const yd__value *value, yd__buffer *out)
{
    char real[YD__REAL_TEXT_SIZE];
    if (value->kind == YD__VALUE_BOOL) {
        yd__buffer_format(out, "%s", value->integer ? "true" : "false");
    } else if (value->kind == YD__VALUE_INT) {
        yd__buffer_format(out, "%" PRId64, value->integer);
    } else if (value->kind == YD__VALUE_REAL && isfinite(value->real)) {
        yd__format_real(real, value->real);
        yd__buffer_format(out, "%s", real);
    } else {
        yd__buffer_format(out, "null");
    }
}

static void yd__json_key(const yd__value *key, yd__buffer *out)
{
    if (key->kind == YD__VALUE_TEXT) {
        yd__json_text(key->text, key->length, out);
    } else {
        yd__buffer_append(out, "\"", 1);
        yd__json_word(key, out);
        yd__buffer_append(out, "\"", 1);
    }
    yd__buffer_format(out, ": ");
}

static void yd__json_value(const yd__value *value, int indent, yd__buffer *out)
{
    bool is_map = value->kind == YD__VALUE_MAP;
    if (value->kind == YD__VALUE_TEXT) {
        yd__json_text(value->text, value->length, out);
    } else if (is_map || yd__value_is_sequence(value)) {
        yd__buffer_append(out, is_map ? "{" : "[", 1);
        for (int i = 0; i < value->count; i++) {
            yd__buffer_format(out, "%s\n%*s", i > 0 ? "," : "", indent + 2, "");
            if (is_map) yd__json_key(value->keys[i], out);
            yd__json_value(value->items[i], indent + 2, out);
        }
        if (value->count > 0) yd__buffer_format(out, "\n%*s", indent, "");
        yd__buffer_append(out, is_map ? "}" : "]", 1);
    } else {
        yd__json_word(value, out);
    }
}

void yd__json_write(const yd__value *value, yd__buffer *out)
{
    yd__json_value(value, 0, out);
    yd__buffer_append(out, "\n", 1);
}

/* ======== src/format/pickle_classes.c ======== */

/* The Python classes that mean something to the reader. */

/* ======== src/format/pickle_machine.h ======== */

/* What the pickle reader, the meanings that it gives to Python's classes, and the writer share. */
#ifndef YD__FORMAT_PICKLE_MACHINE_H
#define YD__FORMAT_PICKLE_MACHINE_H


/* ======== src/format/pickle.h ======== */

/* Python's pickles, as data: no name in one is ever looked up or called. */
#ifndef YD__FORMAT_PICKLE_H
#define YD__FORMAT_PICKLE_H


/* ======== src/format/tensor.h ======== */

/* A tensor in a pickle: a view of elements that something else owns. */
#ifndef YD__FORMAT_TENSOR_H
#define YD__FORMAT_TENSOR_H

enum { YD__TENSOR_MAX_RANK = 8 };

typedef enum yd__element_type {
    YD__ELEMENT_HALF,
    YD__ELEMENT_FLOAT,
    YD__ELEMENT_DOUBLE,
    YD__ELEMENT_INT64,
    YD__ELEMENT_TYPES
} yd__element_type;

typedef struct yd__element_info {
    size_t size;
    const char *storage_class, *numpy_code;
} yd__element_info;

typedef struct yd__tensor_data {
    yd__element_type type;
    const char *data; /* the first element, at any alignment */
    int rank, shape[YD__TENSOR_MAX_RANK];
    size_t strides[YD__TENSOR_MAX_RANK]; /* in elements */
    size_t count;

    /* For writing. */
    yd__element_type stored_type; /* `type`, or HALF for a FLOAT */
    bool is_parameter;
} yd__tensor_data;

YD__SHARED const yd__element_info *yd__element(yd__element_type type);

/* A dense, row-major tensor, whose count must fit a size_t. NULL when memory ran out. */
YD__SHARED yd__value *yd__tensor_new(yd__arena *arena, yd__element_type type, const void *data,
                                     int rank, const int *shape);

/* The tensor, if `value` is one of that shape; else NULL. */
YD__SHARED const yd__tensor_data *yd__tensor_of_shape(const yd__value *value, int rank,
                                                      const int *shape);

/* Each gives all the elements, in row-major order. */
YD__SHARED void yd__tensor_to_floats(const yd__tensor_data *tensor, float *floats);
YD__SHARED void yd__tensor_to_doubles(const yd__tensor_data *tensor, double *doubles);

#endif

/* ======== src/format/pickle.h, continued ======== */

enum { YD__PICKLE_MAX_DEPTH = 100, YD__PICKLE_MAX_BYTES = 256 << 20 };

/* Where a pickle's tensors have their elements. `find` returns NULL for an unknown key. */
typedef struct yd__pickle_storages {
    const char *(*find)(const void *context, const char *key, size_t *size);
    const void *context;
} yd__pickle_storages;

/* Reads the binary protocols, 2 to 5.
 *   OrderedDict, Namespace -> MAP        set -> LIST         path -> TEXT
 *   numpy scalar -> BOOL, INT or REAL    torch tensor, numpy array -> TENSOR
 * Any other class or function, and whatever it would make, is an OBJECT of that dotted name, with
 * the attributes that the pickle gives it. Values may be shared, but the result has no cycle and
 * fits the two limits above, so it is safe to walk. Tensors lie within their storages. */
YD__SHARED yd__status yd__pickle_read(const char *bytes, size_t size,
                                      const yd__pickle_storages *storages, yd__arena *arena,
                                      yd__value **value, yd__error *err);

/* A value that is written as an instance of a class: an OBJECT, a MAP of a class like OrderedDict,
 * or a LIST of one like set. The name is not copied. */
YD__SHARED yd__value *yd__pickle_instance(yd__arena *arena, yd__value_kind kind,
                                          const char *class_name);

/* Appends protocol 2. Tensors must be dense. Each is pushed on the list `tensors`, and its place
 * there is its storage's key. BYTES are written as None. */
YD__SHARED void yd__pickle_write(yd__value *value, yd__arena *arena, yd__value *tensors,
                                 yd__buffer *out);

#endif

/* ======== src/format/pickle_machine.h, continued ======== */

typedef enum yd__pickle_opcode {
    YD__PICKLE_MARK = 0x28,
    YD__PICKLE_EMPTY_TUPLE = 0x29,
    YD__PICKLE_STOP = 0x2E,
    YD__PICKLE_BINBYTES = 0x42,
    YD__PICKLE_SHORT_BINBYTES = 0x43,
    YD__PICKLE_BINFLOAT = 0x47,
    YD__PICKLE_BININT = 0x4A,
    YD__PICKLE_BININT1 = 0x4B,
    YD__PICKLE_BININT2 = 0x4D,
    YD__PICKLE_NONE = 0x4E,
    YD__PICKLE_BINPERSID = 0x51,
    YD__PICKLE_REDUCE = 0x52,
    YD__PICKLE_BINUNICODE = 0x58,
    YD__PICKLE_EMPTY_LIST = 0x5D,
    YD__PICKLE_APPEND = 0x61,
    YD__PICKLE_BUILD = 0x62,
    YD__PICKLE_GLOBAL = 0x63,
    YD__PICKLE_APPENDS = 0x65,
    YD__PICKLE_BINGET = 0x68,
    YD__PICKLE_LONG_BINGET = 0x6A,
    YD__PICKLE_BINPUT = 0x71,
    YD__PICKLE_LONG_BINPUT = 0x72,
    YD__PICKLE_SETITEM = 0x73,
    YD__PICKLE_TUPLE = 0x74,
    YD__PICKLE_SETITEMS = 0x75,
    YD__PICKLE_EMPTY_DICT = 0x7D,
    YD__PICKLE_PROTO = 0x80,
    YD__PICKLE_NEWOBJ = 0x81,
    YD__PICKLE_TUPLE1 = 0x85,
    YD__PICKLE_TUPLE2 = 0x86,
    YD__PICKLE_TUPLE3 = 0x87,
    YD__PICKLE_NEWTRUE = 0x88,
    YD__PICKLE_NEWFALSE = 0x89,
    YD__PICKLE_LONG1 = 0x8A,
    YD__PICKLE_SHORT_BINUNICODE = 0x8C,
    YD__PICKLE_EMPTY_SET = 0x8F,
    YD__PICKLE_ADDITEMS = 0x90,
    YD__PICKLE_STACK_GLOBAL = 0x93,
    YD__PICKLE_MEMOIZE = 0x94,
    YD__PICKLE_FRAME = 0x95
} yd__pickle_opcode;

typedef struct yd__pickle_context {
    const yd__pickle_storages *storages;
    yd__arena *arena;
    yd__error *err;
    size_t allowance; /* of bytes: a short pickle could otherwise copy one long value many times */
} yd__pickle_context;

#define YD__PICKLE_FAIL(context, ...) YD__FAIL((context)->err, YD__ERR_INPUT, __VA_ARGS__)

YD__SHARED yd__status yd__pickle_spend(yd__pickle_context *context, size_t bytes);

/* What REDUCE or NEWOBJ, BINPERSID and BUILD mean. *made is NULL when memory ran out. */
YD__SHARED yd__status yd__pickle_call(yd__pickle_context *context, const yd__value *callable,
                                      const yd__value *args, yd__value **made);
YD__SHARED yd__status yd__pickle_storage(yd__pickle_context *context, const yd__value *id,
                                         yd__value **made);
YD__SHARED yd__status yd__pickle_build(yd__pickle_context *context, yd__value *object,
                                       const yd__value *state);

#endif

/* ======== src/format/pickle_classes.c, continued ======== */

#include <limits.h>

yd__value *yd__pickle_instance(yd__arena *arena, yd__value_kind kind, const char *class_name)
{
    yd__value *value = class_name ? yd__value_new(arena, kind) : NULL;
    if (value) value->text = class_name;
    return value;
}

yd__status yd__pickle_spend(yd__pickle_context *context, size_t bytes)
{
    if (bytes > context->allowance)
        return YD__PICKLE_FAIL(context, "its values take over %d MiB", YD__PICKLE_MAX_BYTES >> 20);
    context->allowance -= bytes;
    return YD__OK;
}

/* NULL unless `tuple` is one, and has an item of that kind there. */
static yd__value *yd__pickle_item(const yd__value *tuple, int index, yd__value_kind kind)
{
    if (!yd__value_is(tuple, YD__VALUE_TUPLE) || index >= tuple->count) return NULL;
    return tuple->items[index]->kind == kind ? tuple->items[index] : NULL;
}

static bool yd__pickle_is_size(const yd__value *value, int64_t most)
{
    return yd__value_is(value, YD__VALUE_INT) && value->integer >= 0 && value->integer <= most;
}

/* A dense tensor of the shape that `sizes` gives, whose bytes can be counted without overflow. */
static yd__status yd__pickle_shaped(yd__pickle_context *context, const yd__value *sizes,
                                    yd__element_type type, const char *data, yd__value **made)
{
    int shape[YD__TENSOR_MAX_RANK] = YD__ZERO;
    size_t bytes = yd__element(type)->size;
    if (!sizes || sizes->count > YD__TENSOR_MAX_RANK)
        return YD__PICKLE_FAIL(context, "a tensor has no shape, or over %d dimensions",
                               YD__TENSOR_MAX_RANK);
    for (int axis = 0; axis < sizes->count; axis++) {
        const yd__value *side = sizes->items[axis];
        if (!yd__pickle_is_size(side, INT_MAX) ||
            __builtin_mul_overflow(bytes, (size_t)YD__MAX(side->integer, 1), &bytes))
            return YD__PICKLE_FAIL(context, "a tensor has an impossible shape");
        shape[axis] = (int)side->integer;
    }
    YD__TRY(yd__pickle_spend(context, sizeof(yd__tensor_data)));
    *made = yd__tensor_new(context->arena, type, data, sizes->count, shape);
    return *made ? YD__OK : YD__FAIL_MEMORY(context->err);
}

/* ("storage", class, key, device, count) becomes a vector of all the elements. */
yd__status yd__pickle_storage(yd__pickle_context *context, const yd__value *id, yd__value **made)
{
    const yd__value *kind = yd__pickle_item(id, 1, YD__VALUE_OBJECT);
    const yd__value *key = yd__pickle_item(id, 2, YD__VALUE_TEXT);
    const yd__value *count = yd__pickle_item(id, 4, YD__VALUE_INT);
    if (!kind || !key || !yd__pickle_is_size(count, INT_MAX))
        return YD__PICKLE_FAIL(context, "a storage is described wrongly");
    for (int i = 0; i < YD__ELEMENT_TYPES; i++) {
        const yd__element_info *element = yd__element((yd__element_type)i);
        if (strcmp(kind->text, element->storage_class) != 0) continue;
        int length = (int)count->integer;
        size_t size = 0;
        const char *data = context->storages->find(context->storages->context, key->text, &size);
        if (!data || size / element->size < (size_t)length)
            return YD__PICKLE_FAIL(context, "storage %.100s is missing or too short", key->text);
        *made = yd__tensor_new(context->arena, (yd__element_type)i, data, 1, &length);
        return yd__pickle_spend(context, sizeof(yd__tensor_data));
    }
    *made = yd__pickle_instance(context->arena, YD__VALUE_OBJECT, kind->text);
    return YD__OK;
}

/* (storage, offset, sizes, strides, ...) */
static yd__status yd__pickle_make_tensor(yd__pickle_context *context, const yd__value *args,
                                         yd__value **made)
{
    const yd__value *storage = yd__pickle_item(args, 0, YD__VALUE_TENSOR);
    const yd__value *offset = yd__pickle_item(args, 1, YD__VALUE_INT);
    const yd__value *strides = yd__pickle_item(args, 3, YD__VALUE_TUPLE);
    if (!storage) return YD__OK; /* its elements are of a type that we have no use for */
    const yd__tensor_data *whole = storage->tensor;
    if (whole->rank != 1 || whole->strides[0] != 1 || !strides ||
        !yd__pickle_is_size(offset, (int64_t)whole->count))
        return YD__PICKLE_FAIL(context, "a tensor is described wrongly");
    const char *first = whole->data + (size_t)offset->integer * yd__element(whole->type)->size;
    YD__TRY(yd__pickle_shaped(context, yd__pickle_item(args, 2, YD__VALUE_TUPLE), whole->type,
                              first, made));

    yd__tensor_data *tensor = (*made)->tensor;
    uint64_t last = (uint64_t)offset->integer;
    for (int axis = 0; axis < tensor->rank; axis++) {
        const yd__value *stride = yd__pickle_item(strides, axis, YD__VALUE_INT);
        if (!yd__pickle_is_size(stride, INT_MAX))
            return YD__PICKLE_FAIL(context, "a tensor has impossible strides");
        tensor->strides[axis] = (size_t)stride->integer;
        if (tensor->count == 0) continue;
        last += (uint64_t)(tensor->shape[axis] - 1) * tensor->strides[axis];
        if (last >= whole->count) break;
    }
    if (tensor->count == 0 || last < whole->count) return YD__OK;
    return YD__PICKLE_FAIL(context, "a tensor reaches beyond its storage");
}

static yd__status yd__pickle_make_parameter(yd__pickle_context *context, const yd__value *args,
                                            yd__value **made)
{
    if (args->count == 0) return YD__PICKLE_FAIL(context, "a parameter has no tensor");
    *made = args->items[0];
    return YD__OK;
}

static yd__status yd__pickle_make_map(yd__pickle_context *context, const yd__value *args,
                                      yd__value **made)
{
    if (args->count == 0) *made = yd__value_new(context->arena, YD__VALUE_MAP);
    return YD__OK;
}

static yd__status yd__pickle_make_set(yd__pickle_context *context, const yd__value *args,
                                      yd__value **made)
{
    *made = args->count == 0 ? yd__value_new(context->arena, YD__VALUE_LIST)
                             : yd__pickle_item(args, 0, YD__VALUE_LIST);
    return YD__OK;
}

/* Protocol 2 spells bytes as (text, "latin1"). */
static yd__status yd__pickle_make_bytes(yd__pickle_context *context, const yd__value *args,
                                        yd__value **made)
{
    const yd__value *text = yd__pickle_item(args, 0, YD__VALUE_TEXT);
    const yd__value *codec = yd__pickle_item(args, 1, YD__VALUE_TEXT);
    if (!text || !codec || strcmp(codec->text, "latin1") != 0) return YD__OK;
    YD__TRY(yd__pickle_spend(context, text->length));
    char *bytes = YD__ARENA_NEW(context->arena, char, text->length + 1);
    *made = yd__value_new(context->arena, YD__VALUE_BYTES);
    if (!bytes || !*made) return YD__FAIL_MEMORY(context->err);
    (*made)->text = bytes;
    for (size_t at = 0; at < text->length;) {
        uint32_t code = 0;
        int length = yd__utf8_decode(text->text + at, &code);
        if (length == 0 || code > 0xFF) return YD__PICKLE_FAIL(context, "bytes are not Latin-1");
        bytes[(*made)->length++] = (char)code;
        at += (size_t)length;
    }
    return YD__OK;
}

static yd__status yd__pickle_make_path(yd__pickle_context *context, const yd__value *args,
                                       yd__value **made)
{
    const char *path = "";
    for (int i = 0; i < args->count; i++) {
        const yd__value *part = yd__pickle_item(args, i, YD__VALUE_TEXT);
        if (!part) return YD__OK;
        YD__TRY(yd__pickle_spend(context, 2 * (strlen(path) + part->length + 1)));
        bool ended = !*path || yd__ends_with(path, "/") || yd__ends_with(path, "\\");
        path = yd__arena_format(context->arena, "%s%s%s", path, ended ? "" : "/", part->text);
        if (!path) return YD__FAIL_MEMORY(context->err);
    }
    *made = yd__value_text(context->arena, *path ? path : ".");
    return YD__OK;
}

static yd__status yd__pickle_make_dtype(yd__pickle_context *context, const yd__value *args,
                                        yd__value **made)
{
    *made = yd__pickle_instance(context->arena, YD__VALUE_OBJECT, "numpy.dtype");
    yd__value_set(context->arena, *made, "code", yd__pickle_item(args, 0, YD__VALUE_TEXT));
    return yd__pickle_spend(context, 4 * sizeof(yd__value));
}

/* Empty for anything but a little-endian dtype. */
static const char *yd__pickle_dtype_code(const yd__value *dtype)
{
    const yd__value *code = dtype && dtype->count == 1 ? yd__value_get(dtype, "code") : NULL;
    return code && code->kind == YD__VALUE_TEXT ? code->text : "";
}

static bool yd__pickle_element_type(const char *code, yd__element_type *type)
{
    for (int i = 0; i < YD__ELEMENT_TYPES; i++) {
        *type = (yd__element_type)i;
        if (strcmp(code, yd__element(*type)->numpy_code) == 0) return true;
    }
    return false;
}

/* (dtype, bytes) */
static yd__status yd__pickle_make_scalar(yd__pickle_context *context, const yd__value *args,
                                         yd__value **made)
{
    const char *code = yd__pickle_dtype_code(yd__pickle_item(args, 0, YD__VALUE_OBJECT));
    const yd__value *bytes = yd__pickle_item(args, 1, YD__VALUE_BYTES);
    yd__tensor_data scalar = YD__ZERO;
    if (!bytes || !code[0] || bytes->length + '0' != (size_t)code[1] || code[2]) return YD__OK;
    if (strcmp(code, "b1") == 0) {
        *made = yd__value_bool(context->arena, bytes->text[0] != 0);
    } else if (strcmp(code, "i4") == 0) {
        *made = yd__value_int(context->arena, (int32_t)yd__bytes_get(bytes->text, 4));
    } else if (strcmp(code, "i8") == 0) {
        *made = yd__value_int(context->arena, (int64_t)yd__bytes_get(bytes->text, 8));
    } else if (yd__pickle_element_type(code, &scalar.type)) {
        scalar.data = bytes->text;
        scalar.count = 1;
        *made = yd__value_real(context->arena, 0);
        if (*made) yd__tensor_to_doubles(&scalar, &(*made)->real);
    }
    return YD__OK;
}

static yd__status yd__pickle_make_array(yd__pickle_context *context, const yd__value *args,
                                        yd__value **made)
{
    const yd__value *kind = yd__pickle_item(args, 0, YD__VALUE_OBJECT);
    if (kind) *made = yd__pickle_instance(context->arena, YD__VALUE_OBJECT, kind->text);
    return YD__OK;
}

/* One that leaves *made NULL gets an opaque object. */
static const struct {
    const char *name;
    yd__status (*make)(yd__pickle_context *context, const yd__value *args, yd__value **made);
} yd__pickle_makers[] = {
    {"collections.OrderedDict", yd__pickle_make_map},
    {"torch._utils._rebuild_tensor_v2", yd__pickle_make_tensor},
    {"torch._utils._rebuild_parameter", yd__pickle_make_parameter},
    {"torch._utils._rebuild_parameter_with_state", yd__pickle_make_parameter},
    {"__builtin__.set", yd__pickle_make_set},
    {"builtins.set", yd__pickle_make_set},
    {"_codecs.encode", yd__pickle_make_bytes},
    {"numpy.dtype", yd__pickle_make_dtype},
    {"numpy.core.multiarray.scalar", yd__pickle_make_scalar},
    {"numpy._core.multiarray.scalar", yd__pickle_make_scalar},
    {"numpy.core.multiarray._reconstruct", yd__pickle_make_array},
    {"numpy._core.multiarray._reconstruct", yd__pickle_make_array},
    {"pathlib.PosixPath", yd__pickle_make_path},
    {"pathlib.WindowsPath", yd__pickle_make_path},
    {"pathlib._local.PosixPath", yd__pickle_make_path},
    {"pathlib._local.WindowsPath", yd__pickle_make_path},
};

yd__status yd__pickle_call(yd__pickle_context *context, const yd__value *callable,
                           const yd__value *args, yd__value **made)
{
    *made = NULL;
    if (callable->kind != YD__VALUE_OBJECT || args->kind != YD__VALUE_TUPLE)
        return YD__PICKLE_FAIL(context, "a call lacks its function or its arguments");
    for (int i = 0; i < YD__COUNT(yd__pickle_makers); i++)
        if (strcmp(callable->text, yd__pickle_makers[i].name) == 0)
            YD__TRY(yd__pickle_makers[i].make(context, args, made));
    if (!*made) *made = yd__pickle_instance(context->arena, YD__VALUE_OBJECT, callable->text);
    return YD__OK;
}

/* (version, shape, dtype, is column-major, bytes) */
static yd__status yd__pickle_build_array(yd__pickle_context *context, yd__value *array,
                                         const yd__value *state)
{
    const char *code = yd__pickle_dtype_code(yd__pickle_item(state, 2, YD__VALUE_OBJECT));
    const yd__value *by_column = yd__pickle_item(state, 3, YD__VALUE_BOOL);
    const yd__value *bytes = yd__pickle_item(state, 4, YD__VALUE_BYTES);
    yd__element_type type = YD__ELEMENT_HALF;
    if (!by_column || !bytes || !yd__pickle_element_type(code, &type)) return YD__OK;

    yd__value *made = NULL;
    YD__TRY(yd__pickle_shaped(context, yd__pickle_item(state, 1, YD__VALUE_TUPLE), type,
                              bytes->text, &made));
    yd__tensor_data *tensor = made->tensor;
    if (tensor->count * yd__element(type)->size != bytes->length)
        return YD__PICKLE_FAIL(context, "an array's shape does not match its bytes");
    size_t stride = 1;
    for (int axis = 0; by_column->integer && axis < tensor->rank; axis++) {
        tensor->strides[axis] = stride;
        stride *= (size_t)tensor->shape[axis];
    }
    *array = *made;
    return YD__OK;
}

yd__status yd__pickle_build(yd__pickle_context *context, yd__value *object, const yd__value *state)
{
    if (object->kind != YD__VALUE_OBJECT) return YD__OK; /* a state dict's _metadata, say */
    if (strcmp(object->text, "numpy.ndarray") == 0)
        return yd__pickle_build_array(context, object, state);
    if (strcmp(object->text, "numpy.dtype") == 0) {
        const yd__value *order = yd__pickle_item(state, 1, YD__VALUE_TEXT);
        if (order && order->text[0] == '>') object->count = 0;
        return YD__OK;
    }
    if (state->kind != YD__VALUE_MAP) return YD__OK;
    YD__TRY(yd__pickle_spend(context, (size_t)state->count * sizeof(yd__value)));
    for (int i = 0; i < state->count; i++)
        yd__value_pair(context->arena, object, state->keys[i], state->items[i]);
    if (strcmp(object->text, "argparse.Namespace") == 0) {
        object->kind = YD__VALUE_MAP;
        object->text = NULL;
    }
    return YD__OK;
}

/* ======== src/format/pickle_read.c ======== */

/* The pickle's stack machine. */

/* Each instruction is charged for one value and its places on the stack and in a container. */
enum {
    YD__PICKLE_STEP_BYTES = 128,
    YD__PICKLE_MAX_MEMO = YD__PICKLE_MAX_BYTES / YD__PICKLE_STEP_BYTES,
    YD__PICKLE_MAX_NAME = 500
};

typedef struct yd__pickle_reader {
    yd__pickle_context context;
    const char *at, *end;
    yd__value **stack; /* a mark is a NULL */
    size_t depth, stack_capacity;
    yd__value **memo;
    size_t memo_count, memo_capacity;
} yd__pickle_reader;

static yd__status yd__pickle_take(yd__pickle_reader *reader, uint64_t size, const char **bytes)
{
    if (size > (uint64_t)(reader->end - reader->at))
        return YD__PICKLE_FAIL(&reader->context, "it ends too soon");
    *bytes = reader->at;
    reader->at += size;
    return YD__OK;
}

static yd__status yd__pickle_number(yd__pickle_reader *reader, int size, uint64_t *number)
{
    const char *bytes = NULL;
    YD__TRY(yd__pickle_take(reader, (uint64_t)size, &bytes));
    *number = yd__bytes_get(bytes, size);
    return YD__OK;
}

static yd__status yd__pickle_push_slot(yd__pickle_reader *reader, yd__value *value)
{
    yd__value **stack = (yd__value **)yd__grow(reader->stack, &reader->stack_capacity,
                                               reader->depth + 1, sizeof(yd__value *));
    if (!stack) return YD__FAIL_MEMORY(reader->context.err);
    reader->stack = stack;
    stack[reader->depth++] = value;
    return YD__OK;
}

static yd__status yd__pickle_push(yd__pickle_reader *reader, yd__value *value)
{
    return value ? yd__pickle_push_slot(reader, value) : YD__FAIL_MEMORY(reader->context.err);
}

static yd__status yd__pickle_push_new(yd__pickle_reader *reader, yd__value_kind kind)
{
    return yd__pickle_push(reader, yd__value_new(reader->context.arena, kind));
}

/* Values just taken off the stack. They stay valid until the next push. */
typedef struct yd__pickle_operands {
    yd__value **items;
    size_t count;
} yd__pickle_operands;

enum { YD__PICKLE_TO_MARK = -1 };

static yd__status yd__pickle_pop(yd__pickle_reader *reader, int wanted, yd__pickle_operands *popped)
{
    bool to_mark = wanted == YD__PICKLE_TO_MARK;
    size_t count = 0, most = to_mark ? reader->depth : YD__MIN(reader->depth, (size_t)wanted);
    while (count < most && reader->stack[reader->depth - count - 1]) count++;
    if (to_mark ? count == reader->depth : count < (size_t)wanted)
        return YD__PICKLE_FAIL(&reader->context, "an instruction lacks its operands");
    popped->items = reader->stack + reader->depth - count;
    popped->count = count;
    reader->depth -= count + to_mark;
    return YD__OK;
}

static yd__status yd__pickle_top(yd__pickle_reader *reader, yd__value **top)
{
    *top = reader->depth > 0 ? reader->stack[reader->depth - 1] : NULL;
    return *top ? YD__OK : YD__PICKLE_FAIL(&reader->context, "an instruction lacks its object");
}

static yd__status yd__pickle_read_int(yd__pickle_reader *reader, uint64_t size, bool is_signed)
{
    yd__arena *arena = reader->context.arena;
    const char *bytes = NULL;
    YD__TRY(yd__pickle_take(reader, size, &bytes));
    if (size > 8)
        return yd__pickle_push(reader,
                               yd__pickle_instance(arena, YD__VALUE_OBJECT, "builtins.int"));
    int64_t number = is_signed && size > 0 && (bytes[size - 1] & 0x80) ? -1 : 0;
    memcpy(&number, bytes, size);
    return yd__pickle_push(reader, yd__value_int(arena, number));
}

static yd__status yd__pickle_read_real(yd__pickle_reader *reader)
{
    uint64_t bits = 0;
    double real = 0;
    YD__TRY(yd__pickle_number(reader, 8, &bits));
    bits = __builtin_bswap64(bits);
    memcpy(&real, &bits, sizeof real);
    return yd__pickle_push(reader, yd__value_real(reader->context.arena, real));
}

/* Python keeps a file name's stray bytes as U+DC80 to U+DCFF. Returns the new length. */
static size_t yd__pickle_restore_bytes(char *text, size_t length)
{
    size_t kept = 0;
    for (size_t at = 0; at < length; at++) {
        const uint8_t *next = (const uint8_t *)text + at;
        bool stray = length - at >= 3 && next[0] == 0xED && (next[1] & 0xFE) == 0xB2;
        text[kept++] = (char)(stray ? 0x80 | (next[1] & 1) << 6 | (next[2] & 0x3F) : next[0]);
        if (stray) at += 2;
    }
    text[kept] = '\0';
    return kept;
}

static yd__status yd__pickle_read_string(yd__pickle_reader *reader, yd__value_kind kind,
                                         int length_size)
{
    uint64_t length = 0;
    const char *bytes = NULL;
    YD__TRY(yd__pickle_number(reader, length_size, &length));
    YD__TRY(yd__pickle_take(reader, length, &bytes));
    YD__TRY(yd__pickle_spend(&reader->context, length));
    char *text = yd__arena_text(reader->context.arena, bytes, length);
    yd__value *value = yd__value_new(reader->context.arena, kind);
    if (!text || !value) return YD__FAIL_MEMORY(reader->context.err);
    value->text = text;
    value->length = kind == YD__VALUE_TEXT ? yd__pickle_restore_bytes(text, length) : length;
    return yd__pickle_push(reader, value);
}

static yd__status yd__pickle_push_global(yd__pickle_reader *reader, const char *const parts[2],
                                         const size_t lengths[2])
{
    yd__arena *arena = reader->context.arena;
    if (lengths[0] + lengths[1] > YD__PICKLE_MAX_NAME)
        return YD__PICKLE_FAIL(&reader->context, "a class's name is too long");
    YD__TRY(yd__pickle_spend(&reader->context, lengths[0] + lengths[1]));
    const char *name =
        yd__arena_format(arena, "%.*s.%.*s", (int)lengths[0], parts[0], (int)lengths[1], parts[1]);
    return yd__pickle_push(reader, yd__pickle_instance(arena, YD__VALUE_OBJECT, name));
}

static yd__status yd__pickle_read_global(yd__pickle_reader *reader)
{
    const char *parts[2] = YD__ZERO;
    size_t lengths[2] = YD__ZERO;
    for (int i = 0; i < 2; i++) {
        const char *end =
            (const char *)memchr(reader->at, '\n', (size_t)(reader->end - reader->at));
        lengths[i] = (size_t)((end ? end : reader->end) - reader->at);
        YD__TRY(yd__pickle_take(reader, lengths[i] + 1, &parts[i]));
    }
    return yd__pickle_push_global(reader, parts, lengths);
}

static yd__status yd__pickle_stack_global(yd__pickle_reader *reader)
{
    yd__pickle_operands names = YD__ZERO;
    YD__TRY(yd__pickle_pop(reader, 2, &names));
    if (names.items[0]->kind != YD__VALUE_TEXT || names.items[1]->kind != YD__VALUE_TEXT)
        return YD__PICKLE_FAIL(&reader->context, "a class's name is not text");
    const char *parts[2] = {names.items[0]->text, names.items[1]->text};
    size_t lengths[2] = {names.items[0]->length, names.items[1]->length};
    return yd__pickle_push_global(reader, parts, lengths);
}

/* With an `index_size` of 0, takes the next free place. */
static yd__status yd__pickle_remember(yd__pickle_reader *reader, int index_size)
{
    uint64_t index = reader->memo_count;
    yd__value *top = NULL;
    if (index_size > 0) YD__TRY(yd__pickle_number(reader, index_size, &index));
    YD__TRY(yd__pickle_top(reader, &top));
    if (index >= YD__PICKLE_MAX_MEMO)
        return YD__PICKLE_FAIL(&reader->context, "its memo is too large");
    yd__value **memo = (yd__value **)yd__grow(reader->memo, &reader->memo_capacity, index + 1,
                                              sizeof(yd__value *));
    if (!memo) return YD__FAIL_MEMORY(reader->context.err);
    reader->memo = memo;
    while (reader->memo_count <= index) memo[reader->memo_count++] = NULL;
    memo[index] = top;
    return YD__OK;
}

static yd__status yd__pickle_recall(yd__pickle_reader *reader, int index_size)
{
    uint64_t index = 0;
    YD__TRY(yd__pickle_number(reader, index_size, &index));
    if (index >= reader->memo_count || !reader->memo[index])
        return YD__PICKLE_FAIL(&reader->context, "it refers to a value that it never stored");
    return yd__pickle_push(reader, reader->memo[index]);
}

static yd__status yd__pickle_make_tuple(yd__pickle_reader *reader, int count)
{
    yd__pickle_operands popped = YD__ZERO;
    YD__TRY(yd__pickle_pop(reader, count, &popped));
    yd__value *tuple = yd__value_new(reader->context.arena, YD__VALUE_TUPLE);
    for (size_t i = 0; i < popped.count; i++)
        yd__value_push(reader->context.arena, tuple, popped.items[i]);
    return yd__pickle_push(reader, tuple);
}

/* Adds items to a LIST, or pairs to a MAP. An opaque object, such as a deque, drops them. */
static yd__status yd__pickle_extend(yd__pickle_reader *reader, yd__value_kind kind, int count)
{
    yd__pickle_operands popped = YD__ZERO;
    yd__value *target = NULL;
    YD__TRY(yd__pickle_pop(reader, count, &popped));
    YD__TRY(yd__pickle_top(reader, &target));
    if (target->kind == YD__VALUE_OBJECT) return YD__OK;
    size_t step = kind == YD__VALUE_MAP ? 2 : 1;
    if (target->kind != kind || popped.count % step != 0)
        return YD__PICKLE_FAIL(&reader->context, "items are added to what cannot hold them");
    for (size_t i = 0; i < popped.count; i += step) {
        if (kind == YD__VALUE_MAP)
            yd__value_pair(reader->context.arena, target, popped.items[i], popped.items[i + 1]);
        else
            yd__value_push(reader->context.arena, target, popped.items[i]);
    }
    return YD__OK;
}

/* The instructions whose meaning depends on a class. */
static yd__status yd__pickle_apply(yd__pickle_reader *reader, int opcode)
{
    yd__pickle_operands popped = YD__ZERO;
    yd__value *value = NULL;
    bool call = opcode == YD__PICKLE_REDUCE || opcode == YD__PICKLE_NEWOBJ;
    YD__TRY(yd__pickle_pop(reader, call ? 2 : 1, &popped));
    if (opcode == YD__PICKLE_BUILD) {
        YD__TRY(yd__pickle_top(reader, &value));
        return yd__pickle_build(&reader->context, value, popped.items[0]);
    }
    YD__TRY(call ? yd__pickle_call(&reader->context, popped.items[0], popped.items[1], &value)
                 : yd__pickle_storage(&reader->context, popped.items[0], &value));
    return yd__pickle_push(reader, value);
}

static yd__status yd__pickle_step(yd__pickle_reader *reader, int opcode)
{
    yd__arena *arena = reader->context.arena;
    uint64_t number = 0;
    switch (opcode) {
    case YD__PICKLE_PROTO: return yd__pickle_number(reader, 1, &number);
    case YD__PICKLE_FRAME: return yd__pickle_number(reader, 8, &number);
    case YD__PICKLE_MARK: return yd__pickle_push_slot(reader, NULL);
    case YD__PICKLE_NONE: return yd__pickle_push_new(reader, YD__VALUE_NULL);
    case YD__PICKLE_NEWTRUE: return yd__pickle_push(reader, yd__value_bool(arena, true));
    case YD__PICKLE_NEWFALSE: return yd__pickle_push(reader, yd__value_bool(arena, false));
    case YD__PICKLE_BININT: return yd__pickle_read_int(reader, 4, true);
    case YD__PICKLE_BININT1: return yd__pickle_read_int(reader, 1, false);
    case YD__PICKLE_BININT2: return yd__pickle_read_int(reader, 2, false);
    case YD__PICKLE_LONG1:
        YD__TRY(yd__pickle_number(reader, 1, &number));
        return yd__pickle_read_int(reader, number, true);
    case YD__PICKLE_BINFLOAT: return yd__pickle_read_real(reader);
    case YD__PICKLE_BINUNICODE: return yd__pickle_read_string(reader, YD__VALUE_TEXT, 4);
    case YD__PICKLE_SHORT_BINUNICODE: return yd__pickle_read_string(reader, YD__VALUE_TEXT, 1);
    case YD__PICKLE_BINBYTES: return yd__pickle_read_string(reader, YD__VALUE_BYTES, 4);
    case YD__PICKLE_SHORT_BINBYTES: return yd__pickle_read_string(reader, YD__VALUE_BYTES, 1);
    case YD__PICKLE_EMPTY_TUPLE: return yd__pickle_push_new(reader, YD__VALUE_TUPLE);
    case YD__PICKLE_TUPLE: return yd__pickle_make_tuple(reader, YD__PICKLE_TO_MARK);
    case YD__PICKLE_TUPLE1: return yd__pickle_make_tuple(reader, 1);
    case YD__PICKLE_TUPLE2: return yd__pickle_make_tuple(reader, 2);
    case YD__PICKLE_TUPLE3: return yd__pickle_make_tuple(reader, 3);
    case YD__PICKLE_EMPTY_LIST:
    case YD__PICKLE_EMPTY_SET: return yd__pickle_push_new(reader, YD__VALUE_LIST);
    case YD__PICKLE_APPEND: return yd__pickle_extend(reader, YD__VALUE_LIST, 1);
    case YD__PICKLE_APPENDS:
    case YD__PICKLE_ADDITEMS: return yd__pickle_extend(reader, YD__VALUE_LIST, YD__PICKLE_TO_MARK);
    case YD__PICKLE_EMPTY_DICT: return yd__pickle_push_new(reader, YD__VALUE_MAP);
    case YD__PICKLE_SETITEM: return yd__pickle_extend(reader, YD__VALUE_MAP, 2);
    case YD__PICKLE_SETITEMS: return yd__pickle_extend(reader, YD__VALUE_MAP, YD__PICKLE_TO_MARK);
    case YD__PICKLE_GLOBAL: return yd__pickle_read_global(reader);
    case YD__PICKLE_STACK_GLOBAL: return yd__pickle_stack_global(reader);
    case YD__PICKLE_REDUCE:
    case YD__PICKLE_NEWOBJ:
    case YD__PICKLE_BUILD:
    case YD__PICKLE_BINPERSID: return yd__pickle_apply(reader, opcode);
    case YD__PICKLE_MEMOIZE: return yd__pickle_remember(reader, 0);
    case YD__PICKLE_BINPUT: return yd__pickle_remember(reader, 1);
    case YD__PICKLE_LONG_BINPUT: return yd__pickle_remember(reader, 4);
    case YD__PICKLE_BINGET: return yd__pickle_recall(reader, 1);
    case YD__PICKLE_LONG_BINGET: return yd__pickle_recall(reader, 4);
    default:
        return YD__PICKLE_FAIL(&reader->context, "instruction 0x%02x is not supported", opcode);
    }
}

static yd__status yd__pickle_run(yd__pickle_reader *reader, yd__value **value)
{
    for (;;) {
        uint64_t opcode = 0;
        YD__TRY(yd__pickle_number(reader, 1, &opcode));
        if (opcode == YD__PICKLE_STOP) break;
        YD__TRY(yd__pickle_spend(&reader->context, YD__PICKLE_STEP_BYTES));
        YD__TRY(yd__pickle_step(reader, (int)opcode));
        if (reader->context.arena->failed) return YD__FAIL_MEMORY(reader->context.err);
    }
    YD__TRY(yd__pickle_top(reader, value));
    if (yd__value_fits(*value, YD__PICKLE_MAX_DEPTH, YD__PICKLE_MAX_BYTES)) return YD__OK;
    return YD__PICKLE_FAIL(&reader->context,
                           "its values contain themselves, nest over %d deep or take over %d MiB",
                           YD__PICKLE_MAX_DEPTH, YD__PICKLE_MAX_BYTES >> 20);
}

yd__status yd__pickle_read(const char *bytes, size_t size, const yd__pickle_storages *storages,
                           yd__arena *arena, yd__value **value, yd__error *err)
{
    yd__pickle_context context = {storages, arena, err, YD__PICKLE_MAX_BYTES};
    yd__pickle_reader reader = YD__ZERO;
    reader.context = context;
    reader.at = bytes;
    reader.end = bytes + size;
    yd__status status = yd__pickle_run(&reader, value);
    if (status == YD__ERR_INPUT)
        yd__error_prefix(err, "its pickle cannot be read at byte %td", reader.at - bytes);
    yd__free(reader.stack);
    yd__free(reader.memo);
    return status;
}

/* ======== src/format/pickle_write.c ======== */


/* A model repeats the same few names thousands of times, so the recent ones are memoised. */
typedef struct yd__pickle_memo_slot {
    const char *text;
    bool is_class;
    uint32_t index;
} yd__pickle_memo_slot;

typedef struct yd__pickle_writer {
    yd__buffer *out;
    yd__arena *arena;
    yd__value *tensors;
    yd__pickle_memo_slot slots[1024];
    uint32_t memo_count;
} yd__pickle_writer;

static void yd__pickle_put(yd__pickle_writer *writer, yd__pickle_opcode opcode)
{
    yd__bytes_put(writer->out, (uint64_t)opcode, 1);
}

static void yd__pickle_put_with(yd__pickle_writer *writer, yd__pickle_opcode opcode,
                                uint64_t operand, int size)
{
    yd__pickle_put(writer, opcode);
    yd__bytes_put(writer->out, operand, size);
}

static void yd__pickle_put_int(yd__pickle_writer *writer, int64_t number)
{
    if (number >= 0 && number <= UINT8_MAX) {
        yd__pickle_put_with(writer, YD__PICKLE_BININT1, (uint64_t)number, 1);
    } else if (number >= INT32_MIN && number <= INT32_MAX) {
        yd__pickle_put_with(writer, YD__PICKLE_BININT, (uint64_t)number, 4);
    } else {
        yd__pickle_put_with(writer, YD__PICKLE_LONG1, 8, 1);
        yd__bytes_put(writer->out, (uint64_t)number, 8);
    }
}

static void yd__pickle_put_real(yd__pickle_writer *writer, double real)
{
    uint64_t bits = 0;
    memcpy(&bits, &real, sizeof bits);
    yd__pickle_put_with(writer, YD__PICKLE_BINFLOAT, __builtin_bswap64(bits), 8);
}

/* A byte that is not UTF-8 goes out as Python keeps it in a file name, from U+DC80 on. */
static void yd__pickle_put_unicode(yd__pickle_writer *writer, const char *text)
{
    yd__buffer *out = writer->out;
    yd__pickle_put_with(writer, YD__PICKLE_BINUNICODE, 0, 4);
    size_t start = out->size;
    while (*text) {
        uint32_t code = 0;
        int length = yd__utf8_decode(text, &code);
        yd__utf8_append(out, length > 0 ? code : 0xDC00u + (uint8_t)*text);
        text += YD__MAX(length, 1);
    }
    uint32_t size = (uint32_t)(out->size - start);
    if (!out->failed) memcpy(out->data + start - sizeof size, &size, sizeof size);
}

/* A text, or the class of that dotted name. It must outlive the writer. */
static void yd__pickle_put_name(yd__pickle_writer *writer, const char *text, bool is_class)
{
    yd__pickle_memo_slot *slot =
        &writer->slots[yd__hash(is_class, text, strlen(text)) % YD__COUNT(writer->slots)];
    if (slot->text && slot->is_class == is_class && strcmp(slot->text, text) == 0) {
        bool small = slot->index <= UINT8_MAX;
        yd__pickle_put_with(writer, small ? YD__PICKLE_BINGET : YD__PICKLE_LONG_BINGET, slot->index,
                            small ? 1 : 4);
        return;
    }
    if (is_class) {
        const char *dot = strrchr(text, '.');
        yd__pickle_put(writer, YD__PICKLE_GLOBAL);
        yd__buffer_format(writer->out, "%.*s\n%s\n", (int)(dot - text), text, dot + 1);
    } else {
        yd__pickle_put_unicode(writer, text);
    }
    slot->text = text;
    slot->is_class = is_class;
    slot->index = writer->memo_count++;
    yd__pickle_put_with(writer, YD__PICKLE_LONG_BINPUT, slot->index, 4);
}

/* `how` is REDUCE or NEWOBJ, without arguments. */
static void yd__pickle_put_empty(yd__pickle_writer *writer, const char *class_name,
                                 yd__pickle_opcode how)
{
    yd__pickle_put_name(writer, class_name, true);
    yd__pickle_put(writer, YD__PICKLE_EMPTY_TUPLE);
    yd__pickle_put(writer, how);
}

static void yd__pickle_put_storage(yd__pickle_writer *writer, yd__value *value)
{
    char key[16];
    yd__format(key, sizeof key, "%d", writer->tensors->count);
    yd__value_push(writer->arena, writer->tensors, value);
    yd__pickle_put(writer, YD__PICKLE_MARK);
    yd__pickle_put_name(writer, "storage", false);
    yd__pickle_put_name(writer, yd__element(value->tensor->stored_type)->storage_class, true);
    yd__pickle_put_unicode(writer, key);
    yd__pickle_put_name(writer, "cpu", false);
    yd__pickle_put_int(writer, (int64_t)value->tensor->count);
    yd__pickle_put(writer, YD__PICKLE_TUPLE);
    yd__pickle_put(writer, YD__PICKLE_BINPERSID);
}

static void yd__pickle_put_tensor(yd__pickle_writer *writer, yd__value *value)
{
    const yd__tensor_data *tensor = value->tensor;
    if (tensor->is_parameter) {
        yd__pickle_put_name(writer, "torch._utils._rebuild_parameter", true);
        yd__pickle_put(writer, YD__PICKLE_MARK);
    }
    yd__pickle_put_name(writer, "torch._utils._rebuild_tensor_v2", true);
    yd__pickle_put(writer, YD__PICKLE_MARK);
    yd__pickle_put_storage(writer, value);
    yd__pickle_put_int(writer, 0);
    yd__pickle_put(writer, YD__PICKLE_MARK);
    for (int axis = 0; axis < tensor->rank; axis++) yd__pickle_put_int(writer, tensor->shape[axis]);
    yd__pickle_put(writer, YD__PICKLE_TUPLE);
    yd__pickle_put(writer, YD__PICKLE_MARK);
    for (int axis = 0; axis < tensor->rank; axis++)
        yd__pickle_put_int(writer, (int64_t)tensor->strides[axis]);
    yd__pickle_put(writer, YD__PICKLE_TUPLE);
    /* Both calls end with requires_grad and the hooks. */
    for (int call = 0; call < 1 + tensor->is_parameter; call++) {
        yd__pickle_put(writer, YD__PICKLE_NEWFALSE);
        yd__pickle_put_empty(writer, "collections.OrderedDict", YD__PICKLE_REDUCE);
        yd__pickle_put(writer, YD__PICKLE_TUPLE);
        yd__pickle_put(writer, YD__PICKLE_REDUCE);
    }
}

static void yd__pickle_put_value(yd__pickle_writer *writer, yd__value *value);

/* `closing` consumes the items, or the keys and items. */
static void yd__pickle_put_items(yd__pickle_writer *writer, const yd__value *value,
                                 yd__pickle_opcode closing)
{
    if (value->count == 0 && closing != YD__PICKLE_TUPLE) return;
    yd__pickle_put(writer, YD__PICKLE_MARK);
    for (int i = 0; i < value->count; i++) {
        if (value->keys) yd__pickle_put_value(writer, value->keys[i]);
        yd__pickle_put_value(writer, value->items[i]);
    }
    yd__pickle_put(writer, closing);
}

static void yd__pickle_put_list(yd__pickle_writer *writer, const yd__value *list)
{
    if (list->text) yd__pickle_put_name(writer, list->text, true);
    yd__pickle_put(writer, YD__PICKLE_EMPTY_LIST);
    yd__pickle_put_items(writer, list, YD__PICKLE_APPENDS);
    if (!list->text) return;
    yd__pickle_put(writer, YD__PICKLE_TUPLE1);
    yd__pickle_put(writer, YD__PICKLE_REDUCE);
}

/* A MAP, or an OBJECT and its attributes. */
static void yd__pickle_put_map(yd__pickle_writer *writer, const yd__value *map)
{
    bool is_object = map->kind == YD__VALUE_OBJECT;
    if (map->text)
        yd__pickle_put_empty(writer, map->text, is_object ? YD__PICKLE_NEWOBJ : YD__PICKLE_REDUCE);
    if (is_object || !map->text) yd__pickle_put(writer, YD__PICKLE_EMPTY_DICT);
    yd__pickle_put_items(writer, map, YD__PICKLE_SETITEMS);
    if (is_object) yd__pickle_put(writer, YD__PICKLE_BUILD);
}

static void yd__pickle_put_value(yd__pickle_writer *writer, yd__value *value)
{
    switch (value->kind) {
    case YD__VALUE_NULL:
    case YD__VALUE_BYTES: yd__pickle_put(writer, YD__PICKLE_NONE); break;
    case YD__VALUE_BOOL:
        yd__pickle_put(writer, value->integer ? YD__PICKLE_NEWTRUE : YD__PICKLE_NEWFALSE);
        break;
    case YD__VALUE_INT: yd__pickle_put_int(writer, value->integer); break;
    case YD__VALUE_REAL: yd__pickle_put_real(writer, value->real); break;
    case YD__VALUE_TEXT: yd__pickle_put_name(writer, value->text, false); break;
    case YD__VALUE_LIST: yd__pickle_put_list(writer, value); break;
    case YD__VALUE_TUPLE: yd__pickle_put_items(writer, value, YD__PICKLE_TUPLE); break;
    case YD__VALUE_MAP:
    case YD__VALUE_OBJECT: yd__pickle_put_map(writer, value); break;
    case YD__VALUE_TENSOR: yd__pickle_put_tensor(writer, value); break;
    }
}

void yd__pickle_write(yd__value *value, yd__arena *arena, yd__value *tensors, yd__buffer *out)
{
    yd__pickle_writer writer = YD__ZERO;
    writer.out = out;
    writer.arena = arena;
    writer.tensors = tensors;
    yd__pickle_put_with(&writer, YD__PICKLE_PROTO, 2, 1);
    yd__pickle_put_value(&writer, value);
    yd__pickle_put(&writer, YD__PICKLE_STOP);
}

/* ======== src/format/tensor.c ======== */


const yd__element_info *yd__element(yd__element_type type)
{
    static const yd__element_info infos[YD__ELEMENT_TYPES] = {
        {2, "torch.HalfStorage", "f2"},
        {4, "torch.FloatStorage", "f4"},
        {8, "torch.DoubleStorage", "f8"},
        {8, "torch.LongStorage", "i8"},
    };
    return &infos[type];
}

yd__value *yd__tensor_new(yd__arena *arena, yd__element_type type, const void *data, int rank,
                          const int *shape)
{
    yd__value *value = yd__value_new(arena, YD__VALUE_TENSOR);
    yd__tensor_data *tensor = YD__ARENA_NEW(arena, yd__tensor_data, 1);
    if (!value || !tensor) return NULL;
    value->tensor = tensor;
    tensor->type = tensor->stored_type = type;
    tensor->data = (const char *)data;
    tensor->rank = rank;
    tensor->count = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        tensor->shape[axis] = shape[axis];
        tensor->strides[axis] = tensor->count;
        tensor->count *= (size_t)shape[axis];
    }
    return value;
}

const yd__tensor_data *yd__tensor_of_shape(const yd__value *value, int rank, const int *shape)
{
    if (!yd__value_is(value, YD__VALUE_TENSOR) || value->tensor->rank != rank) return NULL;
    for (int axis = 0; axis < rank; axis++)
        if (value->tensor->shape[axis] != shape[axis]) return NULL;
    return value->tensor;
}

static bool yd__tensor_is_dense(const yd__tensor_data *tensor)
{
    size_t stride = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        if (tensor->shape[axis] > 1 && tensor->strides[axis] != stride) return false;
        stride *= (size_t)tensor->shape[axis];
    }
    return true;
}

static double yd__tensor_element(const yd__tensor_data *tensor, size_t index)
{
    size_t offset = 0;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        offset += index % (size_t)tensor->shape[axis] * tensor->strides[axis];
        index /= (size_t)tensor->shape[axis];
    }
    const char *at = tensor->data + offset * yd__element(tensor->type)->size;
    float single = 0;
    double wide = 0;
    switch (tensor->type) {
    case YD__ELEMENT_HALF: yd__halves_to_floats(&single, at, 1); return single;
    case YD__ELEMENT_FLOAT: memcpy(&single, at, sizeof single); return single;
    case YD__ELEMENT_DOUBLE: memcpy(&wide, at, sizeof wide); return wide;
    default: return (double)(int64_t)yd__bytes_get(at, 8);
    }
}

void yd__tensor_to_floats(const yd__tensor_data *tensor, float *floats)
{
    bool dense = yd__tensor_is_dense(tensor);
    if (dense && tensor->type == YD__ELEMENT_HALF)
        yd__halves_to_floats(floats, tensor->data, tensor->count);
    else if (dense && tensor->type == YD__ELEMENT_FLOAT)
        memcpy(floats, tensor->data, tensor->count * sizeof *floats);
    else
        for (size_t i = 0; i < tensor->count; i++) floats[i] = (float)yd__tensor_element(tensor, i);
}

void yd__tensor_to_doubles(const yd__tensor_data *tensor, double *doubles)
{
    for (size_t i = 0; i < tensor->count; i++) doubles[i] = yd__tensor_element(tensor, i);
}

/* ======== src/format/torch.c ======== */


/* ======== src/format/torch.h ======== */

/* What torch.save writes: a zip of one pickle and the storages of its tensors. */
#ifndef YD__FORMAT_TORCH_H
#define YD__FORMAT_TORCH_H

/* The value's tensors point into `bytes`. Errors do not name the file. */
YD__SHARED yd__status yd__torch_read(const char *bytes, size_t size, yd__arena *arena,
                                     yd__value **value, yd__error *err);

/* Fills an empty buffer, and on failure leaves it empty. `arena` is the one that holds the value:
 * if it has failed, so does this. */
YD__SHARED yd__status yd__torch_write(yd__value *value, yd__arena *arena, yd__buffer *file,
                                      yd__error *err);

#endif

/* ======== src/format/zip.h ======== */

/* Zip archives in memory, of uncompressed entries. */
#ifndef YD__FORMAT_ZIP_H
#define YD__FORMAT_ZIP_H

typedef struct yd__zip_entry {
    const char *name;
    const char *data; /* within the archive's bytes */
    size_t size;
} yd__zip_entry;

typedef struct yd__zip {
    yd__zip_entry *entries; /* sorted by name */
    size_t count;
    const char *first_name; /* of the entry that the archive lists first */
} yd__zip;

/* Checks every entry's CRC. An archive without entries is refused. */
YD__SHARED yd__status yd__zip_read(const char *bytes, size_t size, yd__arena *arena, yd__zip *zip,
                                   yd__error *err);
YD__SHARED const yd__zip_entry *yd__zip_find(const yd__zip *zip, const char *name); /* or NULL */

typedef struct yd__zip_writer {
    yd__buffer *file; /* running out of memory sets its `failed` */
    yd__buffer directory;
    size_t count;
    yd__crc_table crc;
} yd__zip_writer;

/* Fills the `size` bytes of an entry, in place. */
typedef void (*yd__zip_filler)(const void *source, char *data, size_t size);

/* Start with an empty buffer, and always finish. Each entry's data lies on a 64-byte boundary. */
YD__SHARED void yd__zip_start(yd__zip_writer *writer, yd__buffer *file);
YD__SHARED void yd__zip_add(yd__zip_writer *writer, const char *name, size_t size,
                            yd__zip_filler fill, const void *source);
YD__SHARED void yd__zip_finish(yd__zip_writer *writer);

#endif

/* ======== src/format/torch.c, continued ======== */

#include <string.h>

typedef struct yd__torch_archive {
    yd__zip zip;
    int folder_length; /* of the name, and slash, that all entries begin with */
} yd__torch_archive;

static const yd__zip_entry *yd__torch_entry(const yd__torch_archive *archive, const char *prefix,
                                            const char *name)
{
    char path[512];
    size_t length = yd__format(path, sizeof path, "%.*s%s%.*s", archive->folder_length,
                               archive->zip.first_name, prefix, (int)sizeof path, name);
    return length < sizeof path ? yd__zip_find(&archive->zip, path) : NULL;
}

static const char *yd__torch_find_storage(const void *context, const char *key, size_t *size)
{
    const yd__zip_entry *entry = yd__torch_entry((const yd__torch_archive *)context, "data/", key);
    if (!entry) return NULL;
    *size = entry->size;
    return entry->data;
}

static bool yd__torch_begins(const char *bytes, size_t size, const char *magic)
{
    return size >= strlen(magic) && memcmp(bytes, magic, strlen(magic)) == 0;
}

yd__status yd__torch_read(const char *bytes, size_t size, yd__arena *arena, yd__value **value,
                          yd__error *err)
{
    if (yd__torch_begins(bytes, size, "\x80\x02\x8A\x0A"))
        return YD__FAIL(err, YD__ERR_INPUT,
                        "it has the format of PyTorch before 1.6, which is not supported; load it "
                        "and save it again with a newer PyTorch");
    if (!yd__torch_begins(bytes, size, "PK\3\4"))
        return YD__FAIL(err, YD__ERR_INPUT, "it is %s",
                        size == 0 ? "empty" : "not a PyTorch .pt file, which is a zip archive");

    yd__torch_archive archive = YD__ZERO;
    YD__TRY(yd__zip_read(bytes, size, arena, &archive.zip, err));
    archive.folder_length = (int)strcspn(archive.zip.first_name, "/") + 1;
    const yd__zip_entry *pickle = yd__torch_entry(&archive, "", "data.pkl");
    const yd__zip_entry *order = yd__torch_entry(&archive, "", "byteorder");
    if (!pickle)
        return YD__FAIL(err, YD__ERR_INPUT, "it is a zip archive, but not a PyTorch .pt file");
    if (yd__torch_entry(&archive, "", "constants.pkl"))
        return YD__FAIL(err, YD__ERR_INPUT,
                        "it is a TorchScript export; use the .pt file that it was made from");
    if (order && !yd__torch_begins(order->data, order->size, "little"))
        return YD__FAIL(err, YD__ERR_INPUT, "it is big-endian, which is not supported");
    yd__pickle_storages storages = {yd__torch_find_storage, &archive};
    return yd__pickle_read(pickle->data, pickle->size, &storages, arena, value, err);
}

static void yd__torch_fill_bytes(const void *source, char *data, size_t size)
{
    if (size > 0) memcpy(data, source, size);
}

static void yd__torch_fill_halves(const void *source, char *data, size_t size)
{
    yd__halves_from_floats(data, (const float *)source, size / 2);
}

static void yd__torch_put_archive(const yd__buffer *pickle, const yd__value *tensors,
                                  yd__buffer *file)
{
    yd__zip_writer zip;
    yd__zip_start(&zip, file);
    yd__zip_add(&zip, "archive/data.pkl", pickle->size, yd__torch_fill_bytes, pickle->data);
    for (int i = 0; i < tensors->count; i++) {
        const yd__tensor_data *tensor = tensors->items[i]->tensor;
        bool narrowed = tensor->stored_type != tensor->type;
        char name[32];
        yd__format(name, sizeof name, "archive/data/%d", i);
        yd__zip_add(&zip, name, tensor->count * yd__element(tensor->stored_type)->size,
                    narrowed ? yd__torch_fill_halves : yd__torch_fill_bytes, tensor->data);
    }
    yd__zip_add(&zip, "archive/version", 2, yd__torch_fill_bytes, "3\n");
    yd__zip_finish(&zip);
}

yd__status yd__torch_write(yd__value *value, yd__arena *arena, yd__buffer *file, yd__error *err)
{
    yd__buffer pickle = YD__ZERO;
    yd__value *tensors = yd__value_new(arena, YD__VALUE_LIST);
    if (!arena->failed) yd__pickle_write(value, arena, tensors, &pickle);
    bool pickled = !arena->failed && !pickle.failed;
    if (pickled) yd__torch_put_archive(&pickle, tensors, file);
    yd__buffer_free(&pickle);
    if (pickled && !file->failed) return YD__OK;
    yd__buffer_free(file);
    return YD__FAIL_MEMORY(err);
}

/* ======== src/format/zip.c ======== */


#include <stdlib.h>

/* The signature and the fixed size of each kind of record. */
enum {
    YD__ZIP_LOCAL = 0x04034B50,
    YD__ZIP_LOCAL_SIZE = 30,
    YD__ZIP_CENTRAL = 0x02014B50,
    YD__ZIP_CENTRAL_SIZE = 46,
    YD__ZIP_END = 0x06054B50,
    YD__ZIP_END_SIZE = 22,
    YD__ZIP_END64 = 0x06064B50,
    YD__ZIP_END64_SIZE = 56,
    YD__ZIP_LOCATOR = 0x07064B50,
    YD__ZIP_LOCATOR_SIZE = 20
};

enum {
    YD__ZIP_EXTRA_64 = 1,
    YD__ZIP_EXTRA_PADDING = 0x4246, /* PyTorch's */
    YD__ZIP_VERSION = 20,
    YD__ZIP_VERSION_64 = 45,
    YD__ZIP_ALIGN = 64,
    YD__ZIP_MAX_ENTRIES = 1 << 20
};

typedef struct yd__zip_reader {
    const char *bytes;
    size_t size;
    uint64_t position, directory_end;
    uint64_t unclaimed; /* bytes left for entries, which bounds the work if they overlap */
    yd__crc_table crc;
} yd__zip_reader;

static bool yd__zip_holds(const yd__zip_reader *reader, uint64_t offset, uint64_t size)
{
    return offset <= reader->size && size <= reader->size - offset;
}

/* NULL unless a whole record of that kind lies there. */
static const char *yd__zip_record(const yd__zip_reader *reader, uint64_t offset, int signature,
                                  int size)
{
    if (!yd__zip_holds(reader, offset, (uint64_t)size)) return NULL;
    const char *record = reader->bytes + offset;
    return yd__bytes_get(record, 4) == (uint64_t)signature ? record : NULL;
}

static bool yd__zip_find_directory(yd__zip_reader *reader, uint64_t *count)
{
    const char *end = NULL;
    size_t longest = YD__MIN(reader->size, (size_t)YD__ZIP_END_SIZE + UINT16_MAX);
    for (size_t back = YD__ZIP_END_SIZE; !end && back <= longest; back++)
        end = yd__zip_record(reader, reader->size - back, YD__ZIP_END, YD__ZIP_END_SIZE);
    if (!end) return false;
    *count = yd__bytes_get(end + 10, 2);
    reader->position = yd__bytes_get(end + 16, 4);
    reader->directory_end = reader->position + yd__bytes_get(end + 12, 4);

    uint64_t before = (uint64_t)(end - reader->bytes) - YD__ZIP_LOCATOR_SIZE;
    const char *locator = yd__zip_record(reader, before, YD__ZIP_LOCATOR, YD__ZIP_LOCATOR_SIZE);
    if (!locator) return true;
    end = yd__zip_record(reader, yd__bytes_get(locator + 8, 8), YD__ZIP_END64, YD__ZIP_END64_SIZE);
    if (!end) return false;
    *count = yd__bytes_get(end + 32, 8);
    reader->position = yd__bytes_get(end + 48, 8);
    reader->directory_end = reader->position + yd__bytes_get(end + 40, 8);
    return true;
}

/* Of the size, the stored size and the offset, those that are all ones are in the zip64 field. */
static void yd__zip_widen(const char *extra, size_t size, uint64_t numbers[3])
{
    while (size >= 4) {
        size_t length = YD__MIN((size_t)yd__bytes_get(extra + 2, 2), size - 4), used = 0;
        for (int i = 0; i < 3 && yd__bytes_get(extra, 2) == YD__ZIP_EXTRA_64; i++) {
            if (numbers[i] != UINT32_MAX || used + 8 > length) continue;
            numbers[i] = yd__bytes_get(extra + 4 + used, 8);
            used += 8;
        }
        extra += 4 + length;
        size -= 4 + length;
    }
}

static yd__status yd__zip_damaged(yd__error *err)
{
    return YD__FAIL(err, YD__ERR_INPUT,
                    "the file is cut short or corrupt: its zip directory is missing or damaged");
}

static yd__status yd__zip_read_entry(yd__zip_reader *reader, yd__arena *arena, yd__zip_entry *entry,
                                     yd__error *err)
{
    const char *central =
        yd__zip_record(reader, reader->position, YD__ZIP_CENTRAL, YD__ZIP_CENTRAL_SIZE);
    if (!central) return yd__zip_damaged(err);
    size_t name_size = yd__bytes_get(central + 28, 2), extra_size = yd__bytes_get(central + 30, 2);
    reader->position +=
        YD__ZIP_CENTRAL_SIZE + name_size + extra_size + yd__bytes_get(central + 32, 2);
    if (reader->position > reader->size) return yd__zip_damaged(err);
    entry->name = yd__arena_text(arena, central + YD__ZIP_CENTRAL_SIZE, name_size);
    if (!entry->name) return YD__FAIL_MEMORY(err);
    if (yd__bytes_get(central + 10, 2) != 0 || (yd__bytes_get(central + 8, 2) & 1))
        return YD__FAIL(err, YD__ERR_INPUT,
                        "its entry %.200s is compressed or encrypted, which PyTorch never does; "
                        "if the file was zipped again, unpack it first",
                        entry->name);

    uint64_t numbers[3] = {yd__bytes_get(central + 24, 4), yd__bytes_get(central + 20, 4),
                           yd__bytes_get(central + 42, 4)};
    yd__zip_widen(central + YD__ZIP_CENTRAL_SIZE + name_size, extra_size, numbers);
    const char *local = yd__zip_record(reader, numbers[2], YD__ZIP_LOCAL, YD__ZIP_LOCAL_SIZE);
    if (!local || numbers[0] != numbers[1] || numbers[0] > reader->unclaimed ||
        yd__bytes_get(local + 26, 2) != name_size)
        return yd__zip_damaged(err);
    uint64_t start = numbers[2] + YD__ZIP_LOCAL_SIZE + name_size + yd__bytes_get(local + 28, 2);
    /* No CRC covers the name, so its two copies check each other. */
    if (!yd__zip_holds(reader, start, numbers[0]) ||
        memcmp(local + YD__ZIP_LOCAL_SIZE, entry->name, name_size) != 0)
        return yd__zip_damaged(err);
    entry->data = reader->bytes + start;
    entry->size = numbers[0];
    reader->unclaimed -= entry->size;
    if (yd__crc(&reader->crc, entry->data, entry->size) == yd__bytes_get(central + 16, 4))
        return YD__OK;
    return YD__FAIL(err, YD__ERR_INPUT, "the file is corrupt: the checksum of %.200s is wrong",
                    entry->name);
}

static int yd__zip_compare(const void *a, const void *b)
{
    return strcmp(((const yd__zip_entry *)a)->name, ((const yd__zip_entry *)b)->name);
}

yd__status yd__zip_read(const char *bytes, size_t size, yd__arena *arena, yd__zip *zip,
                        yd__error *err)
{
    yd__zip_reader reader = YD__ZERO;
    reader.bytes = bytes;
    reader.size = reader.unclaimed = size;
    yd__crc_prepare(&reader.crc);
    uint64_t count = 0;
    if (!yd__zip_find_directory(&reader, &count) || count == 0 ||
        count > size / YD__ZIP_CENTRAL_SIZE)
        return yd__zip_damaged(err);
    if (count > YD__ZIP_MAX_ENTRIES)
        return YD__FAIL(err, YD__ERR_INPUT, "it has over %d zip entries", YD__ZIP_MAX_ENTRIES);

    zip->count = count;
    zip->entries = YD__ARENA_NEW(arena, yd__zip_entry, count);
    if (!zip->entries) return YD__FAIL_MEMORY(err);
    for (size_t i = 0; i < count; i++)
        YD__TRY(yd__zip_read_entry(&reader, arena, &zip->entries[i], err));
    if (reader.position != reader.directory_end) return yd__zip_damaged(err);
    zip->first_name = zip->entries[0].name;
    qsort(zip->entries, count, sizeof *zip->entries, yd__zip_compare);
    for (size_t i = 1; i < count; i++)
        if (yd__zip_compare(&zip->entries[i - 1], &zip->entries[i]) == 0)
            return YD__FAIL(err, YD__ERR_INPUT, "it has two entries named %.200s",
                            zip->entries[i].name);
    return YD__OK;
}

const yd__zip_entry *yd__zip_find(const yd__zip *zip, const char *name)
{
    yd__zip_entry key = {name, NULL, 0};
    return (const yd__zip_entry *)bsearch(&key, zip->entries, zip->count, sizeof key,
                                          yd__zip_compare);
}

void yd__zip_start(yd__zip_writer *writer, yd__buffer *file)
{
    memset(writer, 0, sizeof *writer);
    writer->file = file;
    yd__crc_prepare(&writer->crc);
}

/* What the local and the central record share. A `wide` one has its sizes in the zip64 field. */
static void yd__zip_put_fields(yd__buffer *out, const char *name, size_t size, uint32_t crc,
                               bool wide, size_t extra_size)
{
    yd__bytes_put(out, wide ? YD__ZIP_VERSION_64 : YD__ZIP_VERSION, 2);
    yd__bytes_put(out, 0, 6);    /* flags, method, time */
    yd__bytes_put(out, 0x21, 2); /* 1980-01-01 */
    yd__bytes_put(out, crc, 4);
    for (int i = 0; i < 2; i++) yd__bytes_put(out, wide ? UINT32_MAX : size, 4);
    yd__bytes_put(out, strlen(name), 2);
    yd__bytes_put(out, extra_size, 2);
}

static void yd__zip_put_wide_sizes(yd__buffer *out, size_t field_size, size_t size)
{
    yd__bytes_put(out, YD__ZIP_EXTRA_64, 2);
    yd__bytes_put(out, field_size - 4, 2);
    for (int i = 0; i < 2; i++) yd__bytes_put(out, size, 8);
}

static void yd__zip_put_local(yd__buffer *out, const char *name, size_t size, bool wide)
{
    size_t wide_size = wide ? 20 : 0;
    size_t end = out->size + YD__ZIP_LOCAL_SIZE + strlen(name) + wide_size + 4;
    size_t padding = YD__ROUND_UP(end, YD__ZIP_ALIGN) - end;
    yd__bytes_put(out, YD__ZIP_LOCAL, 4);
    yd__zip_put_fields(out, name, size, 0, wide, wide_size + 4 + padding);
    yd__buffer_append(out, name, strlen(name));
    if (wide) yd__zip_put_wide_sizes(out, wide_size, size);
    yd__bytes_put(out, YD__ZIP_EXTRA_PADDING, 2);
    yd__bytes_put(out, padding, 2);
    char *room = yd__buffer_extend(out, padding);
    if (room) memset(room, 'Z', padding);
}

static void yd__zip_put_central(yd__buffer *out, const char *name, size_t size, uint32_t crc,
                                bool wide, size_t offset)
{
    size_t wide_size = wide ? 28 : 0;
    yd__bytes_put(out, YD__ZIP_CENTRAL, 4);
    yd__bytes_put(out, YD__ZIP_VERSION_64, 2);
    yd__zip_put_fields(out, name, size, crc, wide, wide_size);
    yd__bytes_put(out, 0, 4); /* comment size, disk */
    yd__bytes_put(out, 0, 6); /* attributes */
    yd__bytes_put(out, wide ? UINT32_MAX : offset, 4);
    yd__buffer_append(out, name, strlen(name));
    if (!wide) return;
    yd__zip_put_wide_sizes(out, wide_size, size);
    yd__bytes_put(out, offset, 8);
}

void yd__zip_add(yd__zip_writer *writer, const char *name, size_t size, yd__zip_filler fill,
                 const void *source)
{
    size_t offset = writer->file->size;
    bool wide = size >= UINT32_MAX || offset >= UINT32_MAX;
    yd__zip_put_local(writer->file, name, size, wide);
    char *data = yd__buffer_extend(writer->file, size);
    if (!data) return;
    fill(source, data, size);
    uint32_t crc = yd__crc(&writer->crc, data, size);
    memcpy(writer->file->data + offset + 14, &crc, sizeof crc);
    yd__zip_put_central(&writer->directory, name, size, crc, wide, offset);
    writer->count++;
}

static void yd__zip_put_end64(const yd__zip_writer *writer, size_t directory_offset)
{
    yd__buffer *out = writer->file;
    size_t offset = out->size;
    yd__bytes_put(out, YD__ZIP_END64, 4);
    yd__bytes_put(out, YD__ZIP_END64_SIZE - 12, 8);
    for (int i = 0; i < 2; i++) yd__bytes_put(out, YD__ZIP_VERSION_64, 2);
    yd__bytes_put(out, 0, 8); /* disks */
    for (int i = 0; i < 2; i++) yd__bytes_put(out, writer->count, 8);
    yd__bytes_put(out, writer->directory.size, 8);
    yd__bytes_put(out, directory_offset, 8);

    yd__bytes_put(out, YD__ZIP_LOCATOR, 4);
    yd__bytes_put(out, 0, 4); /* disk */
    yd__bytes_put(out, offset, 8);
    yd__bytes_put(out, 1, 4); /* disks in all */
}

void yd__zip_finish(yd__zip_writer *writer)
{
    yd__buffer *out = writer->file;
    size_t offset = out->size;
    yd__buffer_append(out, writer->directory.data, writer->directory.size);
    if (writer->count >= UINT16_MAX || out->size >= UINT32_MAX) yd__zip_put_end64(writer, offset);
    yd__bytes_put(out, YD__ZIP_END, 4);
    yd__bytes_put(out, 0, 4); /* disks */
    for (int i = 0; i < 2; i++) yd__bytes_put(out, YD__MIN(writer->count, UINT16_MAX), 2);
    yd__bytes_put(out, YD__MIN(writer->directory.size, UINT32_MAX), 4);
    yd__bytes_put(out, YD__MIN(offset, UINT32_MAX), 4);
    yd__bytes_put(out, 0, 2); /* comment size */
    if (writer->directory.failed) out->failed = true;
    yd__buffer_free(&writer->directory);
}

/* ======== src/dist/door.c ======== */


/* ======== src/dist/door.h ======== */

/* A listening socket that lets in only those who introduce themselves as ranks. Anybody else is
 * dropped, and cannot hold up the rest by staying silent. */
#ifndef YD__DIST_DOOR_H
#define YD__DIST_DOOR_H


/* ======== src/dist/socket.h ======== */

/* TCP sockets. All are non-blocking and close-on-exec, and none raises SIGPIPE. A function that
 * returns -1 or false leaves the reason in errno. */
#ifndef YD__DIST_SOCKET_H
#define YD__DIST_SOCKET_H

#include <netinet/in.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/types.h>

typedef union yd__address {
    struct sockaddr_in6 v6;
    struct sockaddr_in v4;
    struct sockaddr any;
} yd__address;

/* Prefers IPv4, so that all ranks pick the same address of a name that has both kinds. */
YD__SHARED yd__status yd__address_resolve(const char *host, int port, yd__address *address,
                                          yd__error *err);
YD__SHARED bool yd__address_is_loopback(const yd__address *address);
YD__SHARED int yd__address_port(const yd__address *address);
YD__SHARED void yd__address_set_port(yd__address *address, int port);

/* When a wait gives up: with ETIMEDOUT at the deadline, with EINTR once the user asked to stop. */
typedef struct yd__patience {
    double deadline;                          /* on the clock of yd__seconds */
    const volatile sig_atomic_t *stop_signal; /* may be NULL */
} yd__patience;

/* How long a wait may go without looking at its patience. */
enum { YD__PATIENCE_STEP_MS = 50 };
YD__SHARED bool yd__patience_lasts(const yd__patience *patience);

/* Port 0 takes a free port, and *address gets it. */
YD__SHARED int yd__socket_listen(yd__address *address);
/* Checks that an inherited descriptor is a listening socket, and makes it like our own. */
YD__SHARED bool yd__socket_adopt_listener(int fd);
YD__SHARED int yd__socket_accept(int listener, yd__address *peer);
YD__SHARED int yd__socket_connect(const yd__address *address, const yd__patience *patience);
/* Accepts -1, and leaves -1. Keeps errno. */
YD__SHARED void yd__socket_close(int *fd);

/* These move what they can without waiting, maybe nothing. -1 means that the connection is over. */
YD__SHARED ssize_t yd__socket_send(int fd, const void *bytes, size_t size);
YD__SHARED ssize_t yd__socket_receive(int fd, void *bytes, size_t size);

YD__SHARED bool yd__socket_send_all(int fd, const void *bytes, size_t size,
                                    const yd__patience *patience);
YD__SHARED bool yd__socket_receive_all(int fd, void *bytes, size_t size,
                                       const yd__patience *patience);

#endif

/* ======== src/dist/door.h, continued ======== */

/* "YOLODIST" in little-endian order. All messages are in host order, which this checks too. */
#define YD__WIRE_MAGIC UINT64_C(0x545349444f4c4f59)

enum { YD__HOST_SIZE = 72 };

/* The first bytes on every connection. Later versions keep this layout, to be told apart. */
typedef struct yd__hello {
    uint64_t magic;
    uint64_t job; /* 0 when asking rank 0 to join, else the number that it gave the job */
    int32_t rank, world_size;
    int32_t port; /* where the sender listens for its neighbours */
    char version[20];
    char host[YD__HOST_SIZE];
} yd__hello;

typedef struct yd__visitor {
    int fd;
    yd__address address;
    yd__hello hello; /* its texts are printable and terminated */
} yd__visitor;

typedef struct yd__door yd__door;

/* Takes over the listener, even on failure. `expected` ranks may arrive at once. */
YD__SHARED yd__status yd__door_open(int listener, int expected, yd__door **door, yd__error *err);
YD__SHARED void yd__door_close(yd__door *door); /* accepts NULL */

/* Waits up to YD__PATIENCE_STEP_MS for a hello that names `job`. The visitor's socket is then the
 * caller's; it is -1 if nobody came. */
YD__SHARED yd__status yd__door_admit(yd__door *door, uint64_t job, yd__visitor *visitor,
                                     yd__error *err);

#endif

/* ======== src/dist/door.c, continued ======== */

#include <errno.h>
#include <poll.h>
#include <string.h>

enum { YD__DOOR_STRAYS = 32 };

typedef struct yd__door_caller {
    yd__visitor visitor;
    size_t received; /* of its hello */
} yd__door_caller;

struct yd__door {
    int listener;
    int count, capacity;
    yd__door_caller *callers; /* the oldest first */
    struct pollfd *waits;     /* for each caller, then for the listener */
};

yd__status yd__door_open(int listener, int expected, yd__door **door, yd__error *err)
{
    yd__door *made = YD__NEW(yd__door, 1);
    if (!made) {
        yd__socket_close(&listener);
        return YD__FAIL_MEMORY(err);
    }
    made->listener = listener;
    made->capacity = expected + YD__DOOR_STRAYS;
    made->callers = YD__NEW(yd__door_caller, made->capacity);
    made->waits = YD__NEW(struct pollfd, made->capacity + 1);
    if (!made->callers || !made->waits) {
        yd__door_close(made);
        return YD__FAIL_MEMORY(err);
    }
    *door = made;
    return YD__OK;
}

void yd__door_close(yd__door *door)
{
    if (!door) return;
    for (int i = 0; i < door->count; i++) yd__socket_close(&door->callers[i].visitor.fd);
    yd__socket_close(&door->listener);
    yd__free(door->callers);
    yd__free(door->waits);
    yd__free(door);
}

static yd__visitor yd__door_take(yd__door *door, int index)
{
    yd__door_caller *caller = &door->callers[index];
    yd__visitor visitor = caller->visitor;
    memmove(caller, caller + 1, (--door->count - index) * sizeof *caller);
    return visitor;
}

static void yd__door_drop(yd__door *door, int index)
{
    yd__visitor visitor = yd__door_take(door, index);
    yd__socket_close(&visitor.fd);
}

static yd__status yd__door_accept(yd__door *door, yd__error *err)
{
    yd__door_caller caller = YD__ZERO;
    caller.visitor.fd = yd__socket_accept(door->listener, &caller.visitor.address);
    if (caller.visitor.fd < 0) {
        if (errno != EMFILE && errno != ENFILE) return YD__OK; /* the caller's own trouble */
        return YD__FAIL_ERRNO(err, errno, "cannot accept another rank (raise ulimit -n)");
    }
    if (door->count == door->capacity) yd__door_drop(door, 0);
    door->callers[door->count++] = caller;
    return YD__OK;
}

static void yd__door_make_printable(char *text, size_t size)
{
    text[size - 1] = '\0';
    for (; *text; text++)
        if (*text < ' ' || *text > '~') *text = '?';
}

/* Returns false for a caller that has gone, or is none of ours. */
static bool yd__door_hear(yd__door_caller *caller, uint64_t job)
{
    yd__hello *hello = &caller->visitor.hello;
    ssize_t moved = yd__socket_receive(caller->visitor.fd, (char *)hello + caller->received,
                                       sizeof *hello - caller->received);
    if (moved < 0) return false;
    caller->received += moved;
    if (caller->received >= sizeof hello->magic && hello->magic != YD__WIRE_MAGIC) return false;
    if (caller->received < sizeof *hello) return true;
    yd__door_make_printable(hello->version, sizeof hello->version);
    yd__door_make_printable(hello->host, sizeof hello->host);
    return hello->job == job && hello->rank >= 0 && hello->rank < hello->world_size &&
           hello->port > 0 && hello->port <= UINT16_MAX;
}

yd__status yd__door_admit(yd__door *door, uint64_t job, yd__visitor *visitor, yd__error *err)
{
    int count = door->count;
    visitor->fd = -1;
    for (int i = 0; i <= count; i++) {
        struct pollfd wait = {i < count ? door->callers[i].visitor.fd : door->listener, POLLIN, 0};
        door->waits[i] = wait;
    }
    if (poll(door->waits, count + 1, YD__PATIENCE_STEP_MS) <= 0) return YD__OK;
    for (int i = count - 1; i >= 0; i--) {
        if (!door->waits[i].revents) continue;
        if (!yd__door_hear(&door->callers[i], job)) {
            yd__door_drop(door, i);
        } else if (door->callers[i].received == sizeof visitor->hello) {
            *visitor = yd__door_take(door, i);
            return YD__OK;
        }
    }
    return door->waits[count].revents ? yd__door_accept(door, err) : YD__OK;
}

/* ======== src/dist/group.c ======== */

/* Every collective opens with the same exchange, by recursive doubling, whatever it goes on to do.
 * So ranks that call different ones still meet, and find out from each other's headers. The opening
 * also sums a few values, which is all that a small sum needs. */

/* ======== src/dist/group.h ======== */

/* The ranks of a job, and what they do together.
 *
 * All ranks call the same collectives in the same order, from one thread at a time. A collective
 * waits for as long as the others are alive, however slow they are. It returns YD__ERR_PEER, naming
 * the rank, its host and its phase, once one has died, failed, gone silent or called something
 * else; so does every later one, and what it was to write is then unspecified. */
#ifndef YD__DIST_GROUP_H
#define YD__DIST_GROUP_H


/* ======== src/dist/launch.h ======== */

/* This process's place in its job, as its launcher's environment variables give it. */
#ifndef YD__DIST_LAUNCH_H
#define YD__DIST_LAUNCH_H

enum { YD__MAX_RANKS = 4096 };

/* What our own launcher adds to the usual variables. */
#define YD__LAUNCHER_VARIABLE "YOLODIST_LAUNCHER_PID"
#define YD__LISTENER_VARIABLE "YOLODIST_LISTENER_FD"

typedef enum yd__launcher {
    YD__LAUNCHER_NONE,    /* rank 0 of 1; only such a process may spawn ranks */
    YD__LAUNCHER_FOREIGN, /* somebody else set RANK and WORLD_SIZE */
    YD__LAUNCHER_OWN      /* a child of yd__spawn_ranks */
} yd__launcher;

typedef struct yd__launch {
    yd__launcher launcher;
    int rank, world_size;
    int local_rank;    /* -1 when no variable says */
    int local_size;    /* 0 when no variable says; see yd__group_local_size */
    char address[256]; /* where rank 0 listens; empty for a world of one */
    int port;
    int launcher_pid; /* of YD__LAUNCHER_OWN */
    int listener;     /* a socket on that port that rank 0 inherited, else -1 */
} yd__launch;

/* Reads RANK, WORLD_SIZE, LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR and MASTER_PORT. An error
 * names the variable that is bad or missing. An empty variable counts as unset. */
YD__SHARED yd__status yd__launch_read(yd__launch *launch, yd__error *err);

#endif

/* ======== src/dist/group.h, continued ======== */

#include <signal.h>

typedef struct yd__group yd__group;

#define YD__JOIN_SECONDS 300.0
#define YD__SILENCE_SECONDS 60.0

typedef struct yd__group_settings {
    double join_seconds;    /* how long to wait for all ranks to appear */
    double silence_seconds; /* how long a rank may go without a heartbeat; rank 0's counts */
    /* Joining returns YD__ERR_INTERRUPTED once this is above 0. May be NULL. */
    const volatile sig_atomic_t *stop_signal;
} yd__group_settings;

/* Returns when all ranks have met. Takes over launch->listener. A world of one opens no socket. */
YD__SHARED yd__status yd__group_join(const yd__launch *launch, const yd__group_settings *settings,
                                     yd__group **group, yd__error *err);
/* Waits until all ranks leave or one fails, so that none exits while another is still saving, and
 * frees the group. Accepts NULL. */
YD__SHARED void yd__group_leave(yd__group *group);

YD__SHARED int yd__group_rank(const yd__group *group);
YD__SHARED int yd__group_size(const yd__group *group);
/* The ranks on this machine: as the launcher said, else those with this host name. */
YD__SHARED int yd__group_local_size(const yd__group *group);

/* What this rank is doing, for the others' errors: "validating", "training epoch 3". Copied. */
YD__SHARED void yd__group_set_phase(yd__group *group, const char *phase);
/* Tells the others why this rank cannot go on. Does nothing if the group has failed already. */
YD__SHARED void yd__group_fail(yd__group *group, const char *reason);

/* In place. All ranks get the same bits, added in an order that only `count` and the number of
 * ranks decide. Neither allocates. */
YD__SHARED yd__status yd__group_sum_floats(yd__group *group, float *values, size_t count,
                                           yd__error *err);
YD__SHARED yd__status yd__group_sum_doubles(yd__group *group, double *values, size_t count,
                                            yd__error *err);

/* Replaces the contents of every other rank's buffer with rank 0's. */
YD__SHARED yd__status yd__group_broadcast(yd__group *group, yd__buffer *buffer, yd__error *err);

/* Replaces the contents of `all`, which is not `mine`, with every rank's bytes in rank order and
 * with no padding. `sizes` gets one size for each rank, and may be NULL. */
YD__SHARED yd__status yd__group_gather(yd__group *group, const yd__buffer *mine, yd__buffer *all,
                                       size_t *sizes, yd__error *err);

/* Fails on all ranks unless all give the same value. `what` is a noun: "dataset". */
YD__SHARED yd__status yd__group_agree(yd__group *group, uint64_t value, const char *what,
                                      yd__error *err);

#endif

/* ======== src/dist/ring.h ======== */

/* Bulk transfers around the ring of ranks, in which each sends only to the next. All ranks must
 * already know that they are making the same call. */
#ifndef YD__DIST_RING_H
#define YD__DIST_RING_H


/* ======== src/dist/mesh.h ======== */

/* The connections that carry the collectives' bytes. A rank's neighbours are the two beside it on
 * the ring, and its partners in recursive doubling. */
#ifndef YD__DIST_MESH_H
#define YD__DIST_MESH_H


/* ======== src/dist/watch.h ======== */

/* Liveness. A thread trades heartbeats on the control connections, which join rank 0 to each other
 * rank, so that a busy rank still shows that it lives. The first fault that any rank finds goes to
 * rank 0 and from there to all, and is final. */
#ifndef YD__DIST_WATCH_H
#define YD__DIST_WATCH_H


/* ======== src/dist/rendezvous.h ======== */

/* How ranks find each other: all report to rank 0, which answers each with the list of them all. */
#ifndef YD__DIST_RENDEZVOUS_H
#define YD__DIST_RENDEZVOUS_H

enum { YD__PHASE_SIZE = 64 };

typedef struct yd__member {
    yd__address address; /* where it listens for its neighbours */
    char host[YD__HOST_SIZE];
} yd__member;

typedef struct yd__roster {
    int rank, size;
    yd__member *members;
    int *control;           /* for each rank a socket or -1; only rank 0 has one to every other */
    yd__door *door;         /* where this rank's neighbours will call */
    yd__hello hello;        /* what it tells them; hello.job is the same on all ranks */
    double silence_seconds; /* rank 0's setting */
} yd__roster;

/* For a world of two or more. Free the roster whatever the result. */
YD__SHARED yd__status yd__rendezvous(const yd__launch *launch, const yd__group_settings *settings,
                                     yd__roster *roster, yd__error *err);
YD__SHARED void yd__roster_free(yd__roster *roster); /* accepts one that is all zero */

/* How errors name a rank: "rank 2 (host node7, validating)". The phase may be empty. */
typedef struct yd__rank_name {
    char text[32 + YD__HOST_SIZE + YD__PHASE_SIZE];
} yd__rank_name;

YD__SHARED const char *yd__roster_name(const yd__roster *roster, int rank, const char *phase,
                                       yd__rank_name *name);

#endif

/* ======== src/dist/watch.h, continued ======== */

typedef struct yd__watch yd__watch;

/* The roster must outlive the watch. */
YD__SHARED yd__status yd__watch_start(const yd__roster *roster, yd__watch **watch, yd__error *err);
YD__SHARED void yd__watch_stop(yd__watch *watch); /* accepts NULL */

YD__SHARED void yd__watch_set_phase(yd__watch *watch, const char *phase);

/* Makes `fault` the job's, unless it has one. */
YD__SHARED void yd__watch_raise(yd__watch *watch, const yd__error *fault);
/* YD__ERR_PEER and the job's fault, once it has one. */
YD__SHARED yd__status yd__watch_check(const yd__watch *watch, yd__error *err);
/* A descriptor to poll, which is readable from then on. */
YD__SHARED int yd__watch_alarm(const yd__watch *watch);

#endif

/* ======== src/dist/mesh.h, continued ======== */

typedef struct yd__mesh {
    yd__roster roster;
    yd__watch *watch;
    int *links; /* for each rank a socket, or -1 if it is no neighbour */
    /* The largest power of two among the ranks. Ranks below it that differ in one bit are partners;
     * each of the rest is the partner of rank - cube. */
    int cube;
    int local_size;
    int waits_without_spin; /* still to come */
} yd__mesh;

/* For a world of two or more. The mesh starts as all zero, and must not move. Close it whatever the
 * result; closing accepts one that was never opened. */
YD__SHARED yd__status yd__mesh_open(yd__mesh *mesh, const yd__launch *launch,
                                    const yd__group_settings *settings, yd__error *err);
YD__SHARED void yd__mesh_close(yd__mesh *mesh);

/* Bytes on their way to or from a neighbour. */
typedef struct yd__flow {
    int rank;
    char *at;
    size_t left;
} yd__flow;

/* Advances either flow or both, waiting for as long as it takes unless the job fails. One of them
 * may be empty. Serving both at once is what keeps full socket buffers from deadlocking a ring. */
YD__SHARED yd__status yd__mesh_advance(yd__mesh *mesh, yd__flow *out, yd__flow *in, yd__error *err);
/* Advances both to their ends. */
YD__SHARED yd__status yd__mesh_finish(yd__mesh *mesh, yd__flow *out, yd__flow *in, yd__error *err);

#endif

/* ======== src/dist/ring.h, continued ======== */

/* A kind of number that can be summed. */
typedef struct yd__summand {
    size_t size;
    void (*add)(void *sums, const void *terms, size_t count);
} yd__summand;

/* Large enough to make system calls cheap, and small enough to stay in the cache. */
enum { YD__RING_SCRATCH_BYTES = 256 * 1024 };

/* Each rank sums one part and passes the result on, so that it sends under twice the data however
 * many ranks there are, and all get the same bits. */
YD__SHARED yd__status yd__ring_sum(yd__mesh *mesh, const yd__summand *summand, void *values,
                                   size_t count, char *scratch, yd__error *err);

/* Rank r starts with the bytes from offsets[r] to offsets[r + 1], and ends with them all. */
YD__SHARED yd__status yd__ring_gather(yd__mesh *mesh, char *bytes, const uint64_t *offsets,
                                      yd__error *err);

YD__SHARED yd__status yd__ring_broadcast(yd__mesh *mesh, char *bytes, size_t size, yd__error *err);

#endif

/* ======== src/dist/group.c, continued ======== */

#include <string.h>

typedef enum yd__group_call {
    YD__GROUP_SUM_FLOATS,
    YD__GROUP_SUM_DOUBLES,
    YD__GROUP_BROADCAST,
    YD__GROUP_GATHER,
    YD__GROUP_AGREE,
    YD__GROUP_LEAVE
} yd__group_call;

typedef struct yd__group_header {
    uint64_t sequence, call, count; /* must be the same on all ranks */
    char phase[YD__PHASE_SIZE];
} yd__group_header;

/* The most that an opening carries: a word from each rank must fit. */
enum { YD__GROUP_SMALL_BYTES = YD__MAX_RANKS * sizeof(uint64_t) };

struct yd__group {
    int rank, size;
    yd__mesh mesh;           /* never opened in a world of one */
    yd__group_header header; /* of the current collective */
    uint64_t *words;         /* one for each rank, and one more */
    char *scratch;           /* for the ring; its halves hold the two messages of an opening */
};

/* Blocks of a fixed length, because GCC vectorises nothing else at -O2. */
#define YD__GROUP_DEFINE_SUMMAND(name, type)                                                       \
    static void name##_add(void *__restrict sums, const void *__restrict terms, size_t count)      \
    {                                                                                              \
        size_t i = 0;                                                                              \
        for (; i + 16 <= count; i += 16)                                                           \
            for (size_t j = 0; j < 16; j++) ((type *)sums)[i + j] += ((const type *)terms)[i + j]; \
        for (; i < count; i++) ((type *)sums)[i] += ((const type *)terms)[i];                      \
    }                                                                                              \
    static const yd__summand name = {sizeof(type), name##_add}

YD__GROUP_DEFINE_SUMMAND(yd__group_floats, float);
YD__GROUP_DEFINE_SUMMAND(yd__group_doubles, double);
YD__GROUP_DEFINE_SUMMAND(yd__group_words, uint64_t);

static void yd__group_describe(const yd__group *group, int rank, const yd__group_header *header,
                               char *text, size_t size)
{
    static const char *const calls[] = {"a sum of floats", "a sum of doubles", "a broadcast",
                                        "a gather",        "a comparison",     "leaving"};
    yd__rank_name name;
    size_t length = yd__format(text, size, "%s is at collective %llu, %s",
                               yd__roster_name(&group->mesh.roster, rank, header->phase, &name),
                               (unsigned long long)header->sequence,
                               header->call <= YD__GROUP_LEAVE ? calls[header->call] : "unknown");
    if (header->call <= YD__GROUP_SUM_DOUBLES && length < size)
        yd__format(text + length, size - length, " (%llu)", (unsigned long long)header->count);
}

static yd__status yd__group_check_step(const yd__group *group, int partner, const char *message,
                                       yd__error *err)
{
    if (memcmp(message, &group->header, offsetof(yd__group_header, phase)) == 0) return YD__OK;
    yd__group_header header;
    char ours[320], theirs[320];
    memcpy(&header, message, sizeof header);
    header.phase[YD__PHASE_SIZE - 1] = '\0';
    yd__group_describe(group, group->rank, &group->header, ours, sizeof ours);
    yd__group_describe(group, partner, &header, theirs, sizeof theirs);
    yd__error_set(err, "the ranks are out of step: %s, but %s", ours, theirs);
    yd__watch_raise(group->mesh.watch, err);
    return YD__ERR_PEER;
}

/* Sends a message, receives one, or both; the other is then NULL. The header is checked as soon as
 * it is in, since a partner that is out of step may never send the rest. */
static yd__status yd__group_trade(yd__group *group, int partner, char *sent, char *received,
                                  size_t payload, yd__error *err)
{
    size_t size = sizeof group->header + payload;
    yd__flow out = {partner, sent, sent ? size : 0}, in = {partner, received, received ? size : 0};
    if (sent) memcpy(sent, &group->header, sizeof group->header);
    if (received) {
        while (in.left > payload) YD__TRY(yd__mesh_advance(&group->mesh, &out, &in, err));
        YD__TRY(yd__group_check_step(group, partner, received, err));
    }
    return yd__mesh_finish(&group->mesh, &out, &in, err);
}

/* Sums `count` values over the ranks that form the cube. *mine and *theirs are messages. */
static yd__status yd__group_double_up(yd__group *group, const yd__summand *summand, size_t count,
                                      char **mine, char **theirs, yd__error *err)
{
    for (int bit = 1; bit < group->mesh.cube; bit *= 2) {
        YD__TRY(
            yd__group_trade(group, group->rank ^ bit, *mine, *theirs, count * summand->size, err));
        /* Both partners add the higher rank's values to the lower's, or NaNs could differ. */
        char *low = group->rank & bit ? *theirs : *mine;
        char *high = group->rank & bit ? *mine : *theirs;
        summand->add(low + sizeof group->header, high + sizeof group->header, count);
        *mine = low;
        *theirs = high;
    }
    return YD__OK;
}

/* Begins the collective whose signature is `call` and `call_count`, and sums `count` values. */
static yd__status yd__group_open(yd__group *group, yd__group_call call, size_t call_count,
                                 const yd__summand *summand, void *values, size_t count,
                                 yd__error *err)
{
    size_t payload = count * summand->size, header = sizeof group->header;
    char *mine = group->scratch, *theirs = group->scratch + YD__RING_SCRATCH_BYTES / 2;
    int cube = group->mesh.cube, outer = group->rank + cube;
    YD__TRY(yd__watch_check(group->mesh.watch, err));
    group->header.sequence++;
    group->header.call = call;
    group->header.count = call_count;
    if (count > 0) memcpy(mine + header, values, payload);

    if (group->rank >= cube) {
        YD__TRY(yd__group_trade(group, group->rank - cube, mine, theirs, payload, err));
        mine = theirs;
    } else {
        if (outer < group->size) {
            YD__TRY(yd__group_trade(group, outer, NULL, theirs, payload, err));
            summand->add(mine + header, theirs + header, count);
        }
        YD__TRY(yd__group_double_up(group, summand, count, &mine, &theirs, err));
        if (outer < group->size) YD__TRY(yd__group_trade(group, outer, mine, NULL, payload, err));
    }
    if (count > 0) memcpy(values, mine + header, payload);
    return YD__OK;
}

/* Begins a collective by giving every rank the word of every other, in group->words. */
static yd__status yd__group_share(yd__group *group, yd__group_call call, uint64_t word,
                                  yd__error *err)
{
    memset(group->words, 0, group->size * sizeof *group->words);
    group->words[group->rank] = word;
    if (group->size == 1) return YD__OK;
    return yd__group_open(group, call, 0, &yd__group_words, group->words, group->size, err);
}

static void yd__group_free(yd__group *group)
{
    yd__mesh_close(&group->mesh);
    yd__free(group->words);
    yd__free_aligned(group->scratch);
    yd__free(group);
}

/* The others are already in the collective, and must not wait for this rank. */
static yd__status yd__group_out_of_memory(yd__group *group, yd__error *err)
{
    yd__status status = YD__FAIL_MEMORY(err);
    yd__group_fail(group, err->text);
    return status;
}

static yd__status yd__group_prepare(yd__group *group, const yd__launch *launch,
                                    const yd__group_settings *settings, yd__error *err)
{
    group->rank = launch->rank;
    group->size = launch->world_size;
    if (group->size > 1) {
        YD__TRY(yd__mesh_open(&group->mesh, launch, settings, err));
        group->scratch = (char *)yd__alloc_aligned(YD__RING_SCRATCH_BYTES);
        if (!group->scratch) return yd__group_out_of_memory(group, err);
    }
    group->words = YD__NEW(uint64_t, group->size + 1);
    return group->words ? YD__OK : yd__group_out_of_memory(group, err);
}

yd__status yd__group_join(const yd__launch *launch, const yd__group_settings *settings,
                          yd__group **group, yd__error *err)
{
    *group = NULL;
    yd__group *made = YD__NEW(yd__group, 1);
    if (!made) {
        int listener = launch->listener;
        yd__socket_close(&listener);
        return YD__FAIL_MEMORY(err);
    }
    yd__status status = yd__group_prepare(made, launch, settings, err);
    if (status == YD__OK)
        *group = made;
    else
        yd__group_free(made);
    return status;
}

/* No rank gets through this opening before all have entered it. So when the first hangs up, all are
 * here, where an error no longer matters. */
void yd__group_leave(yd__group *group)
{
    yd__error ignored;
    if (!group) return;
    yd__group_share(group, YD__GROUP_LEAVE, 0, &ignored);
    yd__group_free(group);
}

int yd__group_rank(const yd__group *group)
{
    return group->rank;
}

int yd__group_size(const yd__group *group)
{
    return group->size;
}

int yd__group_local_size(const yd__group *group)
{
    return group->size == 1 ? 1 : group->mesh.local_size;
}

void yd__group_set_phase(yd__group *group, const char *phase)
{
    if (group->size == 1 || strncmp(group->header.phase, phase, YD__PHASE_SIZE - 1) == 0) return;
    yd__format(group->header.phase, YD__PHASE_SIZE, "%s", phase);
    yd__watch_set_phase(group->mesh.watch, phase);
}

void yd__group_fail(yd__group *group, const char *reason)
{
    yd__error fault;
    yd__rank_name name;
    if (group->size == 1) return;
    yd__roster_name(&group->mesh.roster, group->rank, group->header.phase, &name);
    yd__error_set(&fault, "%s failed: %s", name.text, reason);
    yd__watch_raise(group->mesh.watch, &fault);
}

static yd__status yd__group_sum(yd__group *group, yd__group_call call, const yd__summand *summand,
                                void *values, size_t count, yd__error *err)
{
    if (group->size == 1) return YD__OK;
    bool is_small = count * summand->size <= YD__GROUP_SMALL_BYTES;
    YD__TRY(yd__group_open(group, call, count, summand, values, is_small ? count : 0, err));
    if (is_small) return YD__OK;
    return yd__ring_sum(&group->mesh, summand, values, count, group->scratch, err);
}

yd__status yd__group_sum_floats(yd__group *group, float *values, size_t count, yd__error *err)
{
    return yd__group_sum(group, YD__GROUP_SUM_FLOATS, &yd__group_floats, values, count, err);
}

yd__status yd__group_sum_doubles(yd__group *group, double *values, size_t count, yd__error *err)
{
    return yd__group_sum(group, YD__GROUP_SUM_DOUBLES, &yd__group_doubles, values, count, err);
}

static bool yd__group_resize(yd__buffer *buffer, size_t size)
{
    buffer->size = 0;
    return yd__buffer_extend(buffer, size) != NULL;
}

yd__status yd__group_broadcast(yd__group *group, yd__buffer *buffer, yd__error *err)
{
    if (buffer->failed) return yd__group_out_of_memory(group, err);
    if (group->size == 1) return YD__OK;
    YD__TRY(yd__group_share(group, YD__GROUP_BROADCAST, buffer->size, err));
    if (group->rank != 0 && !yd__group_resize(buffer, group->words[0]))
        return yd__group_out_of_memory(group, err);
    return yd__ring_broadcast(&group->mesh, buffer->data, buffer->size, err);
}

yd__status yd__group_gather(yd__group *group, const yd__buffer *mine, yd__buffer *all,
                            size_t *sizes, yd__error *err)
{
    if (mine->failed) return yd__group_out_of_memory(group, err);
    YD__TRY(yd__group_share(group, YD__GROUP_GATHER, mine->size, err));
    uint64_t *offsets = group->words, total = 0;
    for (int rank = 0; rank < group->size; rank++) {
        uint64_t size = group->words[rank];
        if (sizes) sizes[rank] = size;
        offsets[rank] = total;
        total += size;
    }
    offsets[group->size] = total;
    if (!yd__group_resize(all, total)) return yd__group_out_of_memory(group, err);
    if (mine->size > 0) memcpy(all->data + offsets[group->rank], mine->data, mine->size);
    return group->size == 1 ? YD__OK : yd__ring_gather(&group->mesh, all->data, offsets, err);
}

yd__status yd__group_agree(yd__group *group, uint64_t value, const char *what, yd__error *err)
{
    const yd__roster *roster = &group->mesh.roster;
    yd__rank_name first, other;
    YD__TRY(yd__group_share(group, YD__GROUP_AGREE, value, err));
    for (int rank = 1; rank < group->size; rank++)
        if (group->words[rank] != group->words[0])
            return YD__FAIL(err, YD__ERR_PEER, "%s and %s differ in their %s",
                            yd__roster_name(roster, rank, "", &other),
                            yd__roster_name(roster, 0, "", &first), what);
    return YD__OK;
}

/* ======== src/dist/launch.c ======== */


#include <limits.h>
#include <stdlib.h>
#include <string.h>

static const char *yd__launch_variable(const char *name)
{
    const char *text = getenv(name);
    return text && *text ? text : NULL;
}

/* Leaves *value alone when the variable is unset. */
static yd__status yd__launch_number(const char *name, int low, int high, int *value, yd__error *err)
{
    const char *text = yd__launch_variable(name);
    int64_t number = 0;
    if (!text) return YD__OK;
    if (!yd__parse_int(text, strlen(text), &number) || number < low || number > high)
        return YD__FAIL(err, YD__ERR_ARG,
                        "the variable %s is '%s'; it must be a whole number from %d to %d", name,
                        text, low, high);
    *value = (int)number;
    return YD__OK;
}

static yd__status yd__launch_require(const char *name, const char *set_name, yd__error *err)
{
    if (yd__launch_variable(name) || !yd__launch_variable(set_name)) return YD__OK;
    return YD__FAIL(err, YD__ERR_ARG,
                    "the variable %s is set but %s is not; a rank needs RANK, WORLD_SIZE, "
                    "MASTER_ADDR and MASTER_PORT, and a process that runs alone needs none of them",
                    set_name, name);
}

static yd__status yd__launch_read_master(yd__launch *launch, yd__error *err)
{
    YD__TRY(yd__launch_require("MASTER_ADDR", "WORLD_SIZE", err));
    YD__TRY(yd__launch_require("MASTER_PORT", "WORLD_SIZE", err));
    const char *address = yd__launch_variable("MASTER_ADDR");
    if (yd__format(launch->address, sizeof launch->address, "%s", address) >=
        sizeof launch->address)
        return YD__FAIL(err, YD__ERR_ARG, "the variable MASTER_ADDR is too long for a host name");
    return yd__launch_number("MASTER_PORT", 1, UINT16_MAX, &launch->port, err);
}

yd__status yd__launch_read(yd__launch *launch, yd__error *err)
{
    memset(launch, 0, sizeof *launch);
    launch->world_size = 1;
    launch->local_rank = launch->listener = -1;
    YD__TRY(yd__launch_require("WORLD_SIZE", "RANK", err));
    YD__TRY(yd__launch_require("RANK", "WORLD_SIZE", err));
    YD__TRY(yd__launch_require("RANK", "LOCAL_RANK", err));
    YD__TRY(yd__launch_require("RANK", "LOCAL_WORLD_SIZE", err));
    if (!yd__launch_variable("RANK")) return YD__OK;

    YD__TRY(yd__launch_number("WORLD_SIZE", 1, YD__MAX_RANKS, &launch->world_size, err));
    YD__TRY(yd__launch_number("RANK", 0, launch->world_size - 1, &launch->rank, err));
    YD__TRY(yd__launch_number("LOCAL_WORLD_SIZE", 1, launch->world_size, &launch->local_size, err));
    int local_limit = launch->local_size > 0 ? launch->local_size : launch->world_size;
    YD__TRY(yd__launch_number("LOCAL_RANK", 0, local_limit - 1, &launch->local_rank, err));
    YD__TRY(yd__launch_number(YD__LAUNCHER_VARIABLE, 1, INT_MAX, &launch->launcher_pid, err));
    launch->launcher = launch->launcher_pid > 0 ? YD__LAUNCHER_OWN : YD__LAUNCHER_FOREIGN;
    if (launch->world_size == 1) return YD__OK;

    if (launch->launcher == YD__LAUNCHER_OWN && launch->rank == 0)
        YD__TRY(yd__launch_number(YD__LISTENER_VARIABLE, 0, INT_MAX, &launch->listener, err));
    return yd__launch_read_master(launch, err);
}

/* ======== src/dist/mesh.c ======== */


#include <errno.h>
#include <poll.h>
#include <string.h>

/* A wait first spins for about what sleeping and waking would cost. A spin that fails may have kept
 * the awaited rank off this very core, so the next waits go straight to sleep. */
#define YD__MESH_SPIN_SECONDS 50e-6
enum { YD__MESH_WAITS_WITHOUT_SPIN = 32 };

enum { YD__MESH_VERDICT_MS = 3000 };

static bool yd__mesh_is_neighbour(const yd__mesh *mesh, int rank)
{
    int low = YD__MIN(rank, mesh->roster.rank), high = YD__MAX(rank, mesh->roster.rank);
    bool on_ring = high - low == 1 || high - low == mesh->roster.size - 1;
    bool in_cube = high < mesh->cube && __builtin_popcount(low ^ high) == 1;
    return on_ring || in_cube || high - low == mesh->cube;
}

/* A neighbour that hangs up may only be reacting to another's fault, so the watch gets time to name
 * the cause before the neighbour is blamed. */
static yd__status yd__mesh_lost(const yd__mesh *mesh, int rank, int reason, yd__error *err)
{
    const yd__roster *roster = &mesh->roster;
    struct pollfd alarm = {yd__watch_alarm(mesh->watch), POLLIN, 0};
    yd__rank_name own, other;
    while (poll(&alarm, 1, YD__MESH_VERDICT_MS) < 0 && errno == EINTR) {
    }
    yd__error_set_errno(err, reason, "%s cannot reach %s",
                        yd__roster_name(roster, roster->rank, "", &own),
                        yd__roster_name(roster, rank, "", &other));
    yd__watch_raise(mesh->watch, err);
    yd__watch_check(mesh->watch, err);
    return YD__ERR_PEER;
}

static yd__status yd__mesh_unlinked(const yd__mesh *mesh, int rank, int reason, yd__error *err)
{
    if (reason != EINTR) return yd__mesh_lost(mesh, rank, reason, err);
    return YD__FAIL(err, YD__ERR_INTERRUPTED, "rank %d was stopped while joining",
                    mesh->roster.rank);
}

static yd__status yd__mesh_call(yd__mesh *mesh, int rank, const yd__patience *patience,
                                yd__error *err)
{
    const yd__roster *roster = &mesh->roster;
    int fd = mesh->links[rank] = yd__socket_connect(&roster->members[rank].address, patience);
    if (fd >= 0 && yd__socket_send_all(fd, &roster->hello, sizeof roster->hello, patience))
        return YD__OK;
    return yd__mesh_unlinked(mesh, rank, errno, err);
}

/* Takes the calls of other neighbours too, if they come first. */
static yd__status yd__mesh_await(yd__mesh *mesh, int rank, const yd__patience *patience,
                                 yd__error *err)
{
    const yd__roster *roster = &mesh->roster;
    while (mesh->links[rank] < 0) {
        yd__visitor visitor;
        YD__TRY(yd__watch_check(mesh->watch, err));
        if (!yd__patience_lasts(patience)) return yd__mesh_unlinked(mesh, rank, errno, err);
        YD__TRY(yd__door_admit(roster->door, roster->hello.job, &visitor, err));
        if (visitor.fd < 0) continue;
        int caller = visitor.hello.rank;
        if (caller > roster->rank && caller < roster->size && mesh->links[caller] < 0)
            mesh->links[caller] = visitor.fd;
        else
            yd__socket_close(&visitor.fd);
    }
    return YD__OK;
}

/* The higher rank calls the lower. A call needs no answer, so nobody waits in a circle. */
static yd__status yd__mesh_link(yd__mesh *mesh, const yd__group_settings *settings, yd__error *err)
{
    yd__roster *roster = &mesh->roster;
    yd__patience patience = {yd__seconds() + settings->join_seconds, settings->stop_signal};
    mesh->links = YD__NEW(int, roster->size);
    if (!mesh->links) return YD__FAIL_MEMORY(err);
    for (int rank = 0; rank < roster->size; rank++) mesh->links[rank] = -1;
    mesh->cube = 1;
    while (mesh->cube * 2 <= roster->size) mesh->cube *= 2;

    for (int rank = 0; rank < roster->size; rank++) {
        if (!yd__mesh_is_neighbour(mesh, rank)) continue;
        YD__TRY(rank < roster->rank ? yd__mesh_call(mesh, rank, &patience, err)
                                    : yd__mesh_await(mesh, rank, &patience, err));
    }
    yd__door_close(roster->door);
    roster->door = NULL;
    return YD__OK;
}

static int yd__mesh_count_local(const yd__roster *roster)
{
    int count = 0;
    for (int rank = 0; rank < roster->size; rank++)
        count += strcmp(roster->members[rank].host, roster->members[roster->rank].host) == 0;
    return count;
}

yd__status yd__mesh_open(yd__mesh *mesh, const yd__launch *launch,
                         const yd__group_settings *settings, yd__error *err)
{
    YD__TRY(yd__rendezvous(launch, settings, &mesh->roster, err));
    YD__TRY(yd__watch_start(&mesh->roster, &mesh->watch, err));
    mesh->local_size =
        launch->local_size > 0 ? launch->local_size : yd__mesh_count_local(&mesh->roster);
    yd__status status = yd__mesh_link(mesh, settings, err);
    if (status != YD__OK) yd__watch_raise(mesh->watch, err);
    return status;
}

void yd__mesh_close(yd__mesh *mesh)
{
    yd__watch_stop(mesh->watch);
    for (int rank = 0; mesh->links && rank < mesh->roster.size; rank++)
        yd__socket_close(&mesh->links[rank]);
    yd__free(mesh->links);
    yd__roster_free(&mesh->roster);
}

static void yd__mesh_sleep(const yd__mesh *mesh, const yd__flow *out, const yd__flow *in)
{
    struct pollfd waits[] = {{out->left > 0 ? mesh->links[out->rank] : -1, POLLOUT, 0},
                             {in->left > 0 ? mesh->links[in->rank] : -1, POLLIN, 0},
                             {yd__watch_alarm(mesh->watch), POLLIN, 0}};
    poll(waits, YD__COUNT(waits), -1);
}

static void yd__flow_skip(yd__flow *flow, size_t size)
{
    if (size == 0) return; /* an empty flow may point nowhere */
    flow->at += size;
    flow->left -= size;
}

yd__status yd__mesh_advance(yd__mesh *mesh, yd__flow *out, yd__flow *in, yd__error *err)
{
    double spin_until = yd__seconds() + YD__MESH_SPIN_SECONDS;
    for (;;) {
        ssize_t sent = yd__socket_send(mesh->links[out->rank], out->at, out->left);
        if (sent < 0) return yd__mesh_lost(mesh, out->rank, errno, err);
        ssize_t received = yd__socket_receive(mesh->links[in->rank], in->at, in->left);
        if (received < 0) return yd__mesh_lost(mesh, in->rank, errno, err);
        yd__flow_skip(out, sent);
        yd__flow_skip(in, received);
        if (sent > 0 || received > 0) return YD__OK;
        YD__TRY(yd__watch_check(mesh->watch, err));
        if (mesh->waits_without_spin == 0 && yd__seconds() < spin_until) continue;
        if (mesh->waits_without_spin-- == 0) mesh->waits_without_spin = YD__MESH_WAITS_WITHOUT_SPIN;
        yd__mesh_sleep(mesh, out, in);
    }
}

yd__status yd__mesh_finish(yd__mesh *mesh, yd__flow *out, yd__flow *in, yd__error *err)
{
    while (out->left > 0 || in->left > 0) YD__TRY(yd__mesh_advance(mesh, out, in, err));
    return YD__OK;
}

/* ======== src/dist/rendezvous.c ======== */


#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

/* Others wait this much longer than rank 0, which alone can say who is missing. */
#define YD__RENDEZVOUS_ANSWER_SECONDS 5.0

/* Rank 0's reply to a hello. The members follow, unless it refuses. */
typedef struct yd__rendezvous_answer {
    uint64_t magic, job;
    double silence_seconds;
    char refusal[1000];
} yd__rendezvous_answer;

typedef struct yd__meeting {
    const yd__launch *launch;
    yd__roster *roster;
    yd__address master;
    double join_seconds;
    yd__patience patience;
} yd__meeting;

const char *yd__roster_name(const yd__roster *roster, int rank, const char *phase,
                            yd__rank_name *name)
{
    yd__format(name->text, sizeof name->text, "rank %d (host %s%s%s)", rank,
               roster->members[rank].host, *phase ? ", " : "", phase);
    return name->text;
}

/* Debian gives a machine's own name a loopback address, while other machines know it by its real
 * one. So a name means loopback only if it says so, or if no other machine takes part. */
static bool yd__rendezvous_is_private(const yd__meeting *meeting)
{
    const yd__launch *launch = meeting->launch;
    const char *name = launch->address;
    bool is_number = strchr(name, ':') || name[strspn(name, "0123456789.")] == '\0';
    return yd__address_is_loopback(&meeting->master) &&
           (is_number || strstr(name, "localhost") || launch->local_size == launch->world_size);
}

static yd__status yd__rendezvous_listen(yd__meeting *meeting, int port, yd__error *err)
{
    yd__roster *roster = meeting->roster;
    yd__address address = meeting->master;
    if (!yd__rendezvous_is_private(meeting)) {
        memset(&address, 0, sizeof address); /* every interface */
        address.any.sa_family = meeting->master.any.sa_family;
    }
    yd__address_set_port(&address, port);
    int listener = yd__socket_listen(&address);
    if (listener < 0 && errno == EADDRINUSE && port > 0)
        return YD__FAIL(err, YD__ERR_IO,
                        "port %d is taken, by another program or by a second rank 0; check RANK, "
                        "or choose another MASTER_PORT",
                        port);
    if (listener < 0) return YD__FAIL_ERRNO(err, errno, "cannot listen on port %d", port);
    roster->hello.port = yd__address_port(&address);
    return yd__door_open(listener, roster->size, &roster->door, err);
}

static yd__status yd__rendezvous_interrupted(yd__error *err)
{
    return YD__FAIL(err, YD__ERR_INTERRUPTED, "stopped while waiting for the other ranks");
}

static yd__status yd__rendezvous_name_missing(const yd__meeting *meeting, yd__error *err)
{
    const yd__roster *roster = meeting->roster;
    char list[512] = "";
    size_t length = 0;
    int missing = 0;
    for (int rank = 1; rank < roster->size; rank++) {
        if (roster->control[rank] >= 0) continue;
        const char *comma = missing++ > 0 ? ", " : "";
        if (length < sizeof list - 32)
            length += yd__format(list + length, sizeof list - length, "%s%d", comma, rank);
        else
            yd__format(list + length, sizeof list - length, " and more");
    }
    return YD__FAIL(
        err, YD__ERR_PEER,
        "rank%s %s of %d did not join at %s port %d within %g s; start every rank, with "
        "the same WORLD_SIZE, MASTER_ADDR and MASTER_PORT",
        missing > 1 ? "s" : "", list, roster->size, meeting->launch->address, meeting->launch->port,
        meeting->join_seconds);
}

static yd__status yd__rendezvous_check(const yd__roster *roster, const yd__hello *hello,
                                       yd__error *err)
{
    if (strcmp(hello->version, roster->hello.version) != 0)
        return YD__FAIL(err, YD__ERR_PEER,
                        "rank %d (host %s) runs yolodist %s, but rank 0 runs %s; use one version",
                        hello->rank, hello->host, hello->version, roster->hello.version);
    if (hello->world_size != roster->size)
        return YD__FAIL(err, YD__ERR_PEER, "rank %d (host %s) has WORLD_SIZE %d, but rank 0 has %d",
                        hello->rank, hello->host, hello->world_size, roster->size);
    if (hello->rank == 0 || roster->control[hello->rank] >= 0)
        return YD__FAIL(err, YD__ERR_PEER,
                        "rank %d joined twice, from host %s and from host %s; give every process "
                        "a RANK of its own",
                        hello->rank, roster->members[hello->rank].host, hello->host);
    return YD__OK;
}

/* Does not wait: a new connection has room for it. */
static void yd__rendezvous_refuse(int fd, const yd__error *reason)
{
    yd__rendezvous_answer answer = YD__ZERO;
    answer.magic = YD__WIRE_MAGIC;
    yd__format(answer.refusal, sizeof answer.refusal, "%s", reason->text);
    yd__socket_send(fd, &answer, sizeof answer);
}

static yd__status yd__rendezvous_enrol(yd__roster *roster, yd__visitor *visitor, yd__error *err)
{
    yd__status status = yd__rendezvous_check(roster, &visitor->hello, err);
    if (status != YD__OK) {
        yd__rendezvous_refuse(visitor->fd, err);
        yd__socket_close(&visitor->fd);
        return status;
    }
    yd__member *member = &roster->members[visitor->hello.rank];
    member->address = visitor->address;
    yd__address_set_port(&member->address, visitor->hello.port);
    memcpy(member->host, visitor->hello.host, sizeof member->host);
    roster->control[visitor->hello.rank] = visitor->fd;
    return YD__OK;
}

static yd__status yd__rendezvous_lost(const yd__roster *roster, int rank, yd__error *err)
{
    yd__rank_name name;
    return YD__FAIL(err, YD__ERR_PEER, "%s died or was disconnected",
                    yd__roster_name(roster, rank, "joining", &name));
}

/* A rank that waits for its answer sends nothing, so anything readable is its end. */
static yd__status yd__rendezvous_check_waiting(const yd__roster *roster, yd__error *err)
{
    char byte = 0;
    for (int rank = 1; rank < roster->size; rank++)
        if (roster->control[rank] >= 0 && yd__socket_receive(roster->control[rank], &byte, 1) != 0)
            return yd__rendezvous_lost(roster, rank, err);
    return YD__OK;
}

static yd__status yd__rendezvous_gather(yd__meeting *meeting, yd__error *err)
{
    yd__roster *roster = meeting->roster;
    for (int joined = 1; joined < roster->size;) {
        yd__visitor visitor;
        if (!yd__patience_lasts(&meeting->patience))
            return errno == EINTR ? yd__rendezvous_interrupted(err)
                                  : yd__rendezvous_name_missing(meeting, err);
        YD__TRY(yd__door_admit(roster->door, 0, &visitor, err));
        if (visitor.fd < 0) {
            YD__TRY(yd__rendezvous_check_waiting(roster, err));
        } else {
            YD__TRY(yd__rendezvous_enrol(roster, &visitor, err));
            joined++;
        }
    }
    return YD__OK;
}

static yd__status yd__rendezvous_welcome(yd__meeting *meeting, yd__error *err)
{
    yd__roster *roster = meeting->roster;
    size_t members_size = roster->size * sizeof *roster->members;
    double now = yd__seconds();
    yd__patience patience = {now + meeting->join_seconds, NULL};
    yd__rendezvous_answer answer = YD__ZERO;
    answer.magic = YD__WIRE_MAGIC;
    answer.job = yd__hash(yd__hash(0, &now, sizeof now), roster->members, members_size) | 1;
    answer.silence_seconds = roster->silence_seconds;
    roster->hello.job = answer.job;
    for (int rank = 1; rank < roster->size; rank++)
        if (!yd__socket_send_all(roster->control[rank], &answer, sizeof answer, &patience) ||
            !yd__socket_send_all(roster->control[rank], roster->members, members_size, &patience))
            return yd__rendezvous_lost(roster, rank, err);
    return YD__OK;
}

static yd__status yd__rendezvous_host(yd__meeting *meeting, yd__error *err)
{
    const yd__launch *launch = meeting->launch;
    yd__roster *roster = meeting->roster;
    if (!roster->door) YD__TRY(yd__rendezvous_listen(meeting, launch->port, err));
    memcpy(roster->members[0].host, roster->hello.host, YD__HOST_SIZE);
    yd__status status = yd__rendezvous_gather(meeting, err);
    if (status == YD__OK) return yd__rendezvous_welcome(meeting, err);
    for (int rank = 1; rank < roster->size; rank++)
        if (roster->control[rank] >= 0) yd__rendezvous_refuse(roster->control[rank], err);
    return status;
}

/* Rank 0 may start later than this one. */
static yd__status yd__rendezvous_dial(yd__meeting *meeting, yd__error *err)
{
    int *fd = &meeting->roster->control[0], reason = ETIMEDOUT;
    while (yd__patience_lasts(&meeting->patience)) {
        *fd = yd__socket_connect(&meeting->master, &meeting->patience);
        if (*fd >= 0) return YD__OK;
        if (errno != ETIMEDOUT) reason = errno;
        poll(NULL, 0, YD__PATIENCE_STEP_MS);
    }
    if (errno == EINTR) return yd__rendezvous_interrupted(err);
    yd__error_set_errno(err, reason, "rank 0 did not appear at %s port %d within %g s",
                        meeting->launch->address, meeting->launch->port, meeting->join_seconds);
    return YD__ERR_PEER;
}

static yd__status yd__rendezvous_unanswered(const yd__meeting *meeting, int reason, yd__error *err)
{
    if (reason == EINTR) return yd__rendezvous_interrupted(err);
    yd__error_set_errno(err, reason,
                        "no answer from rank 0 at %s port %d (it may have died, or another program "
                        "may hold that port)",
                        meeting->launch->address, meeting->launch->port);
    return YD__ERR_PEER;
}

/* Whoever rank 0 saw on loopback is on its machine, which this rank knows by another address. */
static void yd__rendezvous_localise(const yd__meeting *meeting)
{
    const yd__roster *roster = meeting->roster;
    roster->members[0].address = meeting->master;
    for (int rank = 0; rank < roster->size; rank++) {
        yd__member *member = &roster->members[rank];
        int port = yd__address_port(&member->address);
        if (yd__address_is_loopback(&member->address)) member->address = meeting->master;
        yd__address_set_port(&member->address, port);
        member->host[YD__HOST_SIZE - 1] = '\0';
    }
}

static yd__status yd__rendezvous_visit(yd__meeting *meeting, yd__error *err)
{
    yd__roster *roster = meeting->roster;
    yd__patience *patience = &meeting->patience;
    yd__rendezvous_answer answer = YD__ZERO;
    YD__TRY(yd__rendezvous_dial(meeting, err));
    YD__TRY(yd__rendezvous_listen(meeting, 0, err)); /* only now, or it might take rank 0's port */

    int fd = roster->control[0];
    patience->deadline = yd__seconds() + meeting->join_seconds + YD__RENDEZVOUS_ANSWER_SECONDS;
    if (!yd__socket_send_all(fd, &roster->hello, sizeof roster->hello, patience) ||
        !yd__socket_receive_all(fd, &answer, sizeof answer, patience))
        return yd__rendezvous_unanswered(meeting, errno, err);
    if (answer.magic != YD__WIRE_MAGIC) return yd__rendezvous_unanswered(meeting, EPROTO, err);
    if (answer.refusal[0])
        return YD__FAIL(err, YD__ERR_PEER, "%.*s", (int)sizeof answer.refusal, answer.refusal);
    size_t members_size = roster->size * sizeof *roster->members;
    if (!yd__socket_receive_all(fd, roster->members, members_size, patience))
        return yd__rendezvous_unanswered(meeting, errno, err);
    roster->hello.job = answer.job;
    roster->silence_seconds = answer.silence_seconds;
    yd__rendezvous_localise(meeting);
    return YD__OK;
}

static yd__status yd__roster_start(yd__roster *roster, const yd__launch *launch, yd__error *err)
{
    yd__hello *hello = &roster->hello;
    memset(roster, 0, sizeof *roster);
    hello->magic = YD__WIRE_MAGIC;
    hello->rank = roster->rank = launch->rank;
    hello->world_size = roster->size = launch->world_size;
    yd__format(hello->version, sizeof hello->version, "%s", YOLODIST_VERSION);
    if (gethostname(hello->host, sizeof hello->host - 1) != 0)
        yd__format(hello->host, sizeof hello->host, "unknown");

    if (launch->listener >= 0) {
        if (!yd__socket_adopt_listener(launch->listener))
            return YD__FAIL_ERRNO(err, errno, "cannot use the socket in " YD__LISTENER_VARIABLE);
        YD__TRY(yd__door_open(launch->listener, roster->size, &roster->door, err));
    }
    roster->control = YD__NEW(int, roster->size);
    if (!roster->control) return YD__FAIL_MEMORY(err);
    for (int rank = 0; rank < roster->size; rank++) roster->control[rank] = -1;
    roster->members = YD__NEW(yd__member, roster->size);
    return roster->members ? YD__OK : YD__FAIL_MEMORY(err);
}

yd__status yd__rendezvous(const yd__launch *launch, const yd__group_settings *settings,
                          yd__roster *roster, yd__error *err)
{
    yd__meeting meeting = YD__ZERO;
    meeting.launch = launch;
    meeting.roster = roster;
    meeting.join_seconds = settings->join_seconds;
    meeting.patience.deadline = yd__seconds() + settings->join_seconds;
    meeting.patience.stop_signal = settings->stop_signal;
    YD__TRY(yd__roster_start(roster, launch, err));
    roster->silence_seconds = settings->silence_seconds;
    YD__TRY(yd__address_resolve(launch->address, launch->port, &meeting.master, err));
    return launch->rank == 0 ? yd__rendezvous_host(&meeting, err)
                             : yd__rendezvous_visit(&meeting, err);
}

void yd__roster_free(yd__roster *roster)
{
    for (int rank = 0; roster->control && rank < roster->size; rank++)
        yd__socket_close(&roster->control[rank]);
    yd__door_close(roster->door);
    yd__free(roster->control);
    yd__free(roster->members);
    memset(roster, 0, sizeof *roster);
}

/* ======== src/dist/ring.c ======== */


/* The rank that is `steps` before this one; -1 gives the next. */
static int yd__ring_before(const yd__mesh *mesh, int steps)
{
    return (mesh->roster.rank - steps + mesh->roster.size) % mesh->roster.size;
}

typedef struct yd__ring_parts {
    char *values;
    size_t count, value_size, parts;
} yd__ring_parts;

static yd__flow yd__ring_part(const yd__ring_parts *whole, size_t part, int neighbour)
{
    size_t first = whole->count * part / whole->parts;
    size_t end = whole->count * (part + 1) / whole->parts;
    yd__flow flow = {neighbour, whole->values + first * whole->value_size,
                     (end - first) * whole->value_size};
    return flow;
}

/* Adds what arrives to `sums` piece by piece, while it is still in the cache. */
static yd__status yd__ring_send_and_add(yd__mesh *mesh, const yd__summand *summand, yd__flow *out,
                                        yd__flow *sums, char *scratch, yd__error *err)
{
    while (sums->left > 0) {
        size_t piece = YD__MIN(sums->left, (size_t)YD__RING_SCRATCH_BYTES);
        yd__flow in = {sums->rank, scratch, piece};
        while (in.left > 0) YD__TRY(yd__mesh_advance(mesh, out, &in, err));
        summand->add(sums->at, scratch, piece / summand->size);
        sums->at += piece;
        sums->left -= piece;
    }
    return yd__mesh_finish(mesh, out, sums, err);
}

yd__status yd__ring_sum(yd__mesh *mesh, const yd__summand *summand, void *values, size_t count,
                        char *scratch, yd__error *err)
{
    int ranks = mesh->roster.size;
    int next = yd__ring_before(mesh, -1), previous = yd__ring_before(mesh, 1);
    yd__ring_parts whole = {(char *)values, count, summand->size, (size_t)ranks};
    /* Every step passes on the part that the last one received. One lap adds, a second copies. */
    for (int step = 0; step < 2 * (ranks - 1); step++) {
        yd__flow out = yd__ring_part(&whole, yd__ring_before(mesh, step % ranks), next);
        yd__flow in = yd__ring_part(&whole, yd__ring_before(mesh, step % ranks + 1), previous);
        YD__TRY(step < ranks - 1 ? yd__ring_send_and_add(mesh, summand, &out, &in, scratch, err)
                                 : yd__mesh_finish(mesh, &out, &in, err));
    }
    return YD__OK;
}

yd__status yd__ring_gather(yd__mesh *mesh, char *bytes, const uint64_t *offsets, yd__error *err)
{
    for (int step = 0; step < mesh->roster.size - 1; step++) {
        const uint64_t *sent = offsets + yd__ring_before(mesh, step);
        const uint64_t *received = offsets + yd__ring_before(mesh, step + 1);
        yd__flow out = {yd__ring_before(mesh, -1), bytes + sent[0], sent[1] - sent[0]};
        yd__flow in = {yd__ring_before(mesh, 1), bytes + received[0], received[1] - received[0]};
        YD__TRY(yd__mesh_finish(mesh, &out, &in, err));
    }
    return YD__OK;
}

/* Each rank forwards bytes as they come, so the whole chain takes about as long as one link. */
yd__status yd__ring_broadcast(yd__mesh *mesh, char *bytes, size_t size, yd__error *err)
{
    yd__flow out = {yd__ring_before(mesh, -1), bytes, 0};
    yd__flow in = {yd__ring_before(mesh, 1), bytes, mesh->roster.rank == 0 ? 0 : size};
    for (;;) {
        if (out.rank != 0 && size > 0) out.left = size - in.left - (size_t)(out.at - bytes);
        if (out.left == 0 && in.left == 0) return YD__OK;
        YD__TRY(yd__mesh_advance(mesh, &out, &in, err));
    }
}

/* ======== src/dist/socket.c ======== */


#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

static bool yd__address_is_v4(const yd__address *address)
{
    return address->any.sa_family == AF_INET;
}

static socklen_t yd__address_size(const yd__address *address)
{
    return yd__address_is_v4(address) ? sizeof address->v4 : sizeof address->v6;
}

yd__status yd__address_resolve(const char *host, int port, yd__address *address, yd__error *err)
{
    struct addrinfo hints = YD__ZERO, *found = NULL;
    hints.ai_socktype = SOCK_STREAM;
    int code = getaddrinfo(host, NULL, &hints, &found);
    if (code != 0)
        return YD__FAIL(err, YD__ERR_ARG, "cannot find the address of '%s' (MASTER_ADDR): %s", host,
                        gai_strerror(code));
    const struct addrinfo *chosen = found;
    while (chosen && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
    if (!chosen) chosen = found;
    memset(address, 0, sizeof *address);
    if (chosen) memcpy(address, chosen->ai_addr, YD__MIN(chosen->ai_addrlen, sizeof *address));
    freeaddrinfo(found);
    yd__address_set_port(address, port);
    return YD__OK;
}

bool yd__address_is_loopback(const yd__address *address)
{
    if (yd__address_is_v4(address)) return ntohl(address->v4.sin_addr.s_addr) >> 24 == 127;
    return memcmp(&address->v6.sin6_addr, &in6addr_loopback, sizeof in6addr_loopback) == 0;
}

int yd__address_port(const yd__address *address)
{
    return ntohs(yd__address_is_v4(address) ? address->v4.sin_port : address->v6.sin6_port);
}

void yd__address_set_port(yd__address *address, int port)
{
    in_port_t *field = yd__address_is_v4(address) ? &address->v4.sin_port : &address->v6.sin6_port;
    *field = htons((uint16_t)port);
}

bool yd__patience_lasts(const yd__patience *patience)
{
    bool stopped = patience->stop_signal && *patience->stop_signal > 0;
    if (!stopped && yd__seconds() < patience->deadline) return true;
    errno = stopped ? EINTR : ETIMEDOUT;
    return false;
}

static bool yd__socket_wait(int fd, short events, const yd__patience *patience)
{
    struct pollfd wait = {fd, events, 0};
    while (yd__patience_lasts(patience))
        if (poll(&wait, 1, YD__PATIENCE_STEP_MS) > 0) return true;
    return false;
}

void yd__socket_close(int *fd)
{
    int reason = errno;
    if (*fd >= 0) close(*fd);
    *fd = -1;
    errno = reason;
}

static bool yd__socket_enable(int fd, int level, int option)
{
    int on = 1;
    return setsockopt(fd, level, option, &on, sizeof on) == 0;
}

static bool yd__socket_prepare(int fd)
{
    return fcntl(fd, F_SETFD, FD_CLOEXEC) == 0 && fcntl(fd, F_SETFL, O_NONBLOCK) == 0 &&
           yd__socket_enable(fd, IPPROTO_TCP, TCP_NODELAY);
}

/* SO_REUSEADDR lets a restarted job take the port that the last one's connections linger on. */
static int yd__socket_open(const yd__address *address)
{
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && !(yd__socket_prepare(fd) && yd__socket_enable(fd, SOL_SOCKET, SO_REUSEADDR)))
        yd__socket_close(&fd);
    return fd;
}

int yd__socket_listen(yd__address *address)
{
    socklen_t size = yd__address_size(address);
    int fd = yd__socket_open(address);
    if (fd >= 0 && (bind(fd, &address->any, size) != 0 || listen(fd, SOMAXCONN) != 0 ||
                    getsockname(fd, &address->any, &size) != 0))
        yd__socket_close(&fd);
    return fd;
}

bool yd__socket_adopt_listener(int fd)
{
    int listening = 0;
    socklen_t size = sizeof listening;
    if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &size) != 0) return false;
    errno = EINVAL;
    return listening && yd__socket_prepare(fd);
}

int yd__socket_accept(int listener, yd__address *peer)
{
    socklen_t size = sizeof *peer;
    memset(peer, 0, sizeof *peer);
    int fd = accept(listener, &peer->any, &size);
    if (fd >= 0 && !yd__socket_prepare(fd)) yd__socket_close(&fd);
    return fd;
}

static bool yd__socket_finish_connecting(int fd, const yd__address *address)
{
    int reason = 0;
    yd__address own;
    socklen_t reason_size = sizeof reason, own_size = sizeof own;
    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &reason, &reason_size) != 0 ||
        getsockname(fd, &own.any, &own_size) != 0)
        return false;
    /* A socket that dials a free port of its own machine may be given that port, and meet itself.
     */
    if (reason == 0 && memcmp(&own, address, yd__address_size(address)) == 0) reason = ECONNREFUSED;
    errno = reason;
    return reason == 0;
}

int yd__socket_connect(const yd__address *address, const yd__patience *patience)
{
    int fd = yd__socket_open(address);
    if (fd < 0) return -1;
    bool dialled =
        connect(fd, &address->any, yd__address_size(address)) == 0 || errno == EINPROGRESS;
    if (!dialled || !yd__socket_wait(fd, POLLOUT, patience) ||
        !yd__socket_finish_connecting(fd, address))
        yd__socket_close(&fd);
    return fd;
}

static ssize_t yd__socket_moved(ssize_t result)
{
    return result < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : result;
}

ssize_t yd__socket_send(int fd, const void *bytes, size_t size)
{
    return size == 0 ? 0 : yd__socket_moved(send(fd, bytes, size, MSG_NOSIGNAL));
}

ssize_t yd__socket_receive(int fd, void *bytes, size_t size)
{
    if (size == 0) return 0;
    ssize_t result = recv(fd, bytes, size, 0);
    if (result != 0) return yd__socket_moved(result);
    errno = ECONNRESET;
    return -1;
}

bool yd__socket_send_all(int fd, const void *bytes, size_t size, const yd__patience *patience)
{
    for (size_t done = 0; done < size;) {
        ssize_t moved = yd__socket_send(fd, (const char *)bytes + done, size - done);
        if (moved < 0 || (moved == 0 && !yd__socket_wait(fd, POLLOUT, patience))) return false;
        done += moved;
    }
    return true;
}

bool yd__socket_receive_all(int fd, void *bytes, size_t size, const yd__patience *patience)
{
    for (size_t done = 0; done < size;) {
        ssize_t moved = yd__socket_receive(fd, (char *)bytes + done, size - done);
        if (moved < 0 || (moved == 0 && !yd__socket_wait(fd, POLLIN, patience))) return false;
        done += moved;
    }
    return true;
}

/* ======== src/dist/spawn.c ======== */


/* ======== src/dist/spawn.h ======== */

/* Starts the ranks of one machine as copies of this program. Only for yd_main: it runs the host's
 * main again, and takes over signals while it waits. */
#ifndef YD__DIST_SPAWN_H
#define YD__DIST_SPAWN_H

/* Runs `count` copies with the arguments `argv` and waits for them all. Call it before starting any
 * thread. *exit_code is 0 or the first failure's: 128 + the signal for a rank that one killed,
 * which is also logged. The ranks still running a few seconds after a failure are killed.
 *
 * SIGINT or SIGTERM is passed on to the ranks, and a second one kills them. A terminal signals the
 * ranks too, so a rank under YD__LAUNCHER_OWN must take any number of signals as one request. */
YD__SHARED yd__status yd__spawn_ranks(int count, char **argv, const yd__log *log, int *exit_code,
                                      yd__error *err);

/* Every rank calls this at once, on its main thread: if yd__spawn_ranks started it, it will now be
 * killed when that launcher ends, in whatever way. */
YD__SHARED yd__status yd__spawn_follow_launcher(const yd__launch *launch, yd__error *err);

#endif

/* ======== src/dist/spawn.c, continued ======== */

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifndef _GNU_SOURCE /* with which unistd.h declares it */
extern char **environ;
#endif

#define YD__SPAWN_ADDRESS "127.0.0.1"
/* Time for the other ranks to notice a failure and say so. */
#define YD__SPAWN_GRACE_SECONDS 5.0
/* timeout(1) and others signal both a process and its group, which is one request. */
#define YD__SPAWN_ECHO_SECONDS 0.2
enum { YD__SPAWN_VARIABLES = 8, YD__SPAWN_SIGNAL_EXIT = 128 };

typedef struct yd__spawn_job {
    const yd__log *log;
    pid_t *ranks; /* 0 when not running */
    int count, running;
    int exit_code;
    bool rank_was_killed; /* by somebody else */
    bool killing;
    double kill_time; /* 0 while no rank has failed */
    bool stopping;
    double stop_time;
} yd__spawn_job;

typedef struct yd__spawn_plan {
    char program[PATH_MAX];
    char **argv;
    sigset_t mask; /* the caller's, for the ranks */
    int port, listener;
    int handed_listener; /* the number that the listener gets in rank 0 */
} yd__spawn_plan;

/* Ours come first, and hide inherited ones of the same name. NULL when memory ran out. */
static char **yd__spawn_environment(const yd__spawn_plan *plan, int rank, int count,
                                    yd__arena *arena)
{
    size_t inherited = 0, used = 0;
    while (environ && environ[inherited]) inherited++;
    char **list = YD__ARENA_NEW(arena, char *, YD__SPAWN_VARIABLES + inherited + 1);
    if (!list) return NULL;
    list[used++] = yd__arena_format(arena, "RANK=%d", rank);
    list[used++] = yd__arena_format(arena, "WORLD_SIZE=%d", count);
    list[used++] = yd__arena_format(arena, "LOCAL_RANK=%d", rank);
    list[used++] = yd__arena_format(arena, "LOCAL_WORLD_SIZE=%d", count);
    list[used++] = yd__arena_format(arena, "MASTER_ADDR=%s", YD__SPAWN_ADDRESS);
    list[used++] = yd__arena_format(arena, "MASTER_PORT=%d", plan->port);
    list[used++] = yd__arena_format(arena, YD__LAUNCHER_VARIABLE "=%d", (int)getpid());
    list[used++] = yd__arena_format(arena, YD__LISTENER_VARIABLE "=%d", plan->handed_listener);
    if (arena->failed) return NULL;
    for (size_t i = 0; i < inherited; i++) {
        bool hidden = false;
        for (int own = 0; own < YD__SPAWN_VARIABLES; own++)
            hidden |= strncmp(environ[i], list[own], strcspn(list[own], "=") + 1) == 0;
        if (!hidden) list[used++] = environ[i];
    }
    return list;
}

/* Returns an errno code. */
static int yd__spawn_process(const yd__spawn_plan *plan, char **environment, bool hand_listener,
                             pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    int code = posix_spawn_file_actions_init(&actions);
    if (code != 0) return code;
    code = posix_spawnattr_init(&attributes);
    if (code == 0) {
        posix_spawnattr_setsigmask(&attributes, &plan->mask);
        posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
        if (hand_listener)
            code =
                posix_spawn_file_actions_adddup2(&actions, plan->listener, plan->handed_listener);
        if (code == 0)
            code = posix_spawn(pid, plan->program, &actions, &attributes, plan->argv, environment);
        posix_spawnattr_destroy(&attributes);
    }
    posix_spawn_file_actions_destroy(&actions);
    return code;
}

static yd__status yd__spawn_rank(yd__spawn_job *job, const yd__spawn_plan *plan, int rank,
                                 yd__error *err)
{
    yd__arena arena = YD__ZERO;
    pid_t pid = 0;
    char **environment = yd__spawn_environment(plan, rank, job->count, &arena);
    int code = environment ? yd__spawn_process(plan, environment, rank == 0, &pid) : ENOMEM;
    yd__arena_free(&arena);
    if (code != 0)
        return YD__FAIL_ERRNO(err, code, "cannot run %s as rank %d", plan->program, rank);
    job->ranks[rank] = pid;
    job->running++;
    return YD__OK;
}

/* By its real path where that still exists, so that ps and top show the ranks by name. */
static void yd__spawn_find_program(char *path, size_t size)
{
    static const char self[] = "/proc/self/exe";
    ssize_t length = readlink(self, path, size - 1);
    path[YD__MAX(length, 0)] = '\0';
    if (access(path, X_OK) != 0) memcpy(path, self, sizeof self);
}

/* The port is bound here and stays bound in rank 0, so no other job can ever be given it. */
static yd__status yd__spawn_start(yd__spawn_job *job, yd__spawn_plan *plan, yd__error *err)
{
    yd__address address;
    yd__status status = YD__OK;
    yd__spawn_find_program(plan->program, sizeof plan->program);
    YD__TRY(yd__address_resolve(YD__SPAWN_ADDRESS, 0, &address, err));
    plan->listener = yd__socket_listen(&address);
    plan->handed_listener = plan->listener < 0 ? -1 : fcntl(plan->listener, F_DUPFD_CLOEXEC, 3);
    plan->port = yd__address_port(&address);
    if (plan->handed_listener < 0)
        status = YD__FAIL_ERRNO(err, errno, "cannot listen on " YD__SPAWN_ADDRESS " for the ranks");
    for (int rank = 0; rank < job->count && status == YD__OK; rank++)
        status = yd__spawn_rank(job, plan, rank, err);
    yd__socket_close(&plan->listener);
    yd__socket_close(&plan->handed_listener);
    return status;
}

static void yd__spawn_signal_all(const yd__spawn_job *job, int signal_number)
{
    for (int rank = 0; rank < job->count; rank++)
        if (job->ranks[rank] > 0) kill(job->ranks[rank], signal_number);
}

static void yd__spawn_kill_all(yd__spawn_job *job)
{
    job->killing = true;
    yd__spawn_signal_all(job, SIGKILL);
}

/* A rank that a signal killed is taken as the cause even if it is not the first to be found: its
 * peers see its sockets close, and can exit, before the system reports its death. */
static void yd__spawn_record(yd__spawn_job *job, int rank, int status)
{
    if (status == 0 || job->killing) return;
    if (job->kill_time == 0) job->kill_time = yd__seconds() + YD__SPAWN_GRACE_SECONDS;
    if (!WIFSIGNALED(status)) {
        if (job->exit_code == 0) job->exit_code = WEXITSTATUS(status);
        return;
    }
    int signal_number = WTERMSIG(status);
    yd__say(job->log, YD__LOG_ERROR, "rank %d was killed by signal %d (%s)", rank, signal_number,
            strsignal(signal_number));
    if (!job->rank_was_killed) job->exit_code = YD__SPAWN_SIGNAL_EXIT + signal_number;
    job->rank_was_killed = true;
}

static void yd__spawn_reap(yd__spawn_job *job)
{
    for (int rank = 0; rank < job->count; rank++) {
        int status = 0;
        if (job->ranks[rank] == 0 || waitpid(job->ranks[rank], &status, WNOHANG) == 0) continue;
        job->ranks[rank] = 0;
        job->running--;
        yd__spawn_record(job, rank, status);
    }
}

static void yd__spawn_stop(yd__spawn_job *job, int signal_number)
{
    if (!job->stopping) {
        job->stopping = true;
        job->stop_time = yd__seconds();
        yd__spawn_signal_all(job, signal_number);
    } else if (yd__seconds() > job->stop_time + YD__SPAWN_ECHO_SECONDS) {
        if (job->exit_code == 0) job->exit_code = YD__SPAWN_SIGNAL_EXIT + signal_number;
        yd__spawn_kill_all(job);
    }
}

static void yd__spawn_end_stragglers(yd__spawn_job *job)
{
    for (int rank = 0; rank < job->count; rank++)
        if (job->ranks[rank] > 0)
            YD__WARN(job->log, "killing rank %d, which still runs %g s after another failed", rank,
                     YD__SPAWN_GRACE_SECONDS);
    yd__spawn_kill_all(job);
}

static void yd__spawn_wait(yd__spawn_job *job, const sigset_t *signals)
{
    const struct timespec tick = {0, 100000000};
    while (job->running > 0) {
        int signal_number = sigtimedwait(signals, NULL, &tick);
        if (signal_number > 0 && signal_number != SIGCHLD) yd__spawn_stop(job, signal_number);
        yd__spawn_reap(job);
        if (!job->killing && job->kill_time > 0 && yd__seconds() > job->kill_time)
            yd__spawn_end_stragglers(job);
    }
    /* A late signal has nothing left to stop, and must not replace the exit code. */
    const struct timespec no_time = {0, 0};
    while (sigtimedwait(signals, NULL, &no_time) > 0) {
    }
}

/* Signals are blocked and then waited for, which needs no handler and no global. */
yd__status yd__spawn_ranks(int count, char **argv, const yd__log *log, int *exit_code,
                           yd__error *err)
{
    if (count < 1 || count > YD__MAX_RANKS)
        return YD__FAIL(err, YD__ERR_ARG, "--nproc-per-node is %d; it must be from 1 to %d", count,
                        (int)YD__MAX_RANKS);
    yd__spawn_job job = YD__ZERO;
    job.log = log;
    job.count = count;
    job.ranks = YD__NEW(pid_t, count);
    if (!job.ranks) return YD__FAIL_MEMORY(err);

    yd__spawn_plan plan = YD__ZERO;
    plan.argv = argv;
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGCHLD);
    pthread_sigmask(SIG_BLOCK, &signals, &plan.mask);
    struct sigaction by_default, on_child; /* an ignored SIGCHLD would discard the exit codes */
    memset(&by_default, 0, sizeof by_default);
    by_default.sa_handler = SIG_DFL;
    sigaction(SIGCHLD, &by_default, &on_child);

    yd__status status = yd__spawn_start(&job, &plan, err);
    if (status != YD__OK) yd__spawn_kill_all(&job);
    yd__spawn_wait(&job, &signals);

    sigaction(SIGCHLD, &on_child, NULL);
    pthread_sigmask(SIG_SETMASK, &plan.mask, NULL);
    yd__free(job.ranks);
    *exit_code = job.exit_code;
    return status;
}

yd__status yd__spawn_follow_launcher(const yd__launch *launch, yd__error *err)
{
    if (launch->launcher != YD__LAUNCHER_OWN) return YD__OK;
    if (prctl(PR_SET_PDEATHSIG, (unsigned long)SIGKILL) != 0)
        return YD__FAIL_ERRNO(err, errno, "cannot tie this rank to its launcher");
    if (getppid() == launch->launcher_pid) return YD__OK;
    return YD__FAIL(err, YD__ERR_PEER, "the launcher (process %d) has ended", launch->launcher_pid);
}

/* ======== src/dist/split.c ======== */


/* ======== src/dist/split.h ======== */

/* How a batch, or any other run of numbered things, is shared among ranks. */
#ifndef YD__DIST_SPLIT_H
#define YD__DIST_SPLIT_H

typedef struct yd__slice {
    int first, count;
} yd__slice;

/* Slices are adjacent, in rank order, and differ by at most one, the larger first: 30 over 4 is
 * 8, 8, 7, 7. One is empty when there are more ranks than things. */
YD__SHARED yd__slice yd__batch_split(int total, int rank, int world_size);

#endif

/* ======== src/dist/split.c, continued ======== */

yd__slice yd__batch_split(int total, int rank, int world_size)
{
    int each = total / world_size, extra = total % world_size;
    yd__slice slice = {rank * each + YD__MIN(rank, extra), each + (rank < extra ? 1 : 0)};
    return slice;
}

/* ======== src/dist/watch.c ======== */


#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define YD__WATCH_LONGEST_BEAT_SECONDS 1.0
#define YD__WATCH_FAREWELL_SECONDS 1.0
#define YD__WATCH_BEATS_PER_TIMEOUT 8

typedef enum yd__watch_note_kind { YD__WATCH_BEAT = 1, YD__WATCH_FAULT = 2 } yd__watch_note_kind;

typedef struct yd__watch_note {
    uint32_t kind;
    char text[1020]; /* a beat's phase, or the fault */
} yd__watch_note;

typedef struct yd__watch_peer {
    int rank, fd;
    double silence; /* seconds since it was last heard */
    char phase[YD__PHASE_SIZE];
    yd__watch_note inbox;
    size_t received;
    char outbox[2 * sizeof(yd__watch_note)]; /* a beat that is stuck, and the fault */
    size_t unsent;
} yd__watch_peer;

struct yd__watch {
    const yd__roster *roster;
    yd__watch_peer *peers;
    int peer_count;
    struct pollfd *waits; /* for each peer, then for the alarm */
    int alarm;
    pthread_t thread;
    pthread_mutex_t lock; /* over the outboxes, and over writing what follows */
    char phase[YD__PHASE_SIZE];
    yd__error fault;
    bool has_fault; /* atomic; once set, `fault` never changes */
};

/* Never waits, and ignores errors: reading finds a broken connection, after its last words. */
static void yd__watch_flush(yd__watch_peer *peer)
{
    ssize_t sent = yd__socket_send(peer->fd, peer->outbox, peer->unsent);
    if (sent <= 0) return;
    peer->unsent -= sent;
    memmove(peer->outbox, peer->outbox + sent, peer->unsent);
}

/* Call with the lock held. */
static void yd__watch_tell_all(yd__watch *watch, yd__watch_note_kind kind, const char *text)
{
    yd__watch_note note = YD__ZERO;
    if (watch->has_fault) return;
    note.kind = kind;
    yd__format(note.text, sizeof note.text, "%s", text);
    for (int i = 0; i < watch->peer_count; i++) {
        yd__watch_peer *peer = &watch->peers[i];
        if (kind == YD__WATCH_FAULT || peer->unsent == 0) {
            memcpy(peer->outbox + peer->unsent, &note, sizeof note);
            peer->unsent += sizeof note;
        }
        yd__watch_flush(peer);
    }
}

/* Beats at once, so that a death in the next moment is reported with the right phase. */
void yd__watch_set_phase(yd__watch *watch, const char *phase)
{
    pthread_mutex_lock(&watch->lock);
    yd__format(watch->phase, sizeof watch->phase, "%s", phase);
    yd__watch_tell_all(watch, YD__WATCH_BEAT, watch->phase);
    pthread_mutex_unlock(&watch->lock);
}

void yd__watch_raise(yd__watch *watch, const yd__error *fault)
{
    pthread_mutex_lock(&watch->lock);
    if (!watch->has_fault) {
        watch->fault = *fault;
        yd__watch_tell_all(watch, YD__WATCH_FAULT, fault->text);
        __atomic_store_n(&watch->has_fault, true, __ATOMIC_RELEASE);
        eventfd_write(watch->alarm, 1);
    }
    pthread_mutex_unlock(&watch->lock);
}

yd__status yd__watch_check(const yd__watch *watch, yd__error *err)
{
    if (!__atomic_load_n(&watch->has_fault, __ATOMIC_ACQUIRE)) return YD__OK;
    *err = watch->fault;
    return YD__ERR_PEER;
}

int yd__watch_alarm(const yd__watch *watch)
{
    return watch->alarm;
}

static yd__status yd__watch_listen(const yd__watch *watch, yd__watch_peer *peer, yd__error *fault)
{
    yd__watch_note *note = &peer->inbox;
    yd__rank_name name;
    for (;;) {
        ssize_t moved = yd__socket_receive(peer->fd, (char *)note + peer->received,
                                           sizeof *note - peer->received);
        if (moved == 0) return YD__OK;
        if (moved < 0)
            return YD__FAIL(fault, YD__ERR_PEER, "%s died or was disconnected",
                            yd__roster_name(watch->roster, peer->rank, peer->phase, &name));
        peer->silence = 0;
        peer->received += moved;
        if (peer->received < sizeof *note) continue;
        peer->received = 0;
        note->text[sizeof note->text - 1] = '\0';
        if (note->kind == YD__WATCH_FAULT) return YD__FAIL(fault, YD__ERR_PEER, "%s", note->text);
        yd__format(peer->phase, sizeof peer->phase, "%s", note->text);
    }
}

static yd__status yd__watch_review(yd__watch *watch, double seconds_passed, yd__error *fault)
{
    const yd__roster *roster = watch->roster;
    yd__rank_name name;
    for (int i = 0; i < watch->peer_count; i++) {
        yd__watch_peer *peer = &watch->peers[i];
        peer->silence += seconds_passed;
        if (watch->waits[i].revents) YD__TRY(yd__watch_listen(watch, peer, fault));
        if (peer->silence > roster->silence_seconds)
            return YD__FAIL(
                fault, YD__ERR_PEER, "%s has sent no heartbeat for %g s: it is frozen or cut off",
                yd__roster_name(roster, peer->rank, peer->phase, &name), roster->silence_seconds);
    }
    return YD__OK;
}

static void yd__watch_run(void *context)
{
    yd__watch *watch = (yd__watch *)context;
    double interval = YD__MIN(watch->roster->silence_seconds / YD__WATCH_BEATS_PER_TIMEOUT,
                              YD__WATCH_LONGEST_BEAT_SECONDS);
    double now = yd__seconds(), next_beat = now;
    while (!watch->waits[watch->peer_count].revents) {
        if (now >= next_beat) {
            pthread_mutex_lock(&watch->lock);
            yd__watch_tell_all(watch, YD__WATCH_BEAT, watch->phase);
            pthread_mutex_unlock(&watch->lock);
            next_beat = now + interval;
        }
        poll(watch->waits, watch->peer_count + 1, (int)((next_beat - now) * 1000) + 1);
        double before = now;
        now = yd__seconds();
        /* Time that this process slept through, as when a whole job is suspended, is no silence. */
        yd__error fault;
        if (yd__watch_review(watch, YD__MIN(now - before, 2 * interval), &fault) != YD__OK)
            yd__watch_raise(watch, &fault);
    }
    for (int i = 0; i < watch->peer_count; i++) shutdown(watch->peers[i].fd, SHUT_WR);
}

static void yd__watch_free(yd__watch *watch)
{
    if (watch->alarm >= 0) close(watch->alarm);
    pthread_mutex_destroy(&watch->lock);
    yd__free(watch->peers);
    yd__free(watch->waits);
    yd__free(watch);
}

static yd__status yd__watch_prepare(yd__watch *watch, yd__error *err)
{
    const yd__roster *roster = watch->roster;
    watch->alarm = eventfd(0, EFD_CLOEXEC);
    if (watch->alarm < 0) return YD__FAIL_ERRNO(err, errno, "cannot watch the other ranks");
    watch->peer_count = roster->rank == 0 ? roster->size - 1 : 1;
    watch->peers = YD__NEW(yd__watch_peer, watch->peer_count);
    watch->waits = YD__NEW(struct pollfd, watch->peer_count + 1);
    if (!watch->peers || !watch->waits) return YD__FAIL_MEMORY(err);
    for (int i = 0; i < watch->peer_count; i++) {
        yd__watch_peer *peer = &watch->peers[i];
        peer->rank = roster->rank == 0 ? i + 1 : 0;
        watch->waits[i].fd = peer->fd = roster->control[peer->rank];
        watch->waits[i].events = POLLIN;
    }
    watch->waits[watch->peer_count].fd = watch->alarm;
    watch->waits[watch->peer_count].events = POLLIN;
    return YD__OK;
}

yd__status yd__watch_start(const yd__roster *roster, yd__watch **watch, yd__error *err)
{
    yd__watch *made = YD__NEW(yd__watch, 1);
    if (!made) return YD__FAIL_MEMORY(err);
    made->roster = roster;
    pthread_mutex_init(&made->lock, NULL);
    yd__status status = yd__watch_prepare(made, err);
    if (status == YD__OK) status = yd__thread_start(&made->thread, yd__watch_run, made, err);
    if (status == YD__OK)
        *watch = made;
    else
        yd__watch_free(made);
    return status;
}

void yd__watch_stop(yd__watch *watch)
{
    if (!watch) return;
    eventfd_write(watch->alarm, 1);
    pthread_join(watch->thread, NULL);
    /* Closing with beats unread would reset the connection, and could lose a fault on its way. */
    yd__patience patience = {yd__seconds() + YD__WATCH_FAREWELL_SECONDS, NULL};
    for (int i = 0; i < watch->peer_count; i++) {
        yd__watch_peer *peer = &watch->peers[i];
        while (yd__patience_lasts(&patience) &&
               yd__socket_receive_all(peer->fd, &peer->inbox, sizeof peer->inbox, &patience)) {
        }
    }
    yd__watch_free(watch);
}

/* ======== src/data/autoanchor.c ======== */


/* ======== src/data/autoanchor.h ======== */

/* AutoAnchor: checks that the anchors suit the labels, and fits new ones if they do not. */
#ifndef YD__DATA_AUTOANCHOR_H
#define YD__DATA_AUTOANCHOR_H


/* ======== src/data/dataset.h ======== */

/* One split's usable images and their labels. Never changes after the scan. */
#ifndef YD__DATA_DATASET_H
#define YD__DATA_DATASET_H


/* ======== src/data/config.h ======== */

/* The data YAML: class names, and where each split's images are. */
#ifndef YD__DATA_CONFIG_H
#define YD__DATA_CONFIG_H

typedef enum yd__data_split {
    YD__DATA_TRAIN,
    YD__DATA_VAL,
    YD__DATA_TEST,
    YD__DATA_SPLITS
} yd__data_split;

typedef struct yd__data_sources {
    const char *name;   /* the split's key */
    const char **paths; /* absolute, of folders and image lists */
    int count;
    const char *problem; /* why the split cannot be used, or NULL. Scanning it reports this */
} yd__data_sources;

typedef struct yd__data_config {
    const char *path; /* of the YAML */
    const char **names;
    int class_count;
    bool single_class; /* every label is read as class 0 */
    yd__data_sources splits[YD__DATA_SPLITS];
} yd__data_config;

/* All that `config` points to lives in `arena`. Of the splits, only `val` has to be on disk. */
YD__SHARED yd__status yd__data_config_read(const char *path, bool single_class, yd__arena *arena,
                                           const yd__log *log, yd__data_config *config,
                                           yd__error *err);

#endif

/* ======== src/data/label.h ======== */

#ifndef YD__DATA_LABEL_H
#define YD__DATA_LABEL_H

/* One object: its centre and size as shares of the picture's width and height. */
typedef struct yd__label {
    int32_t class_id;
    float x, y, w, h;
} yd__label;

#endif

/* ======== src/data/dataset.h, continued ======== */

typedef struct yd__dataset_image {
    const char *path;
    int width, height; /* upright */
    int orientation;   /* EXIF's, from 1 to 8 */
    int label_count;
    size_t first_label;
} yd__dataset_image;

typedef struct yd__dataset {
    const char *name;          /* the split's */
    yd__dataset_image *images; /* in the byte order of their paths */
    int image_count;           /* at least 1 */
    yd__label *labels;         /* as shares of their image's sides */
    size_t label_count;
    uint64_t fingerprint; /* of file names, sizes and labels: moving the dataset keeps it */
    yd__arena arena;
} yd__dataset;

typedef struct yd__scan_settings {
    yd__data_split split;
    yd__group *group; /* every rank calls the scan, and gets the same dataset or refusal */
    int threads;
    bool copy_paste;    /* it was asked for, so polygons deserve a note */
    const yd__log *log; /* only rank 0 writes to it */
} yd__scan_settings;

/* The dataset keeps no pointer into `config`. */
YD__SHARED yd__status yd__dataset_scan(const yd__data_config *config,
                                       const yd__scan_settings *settings, yd__dataset **dataset,
                                       yd__error *err);
YD__SHARED void yd__dataset_free(yd__dataset *dataset); /* accepts NULL */

#endif

/* ======== src/data/autoanchor.h, continued ======== */

typedef struct yd__autoanchor_settings {
    int image_size;
    double threshold; /* the hyperparameter anchor_t */
    uint64_t seed;
    const yd__log *log;
} yd__autoanchor_settings;

/* `anchors` is `count` pairs of width and height, in pixels, over all levels. When *replaced, it
 * holds the new ones, by rising area. The result depends on the arguments alone. */
YD__SHARED yd__status yd__autoanchor(const yd__dataset *dataset,
                                     const yd__autoanchor_settings *settings, float *anchors,
                                     int count, bool *replaced, yd__error *err);

#endif

/* ======== src/data/autoanchor.c, continued ======== */

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    YD__ANCHOR_MAX_FITTED = 32768, /* labels; more would cost time and move no anchor much */
    YD__ANCHOR_STARTS = 30,
    YD__ANCHOR_MAX_PASSES = 300,
    YD__ANCHOR_GENERATIONS = 1000,
    YD__ANCHOR_BLOCK = 64 /* loops of a fixed length are vectorised */
};

#define YD__ANCHOR_GOOD_RECALL 0.98
#define YD__ANCHOR_MIN_SIDE 2.0F

typedef struct yd__anchor {
    float w, h;
} yd__anchor;

/* Label sizes in pixels, and their reciprocals. Unused entries are 0, and so match no anchor. */
typedef struct yd__anchor_block {
    float w[YD__ANCHOR_BLOCK], h[YD__ANCHOR_BLOCK];
    float per_w[YD__ANCHOR_BLOCK], per_h[YD__ANCHOR_BLOCK];
} yd__anchor_block;

typedef struct yd__anchor_labels {
    yd__anchor_block *blocks;
    size_t count;
} yd__anchor_labels;

/* Means over the labels. */
typedef struct yd__anchor_score {
    double recall;  /* has an anchor within the threshold */
    double fitness; /* the best ratio, if it is within the threshold */
    double matches; /* the number of anchors within it */
} yd__anchor_score;

typedef struct yd__anchor_cluster {
    double w, h, members;
} yd__anchor_cluster;

typedef struct yd__anchor_search {
    const yd__autoanchor_settings *settings;
    yd__random random;
    yd__anchor_labels jittered, fitted;
    int count;
    yd__anchor *best, *trial;
    yd__anchor_cluster *clusters;
} yd__anchor_search;

static float yd__anchor_reciprocal(float side)
{
    return 1 / YD__MAX(side, 1e-9F);
}

static void yd__anchor_add_label(yd__anchor_labels *labels, float w, float h)
{
    yd__anchor_block *block = &labels->blocks[labels->count / YD__ANCHOR_BLOCK];
    size_t i = labels->count++ % YD__ANCHOR_BLOCK;
    block->w[i] = w;
    block->h[i] = h;
    block->per_w[i] = yd__anchor_reciprocal(w);
    block->per_h[i] = yd__anchor_reciprocal(h);
}

static yd__anchor yd__anchor_label_at(const yd__anchor_labels *labels, size_t index)
{
    const yd__anchor_block *block = &labels->blocks[index / YD__ANCHOR_BLOCK];
    yd__anchor size = {block->w[index % YD__ANCHOR_BLOCK], block->h[index % YD__ANCHOR_BLOCK]};
    return size;
}

static void yd__anchor_collect(yd__anchor_search *search, const yd__dataset *dataset)
{
    size_t left = dataset->label_count, wanted = YD__MIN(left, (size_t)YD__ANCHOR_MAX_FITTED);
    for (int i = 0; i < dataset->image_count; i++) {
        const yd__dataset_image *image = &dataset->images[i];
        float scale =
            (float)search->settings->image_size / (float)YD__MAX(image->width, image->height);
        float jitter = (float)yd__random_uniform(&search->random, 0.9, 1.1);
        for (int k = 0; k < image->label_count; k++, left--) {
            const yd__label *label = &dataset->labels[image->first_label + k];
            float w = label->w * (float)image->width * scale;
            float h = label->h * (float)image->height * scale;
            yd__anchor_add_label(&search->jittered, w * jitter, h * jitter);
            /* This picks `wanted` of the labels, each set being as likely as any other. */
            if (yd__random_bits(&search->random) % left >= wanted) continue;
            wanted--;
            if (YD__MAX(w, h) >= YD__ANCHOR_MIN_SIDE) yd__anchor_add_label(&search->fitted, w, h);
        }
    }
}

static yd__anchor_score yd__anchor_measure(const yd__anchor_search *search,
                                           const yd__anchor_labels *labels,
                                           const yd__anchor *anchors)
{
    const float least = (float)(1 / search->settings->threshold);
    size_t recalled = 0, matches = 0;
    double fitness = 0;
    for (size_t first = 0; first < labels->count; first += YD__ANCHOR_BLOCK) {
        const yd__anchor_block *block = &labels->blocks[first / YD__ANCHOR_BLOCK];
        float best[YD__ANCHOR_BLOCK] = {0};
        int block_matches = 0;
        for (int k = 0; k < search->count; k++) {
            float w = anchors[k].w, per_w = yd__anchor_reciprocal(w);
            float h = anchors[k].h, per_h = yd__anchor_reciprocal(h);
            for (int i = 0; i < YD__ANCHOR_BLOCK; i++) {
                float narrow = block->w[i] * per_w, wide = w * block->per_w[i];
                float low = block->h[i] * per_h, tall = h * block->per_h[i];
                float across = YD__MIN(narrow, wide), down = YD__MIN(low, tall);
                float ratio = YD__MIN(across, down);
                best[i] = YD__MAX(best[i], ratio);
                block_matches += ratio > least;
            }
        }
        for (int i = 0; i < YD__ANCHOR_BLOCK; i++) {
            recalled += best[i] > least;
            fitness += best[i] > least ? best[i] : 0;
        }
        matches += (size_t)block_matches;
    }
    double count = (double)YD__MAX(labels->count, 1);
    yd__anchor_score score = {(double)recalled / count, fitness / count, (double)matches / count};
    return score;
}

/* One pass of k-means over the trial centres, with each axis multiplied by `weight`. Returns the
 * mean distance to them before they moved, or infinity if one has no member. */
static double yd__anchor_move_centres(yd__anchor_search *search, yd__anchor weight)
{
    const yd__anchor_labels *labels = &search->fitted;
    memset(search->clusters, 0, (size_t)search->count * sizeof *search->clusters);
    double distance = 0;
    for (size_t first = 0; first < labels->count; first += YD__ANCHOR_BLOCK) {
        const yd__anchor_block *block = &labels->blocks[first / YD__ANCHOR_BLOCK];
        float squares[YD__ANCHOR_BLOCK];
        int nearest[YD__ANCHOR_BLOCK] = {0};
        for (int i = 0; i < YD__ANCHOR_BLOCK; i++) squares[i] = INFINITY;
        for (int k = 0; k < search->count; k++) {
            yd__anchor centre = search->trial[k];
            for (int i = 0; i < YD__ANCHOR_BLOCK; i++) {
                float x = (block->w[i] - centre.w) * weight.w;
                float y = (block->h[i] - centre.h) * weight.h, square = x * x + y * y;
                nearest[i] += (k - nearest[i]) & -(int)(square < squares[i]);
                squares[i] = YD__MIN(square, squares[i]);
            }
        }
        for (size_t i = 0; i < YD__MIN(labels->count - first, (size_t)YD__ANCHOR_BLOCK); i++) {
            yd__anchor_cluster *cluster = &search->clusters[nearest[i]];
            cluster->w += block->w[i];
            cluster->h += block->h[i];
            cluster->members++;
            distance += sqrtf(squares[i]);
        }
    }
    for (int k = 0; k < search->count; k++) {
        const yd__anchor_cluster *cluster = &search->clusters[k];
        if (cluster->members == 0) return INFINITY;
        search->trial[k].w = (float)(cluster->w / cluster->members);
        search->trial[k].h = (float)(cluster->h / cluster->members);
    }
    return distance / (double)labels->count;
}

/* The reciprocal of each axis's standard deviation. */
static yd__anchor yd__anchor_axis_weights(const yd__anchor_labels *labels)
{
    double w = 0, h = 0, w_squared = 0, h_squared = 0, count = (double)labels->count;
    for (size_t i = 0; i < labels->count; i++) {
        yd__anchor size = yd__anchor_label_at(labels, i);
        w += size.w / count;
        h += size.h / count;
        w_squared += (double)size.w * size.w / count;
        h_squared += (double)size.h * size.h / count;
    }
    yd__anchor weight = {(float)(1 / sqrt(fmax(w_squared - w * w, 1e-6))),
                         (float)(1 / sqrt(fmax(h_squared - h * h, 1e-6)))};
    return weight;
}

/* False when the labels have too few different sizes to give every anchor a cluster. */
static bool yd__anchor_cluster_labels(yd__anchor_search *search)
{
    const yd__anchor_labels *labels = &search->fitted;
    if (labels->count < (size_t)search->count) return false;
    yd__anchor weight = yd__anchor_axis_weights(labels);
    double least = INFINITY;
    for (int start = 0; start < YD__ANCHOR_STARTS; start++) {
        for (size_t i = 0, k = 0; k < (size_t)search->count; i++)
            if (yd__random_bits(&search->random) % (labels->count - i) < search->count - k)
                search->trial[k++] = yd__anchor_label_at(labels, i);
        double distance = INFINITY;
        for (int pass = 0; pass < YD__ANCHOR_MAX_PASSES; pass++) {
            double before = distance;
            distance = yd__anchor_move_centres(search, weight);
            if (isinf(distance) || fabs(before - distance) <= 1e-5) break;
        }
        if (distance >= least) continue;
        least = distance;
        memcpy(search->best, search->trial, (size_t)search->count * sizeof *search->best);
    }
    return !isinf(least);
}

/* Rising uniform draws, made in order: each is the least of those that are left. */
static void yd__anchor_scatter(yd__anchor_search *search)
{
    double above = 1;
    for (int i = 0; i < 2 * search->count; i++) {
        above *= pow(yd__random_uniform(&search->random, 0, 1), 1.0 / (2 * search->count - i));
        float *side = i % 2 ? &search->best[i / 2].h : &search->best[i / 2].w;
        *side = (float)((1 - above) * search->settings->image_size);
    }
}

static float yd__anchor_mutate(yd__random *random, float side, double strength)
{
    bool changes = yd__random_uniform(random, 0, 1) < 0.9;
    double factor = changes ? 1 + 0.1 * strength * yd__random_normal(random) : 1;
    return fmaxf(side * (float)fmin(fmax(factor, 0.3), 3), YD__ANCHOR_MIN_SIDE);
}

static void yd__anchor_evolve(yd__anchor_search *search)
{
    double best = yd__anchor_measure(search, &search->fitted, search->best).fitness;
    for (int generation = 0; generation < YD__ANCHOR_GENERATIONS; generation++) {
        double strength = yd__random_uniform(&search->random, 0, 1);
        for (int k = 0; k < search->count; k++) {
            search->trial[k].w = yd__anchor_mutate(&search->random, search->best[k].w, strength);
            search->trial[k].h = yd__anchor_mutate(&search->random, search->best[k].h, strength);
        }
        double fitness = yd__anchor_measure(search, &search->fitted, search->trial).fitness;
        if (fitness <= best) continue;
        best = fitness;
        memcpy(search->best, search->trial, (size_t)search->count * sizeof *search->best);
    }
}

static int yd__anchor_by_area(const void *left, const void *right)
{
    const yd__anchor *a = (const yd__anchor *)left, *b = (const yd__anchor *)right;
    float a_area = a->w * a->h, b_area = b->w * b->h;
    if (a_area != b_area) return a_area < b_area ? -1 : 1;
    return (a->w > b->w) - (a->w < b->w);
}

static void yd__anchor_show(const yd__anchor_search *search, yd__anchor_score score)
{
    char sizes[1024] = "";
    size_t length = 0;
    for (int k = 0; k < search->count && length < sizeof sizes; k++)
        length += yd__format(sizes + length, sizeof sizes - length, "%s%.0f,%.0f", k ? ", " : "",
                             (double)search->best[k].w, (double)search->best[k].h);
    YD__INFO(search->settings->log,
             "AutoAnchor: %.2f anchors per label, best possible recall %.3f with %s", score.matches,
             score.recall, sizes);
}

/* Takes the model's anchors in search->best, and tells whether it has left better ones there. */
static bool yd__anchor_improve(yd__anchor_search *search)
{
    const yd__log *log = search->settings->log;
    yd__anchor_score before = yd__anchor_measure(search, &search->jittered, search->best);
    bool is_good = before.recall > YD__ANCHOR_GOOD_RECALL;
    YD__INFO(log, "AutoAnchor: %.2f anchors per label, best possible recall %.3f: %s",
             before.matches, before.recall,
             is_good ? "the anchors suit the dataset" : "a poor fit, so trying new anchors");
    if (is_good) return false;

    size_t tiny = 0;
    for (size_t i = 0; i < search->jittered.count; i++) {
        yd__anchor size = yd__anchor_label_at(&search->jittered, i);
        tiny += YD__MIN(size.w, size.h) < 3;
    }
    if (tiny > 0)
        YD__WARN(log,
                 "AutoAnchor: %zu of %zu labels are under about 3 pixels; --img may be too low",
                 tiny, search->jittered.count);
    if (!yd__anchor_cluster_labels(search)) {
        YD__INFO(log, "AutoAnchor: too few sizes for k-means, so starting from random anchors");
        yd__anchor_scatter(search);
    }
    yd__anchor_evolve(search);
    qsort(search->best, (size_t)search->count, sizeof *search->best, yd__anchor_by_area);
    yd__anchor_score after = yd__anchor_measure(search, &search->jittered, search->best);
    yd__anchor_show(search, after);
    bool is_better = after.recall > before.recall;
    YD__INFO(log, "AutoAnchor: %s",
             is_better ? "using the new anchors; put them in the model YAML to keep them"
                       : "the new anchors are no better, so the old ones stay");
    return is_better;
}

yd__status yd__autoanchor(const yd__dataset *dataset, const yd__autoanchor_settings *settings,
                          float *anchors, int count, bool *replaced, yd__error *err)
{
    yd__arena arena = YD__ZERO;
    yd__anchor_search search = YD__ZERO;
    size_t blocks = YD__CEIL_DIV(dataset->label_count, (size_t)YD__ANCHOR_BLOCK);
    size_t fitted_blocks = YD__MIN(blocks, (size_t)YD__ANCHOR_MAX_FITTED / YD__ANCHOR_BLOCK);
    search.settings = settings;
    search.random = yd__random_stream(settings->seed, YD__RANDOM_ANCHORS, 0, 0);
    search.count = count;
    search.jittered.blocks = YD__ARENA_NEW(&arena, yd__anchor_block, blocks);
    search.fitted.blocks = YD__ARENA_NEW(&arena, yd__anchor_block, fitted_blocks);
    search.best = YD__ARENA_NEW(&arena, yd__anchor, count);
    search.trial = YD__ARENA_NEW(&arena, yd__anchor, count);
    search.clusters = YD__ARENA_NEW(&arena, yd__anchor_cluster, count);
    yd__status status = arena.failed ? YD__FAIL_MEMORY(err) : YD__OK;
    *replaced = false;
    if (status == YD__OK) {
        memcpy(search.best, anchors, (size_t)count * sizeof *search.best);
        yd__anchor_collect(&search, dataset);
        *replaced = yd__anchor_improve(&search);
    }
    if (*replaced) memcpy(anchors, search.best, (size_t)count * sizeof *search.best);
    yd__arena_free(&arena);
    return status;
}

/* ======== src/data/cache.c ======== */


/* ======== src/data/cache.h ======== */

/* Resized images kept in memory. The cache fills as they are first used, and changes no pixel. */
#ifndef YD__DATA_CACHE_H
#define YD__DATA_CACHE_H

typedef struct yd__cache yd__cache;

/* The bytes that this process may spend on caches, with `local_ranks` like it on the machine. */
YD__SHARED size_t yd__cache_budget(int local_ranks);

/* A cache serves the loaders of one dataset and image size, and either training or validation,
 * which shrink differently. It takes its size out of *budget. When that is too small, it warns and
 * succeeds with *cache NULL. */
YD__SHARED yd__status yd__cache_create(const yd__dataset *dataset, int image_size, size_t *budget,
                                       const yd__log *log, yd__cache **cache, yd__error *err);
YD__SHARED void yd__cache_destroy(yd__cache *cache); /* accepts NULL */

/* The rest is for loaders, and is safe from any thread. */
typedef enum yd__cache_answer {
    YD__CACHE_READY,  /* *pixels holds the image */
    YD__CACHE_CLAIMED /* fill *pixels, then call yd__cache_settle */
} yd__cache_answer;

/* Waits while another thread has the image claimed. */
YD__SHARED yd__cache_answer yd__cache_find(yd__cache *cache, int image, uint8_t **pixels);
YD__SHARED void yd__cache_settle(yd__cache *cache, int image, bool filled);

#endif

/* ======== src/data/resize.h ======== */

/* Resizing, with OpenCV's arithmetic. */
#ifndef YD__DATA_RESIZE_H
#define YD__DATA_RESIZE_H


/* ======== src/data/picture.h ======== */

/* Pictures in memory, and the decoding of image files. */
#ifndef YD__DATA_PICTURE_H
#define YD__DATA_PICTURE_H

typedef struct yd__size {
    int width, height;
} yd__size;

/* Rows of RGB bytes, with no gaps. */
typedef struct yd__picture {
    uint8_t *pixels;
    yd__size size;
    bool is_decoders; /* who allocated `pixels` */
} yd__picture;

static inline size_t yd__picture_bytes(yd__size size)
{
    return (size_t)size.width * (size_t)size.height * 3;
}

/* Gives the upright picture, for an EXIF `orientation` from 1 to 8. Errors name the file. */
YD__SHARED yd__status yd__picture_decode(const char *path, int orientation, yd__picture *picture,
                                         yd__error *err);
/* Its pixels are not cleared. */
YD__SHARED yd__status yd__picture_create(yd__size size, yd__picture *picture, yd__error *err);
/* Leaves it empty. Accepts a picture that is YD__ZERO. */
YD__SHARED void yd__picture_free(yd__picture *picture);

#endif

/* ======== src/data/recipe.h ======== */

/* How to draw one input image from loaded pixels. Plain data, since it is uploaded to a device.
 * data/pixel.h holds the arithmetic that gives it meaning. */
#ifndef YD__DATA_RECIPE_H
#define YD__DATA_RECIPE_H

enum {
    YD__MAX_TILES = 4,
    YD__MAX_SCENES = 2,
    YD__CANVAS_GREY = 114,
    YD__POSITION_BITS = 32, /* the binary places of a position on the canvas */
    YD__MIX_BITS = 16
};

/* A rectangle of whole pixels. */
typedef struct yd__window {
    int32_t x, y, width, height;
} yd__window;

typedef struct yd__tile {
    uint64_t offset;  /* in the batch's pixels, of rows of RGB bytes with no gaps */
    yd__window place; /* on the canvas */
} yd__tile;

/* An endless grey canvas with tiles that do not overlap, and the warp through which it is seen. */
typedef struct yd__scene {
    yd__tile tiles[YD__MAX_TILES];
    int32_t tile_count;
    int32_t has_perspective;
    /* From an output pixel (x, y, 1) to the canvas. Without perspective the map is in fixed point,
     * so that stepping along a row gives the same bits as multiplying. */
    int64_t affine[2][3];
    float projective[3][3];
} yd__scene;

/* In order: warp each scene, mix them, change the colours, flip. */
typedef struct yd__recipe {
    yd__scene scenes[YD__MAX_SCENES];
    int32_t scene_count;
    int32_t first_share; /* of two scenes, out of 1 << YD__MIX_BITS */
    float hue_gain, saturation_gain, value_gain;
    bool recolor, flip_x, flip_y;
} yd__recipe;

/* Draws the pixels at `offset` as they are. */
static inline yd__recipe yd__recipe_plain(uint64_t offset, int width, int height)
{
    yd__recipe recipe = YD__ZERO;
    yd__scene *scene = &recipe.scenes[0];
    recipe.scene_count = scene->tile_count = 1;
    scene->tiles[0].offset = offset;
    scene->tiles[0].place.width = width;
    scene->tiles[0].place.height = height;
    scene->affine[0][0] = scene->affine[1][1] = (int64_t)1 << YD__POSITION_BITS;
    return recipe;
}

#endif

/* ======== src/data/resize.h, continued ======== */

typedef enum yd__resize_filter {
    YD__RESIZE_BILINEAR, /* 11-bit weights, and no anti-aliasing */
    YD__RESIZE_AREA      /* when shrinking; enlarging is bilinear */
} yd__resize_filter;

/* The size at which an image is loaded: its longer side is `image_size`, or one more. */
YD__SHARED yd__size yd__loaded_size(int width, int height, int image_size);

/* Writes only `window` of the picture resized to `size`, as rows with no gaps. Its pixels do not
 * depend on the window. */
YD__SHARED yd__status yd__resize(const yd__picture *picture, yd__size size,
                                 yd__resize_filter filter, yd__window window, uint8_t *out,
                                 yd__error *err);

#endif

/* ======== src/data/cache.c, continued ======== */

#include <pthread.h>
#include <string.h>

enum { YD__CACHE_EMPTY, YD__CACHE_FILLING, YD__CACHE_FILLED };

struct yd__cache {
    pthread_mutex_t lock; /* guards `states` */
    pthread_cond_t settled;
    uint8_t *states;
    size_t *offsets;
    uint8_t *pixels; /* one block, whose pages the system provides as they are first written */
};

/* The whole number that follows `label` in a small system file, or `otherwise`. */
static int64_t yd__cache_system_number(const char *path, const char *label, int64_t otherwise)
{
    yd__buffer text = YD__ZERO;
    yd__error ignored;
    int64_t number = 0;
    const char *at =
        yd__file_read(path, 1 << 20, &text, &ignored) == YD__OK ? strstr(text.data, label) : NULL;
    if (at) at += strlen(label) + strspn(at + strlen(label), " ");
    bool found = at && yd__parse_int(at, strspn(at, "0123456789"), &number);
    yd__buffer_free(&text);
    return found ? number : otherwise;
}

size_t yd__cache_budget(int local_ranks)
{
    int64_t available = yd__cache_system_number("/proc/meminfo", "MemAvailable:", 0) * 1024;
    /* A container's limit, less what it holds and cannot give back; cgroups 2, then 1. */
    int64_t limits[] = {
        yd__cache_system_number("/sys/fs/cgroup/memory.max", "", INT64_MAX) -
            yd__cache_system_number("/sys/fs/cgroup/memory.stat", "anon ", 0),
        yd__cache_system_number("/sys/fs/cgroup/memory/memory.limit_in_bytes", "", INT64_MAX) -
            yd__cache_system_number("/sys/fs/cgroup/memory/memory.stat", "total_rss ", 0)};
    for (int i = 0; i < YD__COUNT(limits); i++) available = YD__MIN(available, limits[i]);
    /* The rest is for training itself, which has yet to touch its memory. */
    return (size_t)(YD__MAX(available, 0) / 3 * 2 / local_ranks);
}

static size_t yd__cache_image_bytes(const yd__dataset_image *image, int image_size)
{
    return yd__picture_bytes(yd__loaded_size(image->width, image->height, image_size));
}

yd__status yd__cache_create(const yd__dataset *dataset, int image_size, size_t *budget,
                            const yd__log *log, yd__cache **cache, yd__error *err)
{
    *cache = NULL;
    size_t bytes = 0;
    for (int i = 0; i < dataset->image_count; i++)
        bytes += yd__cache_image_bytes(&dataset->images[i], image_size);
    if (bytes > *budget) {
        YD__WARN(log, "%s: not caching the images: they need %.2f GB, and %.2f GB can be spared",
                 dataset->name, (double)bytes / 1e9, (double)*budget / 1e9);
        return YD__OK;
    }

    yd__cache *made = YD__NEW(yd__cache, 1);
    if (!made) return YD__FAIL_MEMORY(err);
    pthread_mutex_init(&made->lock, NULL);
    pthread_cond_init(&made->settled, NULL);
    made->states = YD__NEW(uint8_t, dataset->image_count);
    made->offsets = YD__NEW(size_t, dataset->image_count);
    made->pixels = (uint8_t *)yd__alloc(bytes, 1);
    if (!made->states || !made->offsets || !made->pixels) {
        yd__cache_destroy(made);
        return YD__FAIL(err, YD__ERR_MEMORY, "out of memory for the image cache; drop --cache");
    }
    for (int i = 1; i < dataset->image_count; i++)
        made->offsets[i] =
            made->offsets[i - 1] + yd__cache_image_bytes(&dataset->images[i - 1], image_size);
    YD__INFO(log, "%s: caching images in %.2f GB of memory", dataset->name, (double)bytes / 1e9);
    *budget -= bytes;
    *cache = made;
    return YD__OK;
}

void yd__cache_destroy(yd__cache *cache)
{
    if (!cache) return;
    pthread_cond_destroy(&cache->settled);
    pthread_mutex_destroy(&cache->lock);
    yd__free(cache->states);
    yd__free(cache->offsets);
    yd__free(cache->pixels);
    yd__free(cache);
}

yd__cache_answer yd__cache_find(yd__cache *cache, int image, uint8_t **pixels)
{
    *pixels = cache->pixels + cache->offsets[image];
    pthread_mutex_lock(&cache->lock);
    while (cache->states[image] == YD__CACHE_FILLING)
        pthread_cond_wait(&cache->settled, &cache->lock);
    bool is_ready = cache->states[image] == YD__CACHE_FILLED;
    if (!is_ready) cache->states[image] = YD__CACHE_FILLING;
    pthread_mutex_unlock(&cache->lock);
    return is_ready ? YD__CACHE_READY : YD__CACHE_CLAIMED;
}

void yd__cache_settle(yd__cache *cache, int image, bool filled)
{
    pthread_mutex_lock(&cache->lock);
    cache->states[image] = filled ? YD__CACHE_FILLED : YD__CACHE_EMPTY;
    pthread_cond_broadcast(&cache->settled);
    pthread_mutex_unlock(&cache->lock);
}

/* ======== src/data/config.c ======== */



/* ======== src/data/path.h ======== */

/* Paths as datasets write them. Both functions return NULL when memory ran out or given NULL. */
#ifndef YD__DATA_PATH_H
#define YD__DATA_PATH_H

/* `written` as seen from the absolute `folder`, with backslashes read as slashes, and with one
 * spelling for each file. Links are followed only as far as a `..` needs it, because the names of
 * the folders tell where the labels are. */
YD__SHARED char *yd__data_path(yd__arena *arena, const char *folder, const char *written);

/* The last `images` folder becomes `labels`, and the last suffix `.txt`. */
YD__SHARED char *yd__label_path(yd__arena *arena, const char *image_path);

#endif

/* ======== src/data/config.c, continued ======== */

#include <string.h>

#define YD__CONFIG_KEYS "a data YAML has the keys `train`, `val` and `names`"

typedef struct yd__config_reader {
    const char *path;
    const yd__value *root;
    const char *yaml_folder;
    const char *bases[2]; /* `path:` as seen from the YAML's folder, and from the working one */
    yd__arena *arena;
    const yd__log *log;
} yd__config_reader;

static bool yd__config_is_word(const yd__value *value)
{
    return value->kind <= YD__VALUE_TEXT && value->text && value->text[0] != '\0';
}

static yd__status yd__config_place_name(const yd__config_reader *reader, const yd__value *names,
                                        int entry, yd__data_config *config, yd__error *err)
{
    const yd__value *name = names->items[entry];
    int64_t index = entry;
    if (names->kind == YD__VALUE_MAP) {
        const yd__value *key = names->keys[entry];
        if (!yd__config_is_word(key) || !yd__parse_int(key->text, strlen(key->text), &index) ||
            index < 0 || index >= names->count || config->names[index])
            return YD__FAIL(err, YD__ERR_INPUT,
                            "%s:%d: the keys of `names` must be the numbers 0 to %d with no gap, "
                            "and `%s` is not one of them",
                            reader->path, key->line, names->count - 1, key->text ? key->text : "");
    }
    if (!yd__config_is_word(name))
        return YD__FAIL(err, YD__ERR_INPUT,
                        "%s:%d: class %d needs a name that is one piece of text; put it in quotes "
                        "if it holds `:` or brackets",
                        reader->path, name->line, (int)index);
    config->names[index] = name->text;
    return YD__OK;
}

static yd__status yd__config_read_names(const yd__config_reader *reader, yd__data_config *config,
                                        yd__error *err)
{
    const yd__value *names = yd__value_get(reader->root, "names");
    if (yd__value_is_absent(names))
        return YD__FAIL(err, YD__ERR_INPUT, "%s has no `names`; list the classes, as in %s",
                        reader->path, "`names: [cat, dog]`");
    if ((names->kind != YD__VALUE_LIST && names->kind != YD__VALUE_MAP) || names->count == 0)
        return YD__FAIL(err, YD__ERR_INPUT,
                        "%s:%d: `names` must be a list such as [cat, dog], or lines such as "
                        "`0: cat`, with a blank after the colon",
                        reader->path, names->line);
    config->class_count = names->count;
    config->names = YD__ARENA_NEW(reader->arena, const char *, names->count);
    if (!config->names) return YD__FAIL_MEMORY(err);
    for (int i = 0; i < names->count; i++)
        YD__TRY(yd__config_place_name(reader, names, i, config, err));

    const yd__value *stated = yd__value_get(reader->root, "nc");
    double count = 0;
    if (!yd__value_is_absent(stated) &&
        !(yd__config_is_word(stated) &&
          yd__parse_real(stated->text, strlen(stated->text), &count) && count == names->count))
        YD__WARN(reader->log, "%s:%d: `nc` is skipped, because `names` lists %d class%s",
                 reader->path, stated->line, names->count, names->count == 1 ? "" : "es");
    if (config->single_class && config->class_count > 1) {
        config->class_count = 1;
        config->names[0] = "item";
    }
    return YD__OK;
}

static yd__status yd__config_check_path(const yd__config_reader *reader, const char *key,
                                        const yd__value *value, yd__error *err)
{
    if (!yd__config_is_word(value))
        return YD__FAIL(err, YD__ERR_INPUT, "%s:%d: `%s` holds something that is not a path",
                        reader->path, value->line, key);
    size_t length = value->kind == YD__VALUE_TEXT ? value->length : 0;
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)value->text[i] < ' ' || value->text[i] == 0x7F)
            return YD__FAIL(err, YD__ERR_INPUT,
                            "%s:%d: the path in `%s` holds a control character, as a backslash "
                            "inside double quotes gives; write `/` between folders",
                            reader->path, value->line, key);
    return YD__OK;
}

static yd__status yd__config_read_bases(yd__config_reader *reader, yd__error *err)
{
    yd__arena *arena = reader->arena;
    const yd__value *base = yd__value_get(reader->root, "path");
    bool given = !yd__value_is_absent(base) && !(base->kind == YD__VALUE_TEXT && !base->length);
    if (given) YD__TRY(yd__config_check_path(reader, "path", base, err));
    const char *written = given ? base->text : ".";
    reader->yaml_folder = yd__path_absolute(arena, yd__path_folder(arena, reader->path));
    reader->bases[0] = yd__data_path(arena, reader->yaml_folder, written);
    reader->bases[1] = yd__data_path(arena, yd__path_absolute(arena, "."), written);
    return arena->failed ? YD__FAIL_MEMORY(err) : YD__OK;
}

/* The first place at which `entry` exists. Failing that, NULL, and `sources` gets a problem. */
static const char *yd__config_find(const yd__config_reader *reader, const yd__value *entry,
                                   yd__data_sources *sources)
{
    yd__arena *arena = reader->arena;
    /* Roboflow writes ../train/images for folders that lie beside the YAML. */
    const char *written = entry->text;
    bool climbs = yd__starts_with(written, "../") || yd__starts_with(written, "..\\");
    const char *beside = climbs ? written + 2 + strspn(written + 2, "/\\") : written;
    const char *places[] = {
        yd__data_path(arena, reader->bases[0], written),
        yd__data_path(arena, reader->bases[0], beside),
        yd__data_path(arena, reader->bases[1], written),
        yd__data_path(arena, reader->bases[1], beside),
        yd__data_path(arena, climbs ? reader->yaml_folder : reader->bases[0], beside)};
    const char *tried = "";
    for (int i = 0; i < YD__COUNT(places) && !arena->failed; i++) {
        if (yd__is_folder(places[i]) || yd__is_file(places[i])) {
            if (i > 0)
                YD__INFO(reader->log, "%s: using %s for %s", sources->name, places[i], written);
            return places[i];
        }
        int first = 0;
        while (strcmp(places[first], places[i]) != 0) first++;
        if (first == i) tried = yd__arena_format(arena, "%s%s%s", tried, i ? ", " : "", places[i]);
    }
    if (arena->failed) return NULL;
    bool has_download = !yd__value_is_absent(yd__value_get(reader->root, "download"));
    sources->problem =
        yd__arena_format(arena, "%s:%d: the `%s` images are not found; tried %s. %s", reader->path,
                         entry->line, sources->name, tried,
                         has_download ? "`download` is never run: fetch the data, or correct `path`"
                                      : "Correct that entry, or `path`");
    return NULL;
}

static yd__status yd__config_read_split(const yd__config_reader *reader, const char *name,
                                        yd__data_sources *sources, yd__error *err)
{
    sources->name = name;
    const yd__value *value = yd__value_get(reader->root, name);
    bool is_list = yd__value_is(value, YD__VALUE_LIST);
    if (yd__value_is_absent(value) || (is_list && value->count == 0) ||
        (value->kind == YD__VALUE_TEXT && value->length == 0)) {
        sources->problem = yd__arena_format(
            reader->arena, "%s has no `%s`; give a folder of images, or a file that lists them",
            reader->path, name);
        return sources->problem ? YD__OK : YD__FAIL_MEMORY(err);
    }
    int count = is_list ? value->count : 1;
    sources->paths = YD__ARENA_NEW(reader->arena, const char *, count);
    for (int i = 0; i < count && !sources->problem && !reader->arena->failed; i++) {
        const yd__value *entry = is_list ? value->items[i] : value;
        YD__TRY(yd__config_check_path(reader, name, entry, err));
        const char *found = yd__config_find(reader, entry, sources);
        if (found) sources->paths[sources->count++] = found;
    }
    return reader->arena->failed ? YD__FAIL_MEMORY(err) : YD__OK;
}

static yd__status yd__config_read_root(yd__config_reader *reader, yd__error *err)
{
    const char *path = reader->path;
    if (yd__is_folder(path))
        return YD__FAIL(err, YD__ERR_INPUT, "%s is a folder, not a data YAML; " YD__CONFIG_KEYS,
                        path);
    yd__value *root = NULL;
    YD__TRY(yd__yaml_read(path, reader->arena, reader->log, &root, err));
    if (!yd__value_is(root, YD__VALUE_MAP))
        return YD__FAIL(err, YD__ERR_INPUT, "%s holds no keys; " YD__CONFIG_KEYS, path);
    const yd__value *keypoints = yd__value_get(root, "kpt_shape");
    if (!yd__value_is_absent(keypoints))
        return YD__FAIL(err, YD__ERR_INPUT,
                        "%s:%d: `kpt_shape` marks a pose dataset, whose keypoints would be taken "
                        "for polygons; keep five columns in each label row, and remove the key",
                        path, keypoints->line);
    reader->root = root;
    return YD__OK;
}

yd__status yd__data_config_read(const char *path, bool single_class, yd__arena *arena,
                                const yd__log *log, yd__data_config *config, yd__error *err)
{
    static const char *const split_names[YD__DATA_SPLITS] = {"train", "val", "test"};
    memset(config, 0, sizeof *config);
    config->single_class = single_class;
    config->path = yd__arena_text(arena, path, strlen(path));
    if (!config->path) return YD__FAIL_MEMORY(err);

    yd__config_reader reader = YD__ZERO;
    reader.path = path;
    reader.arena = arena;
    reader.log = log;
    YD__TRY(yd__config_read_root(&reader, err));
    YD__TRY(yd__config_read_names(&reader, config, err));
    YD__TRY(yd__config_read_bases(&reader, err));
    for (int i = 0; i < YD__DATA_SPLITS; i++)
        YD__TRY(yd__config_read_split(&reader, split_names[i], &config->splits[i], err));
    const char *problem = config->splits[YD__DATA_VAL].problem;
    return problem ? YD__FAIL(err, YD__ERR_INPUT, "%s", problem) : YD__OK;
}

/* ======== src/data/dataset.c ======== */

/* The scan goes in rounds. In each, every rank's threads write a report on each of their images,
 * the ranks gather the reports, and all read them in the same order. */


/* ======== src/data/label_file.h ======== */

/* One image's label file: rows of `class x y w h`, or polygons `class x y x y x y ...`. */
#ifndef YD__DATA_LABEL_FILE_H
#define YD__DATA_LABEL_FILE_H

typedef enum yd__label_file_state {
    YD__LABEL_FILE_READ,
    YD__LABEL_FILE_ABSENT,
    YD__LABEL_FILE_BAD /* it was warned of; its image must be skipped, or objects go unlabelled */
} yd__label_file_state;

typedef struct yd__label_file {
    yd__label_file_state state;
    yd__label *labels; /* in the file's order, without repeats; a polygon gives its extent */
    int count;
    int repeats; /* the rows that were warned of and skipped */
    bool has_polygons;
} yd__label_file;

/* The labels live in `arena`. Refuses a class that `config` does not have. */
YD__SHARED yd__status yd__label_file_read(const char *path, const yd__data_config *config,
                                          yd__arena *arena, const yd__log *log,
                                          yd__label_file *file, yd__error *err);

#endif

/* ======== src/data/listing.h ======== */

#ifndef YD__DATA_LISTING_H
#define YD__DATA_LISTING_H

/* Starts as YD__ZERO. */
typedef struct yd__listing {
    const char **paths; /* absolute, in byte order, each once; release the array with yd__free */
    size_t capacity;
    int count;
} yd__listing;

/* The image files that a split's folders hold and its lists name; those named may be missing. The
 * paths live in `arena`. Refuses a split that has a problem, or no image. */
YD__SHARED yd__status yd__list_images(const yd__data_sources *sources, yd__arena *arena,
                                      const yd__log *log, yd__listing *listing, yd__error *err);

#endif

/* ======== src/data/probe.h ======== */

/* What an image file is, from its contents and without decoding it. */
#ifndef YD__DATA_PROBE_H
#define YD__DATA_PROBE_H

enum { YD__IMAGE_MIN_SIDE = 10, YD__IMAGE_MAX_PIXELS = 1 << 28, YD__IMAGE_MAX_BYTES = 1 << 30 };

typedef struct yd__probe {
    uint64_t file_bytes;
    int32_t width, height; /* upright */
    int32_t orientation;   /* EXIF's, from 1 to 8 */
    bool is_lfs_pointer;
} yd__probe;

/* Reads the header and the end; all of the file only when that end is not the format's own.
 * When the image cannot be used, returns false and says why, without the path, in `fault`. */
YD__SHARED bool yd__probe_image(const char *path, yd__probe *probe, yd__error *fault);

#endif

/* ======== src/data/dataset.c, continued ======== */

#include <string.h>

enum { YD__SCAN_TASKS = 64, YD__SCAN_TASK_IMAGES = 16 };

/* Followed by the labels, and then by the messages, each with its end mark. */
typedef struct yd__scan_report {
    uint64_t file_bytes, message_bytes;
    int32_t status; /* of a refusal, which is the last message; the others are warnings */
    int32_t width, height, orientation;
    int32_t label_count, repeats;
    bool is_usable, has_label_file, has_polygons;
} yd__scan_report;

typedef struct yd__scan {
    const yd__data_config *config;
    const yd__scan_settings *settings;
    const yd__log *log;
    yd__dataset *dataset;
    size_t label_capacity;
    yd__listing listing;
    yd__pool *pool;
    yd__slice share; /* this rank's images of this round */
    yd__buffer task_reports[YD__SCAN_TASKS], mine, all;
    int label_files, backgrounds, skipped, repeats;
    bool has_polygons;
} yd__scan;

static void yd__scan_note(void *messages, yd__log_level level, const char *line)
{
    (void)level;
    yd__buffer_append((yd__buffer *)messages, line, strlen(line) + 1);
}

static yd__status yd__scan_examine(const yd__data_config *config, const char *path,
                                   yd__arena *arena, const yd__log *log, yd__scan_report *report,
                                   yd__label_file *file, yd__error *err)
{
    yd__probe probe;
    if (!yd__probe_image(path, &probe, err)) {
        yd__error_prefix(err, "%s", path);
        if (probe.is_lfs_pointer) return YD__ERR_INPUT;
        YD__WARN(log, "%s; image skipped", err->text);
        return YD__OK;
    }
    const char *label_path = yd__label_path(arena, path);
    if (!label_path) return YD__FAIL_MEMORY(err);
    YD__TRY(yd__label_file_read(label_path, config, arena, log, file, err));
    report->file_bytes = probe.file_bytes;
    report->width = probe.width;
    report->height = probe.height;
    report->orientation = probe.orientation;
    report->label_count = file->count;
    report->repeats = file->repeats;
    report->is_usable = file->state != YD__LABEL_FILE_BAD;
    report->has_label_file = file->state == YD__LABEL_FILE_READ;
    report->has_polygons = file->has_polygons;
    return YD__OK;
}

static void yd__scan_task(void *context, int task, int thread)
{
    (void)thread;
    yd__scan *scan = (yd__scan *)context;
    yd__buffer *out = &scan->task_reports[task], messages = YD__ZERO;
    yd__arena arena = YD__ZERO;
    yd__log log = {yd__scan_note, &messages};
    yd__slice images = yd__batch_split(scan->share.count, task, YD__SCAN_TASKS);
    out->size = 0;
    for (int i = 0; i < images.count; i++) {
        const char *path = scan->listing.paths[scan->share.first + images.first + i];
        yd__scan_report report;
        memset(&report, 0, sizeof report); /* its padding is sent too */
        yd__label_file file = {YD__LABEL_FILE_ABSENT, NULL, 0, 0, false};
        yd__error err;
        messages.size = 0;
        report.status = yd__scan_examine(scan->config, path, &arena, &log, &report, &file, &err);
        if (report.status != YD__OK) yd__scan_note(&messages, YD__LOG_ERROR, err.text);
        report.message_bytes = messages.size;
        yd__buffer_append(out, &report, sizeof report);
        yd__buffer_append(out, file.labels, (size_t)report.label_count * sizeof(yd__label));
        yd__buffer_append(out, messages.data, messages.size);
    }
    out->failed |= messages.failed;
    yd__buffer_free(&messages);
    yd__arena_free(&arena);
}

static yd__status yd__scan_keep(yd__scan *scan, const char *path, const yd__scan_report *report,
                                const char *label_bytes, yd__error *err)
{
    yd__dataset *dataset = scan->dataset;
    size_t count = (size_t)report->label_count;
    yd__label *labels = (yd__label *)yd__grow(dataset->labels, &scan->label_capacity,
                                              dataset->label_count + count, sizeof *labels);
    if (!labels) return YD__FAIL_MEMORY(err);
    memcpy(labels + dataset->label_count, label_bytes, count * sizeof *labels);
    yd__dataset_image image = {path,
                               report->width,
                               report->height,
                               report->orientation,
                               report->label_count,
                               dataset->label_count};
    dataset->images[dataset->image_count++] = image;
    dataset->labels = labels;
    dataset->label_count += count;

    const char *name = yd__path_name(path);
    uint64_t sizes[] = {report->file_bytes, (uint64_t)image.width, (uint64_t)image.height};
    dataset->fingerprint = yd__hash(dataset->fingerprint, name, strlen(name));
    dataset->fingerprint = yd__hash(dataset->fingerprint, sizes, sizeof sizes);
    dataset->fingerprint = yd__hash(dataset->fingerprint, label_bytes, count * sizeof *labels);
    scan->label_files += report->has_label_file;
    scan->backgrounds += count == 0;
    scan->repeats += report->repeats;
    scan->has_polygons |= report->has_polygons;
    return YD__OK;
}

static yd__status yd__scan_read_reports(yd__scan *scan, yd__slice round, yd__error *err)
{
    const char *at = scan->all.data, *end = at + scan->all.size;
    for (int i = 0; i < round.count; i++) {
        yd__scan_report report = YD__ZERO;
        size_t left = (size_t)(end - at);
        if (left >= sizeof report) memcpy(&report, at, sizeof report);
        size_t before_messages = sizeof report + (uint32_t)report.label_count * sizeof(yd__label);
        if (before_messages > left || report.message_bytes > left - before_messages)
            return YD__FAIL(err, YD__ERR_PEER, "a rank sent a malformed report of its scan");
        const char *labels = at + sizeof report, *message = at + before_messages;
        at = message + report.message_bytes;
        for (const char *next = NULL; message < at; message = next) {
            next = message + strlen(message) + 1;
            if (next >= at && report.status != YD__OK)
                return YD__FAIL(err, (yd__status)report.status, "%s", message);
            YD__WARN(scan->log, "%s", message);
        }
        if (report.is_usable)
            YD__TRY(
                yd__scan_keep(scan, scan->listing.paths[round.first + i], &report, labels, err));
        else
            scan->skipped++;
    }
    return YD__OK;
}

static yd__status yd__scan_round(yd__scan *scan, yd__slice round, yd__error *err)
{
    yd__group *group = scan->settings->group;
    scan->share = yd__batch_split(round.count, yd__group_rank(group), yd__group_size(group));
    scan->share.first += round.first;
    yd__pool_run(scan->pool, YD__SCAN_TASKS, yd__scan_task, scan);
    scan->mine.size = 0;
    for (int task = 0; task < YD__SCAN_TASKS; task++) {
        const yd__buffer *reports = &scan->task_reports[task];
        yd__buffer_append(&scan->mine, reports->data, reports->size);
        if (reports->failed || scan->mine.failed) return YD__FAIL_MEMORY(err);
    }
    YD__TRY(yd__group_gather(group, &scan->mine, &scan->all, NULL, err));
    return yd__scan_read_reports(scan, round, err);
}

/* Each rank lists for itself, since a machine may keep the dataset in a place of its own. */
static yd__status yd__scan_list(yd__scan *scan, yd__error *err)
{
    yd__group *group = scan->settings->group;
    yd__status status = yd__list_images(&scan->config->splits[scan->settings->split],
                                        &scan->dataset->arena, scan->log, &scan->listing, err);
    if (status != YD__OK) yd__buffer_format(&scan->mine, "%c%s%c", (char)status, err->text, '\0');
    if (scan->mine.failed) return YD__FAIL_MEMORY(err);
    YD__TRY(yd__group_gather(group, &scan->mine, &scan->all, NULL, err));
    if (scan->all.size > 0)
        return YD__FAIL(err, (yd__status)scan->all.data[0], "%s", scan->all.data + 1);

    uint64_t names = 0;
    for (int i = 0; i < scan->listing.count; i++) {
        const char *name = yd__path_name(scan->listing.paths[i]);
        names = yd__hash(names, name, strlen(name));
    }
    return yd__group_agree(group, names, "list of images", err);
}

static yd__status yd__scan_all_rounds(yd__scan *scan, yd__error *err)
{
    char label[32], counts[128] = "";
    yd__format(label, sizeof label, "%s: scanning", scan->dataset->name);
    yd__progress progress;
    yd__progress_start(&progress, scan->log, label, 0, scan->listing.count);
    int most = YD__SCAN_TASKS * YD__SCAN_TASK_IMAGES * yd__group_size(scan->settings->group);
    for (int done = 0; done < scan->listing.count;) {
        yd__slice round = {done, YD__MIN(most, scan->listing.count - done)};
        YD__TRY(yd__scan_round(scan, round, err));
        done += round.count;
        yd__format(counts, sizeof counts, "%d images, %d backgrounds, %d skipped, %zu labels",
                   scan->dataset->image_count, scan->backgrounds, scan->skipped,
                   scan->dataset->label_count);
        yd__progress_update(&progress, done, counts);
    }
    yd__progress_finish(&progress, counts);
    return YD__OK;
}

static yd__status yd__scan_conclude(yd__scan *scan, yd__error *err)
{
    yd__dataset *dataset = scan->dataset;
    if (scan->repeats > 0)
        YD__WARN(scan->log, "%s: repeated label rows skipped: %d", dataset->name, scan->repeats);
    if (scan->has_polygons && scan->settings->copy_paste)
        YD__WARN(scan->log, "%s: polygons are read as their boxes, so copy_paste has no effect",
                 dataset->name);
    if (dataset->image_count == 0)
        return YD__FAIL(err, YD__ERR_INPUT,
                        "no `%s` image can be used: all %d were skipped, %s first, for the "
                        "reasons in the warnings",
                        dataset->name, scan->skipped, scan->listing.paths[0]);
    if (dataset->label_count > 0) return YD__OK;

    const char *tried = yd__label_path(&dataset->arena, dataset->images[0].path);
    if (!tried) return YD__FAIL_MEMORY(err);
    yd__error_set(err, "the `%s` images have no labels%s; those of %s belong in %s", dataset->name,
                  scan->label_files > 0 ? ", only empty label files" : "", dataset->images[0].path,
                  tried);
    if (scan->settings->split == YD__DATA_TRAIN) return YD__ERR_INPUT;
    YD__WARN(scan->log, "%s", err->text);
    return YD__OK;
}

static yd__status yd__scan_run(yd__scan *scan, yd__error *err)
{
    yd__dataset *dataset = scan->dataset;
    const char *name = scan->config->splits[scan->settings->split].name;
    YD__TRY(yd__scan_list(scan, err));
    dataset->name = yd__arena_text(&dataset->arena, name, strlen(name));
    dataset->images = YD__ARENA_NEW(&dataset->arena, yd__dataset_image, scan->listing.count);
    if (!dataset->name || !dataset->images) return YD__FAIL_MEMORY(err);
    int threads = YD__MIN(scan->settings->threads, (int)YD__SCAN_TASKS);
    YD__TRY(yd__pool_create(YD__MAX(threads, 1), &scan->pool, err));
    YD__TRY(yd__scan_all_rounds(scan, err));
    return yd__scan_conclude(scan, err);
}

yd__status yd__dataset_scan(const yd__data_config *config, const yd__scan_settings *settings,
                            yd__dataset **dataset, yd__error *err)
{
    yd__scan scan = YD__ZERO;
    scan.config = config;
    scan.settings = settings;
    scan.log = yd__group_rank(settings->group) == 0 ? settings->log : NULL;
    scan.dataset = YD__NEW(yd__dataset, 1);
    yd__status status = scan.dataset ? yd__scan_run(&scan, err) : YD__FAIL_MEMORY(err);

    yd__pool_destroy(scan.pool);
    for (int task = 0; task < YD__SCAN_TASKS; task++) yd__buffer_free(&scan.task_reports[task]);
    yd__buffer_free(&scan.mine);
    yd__buffer_free(&scan.all);
    yd__free(scan.listing.paths);
    if (status != YD__OK) yd__dataset_free(scan.dataset);
    *dataset = status == YD__OK ? scan.dataset : NULL;
    return status;
}

void yd__dataset_free(yd__dataset *dataset)
{
    if (!dataset) return;
    yd__free(dataset->labels);
    yd__arena_free(&dataset->arena);
    yd__free(dataset);
}

/* ======== src/data/fetch.c ======== */


/* ======== src/data/fetch.h ======== */

/* From an image file, or the cache, to the pixels of a tile. */
#ifndef YD__DATA_FETCH_H
#define YD__DATA_FETCH_H


/* ======== src/data/sample.h ======== */

/* One input image as a recipe and labels. Planning needs the images' sizes, but no pixel. */
#ifndef YD__DATA_SAMPLE_H
#define YD__DATA_SAMPLE_H


/* ======== src/data/augment.h ======== */

#ifndef YD__DATA_AUGMENT_H
#define YD__DATA_AUGMENT_H

/* The hyperparameters of the same names. All 0 means no augmentation. */
typedef struct yd__augment {
    double hsv_h, hsv_s, hsv_v;
    double degrees, translate, scale, shear, perspective;
    double flipud, fliplr, mosaic, mixup;
} yd__augment;

#endif

/* ======== src/data/sample.h, continued ======== */

/* A tile's pixels are `window` of an image that was loaded, and then resized to `size`. */
typedef struct yd__tile_source {
    int image;
    yd__size size; /* the loaded size, unless a letterbox has to resize again */
    yd__window window;
    uint64_t offset; /* the tile's */
} yd__tile_source;

/* Collects the samples of one batch. Check the buffers for `failed` at the end. */
typedef struct yd__sample_plan {
    const yd__dataset *dataset;
    int image_size;
    yd__size shape;     /* of the rendered images */
    yd__buffer sources; /* of yd__tile_source */
    yd__buffer labels;  /* of yd__label */
    size_t pixel_bytes; /* of all tiles so far */
} yd__sample_plan;

/* An image centred on grey. */
typedef struct yd__letterbox {
    yd__size loaded, resized;
    double ratio;
    double pad_x, pad_y; /* half of the padding: labels move by this, pixels by its whole part */
} yd__letterbox;

YD__SHARED yd__letterbox yd__letterbox_fit(const yd__dataset_image *image, int image_size,
                                           yd__size shape, bool may_enlarge);

/* Writes the `count` images in the order of an epoch. */
YD__SHARED void yd__sample_order(uint64_t seed, int epoch, int *order, int count);

/* Both add one sample to the plan, and write all of its recipe. A training sample is decided by its
 * seed, epoch and position; `image` is the one that the epoch's order has there. */
YD__SHARED void yd__sample_train(yd__sample_plan *plan, const yd__augment *augment, uint64_t seed,
                                 int epoch, int position, int image, yd__recipe *recipe);
YD__SHARED void yd__sample_val(yd__sample_plan *plan, int image, yd__recipe *recipe);

#endif

/* ======== src/data/fetch.h, continued ======== */

typedef struct yd__fetcher {
    const yd__dataset *dataset;
    int image_size;
    yd__resize_filter filter;
    yd__cache *cache; /* may be NULL */
} yd__fetcher;

/* Writes the tile at its offset in `pixels`. Safe from any thread. */
YD__SHARED yd__status yd__fetch_tile(const yd__fetcher *fetcher, const yd__tile_source *source,
                                     uint8_t *pixels, yd__error *err);

#endif

/* ======== src/data/fetch.c, continued ======== */

/* Writes `window` of the image at its loaded size. */
static yd__status yd__fetch_load(const yd__fetcher *fetcher, const yd__dataset_image *image,
                                 yd__size loaded, yd__window window, uint8_t *out, yd__error *err)
{
    yd__picture picture;
    yd__status status = yd__picture_decode(image->path, image->orientation, &picture, err);
    if (status == YD__OK &&
        (picture.size.width != image->width || picture.size.height != image->height))
        status = YD__FAIL(err, YD__ERR_INPUT, "%s was %d x %d when scanned, and is now %d x %d",
                          image->path, image->width, image->height, picture.size.width,
                          picture.size.height);
    if (status == YD__OK) status = yd__resize(&picture, loaded, fetcher->filter, window, out, err);
    yd__picture_free(&picture);
    return status;
}

yd__status yd__fetch_tile(const yd__fetcher *fetcher, const yd__tile_source *source,
                          uint8_t *pixels, yd__error *err)
{
    const yd__dataset_image *image = &fetcher->dataset->images[source->image];
    yd__size size = yd__loaded_size(image->width, image->height, fetcher->image_size);
    uint8_t *out = pixels + source->offset;
    if (!fetcher->cache && size.width == source->size.width && size.height == source->size.height)
        return yd__fetch_load(fetcher, image, size, source->window, out, err);

    yd__picture loaded = {NULL, size, false};
    yd__window whole = {0, 0, size.width, size.height};
    yd__status status = YD__OK;
    if (!fetcher->cache) {
        status = yd__picture_create(size, &loaded, err);
        if (status == YD__OK)
            status = yd__fetch_load(fetcher, image, size, whole, loaded.pixels, err);
    } else if (yd__cache_find(fetcher->cache, source->image, &loaded.pixels) == YD__CACHE_CLAIMED) {
        status = yd__fetch_load(fetcher, image, size, whole, loaded.pixels, err);
        yd__cache_settle(fetcher->cache, source->image, status == YD__OK);
    }
    if (status == YD__OK)
        status = yd__resize(&loaded, source->size, YD__RESIZE_BILINEAR, source->window, out, err);
    if (!fetcher->cache) yd__picture_free(&loaded);
    return status;
}

/* ======== src/data/jpeg.c ======== */


/* ======== src/data/jpeg.h ======== */

/* JPEG through libjpeg-turbo, when built with YOLODIST_LIBJPEG. It is faster than stb_image, and
 * gives the very pixels that YOLOv5 sees. */
#ifndef YD__DATA_JPEG_H
#define YD__DATA_JPEG_H

/* Fills an empty picture, or leaves it empty for stb_image to judge the file: in a build without
 * the library, and for another format, CMYK, or anything that the library warns of. So both builds
 * accept the same files. Fails only when memory ran out. */
YD__SHARED yd__status yd__jpeg_decode(const yd__buffer *file, yd__picture *picture, yd__error *err);

#endif

/* ======== src/data/jpeg.c, continued ======== */

#ifdef YOLODIST_LIBJPEG

#include <setjmp.h>
#include <stdio.h> /* jpeglib.h needs it first */

#include <jerror.h>
#include <jpeglib.h>

typedef struct yd__jpeg_reader {
    struct jpeg_decompress_struct decoder;
    struct jpeg_error_mgr errors;
    jmp_buf way_out;
} yd__jpeg_reader;

static void yd__jpeg_give_up(j_common_ptr decoder)
{
    longjmp(((yd__jpeg_reader *)decoder)->way_out, 1);
}

static void yd__jpeg_on_message(j_common_ptr decoder, int level)
{
    if (level < 0) yd__jpeg_give_up(decoder);
}

/* Apart from its caller, so that the jump back finds no local that has changed. */
static yd__status yd__jpeg_read(yd__jpeg_reader *reader, const yd__buffer *file,
                                yd__picture *picture, yd__error *err)
{
    struct jpeg_decompress_struct *decoder = &reader->decoder;
    if (setjmp(reader->way_out)) {
        yd__picture_free(picture);
        return reader->errors.msg_code == JERR_OUT_OF_MEMORY ? YD__FAIL_MEMORY(err) : YD__OK;
    }
    jpeg_create_decompress(decoder);
    jpeg_mem_src(decoder, (const unsigned char *)file->data, file->size);
    jpeg_read_header(decoder, TRUE);
    decoder->out_color_space = JCS_RGB;
    jpeg_start_decompress(decoder);
    yd__size size = {(int)decoder->output_width, (int)decoder->output_height};
    YD__TRY(yd__picture_create(size, picture, err));
    while (decoder->output_scanline < decoder->output_height) {
        JSAMPROW row = picture->pixels + (size_t)decoder->output_scanline * size.width * 3;
        jpeg_read_scanlines(decoder, &row, 1);
    }
    return YD__OK;
}

yd__status yd__jpeg_decode(const yd__buffer *file, yd__picture *picture, yd__error *err)
{
    yd__jpeg_reader reader = YD__ZERO;
    reader.decoder.err = jpeg_std_error(&reader.errors);
    reader.errors.error_exit = yd__jpeg_give_up;
    reader.errors.emit_message = yd__jpeg_on_message;
    yd__status status = yd__jpeg_read(&reader, file, picture, err);
    jpeg_destroy_decompress(&reader.decoder);
    return status;
}

#else

yd__status yd__jpeg_decode(const yd__buffer *file, yd__picture *picture, yd__error *err)
{
    (void)file;
    (void)picture;
    (void)err;
    return YD__OK;
}

#endif

/* ======== src/data/label_file.c ======== */



/* ======== src/data/lines.h ======== */

/* Walks the lines of a label file or an image list, however an editor saved them. */
#ifndef YD__DATA_LINES_H
#define YD__DATA_LINES_H

#include <string.h>

typedef struct yd__lines {
    const char *next, *end;
    const char *text; /* the current line, without the blanks around it */
    size_t length;
    int number; /* from 1 */
} yd__lines;

static inline bool yd__lines_is_blank(char c)
{
    return c == ' ' || c == '\t';
}

static inline yd__lines yd__lines_of(const char *text, size_t size)
{
    yd__lines lines = YD__ZERO;
    bool has_bom = size >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0;
    lines.next = has_bom ? text + 3 : text;
    lines.end = text + size;
    return lines;
}

/* Moves to the next line that is not blank. A line ends with LF, CRLF or CR. */
static inline bool yd__lines_advance(yd__lines *lines)
{
    while (lines->next < lines->end) {
        const char *start = lines->next, *stop = start;
        while (stop < lines->end && *stop != '\n' && *stop != '\r') stop++;
        bool is_crlf = lines->end - stop >= 2 && stop[0] == '\r' && stop[1] == '\n';
        lines->next = stop + (stop < lines->end) + is_crlf;
        lines->number++;
        while (start < stop && yd__lines_is_blank(*start)) start++;
        while (start < stop && yd__lines_is_blank(stop[-1])) stop--;
        lines->text = start;
        lines->length = (size_t)(stop - start);
        if (lines->length > 0) return true;
    }
    return false;
}

#endif

/* ======== src/data/label_file.c, continued ======== */

#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { YD__LABEL_FILE_MAX_BYTES = 256 << 20, YD__LABEL_BOX_FIELDS = 5, YD__LABEL_SHOWN_BYTES = 40 };

/* In single precision, as YOLOv5 reads and compares them. */
typedef struct yd__label_row {
    float values[YD__LABEL_BOX_FIELDS]; /* class, x, y, w, h */
    int line;
    int repeated_line; /* the earlier line that this one repeats, or 0 */
    bool is_polygon;
} yd__label_row;

static bool yd__label_reject_token(const char *token, size_t length, yd__error *fault)
{
    char shown[YD__LABEL_SHOWN_BYTES + 1] = YD__ZERO;
    for (size_t i = 0; i < YD__MIN(length, (size_t)YD__LABEL_SHOWN_BYTES); i++)
        shown[i] = token[i] >= ' ' && token[i] <= '~' ? token[i] : '?';
    const char *hint = memchr(token, '\0', length)  ? " (save the file as UTF-8)"
                       : memchr(token, ',', length) ? " (use blanks and decimal points, no commas)"
                                                    : "";
    yd__error_set(fault, "`%s` is not a number%s", shown, hint);
    return false;
}

static bool yd__label_split_row(const yd__lines *line, yd__label_row *row, yd__error *fault)
{
    float low[2] = {INFINITY, INFINITY}, high[2] = {-INFINITY, -INFINITY};
    int fields = 0;
    for (const char *at = line->text, *end = at + line->length; at < end; fields++) {
        const char *token = at;
        while (at < end && !yd__lines_is_blank(*at)) at++;
        double number = 0;
        if (!yd__parse_real(token, (size_t)(at - token), &number))
            return yd__label_reject_token(token, (size_t)(at - token), fault);
        while (at < end && yd__lines_is_blank(*at)) at++;

        float value = (float)number;
        if (fields < YD__LABEL_BOX_FIELDS) row->values[fields] = value;
        if (fields == 0) continue;
        int axis = (fields - 1) % 2;
        low[axis] = YD__MIN(low[axis], value);
        high[axis] = YD__MAX(high[axis], value);
    }
    if (fields < YD__LABEL_BOX_FIELDS || fields % 2 == 0) {
        yd__error_set(fault,
                      "%d column%s, where a box has 5 (class x y w h) and a polygon a class and 3 "
                      "or more pairs",
                      fields, fields == 1 ? "" : "s");
        return false;
    }
    row->is_polygon = fields > YD__LABEL_BOX_FIELDS;
    for (int axis = 0; axis < 2 && row->is_polygon; axis++) {
        row->values[1 + axis] = (low[axis] + high[axis]) / 2;
        row->values[3 + axis] = high[axis] - low[axis];
    }
    return true;
}

/* With the fewest digits that tell it from its neighbours, so that 1.0000001 does not read as 1. */
static const char *yd__label_spell(char out[YD__REAL_TEXT_SIZE], float value)
{
    for (int digits = FLT_DIG; digits <= FLT_DECIMAL_DIG; digits++) {
        double back = 0;
        size_t length = yd__format(out, YD__REAL_TEXT_SIZE, "%.*g", digits, (double)value);
        if (yd__parse_real(out, length, &back) && (float)back == value) break;
    }
    return out;
}

static bool yd__label_check_row(const yd__label_row *row, yd__error *fault)
{
    static const char *const names[YD__LABEL_BOX_FIELDS] = {"class", "x", "y", "width", "height"};
    char text[YD__REAL_TEXT_SIZE];
    float class_id = row->values[0];
    if (class_id < 0 || class_id != floorf(class_id)) {
        yd__error_set(fault, "class %s is not a whole number from 0 up",
                      yd__label_spell(text, class_id));
        return false;
    }
    for (int i = 1; i < YD__LABEL_BOX_FIELDS; i++) {
        if (row->values[i] >= 0 && row->values[i] <= 1) continue;
        yd__error_set(fault, "%s%s %s is outside 0 to 1 (it is a share of the image, not pixels)",
                      row->is_polygon ? "the polygon's " : "", names[i],
                      yd__label_spell(text, row->values[i]));
        return false;
    }
    return true;
}

static int yd__label_compare_values(const yd__label_row *a, const yd__label_row *b)
{
    for (int i = 0; i < YD__LABEL_BOX_FIELDS; i++)
        if (a->values[i] != b->values[i]) return a->values[i] < b->values[i] ? -1 : 1;
    return 0;
}

static int yd__label_by_line(const void *a, const void *b)
{
    return ((const yd__label_row *)a)->line - ((const yd__label_row *)b)->line;
}

static int yd__label_by_values(const void *a, const void *b)
{
    int order = yd__label_compare_values((const yd__label_row *)a, (const yd__label_row *)b);
    return order != 0 ? order : yd__label_by_line(a, b);
}

static void yd__label_mark_repeats(yd__label_row *rows, size_t count)
{
    qsort(rows, count, sizeof *rows, yd__label_by_values);
    for (size_t i = 1, first = 0; i < count; i++) {
        if (yd__label_compare_values(&rows[i], &rows[first]) == 0)
            rows[i].repeated_line = rows[first].line;
        else
            first = i;
    }
    qsort(rows, count, sizeof *rows, yd__label_by_line);
}

static yd__status yd__label_keep_rows(const char *path, yd__label_row *rows, size_t count,
                                      const yd__data_config *config, const yd__log *log,
                                      yd__label_file *file, yd__error *err)
{
    yd__label_mark_repeats(rows, count);
    for (const yd__label_row *row = rows; row < rows + count; row++) {
        if (!config->single_class && row->values[0] >= (float)config->class_count)
            return YD__FAIL(err, YD__ERR_INPUT,
                            "%s:%d: class %.8g is not in %s, whose `names` gives the classes 0 to "
                            "%d; correct the row, or add the name",
                            path, row->line, (double)row->values[0], config->path,
                            config->class_count - 1);
        if (row->repeated_line) {
            YD__WARN(log, "%s:%d: repeats line %d; row skipped", path, row->line,
                     row->repeated_line);
            file->repeats++;
            continue;
        }
        yd__label label = {config->single_class ? 0 : (int32_t)row->values[0], row->values[1],
                           row->values[2], row->values[3], row->values[4]};
        file->labels[file->count++] = label;
        file->has_polygons |= row->is_polygon;
    }
    return YD__OK;
}

/* Appends yd__label_rows to `rows`, or warns of the first bad one. */
static bool yd__label_parse_rows(const char *path, const yd__buffer *text, const yd__log *log,
                                 yd__buffer *rows)
{
    yd__lines lines = yd__lines_of(text->data, text->size);
    while (yd__lines_advance(&lines)) {
        yd__label_row row = YD__ZERO;
        yd__error fault;
        if (!yd__label_split_row(&lines, &row, &fault) || !yd__label_check_row(&row, &fault)) {
            YD__WARN(log, "%s:%d: %s; image skipped", path, lines.number, fault.text);
            return false;
        }
        row.line = lines.number;
        yd__buffer_append(rows, &row, sizeof row);
    }
    return true;
}

/* A broken link or a closed folder hides labels, and so does not mean background. */
static bool yd__label_is_absent(const char *path)
{
    struct stat facts;
    return lstat(path, &facts) != 0 && (errno == ENOENT || errno == ENOTDIR);
}

yd__status yd__label_file_read(const char *path, const yd__data_config *config, yd__arena *arena,
                               const yd__log *log, yd__label_file *file, yd__error *err)
{
    memset(file, 0, sizeof *file);
    yd__buffer text = YD__ZERO, rows = YD__ZERO;
    yd__status status = yd__file_read(path, YD__LABEL_FILE_MAX_BYTES, &text, err);
    if (status == YD__ERR_IO) {
        file->state = yd__label_is_absent(path) ? YD__LABEL_FILE_ABSENT : YD__LABEL_FILE_BAD;
        if (file->state == YD__LABEL_FILE_BAD) YD__WARN(log, "%s; image skipped", err->text);
        status = YD__OK;
    } else if (status == YD__OK && !yd__label_parse_rows(path, &text, log, &rows)) {
        file->state = YD__LABEL_FILE_BAD;
    } else if (status == YD__OK && (rows.size > 0 || rows.failed)) {
        size_t count = rows.size / sizeof(yd__label_row);
        file->labels = rows.failed ? NULL : YD__ARENA_NEW(arena, yd__label, count);
        status = file->labels ? yd__label_keep_rows(path, (yd__label_row *)(void *)rows.data, count,
                                                    config, log, file, err)
                              : YD__FAIL_MEMORY(err);
    }
    yd__buffer_free(&rows);
    yd__buffer_free(&text);
    return status;
}

/* ======== src/data/listing.c ======== */


#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { YD__LISTING_MAX_IMAGES = 100000000, YD__LISTING_MAX_LIST_BYTES = 2000000000 };

typedef struct yd__lister {
    yd__listing *listing;
    yd__arena *arena;
    yd__arena scratch;
    const yd__log *log;
} yd__lister;

/* The folders that the walk is inside, so that a link back to one of them ends it. */
typedef struct yd__listing_trail {
    struct stat facts;
    const struct yd__listing_trail *parent;
} yd__listing_trail;

static bool yd__listing_has_image_suffix(const char *path)
{
    static const char *const suffixes[] = {"jpg", "jpeg", "png",  "bmp",  "dng",
                                           "mpo", "tif",  "tiff", "webp", "pfm"};
    const char *dot = strrchr(path, '.');
    for (int i = 0; dot && i < YD__COUNT(suffixes); i++)
        if (yd__equal_ignoring_case(dot + 1, suffixes[i])) return true;
    return false;
}

static yd__status yd__listing_add(yd__lister *lister, const char *path, yd__error *err)
{
    yd__listing *listing = lister->listing;
    if (listing->count == YD__LISTING_MAX_IMAGES)
        return YD__FAIL(err, YD__ERR_INPUT, "%s is past the limit of %d images in a split", path,
                        YD__LISTING_MAX_IMAGES);
    const char **paths = (const char **)yd__grow(listing->paths, &listing->capacity,
                                                 (size_t)listing->count + 1, sizeof *paths);
    if (!paths) return YD__FAIL_MEMORY(err);
    listing->paths = paths;
    paths[listing->count] = yd__arena_text(lister->arena, path, strlen(path));
    return paths[listing->count++] ? YD__OK : YD__FAIL_MEMORY(err);
}

static yd__status yd__listing_walk(yd__lister *lister, const char *folder,
                                   const yd__listing_trail *parent, yd__error *err)
{
    yd__listing_trail trail;
    trail.parent = parent;
    if (stat(folder, &trail.facts) != 0 || !S_ISDIR(trail.facts.st_mode)) return YD__OK;
    for (; parent; parent = parent->parent)
        if (parent->facts.st_dev == trail.facts.st_dev &&
            parent->facts.st_ino == trail.facts.st_ino)
            return YD__OK;

    const char **names = NULL;
    int count = 0;
    YD__TRY(yd__list_folder(folder, &lister->scratch, &names, &count, err));
    for (int i = 0; i < count; i++) {
        const char *path = yd__path_join(&lister->scratch, folder, names[i]);
        if (!path) return YD__FAIL_MEMORY(err);
        /* Going by the suffix first saves a system call for each image. */
        YD__TRY(yd__listing_has_image_suffix(names[i])
                    ? yd__listing_add(lister, path, err)
                    : yd__listing_walk(lister, path, &trail, err));
    }
    return YD__OK;
}

/* `./` means the list's own folder. Other lines are tried from the working folder first. */
static const char *yd__listing_resolve(yd__arena *scratch, const char *list_folder,
                                       const char *working_folder, const char *written)
{
    const char *beside = yd__data_path(scratch, list_folder, written);
    if (!beside || written[0] == '/' || yd__starts_with(written, "./") ||
        yd__starts_with(written, ".\\"))
        return beside;
    const char *from_here = yd__data_path(scratch, working_folder, written);
    return from_here && !yd__is_file(from_here) && yd__is_file(beside) ? beside : from_here;
}

static yd__status yd__listing_add_lines(yd__lister *lister, const char *list,
                                        const yd__buffer *contents, yd__error *err)
{
    if (memchr(contents->data, '\0', contents->size))
        return YD__FAIL(err, YD__ERR_INPUT,
                        "%s is neither a folder nor a list of images in UTF-8, one path a line",
                        list);
    yd__arena *scratch = &lister->scratch;
    const char *list_folder = yd__path_folder(scratch, list);
    const char *working_folder = yd__path_absolute(scratch, ".");
    yd__lines lines = yd__lines_of(contents->data, contents->size);
    while (yd__lines_advance(&lines)) {
        const char *written = yd__arena_text(scratch, lines.text, lines.length);
        const char *path = yd__listing_resolve(scratch, list_folder, working_folder, written);
        if (!path) return YD__FAIL_MEMORY(err);
        if (yd__listing_has_image_suffix(path))
            YD__TRY(yd__listing_add(lister, path, err));
        else
            YD__WARN(lister->log, "%s:%d: not the path of an image; line skipped", list,
                     lines.number);
    }
    return YD__OK;
}

static yd__status yd__listing_add_source(yd__lister *lister, const char *source, yd__error *err)
{
    int count_before = lister->listing->count;
    yd__buffer contents = YD__ZERO;
    yd__status status = YD__OK;
    if (yd__is_folder(source)) {
        status = yd__listing_walk(lister, source, NULL, err);
    } else {
        status = yd__file_read(source, YD__LISTING_MAX_LIST_BYTES, &contents, err);
        if (status == YD__OK) status = yd__listing_add_lines(lister, source, &contents, err);
    }
    yd__buffer_free(&contents);
    yd__arena_free(&lister->scratch);
    if (status == YD__OK && lister->listing->count == count_before)
        YD__WARN(lister->log, "%s gives no images", source);
    return status;
}

static int yd__listing_compare(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

yd__status yd__list_images(const yd__data_sources *sources, yd__arena *arena, const yd__log *log,
                           yd__listing *listing, yd__error *err)
{
    if (sources->problem) return YD__FAIL(err, YD__ERR_INPUT, "%s", sources->problem);
    yd__lister lister = YD__ZERO;
    lister.listing = listing;
    lister.arena = arena;
    lister.log = log;
    for (int i = 0; i < sources->count; i++)
        YD__TRY(yd__listing_add_source(&lister, sources->paths[i], err));
    if (listing->count == 0)
        return YD__FAIL(err, YD__ERR_INPUT,
                        "no `%s` images in %s; their names end in .jpg, .jpeg, .png or .bmp",
                        sources->name, sources->paths[0]);

    qsort(listing->paths, (size_t)listing->count, sizeof *listing->paths, yd__listing_compare);
    int kept = 1;
    for (int i = 1; i < listing->count; i++)
        if (strcmp(listing->paths[i], listing->paths[kept - 1]) != 0)
            listing->paths[kept++] = listing->paths[i];
    listing->count = kept;
    return YD__OK;
}

/* ======== src/data/loader.c ======== */

/* The caller's thread plans each batch into a free slot of a ring: recipes, labels and the place of
 * every tile, which is cheap. Workers then fetch the tiles, oldest batch first. */

/* ======== src/data/loader.h ======== */

/* Prepares batches ahead of their use, on threads. No byte of a batch depends on the number of
 * workers, on timing or on the cache. All calls on a loader come from one thread. */
#ifndef YD__DATA_LOADER_H
#define YD__DATA_LOADER_H


/* ======== src/data/batch.h ======== */

#ifndef YD__DATA_BATCH_H
#define YD__DATA_BATCH_H

/* One rank's share of a batch, in host memory, ready to upload. */
typedef struct yd__batch {
    int count; /* may be 0 */
    int height, width;
    const yd__recipe *recipes; /* one per image */
    const uint8_t *pixels;     /* what the recipes point into, by offset */
    size_t pixel_bytes;
    const yd__label *labels;     /* as shares of this batch's height and width */
    const int32_t *label_starts; /* count + 1: image i has labels [starts[i], starts[i + 1]) */
} yd__batch;

#endif

/* ======== src/data/val_order.h ======== */

/* The order in which validation sees a dataset, and the padded shape of each image. */
#ifndef YD__DATA_VAL_ORDER_H
#define YD__DATA_VAL_ORDER_H

typedef struct yd__val_image {
    int image;         /* in the dataset, which has its original width and height */
    int batch;         /* the number of its validation batch */
    int height, width; /* padded: the same throughout a batch */
    /* A position in the original image is (position in the padded one - pad) / gain. */
    float pad_x, pad_y, gain;
} yd__val_image;

/* Gives dataset->image_count entries, sorted by aspect ratio and then by index; release them with
 * yd__free. `grid` is the model's largest stride, and at least 32. */
YD__SHARED yd__status yd__val_order(const yd__dataset *dataset, int image_size, int grid,
                                    int batch_size, yd__val_image **order, yd__error *err);

#endif

/* ======== src/data/loader.h, continued ======== */

enum { YD__LOADER_MAX_HELD = 2 };

typedef struct yd__loader yd__loader;

/* Where all that a batch points to comes from, so that it can be pinned. Called only on the
 * caller's thread, and seldom after the first batches. With `alloc` NULL, the heap serves. */
typedef struct yd__loader_memory {
    void *(*alloc)(void *user, size_t bytes);
    void (*free)(void *user, void *memory);
    void *user;
} yd__loader_memory;

/* What these point to must outlive the loader. */
typedef struct yd__loader_settings {
    const yd__dataset *dataset;
    int image_size;
    int workers;      /* at most; with 0 the caller does the work, in yd__loader_next */
    yd__cache *cache; /* may be NULL */
    yd__loader_memory memory;
} yd__loader_settings;

/* An epoch has ceil(images / batch_size) global batches, of which the last may be short. */
typedef struct yd__train_stream {
    yd__augment augment;
    uint64_t seed;
    int batch_size; /* over all ranks */
    int rank, world_size;
    int first_epoch, first_batch; /* where to start */
    int epochs;                   /* the stream ends before this one */
} yd__train_stream;

/* Entries [first, first + count) of the validation order, which have one padded shape. */
typedef struct yd__val_chunk {
    int first, count;
} yd__val_chunk;

/* Yields this rank's slice of every global batch. */
YD__SHARED yd__status yd__loader_open_train(const yd__loader_settings *settings,
                                            const yd__train_stream *stream, yd__loader **loader,
                                            yd__error *err);
/* Yields one batch for each chunk. `order` and `chunks` must outlive the loader. */
YD__SHARED yd__status yd__loader_open_val(const yd__loader_settings *settings,
                                          const yd__val_image *order, const yd__val_chunk *chunks,
                                          int chunk_count, yd__loader **loader, yd__error *err);

/* Waits for the next batch, which stays valid until it is released; NULL after the last one. The
 * caller may hold YD__LOADER_MAX_HELD at once. After a failure, only closing is left. */
YD__SHARED yd__status yd__loader_next(yd__loader *loader, const yd__batch **batch, yd__error *err);
/* Gives back the oldest batch that is held. */
YD__SHARED void yd__loader_release(yd__loader *loader);
/* At any point of the stream; held batches go with it. Accepts NULL. */
YD__SHARED void yd__loader_close(yd__loader *loader);

#endif

/* ======== src/data/loader.c, continued ======== */

#include <string.h>

enum {
    YD__LOADER_AHEAD = 2, /* batches, besides those held */
    YD__LOADER_SLOTS = YD__LOADER_MAX_HELD + YD__LOADER_AHEAD,
    YD__LOADER_ALIGN = 64
};

typedef struct yd__loader_slot {
    yd__batch batch;
    yd__sample_plan plan;
    uint8_t *block; /* all that `batch` points to, pixels first */
    size_t capacity;

    /* Under the lock, once the slot is planned. */
    int tile_count, tiles_claimed, tiles_done;
    int failed_tile; /* the first that failed, so that the error does not depend on timing */
    yd__status status;
    yd__error error;
} yd__loader_slot;

struct yd__loader {
    yd__fetcher fetcher;
    yd__loader_memory memory;

    /* What to plan next. Only the caller's thread touches these. */
    yd__train_stream stream; /* its first epoch and batch move on */
    int *order, order_epoch; /* NULL in validation */
    const yd__val_image *val_order;
    const yd__val_chunk *chunks;
    int chunk_count;
    yd__buffer recipes, label_starts;

    /* Batch b is in slot b % slot_count; released <= taken <= planned. */
    yd__loader_slot slots[YD__LOADER_SLOTS];
    int slot_count;
    int64_t released, taken, planned;
    pthread_mutex_t lock;
    pthread_cond_t has_work, has_batch;
    bool is_closing;
    pthread_t *workers;
    int worker_count;
};

static void *yd__loader_heap_alloc(void *user, size_t bytes)
{
    (void)user;
    return yd__alloc_aligned(bytes);
}

static void yd__loader_heap_free(void *user, void *memory)
{
    (void)user;
    yd__free_aligned(memory);
}

static yd__loader_slot *yd__loader_slot_of(yd__loader *loader, int64_t batch)
{
    return &loader->slots[batch % loader->slot_count];
}

/* Planning */

static void yd__loader_mark_labels(yd__loader *loader, const yd__sample_plan *plan)
{
    int32_t count = (int32_t)(plan->labels.size / sizeof(yd__label));
    yd__buffer_append(&loader->label_starts, &count, sizeof count);
}

static void yd__loader_add_sample(yd__loader *loader, const yd__sample_plan *plan,
                                  const yd__recipe *recipe)
{
    yd__buffer_append(&loader->recipes, recipe, sizeof *recipe);
    yd__loader_mark_labels(loader, plan);
}

static void yd__loader_plan_train(yd__loader *loader, yd__sample_plan *plan)
{
    yd__train_stream *stream = &loader->stream;
    int images = plan->dataset->image_count, epoch = stream->first_epoch;
    if (loader->order_epoch != epoch) yd__sample_order(stream->seed, epoch, loader->order, images);
    loader->order_epoch = epoch;
    int first = stream->first_batch * stream->batch_size;
    int count = YD__MIN(stream->batch_size, images - first);
    yd__slice slice = yd__batch_split(count, stream->rank, stream->world_size);
    plan->shape.width = plan->shape.height = plan->image_size;
    for (int i = 0; i < slice.count; i++) {
        int position = first + slice.first + i;
        yd__recipe recipe;
        yd__sample_train(plan, &stream->augment, stream->seed, epoch, position,
                         loader->order[position], &recipe);
        yd__loader_add_sample(loader, plan, &recipe);
    }
    bool ends_epoch = first + count == images;
    stream->first_epoch += ends_epoch;
    stream->first_batch = ends_epoch ? 0 : stream->first_batch + 1;
}

static void yd__loader_plan_val(yd__loader *loader, yd__sample_plan *plan)
{
    yd__val_chunk chunk = loader->chunks[loader->planned];
    for (int i = 0; i < chunk.count; i++) {
        const yd__val_image *entry = &loader->val_order[chunk.first + i];
        plan->shape.width = entry->width;
        plan->shape.height = entry->height;
        yd__recipe recipe;
        yd__sample_val(plan, entry->image, &recipe);
        yd__loader_add_sample(loader, plan, &recipe);
    }
}

static size_t yd__loader_padded(size_t bytes)
{
    return YD__ROUND_UP(bytes, (size_t)YD__LOADER_ALIGN);
}

static const void *yd__loader_place(uint8_t **cursor, const yd__buffer *contents)
{
    uint8_t *place = *cursor;
    if (contents->size > 0) memcpy(place, contents->data, contents->size);
    *cursor += yd__loader_padded(contents->size);
    return place;
}

/* Moves the planned batch into the slot's block, which grows if it has to. */
static yd__status yd__loader_lay_out(yd__loader *loader, yd__loader_slot *slot, yd__error *err)
{
    const yd__sample_plan *plan = &slot->plan;
    if (plan->sources.failed || plan->labels.failed || loader->recipes.failed ||
        loader->label_starts.failed)
        return YD__FAIL_MEMORY(err);
    size_t bytes = yd__loader_padded(plan->pixel_bytes) + yd__loader_padded(plan->labels.size) +
                   yd__loader_padded(loader->recipes.size) +
                   yd__loader_padded(loader->label_starts.size);
    if (bytes > slot->capacity) {
        if (slot->block) loader->memory.free(loader->memory.user, slot->block);
        size_t wanted = bytes + bytes / 3; /* batches vary, and growing may stall a device */
        slot->block = (uint8_t *)loader->memory.alloc(loader->memory.user, wanted);
        slot->capacity = slot->block ? wanted : 0;
    }
    if (!slot->block)
        return YD__FAIL(err, YD__ERR_MEMORY,
                        "out of memory for a batch of %zu bytes; lower --batch-size", bytes);
    yd__batch *batch = &slot->batch;
    uint8_t *cursor = slot->block + yd__loader_padded(plan->pixel_bytes);
    batch->count = (int)(loader->recipes.size / sizeof(yd__recipe));
    batch->height = plan->shape.height;
    batch->width = plan->shape.width;
    batch->pixels = slot->block;
    batch->pixel_bytes = plan->pixel_bytes;
    batch->labels = (const yd__label *)yd__loader_place(&cursor, &plan->labels);
    batch->recipes = (const yd__recipe *)yd__loader_place(&cursor, &loader->recipes);
    batch->label_starts = (const int32_t *)yd__loader_place(&cursor, &loader->label_starts);
    return YD__OK;
}

/* A failure stays in the slot, to be reported when its turn comes. */
static void yd__loader_plan(yd__loader *loader, yd__loader_slot *slot)
{
    yd__sample_plan *plan = &slot->plan;
    plan->dataset = loader->fetcher.dataset;
    plan->image_size = loader->fetcher.image_size;
    plan->pixel_bytes = plan->sources.size = plan->labels.size = 0;
    loader->recipes.size = loader->label_starts.size = 0;
    yd__loader_mark_labels(loader, plan);
    if (loader->order)
        yd__loader_plan_train(loader, plan);
    else
        yd__loader_plan_val(loader, plan);
    slot->status = yd__loader_lay_out(loader, slot, &slot->error);
    size_t tiles = slot->status == YD__OK ? plan->sources.size / sizeof(yd__tile_source) : 0;
    slot->tile_count = slot->failed_tile = (int)tiles;
    slot->tiles_claimed = slot->tiles_done = 0;
}

static bool yd__loader_has_more(const yd__loader *loader)
{
    if (loader->order) return loader->stream.first_epoch < loader->stream.epochs;
    return loader->planned < loader->chunk_count;
}

static void yd__loader_fill_ring(yd__loader *loader)
{
    while (loader->planned - loader->released < loader->slot_count && yd__loader_has_more(loader)) {
        yd__loader_plan(loader, yd__loader_slot_of(loader, loader->planned));
        pthread_mutex_lock(&loader->lock);
        loader->planned++;
        pthread_cond_broadcast(&loader->has_work);
        pthread_mutex_unlock(&loader->lock);
    }
}

/* Fetching */

/* Fetches the slot's next tile, if one is left. Called with the lock, which it drops meanwhile. */
static bool yd__loader_fetch_one(yd__loader *loader, yd__loader_slot *slot)
{
    if (slot->tiles_claimed == slot->tile_count) return false;
    int tile = slot->tiles_claimed++;
    pthread_mutex_unlock(&loader->lock);
    yd__tile_source source;
    memcpy(&source, slot->plan.sources.data + tile * sizeof source, sizeof source);
    yd__error error;
    yd__status status = yd__fetch_tile(&loader->fetcher, &source, slot->block, &error);
    pthread_mutex_lock(&loader->lock);
    if (status != YD__OK && tile < slot->failed_tile) {
        slot->failed_tile = tile;
        slot->status = status;
        slot->error = error;
    }
    if (++slot->tiles_done == slot->tile_count) pthread_cond_signal(&loader->has_batch);
    return true;
}

static void yd__loader_work(void *context)
{
    yd__loader *loader = (yd__loader *)context;
    pthread_mutex_lock(&loader->lock);
    while (!loader->is_closing) {
        bool worked = false;
        for (int64_t batch = loader->taken; !worked && batch < loader->planned; batch++)
            worked = yd__loader_fetch_one(loader, yd__loader_slot_of(loader, batch));
        if (!worked) pthread_cond_wait(&loader->has_work, &loader->lock);
    }
    pthread_mutex_unlock(&loader->lock);
}

yd__status yd__loader_next(yd__loader *loader, const yd__batch **batch, yd__error *err)
{
    *batch = NULL;
    if (loader->taken == loader->planned && !yd__loader_has_more(loader)) return YD__OK;
    if (loader->taken - loader->released == YD__LOADER_MAX_HELD)
        return YD__FAIL(err, YD__ERR_ARG, "release a batch before taking another");
    yd__loader_slot *slot = yd__loader_slot_of(loader, loader->taken);
    pthread_mutex_lock(&loader->lock);
    /* Rather than wait, the caller works too. */
    while (slot->tiles_done < slot->tile_count)
        if (!yd__loader_fetch_one(loader, slot))
            pthread_cond_wait(&loader->has_batch, &loader->lock);
    if (slot->status == YD__OK) loader->taken++;
    pthread_mutex_unlock(&loader->lock);
    if (slot->status != YD__OK) return YD__FAIL(err, slot->status, "%s", slot->error.text);
    *batch = &slot->batch;
    return YD__OK;
}

void yd__loader_release(yd__loader *loader)
{
    if (loader->released < loader->taken) loader->released++;
    yd__loader_fill_ring(loader);
}

/* Opening and closing */

static yd__loader *yd__loader_create(const yd__loader_settings *settings, yd__resize_filter filter)
{
    yd__loader *loader = YD__NEW(yd__loader, 1);
    if (!loader) return NULL;
    yd__fetcher fetcher = {settings->dataset, settings->image_size, filter, settings->cache};
    yd__loader_memory heap = {yd__loader_heap_alloc, yd__loader_heap_free, NULL};
    loader->fetcher = fetcher;
    loader->memory = settings->memory.alloc ? settings->memory : heap;
    loader->slot_count = YD__LOADER_MAX_HELD + (settings->workers > 0 ? YD__LOADER_AHEAD : 0);
    pthread_mutex_init(&loader->lock, NULL);
    pthread_cond_init(&loader->has_work, NULL);
    pthread_cond_init(&loader->has_batch, NULL);
    return loader;
}

/* Hands `loader` over in *opened, or closes it. */
static yd__status yd__loader_start(yd__loader *loader, int workers, yd__loader **opened,
                                   yd__error *err)
{
    /* Two for each core hide slow storage; more would only add decoded images to memory. */
    int most = 2 * yd__allowed_cores();
    workers = YD__MAX(0, YD__MIN(workers, most));
    loader->workers = YD__NEW(pthread_t, workers);
    yd__status status = loader->workers ? YD__OK : YD__FAIL_MEMORY(err);
    while (status == YD__OK && loader->worker_count < workers) {
        status =
            yd__thread_start(&loader->workers[loader->worker_count], yd__loader_work, loader, err);
        if (status == YD__OK) loader->worker_count++;
    }
    if (status != YD__OK) {
        yd__loader_close(loader);
        return status;
    }
    yd__loader_fill_ring(loader);
    *opened = loader;
    return YD__OK;
}

yd__status yd__loader_open_train(const yd__loader_settings *settings,
                                 const yd__train_stream *stream, yd__loader **loader,
                                 yd__error *err)
{
    *loader = NULL;
    int images = settings->dataset->image_count;
    if (stream->first_batch < 0 || (int64_t)stream->first_batch * stream->batch_size >= images)
        return YD__FAIL(err, YD__ERR_ARG, "an epoch of %d images in batches of %d has no batch %d",
                        images, stream->batch_size, stream->first_batch);
    yd__loader *made = yd__loader_create(settings, YD__RESIZE_BILINEAR);
    if (made) made->order = YD__NEW(int, images);
    if (!made || !made->order) {
        yd__loader_close(made);
        return YD__FAIL_MEMORY(err);
    }
    made->stream = *stream;
    made->order_epoch = -1;
    return yd__loader_start(made, settings->workers, loader, err);
}

yd__status yd__loader_open_val(const yd__loader_settings *settings, const yd__val_image *order,
                               const yd__val_chunk *chunks, int chunk_count, yd__loader **loader,
                               yd__error *err)
{
    *loader = NULL;
    yd__loader *made = yd__loader_create(settings, YD__RESIZE_AREA);
    if (!made) return YD__FAIL_MEMORY(err);
    made->val_order = order;
    made->chunks = chunks;
    made->chunk_count = chunk_count;
    return yd__loader_start(made, settings->workers, loader, err);
}

void yd__loader_close(yd__loader *loader)
{
    if (!loader) return;
    pthread_mutex_lock(&loader->lock);
    loader->is_closing = true;
    pthread_cond_broadcast(&loader->has_work);
    pthread_mutex_unlock(&loader->lock);
    for (int i = 0; i < loader->worker_count; i++) pthread_join(loader->workers[i], NULL);

    for (yd__loader_slot *slot = loader->slots; slot < loader->slots + loader->slot_count; slot++) {
        if (slot->block) loader->memory.free(loader->memory.user, slot->block);
        yd__buffer_free(&slot->plan.sources);
        yd__buffer_free(&slot->plan.labels);
    }
    pthread_cond_destroy(&loader->has_batch);
    pthread_cond_destroy(&loader->has_work);
    pthread_mutex_destroy(&loader->lock);
    yd__buffer_free(&loader->recipes);
    yd__buffer_free(&loader->label_starts);
    yd__free(loader->workers);
    yd__free(loader->order);
    yd__free(loader);
}

/* ======== src/data/path.c ======== */


#include <string.h>

/* Drops, in place, the empty and `.` parts of an absolute path. Returns the length of the path up
 * to its last `..` part, or 0. */
static size_t yd__data_path_tidy(char *path)
{
    size_t kept = 0, climbed = 0;
    for (const char *part = path; *part;) {
        part += strspn(part, "/");
        size_t length = strcspn(part, "/");
        bool is_parent = length == 2 && part[0] == '.' && part[1] == '.';
        if (length > 1 || (length == 1 && part[0] != '.')) {
            memmove(path + kept + 1, part, length);
            path[kept] = '/';
            kept += 1 + length;
        }
        if (is_parent) climbed = kept;
        part += length;
    }
    path[YD__MAX(kept, 1)] = '\0';
    return climbed;
}

char *yd__data_path(yd__arena *arena, const char *folder, const char *written)
{
    if (!folder || !written) return NULL;
    bool is_absolute = written[0] == '/' || written[0] == '\\';
    char *path = yd__arena_format(arena, "%s/%s", is_absolute ? "" : folder, written);
    if (!path) return NULL;
    for (char *at = path + strlen(path) - strlen(written); *at; at++)
        if (*at == '\\') *at = '/';
    size_t climbed = yd__data_path_tidy(path);
    if (climbed == 0) return path;

    const char *top = yd__path_absolute(arena, yd__arena_text(arena, path, climbed));
    path = top ? yd__arena_format(arena, "%s%s", top, path + climbed) : NULL;
    if (path) yd__data_path_tidy(path);
    return path;
}

char *yd__label_path(yd__arena *arena, const char *image_path)
{
    if (!image_path) return NULL;
    const char *dot = strrchr(yd__path_name(image_path), '.');
    size_t stem = dot ? (size_t)(dot - image_path) : strlen(image_path);
    char *path = yd__arena_format(arena, "%.*s.txt", (int)stem, image_path);
    if (!path) return NULL;
    static const char images[] = "/images/", labels[] = "/labels/";
    char *last = NULL;
    for (char *at = strstr(path, images); at; at = strstr(at + 1, images)) last = at;
    if (last) memcpy(last, labels, sizeof labels - 1);
    return path;
}

/* ======== src/data/picture.c ======== */



/* ======== src/data/stb.h ======== */

/* stb_image. A host program that has included it already keeps its own copy, which serves us too.
 * Otherwise this builds a private one, with only the formats that the scan accepts. */
#ifndef YD__DATA_STB_H
#define YD__DATA_STB_H

#ifndef STBI_INCLUDE_STB_IMAGE_H

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBIDEF static __attribute__((unused))
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_ONLY_BMP
#define STBI_NO_GIF
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_ASSERT(condition) ((void)0)
#define STBI_MALLOC(bytes) yd__alloc(bytes, 1)
#define STBI_REALLOC(block, bytes) yd__realloc(block, bytes, 1)
#define STBI_FREE(block) yd__free(block)
/* Version 2.27 misspells this definition, and no pragma hides GCC's warning of its absence. */
#define stbi__unpremultiply_on_load_thread stbi_set_unpremultiply_on_load_thread
#if defined(__aarch64__) && !defined(STBI_NEON)
#define STBI_NEON
#endif

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wconversion"
#pragma GCC diagnostic ignored "-Wsign-conversion"
#pragma GCC diagnostic ignored "-Wsign-compare"
#pragma GCC diagnostic ignored "-Wshadow"
#pragma GCC diagnostic ignored "-Wcast-qual"
#pragma GCC diagnostic ignored "-Wdouble-promotion"
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include <stb_image.h>
#pragma GCC diagnostic pop

/* Our settings go, and so does the one macro of stb's that lies outside its own prefix. */
#undef STB_IMAGE_IMPLEMENTATION
#undef STB_IMAGE_STATIC
#undef STBIDEF
#undef STBI_ONLY_JPEG
#undef STBI_ONLY_PNG
#undef STBI_ONLY_BMP
#undef STBI_NO_GIF
#undef STBI_NO_STDIO
#undef STBI_NO_LINEAR
#undef STBI_ASSERT
#undef STBI_MALLOC
#undef STBI_REALLOC
#undef STBI_FREE
#undef stbi__unpremultiply_on_load_thread
#undef STBI_NEON
#undef FAST_BITS

#endif
#endif

/* ======== src/data/picture.c, continued ======== */

#include <string.h>

yd__status yd__picture_create(yd__size size, yd__picture *picture, yd__error *err)
{
    picture->pixels = (uint8_t *)yd__alloc(yd__picture_bytes(size), 1);
    picture->size = size;
    picture->is_decoders = false;
    return picture->pixels ? YD__OK : YD__FAIL_MEMORY(err);
}

void yd__picture_free(yd__picture *picture)
{
    if (picture->is_decoders)
        stbi_image_free(picture->pixels);
    else
        yd__free(picture->pixels);
    memset(picture, 0, sizeof *picture);
}

static yd__status yd__picture_turn(const yd__picture *stored, int orientation, yd__picture *upright,
                                   yd__error *err)
{
    bool transposed = orientation >= 5;
    bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
    bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    yd__size size = stored->size, turned = {size.height, size.width};
    YD__TRY(yd__picture_create(transposed ? turned : size, upright, err));

    ptrdiff_t row = (ptrdiff_t)size.width * 3;
    ptrdiff_t start = (from_right ? row - 3 : 0) + (from_bottom ? (size.height - 1) * row : 0);
    ptrdiff_t across = from_right ? -3 : 3, down = from_bottom ? -row : row;
    ptrdiff_t x_step = transposed ? down : across, y_step = transposed ? across : down;
    /* Narrow strips keep a transposed read within the cache. */
    const int strip = 64, width = upright->size.width;
    for (int left = 0; left < width; left += strip)
        for (int y = 0; y < upright->size.height; y++)
            for (int x = left; x < YD__MIN(left + strip, width); x++)
                memcpy(upright->pixels + ((size_t)y * width + x) * 3,
                       stored->pixels + (start + y * y_step + x * x_step), 3);
    return YD__OK;
}

static yd__status yd__picture_decode_stored(const char *path, yd__picture *picture, yd__error *err)
{
    yd__buffer file = YD__ZERO;
    yd__status status = yd__file_read(path, YD__IMAGE_MAX_BYTES, &file, err);
    if (status == YD__OK) status = yd__jpeg_decode(&file, picture, err);
    if (status == YD__OK && !picture->pixels) {
        int channels = 0;
        picture->is_decoders = true;
        picture->pixels =
            stbi_load_from_memory((const stbi_uc *)file.data, (int)file.size, &picture->size.width,
                                  &picture->size.height, &channels, 3);
    }
    yd__buffer_free(&file);
    if (status != YD__OK || picture->pixels) return status;
    const char *reason = stbi_failure_reason();
    if (reason && strcmp(reason, "outofmem") == 0)
        return YD__FAIL(err, YD__ERR_MEMORY, "out of memory while decoding %s", path);
    /* Other reasons mislead: they may come from a format that was only tried. */
    return YD__FAIL(err, YD__ERR_INPUT, "%s is damaged and cannot be decoded; replace or remove it",
                    path);
}

yd__status yd__picture_decode(const char *path, int orientation, yd__picture *picture,
                              yd__error *err)
{
    memset(picture, 0, sizeof *picture);
    if (orientation == 1) return yd__picture_decode_stored(path, picture, err);
    yd__picture stored = YD__ZERO;
    yd__status status = yd__picture_decode_stored(path, &stored, err);
    if (status == YD__OK) status = yd__picture_turn(&stored, orientation, picture, err);
    yd__picture_free(&stored);
    return status;
}

/* ======== src/data/probe.c ======== */


#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define YD__PROBE_REJECT(fault, ...) (yd__error_set(fault, __VA_ARGS__), false)

enum {
    YD__JPEG_BASELINE = 0xC0,
    YD__JPEG_PROGRESSIVE = 0xC2,
    YD__JPEG_HUFFMAN_TABLES = 0xC4,
    YD__JPEG_LAST_FRAME_KIND = 0xCF,
    YD__JPEG_FIRST_RESTART = 0xD0,
    YD__JPEG_START = 0xD8,
    YD__JPEG_END = 0xD9,
    YD__JPEG_SCAN = 0xDA,
    YD__JPEG_EXIF = 0xE1,
    YD__EXIF_ORIENTATION = 0x0112
};

/* A file seen through a small window. Bytes past its end read as 0. */
typedef struct yd__probe_file {
    int descriptor;
    int error_code; /* of a read that failed */
    uint64_t size, window_start, window_size;
    uint8_t window[4096];
    int64_t width, height; /* as stored */
    int orientation;
} yd__probe_file;

static uint8_t yd__probe_byte(yd__probe_file *file, uint64_t at)
{
    if (at - file->window_start < file->window_size) return file->window[at - file->window_start];
    if (at >= file->size || file->error_code) return 0;
    ssize_t got = 0;
    do got = pread(file->descriptor, file->window, sizeof file->window, (off_t)at);
    while (got < 0 && errno == EINTR);
    if (got <= 0) file->error_code = got < 0 ? errno : EIO;
    file->window_start = at;
    file->window_size = (uint64_t)YD__MAX(got, 0);
    return got > 0 ? file->window[0] : 0;
}

static uint32_t yd__probe_number(yd__probe_file *file, uint64_t at, int bytes, bool big_endian)
{
    uint32_t number = 0;
    for (int i = 0; i < bytes; i++)
        number |= (uint32_t)yd__probe_byte(file, at + i) << 8 * (big_endian ? bytes - 1 - i : i);
    return number;
}

static bool yd__probe_has(yd__probe_file *file, uint64_t at, const char *text)
{
    for (; *text; text++)
        if (yd__probe_byte(file, at++) != (uint8_t)*text) return false;
    return true;
}

/* EXIF is a TIFF structure in [start, end), whose first directory may hold the orientation. */
static void yd__probe_exif(yd__probe_file *file, uint64_t start, uint64_t end)
{
    bool big_endian = yd__probe_has(file, start, "MM");
    if (!big_endian && !yd__probe_has(file, start, "II")) return;
    uint64_t at = start + yd__probe_number(file, start + 4, 4, big_endian);
    uint32_t entries = yd__probe_number(file, at, 2, big_endian);
    for (at += 2; entries > 0 && at + 12 <= end; entries--, at += 12) {
        if (yd__probe_number(file, at, 2, big_endian) != YD__EXIF_ORIENTATION) continue;
        bool is_long = yd__probe_number(file, at + 2, 2, big_endian) == 4;
        uint32_t value = yd__probe_number(file, at + 8, is_long ? 4 : 2, big_endian);
        if (file->orientation == 0 && value <= 8) file->orientation = (int)value;
    }
}

static bool yd__probe_jpeg_frame(yd__probe_file *file, int kind, uint64_t at, yd__error *fault)
{
    int bits = yd__probe_byte(file, at), components = yd__probe_byte(file, at + 5);
    if (kind > YD__JPEG_PROGRESSIVE || bits != 8 || components < 1 || components == 2 ||
        components > 4)
        return YD__PROBE_REJECT(fault, "a lossless, arithmetic or 12-bit JPEG; save it again as "
                                       "an ordinary JPEG or a PNG");
    file->height = yd__probe_number(file, at + 1, 2, true);
    file->width = yd__probe_number(file, at + 3, 2, true);
    return true;
}

static bool yd__probe_jpeg(yd__probe_file *file, yd__error *fault)
{
    bool has_frame = false, has_scan = false;
    for (uint64_t at = 2; at + 2 <= file->size && !file->error_code;) {
        int kind = yd__probe_byte(file, at) == 0xFF ? yd__probe_byte(file, at + 1) : 0;
        bool is_bare = kind <= 1 || (kind >= YD__JPEG_FIRST_RESTART && kind <= YD__JPEG_START);
        if (is_bare || kind == 0xFF) { /* coded pixels, or filling */
            at++;
            continue;
        }
        if (kind == YD__JPEG_END)
            return has_scan || YD__PROBE_REJECT(fault, "a JPEG without pixels");
        uint64_t body = at + 4, end = at + 2 + yd__probe_number(file, at + 2, 2, true);
        if (end > file->size) break;
        if (kind == YD__JPEG_EXIF && !has_scan && yd__probe_has(file, body, "Exif")) {
            yd__probe_exif(file, body + 6, end);
        } else if (kind >= YD__JPEG_BASELINE && kind <= YD__JPEG_LAST_FRAME_KIND &&
                   kind != YD__JPEG_HUFFMAN_TABLES && !has_frame) {
            if (!yd__probe_jpeg_frame(file, kind, body, fault)) return false;
            has_frame = true;
        } else if (kind == YD__JPEG_SCAN && has_frame && !has_scan) {
            /* Otherwise the file is cut, or a camera added to it: the walk goes on to tell. */
            if (yd__probe_has(file, file->size - 2, "\xFF\xD9")) return true;
            has_scan = true;
        }
        at = end;
    }
    return YD__PROBE_REJECT(fault, "the JPEG is cut short");
}

static bool yd__probe_png(yd__probe_file *file, yd__error *fault)
{
    bool has_pixels = false;
    for (uint64_t at = 8; at + 12 <= file->size && !file->error_code;) {
        uint64_t body = at + 8, end = body + yd__probe_number(file, at, 4, true);
        if (end + 4 > file->size) break;
        if (yd__probe_has(file, at + 4, "IHDR")) {
            file->width = yd__probe_number(file, body, 4, true);
            file->height = yd__probe_number(file, body + 4, 4, true);
        } else if (yd__probe_has(file, at + 4, "eXIf") && !has_pixels) {
            yd__probe_exif(file, body, end);
        } else if (yd__probe_has(file, at + 4, "IDAT") && !has_pixels) {
            if (yd__probe_has(file, file->size - 8, "IEND")) return true;
            has_pixels = true;
        } else if (yd__probe_has(file, at + 4, "IEND")) {
            return has_pixels || YD__PROBE_REJECT(fault, "a PNG without pixels");
        }
        at = end + 4;
    }
    return YD__PROBE_REJECT(fault, "the PNG is cut short");
}

static bool yd__probe_bmp(yd__probe_file *file, yd__error *fault)
{
    uint32_t header = yd__probe_number(file, 14, 4, false);
    bool is_os2 = header == 12;
    int side_bytes = is_os2 ? 2 : 4;
    file->width = yd__probe_number(file, 18, side_bytes, false);
    /* A negative height means that the top row comes first. */
    file->height = llabs((int32_t)yd__probe_number(file, 18 + side_bytes, side_bytes, false));
    uint32_t bits = yd__probe_number(file, 20 + 2 * side_bytes, 2, false);
    uint32_t compression = is_os2 ? 0 : yd__probe_number(file, 30, 4, false);
    bool known_header = is_os2 || header == 40 || header == 56 || header == 108 || header == 124;
    bool has_masks = compression == 3 && (bits == 16 || bits == 32);
    bool known_bits = bits == 1 || bits == 4 || (bits > 0 && bits <= 32 && bits % 8 == 0);
    if (!known_header || !known_bits || (compression != 0 && !has_masks))
        return YD__PROBE_REJECT(fault, "a compressed or unusual BMP; save it again as a PNG");
    uint64_t row_bytes = YD__CEIL_DIV((uint64_t)file->width * bits, 32) * 4;
    uint64_t start = yd__probe_number(file, 10, 4, false);
    bool is_whole = start <= file->size &&
                    (row_bytes == 0 || (file->size - start) / row_bytes >= (uint64_t)file->height);
    return is_whole || YD__PROBE_REJECT(fault, "the BMP is cut short");
}

static bool yd__probe_name_format(yd__probe_file *file, yd__error *fault)
{
    static const struct {
        int at;
        const char *mark, *name;
    } others[] = {{8, "WEBP", "WebP"},     {0, "II*", "TIFF or DNG"}, {0, "MM", "TIFF or DNG"},
                  {0, "GIF8", "GIF"},      {0, "PF\n", "PFM"},        {0, "Pf\n", "PFM"},
                  {4, "ftypavif", "AVIF"}, {4, "ftyphei", "HEIC"}};
    for (int i = 0; i < YD__COUNT(others); i++)
        if (yd__probe_has(file, (uint64_t)others[i].at, others[i].mark))
            return YD__PROBE_REJECT(fault,
                                    "its format is %s, which is not built in; convert it to JPEG "
                                    "or PNG",
                                    others[i].name);
    return YD__PROBE_REJECT(fault, "not a JPEG, PNG or BMP image");
}

static bool yd__probe_contents(yd__probe_file *file, yd__probe *probe, yd__error *fault)
{
    if (file->size == 0) return YD__PROBE_REJECT(fault, "the file is empty");
    if (file->size > YD__IMAGE_MAX_BYTES)
        return YD__PROBE_REJECT(fault, "the file is past the limit of %d bytes",
                                YD__IMAGE_MAX_BYTES);
    if (yd__probe_has(file, 0, "\xFF\xD8\xFF")) return yd__probe_jpeg(file, fault);
    if (yd__probe_has(file, 0, "\x89PNG\r\n\x1A\n")) return yd__probe_png(file, fault);
    if (yd__probe_has(file, 0, "BM")) return yd__probe_bmp(file, fault);
    probe->is_lfs_pointer = yd__probe_has(file, 0, "version https://git-lfs.");
    if (probe->is_lfs_pointer)
        return YD__PROBE_REJECT(fault, "a Git LFS pointer, not the image; run `git lfs pull`");
    return yd__probe_name_format(file, fault);
}

static bool yd__probe_open_file(yd__probe_file *file, yd__probe *probe, yd__error *fault)
{
    struct stat facts;
    if (fstat(file->descriptor, &facts) != 0 || !S_ISREG(facts.st_mode))
        return YD__PROBE_REJECT(fault, "not an ordinary file");
    file->size = probe->file_bytes = (uint64_t)facts.st_size;
    bool is_usable = yd__probe_contents(file, probe, fault);
    if (file->error_code) yd__error_set_errno(fault, file->error_code, "cannot read it");
    if (!is_usable || file->error_code) return false;

    long long width = file->width, height = file->height;
    if (YD__MIN(width, height) < YD__IMAGE_MIN_SIDE)
        return YD__PROBE_REJECT(fault, "%lld x %lld pixels, and a side needs at least %d", width,
                                height, YD__IMAGE_MIN_SIDE);
    if (width > YD__IMAGE_MAX_PIXELS / height)
        return YD__PROBE_REJECT(fault, "%lld x %lld is past the limit of %d pixels", width, height,
                                YD__IMAGE_MAX_PIXELS);
    probe->orientation = YD__MAX(file->orientation, 1);
    bool is_turned = probe->orientation >= 5;
    probe->width = (int32_t)(is_turned ? height : width);
    probe->height = (int32_t)(is_turned ? width : height);
    return true;
}

bool yd__probe_image(const char *path, yd__probe *probe, yd__error *fault)
{
    memset(probe, 0, sizeof *probe);
    yd__probe_file file = YD__ZERO;
    /* Opening a named pipe would otherwise wait for a writer. */
    file.descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file.descriptor < 0) {
        yd__error_set_errno(fault, errno, "cannot open it");
        return false;
    }
    bool is_usable = yd__probe_open_file(&file, probe, fault);
    close(file.descriptor);
    return is_usable;
}

/* ======== src/data/resize.c ======== */


#include <math.h>
#include <string.h>

/* Loops over whole blocks of a fixed length are those that compilers vectorise at -O2. */
enum { YD__RESIZE_ONE = 2048, YD__RESIZE_BLOCK = 32 };

yd__size yd__loaded_size(int width, int height, int image_size)
{
    /* The rounding error that sometimes adds a pixel is YOLOv5's too. */
    double ratio = (double)image_size / YD__MAX(width, height);
    yd__size size = {(int)ceil(width * ratio), (int)ceil(height * ratio)};
    return size;
}

/* The two neighbours that make one output column or row. */
typedef struct yd__resize_tap {
    int32_t first, second;
    int16_t first_weight, second_weight;
} yd__resize_tap;

static yd__resize_tap yd__resize_tap_at(int index, int from_side, int to_side, bool is_column)
{
    double scale = 1 / ((double)to_side / from_side), centre = (index + 0.5) * scale;
    float position = (float)(centre - 0.5);
    int first = (int)floorf(position);
    float share = position - (float)first;
    if (is_column && (first < 0 || first >= from_side - 1)) share = 0;
    yd__resize_tap tap = {YD__MAX(first, 0), YD__MIN(first + 1, from_side - 1),
                          (int16_t)lrintf((1 - share) * (float)YD__RESIZE_ONE),
                          (int16_t)lrintf(share * (float)YD__RESIZE_ONE)};
    return tap;
}

static void yd__resize_across(const uint8_t *__restrict row, const yd__resize_tap *__restrict taps,
                              int count, int16_t *__restrict out)
{
    for (int x = 0; x < count; x++, out += 3) {
        const uint8_t *a = row + (size_t)taps[x].first * 3, *b = row + (size_t)taps[x].second * 3;
        int a_weight = taps[x].first_weight, b_weight = taps[x].second_weight;
        out[0] = (int16_t)((a[0] * a_weight + b[0] * b_weight) >> 4);
        out[1] = (int16_t)((a[1] * a_weight + b[1] * b_weight) >> 4);
        out[2] = (int16_t)((a[2] * a_weight + b[2] * b_weight) >> 4);
    }
}

static inline uint8_t yd__resize_blend(int16_t upper, int16_t lower, yd__resize_tap tap)
{
    int16_t a = (int16_t)((upper * tap.first_weight) >> 16);
    int16_t b = (int16_t)((lower * tap.second_weight) >> 16);
    return (uint8_t)((int16_t)(a + b + 2) >> 2);
}

static void yd__resize_down(const int16_t *__restrict upper, const int16_t *__restrict lower,
                            yd__resize_tap tap, size_t count, uint8_t *__restrict out)
{
    size_t i = 0;
    for (; i + YD__RESIZE_BLOCK <= count; i += YD__RESIZE_BLOCK)
        for (size_t k = 0; k < YD__RESIZE_BLOCK; k++)
            out[i + k] = yd__resize_blend(upper[i + k], lower[i + k], tap);
    for (; i < count; i++) out[i] = yd__resize_blend(upper[i], lower[i], tap);
}

static yd__status yd__resize_bilinear(const yd__picture *picture, yd__size size, yd__window window,
                                      uint8_t *out, yd__error *err)
{
    size_t count = (size_t)window.width * 3, pitch = (size_t)picture->size.width * 3;
    yd__resize_tap *taps = YD__NEW(yd__resize_tap, window.width);
    int16_t *rows = YD__NEW(int16_t, 2 * count); /* source row r, resized across, is in r % 2 */
    if (!taps || !rows) {
        yd__free(taps);
        yd__free(rows);
        return YD__FAIL_MEMORY(err);
    }
    for (int x = 0; x < window.width; x++)
        taps[x] = yd__resize_tap_at(window.x + x, picture->size.width, size.width, true);
    int held[2] = {-1, -1};
    for (int y = 0; y < window.height; y++, out += count) {
        yd__resize_tap tap =
            yd__resize_tap_at(window.y + y, picture->size.height, size.height, false);
        for (int row = tap.first; row <= tap.second; row++) {
            if (held[row % 2] == row) continue;
            yd__resize_across(picture->pixels + row * pitch, taps, window.width,
                              rows + row % 2 * count);
            held[row % 2] = row;
        }
        yd__resize_down(rows + tap.first % 2 * count, rows + tap.second % 2 * count, tap, count,
                        out);
    }
    yd__free(taps);
    yd__free(rows);
    return YD__OK;
}

/* The source columns or rows under one output column or row. Only the outer two are cut. */
typedef struct yd__resize_cell {
    int first, last;
    float first_weight, inner_weight, last_weight; /* the last is 0 when it is also the first */
} yd__resize_cell;

static yd__resize_cell yd__resize_cell_at(int index, int from_side, int to_side)
{
    /* In units of 1 / to_side of a source pixel, the edges are whole numbers. */
    int64_t start = (int64_t)index * from_side, end = start + from_side;
    int64_t first = start / to_side, last = (end - 1) / to_side;
    float total = (float)from_side;
    yd__resize_cell cell = {
        (int)first, (int)last, (float)(YD__MIN((first + 1) * to_side, end) - start) / total,
        (float)to_side / total, last > first ? (float)(end - last * to_side) / total : 0};
    return cell;
}

static void yd__resize_add_row(const uint8_t *__restrict row, float weight, size_t count,
                               float *__restrict sums)
{
    size_t i = 0;
    for (; i + YD__RESIZE_BLOCK <= count; i += YD__RESIZE_BLOCK)
        for (size_t k = 0; k < YD__RESIZE_BLOCK; k++) sums[i + k] += (float)row[i + k] * weight;
    for (; i < count; i++) sums[i] += (float)row[i] * weight;
}

static void yd__resize_average_across(const float *sums, const yd__resize_cell *cells, int count,
                                      uint8_t *__restrict out)
{
    for (const yd__resize_cell *cell = cells; cell < cells + count; cell++, out += 3) {
        const float *first = sums + (size_t)cell->first * 3, *last = sums + (size_t)cell->last * 3;
        for (int k = 0; k < 3; k++) {
            float inner = 0;
            for (const float *at = first + 3; at < last; at += 3) inner += at[k];
            float mean = first[k] * cell->first_weight + inner * cell->inner_weight +
                         last[k] * cell->last_weight;
            int rounded = (int)(mean + 0.5F); /* NOLINT(bugprone-incorrect-roundings): not < 0 */
            out[k] = (uint8_t)YD__MIN(rounded, 255);
        }
    }
}

static yd__status yd__resize_area(const yd__picture *picture, yd__size size, yd__window window,
                                  uint8_t *out, yd__error *err)
{
    size_t pitch = (size_t)picture->size.width * 3;
    yd__resize_cell *cells = YD__NEW(yd__resize_cell, window.width);
    float *sums = YD__NEW(float, pitch);
    if (!cells || !sums) {
        yd__free(cells);
        yd__free(sums);
        return YD__FAIL_MEMORY(err);
    }
    for (int x = 0; x < window.width; x++)
        cells[x] = yd__resize_cell_at(window.x + x, picture->size.width, size.width);
    for (int y = 0; y < window.height; y++, out += (size_t)window.width * 3) {
        yd__resize_cell cell = yd__resize_cell_at(window.y + y, picture->size.height, size.height);
        memset(sums, 0, pitch * sizeof *sums);
        for (int row = cell.first; row <= cell.last; row++) {
            float weight = row == cell.first  ? cell.first_weight
                           : row == cell.last ? cell.last_weight
                                              : cell.inner_weight;
            yd__resize_add_row(picture->pixels + row * pitch, weight, pitch, sums);
        }
        yd__resize_average_across(sums, cells, window.width, out);
    }
    yd__free(cells);
    yd__free(sums);
    return YD__OK;
}

yd__status yd__resize(const yd__picture *picture, yd__size size, yd__resize_filter filter,
                      yd__window window, uint8_t *out, yd__error *err)
{
    yd__size from = picture->size;
    if (from.width == size.width && from.height == size.height) {
        size_t count = (size_t)window.width * 3;
        for (int y = 0; y < window.height; y++)
            memcpy(out + y * count,
                   picture->pixels + ((size_t)(window.y + y) * from.width + window.x) * 3, count);
        return YD__OK;
    }
    if (filter == YD__RESIZE_AREA && from.width >= size.width && from.height >= size.height)
        return yd__resize_area(picture, size, window, out, err);
    return yd__resize_bilinear(picture, size, window, out, err);
}

/* ======== src/data/sample.c ======== */

/* A saved run replays this stream, so the order of the random draws is part of its format. */


/* ======== src/data/warp.h ======== */

/* The random warp of a training sample, and what it does to the canvas and to boxes. */
#ifndef YD__DATA_WARP_H
#define YD__DATA_WARP_H

typedef struct yd__matrix {
    double at[3][3];
} yd__matrix;

/* Corners, in pixels. */
typedef struct yd__extent {
    double left, top, right, bottom;
} yd__extent;

typedef struct yd__warp {
    yd__matrix forward; /* from the canvas to the output, on column vectors */
    double zoom;
    yd__size canvas, output;
} yd__warp;

YD__SHARED yd__warp yd__warp_identity(yd__size size);
YD__SHARED yd__warp yd__warp_draw(const yd__augment *augment, yd__size canvas, yd__size output,
                                  yd__random *random);

/* Gives `scene` its map, and returns a part of the canvas outside which the output sees nothing. */
YD__SHARED yd__window yd__warp_aim(const yd__warp *warp, yd__scene *scene);

/* Moves a box to the output. False when too little of it is left to learn from. */
YD__SHARED bool yd__warp_box(const yd__warp *warp, yd__extent *box);

YD__SHARED yd__extent yd__extent_clip(yd__extent box, double width, double height);

#endif

/* ======== src/data/sample.c, continued ======== */

#include <math.h>
#include <string.h>

/* A scene while its tiles are laid. */
typedef struct yd__sample_stage {
    yd__sample_plan *plan;
    const yd__recipe *recipe;
    yd__scene *scene;
    yd__warp warp;
    yd__window seen;
} yd__sample_stage;

static void yd__sample_shuffle(yd__random *random, int *items, int count)
{
    for (int i = count - 1; i > 0; i--) {
        int other = yd__random_below(random, i + 1), item = items[i];
        items[i] = items[other];
        items[other] = item;
    }
}

void yd__sample_order(uint64_t seed, int epoch, int *order, int count)
{
    yd__random random = yd__random_stream(seed, YD__RANDOM_ORDER, (uint64_t)epoch, 0);
    for (int i = 0; i < count; i++) order[i] = i;
    yd__sample_shuffle(&random, order, count);
}

yd__letterbox yd__letterbox_fit(const yd__dataset_image *image, int image_size, yd__size shape,
                                bool may_enlarge)
{
    yd__letterbox fit;
    fit.loaded = yd__loaded_size(image->width, image->height, image_size);
    fit.ratio =
        fmin((double)shape.width / fit.loaded.width, (double)shape.height / fit.loaded.height);
    if (!may_enlarge) fit.ratio = fmin(fit.ratio, 1);
    fit.resized.width = (int)lrint(fit.loaded.width * fit.ratio);
    fit.resized.height = (int)lrint(fit.loaded.height * fit.ratio);
    fit.pad_x = (shape.width - fit.resized.width) / 2.0;
    fit.pad_y = (shape.height - fit.resized.height) / 2.0;
    return fit;
}

static yd__sample_stage yd__sample_begin_scene(yd__sample_plan *plan, yd__recipe *recipe,
                                               yd__warp warp)
{
    yd__scene *scene = &recipe->scenes[recipe->scene_count++];
    yd__sample_stage stage = {plan, recipe, scene, warp, yd__warp_aim(&warp, scene)};
    return stage;
}

/* Only the part that the warp can see is kept, and an image that it cannot see is never decoded. */
static void yd__sample_add_tile(yd__sample_stage *stage, int image, yd__size size, int x, int y)
{
    const yd__window *seen = &stage->seen;
    int left = YD__MAX(x, seen->x), right = YD__MIN(x + size.width, seen->x + seen->width);
    int top = YD__MAX(y, seen->y), bottom = YD__MIN(y + size.height, seen->y + seen->height);
    if (left >= right || top >= bottom) return;
    yd__size kept = {right - left, bottom - top};
    yd__tile tile = {stage->plan->pixel_bytes, {left, top, kept.width, kept.height}};
    yd__tile_source source = {
        image, size, {left - x, top - y, kept.width, kept.height}, tile.offset};
    stage->scene->tiles[stage->scene->tile_count++] = tile;
    yd__buffer_append(&stage->plan->sources, &source, sizeof source);
    stage->plan->pixel_bytes += yd__picture_bytes(kept);
}

static void yd__sample_add_label(yd__sample_stage *stage, int32_t class_id, yd__extent box)
{
    const double inset = 1e-3, width = stage->plan->shape.width, height = stage->plan->shape.height;
    box = yd__extent_clip(box, width - inset, height - inset);
    double x = (box.left + box.right) / 2 / width, y = (box.top + box.bottom) / 2 / height;
    yd__label label = {class_id, (float)(stage->recipe->flip_x ? 1 - x : x),
                       (float)(stage->recipe->flip_y ? 1 - y : y),
                       (float)((box.right - box.left) / width),
                       (float)((box.bottom - box.top) / height)};
    yd__buffer_append(&stage->plan->labels, &label, sizeof label);
}

typedef enum yd__sample_kind {
    YD__SAMPLE_VAL,       /* boxes are kept, however small */
    YD__SAMPLE_LETTERBOX, /* they are warped and filtered */
    YD__SAMPLE_MOSAIC     /* and before that, clipped to the canvas */
} yd__sample_kind;

/* Adds the labels of an image that covers `area` of the canvas. */
static void yd__sample_add_labels(yd__sample_stage *stage, int image, yd__extent area,
                                  yd__sample_kind kind)
{
    const yd__dataset *dataset = stage->plan->dataset;
    double width = area.right - area.left, height = area.bottom - area.top;
    for (int i = 0; i < dataset->images[image].label_count; i++) {
        const yd__label *label = &dataset->labels[dataset->images[image].first_label + i];
        double x = area.left + label->x * width, y = area.top + label->y * height;
        double half_width = label->w * width / 2, half_height = label->h * height / 2;
        yd__extent box = {x - half_width, y - half_height, x + half_width, y + half_height};
        if (kind == YD__SAMPLE_MOSAIC)
            box = yd__extent_clip(box, stage->warp.canvas.width, stage->warp.canvas.height);
        if (kind == YD__SAMPLE_VAL || yd__warp_box(&stage->warp, &box))
            yd__sample_add_label(stage, label->class_id, box);
    }
}

static void yd__sample_letterbox(yd__sample_plan *plan, int image, yd__warp warp,
                                 yd__sample_kind kind, yd__recipe *recipe)
{
    yd__sample_stage stage = yd__sample_begin_scene(plan, recipe, warp);
    yd__letterbox fit = yd__letterbox_fit(&plan->dataset->images[image], plan->image_size,
                                          plan->shape, kind != YD__SAMPLE_VAL);
    yd__extent area = {fit.pad_x, fit.pad_y, fit.pad_x + fit.loaded.width * fit.ratio,
                       fit.pad_y + fit.loaded.height * fit.ratio};
    yd__sample_add_tile(&stage, image, fit.resized, (int)fit.pad_x, (int)fit.pad_y);
    yd__sample_add_labels(&stage, image, area, kind);
}

static void yd__sample_mosaic(yd__sample_plan *plan, const yd__augment *augment, int image,
                              yd__random *random, yd__recipe *recipe)
{
    int side = plan->image_size, images[YD__MAX_TILES] = {image};
    int centre_y = (int)yd__random_uniform(random, side / 2.0, side * 1.5);
    int centre_x = (int)yd__random_uniform(random, side / 2.0, side * 1.5);
    for (int i = 1; i < YD__MAX_TILES; i++)
        images[i] = yd__random_below(random, plan->dataset->image_count);
    yd__sample_shuffle(random, images, YD__MAX_TILES);
    yd__size canvas = {2 * side, 2 * side};
    yd__sample_stage stage =
        yd__sample_begin_scene(plan, recipe, yd__warp_draw(augment, canvas, plan->shape, random));

    for (int i = 0; i < YD__MAX_TILES; i++) {
        const yd__dataset_image *facts = &plan->dataset->images[images[i]];
        yd__size size = yd__loaded_size(facts->width, facts->height, side);
        int x = i & 1 ? centre_x : centre_x - size.width;
        int y = i & 2 ? centre_y : centre_y - size.height;
        yd__extent area = {(double)x, (double)y, (double)x + size.width, (double)y + size.height};
        yd__sample_add_tile(&stage, images[i], size, x, y);
        yd__sample_add_labels(&stage, images[i], area, YD__SAMPLE_MOSAIC);
    }
}

/* Beta(32, 32): of two sums of 32 exponentials, the first one's share. */
static double yd__sample_mix_share(yd__random *random)
{
    double products[2] = {1, 1};
    for (int i = 0; i < 64; i++) products[i % 2] *= 1 - yd__random_uniform(random, 0, 1);
    return log(products[0]) / (log(products[0]) + log(products[1]));
}

static bool yd__sample_happens(yd__random *random, double probability)
{
    return yd__random_uniform(random, 0, 1) < probability;
}

static float yd__sample_gain(yd__random *random, double limit)
{
    return (float)(1 + yd__random_uniform(random, -limit, limit));
}

void yd__sample_train(yd__sample_plan *plan, const yd__augment *augment, uint64_t seed, int epoch,
                      int position, int image, yd__recipe *recipe)
{
    yd__random random =
        yd__random_stream(seed, YD__RANDOM_SAMPLE, (uint64_t)epoch, (uint64_t)position);
    memset(recipe, 0, sizeof *recipe);
    recipe->recolor = augment->hsv_h != 0 || augment->hsv_s != 0 || augment->hsv_v != 0;
    recipe->hue_gain = yd__sample_gain(&random, augment->hsv_h);
    recipe->saturation_gain = yd__sample_gain(&random, augment->hsv_s);
    recipe->value_gain = yd__sample_gain(&random, augment->hsv_v);
    recipe->flip_y = yd__sample_happens(&random, augment->flipud);
    recipe->flip_x = yd__sample_happens(&random, augment->fliplr);

    if (!yd__sample_happens(&random, augment->mosaic)) {
        yd__warp warp = yd__warp_draw(augment, plan->shape, plan->shape, &random);
        yd__sample_letterbox(plan, image, warp, YD__SAMPLE_LETTERBOX, recipe);
        return;
    }
    yd__sample_mosaic(plan, augment, image, &random, recipe);
    if (!yd__sample_happens(&random, augment->mixup)) return;
    int partner = yd__random_below(&random, plan->dataset->image_count);
    yd__sample_mosaic(plan, augment, partner, &random, recipe);
    recipe->first_share = (int32_t)lrint(ldexp(yd__sample_mix_share(&random), YD__MIX_BITS));
}

void yd__sample_val(yd__sample_plan *plan, int image, yd__recipe *recipe)
{
    memset(recipe, 0, sizeof *recipe);
    yd__sample_letterbox(plan, image, yd__warp_identity(plan->shape), YD__SAMPLE_VAL, recipe);
}

/* ======== src/data/val_order.c ======== */


#include <math.h>
#include <stdlib.h>

/* While sorting, an entry's height and width are those of its image. */
static double yd__val_order_aspect(const yd__val_image *entry)
{
    return (double)entry->height / entry->width;
}

static int yd__val_order_compare(const void *left, const void *right)
{
    const yd__val_image *a = (const yd__val_image *)left, *b = (const yd__val_image *)right;
    double difference = yd__val_order_aspect(a) - yd__val_order_aspect(b);
    if (difference != 0) return difference < 0 ? -1 : 1;
    return a->image - b->image;
}

static int yd__val_order_side(double share, int image_size, int grid)
{
    const double pad = 0.5;
    return (int)ceil(share * image_size / grid + pad) * grid;
}

yd__status yd__val_order(const yd__dataset *dataset, int image_size, int grid, int batch_size,
                         yd__val_image **order, yd__error *err)
{
    int count = dataset->image_count;
    yd__val_image *entries = *order = YD__NEW(yd__val_image, count);
    if (!entries) return YD__FAIL_MEMORY(err);
    for (int i = 0; i < count; i++) {
        entries[i].image = i;
        entries[i].height = dataset->images[i].height;
        entries[i].width = dataset->images[i].width;
    }
    qsort(entries, (size_t)count, sizeof *entries, yd__val_order_compare);

    for (int first = 0, end = 0; first < count; first = end) {
        end = first + YD__MIN(batch_size, count - first);
        double flattest = yd__val_order_aspect(&entries[first]);
        double tallest = yd__val_order_aspect(&entries[end - 1]);
        yd__size shape = {yd__val_order_side(fmin(1 / flattest, 1), image_size, grid),
                          yd__val_order_side(fmin(tallest, 1), image_size, grid)};
        for (yd__val_image *entry = entries + first; entry < entries + end; entry++) {
            const yd__dataset_image *image = &dataset->images[entry->image];
            yd__letterbox fit = yd__letterbox_fit(image, image_size, shape, false);
            entry->batch = first / batch_size;
            entry->height = shape.height;
            entry->width = shape.width;
            entry->pad_x = (float)fit.pad_x;
            entry->pad_y = (float)fit.pad_y;
            entry->gain = (float)((double)fit.loaded.height / image->height);
        }
    }
    return YD__OK;
}

/* ======== src/data/warp.c ======== */


#include <math.h>

/* A map that shrinks the canvas more than this shows nothing, and would overflow fixed point. */
#define YD__WARP_MAX_SHRINK 1024.0
#define YD__WARP_MAX_SHIFT 1e8

static yd__matrix yd__warp_product(yd__matrix a, yd__matrix b)
{
    yd__matrix product = {{{0}}};
    for (int i = 0; i < 3; i++)
        for (int j = 0; j < 3; j++)
            for (int k = 0; k < 3; k++) product.at[i][j] += a.at[i][k] * b.at[k][j];
    return product;
}

static yd__matrix yd__warp_inverse(const yd__matrix *m)
{
    yd__matrix inverse;
    for (int i = 0; i < 3; i++) {
        for (int j = 0; j < 3; j++) {
            const double *a = m->at[(j + 1) % 3], *b = m->at[(j + 2) % 3];
            inverse.at[i][j] = a[(i + 1) % 3] * b[(i + 2) % 3] - a[(i + 2) % 3] * b[(i + 1) % 3];
        }
    }
    double determinant = 0;
    for (int k = 0; k < 3; k++) determinant += m->at[0][k] * inverse.at[k][0];
    for (int i = 0; i < 3; i++)
        for (int j = 0; j < 3; j++) inverse.at[i][j] /= determinant;
    return inverse;
}

static yd__matrix yd__warp_shift(double x, double y)
{
    yd__matrix shift = {{{1, 0, x}, {0, 1, y}, {0, 0, 1}}};
    return shift;
}

yd__warp yd__warp_identity(yd__size size)
{
    yd__warp warp = {yd__warp_shift(0, 0), 1, size, size};
    return warp;
}

static double yd__warp_within(yd__random *random, double limit)
{
    return yd__random_uniform(random, -limit, limit);
}

yd__warp yd__warp_draw(const yd__augment *augment, yd__size canvas, yd__size output,
                       yd__random *random)
{
    const double radians = YD__PI / 180;
    yd__matrix tilt = yd__warp_shift(0, 0), shear = tilt;
    tilt.at[2][0] = yd__warp_within(random, augment->perspective);
    tilt.at[2][1] = yd__warp_within(random, augment->perspective);
    double angle = yd__warp_within(random, augment->degrees) * radians;
    double zoom = 1 + yd__warp_within(random, augment->scale);
    double cosine = zoom * cos(angle), sine = zoom * sin(angle);
    yd__matrix turn = {{{cosine, sine, 0}, {-sine, cosine, 0}, {0, 0, 1}}};
    shear.at[0][1] = tan(yd__warp_within(random, augment->shear) * radians);
    shear.at[1][0] = tan(yd__warp_within(random, augment->shear) * radians);
    double x = (0.5 + yd__warp_within(random, augment->translate)) * output.width;
    double y = (0.5 + yd__warp_within(random, augment->translate)) * output.height;

    yd__matrix steps[] = {tilt, turn, shear, yd__warp_shift(x, y)};
    yd__warp warp = {yd__warp_shift(-canvas.width / 2.0, -canvas.height / 2.0), zoom, canvas,
                     output};
    for (int i = 0; i < YD__COUNT(steps); i++)
        warp.forward = yd__warp_product(steps[i], warp.forward);
    return warp;
}

/* Replaces `box` by the extent of its mapped corners. False if one is at or beyond the horizon. */
static bool yd__warp_corners(const yd__matrix *m, yd__extent *box)
{
    yd__extent mapped = {INFINITY, INFINITY, -INFINITY, -INFINITY};
    for (int corner = 0; corner < 4; corner++) {
        double x = corner & 1 ? box->right : box->left, y = corner & 2 ? box->bottom : box->top;
        double depth = m->at[2][0] * x + m->at[2][1] * y + m->at[2][2];
        if (!(depth > 1e-3)) return false;
        double u = (m->at[0][0] * x + m->at[0][1] * y + m->at[0][2]) / depth;
        double v = (m->at[1][0] * x + m->at[1][1] * y + m->at[1][2]) / depth;
        mapped.left = YD__MIN(mapped.left, u);
        mapped.top = YD__MIN(mapped.top, v);
        mapped.right = YD__MAX(mapped.right, u);
        mapped.bottom = YD__MAX(mapped.bottom, v);
    }
    *box = mapped;
    return true;
}

yd__extent yd__extent_clip(yd__extent box, double width, double height)
{
    yd__extent clipped = {fmin(fmax(box.left, 0), width), fmin(fmax(box.top, 0), height),
                          fmin(fmax(box.right, 0), width), fmin(fmax(box.bottom, 0), height)};
    return clipped;
}

static bool yd__warp_is_drawable(const yd__matrix *inverse)
{
    for (int i = 0; i < 3; i++)
        for (int j = 0; j < 3; j++)
            if (!(fabs(inverse->at[i][j]) < (j < 2 ? YD__WARP_MAX_SHRINK : YD__WARP_MAX_SHIFT)))
                return false;
    return true;
}

yd__window yd__warp_aim(const yd__warp *warp, yd__scene *scene)
{
    yd__window seen = {0, 0, 0, 0};
    yd__matrix inverse = yd__warp_inverse(&warp->forward);
    if (!yd__warp_is_drawable(&inverse)) return seen;
    scene->has_perspective = warp->forward.at[2][0] != 0 || warp->forward.at[2][1] != 0;
    for (int i = 0; i < 3; i++) {
        for (int j = 0; j < 3; j++) {
            if (scene->has_perspective)
                scene->projective[i][j] = (float)inverse.at[i][j];
            else if (i < 2)
                scene->affine[i][j] = llround(ldexp(inverse.at[i][j], YD__POSITION_BITS));
        }
    }

    /* The margin covers the bilinear neighbours, and the rounding of the map. */
    const double margin = 2, width = warp->canvas.width, height = warp->canvas.height;
    yd__extent view = {0, 0, warp->output.width - 1.0, warp->output.height - 1.0};
    yd__extent whole = {0, 0, width, height};
    if (!yd__warp_corners(&inverse, &view)) view = whole;
    yd__extent grown = {floor(view.left) - margin, floor(view.top) - margin,
                        ceil(view.right) + margin, ceil(view.bottom) + margin};
    view = yd__extent_clip(grown, width, height);
    seen.x = (int32_t)view.left;
    seen.y = (int32_t)view.top;
    seen.width = (int32_t)view.right - seen.x;
    seen.height = (int32_t)view.bottom - seen.y;
    return seen;
}

bool yd__warp_box(const yd__warp *warp, yd__extent *box)
{
    const double min_side = 2, max_aspect = 100, min_area_share = 0.1;
    double area = (box->right - box->left) * (box->bottom - box->top) * warp->zoom * warp->zoom;
    if (!yd__warp_corners(&warp->forward, box)) return false;
    *box = yd__extent_clip(*box, warp->output.width, warp->output.height);
    double width = box->right - box->left, height = box->bottom - box->top;
    return width > min_side && height > min_side && width < max_aspect * height &&
           height < max_aspect * width && width * height > min_area_share * area;
}

/* ======== src/model/blueprint.c ======== */


/* ======== src/model/blueprint.h ======== */

/* A model's YAML, checked and scaled: what each layer is, with no question left open. */
#ifndef YD__MODEL_BLUEPRINT_H
#define YD__MODEL_BLUEPRINT_H


/* ======== src/model/layer.h ======== */

/* Layer settings that the model, the plan and the backends share. */
#ifndef YD__MODEL_LAYER_H
#define YD__MODEL_LAYER_H

enum { YD__IMAGE_CHANNELS = 3, YD__MAX_LEVELS = 5, YD__MAX_ANCHORS = 32, YD__MAX_KERNEL = 15 };

#define YD__BN_EPSILON 1e-3
#define YD__BN_MOMENTUM 0.03

/* Kernels are square, of a side up to YD__MAX_KERNEL. */
typedef struct yd__conv {
    int in_channels, out_channels;
    int kernel, stride, padding, dilation, groups;
} yd__conv;

typedef enum yd__activation_kind {
    YD__ACT_NONE,
    YD__ACT_SILU,
    YD__ACT_LEAKY_RELU, /* ReLU has a slope of 0 */
    YD__ACT_HARDSWISH
} yd__activation_kind;

typedef struct yd__activation {
    yd__activation_kind kind;
    float slope;
} yd__activation;

YD__PORTABLE int yd__conv_output_side(const yd__conv *conv, int side)
{
    int span = side + 2 * conv->padding - conv->dilation * (conv->kernel - 1) - 1;
    return span < 0 ? 0 : span / conv->stride + 1;
}

#endif

/* ======== src/model/blueprint.h, continued ======== */

enum {
    YD__MAX_LAYERS = 512,
    YD__MAX_REPEATS = 64,
    YD__MAX_CHANNELS = 65536,
    YD__MAX_CLASSES = 65536,
    YD__MAX_STRIDE = 256,
    YD__MAX_POOLS = 8 /* in one SPP */
};

typedef enum yd__module_kind {
    /* What a YAML may name. */
    YD__MODULE_CONV,
    YD__MODULE_FOCUS,
    YD__MODULE_BOTTLENECK,
    YD__MODULE_C3,
    YD__MODULE_CSP,
    YD__MODULE_SPPF,
    YD__MODULE_SPP,
    YD__MODULE_CONCAT,
    YD__MODULE_UPSAMPLE,
    YD__MODULE_DETECT,
    /* What holds those, and what they are made of. */
    YD__MODULE_ROOT,
    YD__MODULE_SEQUENTIAL,
    YD__MODULE_LIST,
    YD__MODULE_CONV2D,
    YD__MODULE_BATCH_NORM,
    YD__MODULE_MAX_POOL,
    YD__MODULE_ACTIVATION
} yd__module_kind;

typedef struct yd__blueprint_layer {
    yd__module_kind kind;
    const yd__value *from; /* as written */
    int *sources;          /* earlier layers, or -1 for the image */
    int source_count;
    int copies; /* above 1 for a chain */
    int in_channels, out_channels;
    int stride; /* of its output, against the image */

    yd__conv conv; /* Conv and Focus */
    yd__activation activation;
    int hidden_channels;     /* of all that have inner convolutions */
    int bottlenecks, groups; /* in C3 and BottleneckCSP; `groups` also in Bottleneck */
    bool shortcut;
    int windows[YD__MAX_POOLS], window_count; /* SPP and SPPF */
    int factor;                               /* nn.Upsample */
} yd__blueprint_layer;

typedef struct yd__blueprint {
    yd__blueprint_layer *layers; /* the last is Detect */
    int layer_count;
    int class_count, level_count, anchor_count;
    float anchors[YD__MAX_LEVELS * YD__MAX_ANCHORS * 2]; /* pixels, as (level, anchor, 2) */
} yd__blueprint;

/* The blueprint lives in the arena, and points into `yaml`. */
YD__SHARED yd__status yd__blueprint_read(const yd__value *yaml, const char *source,
                                         yd__arena *arena, yd__blueprint *blueprint,
                                         yd__error *err);

#endif

/* ======== src/model/blueprint_arguments.h ======== */

/* The values in a model's YAML: numbers, activations, and each module's arguments. */
#ifndef YD__MODEL_BLUEPRINT_ARGUMENTS_H
#define YD__MODEL_BLUEPRINT_ARGUMENTS_H

typedef struct yd__blueprint_reader {
    yd__blueprint *blueprint;
    yd__arena *arena;
    yd__error *err;
    double depth_multiple, width_multiple;
    int channel_multiple;
    yd__activation activation;

    /* What is being read, to place an error. */
    int line, index;
    const char *module; /* NULL outside a layer */
    const yd__value *args;
} yd__blueprint_reader;

#define YD__BLUEPRINT_FAIL(reader, ...) YD__FAIL((reader)->err, YD__ERR_INPUT, __VA_ARGS__)

/* These two keep *out when `value` is NULL. `what` names it in an error. */
YD__SHARED yd__status yd__blueprint_int(yd__blueprint_reader *reader, const yd__value *value,
                                        const char *what, int low, int high, int *out);
YD__SHARED yd__status yd__blueprint_ratio(yd__blueprint_reader *reader, const yd__value *value,
                                          const char *what, double *out);

/* From a constructor's text, such as nn.LeakyReLU(0.1). */
YD__SHARED yd__status yd__blueprint_activation(yd__blueprint_reader *reader, const yd__value *value,
                                               yd__activation *activation);

/* Sets the layer's kind from the reader's `module`. */
YD__SHARED yd__status yd__blueprint_kind(yd__blueprint_reader *reader, yd__blueprint_layer *layer);
/* Completes a layer that has its kind, its copies, and its input's channels and stride. */
YD__SHARED yd__status yd__blueprint_arguments(yd__blueprint_reader *reader,
                                              yd__blueprint_layer *layer);

#endif

/* ======== src/model/blueprint.c, continued ======== */

#include <math.h>
#include <string.h>

static yd__status yd__blueprint_sources(yd__blueprint_reader *reader, yd__blueprint_layer *layer)
{
    const yd__value *from = layer->from;
    bool several = layer->kind == YD__MODULE_CONCAT || layer->kind == YD__MODULE_DETECT;
    if (several != yd__value_is_sequence(from) ||
        (several && (from->count < 1 || from->count > YD__MAX_LAYERS)))
        return YD__BLUEPRINT_FAIL(reader, "`from` must be %s",
                                  several ? "a list of layers" : "one layer");
    if (several && layer->copies > 1) return YD__BLUEPRINT_FAIL(reader, "it cannot be repeated");
    layer->source_count = several ? from->count : 1;
    layer->sources = YD__ARENA_NEW(reader->arena, int, layer->source_count);
    if (!layer->sources) return YD__FAIL_MEMORY(reader->err);
    for (int i = 0; i < layer->source_count; i++) {
        const yd__value *item = several ? from->items[i] : from;
        int index = reader->index;
        if (item->kind != YD__VALUE_INT || item->integer >= index ||
            item->integer < -YD__MAX(index, 1))
            return YD__BLUEPRINT_FAIL(reader, "`from` must name an earlier layer");
        layer->sources[i] = (int)item->integer + (item->integer < 0 ? index : 0);
    }
    const yd__blueprint_layer *first =
        layer->sources[0] < 0 ? NULL : &reader->blueprint->layers[layer->sources[0]];
    layer->in_channels = first ? first->out_channels : (int)YD__IMAGE_CHANNELS;
    layer->stride = first ? first->stride : 1;
    return YD__OK;
}

static yd__status yd__blueprint_row(yd__blueprint_reader *reader, const yd__value *row,
                                    yd__blueprint_layer *layer)
{
    reader->line = row->line;
    reader->module = NULL;
    if (!yd__value_is_sequence(row) || row->count != 4 ||
        !yd__value_is(row->items[2], YD__VALUE_TEXT) || !yd__value_is_sequence(row->items[3]))
        return YD__BLUEPRINT_FAIL(reader, "layer %d must be [from, repeats, module, [arguments]]",
                                  reader->index);
    reader->module = row->items[2]->text;
    reader->args = row->items[3];
    layer->from = row->items[0];
    layer->activation = reader->activation;
    YD__TRY(yd__blueprint_kind(reader, layer));
    if ((layer->kind == YD__MODULE_DETECT) != (reader->index == reader->blueprint->layer_count - 1))
        return YD__BLUEPRINT_FAIL(reader, "the last layer, and no other, must be Detect");

    YD__TRY(yd__blueprint_int(reader, row->items[1], "`repeats`", 1, 1000, &layer->copies));
    if (layer->copies > 1)
        layer->copies = (int)fmax(rint(layer->copies * reader->depth_multiple), 1);
    if (layer->copies > YD__MAX_REPEATS)
        return YD__BLUEPRINT_FAIL(reader, "it repeats %d times, and at most %d are supported",
                                  layer->copies, YD__MAX_REPEATS);
    YD__TRY(yd__blueprint_sources(reader, layer));
    YD__TRY(yd__blueprint_arguments(reader, layer));
    if (layer->copies == 1 || layer->in_channels == layer->out_channels) return YD__OK;
    return YD__BLUEPRINT_FAIL(reader, "it turns %d channels into %d, so it cannot be repeated",
                              layer->in_channels, layer->out_channels);
}

/* Such a layer is a slip in some `from`, and would have no gradient. Returns -1 for none. */
static int yd__blueprint_unused_layer(const yd__blueprint *blueprint)
{
    bool used[YD__MAX_LAYERS + 1] = YD__ZERO;
    for (int i = 0; i < blueprint->layer_count; i++)
        for (int j = 0; j < blueprint->layers[i].source_count; j++)
            used[blueprint->layers[i].sources[j] + 1] = true;
    for (int i = 0; i < blueprint->layer_count - 1; i++)
        if (!used[i + 1]) return i;
    return -1;
}

static const yd__value *yd__blueprint_nth_row(const yd__value *backbone, const yd__value *head,
                                              int index)
{
    return index < backbone->count ? backbone->items[index] : head->items[index - backbone->count];
}

static yd__status yd__blueprint_layers(yd__blueprint_reader *reader, const yd__value *backbone,
                                       const yd__value *head)
{
    yd__blueprint *blueprint = reader->blueprint;
    reader->line = backbone->line;
    if (!yd__value_is_sequence(backbone) || !yd__value_is_sequence(head) || backbone->count < 1 ||
        head->count < 1 || head->count > YD__MAX_LAYERS - backbone->count)
        return YD__BLUEPRINT_FAIL(
            reader, "`backbone` and `head` must be lists of layers, %d at most", YD__MAX_LAYERS);
    blueprint->layer_count = backbone->count + head->count;
    blueprint->layers = YD__ARENA_NEW(reader->arena, yd__blueprint_layer, blueprint->layer_count);
    if (!blueprint->layers) return YD__FAIL_MEMORY(reader->err);
    for (int i = 0; i < blueprint->layer_count; i++) {
        reader->index = i;
        YD__TRY(yd__blueprint_row(reader, yd__blueprint_nth_row(backbone, head, i),
                                  &blueprint->layers[i]));
    }

    reader->index = yd__blueprint_unused_layer(blueprint);
    if (reader->index < 0) return YD__OK;
    const yd__value *row = yd__blueprint_nth_row(backbone, head, reader->index);
    reader->line = row->line;
    reader->module = row->items[2]->text;
    return YD__BLUEPRINT_FAIL(reader, "no later layer uses its output");
}

static yd__status yd__blueprint_anchors(yd__blueprint_reader *reader, const yd__value *anchors)
{
    yd__blueprint *blueprint = reader->blueprint;
    if (!yd__value_is_sequence(anchors)) {
        YD__TRY(yd__blueprint_int(reader, anchors, "`anchors`, if not a list,", 1, YD__MAX_ANCHORS,
                                  &blueprint->anchor_count));
        /* Placeholders, which AutoAnchor replaces. Detect will give the level count. */
        for (int i = 0; i < YD__COUNT(blueprint->anchors); i++)
            blueprint->anchors[i] = (float)(i % (2 * blueprint->anchor_count));
        return YD__OK;
    }
    if (anchors->count < 1 || anchors->count > YD__MAX_LEVELS)
        return YD__BLUEPRINT_FAIL(reader, "`anchors` must have 1 to %d levels", YD__MAX_LEVELS);
    blueprint->level_count = anchors->count;
    blueprint->anchor_count = anchors->items[0]->count / 2;
    for (int i = 0; i < anchors->count; i++) {
        const yd__value *level = anchors->items[i];
        reader->line = level->line;
        if (!yd__value_is_sequence(level) || level->count != 2 * blueprint->anchor_count ||
            level->count < 2 || level->count > 2 * YD__MAX_ANCHORS)
            return YD__BLUEPRINT_FAIL(reader,
                                      "each level of `anchors` must list the same number of "
                                      "width, height pairs, from 1 to %d",
                                      YD__MAX_ANCHORS);
        for (int j = 0; j < level->count; j++) {
            const yd__value *side = level->items[j];
            if (!yd__value_is_number(side) || !(side->real > 0 && side->real <= 1e5))
                return YD__BLUEPRINT_FAIL(reader, "an anchor's side must be a number of pixels");
            blueprint->anchors[i * level->count + j] = (float)side->real;
        }
    }
    return YD__OK;
}

/* NULL for a key that is absent or empty. */
static const yd__value *yd__blueprint_key(yd__blueprint_reader *reader, const yd__value *yaml,
                                          const char *key)
{
    const yd__value *value = yd__value_get(yaml, key);
    reader->line = value ? value->line : 0;
    return yd__value_is_absent(value) ? NULL : value;
}

static yd__status yd__blueprint_document(yd__blueprint_reader *reader, const yd__value *yaml)
{
    static const char *const required[] = {"backbone",       "head",           "anchors",
                                           "depth_multiple", "width_multiple", "nc"};
    for (int i = 0; i < YD__COUNT(required); i++)
        if (!yd__blueprint_key(reader, yaml, required[i]))
            return YD__BLUEPRINT_FAIL(reader, "it has no `%s`, which a YOLOv5 model needs",
                                      required[i]);

    const yd__value *channels = yd__blueprint_key(reader, yaml, "ch");
    if (channels && !(channels->kind == YD__VALUE_INT && channels->integer == YD__IMAGE_CHANNELS))
        return YD__BLUEPRINT_FAIL(reader, "`ch` must be 3: images are read as RGB");
    YD__TRY(yd__blueprint_int(reader, yd__blueprint_key(reader, yaml, "nc"), "`nc`", 1,
                              YD__MAX_CLASSES, &reader->blueprint->class_count));
    YD__TRY(yd__blueprint_ratio(reader, yd__blueprint_key(reader, yaml, "depth_multiple"),
                                "`depth_multiple`", &reader->depth_multiple));
    YD__TRY(yd__blueprint_ratio(reader, yd__blueprint_key(reader, yaml, "width_multiple"),
                                "`width_multiple`", &reader->width_multiple));
    YD__TRY(yd__blueprint_int(reader, yd__blueprint_key(reader, yaml, "channel_multiple"),
                              "`channel_multiple`", 1, 1024, &reader->channel_multiple));
    const yd__value *activation = yd__blueprint_key(reader, yaml, "activation");
    if (activation) YD__TRY(yd__blueprint_activation(reader, activation, &reader->activation));
    YD__TRY(yd__blueprint_anchors(reader, yd__blueprint_key(reader, yaml, "anchors")));
    return yd__blueprint_layers(reader, yd__value_get(yaml, "backbone"),
                                yd__value_get(yaml, "head"));
}

yd__status yd__blueprint_read(const yd__value *yaml, const char *source, yd__arena *arena,
                              yd__blueprint *blueprint, yd__error *err)
{
    yd__blueprint_reader reader = YD__ZERO;
    memset(blueprint, 0, sizeof *blueprint);
    reader.blueprint = blueprint;
    reader.arena = arena;
    reader.err = err;
    reader.channel_multiple = 8;
    reader.activation.kind = YD__ACT_SILU;
    yd__status status = yd__blueprint_document(&reader, yaml);
    if (status != YD__ERR_INPUT) return status;

    if (reader.module) yd__error_prefix(err, "layer %d (%.100s)", reader.index, reader.module);
    if (reader.line > 0)
        yd__error_prefix(err, "%s:%d", source, reader.line);
    else
        yd__error_prefix(err, "%s", source);
    return status;
}

/* ======== src/model/blueprint_arguments.c ======== */


#include <math.h>
#include <string.h>

static bool yd__blueprint_is_word(const yd__value *value, const char *word)
{
    return yd__value_is(value, YD__VALUE_TEXT) && strcmp(value->text, word) == 0;
}

yd__status yd__blueprint_int(yd__blueprint_reader *reader, const yd__value *value, const char *what,
                             int low, int high, int *out)
{
    if (!value) return YD__OK;
    if (!yd__value_is_number(value) || value->real != floor(value->real) || value->real < low ||
        value->real > high)
        return YD__BLUEPRINT_FAIL(reader, "%s must be a whole number from %d to %d", what, low,
                                  high);
    *out = (int)value->real;
    return YD__OK;
}

yd__status yd__blueprint_ratio(yd__blueprint_reader *reader, const yd__value *value,
                               const char *what, double *out)
{
    if (!value) return YD__OK;
    if (!yd__value_is_number(value) || !(value->real > 0 && value->real <= 64))
        return YD__BLUEPRINT_FAIL(reader, "%s must be a number above 0 and at most 64", what);
    *out = value->real;
    return YD__OK;
}

/* Steps over `word`, and the blanks after it, if the text begins with it. */
static bool yd__blueprint_take(const char **text, const char *word)
{
    if (!yd__starts_with(*text, word)) return false;
    *text += strlen(word);
    *text += strspn(*text, " ");
    return true;
}

static bool yd__blueprint_parse_activation(const char *text, yd__activation *activation)
{
    double slope = 0;
    yd__blueprint_take(&text, "torch.");
    if (yd__blueprint_take(&text, "nn.SiLU(")) {
        activation->kind = YD__ACT_SILU;
    } else if (yd__blueprint_take(&text, "nn.Hardswish(")) {
        activation->kind = YD__ACT_HARDSWISH;
    } else if (yd__blueprint_take(&text, "nn.Identity(")) {
        activation->kind = YD__ACT_NONE;
    } else if (yd__blueprint_take(&text, "nn.ReLU(")) {
        activation->kind = YD__ACT_LEAKY_RELU;
    } else if (yd__blueprint_take(&text, "nn.LeakyReLU(")) {
        activation->kind = YD__ACT_LEAKY_RELU;
        slope = 0.01;
        yd__blueprint_take(&text, "negative_slope=");
        size_t length = strcspn(text, ", )");
        if (yd__parse_real(text, length, &slope)) text += length;
        yd__blueprint_take(&text, ",");
        if (slope < 0 || slope > 1) return false;
    } else {
        return false;
    }
    activation->slope = (float)slope;
    yd__blueprint_take(&text, "inplace=");
    if (!yd__blueprint_take(&text, "True")) yd__blueprint_take(&text, "False");
    return strcmp(text, ")") == 0;
}

yd__status yd__blueprint_activation(yd__blueprint_reader *reader, const yd__value *value,
                                    yd__activation *activation)
{
    bool is_text = yd__value_is(value, YD__VALUE_TEXT);
    if (is_text && yd__blueprint_parse_activation(value->text, activation)) return YD__OK;
    return YD__BLUEPRINT_FAIL(reader,
                              "the activation %.100s is not supported; use nn.SiLU(), nn.ReLU(), "
                              "nn.LeakyReLU(slope) or nn.Hardswish()",
                              is_text ? value->text : "given");
}

static const yd__value *yd__blueprint_arg(const yd__blueprint_reader *reader, int position)
{
    return position < reader->args->count ? reader->args->items[position] : NULL;
}

static bool yd__blueprint_is_none(const yd__value *value)
{
    return yd__value_is_absent(value) || yd__blueprint_is_word(value, "None");
}

static yd__status yd__blueprint_channels(yd__blueprint_reader *reader, double count, int *out)
{
    if (count < 1 || count > (double)YD__MAX_CHANNELS)
        return YD__BLUEPRINT_FAIL(reader, "it needs %.0f channels, and 1 to %d are supported",
                                  trunc(count), YD__MAX_CHANNELS);
    *out = (int)count;
    return YD__OK;
}

static yd__status yd__blueprint_width(yd__blueprint_reader *reader, yd__blueprint_layer *layer)
{
    const yd__blueprint *blueprint = reader->blueprint;
    int written = 0, unit = reader->channel_multiple;
    if (reader->args->count == 0) return YD__BLUEPRINT_FAIL(reader, "its channel count is missing");
    YD__TRY(yd__blueprint_int(reader, yd__blueprint_arg(reader, 0), "its channel count", 1,
                              YD__MAX_CHANNELS, &written));
    /* YOLOv5 takes a layer as wide as Detect's output for one, and leaves it unscaled. */
    bool scaled = written != blueprint->anchor_count * (blueprint->class_count + 5);
    double width = scaled ? ceil(written * reader->width_multiple / unit) * unit : written;
    return yd__blueprint_channels(reader, width, &layer->out_channels);
}

static yd__status yd__blueprint_groups(yd__blueprint_reader *reader, int position, int in_channels,
                                       int out_channels, int *groups)
{
    *groups = 1;
    YD__TRY(yd__blueprint_int(reader, yd__blueprint_arg(reader, position), "its group count", 1,
                              YD__MAX_CHANNELS, groups));
    if (in_channels % *groups == 0 && out_channels % *groups == 0) return YD__OK;
    return YD__BLUEPRINT_FAIL(reader, "%d groups do not divide its %d input and %d output channels",
                              *groups, in_channels, out_channels);
}

static yd__status yd__blueprint_geometry(yd__blueprint_reader *reader, const yd__value *dilation,
                                         yd__conv *conv)
{
    const yd__value *padding = yd__blueprint_arg(reader, 3);
    conv->kernel = conv->stride = conv->dilation = 1;
    YD__TRY(yd__blueprint_int(reader, yd__blueprint_arg(reader, 1), "its kernel size", 1,
                              YD__MAX_KERNEL, &conv->kernel));
    YD__TRY(
        yd__blueprint_int(reader, yd__blueprint_arg(reader, 2), "its stride", 1, 8, &conv->stride));
    YD__TRY(yd__blueprint_int(reader, dilation, "its dilation", 1, 16, &conv->dilation));
    if (conv->stride & (conv->stride - 1))
        return YD__BLUEPRINT_FAIL(reader, "its stride must be 1, 2, 4 or 8");
    conv->padding = (conv->dilation * (conv->kernel - 1) + 1) / 2;
    if (!yd__blueprint_is_none(padding))
        YD__TRY(yd__blueprint_int(reader, padding, "its padding", 0, 128, &conv->padding));

    int side = 1024, made = yd__conv_output_side(conv, side);
    if (made == side / conv->stride) return YD__OK;
    return YD__BLUEPRINT_FAIL(reader,
                              "kernel %d, stride %d and padding %d turn a side of %d into %d, not "
                              "%d; change the padding or the kernel",
                              conv->kernel, conv->stride, conv->padding, side, made,
                              side / conv->stride);
}

/* Conv is (c2, k, s, p, g, d, act), and Focus the same without d. */
static yd__status yd__blueprint_conv(yd__blueprint_reader *reader, yd__blueprint_layer *layer)
{
    bool focus = layer->kind == YD__MODULE_FOCUS;
    yd__conv *conv = &layer->conv;
    YD__TRY(yd__blueprint_width(reader, layer));
    YD__TRY(
        yd__blueprint_channels(reader, layer->in_channels * (focus ? 4 : 1), &conv->in_channels));
    conv->out_channels = layer->out_channels;
    YD__TRY(yd__blueprint_geometry(reader, focus ? NULL : yd__blueprint_arg(reader, 5), conv));
    YD__TRY(yd__blueprint_groups(reader, 4, conv->in_channels, conv->out_channels, &conv->groups));
    for (int i = 0; i < layer->copies && layer->stride <= YD__MAX_STRIDE; i++)
        layer->stride *= conv->stride * (focus ? 2 : 1);
    if (layer->stride > YD__MAX_STRIDE)
        return YD__BLUEPRINT_FAIL(reader, "it shrinks the image more than %d times",
                                  YD__MAX_STRIDE);

    const yd__value *act = yd__blueprint_arg(reader, focus ? 5 : 6);
    if (!act || (act->kind == YD__VALUE_BOOL && act->integer)) return YD__OK;
    if (act->kind != YD__VALUE_BOOL && !yd__blueprint_is_none(act))
        return yd__blueprint_activation(reader, act, &layer->activation);
    memset(&layer->activation, 0, sizeof layer->activation);
    return YD__OK;
}

/* Bottleneck, C3 and BottleneckCSP are (c2, shortcut, g, e). */
static yd__status yd__blueprint_block(yd__blueprint_reader *reader, yd__blueprint_layer *layer)
{
    const yd__value *shortcut = yd__blueprint_arg(reader, 1);
    double expansion = 0.5;
    YD__TRY(yd__blueprint_width(reader, layer));
    if (shortcut && shortcut->kind != YD__VALUE_BOOL && shortcut->kind != YD__VALUE_INT)
        return YD__BLUEPRINT_FAIL(reader, "its shortcut must be True or False");
    layer->shortcut = !shortcut || shortcut->integer != 0;
    YD__TRY(yd__blueprint_ratio(reader, yd__blueprint_arg(reader, 3), "its expansion", &expansion));
    YD__TRY(
        yd__blueprint_channels(reader, layer->out_channels * expansion, &layer->hidden_channels));
    int hidden = layer->hidden_channels;
    if (layer->kind == YD__MODULE_BOTTLENECK)
        return yd__blueprint_groups(reader, 2, hidden, layer->out_channels, &layer->groups);
    layer->bottlenecks = layer->copies;
    layer->copies = 1;
    return yd__blueprint_groups(reader, 2, hidden, hidden, &layer->groups);
}

/* SPPF is (c2, k), and SPP (c2, [k, ...]). */
static yd__status yd__blueprint_pyramid(yd__blueprint_reader *reader, yd__blueprint_layer *layer)
{
    const yd__value *sizes = yd__blueprint_arg(reader, 1);
    bool several = layer->kind == YD__MODULE_SPP;
    YD__TRY(yd__blueprint_width(reader, layer));
    YD__TRY(yd__blueprint_channels(reader, layer->in_channels / 2.0, &layer->hidden_channels));
    if (several && sizes &&
        (!yd__value_is_sequence(sizes) || sizes->count < 1 || sizes->count > YD__MAX_POOLS))
        return YD__BLUEPRINT_FAIL(reader, "its pool sizes must be a list of 1 to %d numbers",
                                  YD__MAX_POOLS);
    layer->window_count = !several ? 1 : sizes ? sizes->count : 3;
    for (int i = 0; i < layer->window_count; i++) {
        layer->windows[i] = 5 + 4 * i;
        YD__TRY(yd__blueprint_int(reader, several && sizes ? sizes->items[i] : sizes, "a pool size",
                                  1, YD__MAX_KERNEL, &layer->windows[i]));
        if (layer->windows[i] % 2 == 0)
            return YD__BLUEPRINT_FAIL(reader, "a pool size must be odd");
    }
    return YD__OK;
}

static yd__status yd__blueprint_concat(yd__blueprint_reader *reader, yd__blueprint_layer *layer)
{
    const yd__value *dimension = yd__blueprint_arg(reader, 0);
    if (dimension && !(dimension->kind == YD__VALUE_INT && dimension->integer == 1))
        return YD__BLUEPRINT_FAIL(reader, "only dimension 1, the channels, can be joined");
    double channels = 0;
    for (int i = 0; i < layer->source_count; i++) {
        int source = layer->sources[i];
        const yd__blueprint_layer *input = source < 0 ? NULL : &reader->blueprint->layers[source];
        int stride = input ? input->stride : 1;
        if (stride != layer->stride)
            return YD__BLUEPRINT_FAIL(reader,
                                      "it joins layer %d at stride %d with layer %d at stride %d",
                                      layer->sources[0], layer->stride, source, stride);
        channels += input ? input->out_channels : (int)YD__IMAGE_CHANNELS;
    }
    return yd__blueprint_channels(reader, channels, &layer->out_channels);
}

static yd__status yd__blueprint_upsample(yd__blueprint_reader *reader, yd__blueprint_layer *layer)
{
    const yd__value *mode = yd__blueprint_arg(reader, 2);
    if (reader->args->count < 2 || !yd__blueprint_is_none(yd__blueprint_arg(reader, 0)) ||
        (mode && !yd__blueprint_is_word(mode, "nearest")))
        return YD__BLUEPRINT_FAIL(reader, "only [None, factor, nearest] is supported");
    YD__TRY(yd__blueprint_int(reader, yd__blueprint_arg(reader, 1), "its factor", 1, 8,
                              &layer->factor));
    for (int i = 0; i < layer->copies; i++) {
        if (layer->stride % layer->factor != 0)
            return YD__BLUEPRINT_FAIL(reader, "its factor %d does not divide its input's stride %d",
                                      layer->factor, layer->stride);
        layer->stride /= layer->factor;
    }
    layer->out_channels = layer->in_channels;
    return YD__OK;
}

static yd__status yd__blueprint_detect(yd__blueprint_reader *reader, yd__blueprint_layer *layer)
{
    yd__blueprint *blueprint = reader->blueprint;
    if (!yd__blueprint_is_word(yd__blueprint_arg(reader, 0), "nc") ||
        !yd__blueprint_is_word(yd__blueprint_arg(reader, 1), "anchors"))
        return YD__BLUEPRINT_FAIL(reader, "its arguments must be the words [nc, anchors]");
    if (layer->source_count > YD__MAX_LEVELS)
        return YD__BLUEPRINT_FAIL(reader, "it has %d inputs, and at most %d are supported",
                                  layer->source_count, YD__MAX_LEVELS);
    if (blueprint->level_count > 0 && blueprint->level_count != layer->source_count)
        return YD__BLUEPRINT_FAIL(reader, "it has %d inputs, but `anchors` has %d levels",
                                  layer->source_count, blueprint->level_count);
    blueprint->level_count = layer->source_count;
    layer->out_channels = blueprint->anchor_count * (blueprint->class_count + 5);
    return YD__OK;
}

/* In the order of yd__module_kind. */
static const struct {
    const char *name;
    int most_args;
    yd__status (*read)(yd__blueprint_reader *reader, yd__blueprint_layer *layer);
} yd__blueprint_modules[] = {
    {"Conv", 7, yd__blueprint_conv},
    {"Focus", 6, yd__blueprint_conv},
    {"Bottleneck", 4, yd__blueprint_block},
    {"C3", 4, yd__blueprint_block},
    {"BottleneckCSP", 4, yd__blueprint_block},
    {"SPPF", 2, yd__blueprint_pyramid},
    {"SPP", 2, yd__blueprint_pyramid},
    {"Concat", 1, yd__blueprint_concat},
    {"nn.Upsample", 3, yd__blueprint_upsample},
    {"Detect", 2, yd__blueprint_detect},
};

yd__status yd__blueprint_kind(yd__blueprint_reader *reader, yd__blueprint_layer *layer)
{
    for (int i = 0; i < YD__COUNT(yd__blueprint_modules); i++) {
        if (strcmp(reader->module, yd__blueprint_modules[i].name) != 0) continue;
        layer->kind = (yd__module_kind)i;
        if (reader->args->count <= yd__blueprint_modules[i].most_args) return YD__OK;
        return YD__BLUEPRINT_FAIL(reader, "it has %d arguments, and takes at most %d",
                                  reader->args->count, yd__blueprint_modules[i].most_args);
    }
    return YD__BLUEPRINT_FAIL(reader,
                              "this module is not supported; those that are: Conv, Focus, "
                              "Bottleneck, C3, BottleneckCSP, SPPF, SPP, Concat, nn.Upsample, "
                              "Detect");
}

yd__status yd__blueprint_arguments(yd__blueprint_reader *reader, yd__blueprint_layer *layer)
{
    return yd__blueprint_modules[layer->kind].read(reader, layer);
}

/* ======== src/model/builtin.c ======== */


/* ======== src/model/builtin.h ======== */

/* The standard models, yolov5{n,s,m,l,x}.yaml and yolov5{n,s,m,l,x}6.yaml, which need no file. */
#ifndef YD__MODEL_BUILTIN_H
#define YD__MODEL_BUILTIN_H

/* Reads the file or, when there is none, the built-in model of that base name. */
YD__SHARED yd__status yd__model_yaml_read(const char *path, yd__arena *arena, const yd__log *log,
                                          yd__value **value, yd__error *err);

#endif

/* ======== src/model/builtin.c, continued ======== */

#include <string.h>

static const struct {
    char letter;
    const char *depth, *width;
} yd__builtin_sizes[] = {
    {'n', "0.33", "0.25"}, {'s', "0.33", "0.50"}, {'m', "0.67", "0.75"},
    {'l', "1.0", "1.0"},   {'x', "1.33", "1.25"},
};

/* Down to stride 16, where the two families part. */
static const char yd__builtin_stem[] = "backbone:\n"
                                       "- [-1, 1, Conv, [64, 6, 2, 2]]\n"
                                       "- [-1, 1, Conv, [128, 3, 2]]\n"
                                       "- [-1, 3, C3, [128]]\n"
                                       "- [-1, 1, Conv, [256, 3, 2]]\n"
                                       "- [-1, 6, C3, [256]]\n"
                                       "- [-1, 1, Conv, [512, 3, 2]]\n"
                                       "- [-1, 9, C3, [512]]\n";

static const char yd__builtin_p5[] = "- [-1, 1, Conv, [1024, 3, 2]]\n"
                                     "- [-1, 3, C3, [1024]]\n"
                                     "- [-1, 1, SPPF, [1024, 5]]\n"
                                     "head:\n"
                                     "- [-1, 1, Conv, [512, 1, 1]]\n"
                                     "- [-1, 1, nn.Upsample, [None, 2, nearest]]\n"
                                     "- [[-1, 6], 1, Concat, [1]]\n"
                                     "- [-1, 3, C3, [512, false]]\n"
                                     "- [-1, 1, Conv, [256, 1, 1]]\n"
                                     "- [-1, 1, nn.Upsample, [None, 2, nearest]]\n"
                                     "- [[-1, 4], 1, Concat, [1]]\n"
                                     "- [-1, 3, C3, [256, false]]\n"
                                     "- [-1, 1, Conv, [256, 3, 2]]\n"
                                     "- [[-1, 14], 1, Concat, [1]]\n"
                                     "- [-1, 3, C3, [512, false]]\n"
                                     "- [-1, 1, Conv, [512, 3, 2]]\n"
                                     "- [[-1, 10], 1, Concat, [1]]\n"
                                     "- [-1, 3, C3, [1024, false]]\n"
                                     "- [[17, 20, 23], 1, Detect, [nc, anchors]]\n"
                                     "anchors:\n"
                                     "- [10, 13, 16, 30, 33, 23]\n"
                                     "- [30, 61, 62, 45, 59, 119]\n"
                                     "- [116, 90, 156, 198, 373, 326]\n";

static const char yd__builtin_p6[] = "- [-1, 1, Conv, [768, 3, 2]]\n"
                                     "- [-1, 3, C3, [768]]\n"
                                     "- [-1, 1, Conv, [1024, 3, 2]]\n"
                                     "- [-1, 3, C3, [1024]]\n"
                                     "- [-1, 1, SPPF, [1024, 5]]\n"
                                     "head:\n"
                                     "- [-1, 1, Conv, [768, 1, 1]]\n"
                                     "- [-1, 1, nn.Upsample, [None, 2, nearest]]\n"
                                     "- [[-1, 8], 1, Concat, [1]]\n"
                                     "- [-1, 3, C3, [768, false]]\n"
                                     "- [-1, 1, Conv, [512, 1, 1]]\n"
                                     "- [-1, 1, nn.Upsample, [None, 2, nearest]]\n"
                                     "- [[-1, 6], 1, Concat, [1]]\n"
                                     "- [-1, 3, C3, [512, false]]\n"
                                     "- [-1, 1, Conv, [256, 1, 1]]\n"
                                     "- [-1, 1, nn.Upsample, [None, 2, nearest]]\n"
                                     "- [[-1, 4], 1, Concat, [1]]\n"
                                     "- [-1, 3, C3, [256, false]]\n"
                                     "- [-1, 1, Conv, [256, 3, 2]]\n"
                                     "- [[-1, 20], 1, Concat, [1]]\n"
                                     "- [-1, 3, C3, [512, false]]\n"
                                     "- [-1, 1, Conv, [512, 3, 2]]\n"
                                     "- [[-1, 16], 1, Concat, [1]]\n"
                                     "- [-1, 3, C3, [768, false]]\n"
                                     "- [-1, 1, Conv, [768, 3, 2]]\n"
                                     "- [[-1, 12], 1, Concat, [1]]\n"
                                     "- [-1, 3, C3, [1024, false]]\n"
                                     "- [[23, 26, 29, 32], 1, Detect, [nc, anchors]]\n"
                                     "anchors:\n"
                                     "- [19, 27, 44, 40, 38, 94]\n"
                                     "- [96, 68, 86, 152, 180, 137]\n"
                                     "- [140, 301, 303, 264, 238, 542]\n"
                                     "- [436, 615, 739, 380, 925, 792]\n";

/* NULL when there is no model of that name, or memory ran out. */
static const char *yd__builtin_text(yd__arena *arena, const char *name)
{
    if (!yd__starts_with(name, "yolov5")) return NULL;
    const char *size = name + strlen("yolov5");
    for (int i = 0; i < YD__COUNT(yd__builtin_sizes); i++) {
        if (*size != yd__builtin_sizes[i].letter) continue;
        bool p6 = size[1] == '6';
        if (strcmp(size + (p6 ? 2 : 1), ".yaml") != 0) return NULL;
        return yd__arena_format(arena, "nc: 80\ndepth_multiple: %s\nwidth_multiple: %s\n%s%s",
                                yd__builtin_sizes[i].depth, yd__builtin_sizes[i].width,
                                yd__builtin_stem, p6 ? yd__builtin_p6 : yd__builtin_p5);
    }
    return NULL;
}

yd__status yd__model_yaml_read(const char *path, yd__arena *arena, const yd__log *log,
                               yd__value **value, yd__error *err)
{
    if (yd__is_file(path) || yd__is_folder(path))
        return yd__yaml_read(path, arena, log, value, err);
    const char *name = yd__path_name(path), *text = yd__builtin_text(arena, name);
    if (arena->failed) return YD__FAIL_MEMORY(err);
    if (!text)
        return YD__FAIL(err, YD__ERR_ARG,
                        "%s: there is no such model file; built in are yolov5n.yaml, yolov5s.yaml, "
                        "yolov5m.yaml, yolov5l.yaml, yolov5x.yaml and yolov5n6.yaml to "
                        "yolov5x6.yaml",
                        path);
    if (name != path) YD__INFO(log, "%s does not exist, so the built-in %s is used", path, name);
    return yd__yaml_parse(text, strlen(text), name, arena, log, value, err);
}

/* ======== src/model/loss.c ======== */


/* ======== src/model/loss.h ======== */

/* YOLOv5's loss: what each logit adds, and how the sums are weighed. A backend brings the loops. */
#ifndef YD__MODEL_LOSS_H
#define YD__MODEL_LOSS_H


/* ======== src/model/assign.h ======== */

/* Which slots answer for a label: those of the anchors that fit its size, in its own cell and in
 * the nearest neighbours. Each such pair of a label and a slot is a "candidate". */
#ifndef YD__MODEL_ASSIGN_H
#define YD__MODEL_ASSIGN_H


/* ======== src/model/slot.h ======== */

/* A slot is what Detect predicts for one anchor in one cell. */
#ifndef YD__MODEL_SLOT_H
#define YD__MODEL_SLOT_H


/* ======== src/model/backend.h ======== */

/* The table that a backend implements: coarse ops on memory that it owns.
 *
 * Memory    Every pointer in an op's arguments is device memory, which the host offsets but never
 *           reads or writes. The argument structs themselves are read before the call returns.
 * Order     Ops are queued, and run in order. Only `wait` tells that they have run.
 * Failure   The first failure sticks: later ops may do nothing, and every `wait` reports it.
 * Bits      Sums have an order that depends on shapes alone. In inference and in the loss's
 *           `image_sums`, an image's result does not depend on the rest of its batch either.
 * No image  A batch of 0 images is legal everywhere, and gives sums of 0. */
#ifndef YD__MODEL_BACKEND_H
#define YD__MODEL_BACKEND_H

enum { YD__BACKEND_VERSION = 1 };

struct yd__recipe;
typedef struct yd__device yd__device;

/* Channels-last activations of the device's element type: channel k of pixel p is element
 * p * pitch + k. A slice of a concat has its parent's pitch. Absent when `data` is NULL. */
typedef struct yd__view {
    void *data;
    int n, h, w, c, pitch;
} yd__view;

/* Packed weights are the backend's own form of a convolution's weights. */
typedef struct yd__conv_op {
    yd__conv conv;
    const void *packed;
    yd__view x, y;
    void *workspace;

    /* conv_forward: y = activation(conv(x) * scale + shift) + residual, each part optional. Or, for
     * BN in training, y = conv(x) and sums = each channel's sum, then each one's sum of squares. */
    const float *scale, *shift;
    yd__activation activation;
    yd__view residual;
    double *sums;

    /* conv_backward_data: x and y are gradients, and x is written or added to. */
    bool accumulate;

    /* conv_backward_weights: y is a gradient. Both are added to; the second is optional. */
    float *weight_gradient, *bias_gradient;
} yd__conv_op;

/* Training-mode BN of a convolution's output z, with its activation and residual. */
typedef struct yd__bn_op {
    yd__view z;
    yd__view y, residual; /* backward: their gradients */
    yd__activation activation;
    const float *gain, *bias;
    double *sums;   /* 2 per channel; SyncBN adds them over ranks between the ops */
    double count;   /* the values per channel that are behind `sums` */
    float *moments; /* the batch's means, then inverse deviations: kept for backward */
    void *workspace;

    float *running_mean, *running_variance; /* bn_forward updates them, unless count is 0 */
    float *gain_gradient, *bias_gradient;   /* bn_backward_sums adds to them, if given */
    bool accumulate;                        /* bn_backward adds to `residual`, or writes it */
} yd__bn_op;

/* The ops without weights. Backward reads the gradient `y` and writes or adds to the gradient `x`.
 */
typedef struct yd__move_op {
    yd__view x, y;
    int window;       /* max pool: the side. upsample: the factor */
    uint8_t *winners; /* max pool: one per output element, kept for backward; NULL in inference */
    bool accumulate;
} yd__move_op;

/* Detect's raw outputs: channel a * (5 + class_count) + j of each level. */
typedef struct yd__heads {
    int level_count, anchor_count, class_count;
    int strides[YD__MAX_LEVELS];
    yd__view levels[YD__MAX_LEVELS];
    const float *anchors; /* (level, anchor, 2), in cells */
} yd__heads;

/* The gains are those already scaled for the levels, classes and image size. */
typedef struct yd__loss_settings {
    float box_gain, object_gain, class_gain;
    float object_positive_weight, class_positive_weight;
    float anchor_threshold, focal_gamma, label_smoothing;
} yd__loss_settings;

/* One image's share of one level's loss, before any denominator, gain or level weight. */
typedef struct yd__loss_sums {
    double candidates, box, object, classes;
} yd__loss_sums;

typedef struct yd__loss_op {
    yd__loss_settings settings;
    yd__heads heads;
    const yd__label *labels;
    const int32_t *label_starts; /* image i has labels [starts[i], starts[i + 1]) */
    yd__loss_sums *image_sums;   /* written: (image, level) */
    void *workspace;

    /* Training only; validation leaves `candidates` NULL. */
    double *candidates; /* per level: loss_count writes them, the ranks add them, loss reads them */
    int global_images;
    const float *loss_scale;
    yd__view gradients[YD__MAX_LEVELS]; /* written: of total * global_images * loss_scale */
    double *terms;                      /* written: this rank's share of box, object and class */
} yd__loss_op;

/* Keeps the slots whose objectness is above `threshold`, in the order level, anchor, y, x. A row is
 * centre and size in pixels, objectness, and the class probabilities. */
typedef struct yd__decode_op {
    yd__heads heads;
    float threshold;
    float *rows; /* image i's begin at row i * (its number of slots) */
    int32_t *row_counts;
} yd__decode_op;

typedef enum yd__optimizer_kind { YD__SGD, YD__ADAM, YD__ADAMW } yd__optimizer_kind;

/* What changes from step to step lives on the device, so that a step can be replayed. */
typedef struct yd__step_scalars {
    float rates[3];             /* per group */
    float momentum;             /* Adam's beta 1 */
    float ema_decay, ema_share; /* the share is 1 - decay, taken in double */
} yd__step_scalars;

typedef struct yd__step_state {
    float loss_scale;
    float gradient_factor; /* unscales and clips; 0 when the gradient is not finite */
    double gradient_norm;
    int64_t updates; /* those not skipped: Adam's t */
} yd__step_state;

#define YD__CLIP_NORM 10.0
#define YD__ADAM_BETA2 0.999
#define YD__ADAM_EPSILON 1e-8

/* Updates one run of parameters of one group, unless gradient_factor is 0. */
typedef struct yd__update_op {
    yd__optimizer_kind optimizer;
    int group;
    float weight_decay;
    size_t count;
    float *values, *first_moments, *second_moments; /* SGD has no second */
    const float *gradients;
    const yd__step_scalars *scalars;
    const yd__step_state *state;
} yd__update_op;

typedef enum yd__sum_type { YD__SUM_FLOAT, YD__SUM_DOUBLE } yd__sum_type;

typedef struct yd__device_settings {
    int index;
    int threads;
    const char *kernels; /* a set to force, by name; NULL picks the fastest */
    /* Sums host memory over the ranks. NULL when there is one rank. */
    yd__status (*host_sum)(void *group, void *data, size_t count, yd__sum_type type,
                           yd__error *err);
    void *group;
} yd__device_settings;

typedef struct yd__backend {
    int version;
    void (*close)(yd__device *device);

    /* Not queued, and never called within a step. NULL when memory ran out; not cleared. The two
     * frees accept NULL, and first wait for the queue. */
    void *(*alloc)(yd__device *device, size_t bytes);
    void (*free)(yd__device *device, void *memory);
    void *(*alloc_host)(yd__device *device, size_t bytes); /* copies to and from it never block */
    void (*free_host)(yd__device *device, void *memory);

    /* The host side of a copy must stay untouched until a later mark has been waited for. */
    void (*upload)(yd__device *device, void *to, const void *host, size_t bytes);
    void (*download)(yd__device *device, void *host, const void *from, size_t bytes);
    void (*zero)(yd__device *device, void *memory, size_t bytes);
    uint64_t (*mark)(yd__device *device); /* names all that is queued so far; never 0 */
    bool (*reached)(yd__device *device, uint64_t mark); /* whether `wait` would return at once */
    yd__status (*wait)(yd__device *device, uint64_t mark, yd__error *err);

    /* Adds over the ranks, in place. All get the same bits. */
    void (*all_reduce)(yd__device *device, void *data, size_t count, yd__sum_type type);

    /* Draws one image per recipe, as RGB / 255. */
    void (*render)(yd__device *device, const struct yd__recipe *recipes, const uint8_t *pixels,
                   const yd__view *images);

    size_t (*packed_bytes)(yd__device *device, const yd__conv *conv);
    /* Without `backward`, the result serves conv_forward only. */
    void (*pack)(yd__device *device, const yd__conv *conv, const float *weights, bool backward,
                 void *packed);
    /* Enough for all three passes and their BN ops, on up to x.n images. Reads only shapes. */
    size_t (*conv_workspace)(yd__device *device, const yd__conv_op *op, bool backward);
    void (*conv_forward)(yd__device *device, const yd__conv_op *op);
    void (*conv_backward_data)(yd__device *device, const yd__conv_op *op);
    void (*conv_backward_weights)(yd__device *device, const yd__conv_op *op);

    /* Writes inference's scale, then its shift, for z.c channels, from the running statistics. */
    void (*bn_fold)(yd__device *device, const yd__bn_op *op, float *scale_and_shift);
    void (*bn_forward)(yd__device *device, const yd__bn_op *op);
    void (*bn_backward_sums)(yd__device *device, const yd__bn_op *op);
    void (*bn_backward)(yd__device *device, const yd__bn_op *op); /* z becomes its own gradient */

    void (*max_pool_forward)(yd__device *device, const yd__move_op *op);
    void (*max_pool_backward)(yd__device *device, const yd__move_op *op);
    /* A factor of 1 is the copy for a tensor that is in more than one concat. */
    void (*upsample_forward)(yd__device *device, const yd__move_op *op);
    void (*upsample_backward)(yd__device *device, const yd__move_op *op);
    void (*focus_forward)(yd__device *device, const yd__move_op *op);
    void (*focus_backward)(yd__device *device, const yd__move_op *op);
    void (*zero_view)(yd__device *device, const yd__view *view);

    size_t (*loss_workspace)(yd__device *device, const yd__heads *heads); /* reads only shapes */
    void (*loss_count)(yd__device *device, const yd__loss_op *op);
    void (*loss)(yd__device *device, const yd__loss_op *op);
    void (*decode)(yd__device *device, const yd__decode_op *op);

    /* Sets the state's norm and factor, and counts the update if it is not to be skipped. */
    void (*clip)(yd__device *device, const float *gradients, size_t count, yd__step_state *state);
    void (*update)(yd__device *device, const yd__update_op *op);
    void (*ema)(yd__device *device, float *average, const float *values, size_t count,
                const yd__step_scalars *scalars);
    void (*scale)(yd__device *device, float *values, size_t count, float factor);
} yd__backend;

/* A backend's own state begins with this. */
struct yd__device {
    const yd__backend *ops;
    size_t element_bytes; /* of activations */
    size_t chunk_bytes;   /* how much activation memory one pass of inference does best with */
    char description[96];
};

static inline yd__status yd__device_finish(yd__device *device, yd__error *err)
{
    return device->ops->wait(device, device->ops->mark(device), err);
}

#endif

/* ======== src/model/slot.h, continued ======== */

#include <math.h>

/* The order of a slot's logits, and of a decoded row. */
enum { YD__SLOT_X, YD__SLOT_Y, YD__SLOT_W, YD__SLOT_H, YD__SLOT_OBJECT, YD__SLOT_CLASSES };

typedef struct yd__box {
    float x, y, w, h; /* centre and size */
} yd__box;

YD__PORTABLE int yd__slot_size(const yd__heads *heads)
{
    return YD__SLOT_CLASSES + heads->class_count;
}

/* Of one image, on one level. */
YD__PORTABLE size_t yd__level_slots(const yd__heads *heads, int level)
{
    return (size_t)heads->anchor_count * heads->levels[level].h * heads->levels[level].w;
}

/* Of one image, on all levels. */
YD__PORTABLE size_t yd__image_slots(const yd__heads *heads)
{
    size_t slots = 0;
    for (int level = 0; level < heads->level_count; level++) slots += yd__level_slots(heads, level);
    return slots;
}

/* The index of a slot's first element in a level's view, or in that of its gradient. */
YD__PORTABLE size_t yd__slot_offset(const yd__heads *heads, const yd__view *view, int image,
                                    int anchor, int y, int x)
{
    size_t pixel = ((size_t)image * view->h + y) * view->w + x;
    return pixel * view->pitch + (size_t)anchor * yd__slot_size(heads);
}

/* Its width and height, in cells. */
YD__PORTABLE const float *yd__slot_anchor(const yd__heads *heads, int level, int anchor)
{
    return heads->anchors + ((size_t)level * heads->anchor_count + anchor) * 2;
}

YD__PORTABLE float yd__slot_sigmoid(float logit)
{
    return 1.0f / (1.0f + expf(-logit));
}

/* The box in cells, from its cell's corner. `slopes` gets each part's derivative by its logit. */
YD__PORTABLE yd__box yd__slot_box(const float logits[4], const float anchor[2], yd__box *slopes)
{
    float x = yd__slot_sigmoid(logits[YD__SLOT_X]), y = yd__slot_sigmoid(logits[YD__SLOT_Y]);
    float w = yd__slot_sigmoid(logits[YD__SLOT_W]), h = yd__slot_sigmoid(logits[YD__SLOT_H]);
    yd__box box = {2 * x - 0.5f, 2 * y - 0.5f, 4 * w * w * anchor[0], 4 * h * h * anchor[1]};
    slopes->x = 2 * x * (1 - x);
    slopes->y = 2 * y * (1 - y);
    slopes->w = 2 * box.w * (1 - w);
    slopes->h = 2 * box.h * (1 - h);
    return box;
}

/* Writes the first four values of a decoded row: the box in the input's pixels. */
YD__PORTABLE void yd__slot_decode_box(const float logits[4], const float anchor[2], int stride,
                                      int y, int x, float row[4])
{
    yd__box slopes;
    yd__box box = yd__slot_box(logits, anchor, &slopes);
    row[YD__SLOT_X] = (box.x + (float)x) * (float)stride;
    row[YD__SLOT_Y] = (box.y + (float)y) * (float)stride;
    row[YD__SLOT_W] = box.w * (float)stride;
    row[YD__SLOT_H] = box.h * (float)stride;
}

#endif

/* ======== src/model/assign.h, continued ======== */

/* Of the candidates that share a slot, the last in the order (pass, label) sets its objectness. */
typedef enum yd__assign_pass {
    YD__ASSIGN_CENTRE,
    YD__ASSIGN_LEFT,
    YD__ASSIGN_ABOVE,
    YD__ASSIGN_RIGHT,
    YD__ASSIGN_BELOW,
    YD__ASSIGN_PASSES
} yd__assign_pass;

/* The label in a level's cells. */
YD__PORTABLE yd__box yd__assign_box(const yd__label *label, const yd__view *level)
{
    float width = (float)level->w, height = (float)level->h;
    yd__box box = {label->x * width, label->y * height, label->w * width, label->h * height};
    return box;
}

YD__PORTABLE bool yd__assign_fits(yd__box box, const float anchor[2], float threshold)
{
    float wide = box.w / anchor[0], high = box.h / anchor[1];
    return wide < threshold && 1 / wide < threshold && high < threshold && 1 / high < threshold;
}

/* Whether a centre this far from an edge of the grid has a near neighbour towards that edge. */
YD__PORTABLE bool yd__assign_leans(float distance)
{
    return distance > 1 && distance - floorf(distance) < 0.5f;
}

YD__PORTABLE int yd__assign_index(float position, int side)
{
    return position >= (float)side ? side - 1 : position > 0 ? (int)position : 0;
}

/* Finds the cell that a pass gives to a box; false when it gives none. */
YD__PORTABLE bool yd__assign_cell(yd__box box, const yd__view *level, int pass, int *y, int *x)
{
    bool given = true;
    switch (pass) {
    case YD__ASSIGN_LEFT:
        given = yd__assign_leans(box.x);
        box.x -= 0.5f;
        break;
    case YD__ASSIGN_ABOVE:
        given = yd__assign_leans(box.y);
        box.y -= 0.5f;
        break;
    case YD__ASSIGN_RIGHT:
        given = yd__assign_leans((float)level->w - box.x);
        box.x += 0.5f;
        break;
    case YD__ASSIGN_BELOW:
        given = yd__assign_leans((float)level->h - box.y);
        box.y += 0.5f;
        break;
    default: break;
    }
    *y = yd__assign_index(box.y, level->h);
    *x = yd__assign_index(box.x, level->w);
    return given;
}

/* How many candidates a label has on a level. */
YD__PORTABLE int yd__assign_count(const yd__label *label, const yd__heads *heads, int level,
                                  float threshold)
{
    yd__box box = yd__assign_box(label, &heads->levels[level]);
    int anchors = 0, cells = 0, y, x;
    for (int anchor = 0; anchor < heads->anchor_count; anchor++)
        anchors += yd__assign_fits(box, yd__slot_anchor(heads, level, anchor), threshold);
    for (int pass = 0; pass < YD__ASSIGN_PASSES; pass++)
        cells += yd__assign_cell(box, &heads->levels[level], pass, &y, &x);
    return anchors * cells;
}

#endif

/* ======== src/model/ciou.h ======== */

/* Complete IoU: overlap, less a penalty for the centres' distance and one for unlike proportions.
 */
#ifndef YD__MODEL_CIOU_H
#define YD__MODEL_CIOU_H

#define YD__CIOU_EPSILON 1e-7f

/* A length along one axis, with its derivatives by the first box's centre and size. */
typedef struct yd__ciou_length {
    float value, by_centre, by_size;
} yd__ciou_length;

/* The derivative of max(a, b) by a. A tie is shared. */
YD__PORTABLE float yd__ciou_step(float a, float b)
{
    return a > b ? 1.0f : a < b ? 0.0f : 0.5f;
}

/* What two intervals have in common, and their hull. */
YD__PORTABLE void yd__ciou_axis(float centre, float size, float other_centre, float other_size,
                                yd__ciou_length *common, yd__ciou_length *hull)
{
    float low = centre - size / 2, other_low = other_centre - other_size / 2;
    float high = centre + size / 2, other_high = other_centre + other_size / 2;
    float low_inside = yd__ciou_step(low, other_low), high_inside = yd__ciou_step(other_high, high);

    common->value = YD__MIN(high, other_high) - YD__MAX(low, other_low);
    common->by_centre = high_inside - low_inside;
    common->by_size = (high_inside + low_inside) / 2;
    hull->value = YD__MAX(high, other_high) - YD__MIN(low, other_low);
    hull->by_centre = -common->by_centre;
    hull->by_size = 1 - common->by_size;
    if (common->value < 0) common->value = common->by_centre = common->by_size = 0;
}

/* `slopes` gets the derivatives by `box`, for which the proportion penalty's weight is constant. */
YD__PORTABLE float yd__ciou(yd__box box, yd__box target, yd__box *slopes)
{
    yd__ciou_length common_w, common_h, hull_w, hull_h;
    yd__ciou_axis(box.x, box.w, target.x, target.w, &common_w, &hull_w);
    yd__ciou_axis(box.y, box.h, target.y, target.h, &common_h, &hull_h);

    float common = common_w.value * common_h.value;
    float either = box.w * box.h + target.w * target.h - common + YD__CIOU_EPSILON;
    float iou = common / either;
    float by_common = (1 + iou) / either, by_area = -iou / either;
    float by_common_w = by_common * common_h.value, by_common_h = by_common * common_w.value;

    float dx = box.x - target.x, dy = box.y - target.y;
    float diagonal = hull_w.value * hull_w.value + hull_h.value * hull_h.value + YD__CIOU_EPSILON;
    float distance = (dx * dx + dy * dy) / diagonal;
    float by_hull_w = 2 * distance * hull_w.value / diagonal;
    float by_hull_h = 2 * distance * hull_h.value / diagonal;

    const float per_square_radian = (float)(4 / (YD__PI * YD__PI));
    float angle = atan2f(target.w, target.h) - atan2f(box.w, box.h);
    float unlikeness = per_square_radian * angle * angle;
    float weight = unlikeness / (unlikeness - iou + (1 + YD__CIOU_EPSILON));
    /* The floor keeps the slopes of a box that has shrunk to nothing finite. */
    float turn =
        2 * weight * per_square_radian * angle / YD__MAX(box.w * box.w + box.h * box.h, 1e-30f);

    slopes->x = by_common_w * common_w.by_centre + by_hull_w * hull_w.by_centre - 2 * dx / diagonal;
    slopes->y = by_common_h * common_h.by_centre + by_hull_h * hull_h.by_centre - 2 * dy / diagonal;
    slopes->w =
        by_common_w * common_w.by_size + by_hull_w * hull_w.by_size + (by_area + turn) * box.h;
    slopes->h =
        by_common_h * common_h.by_size + by_hull_h * hull_h.by_size + (by_area - turn) * box.w;
    return iou - (distance + weight * unlikeness);
}

#endif

/* ======== src/model/loss.h, continued ======== */

/* The three logged terms, whose sum is the loss. */
enum { YD__LOSS_BOX, YD__LOSS_OBJECT, YD__LOSS_CLASS, YD__LOSS_TERMS };

/* Turns the gains of a hyp file, which are meant for 3 levels, 80 classes and 640 pixels, into
 * those of this model. The other settings pass through. */
YD__SHARED yd__loss_settings yd__loss_scale_gains(yd__loss_settings settings, int level_count,
                                                  int class_count, int image_size);

/* Binary cross-entropy of a logit, with the focal factor if `gamma` is above 0. `slope` gets its
 * derivative. */
YD__PORTABLE float yd__loss_bce(float logit, float target, float positive_weight, float gamma,
                                float *slope)
{
    /* The sigmoid, its complement and both logarithms, in forms that neither overflow nor cancel.
     */
    float odds = expf(-fabsf(logit)), tail = log1pf(odds);
    float likelier = 1 / (1 + odds), rarer = odds * likelier;
    float yes = logit >= 0 ? likelier : rarer, no = logit >= 0 ? rarer : likelier;
    float positive = positive_weight * target, negative = 1 - target;
    float loss = (positive + negative) * tail + (logit >= 0 ? negative : -positive) * logit;
    *slope = negative * yes - positive * no;
    if (gamma <= 0) return loss;

    float miss = target * no + negative * yes;
    float factor = (0.25f * target + 0.75f * negative) * powf(miss, gamma);
    float log_miss_slope = miss > 0 ? (negative - target) * yes * no / miss : 0;
    *slope = factor * (*slope + loss * gamma * log_miss_slope);
    return factor * loss;
}

/* The CIoU of a candidate: it adds 1 - CIoU to the box sum, whose derivatives by the four logits go
 * to `slopes`. `label` is in cells, and (y, x) is the candidate's cell. */
YD__PORTABLE float yd__loss_box(const float logits[4], const float anchor[2], yd__box label, int y,
                                int x, float slopes[4])
{
    yd__box by_logit, by_box;
    label.x -= (float)x;
    label.y -= (float)y;
    float ciou = yd__ciou(yd__slot_box(logits, anchor, &by_logit), label, &by_box);
    slopes[YD__SLOT_X] = -by_box.x * by_logit.x;
    slopes[YD__SLOT_Y] = -by_box.y * by_logit.y;
    slopes[YD__SLOT_W] = -by_box.w * by_logit.w;
    slopes[YD__SLOT_H] = -by_box.h * by_logit.h;
    return ciou;
}

/* What one slot adds to the object sum. `ciou` is that of its last candidate, or 0. */
YD__PORTABLE float yd__loss_object(const yd__loss_settings *settings, float logit, float ciou,
                                   float *slope)
{
    return yd__loss_bce(logit, YD__MAX(ciou, 0.0f), settings->object_positive_weight,
                        settings->focal_gamma, slope);
}

/* What one class of a candidate adds to the class sum. A model of one class has no such sum. */
YD__PORTABLE float yd__loss_class(const yd__loss_settings *settings, float logit, bool is_labelled,
                                  float *slope)
{
    float doubt = settings->label_smoothing / 2;
    return yd__loss_bce(logit, is_labelled ? 1 - doubt : doubt, settings->class_positive_weight,
                        settings->focal_gamma, slope);
}

YD__PORTABLE double yd__loss_level_weight(int level, int level_count)
{
    const double weights[YD__MAX_LEVELS] = {4, 1, level_count == 3 ? 0.4 : 0.25, 0.06, 0.02};
    return weights[level];
}

/* What turns a level's three sums into its share of the terms, for a batch of `images` that has
 * `candidates` on that level. Reads only the shapes of `heads`. */
YD__PORTABLE void yd__loss_factors(const yd__loss_settings *settings, const yd__heads *heads,
                                   int level, int images, double candidates,
                                   double factors[YD__LOSS_TERMS])
{
    double slots = (double)images * (double)yd__level_slots(heads, level);
    double object_gain = settings->object_gain * yd__loss_level_weight(level, heads->level_count);
    factors[YD__LOSS_BOX] = candidates > 0 ? settings->box_gain / candidates : 0;
    factors[YD__LOSS_OBJECT] = slots > 0 ? object_gain / slots : 0;
    factors[YD__LOSS_CLASS] =
        candidates > 0 ? settings->class_gain / (candidates * heads->class_count) : 0;
}

YD__PORTABLE void yd__loss_add_sums(yd__loss_sums *total, const yd__loss_sums *part)
{
    total->candidates += part->candidates;
    total->box += part->box;
    total->object += part->object;
    total->classes += part->classes;
}

/* The terms, from the sums (image, level) of `count` images. When those are only a share of a batch
 * of `images`, `candidates` has the whole batch's per level; otherwise it is NULL. */
YD__PORTABLE void yd__loss_terms(const yd__loss_settings *settings, const yd__heads *heads,
                                 const yd__loss_sums *image_sums, int count, int images,
                                 const double *candidates, double terms[YD__LOSS_TERMS])
{
    terms[YD__LOSS_BOX] = terms[YD__LOSS_OBJECT] = terms[YD__LOSS_CLASS] = 0;
    for (int level = 0; level < heads->level_count; level++) {
        yd__loss_sums sums = YD__ZERO;
        for (int image = 0; image < count; image++)
            yd__loss_add_sums(&sums, &image_sums[(size_t)image * heads->level_count + level]);
        double factors[YD__LOSS_TERMS];
        yd__loss_factors(settings, heads, level, images,
                         candidates ? candidates[level] : sums.candidates, factors);
        terms[YD__LOSS_BOX] += factors[YD__LOSS_BOX] * sums.box;
        terms[YD__LOSS_OBJECT] += factors[YD__LOSS_OBJECT] * sums.object;
        terms[YD__LOSS_CLASS] += factors[YD__LOSS_CLASS] * sums.classes;
    }
}

#endif

/* ======== src/model/loss.c, continued ======== */

yd__loss_settings yd__loss_scale_gains(yd__loss_settings settings, int level_count, int class_count,
                                       int image_size)
{
    double levels = 3.0 / level_count, classes = class_count / 80.0, side = image_size / 640.0;
    settings.box_gain = (float)(settings.box_gain * levels);
    settings.object_gain = (float)(settings.object_gain * side * side * levels);
    settings.class_gain = (float)(settings.class_gain * classes * levels);
    return settings;
}

/* ======== src/model/model.c ======== */


/* ======== src/model/model.h ======== */

/* A model's structure, built from its YAML: the graph that runs, and where each named tensor lies in
 * one flat array of floats, its "values". It holds no weights and knows no image size. */
#ifndef YD__MODEL_MODEL_H
#define YD__MODEL_MODEL_H

/* The sections of the values, in order. The first three are the optimiser's groups 0, 1 and 2. */
typedef enum yd__section {
    YD__SECTION_BIASES,  /* BN's and Detect's */
    YD__SECTION_WEIGHTS, /* (out, in / groups, kernel, kernel), as PyTorch has them */
    YD__SECTION_GAINS,   /* BN's weight */
    YD__SECTION_STATISTICS,
    YD__SECTION_ANCHORS, /* (level, anchor, 2), in cells of the level */
    YD__SECTION_COUNT
} yd__section;

/* Entries start at a multiple of this many floats. The gaps hold zeros. */
enum { YD__ENTRY_ALIGN = 8 };

/* One floating tensor of the state dict. Within a section they lie in module order. */
typedef struct yd__entry {
    const char *key; /* model.2.m.0.cv1.conv.weight */
    yd__section section;
    int layer;
    int rank, shape[4];
    size_t offset, count; /* in floats */
} yd__entry;

typedef enum yd__node_kind {
    YD__NODE_CONV,     /* convolution, then a bias or BN, the activation, and the residual */
    YD__NODE_MAX_POOL, /* stride 1, same size */
    YD__NODE_UPSAMPLE, /* nearest */
    YD__NODE_FOCUS,    /* 2x2 pixels to channels */
    YD__NODE_CONCAT
} yd__node_kind;

/* Tensor 0 is the image, and node i makes tensor i + 1 from earlier ones. */
typedef struct yd__node {
    yd__node_kind kind;
    int layer;
    int channels;      /* of its output */
    const int *inputs; /* only CONCAT has several */
    int input_count;
    int window; /* MAX_POOL: the side. UPSAMPLE: the factor */

    /* CONV. BottleneckCSP's BN over two bare convolutions is two nodes with half of it each,
     * so these offsets, unlike those of entries, need not be aligned. */
    yd__conv conv;
    yd__activation activation;
    int residual; /* a tensor, or -1 */
    bool has_bn;  /* without it, only `weight` and `bias` count, and there is no activation */
    size_t weight, bias, gain, mean, variance; /* offsets into the values */
} yd__node;

typedef struct yd__model {
    yd__arena arena;
    yd__value *yaml; /* its own copy, with the actual nc and ch, as a checkpoint stores it */
    int layer_count;
    struct yd__blueprint *blueprint;
    struct yd__module *root; /* the module tree that a .pt file mirrors */

    yd__node *nodes;
    int node_count;

    yd__entry *entries; /* in state dict order */
    int entry_count;
    size_t sections[YD__SECTION_COUNT + 1]; /* where each starts; the last is the total */
    size_t parameter_count;                 /* without the gaps */

    int class_count, level_count, anchor_count; /* anchors per level */
    int outputs[YD__MAX_LEVELS];                /* Detect's tensors */
    int strides[YD__MAX_LEVELS];
    int grid_size; /* image sides are multiples of it */
} yd__model;

/* `source` names the YAML in errors. A `class_count` or `anchor_count` above 0 replaces the
 * file's. */
YD__SHARED yd__status yd__model_build(const yd__value *yaml, const char *source, int class_count,
                                      int anchor_count, yd__model **model, yd__error *err);
YD__SHARED void yd__model_free(yd__model *model); /* accepts NULL */

/* Fills all the values as a new model has them. */
YD__SHARED void yd__model_initialise(const yd__model *model, uint64_t seed, float *values);

/* Stores anchors given in pixels as (level, anchor, 2), after matching their order to the
 * strides'. */
YD__SHARED void yd__model_set_anchors(const yd__model *model, const float *pixels, float *values);

static inline size_t yd__model_value_count(const yd__model *model)
{
    return model->sections[YD__SECTION_COUNT];
}

/* The leading values, which have gradients and optimiser state. */
static inline size_t yd__model_learnt_count(const yd__model *model)
{
    return model->sections[YD__SECTION_STATISTICS];
}

#endif

/* ======== src/model/module.h ======== */

/* The tree of modules that PyTorch would hold. It fixes the names and the order of the tensors. */
#ifndef YD__MODEL_MODULE_H
#define YD__MODEL_MODULE_H

typedef struct yd__module {
    yd__module_kind kind;
    const char *name; /* among its parent's children */
    const char *path; /* model.2.m.0; empty for the root */
    struct yd__module *first_child, *last_child, *next;
    int first_entry, entry_count; /* its own tensors, without its children's */

    yd__conv conv;             /* CONV2D */
    bool has_bias;             /* CONV2D */
    bool adds_input;           /* BOTTLENECK */
    int size;                  /* BATCH_NORM: channels. MAX_POOL: the side. UPSAMPLE: the factor */
    yd__activation activation; /* ACTIVATION */
} yd__module;

/* The order of a BATCH_NORM's entries. */
enum { YD__BN_GAIN, YD__BN_BIAS, YD__BN_MEAN, YD__BN_VARIANCE, YD__BN_ENTRIES };

/* Makes the model's root and entries from its blueprint, leaving the offsets at 0. */
YD__SHARED yd__status yd__module_build_tree(yd__model *model, yd__error *err);

/* Makes the model's nodes and outputs from its tree. Call it again after changing an activation. */
YD__SHARED yd__status yd__module_trace(yd__model *model, yd__error *err);

YD__SHARED int yd__module_count(const yd__module *module); /* itself and all below it */

#endif

/* ======== src/model/model.c, continued ======== */

#include <math.h>
#include <string.h>

enum {
    YD__MODEL_YAML_DEPTH = 16,
    YD__MODEL_YAML_BYTES = 16 << 20,
    YD__MODEL_MAX_VALUES = INT32_MAX
};

static yd__status yd__model_copy_yaml(yd__model *model, const yd__value *yaml, const char *source,
                                      int class_count, int anchor_count, yd__error *err)
{
    yd__arena *arena = &model->arena;
    if (!yd__value_is(yaml, YD__VALUE_MAP) ||
        !yd__value_fits(yaml, YD__MODEL_YAML_DEPTH, YD__MODEL_YAML_BYTES))
        return YD__FAIL(err, YD__ERR_INPUT,
                        "%s: this is not a model, which is a map of nc, depth_multiple, "
                        "width_multiple, anchors, backbone and head",
                        source);
    yd__value *copy = model->yaml = yd__value_copy(arena, yaml);
    if (class_count > 0) yd__value_set(arena, copy, "nc", yd__value_int(arena, class_count));
    if (anchor_count > 0) yd__value_set(arena, copy, "anchors", yd__value_int(arena, anchor_count));
    if (yd__value_is_absent(yd__value_get(copy, "ch")))
        yd__value_set(arena, copy, "ch", yd__value_int(arena, YD__IMAGE_CHANNELS));
    return arena->failed ? YD__FAIL_MEMORY(err) : YD__OK;
}

static void yd__model_take_sizes(yd__model *model)
{
    const yd__blueprint *blueprint = model->blueprint;
    const yd__blueprint_layer *detect = &blueprint->layers[blueprint->layer_count - 1];
    model->layer_count = blueprint->layer_count;
    model->class_count = blueprint->class_count;
    model->level_count = blueprint->level_count;
    model->anchor_count = blueprint->anchor_count;
    for (int i = 0; i < model->level_count; i++)
        model->strides[i] = blueprint->layers[detect->sources[i]].stride;
    model->grid_size = 32;
    for (int i = 0; i < model->layer_count; i++)
        model->grid_size = YD__MAX(model->grid_size, blueprint->layers[i].stride);
}

static yd__status yd__model_lay_out(yd__model *model, const char *source, yd__error *err)
{
    size_t offset = 0;
    for (int section = 0; section < YD__SECTION_COUNT; section++) {
        for (int i = 0; i < model->entry_count; i++) {
            yd__entry *entry = &model->entries[i];
            if ((int)entry->section != section) continue;
            entry->offset = offset;
            offset += YD__ROUND_UP(entry->count, YD__ENTRY_ALIGN);
            if (section < YD__SECTION_STATISTICS) model->parameter_count += entry->count;
        }
        model->sections[section + 1] = offset;
    }
    if (offset <= YD__MODEL_MAX_VALUES) return YD__OK;
    return YD__FAIL(err, YD__ERR_INPUT,
                    "%s: the model has %zu values, and at most %d are supported", source, offset,
                    YD__MODEL_MAX_VALUES);
}

static yd__status yd__model_fill(yd__model *model, const yd__value *yaml, const char *source,
                                 int class_count, int anchor_count, yd__error *err)
{
    YD__TRY(yd__model_copy_yaml(model, yaml, source, class_count, anchor_count, err));
    model->blueprint = YD__ARENA_NEW(&model->arena, yd__blueprint, 1);
    if (!model->blueprint) return YD__FAIL_MEMORY(err);
    YD__TRY(yd__blueprint_read(model->yaml, source, &model->arena, model->blueprint, err));
    yd__model_take_sizes(model);
    YD__TRY(yd__module_build_tree(model, err));
    YD__TRY(yd__model_lay_out(model, source, err));
    return yd__module_trace(model, err);
}

yd__status yd__model_build(const yd__value *yaml, const char *source, int class_count,
                           int anchor_count, yd__model **model, yd__error *err)
{
    *model = YD__NEW(yd__model, 1);
    if (!*model) return YD__FAIL_MEMORY(err);
    yd__status status = yd__model_fill(*model, yaml, source, class_count, anchor_count, err);
    if (status != YD__OK) {
        yd__model_free(*model);
        *model = NULL;
    }
    return status;
}

void yd__model_free(yd__model *model)
{
    if (model) yd__arena_free(&model->arena);
    yd__free(model);
}

static void yd__model_draw(const yd__model *model, int index, int fan_in, uint64_t seed,
                           float *values)
{
    const yd__entry *entry = &model->entries[index];
    yd__random random = yd__random_stream(seed, YD__RANDOM_WEIGHTS, 0, (uint64_t)index);
    double bound = 1 / sqrt(fan_in);
    for (size_t i = 0; i < entry->count; i++)
        values[entry->offset + i] = (float)yd__random_uniform(&random, -bound, bound);
}

static void yd__model_initialise_module(const yd__model *model, const yd__module *module,
                                        uint64_t seed, float *values)
{
    const yd__entry *entries = &model->entries[module->first_entry];
    if (module->kind == YD__MODULE_CONV2D) {
        int fan_in = entries->shape[1] * entries->shape[2] * entries->shape[3];
        for (int i = 0; i < module->entry_count; i++)
            yd__model_draw(model, module->first_entry + i, fan_in, seed, values);
    } else if (module->kind == YD__MODULE_BATCH_NORM) {
        for (int i = 0; i < module->size; i++) {
            values[entries[YD__BN_GAIN].offset + i] = 1;
            /* YOLOv5 measures its strides with one training pass over a black image. */
            values[entries[YD__BN_VARIANCE].offset + i] = 0.9f;
        }
    }
    for (const yd__module *child = module->first_child; child; child = child->next)
        yd__model_initialise_module(model, child, seed, values);
}

/* Starts Detect at the odds of 8 objects in a 640-pixel image, of classes equally likely. */
static void yd__model_add_priors(const yd__model *model, float *values)
{
    float class_prior = (float)log(0.6 / (model->class_count - 0.99999));
    for (int level = 0; level < model->level_count; level++) {
        double cells = 640.0 / model->strides[level];
        float *bias = values + model->nodes[model->outputs[level] - 1].bias;
        for (int anchor = 0; anchor < model->anchor_count; anchor++) {
            bias[4] += (float)log(8 / (cells * cells));
            for (int i = 0; i < model->class_count; i++) bias[5 + i] += class_prior;
            bias += model->class_count + 5;
        }
    }
}

void yd__model_initialise(const yd__model *model, uint64_t seed, float *values)
{
    memset(values, 0, yd__model_value_count(model) * sizeof *values);
    yd__model_initialise_module(model, model->root, seed, values);
    yd__model_add_priors(model, values);
    yd__model_set_anchors(model, model->blueprint->anchors, values);
}

static double yd__model_anchor_area(const yd__model *model, const float *pixels, int level)
{
    const float *sides = pixels + (size_t)level * model->anchor_count * 2;
    double area = 0;
    for (int i = 0; i < model->anchor_count; i++, sides += 2) area += (double)sides[0] * sides[1];
    return area;
}

void yd__model_set_anchors(const yd__model *model, const float *pixels, float *values)
{
    int last = model->level_count - 1, per_level = 2 * model->anchor_count;
    double growth =
        yd__model_anchor_area(model, pixels, last) - yd__model_anchor_area(model, pixels, 0);
    bool reversed = growth != 0 && growth * (model->strides[last] - model->strides[0]) <= 0;
    float *cells = values + model->sections[YD__SECTION_ANCHORS];
    for (int level = 0; level <= last; level++) {
        int first = (reversed ? last - level : level) * per_level;
        for (int i = 0; i < per_level; i++)
            *cells++ = pixels[first + i] / (float)model->strides[level];
    }
}

/* ======== src/model/module.c ======== */


/* These builders accept a NULL parent, and return NULL once memory has run out. */
static yd__module *yd__module_add(yd__arena *arena, yd__module *parent, const char *name,
                                  yd__module_kind kind)
{
    yd__module *module = parent && name ? YD__ARENA_NEW(arena, yd__module, 1) : NULL;
    if (!module) return NULL;
    module->kind = kind;
    module->name = name;
    module->path = yd__arena_format(arena, "%s%s%s", parent->path, *parent->path ? "." : "", name);
    if (!module->path) return NULL;
    *(parent->last_child ? &parent->last_child->next : &parent->first_child) = module;
    parent->last_child = module;
    return module;
}

static const char *yd__module_number(yd__arena *arena, int index)
{
    return yd__arena_format(arena, "%d", index);
}

static void yd__module_add_sized(yd__arena *arena, yd__module *parent, const char *name,
                                 yd__module_kind kind, int size)
{
    yd__module *module = yd__module_add(arena, parent, name, kind);
    if (module) module->size = size;
}

static void yd__module_add_activation(yd__arena *arena, yd__module *parent,
                                      yd__activation activation)
{
    yd__module *module = yd__module_add(arena, parent, "act", YD__MODULE_ACTIVATION);
    if (module) module->activation = activation;
}

static void yd__module_add_conv2d(yd__arena *arena, yd__module *parent, const char *name,
                                  yd__conv conv, bool has_bias)
{
    yd__module *module = yd__module_add(arena, parent, name, YD__MODULE_CONV2D);
    if (!module) return;
    module->conv = conv;
    module->has_bias = has_bias;
}

static void yd__module_add_unit(yd__arena *arena, yd__module *parent, const char *name,
                                yd__conv conv, yd__activation activation)
{
    yd__module *unit = yd__module_add(arena, parent, name, YD__MODULE_CONV);
    yd__module_add_conv2d(arena, unit, "conv", conv, false);
    yd__module_add_sized(arena, unit, "bn", YD__MODULE_BATCH_NORM, conv.out_channels);
    yd__module_add_activation(arena, unit, activation);
}

static yd__conv yd__module_1x1(int in_channels, int out_channels)
{
    yd__conv conv = {in_channels, out_channels, 1, 1, 0, 1, 1};
    return conv;
}

static void yd__module_add_bottleneck(yd__arena *arena, yd__module *parent, const char *name,
                                      const yd__blueprint_layer *layer, int in, int out)
{
    int hidden = layer->hidden_channels;
    yd__conv wide = {hidden, out, 3, 1, 1, 1, layer->groups};
    yd__module *block = yd__module_add(arena, parent, name, YD__MODULE_BOTTLENECK);
    yd__module_add_unit(arena, block, "cv1", yd__module_1x1(in, hidden), layer->activation);
    yd__module_add_unit(arena, block, "cv2", wide, layer->activation);
    if (block) block->adds_input = layer->shortcut && in == out;
}

/* C3 and BottleneckCSP. */
static void yd__module_add_stage(yd__arena *arena, yd__module *parent, const char *name,
                                 const yd__blueprint_layer *layer)
{
    int hidden = layer->hidden_channels;
    yd__conv split = yd__module_1x1(layer->in_channels, hidden);
    yd__conv merge = yd__module_1x1(2 * hidden, layer->out_channels);
    yd__module *stage = yd__module_add(arena, parent, name, layer->kind);
    yd__module_add_unit(arena, stage, "cv1", split, layer->activation);
    if (layer->kind == YD__MODULE_C3) {
        yd__module_add_unit(arena, stage, "cv2", split, layer->activation);
        yd__module_add_unit(arena, stage, "cv3", merge, layer->activation);
    } else {
        yd__activation silu = {YD__ACT_SILU, 0}; /* whatever the YAML's `activation` is */
        yd__module_add_conv2d(arena, stage, "cv2", split, false);
        yd__module_add_conv2d(arena, stage, "cv3", yd__module_1x1(hidden, hidden), false);
        yd__module_add_unit(arena, stage, "cv4", merge, layer->activation);
        yd__module_add_sized(arena, stage, "bn", YD__MODULE_BATCH_NORM, 2 * hidden);
        yd__module_add_activation(arena, stage, silu);
    }
    yd__module *blocks = yd__module_add(arena, stage, "m", YD__MODULE_SEQUENTIAL);
    for (int i = 0; i < layer->bottlenecks; i++)
        yd__module_add_bottleneck(arena, blocks, yd__module_number(arena, i), layer, hidden,
                                  hidden);
}

/* SPPF and SPP. */
static void yd__module_add_pyramid(yd__arena *arena, yd__module *parent, const char *name,
                                   const yd__blueprint_layer *layer)
{
    bool fast = layer->kind == YD__MODULE_SPPF;
    int hidden = layer->hidden_channels, joined = hidden * (fast ? 4 : layer->window_count + 1);
    yd__module *pyramid = yd__module_add(arena, parent, name, layer->kind);
    yd__module_add_unit(arena, pyramid, "cv1", yd__module_1x1(layer->in_channels, hidden),
                        layer->activation);
    yd__module_add_unit(arena, pyramid, "cv2", yd__module_1x1(joined, layer->out_channels),
                        layer->activation);
    yd__module *pools = fast ? pyramid : yd__module_add(arena, pyramid, "m", YD__MODULE_LIST);
    for (int i = 0; i < layer->window_count; i++)
        yd__module_add_sized(arena, pools, fast ? "m" : yd__module_number(arena, i),
                             YD__MODULE_MAX_POOL, layer->windows[i]);
}

static void yd__module_add_detect(yd__arena *arena, yd__module *parent, const char *name,
                                  const yd__blueprint *blueprint, const yd__blueprint_layer *layer)
{
    yd__module *detect = yd__module_add(arena, parent, name, YD__MODULE_DETECT);
    yd__module *heads = yd__module_add(arena, detect, "m", YD__MODULE_LIST);
    for (int i = 0; i < layer->source_count; i++) {
        int channels = blueprint->layers[layer->sources[i]].out_channels;
        yd__module_add_conv2d(arena, heads, yd__module_number(arena, i),
                              yd__module_1x1(channels, layer->out_channels), true);
    }
}

static void yd__module_add_copy(yd__arena *arena, yd__module *parent, int index,
                                const yd__blueprint *blueprint, const yd__blueprint_layer *layer)
{
    const char *name = yd__module_number(arena, index);
    switch (layer->kind) {
    case YD__MODULE_CONV:
        yd__module_add_unit(arena, parent, name, layer->conv, layer->activation);
        break;
    case YD__MODULE_FOCUS:
        yd__module_add_unit(arena, yd__module_add(arena, parent, name, layer->kind), "conv",
                            layer->conv, layer->activation);
        break;
    case YD__MODULE_BOTTLENECK:
        yd__module_add_bottleneck(arena, parent, name, layer, layer->in_channels,
                                  layer->out_channels);
        break;
    case YD__MODULE_C3:
    case YD__MODULE_CSP: yd__module_add_stage(arena, parent, name, layer); break;
    case YD__MODULE_SPPF:
    case YD__MODULE_SPP: yd__module_add_pyramid(arena, parent, name, layer); break;
    case YD__MODULE_DETECT: yd__module_add_detect(arena, parent, name, blueprint, layer); break;
    default: yd__module_add_sized(arena, parent, name, layer->kind, layer->factor); break;
    }
}

int yd__module_count(const yd__module *module)
{
    int count = 1;
    for (const yd__module *child = module->first_child; child; child = child->next)
        count += yd__module_count(child);
    return count;
}

static void yd__module_add_entry(yd__model *model, yd__module *module, int layer, const char *name,
                                 yd__section section, int rank, const int *shape)
{
    yd__entry *entry = &model->entries[model->entry_count++];
    entry->key = yd__arena_format(&model->arena, "%s.%s", module->path, name);
    entry->section = section;
    entry->layer = layer;
    entry->rank = rank;
    entry->count = 1;
    for (int i = 0; i < rank; i++) {
        entry->shape[i] = shape[i];
        entry->count *= (size_t)shape[i];
    }
    module->entry_count++;
}

static void yd__module_list_entries(yd__model *model, yd__module *module, int layer)
{
    module->first_entry = model->entry_count;
    if (module->kind == YD__MODULE_CONV2D) {
        const yd__conv *conv = &module->conv;
        int shape[] = {conv->out_channels, conv->in_channels / conv->groups, conv->kernel,
                       conv->kernel};
        yd__module_add_entry(model, module, layer, "weight", YD__SECTION_WEIGHTS, 4, shape);
        if (module->has_bias)
            yd__module_add_entry(model, module, layer, "bias", YD__SECTION_BIASES, 1, shape);
    } else if (module->kind == YD__MODULE_BATCH_NORM) {
        const int *shape = &module->size;
        yd__module_add_entry(model, module, layer, "weight", YD__SECTION_GAINS, 1, shape);
        yd__module_add_entry(model, module, layer, "bias", YD__SECTION_BIASES, 1, shape);
        yd__module_add_entry(model, module, layer, "running_mean", YD__SECTION_STATISTICS, 1,
                             shape);
        yd__module_add_entry(model, module, layer, "running_var", YD__SECTION_STATISTICS, 1, shape);
    } else if (module->kind == YD__MODULE_DETECT) {
        int shape[] = {model->level_count, model->anchor_count, 2};
        yd__module_add_entry(model, module, layer, "anchors", YD__SECTION_ANCHORS, 3, shape);
    }
    for (yd__module *child = module->first_child; child; child = child->next)
        yd__module_list_entries(model, child, layer);
}

yd__status yd__module_build_tree(yd__model *model, yd__error *err)
{
    yd__arena *arena = &model->arena;
    const yd__blueprint *blueprint = model->blueprint;
    model->root = YD__ARENA_NEW(arena, yd__module, 1);
    if (!model->root) return YD__FAIL_MEMORY(err);
    model->root->kind = YD__MODULE_ROOT;
    model->root->name = model->root->path = "";

    yd__module *layers = yd__module_add(arena, model->root, "model", YD__MODULE_SEQUENTIAL);
    for (int i = 0; i < blueprint->layer_count; i++) {
        const yd__blueprint_layer *layer = &blueprint->layers[i];
        if (layer->copies == 1) {
            yd__module_add_copy(arena, layers, i, blueprint, layer);
            continue;
        }
        yd__module *chain =
            yd__module_add(arena, layers, yd__module_number(arena, i), YD__MODULE_SEQUENTIAL);
        for (int copy = 0; copy < layer->copies; copy++)
            yd__module_add_copy(arena, chain, copy, blueprint, layer);
    }

    /* No layer has over two entries per module. */
    model->entries = YD__ARENA_NEW(arena, yd__entry, 2 * yd__module_count(model->root));
    if (!layers || !model->entries || arena->failed) return YD__FAIL_MEMORY(err);
    int index = 0;
    for (yd__module *layer = layers->first_child; layer; layer = layer->next)
        yd__module_list_entries(model, layer, index++);
    return arena->failed ? YD__FAIL_MEMORY(err) : YD__OK;
}

/* ======== src/model/net.c ======== */


/* ======== src/model/net.h ======== */

/* A model on a device: runs its plan, one batch at a time. All calls but yd__net_prepare only queue
 * work. */
#ifndef YD__MODEL_NET_H
#define YD__MODEL_NET_H

typedef struct yd__net yd__net;

/* `frozen` has one flag per layer, or is NULL. The model and the device must outlive the net. */
YD__SHARED yd__status yd__net_create(const yd__model *model, yd__device *device, const bool *frozen,
                                     yd__net **net, yd__error *err);
YD__SHARED void yd__net_destroy(yd__net *net); /* accepts NULL */

typedef struct yd__net_shape {
    bool training;
    int images; /* the most that a batch will have */
    int height, width;
} yd__net_shape;

/* Lays the plan out, and grows the arena if it must. Costs nothing when the shape is unchanged. */
YD__SHARED yd__status yd__net_prepare(yd__net *net, const yd__net_shape *shape, yd__error *err);

/* The device memory that yd__net_prepare would need. The net must be prepared again after it. */
YD__SHARED yd__status yd__net_measure(yd__net *net, const yd__net_shape *shape, size_t *bytes,
                                      yd__error *err);

/* Takes the values (on the device) that passes use from now on. Call it again when the weights
 * change, and between training and inference. */
YD__SHARED void yd__net_load(yd__net *net, float *values, bool training);

/* Uploads and renders a batch, which must stay untouched until a later mark has been waited for.
 * Allocates only for a batch with more pixels or labels than any before. */
YD__SHARED yd__status yd__net_feed(yd__net *net, const yd__batch *batch, yd__error *err);

/* In training, BN takes its statistics over `synced_images` on all ranks, or with 0 over this
 * rank's batch. */
YD__SHARED void yd__net_forward(yd__net *net, int synced_images);

/* The loss op for the batch that was fed, with its heads, labels, workspace and, in training,
 * gradients filled in. */
YD__SHARED yd__loss_op yd__net_loss_op(const yd__net *net);

/* Adds to `gradients`, from those that the loss left. */
YD__SHARED void yd__net_backward(yd__net *net, int synced_images, float *gradients);

#endif

/* ======== src/model/plan.h ======== */

/* A model compiled to a list of steps over blocks of one arena. The steps depend on the model and
 * the mode; the blocks' sizes and offsets, on the batch's shape. */
#ifndef YD__MODEL_PLAN_H
#define YD__MODEL_PLAN_H

/* Each tensor may have one block of each kind. One that lies in a concat has no first two. */
typedef enum yd__block_kind {
    YD__BLOCK_VALUE,
    YD__BLOCK_GRADIENT,
    YD__BLOCK_RAW,  /* a convolution's output before BN, and later its gradient */
    YD__BLOCK_KEPT, /* BN's moments, or a max pool's winners */
    YD__BLOCK_KINDS
} yd__block_kind;

typedef struct yd__block {
    int first_step, last_step; /* when it holds something; -1 for never */
    size_t offset, bytes;
} yd__block;

/* Channels of a tensor that has blocks of its own. */
typedef struct yd__place {
    int owner, first, count;
} yd__place;

typedef struct yd__plan_tensor {
    yd__place place;
    bool needs_gradient;
    int height, width;
    yd__block blocks[YD__BLOCK_KINDS];
} yd__plan_tensor;

typedef enum yd__step_kind {
    YD__STEP_NODE, /* for a concat, the copy of one input that could not be placed in it */
    YD__STEP_LOSS, /* the caller's turn, between the passes */
    YD__STEP_ZERO  /* clears the gradient `x`, so that a wider one can be added to */
} yd__step_kind;

typedef struct yd__step {
    yd__step_kind kind;
    int node;
    yd__place x, y, residual; /* a count of 0 is absent */
    /* Backward. */
    bool learns, reaches_x; /* whether the parameters, and the input, get gradients */
    bool adds_to_x, adds_to_residual;
} yd__step;

typedef struct yd__plan {
    const yd__model *model;
    bool training;
    yd__plan_tensor *tensors; /* node_count + 1 */
    yd__step *steps;
    int step_count, loss_step;

    /* From yd__plan_lay_out. The sums of a BN layer and the ops' workspace serve every step. */
    int images;
    size_t sums_offset, workspace_offset, bytes;
} yd__plan;

YD__SHARED yd__status yd__plan_compile(const yd__model *model, const bool *frozen, bool training,
                                       yd__plan *plan, yd__error *err);
YD__SHARED void yd__plan_free(yd__plan *plan); /* accepts YD__ZERO */

YD__SHARED yd__status yd__plan_lay_out(yd__plan *plan, yd__device *device, int images, int height,
                                       int width, yd__error *err);

/* With `arena` NULL, these give shapes only. */
YD__SHARED yd__view yd__plan_view(const yd__plan *plan, const yd__device *device, void *arena,
                                  int images, yd__block_kind kind, yd__place place);
YD__SHARED yd__heads yd__plan_heads(const yd__plan *plan, const yd__device *device, void *arena,
                                    int images);

static inline int yd__model_channels(const yd__model *model, int tensor)
{
    return tensor == 0 ? YD__IMAGE_CHANNELS : model->nodes[tensor - 1].channels;
}

/* All of a tensor, in its own blocks. */
static inline yd__place yd__plan_whole(const yd__plan *plan, int tensor)
{
    yd__place place = {tensor, 0, yd__model_channels(plan->model, tensor)};
    return place;
}

#endif

/* ======== src/model/net.c, continued ======== */

/* Device memory that only grows. */
typedef struct yd__net_store {
    char *data;
    size_t bytes;
} yd__net_store;

/* Where a convolution's derived weights lie in the `derived` store. */
typedef struct yd__net_weights {
    size_t packed, folded;
} yd__net_weights;

struct yd__net {
    const yd__model *model;
    yd__device *device;
    yd__plan plans[2]; /* by whether they train */
    const yd__plan *plan;
    yd__net_weights *weights; /* per node */
    yd__net_store derived, arena, recipes, pixels, labels, label_starts;
    float *values;
    int images; /* that were fed */
};

enum { YD__NET_WEIGHTS_ALIGN = 256 };

static yd__status yd__net_reserve(yd__net *net, yd__net_store *store, size_t bytes, size_t spare,
                                  yd__error *err)
{
    if (store->data && bytes <= store->bytes) return YD__OK;
    net->device->ops->free(net->device, store->data);
    store->bytes = bytes + spare;
    store->data = (char *)net->device->ops->alloc(net->device, store->bytes);
    if (store->data) return YD__OK;
    return YD__FAIL(err, YD__ERR_MEMORY,
                    "out of memory on %s, asking for %.2f GB; lower --batch-size or --imgsz",
                    net->device->description, (double)store->bytes / 1e9);
}

static yd__status yd__net_set_up(yd__net *net, const bool *frozen, yd__error *err)
{
    const yd__model *model = net->model;
    YD__TRY(yd__plan_compile(model, frozen, false, &net->plans[0], err));
    YD__TRY(yd__plan_compile(model, frozen, true, &net->plans[1], err));
    net->weights = YD__NEW(yd__net_weights, model->node_count);
    if (!net->weights) return YD__FAIL_MEMORY(err);
    size_t end = 0;
    for (int index = 0; index < model->node_count; index++) {
        const yd__node *node = &model->nodes[index];
        if (node->kind != YD__NODE_CONV) continue;
        size_t packed = net->device->ops->packed_bytes(net->device, &node->conv);
        net->weights[index].packed = end;
        net->weights[index].folded = end += YD__ROUND_UP(packed, YD__NET_WEIGHTS_ALIGN);
        end += YD__ROUND_UP(2 * sizeof(float) * node->channels, YD__NET_WEIGHTS_ALIGN);
    }
    return yd__net_reserve(net, &net->derived, end, 0, err);
}

yd__status yd__net_create(const yd__model *model, yd__device *device, const bool *frozen,
                          yd__net **net, yd__error *err)
{
    yd__net *made = YD__NEW(yd__net, 1);
    if (!made) return YD__FAIL_MEMORY(err);
    made->model = model;
    made->device = device;
    yd__status status = yd__net_set_up(made, frozen, err);
    if (status == YD__OK)
        *net = made;
    else
        yd__net_destroy(made);
    return status;
}

void yd__net_destroy(yd__net *net)
{
    if (!net) return;
    char *stores[] = {net->derived.data, net->arena.data,  net->recipes.data,
                      net->pixels.data,  net->labels.data, net->label_starts.data};
    for (int i = 0; i < YD__COUNT(stores); i++) net->device->ops->free(net->device, stores[i]);
    yd__plan_free(&net->plans[0]);
    yd__plan_free(&net->plans[1]);
    yd__free(net->weights);
    yd__free(net);
}

yd__status yd__net_measure(yd__net *net, const yd__net_shape *shape, size_t *bytes, yd__error *err)
{
    yd__plan *plan = &net->plans[shape->training];
    net->plan = NULL;
    YD__TRY(yd__plan_lay_out(plan, net->device, shape->images, shape->height, shape->width, err));
    *bytes = plan->bytes;
    return YD__OK;
}

yd__status yd__net_prepare(yd__net *net, const yd__net_shape *shape, yd__error *err)
{
    const yd__plan *plan = &net->plans[shape->training];
    if (net->plan == plan && plan->images == shape->images &&
        plan->tensors[0].height == shape->height && plan->tensors[0].width == shape->width)
        return YD__OK;
    size_t bytes = 0;
    YD__TRY(yd__net_measure(net, shape, &bytes, err));
    YD__TRY(yd__net_reserve(net, &net->arena, bytes, 0, err));
    net->plan = plan;
    return YD__OK;
}

static float *yd__net_folded(const yd__net *net, int index)
{
    return (float *)(void *)(net->derived.data + net->weights[index].folded);
}

static yd__bn_op yd__net_bn_values(const yd__net *net, const yd__node *node)
{
    yd__bn_op op = YD__ZERO;
    op.z.c = node->channels;
    op.gain = net->values + node->gain;
    op.bias = net->values + node->bias;
    op.running_mean = net->values + node->mean;
    op.running_variance = net->values + node->variance;
    return op;
}

void yd__net_load(yd__net *net, float *values, bool training)
{
    yd__device *device = net->device;
    net->values = values;
    for (int index = 0; index < net->model->node_count; index++) {
        const yd__node *node = &net->model->nodes[index];
        if (node->kind != YD__NODE_CONV) continue;
        device->ops->pack(device, &node->conv, values + node->weight,
                          net->plans[training].tensors[node->inputs[0]].needs_gradient,
                          net->derived.data + net->weights[index].packed);
        if (training || !node->has_bn) continue;
        yd__bn_op bn = yd__net_bn_values(net, node);
        device->ops->bn_fold(device, &bn, yd__net_folded(net, index));
    }
}

static yd__view yd__net_view(const yd__net *net, yd__block_kind kind, yd__place place)
{
    return yd__plan_view(net->plan, net->device, net->arena.data, net->images, kind, place);
}

static yd__status yd__net_upload(yd__net *net, yd__net_store *store, const void *host, size_t bytes,
                                 yd__error *err)
{
    YD__TRY(yd__net_reserve(net, store, bytes, bytes, err));
    net->device->ops->upload(net->device, store->data, host, bytes);
    return YD__OK;
}

yd__status yd__net_feed(yd__net *net, const yd__batch *batch, yd__error *err)
{
    const size_t count = (size_t)batch->count, labels = (size_t)batch->label_starts[count];
    YD__TRY(yd__net_upload(net, &net->recipes, batch->recipes, count * sizeof(yd__recipe), err));
    YD__TRY(yd__net_upload(net, &net->pixels, batch->pixels, batch->pixel_bytes, err));
    YD__TRY(yd__net_upload(net, &net->labels, batch->labels, labels * sizeof(yd__label), err));
    YD__TRY(yd__net_upload(net, &net->label_starts, batch->label_starts,
                           (count + 1) * sizeof(int32_t), err));
    net->images = batch->count;
    yd__view images = yd__net_view(net, YD__BLOCK_VALUE, net->plan->tensors[0].place);
    net->device->ops->render(net->device, (const yd__recipe *)(void *)net->recipes.data,
                             (const uint8_t *)net->pixels.data, &images);
    return YD__OK;
}

static void *yd__net_kept(const yd__net *net, const yd__step *step)
{
    return net->arena.data + net->plan->tensors[step->node + 1].blocks[YD__BLOCK_KEPT].offset;
}

/* `kind` tells the passes apart: values forward, gradients backward. */
static yd__conv_op yd__net_conv_op(const yd__net *net, const yd__step *step, yd__block_kind kind)
{
    yd__conv_op op = YD__ZERO;
    op.conv = net->model->nodes[step->node].conv;
    op.packed = net->derived.data + net->weights[step->node].packed;
    op.x = yd__net_view(net, YD__BLOCK_VALUE, step->x);
    op.y = yd__net_view(net, kind, step->y);
    op.workspace = net->arena.data + net->plan->workspace_offset;
    return op;
}

static yd__bn_op yd__net_bn_op(const yd__net *net, const yd__step *step, yd__block_kind kind,
                               int synced_images)
{
    const yd__node *node = &net->model->nodes[step->node];
    yd__bn_op op = yd__net_bn_values(net, node);
    op.z = yd__net_view(net, YD__BLOCK_RAW, yd__plan_whole(net->plan, step->node + 1));
    op.y = yd__net_view(net, kind, step->y);
    op.residual = yd__net_view(net, kind, step->residual);
    op.activation = node->activation;
    op.sums = (double *)(void *)(net->arena.data + net->plan->sums_offset);
    op.count = (double)(synced_images > 0 ? synced_images : net->images) * op.z.h * op.z.w;
    op.moments = (float *)yd__net_kept(net, step);
    op.workspace = net->arena.data + net->plan->workspace_offset;
    op.accumulate = step->adds_to_residual;
    return op;
}

static void yd__net_sync_sums(const yd__net *net, const yd__bn_op *bn, int synced_images)
{
    if (synced_images > 0)
        net->device->ops->all_reduce(net->device, bn->sums, 2 * (size_t)bn->z.c, YD__SUM_DOUBLE);
}

static void yd__net_conv_forward(const yd__net *net, const yd__step *step, int synced_images)
{
    yd__device *device = net->device;
    const yd__node *node = &net->model->nodes[step->node];
    yd__conv_op conv = yd__net_conv_op(net, step, YD__BLOCK_VALUE);
    if (node->has_bn && net->plan->training) {
        yd__bn_op bn = yd__net_bn_op(net, step, YD__BLOCK_VALUE, synced_images);
        conv.y = bn.z;
        conv.sums = bn.sums;
        device->ops->conv_forward(device, &conv);
        yd__net_sync_sums(net, &bn, synced_images);
        device->ops->bn_forward(device, &bn);
        return;
    }
    if (node->has_bn) {
        conv.scale = yd__net_folded(net, step->node);
        conv.shift = conv.scale + node->channels;
        conv.activation = node->activation;
        conv.residual = yd__net_view(net, YD__BLOCK_VALUE, step->residual);
    } else {
        conv.shift = net->values + node->bias;
    }
    device->ops->conv_forward(device, &conv);
}

static void yd__net_conv_backward(const yd__net *net, const yd__step *step, int synced_images,
                                  float *gradients)
{
    yd__device *device = net->device;
    const yd__node *node = &net->model->nodes[step->node];
    yd__conv_op conv = yd__net_conv_op(net, step, YD__BLOCK_GRADIENT);
    if (node->has_bn) {
        yd__bn_op bn = yd__net_bn_op(net, step, YD__BLOCK_GRADIENT, synced_images);
        if (step->learns) {
            bn.gain_gradient = gradients + node->gain;
            bn.bias_gradient = gradients + node->bias;
        }
        device->ops->bn_backward_sums(device, &bn);
        yd__net_sync_sums(net, &bn, synced_images);
        device->ops->bn_backward(device, &bn);
        conv.y = bn.z;
    }
    if (step->learns) {
        conv.weight_gradient = gradients + node->weight;
        conv.bias_gradient = node->has_bn ? NULL : gradients + node->bias;
        device->ops->conv_backward_weights(device, &conv);
    }
    if (step->reaches_x) {
        conv.x = yd__net_view(net, YD__BLOCK_GRADIENT, step->x);
        conv.accumulate = step->adds_to_x;
        device->ops->conv_backward_data(device, &conv);
    }
}

static void yd__net_move(const yd__net *net, const yd__step *step, yd__block_kind kind)
{
    const yd__backend *ops = net->device->ops;
    const yd__node *node = &net->model->nodes[step->node];
    const bool forward = kind == YD__BLOCK_VALUE;
    yd__move_op op = YD__ZERO;
    op.x = yd__net_view(net, kind, step->x);
    op.y = yd__net_view(net, kind, step->y);
    op.window = node->kind == YD__NODE_CONCAT ? 1 : node->window;
    op.accumulate = step->adds_to_x;
    if (node->kind == YD__NODE_MAX_POOL) {
        op.winners = net->plan->training ? (uint8_t *)yd__net_kept(net, step) : NULL;
        (forward ? ops->max_pool_forward : ops->max_pool_backward)(net->device, &op);
    } else if (node->kind == YD__NODE_FOCUS) {
        (forward ? ops->focus_forward : ops->focus_backward)(net->device, &op);
    } else {
        (forward ? ops->upsample_forward : ops->upsample_backward)(net->device, &op);
    }
}

void yd__net_forward(yd__net *net, int synced_images)
{
    for (int i = 0; i < net->plan->loss_step; i++) {
        const yd__step *step = &net->plan->steps[i];
        if (net->model->nodes[step->node].kind == YD__NODE_CONV)
            yd__net_conv_forward(net, step, synced_images);
        else
            yd__net_move(net, step, YD__BLOCK_VALUE);
    }
}

yd__loss_op yd__net_loss_op(const yd__net *net)
{
    const yd__plan *plan = net->plan;
    yd__loss_op op = YD__ZERO;
    op.heads = yd__plan_heads(plan, net->device, net->arena.data, net->images);
    op.heads.anchors = net->values + net->model->sections[YD__SECTION_ANCHORS];
    op.labels = (const yd__label *)(void *)net->labels.data;
    op.label_starts = (const int32_t *)(void *)net->label_starts.data;
    op.workspace = net->arena.data + plan->workspace_offset;
    for (int level = 0; plan->training && level < net->model->level_count; level++)
        op.gradients[level] =
            yd__net_view(net, YD__BLOCK_GRADIENT, plan->tensors[net->model->outputs[level]].place);
    return op;
}

void yd__net_backward(yd__net *net, int synced_images, float *gradients)
{
    for (int i = net->plan->loss_step + 1; i < net->plan->step_count; i++) {
        const yd__step *step = &net->plan->steps[i];
        if (step->kind == YD__STEP_ZERO) {
            yd__view gap = yd__net_view(net, YD__BLOCK_GRADIENT, step->x);
            net->device->ops->zero_view(net->device, &gap);
        } else if (net->model->nodes[step->node].kind == YD__NODE_CONV) {
            yd__net_conv_backward(net, step, synced_images, gradients);
        } else {
            yd__net_move(net, step, YD__BLOCK_GRADIENT);
        }
    }
}

/* ======== src/model/plan.c ======== */

/* Turns the graph into steps, and notes when each block is in use. */

#include <string.h>

typedef struct yd__planner {
    yd__plan *plan;
    const bool *frozen;
    yd__arena arena;
    yd__buffer steps;
    bool **written; /* per owner and channel: whether the gradient holds anything yet */
} yd__planner;

/* A concat costs nothing when its inputs are made in place. A tensor can lie in only one, and the
 * image, which is drawn densely, in none. */
static void yd__plan_place_tensors(yd__plan *plan)
{
    const yd__model *model = plan->model;
    for (int tensor = 0; tensor <= model->node_count; tensor++)
        plan->tensors[tensor].place = yd__plan_whole(plan, tensor);
    /* Last first, so that a concat has its own place before its inputs get theirs. */
    for (int index = model->node_count - 1; index >= 0; index--) {
        const yd__node *node = &model->nodes[index];
        yd__place room = plan->tensors[index + 1].place;
        for (int i = 0; node->kind == YD__NODE_CONCAT && i < node->input_count; i++) {
            yd__place *place = &plan->tensors[node->inputs[i]].place;
            room.count = place->count;
            if (node->inputs[i] != 0 && place->owner == node->inputs[i]) *place = room;
            room.first += room.count;
        }
    }
}

static bool yd__plan_learns(const yd__planner *planner, const yd__node *node)
{
    return planner->plan->training && node->kind == YD__NODE_CONV &&
           !(planner->frozen && planner->frozen[node->layer]);
}

static void yd__plan_find_gradients(const yd__planner *planner)
{
    yd__plan_tensor *tensors = planner->plan->tensors;
    for (int index = 0; index < planner->plan->model->node_count; index++) {
        const yd__node *node = &planner->plan->model->nodes[index];
        bool needed = yd__plan_learns(planner, node);
        for (int i = 0; i < node->input_count; i++)
            needed |= tensors[node->inputs[i]].needs_gradient;
        if (node->kind == YD__NODE_CONV && node->residual >= 0)
            needed |= tensors[node->residual].needs_gradient;
        tensors[index + 1].needs_gradient = needed;
    }
}

/* Marks a block as in use at the step that is pushed next. */
static void yd__plan_touch(yd__plan *plan, yd__block_kind kind, yd__place place)
{
    yd__block *block = &plan->tensors[place.owner].blocks[kind];
    if (place.count == 0) return;
    if (block->first_step < 0) block->first_step = plan->step_count;
    block->last_step = plan->step_count;
}

static void yd__plan_push(yd__planner *planner, const yd__step *step)
{
    yd__buffer_append(&planner->steps, step, sizeof *step);
    planner->plan->step_count++;
}

/* The step that brings input `input` to its node; false for one that already lies in its concat. */
static bool yd__plan_step_of(const yd__plan *plan, int index, int input, yd__step *step)
{
    const yd__node *node = &plan->model->nodes[index];
    memset(step, 0, sizeof *step);
    step->node = index;
    step->x = plan->tensors[node->inputs[input]].place;
    step->y = plan->tensors[index + 1].place;
    if (node->kind == YD__NODE_CONV && node->residual >= 0)
        step->residual = plan->tensors[node->residual].place;
    if (node->kind != YD__NODE_CONCAT) return true;
    for (int i = 0; i < input; i++) step->y.first += plan->tensors[node->inputs[i]].place.count;
    step->y.count = step->x.count;
    return step->x.owner != step->y.owner || step->x.first != step->y.first;
}

/* What a node keeps from the forward pass for the backward one. */
static void yd__plan_touch_kept(yd__plan *plan, int index)
{
    const yd__node *node = &plan->model->nodes[index];
    bool bn = node->kind == YD__NODE_CONV && node->has_bn;
    if (!plan->training) return;
    if (bn) yd__plan_touch(plan, YD__BLOCK_RAW, yd__plan_whole(plan, index + 1));
    if (bn || node->kind == YD__NODE_MAX_POOL)
        yd__plan_touch(plan, YD__BLOCK_KEPT, yd__plan_whole(plan, index + 1));
}

static void yd__plan_forward(yd__planner *planner)
{
    yd__plan *plan = planner->plan;
    yd__plan_touch(plan, YD__BLOCK_VALUE, plan->tensors[0].place);
    for (int index = 0; index < plan->model->node_count; index++) {
        for (int input = 0; input < plan->model->nodes[index].input_count; input++) {
            yd__step step;
            if (!yd__plan_step_of(plan, index, input, &step)) continue;
            yd__plan_touch(plan, YD__BLOCK_VALUE, step.x);
            yd__plan_touch(plan, YD__BLOCK_VALUE, step.y);
            yd__plan_touch(plan, YD__BLOCK_VALUE, step.residual);
            yd__plan_touch_kept(plan, index);
            yd__plan_push(planner, &step);
        }
    }
}

static bool yd__plan_has_gradient(const yd__planner *planner, yd__place place)
{
    return memchr(planner->written[place.owner] + place.first, true, (size_t)place.count) != NULL;
}

/* Clears those channels of a gradient that nothing has written. */
static void yd__plan_fill_gaps(yd__planner *planner, yd__place place)
{
    const bool *written = planner->written[place.owner];
    for (int first = place.first, end = first; first < place.first + place.count; first = end) {
        while (end < place.first + place.count && written[end] == written[first]) end++;
        if (written[first]) continue;
        yd__step step = YD__ZERO;
        step.kind = YD__STEP_ZERO;
        step.x.owner = place.owner;
        step.x.first = first;
        step.x.count = end - first;
        yd__plan_touch(planner->plan, YD__BLOCK_GRADIENT, step.x);
        yd__plan_push(planner, &step);
    }
}

/* Makes a gradient whole from the next step on. Returns whether it held anything before, in which
 * case that step must add to it; the first writer spares the clearing. */
static bool yd__plan_claim_gradient(yd__planner *planner, yd__place place)
{
    bool held = yd__plan_has_gradient(planner, place);
    if (held) yd__plan_fill_gaps(planner, place);
    memset(planner->written[place.owner] + place.first, true, (size_t)place.count);
    return held;
}

static void yd__plan_loss(yd__planner *planner)
{
    yd__plan *plan = planner->plan;
    for (int level = 0; level < plan->model->level_count; level++) {
        yd__place head = plan->tensors[plan->model->outputs[level]].place;
        yd__plan_touch(plan, YD__BLOCK_VALUE, head);
        if (!plan->training) continue;
        yd__plan_claim_gradient(planner, head);
        yd__plan_touch(plan, YD__BLOCK_GRADIENT, head);
    }
    yd__step step = YD__ZERO;
    step.kind = YD__STEP_LOSS;
    plan->loss_step = plan->step_count;
    yd__plan_push(planner, &step);
}

static void yd__plan_backward_step(yd__planner *planner, int index, int input)
{
    yd__plan *plan = planner->plan;
    const yd__node *node = &plan->model->nodes[index];
    yd__step step;
    if (!yd__plan_step_of(plan, index, input, &step)) return;
    step.learns = yd__plan_learns(planner, node);
    step.reaches_x = plan->tensors[node->inputs[input]].needs_gradient;
    if (step.residual.count > 0 && !plan->tensors[node->residual].needs_gradient)
        step.residual.count = 0;
    if (!step.learns && !step.reaches_x && step.residual.count == 0) return;
    if (!yd__plan_has_gradient(planner, step.y)) return; /* no head depends on it */

    yd__plan_claim_gradient(planner, step.y);
    step.adds_to_residual = yd__plan_claim_gradient(planner, step.residual);
    if (step.reaches_x) step.adds_to_x = yd__plan_claim_gradient(planner, step.x);
    yd__plan_touch(plan, YD__BLOCK_GRADIENT, step.y);
    yd__plan_touch(plan, YD__BLOCK_GRADIENT, step.residual);
    if (step.reaches_x) yd__plan_touch(plan, YD__BLOCK_GRADIENT, step.x);
    if (step.learns) yd__plan_touch(plan, YD__BLOCK_VALUE, step.x);
    yd__plan_touch_kept(plan, index);
    yd__plan_push(planner, &step);
}

static bool yd__plan_start(yd__planner *planner)
{
    yd__plan *plan = planner->plan;
    const int count = plan->model->node_count + 1;
    plan->tensors = YD__NEW(yd__plan_tensor, count);
    planner->written = YD__ARENA_NEW(&planner->arena, bool *, count);
    if (!plan->tensors || !planner->written) return false;
    for (int tensor = 0; tensor < count; tensor++) {
        planner->written[tensor] =
            YD__ARENA_NEW(&planner->arena, bool, yd__model_channels(plan->model, tensor));
        for (int kind = 0; kind < YD__BLOCK_KINDS; kind++)
            plan->tensors[tensor].blocks[kind].first_step = -1;
    }
    return !planner->arena.failed;
}

yd__status yd__plan_compile(const yd__model *model, const bool *frozen, bool training,
                            yd__plan *plan, yd__error *err)
{
    yd__planner planner = YD__ZERO;
    planner.plan = plan;
    planner.frozen = frozen;
    memset(plan, 0, sizeof *plan);
    plan->model = model;
    plan->training = training;
    bool started = yd__plan_start(&planner);
    if (started) {
        yd__plan_place_tensors(plan);
        yd__plan_find_gradients(&planner);
        yd__plan_forward(&planner);
        yd__plan_loss(&planner);
        for (int index = model->node_count - 1; training && index >= 0; index--)
            for (int input = 0; input < model->nodes[index].input_count; input++)
                yd__plan_backward_step(&planner, index, input);
    }
    plan->steps = (yd__step *)(void *)planner.steps.data;
    yd__arena_free(&planner.arena);
    if (started && !planner.steps.failed) return YD__OK;
    yd__plan_free(plan);
    return YD__FAIL_MEMORY(err);
}

void yd__plan_free(yd__plan *plan)
{
    yd__free(plan->tensors);
    yd__free(plan->steps);
    memset(plan, 0, sizeof *plan);
}

/* ======== src/model/plan_layout.c ======== */

/* Sizes a plan's blocks for one shape, and packs them into an arena. */

#include <stdlib.h>

enum {
    YD__LAYOUT_ALIGN = 256, /* of blocks, in bytes: what cuBLAS likes */
    YD__LAYOUT_PITCH_ALIGN = 8
};

static int yd__layout_pitch(const yd__plan *plan, int owner)
{
    int channels = yd__model_channels(plan->model, owner);
    return owner == 0 ? channels : YD__ROUND_UP(channels, YD__LAYOUT_PITCH_ALIGN);
}

yd__view yd__plan_view(const yd__plan *plan, const yd__device *device, void *arena, int images,
                       yd__block_kind kind, yd__place place)
{
    const yd__plan_tensor *owner = &plan->tensors[place.owner];
    yd__view view = {NULL,         images,      owner->height,
                     owner->width, place.count, yd__layout_pitch(plan, place.owner)};
    if (arena && place.count > 0)
        view.data =
            (char *)arena + owner->blocks[kind].offset + place.first * device->element_bytes;
    return view;
}

yd__heads yd__plan_heads(const yd__plan *plan, const yd__device *device, void *arena, int images)
{
    const yd__model *model = plan->model;
    yd__heads heads = YD__ZERO;
    heads.level_count = model->level_count;
    heads.anchor_count = model->anchor_count;
    heads.class_count = model->class_count;
    for (int level = 0; level < model->level_count; level++) {
        heads.strides[level] = model->strides[level];
        heads.levels[level] = yd__plan_view(plan, device, arena, images, YD__BLOCK_VALUE,
                                            plan->tensors[model->outputs[level]].place);
    }
    return heads;
}

static int yd__layout_side(const yd__node *node, int side)
{
    switch (node->kind) {
    case YD__NODE_CONV: return yd__conv_output_side(&node->conv, side);
    case YD__NODE_UPSAMPLE: return side * node->window;
    case YD__NODE_FOCUS: return side % 2 == 0 ? side / 2 : 0;
    default: return side;
    }
}

static bool yd__layout_same_size(const yd__plan_tensor *a, const yd__plan_tensor *b)
{
    return a->height == b->height && a->width == b->width;
}

/* Returns the first layer whose sizes do not work out, or -1. */
static int yd__layout_trace(yd__plan *plan, int height, int width)
{
    const yd__model *model = plan->model;
    yd__plan_tensor *tensors = plan->tensors;
    tensors[0].height = height;
    tensors[0].width = width;
    for (int index = 0; index < model->node_count; index++) {
        const yd__node *node = &model->nodes[index];
        yd__plan_tensor *output = &tensors[index + 1];
        output->height = yd__layout_side(node, tensors[node->inputs[0]].height);
        output->width = yd__layout_side(node, tensors[node->inputs[0]].width);
        bool fits = output->height > 0 && output->width > 0;
        for (int i = 1; i < node->input_count; i++)
            fits &= yd__layout_same_size(output, &tensors[node->inputs[i]]);
        if (node->kind == YD__NODE_CONV && node->residual >= 0)
            fits &= yd__layout_same_size(output, &tensors[node->residual]);
        if (!fits) return node->layer;
    }
    for (int level = 0; level < model->level_count; level++) {
        const yd__plan_tensor *head = &tensors[model->outputs[level]];
        if (head->height * model->strides[level] != height ||
            head->width * model->strides[level] != width)
            return model->layer_count - 1;
    }
    return -1;
}

static size_t yd__layout_block_bytes(const yd__plan *plan, const yd__device *device, int tensor,
                                     int kind)
{
    const yd__plan_tensor *shape = &plan->tensors[tensor];
    size_t pixels = (size_t)plan->images * shape->height * shape->width;
    if (kind != YD__BLOCK_KEPT)
        return pixels * yd__layout_pitch(plan, tensor) * device->element_bytes;
    const yd__node *node = &plan->model->nodes[tensor - 1];
    return (node->kind == YD__NODE_CONV ? 2 * sizeof(float) : pixels) * node->channels;
}

static int yd__layout_larger_first(const void *a, const void *b)
{
    const yd__block *first = *(yd__block *const *)a, *second = *(yd__block *const *)b;
    if (first->bytes != second->bytes) return first->bytes > second->bytes ? -1 : 1;
    return first < second ? -1 : first > second;
}

/* Gives each block, the largest first, the lowest gap that is free for all its life. The blocks
 * already placed are kept in order of offset. Returns the end of the highest. */
static size_t yd__layout_pack(yd__block **blocks, int count)
{
    size_t end = 0;
    qsort(blocks, (size_t)count, sizeof(yd__block *), yd__layout_larger_first);
    for (int placed = 0; placed < count; placed++) {
        yd__block *block = blocks[placed];
        block->offset = 0;
        for (int i = 0; i < placed && blocks[i]->offset < block->offset + block->bytes; i++)
            if (blocks[i]->first_step <= block->last_step &&
                block->first_step <= blocks[i]->last_step)
                block->offset = YD__MAX(block->offset, blocks[i]->offset + blocks[i]->bytes);
        int at = placed;
        for (; at > 0 && blocks[at - 1]->offset > block->offset; at--) blocks[at] = blocks[at - 1];
        blocks[at] = block;
        end = YD__MAX(end, block->offset + block->bytes);
    }
    return end;
}

static void yd__layout_add_scratch(yd__plan *plan, yd__device *device)
{
    yd__heads heads = yd__plan_heads(plan, device, NULL, plan->images);
    size_t workspace = device->ops->loss_workspace(device, &heads), channels = 0;
    for (const yd__step *step = plan->steps; step < plan->steps + plan->loss_step; step++) {
        const yd__node *node = &plan->model->nodes[step->node];
        if (node->kind != YD__NODE_CONV) continue;
        yd__conv_op op = YD__ZERO;
        op.conv = node->conv;
        op.x = yd__plan_view(plan, device, NULL, plan->images, YD__BLOCK_VALUE, step->x);
        op.y = yd__plan_view(plan, device, NULL, plan->images, YD__BLOCK_VALUE, step->y);
        size_t needed = device->ops->conv_workspace(device, &op, plan->training);
        workspace = YD__MAX(workspace, needed);
        channels = YD__MAX(channels, (size_t)node->channels);
    }
    plan->sums_offset = plan->bytes;
    plan->workspace_offset =
        plan->sums_offset + YD__ROUND_UP(2 * channels * sizeof(double), YD__LAYOUT_ALIGN);
    plan->bytes = plan->workspace_offset + workspace;
}

yd__status yd__plan_lay_out(yd__plan *plan, yd__device *device, int images, int height, int width,
                            yd__error *err)
{
    int misfit = yd__layout_trace(plan, height, width), count = 0;
    if (misfit >= 0)
        return YD__FAIL(err, YD__ERR_INPUT,
                        "layer %d of the model does not fit images of %dx%d; check the kernels, "
                        "strides and padding up to it",
                        misfit, width, height);
    yd__block **blocks = YD__NEW(yd__block *, (plan->model->node_count + 1) * YD__BLOCK_KINDS);
    if (!blocks) return YD__FAIL_MEMORY(err);
    plan->images = images;
    for (int tensor = 0; tensor <= plan->model->node_count; tensor++) {
        for (int kind = 0; kind < YD__BLOCK_KINDS; kind++) {
            yd__block *block = &plan->tensors[tensor].blocks[kind];
            if (block->first_step < 0) continue;
            size_t bytes = yd__layout_block_bytes(plan, device, tensor, kind);
            block->bytes = YD__ROUND_UP(bytes, YD__LAYOUT_ALIGN);
            blocks[count++] = block;
        }
    }
    plan->bytes = yd__layout_pack(blocks, count);
    yd__free(blocks);
    yd__layout_add_scratch(plan, device);
    return YD__OK;
}

/* ======== src/model/trace.c ======== */

/* Each module's forward pass, run once to record the graph. Functions take and return tensors. */

#include <string.h>

typedef struct yd__tracer {
    yd__model *model;
    int layer;
    int *next_input; /* the unused part of one array that all nodes share */
} yd__tracer;

static const yd__module *yd__trace_child(const yd__module *module, const char *name)
{
    const yd__module *child = module->first_child;
    while (strcmp(child->name, name) != 0) child = child->next;
    return child;
}

static size_t yd__trace_offset(const yd__tracer *tracer, const yd__module *module, int entry)
{
    return tracer->model->entries[module->first_entry + entry].offset;
}

/* The new node has as many channels as its inputs together. */
static int yd__trace_node(yd__tracer *tracer, yd__node_kind kind, const int *inputs, int count)
{
    yd__node *nodes = tracer->model->nodes, *node = &nodes[tracer->model->node_count];
    node->kind = kind;
    node->layer = tracer->layer;
    node->residual = -1;
    node->inputs = tracer->next_input;
    node->input_count = count;
    for (int i = 0; i < count; i++) {
        *tracer->next_input++ = inputs[i];
        node->channels += inputs[i] > 0 ? nodes[inputs[i] - 1].channels : (int)YD__IMAGE_CHANNELS;
    }
    return ++tracer->model->node_count;
}

static yd__node *yd__trace_maker(const yd__tracer *tracer, int tensor)
{
    return &tracer->model->nodes[tensor - 1];
}

static int yd__trace_window(yd__tracer *tracer, yd__node_kind kind, const yd__module *module, int x)
{
    int y = yd__trace_node(tracer, kind, &x, 1);
    yd__trace_maker(tracer, y)->window = module->size;
    return y;
}

static int yd__trace_conv2d(yd__tracer *tracer, const yd__module *module, int x)
{
    int y = yd__trace_node(tracer, YD__NODE_CONV, &x, 1);
    yd__node *node = yd__trace_maker(tracer, y);
    node->conv = module->conv;
    node->channels = module->conv.out_channels;
    node->weight = yd__trace_offset(tracer, module, 0);
    if (module->has_bias) node->bias = yd__trace_offset(tracer, module, 1);
    return y;
}

/* The owner's convolution `name`, then its BN from channel `first` on, then its activation. */
static int yd__trace_normalised(yd__tracer *tracer, const yd__module *owner, const char *name,
                                size_t first, int x)
{
    const yd__module *bn = yd__trace_child(owner, "bn");
    int y = yd__trace_conv2d(tracer, yd__trace_child(owner, name), x);
    yd__node *node = yd__trace_maker(tracer, y);
    node->has_bn = true;
    node->gain = yd__trace_offset(tracer, bn, YD__BN_GAIN) + first;
    node->bias = yd__trace_offset(tracer, bn, YD__BN_BIAS) + first;
    node->mean = yd__trace_offset(tracer, bn, YD__BN_MEAN) + first;
    node->variance = yd__trace_offset(tracer, bn, YD__BN_VARIANCE) + first;
    node->activation = yd__trace_child(owner, "act")->activation;
    return y;
}

static int yd__trace_module(yd__tracer *tracer, const yd__module *module, int x);

static int yd__trace_call(yd__tracer *tracer, const yd__module *module, const char *child, int x)
{
    return yd__trace_module(tracer, yd__trace_child(module, child), x);
}

static int yd__trace_bottleneck(yd__tracer *tracer, const yd__module *module, int x)
{
    int y = yd__trace_call(tracer, module, "cv2", yd__trace_call(tracer, module, "cv1", x));
    if (module->adds_input) yd__trace_maker(tracer, y)->residual = x;
    return y;
}

static int yd__trace_c3(yd__tracer *tracer, const yd__module *module, int x)
{
    int halves[2];
    halves[0] = yd__trace_call(tracer, module, "m", yd__trace_call(tracer, module, "cv1", x));
    halves[1] = yd__trace_call(tracer, module, "cv2", x);
    return yd__trace_call(tracer, module, "cv3",
                          yd__trace_node(tracer, YD__NODE_CONCAT, halves, 2));
}

static int yd__trace_csp(yd__tracer *tracer, const yd__module *module, int x)
{
    int deep = yd__trace_call(tracer, module, "m", yd__trace_call(tracer, module, "cv1", x));
    size_t hidden = (size_t)yd__trace_maker(tracer, deep)->channels;
    int halves[2];
    halves[0] = yd__trace_normalised(tracer, module, "cv3", 0, deep);
    halves[1] = yd__trace_normalised(tracer, module, "cv2", hidden, x);
    return yd__trace_call(tracer, module, "cv4",
                          yd__trace_node(tracer, YD__NODE_CONCAT, halves, 2));
}

static int yd__trace_pyramid(yd__tracer *tracer, const yd__module *module, int x)
{
    const yd__module *pools = yd__trace_child(module, "m");
    int parts[YD__MAX_POOLS + 1], count = 1;
    parts[0] = yd__trace_call(tracer, module, "cv1", x);
    if (module->kind == YD__MODULE_SPPF) {
        for (; count < 4; count++) parts[count] = yd__trace_module(tracer, pools, parts[count - 1]);
    } else {
        for (const yd__module *pool = pools->first_child; pool; pool = pool->next)
            parts[count++] = yd__trace_module(tracer, pool, parts[0]);
    }
    int joined = yd__trace_node(tracer, YD__NODE_CONCAT, parts, count);
    return yd__trace_call(tracer, module, "cv2", joined);
}

static int yd__trace_focus(yd__tracer *tracer, const yd__module *module, int x)
{
    int y = yd__trace_node(tracer, YD__NODE_FOCUS, &x, 1);
    yd__trace_maker(tracer, y)->channels *= 4;
    return yd__trace_call(tracer, module, "conv", y);
}

/* Any module with one input. */
static int yd__trace_module(yd__tracer *tracer, const yd__module *module, int x)
{
    switch (module->kind) {
    case YD__MODULE_CONV: return yd__trace_normalised(tracer, module, "conv", 0, x);
    case YD__MODULE_FOCUS: return yd__trace_focus(tracer, module, x);
    case YD__MODULE_BOTTLENECK: return yd__trace_bottleneck(tracer, module, x);
    case YD__MODULE_C3: return yd__trace_c3(tracer, module, x);
    case YD__MODULE_CSP: return yd__trace_csp(tracer, module, x);
    case YD__MODULE_SPPF:
    case YD__MODULE_SPP: return yd__trace_pyramid(tracer, module, x);
    case YD__MODULE_UPSAMPLE: return yd__trace_window(tracer, YD__NODE_UPSAMPLE, module, x);
    case YD__MODULE_MAX_POOL: return yd__trace_window(tracer, YD__NODE_MAX_POOL, module, x);
    default: /* SEQUENTIAL */
        for (const yd__module *child = module->first_child; child; child = child->next)
            x = yd__trace_module(tracer, child, x);
        return x;
    }
}

static void yd__trace_layers(yd__tracer *tracer)
{
    yd__model *model = tracer->model;
    int made[YD__MAX_LAYERS + 1] = YD__ZERO; /* the image, then each layer's output */
    int inputs[YD__MAX_LAYERS] = YD__ZERO;
    const yd__module *module = model->root->first_child->first_child;
    for (; module; module = module->next, tracer->layer++) {
        const yd__blueprint_layer *layer = &model->blueprint->layers[tracer->layer];
        int *output = &made[tracer->layer + 1];
        for (int i = 0; i < layer->source_count; i++) inputs[i] = made[layer->sources[i] + 1];
        if (module->kind == YD__MODULE_DETECT) {
            const yd__module *head = yd__trace_child(module, "m")->first_child;
            for (int i = 0; head; head = head->next, i++)
                model->outputs[i] = yd__trace_conv2d(tracer, head, inputs[i]);
        } else if (module->kind == YD__MODULE_CONCAT) {
            *output = yd__trace_node(tracer, YD__NODE_CONCAT, inputs, layer->source_count);
        } else {
            *output = yd__trace_module(tracer, module, inputs[0]);
        }
    }
}

yd__status yd__module_trace(yd__model *model, yd__error *err)
{
    /* No layer has more nodes than modules, nor, but for Concat, over two inputs per module. */
    int most_nodes = yd__module_count(model->root), most_inputs = 2 * most_nodes;
    for (int i = 0; i < model->layer_count; i++)
        most_inputs += model->blueprint->layers[i].source_count;

    yd__tracer tracer = {model, 0, YD__ARENA_NEW(&model->arena, int, most_inputs)};
    model->nodes = YD__ARENA_NEW(&model->arena, yd__node, most_nodes);
    model->node_count = 0;
    if (!model->nodes || !tracer.next_input) return YD__FAIL_MEMORY(err);
    yd__trace_layers(&tracer);
    return YD__OK;
}

/* ======== src/cpu/batch_norm.c ======== */

/* BN with its activation and residual. Nothing between z and y is stored: backward works it out
 * again, which is cheaper than another trip through memory. */

/* ======== src/cpu/ops.h ======== */

/* The CPU's entries in the backend table, which has their contracts. */
#ifndef YD__CPU_OPS_H
#define YD__CPU_OPS_H


/* ======== src/cpu/device.h ======== */

/* The CPU backend's state, which its ops share. Its ops run at once, on the pool. */
#ifndef YD__CPU_DEVICE_H
#define YD__CPU_DEVICE_H

typedef struct yd__cpu {
    yd__device device;
    yd__pool *pool;
    const struct yd__cpu_kernels *kernels;
    yd__device_settings settings;
    yd__status status; /* the first failure */
    yd__error error;
} yd__cpu;

static inline yd__cpu *yd__cpu_of(yd__device *device)
{
    return (yd__cpu *)device;
}

YD__SHARED yd__status yd__cpu_open(const yd__device_settings *settings, yd__device **device,
                                   yd__error *err);

#endif

/* ======== src/cpu/ops.h, continued ======== */

YD__SHARED size_t yd__cpu_packed_bytes(yd__device *device, const yd__conv *conv);
YD__SHARED void yd__cpu_pack(yd__device *device, const yd__conv *conv, const float *weights,
                             bool backward, void *packed);
YD__SHARED size_t yd__cpu_conv_workspace(yd__device *device, const yd__conv_op *op, bool backward);
YD__SHARED void yd__cpu_conv_forward(yd__device *device, const yd__conv_op *op);
YD__SHARED void yd__cpu_conv_backward_data(yd__device *device, const yd__conv_op *op);
YD__SHARED void yd__cpu_conv_backward_weights(yd__device *device, const yd__conv_op *op);

YD__SHARED void yd__cpu_bn_fold(yd__device *device, const yd__bn_op *op, float *scale_and_shift);
YD__SHARED void yd__cpu_bn_forward(yd__device *device, const yd__bn_op *op);
YD__SHARED void yd__cpu_bn_backward_sums(yd__device *device, const yd__bn_op *op);
YD__SHARED void yd__cpu_bn_backward(yd__device *device, const yd__bn_op *op);

YD__SHARED void yd__cpu_max_pool_forward(yd__device *device, const yd__move_op *op);
YD__SHARED void yd__cpu_max_pool_backward(yd__device *device, const yd__move_op *op);
YD__SHARED void yd__cpu_upsample_forward(yd__device *device, const yd__move_op *op);
YD__SHARED void yd__cpu_upsample_backward(yd__device *device, const yd__move_op *op);
YD__SHARED void yd__cpu_focus_forward(yd__device *device, const yd__move_op *op);
YD__SHARED void yd__cpu_focus_backward(yd__device *device, const yd__move_op *op);
YD__SHARED void yd__cpu_zero_view(yd__device *device, const yd__view *view);

YD__SHARED void yd__cpu_clip(yd__device *device, const float *gradients, size_t count,
                             yd__step_state *state);
YD__SHARED void yd__cpu_update(yd__device *device, const yd__update_op *op);
YD__SHARED void yd__cpu_ema(yd__device *device, float *average, const float *values, size_t count,
                            const yd__step_scalars *scalars);
YD__SHARED void yd__cpu_scale(yd__device *device, float *values, size_t count, float factor);

/* What the convolution's files take from their neighbours. */
YD__SHARED size_t yd__cpu_weight_gradient_bytes(const yd__cpu *cpu, const yd__conv_op *op);
YD__SHARED size_t yd__cpu_bn_workspace(const yd__view *z);
/* Adds each channel's sum over the view's pixels to `totals`, in a BN workspace. */
YD__SHARED void yd__cpu_add_channel_sums(yd__cpu *cpu, const yd__view *view, void *workspace,
                                         float *totals);

/* Into how many parts to cut the panels, so that `tasks` of them keep the pool evenly busy. */
static inline int yd__cpu_panel_parts(const yd__cpu *cpu, int tasks, int panels)
{
    int threads = yd__pool_size(cpu->pool), wanted = threads > 1 ? 8 * threads : 1;
    return YD__MIN(panels, YD__CEIL_DIV(wanted, YD__MAX(tasks, 1)));
}

#endif

/* ======== src/cpu/slabs.h ======== */

/* How the ops cut pixels into tasks. A slab is a run of whole blocks. The number of slabs follows
 * from shapes alone, and their partial sums are added in order, so no sum depends on the threads.
 */
#ifndef YD__CPU_SLABS_H
#define YD__CPU_SLABS_H


/* ======== src/cpu/kernels.h ======== */

/* The inner loops, compiled once per instruction set from the templates (simd*.inc). Each call does
 * one thread's piece; the ops decide how work is cut. */
#ifndef YD__CPU_KERNELS_H
#define YD__CPU_KERNELS_H

/* Convolutions take this many pixels at a time. Every tile height divides it. */
enum { YD__BLOCK_PIXELS = 96 };

/* A block of the matrix that im2col would build, as pointers into the source: each pixel's row of
 * that matrix is `segments` runs of `depth` floats. */
typedef struct yd__patches {
    const float **starts; /* [segment][YD__BLOCK_PIXELS]; readable even past `pixels` */
    int pixels, segments, depth;
} yd__patches;

/* Pixels of `channels` floats that lie `pitch` apart. Absent when `data` is NULL. */
typedef struct yd__strip {
    float *data;
    size_t pitch;
} yd__strip;

/* The pointwise work around BN, on u = z * scale + shift. The arrays have one entry per channel. */
typedef struct yd__pointwise {
    int pixels, channels;
    yd__strip z, y, residual;
    yd__activation activation;
    const float *scale, *shift;
    const float *mean, *slope, *offset; /* backward */
    bool accumulate;                    /* into the residual's gradient */
} yd__pointwise;

typedef struct yd__cpu_kernels {
    const char *name;
    int lanes;
    /* Output channels are taken this many at a time. A panel is [segment][depth][width], with its
     * width rounded up to whole vectors. */
    int panel_width;

    /* targets[pixel][first + c] is set to, or gains, the pixel's patch times the panel's column c.
     */
    void (*multiply)(const yd__patches *patches, const float *panel, int width,
                     float *const *targets, int first, bool accumulate);
    /* panel += patches transposed, times `gradient`. `scratch` holds a block of the panel's width.
     */
    void (*correlate)(const yd__patches *patches, yd__strip gradient, int width, float *panel,
                      float *scratch);

    /* y = activation(u) + residual; scale and shift may each be NULL. */
    void (*activate)(const yd__pointwise *work);
    /* These two add to `first` and `second`: z and its square; g = y * activation'(u), and
     * g * (z - mean). */
    void (*sum_moments)(const yd__pointwise *work, double *first, double *second);
    void (*sum_gradients)(const yd__pointwise *work, double *first, double *second);
    /* z = g * scale + (z - mean) * slope + offset, and the residual takes y. */
    void (*propagate)(const yd__pointwise *work);
    /* y takes, or gains, z. */
    void (*transfer)(yd__strip y, yd__strip z, int pixels, int channels, bool accumulate);
    /* The largest of `count` pixels per channel, and the tag of the first pixel that has it. */
    void (*maximum)(const float *const *pixels, const uint8_t *tags, int count, int channels,
                    float *largest, uint8_t *winners);
} yd__cpu_kernels;

/* Each returns NULL when this build or this processor lacks the instructions. */
YD__SHARED const yd__cpu_kernels *yd__cpu_kernels_avx512(void);
YD__SHARED const yd__cpu_kernels *yd__cpu_kernels_avx2(void);
YD__SHARED const yd__cpu_kernels *yd__cpu_kernels_neon(void);
YD__SHARED const yd__cpu_kernels *yd__cpu_kernels_plain(void);

#endif

/* ======== src/cpu/slabs.h, continued ======== */

enum { YD__MAX_SLABS = 256 };

static inline size_t yd__view_pixels(const yd__view *view)
{
    return (size_t)view->n * view->h * view->w;
}

static inline yd__strip yd__view_strip(const yd__view *view, size_t pixel, int channel)
{
    yd__strip strip = {NULL, (size_t)view->pitch};
    if (view->data) strip.data = (float *)view->data + pixel * strip.pitch + channel;
    return strip;
}

static inline int yd__slab_count(size_t pixels)
{
    return (int)YD__MIN(YD__CEIL_DIV(pixels, YD__BLOCK_PIXELS), (size_t)YD__MAX_SLABS);
}

/* The first pixel of a slab; that of slab `slabs` is the end. */
static inline size_t yd__slab_start(size_t pixels, int slab, int slabs)
{
    size_t start = YD__CEIL_DIV(pixels, YD__BLOCK_PIXELS) * slab / slabs * YD__BLOCK_PIXELS;
    return YD__MIN(start, pixels);
}

static inline int yd__block_pixels(size_t start, size_t end)
{
    return (int)YD__MIN(end - start, (size_t)YD__BLOCK_PIXELS);
}

/* `partials` is [slab][count]. */
static inline void yd__slab_totals(const double *partials, int slabs, int count, double *totals)
{
    for (int i = 0; i < count; i++) totals[i] = 0;
    for (int slab = 0; slab < slabs; slab++, partials += count)
        for (int i = 0; i < count; i++) totals[i] += partials[i];
}

#endif

/* ======== src/cpu/batch_norm.c, continued ======== */

#include <math.h>
#include <string.h>

/* The workspace is the slabs' partial sums and their total, then these per-channel arrays. */
enum { YD__BN_SCALE, YD__BN_SHIFT, YD__BN_SLOPE, YD__BN_OFFSET, YD__BN_ARRAYS };

typedef struct yd__bn_job {
    const yd__bn_op *op;
    yd__pointwise work;
    int slabs;
    void (*map)(const yd__pointwise *work);
    void (*sum)(const yd__pointwise *work, double *first, double *second);
} yd__bn_job;

static size_t yd__bn_sums_bytes(const yd__view *z)
{
    size_t bytes = (yd__slab_count(yd__view_pixels(z)) + 1u) * sizeof(double) * 2 * z->c;
    return YD__ROUND_UP(bytes, 64);
}

size_t yd__cpu_bn_workspace(const yd__view *z)
{
    return yd__bn_sums_bytes(z) + YD__BN_ARRAYS * sizeof(float) * z->c;
}

static float *yd__bn_array(const yd__bn_op *op, int array)
{
    return (float *)((char *)op->workspace + yd__bn_sums_bytes(&op->z)) + (size_t)array * op->z.c;
}

static void yd__bn_task(void *context, int slab, int thread)
{
    const yd__bn_job *job = (const yd__bn_job *)context;
    const yd__bn_op *op = job->op;
    const size_t pixels = yd__view_pixels(&op->z),
                 stop = yd__slab_start(pixels, slab + 1, job->slabs);
    double *sums = (double *)op->workspace + (size_t)slab * 2 * op->z.c;
    yd__pointwise work = job->work;
    (void)thread;
    if (job->sum) memset(sums, 0, 2 * sizeof(double) * op->z.c);
    for (size_t start = yd__slab_start(pixels, slab, job->slabs); start < stop;
         start += YD__BLOCK_PIXELS) {
        work.pixels = yd__block_pixels(start, stop);
        work.z = yd__view_strip(&op->z, start, 0);
        work.y = yd__view_strip(&op->y, start, 0);
        work.residual = yd__view_strip(&op->residual, start, 0);
        if (job->sum)
            job->sum(&work, sums, sums + op->z.c);
        else
            job->map(&work);
    }
}

static void yd__bn_run(yd__cpu *cpu, const yd__bn_op *op, yd__bn_job *job)
{
    job->op = op;
    job->slabs = yd__slab_count(yd__view_pixels(&op->z));
    job->work.channels = op->z.c;
    job->work.activation = op->activation;
    job->work.scale = yd__bn_array(op, YD__BN_SCALE);
    job->work.shift = yd__bn_array(op, YD__BN_SHIFT);
    job->work.mean = op->moments;
    job->work.slope = yd__bn_array(op, YD__BN_SLOPE);
    job->work.offset = yd__bn_array(op, YD__BN_OFFSET);
    job->work.accumulate = op->accumulate;
    yd__pool_run(cpu->pool, job->slabs, yd__bn_task, job);
    if (job->sum) yd__slab_totals((const double *)op->workspace, job->slabs, 2 * op->z.c, op->sums);
}

static void yd__bn_set_affine(const yd__bn_op *op)
{
    float *scale = yd__bn_array(op, YD__BN_SCALE), *shift = yd__bn_array(op, YD__BN_SHIFT);
    for (int c = 0; c < op->z.c; c++) {
        scale[c] = op->gain[c] * op->moments[op->z.c + c];
        shift[c] = op->bias[c] - op->moments[c] * scale[c];
    }
}

void yd__cpu_bn_fold(yd__device *device, const yd__bn_op *op, float *scale_and_shift)
{
    (void)device;
    for (int c = 0; c < op->z.c; c++) {
        float scale = op->gain[c] / sqrtf(op->running_variance[c] + (float)YD__BN_EPSILON);
        scale_and_shift[c] = scale;
        scale_and_shift[op->z.c + c] = op->bias[c] - op->running_mean[c] * scale;
    }
}

static void yd__bn_blend(float *running, double batch)
{
    *running = (float)((1 - YD__BN_MOMENTUM) * *running + YD__BN_MOMENTUM * batch);
}

void yd__cpu_bn_forward(yd__device *device, const yd__bn_op *op)
{
    yd__cpu *cpu = yd__cpu_of(device);
    if (op->count == 0) return;
    for (int c = 0; c < op->z.c; c++) {
        double mean = op->sums[c] / op->count;
        double variance = op->sums[op->z.c + c] / op->count - mean * mean;
        if (variance < 0) variance = 0;
        op->moments[c] = (float)mean;
        op->moments[op->z.c + c] = (float)(1 / sqrt(variance + YD__BN_EPSILON));
        yd__bn_blend(&op->running_mean[c], mean);
        yd__bn_blend(&op->running_variance[c], variance * op->count / fmax(op->count - 1, 1));
    }
    yd__bn_set_affine(op);
    yd__bn_job job = YD__ZERO;
    job.map = cpu->kernels->activate;
    yd__bn_run(cpu, op, &job);
}

void yd__cpu_bn_backward_sums(yd__device *device, const yd__bn_op *op)
{
    yd__cpu *cpu = yd__cpu_of(device);
    if (op->z.n > 0) yd__bn_set_affine(op);
    yd__bn_job job = YD__ZERO;
    job.sum = cpu->kernels->sum_gradients;
    yd__bn_run(cpu, op, &job);
    if (op->z.n == 0 || !op->gain_gradient) return;
    for (int c = 0; c < op->z.c; c++) {
        op->bias_gradient[c] += (float)op->sums[c];
        op->gain_gradient[c] += (float)(op->sums[op->z.c + c] * op->moments[op->z.c + c]);
    }
}

void yd__cpu_bn_backward(yd__device *device, const yd__bn_op *op)
{
    yd__cpu *cpu = yd__cpu_of(device);
    if (op->z.n == 0) return;
    yd__bn_set_affine(op);
    const float *scale = yd__bn_array(op, YD__BN_SCALE);
    float *slope = yd__bn_array(op, YD__BN_SLOPE), *offset = yd__bn_array(op, YD__BN_OFFSET);
    for (int c = 0; c < op->z.c; c++) {
        double inverse = op->moments[op->z.c + c], share = -scale[c] / op->count;
        slope[c] = (float)(share * inverse * inverse * op->sums[op->z.c + c]);
        offset[c] = (float)(share * op->sums[c]);
    }
    yd__bn_job job = YD__ZERO;
    job.map = cpu->kernels->propagate;
    yd__bn_run(cpu, op, &job);
}

void yd__cpu_add_channel_sums(yd__cpu *cpu, const yd__view *view, void *workspace, float *totals)
{
    yd__bn_op op = YD__ZERO;
    op.z = *view;
    op.workspace = workspace;
    op.sums = (double *)workspace + (size_t)yd__slab_count(yd__view_pixels(view)) * 2 * view->c;
    yd__bn_job job = YD__ZERO;
    job.sum = cpu->kernels->sum_moments;
    yd__bn_run(cpu, &op, &job);
    for (int c = 0; c < view->c; c++) totals[c] += (float)op.sums[c];
}

/* ======== src/cpu/conv.c ======== */

/* Convolution forward and its data gradient: sweeps over packed weights.
 *
 * Packed weights are, for each group, the forward sweep's panels, then those of each phase of the
 * data gradient. */

/* ======== src/cpu/sweep.h ======== */

/* A sweep is one implicit matrix product: a grid of cells, each of which reads a window of taps
 * from a source and owns one pixel of a target. The forward pass is one sweep. The data gradient is
 * one per phase of the stride, so that it multiplies no inserted zeros. */
#ifndef YD__CPU_SWEEP_H
#define YD__CPU_SWEEP_H

typedef struct yd__sweep_axis {
    int taps;
    int first_tap, tap_step;                  /* which of the kernel's taps, in the order read */
    int source_start, source_step, tap_reach; /* tap t of cell i: start + i * step + t * reach */
    int target_start, target_step;
} yd__sweep_axis;

typedef struct yd__sweep {
    yd__sweep_axis y, x;
    yd__view source, target; /* of one group */
    int rows, columns;
    size_t cells; /* over all images */
    int segments, depth;
    bool whole_rows; /* a row of taps is one segment, since its pixels are short and adjacent */
} yd__sweep;

/* One thread's room for a block. */
typedef struct yd__sweep_scratch {
    const float **starts;
    float **targets;
    float *zeros, *edges, *panel;
} yd__sweep_scratch;

YD__SHARED yd__sweep_axis yd__sweep_forward_axis(const yd__conv *conv);
YD__SHARED yd__sweep_axis yd__sweep_backward_axis(const yd__conv *conv, int phase);

/* Takes group `group` of `groups` from the channels of both views. */
YD__SHARED yd__sweep yd__sweep_make(yd__sweep_axis y, yd__sweep_axis x, const yd__view *source,
                                    const yd__view *target, int group, int groups);

/* Enough for any sweep of the convolution; a multiple of the cache line. */
YD__SHARED size_t yd__sweep_scratch_bytes(const yd__conv *conv, int panel_width);
/* Lays out the scratch of `thread` at the start of the workspace. */
YD__SHARED yd__sweep_scratch yd__sweep_scratch_of(const yd__conv *conv, int panel_width,
                                                  void *workspace, int thread);

/* The patches of up to a block of cells. Also fills the scratch's `targets`. */
YD__SHARED yd__patches yd__sweep_gather(const yd__sweep *sweep, size_t first, int count,
                                        const yd__sweep_scratch *scratch);

#endif

/* ======== src/cpu/conv.c, continued ======== */

#include <string.h>

/* The phases of a stride of 2 share their source and interleave their targets, so they run
 * together. */
enum { YD__CONV_JOINT_SWEEPS = 4 };

/* The floats of one tap of one group's forward or backward panels. */
static size_t yd__conv_tap_floats(const yd__cpu *cpu, const yd__conv *conv, bool backward)
{
    size_t in = (size_t)(conv->in_channels / conv->groups), lanes = (size_t)cpu->kernels->lanes;
    size_t out = (size_t)(conv->out_channels / conv->groups);
    return backward ? out * YD__ROUND_UP(in, lanes) : in * YD__ROUND_UP(out, lanes);
}

static size_t yd__conv_panels_start(const yd__cpu *cpu, const yd__conv *conv, int group,
                                    bool backward)
{
    size_t forward = yd__conv_tap_floats(cpu, conv, false);
    size_t both = forward + yd__conv_tap_floats(cpu, conv, true);
    return (group * both + (backward ? forward : 0)) * conv->kernel * conv->kernel;
}

size_t yd__cpu_packed_bytes(yd__device *device, const yd__conv *conv)
{
    return yd__conv_panels_start(yd__cpu_of(device), conv, conv->groups, false) * sizeof(float);
}

typedef struct yd__conv_packing {
    const yd__cpu_kernels *kernels;
    yd__sweep_axis y, x;
    int kernel, depth, width;
    size_t depth_stride, width_stride; /* in the weights */
    const float *weights;
    float *panels;
} yd__conv_packing;

static void yd__conv_pack_panel(void *context, int panel, int thread)
{
    const yd__conv_packing *job = (const yd__conv_packing *)context;
    const int first = panel * job->kernels->panel_width, taps = job->y.taps * job->x.taps;
    const int width = YD__MIN(job->width - first, job->kernels->panel_width);
    const size_t padded = (size_t)YD__ROUND_UP(width, job->kernels->lanes);
    float *start = job->panels + (size_t)first * taps * job->depth;
    int places[YD__MAX_KERNEL * YD__MAX_KERNEL];
    (void)thread;
    for (int tap = 0; tap < taps; tap++)
        places[tap] = (job->y.first_tap + tap / job->x.taps * job->y.tap_step) * job->kernel +
                      job->x.first_tap + tap % job->x.taps * job->x.tap_step;

    for (size_t k = 0; k < (size_t)job->depth; k++) {
        for (int tap = 0; tap < taps; tap++) {
            const float *from =
                job->weights + k * job->depth_stride + first * job->width_stride + places[tap];
            float *to = start + ((size_t)tap * job->depth + k) * padded;
            for (int c = 0; c < width; c++) to[c] = from[c * job->width_stride];
            for (size_t c = (size_t)width; c < padded; c++) to[c] = 0;
        }
    }
}

static void yd__conv_pack_sweeps(yd__cpu *cpu, const yd__conv *conv, int group, bool backward,
                                 const float *weights, float *packed)
{
    const int in = conv->in_channels / conv->groups, out = conv->out_channels / conv->groups;
    const size_t taps = (size_t)conv->kernel * conv->kernel, filter = in * taps;
    yd__conv_packing job = YD__ZERO;
    job.kernels = cpu->kernels;
    job.y = job.x = yd__sweep_forward_axis(conv);
    job.kernel = conv->kernel;
    job.depth = backward ? out : in;
    job.width = backward ? in : out;
    job.depth_stride = backward ? filter : taps;
    job.width_stride = backward ? taps : filter;
    job.weights = weights + group * filter * out;
    job.panels = packed + yd__conv_panels_start(cpu, conv, group, backward);
    for (int phase = 0; phase < (backward ? conv->stride * conv->stride : 1); phase++) {
        if (backward) {
            job.y = yd__sweep_backward_axis(conv, phase / conv->stride);
            job.x = yd__sweep_backward_axis(conv, phase % conv->stride);
        }
        yd__pool_run(cpu->pool, YD__CEIL_DIV(job.width, cpu->kernels->panel_width),
                     yd__conv_pack_panel, &job);
        job.panels += yd__conv_tap_floats(cpu, conv, backward) * job.y.taps * job.x.taps;
    }
}

void yd__cpu_pack(yd__device *device, const yd__conv *conv, const float *weights, bool backward,
                  void *packed)
{
    yd__cpu *cpu = yd__cpu_of(device);
    for (int group = 0; group < conv->groups; group++) {
        yd__conv_pack_sweeps(cpu, conv, group, false, weights, (float *)packed);
        if (backward) yd__conv_pack_sweeps(cpu, conv, group, true, weights, (float *)packed);
    }
}

/* The workspace is each thread's scratch, then partial sums. */
static size_t yd__conv_scratch_bytes(const yd__cpu *cpu, const yd__conv *conv)
{
    return yd__pool_size(cpu->pool) * yd__sweep_scratch_bytes(conv, cpu->kernels->panel_width);
}

size_t yd__cpu_conv_workspace(yd__device *device, const yd__conv_op *op, bool backward)
{
    const yd__cpu *cpu = yd__cpu_of(device);
    size_t sums = yd__cpu_bn_workspace(&op->y);
    size_t gradients = backward ? yd__cpu_weight_gradient_bytes(cpu, op) : 0;
    return yd__conv_scratch_bytes(cpu, &op->conv) + YD__MAX(sums, gradients);
}

typedef struct yd__conv_job {
    const yd__cpu_kernels *kernels;
    const yd__conv_op *op;
    bool forward;
    int group;
    yd__sweep sweeps[YD__CONV_JOINT_SWEEPS];
    const float *panels[YD__CONV_JOINT_SWEEPS];
    int sweep_count;
    int slabs, parts;
    double *partials;
} yd__conv_job;

/* The forward pass's epilogue, on a block that is still in the cache. */
static void yd__conv_finish_block(const yd__conv_job *job, int slab, size_t start, int pixels,
                                  int first, int end)
{
    const yd__conv_op *op = job->op;
    const int channel = job->group * job->sweeps[0].target.c + first;
    yd__pointwise work = YD__ZERO;
    work.pixels = pixels;
    work.channels = end - first;
    work.z = work.y = yd__view_strip(&op->y, start, channel);
    if (op->sums) {
        double *sums = job->partials + (size_t)slab * 2 * op->y.c + channel;
        job->kernels->sum_moments(&work, sums, sums + op->y.c);
    } else if (op->scale || op->shift || op->residual.data || op->activation.kind != YD__ACT_NONE) {
        work.residual = yd__view_strip(&op->residual, start, channel);
        work.activation = op->activation;
        work.scale = op->scale ? op->scale + channel : NULL;
        work.shift = op->shift ? op->shift + channel : NULL;
        job->kernels->activate(&work);
    }
}

static void yd__conv_task(void *context, int task, int thread)
{
    const yd__conv_job *job = (const yd__conv_job *)context;
    const yd__conv_op *op = job->op;
    const int slab = task / job->parts, part = task % job->parts, wide = job->kernels->panel_width;
    const int channels = job->sweeps[0].target.c, panels = YD__CEIL_DIV(channels, wide);
    const int first = panels * part / job->parts * wide;
    const int end = YD__MIN(panels * (part + 1) / job->parts * wide, channels);
    /* The first sweep has the most cells. */
    const size_t stop = yd__slab_start(job->sweeps[0].cells, slab + 1, job->slabs);
    yd__sweep_scratch scratch = yd__sweep_scratch_of(&op->conv, wide, op->workspace, thread);

    for (size_t start = yd__slab_start(job->sweeps[0].cells, slab, job->slabs); start < stop;
         start += YD__BLOCK_PIXELS) {
        for (int i = 0; i < job->sweep_count; i++) {
            const yd__sweep *sweep = &job->sweeps[i];
            if (start >= sweep->cells) continue;
            int pixels = yd__block_pixels(start, sweep->cells);
            yd__patches patches = yd__sweep_gather(sweep, start, pixels, &scratch);
            for (int c = first; c < end; c += wide)
                job->kernels->multiply(
                    &patches, job->panels[i] + (size_t)c * sweep->segments * sweep->depth,
                    YD__MIN(end - c, wide), scratch.targets, c, !job->forward && op->accumulate);
            if (job->forward) yd__conv_finish_block(job, slab, start, pixels, first, end);
        }
    }
}

static void yd__conv_run(yd__cpu *cpu, yd__conv_job *job)
{
    int panels = YD__CEIL_DIV(job->sweeps[0].target.c, cpu->kernels->panel_width);
    job->kernels = cpu->kernels;
    job->slabs = yd__slab_count(job->sweeps[0].cells);
    job->parts = yd__cpu_panel_parts(cpu, job->slabs, panels);
    yd__pool_run(cpu->pool, job->slabs * job->parts, yd__conv_task, job);
}

void yd__cpu_conv_forward(yd__device *device, const yd__conv_op *op)
{
    yd__cpu *cpu = yd__cpu_of(device);
    const yd__conv *conv = &op->conv;
    const yd__sweep_axis axis = yd__sweep_forward_axis(conv);
    const int slabs = yd__slab_count(yd__view_pixels(&op->y));
    yd__conv_job job = YD__ZERO;
    job.op = op;
    job.forward = true;
    job.sweep_count = 1;
    job.partials = (double *)((char *)op->workspace + yd__conv_scratch_bytes(cpu, conv));
    if (op->sums) memset(job.partials, 0, (size_t)slabs * 2 * op->y.c * sizeof(double));
    for (job.group = 0; job.group < conv->groups; job.group++) {
        job.sweeps[0] = yd__sweep_make(axis, axis, &op->x, &op->y, job.group, conv->groups);
        job.panels[0] =
            (const float *)op->packed + yd__conv_panels_start(cpu, conv, job.group, false);
        yd__conv_run(cpu, &job);
    }
    if (op->sums) yd__slab_totals(job.partials, slabs, 2 * op->y.c, op->sums);
}

void yd__cpu_conv_backward_data(yd__device *device, const yd__conv_op *op)
{
    yd__cpu *cpu = yd__cpu_of(device);
    const yd__conv *conv = &op->conv;
    const int phases = conv->stride * conv->stride, joint = conv->stride == 2 ? phases : 1;
    yd__conv_job job = YD__ZERO;
    job.op = op;
    for (int group = 0; group < conv->groups; group++) {
        const float *panels =
            (const float *)op->packed + yd__conv_panels_start(cpu, conv, group, true);
        for (int phase = 0; phase < phases; phase++) {
            yd__sweep_axis y = yd__sweep_backward_axis(conv, phase / conv->stride);
            yd__sweep_axis x = yd__sweep_backward_axis(conv, phase % conv->stride);
            job.sweeps[job.sweep_count] = yd__sweep_make(y, x, &op->y, &op->x, group, conv->groups);
            job.panels[job.sweep_count++] = panels;
            panels += yd__conv_tap_floats(cpu, conv, true) * y.taps * x.taps;
            if (job.sweep_count < joint) continue;
            yd__conv_run(cpu, &job);
            job.sweep_count = 0;
        }
    }
}

/* ======== src/cpu/conv_weights.c ======== */

/* A convolution's weight gradient. Each slab of pixels sums into panels of its own, which are then
 * added in order and turned to PyTorch's layout. */

#include <string.h>

enum {
    /* With this many pixels, clearing and adding a slab's panels is about 1% of its work. */
    YD__WGRAD_SLAB_PIXELS = 16 * YD__BLOCK_PIXELS,
    YD__WGRAD_MAX_SLABS = 64,
    YD__WGRAD_MAX_FLOATS = 16 << 20,   /* over all slabs */
    YD__WGRAD_CACHED_FLOATS = 48 << 10 /* a task's panels stay in its L2 cache up to here */
};

typedef struct yd__wgrad_job {
    const yd__cpu_kernels *kernels;
    const yd__conv_op *op;
    yd__sweep sweep;
    size_t filter;      /* weights per output channel */
    size_t slab_floats; /* of all panels */
    int slabs, parts;
    float *partials, *gradient;
} yd__wgrad_job;

static yd__wgrad_job yd__wgrad_shape(const yd__cpu *cpu, const yd__conv_op *op)
{
    const yd__conv *conv = &op->conv;
    yd__wgrad_job job = YD__ZERO;
    job.kernels = cpu->kernels;
    job.op = op;
    job.filter = (size_t)(conv->in_channels / conv->groups) * conv->kernel * conv->kernel;
    job.slab_floats =
        job.filter * YD__ROUND_UP(conv->out_channels / conv->groups, cpu->kernels->lanes);
    size_t slabs = YD__MIN(yd__view_pixels(&op->y) / YD__WGRAD_SLAB_PIXELS,
                           YD__WGRAD_MAX_FLOATS / job.slab_floats);
    job.slabs = (int)YD__MAX(1, YD__MIN(slabs, (size_t)YD__WGRAD_MAX_SLABS));
    return job;
}

size_t yd__cpu_weight_gradient_bytes(const yd__cpu *cpu, const yd__conv_op *op)
{
    yd__wgrad_job job = yd__wgrad_shape(cpu, op);
    return job.slabs * job.slab_floats * sizeof(float);
}

static void yd__wgrad_sum_slab(void *context, int task, int thread)
{
    const yd__wgrad_job *job = (const yd__wgrad_job *)context;
    const yd__sweep *sweep = &job->sweep;
    const int slab = task / job->parts, part = task % job->parts, wide = job->kernels->panel_width;
    const int panels = YD__CEIL_DIV(sweep->target.c, wide),
              first = panels * part / job->parts * wide;
    const int end = YD__MIN(panels * (part + 1) / job->parts * wide, sweep->target.c);
    const size_t stop = yd__slab_start(sweep->cells, slab + 1, job->slabs);
    yd__sweep_scratch scratch =
        yd__sweep_scratch_of(&job->op->conv, wide, job->op->workspace, thread);
    float *sums = job->partials + slab * job->slab_floats;
    memset(sums + first * job->filter, 0,
           YD__ROUND_UP(end - first, job->kernels->lanes) * job->filter * sizeof(float));

    for (size_t start = yd__slab_start(sweep->cells, slab, job->slabs); start < stop;
         start += YD__BLOCK_PIXELS) {
        yd__patches patches =
            yd__sweep_gather(sweep, start, yd__block_pixels(start, stop), &scratch);
        for (int c = first; c < end; c += wide)
            job->kernels->correlate(&patches, yd__view_strip(&sweep->target, start, c),
                                    YD__MIN(end - c, wide), sums + c * job->filter, scratch.panel);
    }
}

static void yd__wgrad_add_panel(void *context, int panel, int thread)
{
    const yd__wgrad_job *job = (const yd__wgrad_job *)context;
    const int first = panel * job->kernels->panel_width;
    const int width = YD__MIN(job->sweep.target.c - first, job->kernels->panel_width);
    const size_t padded = (size_t)YD__ROUND_UP(width, job->kernels->lanes);
    const size_t channels = (size_t)job->sweep.source.c, taps = job->filter / channels;
    const yd__strip total = {job->partials + first * job->filter, padded};
    (void)thread;
    for (int slab = 1; slab < job->slabs; slab++) {
        yd__strip part = {total.data + slab * job->slab_floats, padded};
        job->kernels->transfer(total, part, (int)job->filter, (int)padded, true);
    }
    for (size_t k = 0; k < channels; k++) {
        for (int c = 0; c < width; c++) {
            float *to = job->gradient + (first + c) * job->filter + k * taps;
            const float *from = total.data + k * padded + c;
            for (size_t tap = 0; tap < taps; tap++) to[tap] += from[tap * channels * padded];
        }
    }
}

void yd__cpu_conv_backward_weights(yd__device *device, const yd__conv_op *op)
{
    yd__cpu *cpu = yd__cpu_of(device);
    const yd__conv *conv = &op->conv;
    const yd__sweep_axis axis = yd__sweep_forward_axis(conv);
    const int wide = cpu->kernels->panel_width, out = conv->out_channels / conv->groups;
    const int panels = YD__CEIL_DIV(out, wide);
    if (op->y.n == 0) return;

    yd__wgrad_job job = yd__wgrad_shape(cpu, op);
    int cached_parts =
        (int)YD__MIN(YD__CEIL_DIV(job.slab_floats, YD__WGRAD_CACHED_FLOATS), (size_t)panels);
    job.parts = YD__MAX(cached_parts, yd__cpu_panel_parts(cpu, job.slabs, panels));
    job.partials = (float *)((char *)op->workspace +
                             yd__pool_size(cpu->pool) * yd__sweep_scratch_bytes(conv, wide));
    for (int group = 0; group < conv->groups; group++) {
        job.sweep = yd__sweep_make(axis, axis, &op->x, &op->y, group, conv->groups);
        job.gradient = op->weight_gradient + group * job.filter * out;
        yd__pool_run(cpu->pool, job.slabs * job.parts, yd__wgrad_sum_slab, &job);
        yd__pool_run(cpu->pool, panels, yd__wgrad_add_panel, &job);
    }
    if (op->bias_gradient) yd__cpu_add_channel_sums(cpu, &op->y, op->workspace, op->bias_gradient);
}

/* ======== src/cpu/decode.c ======== */


/* ======== src/cpu/decode.h ======== */

/* The decode op of the CPU backend. */
#ifndef YD__CPU_DECODE_H
#define YD__CPU_DECODE_H

YD__SHARED void yd__cpu_decode(yd__device *device, const yd__decode_op *op);

#endif

/* ======== src/cpu/decode.c, continued ======== */

/* Returns the end of the rows that it wrote. */
static float *yd__decode_anchor(const yd__decode_op *op, int image, int level, int anchor,
                                float *row)
{
    const yd__heads *heads = &op->heads;
    const yd__view *view = &heads->levels[level];
    int size = yd__slot_size(heads);
    for (int y = 0; y < view->h; y++)
        for (int x = 0; x < view->w; x++) {
            const float *logits =
                (const float *)view->data + yd__slot_offset(heads, view, image, anchor, y, x);
            if (!(yd__slot_sigmoid(logits[YD__SLOT_OBJECT]) > op->threshold)) continue;
            yd__slot_decode_box(logits, yd__slot_anchor(heads, level, anchor),
                                heads->strides[level], y, x, row);
            for (int i = YD__SLOT_OBJECT; i < size; i++) row[i] = yd__slot_sigmoid(logits[i]);
            row += size;
        }
    return row;
}

static void yd__decode_image(void *context, int image, int thread)
{
    (void)thread;
    const yd__decode_op *op = (const yd__decode_op *)context;
    int size = yd__slot_size(&op->heads);
    float *first = op->rows + image * yd__image_slots(&op->heads) * size, *end = first;
    for (int level = 0; level < op->heads.level_count; level++)
        for (int anchor = 0; anchor < op->heads.anchor_count; anchor++)
            end = yd__decode_anchor(op, image, level, anchor, end);
    op->row_counts[image] = (int32_t)((end - first) / size);
}

void yd__cpu_decode(yd__device *device, const yd__decode_op *op)
{
    yd__decode_op context = *op;
    yd__pool_run(yd__cpu_of(device)->pool, op->heads.levels[0].n, yd__decode_image, &context);
}

/* ======== src/cpu/device.c ======== */



/* ======== src/cpu/loss.h ======== */

/* The loss ops of the CPU backend. */
#ifndef YD__CPU_LOSS_H
#define YD__CPU_LOSS_H

YD__SHARED size_t yd__cpu_loss_workspace(yd__device *device, const yd__heads *heads);
YD__SHARED void yd__cpu_loss_count(yd__device *device, const yd__loss_op *op);
YD__SHARED void yd__cpu_loss(yd__device *device, const yd__loss_op *op);

#endif

/* ======== src/cpu/render.h ======== */

#ifndef YD__CPU_RENDER_H
#define YD__CPU_RENDER_H

/* The backend's `render`. Writes channels 0 to 2 of each pixel, and nothing else of the pitch. */
YD__SHARED void yd__cpu_render(yd__device *device, const yd__recipe *recipes, const uint8_t *pixels,
                               const yd__view *images);

#endif

/* ======== src/cpu/device.c, continued ======== */

#include <string.h>
#include <sys/mman.h>

enum {
    YD__CPU_HUGE_PAGE = 2 << 20,
    /* Few images at a time keep a layer's output in the cache for the next one. */
    YD__CPU_CHUNK_BYTES_PER_THREAD = 16 << 20
};

static void yd__cpu_close(yd__device *device)
{
    yd__pool_destroy(yd__cpu_of(device)->pool);
    yd__free(device);
}

static void *yd__cpu_alloc(yd__device *device, size_t bytes)
{
    char *memory = (char *)yd__alloc_aligned(bytes);
    (void)device;
#ifdef MADV_HUGEPAGE
    /* A step sweeps hundreds of megabytes, far more than the TLB covers with small pages. */
    size_t skip = -(uintptr_t)memory % YD__CPU_HUGE_PAGE;
    if (memory && bytes > skip + YD__CPU_HUGE_PAGE)
        madvise(memory + skip, (bytes - skip) / YD__CPU_HUGE_PAGE * YD__CPU_HUGE_PAGE,
                MADV_HUGEPAGE);
#endif
    return memory;
}

static void *yd__cpu_alloc_host(yd__device *device, size_t bytes)
{
    (void)device;
    return yd__alloc_aligned(bytes);
}

static void yd__cpu_free(yd__device *device, void *memory)
{
    (void)device;
    yd__free_aligned(memory);
}

static void yd__cpu_copy(yd__device *device, void *to, const void *from, size_t bytes)
{
    (void)device;
    if (bytes > 0) memcpy(to, from, bytes);
}

static void yd__cpu_zero(yd__device *device, void *memory, size_t bytes)
{
    (void)device;
    if (bytes > 0) memset(memory, 0, bytes);
}

static uint64_t yd__cpu_mark(yd__device *device)
{
    (void)device;
    return 1;
}

static bool yd__cpu_reached(yd__device *device, uint64_t mark)
{
    (void)device;
    (void)mark;
    return true;
}

static yd__status yd__cpu_wait(yd__device *device, uint64_t mark, yd__error *err)
{
    const yd__cpu *cpu = yd__cpu_of(device);
    (void)mark;
    if (cpu->status != YD__OK) *err = cpu->error;
    return cpu->status;
}

static void yd__cpu_all_reduce(yd__device *device, void *data, size_t count, yd__sum_type type)
{
    yd__cpu *cpu = yd__cpu_of(device);
    if (cpu->status == YD__OK && cpu->settings.host_sum)
        cpu->status = cpu->settings.host_sum(cpu->settings.group, data, count, type, &cpu->error);
}

static const yd__backend yd__cpu_backend = {
    YD__BACKEND_VERSION,
    yd__cpu_close,
    yd__cpu_alloc,
    yd__cpu_free,
    yd__cpu_alloc_host,
    yd__cpu_free,
    yd__cpu_copy,
    yd__cpu_copy,
    yd__cpu_zero,
    yd__cpu_mark,
    yd__cpu_reached,
    yd__cpu_wait,
    yd__cpu_all_reduce,
    yd__cpu_render,
    yd__cpu_packed_bytes,
    yd__cpu_pack,
    yd__cpu_conv_workspace,
    yd__cpu_conv_forward,
    yd__cpu_conv_backward_data,
    yd__cpu_conv_backward_weights,
    yd__cpu_bn_fold,
    yd__cpu_bn_forward,
    yd__cpu_bn_backward_sums,
    yd__cpu_bn_backward,
    yd__cpu_max_pool_forward,
    yd__cpu_max_pool_backward,
    yd__cpu_upsample_forward,
    yd__cpu_upsample_backward,
    yd__cpu_focus_forward,
    yd__cpu_focus_backward,
    yd__cpu_zero_view,
    yd__cpu_loss_workspace,
    yd__cpu_loss_count,
    yd__cpu_loss,
    yd__cpu_decode,
    yd__cpu_clip,
    yd__cpu_update,
    yd__cpu_ema,
    yd__cpu_scale,
};

static yd__status yd__cpu_pick_kernels(const char *name, const yd__cpu_kernels **kernels,
                                       yd__error *err)
{
    const yd__cpu_kernels *fastest_first[] = {yd__cpu_kernels_avx512(), yd__cpu_kernels_avx2(),
                                              yd__cpu_kernels_neon(), yd__cpu_kernels_plain()};
    char names[64] = "";
    for (int i = 0; i < YD__COUNT(fastest_first); i++) {
        *kernels = fastest_first[i];
        if (!*kernels) continue;
        if (!name || strcmp(name, (*kernels)->name) == 0) return YD__OK;
        size_t used = strlen(names);
        yd__format(names + used, sizeof names - used, "%s%s", used ? ", " : "", (*kernels)->name);
    }
    return YD__FAIL(err, YD__ERR_ARG, "this processor has no '%s' kernels; it has %s", name, names);
}

yd__status yd__cpu_open(const yd__device_settings *settings, yd__device **device, yd__error *err)
{
    const yd__cpu_kernels *kernels = NULL;
    YD__TRY(yd__cpu_pick_kernels(settings->kernels, &kernels, err));
    yd__cpu *cpu = YD__NEW(yd__cpu, 1);
    if (!cpu) return YD__FAIL_MEMORY(err);
    yd__status status = yd__pool_create(settings->threads, &cpu->pool, err);
    if (status != YD__OK) {
        yd__free(cpu);
        return status;
    }
    int threads = yd__pool_size(cpu->pool);
    cpu->kernels = kernels;
    cpu->settings = *settings;
    cpu->device.ops = &yd__cpu_backend;
    cpu->device.element_bytes = sizeof(float);
    cpu->device.chunk_bytes = (size_t)threads * YD__CPU_CHUNK_BYTES_PER_THREAD;
    yd__format(cpu->device.description, sizeof cpu->device.description, "CPU (%s, %d thread%s)",
               kernels->name, threads, threads == 1 ? "" : "s");
    *device = &cpu->device;
    return YD__OK;
}

/* ======== src/cpu/kernels_avx2.c ======== */


#ifdef __x86_64__
#include <immintrin.h>
#include <string.h>

#define YD__ISA avx2
#define YD__LANES 8
#define YD__TILE_VECTORS 2
#define YD__TARGET __attribute__((target("avx2,fma")))
#define YD__FMA _mm256_fmadd_ps
#define YD__LOWER _mm256_min_ps
#define YD__HIGHER _mm256_max_ps
#define YD__AVX2_MASK(count)                                                                       \
    _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
#define YD__LOAD_PART(from, count) _mm256_maskload_ps(from, YD__AVX2_MASK(count))
#define YD__STORE_PART(to, value, count) _mm256_maskstore_ps(to, YD__AVX2_MASK(count), value)

/* ======== src/cpu/simd.inc ======== */

/* The kernel template. Its includer names an instruction set:
 *
 *   YD__ISA           its name, which ends every symbol
 *   YD__LANES         floats per vector
 *   YD__TILE_VECTORS  the widest tile, in vectors: 2 with 16 registers, 4 with 32
 *
 * and may give YD__TARGET (a function attribute) and intrinsics for YD__FMA, YD__LOWER, YD__HIGHER,
 * YD__LOAD_PART and YD__STORE_PART. The rest is the compiler's generic vectors. */

#define YD__PASTE_NOW(name, isa) yd__simd_##name##_##isa
#define YD__PASTE(name, isa) YD__PASTE_NOW(name, isa)
#define YD__SIMD(name) YD__PASTE(name, YD__ISA)
#define YD__QUOTE_NOW(isa) #isa
#define YD__QUOTE(isa) YD__QUOTE_NOW(isa)
#ifndef YD__TARGET
#define YD__TARGET
#endif
#define YD__KERNEL static YD__TARGET
#define YD__SIMD_INLINE static inline __attribute__((always_inline)) YD__TARGET
#define YD__VECTOR YD__SIMD(vector)
#define YD__BITS YD__SIMD(bits)


/* ======== src/cpu/simd_vector.inc ======== */

/* Vector arithmetic. A partial vector takes the same instructions as a whole one, so an element's
 * bits never depend on where a piece of work begins or ends. */

typedef float YD__VECTOR __attribute__((vector_size(4 * YD__LANES)));
typedef uint32_t YD__BITS __attribute__((vector_size(4 * YD__LANES)));
typedef float YD__SIMD(unaligned)
    __attribute__((vector_size(4 * YD__LANES), aligned(4), may_alias));

YD__SIMD_INLINE YD__VECTOR YD__SIMD(splat)(float value)
{
    YD__VECTOR zero = YD__ZERO;
    return value - zero; /* exact even for -0, so it compiles to a bare broadcast */
}

/* A `count` of YD__LANES or more means all; the lanes past it are 0. */
YD__SIMD_INLINE YD__VECTOR YD__SIMD(load)(const float *from, int count)
{
    if (count >= YD__LANES) return *(const YD__SIMD(unaligned) *)from;
#ifdef YD__LOAD_PART
    return YD__LOAD_PART(from, count);
#else
    YD__VECTOR part = YD__ZERO;
    for (int i = 0; i < count; i++) part[i] = from[i];
    return part;
#endif
}

YD__SIMD_INLINE void YD__SIMD(store)(float *to, YD__VECTOR value, int count)
{
    if (count >= YD__LANES) {
        *(YD__SIMD(unaligned) *)to = value;
        return;
    }
#ifdef YD__STORE_PART
    YD__STORE_PART(to, value, count);
#else
    for (int i = 0; i < count; i++) to[i] = value[i];
#endif
}

YD__SIMD_INLINE void YD__SIMD(put)(float *to, YD__VECTOR value, int count, bool accumulate)
{
    if (accumulate) value += YD__SIMD(load)(to, count);
    YD__SIMD(store)(to, value, count);
}

YD__SIMD_INLINE YD__VECTOR YD__SIMD(fma)(YD__VECTOR a, YD__VECTOR b, YD__VECTOR c)
{
#ifdef YD__FMA
    return YD__FMA(a, b, c);
#else
    return a * b + c;
#endif
}

/* a > b ? then : otherwise */
YD__SIMD_INLINE YD__VECTOR YD__SIMD(if_above)(YD__VECTOR a, YD__VECTOR b, YD__VECTOR then,
                                              YD__VECTOR otherwise)
{
    YD__BITS above = (YD__BITS)(a > b);
    return (YD__VECTOR)((above & (YD__BITS)then) | (~above & (YD__BITS)otherwise));
}

YD__SIMD_INLINE YD__VECTOR YD__SIMD(clamp)(YD__VECTOR x, float low, float high)
{
    YD__VECTOR floor = YD__SIMD(splat)(low), ceiling = YD__SIMD(splat)(high);
#ifdef YD__LOWER
    return YD__LOWER(YD__HIGHER(x, floor), ceiling);
#else
    return YD__SIMD(if_above)(x, ceiling, ceiling, YD__SIMD(if_above)(x, floor, x, floor));
#endif
}

/* Within 3e-7. The clamp keeps what follows clear of denormals, which are slow. */
YD__SIMD_INLINE YD__VECTOR YD__SIMD(sigmoid)(YD__VECTOR x)
{
    /* exp(-x) = 2^n / exp(r). Adding 1.5 * 2^23 rounds n and leaves it in the low bits. */
    YD__VECTOR rounder = YD__SIMD(splat)(12582912.0f);
    x = YD__SIMD(clamp)(x, -40, 40);
    YD__VECTOR shifted = YD__SIMD(fma)(x, YD__SIMD(splat)(-1.44269504f), rounder);
    YD__VECTOR r = YD__SIMD(fma)(shifted - rounder, YD__SIMD(splat)(0.693147181f), x);

    YD__VECTOR series = YD__SIMD(splat)(1.0f / 720);
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(-1.0f / 120));
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(1.0f / 24));
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(-1.0f / 6));
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(0.5f));
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(-1));
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(1));
    return 1.0f / (1.0f + (YD__VECTOR)((YD__BITS)series + ((YD__BITS)shifted << 23)));
}

YD__SIMD_INLINE YD__VECTOR YD__SIMD(activation)(yd__activation activation, YD__VECTOR u)
{
    if (activation.kind == YD__ACT_SILU) return u * YD__SIMD(sigmoid)(u);
    if (activation.kind == YD__ACT_NONE) return u;
    if (activation.kind == YD__ACT_HARDSWISH) return u * YD__SIMD(clamp)(u + 3.0f, 0, 6) / 6.0f;
    return YD__SIMD(if_above)(u, YD__SIMD(splat)(0), u, u * activation.slope);
}

YD__SIMD_INLINE YD__VECTOR YD__SIMD(derivative)(yd__activation activation, YD__VECTOR u)
{
    YD__VECTOR zero = YD__SIMD(splat)(0), one = YD__SIMD(splat)(1);
    if (activation.kind == YD__ACT_SILU) {
        YD__VECTOR s = YD__SIMD(sigmoid)(u);
        return s * YD__SIMD(fma)(u, one - s, one);
    }
    if (activation.kind == YD__ACT_NONE) return one;
    if (activation.kind == YD__ACT_HARDSWISH) {
        YD__VECTOR ramp = YD__SIMD(if_above)(YD__SIMD(splat)(3), u, u / 3.0f + 0.5f, one);
        return YD__SIMD(if_above)(u, YD__SIMD(splat)(-3), ramp, zero);
    }
    return YD__SIMD(if_above)(u, zero, one, YD__SIMD(splat)(activation.slope));
}

/* ======== src/cpu/simd_conv.inc ======== */

/* The two products behind all three passes of a convolution. Both keep a tile of `rows` x `vectors`
 * sums in registers, and feed it `rows` broadcasts and `vectors` loads per step. Both counts are
 * constants after inlining, and the loops over them must unroll for the tile to be registers. */

#define YD__UNROLL _Pragma("GCC unroll 12")
/* Narrow panels get taller tiles, so that enough sums are in flight to hide the FMA's latency. */
#define YD__TILE_ROWS(vectors) (2 * (vectors) <= YD__TILE_VECTORS ? 12 : 6)

YD__SIMD_INLINE void YD__SIMD(tile_step)(YD__VECTOR sums[YD__TILE_VECTORS], int vectors,
                                         float scalar, const YD__VECTOR row[YD__TILE_VECTORS])
{
    YD__VECTOR broadcast = YD__SIMD(splat)(scalar);
    YD__UNROLL
    for (int v = 0; v < vectors; v++) sums[v] = YD__SIMD(fma)(broadcast, row[v], sums[v]);
}

YD__SIMD_INLINE void YD__SIMD(tile_load)(YD__VECTOR row[YD__TILE_VECTORS], int vectors,
                                         const float *from)
{
    YD__UNROLL
    for (int v = 0; v < vectors; v++)
        row[v] = YD__SIMD(load)(from + (size_t)v * YD__LANES, YD__LANES);
}

YD__SIMD_INLINE void YD__SIMD(tile_put)(float *to, const YD__VECTOR row[YD__TILE_VECTORS],
                                        int vectors, int width, bool accumulate)
{
    YD__UNROLL
    for (int v = 0; v < vectors; v++) {
        int count = v + 1 < vectors ? YD__LANES : width - v * YD__LANES;
        YD__SIMD(put)(to + (size_t)v * YD__LANES, row[v], count, accumulate);
    }
}

YD__SIMD_INLINE void YD__SIMD(multiply_tiles)(int vectors, const yd__patches *patches,
                                              const float *panel, int width, float *const *targets,
                                              int first, bool accumulate)
{
    const int rows = YD__TILE_ROWS(vectors), pixels = patches->pixels;
    const size_t depth = (size_t)patches->depth, segments = (size_t)patches->segments;
    for (int pixel = 0; pixel < pixels; pixel += rows) {
        YD__VECTOR sums[12][YD__TILE_VECTORS], weights[YD__TILE_VECTORS];
        YD__UNROLL
        for (int r = 0; r < rows; r++) {
            YD__UNROLL
            for (int v = 0; v < vectors; v++) sums[r][v] = YD__SIMD(splat)(0);
        }

        const float *next = panel;
        for (size_t segment = 0; segment < segments; segment++) {
            const float *const *starts = patches->starts + segment * YD__BLOCK_PIXELS + pixel;
            size_t k = 0;
            do {
                YD__SIMD(tile_load)(weights, vectors, next);
                next += (size_t)vectors * YD__LANES;
                YD__UNROLL
                for (int r = 0; r < rows; r++)
                    YD__SIMD(tile_step)(sums[r], vectors, starts[r][k], weights);
            } while (++k < depth);
        }

        YD__UNROLL
        for (int r = 0; r < rows; r++)
            if (pixel + r < pixels)
                YD__SIMD(tile_put)(targets[pixel + r] + first, sums[r], vectors, width, accumulate);
    }
}

YD__SIMD_INLINE void YD__SIMD(correlate_tile)(int rows, int vectors, const float *const *starts,
                                              int pixels, int k, const float *gradient,
                                              float *panel)
{
    const int width = vectors * YD__LANES;
    YD__VECTOR sums[12][YD__TILE_VECTORS], row[YD__TILE_VECTORS];
    YD__UNROLL
    for (int r = 0; r < rows; r++) {
        YD__UNROLL
        for (int v = 0; v < vectors; v++) sums[r][v] = YD__SIMD(splat)(0);
    }

    const float *const *end = starts + pixels;
    do {
        const float *source = *starts + k;
        YD__SIMD(tile_load)(row, vectors, gradient);
        gradient += width;
        YD__UNROLL
        for (int r = 0; r < rows; r++) YD__SIMD(tile_step)(sums[r], vectors, source[r], row);
    } while (++starts < end);

    YD__UNROLL
    for (int r = 0; r < rows; r++)
        YD__SIMD(tile_put)(panel + (size_t)r * width, sums[r], vectors, width, true);
}

YD__SIMD_INLINE void YD__SIMD(correlate_tiles)(int vectors, const yd__patches *patches,
                                               yd__strip gradient, int width, float *panel,
                                               float *scratch)
{
    const int tall = YD__TILE_ROWS(vectors), medium = tall * 2 / 3, padded = vectors * YD__LANES;
    const int pixels = patches->pixels, depth = patches->depth;

    /* In place, a pitch of a power of two would crowd the gradient into a few cache sets. */
    for (int pixel = 0; pixel < pixels; pixel++) {
        const float *from = gradient.data + pixel * gradient.pitch;
        float *to = scratch + (size_t)pixel * padded;
        YD__UNROLL
        for (int c = 0; c < padded; c += YD__LANES)
            YD__SIMD(store)(to + c, YD__SIMD(load)(from + c, width - c), YD__LANES);
    }

    for (int segment = 0; segment < patches->segments; segment++) {
        const float *const *starts = patches->starts + (size_t)segment * YD__BLOCK_PIXELS;
        for (int k = 0, rows = 0; k < depth; k += rows, panel += (size_t)rows * padded) {
            /* Tall and medium tiles cover any multiple of 8 without a thin one. */
            int left = depth - k;
            if (left >= tall && left != 2 * medium)
                YD__SIMD(correlate_tile)(rows = tall, vectors, starts, pixels, k, scratch, panel);
            else if (left >= medium)
                YD__SIMD(correlate_tile)(rows = medium, vectors, starts, pixels, k, scratch, panel);
            else if (left >= 6)
                YD__SIMD(correlate_tile)(rows = 6, vectors, starts, pixels, k, scratch, panel);
            else
                YD__SIMD(correlate_tile)(rows = 1, vectors, starts, pixels, k, scratch, panel);
        }
    }
}

#define YD__BY_WIDTH(tiles, width, ...)                                                            \
    do {                                                                                           \
        if ((width) > (YD__TILE_VECTORS - 1) * YD__LANES)                                          \
            tiles(YD__TILE_VECTORS, __VA_ARGS__);                                                  \
        else if ((width) <= YD__LANES)                                                             \
            tiles(1, __VA_ARGS__);                                                                 \
        else if ((width) <= 2 * YD__LANES)                                                         \
            tiles(2, __VA_ARGS__);                                                                 \
        else                                                                                       \
            tiles(YD__TILE_VECTORS - 1, __VA_ARGS__);                                              \
    } while (0)

YD__KERNEL void YD__SIMD(multiply)(const yd__patches *patches, const float *panel, int width,
                                   float *const *targets, int first, bool accumulate)
{
    YD__BY_WIDTH(YD__SIMD(multiply_tiles), width, patches, panel, width, targets, first,
                 accumulate);
}

YD__KERNEL void YD__SIMD(correlate)(const yd__patches *patches, yd__strip gradient, int width,
                                    float *panel, float *scratch)
{
    YD__BY_WIDTH(YD__SIMD(correlate_tiles), width, patches, gradient, width, panel, scratch);
}

/* ======== src/cpu/simd_pointwise.inc ======== */

/* The kernels that stream through memory once. They work on a copy of their arguments, which a
 * store cannot be taken to change. */

/* Runs `step(pixel, c, count, ...)` on each vector of each pixel, in memory order. */
#define YD__EACH_VECTOR(pixels, channels, step, ...)                                               \
    for (size_t pixel = 0; pixel < (size_t)(pixels); pixel++) {                                    \
        int c = 0;                                                                                 \
        for (; c + YD__LANES <= (channels); c += YD__LANES)                                        \
            step(pixel, c, YD__LANES, __VA_ARGS__);                                                \
        if (c < (channels)) step(pixel, c, (channels)-c, __VA_ARGS__);                             \
    }
#define YD__AT(strip) ((strip).data + pixel * (strip).pitch + c)
/* Sums are kept as floats for this many channels at a time. */
#define YD__SUM_CHANNELS 256

YD__SIMD_INLINE void YD__SIMD(activate_step)(size_t pixel, int c, int count, const yd__pointwise *w)
{
    YD__VECTOR scale = w->scale ? YD__SIMD(load)(w->scale + c, count) : YD__SIMD(splat)(1);
    YD__VECTOR shift = w->shift ? YD__SIMD(load)(w->shift + c, count) : YD__SIMD(splat)(0);
    YD__VECTOR u = YD__SIMD(fma)(YD__SIMD(load)(YD__AT(w->z), count), scale, shift);
    YD__VECTOR y = YD__SIMD(activation)(w->activation, u);
    if (w->residual.data) y += YD__SIMD(load)(YD__AT(w->residual), count);
    YD__SIMD(store)(YD__AT(w->y), y, count);
}

YD__KERNEL void YD__SIMD(activate)(const yd__pointwise *work)
{
    const yd__pointwise w = *work;
    YD__EACH_VECTOR(w.pixels, w.channels, YD__SIMD(activate_step), &w)
}

/* The gradient of u, given z and the gradient of y. */
YD__SIMD_INLINE YD__VECTOR YD__SIMD(inner_gradient)(int c, int count, const yd__pointwise *w,
                                                    YD__VECTOR z, YD__VECTOR y)
{
    YD__VECTOR u =
        YD__SIMD(fma)(z, YD__SIMD(load)(w->scale + c, count), YD__SIMD(load)(w->shift + c, count));
    return y * YD__SIMD(derivative)(w->activation, u);
}

YD__SIMD_INLINE void YD__SIMD(sum_step)(size_t pixel, int offset, int count, const yd__pointwise *w,
                                        int first, bool gradients, YD__VECTOR (*sums)[2])
{
    const int c = first + offset;
    YD__VECTOR z = YD__SIMD(load)(YD__AT(w->z), count), term = z;
    if (gradients) {
        term = YD__SIMD(inner_gradient)(c, count, w, z, YD__SIMD(load)(YD__AT(w->y), count));
        z -= YD__SIMD(load)(w->mean + c, count);
    }
    YD__VECTOR *pair = sums[(unsigned)offset / YD__LANES];
    pair[0] += term;
    pair[1] = YD__SIMD(fma)(term, z, pair[1]);
}

YD__SIMD_INLINE void YD__SIMD(sum)(const yd__pointwise *work, bool gradients, double *first,
                                   double *second)
{
    const yd__pointwise w = *work;
    for (int start = 0; start < w.channels; start += YD__SUM_CHANNELS) {
        const int channels = YD__MIN(w.channels - start, YD__SUM_CHANNELS);
        YD__VECTOR sums[YD__SUM_CHANNELS / YD__LANES][2];
        memset(sums, 0, YD__CEIL_DIV((size_t)channels, YD__LANES) * sizeof sums[0]);
        YD__EACH_VECTOR(w.pixels, channels, YD__SIMD(sum_step), &w, start, gradients, sums)
        for (size_t c = 0; c < (size_t)channels; c++) {
            first[start + c] += sums[c / YD__LANES][0][c % YD__LANES];
            second[start + c] += sums[c / YD__LANES][1][c % YD__LANES];
        }
    }
}

YD__KERNEL void YD__SIMD(sum_moments)(const yd__pointwise *work, double *first, double *second)
{
    YD__SIMD(sum)(work, false, first, second);
}

YD__KERNEL void YD__SIMD(sum_gradients)(const yd__pointwise *work, double *first, double *second)
{
    YD__SIMD(sum)(work, true, first, second);
}

YD__SIMD_INLINE void YD__SIMD(propagate_step)(size_t pixel, int c, int count,
                                              const yd__pointwise *w)
{
    YD__VECTOR z = YD__SIMD(load)(YD__AT(w->z), count), y = YD__SIMD(load)(YD__AT(w->y), count);
    YD__VECTOR through_statistics =
        YD__SIMD(fma)(z - YD__SIMD(load)(w->mean + c, count), YD__SIMD(load)(w->slope + c, count),
                      YD__SIMD(load)(w->offset + c, count));
    YD__VECTOR gradient = YD__SIMD(fma)(YD__SIMD(inner_gradient)(c, count, w, z, y),
                                        YD__SIMD(load)(w->scale + c, count), through_statistics);
    YD__SIMD(store)(YD__AT(w->z), gradient, count);
    if (w->residual.data) YD__SIMD(put)(YD__AT(w->residual), y, count, w->accumulate);
}

YD__KERNEL void YD__SIMD(propagate)(const yd__pointwise *work)
{
    const yd__pointwise w = *work;
    YD__EACH_VECTOR(w.pixels, w.channels, YD__SIMD(propagate_step), &w)
}

YD__SIMD_INLINE void YD__SIMD(transfer_step)(size_t pixel, int c, int count, yd__strip y,
                                             yd__strip z, bool accumulate)
{
    YD__SIMD(put)(YD__AT(y), YD__SIMD(load)(YD__AT(z), count), count, accumulate);
}

YD__KERNEL void YD__SIMD(transfer)(yd__strip y, yd__strip z, int pixels, int channels,
                                   bool accumulate){
    YD__EACH_VECTOR(pixels, channels, YD__SIMD(transfer_step), y, z, accumulate)}

YD__KERNEL void YD__SIMD(maximum)(const float *const *pixels, const uint8_t *tags, int count,
                                  int channels, float *largest, uint8_t *winners)
{
    for (int c = 0; c < channels; c += YD__LANES) {
        const int lanes = YD__MIN(channels - c, YD__LANES);
        YD__VECTOR best = YD__SIMD(load)(pixels[0] + c, lanes), tag = YD__SIMD(splat)(tags[0]);
        for (int i = 1; i < count; i++) {
            YD__VECTOR value = YD__SIMD(load)(pixels[i] + c, lanes);
            tag = YD__SIMD(if_above)(value, best, YD__SIMD(splat)(tags[i]), tag);
            best = YD__SIMD(if_above)(value, best, value, best);
        }
        YD__SIMD(store)(largest + c, best, lanes);
        if (!winners) continue;
        for (int lane = 0; lane < lanes; lane++) winners[c + lane] = (uint8_t)tag[lane];
    }
}

/* ======== src/cpu/simd.inc, continued ======== */

static const yd__cpu_kernels YD__SIMD(kernels) = {
    YD__QUOTE(YD__ISA),
    YD__LANES,
    (YD__TILE_VECTORS * YD__LANES),
    YD__SIMD(multiply),
    YD__SIMD(correlate),
    YD__SIMD(activate),
    YD__SIMD(sum_moments),
    YD__SIMD(sum_gradients),
    YD__SIMD(propagate),
    YD__SIMD(transfer),
    YD__SIMD(maximum),
};

#undef YD__ISA
#undef YD__LANES
#undef YD__TILE_VECTORS
#undef YD__TARGET
#undef YD__FMA
#undef YD__LOWER
#undef YD__HIGHER
#undef YD__LOAD_PART
#undef YD__STORE_PART

/* ======== src/cpu/kernels_avx2.c, continued ======== */

#endif

const yd__cpu_kernels *yd__cpu_kernels_avx2(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return &yd__simd_kernels_avx2;
#endif
    return NULL;
}

/* ======== src/cpu/kernels_avx512.c ======== */


#ifdef __x86_64__
#include <immintrin.h>
#include <string.h>

#define YD__ISA avx512
#define YD__LANES 16
#define YD__TILE_VECTORS 4
#define YD__TARGET __attribute__((target("avx512f,avx512dq,avx2,fma")))
#define YD__FMA _mm512_fmadd_ps
/* The masked forms, because g++ 12 warns of an uninitialised value inside the plain ones. */
#define YD__LOWER(a, b) _mm512_maskz_min_ps((__mmask16)0xFFFF, a, b)
#define YD__HIGHER(a, b) _mm512_maskz_max_ps((__mmask16)0xFFFF, a, b)
#define YD__AVX512_MASK(count) ((__mmask16)((1u << (count)) - 1))
#define YD__LOAD_PART(from, count) _mm512_maskz_loadu_ps(YD__AVX512_MASK(count), from)
#define YD__STORE_PART(to, value, count) _mm512_mask_storeu_ps(to, YD__AVX512_MASK(count), value)

/* ======== src/cpu/simd.inc ======== */

/* The kernel template. Its includer names an instruction set:
 *
 *   YD__ISA           its name, which ends every symbol
 *   YD__LANES         floats per vector
 *   YD__TILE_VECTORS  the widest tile, in vectors: 2 with 16 registers, 4 with 32
 *
 * and may give YD__TARGET (a function attribute) and intrinsics for YD__FMA, YD__LOWER, YD__HIGHER,
 * YD__LOAD_PART and YD__STORE_PART. The rest is the compiler's generic vectors. */

#define YD__PASTE_NOW(name, isa) yd__simd_##name##_##isa
#define YD__PASTE(name, isa) YD__PASTE_NOW(name, isa)
#define YD__SIMD(name) YD__PASTE(name, YD__ISA)
#define YD__QUOTE_NOW(isa) #isa
#define YD__QUOTE(isa) YD__QUOTE_NOW(isa)
#ifndef YD__TARGET
#define YD__TARGET
#endif
#define YD__KERNEL static YD__TARGET
#define YD__SIMD_INLINE static inline __attribute__((always_inline)) YD__TARGET
#define YD__VECTOR YD__SIMD(vector)
#define YD__BITS YD__SIMD(bits)


/* ======== src/cpu/simd_vector.inc ======== */

/* Vector arithmetic. A partial vector takes the same instructions as a whole one, so an element's
 * bits never depend on where a piece of work begins or ends. */

typedef float YD__VECTOR __attribute__((vector_size(4 * YD__LANES)));
typedef uint32_t YD__BITS __attribute__((vector_size(4 * YD__LANES)));
typedef float YD__SIMD(unaligned)
    __attribute__((vector_size(4 * YD__LANES), aligned(4), may_alias));

YD__SIMD_INLINE YD__VECTOR YD__SIMD(splat)(float value)
{
    YD__VECTOR zero = YD__ZERO;
    return value - zero; /* exact even for -0, so it compiles to a bare broadcast */
}

/* A `count` of YD__LANES or more means all; the lanes past it are 0. */
YD__SIMD_INLINE YD__VECTOR YD__SIMD(load)(const float *from, int count)
{
    if (count >= YD__LANES) return *(const YD__SIMD(unaligned) *)from;
#ifdef YD__LOAD_PART
    return YD__LOAD_PART(from, count);
#else
    YD__VECTOR part = YD__ZERO;
    for (int i = 0; i < count; i++) part[i] = from[i];
    return part;
#endif
}

YD__SIMD_INLINE void YD__SIMD(store)(float *to, YD__VECTOR value, int count)
{
    if (count >= YD__LANES) {
        *(YD__SIMD(unaligned) *)to = value;
        return;
    }
#ifdef YD__STORE_PART
    YD__STORE_PART(to, value, count);
#else
    for (int i = 0; i < count; i++) to[i] = value[i];
#endif
}

YD__SIMD_INLINE void YD__SIMD(put)(float *to, YD__VECTOR value, int count, bool accumulate)
{
    if (accumulate) value += YD__SIMD(load)(to, count);
    YD__SIMD(store)(to, value, count);
}

YD__SIMD_INLINE YD__VECTOR YD__SIMD(fma)(YD__VECTOR a, YD__VECTOR b, YD__VECTOR c)
{
#ifdef YD__FMA
    return YD__FMA(a, b, c);
#else
    return a * b + c;
#endif
}

/* a > b ? then : otherwise */
YD__SIMD_INLINE YD__VECTOR YD__SIMD(if_above)(YD__VECTOR a, YD__VECTOR b, YD__VECTOR then,
                                              YD__VECTOR otherwise)
{
    YD__BITS above = (YD__BITS)(a > b);
    return (YD__VECTOR)((above & (YD__BITS)then) | (~above & (YD__BITS)otherwise));
}

YD__SIMD_INLINE YD__VECTOR YD__SIMD(clamp)(YD__VECTOR x, float low, float high)
{
    YD__VECTOR floor = YD__SIMD(splat)(low), ceiling = YD__SIMD(splat)(high);
#ifdef YD__LOWER
    return YD__LOWER(YD__HIGHER(x, floor), ceiling);
#else
    return YD__SIMD(if_above)(x, ceiling, ceiling, YD__SIMD(if_above)(x, floor, x, floor));
#endif
}

/* Within 3e-7. The clamp keeps what follows clear of denormals, which are slow. */
YD__SIMD_INLINE YD__VECTOR YD__SIMD(sigmoid)(YD__VECTOR x)
{
    /* exp(-x) = 2^n / exp(r). Adding 1.5 * 2^23 rounds n and leaves it in the low bits. */
    YD__VECTOR rounder = YD__SIMD(splat)(12582912.0f);
    x = YD__SIMD(clamp)(x, -40, 40);
    YD__VECTOR shifted = YD__SIMD(fma)(x, YD__SIMD(splat)(-1.44269504f), rounder);
    YD__VECTOR r = YD__SIMD(fma)(shifted - rounder, YD__SIMD(splat)(0.693147181f), x);

    YD__VECTOR series = YD__SIMD(splat)(1.0f / 720);
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(-1.0f / 120));
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(1.0f / 24));
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(-1.0f / 6));
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(0.5f));
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(-1));
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(1));
    return 1.0f / (1.0f + (YD__VECTOR)((YD__BITS)series + ((YD__BITS)shifted << 23)));
}

YD__SIMD_INLINE YD__VECTOR YD__SIMD(activation)(yd__activation activation, YD__VECTOR u)
{
    if (activation.kind == YD__ACT_SILU) return u * YD__SIMD(sigmoid)(u);
    if (activation.kind == YD__ACT_NONE) return u;
    if (activation.kind == YD__ACT_HARDSWISH) return u * YD__SIMD(clamp)(u + 3.0f, 0, 6) / 6.0f;
    return YD__SIMD(if_above)(u, YD__SIMD(splat)(0), u, u * activation.slope);
}

YD__SIMD_INLINE YD__VECTOR YD__SIMD(derivative)(yd__activation activation, YD__VECTOR u)
{
    YD__VECTOR zero = YD__SIMD(splat)(0), one = YD__SIMD(splat)(1);
    if (activation.kind == YD__ACT_SILU) {
        YD__VECTOR s = YD__SIMD(sigmoid)(u);
        return s * YD__SIMD(fma)(u, one - s, one);
    }
    if (activation.kind == YD__ACT_NONE) return one;
    if (activation.kind == YD__ACT_HARDSWISH) {
        YD__VECTOR ramp = YD__SIMD(if_above)(YD__SIMD(splat)(3), u, u / 3.0f + 0.5f, one);
        return YD__SIMD(if_above)(u, YD__SIMD(splat)(-3), ramp, zero);
    }
    return YD__SIMD(if_above)(u, zero, one, YD__SIMD(splat)(activation.slope));
}

/* ======== src/cpu/simd_conv.inc ======== */

/* The two products behind all three passes of a convolution. Both keep a tile of `rows` x `vectors`
 * sums in registers, and feed it `rows` broadcasts and `vectors` loads per step. Both counts are
 * constants after inlining, and the loops over them must unroll for the tile to be registers. */

#define YD__UNROLL _Pragma("GCC unroll 12")
/* Narrow panels get taller tiles, so that enough sums are in flight to hide the FMA's latency. */
#define YD__TILE_ROWS(vectors) (2 * (vectors) <= YD__TILE_VECTORS ? 12 : 6)

YD__SIMD_INLINE void YD__SIMD(tile_step)(YD__VECTOR sums[YD__TILE_VECTORS], int vectors,
                                         float scalar, const YD__VECTOR row[YD__TILE_VECTORS])
{
    YD__VECTOR broadcast = YD__SIMD(splat)(scalar);
    YD__UNROLL
    for (int v = 0; v < vectors; v++) sums[v] = YD__SIMD(fma)(broadcast, row[v], sums[v]);
}

YD__SIMD_INLINE void YD__SIMD(tile_load)(YD__VECTOR row[YD__TILE_VECTORS], int vectors,
                                         const float *from)
{
    YD__UNROLL
    for (int v = 0; v < vectors; v++)
        row[v] = YD__SIMD(load)(from + (size_t)v * YD__LANES, YD__LANES);
}

YD__SIMD_INLINE void YD__SIMD(tile_put)(float *to, const YD__VECTOR row[YD__TILE_VECTORS],
                                        int vectors, int width, bool accumulate)
{
    YD__UNROLL
    for (int v = 0; v < vectors; v++) {
        int count = v + 1 < vectors ? YD__LANES : width - v * YD__LANES;
        YD__SIMD(put)(to + (size_t)v * YD__LANES, row[v], count, accumulate);
    }
}

YD__SIMD_INLINE void YD__SIMD(multiply_tiles)(int vectors, const yd__patches *patches,
                                              const float *panel, int width, float *const *targets,
                                              int first, bool accumulate)
{
    const int rows = YD__TILE_ROWS(vectors), pixels = patches->pixels;
    const size_t depth = (size_t)patches->depth, segments = (size_t)patches->segments;
    for (int pixel = 0; pixel < pixels; pixel += rows) {
        YD__VECTOR sums[12][YD__TILE_VECTORS], weights[YD__TILE_VECTORS];
        YD__UNROLL
        for (int r = 0; r < rows; r++) {
            YD__UNROLL
            for (int v = 0; v < vectors; v++) sums[r][v] = YD__SIMD(splat)(0);
        }

        const float *next = panel;
        for (size_t segment = 0; segment < segments; segment++) {
            const float *const *starts = patches->starts + segment * YD__BLOCK_PIXELS + pixel;
            size_t k = 0;
            do {
                YD__SIMD(tile_load)(weights, vectors, next);
                next += (size_t)vectors * YD__LANES;
                YD__UNROLL
                for (int r = 0; r < rows; r++)
                    YD__SIMD(tile_step)(sums[r], vectors, starts[r][k], weights);
            } while (++k < depth);
        }

        YD__UNROLL
        for (int r = 0; r < rows; r++)
            if (pixel + r < pixels)
                YD__SIMD(tile_put)(targets[pixel + r] + first, sums[r], vectors, width, accumulate);
    }
}

YD__SIMD_INLINE void YD__SIMD(correlate_tile)(int rows, int vectors, const float *const *starts,
                                              int pixels, int k, const float *gradient,
                                              float *panel)
{
    const int width = vectors * YD__LANES;
    YD__VECTOR sums[12][YD__TILE_VECTORS], row[YD__TILE_VECTORS];
    YD__UNROLL
    for (int r = 0; r < rows; r++) {
        YD__UNROLL
        for (int v = 0; v < vectors; v++) sums[r][v] = YD__SIMD(splat)(0);
    }

    const float *const *end = starts + pixels;
    do {
        const float *source = *starts + k;
        YD__SIMD(tile_load)(row, vectors, gradient);
        gradient += width;
        YD__UNROLL
        for (int r = 0; r < rows; r++) YD__SIMD(tile_step)(sums[r], vectors, source[r], row);
    } while (++starts < end);

    YD__UNROLL
    for (int r = 0; r < rows; r++)
        YD__SIMD(tile_put)(panel + (size_t)r * width, sums[r], vectors, width, true);
}

YD__SIMD_INLINE void YD__SIMD(correlate_tiles)(int vectors, const yd__patches *patches,
                                               yd__strip gradient, int width, float *panel,
                                               float *scratch)
{
    const int tall = YD__TILE_ROWS(vectors), medium = tall * 2 / 3, padded = vectors * YD__LANES;
    const int pixels = patches->pixels, depth = patches->depth;

    /* In place, a pitch of a power of two would crowd the gradient into a few cache sets. */
    for (int pixel = 0; pixel < pixels; pixel++) {
        const float *from = gradient.data + pixel * gradient.pitch;
        float *to = scratch + (size_t)pixel * padded;
        YD__UNROLL
        for (int c = 0; c < padded; c += YD__LANES)
            YD__SIMD(store)(to + c, YD__SIMD(load)(from + c, width - c), YD__LANES);
    }

    for (int segment = 0; segment < patches->segments; segment++) {
        const float *const *starts = patches->starts + (size_t)segment * YD__BLOCK_PIXELS;
        for (int k = 0, rows = 0; k < depth; k += rows, panel += (size_t)rows * padded) {
            /* Tall and medium tiles cover any multiple of 8 without a thin one. */
            int left = depth - k;
            if (left >= tall && left != 2 * medium)
                YD__SIMD(correlate_tile)(rows = tall, vectors, starts, pixels, k, scratch, panel);
            else if (left >= medium)
                YD__SIMD(correlate_tile)(rows = medium, vectors, starts, pixels, k, scratch, panel);
            else if (left >= 6)
                YD__SIMD(correlate_tile)(rows = 6, vectors, starts, pixels, k, scratch, panel);
            else
                YD__SIMD(correlate_tile)(rows = 1, vectors, starts, pixels, k, scratch, panel);
        }
    }
}

#define YD__BY_WIDTH(tiles, width, ...)                                                            \
    do {                                                                                           \
        if ((width) > (YD__TILE_VECTORS - 1) * YD__LANES)                                          \
            tiles(YD__TILE_VECTORS, __VA_ARGS__);                                                  \
        else if ((width) <= YD__LANES)                                                             \
            tiles(1, __VA_ARGS__);                                                                 \
        else if ((width) <= 2 * YD__LANES)                                                         \
            tiles(2, __VA_ARGS__);                                                                 \
        else                                                                                       \
            tiles(YD__TILE_VECTORS - 1, __VA_ARGS__);                                              \
    } while (0)

YD__KERNEL void YD__SIMD(multiply)(const yd__patches *patches, const float *panel, int width,
                                   float *const *targets, int first, bool accumulate)
{
    YD__BY_WIDTH(YD__SIMD(multiply_tiles), width, patches, panel, width, targets, first,
                 accumulate);
}

YD__KERNEL void YD__SIMD(correlate)(const yd__patches *patches, yd__strip gradient, int width,
                                    float *panel, float *scratch)
{
    YD__BY_WIDTH(YD__SIMD(correlate_tiles), width, patches, gradient, width, panel, scratch);
}

/* ======== src/cpu/simd_pointwise.inc ======== */

/* The kernels that stream through memory once. They work on a copy of their arguments, which a
 * store cannot be taken to change. */

/* Runs `step(pixel, c, count, ...)` on each vector of each pixel, in memory order. */
#define YD__EACH_VECTOR(pixels, channels, step, ...)                                               \
    for (size_t pixel = 0; pixel < (size_t)(pixels); pixel++) {                                    \
        int c = 0;                                                                                 \
        for (; c + YD__LANES <= (channels); c += YD__LANES)                                        \
            step(pixel, c, YD__LANES, __VA_ARGS__);                                                \
        if (c < (channels)) step(pixel, c, (channels)-c, __VA_ARGS__);                             \
    }
#define YD__AT(strip) ((strip).data + pixel * (strip).pitch + c)
/* Sums are kept as floats for this many channels at a time. */
#define YD__SUM_CHANNELS 256

YD__SIMD_INLINE void YD__SIMD(activate_step)(size_t pixel, int c, int count, const yd__pointwise *w)
{
    YD__VECTOR scale = w->scale ? YD__SIMD(load)(w->scale + c, count) : YD__SIMD(splat)(1);
    YD__VECTOR shift = w->shift ? YD__SIMD(load)(w->shift + c, count) : YD__SIMD(splat)(0);
    YD__VECTOR u = YD__SIMD(fma)(YD__SIMD(load)(YD__AT(w->z), count), scale, shift);
    YD__VECTOR y = YD__SIMD(activation)(w->activation, u);
    if (w->residual.data) y += YD__SIMD(load)(YD__AT(w->residual), count);
    YD__SIMD(store)(YD__AT(w->y), y, count);
}

YD__KERNEL void YD__SIMD(activate)(const yd__pointwise *work)
{
    const yd__pointwise w = *work;
    YD__EACH_VECTOR(w.pixels, w.channels, YD__SIMD(activate_step), &w)
}

/* The gradient of u, given z and the gradient of y. */
YD__SIMD_INLINE YD__VECTOR YD__SIMD(inner_gradient)(int c, int count, const yd__pointwise *w,
                                                    YD__VECTOR z, YD__VECTOR y)
{
    YD__VECTOR u =
        YD__SIMD(fma)(z, YD__SIMD(load)(w->scale + c, count), YD__SIMD(load)(w->shift + c, count));
    return y * YD__SIMD(derivative)(w->activation, u);
}

YD__SIMD_INLINE void YD__SIMD(sum_step)(size_t pixel, int offset, int count, const yd__pointwise *w,
                                        int first, bool gradients, YD__VECTOR (*sums)[2])
{
    const int c = first + offset;
    YD__VECTOR z = YD__SIMD(load)(YD__AT(w->z), count), term = z;
    if (gradients) {
        term = YD__SIMD(inner_gradient)(c, count, w, z, YD__SIMD(load)(YD__AT(w->y), count));
        z -= YD__SIMD(load)(w->mean + c, count);
    }
    YD__VECTOR *pair = sums[(unsigned)offset / YD__LANES];
    pair[0] += term;
    pair[1] = YD__SIMD(fma)(term, z, pair[1]);
}

YD__SIMD_INLINE void YD__SIMD(sum)(const yd__pointwise *work, bool gradients, double *first,
                                   double *second)
{
    const yd__pointwise w = *work;
    for (int start = 0; start < w.channels; start += YD__SUM_CHANNELS) {
        const int channels = YD__MIN(w.channels - start, YD__SUM_CHANNELS);
        YD__VECTOR sums[YD__SUM_CHANNELS / YD__LANES][2];
        memset(sums, 0, YD__CEIL_DIV((size_t)channels, YD__LANES) * sizeof sums[0]);
        YD__EACH_VECTOR(w.pixels, channels, YD__SIMD(sum_step), &w, start, gradients, sums)
        for (size_t c = 0; c < (size_t)channels; c++) {
            first[start + c] += sums[c / YD__LANES][0][c % YD__LANES];
            second[start + c] += sums[c / YD__LANES][1][c % YD__LANES];
        }
    }
}

YD__KERNEL void YD__SIMD(sum_moments)(const yd__pointwise *work, double *first, double *second)
{
    YD__SIMD(sum)(work, false, first, second);
}

YD__KERNEL void YD__SIMD(sum_gradients)(const yd__pointwise *work, double *first, double *second)
{
    YD__SIMD(sum)(work, true, first, second);
}

YD__SIMD_INLINE void YD__SIMD(propagate_step)(size_t pixel, int c, int count,
                                              const yd__pointwise *w)
{
    YD__VECTOR z = YD__SIMD(load)(YD__AT(w->z), count), y = YD__SIMD(load)(YD__AT(w->y), count);
    YD__VECTOR through_statistics =
        YD__SIMD(fma)(z - YD__SIMD(load)(w->mean + c, count), YD__SIMD(load)(w->slope + c, count),
                      YD__SIMD(load)(w->offset + c, count));
    YD__VECTOR gradient = YD__SIMD(fma)(YD__SIMD(inner_gradient)(c, count, w, z, y),
                                        YD__SIMD(load)(w->scale + c, count), through_statistics);
    YD__SIMD(store)(YD__AT(w->z), gradient, count);
    if (w->residual.data) YD__SIMD(put)(YD__AT(w->residual), y, count, w->accumulate);
}

YD__KERNEL void YD__SIMD(propagate)(const yd__pointwise *work)
{
    const yd__pointwise w = *work;
    YD__EACH_VECTOR(w.pixels, w.channels, YD__SIMD(propagate_step), &w)
}

YD__SIMD_INLINE void YD__SIMD(transfer_step)(size_t pixel, int c, int count, yd__strip y,
                                             yd__strip z, bool accumulate)
{
    YD__SIMD(put)(YD__AT(y), YD__SIMD(load)(YD__AT(z), count), count, accumulate);
}

YD__KERNEL void YD__SIMD(transfer)(yd__strip y, yd__strip z, int pixels, int channels,
                                   bool accumulate){
    YD__EACH_VECTOR(pixels, channels, YD__SIMD(transfer_step), y, z, accumulate)}

YD__KERNEL void YD__SIMD(maximum)(const float *const *pixels, const uint8_t *tags, int count,
                                  int channels, float *largest, uint8_t *winners)
{
    for (int c = 0; c < channels; c += YD__LANES) {
        const int lanes = YD__MIN(channels - c, YD__LANES);
        YD__VECTOR best = YD__SIMD(load)(pixels[0] + c, lanes), tag = YD__SIMD(splat)(tags[0]);
        for (int i = 1; i < count; i++) {
            YD__VECTOR value = YD__SIMD(load)(pixels[i] + c, lanes);
            tag = YD__SIMD(if_above)(value, best, YD__SIMD(splat)(tags[i]), tag);
            best = YD__SIMD(if_above)(value, best, value, best);
        }
        YD__SIMD(store)(largest + c, best, lanes);
        if (!winners) continue;
        for (int lane = 0; lane < lanes; lane++) winners[c + lane] = (uint8_t)tag[lane];
    }
}

/* ======== src/cpu/simd.inc, continued ======== */

static const yd__cpu_kernels YD__SIMD(kernels) = {
    YD__QUOTE(YD__ISA),
    YD__LANES,
    (YD__TILE_VECTORS * YD__LANES),
    YD__SIMD(multiply),
    YD__SIMD(correlate),
    YD__SIMD(activate),
    YD__SIMD(sum_moments),
    YD__SIMD(sum_gradients),
    YD__SIMD(propagate),
    YD__SIMD(transfer),
    YD__SIMD(maximum),
};

#undef YD__ISA
#undef YD__LANES
#undef YD__TILE_VECTORS
#undef YD__TARGET
#undef YD__FMA
#undef YD__LOWER
#undef YD__HIGHER
#undef YD__LOAD_PART
#undef YD__STORE_PART

/* ======== src/cpu/kernels_avx512.c, continued ======== */

#endif

const yd__cpu_kernels *yd__cpu_kernels_avx512(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
        return &yd__simd_kernels_avx512;
#endif
    return NULL;
}

/* ======== src/cpu/kernels_neon.c ======== */


#ifdef __aarch64__
#include <arm_neon.h>
#include <string.h>

#define YD__ISA neon
#define YD__LANES 4
#define YD__TILE_VECTORS 4
#define YD__FMA(a, b, c) vfmaq_f32(c, a, b)
#define YD__LOWER vminq_f32
#define YD__HIGHER vmaxq_f32

/* ======== src/cpu/simd.inc ======== */

/* The kernel template. Its includer names an instruction set:
 *
 *   YD__ISA           its name, which ends every symbol
 *   YD__LANES         floats per vector
 *   YD__TILE_VECTORS  the widest tile, in vectors: 2 with 16 registers, 4 with 32
 *
 * and may give YD__TARGET (a function attribute) and intrinsics for YD__FMA, YD__LOWER, YD__HIGHER,
 * YD__LOAD_PART and YD__STORE_PART. The rest is the compiler's generic vectors. */

#define YD__PASTE_NOW(name, isa) yd__simd_##name##_##isa
#define YD__PASTE(name, isa) YD__PASTE_NOW(name, isa)
#define YD__SIMD(name) YD__PASTE(name, YD__ISA)
#define YD__QUOTE_NOW(isa) #isa
#define YD__QUOTE(isa) YD__QUOTE_NOW(isa)
#ifndef YD__TARGET
#define YD__TARGET
#endif
#define YD__KERNEL static YD__TARGET
#define YD__SIMD_INLINE static inline __attribute__((always_inline)) YD__TARGET
#define YD__VECTOR YD__SIMD(vector)
#define YD__BITS YD__SIMD(bits)


/* ======== src/cpu/simd_vector.inc ======== */

/* Vector arithmetic. A partial vector takes the same instructions as a whole one, so an element's
 * bits never depend on where a piece of work begins or ends. */

typedef float YD__VECTOR __attribute__((vector_size(4 * YD__LANES)));
typedef uint32_t YD__BITS __attribute__((vector_size(4 * YD__LANES)));
typedef float YD__SIMD(unaligned)
    __attribute__((vector_size(4 * YD__LANES), aligned(4), may_alias));

YD__SIMD_INLINE YD__VECTOR YD__SIMD(splat)(float value)
{
    YD__VECTOR zero = YD__ZERO;
    return value - zero; /* exact even for -0, so it compiles to a bare broadcast */
}

/* A `count` of YD__LANES or more means all; the lanes past it are 0. */
YD__SIMD_INLINE YD__VECTOR YD__SIMD(load)(const float *from, int count)
{
    if (count >= YD__LANES) return *(const YD__SIMD(unaligned) *)from;
#ifdef YD__LOAD_PART
    return YD__LOAD_PART(from, count);
#else
    YD__VECTOR part = YD__ZERO;
    for (int i = 0; i < count; i++) part[i] = from[i];
    return part;
#endif
}

YD__SIMD_INLINE void YD__SIMD(store)(float *to, YD__VECTOR value, int count)
{
    if (count >= YD__LANES) {
        *(YD__SIMD(unaligned) *)to = value;
        return;
    }
#ifdef YD__STORE_PART
    YD__STORE_PART(to, value, count);
#else
    for (int i = 0; i < count; i++) to[i] = value[i];
#endif
}

YD__SIMD_INLINE void YD__SIMD(put)(float *to, YD__VECTOR value, int count, bool accumulate)
{
    if (accumulate) value += YD__SIMD(load)(to, count);
    YD__SIMD(store)(to, value, count);
}

YD__SIMD_INLINE YD__VECTOR YD__SIMD(fma)(YD__VECTOR a, YD__VECTOR b, YD__VECTOR c)
{
#ifdef YD__FMA
    return YD__FMA(a, b, c);
#else
    return a * b + c;
#endif
}

/* a > b ? then : otherwise */
YD__SIMD_INLINE YD__VECTOR YD__SIMD(if_above)(YD__VECTOR a, YD__VECTOR b, YD__VECTOR then,
                                              YD__VECTOR otherwise)
{
    YD__BITS above = (YD__BITS)(a > b);
    return (YD__VECTOR)((above & (YD__BITS)then) | (~above & (YD__BITS)otherwise));
}

YD__SIMD_INLINE YD__VECTOR YD__SIMD(clamp)(YD__VECTOR x, float low, float high)
{
    YD__VECTOR floor = YD__SIMD(splat)(low), ceiling = YD__SIMD(splat)(high);
#ifdef YD__LOWER
    return YD__LOWER(YD__HIGHER(x, floor), ceiling);
#else
    return YD__SIMD(if_above)(x, ceiling, ceiling, YD__SIMD(if_above)(x, floor, x, floor));
#endif
}

/* Within 3e-7. The clamp keeps what follows clear of denormals, which are slow. */
YD__SIMD_INLINE YD__VECTOR YD__SIMD(sigmoid)(YD__VECTOR x)
{
    /* exp(-x) = 2^n / exp(r). Adding 1.5 * 2^23 rounds n and leaves it in the low bits. */
    YD__VECTOR rounder = YD__SIMD(splat)(12582912.0f);
    x = YD__SIMD(clamp)(x, -40, 40);
    YD__VECTOR shifted = YD__SIMD(fma)(x, YD__SIMD(splat)(-1.44269504f), rounder);
    YD__VECTOR r = YD__SIMD(fma)(shifted - rounder, YD__SIMD(splat)(0.693147181f), x);

    YD__VECTOR series = YD__SIMD(splat)(1.0f / 720);
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(-1.0f / 120));
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(1.0f / 24));
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(-1.0f / 6));
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(0.5f));
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(-1));
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(1));
    return 1.0f / (1.0f + (YD__VECTOR)((YD__BITS)series + ((YD__BITS)shifted << 23)));
}

YD__SIMD_INLINE YD__VECTOR YD__SIMD(activation)(yd__activation activation, YD__VECTOR u)
{
    if (activation.kind == YD__ACT_SILU) return u * YD__SIMD(sigmoid)(u);
    if (activation.kind == YD__ACT_NONE) return u;
    if (activation.kind == YD__ACT_HARDSWISH) return u * YD__SIMD(clamp)(u + 3.0f, 0, 6) / 6.0f;
    return YD__SIMD(if_above)(u, YD__SIMD(splat)(0), u, u * activation.slope);
}

YD__SIMD_INLINE YD__VECTOR YD__SIMD(derivative)(yd__activation activation, YD__VECTOR u)
{
    YD__VECTOR zero = YD__SIMD(splat)(0), one = YD__SIMD(splat)(1);
    if (activation.kind == YD__ACT_SILU) {
        YD__VECTOR s = YD__SIMD(sigmoid)(u);
        return s * YD__SIMD(fma)(u, one - s, one);
    }
    if (activation.kind == YD__ACT_NONE) return one;
    if (activation.kind == YD__ACT_HARDSWISH) {
        YD__VECTOR ramp = YD__SIMD(if_above)(YD__SIMD(splat)(3), u, u / 3.0f + 0.5f, one);
        return YD__SIMD(if_above)(u, YD__SIMD(splat)(-3), ramp, zero);
    }
    return YD__SIMD(if_above)(u, zero, one, YD__SIMD(splat)(activation.slope));
}

/* ======== src/cpu/simd_conv.inc ======== */

/* The two products behind all three passes of a convolution. Both keep a tile of `rows` x `vectors`
 * sums in registers, and feed it `rows` broadcasts and `vectors` loads per step. Both counts are
 * constants after inlining, and the loops over them must unroll for the tile to be registers. */

#define YD__UNROLL _Pragma("GCC unroll 12")
/* Narrow panels get taller tiles, so that enough sums are in flight to hide the FMA's latency. */
#define YD__TILE_ROWS(vectors) (2 * (vectors) <= YD__TILE_VECTORS ? 12 : 6)

YD__SIMD_INLINE void YD__SIMD(tile_step)(YD__VECTOR sums[YD__TILE_VECTORS], int vectors,
                                         float scalar, const YD__VECTOR row[YD__TILE_VECTORS])
{
    YD__VECTOR broadcast = YD__SIMD(splat)(scalar);
    YD__UNROLL
    for (int v = 0; v < vectors; v++) sums[v] = YD__SIMD(fma)(broadcast, row[v], sums[v]);
}

YD__SIMD_INLINE void YD__SIMD(tile_load)(YD__VECTOR row[YD__TILE_VECTORS], int vectors,
                                         const float *from)
{
    YD__UNROLL
    for (int v = 0; v < vectors; v++)
        row[v] = YD__SIMD(load)(from + (size_t)v * YD__LANES, YD__LANES);
}

YD__SIMD_INLINE void YD__SIMD(tile_put)(float *to, const YD__VECTOR row[YD__TILE_VECTORS],
                                        int vectors, int width, bool accumulate)
{
    YD__UNROLL
    for (int v = 0; v < vectors; v++) {
        int count = v + 1 < vectors ? YD__LANES : width - v * YD__LANES;
        YD__SIMD(put)(to + (size_t)v * YD__LANES, row[v], count, accumulate);
    }
}

YD__SIMD_INLINE void YD__SIMD(multiply_tiles)(int vectors, const yd__patches *patches,
                                              const float *panel, int width, float *const *targets,
                                              int first, bool accumulate)
{
    const int rows = YD__TILE_ROWS(vectors), pixels = patches->pixels;
    const size_t depth = (size_t)patches->depth, segments = (size_t)patches->segments;
    for (int pixel = 0; pixel < pixels; pixel += rows) {
        YD__VECTOR sums[12][YD__TILE_VECTORS], weights[YD__TILE_VECTORS];
        YD__UNROLL
        for (int r = 0; r < rows; r++) {
            YD__UNROLL
            for (int v = 0; v < vectors; v++) sums[r][v] = YD__SIMD(splat)(0);
        }

        const float *next = panel;
        for (size_t segment = 0; segment < segments; segment++) {
            const float *const *starts = patches->starts + segment * YD__BLOCK_PIXELS + pixel;
            size_t k = 0;
            do {
                YD__SIMD(tile_load)(weights, vectors, next);
                next += (size_t)vectors * YD__LANES;
                YD__UNROLL
                for (int r = 0; r < rows; r++)
                    YD__SIMD(tile_step)(sums[r], vectors, starts[r][k], weights);
            } while (++k < depth);
        }

        YD__UNROLL
        for (int r = 0; r < rows; r++)
            if (pixel + r < pixels)
                YD__SIMD(tile_put)(targets[pixel + r] + first, sums[r], vectors, width, accumulate);
    }
}

YD__SIMD_INLINE void YD__SIMD(correlate_tile)(int rows, int vectors, const float *const *starts,
                                              int pixels, int k, const float *gradient,
                                              float *panel)
{
    const int width = vectors * YD__LANES;
    YD__VECTOR sums[12][YD__TILE_VECTORS], row[YD__TILE_VECTORS];
    YD__UNROLL
    for (int r = 0; r < rows; r++) {
        YD__UNROLL
        for (int v = 0; v < vectors; v++) sums[r][v] = YD__SIMD(splat)(0);
    }

    const float *const *end = starts + pixels;
    do {
        const float *source = *starts + k;
        YD__SIMD(tile_load)(row, vectors, gradient);
        gradient += width;
        YD__UNROLL
        for (int r = 0; r < rows; r++) YD__SIMD(tile_step)(sums[r], vectors, source[r], row);
    } while (++starts < end);

    YD__UNROLL
    for (int r = 0; r < rows; r++)
        YD__SIMD(tile_put)(panel + (size_t)r * width, sums[r], vectors, width, true);
}

YD__SIMD_INLINE void YD__SIMD(correlate_tiles)(int vectors, const yd__patches *patches,
                                               yd__strip gradient, int width, float *panel,
                                               float *scratch)
{
    const int tall = YD__TILE_ROWS(vectors), medium = tall * 2 / 3, padded = vectors * YD__LANES;
    const int pixels = patches->pixels, depth = patches->depth;

    /* In place, a pitch of a power of two would crowd the gradient into a few cache sets. */
    for (int pixel = 0; pixel < pixels; pixel++) {
        const float *from = gradient.data + pixel * gradient.pitch;
        float *to = scratch + (size_t)pixel * padded;
        YD__UNROLL
        for (int c = 0; c < padded; c += YD__LANES)
            YD__SIMD(store)(to + c, YD__SIMD(load)(from + c, width - c), YD__LANES);
    }

    for (int segment = 0; segment < patches->segments; segment++) {
        const float *const *starts = patches->starts + (size_t)segment * YD__BLOCK_PIXELS;
        for (int k = 0, rows = 0; k < depth; k += rows, panel += (size_t)rows * padded) {
            /* Tall and medium tiles cover any multiple of 8 without a thin one. */
            int left = depth - k;
            if (left >= tall && left != 2 * medium)
                YD__SIMD(correlate_tile)(rows = tall, vectors, starts, pixels, k, scratch, panel);
            else if (left >= medium)
                YD__SIMD(correlate_tile)(rows = medium, vectors, starts, pixels, k, scratch, panel);
            else if (left >= 6)
                YD__SIMD(correlate_tile)(rows = 6, vectors, starts, pixels, k, scratch, panel);
            else
                YD__SIMD(correlate_tile)(rows = 1, vectors, starts, pixels, k, scratch, panel);
        }
    }
}

#define YD__BY_WIDTH(tiles, width, ...)                                                            \
    do {                                                                                           \
        if ((width) > (YD__TILE_VECTORS - 1) * YD__LANES)                                          \
            tiles(YD__TILE_VECTORS, __VA_ARGS__);                                                  \
        else if ((width) <= YD__LANES)                                                             \
            tiles(1, __VA_ARGS__);                                                                 \
        else if ((width) <= 2 * YD__LANES)                                                         \
            tiles(2, __VA_ARGS__);                                                                 \
        else                                                                                       \
            tiles(YD__TILE_VECTORS - 1, __VA_ARGS__);                                              \
    } while (0)

YD__KERNEL void YD__SIMD(multiply)(const yd__patches *patches, const float *panel, int width,
                                   float *const *targets, int first, bool accumulate)
{
    YD__BY_WIDTH(YD__SIMD(multiply_tiles), width, patches, panel, width, targets, first,
                 accumulate);
}

YD__KERNEL void YD__SIMD(correlate)(const yd__patches *patches, yd__strip gradient, int width,
                                    float *panel, float *scratch)
{
    YD__BY_WIDTH(YD__SIMD(correlate_tiles), width, patches, gradient, width, panel, scratch);
}

/* ======== src/cpu/simd_pointwise.inc ======== */

/* The kernels that stream through memory once. They work on a copy of their arguments, which a
 * store cannot be taken to change. */

/* Runs `step(pixel, c, count, ...)` on each vector of each pixel, in memory order. */
#define YD__EACH_VECTOR(pixels, channels, step, ...)                                               \
    for (size_t pixel = 0; pixel < (size_t)(pixels); pixel++) {                                    \
        int c = 0;                                                                                 \
        for (; c + YD__LANES <= (channels); c += YD__LANES)                                        \
            step(pixel, c, YD__LANES, __VA_ARGS__);                                                \
        if (c < (channels)) step(pixel, c, (channels)-c, __VA_ARGS__);                             \
    }
#define YD__AT(strip) ((strip).data + pixel * (strip).pitch + c)
/* Sums are kept as floats for this many channels at a time. */
#define YD__SUM_CHANNELS 256

YD__SIMD_INLINE void YD__SIMD(activate_step)(size_t pixel, int c, int count, const yd__pointwise *w)
{
    YD__VECTOR scale = w->scale ? YD__SIMD(load)(w->scale + c, count) : YD__SIMD(splat)(1);
    YD__VECTOR shift = w->shift ? YD__SIMD(load)(w->shift + c, count) : YD__SIMD(splat)(0);
    YD__VECTOR u = YD__SIMD(fma)(YD__SIMD(load)(YD__AT(w->z), count), scale, shift);
    YD__VECTOR y = YD__SIMD(activation)(w->activation, u);
    if (w->residual.data) y += YD__SIMD(load)(YD__AT(w->residual), count);
    YD__SIMD(store)(YD__AT(w->y), y, count);
}

YD__KERNEL void YD__SIMD(activate)(const yd__pointwise *work)
{
    const yd__pointwise w = *work;
    YD__EACH_VECTOR(w.pixels, w.channels, YD__SIMD(activate_step), &w)
}

/* The gradient of u, given z and the gradient of y. */
YD__SIMD_INLINE YD__VECTOR YD__SIMD(inner_gradient)(int c, int count, const yd__pointwise *w,
                                                    YD__VECTOR z, YD__VECTOR y)
{
    YD__VECTOR u =
        YD__SIMD(fma)(z, YD__SIMD(load)(w->scale + c, count), YD__SIMD(load)(w->shift + c, count));
    return y * YD__SIMD(derivative)(w->activation, u);
}

YD__SIMD_INLINE void YD__SIMD(sum_step)(size_t pixel, int offset, int count, const yd__pointwise *w,
                                        int first, bool gradients, YD__VECTOR (*sums)[2])
{
    const int c = first + offset;
    YD__VECTOR z = YD__SIMD(load)(YD__AT(w->z), count), term = z;
    if (gradients) {
        term = YD__SIMD(inner_gradient)(c, count, w, z, YD__SIMD(load)(YD__AT(w->y), count));
        z -= YD__SIMD(load)(w->mean + c, count);
    }
    YD__VECTOR *pair = sums[(unsigned)offset / YD__LANES];
    pair[0] += term;
    pair[1] = YD__SIMD(fma)(term, z, pair[1]);
}

YD__SIMD_INLINE void YD__SIMD(sum)(const yd__pointwise *work, bool gradients, double *first,
                                   double *second)
{
    const yd__pointwise w = *work;
    for (int start = 0; start < w.channels; start += YD__SUM_CHANNELS) {
        const int channels = YD__MIN(w.channels - start, YD__SUM_CHANNELS);
        YD__VECTOR sums[YD__SUM_CHANNELS / YD__LANES][2];
        memset(sums, 0, YD__CEIL_DIV((size_t)channels, YD__LANES) * sizeof sums[0]);
        YD__EACH_VECTOR(w.pixels, channels, YD__SIMD(sum_step), &w, start, gradients, sums)
        for (size_t c = 0; c < (size_t)channels; c++) {
            first[start + c] += sums[c / YD__LANES][0][c % YD__LANES];
            second[start + c] += sums[c / YD__LANES][1][c % YD__LANES];
        }
    }
}

YD__KERNEL void YD__SIMD(sum_moments)(const yd__pointwise *work, double *first, double *second)
{
    YD__SIMD(sum)(work, false, first, second);
}

YD__KERNEL void YD__SIMD(sum_gradients)(const yd__pointwise *work, double *first, double *second)
{
    YD__SIMD(sum)(work, true, first, second);
}

YD__SIMD_INLINE void YD__SIMD(propagate_step)(size_t pixel, int c, int count,
                                              const yd__pointwise *w)
{
    YD__VECTOR z = YD__SIMD(load)(YD__AT(w->z), count), y = YD__SIMD(load)(YD__AT(w->y), count);
    YD__VECTOR through_statistics =
        YD__SIMD(fma)(z - YD__SIMD(load)(w->mean + c, count), YD__SIMD(load)(w->slope + c, count),
                      YD__SIMD(load)(w->offset + c, count));
    YD__VECTOR gradient = YD__SIMD(fma)(YD__SIMD(inner_gradient)(c, count, w, z, y),
                                        YD__SIMD(load)(w->scale + c, count), through_statistics);
    YD__SIMD(store)(YD__AT(w->z), gradient, count);
    if (w->residual.data) YD__SIMD(put)(YD__AT(w->residual), y, count, w->accumulate);
}

YD__KERNEL void YD__SIMD(propagate)(const yd__pointwise *work)
{
    const yd__pointwise w = *work;
    YD__EACH_VECTOR(w.pixels, w.channels, YD__SIMD(propagate_step), &w)
}

YD__SIMD_INLINE void YD__SIMD(transfer_step)(size_t pixel, int c, int count, yd__strip y,
                                             yd__strip z, bool accumulate)
{
    YD__SIMD(put)(YD__AT(y), YD__SIMD(load)(YD__AT(z), count), count, accumulate);
}

YD__KERNEL void YD__SIMD(transfer)(yd__strip y, yd__strip z, int pixels, int channels,
                                   bool accumulate){
    YD__EACH_VECTOR(pixels, channels, YD__SIMD(transfer_step), y, z, accumulate)}

YD__KERNEL void YD__SIMD(maximum)(const float *const *pixels, const uint8_t *tags, int count,
                                  int channels, float *largest, uint8_t *winners)
{
    for (int c = 0; c < channels; c += YD__LANES) {
        const int lanes = YD__MIN(channels - c, YD__LANES);
        YD__VECTOR best = YD__SIMD(load)(pixels[0] + c, lanes), tag = YD__SIMD(splat)(tags[0]);
        for (int i = 1; i < count; i++) {
            YD__VECTOR value = YD__SIMD(load)(pixels[i] + c, lanes);
            tag = YD__SIMD(if_above)(value, best, YD__SIMD(splat)(tags[i]), tag);
            best = YD__SIMD(if_above)(value, best, value, best);
        }
        YD__SIMD(store)(largest + c, best, lanes);
        if (!winners) continue;
        for (int lane = 0; lane < lanes; lane++) winners[c + lane] = (uint8_t)tag[lane];
    }
}

/* ======== src/cpu/simd.inc, continued ======== */

static const yd__cpu_kernels YD__SIMD(kernels) = {
    YD__QUOTE(YD__ISA),
    YD__LANES,
    (YD__TILE_VECTORS * YD__LANES),
    YD__SIMD(multiply),
    YD__SIMD(correlate),
    YD__SIMD(activate),
    YD__SIMD(sum_moments),
    YD__SIMD(sum_gradients),
    YD__SIMD(propagate),
    YD__SIMD(transfer),
    YD__SIMD(maximum),
};

#undef YD__ISA
#undef YD__LANES
#undef YD__TILE_VECTORS
#undef YD__TARGET
#undef YD__FMA
#undef YD__LOWER
#undef YD__HIGHER
#undef YD__LOAD_PART
#undef YD__STORE_PART

/* ======== src/cpu/kernels_neon.c, continued ======== */

#endif

const yd__cpu_kernels *yd__cpu_kernels_neon(void)
{
#ifdef __aarch64__
    return &yd__simd_kernels_neon;
#else
    return NULL;
#endif
}

/* ======== src/cpu/kernels_plain.c ======== */

/* No intrinsics and no extra instructions: runs wherever the compiler's output does. */

#include <string.h>

#define YD__ISA plain
#define YD__LANES 4
#define YD__TILE_VECTORS 2

/* ======== src/cpu/simd.inc ======== */

/* The kernel template. Its includer names an instruction set:
 *
 *   YD__ISA           its name, which ends every symbol
 *   YD__LANES         floats per vector
 *   YD__TILE_VECTORS  the widest tile, in vectors: 2 with 16 registers, 4 with 32
 *
 * and may give YD__TARGET (a function attribute) and intrinsics for YD__FMA, YD__LOWER, YD__HIGHER,
 * YD__LOAD_PART and YD__STORE_PART. The rest is the compiler's generic vectors. */

#define YD__PASTE_NOW(name, isa) yd__simd_##name##_##isa
#define YD__PASTE(name, isa) YD__PASTE_NOW(name, isa)
#define YD__SIMD(name) YD__PASTE(name, YD__ISA)
#define YD__QUOTE_NOW(isa) #isa
#define YD__QUOTE(isa) YD__QUOTE_NOW(isa)
#ifndef YD__TARGET
#define YD__TARGET
#endif
#define YD__KERNEL static YD__TARGET
#define YD__SIMD_INLINE static inline __attribute__((always_inline)) YD__TARGET
#define YD__VECTOR YD__SIMD(vector)
#define YD__BITS YD__SIMD(bits)


/* ======== src/cpu/simd_vector.inc ======== */

/* Vector arithmetic. A partial vector takes the same instructions as a whole one, so an element's
 * bits never depend on where a piece of work begins or ends. */

typedef float YD__VECTOR __attribute__((vector_size(4 * YD__LANES)));
typedef uint32_t YD__BITS __attribute__((vector_size(4 * YD__LANES)));
typedef float YD__SIMD(unaligned)
    __attribute__((vector_size(4 * YD__LANES), aligned(4), may_alias));

YD__SIMD_INLINE YD__VECTOR YD__SIMD(splat)(float value)
{
    YD__VECTOR zero = YD__ZERO;
    return value - zero; /* exact even for -0, so it compiles to a bare broadcast */
}

/* A `count` of YD__LANES or more means all; the lanes past it are 0. */
YD__SIMD_INLINE YD__VECTOR YD__SIMD(load)(const float *from, int count)
{
    if (count >= YD__LANES) return *(const YD__SIMD(unaligned) *)from;
#ifdef YD__LOAD_PART
    return YD__LOAD_PART(from, count);
#else
    YD__VECTOR part = YD__ZERO;
    for (int i = 0; i < count; i++) part[i] = from[i];
    return part;
#endif
}

YD__SIMD_INLINE void YD__SIMD(store)(float *to, YD__VECTOR value, int count)
{
    if (count >= YD__LANES) {
        *(YD__SIMD(unaligned) *)to = value;
        return;
    }
#ifdef YD__STORE_PART
    YD__STORE_PART(to, value, count);
#else
    for (int i = 0; i < count; i++) to[i] = value[i];
#endif
}

YD__SIMD_INLINE void YD__SIMD(put)(float *to, YD__VECTOR value, int count, bool accumulate)
{
    if (accumulate) value += YD__SIMD(load)(to, count);
    YD__SIMD(store)(to, value, count);
}

YD__SIMD_INLINE YD__VECTOR YD__SIMD(fma)(YD__VECTOR a, YD__VECTOR b, YD__VECTOR c)
{
#ifdef YD__FMA
    return YD__FMA(a, b, c);
#else
    return a * b + c;
#endif
}

/* a > b ? then : otherwise */
YD__SIMD_INLINE YD__VECTOR YD__SIMD(if_above)(YD__VECTOR a, YD__VECTOR b, YD__VECTOR then,
                                              YD__VECTOR otherwise)
{
    YD__BITS above = (YD__BITS)(a > b);
    return (YD__VECTOR)((above & (YD__BITS)then) | (~above & (YD__BITS)otherwise));
}

YD__SIMD_INLINE YD__VECTOR YD__SIMD(clamp)(YD__VECTOR x, float low, float high)
{
    YD__VECTOR floor = YD__SIMD(splat)(low), ceiling = YD__SIMD(splat)(high);
#ifdef YD__LOWER
    return YD__LOWER(YD__HIGHER(x, floor), ceiling);
#else
    return YD__SIMD(if_above)(x, ceiling, ceiling, YD__SIMD(if_above)(x, floor, x, floor));
#endif
}

/* Within 3e-7. The clamp keeps what follows clear of denormals, which are slow. */
YD__SIMD_INLINE YD__VECTOR YD__SIMD(sigmoid)(YD__VECTOR x)
{
    /* exp(-x) = 2^n / exp(r). Adding 1.5 * 2^23 rounds n and leaves it in the low bits. */
    YD__VECTOR rounder = YD__SIMD(splat)(12582912.0f);
    x = YD__SIMD(clamp)(x, -40, 40);
    YD__VECTOR shifted = YD__SIMD(fma)(x, YD__SIMD(splat)(-1.44269504f), rounder);
    YD__VECTOR r = YD__SIMD(fma)(shifted - rounder, YD__SIMD(splat)(0.693147181f), x);

    YD__VECTOR series = YD__SIMD(splat)(1.0f / 720);
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(-1.0f / 120));
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(1.0f / 24));
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(-1.0f / 6));
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(0.5f));
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(-1));
    series = YD__SIMD(fma)(series, r, YD__SIMD(splat)(1));
    return 1.0f / (1.0f + (YD__VECTOR)((YD__BITS)series + ((YD__BITS)shifted << 23)));
}

YD__SIMD_INLINE YD__VECTOR YD__SIMD(activation)(yd__activation activation, YD__VECTOR u)
{
    if (activation.kind == YD__ACT_SILU) return u * YD__SIMD(sigmoid)(u);
    if (activation.kind == YD__ACT_NONE) return u;
    if (activation.kind == YD__ACT_HARDSWISH) return u * YD__SIMD(clamp)(u + 3.0f, 0, 6) / 6.0f;
    return YD__SIMD(if_above)(u, YD__SIMD(splat)(0), u, u * activation.slope);
}

YD__SIMD_INLINE YD__VECTOR YD__SIMD(derivative)(yd__activation activation, YD__VECTOR u)
{
    YD__VECTOR zero = YD__SIMD(splat)(0), one = YD__SIMD(splat)(1);
    if (activation.kind == YD__ACT_SILU) {
        YD__VECTOR s = YD__SIMD(sigmoid)(u);
        return s * YD__SIMD(fma)(u, one - s, one);
    }
    if (activation.kind == YD__ACT_NONE) return one;
    if (activation.kind == YD__ACT_HARDSWISH) {
        YD__VECTOR ramp = YD__SIMD(if_above)(YD__SIMD(splat)(3), u, u / 3.0f + 0.5f, one);
        return YD__SIMD(if_above)(u, YD__SIMD(splat)(-3), ramp, zero);
    }
    return YD__SIMD(if_above)(u, zero, one, YD__SIMD(splat)(activation.slope));
}

/* ======== src/cpu/simd_conv.inc ======== */

/* The two products behind all three passes of a convolution. Both keep a tile of `rows` x `vectors`
 * sums in registers, and feed it `rows` broadcasts and `vectors` loads per step. Both counts are
 * constants after inlining, and the loops over them must unroll for the tile to be registers. */

#define YD__UNROLL _Pragma("GCC unroll 12")
/* Narrow panels get taller tiles, so that enough sums are in flight to hide the FMA's latency. */
#define YD__TILE_ROWS(vectors) (2 * (vectors) <= YD__TILE_VECTORS ? 12 : 6)

YD__SIMD_INLINE void YD__SIMD(tile_step)(YD__VECTOR sums[YD__TILE_VECTORS], int vectors,
                                         float scalar, const YD__VECTOR row[YD__TILE_VECTORS])
{
    YD__VECTOR broadcast = YD__SIMD(splat)(scalar);
    YD__UNROLL
    for (int v = 0; v < vectors; v++) sums[v] = YD__SIMD(fma)(broadcast, row[v], sums[v]);
}

YD__SIMD_INLINE void YD__SIMD(tile_load)(YD__VECTOR row[YD__TILE_VECTORS], int vectors,
                                         const float *from)
{
    YD__UNROLL
    for (int v = 0; v < vectors; v++)
        row[v] = YD__SIMD(load)(from + (size_t)v * YD__LANES, YD__LANES);
}

YD__SIMD_INLINE void YD__SIMD(tile_put)(float *to, const YD__VECTOR row[YD__TILE_VECTORS],
                                        int vectors, int width, bool accumulate)
{
    YD__UNROLL
    for (int v = 0; v < vectors; v++) {
        int count = v + 1 < vectors ? YD__LANES : width - v * YD__LANES;
        YD__SIMD(put)(to + (size_t)v * YD__LANES, row[v], count, accumulate);
    }
}

YD__SIMD_INLINE void YD__SIMD(multiply_tiles)(int vectors, const yd__patches *patches,
                                              const float *panel, int width, float *const *targets,
                                              int first, bool accumulate)
{
    const int rows = YD__TILE_ROWS(vectors), pixels = patches->pixels;
    const size_t depth = (size_t)patches->depth, segments = (size_t)patches->segments;
    for (int pixel = 0; pixel < pixels; pixel += rows) {
        YD__VECTOR sums[12][YD__TILE_VECTORS], weights[YD__TILE_VECTORS];
        YD__UNROLL
        for (int r = 0; r < rows; r++) {
            YD__UNROLL
            for (int v = 0; v < vectors; v++) sums[r][v] = YD__SIMD(splat)(0);
        }

        const float *next = panel;
        for (size_t segment = 0; segment < segments; segment++) {
            const float *const *starts = patches->starts + segment * YD__BLOCK_PIXELS + pixel;
            size_t k = 0;
            do {
                YD__SIMD(tile_load)(weights, vectors, next);
                next += (size_t)vectors * YD__LANES;
                YD__UNROLL
                for (int r = 0; r < rows; r++)
                    YD__SIMD(tile_step)(sums[r], vectors, starts[r][k], weights);
            } while (++k < depth);
        }

        YD__UNROLL
        for (int r = 0; r < rows; r++)
            if (pixel + r < pixels)
                YD__SIMD(tile_put)(targets[pixel + r] + first, sums[r], vectors, width, accumulate);
    }
}

YD__SIMD_INLINE void YD__SIMD(correlate_tile)(int rows, int vectors, const float *const *starts,
                                              int pixels, int k, const float *gradient,
                                              float *panel)
{
    const int width = vectors * YD__LANES;
    YD__VECTOR sums[12][YD__TILE_VECTORS], row[YD__TILE_VECTORS];
    YD__UNROLL
    for (int r = 0; r < rows; r++) {
        YD__UNROLL
        for (int v = 0; v < vectors; v++) sums[r][v] = YD__SIMD(splat)(0);
    }

    const float *const *end = starts + pixels;
    do {
        const float *source = *starts + k;
        YD__SIMD(tile_load)(row, vectors, gradient);
        gradient += width;
        YD__UNROLL
        for (int r = 0; r < rows; r++) YD__SIMD(tile_step)(sums[r], vectors, source[r], row);
    } while (++starts < end);

    YD__UNROLL
    for (int r = 0; r < rows; r++)
        YD__SIMD(tile_put)(panel + (size_t)r * width, sums[r], vectors, width, true);
}

YD__SIMD_INLINE void YD__SIMD(correlate_tiles)(int vectors, const yd__patches *patches,
                                               yd__strip gradient, int width, float *panel,
                                               float *scratch)
{
    const int tall = YD__TILE_ROWS(vectors), medium = tall * 2 / 3, padded = vectors * YD__LANES;
    const int pixels = patches->pixels, depth = patches->depth;

    /* In place, a pitch of a power of two would crowd the gradient into a few cache sets. */
    for (int pixel = 0; pixel < pixels; pixel++) {
        const float *from = gradient.data + pixel * gradient.pitch;
        float *to = scratch + (size_t)pixel * padded;
        YD__UNROLL
        for (int c = 0; c < padded; c += YD__LANES)
            YD__SIMD(store)(to + c, YD__SIMD(load)(from + c, width - c), YD__LANES);
    }

    for (int segment = 0; segment < patches->segments; segment++) {
        const float *const *starts = patches->starts + (size_t)segment * YD__BLOCK_PIXELS;
        for (int k = 0, rows = 0; k < depth; k += rows, panel += (size_t)rows * padded) {
            /* Tall and medium tiles cover any multiple of 8 without a thin one. */
            int left = depth - k;
            if (left >= tall && left != 2 * medium)
                YD__SIMD(correlate_tile)(rows = tall, vectors, starts, pixels, k, scratch, panel);
            else if (left >= medium)
                YD__SIMD(correlate_tile)(rows = medium, vectors, starts, pixels, k, scratch, panel);
            else if (left >= 6)
                YD__SIMD(correlate_tile)(rows = 6, vectors, starts, pixels, k, scratch, panel);
            else
                YD__SIMD(correlate_tile)(rows = 1, vectors, starts, pixels, k, scratch, panel);
        }
    }
}

#define YD__BY_WIDTH(tiles, width, ...)                                                            \
    do {                                                                                           \
        if ((width) > (YD__TILE_VECTORS - 1) * YD__LANES)                                          \
            tiles(YD__TILE_VECTORS, __VA_ARGS__);                                                  \
        else if ((width) <= YD__LANES)                                                             \
            tiles(1, __VA_ARGS__);                                                                 \
        else if ((width) <= 2 * YD__LANES)                                                         \
            tiles(2, __VA_ARGS__);                                                                 \
        else                                                                                       \
            tiles(YD__TILE_VECTORS - 1, __VA_ARGS__);                                              \
    } while (0)

YD__KERNEL void YD__SIMD(multiply)(const yd__patches *patches, const float *panel, int width,
                                   float *const *targets, int first, bool accumulate)
{
    YD__BY_WIDTH(YD__SIMD(multiply_tiles), width, patches, panel, width, targets, first,
                 accumulate);
}

YD__KERNEL void YD__SIMD(correlate)(const yd__patches *patches, yd__strip gradient, int width,
                                    float *panel, float *scratch)
{
    YD__BY_WIDTH(YD__SIMD(correlate_tiles), width, patches, gradient, width, panel, scratch);
}

/* ======== src/cpu/simd_pointwise.inc ======== */

/* The kernels that stream through memory once. They work on a copy of their arguments, which a
 * store cannot be taken to change. */

/* Runs `step(pixel, c, count, ...)` on each vector of each pixel, in memory order. */
#define YD__EACH_VECTOR(pixels, channels, step, ...)                                               \
    for (size_t pixel = 0; pixel < (size_t)(pixels); pixel++) {                                    \
        int c = 0;                                                                                 \
        for (; c + YD__LANES <= (channels); c += YD__LANES)                                        \
            step(pixel, c, YD__LANES, __VA_ARGS__);                                                \
        if (c < (channels)) step(pixel, c, (channels)-c, __VA_ARGS__);                             \
    }
#define YD__AT(strip) ((strip).data + pixel * (strip).pitch + c)
/* Sums are kept as floats for this many channels at a time. */
#define YD__SUM_CHANNELS 256

YD__SIMD_INLINE void YD__SIMD(activate_step)(size_t pixel, int c, int count, const yd__pointwise *w)
{
    YD__VECTOR scale = w->scale ? YD__SIMD(load)(w->scale + c, count) : YD__SIMD(splat)(1);
    YD__VECTOR shift = w->shift ? YD__SIMD(load)(w->shift + c, count) : YD__SIMD(splat)(0);
    YD__VECTOR u = YD__SIMD(fma)(YD__SIMD(load)(YD__AT(w->z), count), scale, shift);
    YD__VECTOR y = YD__SIMD(activation)(w->activation, u);
    if (w->residual.data) y += YD__SIMD(load)(YD__AT(w->residual), count);
    YD__SIMD(store)(YD__AT(w->y), y, count);
}

YD__KERNEL void YD__SIMD(activate)(const yd__pointwise *work)
{
    const yd__pointwise w = *work;
    YD__EACH_VECTOR(w.pixels, w.channels, YD__SIMD(activate_step), &w)
}

/* The gradient of u, given z and the gradient of y. */
YD__SIMD_INLINE YD__VECTOR YD__SIMD(inner_gradient)(int c, int count, const yd__pointwise *w,
                                                    YD__VECTOR z, YD__VECTOR y)
{
    YD__VECTOR u =
        YD__SIMD(fma)(z, YD__SIMD(load)(w->scale + c, count), YD__SIMD(load)(w->shift + c, count));
    return y * YD__SIMD(derivative)(w->activation, u);
}

YD__SIMD_INLINE void YD__SIMD(sum_step)(size_t pixel, int offset, int count, const yd__pointwise *w,
                                        int first, bool gradients, YD__VECTOR (*sums)[2])
{
    const int c = first + offset;
    YD__VECTOR z = YD__SIMD(load)(YD__AT(w->z), count), term = z;
    if (gradients) {
        term = YD__SIMD(inner_gradient)(c, count, w, z, YD__SIMD(load)(YD__AT(w->y), count));
        z -= YD__SIMD(load)(w->mean + c, count);
    }
    YD__VECTOR *pair = sums[(unsigned)offset / YD__LANES];
    pair[0] += term;
    pair[1] = YD__SIMD(fma)(term, z, pair[1]);
}

YD__SIMD_INLINE void YD__SIMD(sum)(const yd__pointwise *work, bool gradients, double *first,
                                   double *second)
{
    const yd__pointwise w = *work;
    for (int start = 0; start < w.channels; start += YD__SUM_CHANNELS) {
        const int channels = YD__MIN(w.channels - start, YD__SUM_CHANNELS);
        YD__VECTOR sums[YD__SUM_CHANNELS / YD__LANES][2];
        memset(sums, 0, YD__CEIL_DIV((size_t)channels, YD__LANES) * sizeof sums[0]);
        YD__EACH_VECTOR(w.pixels, channels, YD__SIMD(sum_step), &w, start, gradients, sums)
        for (size_t c = 0; c < (size_t)channels; c++) {
            first[start + c] += sums[c / YD__LANES][0][c % YD__LANES];
            second[start + c] += sums[c / YD__LANES][1][c % YD__LANES];
        }
    }
}

YD__KERNEL void YD__SIMD(sum_moments)(const yd__pointwise *work, double *first, double *second)
{
    YD__SIMD(sum)(work, false, first, second);
}

YD__KERNEL void YD__SIMD(sum_gradients)(const yd__pointwise *work, double *first, double *second)
{
    YD__SIMD(sum)(work, true, first, second);
}

YD__SIMD_INLINE void YD__SIMD(propagate_step)(size_t pixel, int c, int count,
                                              const yd__pointwise *w)
{
    YD__VECTOR z = YD__SIMD(load)(YD__AT(w->z), count), y = YD__SIMD(load)(YD__AT(w->y), count);
    YD__VECTOR through_statistics =
        YD__SIMD(fma)(z - YD__SIMD(load)(w->mean + c, count), YD__SIMD(load)(w->slope + c, count),
                      YD__SIMD(load)(w->offset + c, count));
    YD__VECTOR gradient = YD__SIMD(fma)(YD__SIMD(inner_gradient)(c, count, w, z, y),
                                        YD__SIMD(load)(w->scale + c, count), through_statistics);
    YD__SIMD(store)(YD__AT(w->z), gradient, count);
    if (w->residual.data) YD__SIMD(put)(YD__AT(w->residual), y, count, w->accumulate);
}

YD__KERNEL void YD__SIMD(propagate)(const yd__pointwise *work)
{
    const yd__pointwise w = *work;
    YD__EACH_VECTOR(w.pixels, w.channels, YD__SIMD(propagate_step), &w)
}

YD__SIMD_INLINE void YD__SIMD(transfer_step)(size_t pixel, int c, int count, yd__strip y,
                                             yd__strip z, bool accumulate)
{
    YD__SIMD(put)(YD__AT(y), YD__SIMD(load)(YD__AT(z), count), count, accumulate);
}

YD__KERNEL void YD__SIMD(transfer)(yd__strip y, yd__strip z, int pixels, int channels,
                                   bool accumulate){
    YD__EACH_VECTOR(pixels, channels, YD__SIMD(transfer_step), y, z, accumulate)}

YD__KERNEL void YD__SIMD(maximum)(const float *const *pixels, const uint8_t *tags, int count,
                                  int channels, float *largest, uint8_t *winners)
{
    for (int c = 0; c < channels; c += YD__LANES) {
        const int lanes = YD__MIN(channels - c, YD__LANES);
        YD__VECTOR best = YD__SIMD(load)(pixels[0] + c, lanes), tag = YD__SIMD(splat)(tags[0]);
        for (int i = 1; i < count; i++) {
            YD__VECTOR value = YD__SIMD(load)(pixels[i] + c, lanes);
            tag = YD__SIMD(if_above)(value, best, YD__SIMD(splat)(tags[i]), tag);
            best = YD__SIMD(if_above)(value, best, value, best);
        }
        YD__SIMD(store)(largest + c, best, lanes);
        if (!winners) continue;
        for (int lane = 0; lane < lanes; lane++) winners[c + lane] = (uint8_t)tag[lane];
    }
}

/* ======== src/cpu/simd.inc, continued ======== */

static const yd__cpu_kernels YD__SIMD(kernels) = {
    YD__QUOTE(YD__ISA),
    YD__LANES,
    (YD__TILE_VECTORS * YD__LANES),
    YD__SIMD(multiply),
    YD__SIMD(correlate),
    YD__SIMD(activate),
    YD__SIMD(sum_moments),
    YD__SIMD(sum_gradients),
    YD__SIMD(propagate),
    YD__SIMD(transfer),
    YD__SIMD(maximum),
};

#undef YD__ISA
#undef YD__LANES
#undef YD__TILE_VECTORS
#undef YD__TARGET
#undef YD__FMA
#undef YD__LOWER
#undef YD__HIGHER
#undef YD__LOAD_PART
#undef YD__STORE_PART

/* ======== src/cpu/kernels_plain.c, continued ======== */

const yd__cpu_kernels *yd__cpu_kernels_plain(void)
{
    return &yd__simd_kernels_plain;
}

/* ======== src/cpu/loss.c ======== */

/* One task does a band of rows of one level of one image, from clearing its gradient to its last
 * term. So every gradient element has one writer, and is still in cache when it is added to. */

#include <string.h>

enum { YD__LOSS_BAND_CELLS = 384 };

typedef struct yd__loss_job {
    const yd__loss_op *op;
    int band_starts[YD__MAX_LEVELS + 1];           /* among an image's bands */
    int bands;                                     /* per image */
    float factors[YD__MAX_LEVELS][YD__LOSS_TERMS]; /* from a sum's slope to a gradient */
    yd__loss_sums *band_sums;
    float *overlaps[YD__MAX_LEVELS]; /* (image, y, x, anchor): the last candidate's CIoU */
} yd__loss_job;

typedef struct yd__loss_band {
    const yd__loss_op *op;
    int image, level, top, bottom;
    const float *factors;
    float *overlaps; /* from its first row on */
    yd__loss_sums sums;
} yd__loss_band;

static int yd__loss_band_rows(const yd__view *level)
{
    return YD__MAX(YD__LOSS_BAND_CELLS / level->w, 1);
}

static int yd__loss_level_bands(const yd__view *level)
{
    return YD__CEIL_DIV(level->h, yd__loss_band_rows(level));
}

static const float *yd__loss_logits(const yd__loss_band *band, int anchor, int y, int x)
{
    const yd__heads *heads = &band->op->heads;
    const yd__view *view = &heads->levels[band->level];
    return (const float *)view->data + yd__slot_offset(heads, view, band->image, anchor, y, x);
}

/* NULL in validation. */
static float *yd__loss_gradient(const yd__loss_band *band, int anchor, int y, int x)
{
    if (!band->op->candidates) return NULL;
    const yd__view *view = &band->op->gradients[band->level];
    return (float *)view->data + yd__slot_offset(&band->op->heads, view, band->image, anchor, y, x);
}

static void yd__loss_clear(const yd__loss_band *band)
{
    const yd__heads *heads = &band->op->heads;
    size_t cells = (size_t)(band->bottom - band->top) * heads->levels[band->level].w;
    memset(band->overlaps, 0, cells * heads->anchor_count * sizeof(float));

    float *gradient = yd__loss_gradient(band, 0, band->top, 0);
    if (!gradient) return;
    const yd__view *view = &band->op->gradients[band->level];
    for (size_t cell = 0; cell < cells; cell++)
        memset(gradient + cell * view->pitch, 0, view->c * sizeof(float));
}

static void yd__loss_add_candidate(yd__loss_band *band, yd__box box, int class_id, int anchor,
                                   int y, int x)
{
    const yd__heads *heads = &band->op->heads;
    const float *logits = yd__loss_logits(band, anchor, y, x);
    float *gradient = yd__loss_gradient(band, anchor, y, x);

    float slopes[4];
    float ciou =
        yd__loss_box(logits, yd__slot_anchor(heads, band->level, anchor), box, y, x, slopes);
    size_t cell = (size_t)(y - band->top) * heads->levels[band->level].w + x;
    band->overlaps[cell * heads->anchor_count + anchor] = ciou;
    band->sums.candidates += 1;
    band->sums.box += 1 - ciou;
    for (int i = 0; gradient && i < 4; i++) gradient[i] += band->factors[YD__LOSS_BOX] * slopes[i];

    if (heads->class_count == 1) return;
    for (int i = 0; i < heads->class_count; i++) {
        float slope;
        band->sums.classes += yd__loss_class(&band->op->settings, logits[YD__SLOT_CLASSES + i],
                                             i == class_id, &slope);
        if (gradient) gradient[YD__SLOT_CLASSES + i] += band->factors[YD__LOSS_CLASS] * slope;
    }
}

static void yd__loss_add_pass(yd__loss_band *band, int pass)
{
    const yd__loss_op *op = band->op;
    const yd__view *level = &op->heads.levels[band->level];
    for (int i = op->label_starts[band->image]; i < op->label_starts[band->image + 1]; i++) {
        yd__box box = yd__assign_box(&op->labels[i], level);
        int y, x;
        if (!yd__assign_cell(box, level, pass, &y, &x) || y < band->top || y >= band->bottom)
            continue;
        for (int anchor = 0; anchor < op->heads.anchor_count; anchor++)
            if (yd__assign_fits(box, yd__slot_anchor(&op->heads, band->level, anchor),
                                op->settings.anchor_threshold))
                yd__loss_add_candidate(band, box, op->labels[i].class_id, anchor, y, x);
    }
}

static void yd__loss_add_objects(yd__loss_band *band)
{
    const yd__heads *heads = &band->op->heads;
    const float *overlap = band->overlaps;
    for (int y = band->top; y < band->bottom; y++)
        for (int x = 0; x < heads->levels[band->level].w; x++)
            for (int anchor = 0; anchor < heads->anchor_count; anchor++) {
                float logit = yd__loss_logits(band, anchor, y, x)[YD__SLOT_OBJECT], slope;
                band->sums.object +=
                    yd__loss_object(&band->op->settings, logit, *overlap++, &slope);
                float *gradient = yd__loss_gradient(band, anchor, y, x);
                if (gradient) gradient[YD__SLOT_OBJECT] = band->factors[YD__LOSS_OBJECT] * slope;
            }
}

static void yd__loss_band_task(void *context, int task, int thread)
{
    (void)thread;
    const yd__loss_job *job = (const yd__loss_job *)context;
    int index = task % job->bands;
    yd__loss_band band = YD__ZERO;
    band.op = job->op;
    band.image = task / job->bands;
    while (index >= job->band_starts[band.level + 1]) band.level++;

    const yd__view *level = &job->op->heads.levels[band.level];
    int rows = yd__loss_band_rows(level);
    band.top = (index - job->band_starts[band.level]) * rows;
    band.bottom = YD__MIN(band.top + rows, level->h);
    band.factors = job->factors[band.level];
    size_t cell = ((size_t)band.image * level->h + band.top) * level->w;
    band.overlaps = job->overlaps[band.level] + cell * job->op->heads.anchor_count;

    yd__loss_clear(&band);
    for (int pass = 0; pass < YD__ASSIGN_PASSES; pass++) yd__loss_add_pass(&band, pass);
    yd__loss_add_objects(&band);
    job->band_sums[task] = band.sums;
}

/* The workspace holds the bands' sums, then each level's overlaps. */
static void yd__loss_lay_out(yd__loss_job *job, int images)
{
    const yd__heads *heads = &job->op->heads;
    for (int level = 0; level < heads->level_count; level++) {
        job->bands += yd__loss_level_bands(&heads->levels[level]);
        job->band_starts[level + 1] = job->bands;
    }
    job->band_sums = (yd__loss_sums *)job->op->workspace;
    float *overlaps = (float *)(job->band_sums + (size_t)images * job->bands);
    for (int level = 0; level < heads->level_count; level++) {
        job->overlaps[level] = overlaps;
        overlaps += images * yd__level_slots(heads, level);
    }
}

size_t yd__cpu_loss_workspace(yd__device *device, const yd__heads *heads)
{
    (void)device;
    size_t bytes = yd__image_slots(heads) * sizeof(float);
    for (int level = 0; level < heads->level_count; level++)
        bytes += yd__loss_level_bands(&heads->levels[level]) * sizeof(yd__loss_sums);
    return heads->levels[0].n * bytes;
}

static void yd__loss_set_factors(yd__loss_job *job)
{
    const yd__loss_op *op = job->op;
    double scale = (double)op->global_images * *op->loss_scale;
    for (int level = 0; level < op->heads.level_count; level++) {
        double factors[YD__LOSS_TERMS];
        yd__loss_factors(&op->settings, &op->heads, level, op->global_images, op->candidates[level],
                         factors);
        for (int term = 0; term < YD__LOSS_TERMS; term++)
            job->factors[level][term] = (float)(factors[term] * scale);
    }
}

static void yd__loss_sum_bands(const yd__loss_job *job, int images)
{
    yd__loss_sums *image_sums = job->op->image_sums;
    const yd__loss_sums *band_sums = job->band_sums;
    for (int image = 0; image < images; image++)
        for (int level = 0; level < job->op->heads.level_count; level++) {
            yd__loss_sums sums = YD__ZERO;
            for (int band = job->band_starts[level]; band < job->band_starts[level + 1]; band++)
                yd__loss_add_sums(&sums, band_sums++);
            *image_sums++ = sums;
        }
}

void yd__cpu_loss_count(yd__device *device, const yd__loss_op *op)
{
    (void)device;
    int images = op->heads.levels[0].n;
    int first = images > 0 ? op->label_starts[0] : 0,
        end = images > 0 ? op->label_starts[images] : 0;
    for (int level = 0; level < op->heads.level_count; level++) {
        int64_t count = 0;
        for (int i = first; i < end; i++)
            count +=
                yd__assign_count(&op->labels[i], &op->heads, level, op->settings.anchor_threshold);
        op->candidates[level] = (double)count;
    }
}

void yd__cpu_loss(yd__device *device, const yd__loss_op *op)
{
    int images = op->heads.levels[0].n;
    if (images > 0) {
        yd__loss_job job = YD__ZERO;
        job.op = op;
        yd__loss_lay_out(&job, images);
        if (op->candidates) yd__loss_set_factors(&job);
        yd__pool_run(yd__cpu_of(device)->pool, images * job.bands, yd__loss_band_task, &job);
        yd__loss_sum_bands(&job, images);
    }
    if (op->candidates)
        yd__loss_terms(&op->settings, &op->heads, op->image_sums, images, op->global_images,
                       op->candidates, op->terms);
}

/* ======== src/cpu/move.c ======== */

/* The ops without weights: max pool, upsample and Focus. A task is one row of the smaller side. */

#include <string.h>

enum { YD__MOVE_SCATTER_CHANNELS = 32 };

typedef struct yd__move_job {
    const yd__cpu_kernels *kernels;
    const yd__move_op *op;
    bool backward;
} yd__move_job;

static void yd__move_run(yd__device *device, const yd__move_op *op, bool backward, int tasks,
                         yd__task task)
{
    yd__cpu *cpu = yd__cpu_of(device);
    yd__move_job job = {cpu->kernels, op, backward};
    yd__pool_run(cpu->pool, tasks, task, &job);
}

/* A winner is the tap's row times 16, plus its column. */
static void yd__move_pool_row(void *context, int line, int thread)
{
    const yd__move_job *job = (const yd__move_job *)context;
    const yd__move_op *op = job->op;
    const int reach = op->window / 2, y = line % op->x.h, width = op->x.w;
    const float *pixels[YD__MAX_KERNEL * YD__MAX_KERNEL];
    uint8_t tags[YD__MAX_KERNEL * YD__MAX_KERNEL];
    (void)thread;
    for (int x = 0; x < width; x++) {
        const size_t centre = (size_t)line * width + x;
        int count = 0;
        for (int dy = -YD__MIN(reach, y); dy <= YD__MIN(reach, op->x.h - 1 - y); dy++) {
            for (int dx = -YD__MIN(reach, x); dx <= YD__MIN(reach, width - 1 - x); dx++) {
                pixels[count] = yd__view_strip(&op->x, centre + (dy * width + dx), 0).data;
                tags[count++] = (uint8_t)((dy + reach) * 16 + dx + reach);
            }
        }
        job->kernels->maximum(pixels, tags, count, op->x.c, yd__view_strip(&op->y, centre, 0).data,
                              op->winners ? op->winners + centre * op->x.c : NULL);
    }
}

void yd__cpu_max_pool_forward(yd__device *device, const yd__move_op *op)
{
    yd__move_run(device, op, false, op->x.n * op->x.h, yd__move_pool_row);
}

/* Windows overlap, so a task takes some channels of a whole image. */
static void yd__move_pool_scatter(void *context, int task, int thread)
{
    const yd__move_op *op = ((const yd__move_job *)context)->op;
    const int parts = YD__CEIL_DIV(op->x.c, YD__MOVE_SCATTER_CHANNELS), reach = op->window / 2;
    const int first = task % parts * YD__MOVE_SCATTER_CHANNELS;
    const int channels = YD__MIN(op->x.c - first, YD__MOVE_SCATTER_CHANNELS);
    const size_t area = (size_t)op->x.h * op->x.w, start = (size_t)(task / parts) * area;
    (void)thread;
    for (size_t pixel = start; pixel < start + area; pixel++) {
        const float *from = yd__view_strip(&op->y, pixel, first).data;
        const uint8_t *winners = op->winners + pixel * op->x.c + first;
        float *centre = yd__view_strip(&op->x, pixel, first).data;
        for (int c = 0; c < channels; c++) {
            ptrdiff_t away = (winners[c] / 16 - reach) * op->x.w + winners[c] % 16 - reach;
            centre[away * op->x.pitch + c] += from[c];
        }
    }
}

void yd__cpu_max_pool_backward(yd__device *device, const yd__move_op *op)
{
    if (!op->accumulate) yd__cpu_zero_view(device, &op->x);
    yd__move_run(device, op, true, op->x.n * YD__CEIL_DIV(op->x.c, YD__MOVE_SCATTER_CHANNELS),
                 yd__move_pool_scatter);
}

/* Every `step`-th pixel of one row of the larger side, beginning at (dy, dx) of row `line`'s cells.
 */
static yd__strip yd__move_lattice(const yd__view *large, int line, int step, int dy, int dx)
{
    yd__strip strip = yd__view_strip(large, ((size_t)line * step + dy) * large->w + dx, 0);
    strip.pitch *= step;
    return strip;
}

static void yd__move_upsample_row(void *context, int line, int thread)
{
    const yd__move_job *job = (const yd__move_job *)context;
    const yd__move_op *op = job->op;
    const yd__strip x = yd__view_strip(&op->x, (size_t)line * op->x.w, 0);
    (void)thread;
    for (int copy = 0; copy < op->window * op->window; copy++) {
        yd__strip y =
            yd__move_lattice(&op->y, line, op->window, copy / op->window, copy % op->window);
        if (job->backward)
            job->kernels->transfer(x, y, op->x.w, op->x.c, op->accumulate || copy > 0);
        else
            job->kernels->transfer(y, x, op->x.w, op->x.c, false);
    }
}

void yd__cpu_upsample_forward(yd__device *device, const yd__move_op *op)
{
    yd__move_run(device, op, false, op->x.n * op->x.h, yd__move_upsample_row);
}

void yd__cpu_upsample_backward(yd__device *device, const yd__move_op *op)
{
    yd__move_run(device, op, true, op->x.n * op->x.h, yd__move_upsample_row);
}

static void yd__move_focus_row(void *context, int line, int thread)
{
    const yd__move_job *job = (const yd__move_job *)context;
    const yd__move_op *op = job->op;
    (void)thread;
    for (int corner = 0; corner < 4; corner++) {
        yd__strip x = yd__move_lattice(&op->x, line, 2, corner % 2, corner / 2);
        yd__strip y = yd__view_strip(&op->y, (size_t)line * op->y.w, corner * op->x.c);
        if (job->backward)
            job->kernels->transfer(x, y, op->y.w, op->x.c, op->accumulate);
        else
            job->kernels->transfer(y, x, op->y.w, op->x.c, false);
    }
}

void yd__cpu_focus_forward(yd__device *device, const yd__move_op *op)
{
    yd__move_run(device, op, false, op->y.n * op->y.h, yd__move_focus_row);
}

void yd__cpu_focus_backward(yd__device *device, const yd__move_op *op)
{
    yd__move_run(device, op, true, op->y.n * op->y.h, yd__move_focus_row);
}

static void yd__move_zero_row(void *context, int line, int thread)
{
    const yd__view *view = (const yd__view *)context;
    (void)thread;
    for (int x = 0; x < view->w; x++)
        memset(yd__view_strip(view, (size_t)line * view->w + x, 0).data, 0,
               view->c * sizeof(float));
}

void yd__cpu_zero_view(yd__device *device, const yd__view *view)
{
    yd__view context = *view;
    yd__pool_run(yd__cpu_of(device)->pool, view->n * view->h, yd__move_zero_row, &context);
}

/* ======== src/cpu/optimizer.c ======== */

/* The ops on flat arrays of values. */

/* ======== src/model/update_math.h ======== */

/* The optimiser's arithmetic on one value, for every backend. */
#ifndef YD__MODEL_UPDATE_MATH_H
#define YD__MODEL_UPDATE_MATH_H

#include <math.h>

/* What is the same for every value of one update. */
typedef struct yd__update_terms {
    float factor, rate, momentum, weight_decay;
    float adam_rate, adam_deviation; /* with the corrections for their start at 0 */
} yd__update_terms;

YD__PORTABLE void yd__clip_decide(double sum_of_squares, yd__step_state *state)
{
    state->gradient_norm = sqrt(sum_of_squares) / state->loss_scale;
    bool finite = state->gradient_norm < (double)INFINITY;
    double clip = fmin(1.0, YD__CLIP_NORM / (state->gradient_norm + 1e-6));
    state->gradient_factor = finite ? (float)(clip / state->loss_scale) : 0.0f;
    state->updates += finite;
}

YD__PORTABLE yd__update_terms yd__update_terms_of(const yd__update_op *op)
{
    double steps = (double)op->state->updates;
    yd__update_terms terms;
    terms.factor = op->state->gradient_factor;
    terms.rate = op->scalars->rates[op->group];
    terms.momentum = op->scalars->momentum;
    terms.weight_decay = op->weight_decay;
    terms.adam_rate = (float)(terms.rate / (1 - pow((double)terms.momentum, steps)));
    terms.adam_deviation = (float)sqrt(1 - pow(YD__ADAM_BETA2, steps));
    return terms;
}

/* With Nesterov momentum. */
YD__PORTABLE void yd__update_sgd(const yd__update_terms *terms, float gradient, float *value,
                                 float *velocity)
{
    gradient = gradient * terms->factor + terms->weight_decay * *value;
    *velocity = terms->momentum * *velocity + gradient;
    *value -= terms->rate * (gradient + terms->momentum * *velocity);
}

YD__PORTABLE void yd__update_adam(const yd__update_terms *terms, bool decoupled, float gradient,
                                  float *value, float *mean, float *square)
{
    gradient *= terms->factor;
    if (decoupled)
        *value *= 1 - terms->rate * terms->weight_decay;
    else
        gradient += terms->weight_decay * *value;
    *mean += (1 - terms->momentum) * (gradient - *mean);
    *square = (float)YD__ADAM_BETA2 * *square + (float)(1 - YD__ADAM_BETA2) * gradient * gradient;
    *value -= terms->adam_rate * *mean /
              (sqrtf(*square) / terms->adam_deviation + (float)YD__ADAM_EPSILON);
}

YD__PORTABLE float yd__update_average(const yd__step_scalars *scalars, float average, float value)
{
    return scalars->ema_decay * average + scalars->ema_share * value;
}

#endif

/* ======== src/cpu/optimizer.c, continued ======== */

enum { YD__FLAT_SLAB_VALUES = 8192 };

static int yd__flat_slabs(size_t count)
{
    return (int)YD__MIN(YD__CEIL_DIV(count, YD__FLAT_SLAB_VALUES), (size_t)YD__MAX_SLABS);
}

static size_t yd__flat_start(size_t count, int slab)
{
    return yd__slab_start(count, slab, yd__flat_slabs(count));
}

typedef struct yd__flat_norm_job {
    const float *gradients;
    size_t count;
    double squares[YD__MAX_SLABS];
} yd__flat_norm_job;

static void yd__flat_norm_task(void *context, int slab, int thread)
{
    yd__flat_norm_job *job = (yd__flat_norm_job *)context;
    double sum = 0;
    (void)thread;
    for (size_t i = yd__flat_start(job->count, slab), end = yd__flat_start(job->count, slab + 1);
         i < end; i++)
        sum += (double)job->gradients[i] * job->gradients[i];
    job->squares[slab] = sum;
}

void yd__cpu_clip(yd__device *device, const float *gradients, size_t count, yd__step_state *state)
{
    yd__flat_norm_job job = {gradients, count, YD__ZERO};
    double total = 0;
    yd__pool_run(yd__cpu_of(device)->pool, yd__flat_slabs(count), yd__flat_norm_task, &job);
    yd__slab_totals(job.squares, yd__flat_slabs(count), 1, &total);
    yd__clip_decide(total, state);
}

static void yd__flat_update_task(void *context, int slab, int thread)
{
    const yd__update_op op = *(const yd__update_op *)context;
    const yd__update_terms terms = yd__update_terms_of(&op);
    (void)thread;
    for (size_t i = yd__flat_start(op.count, slab), end = yd__flat_start(op.count, slab + 1);
         i < end; i++) {
        if (op.optimizer == YD__SGD)
            yd__update_sgd(&terms, op.gradients[i], &op.values[i], &op.first_moments[i]);
        else
            yd__update_adam(&terms, op.optimizer == YD__ADAMW, op.gradients[i], &op.values[i],
                            &op.first_moments[i], &op.second_moments[i]);
    }
}

void yd__cpu_update(yd__device *device, const yd__update_op *op)
{
    yd__update_op context = *op;
    if (op->state->gradient_factor == 0) return;
    yd__pool_run(yd__cpu_of(device)->pool, yd__flat_slabs(op->count), yd__flat_update_task,
                 &context);
}

typedef struct yd__flat_ema_job {
    float *average;
    const float *values;
    size_t count;
    yd__step_scalars scalars;
} yd__flat_ema_job;

static void yd__flat_ema_task(void *context, int slab, int thread)
{
    const yd__flat_ema_job job = *(const yd__flat_ema_job *)context;
    (void)thread;
    for (size_t i = yd__flat_start(job.count, slab), end = yd__flat_start(job.count, slab + 1);
         i < end; i++)
        job.average[i] = yd__update_average(&job.scalars, job.average[i], job.values[i]);
}

void yd__cpu_ema(yd__device *device, float *average, const float *values, size_t count,
                 const yd__step_scalars *scalars)
{
    yd__flat_ema_job job = {average, values, count, *scalars};
    yd__pool_run(yd__cpu_of(device)->pool, yd__flat_slabs(count), yd__flat_ema_task, &job);
}

void yd__cpu_scale(yd__device *device, float *values, size_t count, float factor)
{
    (void)device;
    for (size_t i = 0; i < count; i++) values[i] *= factor;
}

/* ======== src/cpu/render.c ======== */

/* A row is drawn in short runs that stay in the first-level cache from warp to output. */


/* ======== src/data/pixel.h ======== */

/* The arithmetic of one rendered pixel, for every backend. It is in integers, and rounds to 8 bits
 * after the warp, the mix and the colour change, as YOLOv5's separate passes do. */
#ifndef YD__DATA_PIXEL_H
#define YD__DATA_PIXEL_H

enum {
    YD__WEIGHT_BITS = 11,
    YD__HUES = 180,
    YD__POSITION_LIMIT = 1 << 20 /* in pixels: far outside any canvas */
};

typedef struct yd__rgb {
    int32_t r, g, b;
} yd__rgb;

/* On the canvas, with YD__POSITION_BITS binary places. Pixel centres are whole numbers. */
typedef struct yd__position {
    int64_t x, y;
} yd__position;

YD__PORTABLE yd__rgb yd__pixel_load(const uint8_t *bytes)
{
    yd__rgb pixel = {bytes[0], bytes[1], bytes[2]};
    return pixel;
}

YD__PORTABLE yd__rgb yd__pixel_grey(void)
{
    yd__rgb pixel = {YD__CANVAS_GREY, YD__CANVAS_GREY, YD__CANVAS_GREY};
    return pixel;
}

/* Where the output pixel (x, y) lies on the canvas, before any flip. */
YD__PORTABLE yd__position yd__pixel_position(const yd__scene *scene, int x, int y)
{
    yd__position at = {0, 0};
    if (!scene->has_perspective) {
        at.x = scene->affine[0][0] * x + scene->affine[0][1] * y + scene->affine[0][2];
        at.y = scene->affine[1][0] * x + scene->affine[1][1] * y + scene->affine[1][2];
        return at;
    }
    float mapped[3];
    for (int i = 0; i < 3; i++) {
        const float *row = scene->projective[i];
        mapped[i] = row[0] * (float)x + row[1] * (float)y + row[2];
    }
    const float limit = (float)YD__POSITION_LIMIT, one = (float)((int64_t)1 << YD__POSITION_BITS);
    float nearness = mapped[2] > 0 ? 1 / mapped[2] : 0;
    float u = mapped[0] * nearness, v = mapped[1] * nearness;
    /* Beyond the horizon there is only grey. */
    bool is_seen = nearness > 0 && u > -limit && u < limit && v > -limit && v < limit;
    at.x = (int64_t)((is_seen ? u : limit) * one);
    at.y = (int64_t)((is_seen ? v : limit) * one);
    return at;
}

/* The pixel at or before a coordinate, and the weight of the one after it. */
YD__PORTABLE int32_t yd__pixel_whole(int64_t coordinate)
{
    return (int32_t)(coordinate >> YD__POSITION_BITS);
}

YD__PORTABLE int32_t yd__pixel_weight(int64_t coordinate)
{
    uint32_t halves = (uint32_t)coordinate >> (YD__POSITION_BITS - YD__WEIGHT_BITS - 1);
    return (int32_t)((halves + 1) >> 1);
}

YD__PORTABLE int32_t yd__pixel_blend_channel(int32_t top_left, int32_t top_right,
                                             int32_t bottom_left, int32_t bottom_right,
                                             int32_t across, int32_t down)
{
    const int32_t one = 1 << YD__WEIGHT_BITS;
    int32_t top = top_left * one + (top_right - top_left) * across;
    int32_t bottom = bottom_left * one + (bottom_right - bottom_left) * across;
    return (top * one + (bottom - top) * down + one * one / 2) >> (2 * YD__WEIGHT_BITS);
}

YD__PORTABLE yd__rgb yd__pixel_blend(yd__rgb top_left, yd__rgb top_right, yd__rgb bottom_left,
                                     yd__rgb bottom_right, yd__position at)
{
    int32_t x = yd__pixel_weight(at.x), y = yd__pixel_weight(at.y);
    yd__rgb pixel = {
        yd__pixel_blend_channel(top_left.r, top_right.r, bottom_left.r, bottom_right.r, x, y),
        yd__pixel_blend_channel(top_left.g, top_right.g, bottom_left.g, bottom_right.g, x, y),
        yd__pixel_blend_channel(top_left.b, top_right.b, bottom_left.b, bottom_right.b, x, y)};
    return pixel;
}

YD__PORTABLE const uint8_t *yd__pixel_address(const yd__tile *tile, const uint8_t *pixels, int x,
                                              int y)
{
    size_t index = (size_t)(y - tile->place.y) * (size_t)tile->place.width + (x - tile->place.x);
    return pixels + tile->offset + index * 3;
}

/* Whether the square of `side` pixels from (x, y) lies wholly in the tile. */
YD__PORTABLE bool yd__pixel_is_inside(const yd__tile *tile, int x, int y, int side)
{
    const yd__window *place = &tile->place;
    return x >= place->x && y >= place->y && x <= place->x + place->width - side &&
           y <= place->y + place->height - side;
}

YD__PORTABLE yd__rgb yd__pixel_of_canvas(const yd__scene *scene, const uint8_t *pixels, int x,
                                         int y)
{
    for (int i = 0; i < scene->tile_count; i++)
        if (yd__pixel_is_inside(&scene->tiles[i], x, y, 1))
            return yd__pixel_load(yd__pixel_address(&scene->tiles[i], pixels, x, y));
    return yd__pixel_grey();
}

/* For a position whose four neighbours are all in `tile`. */
YD__PORTABLE yd__rgb yd__pixel_sample_tile(const yd__tile *tile, const uint8_t *pixels,
                                           yd__position at)
{
    const uint8_t *top =
        yd__pixel_address(tile, pixels, yd__pixel_whole(at.x), yd__pixel_whole(at.y));
    const uint8_t *bottom = top + (size_t)tile->place.width * 3;
    return yd__pixel_blend(yd__pixel_load(top), yd__pixel_load(top + 3), yd__pixel_load(bottom),
                           yd__pixel_load(bottom + 3), at);
}

/* For any position: on a seam, the neighbours come from several tiles or from the grey. */
YD__PORTABLE yd__rgb yd__pixel_sample(const yd__scene *scene, const uint8_t *pixels,
                                      yd__position at)
{
    int x = yd__pixel_whole(at.x), y = yd__pixel_whole(at.y);
    for (int i = 0; i < scene->tile_count; i++)
        if (yd__pixel_is_inside(&scene->tiles[i], x, y, 2))
            return yd__pixel_sample_tile(&scene->tiles[i], pixels, at);
    return yd__pixel_blend(yd__pixel_of_canvas(scene, pixels, x, y),
                           yd__pixel_of_canvas(scene, pixels, x + 1, y),
                           yd__pixel_of_canvas(scene, pixels, x, y + 1),
                           yd__pixel_of_canvas(scene, pixels, x + 1, y + 1), at);
}

YD__PORTABLE yd__rgb yd__pixel_mix(yd__rgb first, yd__rgb second, int32_t first_share)
{
    int32_t second_share = (1 << YD__MIX_BITS) - first_share;
    yd__rgb pixel = {(first.r * first_share + second.r * second_share) >> YD__MIX_BITS,
                     (first.g * first_share + second.g * second_share) >> YD__MIX_BITS,
                     (first.b * first_share + second.b * second_share) >> YD__MIX_BITS};
    return pixel;
}

/* A recipe's tables, which take every division out of the work on a pixel. */
typedef struct yd__palette {
    int32_t saturation_scale[256], hue_scale[256]; /* OpenCV's reciprocals */
    /* For a hue before its gain: the share of value that a unit of saturation takes from each
     * channel, with 24 binary places. */
    uint32_t fade[256][3];
    uint8_t saturation[256], value[256]; /* after their gains */
    float unit[256];                     /* level / 255 */
} yd__palette;

YD__PORTABLE uint8_t yd__palette_gain(int level, float gain)
{
    float scaled = (float)level * gain;
    return (uint8_t)(scaled < 0 ? 0 : YD__MIN(scaled, 255));
}

/* Fills entry `level`, from 0 to 255, of each table. */
YD__PORTABLE void yd__palette_fill(yd__palette *palette, const yd__recipe *recipe, int level)
{
    palette->unit[level] = (float)level / 255;
    if (!recipe->recolor) return;
    palette->saturation_scale[level] = level ? (2 * 255 * 4096 + level) / (2 * level) : 0;
    palette->hue_scale[level] = level ? (2 * 30 * 4096 + level) / (2 * level) : 0;
    palette->saturation[level] = yd__palette_gain(level, recipe->saturation_gain);
    palette->value[level] = yd__palette_gain(level, recipe->value_gain);

    const int sector = YD__HUES / 6;
    int hue = ((int)((float)level * recipe->hue_gain) % YD__HUES + YD__HUES) % YD__HUES;
    for (int channel = 0; channel < 3; channel++) {
        /* A channel is whole within one sector of its own hue, and fades over the next. */
        int ahead = (hue + YD__HUES - 2 * sector * channel) % YD__HUES;
        int faded = YD__MIN(ahead, YD__HUES - ahead) - sector;
        faded = YD__MAX(0, YD__MIN(faded, sector));
        palette->fade[level][channel] = ((uint32_t)faded << 24) / (uint32_t)(255 * sector);
    }
}

/* To OpenCV's 8-bit HSV, through the gains, and back with truncation. */
YD__PORTABLE yd__rgb yd__pixel_recolor(const yd__palette *palette, yd__rgb pixel)
{
    int32_t r = pixel.r, g = pixel.g, b = pixel.b;
    int32_t high = YD__MAX(r, g), low = YD__MIN(r, g);
    high = YD__MAX(high, b);
    int32_t range = high - YD__MIN(low, b);
    /* Masks, since branches on a photograph's colours cannot be predicted. */
    int32_t is_red = -(int32_t)(high == r), is_green = -(int32_t)(high == g);
    int32_t turn = (is_green & (b - r + 2 * range)) | (~is_green & (r - g + 4 * range));
    turn = (is_red & (g - b)) | (~is_red & turn);
    int32_t hue = (turn * palette->hue_scale[range] + 2048) >> 12;
    hue += (hue >> 31) & YD__HUES;
    int32_t saturation = (range * palette->saturation_scale[high] + 2048) >> 12;

    uint32_t value = palette->value[high], depth = value * palette->saturation[saturation];
    const uint32_t *fade = palette->fade[hue];
    yd__rgb out = {(int32_t)(((value << 24) - depth * fade[0]) >> 24),
                   (int32_t)(((value << 24) - depth * fade[1]) >> 24),
                   (int32_t)(((value << 24) - depth * fade[2]) >> 24)};
    return out;
}

#endif

/* ======== src/cpu/render.c, continued ======== */

enum { YD__RENDER_RUN = 256, YD__RENDER_TASK_ROWS = 32 };

typedef struct yd__render_job {
    const yd__recipe *recipes;
    const uint8_t *pixels;
    const yd__view *images;
    int tasks_per_image;
} yd__render_job;

/* The steps [first, end) of a run. */
typedef struct yd__render_span {
    int first, end;
} yd__render_span;

static int64_t yd__render_fixed(int whole)
{
    return whole * ((int64_t)1 << YD__POSITION_BITS);
}

/* The first step, from 0 to `count`, at which start + step * stride reaches `bound`. */
static int yd__render_first_reaching(int64_t start, int64_t stride, int64_t bound, int count)
{
    if (start >= bound) return 0;
    if (start + stride * count < bound) return count;
    return (int)YD__CEIL_DIV(bound - start, stride);
}

/* Keeps the steps whose coordinate lies in the pixels [low, high). */
static void yd__render_narrow(yd__render_span *span, int64_t start, int64_t stride, int low,
                              int high)
{
    int64_t enter = yd__render_fixed(low), leave = yd__render_fixed(high);
    if (stride < 0) {
        int64_t mirrored_enter = 1 - leave;
        leave = 1 - enter;
        enter = mirrored_enter;
        start = -start;
        stride = -stride;
    }
    int first = yd__render_first_reaching(start, stride, enter, span->end);
    span->first = YD__MAX(span->first, first);
    span->end = yd__render_first_reaching(start, stride, leave, span->end);
}

/* The steps whose top left neighbour lies in `place`, grown by `before` and `after` pixels. */
static yd__render_span yd__render_crossing(const yd__window *place, int before, int after,
                                           yd__position start, yd__position stride, int count)
{
    yd__render_span span = {0, count};
    yd__render_narrow(&span, start.x, stride.x, place->x - before, place->x + place->width + after);
    yd__render_narrow(&span, start.y, stride.y, place->y - before,
                      place->y + place->height + after);
    return span;
}

static yd__position yd__render_step(yd__position start, yd__position stride, int step)
{
    yd__position at = {start.x + stride.x * step, start.y + stride.y * step};
    return at;
}

static void yd__render_tile(const yd__scene *scene, yd__tile tile, const uint8_t *pixels,
                            yd__position start, yd__position stride, int count,
                            yd__rgb *__restrict out)
{
    const int64_t one = yd__render_fixed(1);
    if (stride.x == one && stride.y == 0 && start.x % one == 0 && start.y % one == 0) {
        yd__render_span copied = yd__render_crossing(&tile.place, 0, 0, start, stride, count);
        int x = yd__pixel_whole(start.x), y = yd__pixel_whole(start.y);
        for (int i = copied.first; i < copied.end; i++)
            out[i] = yd__pixel_load(yd__pixel_address(&tile, pixels, x + i, y));
        return;
    }
    yd__render_span touched = yd__render_crossing(&tile.place, 1, 0, start, stride, count);
    if (touched.first >= touched.end) return;
    yd__render_span inner = yd__render_crossing(&tile.place, 0, -1, start, stride, count);
    if (inner.first >= inner.end) inner.first = inner.end = touched.end;
    for (int i = touched.first; i < inner.first; i++)
        out[i] = yd__pixel_sample(scene, pixels, yd__render_step(start, stride, i));
    for (int i = inner.first; i < inner.end; i++)
        out[i] = yd__pixel_sample_tile(&tile, pixels, yd__render_step(start, stride, i));
    for (int i = inner.end; i < touched.end; i++)
        out[i] = yd__pixel_sample(scene, pixels, yd__render_step(start, stride, i));
}

static void yd__render_scene(const yd__scene *scene, const uint8_t *pixels, int x, int y, int count,
                             yd__rgb *__restrict out)
{
    if (scene->has_perspective) {
        for (int i = 0; i < count; i++)
            out[i] = yd__pixel_sample(scene, pixels, yd__pixel_position(scene, x + i, y));
        return;
    }
    yd__position start = yd__pixel_position(scene, x, y);
    yd__position stride = {scene->affine[0][0], scene->affine[1][0]};
    for (int i = 0; i < count; i++) out[i] = yd__pixel_grey();
    for (int i = 0; i < scene->tile_count; i++)
        yd__render_tile(scene, scene->tiles[i], pixels, start, stride, count, out);
}

/* Writes `count` pixels, `pitch` floats apart, from the pixel (x, y) before any flip. */
static void yd__render_run(const yd__recipe *recipe, const yd__palette *palette,
                           const uint8_t *pixels, int x, int y, int count, float *__restrict out,
                           ptrdiff_t pitch)
{
    yd__rgb run[YD__RENDER_RUN], second[YD__RENDER_RUN];
    yd__render_scene(&recipe->scenes[0], pixels, x, y, count, run);
    if (recipe->scene_count > 1) {
        yd__render_scene(&recipe->scenes[1], pixels, x, y, count, second);
        for (int i = 0; i < count; i++)
            run[i] = yd__pixel_mix(run[i], second[i], recipe->first_share);
    }
    if (recipe->recolor)
        for (int i = 0; i < count; i++) run[i] = yd__pixel_recolor(palette, run[i]);
    for (int i = 0; i < count; i++) {
        out[i * pitch] = palette->unit[run[i].r];
        out[i * pitch + 1] = palette->unit[run[i].g];
        out[i * pitch + 2] = palette->unit[run[i].b];
    }
}

static void yd__render_task(void *context, int task, int thread)
{
    (void)thread;
    const yd__render_job *job = (const yd__render_job *)context;
    const yd__view *view = job->images;
    int image = task / job->tasks_per_image;
    int top = task % job->tasks_per_image * YD__RENDER_TASK_ROWS;
    const yd__recipe *recipe = &job->recipes[image];
    yd__palette palette;
    for (int level = 0; level < 256; level++) yd__palette_fill(&palette, recipe, level);

    ptrdiff_t pitch = recipe->flip_x ? -view->pitch : view->pitch;
    for (int y = top; y < YD__MIN(top + YD__RENDER_TASK_ROWS, view->h); y++) {
        size_t row = (size_t)image * view->h + (recipe->flip_y ? view->h - 1 - y : y);
        size_t first = row * view->w + (recipe->flip_x ? view->w - 1 : 0);
        float *out = (float *)view->data + first * view->pitch;
        for (int x = 0; x < view->w; x += YD__RENDER_RUN)
            yd__render_run(recipe, &palette, job->pixels, x, y,
                           YD__MIN(view->w - x, (int)YD__RENDER_RUN), out + x * pitch, pitch);
    }
}

void yd__cpu_render(yd__device *device, const yd__recipe *recipes, const uint8_t *pixels,
                    const yd__view *images)
{
    yd__render_job job = {recipes, pixels, images, YD__CEIL_DIV(images->h, YD__RENDER_TASK_ROWS)};
    yd__pool_run(yd__cpu_of(device)->pool, images->n * job.tasks_per_image, yd__render_task, &job);
}

/* ======== src/cpu/sweep.c ======== */


#include <string.h>

/* Rows of taps up to this many floats are read whole. Past it, a tap's own set-up is cheap beside
 * its work. */
enum { YD__SWEEP_WHOLE_ROW = 64 };

yd__sweep_axis yd__sweep_forward_axis(const yd__conv *conv)
{
    yd__sweep_axis axis = {conv->kernel, 0, 1, -conv->padding, conv->stride, conv->dilation, 0, 1};
    return axis;
}

/* Input position phase + i * stride was read by tap t of output i + (phase + padding -
 * t * dilation) / stride, where that divides. Falling taps are rising positions. */
yd__sweep_axis yd__sweep_backward_axis(const yd__conv *conv, int phase)
{
    yd__sweep_axis axis = {0, 0, -1, 0, 1, 1, phase, conv->stride};
    for (int tap = conv->kernel - 1; tap >= 0; tap--) {
        int distance = phase + conv->padding - tap * conv->dilation;
        if (distance % conv->stride != 0) continue;
        if (axis.taps == 0) {
            axis.first_tap = tap;
            axis.source_start = distance / conv->stride;
        } else if (axis.taps == 1) {
            axis.tap_step = tap - axis.first_tap;
            axis.tap_reach = distance / conv->stride - axis.source_start;
        }
        axis.taps++;
    }
    return axis;
}

static yd__view yd__sweep_group_view(const yd__view *view, int group, int groups)
{
    yd__view part = *view;
    part.c /= groups;
    part.data = yd__view_strip(view, 0, group * part.c).data;
    return part;
}

yd__sweep yd__sweep_make(yd__sweep_axis y, yd__sweep_axis x, const yd__view *source,
                         const yd__view *target, int group, int groups)
{
    yd__sweep sweep = YD__ZERO;
    sweep.y = y;
    sweep.x = x;
    sweep.source = yd__sweep_group_view(source, group, groups);
    sweep.target = yd__sweep_group_view(target, group, groups);
    sweep.rows = YD__CEIL_DIV(target->h - y.target_start, y.target_step);
    sweep.columns = YD__CEIL_DIV(target->w - x.target_start, x.target_step);
    sweep.cells = (size_t)target->n * sweep.rows * sweep.columns;
    sweep.whole_rows = x.taps > 1 && x.tap_reach == 1 && source->pitch == sweep.source.c &&
                       x.taps * sweep.source.c <= YD__SWEEP_WHOLE_ROW;
    sweep.segments = sweep.whole_rows ? y.taps : y.taps * x.taps;
    sweep.depth = sweep.whole_rows ? x.taps * sweep.source.c : sweep.source.c;
    return sweep;
}

typedef struct yd__sweep_scratch_sizes {
    size_t starts, targets, zeros, edges, panel; /* in bytes */
} yd__sweep_scratch_sizes;

static yd__sweep_scratch_sizes yd__sweep_measure(const yd__conv *conv, int panel_width)
{
    size_t kernel = (size_t)conv->kernel;
    size_t channels = (size_t)YD__MAX(conv->in_channels, conv->out_channels);
    yd__sweep_scratch_sizes sizes;
    sizes.targets = YD__BLOCK_PIXELS * sizeof(float *);
    sizes.starts = kernel * kernel * sizes.targets;
    sizes.zeros = YD__ROUND_UP(channels + YD__SWEEP_WHOLE_ROW, 16) * sizeof(float);
    sizes.edges = kernel * YD__BLOCK_PIXELS * YD__SWEEP_WHOLE_ROW * sizeof(float);
    sizes.panel = (size_t)panel_width * YD__BLOCK_PIXELS * sizeof(float);
    return sizes;
}

size_t yd__sweep_scratch_bytes(const yd__conv *conv, int panel_width)
{
    yd__sweep_scratch_sizes sizes = yd__sweep_measure(conv, panel_width);
    return sizes.starts + sizes.targets + sizes.zeros + sizes.edges + sizes.panel;
}

yd__sweep_scratch yd__sweep_scratch_of(const yd__conv *conv, int panel_width, void *workspace,
                                       int thread)
{
    yd__sweep_scratch_sizes sizes = yd__sweep_measure(conv, panel_width);
    char *at = (char *)workspace + thread * yd__sweep_scratch_bytes(conv, panel_width);
    yd__sweep_scratch scratch;
    scratch.starts = (const float **)at;
    scratch.targets = (float **)(at += sizes.starts);
    scratch.zeros = (float *)(at += sizes.targets);
    scratch.panel = (float *)(at += sizes.zeros);
    scratch.edges = (float *)(at + sizes.panel);
    memset(scratch.zeros, 0, sizes.zeros);
    return scratch;
}

/* Points one segment of `count` neighbouring cells into a source row. A segment that is partly
 * outside is copied to *edges, with zeros for the rest. */
static void yd__sweep_point(const yd__sweep *sweep, const float *row, int x, int count,
                            const float **starts, const float *zeros, float **edges)
{
    const int span = sweep->whole_rows ? sweep->x.taps : 1, width = row ? sweep->source.w : 0;
    const int step = sweep->x.source_step;
    const size_t pitch = (size_t)sweep->source.pitch;
    for (int i = 0; i < count; i++, x += step) {
        if (x >= 0 && x + span <= width) {
            starts[i] = row + x * pitch;
            continue;
        }
        int first = YD__MAX(x, 0), end = YD__MIN(x + span, width);
        starts[i] = first < end ? *edges : zeros;
        if (first >= end) continue;
        memset(*edges, 0, sweep->depth * sizeof(float));
        memcpy(*edges + (first - x) * pitch, row + first * pitch,
               (end - first) * pitch * sizeof(float));
        *edges += sweep->depth;
    }
}

static float *yd__sweep_row(const yd__view *view, size_t image, int y)
{
    if (y < 0 || y >= view->h) return NULL;
    return yd__view_strip(view, (image * view->h + y) * view->w, 0).data;
}

yd__patches yd__sweep_gather(const yd__sweep *sweep, size_t first, int count,
                             const yd__sweep_scratch *scratch)
{
    const yd__sweep_axis *y = &sweep->y, *x = &sweep->x;
    const int across = sweep->whole_rows ? 1 : x->taps;
    float *edges = scratch->edges;
    for (int done = 0, run = 0; done < count; done += run) {
        size_t line = (first + done) / sweep->columns, image = line / sweep->rows;
        int column = (int)((first + done) % sweep->columns), row = (int)(line % sweep->rows);
        run = YD__MIN(count - done, sweep->columns - column);

        const float **starts = scratch->starts + done;
        for (int down = 0; down < y->taps; down++) {
            const float *source =
                yd__sweep_row(&sweep->source, image,
                              y->source_start + row * y->source_step + down * y->tap_reach);
            for (int tap = 0; tap < across; tap++, starts += YD__BLOCK_PIXELS)
                yd__sweep_point(sweep, source,
                                x->source_start + column * x->source_step + tap * x->tap_reach, run,
                                starts, scratch->zeros, &edges);
        }

        float *target =
            yd__sweep_row(&sweep->target, image, y->target_start + row * y->target_step);
        size_t pitch = (size_t)sweep->target.pitch, at = (size_t)x->target_step * pitch;
        target += x->target_start * pitch + column * at;
        for (int i = 0; i < run; i++) scratch->targets[done + i] = target + i * at;
    }

    for (size_t segment = 0; segment < (size_t)sweep->segments; segment++)
        for (int i = count; i < YD__BLOCK_PIXELS; i++)
            scratch->starts[segment * YD__BLOCK_PIXELS + i] = scratch->zeros;
    yd__patches patches = {scratch->starts, count, sweep->segments, sweep->depth};
    return patches;
}

/* ======== src/eval/match.c ======== */


/* ======== src/eval/match.h ======== */

/* Judges one image's detections against its labels. */
#ifndef YD__EVAL_MATCH_H
#define YD__EVAL_MATCH_H


/* ======== src/eval/detection.h ======== */

#ifndef YD__EVAL_DETECTION_H
#define YD__EVAL_DETECTION_H

/* A box by its edges, in pixels. */
typedef struct yd__corners {
    float left, top, right, bottom;
} yd__corners;

typedef struct yd__detection {
    yd__corners box;
    float score;
    int32_t class_id;
} yd__detection;

static inline yd__corners yd__corners_around(float x, float y, float w, float h)
{
    yd__corners box = {x - w / 2, y - h / 2, x + w / 2, y + h / 2};
    return box;
}

/* `epsilon` is added to the union. Boxes that do not overlap give 0. */
static inline float yd__corners_iou(yd__corners a, yd__corners b, float epsilon)
{
    float w = YD__MIN(a.right, b.right) - YD__MAX(a.left, b.left);
    float h = YD__MIN(a.bottom, b.bottom) - YD__MAX(a.top, b.top);
    if (!(w > 0 && h > 0)) return 0;
    float areas = (a.right - a.left) * (a.bottom - a.top) + (b.right - b.left) * (b.bottom - b.top);
    return w * h / (areas - w * h + epsilon);
}

#endif

/* ======== src/eval/match.h, continued ======== */

/* The IoUs 0.50, 0.55, ... 0.95. */
enum { YD__IOU_STEPS = 10 };

/* Where an original image lies in the network's input. */
typedef struct yd__frame {
    float left, top;     /* half the padding */
    float scale;         /* input pixels per original pixel */
    float width, height; /* of the original */
} yd__frame;

/* From the input's pixels to the original's, clipped to it. */
YD__SHARED yd__corners yd__frame_restore(const yd__frame *frame, yd__corners box);

/* A label, in the same pixels as the detections. */
typedef struct yd__truth {
    yd__corners box;
    int32_t class_id;
    uint32_t found; /* bit i: a detection has claimed it at IoU step i. Starts as 0 */
} yd__truth;

/* All that the metrics need of a detection. */
typedef struct yd__verdict {
    float score;
    int32_t class_id;
    uint32_t hits; /* bit i: a true positive at IoU step i */
} yd__verdict;

/* Call it for an image's detections in turn, best first. Each may claim only the label of its class
 * that it overlaps most, and is a false positive at the steps where that one is taken. */
YD__SHARED yd__verdict yd__match(const yd__detection *detection, yd__truth *truths, int count);

#endif

/* ======== src/eval/match.c, continued ======== */

#define YD__MATCH_EPSILON 1e-7f

static float yd__frame_restore_edge(float edge, float padding, float scale, float side)
{
    float restored = (edge - padding) / scale;
    return restored < 0 ? 0 : restored > side ? side : restored;
}

yd__corners yd__frame_restore(const yd__frame *frame, yd__corners box)
{
    yd__corners restored = {
        yd__frame_restore_edge(box.left, frame->left, frame->scale, frame->width),
        yd__frame_restore_edge(box.top, frame->top, frame->scale, frame->height),
        yd__frame_restore_edge(box.right, frame->left, frame->scale, frame->width),
        yd__frame_restore_edge(box.bottom, frame->top, frame->scale, frame->height)};
    return restored;
}

static uint32_t yd__match_steps_reached(float iou)
{
    uint32_t steps = 0;
    for (int i = 0; i < YD__IOU_STEPS && iou >= (float)(0.5 + 0.05 * i); i++) steps |= 1u << i;
    return steps;
}

yd__verdict yd__match(const yd__detection *detection, yd__truth *truths, int count)
{
    yd__truth *nearest = NULL;
    float nearest_iou = 0;
    for (int i = 0; i < count; i++) {
        if (truths[i].class_id != detection->class_id) continue;
        float iou = yd__corners_iou(truths[i].box, detection->box, YD__MATCH_EPSILON);
        if (iou >= nearest_iou) {
            nearest = &truths[i];
            nearest_iou = iou;
        }
    }
    yd__verdict verdict = {detection->score, detection->class_id, 0};
    if (nearest) {
        verdict.hits = yd__match_steps_reached(nearest_iou) & ~nearest->found;
        nearest->found |= verdict.hits;
    }
    return verdict;
}

/* ======== src/eval/metrics.c ======== */


/* ======== src/eval/metrics.h ======== */

/* Precision, recall and mAP as YOLOv5 defines them. See docs/validation.md. */
#ifndef YD__EVAL_METRICS_H
#define YD__EVAL_METRICS_H

typedef struct yd__scores {
    int64_t instances; /* labels */
    double precision, recall, map50, map50_95;
} yd__scores;

typedef struct yd__metrics {
    int images, class_count;
    yd__scores all;      /* the means over the classes that have instances */
    yd__scores *classes; /* by id */
} yd__metrics;

/* Starts with every figure 0. */
YD__SHARED yd__status yd__metrics_create(int images, int class_count, yd__metrics *metrics,
                                         yd__error *err);
YD__SHARED void yd__metrics_free(yd__metrics *metrics); /* accepts YD__ZERO */

/* Fills in the rest, once the caller has counted each class's `instances`. Scores are above 0, and
 * of two equal ones the earlier ranks higher. Leaves the verdicts in another order. */
YD__SHARED yd__status yd__metrics_compute(yd__metrics *metrics, yd__verdict *verdicts, size_t count,
                                          yd__error *err);

/* What best.pt and early stopping go by. */
static inline double yd__fitness(double map50, double map50_95)
{
    return 0.1 * map50 + 0.9 * map50_95;
}

#endif

/* ======== src/eval/metrics.c, continued ======== */

#include <string.h>

enum {
    YD__METRICS_RECALL_STEPS = 100,
    YD__METRICS_CURVE_POINTS = 1000,
    YD__METRICS_SMOOTHING_RADIUS = 50
};

/* One class's verdicts, best first. */
typedef struct yd__ranking {
    const yd__verdict *verdicts;
    size_t count;
    double instances;
} yd__ranking;

/* Precision and recall at IoU 0.5, against the least score that counts. */
typedef struct yd__score_curves {
    double precision[YD__METRICS_CURVE_POINTS], recall[YD__METRICS_CURVE_POINTS];
} yd__score_curves;

/* Positive floats order as their bits do. Inverted, so that the best come first. */
static uint32_t yd__metrics_score_digit(const yd__verdict *verdict, int digit)
{
    uint32_t bits;
    memcpy(&bits, &verdict->score, sizeof bits);
    return ~bits >> 8 * digit & 0xff;
}

/* A radix sort, since it is stable. Its four passes end in `verdicts`. */
static void yd__metrics_sort_by_score(yd__verdict *verdicts, yd__verdict *spare, size_t count)
{
    for (int digit = 0; digit < 4; digit++) {
        const yd__verdict *from = digit % 2 ? spare : verdicts;
        yd__verdict *to = digit % 2 ? verdicts : spare;
        size_t starts[256 + 1] = YD__ZERO;
        for (size_t i = 0; i < count; i++) starts[yd__metrics_score_digit(&from[i], digit) + 1]++;
        for (int i = 1; i < YD__COUNT(starts); i++) starts[i] += starts[i - 1];
        for (size_t i = 0; i < count; i++)
            to[starts[yd__metrics_score_digit(&from[i], digit)]++] = from[i];
    }
}

/* Fills the cleared `rankings`, which point into `grouped`. */
static void yd__metrics_rank(const yd__metrics *metrics, yd__verdict *verdicts, size_t count,
                             yd__verdict *grouped, yd__ranking *rankings)
{
    yd__metrics_sort_by_score(verdicts, grouped, count);
    for (size_t i = 0; i < count; i++) rankings[verdicts[i].class_id].count++;
    size_t start = 0;
    for (int id = 0; id < metrics->class_count; id++) {
        rankings[id].verdicts = grouped + start;
        rankings[id].instances = (double)metrics->classes[id].instances;
        start += rankings[id].count;
        rankings[id].count = 0;
    }
    for (size_t i = 0; i < count; i++) {
        yd__ranking *ranking = &rankings[verdicts[i].class_id];
        grouped[ranking->verdicts - grouped + ranking->count++] = verdicts[i];
    }
}

/* The area under the precision envelope, sampled at even recalls and summed as trapezoids. The
 * curve runs from (0, 1) to (1, 0), and is walked from that end, which builds the envelope. */
static double yd__metrics_average_precision(const yd__ranking *ranking, int iou_step)
{
    const double spacing = 1.0 / (double)YD__METRICS_RECALL_STEPS;
    size_t hits = 0;
    for (size_t i = 0; i < ranking->count; i++) hits += ranking->verdicts[i].hits >> iou_step & 1;

    double area = 0, next_recall = 1, next_precision = 0;
    int sample = YD__METRICS_RECALL_STEPS - 1;
    for (size_t taken = ranking->count; sample >= 0; taken--) {
        double recall = (double)hits / ranking->instances;
        double precision = taken > 0 ? (double)hits / (double)taken : 1;
        precision = YD__MAX(precision, next_precision);
        for (; sample >= 0 && sample * spacing >= recall; sample--) {
            double along = (sample * spacing - recall) / (next_recall - recall);
            area += (precision + along * (next_precision - precision)) * (sample > 0 ? 1 : 0.5);
        }
        if (taken == 0) break;
        next_recall = recall;
        next_precision = precision;
        hits -= ranking->verdicts[taken - 1].hits >> iou_step & 1;
    }
    return area * spacing;
}

static void yd__metrics_curves(const yd__ranking *ranking, yd__score_curves *curves)
{
    const yd__verdict *verdicts = ranking->verdicts;
    size_t taken = 0;
    double hits = 0;
    for (int point = YD__METRICS_CURVE_POINTS - 1; point >= 0; point--) {
        double least = (double)point / (YD__METRICS_CURVE_POINTS - 1);
        while (taken < ranking->count && verdicts[taken].score >= least)
            hits += verdicts[taken++].hits & 1;
        double precision = taken > 0 ? hits / (double)taken : 1, found = hits;
        if (taken > 0 && taken < ranking->count) {
            double above = verdicts[taken - 1].score, hit = verdicts[taken].hits & 1;
            double along = (above - least) / (above - verdicts[taken].score);
            precision += along * ((hits + hit) / (double)(taken + 1) - precision);
            found += along * hit;
        }
        curves->precision[point] = precision;
        curves->recall[point] = found / ranking->instances;
    }
}

static bool yd__metrics_is_scored(const yd__ranking *ranking)
{
    return ranking->instances > 0 && ranking->count > 0;
}

/* The first point of the curves at which the classes' summed F1, smoothed, is highest. */
static int yd__metrics_best_point(const yd__ranking *rankings, int class_count)
{
    double f1[YD__METRICS_CURVE_POINTS] = YD__ZERO;
    for (int id = 0; id < class_count; id++) {
        if (!yd__metrics_is_scored(&rankings[id])) continue;
        yd__score_curves curves;
        yd__metrics_curves(&rankings[id], &curves);
        for (int i = 0; i < YD__METRICS_CURVE_POINTS; i++) {
            double precision = curves.precision[i], recall = curves.recall[i];
            if (recall > 0) f1[i] += 2 * precision * recall / (precision + recall);
        }
    }

    int best = 0;
    double best_sum = 0;
    for (int point = 0; point < YD__METRICS_CURVE_POINTS; point++) {
        double sum = 0;
        for (int i = point - YD__METRICS_SMOOTHING_RADIUS;
             i <= point + YD__METRICS_SMOOTHING_RADIUS; i++)
            sum += f1[i < 0 ? 0 : YD__MIN(i, YD__METRICS_CURVE_POINTS - 1)];
        if (sum > best_sum) {
            best = point;
            best_sum = sum;
        }
    }
    return best;
}

static void yd__metrics_score_class(const yd__ranking *ranking, int point, yd__scores *scores)
{
    yd__score_curves curves;
    yd__metrics_curves(ranking, &curves);
    scores->precision = curves.precision[point];
    scores->recall = curves.recall[point];
    scores->map50 = yd__metrics_average_precision(ranking, 0);
    double sum = scores->map50;
    for (int step = 1; step < YD__IOU_STEPS; step++)
        sum += yd__metrics_average_precision(ranking, step);
    scores->map50_95 = sum / (double)YD__IOU_STEPS;
}

static yd__scores yd__metrics_mean(const yd__metrics *metrics)
{
    yd__scores mean = YD__ZERO;
    int present = 0;
    for (int id = 0; id < metrics->class_count; id++) {
        const yd__scores *scores = &metrics->classes[id];
        present += scores->instances > 0;
        mean.instances += scores->instances;
        mean.precision += scores->precision;
        mean.recall += scores->recall;
        mean.map50 += scores->map50;
        mean.map50_95 += scores->map50_95;
    }
    if (present > 0) {
        mean.precision /= present;
        mean.recall /= present;
        mean.map50 /= present;
        mean.map50_95 /= present;
    }
    return mean;
}

yd__status yd__metrics_create(int images, int class_count, yd__metrics *metrics, yd__error *err)
{
    memset(metrics, 0, sizeof *metrics);
    metrics->classes = YD__NEW(yd__scores, class_count);
    if (!metrics->classes) return YD__FAIL_MEMORY(err);
    metrics->images = images;
    metrics->class_count = class_count;
    return YD__OK;
}

void yd__metrics_free(yd__metrics *metrics)
{
    yd__free(metrics->classes);
    memset(metrics, 0, sizeof *metrics);
}

yd__status yd__metrics_compute(yd__metrics *metrics, yd__verdict *verdicts, size_t count,
                               yd__error *err)
{
    yd__verdict *grouped = YD__NEW(yd__verdict, count);
    yd__ranking *rankings = YD__NEW(yd__ranking, metrics->class_count);
    yd__status status = grouped && rankings ? YD__OK : YD__FAIL_MEMORY(err);
    if (status == YD__OK) {
        yd__metrics_rank(metrics, verdicts, count, grouped, rankings);
        int point = yd__metrics_best_point(rankings, metrics->class_count);
        for (int id = 0; id < metrics->class_count; id++)
            if (yd__metrics_is_scored(&rankings[id]))
                yd__metrics_score_class(&rankings[id], point, &metrics->classes[id]);
        metrics->all = yd__metrics_mean(metrics);
    }
    yd__free(grouped);
    yd__free(rankings);
    return status;
}

/* ======== src/eval/nms.c ======== */

/* Candidates leave a heap best first, so those after the last detection are never sorted, and each
 * is compared only with the detections of its own class. */

/* ======== src/eval/nms.h ======== */

/* Non-maximum suppression: from one image's decoded rows to its detections. */
#ifndef YD__EVAL_NMS_H
#define YD__EVAL_NMS_H

/* Only this many of an image's best (row, class) pairs are considered. */
enum { YD__NMS_MAX_CANDIDATES = 30000 };

typedef struct yd__nms_settings {
    float score_threshold; /* not negative */
    double iou_threshold;
    int max_detections;
    bool single_class; /* any class suppresses any other, and all come out as class 0 */
} yd__nms_settings;

/* One thread's result and scratch, kept from image to image. Starts as YD__ZERO. */
typedef struct yd__nms {
    yd__detection *detections; /* best first; equal scores in the order of row, then class */
    int count;

    uint64_t *candidates;
    struct yd__nms_rival *rivals;
    int *newest_rivals;
    size_t detection_capacity, candidate_capacity, rival_capacity, class_capacity;
} yd__nms;

/* `rows` are those of a yd__decode_op. Every class of a row that scores above the threshold is a
 * candidate. False when memory ran out. */
YD__SHARED bool yd__nms_run(yd__nms *nms, const yd__nms_settings *settings, const float *rows,
                            int row_count, int class_count);
YD__SHARED void yd__nms_free(yd__nms *nms);

#endif

/* ======== src/eval/nms.c, continued ======== */

#include <string.h>

/* YOLOv5 keeps classes apart by moving each this many pixels further. That rounds the corners, so
 * getting its decisions takes the same move. */
#define YD__NMS_CLASS_SHIFT 7680.0f

/* A detection as later candidates meet it. */
typedef struct yd__nms_rival {
    yd__corners shifted;
    int previous; /* of the same class, or -1 */
} yd__nms_rival;

/* Positive floats order as their bits do, so the larger key has the higher score or, at a tie, the
 * lower index. */
static uint64_t yd__nms_key(float score, uint32_t index)
{
    uint32_t bits;
    memcpy(&bits, &score, sizeof bits);
    return (uint64_t)bits << 32 | (UINT32_MAX - index);
}

static uint32_t yd__nms_key_index(uint64_t key)
{
    return UINT32_MAX - (uint32_t)key;
}

static bool yd__nms_collect(yd__nms *nms, float threshold, const float *rows, int row_count,
                            int class_count, size_t *count)
{
    if ((uint64_t)row_count * class_count > UINT32_MAX) return false;
    size_t found = 0;
    for (int i = 0; i < row_count; i++, rows += YD__SLOT_CLASSES + class_count) {
        uint64_t *keys = (uint64_t *)yd__grow(nms->candidates, &nms->candidate_capacity,
                                              found + class_count, sizeof *keys);
        if (!keys) return false;
        nms->candidates = keys;
        for (int class_id = 0; class_id < class_count; class_id++) {
            float score = rows[YD__SLOT_OBJECT] * rows[YD__SLOT_CLASSES + class_id];
            if (score > threshold)
                keys[found++] = yd__nms_key(score, (uint32_t)i * class_count + class_id);
        }
    }
    *count = found;
    return true;
}

static bool yd__nms_reserve(yd__nms *nms, size_t detections, int classes)
{
    void *grown =
        yd__grow(nms->detections, &nms->detection_capacity, detections, sizeof(yd__detection));
    if (!grown) return false;
    nms->detections = (yd__detection *)grown;
    grown = yd__grow(nms->rivals, &nms->rival_capacity, detections, sizeof(yd__nms_rival));
    if (!grown) return false;
    nms->rivals = (yd__nms_rival *)grown;
    grown = yd__grow(nms->newest_rivals, &nms->class_capacity, classes, sizeof(int));
    if (!grown) return false;
    nms->newest_rivals = (int *)grown;
    return true;
}

static void yd__nms_sift_down(uint64_t *heap, size_t count, size_t at)
{
    uint64_t key = heap[at];
    for (size_t child = 2 * at + 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1] > heap[child];
        if (heap[child] < key) break;
        heap[at] = heap[child];
    }
    heap[at] = key;
}

static void yd__nms_offer(yd__nms *nms, const yd__nms_settings *settings, const float *row,
                          int class_id)
{
    yd__detection detection = {
        yd__corners_around(row[YD__SLOT_X], row[YD__SLOT_Y], row[YD__SLOT_W], row[YD__SLOT_H]),
        row[YD__SLOT_OBJECT] * row[YD__SLOT_CLASSES + class_id],
        settings->single_class ? 0 : class_id};
    float shift = (float)detection.class_id * YD__NMS_CLASS_SHIFT;
    yd__corners box = detection.box;
    yd__nms_rival rival = {
        {box.left + shift, box.top + shift, box.right + shift, box.bottom + shift},
        nms->newest_rivals[detection.class_id]};

    for (int i = rival.previous; i >= 0; i = nms->rivals[i].previous)
        if (yd__corners_iou(nms->rivals[i].shifted, rival.shifted, 0) > settings->iou_threshold)
            return;
    nms->newest_rivals[detection.class_id] = nms->count;
    nms->rivals[nms->count] = rival;
    nms->detections[nms->count++] = detection;
}

bool yd__nms_run(yd__nms *nms, const yd__nms_settings *settings, const float *rows, int row_count,
                 int class_count)
{
    nms->count = 0;
    size_t left = 0;
    if (!yd__nms_collect(nms, settings->score_threshold, rows, row_count, class_count, &left))
        return false;
    int considered = (int)YD__MIN(left, (size_t)YD__NMS_MAX_CANDIDATES);
    if (!yd__nms_reserve(nms, YD__MIN(considered, settings->max_detections), class_count))
        return false;
    for (int i = 0; i < class_count; i++) nms->newest_rivals[i] = -1;

    uint64_t *heap = nms->candidates;
    for (size_t i = left / 2; i > 0; i--) yd__nms_sift_down(heap, left, i - 1);
    for (int i = 0; i < considered && nms->count < settings->max_detections; i++) {
        uint32_t index = yd__nms_key_index(heap[0]);
        heap[0] = heap[--left];
        yd__nms_sift_down(heap, left, 0);
        const float *row = rows + (size_t)(index / class_count) * (YD__SLOT_CLASSES + class_count);
        yd__nms_offer(nms, settings, row, (int)(index % class_count));
    }
    return true;
}

void yd__nms_free(yd__nms *nms)
{
    yd__free(nms->detections);
    yd__free(nms->candidates);
    yd__free(nms->rivals);
    yd__free(nms->newest_rivals);
    memset(nms, 0, sizeof *nms);
}

/* ======== src/eval/report.c ======== */


/* ======== src/eval/report.h ======== */

/* Metrics for people and for programs. `names` has one per class. */
#ifndef YD__EVAL_REPORT_H
#define YD__EVAL_REPORT_H

/* YOLOv5's table: its heading, the row `all` and, if `per_class` and there are several classes, a
 * row for each that has instances. */
YD__SHARED void yd__report_table(const yd__log *log, const yd__metrics *metrics,
                                 const char *const *names, bool per_class);

/* Writes metrics.json into the folder. */
YD__SHARED yd__status yd__report_write(const char *folder, const yd__metrics *metrics,
                                       const char *const *names, yd__error *err);

#endif

/* ======== src/eval/report.c, continued ======== */

enum { YD__REPORT_NAME_WIDTH = 22 };

static void yd__report_row(const yd__log *log, const char *name, int images,
                           const yd__scores *scores)
{
    /* printf would pad by bytes, not by the characters of UTF-8. */
    int width = YD__REPORT_NAME_WIDTH;
    for (const char *at = name; *at; at++) width += ((unsigned char)*at & 0xc0) == 0x80;
    YD__INFO(log, "%*s%11d%11lld%11.3g%11.3g%11.3g%11.3g", width, name, images,
             (long long)scores->instances, scores->precision, scores->recall, scores->map50,
             scores->map50_95);
}

void yd__report_table(const yd__log *log, const yd__metrics *metrics, const char *const *names,
                      bool per_class)
{
    YD__INFO(log, "%*s%11s%11s%11s%11s%11s%11s", YD__REPORT_NAME_WIDTH, "Class", "Images",
             "Instances", "P", "R", "mAP50", "mAP50-95");
    yd__report_row(log, "all", metrics->images, &metrics->all);
    if (!per_class || metrics->class_count == 1) return;
    for (int id = 0; id < metrics->class_count; id++)
        if (metrics->classes[id].instances > 0)
            yd__report_row(log, names[id], metrics->images, &metrics->classes[id]);
}

static void yd__report_set_scores(yd__arena *arena, yd__value *map, const yd__scores *scores)
{
    yd__value_set(arena, map, "instances", yd__value_int(arena, scores->instances));
    yd__value_set(arena, map, "precision", yd__value_real(arena, scores->precision));
    yd__value_set(arena, map, "recall", yd__value_real(arena, scores->recall));
    yd__value_set(arena, map, "mAP50", yd__value_real(arena, scores->map50));
    yd__value_set(arena, map, "mAP50-95", yd__value_real(arena, scores->map50_95));
}

static yd__value *yd__report_value(yd__arena *arena, const yd__metrics *metrics,
                                   const char *const *names)
{
    yd__value *classes = yd__value_new(arena, YD__VALUE_LIST);
    for (int id = 0; id < metrics->class_count; id++) {
        if (metrics->classes[id].instances == 0) continue;
        yd__value *entry = yd__value_new(arena, YD__VALUE_MAP);
        yd__value_set(arena, entry, "id", yd__value_int(arena, id));
        yd__value_set(arena, entry, "name", yd__value_text(arena, names[id]));
        yd__report_set_scores(arena, entry, &metrics->classes[id]);
        yd__value_push(arena, classes, entry);
    }
    yd__value *report = yd__value_new(arena, YD__VALUE_MAP);
    yd__value_set(arena, report, "images", yd__value_int(arena, metrics->images));
    yd__report_set_scores(arena, report, &metrics->all);
    yd__value_set(arena, report, "classes", classes);
    return report;
}

yd__status yd__report_write(const char *folder, const yd__metrics *metrics,
                            const char *const *names, yd__error *err)
{
    yd__arena arena = YD__ZERO;
    yd__buffer text = YD__ZERO;
    const char *path = yd__path_join(&arena, folder, "metrics.json");
    const yd__value *report = yd__report_value(&arena, metrics, names);
    if (!arena.failed) yd__json_write(report, &text);
    yd__status status = arena.failed ? YD__FAIL_MEMORY(err) : yd__file_write(path, &text, err);
    yd__buffer_free(&text);
    yd__arena_free(&arena);
    return status;
}

/* ======== src/run/bench.c ======== */


/* ======== src/run/bench.h ======== */

/* The `bench` command: times whole training steps on random pixels. */
#ifndef YD__RUN_BENCH_H
#define YD__RUN_BENCH_H


/* ======== src/run/session.h ======== */

/* What a command works with on one rank. */
#ifndef YD__RUN_SESSION_H
#define YD__RUN_SESSION_H


/* ======== src/run/options.h ======== */

/* The command line, and what a run saves of it. One table (run/option_table.c) drives it all. */
#ifndef YD__RUN_OPTIONS_H
#define YD__RUN_OPTIONS_H


/* ======== src/run/hyp.h ======== */

/* Hyperparameters, named as in YOLOv5's files and unscaled. */
#ifndef YD__RUN_HYP_H
#define YD__RUN_HYP_H

typedef struct yd__hyp {
    double lr0, lrf, momentum, weight_decay;
    double warmup_epochs, warmup_momentum, warmup_bias_lr;
    double box, cls, cls_pw, obj, obj_pw, iou_t, anchor_t;
    double anchors; /* per level, to be rounded; 0 keeps the model's */
    double fl_gamma;
    double hsv_h, hsv_s, hsv_v;
    double degrees, translate, scale, shear, perspective;
    double flipud, fliplr, mosaic, mixup, copy_paste;
} yd__hyp;

/* Reads the file or, when there is none, the built-in set with that base name. */
YD__SHARED yd__status yd__hyp_load(const char *path, const yd__log *log, yd__hyp *hyp,
                                   yd__error *err);
/* Refuses missing keys and values out of range, and warns of unknown keys. */
YD__SHARED yd__status yd__hyp_from_value(const yd__value *map, const char *source_name,
                                         const yd__log *log, yd__hyp *hyp, yd__error *err);
/* A map in YOLOv5's order, as hyp.yaml holds it. Check arena->failed. */
YD__SHARED yd__value *yd__hyp_to_value(const yd__hyp *hyp, yd__arena *arena);

#endif

/* ======== src/run/options.h, continued ======== */

typedef enum yd__command {
    YD__COMMAND_TRAIN,
    YD__COMMAND_VAL,
    YD__COMMAND_BENCH,
    YD__COMMAND_NONE /* only with `help`; also the count of commands */
} yd__command;

typedef enum yd__cache_option {
    YD__CACHE_OPTION_NONE,
    YD__CACHE_OPTION_RAM,
    YD__CACHE_OPTION_VAL /* validation images only */
} yd__cache_option;

typedef enum yd__split_option {
    YD__SPLIT_OPTION_VAL,
    YD__SPLIT_OPTION_TRAIN,
    YD__SPLIT_OPTION_TEST
} yd__split_option;

enum { YD__OPTIONS_MAX_ROWS = 128, YD__FREEZE_MAX = 256 };

/* As typed: one number N stands for layers 0 to N - 1. See yd__options_freezes. */
typedef struct yd__freeze {
    int count, layers[YD__FREEZE_MAX];
} yd__freeze;

/* A setting that the command does not take is 0, or "" for text. */
typedef struct yd__options {
    yd__command command;
    bool help; /* print yd__options_help and do nothing else */

    /* Run settings say what is learnt. They are saved, and restored on resuming. */
    const char *weights, *cfg, *data, *hyp, *project, *name;
    int epochs, batch_size, imgsz, patience, save_period, seed;
    yd__optimizer_kind optimizer;
    yd__freeze freeze;
    double label_smoothing;
    bool cos_lr, sync_bn, single_cls, noautoanchor, nosave, noval, noplots;

    /* Placement says where it runs, and always comes from this launch. */
    const char *device;
    const char *resume; /* NULL when not resuming, "" when given bare, else a path */
    yd__cache_option cache;
    int workers;
    int threads, nproc_per_node; /* 0 when not given */
    int local_rank;              /* -1 when not given */
    bool exist_ok;

    /* val */
    double conf_thres, iou_thres;
    int max_det;
    yd__split_option task;
    bool verbose;

    /* bench */
    int steps;

    bool given[YD__OPTIONS_MAX_ROWS]; /* by row of the table; see yd__options_given */
} yd__options;

/* Takes main's arguments; text in `options` points into them. No arguments at all set `help`. */
YD__SHARED yd__status yd__options_parse(int argc, char *const *argv, yd__options *options,
                                        yd__error *err);
/* Whether the command line held this flag, named without dashes: "batch-size". */
YD__SHARED bool yd__options_given(const yd__options *options, const char *flag);
YD__SHARED bool yd__options_freezes(const yd__options *options, int layer);

/* Sends the command's help, or for YD__COMMAND_NONE the overview, as YD__LOG_INFO lines. */
YD__SHARED void yd__options_help(yd__command command, const yd__log *log);

/* A training run's opt.yaml, and its checkpoints' `opt`: YOLOv5's keys in its order. `data` is
 * made absolute, so that the run resumes from any folder. Check arena->failed. */
YD__SHARED yd__value *yd__options_to_value(const yd__options *options, const yd__hyp *hyp,
                                           const char *save_dir, yd__arena *arena);

/* Replaces the run settings of this launch's `options` with those of `saved`, whose text it then
 * points into, and fills `hyp`. A run setting that was given and differs is refused, except
 * --epochs, --patience, --save-period and --data, which are kept and logged. */
YD__SHARED yd__status yd__options_restore(yd__options *options, yd__hyp *hyp,
                                          const yd__value *saved, const char *source_name,
                                          const yd__log *log, yd__error *err);

/* Of the command and its run settings, for ranks to compare. Paths count by their last part,
 * since machines mount things in different places, and the run folder not at all. `hyp` may be
 * NULL. */
YD__SHARED uint64_t yd__options_hash(const yd__options *options, const yd__hyp *hyp);

#endif

/* ======== src/run/session.h, continued ======== */

#include <signal.h>

typedef struct yd__session {
    yd__group *group; /* of one, when there are no other ranks */
    yd__device *device;
    const yd__log *log;                       /* silent on all ranks but 0 */
    int workers;                              /* loader threads */
    int threads;                              /* cores for other host work */
    const volatile sig_atomic_t *stop_signal; /* above 0 once the user asked to stop; may be NULL */
} yd__session;

/* Refuses a --device that this build does not have. */
YD__SHARED yd__status yd__session_check_device(const yd__options *options, yd__error *err);

/* Joins the other ranks and opens the device. The caller sets `log` and `stop_signal`, leaves the
 * rest zero, and closes the session whether or not this succeeds. */
YD__SHARED yd__status yd__session_open(yd__session *session, const yd__launch *launch,
                                       const yd__options *options, yd__error *err);
YD__SHARED void yd__session_close(yd__session *session);

/* Every rank calls it. All get YD__ERR_INTERRUPTED if any was asked to stop. */
YD__SHARED yd__status yd__session_check_stop(const yd__session *session, yd__error *err);

#endif

/* ======== src/run/bench.h, continued ======== */

/* Every rank calls it. */
YD__SHARED yd__status yd__bench_command(const yd__session *session, yd__options *options,
                                        yd__error *err);

#endif

/* ======== src/run/inputs.h ======== */

/* The steps by which a command takes in its inputs. Every rank calls those that take a session. */
#ifndef YD__RUN_INPUTS_H
#define YD__RUN_INPUTS_H


/* ======== src/run/checkpoint.h ======== */

/* YOLOv5's .pt files: weights, and all that resuming needs. See docs/checkpoints.md. Arrays of
 * values are on the host, laid out as their yd__model says. */
#ifndef YD__RUN_CHECKPOINT_H
#define YD__RUN_CHECKPOINT_H

/* A YOLOv5 detection checkpoint. All that it points to lives until it is closed. */
typedef struct yd__checkpoint {
    const char *source; /* its name in messages */
    const yd__value *yaml;
    const yd__value *opt; /* a map, or NULL in a file from before v6.2 */
    int class_count;
    const char *const *names;

    const yd__value *root, *model;
    const yd__value *inference_model; /* `ema` if there is one, else `model` */
    yd__buffer bytes;
    yd__arena arena;
} yd__checkpoint;

/* Appends the file to `bytes`. For an absent one, says where to get weights. */
YD__SHARED yd__status yd__checkpoint_read_file(const char *path, yd__buffer *bytes, yd__error *err);
/* Takes the bytes over and leaves the buffer empty, also on failure. Refuses other families. */
YD__SHARED yd__status yd__checkpoint_parse(yd__buffer *bytes, const char *source,
                                           yd__checkpoint **checkpoint, yd__error *err);
YD__SHARED void yd__checkpoint_close(yd__checkpoint *checkpoint); /* accepts NULL */

/* As yd__model_build on the checkpoint's YAML, which must not be used alone: the model takes its
 * activations from the stored modules, and is refused if they differ from it in another way. */
YD__SHARED yd__status yd__checkpoint_build_model(const yd__checkpoint *checkpoint, int class_count,
                                                 int anchor_count, yd__model **model,
                                                 yd__error *err);

/* State dict entries, BN's counters included, as YOLOv5 counts them: 343 of 349. */
typedef struct yd__transfer_count {
    int copied, total;
} yd__transfer_count;

/* For training: overwrites the values whose key and shape agree with those of `model`. */
YD__SHARED yd__status yd__checkpoint_transfer(const yd__checkpoint *checkpoint,
                                              const yd__model *model, bool skip_anchors,
                                              float *values, yd__transfer_count *count,
                                              yd__error *err);

/* For inference: fills all the values from `inference_model`, as YOLOv5 would see them. */
YD__SHARED yd__status yd__checkpoint_load(const yd__checkpoint *checkpoint, const yd__model *model,
                                          float *values, yd__error *err);

enum { YD__CHECKPOINT_FORMAT = 1, YD__CHECKPOINT_RESULT_COLUMNS = 13 };

/* A run between two optimiser steps. It owns nothing. */
typedef struct yd__train_state {
    const float *values, *ema;                   /* yd__model_value_count floats each */
    const float *first_moments, *second_moments; /* yd__model_learnt_count; SGD has no second */
    const bool *frozen; /* per layer, or NULL. A frozen layer's moments are read back as zeros */

    yd__optimizer_kind optimizer;
    double rates[3]; /* per group, for the next batch */
    double initial_rate;
    double momentum;     /* Adam's beta 1 */
    double weight_decay; /* scaled for the batch size */

    int next_epoch;
    int next_batch;    /* within next_epoch */
    int64_t last_step; /* the iteration of the last optimiser step, or -1 */
    int64_t ema_updates, optimizer_updates, batches_tracked;
    double loss_scale;
    double loss_sums[3]; /* over the batches of next_epoch so far */

    double best_fitness;
    double stopping_fitness; /* early stopping's own best, and its epoch */
    int stopping_epoch;
    const double *results; /* result_count rows of YD__CHECKPOINT_RESULT_COLUMNS */
    int result_count;

    uint64_t dataset_fingerprint;
    int world_size; /* that wrote it; for a notice only */
    bool finished;

    const char *const *names; /* one per class of the model */
    const yd__value *opt;     /* the map of opt.yaml */
    const yd__value *hyp;     /* with the gains and the decay scaled */
} yd__train_state;

/* These fill an empty buffer with a file, and on failure leave it empty. A stripped one (best.pt)
 * uses only the state's ema, batches_tracked, names, opt and hyp. */
YD__SHARED yd__status yd__checkpoint_write_stripped(const yd__model *model,
                                                    const yd__train_state *state, yd__buffer *file,
                                                    yd__error *err);
YD__SHARED yd__status yd__checkpoint_write_full(const yd__model *model,
                                                const yd__train_state *state, yd__buffer *file,
                                                yd__error *err);

/* Refuses, with YD__ERR_RESUME, a stripped file, one that YOLOv5 wrote and one of a newer format.
 * After it succeeds, `opt` is not NULL. */
YD__SHARED yd__status yd__checkpoint_check_resumable(const yd__checkpoint *checkpoint,
                                                     yd__error *err);

/* Gives back exactly what was written, in memory that lives until the checkpoint is closed.
 * `model` comes from yd__checkpoint_build_model, with both counts 0. */
YD__SHARED yd__status yd__checkpoint_read_state(yd__checkpoint *checkpoint, const yd__model *model,
                                                yd__train_state *state, yd__error *err);

#endif

/* ======== src/run/inputs.h, continued ======== */

/* Only rank 0 needs the file: the others get its bytes. */
YD__SHARED yd__status yd__inputs_checkpoint(const yd__session *session, const char *path,
                                            yd__checkpoint **checkpoint, yd__error *err);

/* Scans a split, and fails unless all ranks see the same one. */
YD__SHARED yd__status yd__inputs_dataset(const yd__session *session, const yd__data_config *config,
                                         yd__data_split split, bool copy_paste,
                                         yd__dataset **dataset, yd__error *err);

/* Rounds --imgsz up to a size that the model takes, and warns if that changes it. */
YD__SHARED int yd__inputs_image_size(const yd__model *model, int requested, bool training,
                                     const yd__log *log);

/* New device memory that holds a copy of `host`, or zeros if that is NULL. Returns once it does,
 * and NULL in *memory on failure. `what` is a noun for the error: "weights". */
YD__SHARED yd__status yd__inputs_to_device(yd__device *device, const void *host, size_t bytes,
                                           const char *what, void **memory, yd__error *err);

/* New device memory with the checkpoint's weights for inference; NULL in *values on failure. */
YD__SHARED yd__status yd__inputs_inference_values(yd__device *device,
                                                  const yd__checkpoint *checkpoint,
                                                  const yd__model *model, float **values,
                                                  yd__error *err);

/* Makes a loader keep its batches where the device uploads from without blocking. */
YD__SHARED yd__loader_memory yd__inputs_loader_memory(yd__device *device);

#endif

/* ======== src/run/learner.h ======== */

/* The state of training that lives on the device, and the work of a batch on it. It queues one
 * batch ahead of what the host has seen the result of. Every rank makes the same calls. */
#ifndef YD__RUN_LEARNER_H
#define YD__RUN_LEARNER_H


/* ======== src/run/schedule.h ======== */

/* YOLOv5's rates, momentum and accumulation, as pure functions of the iteration. */
#ifndef YD__RUN_SCHEDULE_H
#define YD__RUN_SCHEDULE_H

typedef struct yd__schedule {
    const yd__hyp *hyp;
    int epochs, epoch_batches;
    int batch_size; /* over all ranks */
    bool cosine;
    bool warms_momentum; /* SGD does, Adam does not */
} yd__schedule;

typedef struct yd__schedule_point {
    double rates[3]; /* per group */
    double momentum;
    int accumulate; /* batches from one optimiser step to the next */
} yd__schedule_point;

/* `iteration` counts batches from the start of the run. */
YD__SHARED yd__schedule_point yd__schedule_at(const yd__schedule *schedule, int64_t iteration);

/* Scaled, so that it keeps its proportion to a gradient summed over the accumulated batches. */
YD__SHARED double yd__schedule_weight_decay(const yd__hyp *hyp, int batch_size);

#endif

/* ======== src/run/learner.h, continued ======== */

enum { YD__LEARNER_IN_FLIGHT = 2 };

typedef struct yd__learner {
    const yd__session *session;
    const yd__model *model;
    const yd__options *options;
    const bool *frozen;
    yd__net *net;
    yd__net_shape shape;
    yd__loss_settings loss;
    double weight_decay;

    float *values, *ema, *gradients, *first_moments, *second_moments; /* on the device */
    struct yd__learner_scalars *scalars;                              /* on the device */
    yd__loss_sums *image_sums;                                        /* on the device */
    struct yd__learner_slot *slots; /* from alloc_host, one per batch in flight */
    float *snapshot;                /* from alloc_host */

    int64_t queued, collected; /* batches */
    int64_t ema_updates, batches_tracked;
    int own_images, all_images; /* since the ranks last averaged BN's statistics */
    bool loaded;                /* whether the net holds the present values, for training */
} yd__learner;

/* Starts from the values, EMA, moments (NULL for zeros), frozen layers and counters of `state`. Of
 * `options` it reads the sizes, optimiser, smoothing and --sync-bn. All but `hyp` and `state`
 * itself must outlive the learner. */
YD__SHARED yd__status yd__learner_open(yd__learner *learner, const yd__session *session,
                                       const yd__model *model, const yd__options *options,
                                       const yd__hyp *hyp, const yd__train_state *state,
                                       yd__error *err);
YD__SHARED void yd__learner_close(yd__learner *learner); /* accepts YD__ZERO, and one that failed */

/* Queues the passes over this rank's slice of a batch of `global_images`, and then, if `update` is
 * given, an optimiser step. Fewer than YD__LEARNER_IN_FLIGHT batches may be uncollected. */
YD__SHARED yd__status yd__learner_queue(yd__learner *learner, const yd__batch *batch,
                                        int global_images, const yd__schedule_point *update,
                                        yd__error *err);
/* Whether to collect now: there is no room for another batch, or the oldest is done anyway. */
YD__SHARED bool yd__learner_should_collect(const yd__learner *learner);
/* Waits for the oldest batch, whose memory is then free, and gives the global batch's loss. */
YD__SHARED yd__status yd__learner_collect(yd__learner *learner, double terms[YD__LOSS_TERMS],
                                          yd__error *err);

/* Drops pending gradients, as YOLOv5 does, and makes all ranks' state the same. The net is then
 * free for validation. */
YD__SHARED void yd__learner_end_epoch(yd__learner *learner);

/* Fills in what yd__learner_open reads. The arrays last until the next snapshot. One rank may call
 * it alone, when no batch is in flight. */
YD__SHARED yd__status yd__learner_snapshot(yd__learner *learner, yd__train_state *state,
                                           yd__error *err);

#endif

/* ======== src/run/bench.c, continued ======== */

#include <math.h>
#include <string.h>

enum {
    YD__BENCH_WARMUP_STEPS = 2,
    YD__BENCH_LABELS = 14 /* per image: about what a COCO mosaic keeps */
};

typedef struct yd__bench {
    const yd__session *session;
    yd__options *options;
    yd__hyp hyp;
    yd__arena arena;
    yd__model *model;
    yd__learner learner;
    yd__batch batch;
    void *memory; /* from alloc_host: all that the batch points to */
} yd__bench;

static yd__status yd__bench_open_learner(yd__bench *bench, yd__error *err)
{
    yd__options *options = bench->options;
    const yd__log *log = bench->session->log;
    yd__value *yaml = NULL;
    YD__TRY(
        yd__group_agree(bench->session->group, yd__options_hash(options, NULL), "settings", err));
    YD__TRY(yd__hyp_load("data/hyps/hyp.scratch-low.yaml", log, &bench->hyp, err));
    YD__TRY(yd__model_yaml_read(options->cfg, &bench->arena, log, &yaml, err));
    YD__TRY(yd__model_build(yaml, options->cfg, 0, 0, &bench->model, err));
    options->imgsz = yd__inputs_image_size(bench->model, options->imgsz, true, log);

    float *values = YD__ARENA_NEW(&bench->arena, float, yd__model_value_count(bench->model));
    if (!values) return YD__FAIL_MEMORY(err);
    yd__model_initialise(bench->model, 0, values);
    yd__train_state state = YD__ZERO;
    state.values = state.ema = values;
    return yd__learner_open(&bench->learner, bench->session, bench->model, options, &bench->hyp,
                            &state, err);
}

static yd__label yd__bench_random_label(yd__random *random, int classes)
{
    yd__label label;
    label.class_id = yd__random_below(random, classes);
    label.x = (float)yd__random_uniform(random, 0.2, 0.8);
    label.y = (float)yd__random_uniform(random, 0.2, 0.8);
    label.w = (float)yd__random_uniform(random, 0.02, 0.4);
    label.h = (float)yd__random_uniform(random, 0.02, 0.4);
    return label;
}

static yd__status yd__bench_make_batch(yd__bench *bench, yd__error *err)
{
    yd__device *device = bench->session->device;
    const int side = bench->options->imgsz;
    const size_t count = (size_t)bench->learner.shape.images,
                 label_count = count * YD__BENCH_LABELS;
    const size_t image_bytes = (size_t)side * side * YD__IMAGE_CHANNELS;
    bench->memory = device->ops->alloc_host(device, count * (sizeof(yd__recipe) + image_bytes) +
                                                        label_count * sizeof(yd__label) +
                                                        (count + 1) * sizeof(int32_t));
    if (!bench->memory) return YD__FAIL_MEMORY(err);
    yd__recipe *recipes = (yd__recipe *)bench->memory;
    yd__label *labels = (yd__label *)(recipes + count);
    int32_t *starts = (int32_t *)(labels + label_count);
    uint8_t *pixels = (uint8_t *)(starts + count + 1);

    yd__random random = yd__random_stream(0, YD__RANDOM_SYNTHETIC, 0,
                                          (uint64_t)yd__group_rank(bench->session->group));
    for (size_t i = 0; i < count; i++) recipes[i] = yd__recipe_plain(i * image_bytes, side, side);
    for (size_t i = 0; i < label_count; i++)
        labels[i] = yd__bench_random_label(&random, bench->model->class_count);
    for (size_t i = 0; i <= count; i++) starts[i] = (int32_t)i * YD__BENCH_LABELS;
    for (size_t i = 0; i < count * image_bytes; i++) pixels[i] = (uint8_t)yd__random_bits(&random);
    yd__batch batch = {(int)count,          side,   side,  recipes, pixels,
                       count * image_bytes, labels, starts};
    bench->batch = batch;
    return YD__OK;
}

static yd__status yd__bench_collect(yd__bench *bench, yd__error *err)
{
    double terms[YD__LOSS_TERMS];
    YD__TRY(yd__learner_collect(&bench->learner, terms, err));
    if (isfinite(terms[YD__LOSS_BOX] + terms[YD__LOSS_OBJECT] + terms[YD__LOSS_CLASS]))
        return YD__OK;
    return YD__FAIL(err, YD__ERR_NUMERIC,
                    "the loss is not finite, so the timing would mean nothing");
}

/* Returns once all of them have run. */
static yd__status yd__bench_steps(yd__bench *bench, int steps, yd__error *err)
{
    yd__learner *learner = &bench->learner;
    const double rate = bench->hyp.lr0;
    const yd__schedule_point point = {{rate, rate, rate}, bench->hyp.momentum, 1};
    for (int step = 0; step < steps; step++) {
        YD__TRY(yd__session_check_stop(bench->session, err));
        YD__TRY(yd__learner_queue(learner, &bench->batch, bench->options->batch_size, &point, err));
        while (yd__learner_should_collect(learner)) YD__TRY(yd__bench_collect(bench, err));
    }
    while (learner->collected < learner->queued) YD__TRY(yd__bench_collect(bench, err));
    return YD__OK;
}

static yd__status yd__bench_run(yd__bench *bench, yd__error *err)
{
    const yd__options *options = bench->options;
    const yd__log *log = bench->session->log;
    yd__group_set_phase(bench->session->group, "benchmarking");
    YD__TRY(yd__bench_open_learner(bench, err));
    YD__TRY(yd__bench_make_batch(bench, err));
    YD__INFO(log, "%s at %d pixels in batches of %d: forward, loss, backward, SGD and EMA",
             options->cfg, options->imgsz, options->batch_size);
    YD__TRY(yd__bench_steps(bench, YD__BENCH_WARMUP_STEPS, err));
    const double started = yd__seconds();
    YD__TRY(yd__bench_steps(bench, options->steps, err));
    const double seconds = (yd__seconds() - started) / options->steps;
    YD__INFO(log, "%.1f ms per step, over %d steps after %d to warm up", 1e3 * seconds,
             options->steps, YD__BENCH_WARMUP_STEPS);
    YD__INFO(log, "%.2f img/s", options->batch_size / seconds);
    return YD__OK;
}

yd__status yd__bench_command(const yd__session *session, yd__options *options, yd__error *err)
{
    yd__bench bench = YD__ZERO;
    bench.session = session;
    bench.options = options;
    yd__status status = yd__bench_run(&bench, err);
    yd__learner_close(&bench.learner);
    session->device->ops->free_host(session->device, bench.memory);
    yd__model_free(bench.model);
    yd__arena_free(&bench.arena);
    return status;
}

/* ======== src/run/checkpoint.c ======== */

/* Opening a checkpoint, and taking weights from its module tree. */

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { YD__CHECKPOINT_MAX_GIB = 64 };

yd__status yd__checkpoint_read_file(const char *path, yd__buffer *bytes, yd__error *err)
{
    if (yd__is_file(path) || yd__is_folder(path))
        return yd__file_read(path, (size_t)YD__CHECKPOINT_MAX_GIB << 30, bytes, err);
    return YD__FAIL(err, YD__ERR_IO,
                    "%s: there is no such file, and yolodist downloads nothing. YOLOv5's released "
                    "weights are at https://github.com/ultralytics/yolov5/releases/tag/v7.0; to "
                    "train from scratch, pass --weights '' --cfg yolov5s.yaml",
                    path);
}

/* NULL for YOLOv5's detector. */
static const char *yd__checkpoint_other_family(const char *class_name)
{
    if (yd__starts_with(class_name, "ultralytics."))
        return "a model of the ultralytics package (YOLOv8 or later, or YOLOv5u)";
    if (yd__ends_with(class_name, ".SegmentationModel")) return "a segmentation model";
    if (yd__ends_with(class_name, ".ClassificationModel")) return "a classification model";
    if (yd__ends_with(class_name, ".Model") || yd__ends_with(class_name, ".DetectionModel"))
        return NULL;
    return "another kind of model";
}

static yd__status yd__checkpoint_find_models(yd__checkpoint *checkpoint, yd__error *err)
{
    const yd__value *model = yd__value_get(checkpoint->root, "model");
    const yd__value *ema = yd__value_get(checkpoint->root, "ema");
    checkpoint->model = yd__value_is_absent(model) ? ema : model;
    checkpoint->inference_model = yd__value_is_absent(ema) ? model : ema;
    if (!yd__value_is(checkpoint->model, YD__VALUE_OBJECT) ||
        !yd__value_is(checkpoint->inference_model, YD__VALUE_OBJECT))
        return YD__FAIL(err, YD__ERR_INPUT,
                        "it is not a YOLOv5 checkpoint: it has no whole model under the key "
                        "`model`, and a state dict alone is not enough");
    const char *family = yd__checkpoint_other_family(checkpoint->model->text);
    if (family)
        return YD__FAIL(err, YD__ERR_INPUT,
                        "it holds %s, of class %s; only YOLOv5 detection models are supported",
                        family, checkpoint->model->text);
    return YD__OK;
}

/* YOLOv5 keeps a name such as 1 or no as the number or truth value that YAML makes of it. */
static const char *yd__checkpoint_name(yd__arena *arena, const yd__value *name)
{
    char real[YD__REAL_TEXT_SIZE];
    if (name->kind == YD__VALUE_TEXT) return name->text;
    if (name->kind == YD__VALUE_BOOL) return name->integer ? "True" : "False";
    if (name->kind == YD__VALUE_INT) return yd__arena_format(arena, "%" PRId64, name->integer);
    if (name->kind != YD__VALUE_REAL || !isfinite(name->real)) return NULL;
    yd__format_real(real, name->real);
    return yd__arena_text(arena, real, strlen(real));
}

/* A class without a usable name goes by its number. */
static yd__status yd__checkpoint_read_names(yd__checkpoint *checkpoint, yd__error *err)
{
    yd__arena *arena = &checkpoint->arena;
    const yd__value *stored = yd__value_get(checkpoint->inference_model, "names");
    const char **names = YD__ARENA_NEW(arena, const char *, checkpoint->class_count);
    if (!names) return YD__FAIL_MEMORY(err);
    for (int i = 0; stored && i < stored->count; i++) {
        if (stored->keys && stored->keys[i]->kind != YD__VALUE_INT) continue;
        int64_t index = stored->keys ? stored->keys[i]->integer : i;
        if (index >= 0 && index < checkpoint->class_count)
            names[index] = yd__checkpoint_name(arena, stored->items[i]);
    }
    for (int i = 0; i < checkpoint->class_count; i++)
        if (!names[i]) names[i] = yd__arena_format(arena, "%d", i);
    checkpoint->names = names;
    return arena->failed ? YD__FAIL_MEMORY(err) : YD__OK;
}

static yd__status yd__checkpoint_fill(yd__checkpoint *checkpoint, const char *source,
                                      yd__error *err)
{
    yd__value *root = NULL;
    checkpoint->source = yd__arena_text(&checkpoint->arena, source, strlen(source));
    if (!checkpoint->source || checkpoint->bytes.failed) return YD__FAIL_MEMORY(err);
    YD__TRY(yd__torch_read(checkpoint->bytes.data, checkpoint->bytes.size, &checkpoint->arena,
                           &root, err));
    checkpoint->root = root;
    YD__TRY(yd__checkpoint_find_models(checkpoint, err));

    checkpoint->yaml = yd__value_get(checkpoint->model, "yaml");
    const yd__value *classes = yd__value_get(checkpoint->yaml, "nc");
    if (!yd__value_is(classes, YD__VALUE_INT) || classes->integer < 1 ||
        classes->integer > YD__MAX_CLASSES)
        return YD__FAIL(err, YD__ERR_INPUT, "its model has no `yaml` with a class count");
    checkpoint->class_count = (int)classes->integer;
    const yd__value *opt = yd__value_get(root, "opt");
    checkpoint->opt = yd__value_is(opt, YD__VALUE_MAP) ? opt : NULL;
    return yd__checkpoint_read_names(checkpoint, err);
}

yd__status yd__checkpoint_parse(yd__buffer *bytes, const char *source, yd__checkpoint **checkpoint,
                                yd__error *err)
{
    *checkpoint = YD__NEW(yd__checkpoint, 1);
    if (!*checkpoint) {
        yd__buffer_free(bytes);
        return YD__FAIL_MEMORY(err);
    }
    (*checkpoint)->bytes = *bytes;
    memset(bytes, 0, sizeof *bytes);
    yd__status status = yd__checkpoint_fill(*checkpoint, source, err);
    if (status != YD__OK) {
        yd__error_prefix(err, "%s", source);
        yd__checkpoint_close(*checkpoint);
        *checkpoint = NULL;
    }
    return status;
}

void yd__checkpoint_close(yd__checkpoint *checkpoint)
{
    if (!checkpoint) return;
    yd__buffer_free(&checkpoint->bytes);
    yd__arena_free(&checkpoint->arena);
    yd__free(checkpoint);
}

typedef struct yd__transfer {
    const char *source;
    const yd__model *model;
    bool skip_anchors, need_all;
    float *values;
    yd__transfer_count count;
    yd__error *err;
} yd__transfer;

static const yd__value *yd__transfer_find(const yd__value *stored, const char *name)
{
    const yd__value *parameter = yd__value_get(yd__value_get(stored, "_parameters"), name);
    return parameter ? parameter : yd__value_get(yd__value_get(stored, "_buffers"), name);
}

static yd__status yd__transfer_entry(yd__transfer *transfer, const yd__entry *entry,
                                     const yd__value *stored)
{
    const yd__value *value = yd__transfer_find(stored, strrchr(entry->key, '.') + 1);
    const yd__tensor_data *tensor = yd__tensor_of_shape(value, entry->rank, entry->shape);
    transfer->count.total++;
    if (yd__value_is(value, YD__VALUE_OBJECT))
        return YD__FAIL(transfer->err, YD__ERR_INPUT, "%s: %s is not an fp16, fp32 or fp64 tensor",
                        transfer->source, entry->key);
    if (!tensor && transfer->need_all)
        return YD__FAIL(transfer->err, YD__ERR_INPUT,
                        "%s: %s is missing, or has a shape other than its model's YAML gives it",
                        transfer->source, entry->key);
    if (!tensor || (transfer->skip_anchors && entry->section == YD__SECTION_ANCHORS)) return YD__OK;

    float *values = transfer->values + entry->offset;
    yd__tensor_to_floats(tensor, values);
    transfer->count.copied++;
    for (size_t i = 0; i < entry->count; i++)
        if (isnan(values[i]))
            return YD__FAIL(transfer->err, YD__ERR_INPUT,
                            "%s: %s holds NaN, so the run that wrote it had diverged",
                            transfer->source, entry->key);
    return YD__OK;
}

/* `stored` is the pickled module of the same path, or NULL. */
static yd__status yd__transfer_module(yd__transfer *transfer, const yd__module *module,
                                      const yd__value *stored)
{
    for (int i = 0; i < module->entry_count; i++)
        YD__TRY(yd__transfer_entry(transfer, &transfer->model->entries[module->first_entry + i],
                                   stored));
    if (module->kind == YD__MODULE_BATCH_NORM) {
        transfer->count.total++;
        transfer->count.copied += yd__transfer_find(stored, "num_batches_tracked") != NULL;
    }
    const yd__value *children = yd__value_get(stored, "_modules");
    for (const yd__module *child = module->first_child; child; child = child->next)
        YD__TRY(yd__transfer_module(transfer, child, yd__value_get(children, child->name)));
    return YD__OK;
}

yd__status yd__checkpoint_transfer(const yd__checkpoint *checkpoint, const yd__model *model,
                                   bool skip_anchors, float *values, yd__transfer_count *count,
                                   yd__error *err)
{
    yd__transfer transfer = {checkpoint->source, model, skip_anchors, false, values, {0, 0}, err};
    YD__TRY(yd__transfer_module(&transfer, model->root, checkpoint->model));
    *count = transfer.count;
    return YD__OK;
}

yd__status yd__checkpoint_load(const yd__checkpoint *checkpoint, const yd__model *model,
                               float *values, yd__error *err)
{
    yd__transfer transfer = {checkpoint->source, model, false, true, values, {0, 0}, err};
    memset(values, 0, yd__model_value_count(model) * sizeof *values);
    return yd__transfer_module(&transfer, model->root, checkpoint->inference_model);
}

/* ======== src/run/checkpoint_match.c ======== */

/* YOLOv5 runs the pickled modules, not the YAML beside them. The two can differ: in an old release,
 * in a fork, or after surgery. So a model built from that YAML is held against the modules. */

/* ======== src/run/checkpoint_modules.h ======== */

/* Between a model's module tree and its pickled form. */
#ifndef YD__RUN_CHECKPOINT_MODULES_H
#define YD__RUN_CHECKPOINT_MODULES_H

/* The dotted Python class. */
YD__SHARED const char *yd__checkpoint_class(const yd__module *module);

/* An fp32 tensor over the entry's part of `values`. */
YD__SHARED yd__value *yd__checkpoint_tensor(yd__arena *arena, const yd__entry *entry,
                                            const float *values);

/* The whole model as YOLOv5 unpickles it, to be stored in fp16. It points into `values` and
 * `state`. If memory runs out, the arena fails. */
YD__SHARED yd__value *yd__checkpoint_pickle_model(yd__arena *arena, const yd__model *model,
                                                  const float *values,
                                                  const yd__train_state *state);

#endif

/* ======== src/run/checkpoint_match.c, continued ======== */

#include <string.h>

static const char *yd__match_short_name(const char *dotted)
{
    const char *dot = strrchr(dotted, '.');
    return dot ? dot + 1 : dotted;
}

static bool yd__match_class(const yd__module *module, const yd__value *stored)
{
    const char *name = yd__match_short_name(stored->text);
    if (module->kind == YD__MODULE_ROOT) return true; /* checked on opening */
    if (module->kind == YD__MODULE_BATCH_NORM && strcmp(name, "SyncBatchNorm") == 0) return true;
    return strcmp(name, yd__match_short_name(yd__checkpoint_class(module))) == 0;
}

/* Makes the module the stored activation, if that is one we have. */
static bool yd__match_adopt_activation(yd__module *module, const yd__value *stored)
{
    static const yd__activation known[] = {{YD__ACT_SILU, 0},
                                           {YD__ACT_NONE, 0},
                                           {YD__ACT_HARDSWISH, 0},
                                           {YD__ACT_LEAKY_RELU, 0},
                                           {YD__ACT_LEAKY_RELU, 1}};
    const yd__value *slope = yd__value_get(stored, "negative_slope");
    for (int i = 0; i < YD__COUNT(known); i++) {
        module->activation = known[i];
        if (!yd__match_class(module, stored)) continue;
        if (known[i].slope == 0) return true;
        if (!yd__value_is_number(slope) || !(slope->real >= 0 && slope->real <= 1)) return false;
        module->activation.slope = (float)slope->real;
        return true;
    }
    return false;
}

/* PyTorch keeps many a number as a pair, one for each axis. */
static bool yd__match_number(const yd__value *value, double wanted)
{
    if (yd__value_is_sequence(value))
        return value->count == 2 && yd__match_number(value->items[0], wanted) &&
               yd__match_number(value->items[1], wanted);
    if (yd__value_is(value, YD__VALUE_BOOL)) return (double)value->integer == wanted;
    return yd__value_is_number(value) && value->real == wanted;
}

/* The comparison of one module. It keeps the first attribute that differs. */
typedef struct yd__matching {
    const yd__value *stored;
    const char *difference;
} yd__matching;

static void yd__match_expect(yd__matching *match, const char *name, bool same)
{
    if (!same && !match->difference) match->difference = name;
}

static void yd__match_expect_number(yd__matching *match, const char *name, double wanted)
{
    yd__match_expect(match, name, yd__match_number(yd__value_get(match->stored, name), wanted));
}

static void yd__match_expect_text(yd__matching *match, const char *name, const char *wanted)
{
    const yd__value *value = yd__value_get(match->stored, name);
    yd__match_expect(match, name,
                     yd__value_is(value, YD__VALUE_TEXT) && strcmp(value->text, wanted) == 0);
}

static void yd__match_conv2d(yd__matching *match, const yd__module *module)
{
    const yd__value *bias = yd__value_get(yd__value_get(match->stored, "_parameters"), "bias");
    yd__match_expect_number(match, "kernel_size", module->conv.kernel);
    yd__match_expect_number(match, "stride", module->conv.stride);
    yd__match_expect_number(match, "padding", module->conv.padding);
    yd__match_expect_number(match, "dilation", module->conv.dilation);
    yd__match_expect_number(match, "groups", module->conv.groups);
    yd__match_expect_text(match, "padding_mode", "zeros");
    yd__match_expect(match, "bias", yd__value_is_absent(bias) != module->has_bias);
}

static void yd__match_strides(yd__matching *match, const yd__model *model)
{
    float strides[YD__MAX_LEVELS] = YD__ZERO;
    const yd__tensor_data *tensor =
        yd__tensor_of_shape(yd__value_get(match->stored, "stride"), 1, &model->level_count);
    if (tensor) yd__tensor_to_floats(tensor, strides);
    for (int i = 0; i < model->level_count; i++)
        yd__match_expect(match, "stride", strides[i] == (float)model->strides[i]);
}

static void yd__match_sources(yd__matching *match, const yd__blueprint_layer *layer, int index)
{
    const yd__value *from = yd__value_get(match->stored, "f");
    bool several = yd__value_is_sequence(from);
    bool same = from && (several ? from->count : 1) == layer->source_count;
    for (int i = 0; same && i < layer->source_count; i++) {
        const yd__value *item = several ? from->items[i] : from;
        same = item->kind == YD__VALUE_INT &&
               item->integer + (item->integer < 0 ? index : 0) == layer->sources[i];
    }
    yd__match_expect(match, "f", same);
}

/* Channel counts are left to the shapes of the tensors, since the class count may be new. */
static void yd__match_attributes(yd__matching *match, const yd__model *model,
                                 const yd__module *module)
{
    switch (module->kind) {
    case YD__MODULE_CONV2D: yd__match_conv2d(match, module); break;
    case YD__MODULE_DETECT: yd__match_strides(match, model); break;
    case YD__MODULE_BATCH_NORM: yd__match_expect_number(match, "eps", YD__BN_EPSILON); break;
    case YD__MODULE_BOTTLENECK: yd__match_expect_number(match, "add", module->adds_input); break;
    case YD__MODULE_CONCAT: yd__match_expect_number(match, "d", 1); break;
    case YD__MODULE_MAX_POOL:
        yd__match_expect_number(match, "kernel_size", module->size);
        yd__match_expect_number(match, "stride", 1);
        yd__match_expect_number(match, "dilation", 1);
        break;
    case YD__MODULE_UPSAMPLE:
        yd__match_expect_number(match, "scale_factor", module->size);
        yd__match_expect_text(match, "mode", "nearest");
        break;
    default: break;
    }
}

/* `layer` is the module's index if it is a layer of the YAML, else -1. */
static yd__status yd__match_module(const yd__model *model, yd__module *module, int layer,
                                   const yd__value *stored, yd__error *err)
{
    const char *path = *module->path ? module->path : "the model";
    if (!yd__value_is(stored, YD__VALUE_OBJECT))
        return YD__FAIL(err, YD__ERR_INPUT, "%s is missing", path);
    if (module->kind == YD__MODULE_ACTIVATION ? !yd__match_adopt_activation(module, stored)
                                              : !yd__match_class(module, stored))
        return YD__FAIL(err, YD__ERR_INPUT, "%s is a %s, which is not supported there", path,
                        stored->text);

    const yd__value *children = yd__value_get(stored, "_modules");
    int count = 0;
    for (const yd__module *child = module->first_child; child; child = child->next) count++;
    if (module->kind == YD__MODULE_CONV && !yd__value_get(children, "bn"))
        return YD__FAIL(err, YD__ERR_INPUT, "%s was fused with its BN; use the unfused file", path);
    if (children && children->count != count)
        return YD__FAIL(err, YD__ERR_INPUT, "%s has %d parts, not %d", path, children->count,
                        count);

    yd__matching match = {stored, NULL};
    yd__match_attributes(&match, model, module);
    if (layer >= 0) yd__match_sources(&match, &model->blueprint->layers[layer], layer);
    if (match.difference)
        return YD__FAIL(err, YD__ERR_INPUT, "%s has another `%s`", path, match.difference);

    int index = 0;
    for (yd__module *child = module->first_child; child; child = child->next, index++)
        YD__TRY(yd__match_module(model, child, module == model->root->first_child ? index : -1,
                                 yd__value_get(children, child->name), err));
    return YD__OK;
}

yd__status yd__checkpoint_build_model(const yd__checkpoint *checkpoint, int class_count,
                                      int anchor_count, yd__model **model, yd__error *err)
{
    YD__TRY(yd__model_build(checkpoint->yaml, checkpoint->source, class_count, anchor_count, model,
                            err));
    yd__status status =
        yd__match_module(*model, (*model)->root, -1, checkpoint->inference_model, err);
    if (status == YD__OK)
        status = yd__module_trace(*model, err);
    else
        yd__error_prefix(err, "%s: its modules are not the standard ones that its YAML describes",
                         checkpoint->source);
    if (status != YD__OK) {
        yd__model_free(*model);
        *model = NULL;
    }
    return status;
}

/* ======== src/run/checkpoint_modules.c ======== */


#include <string.h>

typedef struct yd__mirror {
    yd__arena *arena;
    const yd__model *model;
    const float *values;
    const yd__train_state *state;
    yd__value *strides;
} yd__mirror;

const char *yd__checkpoint_class(const yd__module *module)
{
    switch (module->kind) {
    case YD__MODULE_CONV: return "models.common.Conv";
    case YD__MODULE_FOCUS: return "models.common.Focus";
    case YD__MODULE_BOTTLENECK: return "models.common.Bottleneck";
    case YD__MODULE_C3: return "models.common.C3";
    case YD__MODULE_CSP: return "models.common.BottleneckCSP";
    case YD__MODULE_SPPF: return "models.common.SPPF";
    case YD__MODULE_SPP: return "models.common.SPP";
    case YD__MODULE_CONCAT: return "models.common.Concat";
    case YD__MODULE_UPSAMPLE: return "torch.nn.modules.upsampling.Upsample";
    case YD__MODULE_DETECT: return "models.yolo.Detect";
    case YD__MODULE_ROOT: return "models.yolo.Model"; /* the one name that every release knows */
    case YD__MODULE_SEQUENTIAL: return "torch.nn.modules.container.Sequential";
    case YD__MODULE_LIST: return "torch.nn.modules.container.ModuleList";
    case YD__MODULE_CONV2D: return "torch.nn.modules.conv.Conv2d";
    case YD__MODULE_BATCH_NORM: return "torch.nn.modules.batchnorm.BatchNorm2d";
    case YD__MODULE_MAX_POOL: return "torch.nn.modules.pooling.MaxPool2d";
    case YD__MODULE_ACTIVATION: break;
    }
    switch (module->activation.kind) {
    case YD__ACT_NONE: return "torch.nn.modules.linear.Identity";
    case YD__ACT_SILU: return "torch.nn.modules.activation.SiLU";
    case YD__ACT_HARDSWISH: return "torch.nn.modules.activation.Hardswish";
    case YD__ACT_LEAKY_RELU: break;
    }
    return module->activation.slope == 0 ? "torch.nn.modules.activation.ReLU"
                                         : "torch.nn.modules.activation.LeakyReLU";
}

yd__value *yd__checkpoint_tensor(yd__arena *arena, const yd__entry *entry, const float *values)
{
    return yd__tensor_new(arena, YD__ELEMENT_FLOAT, values + entry->offset, entry->rank,
                          entry->shape);
}

static yd__value *yd__mirror_dict(yd__arena *arena, yd__value *object, const char *name)
{
    yd__value *dict = yd__pickle_instance(arena, YD__VALUE_MAP, "collections.OrderedDict");
    yd__value_set(arena, object, name, dict);
    return dict;
}

static void yd__mirror_repeated(yd__arena *arena, yd__value *object, const char *name, int count,
                                int number)
{
    yd__value *tuple = yd__value_new(arena, YD__VALUE_TUPLE);
    for (int i = 0; i < count; i++) yd__value_push(arena, tuple, yd__value_int(arena, number));
    yd__value_set(arena, object, name, tuple);
}

/* What torch.nn.Module itself holds, but for the children. */
static void yd__mirror_base(const yd__mirror *mirror, const yd__module *module, yd__value *object)
{
    static const char *const hooks[] = {"_backward_hooks", "_forward_hooks", "_forward_pre_hooks",
                                        "_state_dict_hooks", "_load_state_dict_pre_hooks"};
    yd__arena *arena = mirror->arena;
    yd__value_set_bool(arena, object, "training", false);
    for (int i = 0; i < YD__COUNT(hooks); i++) yd__mirror_dict(arena, object, hooks[i]);
    yd__value_set_null(arena, object, "_is_full_backward_hook");
    yd__value_set(arena, object, "_non_persistent_buffers_set",
                  yd__pickle_instance(arena, YD__VALUE_LIST, "__builtin__.set"));

    yd__value *parameters = yd__mirror_dict(arena, object, "_parameters");
    yd__value *buffers = yd__mirror_dict(arena, object, "_buffers");
    for (int i = 0; i < module->entry_count; i++) {
        const yd__entry *entry = &mirror->model->entries[module->first_entry + i];
        yd__value *value = yd__checkpoint_tensor(arena, entry, mirror->values);
        if (!value) return;
        value->tensor->stored_type = YD__ELEMENT_HALF;
        value->tensor->is_parameter = entry->section < YD__SECTION_STATISTICS;
        yd__value_set(arena, value->tensor->is_parameter ? parameters : buffers,
                      strrchr(entry->key, '.') + 1, value);
    }
    if (module->kind == YD__MODULE_CONV2D && !module->has_bias)
        yd__value_set_null(arena, parameters, "bias");
    if (module->kind == YD__MODULE_BATCH_NORM)
        yd__value_set(
            arena, buffers, "num_batches_tracked",
            yd__tensor_new(arena, YD__ELEMENT_INT64, &mirror->state->batches_tracked, 0, NULL));
}

static void yd__mirror_conv2d(yd__arena *arena, const yd__conv *conv, yd__value *object)
{
    yd__value_set_int(arena, object, "in_channels", conv->in_channels);
    yd__value_set_int(arena, object, "out_channels", conv->out_channels);
    yd__value_set_int(arena, object, "groups", conv->groups);
    yd__mirror_repeated(arena, object, "kernel_size", 2, conv->kernel);
    yd__mirror_repeated(arena, object, "stride", 2, conv->stride);
    yd__mirror_repeated(arena, object, "padding", 2, conv->padding);
    yd__mirror_repeated(arena, object, "dilation", 2, conv->dilation);
    yd__mirror_repeated(arena, object, "output_padding", 2, 0);
    yd__mirror_repeated(arena, object, "_reversed_padding_repeated_twice", 4, conv->padding);
    yd__value_set_bool(arena, object, "transposed", false);
    yd__value_set_text(arena, object, "padding_mode", "zeros");
}

static void yd__mirror_batch_norm(yd__arena *arena, int channels, yd__value *object)
{
    yd__value_set_int(arena, object, "num_features", channels);
    yd__value_set_real(arena, object, "eps", YD__BN_EPSILON);
    yd__value_set_real(arena, object, "momentum", YD__BN_MOMENTUM);
    yd__value_set_bool(arena, object, "affine", true);
    yd__value_set_bool(arena, object, "track_running_stats", true);
}

static void yd__mirror_max_pool(yd__arena *arena, int side, yd__value *object)
{
    yd__value_set_int(arena, object, "kernel_size", side);
    yd__value_set_int(arena, object, "stride", 1);
    yd__value_set_int(arena, object, "padding", side / 2);
    yd__value_set_int(arena, object, "dilation", 1);
    yd__value_set_bool(arena, object, "return_indices", false);
    yd__value_set_bool(arena, object, "ceil_mode", false);
}

static void yd__mirror_upsample(yd__arena *arena, int factor, yd__value *object)
{
    yd__value_set_text(arena, object, "name", "Upsample");
    yd__value_set_null(arena, object, "size");
    yd__value_set_real(arena, object, "scale_factor", factor);
    yd__value_set_text(arena, object, "mode", "nearest");
    yd__value_set_null(arena, object, "align_corners");
    yd__value_set_null(arena, object, "recompute_scale_factor");
}

static void yd__mirror_activation(yd__arena *arena, yd__activation activation, yd__value *object)
{
    if (activation.kind != YD__ACT_NONE) yd__value_set_bool(arena, object, "inplace", true);
    if (activation.slope != 0)
        yd__value_set_real(arena, object, "negative_slope", activation.slope);
}

static void yd__mirror_detect(const yd__mirror *mirror, yd__value *object)
{
    static const float zero = 0;
    yd__arena *arena = mirror->arena;
    const yd__model *model = mirror->model;
    yd__value_set_int(arena, object, "nc", model->class_count);
    yd__value_set_int(arena, object, "no", model->class_count + 5);
    yd__value_set_int(arena, object, "nl", model->level_count);
    yd__value_set_int(arena, object, "na", model->anchor_count);
    yd__value_set_bool(arena, object, "inplace", true);
    yd__value_set(arena, object, "stride", mirror->strides);

    /* Caches, which YOLOv5 rebuilds when their shape is not that of the feature map. */
    int one = 1;
    yd__value *grids = yd__value_new(arena, YD__VALUE_LIST);
    for (int i = 0; i < model->level_count; i++)
        yd__value_push(arena, grids, yd__tensor_new(arena, YD__ELEMENT_FLOAT, &zero, 1, &one));
    yd__value_set(arena, object, "grid", grids);
    yd__value_set(arena, object, "anchor_grid", grids);
}

/* The layers whose outputs YOLOv5's forward pass must keep. */
static yd__value *yd__mirror_saved_layers(yd__arena *arena, const yd__blueprint *blueprint)
{
    bool kept[YD__MAX_LAYERS] = YD__ZERO;
    for (int i = 0; i < blueprint->layer_count; i++) {
        const yd__blueprint_layer *layer = &blueprint->layers[i];
        for (int j = 0; j < layer->source_count; j++) {
            const yd__value *from = layer->from->count > 0 ? layer->from->items[j] : layer->from;
            if (from->integer != -1) kept[layer->sources[j]] = true;
        }
    }
    yd__value *list = yd__value_new(arena, YD__VALUE_LIST);
    for (int i = 0; i < blueprint->layer_count; i++)
        if (kept[i]) yd__value_push(arena, list, yd__value_int(arena, i));
    return list;
}

static void yd__mirror_root(const yd__mirror *mirror, yd__value *object)
{
    yd__arena *arena = mirror->arena;
    const yd__model *model = mirror->model;
    yd__value *names = yd__value_new(arena, YD__VALUE_MAP);
    for (int i = 0; i < model->class_count; i++)
        yd__value_pair(arena, names, yd__value_int(arena, i),
                       yd__value_text(arena, mirror->state->names[i]));
    yd__value_set(arena, object, "names", names);
    yd__value_set_int(arena, object, "nc", model->class_count);
    yd__value_set(arena, object, "yaml", model->yaml);
    yd__value_set(arena, object, "hyp", yd__value_copy(arena, mirror->state->hyp));
    yd__value_set(arena, object, "save", yd__mirror_saved_layers(arena, model->blueprint));
    yd__value_set(arena, object, "stride", mirror->strides);
    yd__value_set_bool(arena, object, "inplace", true);
}

static void yd__mirror_attributes(const yd__mirror *mirror, const yd__module *module,
                                  yd__value *object)
{
    yd__arena *arena = mirror->arena;
    switch (module->kind) {
    case YD__MODULE_ROOT: yd__mirror_root(mirror, object); break;
    case YD__MODULE_DETECT: yd__mirror_detect(mirror, object); break;
    case YD__MODULE_CONV2D: yd__mirror_conv2d(arena, &module->conv, object); break;
    case YD__MODULE_BATCH_NORM: yd__mirror_batch_norm(arena, module->size, object); break;
    case YD__MODULE_MAX_POOL: yd__mirror_max_pool(arena, module->size, object); break;
    case YD__MODULE_UPSAMPLE: yd__mirror_upsample(arena, module->size, object); break;
    case YD__MODULE_ACTIVATION: yd__mirror_activation(arena, module->activation, object); break;
    case YD__MODULE_BOTTLENECK: yd__value_set_bool(arena, object, "add", module->adds_input); break;
    case YD__MODULE_CONCAT: yd__value_set_int(arena, object, "d", 1); break;
    default: break;
    }
}

/* What a module carries for being a layer of the YAML. */
static void yd__mirror_layer(const yd__mirror *mirror, const yd__module *module, int index,
                             yd__value *object)
{
    yd__arena *arena = mirror->arena;
    const yd__model *model = mirror->model;
    const yd__blueprint_layer *layer = &model->blueprint->layers[index];
    size_t parameters = 0;
    for (const yd__entry *entry = model->entries; entry < model->entries + model->entry_count;
         entry++)
        if (entry->layer == index && entry->section < YD__SECTION_STATISTICS)
            parameters += entry->count;
    yd__value_set_int(arena, object, "i", index);
    yd__value_set(arena, object, "f", yd__value_copy(arena, layer->from));
    yd__value_set_text(arena, object, "type",
                       yd__checkpoint_class(layer->copies > 1 ? module->first_child : module));
    yd__value_set_int(arena, object, "np", (int64_t)parameters);
}

static yd__value *yd__mirror_module(const yd__mirror *mirror, const yd__module *module)
{
    yd__arena *arena = mirror->arena;
    yd__value *object = yd__pickle_instance(arena, YD__VALUE_OBJECT, yd__checkpoint_class(module));
    yd__mirror_base(mirror, module, object);
    yd__mirror_attributes(mirror, module, object);
    yd__value *children = yd__mirror_dict(arena, object, "_modules");
    int index = 0;
    for (const yd__module *child = module->first_child; child; child = child->next, index++) {
        yd__value *mirrored = yd__mirror_module(mirror, child);
        if (module == mirror->model->root->first_child)
            yd__mirror_layer(mirror, child, index, mirrored);
        yd__value_set(arena, children, child->name, mirrored);
    }
    return object;
}

yd__value *yd__checkpoint_pickle_model(yd__arena *arena, const yd__model *model,
                                       const float *values, const yd__train_state *state)
{
    float *strides = YD__ARENA_NEW(arena, float, model->level_count);
    if (!strides) return NULL;
    for (int i = 0; i < model->level_count; i++) strides[i] = (float)model->strides[i];
    yd__mirror mirror = {arena, model, values, state,
                         yd__tensor_new(arena, YD__ELEMENT_FLOAT, strides, 1, &model->level_count)};
    return yd__mirror_module(&mirror, model->root);
}

/* ======== src/run/checkpoint_state.c ======== */

/* A checkpoint's top-level dict, and the training state in it. */

#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <time.h>

enum { YD__STATE_GROUPS = 3, YD__STATE_MAX_RESULTS = 1 << 20 };

typedef enum yd__state_type {
    YD__STATE_BOOL,
    YD__STATE_INT,
    YD__STATE_INT64, /* a uint64_t is stored as the int64_t of the same bits */
    YD__STATE_REAL,
    YD__STATE_REALS_3
} yd__state_type;

/* The plain fields of the `yolodist` dict. The keys are part of the file format. */
typedef struct yd__state_field {
    const char *key;
    yd__state_type type;
    size_t offset;
    int64_t least; /* of an integer */
} yd__state_field;

static const yd__state_field yd__state_fields[] = {
    {"rates", YD__STATE_REALS_3, offsetof(yd__train_state, rates), 0},
    {"initial_rate", YD__STATE_REAL, offsetof(yd__train_state, initial_rate), 0},
    {"momentum", YD__STATE_REAL, offsetof(yd__train_state, momentum), 0},
    {"weight_decay", YD__STATE_REAL, offsetof(yd__train_state, weight_decay), 0},
    {"next_epoch", YD__STATE_INT, offsetof(yd__train_state, next_epoch), 0},
    {"next_batch", YD__STATE_INT, offsetof(yd__train_state, next_batch), 0},
    {"last_step", YD__STATE_INT64, offsetof(yd__train_state, last_step), -1},
    {"ema_updates", YD__STATE_INT64, offsetof(yd__train_state, ema_updates), 0},
    {"optimizer_updates", YD__STATE_INT64, offsetof(yd__train_state, optimizer_updates), 0},
    {"batches_tracked", YD__STATE_INT64, offsetof(yd__train_state, batches_tracked), 0},
    {"loss_scale", YD__STATE_REAL, offsetof(yd__train_state, loss_scale), 0},
    {"loss_sums", YD__STATE_REALS_3, offsetof(yd__train_state, loss_sums), 0},
    {"best_fitness", YD__STATE_REAL, offsetof(yd__train_state, best_fitness), 0},
    {"stopping_fitness", YD__STATE_REAL, offsetof(yd__train_state, stopping_fitness), 0},
    {"stopping_epoch", YD__STATE_INT, offsetof(yd__train_state, stopping_epoch), -1},
    {"dataset_fingerprint", YD__STATE_INT64, offsetof(yd__train_state, dataset_fingerprint),
     INT64_MIN},
    {"world_size", YD__STATE_INT, offsetof(yd__train_state, world_size), 0},
    {"finished", YD__STATE_BOOL, offsetof(yd__train_state, finished), 0},
};

/* In the order of yd__optimizer_kind. */
static const struct {
    const char *name, *first_moment, *second_moment;
} yd__state_optimizers[] = {
    {"SGD", "momentum_buffer", NULL},
    {"Adam", "exp_avg", "exp_avg_sq"},
    {"AdamW", "exp_avg", "exp_avg_sq"},
};

static bool yd__state_is_frozen(const yd__train_state *state, int layer)
{
    return state->frozen && state->frozen[layer];
}

static yd__value *yd__state_field_value(yd__arena *arena, const yd__train_state *state,
                                        const yd__state_field *field)
{
    const void *at = (const char *)state + field->offset;
    int three = 3;
    switch (field->type) {
    case YD__STATE_BOOL: return yd__value_bool(arena, *(const bool *)at);
    case YD__STATE_INT: return yd__value_int(arena, *(const int *)at);
    case YD__STATE_INT64: return yd__value_int(arena, *(const int64_t *)at);
    case YD__STATE_REAL: return yd__value_real(arena, *(const double *)at);
    default: return yd__tensor_new(arena, YD__ELEMENT_DOUBLE, at, 1, &three);
    }
}

static yd__value *yd__state_dict(yd__arena *arena, const yd__model *model, const float *values)
{
    yd__value *dict = yd__value_new(arena, YD__VALUE_MAP);
    for (int i = 0; i < model->entry_count; i++)
        yd__value_pair(arena, dict, yd__value_text(arena, model->entries[i].key),
                       yd__checkpoint_tensor(arena, &model->entries[i], values));
    return dict;
}

static yd__value *yd__state_own_dict(yd__arena *arena, const yd__model *model,
                                     const yd__train_state *state)
{
    yd__value *own = yd__value_new(arena, YD__VALUE_MAP);
    yd__value_set_int(arena, own, "format", YD__CHECKPOINT_FORMAT);
    yd__value_set_text(arena, own, "optimizer", yd__state_optimizers[state->optimizer].name);
    for (int i = 0; i < YD__COUNT(yd__state_fields); i++)
        yd__value_set(arena, own, yd__state_fields[i].key,
                      yd__state_field_value(arena, state, &yd__state_fields[i]));

    yd__value *frozen = yd__value_new(arena, YD__VALUE_LIST);
    for (int layer = 0; layer < model->layer_count; layer++)
        if (yd__state_is_frozen(state, layer))
            yd__value_push(arena, frozen, yd__value_int(arena, layer));
    yd__value_set(arena, own, "frozen", frozen);
    int shape[] = {state->result_count, YD__CHECKPOINT_RESULT_COLUMNS};
    yd__value_set(arena, own, "results",
                  yd__tensor_new(arena, YD__ELEMENT_DOUBLE, state->results, 2, shape));
    yd__value_set(arena, own, "weights", yd__state_dict(arena, model, state->values));
    yd__value_set(arena, own, "ema", yd__state_dict(arena, model, state->ema));
    return own;
}

static yd__value *yd__state_group(yd__arena *arena, const yd__train_state *state, int group)
{
    yd__value *dict = yd__value_new(arena, YD__VALUE_MAP);
    yd__value_set_real(arena, dict, "lr", state->rates[group]);
    yd__value_set_real(arena, dict, "initial_lr", state->initial_rate);
    yd__value_set_real(arena, dict, "weight_decay",
                       group == YD__SECTION_WEIGHTS ? state->weight_decay : 0);
    if (state->optimizer == YD__SGD) {
        yd__value_set_real(arena, dict, "momentum", state->momentum);
        yd__value_set_int(arena, dict, "dampening", 0);
        yd__value_set_bool(arena, dict, "nesterov", true);
        return dict;
    }
    yd__value *betas = yd__value_new(arena, YD__VALUE_TUPLE);
    yd__value_push(arena, betas, yd__value_real(arena, state->momentum));
    yd__value_push(arena, betas, yd__value_real(arena, YD__ADAM_BETA2));
    yd__value_set(arena, dict, "betas", betas);
    yd__value_set_real(arena, dict, "eps", YD__ADAM_EPSILON);
    yd__value_set_bool(arena, dict, "amsgrad", false);
    return dict;
}

static yd__value *yd__state_moments(yd__arena *arena, const yd__entry *entry,
                                    const yd__train_state *state)
{
    yd__value *dict = yd__value_new(arena, YD__VALUE_MAP);
    yd__value_set(arena, dict, yd__state_optimizers[state->optimizer].first_moment,
                  yd__checkpoint_tensor(arena, entry, state->first_moments));
    if (state->optimizer == YD__SGD) return dict;
    yd__value_set(arena, dict, yd__state_optimizers[state->optimizer].second_moment,
                  yd__checkpoint_tensor(arena, entry, state->second_moments));
    yd__value_set_int(arena, dict, "step", state->optimizer_updates);
    return dict;
}

/* As torch.optim has it: the parameters are numbered through the groups in turn. */
static yd__value *yd__state_optimizer_dict(yd__arena *arena, const yd__model *model,
                                           const yd__train_state *state)
{
    yd__value *optimizer = yd__value_new(arena, YD__VALUE_MAP);
    yd__value *moments = yd__value_new(arena, YD__VALUE_MAP);
    yd__value *groups = yd__value_new(arena, YD__VALUE_LIST);
    for (int group = 0, count = 0; group < YD__STATE_GROUPS; group++) {
        yd__value *dict = yd__state_group(arena, state, group);
        yd__value *members = yd__value_new(arena, YD__VALUE_LIST);
        for (int i = 0; i < model->entry_count; i++) {
            const yd__entry *entry = &model->entries[i];
            if ((int)entry->section != group) continue;
            yd__value *number = yd__value_int(arena, count++);
            yd__value_push(arena, members, number);
            if (!yd__state_is_frozen(state, entry->layer))
                yd__value_pair(arena, moments, number, yd__state_moments(arena, entry, state));
        }
        yd__value_set(arena, dict, "params", members);
        yd__value_push(arena, groups, dict);
    }
    yd__value_set(arena, optimizer, "state", moments);
    yd__value_set(arena, optimizer, "param_groups", groups);
    return optimizer;
}

/* A stripped checkpoint's dict, to which a full one adds. */
static yd__value *yd__state_root(yd__arena *arena, const yd__model *model, const float *values,
                                 const yd__train_state *state)
{
    static const char *const unset[] = {"best_fitness", "ema", "updates",
                                        "optimizer",    "git", "date"};
    yd__value *root = yd__value_new(arena, YD__VALUE_MAP);
    yd__value_set_int(arena, root, "epoch", -1);
    yd__value_set(arena, root, "model", yd__checkpoint_pickle_model(arena, model, values, state));
    for (int i = 0; i < YD__COUNT(unset); i++) yd__value_set_null(arena, root, unset[i]);
    yd__value_set(arena, root, "opt", yd__value_copy(arena, state->opt));

    char date[32];
    struct tm parts;
    time_t now = time(NULL);
    if (gmtime_r(&now, &parts) &&
        strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%S+00:00", &parts) > 0)
        yd__value_set_text(arena, root, "date", date);
    return root;
}

yd__status yd__checkpoint_write_stripped(const yd__model *model, const yd__train_state *state,
                                         yd__buffer *file, yd__error *err)
{
    yd__arena arena = YD__ZERO;
    yd__value *root = yd__state_root(&arena, model, state->ema, state);
    yd__status status = yd__torch_write(root, &arena, file, err);
    yd__arena_free(&arena);
    return status;
}

yd__status yd__checkpoint_write_full(const yd__model *model, const yd__train_state *state,
                                     yd__buffer *file, yd__error *err)
{
    yd__arena arena = YD__ZERO;
    yd__value *root = yd__state_root(&arena, model, state->values, state);
    yd__value_set_int(&arena, root, "epoch", state->next_epoch - 1);
    yd__value_set_real(&arena, root, "best_fitness", state->best_fitness);
    yd__value_set(&arena, root, "ema",
                  yd__checkpoint_pickle_model(&arena, model, state->ema, state));
    yd__value_set_int(&arena, root, "updates", state->ema_updates);
    yd__value_set(&arena, root, "optimizer", yd__state_optimizer_dict(&arena, model, state));
    yd__value_set(&arena, root, "yolodist", yd__state_own_dict(&arena, model, state));
    yd__status status = yd__torch_write(root, &arena, file, err);
    yd__arena_free(&arena);
    return status;
}

typedef struct yd__state_reader {
    yd__checkpoint *checkpoint;
    const yd__value *own;
    const yd__model *model;
    yd__train_state *state;
    yd__error *err;
} yd__state_reader;

static yd__status yd__state_damaged(const yd__checkpoint *checkpoint, const char *key,
                                    yd__error *err)
{
    return YD__FAIL(err, YD__ERR_RESUME,
                    "%s cannot be resumed: `%s` in its training state is missing or wrong",
                    checkpoint->source, key);
}

yd__status yd__checkpoint_check_resumable(const yd__checkpoint *checkpoint, yd__error *err)
{
    const yd__value *own = yd__value_get(checkpoint->root, "yolodist");
    const yd__value *format = yd__value_get(own, "format");
    if (yd__value_is(format, YD__VALUE_INT) && format->integer > YD__CHECKPOINT_FORMAT)
        return YD__FAIL(err, YD__ERR_RESUME,
                        "%s has checkpoint format %" PRId64 ", and this yolodist reads format %d; "
                        "resume it with a newer yolodist",
                        checkpoint->source, format->integer, YD__CHECKPOINT_FORMAT);
    if (yd__value_is_absent(yd__value_get(checkpoint->root, "optimizer")))
        return YD__FAIL(err, YD__ERR_RESUME,
                        "%s holds weights but no optimizer state; pass it to --weights to start a "
                        "new run",
                        checkpoint->source);
    if (!own)
        return YD__FAIL(err, YD__ERR_RESUME,
                        "%s was written by Python YOLOv5, whose runs cannot be resumed here; pass "
                        "it to --weights to start a new run from it",
                        checkpoint->source);
    if (!yd__value_is(format, YD__VALUE_INT) || format->integer < 1)
        return yd__state_damaged(checkpoint, "format", err);
    return checkpoint->opt ? YD__OK : yd__state_damaged(checkpoint, "opt", err);
}

static bool yd__state_read_field(yd__train_state *state, const yd__state_field *field,
                                 const yd__value *value)
{
    void *at = (char *)state + field->offset;
    int three = 3;
    bool is_integer = yd__value_is(value, YD__VALUE_INT) && value->integer >= field->least;
    if (field->type == YD__STATE_BOOL && yd__value_is(value, YD__VALUE_BOOL))
        *(bool *)at = value->integer != 0;
    else if (field->type == YD__STATE_INT && is_integer && value->integer <= INT_MAX)
        *(int *)at = (int)value->integer;
    else if (field->type == YD__STATE_INT64 && is_integer)
        *(int64_t *)at = value->integer;
    else if (field->type == YD__STATE_REAL && yd__value_is_number(value))
        *(double *)at = value->real;
    else if (field->type == YD__STATE_REALS_3 && yd__tensor_of_shape(value, 1, &three))
        yd__tensor_to_doubles(value->tensor, (double *)at);
    else
        return false;
    return true;
}

static yd__status yd__state_read_kind(const yd__state_reader *reader)
{
    const yd__value *name = yd__value_get(reader->own, "optimizer");
    for (int i = 0; i < YD__COUNT(yd__state_optimizers); i++) {
        reader->state->optimizer = (yd__optimizer_kind)i;
        if (yd__value_is(name, YD__VALUE_TEXT) &&
            strcmp(name->text, yd__state_optimizers[i].name) == 0)
            return YD__OK;
    }
    return yd__state_damaged(reader->checkpoint, "optimizer", reader->err);
}

static yd__status yd__state_read_frozen(const yd__state_reader *reader)
{
    const yd__value *layers = yd__value_get(reader->own, "frozen");
    if (!yd__value_is_sequence(layers))
        return yd__state_damaged(reader->checkpoint, "frozen", reader->err);
    bool *frozen = YD__ARENA_NEW(&reader->checkpoint->arena, bool, reader->model->layer_count);
    if (!frozen) return YD__FAIL_MEMORY(reader->err);
    for (int i = 0; i < layers->count; i++) {
        const yd__value *layer = layers->items[i];
        if (layer->kind != YD__VALUE_INT || layer->integer < 0 ||
            layer->integer >= reader->model->layer_count)
            return yd__state_damaged(reader->checkpoint, "frozen", reader->err);
        frozen[layer->integer] = true;
    }
    reader->state->frozen = frozen;
    return YD__OK;
}

static yd__status yd__state_read_results(const yd__state_reader *reader)
{
    const yd__value *value = yd__value_get(reader->own, "results");
    int rows = yd__value_is(value, YD__VALUE_TENSOR) ? value->tensor->shape[0] : 0;
    int shape[] = {rows, YD__CHECKPOINT_RESULT_COLUMNS};
    const yd__tensor_data *tensor = yd__tensor_of_shape(value, 2, shape);
    if (!tensor || rows > YD__STATE_MAX_RESULTS)
        return yd__state_damaged(reader->checkpoint, "results", reader->err);
    double *results = YD__ARENA_NEW(&reader->checkpoint->arena, double, tensor->count);
    if (!results) return YD__FAIL_MEMORY(reader->err);
    yd__tensor_to_doubles(tensor, results);
    reader->state->results = results;
    reader->state->result_count = rows;
    return YD__OK;
}

static yd__status yd__state_read_entry(const yd__state_reader *reader, const yd__value *value,
                                       const yd__entry *entry, float *values)
{
    const yd__tensor_data *tensor = yd__tensor_of_shape(value, entry->rank, entry->shape);
    if (!tensor || tensor->type != YD__ELEMENT_FLOAT)
        return yd__state_damaged(reader->checkpoint, entry->key, reader->err);
    yd__tensor_to_floats(tensor, values + entry->offset);
    return YD__OK;
}

static yd__status yd__state_read_values(const yd__state_reader *reader, const char *key,
                                        const float **out)
{
    const yd__model *model = reader->model;
    const yd__value *dict = yd__value_get(reader->own, key);
    float *values = YD__ARENA_NEW(&reader->checkpoint->arena, float, yd__model_value_count(model));
    if (!values) return YD__FAIL_MEMORY(reader->err);
    for (const yd__entry *entry = model->entries; entry < model->entries + model->entry_count;
         entry++)
        YD__TRY(yd__state_read_entry(reader, yd__value_get(dict, entry->key), entry, values));
    *out = values;
    return YD__OK;
}

static const yd__value *yd__state_numbered(const yd__value *map, int number)
{
    for (int i = 0; yd__value_is(map, YD__VALUE_MAP) && i < map->count; i++)
        if (map->keys[i]->kind == YD__VALUE_INT && map->keys[i]->integer == number)
            return map->items[i];
    return NULL;
}

static yd__status yd__state_read_moments(const yd__state_reader *reader, const char *key,
                                         const float **out)
{
    const yd__model *model = reader->model;
    const yd__value *all =
        yd__value_get(yd__value_get(reader->checkpoint->root, "optimizer"), "state");
    float *moments =
        YD__ARENA_NEW(&reader->checkpoint->arena, float, yd__model_learnt_count(model));
    if (!moments) return YD__FAIL_MEMORY(reader->err);
    for (int group = 0, count = 0; group < YD__STATE_GROUPS; group++) {
        for (int i = 0; i < model->entry_count; i++) {
            const yd__entry *entry = &model->entries[i];
            if ((int)entry->section != group) continue;
            const yd__value *value = yd__value_get(yd__state_numbered(all, count++), key);
            if (!yd__state_is_frozen(reader->state, entry->layer))
                YD__TRY(yd__state_read_entry(reader, value, entry, moments));
        }
    }
    *out = moments;
    return YD__OK;
}

yd__status yd__checkpoint_read_state(yd__checkpoint *checkpoint, const yd__model *model,
                                     yd__train_state *state, yd__error *err)
{
    YD__TRY(yd__checkpoint_check_resumable(checkpoint, err));
    const yd__value *own = yd__value_get(checkpoint->root, "yolodist");
    yd__state_reader reader = {checkpoint, own, model, state, err};
    memset(state, 0, sizeof *state);
    state->names = checkpoint->names;
    state->opt = checkpoint->opt;
    state->hyp = yd__value_get(checkpoint->model, "hyp");
    if (!yd__value_is(state->hyp, YD__VALUE_MAP)) return yd__state_damaged(checkpoint, "hyp", err);
    for (int i = 0; i < YD__COUNT(yd__state_fields); i++) {
        const yd__state_field *field = &yd__state_fields[i];
        if (!yd__state_read_field(state, field, yd__value_get(own, field->key)))
            return yd__state_damaged(checkpoint, field->key, err);
    }
    YD__TRY(yd__state_read_kind(&reader));
    YD__TRY(yd__state_read_frozen(&reader));
    YD__TRY(yd__state_read_results(&reader));
    YD__TRY(yd__state_read_values(&reader, "weights", &state->values));
    YD__TRY(yd__state_read_values(&reader, "ema", &state->ema));
    const char *first = yd__state_optimizers[state->optimizer].first_moment;
    const char *second = yd__state_optimizers[state->optimizer].second_moment;
    YD__TRY(yd__state_read_moments(&reader, first, &state->first_moments));
    return second ? yd__state_read_moments(&reader, second, &state->second_moments) : YD__OK;
}

/* ======== src/run/console.c ======== */


/* ======== src/run/console.h ======== */

/* The command line's log: information on one stream, warnings and errors on another. */
#ifndef YD__RUN_CONSOLE_H
#define YD__RUN_CONSOLE_H

#include <pthread.h>
#include <stdio.h>

/* On a terminal a progress line is redrawn in place; elsewhere one is printed every ten seconds.
 * Only rank 0 prints, except errors, which carry their rank. Text may hold newlines; other control
 * codes and bytes that are not UTF-8 are shown as escapes. Any thread may write to `log`. */
typedef struct yd__console {
    yd__log log;
    int rank, world_size; /* 0 and 1 until the owner, before it starts threads, sets them */
    FILE *out, *errors;
    bool terminal, progress_on_screen;
    double quiet_since; /* yd__seconds of the last line on `out` */
    pthread_mutex_t lock;
} yd__console;

/* The console must stay where it is until it is closed. */
YD__SHARED void yd__console_open(yd__console *console, FILE *out, FILE *errors);
YD__SHARED void yd__console_close(yd__console *console);

#endif

/* ======== src/run/console.c, continued ======== */

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define YD__CONSOLE_PLAIN_INTERVAL 10.0 /* seconds between progress lines in a log file */
#define YD__CONSOLE_ERASE_LINE "\r\033[K"

/* A line leaves in one write, so that those of several ranks do not mix. It needs no allocation,
 * since it may be the one that says that memory ran out. */
typedef struct yd__console_line {
    char text[8192];
    size_t size;
} yd__console_line;

static void yd__console_add(yd__console_line *line, const char *text, size_t length)
{
    if (length >= sizeof line->text - line->size) return; /* keeps room for the newline */
    memcpy(line->text + line->size, text, length);
    line->size += length;
}

/* Adds what fits in `columns`. A name in a dataset must not be able to steer the terminal. */
static void yd__console_add_safely(yd__console_line *line, const char *text, int columns,
                                   bool one_line)
{
    while (*text) {
        uint32_t code = 0;
        int length = yd__utf8_decode(text, &code);
        bool escaped = length == 0 || (yd__utf8_is_control(code) && (code != '\n' || one_line));
        /* East Asian scripts and emoji take two columns; guessing high only shortens the line. */
        columns -= escaped ? 4 : 1 + (code >= 0x1100);
        if (columns < 0) return;
        char escape[8];
        if (escaped)
            yd__console_add(line, escape,
                            yd__format(escape, sizeof escape, "\\x%02x", (unsigned)code));
        else
            yd__console_add(line, text, (size_t)length);
        text += YD__MAX(length, 1);
    }
}

static void yd__console_send(FILE *stream, const char *text, size_t size)
{
    /* A closed or full log must not stop a training run. */
    (void)fwrite(text, 1, size, stream);
    (void)fflush(stream);
}

static void yd__console_erase_progress(yd__console *console)
{
    if (console->progress_on_screen)
        yd__console_send(console->out, YD__CONSOLE_ERASE_LINE, strlen(YD__CONSOLE_ERASE_LINE));
    console->progress_on_screen = false;
}

static void yd__console_redraw(yd__console *console, const char *text)
{
    struct winsize window = YD__ZERO;
    if (ioctl(fileno(console->out), TIOCGWINSZ, &window) != 0 || window.ws_col == 0)
        window.ws_col = 80;
    yd__console_line line = YD__ZERO;
    yd__console_add(&line, YD__CONSOLE_ERASE_LINE, strlen(YD__CONSOLE_ERASE_LINE));
    yd__console_add_safely(&line, text, window.ws_col - 1, true); /* a full line would wrap */
    yd__console_send(console->out, line.text, line.size);
    console->progress_on_screen = true;
}

static void yd__console_print(yd__console *console, yd__log_level level, const char *text)
{
    yd__console_line line = YD__ZERO;
    if (level == YD__LOG_WARNING)
        line.size = yd__format(line.text, sizeof line.text, "warning: ");
    else if (level == YD__LOG_ERROR && console->world_size > 1)
        line.size = yd__format(line.text, sizeof line.text, "error on rank %d: ", console->rank);
    else if (level == YD__LOG_ERROR)
        line.size = yd__format(line.text, sizeof line.text, "error: ");
    else
        console->quiet_since = yd__seconds();
    yd__console_add_safely(&line, text, INT_MAX, false);
    line.text[line.size++] = '\n';
    yd__console_erase_progress(console);
    bool trouble = level == YD__LOG_WARNING || level == YD__LOG_ERROR;
    yd__console_send(trouble ? console->errors : console->out, line.text, line.size);
}

static void yd__console_write(void *user, yd__log_level level, const char *text)
{
    yd__console *console = (yd__console *)user;
    if (console->rank != 0 && level != YD__LOG_ERROR) return;
    pthread_mutex_lock(&console->lock);
    if (level == YD__LOG_PROGRESS && console->terminal)
        yd__console_redraw(console, text);
    else if (level != YD__LOG_PROGRESS ||
             yd__seconds() - console->quiet_since >= YD__CONSOLE_PLAIN_INTERVAL)
        yd__console_print(console, level, text);
    pthread_mutex_unlock(&console->lock);
}

void yd__console_open(yd__console *console, FILE *out, FILE *errors)
{
    const char *kind = getenv("TERM");
    console->log.write = yd__console_write;
    console->log.user = console;
    console->rank = 0;
    console->world_size = 1;
    console->out = out;
    console->errors = errors;
    console->terminal = isatty(fileno(out)) && !(kind && strcmp(kind, "dumb") == 0);
    console->progress_on_screen = false;
    console->quiet_since = yd__seconds();
    pthread_mutex_init(&console->lock, NULL);
}

void yd__console_close(yd__console *console)
{
    yd__console_erase_progress(console);
    pthread_mutex_destroy(&console->lock);
}

/* ======== src/run/help.c ======== */



/* ======== src/run/option_table.h ======== */

/* Private to the files behind run/options.h: the table of options, and the fields it describes. */
#ifndef YD__RUN_OPTION_TABLE_H
#define YD__RUN_OPTION_TABLE_H

typedef enum yd__option_type {
    YD__OPTION_SWITCH,
    YD__OPTION_INT,
    YD__OPTION_REAL,
    YD__OPTION_TEXT,
    YD__OPTION_PATH,
    YD__OPTION_CHOICE, /* an enum, in the order of `form` */
    YD__OPTION_CACHE,  /* a choice that may be given bare */
    YD__OPTION_RESUME, /* a path that may be given bare */
    YD__OPTION_LAYERS, /* a yd__freeze */
    YD__OPTION_HYP,    /* a path, saved as its contents */
    YD__OPTION_REFUSED /* has no field; its default is YAML, and its help says what to do */
} yd__option_type;

/* What becomes of a setting when the run is resumed. */
typedef enum yd__option_kind {
    YD__OPTION_RUN,        /* restored; a different value is refused */
    YD__OPTION_ADJUSTABLE, /* restored, unless given again */
    YD__OPTION_FOLDER,     /* restored, but may also be what finds the run */
    YD__OPTION_PLACEMENT,  /* from this launch; saved only as a record */
    YD__OPTION_LAUNCH      /* from this launch; saved as its default, whatever it was */
} yd__option_kind;

/* A prefix is matched against each of these in turn, so that no flag of ours, now or later, makes
 * ambiguous a prefix that YOLOv5 accepts. opt.yaml holds the first kind only. */
typedef enum yd__option_origin {
    YD__OPTION_YOLOV5,
    YD__OPTION_OURS,
    YD__OPTION_OLD_YOLOV5
} yd__option_origin;

typedef struct yd__option {
    const char *flags; /* its name, then aliases, separated by | */
    yd__option_origin origin;
    yd__option_kind kind;
    yd__option_type type;
    size_t offset;
    /* By command: NULL when it does not take the option; "" leaves the field empty. */
    const char *defaults[YD__COMMAND_NONE];
    double low, high; /* of a number; for text, `low` is 1 when it may not be empty */
    const char *form; /* of the value, for help; a choice's words, then after ; those refused */
    const char *help;
} yd__option;

static inline bool yd__option_is_placement(const yd__option *row)
{
    return row->kind == YD__OPTION_PLACEMENT || row->kind == YD__OPTION_LAUNCH;
}

/* A row's name, or one word of a list such as `flags`. */
typedef struct yd__option_word {
    char text[32];
} yd__option_word;

/* Takes the next word of a list separated by |. False at its end, or at a ';'. */
YD__SHARED bool yd__option_next_word(const char **list, yd__option_word *word);

YD__SHARED const yd__option *yd__option_row(int index); /* NULL past the last */
YD__SHARED yd__option_word yd__option_name(const yd__option *row);
YD__SHARED const char *yd__command_name(yd__command command);

/* Checks `text`, which must outlive `options`, and stores it. A list grows by one item. The error
 * begins with a verb, for the caller to put a name before. */
YD__SHARED yd__status yd__option_set(const yd__option *row, const char *text, yd__options *options,
                                     yd__error *err);
YD__SHARED void yd__option_clear(const yd__option *row, yd__options *options);
/* The field as opt.yaml holds it. Check arena->failed. */
YD__SHARED yd__value *yd__option_get(const yd__option *row, const yd__options *options,
                                     yd__arena *arena);
YD__SHARED void yd__option_copy(const yd__option *row, const yd__options *from, yd__options *to);
/* Folds the field into a running hash; of a path, only the last part. */
YD__SHARED uint64_t yd__option_hash(uint64_t hash, const yd__option *row,
                                    const yd__options *options);

/* Every field as the command has it when no flag is given. */
YD__SHARED yd__status yd__options_defaults(yd__command command, yd__options *options,
                                           yd__error *err);

#endif

/* ======== src/run/help.c, continued ======== */

#include <string.h>

enum { YD__HELP_FLAG_WIDTH = 26, YD__HELP_LINE_WIDTH = 100 };

static const struct {
    const char *summary, *examples;
} yd__help_commands[YD__COMMAND_NONE] = {
    {"Train a YOLOv5 model, or resume a run",
     "  yolodist train --data data.yaml --weights yolov5s.pt --epochs 50\n"
     "  yolodist train --data data.yaml --weights '' --cfg yolov5n.yaml --nproc-per-node 2\n"
     "  yolodist train --resume"},
    {"Measure a model's precision, recall and mAP on a dataset",
     "  yolodist val --data data.yaml --weights runs/train/exp/weights/best.pt\n"
     "  yolodist val --data data.yaml --weights yolov5s.pt --task test --nproc-per-node 2"},
    {"Time training steps on random pixels",
     "  yolodist bench --cfg yolov5n.yaml --img 640 --batch-size 8 --device cpu"},
};

static void yd__help_overview(const yd__log *log)
{
    YD__INFO(log, "yolodist trains YOLOv5 on one rank or many.\n\n"
                  "Usage: yolodist COMMAND [OPTION...]\n\nCommands:");
    for (int command = 0; command < YD__COMMAND_NONE; command++)
        YD__INFO(log, "  %-7s%s", yd__command_name((yd__command)command),
                 yd__help_commands[command].summary);
    YD__INFO(log, "\nyolodist COMMAND --help lists its options, with examples.");
}

static void yd__help_option(const yd__option *row, const char *preset, const yd__log *log)
{
    char usage[160], note[64] = "";
    size_t length = 0;
    yd__option_word flag;
    for (const char *flags = row->flags; yd__option_next_word(&flags, &flag);)
        length += yd__format(usage + length, sizeof usage - length, "%s--%s", length ? ", " : "",
                             flag.text);
    if (row->form)
        length += yd__format(usage + length, sizeof usage - length,
                             row->type == YD__OPTION_CACHE ? " [%.*s]" : " %.*s",
                             (int)strcspn(row->form, ";"), row->form);
    if (length > YD__HELP_FLAG_WIDTH) {
        YD__INFO(log, "  %s", usage);
        usage[0] = '\0';
    }
    if (*preset) yd__format(note, sizeof note, " (default %s)", preset);
    bool fits = YD__HELP_FLAG_WIDTH + 4 + strlen(row->help) + strlen(note) <= YD__HELP_LINE_WIDTH;
    YD__INFO(log, "  %-*s  %s%s", YD__HELP_FLAG_WIDTH, usage, row->help, fits ? note : "");
    if (!fits) YD__INFO(log, "  %*s %s", YD__HELP_FLAG_WIDTH, "", note);
}

static void yd__help_section(yd__command command, bool placement, const yd__log *log)
{
    const yd__option *row = NULL;
    for (int i = 0; (row = yd__option_row(i)) != NULL; i++) {
        if (row->defaults[command] && row->type != YD__OPTION_REFUSED &&
            yd__option_is_placement(row) == placement)
            yd__help_option(row, row->defaults[command], log);
    }
}

void yd__options_help(yd__command command, const yd__log *log)
{
    if (command == YD__COMMAND_NONE) {
        yd__help_overview(log);
        return;
    }
    bool resumable = command == YD__COMMAND_TRAIN;
    YD__INFO(log, "%s.\n\nUsage: yolodist %s [OPTION...]\n\n%s", yd__help_commands[command].summary,
             yd__command_name(command),
             resumable ? "Run settings, which --resume restores:" : "Options:");
    yd__help_section(command, false, log);
    if (resumable) YD__INFO(log, "\nPlacement, which always comes from this command line:");
    yd__help_section(command, true, log);
    YD__INFO(log, "\nAn unambiguous prefix will do, such as --batch.\n\nExamples:\n%s",
             yd__help_commands[command].examples);
}

/* ======== src/run/hyp.c ======== */


#include <string.h>
#include <unistd.h>

static const char *const yd__hyp_set_names[] = {"hyp.scratch-low.yaml",  "hyp.scratch-med.yaml",
                                                "hyp.scratch-high.yaml", "hyp.no-augmentation.yaml",
                                                "hyp.VOC.yaml",          "hyp.Objects365.yaml"};

typedef struct yd__hyp_key {
    const char *name;
    size_t offset;
    double low, high; /* wide: past them the arithmetic, or the unit meant, is wrong */
    double sets[YD__COUNT(yd__hyp_set_names)];
} yd__hyp_key;

#define YD__HYP_FIELD(name) #name, offsetof(yd__hyp, name)

/* clang-format off */
static const yd__hyp_key yd__hyp_keys[] = {
    /* key                           range       low     med     high    no-aug  VOC      Objects365 */
    {YD__HYP_FIELD(lr0),             0, 10,     {0.01,   0.01,   0.01,   0.01,   0.00334, 0.00258}},
    {YD__HYP_FIELD(lrf),             0, 100,    {0.01,   0.1,    0.1,    0.1,    0.15135, 0.17}},
    {YD__HYP_FIELD(momentum),        0, 0.9999, {0.937,  0.937,  0.937,  0.937,  0.74832, 0.779}},
    {YD__HYP_FIELD(weight_decay),    0, 10,     {0.0005, 0.0005, 0.0005, 0.0005, 0.00025, 0.00058}},
    {YD__HYP_FIELD(warmup_epochs),   0, 10000,  {3,      3,      3,      3,      3.3835,  1.33}},
    {YD__HYP_FIELD(warmup_momentum), 0, 1,      {0.8,    0.8,    0.8,    0.8,    0.59462, 0.86}},
    {YD__HYP_FIELD(warmup_bias_lr),  0, 10,     {0.1,    0.1,    0.1,    0.1,    0.18657, 0.0711}},
    {YD__HYP_FIELD(box),             0, 1000,   {0.05,   0.05,   0.05,   0.05,   0.02,    0.0539}},
    {YD__HYP_FIELD(cls),             0, 1000,   {0.5,    0.3,    0.3,    0.3,    0.21638, 0.299}},
    {YD__HYP_FIELD(cls_pw),          0, 1000,   {1,      1,      1,      1,      0.5,     0.825}},
    {YD__HYP_FIELD(obj),             0, 1000,   {1,      0.7,    0.7,    0.7,    0.51728, 0.632}},
    {YD__HYP_FIELD(obj_pw),          0, 1000,   {1,      1,      1,      1,      0.67198, 1}},
    {YD__HYP_FIELD(iou_t),           0, 1,      {0.2,    0.2,    0.2,    0.2,    0.2,     0.2}},
    {YD__HYP_FIELD(anchor_t),        1.01, 1000,{4,      4,      4,      4,      3.3744,  3.44}},
    {YD__HYP_FIELD(anchors),         0, 32,     {0,      0,      0,      0,      3.412,   3.2}},
    {YD__HYP_FIELD(fl_gamma),        0, 100,    {0,      0,      0,      0,      0,       0}},
    {YD__HYP_FIELD(hsv_h),           0, 1,      {0.015,  0.015,  0.015,  0,      0.01041, 0.0188}},
    {YD__HYP_FIELD(hsv_s),           0, 1,      {0.7,    0.7,    0.7,    0,      0.54703, 0.704}},
    {YD__HYP_FIELD(hsv_v),           0, 1,      {0.4,    0.4,    0.4,    0,      0.27739, 0.36}},
    {YD__HYP_FIELD(degrees),         0, 360,    {0,      0,      0,      0,      0,       0}},
    {YD__HYP_FIELD(translate),       0, 1,      {0.1,    0.1,    0.1,    0,      0.04591, 0.0902}},
    {YD__HYP_FIELD(scale),           0, 1,      {0.5,    0.9,    0.9,    0,      0.75544, 0.491}},
    {YD__HYP_FIELD(shear),           0, 89,     {0,      0,      0,      0,      0,       0}},
    {YD__HYP_FIELD(perspective),     0, 0.01,   {0,      0,      0,      0,      0,       0}},
    {YD__HYP_FIELD(flipud),          0, 1,      {0,      0,      0,      0,      0,       0}},
    {YD__HYP_FIELD(fliplr),          0, 1,      {0.5,    0.5,    0.5,    0,      0.5,     0.5}},
    {YD__HYP_FIELD(mosaic),          0, 1,      {1,      1,      1,      0,      0.85834, 1}},
    {YD__HYP_FIELD(mixup),           0, 1,      {0,      0.1,    0.1,    0,      0.04266, 0}},
    {YD__HYP_FIELD(copy_paste),      0, 1,      {0,      0,      0.1,    0,      0,       0}},
};
/* clang-format on */

static void yd__hyp_set(yd__hyp *hyp, const yd__hyp_key *key, double number)
{
    memcpy((char *)hyp + key->offset, &number, sizeof number);
}

static bool yd__hyp_is_optional(const yd__hyp_key *key)
{
    return key->offset == offsetof(yd__hyp, anchors);
}

static yd__status yd__hyp_read_key(const yd__hyp_key *key, const yd__value *value, yd__hyp *hyp,
                                   yd__error *err)
{
    double number = value->real;
    /* PyYAML takes 1e-3 for text, and so it arrives in checkpoints. */
    bool is_number =
        yd__value_is_number(value) ||
        (value->kind == YD__VALUE_TEXT && yd__parse_real(value->text, value->length, &number));
    if (!is_number && value->text)
        return YD__FAIL(err, YD__ERR_INPUT, "%s must be a number such as %g, not '%.40s'",
                        key->name, key->sets[0], value->text);
    if (!is_number) return YD__FAIL(err, YD__ERR_INPUT, "%s must be one number", key->name);
    if (!(number >= key->low && number <= key->high))
        return YD__FAIL(err, YD__ERR_INPUT, "%s must be from %g to %g, not %.10g", key->name,
                        key->low, key->high, number);
    yd__hyp_set(hyp, key, number);
    return YD__OK;
}

static void yd__hyp_warn_of_unknown_keys(const yd__value *map, const char *source_name,
                                         const yd__log *log)
{
    for (int i = 0; i < map->count; i++) {
        const char *name = map->keys[i]->text ? map->keys[i]->text : "?";
        int known = 0;
        while (known < YD__COUNT(yd__hyp_keys) && strcmp(yd__hyp_keys[known].name, name) != 0)
            known++;
        /* A precision of 0 leaves out the line number 0, which is what a checkpoint has. */
        if (known == YD__COUNT(yd__hyp_keys))
            YD__WARN(log, "%s%s%.0d: unknown hyperparameter '%s' is skipped", source_name,
                     map->keys[i]->line ? ":" : "", map->keys[i]->line, name);
    }
}

yd__status yd__hyp_from_value(const yd__value *map, const char *source_name, const yd__log *log,
                              yd__hyp *hyp, yd__error *err)
{
    if (!yd__value_is(map, YD__VALUE_MAP))
        return YD__FAIL(err, YD__ERR_INPUT,
                        "%s: expected hyperparameters, as lines such as 'lr0: 0.01'", source_name);
    yd__hyp_warn_of_unknown_keys(map, source_name, log);
    yd__hyp parsed = YD__ZERO;
    char missing[YD__COUNT(yd__hyp_keys) * 20];
    size_t length = 0;
    for (int i = 0; i < YD__COUNT(yd__hyp_keys); i++) {
        const yd__hyp_key *key = &yd__hyp_keys[i];
        const yd__value *value = yd__value_get(map, key->name);
        if (yd__value_is_absent(value)) {
            if (!yd__hyp_is_optional(key))
                length += yd__format(missing + length, sizeof missing - length, "%s%s",
                                     length ? ", " : "", key->name);
        } else if (yd__hyp_read_key(key, value, &parsed, err) != YD__OK) {
            yd__error_prefix(err, "%s%s%.0d", source_name, value->line ? ":" : "", value->line);
            return YD__ERR_INPUT;
        }
    }
    if (length > 0)
        return YD__FAIL(err, YD__ERR_INPUT,
                        "%s: no value for %s; any run's hyp.yaml shows all the keys", source_name,
                        missing);
    *hyp = parsed;
    return YD__OK;
}

static yd__status yd__hyp_built_in(const char *path, const yd__log *log, yd__hyp *hyp,
                                   yd__error *err)
{
    char names[YD__COUNT(yd__hyp_set_names) * 32];
    size_t length = 0;
    for (int set = 0; set < YD__COUNT(yd__hyp_set_names); set++) {
        const char *name = yd__hyp_set_names[set];
        length += yd__format(names + length, sizeof names - length, "%s%s", set ? ", " : "", name);
        if (strcmp(yd__path_name(path), name) != 0) continue;
        for (int i = 0; i < YD__COUNT(yd__hyp_keys); i++)
            yd__hyp_set(hyp, &yd__hyp_keys[i], yd__hyp_keys[i].sets[set]);
        /* Any other folder may be a slip in the path to an edited copy. */
        if (strchr(path, '/') && !yd__starts_with(path, "data/hyps/"))
            YD__WARN(log, "%s does not exist; using the built-in %s", path, name);
        return YD__OK;
    }
    return YD__FAIL(err, YD__ERR_ARG, "--hyp %s: no such file; the built-in sets are %s", path,
                    names);
}

yd__status yd__hyp_load(const char *path, const yd__log *log, yd__hyp *hyp, yd__error *err)
{
    if (access(path, F_OK) != 0) return yd__hyp_built_in(path, log, hyp, err);
    yd__arena arena = YD__ZERO;
    yd__value *map = NULL;
    yd__status status = yd__yaml_read(path, &arena, log, &map, err);
    if (status == YD__OK) status = yd__hyp_from_value(map, path, log, hyp, err);
    yd__arena_free(&arena);
    return status;
}

yd__value *yd__hyp_to_value(const yd__hyp *hyp, yd__arena *arena)
{
    yd__value *map = yd__value_new(arena, YD__VALUE_MAP);
    for (int i = 0; i < YD__COUNT(yd__hyp_keys); i++) {
        const yd__hyp_key *key = &yd__hyp_keys[i];
        double number = 0;
        memcpy(&number, (const char *)hyp + key->offset, sizeof number);
        if (number != 0 || !yd__hyp_is_optional(key))
            yd__value_set(arena, map, key->name, yd__value_real(arena, number));
    }
    return map;
}

/* ======== src/run/inputs.c ======== */


yd__status yd__inputs_checkpoint(const yd__session *session, const char *path,
                                 yd__checkpoint **checkpoint, yd__error *err)
{
    *checkpoint = NULL;
    yd__buffer bytes = YD__ZERO;
    yd__status status = YD__OK;
    if (yd__group_rank(session->group) == 0) status = yd__checkpoint_read_file(path, &bytes, err);
    if (status == YD__OK) status = yd__group_broadcast(session->group, &bytes, err);
    if (status == YD__OK) status = yd__checkpoint_parse(&bytes, path, checkpoint, err);
    yd__buffer_free(&bytes);
    return status;
}

yd__status yd__inputs_dataset(const yd__session *session, const yd__data_config *config,
                              yd__data_split split, bool copy_paste, yd__dataset **dataset,
                              yd__error *err)
{
    *dataset = NULL;
    yd__scan_settings settings = YD__ZERO;
    settings.split = split;
    settings.group = session->group;
    settings.threads = session->threads;
    settings.copy_paste = copy_paste;
    settings.log = session->log;
    YD__TRY(yd__dataset_scan(config, &settings, dataset, err));

    yd__status status = yd__group_agree(session->group, (*dataset)->fingerprint, "dataset", err);
    if (status != YD__OK) {
        yd__dataset_free(*dataset);
        *dataset = NULL;
    }
    return status;
}

int yd__inputs_image_size(const yd__model *model, int requested, bool training, const yd__log *log)
{
    int grid = model->grid_size, least = training ? 2 * grid : grid;
    int size = YD__MAX(YD__ROUND_UP(requested, grid), least);
    if (size != requested)
        YD__WARN(log, "--imgsz %d becomes %d: this model takes multiples of %d, from %d up",
                 requested, size, grid, least);
    return size;
}

yd__status yd__inputs_to_device(yd__device *device, const void *host, size_t bytes,
                                const char *what, void **memory, yd__error *err)
{
    *memory = device->ops->alloc(device, bytes);
    if (!*memory)
        return YD__FAIL(err, YD__ERR_MEMORY, "out of memory for the %s (%.1f MB) on %s", what,
                        (double)bytes / 1e6, device->description);
    if (host)
        device->ops->upload(device, *memory, host, bytes);
    else
        device->ops->zero(device, *memory, bytes);
    yd__status status = yd__device_finish(device, err);
    if (status != YD__OK) {
        device->ops->free(device, *memory);
        *memory = NULL;
    }
    return status;
}

yd__status yd__inputs_inference_values(yd__device *device, const yd__checkpoint *checkpoint,
                                       const yd__model *model, float **values, yd__error *err)
{
    size_t count = yd__model_value_count(model);
    float *host = YD__NEW(float, count);
    void *memory = NULL;
    yd__status status =
        host ? yd__checkpoint_load(checkpoint, model, host, err) : YD__FAIL_MEMORY(err);
    if (status == YD__OK)
        status = yd__inputs_to_device(device, host, count * sizeof *host, "weights", &memory, err);
    yd__free(host);
    *values = (float *)memory;
    return status;
}

static void *yd__inputs_alloc_host(void *user, size_t bytes)
{
    yd__device *device = (yd__device *)user;
    return device->ops->alloc_host(device, bytes);
}

static void yd__inputs_free_host(void *user, void *memory)
{
    yd__device *device = (yd__device *)user;
    device->ops->free_host(device, memory);
}

yd__loader_memory yd__inputs_loader_memory(yd__device *device)
{
    yd__loader_memory memory = {yd__inputs_alloc_host, yd__inputs_free_host, device};
    return memory;
}

/* ======== src/run/learner.c ======== */


#include <math.h>
#include <string.h>

typedef struct yd__learner_scalars {
    yd__step_state state;
    yd__step_scalars step;
    double candidates[YD__MAX_LEVELS];
    double terms[YD__LOSS_TERMS];
} yd__learner_scalars;

typedef struct yd__learner_slot {
    yd__learner_scalars scalars; /* the host's side of the copies */
    uint64_t mark;
} yd__learner_slot;

static yd__loss_settings yd__learner_loss_settings(const yd__learner *learner, const yd__hyp *hyp)
{
    yd__loss_settings loss = YD__ZERO;
    loss.box_gain = (float)hyp->box;
    loss.object_gain = (float)hyp->obj;
    loss.class_gain = (float)hyp->cls;
    loss.object_positive_weight = (float)hyp->obj_pw;
    loss.class_positive_weight = (float)hyp->cls_pw;
    loss.anchor_threshold = (float)hyp->anchor_t;
    loss.focal_gamma = (float)hyp->fl_gamma;
    loss.label_smoothing = (float)learner->options->label_smoothing;
    return yd__loss_scale_gains(loss, learner->model->level_count, learner->model->class_count,
                                learner->options->imgsz);
}

static yd__status yd__learner_floats(const yd__learner *learner, const float *host, size_t count,
                                     const char *what, float **floats, yd__error *err)
{
    void *memory = NULL;
    yd__status status = yd__inputs_to_device(learner->session->device, host, count * sizeof(float),
                                             what, &memory, err);
    *floats = (float *)memory;
    return status;
}

static yd__status yd__learner_allocate(yd__learner *learner, const yd__train_state *state,
                                       yd__error *err)
{
    yd__device *device = learner->session->device;
    size_t all = yd__model_value_count(learner->model),
           learnt = yd__model_learnt_count(learner->model);
    YD__TRY(yd__learner_floats(learner, state->values, all, "weights", &learner->values, err));
    YD__TRY(yd__learner_floats(learner, state->ema, all, "EMA", &learner->ema, err));
    YD__TRY(yd__learner_floats(learner, NULL, learnt, "gradients", &learner->gradients, err));
    YD__TRY(yd__learner_floats(learner, state->first_moments, learnt, "optimiser",
                               &learner->first_moments, err));
    if (learner->options->optimizer != YD__SGD)
        YD__TRY(yd__learner_floats(learner, state->second_moments, learnt, "optimiser",
                                   &learner->second_moments, err));

    yd__learner_scalars scalars = YD__ZERO;
    scalars.state.loss_scale = 1; /* only half precision needs another */
    scalars.state.updates = state->optimizer_updates;
    void *memory = NULL;
    YD__TRY(yd__inputs_to_device(device, &scalars, sizeof scalars, "optimiser", &memory, err));
    learner->scalars = (yd__learner_scalars *)memory;
    size_t sums = (size_t)learner->shape.images * learner->model->level_count;
    YD__TRY(yd__inputs_to_device(device, NULL, sums * sizeof(yd__loss_sums), "loss", &memory, err));
    learner->image_sums = (yd__loss_sums *)memory;
    learner->slots = (yd__learner_slot *)device->ops->alloc_host(
        device, YD__LEARNER_IN_FLIGHT * sizeof(yd__learner_slot));
    return learner->slots ? YD__OK : YD__FAIL_MEMORY(err);
}

yd__status yd__learner_open(yd__learner *learner, const yd__session *session,
                            const yd__model *model, const yd__options *options, const yd__hyp *hyp,
                            const yd__train_state *state, yd__error *err)
{
    yd__slice slice = yd__batch_split(options->batch_size, yd__group_rank(session->group),
                                      yd__group_size(session->group));
    yd__net_shape shape = {true, slice.count, options->imgsz, options->imgsz};
    memset(learner, 0, sizeof *learner);
    learner->session = session;
    learner->model = model;
    learner->options = options;
    learner->frozen = state->frozen;
    learner->shape = shape;
    learner->loss = yd__learner_loss_settings(learner, hyp);
    learner->weight_decay = yd__schedule_weight_decay(hyp, options->batch_size);
    learner->ema_updates = state->ema_updates;
    learner->batches_tracked = state->batches_tracked;
    YD__TRY(yd__net_create(model, session->device, state->frozen, &learner->net, err));
    YD__TRY(yd__net_prepare(learner->net, &shape, err));
    return yd__learner_allocate(learner, state, err);
}

void yd__learner_close(yd__learner *learner)
{
    if (!learner->session) return;
    yd__device *device = learner->session->device;
    void *blocks[] = {learner->values,        learner->ema,     learner->gradients,
                      learner->first_moments, learner->scalars, learner->second_moments,
                      learner->image_sums};
    for (int i = 0; i < YD__COUNT(blocks); i++) device->ops->free(device, blocks[i]);
    device->ops->free_host(device, learner->slots);
    device->ops->free_host(device, learner->snapshot);
    yd__net_destroy(learner->net);
    memset(learner, 0, sizeof *learner);
}

static bool yd__learner_has_peers(const yd__learner *learner)
{
    return yd__group_size(learner->session->group) > 1;
}

/* Without SyncBN each rank's running statistics drift apart; weigh them by the images behind. */
static void yd__learner_share_statistics(yd__learner *learner)
{
    yd__device *device = learner->session->device;
    const size_t *section = &learner->model->sections[YD__SECTION_STATISTICS];
    if (yd__learner_has_peers(learner) && !learner->options->sync_bn && learner->all_images > 0) {
        float *statistics = learner->values + section[0];
        device->ops->scale(device, statistics, section[1] - section[0],
                           (float)learner->own_images / (float)learner->all_images);
        device->ops->all_reduce(device, statistics, section[1] - section[0], YD__SUM_FLOAT);
    }
    learner->own_images = learner->all_images = 0;
}

static void yd__learner_update_run(const yd__learner *learner, yd__section group, size_t start,
                                   size_t end)
{
    yd__device *device = learner->session->device;
    yd__update_op op = YD__ZERO;
    op.optimizer = learner->options->optimizer;
    op.group = (int)group;
    op.weight_decay = group == YD__SECTION_WEIGHTS ? (float)learner->weight_decay : 0;
    op.count = end - start;
    op.values = learner->values + start;
    op.first_moments = learner->first_moments + start;
    op.second_moments = learner->second_moments ? learner->second_moments + start : NULL;
    op.gradients = learner->gradients + start;
    op.scalars = &learner->scalars->step;
    op.state = &learner->scalars->state;
    if (op.count > 0) device->ops->update(device, &op);
}

/* Updates the runs of a group that lie between its frozen entries. */
static void yd__learner_update_group(const yd__learner *learner, yd__section group)
{
    const yd__model *model = learner->model;
    size_t start = model->sections[group];
    for (int i = 0; learner->frozen && i < model->entry_count; i++) {
        const yd__entry *entry = &model->entries[i];
        if (entry->section != group || !learner->frozen[entry->layer]) continue;
        yd__learner_update_run(learner, group, start, entry->offset);
        start = entry->offset + YD__ROUND_UP(entry->count, YD__ENTRY_ALIGN);
    }
    yd__learner_update_run(learner, group, start, model->sections[group + 1]);
}

static void yd__learner_drop_gradients(yd__learner *learner)
{
    yd__device *device = learner->session->device;
    device->ops->zero(device, learner->gradients,
                      yd__model_learnt_count(learner->model) * sizeof(float));
    learner->loaded = false;
}

static void yd__learner_step(yd__learner *learner, const yd__schedule_point *point,
                             yd__step_scalars *staged)
{
    yd__device *device = learner->session->device;
    const size_t learnt = yd__model_learnt_count(learner->model);
    const double decay = 0.9999 * (1 - exp((double)-++learner->ema_updates / 2000));
    for (int group = 0; group < 3; group++) staged->rates[group] = (float)point->rates[group];
    staged->momentum = (float)point->momentum;
    staged->ema_decay = (float)decay;
    staged->ema_share = (float)(1 - decay);
    device->ops->upload(device, &learner->scalars->step, staged, sizeof *staged);

    device->ops->all_reduce(device, learner->gradients, learnt, YD__SUM_FLOAT);
    device->ops->clip(device, learner->gradients, learnt, &learner->scalars->state);
    yd__learner_update_group(learner, YD__SECTION_BIASES);
    yd__learner_update_group(learner, YD__SECTION_WEIGHTS);
    yd__learner_update_group(learner, YD__SECTION_GAINS);
    yd__learner_drop_gradients(learner);
    yd__learner_share_statistics(learner);
    device->ops->ema(device, learner->ema, learner->values, yd__model_value_count(learner->model),
                     &learner->scalars->step);
}

/* The denominators are the global batch's, so the ranks' terms and gradients simply add. */
static void yd__learner_loss(const yd__learner *learner, int global_images)
{
    yd__device *device = learner->session->device;
    yd__loss_op op = yd__net_loss_op(learner->net);
    op.settings = learner->loss;
    op.image_sums = learner->image_sums;
    op.candidates = learner->scalars->candidates;
    op.global_images = global_images;
    op.loss_scale = &learner->scalars->state.loss_scale;
    op.terms = learner->scalars->terms;
    device->ops->loss_count(device, &op);
    device->ops->all_reduce(device, op.candidates, (size_t)op.heads.level_count, YD__SUM_DOUBLE);
    device->ops->loss(device, &op);
}

yd__status yd__learner_queue(yd__learner *learner, const yd__batch *batch, int global_images,
                             const yd__schedule_point *update, yd__error *err)
{
    yd__device *device = learner->session->device;
    yd__learner_slot *slot = &learner->slots[learner->queued % YD__LEARNER_IN_FLIGHT];
    double *terms = learner->scalars->terms;
    int synced_images =
        learner->options->sync_bn && yd__learner_has_peers(learner) ? global_images : 0;
    YD__TRY(yd__net_prepare(learner->net, &learner->shape, err));
    YD__TRY(yd__net_feed(learner->net, batch, err));
    if (!learner->loaded) yd__net_load(learner->net, learner->values, true);
    learner->loaded = true;

    yd__net_forward(learner->net, synced_images);
    yd__learner_loss(learner, global_images);
    yd__net_backward(learner->net, synced_images, learner->gradients);
    device->ops->all_reduce(device, terms, YD__LOSS_TERMS, YD__SUM_DOUBLE);
    device->ops->download(device, slot->scalars.terms, terms, sizeof slot->scalars.terms);
    learner->batches_tracked++;
    learner->own_images += batch->count;
    learner->all_images += global_images;
    if (update) yd__learner_step(learner, update, &slot->scalars.step);
    slot->mark = device->ops->mark(device);
    learner->queued++;
    return YD__OK;
}

static const yd__learner_slot *yd__learner_oldest(const yd__learner *learner)
{
    return &learner->slots[learner->collected % YD__LEARNER_IN_FLIGHT];
}

bool yd__learner_should_collect(const yd__learner *learner)
{
    yd__device *device = learner->session->device;
    int64_t in_flight = learner->queued - learner->collected;
    return in_flight == YD__LEARNER_IN_FLIGHT ||
           (in_flight > 0 && device->ops->reached(device, yd__learner_oldest(learner)->mark));
}

yd__status yd__learner_collect(yd__learner *learner, double terms[YD__LOSS_TERMS], yd__error *err)
{
    yd__device *device = learner->session->device;
    const yd__learner_slot *slot = yd__learner_oldest(learner);
    YD__TRY(device->ops->wait(device, slot->mark, err));
    memcpy(terms, slot->scalars.terms, sizeof slot->scalars.terms);
    learner->collected++;
    return YD__OK;
}

void yd__learner_end_epoch(yd__learner *learner)
{
    yd__learner_drop_gradients(learner);
    yd__learner_share_statistics(learner);
}

/* Queues a copy to *end of the snapshot, moves that on, and returns where the copy goes. */
static const float *yd__learner_download(yd__device *device, float **end, const float *from,
                                         size_t count)
{
    if (!from) return NULL;
    device->ops->download(device, *end, from, count * sizeof(float));
    *end += count;
    return *end - count;
}

yd__status yd__learner_snapshot(yd__learner *learner, yd__train_state *state, yd__error *err)
{
    yd__device *device = learner->session->device;
    size_t all = yd__model_value_count(learner->model),
           learnt = yd__model_learnt_count(learner->model);
    size_t floats = 2 * all + (learner->second_moments ? 2 : 1) * learnt;
    if (!learner->snapshot)
        learner->snapshot = (float *)device->ops->alloc_host(device, floats * sizeof(float));
    if (!learner->snapshot) return YD__FAIL_MEMORY(err);

    float *end = learner->snapshot;
    yd__step_state *step_state = &learner->slots[0].scalars.state;
    state->values = yd__learner_download(device, &end, learner->values, all);
    state->ema = yd__learner_download(device, &end, learner->ema, all);
    state->first_moments = yd__learner_download(device, &end, learner->first_moments, learnt);
    state->second_moments = yd__learner_download(device, &end, learner->second_moments, learnt);
    device->ops->download(device, step_state, &learner->scalars->state, sizeof *step_state);
    YD__TRY(yd__device_finish(device, err));
    state->optimizer_updates = step_state->updates;
    state->loss_scale = step_state->loss_scale;
    state->ema_updates = learner->ema_updates;
    state->batches_tracked = learner->batches_tracked;
    return YD__OK;
}

/* ======== src/run/main.c ======== */

/* The command line: the only part that prints, handles signals or starts processes. */

/* ======== src/run/trainer.h ======== */

/* A training run on one rank. Every rank makes the same calls and holds the same record of the run;
 * only rank 0 has its folder. */
#ifndef YD__RUN_TRAINER_H
#define YD__RUN_TRAINER_H


/* ======== src/run/results.h ======== */

/* results.csv, as YOLOv5 writes it. */
#ifndef YD__RUN_RESULTS_H
#define YD__RUN_RESULTS_H

/* The columns after `epoch`, in order. Losses are box, obj, cls; rates are by parameter group. */
typedef struct yd__result_row {
    double train_loss[3];
    double precision, recall, map50, map50_95;
    double val_loss[3];
    double rates[3];
} yd__result_row;

/* Replaces the file atomically. rows[i] is epoch first_epoch + i. */
YD__SHARED yd__status yd__results_write(const char *path, const yd__result_row *rows, int count,
                                        int first_epoch, yd__error *err);

#endif

/* ======== src/run/trainer.h, continued ======== */

typedef struct yd__trainer {
    const yd__session *session;
    yd__options options;
    yd__hyp hyp;
    yd__arena arena;
    const char *folder; /* NULL on all ranks but 0 */

    yd__checkpoint *checkpoint; /* that it began or resumed from; may be NULL */
    yd__model *model;
    yd__data_config config;
    yd__dataset *train_set, *val_set;
    yd__cache *train_cache, *val_cache;
    yd__schedule schedule;
    yd__learner learner;
    yd__loader *loader;

    /* The cursor, the early stopping and the settings are always current. The arrays, and what the
     * learner counts, are only so while saving. */
    yd__train_state state;
    yd__result_row *rows; /* one per finished epoch */
    size_t row_capacity;
    bool had_finished; /* it was resumed with nothing left to do, and nothing else was set up */
} yd__trainer;

/* trainer_setup.c: starts a run or, with options->resume, continues one. */
YD__SHARED yd__status yd__trainer_open(yd__trainer *trainer, const yd__session *session,
                                       const yd__options *options, yd__error *err);
YD__SHARED void yd__trainer_close(yd__trainer *trainer); /* accepts one that failed to open */

/* trainer.c: runs the epochs that are left, and validates the best weights. */
YD__SHARED yd__status yd__trainer_fit(yd__trainer *trainer, yd__error *err);

/* trainer_files.c: these do nothing without a folder. */
YD__SHARED void yd__trainer_check_settings_files(yd__trainer *trainer); /* on resuming */
YD__SHARED yd__status yd__trainer_write_settings(yd__trainer *trainer, yd__error *err);
YD__SHARED yd__status yd__trainer_write_results(yd__trainer *trainer, yd__error *err);
/* At an epoch's end. */
YD__SHARED yd__status yd__trainer_write_weights(yd__trainer *trainer, bool is_best, yd__error *err);

/* The epochs that have passed since the best one. */
static inline int yd__trainer_idle_epochs(const yd__trainer *trainer)
{
    return trainer->state.next_epoch - 1 - trainer->state.stopping_epoch;
}

static inline bool yd__trainer_is_done(const yd__trainer *trainer)
{
    int patience = trainer->options.patience;
    return trainer->state.next_epoch >= trainer->options.epochs ||
           (patience > 0 && yd__trainer_idle_epochs(trainer) >= patience);
}

#endif

/* ======== src/run/val.h ======== */

/* The `val` command. */
#ifndef YD__RUN_VAL_H
#define YD__RUN_VAL_H

/* Every rank calls it. */
YD__SHARED yd__status yd__val_command(const yd__session *session, yd__options *options,
                                      yd__error *err);

#endif

/* ======== src/run/main.c, continued ======== */

#include <string.h>

enum { YD__EXIT_FAILURE = 1, YD__EXIT_USAGE = 2, YD__EXIT_SIGNAL = 128 };

static const int yd__main_signals[] = {SIGINT, SIGTERM};

/* A handler can reach nothing but a global. */
static volatile sig_atomic_t yd__main_stop_signal;

static void yd__main_on_signal(int number)
{
    if (yd__main_stop_signal == 0) yd__main_stop_signal = number;
}

static yd__status yd__main_train(const yd__session *session, const yd__options *options,
                                 yd__error *err)
{
    yd__trainer trainer;
    yd__status status = yd__trainer_open(&trainer, session, options, err);
    if (status == YD__OK) status = yd__trainer_fit(&trainer, err);
    yd__trainer_close(&trainer);
    return status;
}

static yd__status yd__main_dispatch(const yd__session *session, yd__options *options,
                                    yd__error *err)
{
    switch (options->command) {
    case YD__COMMAND_VAL: return yd__val_command(session, options, err);
    case YD__COMMAND_BENCH: return yd__bench_command(session, options, err);
    default: return yd__main_train(session, options, err);
    }
}

/* Says what went wrong, and returns the exit code. */
static int yd__main_report(const yd__log *log, yd__status status, const yd__error *err)
{
    if (status == YD__OK) return 0;
    if (status == YD__ERR_INTERRUPTED) {
        /* With no signal of its own, this rank stopped for another's. */
        YD__WARN(log, "%s", err->text);
        return YD__EXIT_SIGNAL + (yd__main_stop_signal > 0 ? yd__main_stop_signal : SIGTERM);
    }
    yd__say(log, YD__LOG_ERROR, "%s", err->text);
    return status == YD__ERR_ARG ? YD__EXIT_USAGE : YD__EXIT_FAILURE;
}

static int yd__main_rank(const yd__launch *launch, yd__options *options, const yd__log *log)
{
    /* A second signal ends a rank at once, unless our launcher is there to count them. */
    struct sigaction action, previous[YD__COUNT(yd__main_signals)];
    memset(&action, 0, sizeof action);
    action.sa_handler = yd__main_on_signal;
    action.sa_flags = (int)(SA_RESTART | (launch->launcher == YD__LAUNCHER_OWN ? 0 : SA_RESETHAND));
    yd__main_stop_signal = 0;
    for (int i = 0; i < YD__COUNT(previous); i++)
        sigaction(yd__main_signals[i], &action, &previous[i]);

    yd__error err;
    yd__session session = YD__ZERO;
    session.log = launch->rank == 0 ? log : NULL;
    session.stop_signal = &yd__main_stop_signal;
    yd__status status = yd__session_open(&session, launch, options, &err);
    if (status == YD__OK) status = yd__main_dispatch(&session, options, &err);
    int exit_code = yd__main_report(log, status, &err);
    if (session.group && status != YD__OK && status != YD__ERR_INTERRUPTED)
        yd__group_fail(session.group, err.text);
    yd__session_close(&session);

    for (int i = 0; i < YD__COUNT(previous); i++)
        sigaction(yd__main_signals[i], &previous[i], NULL);
    return exit_code;
}

static yd__status yd__main_run(int argc, char **argv, yd__console *console, int *exit_code,
                               yd__error *err)
{
    yd__launch launch;
    yd__options options;
    YD__TRY(yd__launch_read(&launch, err));
    console->rank = launch.rank;
    console->world_size = launch.world_size;
    YD__TRY(yd__spawn_follow_launcher(&launch, err));
    YD__TRY(yd__options_parse(argc, argv, &options, err));
    if (options.help) {
        yd__options_help(options.command, &console->log);
        return YD__OK;
    }
    YD__TRY(yd__session_check_device(&options, err));
    if (launch.launcher == YD__LAUNCHER_NONE && options.nproc_per_node > 1)
        return yd__spawn_ranks(options.nproc_per_node, argv, &console->log, exit_code, err);
    if (launch.launcher == YD__LAUNCHER_FOREIGN && options.nproc_per_node > 0)
        YD__WARN(&console->log,
                 "--nproc-per-node starts nothing here, since RANK and WORLD_SIZE are set");
    *exit_code = yd__main_rank(&launch, &options, &console->log);
    return YD__OK;
}

int yd_main(int argc, char **argv)
{
    yd__console console;
    yd__error err;
    int exit_code = 0;
    yd__console_open(&console, stdout, stderr);
    yd__status status = yd__main_run(argc, argv, &console, &exit_code, &err);
    if (status != YD__OK) exit_code = yd__main_report(&console.log, status, &err);
    yd__console_close(&console);
    return exit_code;
}

/* ======== src/run/option_field.c ======== */

/* An option's field in yd__options: set from text, and read as a value. */

#include <assert.h>
#include <string.h>

static_assert(sizeof(yd__optimizer_kind) == sizeof(int), "choices are stored as int");

typedef union yd__option_field {
    bool truth;
    int integer;
    double real;
    const char *text;
    yd__freeze freeze;
} yd__option_field;

static size_t yd__option_size(const yd__option *row)
{
    switch (row->type) {
    case YD__OPTION_SWITCH: return sizeof(bool);
    case YD__OPTION_INT:
    case YD__OPTION_CHOICE:
    case YD__OPTION_CACHE: return sizeof(int);
    case YD__OPTION_REAL: return sizeof(double);
    case YD__OPTION_LAYERS: return sizeof(yd__freeze);
    case YD__OPTION_REFUSED: return 0;
    default: return sizeof(const char *);
    }
}

static void yd__option_load(const yd__option *row, const yd__options *options,
                            yd__option_field *field)
{
    memset(field, 0, sizeof *field);
    memcpy(field, (const char *)options + row->offset, yd__option_size(row));
}

static void yd__option_store(const yd__option *row, const yd__option_field *field,
                             yd__options *options)
{
    memcpy((char *)options + row->offset, field, yd__option_size(row));
}

void yd__option_copy(const yd__option *row, const yd__options *from, yd__options *to)
{
    yd__option_field field;
    yd__option_load(row, from, &field);
    yd__option_store(row, &field, to);
}

void yd__option_clear(const yd__option *row, yd__options *options)
{
    yd__option_field field;
    memset(&field, 0, sizeof field);
    if (row->type == YD__OPTION_TEXT || row->type == YD__OPTION_PATH || row->type == YD__OPTION_HYP)
        field.text = "";
    yd__option_store(row, &field, options);
}

static yd__status yd__option_parse_int(const yd__option *row, const char *text, int *integer,
                                       yd__error *err)
{
    int64_t number = 0;
    if (row->offset == offsetof(yd__options, batch_size) && strcmp(text, "-1") == 0)
        return YD__FAIL(err, YD__ERR_ARG,
                        "cannot be -1: choosing it automatically is not supported; give the number "
                        "of images in a batch, such as 16");
    if (!yd__parse_int(text, strlen(text), &number) || (double)number < row->low ||
        (double)number > row->high)
        return YD__FAIL(err, YD__ERR_ARG, "must be a whole number from %.0f to %.0f, not '%s'",
                        row->low, row->high, text);
    *integer = (int)number;
    return YD__OK;
}

static yd__status yd__option_parse_real(const yd__option *row, const char *text, double *real,
                                        yd__error *err)
{
    if (yd__parse_real(text, strlen(text), real) && *real >= row->low && *real <= row->high)
        return YD__OK;
    return YD__FAIL(err, YD__ERR_ARG, "must be a number from %g to %g, not '%s'", row->low,
                    row->high, text);
}

static int yd__option_word_index(const char *list, const char *text)
{
    yd__option_word word;
    for (int index = 0; yd__option_next_word(&list, &word); index++)
        if (yd__equal_ignoring_case(word.text, text)) return index;
    return -1;
}

static yd__status yd__option_parse_choice(const yd__option *row, const char *text, int *choice,
                                          yd__error *err)
{
    *choice = yd__option_word_index(row->form, text);
    if (*choice >= 0) return YD__OK;
    int length = (int)strcspn(row->form, ";");
    if (row->form[length] && yd__option_word_index(row->form + length + 1, text) >= 0)
        return YD__FAIL(err, YD__ERR_ARG, "%s is not supported; choose from %.*s", text, length,
                        row->form);
    return YD__FAIL(err, YD__ERR_ARG, "must be one of %.*s, not '%s'", length, row->form, text);
}

static yd__status yd__option_parse_text(const yd__option *row, const char *text, const char **kept,
                                        yd__error *err)
{
    for (const char *at = text; *at; at++) {
        if ((unsigned char)*at < ' ')
            return YD__FAIL(err, YD__ERR_ARG,
                            "holds the control character 0x%02X; look for a Windows line end, or "
                            "a \\ that should be /",
                            (unsigned)*at);
    }
    *kept = text[strspn(text, " ")] == '\0' ? "" : text; /* people write --weights ' ' for none */
    if (**kept == '\0' && row->low > 0) return YD__FAIL(err, YD__ERR_ARG, "cannot be empty");
    return YD__OK;
}

static yd__status yd__option_parse(const yd__option *row, const char *text, yd__option_field *field,
                                   yd__error *err)
{
    switch (row->type) {
    case YD__OPTION_SWITCH:
        field->truth = strcmp(text, "true") == 0;
        if (field->truth || strcmp(text, "false") == 0) return YD__OK;
        return YD__FAIL(err, YD__ERR_ARG, "must be true or false, not '%s'", text);
    case YD__OPTION_INT: return yd__option_parse_int(row, text, &field->integer, err);
    case YD__OPTION_REAL: return yd__option_parse_real(row, text, &field->real, err);
    case YD__OPTION_CHOICE:
    case YD__OPTION_CACHE: return yd__option_parse_choice(row, text, &field->integer, err);
    case YD__OPTION_LAYERS:
        if (field->freeze.count == YD__FREEZE_MAX)
            return YD__FAIL(err, YD__ERR_ARG, "takes at most %d layers", YD__FREEZE_MAX);
        return yd__option_parse_int(row, text, &field->freeze.layers[field->freeze.count++], err);
    default: return yd__option_parse_text(row, text, &field->text, err);
    }
}

yd__status yd__option_set(const yd__option *row, const char *text, yd__options *options,
                          yd__error *err)
{
    yd__option_field field;
    yd__option_load(row, options, &field);
    YD__TRY(yd__option_parse(row, text, &field, err));
    yd__option_store(row, &field, options);
    return YD__OK;
}

static yd__value *yd__option_get_choice(const yd__option *row, int choice, yd__arena *arena)
{
    if (row->type == YD__OPTION_CACHE && choice == YD__CACHE_OPTION_NONE)
        return yd__value_new(arena, YD__VALUE_NULL);
    const char *list = row->form;
    yd__option_word word = YD__ZERO;
    for (int i = 0; i <= choice; i++) yd__option_next_word(&list, &word);
    return yd__value_text(arena, word.text);
}

static yd__value *yd__option_get_layers(const yd__freeze *freeze, yd__arena *arena)
{
    yd__value *list = yd__value_new(arena, YD__VALUE_LIST);
    for (int i = 0; i < freeze->count; i++)
        yd__value_push(arena, list, yd__value_int(arena, freeze->layers[i]));
    return list;
}

yd__value *yd__option_get(const yd__option *row, const yd__options *options, yd__arena *arena)
{
    yd__option_field field;
    yd__option_load(row, options, &field);
    switch (row->type) {
    case YD__OPTION_SWITCH: return yd__value_bool(arena, field.truth);
    case YD__OPTION_RESUME: return yd__value_bool(arena, field.text != NULL);
    case YD__OPTION_INT: return yd__value_int(arena, field.integer);
    case YD__OPTION_REAL: return yd__value_real(arena, field.real);
    case YD__OPTION_CHOICE:
    case YD__OPTION_CACHE: return yd__option_get_choice(row, field.integer, arena);
    case YD__OPTION_LAYERS: return yd__option_get_layers(&field.freeze, arena);
    default: return yd__value_text(arena, field.text);
    }
}

uint64_t yd__option_hash(uint64_t hash, const yd__option *row, const yd__options *options)
{
    yd__option_field field;
    yd__option_load(row, options, &field);
    if (row->type != YD__OPTION_TEXT && row->type != YD__OPTION_PATH && row->type != YD__OPTION_HYP)
        return yd__hash(hash, &field, yd__option_size(row));
    const char *name = yd__path_name(field.text);
    return yd__hash(hash, name, strlen(name) + 1);
}

/* ======== src/run/option_table.c ======== */

/* Every option of every command. To add one, add its field to yd__options and its row here. */

#include <assert.h>
#include <string.h>

/* clang-format off */
#define YD__ROW(flags, origin, kind, type, field) \
    flags, YD__OPTION_##origin, YD__OPTION_##kind, YD__OPTION_##type, offsetof(yd__options, field)
#define YD__ROW_SWITCH(flags, kind, field, train, val, bench, help) \
    {YD__ROW(flags, YOLOV5, kind, SWITCH, field), {train, val, bench}, 0, 0, NULL, help}
#define YD__ROW_REFUSED(flags, origin, kind, train, val, advice) \
    {flags, YD__OPTION_##origin, YD__OPTION_##kind, YD__OPTION_REFUSED, 0, {train, val, NULL}, \
     0, 0, NULL, advice}

/* YOLOv5's training options come first, in the order of its opt.yaml. */
static const yd__option yd__option_rows[] = {
    /* flags, origin, kind, type, field; defaults for {train, val, bench}; range, form, help */
    {YD__ROW("weights", YOLOV5, RUN, PATH, weights), {"yolov5s.pt", "yolov5s.pt", NULL},
     0, 0, "FILE", "a YOLOv5 .pt; for train, '' starts from scratch"},
    {YD__ROW("cfg", YOLOV5, RUN, PATH, cfg), {"", NULL, "yolov5s.yaml"},
     0, 0, "FILE", "model YAML; yolov5n/s/m/l/x and their P6 forms are built in"},
    {YD__ROW("data", YOLOV5, ADJUSTABLE, PATH, data),
     {"data/coco128.yaml", "data/coco128.yaml", NULL}, 1, 0, "FILE", "dataset YAML"},
    {YD__ROW("hyp", YOLOV5, RUN, HYP, hyp), {"data/hyps/hyp.scratch-low.yaml", NULL, NULL},
     1, 0, "FILE", "hyperparameters, or a built-in set"},
    {YD__ROW("epochs", YOLOV5, ADJUSTABLE, INT, epochs), {"100", NULL, NULL},
     1, 1e6, "N", "passes over the training images"},
    {YD__ROW("batch-size", YOLOV5, RUN, INT, batch_size), {"16", "32", "16"},
     1, 65536, "N", "images in a batch, over all ranks together"},
    {YD__ROW("imgsz|img|img-size", YOLOV5, RUN, INT, imgsz), {"640", "640", "640"},
     32, 16384, "PIXELS", "side of the model's input"},
    YD__ROW_REFUSED("rect", YOLOV5, RUN, "false", NULL, "leave it out to train on square images"),
    {YD__ROW("resume", YOLOV5, LAUNCH, RESUME, resume), {"", NULL, NULL},
     0, 0, "[PATH]", "continue the newest run, or this .pt or run folder"},
    YD__ROW_SWITCH("nosave", RUN, nosave, "", NULL, NULL, "save the last epoch only"),
    YD__ROW_SWITCH("noval", RUN, noval, "", NULL, NULL, "validate the last epoch only"),
    YD__ROW_SWITCH("noautoanchor", RUN, noautoanchor, "", NULL, NULL,
                   "keep the model's anchors, however they fit the labels"),
    YD__ROW_SWITCH("noplots", RUN, noplots, "", "", NULL, "accepted; no pictures are drawn"),
    YD__ROW_REFUSED("evolve", YOLOV5, RUN, "null", NULL, "give hyperparameters with --hyp"),
    YD__ROW_REFUSED("evolve_population", YOLOV5, PLACEMENT, "data/hyps", NULL,
                    "give hyperparameters with --hyp"),
    YD__ROW_REFUSED("resume_evolve", YOLOV5, PLACEMENT, "null", NULL,
                    "give hyperparameters with --hyp"),
    YD__ROW_REFUSED("bucket", YOLOV5, PLACEMENT, "''", NULL, "copy the run folder yourself"),
    {YD__ROW("cache", YOLOV5, PLACEMENT, CACHE, cache), {"", NULL, NULL},
     0, 0, "none|ram|val;disk", "keep images in memory: all (ram, or bare) or validation's"},
    YD__ROW_REFUSED("image-weights", YOLOV5, RUN, "false", NULL,
                    "leave it out to sample images evenly"),
    {YD__ROW("device", YOLOV5, PLACEMENT, TEXT, device), {"", "", ""},
     0, 0, "DEVICE", "where to compute: cpu"},
    YD__ROW_REFUSED("multi-scale", YOLOV5, RUN, "false", NULL, "the hyp `scale` varies sizes too"),
    YD__ROW_SWITCH("single-cls", RUN, single_cls, "", "", NULL, "treat all classes as one"),
    {YD__ROW("optimizer", YOLOV5, RUN, CHOICE, optimizer), {"SGD", NULL, NULL},
     0, 0, "SGD|Adam|AdamW", "the update rule"},
    YD__ROW_SWITCH("sync-bn", RUN, sync_bn, "", NULL, "",
                   "take batch-norm statistics over all ranks, as one rank would"),
    {YD__ROW("workers", YOLOV5, PLACEMENT, INT, workers), {"8", "8", NULL},
     0, 1024, "N", "most loader threads per rank"},
    {YD__ROW("project", YOLOV5, FOLDER, PATH, project), {"runs/train", "runs/val", NULL},
     1, 0, "FOLDER", "where run folders go"},
    {YD__ROW("name", YOLOV5, FOLDER, TEXT, name), {"exp", "exp", NULL},
     1, 0, "NAME", "the run folder; a number is added if it exists"},
    YD__ROW_SWITCH("exist-ok", PLACEMENT, exist_ok, "", "", NULL,
                   "write into the run folder even if it exists"),
    YD__ROW_REFUSED("quad", YOLOV5, RUN, "false", NULL, "leave it out, or raise --imgsz"),
    YD__ROW_SWITCH("cos-lr", RUN, cos_lr, "", NULL, NULL,
                   "lower the rate on a cosine, not a line"),
    {YD__ROW("label-smoothing", YOLOV5, RUN, REAL, label_smoothing), {"0.0", NULL, NULL},
     0, 1, "X", "soften class targets by this much"},
    {YD__ROW("patience", YOLOV5, ADJUSTABLE, INT, patience), {"100", NULL, NULL},
     0, 1e9, "N", "stop after N epochs without gain; 0 never stops"},
    {YD__ROW("freeze", YOLOV5, RUN, LAYERS, freeze), {"0", NULL, NULL},
     0, 4096, "N...", "freeze the first N layers, or the listed ones"},
    {YD__ROW("save-period", YOLOV5, ADJUSTABLE, INT, save_period), {"-1", NULL, NULL},
     -1, 1e9, "N", "also keep a checkpoint every N epochs, if N > 0"},
    {YD__ROW("seed", YOLOV5, RUN, INT, seed), {"0", NULL, NULL},
     0, 2147483647, "N", "seeds weights, order and augmentation"},
    {YD__ROW("local_rank|local-rank", YOLOV5, LAUNCH, INT, local_rank), {"-1", "-1", "-1"},
     -1, 65535, "N", "passed by launchers; not for typing"},
    YD__ROW_REFUSED("entity", YOLOV5, PLACEMENT, "null", NULL, "results.csv has the figures"),
    YD__ROW_REFUSED("upload_dataset", YOLOV5, PLACEMENT, "false", NULL, "nothing is uploaded"),
    YD__ROW_REFUSED("bbox_interval", YOLOV5, PLACEMENT, "-1", NULL, "nothing is uploaded"),

    {YD__ROW("conf-thres", YOLOV5, RUN, REAL, conf_thres), {NULL, "0.001", NULL},
     0, 1, "X", "drop detections that score below this"},
    {YD__ROW("iou-thres", YOLOV5, RUN, REAL, iou_thres), {NULL, "0.6", NULL},
     0, 1, "X", "NMS drops boxes that overlap more than this"},
    {YD__ROW("max-det", YOLOV5, RUN, INT, max_det), {NULL, "300", NULL},
     1, 30000, "N", "most detections per image"},
    {YD__ROW("task", YOLOV5, RUN, CHOICE, task), {NULL, "val", NULL},
     0, 0, "val|train|test;speed|study", "the split to measure"},
    YD__ROW_SWITCH("verbose", PLACEMENT, verbose, NULL, "", NULL, "print a row for every class"),
    YD__ROW_REFUSED("augment", YOLOV5, RUN, NULL, "false", "leave it out for a single pass"),
    YD__ROW_REFUSED("save-txt", YOLOV5, RUN, NULL, "false", "only metrics.json is written"),
    YD__ROW_REFUSED("save-hybrid", YOLOV5, RUN, NULL, "false", "only metrics.json is written"),
    YD__ROW_REFUSED("save-conf", YOLOV5, RUN, NULL, "false", "only metrics.json is written"),
    YD__ROW_REFUSED("save-json", YOLOV5, RUN, NULL, "false", "only metrics.json is written"),
    YD__ROW_REFUSED("half", YOLOV5, PLACEMENT, NULL, "false", "leave it out to compute in fp32"),
    YD__ROW_REFUSED("dnn", YOLOV5, PLACEMENT, NULL, "false", "give a .pt to --weights"),

    {YD__ROW("steps", OURS, RUN, INT, steps), {NULL, NULL, "10"},
     1, 1e6, "N", "training steps to time"},
    {YD__ROW("nproc-per-node|nproc_per_node", OURS, PLACEMENT, INT, nproc_per_node), {"", "", ""},
     1, 1024, "N", "start N ranks on this machine"},
    {YD__ROW("threads", OURS, PLACEMENT, INT, threads), {"0", "0", "0"},
     0, 1024, "N", "compute threads per rank; 0 shares out the cores"},

    YD__ROW_REFUSED("notest", OLD_YOLOV5, RUN, "", NULL, "write --noval"),
    YD__ROW_REFUSED("cache-images", OLD_YOLOV5, PLACEMENT, "", NULL, "write --cache"),
    YD__ROW_REFUSED("save_period", OLD_YOLOV5, PLACEMENT, "", NULL, "write --save-period"),
    YD__ROW_REFUSED("adam", OLD_YOLOV5, RUN, "", NULL, "write --optimizer Adam"),
    YD__ROW_REFUSED("linear-lr", OLD_YOLOV5, RUN, "", NULL, "leave it out, as linear is the default"),
    YD__ROW_REFUSED("logdir", OLD_YOLOV5, PLACEMENT, "", NULL, "write --project"),
    YD__ROW_REFUSED("log-imgs|log-artifacts|artifact_alias", OLD_YOLOV5, PLACEMENT, "", NULL,
                    "nothing is uploaded"),
};
/* clang-format on */

static_assert(YD__COUNT(yd__option_rows) <= YD__OPTIONS_MAX_ROWS, "yd__options.given is too short");

const yd__option *yd__option_row(int index)
{
    return index < YD__COUNT(yd__option_rows) ? &yd__option_rows[index] : NULL;
}

bool yd__option_next_word(const char **list, yd__option_word *word)
{
    int length = (int)strcspn(*list, "|;");
    yd__format(word->text, sizeof word->text, "%.*s", length, *list);
    *list += length + ((*list)[length] == '|');
    return length > 0;
}

yd__option_word yd__option_name(const yd__option *row)
{
    const char *flags = row->flags;
    yd__option_word name;
    yd__option_next_word(&flags, &name);
    return name;
}

const char *yd__command_name(yd__command command)
{
    static const char *const names[] = {"train", "val", "bench", "yolodist"};
    return names[command];
}

/* ======== src/run/options.c ======== */

/* The command line's syntax, which is that of Python's argparse. */

#include <string.h>

typedef struct yd__arguments {
    char *const *next, *const *end;
} yd__arguments;

yd__status yd__options_defaults(yd__command command, yd__options *options, yd__error *err)
{
    memset(options, 0, sizeof *options);
    options->command = command;
    const yd__option *row = NULL;
    for (int i = 0; (row = yd__option_row(i)) != NULL; i++) {
        const char *text = command == YD__COMMAND_NONE ? NULL : row->defaults[command];
        yd__option_clear(row, options);
        if (text && *text && row->type != YD__OPTION_REFUSED)
            YD__TRY(yd__option_set(row, text, options, err));
    }
    return YD__OK;
}

static bool yd__options_row_matches(const yd__option *row, const char *name, bool whole)
{
    yd__option_word flag;
    for (const char *flags = row->flags; yd__option_next_word(&flags, &flag);)
        if (whole ? strcmp(flag.text, name) == 0 : yd__starts_with(flag.text, name)) return true;
    return false;
}

/* The index of the row with this very name or alias, in any command, or -1. */
static int yd__options_find_whole(const char *name)
{
    for (int i = 0; yd__option_row(i); i++)
        if (yd__options_row_matches(yd__option_row(i), name, true)) return i;
    return -1;
}

/* The fewest insertions, deletions and replacements that turn one into the other. */
static int yd__options_distance(const yd__option_word *known, const char *typed)
{
    int length = (int)strlen(known->text), costs[sizeof known->text];
    for (int i = 0; i <= length; i++) costs[i] = i;
    for (; *typed; typed++) {
        int diagonal = costs[0]++;
        for (int i = 1; i <= length; i++) {
            int replace = diagonal + (known->text[i - 1] != *typed);
            diagonal = costs[i];
            costs[i] = YD__MIN(replace, YD__MIN(costs[i], costs[i - 1]) + 1);
        }
    }
    return costs[length];
}

static yd__status yd__options_unknown(yd__command command, const char *name, yd__error *err)
{
    const char *command_name = yd__command_name(command);
    if (yd__options_find_whole(name) >= 0)
        return YD__FAIL(err, YD__ERR_ARG, "%s does not take --%s; see yolodist %s --help",
                        command_name, name, command_name);
    yd__option_word nearest = YD__ZERO, flag;
    int least = (int)strlen(name) / 3 + 2; /* anything further is no slip of the finger */
    const yd__option *row = NULL;
    for (int i = 0; (row = yd__option_row(i)) != NULL; i++) {
        if (!row->defaults[command] || row->origin == YD__OPTION_OLD_YOLOV5) continue;
        for (const char *flags = row->flags; yd__option_next_word(&flags, &flag);) {
            int distance = yd__options_distance(&flag, name);
            if (distance < least) nearest = flag;
            least = YD__MIN(least, distance);
        }
    }
    if (nearest.text[0])
        return YD__FAIL(err, YD__ERR_ARG, "unknown option --%s; did you mean --%s?", name,
                        nearest.text);
    return YD__FAIL(err, YD__ERR_ARG, "unknown option --%s; see yolodist %s --help", name,
                    command_name);
}

static yd__status yd__options_find(yd__command command, const char *name, int *index,
                                   yd__error *err)
{
    *index = yd__options_find_whole(name);
    if (*index >= 0 && yd__option_row(*index)->defaults[command]) return YD__OK;
    for (int origin = 0; origin <= YD__OPTION_OLD_YOLOV5; origin++) {
        char matches[YD__OPTIONS_MAX_ROWS * (sizeof(yd__option_word) + 4)];
        size_t length = 0;
        int count = 0;
        const yd__option *row = NULL;
        for (int i = 0; (row = yd__option_row(i)) != NULL; i++) {
            if (!row->defaults[command] || (int)row->origin != origin ||
                !yd__options_row_matches(row, name, false))
                continue;
            length += yd__format(matches + length, sizeof matches - length, "%s--%s",
                                 count++ ? ", " : "", yd__option_name(row).text);
            *index = i;
        }
        if (count == 1) return YD__OK;
        if (count > 1)
            return YD__FAIL(err, YD__ERR_ARG, "--%s is ambiguous: it could be %s", name, matches);
    }
    return yd__options_unknown(command, name, err);
}

/* Takes the next argument unless it is a flag. A negative number is not. */
static const char *yd__options_take_value(yd__arguments *arguments)
{
    if (arguments->next == arguments->end) return NULL;
    const char *text = *arguments->next;
    double number = 0;
    if (text[0] == '-' && !yd__parse_real(text, strlen(text), &number)) return NULL;
    arguments->next++;
    return text;
}

/* `attached` is what followed an equals sign, or NULL. The error begins with a verb. */
static yd__status yd__options_apply(const yd__option *row, const char *attached,
                                    yd__arguments *arguments, yd__options *options, yd__error *err)
{
    yd__option_clear(row, options);
    if (row->type == YD__OPTION_REFUSED)
        return YD__FAIL(err, YD__ERR_ARG, "is not supported; %s", row->help);
    if (row->type == YD__OPTION_SWITCH)
        return attached ? YD__FAIL(err, YD__ERR_ARG, "is a switch, and takes no value")
                        : yd__option_set(row, "true", options, err);

    const char *text = attached ? attached : yd__options_take_value(arguments);
    if (row->type == YD__OPTION_RESUME && text && !*text)
        return YD__OK; /* --resume "$UNSET" starts a new run, as in YOLOv5 */
    if (row->type == YD__OPTION_RESUME && !text) text = "";
    if (row->type == YD__OPTION_CACHE && !text) text = "ram";
    if (!text)
        return YD__FAIL(err, YD__ERR_ARG, "needs a value: %.*s", (int)strcspn(row->form, ";"),
                        row->form);
    do {
        YD__TRY(yd__option_set(row, text, options, err));
    } while (row->type == YD__OPTION_LAYERS && (text = yd__options_take_value(arguments)) != NULL);
    return YD__OK;
}

static yd__status yd__options_take_flag(yd__arguments *arguments, yd__options *options,
                                        yd__error *err)
{
    const char *argument = *arguments->next++;
    int dashes = (int)strspn(argument, "-"), length = (int)strcspn(argument + dashes, "=");
    if (dashes != 2 || length == 0)
        return YD__FAIL(err, YD__ERR_ARG,
                        "unexpected '%s' after '%s'; options begin with two dashes, and switches "
                        "take no value",
                        argument, arguments->next[-2]);
    char name[64];
    yd__format(name, sizeof name, "%.*s", length, argument + dashes);
    int index = 0;
    YD__TRY(yd__options_find(options->command, name, &index, err));
    const yd__option *row = yd__option_row(index);
    const char *equals = strchr(argument, '=');
    options->given[index] = true;

    yd__error fault;
    if (yd__options_apply(row, equals ? equals + 1 : NULL, arguments, options, &fault) == YD__OK)
        return YD__OK;
    bool is_alias = yd__options_find_whole(name) == index;
    return YD__FAIL(err, YD__ERR_ARG, "--%s %s", is_alias ? name : yd__option_name(row).text,
                    fault.text);
}

static bool yd__options_asks_for_help(const char *argument)
{
    return strcmp(argument, "-h") == 0 || strcmp(argument, "--help") == 0;
}

static yd__command yd__options_command_named(const char *name)
{
    int command = 0;
    while (command < YD__COMMAND_NONE && strcmp(name, yd__command_name((yd__command)command)) != 0)
        command++;
    return (yd__command)command;
}

static yd__status yd__options_check(const yd__options *options, yd__error *err)
{
    if (options->resume || *options->weights || *options->cfg) return YD__OK;
    switch (options->command) {
    case YD__COMMAND_TRAIN:
        return YD__FAIL(err, YD__ERR_ARG,
                        "--weights '' trains from scratch, which needs a model: add --cfg, such as "
                        "--cfg yolov5s.yaml");
    case YD__COMMAND_VAL: return YD__FAIL(err, YD__ERR_ARG, "--weights cannot be empty");
    default: return YD__FAIL(err, YD__ERR_ARG, "--cfg cannot be empty");
    }
}

yd__status yd__options_parse(int argc, char *const *argv, yd__options *options, yd__error *err)
{
    /* torch.distributed.launch puts --local-rank=N before the program's own arguments. */
    bool ranked = argc > 2 && (yd__starts_with(argv[1], "--local-rank=") ||
                               yd__starts_with(argv[1], "--local_rank="));
    int at = 1 + ranked;
    bool help = at >= argc || strcmp(argv[at], "help") == 0;
    at += help;
    yd__command command = at < argc ? yd__options_command_named(argv[at]) : YD__COMMAND_NONE;
    for (int i = at; i < argc; i++) help = help || yd__options_asks_for_help(argv[i]);

    YD__TRY(yd__options_defaults(command, options, err));
    options->help = help;
    if (help) return YD__OK;
    if (command == YD__COMMAND_NONE)
        return YD__FAIL(err, YD__ERR_ARG,
                        "'%s' is not a command; begin with train, val or bench, or see --help",
                        argv[at]);
    yd__arguments before = {argv + 1, argv + at}, after = {argv + at + 1, argv + argc};
    if (ranked) YD__TRY(yd__options_take_flag(&before, options, err));
    while (after.next < after.end) YD__TRY(yd__options_take_flag(&after, options, err));
    return yd__options_check(options, err);
}

bool yd__options_given(const yd__options *options, const char *flag)
{
    int index = yd__options_find_whole(flag);
    return index >= 0 && options->given[index];
}

bool yd__options_freezes(const yd__options *options, int layer)
{
    const yd__freeze *freeze = &options->freeze;
    if (freeze->count == 1) return layer < freeze->layers[0];
    for (int i = 0; i < freeze->count; i++)
        if (freeze->layers[i] == layer) return true;
    return false;
}

/* ======== src/run/options_saved.c ======== */

/* What a run saves of its options, and the rules for taking them up again. */

#include <string.h>

static yd__option_word yd__saved_key(yd__option_word flag)
{
    for (char *dash = flag.text; (dash = strchr(dash, '-')) != NULL;) *dash = '_';
    return flag;
}

static bool yd__saved_has_row(const yd__option *row)
{
    return row->origin == YD__OPTION_YOLOV5 && row->defaults[YD__COMMAND_TRAIN];
}

/* Fails only when memory runs out, which the arena records. */
static yd__value *yd__saved_default(const yd__option *row, yd__arena *arena)
{
    const char *text = row->defaults[YD__COMMAND_TRAIN];
    yd__value *value = NULL;
    yd__options defaults;
    yd__error err;
    if (row->type == YD__OPTION_REFUSED)
        (void)yd__yaml_parse(text, strlen(text), row->flags, arena, NULL, &value, &err);
    else if (yd__options_defaults(YD__COMMAND_TRAIN, &defaults, &err) == YD__OK)
        value = yd__option_get(row, &defaults, arena);
    if (!value) arena->failed = true;
    return value;
}

yd__value *yd__options_to_value(const yd__options *options, const yd__hyp *hyp,
                                const char *save_dir, yd__arena *arena)
{
    yd__value *map = yd__value_new(arena, YD__VALUE_MAP);
    const yd__option *row = NULL;
    for (int i = 0; (row = yd__option_row(i)) != NULL; i++) {
        if (!yd__saved_has_row(row)) continue;
        yd__value *item = NULL;
        if (row->type == YD__OPTION_REFUSED || row->kind == YD__OPTION_LAUNCH)
            item = yd__saved_default(row, arena);
        else if (row->type == YD__OPTION_HYP)
            item = yd__hyp_to_value(hyp, arena);
        else
            item = yd__option_get(row, options, arena);
        yd__value_set(arena, map, yd__saved_key(yd__option_name(row)).text, item);
    }
    if (yd__is_file(options->data))
        yd__value_set(arena, map, "data",
                      yd__value_text(arena, yd__path_absolute(arena, options->data)));
    yd__value_set(arena, map, "save_dir", yd__value_text(arena, save_dir));
    return map;
}

/* A scalar, or a list of whole numbers, as one would type it. NULL for anything else. */
static const char *yd__saved_typed(const yd__value *value, yd__arena *arena)
{
    char real[YD__REAL_TEXT_SIZE];
    const char *list = "";
    if (!value) return NULL;
    switch (value->kind) {
    case YD__VALUE_NULL: return "";
    case YD__VALUE_BOOL: return value->integer ? "true" : "false";
    case YD__VALUE_INT: return yd__arena_format(arena, "%lld", (long long)value->integer);
    case YD__VALUE_REAL:
        yd__format_real(real, value->real);
        return yd__arena_text(arena, real, strlen(real));
    case YD__VALUE_TEXT: return value->text;
    case YD__VALUE_LIST:
        for (int i = 0; list && i < value->count; i++)
            list = yd__arena_format(arena, "%s%s%lld", list, i ? " " : "",
                                    (long long)value->items[i]->integer);
        return list;
    default: return NULL;
    }
}

typedef struct yd__restore {
    const yd__options *launch;
    yd__options merged;
    const char *source_name;
    const yd__log *log;
    yd__arena scratch;
    yd__buffer conflicts;
    yd__error *err;
} yd__restore;

static yd__status yd__restore_scalar(yd__restore *restore, const yd__option *row,
                                     const yd__value *value, yd__error *fault)
{
    /* The options keep a pointer to text, so that must be the saved value's own. */
    bool is_text = row->type == YD__OPTION_TEXT || row->type == YD__OPTION_PATH;
    const char *text = NULL;
    if (value->kind <= YD__VALUE_TEXT)
        text = is_text && value->kind != YD__VALUE_NULL ? value->text
                                                        : yd__saved_typed(value, &restore->scratch);
    if (!text) return YD__FAIL(fault, YD__ERR_RESUME, "must be one plain value");
    return yd__option_set(row, text, &restore->merged, fault);
}

/* Saved values pass the same checks as typed ones. */
static yd__status yd__restore_field(yd__restore *restore, const yd__option *row, const char *key,
                                    const yd__value *value)
{
    if (!value)
        return YD__FAIL(restore->err, YD__ERR_RESUME,
                        "%s has no '%s', so it is not of a detection run by yolodist or by YOLOv5 "
                        "6.2 or later; to start a new run from the checkpoint, use --weights",
                        restore->source_name, key);
    bool is_list = row->type == YD__OPTION_LAYERS && yd__value_is_sequence(value);
    yd__error fault;
    yd__option_clear(row, &restore->merged);
    for (int i = 0; i < (is_list ? value->count : 1); i++) {
        if (yd__restore_scalar(restore, row, is_list ? value->items[i] : value, &fault) != YD__OK)
            return YD__FAIL(restore->err, YD__ERR_RESUME, "%s: %s %s", restore->source_name, key,
                            fault.text);
    }
    return YD__OK;
}

/* A saved path may have been made absolute, or found in a subfolder by its name. */
static bool yd__restore_same_path(const yd__option *row, const char *saved, const char *given,
                                  yd__arena *arena)
{
    if (!*saved || !*given) return false;
    size_t saved_length = strlen(saved), length = strlen(given);
    if (row->kind != YD__OPTION_ADJUSTABLE && saved_length > length &&
        saved[saved_length - length - 1] == '/' && yd__ends_with(saved, given))
        return true;
    const char *a = yd__path_absolute(arena, saved), *b = yd__path_absolute(arena, given);
    return a && b && strcmp(a, b) == 0;
}

static void yd__restore_conflict(yd__restore *restore, const char *flag, const char *key,
                                 const char *saved, const char *given)
{
    yd__buffer_format(&restore->conflicts, "\n  --%s%s%s: the run has %s, this command %s", flag,
                      *key ? " " : "", key, *saved ? saved : "''", *given ? given : "''");
}

/* Settles a restored setting that this launch gave as well. */
static void yd__restore_given(yd__restore *restore, const yd__option *row)
{
    /* These chose the run, which may have been moved or renamed since it was saved. */
    const char *resume = restore->launch->resume;
    if (row->kind == YD__OPTION_FOLDER && resume && !*resume) return;

    yd__arena *arena = &restore->scratch;
    const char *saved = yd__saved_typed(yd__option_get(row, &restore->merged, arena), arena);
    const char *given = yd__saved_typed(yd__option_get(row, restore->launch, arena), arena);
    if (!saved || !given || strcmp(saved, given) == 0 ||
        (row->type == YD__OPTION_PATH && yd__restore_same_path(row, saved, given, arena)))
        return;
    yd__option_word name = yd__option_name(row);
    if (row->kind != YD__OPTION_ADJUSTABLE) {
        yd__restore_conflict(restore, name.text, "", saved, given);
        return;
    }
    yd__option_copy(row, restore->launch, &restore->merged);
    YD__INFO(restore->log, "--%s changes from %s to %s", name.text, saved, given);
}

/* A repeated --hyp is judged by what the file holds now, wherever it lies. */
static yd__status yd__restore_given_hyp(yd__restore *restore, const yd__hyp *saved)
{
    yd__hyp given;
    YD__TRY(yd__hyp_load(restore->launch->hyp, restore->log, &given, restore->err));
    yd__arena *arena = &restore->scratch;
    const yd__value *old_map = yd__hyp_to_value(saved, arena);
    const yd__value *new_map = yd__hyp_to_value(&given, arena);
    if (arena->failed) return YD__FAIL_MEMORY(restore->err);
    const yd__value *fuller = old_map->count > new_map->count ? old_map : new_map;
    for (int i = 0; i < fuller->count; i++) {
        const char *key = fuller->keys[i]->text;
        const char *was = yd__saved_typed(yd__value_get(old_map, key), arena);
        const char *now = yd__saved_typed(yd__value_get(new_map, key), arena);
        if (!was || !now || strcmp(was, now) != 0)
            yd__restore_conflict(restore, "hyp", key, was ? was : "none", now ? now : "none");
    }
    return YD__OK;
}

static yd__status yd__restore_row(yd__restore *restore, int index, const yd__value *saved,
                                  yd__hyp *hyp)
{
    const yd__option *row = yd__option_row(index);
    yd__option_word name = yd__option_name(row), key = yd__saved_key(name);
    const yd__value *value = yd__value_get(saved, key.text);
    bool given = restore->launch->given[index];
    if (row->type == YD__OPTION_REFUSED) {
        if (yd__value_is_absent(value) || (value->kind == YD__VALUE_BOOL && !value->integer))
            return YD__OK;
        return YD__FAIL(restore->err, YD__ERR_RESUME,
                        "%s: the run uses --%s, which is not supported; to start a new run from "
                        "the checkpoint, use --weights",
                        restore->source_name, name.text);
    }
    if (row->type == YD__OPTION_HYP) {
        YD__TRY(yd__hyp_from_value(value, restore->source_name, restore->log, hyp, restore->err));
        return given ? yd__restore_given_hyp(restore, hyp) : YD__OK;
    }
    YD__TRY(yd__restore_field(restore, row, key.text, value));
    if (given) yd__restore_given(restore, row);
    return YD__OK;
}

static bool yd__restore_knows(const char *key)
{
    yd__option_word flag;
    for (int i = 0; yd__option_row(i); i++) {
        for (const char *flags = yd__option_row(i)->flags; yd__option_next_word(&flags, &flag);)
            if (strcmp(yd__saved_key(flag).text, key) == 0) return true;
    }
    return strcmp(key, "save_dir") == 0;
}

static yd__status yd__restore_all(yd__restore *restore, const yd__value *saved, yd__hyp *hyp)
{
    if (!yd__value_is(saved, YD__VALUE_MAP))
        return YD__FAIL(restore->err, YD__ERR_RESUME,
                        "%s holds no training options; to start a new run from the checkpoint, use "
                        "--weights",
                        restore->source_name);
    const yd__option *row = NULL;
    for (int i = 0; (row = yd__option_row(i)) != NULL; i++) {
        if (row->defaults[YD__COMMAND_TRAIN] && !yd__option_is_placement(row))
            YD__TRY(yd__restore_row(restore, i, saved, hyp));
    }
    for (int i = 0; i < saved->count; i++) {
        const char *key = saved->keys[i]->text;
        if (key && !yd__restore_knows(key))
            YD__WARN(restore->log, "%s: unknown option '%s' is skipped", restore->source_name, key);
    }
    if (restore->conflicts.size == 0) return YD__OK;
    return YD__FAIL(restore->err, YD__ERR_RESUME,
                    "a resumed run keeps its settings, and these differ from %s:%s\nLeave them "
                    "out, or start a new run from the checkpoint with --weights",
                    restore->source_name, restore->conflicts.data);
}

yd__status yd__options_restore(yd__options *options, yd__hyp *hyp, const yd__value *saved,
                               const char *source_name, const yd__log *log, yd__error *err)
{
    yd__restore restore = {options, *options, source_name, log, YD__ZERO, YD__ZERO, err};
    yd__status status = yd__restore_all(&restore, saved, hyp);
    if (restore.scratch.failed || restore.conflicts.failed) status = YD__FAIL_MEMORY(err);
    if (status == YD__OK) *options = restore.merged;
    yd__arena_free(&restore.scratch);
    yd__buffer_free(&restore.conflicts);
    return status;
}

uint64_t yd__options_hash(const yd__options *options, const yd__hyp *hyp)
{
    const int mode[] = {(int)options->command, options->resume != NULL};
    uint64_t hash = yd__hash(0, mode, sizeof mode);
    const yd__option *row = NULL;
    for (int i = 0; (row = yd__option_row(i)) != NULL; i++) {
        if (row->type == YD__OPTION_HYP && hyp)
            hash = yd__hash(hash, hyp, sizeof *hyp);
        else if (row->kind == YD__OPTION_RUN || row->kind == YD__OPTION_ADJUSTABLE)
            hash = yd__option_hash(hash, row, options);
    }
    return hash;
}

/* ======== src/run/results.c ======== */


static void yd__results_numbers(yd__buffer *out, const double *numbers, int count)
{
    for (int i = 0; i < count; i++) yd__buffer_format(out, ",%20.5g", numbers[i]);
}

yd__status yd__results_write(const char *path, const yd__result_row *rows, int count,
                             int first_epoch, yd__error *err)
{
    static const char *const columns[] = {"train/box_loss",
                                          "train/obj_loss",
                                          "train/cls_loss",
                                          "metrics/precision",
                                          "metrics/recall",
                                          "metrics/mAP_0.5",
                                          "metrics/mAP_0.5:0.95",
                                          "val/box_loss",
                                          "val/obj_loss",
                                          "val/cls_loss",
                                          "x/lr0",
                                          "x/lr1",
                                          "x/lr2"};
    yd__buffer out = YD__ZERO;
    yd__buffer_format(&out, "%20s", "epoch");
    for (int i = 0; i < YD__COUNT(columns); i++) yd__buffer_format(&out, ",%20s", columns[i]);
    for (int i = 0; i < count; i++) {
        const yd__result_row *row = &rows[i];
        const double metrics[] = {row->precision, row->recall, row->map50, row->map50_95};
        yd__buffer_format(&out, "\n%20d", first_epoch + i);
        yd__results_numbers(&out, row->train_loss, YD__COUNT(row->train_loss));
        yd__results_numbers(&out, metrics, YD__COUNT(metrics));
        yd__results_numbers(&out, row->val_loss, YD__COUNT(row->val_loss));
        yd__results_numbers(&out, row->rates, YD__COUNT(row->rates));
    }
    yd__buffer_append(&out, "\n", 1);
    yd__status status = yd__file_write(path, &out, err);
    yd__buffer_free(&out);
    return status;
}

/* ======== src/run/run_folder.c ======== */


/* ======== src/run/run_folder.h ======== */

/* Where a run keeps its files. */
#ifndef YD__RUN_RUN_FOLDER_H
#define YD__RUN_RUN_FOLDER_H

/* Makes the first free one of <project>/<name>, <name>2, ..., or under --exist-ok takes the first
 * as it is. Jobs that start together get different folders. For train it also makes weights/. */
YD__SHARED yd__status yd__run_folder_claim(const yd__options *options, yd__arena *arena,
                                           const char **folder, yd__error *err);

/* Finds the checkpoint that --resume means, and the run folder that holds it: the one above
 * weights/, or for a checkpoint that lies anywhere else, its own. Creates nothing. */
YD__SHARED yd__status yd__run_folder_find(const yd__options *options, yd__arena *arena,
                                          const char **checkpoint, const char **folder,
                                          yd__error *err);

#endif

/* ======== src/run/run_folder.c, continued ======== */

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

enum {
    YD__RUN_FOLDER_MAX_NUMBER = 100000,
    YD__RUN_SEARCH_DEPTH = 6,
    YD__RUN_SEARCH_ENTRIES = 1000000
};

/* <project>/<name>, before any number is added. NULL when memory ran out. */
static const char *yd__run_folder_base(const yd__options *options, yd__arena *arena)
{
    const char *name = options->name, *dot = NULL;
    if (strcmp(name, "cfg") == 0 && *options->cfg) {
        name = yd__path_name(options->cfg);
        dot = strrchr(name, '.');
    }
    size_t length = dot && dot > name ? (size_t)(dot - name) : strlen(name);
    while (length > 1 && name[length - 1] == '/') length--;
    return yd__path_join(arena, options->project, yd__arena_text(arena, name, length));
}

/* mkdir is the lock: of all who try one name, on any machine, one succeeds. */
static yd__status yd__run_folder_make_new(const char *base, yd__arena *arena, const char **folder,
                                          yd__error *err)
{
    size_t length = strlen(base), size = length + 16;
    const char *parent = yd__path_folder(arena, base);
    char *path = YD__ARENA_NEW(arena, char, size);
    if (!parent || !path) return YD__FAIL_MEMORY(err);
    YD__TRY(yd__make_folders(parent, err));
    memcpy(path, base, length + 1);
    *folder = path;
    for (int next = 2; mkdir(path, 0777) != 0; next++) {
        if (errno != EEXIST || next > YD__RUN_FOLDER_MAX_NUMBER)
            return YD__FAIL_ERRNO(err, errno, "cannot make the run folder %s", path);
        yd__format(path + length, size - length, "%d", next);
    }
    return YD__OK;
}

yd__status yd__run_folder_claim(const yd__options *options, yd__arena *arena, const char **folder,
                                yd__error *err)
{
    *folder = yd__run_folder_base(options, arena);
    if (!*folder) return YD__FAIL_MEMORY(err);
    YD__TRY(options->exist_ok ? yd__make_folders(*folder, err)
                              : yd__run_folder_make_new(*folder, arena, folder, err));
    if (options->command != YD__COMMAND_TRAIN) return YD__OK;
    const char *weights = yd__path_join(arena, *folder, "weights");
    return weights ? yd__make_folders(weights, err) : YD__FAIL_MEMORY(err);
}

typedef struct yd__run_search {
    yd__arena *arena;
    const char *newest; /* NULL until one is found */
    struct timespec time;
    int entries_left;
    char path[4096];
} yd__run_search;

static void yd__run_search_consider(yd__run_search *search, const char *checkpoint)
{
    struct stat file;
    if (!checkpoint || stat(checkpoint, &file) != 0 || !S_ISREG(file.st_mode)) return;
    if (search->newest) {
        int64_t later = file.st_mtim.tv_sec != search->time.tv_sec
                            ? file.st_mtim.tv_sec - search->time.tv_sec
                            : file.st_mtim.tv_nsec - search->time.tv_nsec;
        /* The name settles a tie, so that the order of a folder's entries does not. */
        if (later < 0 || (later == 0 && strcmp(checkpoint, search->newest) < 0)) return;
    }
    search->newest = yd__arena_text(search->arena, checkpoint, strlen(checkpoint));
    search->time = file.st_mtim;
}

/* Follows links, since runs/ often is one; the two bounds end a loop. Reads entries as they come,
 * without a stat for each, because a dataset may lie here too. */
static void yd__run_search_walk(yd__run_search *search, int depth)
{
    size_t length = strlen(search->path), room = sizeof search->path - length;
    DIR *folder = opendir(length > 0 ? search->path : ".");
    if (!folder) return;
    const char *slash = length > 0 && search->path[length - 1] != '/' ? "/" : "";
    const struct dirent *entry = NULL;
    while ((entry = readdir(folder)) != NULL && --search->entries_left > 0) {
        bool is_last = strcmp(entry->d_name, "last.pt") == 0;
        if (!is_last && (entry->d_name[0] == '.' || entry->d_type == DT_REG)) continue;
        if (yd__format(search->path + length, room, "%s%s", slash, entry->d_name) >= room) continue;
        if (is_last)
            yd__run_search_consider(search, search->path);
        else if (depth < YD__RUN_SEARCH_DEPTH)
            yd__run_search_walk(search, depth + 1);
    }
    closedir(folder);
}

static yd__status yd__run_search_under(yd__run_search *search, const char *root, yd__error *err)
{
    yd__format(search->path, sizeof search->path, "%s", root);
    search->entries_left = YD__RUN_SEARCH_ENTRIES;
    yd__run_search_walk(search, 0);
    if (search->entries_left > 0) return YD__OK;
    return YD__FAIL(err, YD__ERR_RESUME,
                    "--resume: %s holds too many files to search; give the path of the run",
                    *root ? root : "the working directory");
}

static void yd__run_search_consider_run(yd__run_search *search, const char *folder)
{
    yd__run_search_consider(search, yd__path_join(search->arena, folder, "weights/last.pt"));
}

/* Tells the second run named "run1" from the first named "run12". */
static bool yd__run_folder_was_named(const char *folder, const char *name, yd__arena *arena)
{
    const char *path = yd__path_join(arena, folder, "opt.yaml");
    yd__value *saved = NULL;
    yd__error unreadable;
    if (!path || yd__yaml_read(path, arena, NULL, &saved, &unreadable) != YD__OK) return false;
    const yd__value *saved_name = yd__value_get(saved, "name");
    return saved_name && saved_name->text && strcmp(saved_name->text, name) == 0;
}

/* The command that is repeated with --resume may have been given <name>2 or later. */
static yd__status yd__run_search_named(yd__run_search *search, const yd__options *options,
                                       const char *base, yd__error *err)
{
    const char *parent = yd__path_folder(search->arena, base), *stem = yd__path_name(base);
    if (!parent) return YD__FAIL_MEMORY(err);
    yd__run_search_consider_run(search, base);
    if (options->exist_ok || !yd__is_folder(parent)) return YD__OK;
    const char **names = NULL;
    int count = 0;
    YD__TRY(yd__list_folder(parent, search->arena, &names, &count, err));
    for (int i = 0; i < count; i++) {
        if (!yd__starts_with(names[i], stem)) continue;
        const char *number = names[i] + strlen(stem);
        const char *folder = yd__path_join(search->arena, parent, names[i]);
        if (*number && number[strspn(number, "0123456789")] == '\0' &&
            yd__run_folder_was_named(folder, options->name, search->arena))
            yd__run_search_consider_run(search, folder);
    }
    return YD__OK;
}

/* *place says where it looked. */
static yd__status yd__run_search_for(yd__run_search *search, const yd__options *options,
                                     const char **place, yd__error *err)
{
    *place = options->resume;
    if (yd__is_folder(*place)) {
        yd__run_search_consider_run(search, *place);
        if (!search->newest)
            yd__run_search_consider(search, yd__path_join(search->arena, *place, "last.pt"));
        return YD__OK;
    }
    if (**place) {
        yd__run_search_consider(search, *place);
        if (search->newest || search->arena->failed) return YD__OK;
        return YD__FAIL(err, YD__ERR_RESUME, "--resume %s: no such checkpoint or run folder",
                        *place);
    }
    if (yd__options_given(options, "name")) {
        *place = yd__run_folder_base(options, search->arena);
        return *place ? yd__run_search_named(search, options, *place, err) : YD__FAIL_MEMORY(err);
    }
    bool in_project = yd__options_given(options, "project");
    *place = in_project ? options->project : "the working directory";
    YD__TRY(yd__run_search_under(search, in_project ? options->project : "runs", err));
    return in_project || search->newest ? YD__OK : yd__run_search_under(search, "", err);
}

static const char *yd__run_folder_of(const char *checkpoint, yd__arena *arena)
{
    const char *holder = yd__path_folder(arena, checkpoint);
    if (holder && strcmp(yd__path_name(holder), "weights") == 0)
        return yd__path_folder(arena, holder);
    const char *absolute = yd__path_absolute(arena, holder);
    if (absolute && strcmp(yd__path_name(absolute), "weights") == 0)
        return yd__path_folder(arena, absolute);
    return holder;
}

yd__status yd__run_folder_find(const yd__options *options, yd__arena *arena,
                               const char **checkpoint, const char **folder, yd__error *err)
{
    yd__run_search search = YD__ZERO;
    search.arena = arena;
    const char *place = NULL;
    YD__TRY(yd__run_search_for(&search, options, &place, err));
    *checkpoint = search.newest;
    *folder = yd__run_folder_of(search.newest, arena);
    if (arena->failed) return YD__FAIL_MEMORY(err);
    if (*checkpoint) return YD__OK;
    return YD__FAIL(err, YD__ERR_RESUME,
                    "--resume: found no run with a last.pt in %s; give the path of a checkpoint or "
                    "of a run folder",
                    place);
}

/* ======== src/run/schedule.c ======== */


#include <math.h>

#define YD__SCHEDULE_NOMINAL_BATCH 64.0
#define YD__SCHEDULE_LEAST_WARMUP 100.0

static double yd__schedule_factor(const yd__schedule *schedule, int64_t epoch)
{
    double share = (double)epoch / schedule->epochs, last = schedule->hyp->lrf;
    if (schedule->cosine) return 1 + (last - 1) * (1 - cos(YD__PI * share)) / 2;
    return (1 - share) * (1 - last) + last;
}

/* In numpy.interp's order of operations: the accumulation is rounded from this, so a last bit can
 * move a step. */
static double yd__schedule_ramp(double at, double end, double from, double to)
{
    if (at >= end) return to;
    volatile double rise = (to - from) / end * at; /* never fused with the sum */
    return rise + from;
}

yd__schedule_point yd__schedule_at(const yd__schedule *schedule, int64_t iteration)
{
    const yd__hyp *hyp = schedule->hyp;
    double warmup =
        fmax(rint(hyp->warmup_epochs * schedule->epoch_batches), YD__SCHEDULE_LEAST_WARMUP);
    double at = (double)iteration;
    int64_t epoch = iteration / schedule->epoch_batches;
    /* YOLOv5 sets an epoch's rate when that epoch ends, so without warm-up it comes one late. */
    bool lags = (double)(epoch * schedule->epoch_batches) > warmup;
    double rate = hyp->lr0 * yd__schedule_factor(schedule, lags ? epoch - 1 : epoch);

    yd__schedule_point point;
    point.rates[0] = yd__schedule_ramp(at, warmup, hyp->warmup_bias_lr, rate);
    point.rates[1] = point.rates[2] = yd__schedule_ramp(at, warmup, 0, rate);
    point.momentum = schedule->warms_momentum
                         ? yd__schedule_ramp(at, warmup, hyp->warmup_momentum, hyp->momentum)
                         : hyp->momentum;
    double batches =
        yd__schedule_ramp(at, warmup, 1, YD__SCHEDULE_NOMINAL_BATCH / schedule->batch_size);
    point.accumulate = (int)fmax(1, rint(batches));
    return point;
}

double yd__schedule_weight_decay(const yd__hyp *hyp, int batch_size)
{
    double accumulate = fmax(1, rint(YD__SCHEDULE_NOMINAL_BATCH / batch_size));
    return hyp->weight_decay * (batch_size * accumulate / YD__SCHEDULE_NOMINAL_BATCH);
}

/* ======== src/run/session.c ======== */


#include <stdlib.h>

static yd__status yd__session_sum(void *group, void *data, size_t count, yd__sum_type type,
                                  yd__error *err)
{
    if (type == YD__SUM_FLOAT)
        return yd__group_sum_floats((yd__group *)group, (float *)data, count, err);
    return yd__group_sum_doubles((yd__group *)group, (double *)data, count, err);
}

yd__status yd__session_check_device(const yd__options *options, yd__error *err)
{
    if (!options->device[0] || yd__equal_ignoring_case(options->device, "cpu")) return YD__OK;
    return YD__FAIL(err, YD__ERR_ARG,
                    "--device %s: this build has no GPU backend; use --device cpu",
                    options->device);
}

static yd__status yd__session_open_device(yd__session *session, yd__error *err)
{
    const char *kernels = getenv("YOLODIST_KERNELS");
    yd__device_settings settings = YD__ZERO;
    settings.threads = session->threads;
    settings.kernels = kernels && kernels[0] ? kernels : NULL;
    settings.host_sum = yd__group_size(session->group) > 1 ? yd__session_sum : NULL;
    settings.group = session->group;
    yd__status status = yd__cpu_open(&settings, &session->device, err);
    if (status == YD__ERR_ARG) yd__error_prefix(err, "YOLODIST_KERNELS");
    return status;
}

yd__status yd__session_open(yd__session *session, const yd__launch *launch,
                            const yd__options *options, yd__error *err)
{
    yd__group_settings settings = {YD__JOIN_SECONDS, YD__SILENCE_SECONDS, session->stop_signal};
    YD__TRY(yd__session_check_device(options, err));
    YD__TRY(yd__group_join(launch, &settings, &session->group, err));
    const int ranks = yd__group_size(session->group);
    const int own_cores = YD__MAX(1, yd__allowed_cores() / yd__group_local_size(session->group));
    session->threads = options->threads > 0 ? options->threads : own_cores;
    session->workers = yd__options_given(options, "workers") ? options->workers
                                                             : YD__MIN(options->workers, own_cores);
    YD__TRY(yd__session_open_device(session, err));
    YD__INFO(session->log, "yolodist " YOLODIST_VERSION ": %d rank%s on %s", ranks,
             ranks == 1 ? "" : "s, each", session->device->description);
    return YD__OK;
}

void yd__session_close(yd__session *session)
{
    if (session->device) session->device->ops->close(session->device);
    yd__group_leave(session->group);
}

yd__status yd__session_check_stop(const yd__session *session, yd__error *err)
{
    double asked = session->stop_signal && *session->stop_signal > 0;
    YD__TRY(yd__group_sum_doubles(session->group, &asked, 1, err));
    return asked > 0 ? YD__FAIL(err, YD__ERR_INTERRUPTED, "interrupted") : YD__OK;
}

/* ======== src/run/trainer.c ======== */

/* The training loop. */


/* ======== src/run/validator.h ======== */

/* Validation, shared among all ranks. See docs/validation.md. */
#ifndef YD__RUN_VALIDATOR_H
#define YD__RUN_VALIDATOR_H

typedef struct yd__validation_settings {
    const yd__dataset *dataset; /* its classes are the model's, or one under nms.single_class */
    yd__cache *cache;           /* may be NULL */
    int image_size;
    int batch_size; /* fixes padded shapes and the loss's denominators, and nothing else */
    yd__nms_settings nms;
    const yd__loss_settings *loss; /* NULL for no loss */
} yd__validation_settings;

/* Where a rank's time for its own images went. */
typedef struct yd__validation_time {
    int images;
    double loading, inference, nms; /* seconds */
} yd__validation_time;

/* All but `time` has the same bits on every rank, however many there are. */
typedef struct yd__validation {
    yd__metrics metrics;         /* the caller frees them; YD__ZERO after a failure */
    double loss[YD__LOSS_TERMS]; /* the mean over batches */
    yd__validation_time time;
} yd__validation;

/* Every rank calls it, with the same settings and the same `values`, which are on the device. It
 * replaces what the net was loaded with and prepared for. If any rank's stop signal is set, all
 * return YD__ERR_INTERRUPTED and the group stays usable. */
YD__SHARED yd__status yd__validate(const yd__session *session, const yd__model *model, yd__net *net,
                                   float *values, const yd__validation_settings *settings,
                                   yd__validation *result, yd__error *err);

#endif

/* ======== src/run/trainer.c, continued ======== */

#include <math.h>
#include <string.h>

/* An epoch under way. */
typedef struct yd__epoch {
    yd__progress progress;
    char losses[96];
    int collected; /* batches whose loss has come back */
} yd__epoch;

static int yd__trainer_images_before(const yd__trainer *t, int batch)
{
    return (int)YD__MIN((int64_t)batch * t->options.batch_size, t->train_set->image_count);
}

static yd__status yd__trainer_collect(yd__trainer *t, yd__epoch *epoch, yd__error *err)
{
    double terms[YD__LOSS_TERMS], *sums = t->state.loss_sums;
    YD__TRY(yd__learner_collect(&t->learner, terms, err));
    yd__loader_release(t->loader);
    if (!isfinite(terms[YD__LOSS_BOX] + terms[YD__LOSS_OBJECT] + terms[YD__LOSS_CLASS]))
        return YD__FAIL(err, YD__ERR_NUMERIC,
                        "the loss is not finite in batch %d of epoch %d, so training stops and "
                        "saves nothing more; try a lower lr0",
                        epoch->collected, t->state.next_epoch);
    for (int term = 0; term < YD__LOSS_TERMS; term++) sums[term] += terms[term];
    int batches = ++epoch->collected;
    yd__format(epoch->losses, sizeof epoch->losses, "box %.4f  obj %.4f  cls %.4f",
               sums[YD__LOSS_BOX] / batches, sums[YD__LOSS_OBJECT] / batches,
               sums[YD__LOSS_CLASS] / batches);
    yd__progress_update(&epoch->progress, yd__trainer_images_before(t, batches), epoch->losses);
    return YD__OK;
}

static yd__status yd__trainer_queue(yd__trainer *t, yd__result_row *row, yd__error *err)
{
    yd__train_state *state = &t->state;
    const int64_t iteration =
        (int64_t)state->next_epoch * t->schedule.epoch_batches + state->next_batch;
    const yd__schedule_point point = yd__schedule_at(&t->schedule, iteration);
    const bool steps = iteration - state->last_step >= point.accumulate;
    const int images = yd__trainer_images_before(t, state->next_batch + 1) -
                       yd__trainer_images_before(t, state->next_batch);
    const yd__batch *batch = NULL;
    YD__TRY(yd__loader_next(t->loader, &batch, err));
    YD__TRY(yd__learner_queue(&t->learner, batch, images, steps ? &point : NULL, err));
    if (steps) state->last_step = iteration;
    state->next_batch++;
    memcpy(row->rates, point.rates, sizeof row->rates);
    return YD__OK;
}

/* Fills the row's training losses and rates. */
static yd__status yd__trainer_learn_epoch(yd__trainer *t, yd__result_row *row, yd__error *err)
{
    yd__train_state *state = &t->state;
    yd__epoch epoch = YD__ZERO;
    char text[64];
    yd__format(text, sizeof text, "training epoch %d", state->next_epoch);
    yd__group_set_phase(t->session->group, text);
    yd__format(text, sizeof text, "epoch %d/%d", state->next_epoch, t->options.epochs - 1);
    yd__progress_start(&epoch.progress, t->session->log, text, 0, t->train_set->image_count);

    while (state->next_batch < t->schedule.epoch_batches) {
        YD__TRY(yd__session_check_stop(t->session, err));
        YD__TRY(yd__trainer_queue(t, row, err));
        while (yd__learner_should_collect(&t->learner))
            YD__TRY(yd__trainer_collect(t, &epoch, err));
    }
    while (epoch.collected < state->next_batch) YD__TRY(yd__trainer_collect(t, &epoch, err));
    yd__learner_end_epoch(&t->learner);
    yd__progress_finish(&epoch.progress, epoch.losses);

    for (int term = 0; term < YD__LOSS_TERMS; term++) {
        row->train_loss[term] = state->loss_sums[term] / epoch.collected;
        state->loss_sums[term] = 0;
    }
    state->next_batch = 0;
    return YD__OK;
}

/* Fills the row's metrics and validation losses, and prints the table. */
static yd__status yd__trainer_validate(yd__trainer *t, float *values, bool per_class,
                                       yd__result_row *row, yd__error *err)
{
    yd__validation_settings settings = YD__ZERO;
    settings.dataset = t->val_set;
    settings.cache = t->val_cache;
    settings.image_size = t->options.imgsz;
    settings.batch_size = 2 * t->options.batch_size;
    settings.nms.score_threshold = 0.001f;
    settings.nms.iou_threshold = 0.6;
    settings.nms.max_detections = 300;
    settings.nms.single_class = t->options.single_cls;
    settings.loss = &t->learner.loss;
    yd__validation result;
    YD__TRY(yd__validate(t->session, t->model, t->learner.net, values, &settings, &result, err));
    yd__report_table(t->session->log, &result.metrics, t->config.names, per_class);
    row->precision = result.metrics.all.precision;
    row->recall = result.metrics.all.recall;
    row->map50 = result.metrics.all.map50;
    row->map50_95 = result.metrics.all.map50_95;
    memcpy(row->val_loss, result.loss, sizeof row->val_loss);
    yd__metrics_free(&result.metrics);
    return YD__OK;
}

/* The last epoch, and one after which early stopping may end the run, are validated and saved
 * whatever --noval and --nosave say. */
static bool yd__trainer_may_end_now(const yd__trainer *t)
{
    const int epoch = t->state.next_epoch, patience = t->options.patience;
    return epoch + 1 == t->options.epochs ||
           (epoch > 0 && patience > 0 && yd__trainer_idle_epochs(t) + 1 >= patience);
}

static yd__status yd__trainer_run_epoch(yd__trainer *t, yd__error *err)
{
    yd__train_state *state = &t->state;
    const int epoch = state->next_epoch;
    const bool may_end = yd__trainer_may_end_now(t);
    void *rows = yd__grow(t->rows, &t->row_capacity, (size_t)epoch + 1, sizeof *t->rows);
    if (!rows) return YD__FAIL_MEMORY(err);
    t->rows = (yd__result_row *)rows;

    yd__result_row row = YD__ZERO;
    if (epoch > 0)
        row = t->rows[epoch - 1]; /* an epoch that is not validated repeats the metrics */
    YD__TRY(yd__trainer_learn_epoch(t, &row, err));
    if (!t->options.noval || may_end)
        YD__TRY(yd__trainer_validate(t, t->learner.ema, false, &row, err));
    t->rows[state->next_epoch++] = row;

    const double fitness = yd__fitness(row.map50, row.map50_95);
    state->best_fitness = fmax(state->best_fitness, fitness);
    if (fitness > state->stopping_fitness) {
        state->stopping_fitness = fitness;
        state->stopping_epoch = epoch;
    }
    yd__group_set_phase(t->session->group, "saving");
    YD__TRY(yd__trainer_write_results(t, err));
    if (t->options.nosave && !may_end) return YD__OK;
    return yd__trainer_write_weights(t, fitness == state->best_fitness, err);
}

/* Validates the file as its users will load it, rounded to half precision. */
static yd__status yd__trainer_validate_best(yd__trainer *t, yd__error *err)
{
    const yd__session *session = t->session;
    const char *path =
        t->folder ? yd__path_join(&t->arena, t->folder, "weights/best.pt") : "best.pt";
    if (!path) return YD__FAIL_MEMORY(err);
    /* There is none when last.pt was resumed alone and no later epoch was better. */
    double exists = t->folder && yd__is_file(path);
    YD__TRY(yd__group_sum_doubles(session->group, &exists, 1, err));
    if (exists == 0) return YD__OK;

    YD__INFO(session->log, "Validating %s", path);
    yd__checkpoint *best = NULL;
    float *values = NULL;
    yd__result_row row = YD__ZERO;
    YD__TRY(yd__inputs_checkpoint(session, path, &best, err));
    yd__status status = yd__inputs_inference_values(session->device, best, t->model, &values, err);
    yd__checkpoint_close(best);
    if (status == YD__OK) status = yd__trainer_validate(t, values, true, &row, err);
    session->device->ops->free(session->device, values);
    return status;
}

static yd__status yd__trainer_explain_stop(yd__trainer *t, yd__error *err)
{
    const char *last = t->folder ? yd__path_join(&t->arena, t->folder, "weights/last.pt") : NULL;
    if (last && yd__is_file(last))
        return YD__FAIL(err, YD__ERR_INTERRUPTED, "interrupted; to continue: train --resume %s",
                        last);
    return YD__FAIL(err, YD__ERR_INTERRUPTED, "interrupted before the first checkpoint");
}

yd__status yd__trainer_fit(yd__trainer *t, yd__error *err)
{
    const yd__log *log = t->session->log;
    const int first_epoch = t->state.next_epoch;
    const double started = yd__seconds();
    if (t->had_finished) return YD__OK;
    if (t->folder)
        YD__INFO(log, "Training at %d pixels in batches of %d, into %s", t->options.imgsz,
                 t->options.batch_size, t->folder);
    while (!yd__trainer_is_done(t)) {
        yd__status status = yd__trainer_run_epoch(t, err);
        if (status == YD__ERR_INTERRUPTED) return yd__trainer_explain_stop(t, err);
        if (status != YD__OK) return status;
    }
    yd__loader_close(t->loader);
    t->loader = NULL;

    if (t->state.next_epoch < t->options.epochs)
        YD__INFO(log, "Stopping early: epoch %d has stayed the best for %d epochs (--patience)",
                 t->state.stopping_epoch, yd__trainer_idle_epochs(t));
    int epochs = t->state.next_epoch - first_epoch;
    YD__INFO(log, "%d epoch%s completed in %.1f minutes", epochs, epochs == 1 ? "" : "s",
             (yd__seconds() - started) / 60);
    YD__TRY(yd__trainer_validate_best(t, err));
    if (t->folder) YD__INFO(log, "Results saved to %s", t->folder);
    return YD__OK;
}

/* ======== src/run/trainer_files.c ======== */

/* What a training run writes into its folder. */

#include <assert.h>
#include <math.h>
#include <string.h>

static_assert(sizeof(yd__result_row) == YD__CHECKPOINT_RESULT_COLUMNS * sizeof(double),
              "a checkpoint holds the rows as plain numbers");

/* Writes the contents and frees them. */
static yd__status yd__files_put(yd__trainer *t, const char *name, yd__buffer *contents,
                                yd__error *err)
{
    const char *path = yd__path_join(&t->arena, t->folder, name);
    yd__status status =
        path ? yd__make_folders(yd__path_folder(&t->arena, path), err) : YD__FAIL_MEMORY(err);
    if (status == YD__OK) status = yd__file_write(path, contents, err);
    yd__buffer_free(contents);
    return status;
}

static yd__value *yd__files_scaled_hyp(yd__trainer *t)
{
    yd__hyp hyp = t->hyp;
    hyp.box = t->learner.loss.box_gain;
    hyp.obj = t->learner.loss.object_gain;
    hyp.cls = t->learner.loss.class_gain;
    hyp.weight_decay = t->learner.weight_decay;
    yd__value *map = yd__hyp_to_value(&hyp, &t->arena);
    yd__value_set(&t->arena, map, "label_smoothing",
                  yd__value_real(&t->arena, t->options.label_smoothing));
    return map;
}

/* YOLOv5 resumes from opt.yaml, so its users edit that file and expect an effect. */
static void yd__files_warn_if_edited(yd__trainer *t, const char *name, const yd__value *saved)
{
    const char *path = yd__path_join(&t->arena, t->folder, name);
    yd__buffer found = YD__ZERO, written = YD__ZERO;
    yd__error absent;
    yd__yaml_write(saved, &written);
    if (path && !written.failed && yd__file_read(path, SIZE_MAX, &found, &absent) == YD__OK &&
        strcmp(found.data, written.data) != 0)
        YD__WARN(t->session->log,
                 "%s differs from the checkpoint and is not read: a run resumes with its saved "
                 "settings. Give --epochs, --patience, --save-period or --data to change those",
                 path);
    yd__buffer_free(&found);
    yd__buffer_free(&written);
}

void yd__trainer_check_settings_files(yd__trainer *t)
{
    if (!t->folder) return;
    yd__files_warn_if_edited(t, "opt.yaml", t->checkpoint->opt);
    yd__files_warn_if_edited(t, "hyp.yaml", yd__value_get(t->checkpoint->opt, "hyp"));
}

yd__status yd__trainer_write_settings(yd__trainer *t, yd__error *err)
{
    if (!t->folder) return YD__OK;
    t->state.opt = yd__options_to_value(&t->options, &t->hyp, t->folder, &t->arena);
    t->state.hyp = yd__files_scaled_hyp(t);
    t->state.names = t->config.names;
    t->state.optimizer = t->options.optimizer;
    t->state.initial_rate = t->hyp.lr0;
    t->state.weight_decay = t->learner.weight_decay;
    t->state.world_size = yd__group_size(t->session->group);
    if (t->arena.failed) return YD__FAIL_MEMORY(err);

    yd__buffer text = YD__ZERO;
    yd__yaml_write(yd__value_get(t->state.opt, "hyp"), &text);
    YD__TRY(yd__files_put(t, "hyp.yaml", &text, err));
    yd__yaml_write(t->state.opt, &text);
    return yd__files_put(t, "opt.yaml", &text, err);
}

yd__status yd__trainer_write_results(yd__trainer *t, yd__error *err)
{
    if (!t->folder) return YD__OK;
    const char *path = yd__path_join(&t->arena, t->folder, "results.csv");
    return path ? yd__results_write(path, t->rows, t->state.next_epoch, 0, err)
                : YD__FAIL_MEMORY(err);
}

static yd__status yd__files_take_state(yd__trainer *t, yd__error *err)
{
    yd__train_state *state = &t->state;
    YD__TRY(yd__learner_snapshot(&t->learner, state, err));
    for (size_t i = 0; i < yd__model_value_count(t->model); i++)
        if (!isfinite(state->values[i]) || !isfinite(state->ema[i]))
            return YD__FAIL(err, YD__ERR_NUMERIC,
                            "the weights are no longer finite after epoch %d, and were not saved; "
                            "try a lower lr0",
                            state->next_epoch - 1);
    yd__schedule_point next =
        yd__schedule_at(&t->schedule, (int64_t)state->next_epoch * t->schedule.epoch_batches);
    for (int group = 0; group < 3; group++) state->rates[group] = next.rates[group];
    state->momentum = next.momentum;
    state->results = (const double *)(const void *)t->rows;
    state->result_count = state->next_epoch;
    state->finished = yd__trainer_is_done(t);
    return YD__OK;
}

/* last.pt goes last: once it is there, resuming will not make this epoch's other files again. */
yd__status yd__trainer_write_weights(yd__trainer *t, bool is_best, yd__error *err)
{
    if (!t->folder) return YD__OK;
    const int epoch = t->state.next_epoch - 1, period = t->options.save_period;
    yd__buffer file = YD__ZERO;
    YD__TRY(yd__files_take_state(t, err));
    if (is_best) {
        YD__TRY(yd__checkpoint_write_stripped(t->model, &t->state, &file, err));
        YD__TRY(yd__files_put(t, "weights/best.pt", &file, err));
    }
    if (period > 0 && epoch % period == 0) {
        char name[64];
        yd__format(name, sizeof name, "weights/epoch%d.pt", epoch);
        YD__TRY(yd__checkpoint_write_full(t->model, &t->state, &file, err));
        YD__TRY(yd__files_put(t, name, &file, err));
    }
    YD__TRY(yd__checkpoint_write_full(t->model, &t->state, &file, err));
    return yd__files_put(t, "weights/last.pt", &file, err);
}

/* ======== src/run/trainer_setup.c ======== */

/* From options to a run that is ready for its next epoch. Nothing is written until every input has
 * been accepted. */

#include <math.h>
#include <string.h>

static bool yd__setup_leads(const yd__trainer *t)
{
    return yd__group_rank(t->session->group) == 0;
}

static yd__status yd__setup_read_data_config(yd__trainer *t, yd__error *err)
{
    YD__TRY(yd__group_agree(t->session->group, yd__options_hash(&t->options, &t->hyp), "settings",
                            err));
    return yd__data_config_read(t->options.data, t->options.single_cls, &t->arena, t->session->log,
                                &t->config, err);
}

static uint64_t yd__setup_fingerprint(const yd__trainer *t)
{
    return yd__hash(t->train_set->fingerprint, &t->val_set->fingerprint, sizeof(uint64_t));
}

static yd__status yd__setup_scan(yd__trainer *t, yd__error *err)
{
    YD__TRY(yd__inputs_dataset(t->session, &t->config, YD__DATA_TRAIN, t->hyp.copy_paste > 0,
                               &t->train_set, err));
    return yd__inputs_dataset(t->session, &t->config, YD__DATA_VAL, false, &t->val_set, err);
}

static yd__status yd__setup_freeze(yd__trainer *t, yd__error *err)
{
    const yd__freeze *freeze = &t->options.freeze;
    const int layers = t->model->layer_count;
    bool *frozen = YD__ARENA_NEW(&t->arena, bool, layers);
    if (!frozen) return YD__FAIL_MEMORY(err);
    for (int i = 0; freeze->count > 1 && i < freeze->count; i++)
        if (freeze->layers[i] >= layers)
            return YD__FAIL(err, YD__ERR_ARG, "--freeze names layer %d, but the model's last is %d",
                            freeze->layers[i], layers - 1);
    size_t learning = 0;
    for (int layer = 0; layer < layers; layer++)
        frozen[layer] = yd__options_freezes(&t->options, layer);
    for (const yd__entry *entry = t->model->entries;
         entry < t->model->entries + t->model->entry_count; entry++)
        if (entry->section < YD__SECTION_STATISTICS && !frozen[entry->layer])
            learning += entry->count;
    if (learning == 0)
        return YD__FAIL(err, YD__ERR_ARG,
                        "--freeze leaves nothing to train: the model has %d layers", layers);
    t->state.frozen = frozen;
    YD__INFO(t->session->log, "Model: %d layers, %d class%s, %zu parameters, %zu of them trained",
             layers, t->model->class_count, t->model->class_count == 1 ? "" : "es",
             t->model->parameter_count, learning);
    return YD__OK;
}

static yd__status yd__setup_build_model(yd__trainer *t, yd__error *err)
{
    const yd__options *options = &t->options;
    const int classes = t->config.class_count, anchors = (int)rint(t->hyp.anchors);
    const yd__value *yaml = NULL;
    if (!options->weights[0] && !options->cfg[0])
        return YD__FAIL(
            err, YD__ERR_ARG,
            "--weights '' trains from scratch, and needs a model: add --cfg yolov5s.yaml");
    if (options->weights[0])
        YD__TRY(yd__inputs_checkpoint(t->session, options->weights, &t->checkpoint, err));
    if (options->cfg[0]) {
        yd__value *read = NULL;
        YD__TRY(yd__model_yaml_read(options->cfg, &t->arena, t->session->log, &read, err));
        YD__TRY(yd__model_build(read, options->cfg, classes, anchors, &t->model, err));
        yaml = read;
    } else {
        YD__TRY(yd__checkpoint_build_model(t->checkpoint, classes, anchors, &t->model, err));
        yaml = t->checkpoint->yaml;
    }
    const yd__value *written = yd__value_get(yaml, "nc");
    if (yd__value_is_number(written) && written->real != classes)
        YD__INFO(t->session->log, "The dataset's nc=%d replaces the model's nc=%g", classes,
                 written->real);
    return yd__group_agree(t->session->group, yd__model_value_count(t->model), "model", err);
}

static yd__status yd__setup_transfer(const yd__trainer *t, float *values, yd__error *err)
{
    const yd__options *options = &t->options;
    yd__transfer_count count = YD__ZERO;
    YD__TRY(yd__checkpoint_transfer(t->checkpoint, t->model, options->cfg[0] || t->hyp.anchors != 0,
                                    values, &count, err));
    YD__INFO(t->session->log, "Transferred %d/%d items from %s", count.copied, count.total,
             options->weights);
    if (2 * count.copied < count.total)
        YD__WARN(t->session->log, "most of %s does not fit the model %s, and starts from scratch",
                 options->weights, options->cfg);
    return YD__OK;
}

static yd__status yd__setup_fit_anchors(const yd__trainer *t, float *values, yd__error *err)
{
    const yd__model *model = t->model;
    const float *cells = values + model->sections[YD__SECTION_ANCHORS];
    const int count = model->level_count * model->anchor_count;
    float pixels[2 * YD__MAX_LEVELS * YD__MAX_ANCHORS];
    for (int i = 0; i < 2 * count; i++) {
        int stride = model->strides[i / (2 * model->anchor_count)];
        pixels[i] = cells[i] * (float)stride;
    }
    yd__autoanchor_settings settings = {t->options.imgsz, t->hyp.anchor_t,
                                        (uint64_t)t->options.seed, t->session->log};
    bool replaced = false;
    YD__TRY(yd__autoanchor(t->train_set, &settings, pixels, count, &replaced, err));
    if (replaced) yd__model_set_anchors(model, pixels, values);
    return YD__OK;
}

/* Appends the values and then their EMA. As in YOLOv5, the EMA is copied before AutoAnchor and the
 * rounding. */
static yd__status yd__setup_first_values(const yd__trainer *t, yd__buffer *both, yd__error *err)
{
    const size_t count = yd__model_value_count(t->model);
    float *values = (float *)(void *)yd__buffer_extend(both, 2 * count * sizeof(float));
    if (!values) return YD__FAIL_MEMORY(err);
    yd__model_initialise(t->model, (uint64_t)t->options.seed, values);
    if (t->checkpoint) YD__TRY(yd__setup_transfer(t, values, err));
    memcpy(values + count, values, count * sizeof(float));
    if (!t->options.noautoanchor) YD__TRY(yd__setup_fit_anchors(t, values, err));
    yd__round_through_half(values, count);
    return YD__OK;
}

static yd__status yd__setup_open_learner(yd__trainer *t, yd__error *err)
{
    return yd__learner_open(&t->learner, t->session, t->model, &t->options, &t->hyp, &t->state,
                            err);
}

static yd__status yd__setup_start(yd__trainer *t, yd__error *err)
{
    const yd__session *session = t->session;
    YD__TRY(yd__hyp_load(t->options.hyp, session->log, &t->hyp, err));
    YD__TRY(yd__setup_read_data_config(t, err));
    YD__TRY(yd__setup_build_model(t, err));
    YD__TRY(yd__setup_freeze(t, err));
    t->options.imgsz = yd__inputs_image_size(t->model, t->options.imgsz, true, session->log);
    YD__TRY(yd__setup_scan(t, err));
    t->state.last_step = -1;
    t->state.batches_tracked = 1;
    t->state.stopping_fitness = -1;
    t->state.dataset_fingerprint = yd__setup_fingerprint(t);

    /* One rank decides, since two machines' maths libraries may round differently. */
    yd__buffer both = YD__ZERO;
    yd__status status = yd__setup_leads(t) ? yd__setup_first_values(t, &both, err) : YD__OK;
    if (status == YD__OK) status = yd__group_broadcast(session->group, &both, err);
    if (status == YD__OK) {
        t->state.values = (const float *)(void *)both.data;
        t->state.ema = t->state.values + yd__model_value_count(t->model);
        status = yd__setup_open_learner(t, err);
    }
    yd__buffer_free(&both);
    yd__checkpoint_close(t->checkpoint);
    t->checkpoint = NULL;
    if (status != YD__OK || !yd__setup_leads(t)) return status;
    return yd__run_folder_claim(&t->options, &t->arena, &t->folder, err);
}

static yd__status yd__setup_read_saved_run(yd__trainer *t, yd__error *err)
{
    const char *path = "the checkpoint of rank 0";
    if (yd__setup_leads(t))
        YD__TRY(yd__run_folder_find(&t->options, &t->arena, &path, &t->folder, err));
    YD__TRY(yd__inputs_checkpoint(t->session, path, &t->checkpoint, err));
    YD__TRY(yd__checkpoint_check_resumable(t->checkpoint, err));
    YD__TRY(
        yd__options_restore(&t->options, &t->hyp, t->checkpoint->opt, path, t->session->log, err));
    YD__TRY(yd__checkpoint_build_model(t->checkpoint, 0, 0, &t->model, err));
    YD__TRY(yd__checkpoint_read_state(t->checkpoint, t->model, &t->state, err));
    if (t->state.result_count != t->state.next_epoch || t->state.next_batch != 0 ||
        t->state.optimizer != t->options.optimizer)
        return YD__FAIL(err, YD__ERR_RESUME, "%s is damaged: its state and its settings disagree",
                        path);

    size_t rows = (size_t)t->state.result_count;
    t->rows = (yd__result_row *)yd__grow(NULL, &t->row_capacity, rows, sizeof *t->rows);
    if (!t->rows) return YD__FAIL_MEMORY(err);
    if (rows > 0) memcpy(t->rows, t->state.results, rows * sizeof *t->rows);
    return YD__OK;
}

static yd__status yd__setup_resume(yd__trainer *t, yd__error *err)
{
    const yd__log *log = t->session->log;
    YD__TRY(yd__setup_read_saved_run(t, err));
    const char *source = t->checkpoint->source;
    const int ranks = yd__group_size(t->session->group), done = t->state.next_epoch;
    yd__trainer_check_settings_files(t);
    t->had_finished = yd__trainer_is_done(t);
    if (t->had_finished) {
        YD__INFO(log, "%s is finished, after %d epochs; to train it further, add a larger %s",
                 source, done, done < t->options.epochs ? "--patience" : "--epochs");
        return YD__OK;
    }
    YD__INFO(log, "Resuming %s with %d of %d epochs done", source, done, t->options.epochs);
    if (ranks != t->state.world_size)
        YD__INFO(log, "It ran on %d rank%s and now runs on %d%s", t->state.world_size,
                 t->state.world_size == 1 ? "" : "s", ranks,
                 t->options.sync_bn ? "" : ", which changes how BN groups the images");

    YD__TRY(yd__setup_read_data_config(t, err));
    YD__TRY(yd__setup_freeze(t, err));
    YD__TRY(yd__setup_scan(t, err));
    if (t->config.class_count != t->model->class_count ||
        yd__setup_fingerprint(t) != t->state.dataset_fingerprint)
        return YD__FAIL(err, YD__ERR_RESUME,
                        "the classes, images or labels of %s are not those that %s was trained on; "
                        "to learn from them, start a new run with that file as --weights",
                        t->options.data, source);
    return yd__setup_open_learner(t, err);
}

static yd__status yd__setup_caches(yd__trainer *t, yd__error *err)
{
    const yd__options *options = &t->options;
    size_t budget = yd__cache_budget(yd__group_local_size(t->session->group));
    if (options->cache == YD__CACHE_OPTION_RAM)
        YD__TRY(yd__cache_create(t->train_set, options->imgsz, &budget, t->session->log,
                                 &t->train_cache, err));
    if (options->cache != YD__CACHE_OPTION_NONE && !options->noval)
        YD__TRY(yd__cache_create(t->val_set, options->imgsz, &budget, t->session->log,
                                 &t->val_cache, err));
    return YD__OK;
}

static yd__status yd__setup_loader(yd__trainer *t, yd__error *err)
{
    const yd__hyp *hyp = &t->hyp;
    yd__loader_settings settings = {t->train_set, t->options.imgsz, t->session->workers,
                                    t->train_cache, yd__inputs_loader_memory(t->session->device)};
    yd__train_stream stream = YD__ZERO;
    stream.augment.hsv_h = hyp->hsv_h;
    stream.augment.hsv_s = hyp->hsv_s;
    stream.augment.hsv_v = hyp->hsv_v;
    stream.augment.degrees = hyp->degrees;
    stream.augment.translate = hyp->translate;
    stream.augment.scale = hyp->scale;
    stream.augment.shear = hyp->shear;
    stream.augment.perspective = hyp->perspective;
    stream.augment.flipud = hyp->flipud;
    stream.augment.fliplr = hyp->fliplr;
    stream.augment.mosaic = hyp->mosaic;
    stream.augment.mixup = hyp->mixup;
    stream.seed = (uint64_t)t->options.seed;
    stream.batch_size = t->options.batch_size;
    stream.rank = yd__group_rank(t->session->group);
    stream.world_size = yd__group_size(t->session->group);
    stream.first_epoch = t->state.next_epoch;
    stream.first_batch = t->state.next_batch;
    stream.epochs = t->options.epochs;
    return yd__loader_open_train(&settings, &stream, &t->loader, err);
}

yd__status yd__trainer_open(yd__trainer *t, const yd__session *session, const yd__options *options,
                            yd__error *err)
{
    memset(t, 0, sizeof *t);
    t->session = session;
    t->options = *options;
    yd__group_set_phase(session->group, "setting up");
    YD__TRY(yd__group_agree(session->group, options->resume != NULL, "use of --resume", err));
    YD__TRY(options->resume ? yd__setup_resume(t, err) : yd__setup_start(t, err));
    if (t->had_finished) return YD__OK;

    t->schedule.hyp = &t->hyp;
    t->schedule.epochs = t->options.epochs;
    t->schedule.epoch_batches = YD__CEIL_DIV(t->train_set->image_count, t->options.batch_size);
    t->schedule.batch_size = t->options.batch_size;
    t->schedule.cosine = t->options.cos_lr;
    t->schedule.warms_momentum = t->options.optimizer == YD__SGD;
    YD__TRY(yd__setup_caches(t, err));
    YD__TRY(yd__setup_loader(t, err));
    YD__TRY(yd__trainer_write_settings(t, err));
    /* A run that was killed may have written a row that its checkpoint does not hold. */
    return options->resume ? yd__trainer_write_results(t, err) : YD__OK;
}

void yd__trainer_close(yd__trainer *t)
{
    yd__learner_close(&t->learner); /* first: the device may still be reading a batch */
    yd__loader_close(t->loader);
    yd__cache_destroy(t->train_cache);
    yd__cache_destroy(t->val_cache);
    yd__dataset_free(t->train_set);
    yd__dataset_free(t->val_set);
    yd__model_free(t->model);
    yd__checkpoint_close(t->checkpoint);
    yd__free(t->rows);
    yd__arena_free(&t->arena);
}

/* ======== src/run/val.c ======== */


#include <string.h>

/* From this many classes on, their rows take --verbose. */
enum { YD__VAL_MANY_CLASSES = 50 };

typedef struct yd__val {
    const yd__session *session;
    yd__options *options;
    yd__arena arena;
    yd__checkpoint *checkpoint;
    yd__model *model;
    float *values; /* on the device */
    yd__net *net;
    yd__data_config config;
    yd__dataset *dataset;
    yd__validation result;
} yd__val;

static yd__status yd__val_load_model(yd__val *val, yd__error *err)
{
    yd__device *device = val->session->device;
    YD__TRY(yd__inputs_checkpoint(val->session, val->options->weights, &val->checkpoint, err));
    YD__TRY(yd__checkpoint_build_model(val->checkpoint, 0, 0, &val->model, err));
    YD__TRY(yd__net_create(val->model, device, NULL, &val->net, err));
    return yd__inputs_inference_values(device, val->checkpoint, val->model, &val->values, err);
}

static yd__status yd__val_check_classes(const yd__val *val, yd__error *err)
{
    const yd__data_config *config = &val->config;
    if (config->single_class) return YD__OK;
    if (config->class_count != val->model->class_count)
        return YD__FAIL(err, YD__ERR_INPUT,
                        "%s has %d classes but %s has %d; pass the --data that these weights were "
                        "trained on, or --single-cls to ignore classes",
                        val->options->weights, val->model->class_count, config->path,
                        config->class_count);
    for (int id = 0; id < config->class_count; id++) {
        if (strcmp(config->names[id], val->checkpoint->names[id]) == 0) continue;
        YD__WARN(val->session->log,
                 "class %d is '%s' in %s but '%s' in %s; classes are matched by number", id,
                 val->checkpoint->names[id], val->options->weights, config->names[id],
                 config->path);
        break;
    }
    return YD__OK;
}

static yd__data_split yd__val_split(yd__split_option task)
{
    switch (task) {
    case YD__SPLIT_OPTION_TRAIN: return YD__DATA_TRAIN;
    case YD__SPLIT_OPTION_TEST: return YD__DATA_TEST;
    default: return YD__DATA_VAL;
    }
}

static yd__status yd__val_take_inputs(yd__val *val, yd__error *err)
{
    const yd__session *session = val->session;
    yd__options *options = val->options;
    YD__TRY(yd__group_agree(session->group, yd__options_hash(options, NULL), "settings", err));
    YD__TRY(yd__data_config_read(options->data, options->single_cls, &val->arena, session->log,
                                 &val->config, err));
    YD__TRY(yd__val_load_model(val, err));
    YD__TRY(yd__val_check_classes(val, err));
    options->imgsz = yd__inputs_image_size(val->model, options->imgsz, false, session->log);
    return yd__inputs_dataset(session, &val->config, yd__val_split(options->task), false,
                              &val->dataset, err);
}

static yd__status yd__val_measure(yd__val *val, yd__error *err)
{
    const yd__options *options = val->options;
    yd__validation_settings settings = YD__ZERO;
    settings.dataset = val->dataset;
    settings.image_size = options->imgsz;
    settings.batch_size = options->batch_size;
    settings.nms.score_threshold = (float)options->conf_thres;
    settings.nms.iou_threshold = options->iou_thres;
    settings.nms.max_detections = options->max_det;
    settings.nms.single_class = options->single_cls;
    if (options->conf_thres > 0.001)
        YD__WARN(val->session->log,
                 "--conf-thres %g cuts the precision-recall curves short, so this mAP cannot be "
                 "compared with one at the usual 0.001",
                 options->conf_thres);
    return yd__validate(val->session, val->model, val->net, val->values, &settings, &val->result,
                        err);
}

/* On rank 0, which always has an image. */
static yd__status yd__val_report(const yd__val *val, const char *folder, yd__error *err)
{
    const yd__log *log = val->session->log;
    const yd__metrics *metrics = &val->result.metrics;
    yd__report_table(log, metrics, val->config.names,
                     val->options->verbose || metrics->class_count < YD__VAL_MANY_CLASSES);

    const yd__validation_time *time = &val->result.time;
    double to_ms = 1e3 / time->images;
    YD__INFO(log, "Speed: %.1f ms loading, %.1f ms inference, %.1f ms NMS per image%s",
             time->loading * to_ms, time->inference * to_ms, time->nms * to_ms,
             yd__group_size(val->session->group) > 1 ? " on each rank" : "");
    YD__TRY(yd__report_write(folder, metrics, val->config.names, err));
    YD__INFO(log, "Results saved to %s", folder);
    return YD__OK;
}

static yd__status yd__val_run(yd__val *val, yd__error *err)
{
    bool leads = yd__group_rank(val->session->group) == 0;
    const char *folder = NULL;
    YD__TRY(yd__val_take_inputs(val, err));
    if (leads) YD__TRY(yd__run_folder_claim(val->options, &val->arena, &folder, err));
    YD__TRY(yd__val_measure(val, err));
    return leads ? yd__val_report(val, folder, err) : YD__OK;
}

yd__status yd__val_command(const yd__session *session, yd__options *options, yd__error *err)
{
    yd__val val = YD__ZERO;
    val.session = session;
    val.options = options;
    yd__status status = yd__val_run(&val, err);

    yd__metrics_free(&val.result.metrics);
    yd__dataset_free(val.dataset);
    yd__net_destroy(val.net);
    session->device->ops->free(session->device, val.values);
    yd__model_free(val.model);
    yd__checkpoint_close(val.checkpoint);
    yd__arena_free(&val.arena);
    return status;
}

/* ======== src/run/validator.c ======== */

/* A rank takes one run of the validation order and cuts it into chunks. The device works on a chunk
 * while the host judges the one before. What the ranks gather is per image and in that order, so
 * nothing after it can tell how the images were shared. */

#include <string.h>

/* A chunk that has left the device. */
typedef struct yd__validator_output {
    const yd__batch *batch; /* held from the loader; NULL when there is no such chunk */
    const yd__val_image *images;
    float *rows; /* from alloc_host: image i has rows [row_starts[i], row_starts[i + 1]) */
    size_t *row_starts;
    size_t row_capacity;
    yd__truth *truths; /* one per label of the batch */
    size_t truth_capacity;
    yd__buffer *verdicts; /* per image */
} yd__validator_output;

typedef struct yd__validator {
    const yd__session *session;
    const yd__model *model;
    const yd__validation_settings *settings;
    yd__device *device;
    yd__net *net;
    yd__arena arena;

    yd__val_image *order;
    yd__slice share;
    yd__val_chunk *chunks;
    int chunk_count, largest_chunk;
    size_t most_rows; /* that a chunk can decode to */
    yd__loader *loader;

    float *device_rows;
    int32_t *device_row_counts;
    yd__loss_sums *device_sums;
    int32_t *row_counts; /* from alloc_host: of the chunk on the device */
    yd__loss_sums *sums; /* from alloc_host: (image of the share, level) */

    yd__pool *pool;
    yd__nms *nms; /* per thread */
    yd__validator_output output;
    yd__buffer verdicts; /* of the share so far */
    yd__validation_time time;
} yd__validator;

static size_t yd__validator_row_size(const yd__validator *v)
{
    return YD__SLOT_CLASSES + (size_t)v->model->class_count;
}

static bool yd__validator_must_stop(const yd__validator *v)
{
    return v->session->stop_signal && *v->session->stop_signal > 0;
}

/* The heads for an image's padded shape, without their data. */
static yd__heads yd__validator_head_shapes(const yd__model *model, const yd__val_image *image)
{
    yd__heads heads = YD__ZERO;
    heads.level_count = model->level_count;
    heads.anchor_count = model->anchor_count;
    heads.class_count = model->class_count;
    for (int level = 0; level < model->level_count; level++) {
        heads.levels[level].h = image->height / model->strides[level];
        heads.levels[level].w = image->width / model->strides[level];
    }
    return heads;
}

/* Cuts `count` images of one shape into the fewest chunks that fit, as even as can be. */
static yd__status yd__validator_add_chunks(yd__validator *v, int first, int count, yd__error *err)
{
    const yd__val_image *image = &v->order[first];
    yd__net_shape shape = {false, 1, image->height, image->width};
    size_t image_bytes = 0;
    YD__TRY(yd__net_measure(v->net, &shape, &image_bytes, err));
    size_t fitting = v->device->chunk_bytes / YD__MAX(image_bytes, 1);
    int chunks = fitting == 0 ? count : (int)YD__CEIL_DIV((size_t)count, fitting);

    yd__heads heads = yd__validator_head_shapes(v->model, image);
    for (int i = 0; i < chunks; i++) {
        yd__slice slice = yd__batch_split(count, i, chunks);
        yd__val_chunk chunk = {first + slice.first, slice.count};
        v->chunks[v->chunk_count++] = chunk;
        v->largest_chunk = YD__MAX(v->largest_chunk, chunk.count);
        v->most_rows = YD__MAX(v->most_rows, chunk.count * yd__image_slots(&heads));
    }
    return YD__OK;
}

static yd__status yd__validator_plan(yd__validator *v, yd__error *err)
{
    const yd__validation_settings *settings = v->settings;
    YD__TRY(yd__val_order(settings->dataset, settings->image_size, v->model->grid_size,
                          settings->batch_size, &v->order, err));
    v->share = yd__batch_split(settings->dataset->image_count, yd__group_rank(v->session->group),
                               yd__group_size(v->session->group));
    v->chunks = YD__ARENA_NEW(&v->arena, yd__val_chunk, v->share.count);
    if (!v->chunks) return YD__FAIL_MEMORY(err);

    int end = v->share.first + v->share.count;
    for (int first = v->share.first, next = first; first < end; first = next) {
        while (next < end && v->order[next].height == v->order[first].height &&
               v->order[next].width == v->order[first].width)
            next++;
        YD__TRY(yd__validator_add_chunks(v, first, next - first, err));
    }
    return YD__OK;
}

static yd__status yd__validator_allocate(yd__validator *v, yd__error *err)
{
    yd__device *device = v->device;
    size_t images = (size_t)v->largest_chunk;
    size_t sum_bytes = v->model->level_count * sizeof(yd__loss_sums);
    v->device_rows = (float *)device->ops->alloc(device, v->most_rows * yd__validator_row_size(v) *
                                                             sizeof(float));
    v->device_row_counts = (int32_t *)device->ops->alloc(device, images * sizeof(int32_t));
    v->device_sums = (yd__loss_sums *)device->ops->alloc(device, images * sum_bytes);
    if (!v->device_rows || !v->device_row_counts || !v->device_sums)
        return YD__FAIL(err, YD__ERR_MEMORY, "out of memory for validation on %s; lower --imgsz",
                        device->description);

    YD__TRY(yd__pool_create(YD__MIN(v->session->threads, v->largest_chunk), &v->pool, err));
    v->nms = YD__ARENA_NEW(&v->arena, yd__nms, yd__pool_size(v->pool));
    v->output.row_starts = YD__ARENA_NEW(&v->arena, size_t, images + 1);
    v->output.verdicts = YD__ARENA_NEW(&v->arena, yd__buffer, images);
    v->row_counts = (int32_t *)device->ops->alloc_host(device, images * sizeof(int32_t));
    v->sums = (yd__loss_sums *)device->ops->alloc_host(device, v->share.count * sum_bytes);
    return v->arena.failed || !v->row_counts || !v->sums ? YD__FAIL_MEMORY(err) : YD__OK;
}

static yd__status yd__validator_open_loader(yd__validator *v, yd__error *err)
{
    yd__loader_settings settings = YD__ZERO;
    settings.dataset = v->settings->dataset;
    settings.image_size = v->settings->image_size;
    settings.workers = v->session->workers;
    settings.cache = v->settings->cache;
    settings.memory = yd__inputs_loader_memory(v->device);
    return yd__loader_open_val(&settings, v->order, v->chunks, v->chunk_count, &v->loader, err);
}

static void yd__validator_close(yd__validator *v)
{
    /* These wait for the queue, which may still be reading the loader's batches. */
    yd__device *device = v->device;
    device->ops->free(device, v->device_rows);
    device->ops->free(device, v->device_row_counts);
    device->ops->free(device, v->device_sums);
    device->ops->free_host(device, v->row_counts);
    device->ops->free_host(device, v->sums);
    device->ops->free_host(device, v->output.rows);
    yd__loader_close(v->loader);

    for (int i = 0; v->nms && i < yd__pool_size(v->pool); i++) yd__nms_free(&v->nms[i]);
    for (int i = 0; v->output.verdicts && i < v->largest_chunk; i++)
        yd__buffer_free(&v->output.verdicts[i]);
    yd__pool_destroy(v->pool);
    yd__buffer_free(&v->verdicts);
    yd__free(v->output.truths);
    yd__free(v->order);
    yd__arena_free(&v->arena);
}

/* Queues all the device's work on a chunk, up to the download of its loss and its row counts. */
static yd__status yd__validator_queue(yd__validator *v, const yd__val_chunk *chunk,
                                      const yd__batch *batch, yd__error *err)
{
    yd__device *device = v->device;
    yd__net_shape shape = {false, batch->count, batch->height, batch->width};
    YD__TRY(yd__net_prepare(v->net, &shape, err));
    YD__TRY(yd__net_feed(v->net, batch, err));
    yd__net_forward(v->net, 0);

    yd__loss_op loss = yd__net_loss_op(v->net);
    if (v->settings->loss) {
        size_t levels = (size_t)v->model->level_count;
        loss.settings = *v->settings->loss;
        loss.image_sums = v->device_sums;
        device->ops->loss(device, &loss);
        device->ops->download(device, v->sums + (chunk->first - v->share.first) * levels,
                              v->device_sums, chunk->count * levels * sizeof(yd__loss_sums));
    }
    yd__decode_op decode = {loss.heads, v->settings->nms.score_threshold, v->device_rows,
                            v->device_row_counts};
    device->ops->decode(device, &decode);
    device->ops->download(device, v->row_counts, v->device_row_counts,
                          chunk->count * sizeof(int32_t));
    return YD__OK;
}

/* Makes the queued chunk the output. Only the rows that passed the threshold are downloaded. */
static yd__status yd__validator_fetch(yd__validator *v, const yd__val_chunk *chunk,
                                      const yd__batch *batch, yd__error *err)
{
    yd__device *device = v->device;
    yd__validator_output *output = &v->output;
    YD__TRY(yd__device_finish(device, err));
    for (int i = 0; i < chunk->count; i++)
        output->row_starts[i + 1] = output->row_starts[i] + v->row_counts[i];

    size_t row_size = yd__validator_row_size(v), rows = output->row_starts[chunk->count];
    if (!output->rows || rows > output->row_capacity) {
        device->ops->free_host(device, output->rows);
        output->row_capacity = YD__MIN(2 * rows + 1, v->most_rows);
        output->rows = (float *)device->ops->alloc_host(device, output->row_capacity * row_size *
                                                                    sizeof(float));
        if (!output->rows) return YD__FAIL_MEMORY(err);
    }

    output->batch = batch;
    output->images = &v->order[chunk->first];
    yd__heads heads = yd__validator_head_shapes(v->model, output->images);
    for (int i = 0; i < chunk->count; i++)
        device->ops->download(device, output->rows + output->row_starts[i] * row_size,
                              v->device_rows + i * yd__image_slots(&heads) * row_size,
                              v->row_counts[i] * row_size * sizeof(float));
    return yd__device_finish(device, err);
}

static yd__truth yd__validator_truth(const yd__label *label, const yd__val_image *image,
                                     const yd__frame *frame)
{
    float width = (float)image->width, height = (float)image->height;
    yd__corners box = yd__corners_around(label->x * width, label->y * height, label->w * width,
                                         label->h * height);
    yd__truth truth = {yd__frame_restore(frame, box), label->class_id, 0};
    return truth;
}

static void yd__validator_judge_image(void *context, int index, int thread)
{
    const yd__validator *v = (const yd__validator *)context;
    const yd__validator_output *output = &v->output;
    const yd__val_image *image = &output->images[index];
    const yd__dataset_image *original = &v->settings->dataset->images[image->image];
    yd__frame frame = {image->pad_x, image->pad_y, image->gain, (float)original->width,
                       (float)original->height};
    int first = output->batch->label_starts[index], end = output->batch->label_starts[index + 1];
    for (int i = first; i < end; i++)
        output->truths[i] = yd__validator_truth(&output->batch->labels[i], image, &frame);

    yd__nms *nms = &v->nms[thread];
    yd__buffer *verdicts = &output->verdicts[index];
    const size_t *starts = &output->row_starts[index];
    verdicts->size = 0;
    verdicts->failed =
        !yd__nms_run(nms, &v->settings->nms, output->rows + starts[0] * yd__validator_row_size(v),
                     (int)(starts[1] - starts[0]), v->model->class_count);
    for (int i = 0; i < nms->count; i++) {
        yd__detection detection = nms->detections[i];
        detection.box = yd__frame_restore(&frame, detection.box);
        yd__verdict verdict = yd__match(&detection, output->truths + first, end - first);
        yd__buffer_append(verdicts, &verdict, sizeof verdict);
    }
}

/* Turns the output, if there is one, into verdicts, and gives its batch back. */
static yd__status yd__validator_judge(yd__validator *v, yd__error *err)
{
    yd__validator_output *output = &v->output;
    if (!output->batch) return YD__OK;
    double started = yd__seconds();
    int images = output->batch->count;
    void *truths = yd__grow(output->truths, &output->truth_capacity,
                            output->batch->label_starts[images], sizeof(yd__truth));
    if (!truths) return YD__FAIL_MEMORY(err);
    output->truths = (yd__truth *)truths;

    yd__pool_run(v->pool, images, yd__validator_judge_image, v);
    for (int i = 0; i < images; i++) {
        yd__buffer_append(&v->verdicts, output->verdicts[i].data, output->verdicts[i].size);
        if (output->verdicts[i].failed || v->verdicts.failed) return YD__FAIL_MEMORY(err);
    }
    output->batch = NULL;
    yd__loader_release(v->loader);
    v->time.images += images;
    v->time.nms += yd__seconds() - started;
    return YD__OK;
}

/* The progress line takes this rank's pace for that of all, which spares a collective per chunk. */
static yd__status yd__validator_run_share(yd__validator *v, float *values, yd__progress *progress,
                                          yd__error *err)
{
    YD__TRY(yd__validator_allocate(v, err));
    YD__TRY(yd__validator_open_loader(v, err));
    double started = yd__seconds();
    yd__net_load(v->net, values, false);
    for (int i = 0; i < v->chunk_count && !yd__validator_must_stop(v); i++) {
        const yd__batch *batch = NULL;
        double asked = yd__seconds();
        YD__TRY(yd__loader_next(v->loader, &batch, err));
        v->time.loading += yd__seconds() - asked;

        const yd__val_chunk *chunk = &v->chunks[i];
        YD__TRY(yd__validator_queue(v, chunk, batch, err));
        YD__TRY(yd__validator_judge(v, err));
        YD__TRY(yd__validator_fetch(v, chunk, batch, err));
        int done = chunk->first + chunk->count - v->share.first;
        yd__progress_update(progress, progress->total * done / v->share.count, NULL);
    }
    YD__TRY(yd__validator_judge(v, err));
    v->time.inference = yd__seconds() - started - v->time.loading - v->time.nms;
    return YD__OK;
}

static yd__status yd__validator_gather_metrics(const yd__validator *v, yd__metrics *metrics,
                                               yd__error *err)
{
    const yd__dataset *dataset = v->settings->dataset;
    int classes = v->settings->nms.single_class ? 1 : v->model->class_count;
    YD__TRY(yd__metrics_create(dataset->image_count, classes, metrics, err));
    for (size_t i = 0; i < dataset->label_count; i++)
        metrics->classes[dataset->labels[i].class_id].instances++;

    yd__buffer all = YD__ZERO;
    yd__status status = yd__group_gather(v->session->group, &v->verdicts, &all, NULL, err);
    if (status == YD__OK)
        status = yd__metrics_compute(metrics, (yd__verdict *)(void *)all.data,
                                     all.size / sizeof(yd__verdict), err);
    yd__buffer_free(&all);
    return status;
}

/* `sums` is (image, level), for the whole validation order. */
static void yd__validator_mean_loss(const yd__validator *v, const yd__loss_sums *sums,
                                    double loss[YD__LOSS_TERMS])
{
    int images = v->settings->dataset->image_count, batches = 0;
    for (int first = 0, next = 0; first < images; first = next, batches++) {
        while (next < images && v->order[next].batch == v->order[first].batch) next++;
        yd__heads heads = yd__validator_head_shapes(v->model, &v->order[first]);
        double terms[YD__LOSS_TERMS];
        yd__loss_terms(v->settings->loss, &heads, sums + (size_t)first * heads.level_count,
                       next - first, next - first, NULL, terms);
        for (int term = 0; term < YD__LOSS_TERMS; term++) loss[term] += terms[term];
    }
    for (int term = 0; term < YD__LOSS_TERMS; term++) loss[term] /= batches;
}

static yd__status yd__validator_gather_loss(const yd__validator *v, double loss[YD__LOSS_TERMS],
                                            yd__error *err)
{
    yd__buffer mine = YD__ZERO, all = YD__ZERO;
    yd__buffer_append(&mine, v->sums,
                      (size_t)v->share.count * v->model->level_count * sizeof(yd__loss_sums));
    yd__status status = mine.failed ? YD__FAIL_MEMORY(err)
                                    : yd__group_gather(v->session->group, &mine, &all, NULL, err);
    if (status == YD__OK) yd__validator_mean_loss(v, (const yd__loss_sums *)(void *)all.data, loss);
    yd__buffer_free(&mine);
    yd__buffer_free(&all);
    return status;
}

static yd__status yd__validator_run(yd__validator *v, float *values, yd__validation *result,
                                    yd__error *err)
{
    yd__progress progress;
    yd__progress_start(&progress, v->session->log, "validating", 0,
                       v->settings->dataset->image_count);
    YD__TRY(yd__validator_plan(v, err));
    if (v->share.count > 0) YD__TRY(yd__validator_run_share(v, values, &progress, err));
    YD__TRY(yd__session_check_stop(v->session, err));
    YD__TRY(yd__validator_gather_metrics(v, &result->metrics, err));
    if (v->settings->loss) YD__TRY(yd__validator_gather_loss(v, result->loss, err));
    result->time = v->time;
    yd__progress_finish(&progress, NULL);
    return YD__OK;
}

yd__status yd__validate(const yd__session *session, const yd__model *model, yd__net *net,
                        float *values, const yd__validation_settings *settings,
                        yd__validation *result, yd__error *err)
{
    yd__validator validator = YD__ZERO;
    validator.session = session;
    validator.model = model;
    validator.settings = settings;
    validator.device = session->device;
    validator.net = net;
    memset(result, 0, sizeof *result);
    yd__group_set_phase(session->group, "validating");

    yd__status status = yd__validator_run(&validator, values, result, err);
    if (status != YD__OK) yd__metrics_free(&result->metrics);
    yd__validator_close(&validator);
    return status;
}

/* ======== private macros end here ======== */

#undef YD__BASE_ERROR_H
#undef YD__BASE_COMMON_H
#undef YD__SHARED
#undef YD__PORTABLE
#undef YD__ZERO
#undef YD__PRINTF
#undef YD__COUNT
#undef YD__MIN
#undef YD__MAX
#undef YD__CEIL_DIV
#undef YD__ROUND_UP
#undef YD__PI
#undef YD__FAIL
#undef YD__FAIL_ERRNO
#undef YD__FAIL_MEMORY
#undef YD__TRY
#undef YD__BASE_TEXT_H
#undef YD__BASE_MEMORY_H
#undef YD__NEW
#undef YD__ARENA_NEW
#undef YD__BASE_FILE_H
#undef YD__BASE_HALF_H
#undef YD__BASE_LOG_H
#undef YD__INFO
#undef YD__WARN
#undef YD__BASE_PROGRESS_H
#undef YD__BASE_THREAD_H
#undef YD__PROGRESS_INTERVAL
#undef YD__BASE_RANDOM_H
#undef YD__POOL_LINGER_SECONDS
#undef YD__BASE_UTF8_H
#undef YD__BASE_VALUE_H
#undef YD__BASE_YAML_H
#undef YD__BASE_YAML_SCALAR_H
#undef YD__YAML_FAIL_AT
#undef YD__YAML_FAIL
#undef YD__YAML_WORD_START
#undef YD__FORMAT_CRC_H
#undef YD__FORMAT_BYTES_H
#undef YD__FORMAT_JSON_H
#undef YD__FORMAT_PICKLE_MACHINE_H
#undef YD__FORMAT_PICKLE_H
#undef YD__FORMAT_TENSOR_H
#undef YD__PICKLE_FAIL
#undef YD__FORMAT_TORCH_H
#undef YD__FORMAT_ZIP_H
#undef YD__DIST_DOOR_H
#undef YD__DIST_SOCKET_H
#undef YD__WIRE_MAGIC
#undef YD__DIST_GROUP_H
#undef YD__DIST_LAUNCH_H
#undef YD__LAUNCHER_VARIABLE
#undef YD__LISTENER_VARIABLE
#undef YD__JOIN_SECONDS
#undef YD__SILENCE_SECONDS
#undef YD__DIST_RING_H
#undef YD__DIST_MESH_H
#undef YD__DIST_WATCH_H
#undef YD__DIST_RENDEZVOUS_H
#undef YD__GROUP_DEFINE_SUMMAND
#undef YD__MESH_SPIN_SECONDS
#undef YD__RENDEZVOUS_ANSWER_SECONDS
#undef YD__DIST_SPAWN_H
#undef YD__SPAWN_ADDRESS
#undef YD__SPAWN_GRACE_SECONDS
#undef YD__SPAWN_ECHO_SECONDS
#undef YD__DIST_SPLIT_H
#undef YD__WATCH_LONGEST_BEAT_SECONDS
#undef YD__WATCH_FAREWELL_SECONDS
#undef YD__WATCH_BEATS_PER_TIMEOUT
#undef YD__DATA_AUTOANCHOR_H
#undef YD__DATA_DATASET_H
#undef YD__DATA_CONFIG_H
#undef YD__DATA_LABEL_H
#undef YD__ANCHOR_GOOD_RECALL
#undef YD__ANCHOR_MIN_SIDE
#undef YD__DATA_CACHE_H
#undef YD__DATA_RESIZE_H
#undef YD__DATA_PICTURE_H
#undef YD__DATA_RECIPE_H
#undef YD__DATA_PATH_H
#undef YD__CONFIG_KEYS
#undef YD__DATA_LABEL_FILE_H
#undef YD__DATA_LISTING_H
#undef YD__DATA_PROBE_H
#undef YD__DATA_FETCH_H
#undef YD__DATA_SAMPLE_H
#undef YD__DATA_AUGMENT_H
#undef YD__DATA_JPEG_H
#undef YD__DATA_LINES_H
#undef YD__DATA_LOADER_H
#undef YD__DATA_BATCH_H
#undef YD__DATA_VAL_ORDER_H
#undef YD__DATA_STB_H
#undef YD__PROBE_REJECT
#undef YD__DATA_WARP_H
#undef YD__WARP_MAX_SHRINK
#undef YD__WARP_MAX_SHIFT
#undef YD__MODEL_BLUEPRINT_H
#undef YD__MODEL_LAYER_H
#undef YD__BN_EPSILON
#undef YD__BN_MOMENTUM
#undef YD__MODEL_BLUEPRINT_ARGUMENTS_H
#undef YD__BLUEPRINT_FAIL
#undef YD__MODEL_BUILTIN_H
#undef YD__MODEL_LOSS_H
#undef YD__MODEL_ASSIGN_H
#undef YD__MODEL_SLOT_H
#undef YD__MODEL_BACKEND_H
#undef YD__CLIP_NORM
#undef YD__ADAM_BETA2
#undef YD__ADAM_EPSILON
#undef YD__MODEL_CIOU_H
#undef YD__CIOU_EPSILON
#undef YD__MODEL_MODEL_H
#undef YD__MODEL_MODULE_H
#undef YD__MODEL_NET_H
#undef YD__MODEL_PLAN_H
#undef YD__CPU_OPS_H
#undef YD__CPU_DEVICE_H
#undef YD__CPU_SLABS_H
#undef YD__CPU_KERNELS_H
#undef YD__CPU_SWEEP_H
#undef YD__CPU_DECODE_H
#undef YD__CPU_LOSS_H
#undef YD__CPU_RENDER_H
#undef YD__ISA
#undef YD__LANES
#undef YD__TILE_VECTORS
#undef YD__TARGET
#undef YD__FMA
#undef YD__LOWER
#undef YD__HIGHER
#undef YD__AVX2_MASK
#undef YD__LOAD_PART
#undef YD__STORE_PART
#undef YD__PASTE_NOW
#undef YD__PASTE
#undef YD__SIMD
#undef YD__QUOTE_NOW
#undef YD__QUOTE
#undef YD__KERNEL
#undef YD__SIMD_INLINE
#undef YD__VECTOR
#undef YD__BITS
#undef YD__UNROLL
#undef YD__TILE_ROWS
#undef YD__BY_WIDTH
#undef YD__EACH_VECTOR
#undef YD__AT
#undef YD__SUM_CHANNELS
#undef YD__AVX512_MASK
#undef YD__MODEL_UPDATE_MATH_H
#undef YD__DATA_PIXEL_H
#undef YD__EVAL_MATCH_H
#undef YD__EVAL_DETECTION_H
#undef YD__MATCH_EPSILON
#undef YD__EVAL_METRICS_H
#undef YD__EVAL_NMS_H
#undef YD__NMS_CLASS_SHIFT
#undef YD__EVAL_REPORT_H
#undef YD__RUN_BENCH_H
#undef YD__RUN_SESSION_H
#undef YD__RUN_OPTIONS_H
#undef YD__RUN_HYP_H
#undef YD__RUN_INPUTS_H
#undef YD__RUN_CHECKPOINT_H
#undef YD__RUN_LEARNER_H
#undef YD__RUN_SCHEDULE_H
#undef YD__RUN_CHECKPOINT_MODULES_H
#undef YD__RUN_CONSOLE_H
#undef YD__CONSOLE_PLAIN_INTERVAL
#undef YD__CONSOLE_ERASE_LINE
#undef YD__RUN_OPTION_TABLE_H
#undef YD__HYP_FIELD
#undef YD__RUN_TRAINER_H
#undef YD__RUN_RESULTS_H
#undef YD__RUN_VAL_H
#undef YD__ROW
#undef YD__ROW_SWITCH
#undef YD__ROW_REFUSED
#undef YD__RUN_RUN_FOLDER_H
#undef YD__SCHEDULE_NOMINAL_BATCH
#undef YD__SCHEDULE_LEAST_WARMUP
#undef YD__RUN_VALIDATOR_H

#endif /* YOLODIST_IMPLEMENTATION */
