/* Checkpoint rotation, for the trainer and for a program's own model: a save keeps the checkpoint
 * before it, and a damaged one falls back to that. Both kinds are zip files. */
#ifndef YD__DIST_ROTATION_H
#define YD__DIST_ROTATION_H

#include "base/file.h"
#include "base/log.h"

/* The first step of a save. Leaves `old` empty unless the file is there and whole, so that a
 * damaged one never replaces a good previous one. */
YD__SHARED yd_status yd__rotation_read_old(const char *path, yd__buffer *old, yd_error *err);
/* The second: writes `contents`, and keeps `old` as `previous`. `mode` is for a new file. */
YD__SHARED yd_status yd__rotation_write(const char *path, const yd__buffer *contents, mode_t mode,
                                        const char *previous, const yd__buffer *old, yd_error *err);

/* Returns YD_ERR_INPUT for a file that is damaged. */
typedef yd_status (*yd__rotation_reader)(const char *path, void *result, yd_error *err);

/* Reads *path. If that is damaged and `previous` exists, it warns, sets *path to `previous`, and
 * reads that. `previous` may be NULL. */
YD__SHARED yd_status yd__rotation_read(const char **path, const char *previous,
                                       yd__rotation_reader reader, void *result, const yd__log *log,
                                       yd_error *err);

#endif
