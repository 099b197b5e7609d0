/* Writing files, and folders. Errors name the path. The detector needs none of this. */
#ifndef YD__BASE_FILE_H
#define YD__BASE_FILE_H

#include "base/file_read.h"

#include <sys/types.h>

#ifndef _WIN32

enum { YD__FILE_DEFAULT_MODE = 0666 }; /* less the umask */

/* Replaces the file atomically and durably: a reader or a crash finds the old one or the new one.
 * It keeps the old one's mode, and its owner and group as far as this user may. Reports a buffer
 * that has `failed` as memory running out. */
YD__SHARED yd_status yd__file_write(const char *path, const yd__buffer *contents, yd_error *err);
/* The same, with the mode for a file that does not exist yet. */
YD__SHARED yd_status yd__file_write_mode(const char *path, const yd__buffer *contents, mode_t mode,
                                         yd_error *err);
/* The mode for a file derived from this one: readable by the same users. */
YD__SHARED mode_t yd__file_inherited_mode(const char *path);

/* As yd__file_write, and keeps the old file as `backup`, in the same folder. `path` exists
 * throughout. `old` holds its contents, for file systems that have no hard links. */
YD__SHARED yd_status yd__file_write_with_backup(const char *path, const yd__buffer *contents,
                                                const char *backup, const yd__buffer *old,
                                                yd_error *err);

/* Unlike yd__file_write these do not wait for the disk, since there may be millions of files.
 * Creating leaves a file that exists alone, and says so in *was_there. */
YD__SHARED yd_status yd__file_replace(const char *path, const char *bytes, size_t size,
                                      yd_error *err);
YD__SHARED yd_status yd__file_append(const char *path, const yd__buffer *contents, yd_error *err);
YD__SHARED yd_status yd__file_create(const char *path, const char *bytes, size_t size,
                                     bool *was_there, yd_error *err);

/* Removes the temp files that killed writers of the file `name` left behind. No other process may
 * be writing that file. */
YD__SHARED void yd__file_remove_temps(const char *folder, const char *name);
/* The same for each file whose name `matches`. */
YD__SHARED void yd__file_remove_matching_temps(const char *folder,
                                               bool (*matches)(const char *name, const void *user),
                                               const void *user);

/* The descriptor of a new, empty file that has no path and lies in memory, or on macOS in the
 * temporary folder; -1 on failure. */
YD__SHARED int yd__file_in_memory(const char *label);
YD__SHARED int yd__file_unnamed(const char *folder); /* the same on that folder's disk */

YD__SHARED bool yd__is_same_file(const char *a, const char *b);
YD__SHARED yd_status yd__make_folders(const char *path, yd_error *err); /* as mkdir -p */

/* A folder's names in byte order, without those that begin with a dot. */
YD__SHARED yd_status yd__list_folder(const char *path, yd__arena *arena, const char ***names,
                                     int *count, yd_error *err);

#endif
#endif
