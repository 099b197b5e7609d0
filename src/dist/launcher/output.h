/* Writes to stdout or stderr without hanging on a reader that has stopped reading. */
#ifndef YD__DIST_LAUNCHER_OUTPUT_H
#define YD__DIST_LAUNCHER_OUTPUT_H

#include "base/common.h"

#include <signal.h>
#include <stdio.h>

typedef struct yd__output {
    int fd;
    bool owns_fd;
    bool is_stalled; /* a write timed out; later ones do not wait until one succeeds */
    bool is_cut;     /* a text was written only in part */
    int error;       /* the errno of the first write that failed, or 0 */
} yd__output;

/* Keeps files and sockets from taking the place of a closed stdin, stdout or stderr. */
YD__SHARED void yd__output_reserve_descriptors(void);

YD__SHARED void yd__output_open(yd__output *output, FILE *stream);
YD__SHARED void yd__output_close(yd__output *output);

/* Waits for the reader for as long as it takes. But with `may_drop`, or once *stop_signal is set,
 * it drops the text after a short wait, and returns false. `stop_signal` may be NULL. */
YD__SHARED bool yd__output_write(yd__output *output, const char *text, size_t size, bool may_drop,
                                 const volatile sig_atomic_t *stop_signal);

#endif
