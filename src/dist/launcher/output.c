#include "dist/launcher/output.h"

#include "base/clock.h"
#include "dist/stop_signal.h"
#include "dist/system.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#define YD__OUTPUT_WAIT_SECONDS 1.0
enum { YD__OUTPUT_POLL_MS = 50 };

/* open returns the lowest free descriptor. It is read-only, so that a write still fails. */
void yd__output_reserve_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0) (void)open("/dev/null", O_RDONLY);
}

void yd__output_open(yd__output *output, FILE *stream)
{
    char path[PATH_MAX];
    const int fd = fileno(stream);
    memset(output, 0, sizeof *output);
    (void)fflush(stream);
    /* A terminal that polls as writable may take only part of a line, and then block. It is opened
     * anew, since O_NONBLOCK on the inherited descriptor would reach the shell too. */
    yd__system_path_of(fd, path);
    const int own = isatty(fd) ? open(path, O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC) : -1;
    output->owns_fd = own >= 0;
    output->fd = output->owns_fd ? own : fd;
}

void yd__output_close(yd__output *output)
{
    if (output->owns_fd) close(output->fd);
}

/* A pipe that polls as writable takes PIPE_BUF bytes at once. Returns -1 on an error. */
static ssize_t yd__output_write_some(int fd, const char *text, size_t size, int wait_ms)
{
    struct pollfd wait = {fd, POLLOUT, 0};
    if (poll(&wait, 1, wait_ms) <= 0) return 0;
    const ssize_t written = write(fd, text, YD__MIN(size, (size_t)PIPE_BUF));
    return written < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : written;
}

bool yd__output_write(yd__output *output, const char *text, size_t size, bool may_drop,
                      const volatile sig_atomic_t *stop_signal)
{
    const double deadline = yd__seconds() + YD__OUTPUT_WAIT_SECONDS;
    for (size_t done = 0; done < size;) {
        const ssize_t written = yd__output_write_some(output->fd, text + done, size - done,
                                                      output->is_stalled ? 0 : YD__OUTPUT_POLL_MS);
        if (written < 0) {
            if (output->error == 0) output->error = errno;
            return false;
        }
        done += (size_t)written;
        if (written > 0) {
            output->is_stalled = false;
            output->is_cut = done < size;
        } else if ((may_drop || yd__stop_signal(stop_signal) > 0) &&
                   (output->is_stalled || yd__seconds() > deadline)) {
            output->is_stalled = true;
            return false;
        }
    }
    return true;
}
