#include "train/data/path.h"

#include "base/file.h"
#include "base/text.h"

#include <string.h>

/* Drops, in place, the empty and `.` parts of a path. Returns the length of the path up to its last
 * `..` part, or 0. */
static size_t yd__data_path_normalize(char *path)
{
    const size_t root = path[0] == '/';
    size_t kept = root, parent_end = 0;
    for (const char *part = path; *part;) {
        part += strspn(part, "/");
        size_t length = strcspn(part, "/");
        bool is_parent = length == 2 && part[0] == '.' && part[1] == '.';
        if (length > 1 || (length == 1 && part[0] != '.')) {
            if (kept > root) path[kept++] = '/';
            memmove(path + kept, part, length);
            kept += length;
        }
        if (is_parent) parent_end = kept;
        part += length;
    }
    path[YD__MAX(kept, 1)] = '\0'; /* with no part kept, it begins with `/` or `.` */
    return parent_end;
}

char *yd__data_path(yd__arena *arena, const char *folder, const char *written)
{
    if (!folder || !written) return NULL;
    bool is_absolute = written[0] == '/' || written[0] == '\\';
    char *path = yd__arena_format(arena, "%s/%s", is_absolute ? "" : folder, written);
    if (!path) return NULL;
    for (char *at = path + strlen(path) - strlen(written); *at; at++)
        if (*at == '\\') *at = '/';
    size_t parent_end = yd__data_path_normalize(path);
    if (parent_end == 0) return path;

    const char *top = yd__path_absolute(arena, yd__arena_text(arena, path, parent_end));
    path = top ? yd__arena_format(arena, "%s%s", top, path + parent_end) : NULL;
    if (path) yd__data_path_normalize(path);
    return path;
}

bool yd__is_link(const char *path)
{
    struct stat facts;
    return lstat(path, &facts) == 0 && S_ISLNK(facts.st_mode);
}

bool yd__are_different_files(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 &&
           (first.st_dev != second.st_dev || first.st_ino != second.st_ino);
}

bool yd__inode_is_among(const yd__inode *inodes, const struct stat *facts)
{
    for (; inodes; inodes = inodes->parent)
        if (inodes->device == facts->st_dev && inodes->inode == facts->st_ino) return true;
    return false;
}

char *yd__label_path(yd__arena *arena, const char *image_path)
{
    if (!image_path) return NULL;
    const char *dot = strrchr(yd__path_name(image_path), '.');
    size_t stem = dot ? (size_t)(dot - image_path) : strlen(image_path);
    char *path = yd__arena_format(arena, "%.*s.txt", (int)stem, image_path);
    if (!path) return NULL;
    static const char images[] = "/images/", labels[] = "/labels/";
    char *last = NULL;
    for (char *at = strstr(path, images); at; at = strstr(at + 1, images)) last = at;
    if (last) memcpy(last, labels, sizeof labels - 1);
    return path;
}

char *yd__label_folder(yd__arena *arena, const char *image_folder)
{
    return yd__path_folder(arena, yd__label_path(arena, yd__path_join(arena, image_folder, "any")));
}
