/* Whole files, and folders. Errors name the path. */
#ifndef YD__BASE_FILE_H
#define YD__BASE_FILE_H

#include "base/error.h"
#include "base/path.h"

/* Appends the file to `contents`, whose data is then never NULL. Refuses a folder, a file of over
 * `limit` bytes, and a Git LFS pointer left in place of the real file. */
YD__SHARED yd__status yd__file_read(const char *path, size_t limit, yd__buffer *contents,
                                    yd__error *err);

/* Replaces the file atomically and durably: a reader or a crash finds the old one or the new one.
 * Reports a buffer that has `failed` as memory running out. */
YD__SHARED yd__status yd__file_write(const char *path, const yd__buffer *contents, yd__error *err);

/* The same, and the old file lives on as `kept`, in the same folder, without `path` ever being
 * absent. `old` holds its contents, for file systems that have no hard links. */
YD__SHARED yd__status yd__file_write_keeping(const char *path, const yd__buffer *contents,
                                             const char *kept, const yd__buffer *old,
                                             yd__error *err);

/* Unlike yd__file_write these do not wait for the disk, since there may be millions of files.
 * Creating leaves a file that exists alone, and says so in *was_there. */
YD__SHARED yd__status yd__file_append(const char *path, const yd__buffer *contents, yd__error *err);
YD__SHARED yd__status yd__file_create(const char *path, const char *bytes, size_t size,
                                      bool *was_there, yd__error *err);

/* Removes what killed writers left half done of the file `name`, or with NULL of any. No other
 * process may be writing those. */
YD__SHARED void yd__file_remove_drafts(const char *folder, const char *name);

/* The descriptor of a new, empty file that has no path and lies in memory; -1 on failure. */
YD__SHARED int yd__file_in_memory(const char *label);
YD__SHARED int yd__file_unnamed(const char *folder); /* the same on that folder's disk */

YD__SHARED bool yd__is_file(const char *path);
YD__SHARED bool yd__is_folder(const char *path);
YD__SHARED yd__status yd__make_folders(const char *path, yd__error *err); /* as mkdir -p */

/* A folder's names in byte order, without those that begin with a dot. */
YD__SHARED yd__status yd__list_folder(const char *path, yd__arena *arena, const char ***names,
                                      int *count, yd__error *err);

#endif
