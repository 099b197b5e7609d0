/* A failure is a status, returned, and a message, left in the caller's yd_error. */
#ifndef YD__BASE_ERROR_H
#define YD__BASE_ERROR_H

#include "base/api.h"
#include "base/common.h"

#include <errno.h>

YD__SHARED void yd__error_set(yd_error *err, const char *format, ...) YD__PRINTF(2);
/* Appends ": " and the system's text for `code`, which it returns and leaves in errno. */
YD__SHARED int yd__error_set_errno(yd_error *err, int code, const char *format, ...) YD__PRINTF(3);
/* Puts context and ": " before the message that is already there. */
YD__SHARED void yd__error_prefix(yd_error *err, const char *format, ...) YD__PRINTF(2);

/* Whether the errno means that memory or descriptors ran out. It then says nothing about the file,
 * which must not be treated as absent or damaged. */
static inline bool yd__is_resource_exhausted(int code)
{
    return code == ENOMEM || code == EMFILE || code == ENFILE;
}

/* Macros, so that compilers and analysers see which status comes back. */
#define YD__FAIL(err, status, ...) (yd__error_set(err, __VA_ARGS__), (status))
#define YD__FAIL_ERRNO(err, code, ...)                                                             \
    (yd__error_set_errno(err, code, __VA_ARGS__) == ENOMEM ? YD_ERR_MEMORY : YD_ERR_IO)
#define YD__FAIL_MEMORY(err) YD__FAIL(err, YD_ERR_MEMORY, "out of memory")

/* Returns a failure at once. Only for functions that hold nothing to release. */
#define YD__TRY(call)                                                                              \
    do {                                                                                           \
        yd_status yd__tried = (call);                                                              \
        if (yd__tried != YD_OK) return yd__tried;                                                  \
    } while (0)

/* A public function begins with this. Its caller's `error` may be NULL, but the `err` that this
 * declares, like that of every private function, never is. */
#define YD__API_BEGIN(error) yd_error yd__unread, *const err = (error) ? (error) : &yd__unread

/* These two check an argument of a public function. */
#define YD__API_NEED(pointer)                                                                      \
    do {                                                                                           \
        if (!(pointer)) return YD__FAIL(err, YD_ERR_ARG, "%s: %s is NULL", __func__, #pointer);    \
    } while (0)

#define YD__API_RANGE(value, low, high)                                                            \
    do {                                                                                           \
        if ((int)(value) < (int)(low) || (int)(value) > (int)(high))                               \
            return YD__FAIL(err, YD_ERR_ARG, "%s: %s must be from %d to %d, not %d", __func__,     \
                            #value, (int)(low), (int)(high), (int)(value));                        \
    } while (0)

#endif
