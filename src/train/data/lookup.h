/* Finds a file that an option names, as YOLOv5 finds it in its own folders. */
#ifndef YD__TRAIN_DATA_LOOKUP_H
#define YD__TRAIN_DATA_LOOKUP_H

#include "base/log.h"
#include "dist/collectives.h"

/* Only a bare name is looked for: a missing path with a folder may be a typing mistake, and a file
 * of the same name elsewhere may be the wrong one. `flag` is for messages: "--data". *found is
 * `path` itself unless another file is to be read. `group`, which may be NULL, has the stop signal.
 */
YD__SHARED yd_status yd__lookup_file(const char *flag, const char *path, const yd_group *group,
                                     yd__arena *arena, const yd__log *log, const char **found,
                                     yd_error *err);

#endif
