#include "base/file.h"

#include "base/random.h"
#include "base/system.h"
#include "base/text.h"

#ifndef _WIN32

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A stem leaves room in a file name for the temp file's prefix and suffix. */
enum { YD__FILE_STEM_SIZE = NAME_MAX - 32, YD__FILE_NAME_ATTEMPTS = 100 };

/* A file to write. */
typedef struct yd__file_request {
    const char *path, *bytes;
    size_t size;
    mode_t mode; /* if it is new */
    bool syncs;
} yd__file_request;

/* If the group cannot be kept, the new group gets no more rights than others have. Failure is
 * ignored, since some file systems have no modes. */
static void yd__file_copy_access(int file, const struct stat *old)
{
    const bool has_group =
        fchown(file, old->st_uid, old->st_gid) == 0 || fchown(file, (uid_t)-1, old->st_gid) == 0;
    const mode_t group = (mode_t)(has_group ? S_IRWXG : (old->st_mode & S_IRWXO) << 3);
    fchmod(file, old->st_mode & (S_IRWXU | group | S_IRWXO));
}

/* This and the next three return 0 or an errno. `old` is the file that it will replace, or NULL. */
static int yd__file_put(const char *path, int flags, const yd__file_request *request,
                        const struct stat *old)
{
    int file =
        open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC | flags, old ? 0600 : request->mode);
    if (file < 0) return errno;
    int code = 0;
    for (size_t done = 0; done < request->size && code == 0;) {
        ssize_t wrote = write(file, request->bytes + done, request->size - done);
        if (wrote >= 0)
            done += (size_t)wrote;
        else if (errno != EINTR)
            code = errno;
    }
    if (old) yd__file_copy_access(file, old);
    /* fsync and close are never retried: after a failure the data may be lost even if a retry
     * succeeds. */
    if (code == 0 && request->syncs && !yd__system_sync(file)) code = errno;
    if (close(file) != 0 && code == 0) code = errno;
    return code;
}

static int yd__file_put_temp(const char *temp, const yd__file_request *request)
{
    struct stat old;
    const bool replaces = stat(request->path, &old) == 0 && S_ISREG(old.st_mode);
    unlink(temp); /* one left by a killed writer may be a link to another file */
    return yd__file_put(temp, O_EXCL, request, replaces ? &old : NULL);
}

static int yd__file_sync_folder(const char *path)
{
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) return errno;
    int code = !yd__system_sync(folder) && errno != EINVAL ? errno : 0;
    close(folder);
    return code;
}

/* The name itself, or its hash if it is too long. */
static void yd__file_temp_stem(const char *name, char stem[YD__FILE_STEM_SIZE])
{
    const size_t length = yd__format(stem, YD__FILE_STEM_SIZE, "%s", name);
    if (length >= YD__FILE_STEM_SIZE)
        yd__format(stem, YD__FILE_STEM_SIZE, "%llx", (unsigned long long)yd__hash(0, name, length));
}

/* .STEM.THREAD.tmp, so that no two writers share one. */
static const char *yd__file_temp_path(yd__arena *arena, const char *path)
{
    char stem[YD__FILE_STEM_SIZE];
    yd__file_temp_stem(yd__path_name(path), stem);
    return yd__path_join(arena, yd__path_folder(arena, path),
                         yd__arena_format(arena, ".%s.%ld.tmp", stem, yd__system_thread_id()));
}

/* Renames the temp file into place. `backup` is replaced last, so that it is never a hard link to
 * the current `path`, whose damage it would share. It gets only the permissions that both files
 * had. */
static int yd__file_commit(const char *temp, const char *path, const char *backup_temp,
                           const char *backup, const yd__buffer *old)
{
    struct stat before, after;
    if (!backup) return rename(temp, path) == 0 ? 0 : errno;
    const yd__file_request copy = {path, old->data, old->size, YD__FILE_DEFAULT_MODE, true};
    int code = link(path, backup_temp) == 0 ? 0 : yd__file_put_temp(backup_temp, &copy);
    if (code == 0 && rename(temp, path) != 0) code = errno;
    if (code == 0 && stat(backup, &before) == 0 && lstat(backup_temp, &after) == 0 &&
        S_ISREG(after.st_mode))
        chmod(backup_temp, before.st_mode & after.st_mode & 0777);
    if (code == 0 && rename(backup_temp, backup) != 0) code = errno;
    if (code != 0) unlink(backup_temp);
    return code;
}

static yd_status yd__file_write_atomic(const yd__file_request *request, const char *backup,
                                       const yd__buffer *old, yd_error *err)
{
    yd__arena arena = YD__ZERO;
    const char *path = request->path;
    const char *folder = yd__path_folder(&arena, path), *temp = yd__file_temp_path(&arena, path);
    const char *backup_temp = backup ? yd__file_temp_path(&arena, backup) : temp;
    int code = ENOMEM;
    if (folder && temp && backup_temp) {
        code = yd__file_put_temp(temp, request);
        if (code == 0) code = yd__file_commit(temp, path, backup_temp, backup, old);
        if (code != 0) unlink(temp);
        if (code == 0 && request->syncs) code = yd__file_sync_folder(folder);
    }
    yd__arena_free(&arena);
    return code == 0 ? YD_OK : YD__FAIL_ERRNO(err, code, "cannot write %s", path);
}

