#include "run/run_lock.h"

#include "base/clock.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

/* A job that was just killed takes a moment to let go. */
#define YD__RUN_LOCK_PATIENCE_SECONDS 3.0

/* Returns 0 or an errno. */
static int yd__run_lock_await(int file)
{
    const double deadline = yd__seconds() + YD__RUN_LOCK_PATIENCE_SECONDS;
    while (flock(file, LOCK_EX | LOCK_NB) != 0) {
        const int code = errno;
        if (code != EWOULDBLOCK || yd__seconds() > deadline) return code;
        poll(NULL, 0, 20);
    }
    return 0;
}

/* The file names its holder, for the message alone. */
static void yd__run_lock_sign(int file)
{
    char host[128] = "", holder[192];
    gethostname(host, sizeof host - 1);
    const size_t length =
        yd__format(holder, sizeof holder, "process %ld on host %s\n", (long)getpid(), host);
    if (pwrite(file, holder, length, 0) > 0) (void)!ftruncate(file, (off_t)length);
}

static yd__status yd__run_lock_refuse(int file, const char *folder, yd__error *err)
{
    char holder[192] = "";
    if (pread(file, holder, sizeof holder - 1, 0) <= 0)
        yd__format(holder, sizeof holder, "another process");
    close(file);
    return YD__FAIL(err, YD__ERR_RESUME,
                    "the run in %s is live: %.*s is writing to it. Stop that job, or choose "
                    "another --name",
                    folder, (int)strcspn(holder, "\n"), holder);
}

yd__status yd__run_lock_take(yd__run_lock *lock, const char *folder, bool to_write,
                             const yd__log *log, yd__error *err)
{
    if (!lock->is_held) {
        char path[PATH_MAX];
        yd__format(path, sizeof path, "%s/.lock", folder);
        /* NFS gives an exclusive lock only on a file that is open for writing. */
        const int file =
            open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | (to_write ? O_CREAT : 0), 0666);
        if (file < 0)
            return to_write ? YD__FAIL_ERRNO(err, errno, "cannot write %s", path) : YD__OK;
        const int code = yd__run_lock_await(file);
        if (code == EWOULDBLOCK) return yd__run_lock_refuse(file, folder, err);
        if (code != 0)
            YD__WARN(log, "cannot lock %s (%s), so nothing keeps a second job out of this run",
                     path, strerror(code));
        lock->file = file;
        lock->is_held = true;
    }
    if (to_write) yd__run_lock_sign(lock->file);
    return YD__OK;
}

void yd__run_lock_release(yd__run_lock *lock)
{
    if (lock->is_held) close(lock->file);
    lock->is_held = false;
}
