#include "base/path.h"

#include "base/system.h"
#include "base/text.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

const char *yd__path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *yd__path_suffix(const char *path)
{
    const char *name = yd__path_name(path), *dot = strrchr(name, '.');
    return dot && dot > name ? dot : name + strlen(name);
}

const char *yd__path_stem(yd__arena *arena, const char *path)
{
    const char *name = yd__path_name(path);
    return yd__arena_text(arena, name, (size_t)(yd__path_suffix(path) - name));
}

char *yd__path_folder(yd__arena *arena, const char *path)
{
    if (!path) return NULL;
    const char *slash = strrchr(path, '/');
    if (!slash) return yd__arena_text(arena, ".", 1);
    return yd__arena_text(arena, path, slash == path ? 1 : (size_t)(slash - path));
}

char *yd__path_join(yd__arena *arena, const char *folder, const char *path)
{
    if (!folder || !path) return NULL;
    if (path[0] == '/' || !folder[0] || strcmp(folder, ".") == 0)
        return yd__arena_text(arena, path, strlen(path));
    return yd__arena_format(arena, "%s%s%s", folder, yd__ends_with(folder, "/") ? "" : "/", path);
}

char *yd__path_absolute(yd__arena *arena, const char *path)
{
    if (!path) return NULL;
    char resolved[PATH_MAX];
    if (yd__system_real_path(path, resolved))
        return yd__arena_text(arena, resolved, strlen(resolved));
    return yd__path_join(arena, getcwd(resolved, sizeof resolved) ? resolved : ".", path);
}

const char *yd__path_relative(yd__arena *arena, const char *path)
{
    const char *here = yd__path_join(arena, yd__path_absolute(arena, "."), "");
    const char *there = yd__path_join(arena, yd__path_absolute(arena, path), "");
    if (!here || !there) return NULL;
    size_t shared = 0; /* up to the slash after their last common folder */
    for (size_t i = 0; here[i] && here[i] == there[i]; i++)
        if (here[i] == '/') shared = i + 1;
    const char *rest = yd__arena_text(arena, there, strlen(there) - 1), *up = "";
    if (!rest) return NULL;
    if (shared <= 1) return yd__path_name(rest);
    for (const char *at = here + shared; up && *at; at++)
        if (*at == '/') up = yd__path_join(arena, up, "..");
    if (there[shared]) return yd__path_join(arena, up, rest + shared);
    return up && !*up ? "." : up;
}

const char *yd__path_for_shell(yd__arena *arena, const char *path)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789%+,-./:@_";
    if (path && path[0] == '-') path = yd__arena_format(arena, "./%s", path);
    if (!path || (*path && path[strspn(path, plain)] == '\0')) return path;
    const char *quoted = "'";
    for (const char *quote; quoted && (quote = strchr(path, '\'')) != NULL; path = quote + 1)
        quoted = yd__arena_format(arena, "%s%.*s'\\''", quoted, (int)(quote - path), path);
    return quoted ? yd__arena_format(arena, "%s%s'", quoted, path) : NULL;
}

yd_status yd__path_check_builtin(const char *path, const char *folder, yd_error *err)
{
    const char *name = yd__path_name(path), *own = yd__starts_with(path, "./") ? path + 2 : path;
    if (name == path || (yd__starts_with(own, folder) && own + strlen(folder) == name))
        return YD_OK;
    return YD__FAIL(err, YD_ERR_IO,
                    "cannot open %s: no such file; correct the path, or for the built-in file give "
                    "just %s",
                    path, name);
}
