#include "train/data/lookup.h"

#include "base/file.h"
#include "base/text.h"
#include "train/data/path.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { YD__LOOKUP_MOST_MATCHES = 16 };

typedef struct yd__lookup {
    const char *name;
    const yd_group *group;
    yd__arena scratch;
    int search_errno; /* the errno that left a folder unsearched, or 0 */
    const char *matches[YD__LOOKUP_MOST_MATCHES];
    yd__inode inodes[YD__LOOKUP_MOST_MATCHES];
    int count;
} yd__lookup;

static void yd__lookup_add_match(yd__lookup *lookup, const char *path, const struct stat *facts)
{
    const yd__inode self = {facts->st_dev, facts->st_ino,
                            lookup->count > 0 ? &lookup->inodes[lookup->count - 1] : NULL};
    if (lookup->count == YD__LOOKUP_MOST_MATCHES || yd__inode_is_among(self.parent, facts)) return;
    lookup->inodes[lookup->count] = self;
    lookup->matches[lookup->count++] = path;
}

static bool yd__lookup_must_stop(const yd__lookup *lookup)
{
    return lookup->group && yd__group_stop_signal(lookup->group) > 0;
}

/* ./data often holds a whole dataset, so an ordinary file of another name costs no system call. */
static void yd__lookup_visit(yd__lookup *lookup, const char *path, const yd__inode *parent)
{
    struct stat facts;
    if (!path || stat(path, &facts) != 0 || yd__inode_is_among(parent, &facts)) return;
    if (S_ISREG(facts.st_mode) && strcmp(yd__path_name(path), lookup->name) == 0)
        yd__lookup_add_match(lookup, path, &facts);
    if (!S_ISDIR(facts.st_mode)) return;
    DIR *folder = opendir(path);
    if (!folder && yd__is_resource_exhausted(errno)) lookup->search_errno = errno;
    if (!folder) return;
    const yd__inode self = {facts.st_dev, facts.st_ino, parent};
    for (const struct dirent *entry;
         !yd__lookup_must_stop(lookup) && (entry = readdir(folder)) != NULL;)
        if (entry->d_name[0] != '.' &&
            (entry->d_type != DT_REG || strcmp(entry->d_name, lookup->name) == 0))
            yd__lookup_visit(lookup, yd__path_join(&lookup->scratch, path, entry->d_name), &self);
    closedir(folder);
}

static yd_status yd__lookup_report(yd__lookup *lookup, const char *flag, const char *path,
                                   const yd__log *log, yd_error *err)
{
    if (yd__lookup_must_stop(lookup)) return YD__FAIL(err, YD_STOPPED, "interrupted");
    qsort(lookup->matches, (size_t)lookup->count, sizeof *lookup->matches, yd__compare_texts);
    const char *list = "";
    for (int i = 0; list && i < lookup->count; i++)
        list =
            yd__arena_format(&lookup->scratch, "%s%s%s", list, i ? ", " : "", lookup->matches[i]);
    if (lookup->scratch.failed) return YD__FAIL_MEMORY(err);
    if (lookup->search_errno)
        return YD__FAIL_ERRNO(err, lookup->search_errno, "cannot look for %s", path);
    if (lookup->count > 1)
        return YD__FAIL(err, YD_ERR_ARG,
                        "%s %s does not exist, and several files have that name; give one of %s",
                        flag, path, list);
    if (lookup->count == 1) YD__INFO(log, "%s %s does not exist; using %s", flag, path, list);
    return YD_OK;
}

yd_status yd__lookup_file(const char *flag, const char *path, const yd_group *group,
                          yd__arena *arena, const yd__log *log, const char **found, yd_error *err)
{
    *found = path;
    if (strchr(path, '/') || access(path, F_OK) == 0) return YD_OK;
    yd__lookup lookup = YD__ZERO;
    lookup.name = path;
    lookup.group = group;
    yd__lookup_visit(&lookup, "data", NULL);
    yd__lookup_visit(&lookup, "models", NULL);
    yd_status status = yd__lookup_report(&lookup, flag, path, log, err);
    if (status == YD_OK && lookup.count == 1) {
        const char *match = yd__arena_text(arena, lookup.matches[0], strlen(lookup.matches[0]));
        if (match) *found = match;
        if (!match) status = YD__FAIL_MEMORY(err);
    }
    yd__arena_free(&lookup.scratch);
    return status;
}