static yd_status yd__file_write_synced(const char *path, const yd__buffer *contents, mode_t mode,
                                       const char *backup, const yd__buffer *old, yd_error *err)
{
    const yd__file_request request = {path, contents->data, contents->size, mode, true};
    if (contents->failed) return YD__FAIL_ERRNO(err, ENOMEM, "cannot write %s", path);
    return yd__file_write_atomic(&request, backup, old, err);
}

yd_status yd__file_write(const char *path, const yd__buffer *contents, yd_error *err)
{
    return yd__file_write_synced(path, contents, YD__FILE_DEFAULT_MODE, NULL, NULL, err);
}

yd_status yd__file_write_mode(const char *path, const yd__buffer *contents, mode_t mode,
                              yd_error *err)
{
    return yd__file_write_synced(path, contents, mode, NULL, NULL, err);
}

yd_status yd__file_write_with_backup(const char *path, const yd__buffer *contents,
                                     const char *backup, const yd__buffer *old, yd_error *err)
{
    return yd__file_write_synced(path, contents, YD__FILE_DEFAULT_MODE, backup, old, err);
}

/* Only the right to read is passed on, so that a read-only source gives an ordinary file. */
mode_t yd__file_inherited_mode(const char *path)
{
    struct stat info;
    if (stat(path, &info) != 0) return YD__FILE_DEFAULT_MODE;
    const mode_t readers = (info.st_mode & 0444) | S_IRUSR;
    return readers | readers >> 1;
}

yd_status yd__file_replace(const char *path, const char *bytes, size_t size, yd_error *err)
{
    const yd__file_request request = {path, bytes, size, YD__FILE_DEFAULT_MODE, false};
    return path ? yd__file_write_atomic(&request, NULL, NULL, err) : YD__FAIL_MEMORY(err);
}

yd_status yd__file_append(const char *path, const yd__buffer *contents, yd_error *err)
{
    if (!path || contents->failed) return YD__FAIL_MEMORY(err);
    const yd__file_request request = {path, contents->data, contents->size, YD__FILE_DEFAULT_MODE,
                                      false};
    const int code = yd__file_put(path, O_APPEND, &request, NULL);
    return code == 0 ? YD_OK : YD__FAIL_ERRNO(err, code, "cannot write %s", path);
}

yd_status yd__file_create(const char *path, const char *bytes, size_t size, bool *was_there,
                          yd_error *err)
{
    if (!path) return YD__FAIL_MEMORY(err);
    const yd__file_request request = {path, bytes, size, YD__FILE_DEFAULT_MODE, false};
    const int code = yd__file_put(path, O_EXCL, &request, NULL);
    *was_there = code == EEXIST;
    return code == 0 || *was_there ? YD_OK : YD__FAIL_ERRNO(err, code, "cannot write %s", path);
}

/* False if `name` is not that of a temp file. */
static bool yd__file_stem_of_temp(const char *name, char stem[NAME_MAX + 1])
{
    if (name[0] != '.' || !yd__ends_with(name, ".tmp")) return false;
    const char *end = name + strlen(name) - strlen(".tmp"), *digits = end;
    while (digits > name && digits[-1] >= '0' && digits[-1] <= '9') digits--;
    if (digits == end || digits <= name + 1 || digits[-1] != '.') return false;
    yd__format(stem, NAME_MAX + 1, "%.*s", (int)(digits - name - 2), name + 1);
    return true;
}

void yd__file_remove_matching_temps(const char *folder,
                                    bool (*matches)(const char *name, const void *user),
                                    const void *user)
{
    char stem[NAME_MAX + 1];
    DIR *listing = opendir(folder);
    if (!listing) return;
    for (const struct dirent *entry; (entry = readdir(listing)) != NULL;)
        if (yd__file_stem_of_temp(entry->d_name, stem) && matches(stem, user))
            unlinkat(dirfd(listing), entry->d_name, 0);
    closedir(listing);
}

static bool yd__file_is_stem(const char *name, const void *stem)
{
    return strcmp(name, (const char *)stem) == 0;
}

void yd__file_remove_temps(const char *folder, const char *name)
{
    char stem[YD__FILE_STEM_SIZE];
    yd__file_temp_stem(name, stem);
    yd__file_remove_matching_temps(folder, yd__file_is_stem, stem);
}

int yd__file_in_memory(const char *label)
{
    const char *folder = getenv("TMPDIR");
    const int file = yd__system_memory_file(label);
    return file >= 0 || errno != ENOSYS ? file
                                        : yd__file_unnamed(folder && *folder ? folder : "/tmp");
}

/* mkstemp does not set close-on-exec, so a program that another thread starts could inherit its
 * file. */
int yd__file_unnamed(const char *folder)
{
    char path[PATH_MAX];
    for (int attempt = 0; attempt < YD__FILE_NAME_ATTEMPTS; attempt++) {
        yd__format(path, sizeof path, "%s/yolodist-%ld-%d", folder, yd__system_thread_id(),
                   attempt);
        const int file = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (file >= 0) unlink(path);
        if (file >= 0 || errno != EEXIST) return file;
    }
    return -1;
}

bool yd__is_same_file(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

yd_status yd__make_folders(const char *path, yd_error *err)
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
    return YD_OK;
}

yd_status yd__list_folder(const char *path, yd__arena *arena, const char ***names, int *count,
                          yd_error *err)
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
        qsort(*names, (size_t)*count, sizeof **names, yd__compare_texts);
    }
    yd__buffer_free(&found);
    if (code != 0) return YD__FAIL_ERRNO(err, code, "cannot list %s", path);
    return complete ? YD_OK : YD__FAIL_MEMORY(err);
}

#endif
