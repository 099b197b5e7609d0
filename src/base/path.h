/* Taking paths apart and putting them together. */
#ifndef YD__BASE_PATH_H
#define YD__BASE_PATH_H

#include "base/error.h"
#include "base/memory.h"

/* The part after the last slash. */
YD__SHARED const char *yd__path_name(const char *path);
/* The last dot of that and what follows it, or "". */
YD__SHARED const char *yd__path_suffix(const char *path);
/* The name without its suffix. NULL when memory ran out. */
YD__SHARED const char *yd__path_stem(yd__arena *arena, const char *path);

/* These return NULL when memory ran out, and when given NULL. */
YD__SHARED char *yd__path_folder(yd__arena *arena, const char *path); /* "." when it has none */
YD__SHARED char *yd__path_join(yd__arena *arena, const char *folder, const char *path);
YD__SHARED char *yd__path_absolute(yd__arena *arena, const char *path);
/* The same place from the working directory. If the two share only the root, that would spell out
 * the whole path, so it is then just the name. */
YD__SHARED const char *yd__path_relative(yd__arena *arena, const char *path);
/* As one argument of a shell command, in quotes if it needs them. */
YD__SHARED const char *yd__path_for_shell(yd__arena *arena, const char *path);

/* For a path that does not exist, and ends in the name of a built-in file. Fails unless it is that
 * bare name, or has the `folder` that the file is known under. */
YD__SHARED yd_status yd__path_check_builtin(const char *path, const char *folder, yd_error *err);

#endif
