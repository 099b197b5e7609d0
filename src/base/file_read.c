#include "base/file_read.h"

#include "base/system.h"
#include "base/text.h"

#include <unistd.h>

static yd_status yd__file_read_open(int file, const char *path, size_t size, size_t limit,
                                    yd__buffer *contents, yd_error *err)
{
    /* The size is only a hint: a pipe has none. One spare byte lets a read find the end. */
    size_t start = contents->size, filled = 0, room = 0, more = size + 1;
    for (ssize_t got = -1; got != 0;) {
        if (YD__MAX(filled, size) > limit)
            return YD__FAIL(err, YD_ERR_INPUT, "%s is larger than the limit of %zu bytes", path,
                            limit);
        if (filled == room) {
            if (!yd__buffer_extend(contents, more)) return YD__FAIL_MEMORY(err);
            room += more;
            more = room + 4096;
        }
        got = read(file, contents->data + start + filled,
                   (unsigned)YD__MIN(room - filled, (size_t)1 << 30));
        if (got < 0 && errno != EINTR) return YD__FAIL_ERRNO(err, errno, "cannot read %s", path);
        if (got > 0) filled += (size_t)got;
    }
    contents->size = start + filled;
    contents->data[contents->size] = '\0';
    if (yd__starts_with(contents->data + start, "version https://git-lfs."))
        return YD__FAIL(err, YD_ERR_INPUT,
                        "%s is a Git LFS pointer, not the file itself; run `git lfs pull`", path);
    return YD_OK;
}

yd_status yd__file_read(const char *path, size_t limit, yd__buffer *contents, yd_error *err)
{
    yd__file_info info = YD__ZERO;
    if (yd__system_stat(path, &info) && info.is_folder)
        return YD__FAIL(err, YD_ERR_INPUT, "%s is a folder, not a file", path);
    int file = yd__system_open(path);
    if (file < 0) return YD__FAIL_ERRNO(err, errno, "cannot open %s", path);
    yd_status status = yd__file_read_open(file, path, info.size, limit, contents, err);
    close(file);
    return status;
}

bool yd__is_file(const char *path)
{
    yd__file_info info;
    return yd__system_stat(path, &info) && !info.is_folder;
}

bool yd__is_folder(const char *path)
{
    yd__file_info info;
    return yd__system_stat(path, &info) && info.is_folder;
}
