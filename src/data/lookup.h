/* Finds a file that an option names, as YOLOv5 finds it in its own folders. */
#ifndef YD__DATA_LOOKUP_H
#define YD__DATA_LOOKUP_H

#include "base/error.h"
#include "base/log.h"
#include "base/memory.h"

/* `flag` is for messages: "--data". *found is `path` itself unless another file is to be read. */
YD__SHARED yd__status yd__lookup_file(const char *flag, const char *path, yd__arena *arena,
                                      const yd__log *log, const char **found, yd__error *err);

#endif
