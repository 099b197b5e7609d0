/* Reading whole files, on every system. Errors name the path. */
#ifndef YD__BASE_FILE_READ_H
#define YD__BASE_FILE_READ_H

#include "base/error.h"
#include "base/path.h"

/* Appends the file to `contents`, whose data is then never NULL. Refuses a folder, a file of over
 * `limit` bytes, and a Git LFS pointer left in place of the real file. */
YD__SHARED yd_status yd__file_read(const char *path, size_t limit, yd__buffer *contents,
                                   yd_error *err);

YD__SHARED bool yd__is_file(const char *path);
YD__SHARED bool yd__is_folder(const char *path);

#endif
