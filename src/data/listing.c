#include "data/listing.h"

#include "base/file.h"
#include "base/text.h"
#include "data/lines.h"
#include "data/path.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { YD__LISTING_MAX_IMAGES = 100000000, YD__LISTING_MAX_LIST_BYTES = 2000000000 };

typedef struct yd__lister {
    yd__listing *listing;
    yd__arena *arena;
    yd__arena scratch;
    const yd__log *log;
} yd__lister;

/* The folders that the walk is inside, so that a link back to one of them ends it. */
typedef struct yd__listing_trail {
    struct stat facts;
    const struct yd__listing_trail *parent;
} yd__listing_trail;

static bool yd__listing_has_image_suffix(const char *path)
{
    static const char *const suffixes[] = {"jpg", "jpeg", "png",  "bmp",  "dng",
                                           "mpo", "tif",  "tiff", "webp", "pfm"};
    const char *dot = strrchr(path, '.');
    for (int i = 0; dot && i < YD__COUNT(suffixes); i++)
        if (yd__equal_ignoring_case(dot + 1, suffixes[i])) return true;
    return false;
}

static yd__status yd__listing_add(yd__lister *lister, const char *path, yd__error *err)
{
    yd__listing *listing = lister->listing;
    if (listing->count == YD__LISTING_MAX_IMAGES)
        return YD__FAIL(err, YD__ERR_INPUT, "%s is past the limit of %d images in a split", path,
                        YD__LISTING_MAX_IMAGES);
    const char **paths = (const char **)yd__grow(listing->paths, &listing->capacity,
                                                 (size_t)listing->count + 1, sizeof *paths);
    if (!paths) return YD__FAIL_MEMORY(err);
    listing->paths = paths;
    paths[listing->count] = yd__arena_text(lister->arena, path, strlen(path));
    return paths[listing->count++] ? YD__OK : YD__FAIL_MEMORY(err);
}

static yd__status yd__listing_walk(yd__lister *lister, const char *folder,
                                   const yd__listing_trail *parent, yd__error *err)
{
    yd__listing_trail trail;
    trail.parent = parent;
    if (stat(folder, &trail.facts) != 0 || !S_ISDIR(trail.facts.st_mode)) return YD__OK;
    for (; parent; parent = parent->parent)
        if (parent->facts.st_dev == trail.facts.st_dev &&
            parent->facts.st_ino == trail.facts.st_ino)
            return YD__OK;

    const char **names = NULL;
    int count = 0;
    YD__TRY(yd__list_folder(folder, &lister->scratch, &names, &count, err));
    for (int i = 0; i < count; i++) {
        const char *path = yd__path_join(&lister->scratch, folder, names[i]);
        if (!path) return YD__FAIL_MEMORY(err);
        /* Going by the suffix first saves a system call for each image. */
        YD__TRY(yd__listing_has_image_suffix(names[i])
                    ? yd__listing_add(lister, path, err)
                    : yd__listing_walk(lister, path, &trail, err));
    }
    return YD__OK;
}

/* `./` means the list's own folder. Other lines are tried from the working folder first. */
static const char *yd__listing_resolve(yd__arena *scratch, const char *list_folder,
                                       const char *working_folder, const char *written)
{
    const char *beside = yd__data_path(scratch, list_folder, written);
    if (!beside || written[0] == '/' || yd__starts_with(written, "./") ||
        yd__starts_with(written, ".\\"))
        return beside;
    const char *from_here = yd__data_path(scratch, working_folder, written);
    return from_here && !yd__is_file(from_here) && yd__is_file(beside) ? beside : from_here;
}

static yd__status yd__listing_add_lines(yd__lister *lister, const char *list,
                                        const yd__buffer *contents, yd__error *err)
{
    if (memchr(contents->data, '\0', contents->size))
        return YD__FAIL(err, YD__ERR_INPUT,
                        "%s is neither a folder nor a list of images in UTF-8, one path a line",
                        list);
    yd__arena *scratch = &lister->scratch;
    const char *list_folder = yd__path_folder(scratch, list);
    const char *working_folder = yd__path_absolute(scratch, ".");
    yd__lines lines = yd__lines_of(contents->data, contents->size);
    while (yd__lines_advance(&lines)) {
        const char *written = yd__arena_text(scratch, lines.text, lines.length);
        const char *path = yd__listing_resolve(scratch, list_folder, working_folder, written);
        if (!path) return YD__FAIL_MEMORY(err);
        if (yd__listing_has_image_suffix(path))
            YD__TRY(yd__listing_add(lister, path, err));
        else
            YD__WARN(lister->log, "%s:%d: not the path of an image; line skipped", list,
                     lines.number);
    }
    return YD__OK;
}

static yd__status yd__listing_add_source(yd__lister *lister, const char *source, yd__error *err)
{
    int count_before = lister->listing->count;
    yd__buffer contents = YD__ZERO;
    yd__status status = YD__OK;
    if (yd__is_folder(source)) {
        status = yd__listing_walk(lister, source, NULL, err);
    } else {
        status = yd__file_read(source, YD__LISTING_MAX_LIST_BYTES, &contents, err);
        if (status == YD__OK) status = yd__listing_add_lines(lister, source, &contents, err);
    }
    yd__buffer_free(&contents);
    yd__arena_free(&lister->scratch);
    if (status == YD__OK && lister->listing->count == count_before)
        YD__WARN(lister->log, "%s gives no images", source);
    return status;
}

static int yd__listing_compare(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

yd__status yd__list_images(const yd__data_sources *sources, yd__arena *arena, const yd__log *log,
                           yd__listing *listing, yd__error *err)
{
    if (sources->problem) return YD__FAIL(err, YD__ERR_INPUT, "%s", sources->problem);
    yd__lister lister = YD__ZERO;
    lister.listing = listing;
    lister.arena = arena;
    lister.log = log;
    for (int i = 0; i < sources->count; i++)
        YD__TRY(yd__listing_add_source(&lister, sources->paths[i], err));
    if (listing->count == 0)
        return YD__FAIL(err, YD__ERR_INPUT,
                        "no `%s` images in %s; their names end in .jpg, .jpeg, .png or .bmp",
                        sources->name, sources->paths[0]);

    qsort(listing->paths, (size_t)listing->count, sizeof *listing->paths, yd__listing_compare);
    int kept = 1;
    for (int i = 1; i < listing->count; i++)
        if (strcmp(listing->paths[i], listing->paths[kept - 1]) != 0)
            listing->paths[kept++] = listing->paths[i];
    listing->count = kept;
    return YD__OK;
}
