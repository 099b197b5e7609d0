#include "train/checkpoint/run_lock.h"

#include "base/clock.h"
#include "base/path.h"
#include "base/text.h"
#include "dist/system.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* A job that was just killed takes a moment to release its lock. */
#define YD__RUN_LOCK_EXIT_SECONDS 3.0

/* What the file holds: "process 12 on host a", and on a second line the job's number. */
typedef struct yd__lock_holder {
    char text[256];
} yd__lock_holder;

static yd__lock_holder yd__run_lock_self(uint64_t job)
{
    yd__lock_holder self;
    char host[128] = "";
    gethostname(host, sizeof host - 1);
    yd__format(self.text, sizeof self.text, "process %ld on host %s\njob %016" PRIx64 "\n",
               (long)getpid(), host, job);
    return self;
}

/* Opened anew each time, since that is when NFS looks for a change. */
static yd__lock_holder yd__run_lock_holder(const char *folder)
{
    yd__lock_holder holder = YD__ZERO;
    char path[PATH_MAX];
    yd__format(path, sizeof path, "%s/" YD__RUN_LOCK_FILE, folder);
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    if (file < 0 || read(file, holder.text, sizeof holder.text - 1) <= 0)
        yd__format(holder.text, sizeof holder.text, "another process");
    if (file >= 0) close(file);
    return holder;
}

bool yd__run_lock_is_of_job(const char *folder, uint64_t job)
{
    const yd__lock_holder holder = yd__run_lock_holder(folder), self = yd__run_lock_self(job);
    return yd__ends_with(holder.text, strchr(self.text, '\n'));
}

static bool yd__run_lock_is_remote(const yd__lock_holder *holder)
{
    const yd__lock_holder self = yd__run_lock_self(0);
    const char *theirs = strstr(holder->text, " on host "), *ours = strstr(self.text, " on host ");
    return theirs && strncmp(theirs, ours, strcspn(ours, "\n") + 1) != 0;
}

static void yd__run_lock_sign(const yd__run_lock *lock)
{
    const yd__lock_holder self = yd__run_lock_self(lock->job);
    const size_t length = strlen(self.text);
    if (pwrite(lock->file, self.text, length, 0) > 0 && ftruncate(lock->file, (off_t)length) == 0)
        fsync(lock->file);
}

/* Leaves the lock unheld, without an error, if another process has it or there is none to take. */
static yd_status yd__run_lock_try(yd__run_lock *lock, const char *folder, bool to_write,
                                  const yd__log *log, bool *is_busy, yd_error *err)
{
    char path[PATH_MAX];
    yd__format(path, sizeof path, "%s/" YD__RUN_LOCK_FILE, folder);
    *is_busy = false;
    /* NFS gives an exclusive lock only on a file that is open for writing. */
    lock->file = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | (to_write ? O_CREAT : 0), 0666);
    if (lock->file < 0)
        return to_write ? YD__FAIL_ERRNO(err, errno, "cannot write %s", path) : YD_OK;
    yd__close_on_fork_add(&lock->on_fork, &lock->file, 1);
    lock->is_held = true;
    const int code = flock(lock->file, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
    *is_busy = code == EWOULDBLOCK;
    if (*is_busy)
        yd__run_lock_release(lock);
    else if (code != 0)
        YD__WARN(log, "cannot lock %s (%s), so nothing keeps a second job out of this run", path,
                 strerror(code));
    return YD_OK;
}

static yd_status yd__run_lock_await(yd__run_lock *lock, const char *folder, bool to_write,
                                    const yd__log *log, yd_error *err)
{
    bool is_busy = false;
    YD__TRY(yd__run_lock_try(lock, folder, to_write, log, &is_busy, err));
    if (!is_busy) return YD_OK;
    const yd__lock_holder holder = yd__run_lock_holder(folder);
    const int length = (int)strcspn(holder.text, "\n");
    const bool waits_for_lease = lock->lease_seconds > 0 && yd__run_lock_is_remote(&holder);
    const double seconds = waits_for_lease ? lock->lease_seconds : YD__RUN_LOCK_EXIT_SECONDS;
    if (waits_for_lease)
        YD__INFO(log,
                 "%s is locked by %.*s. Waiting up to %.0f seconds, since a dead machine's lock "
                 "lasts until its NFS lease ends",
                 folder, length, holder.text, seconds);
    for (const double deadline = yd__seconds() + seconds;; poll(NULL, 0, 50)) {
        YD__TRY(yd__run_lock_try(lock, folder, to_write, log, &is_busy, err));
        if (!is_busy) return YD_OK;
        if (yd__seconds() > deadline) break;
        if (!lock->group) continue;
        YD__TRY(yd__group_advance(lock->group, err));
        if (yd__group_stop_signal(lock->group)) return YD__FAIL(err, YD_STOPPED, "interrupted");
    }
    return YD__FAIL(err, YD_ERR_RESUME,
                    "the run in %s is live: %.*s is writing to it. Stop that job, or choose "
                    "another --name%s",
                    folder, length, holder.text,
                    waits_for_lease ? ". If that machine is gone, remove " YD__RUN_LOCK_FILE
                                      " from the run folder and try again"
                                    : "");
}

yd_status yd__run_lock_take(yd__run_lock *lock, const char *folder, bool to_write,
                            const yd__log *log, yd_error *err)
{
    if (!lock->is_held) YD__TRY(yd__run_lock_await(lock, folder, to_write, log, err));
    if (to_write) yd__run_lock_sign(lock);
    return YD_OK;
}

void yd__run_lock_release(yd__run_lock *lock)
{
    yd__close_on_fork_remove(&lock->on_fork);
    if (lock->is_held) close(lock->file);
    lock->is_held = false;
}

bool yd__run_lock_is_at(const yd__run_lock *lock, const char *folder)
{
    char path[PATH_MAX];
    struct stat held, found;
    yd__format(path, sizeof path, "%s/" YD__RUN_LOCK_FILE, folder);
    return lock->is_held && fstat(lock->file, &held) == 0 && stat(path, &found) == 0 &&
           held.st_dev == found.st_dev && held.st_ino == found.st_ino;
}

const char *yd__run_lock_find(const yd__run_lock *lock, yd__arena *arena)
{
    char link[PATH_MAX];
    yd__system_path_of(lock->file, link);
    const char *folder = yd__path_folder(arena, yd__path_absolute(arena, link));
    return folder && yd__run_lock_is_at(lock, folder) ? folder : NULL;
}
