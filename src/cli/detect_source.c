/* Lists the images that --source names. */
#include "cli/detect_parts.h"

#include "base/file.h"
#include "base/text.h"
#include "train/data/path.h"

#include <fnmatch.h>
#include <stdlib.h>

#define YD__SOURCE_FRAMES "`ffmpeg -i VIDEO frames/%%06d.jpg`, and give the folder as --source"

typedef struct yd__source_walk {
    yd__arena *arena;
    yd__arena scratch;
    const yd__log *log;
    const char *working_folder;
    yd__listing *listing;
    size_t capacity;
    int videos;
    const char *first_video;
} yd__source_walk;

static bool yd__source_is_video(const char *path)
{
    static const char *const suffixes[] = {".asf", ".avi",  ".gif", ".m4v", ".mkv",  ".mov",
                                           ".mp4", ".mpeg", ".mpg", ".ts",  ".webm", ".wmv"};
    for (int i = 0; i < YD__COUNT(suffixes); i++)
        if (yd__equal_ignoring_case(yd__path_suffix(path), suffixes[i])) return true;
    return false;
}

static bool yd__source_exists(const char *path)
{
    return path && (yd__is_file(path) || yd__is_folder(path));
}

static bool yd__source_is_pattern(const char *text)
{
    return strpbrk(text, "*?[") != NULL;
}

static yd_status yd__source_refuse_stream(const char *source, yd_error *err)
{
    const bool is_camera =
        source[strspn(source, "0123456789")] == '\0' || yd__starts_with(source, "/dev/video");
    const bool is_screen = strcmp(source, "screen") == 0 || yd__starts_with(source, "screen ");
    const char *kind = NULL;
    if (yd__starts_with(source, "http://") || yd__starts_with(source, "https://"))
        return YD__FAIL(err, YD_ERR_ARG,
                        "%s is a URL, and yolodist downloads nothing; fetch the image, and give "
                        "its path as --source",
                        source);
    if (strstr(source, "://"))
        kind = "a stream";
    else if (yd__ends_with(source, ".streams"))
        kind = "a list of streams";
    else if ((is_camera || is_screen) && !yd__is_folder(source))
        kind = is_camera ? "a webcam" : "a screen capture";
    if (!kind) return YD_OK;
    return YD__FAIL(err, YD_ERR_ARG,
                    "%s is %s, and detect reads only image files; write frames to a folder, as "
                    "in " YD__SOURCE_FRAMES,
                    source, kind);
}

/* Passes over a file that is neither an image nor a video. */
static yd_status yd__source_add_file(yd__source_walk *walk, const char *path, yd_error *err)
{
    yd__listing *listing = walk->listing;
    if (!yd__listing_has_image_suffix(path)) {
        if (yd__source_is_video(path) && walk->videos++ == 0)
            walk->first_video = yd__arena_text(walk->arena, path, strlen(path));
        return YD_OK;
    }
    if (listing->count == YD__LISTING_MAX_IMAGES)
        return YD__FAIL(err, YD_ERR_INPUT, "--source has more than %d images", listing->count);
    void *paths = yd__grow(listing->paths, &walk->capacity, (size_t)listing->count + 1,
                           sizeof *listing->paths);
    if (!paths) return YD__FAIL_MEMORY(err);
    listing->paths = (const char **)paths;
    listing->paths[listing->count++] = yd__data_path(walk->arena, walk->working_folder, path);
    return walk->arena->failed ? YD__FAIL_MEMORY(err) : YD_OK;
}

/* Adds what `pattern` matches under `path`. `**` is any number of folders, but follows no link. */
static yd_status yd__source_glob(yd__source_walk *walk, const char *path, const char *pattern,
                                 yd_error *err)
{
    pattern += strspn(pattern, "/");
    const size_t length = strcspn(pattern, "/");
    const char *part = yd__arena_text(&walk->scratch, pattern, length), *rest = pattern + length;
    if (!path || !part) return YD__FAIL_MEMORY(err);
    YD__TRY(yd__listing_poll(walk->listing, err));
    if (length == 0) return yd__is_file(path) ? yd__source_add_file(walk, path, err) : YD_OK;
    if (!yd__is_folder(path)) return YD_OK;
    const char *literal = yd__path_join(&walk->scratch, path, part);
    if (!yd__source_is_pattern(part) || yd__source_exists(literal))
        return yd__source_glob(walk, literal, rest, err);

    const bool is_deep = strcmp(part, "**") == 0;
    const char **names = NULL;
    int count = 0;
    if (is_deep) YD__TRY(yd__source_glob(walk, path, *rest ? rest : "*", err));
    YD__TRY(yd__list_folder(path, &walk->scratch, &names, &count, err));
    for (int i = 0; i < count; i++) {
        const char *child = yd__path_join(&walk->scratch, path, names[i]);
        if (!child) return YD__FAIL_MEMORY(err);
        if (is_deep ? !yd__is_link(child) : fnmatch(part, names[i], FNM_NOESCAPE) == 0)
            YD__TRY(yd__source_glob(walk, child, is_deep ? pattern : rest, err));
    }
    return YD_OK;
}

/* A path that exists is never taken for a pattern. */
static yd_status yd__source_add(yd__source_walk *walk, const char *path, yd_error *err)
{
    if (!path) return YD__FAIL_MEMORY(err);
    if (yd__is_folder(path)) return yd__source_glob(walk, path, "*", err);
    if (!yd__is_file(path) && yd__source_is_pattern(path))
        return yd__source_glob(walk, path[0] == '/' ? "/" : ".", path, err);
    return yd__source_add_file(walk, path, err);
}

/* As in a dataset's lists, `./` means the list's own folder, and other lines are tried from the
 * working folder first. */
static yd_status yd__source_add_line(yd__source_walk *walk, const char *list, const char *line,
                                     yd_error *err)
{
    yd__arena *scratch = &walk->scratch;
    YD__TRY(yd__listing_poll(walk->listing, err));
    YD__TRY(yd__source_refuse_stream(line, err));
    const char *folder =
        yd__data_path(scratch, walk->working_folder, yd__path_folder(scratch, list));
    const char *beside = yd__data_path(scratch, folder, line);
    const char *from_here = yd__data_path(scratch, walk->working_folder, line);
    if (!beside || !from_here) return YD__FAIL_MEMORY(err);
    const bool is_beside = yd__starts_with(line, "./") || yd__starts_with(line, ".\\") ||
                           (!yd__source_exists(from_here) && yd__source_exists(beside));
    return yd__source_add(walk, is_beside ? beside : from_here, err);
}

static yd_status yd__source_add_list(yd__source_walk *walk, const char *list, yd_error *err)
{
    yd__buffer text = YD__ZERO;
    yd__lines lines = YD__ZERO;
    yd_status status = yd__listing_read_list(walk->listing, list, &text, &lines, err);
    while (status == YD_OK && yd__lines_advance(&lines)) {
        const int found = walk->listing->count + walk->videos;
        const char *line = yd__arena_text(&walk->scratch, lines.text, lines.length);
        status = line ? yd__source_add_line(walk, list, line, err) : YD__FAIL_MEMORY(err);
        if (status != YD_OK)
            yd__error_prefix(err, "%s:%d", list, lines.number);
        else if (walk->listing->count + walk->videos == found)
            YD__WARN(walk->log, "%s:%d: no image is there; line skipped", list, lines.number);
        yd__arena_free(&walk->scratch);
    }
    yd__buffer_free(&text);
    return status;
}

static yd_status yd__source_scan(yd__source_walk *walk, const char *source, yd_error *err)
{
    YD__TRY(yd__source_refuse_stream(source, err));
    if (!yd__source_exists(source) && !yd__source_is_pattern(source) &&
        !yd__source_is_video(source))
        return YD__FAIL(err, YD_ERR_IO,
                        "--source %s does not exist; give an image, a folder, a glob in quotes or "
                        "a .txt list",
                        source);
    if (yd__is_file(source) && yd__equal_ignoring_case(yd__path_suffix(source), ".txt"))
        YD__TRY(yd__source_add_list(walk, source, err));
    else
        YD__TRY(yd__source_add(walk, source, err));
    if (!walk->working_folder || walk->arena->failed) return YD__FAIL_MEMORY(err);

    const int images = walk->listing->count;
    if (walk->videos > 0) {
        yd__error_set(err,
                      "%s is a video, and detect reads only image files; write its frames to a "
                      "folder, as in " YD__SOURCE_FRAMES,
                      walk->first_video);
        if (images == 0) return YD_ERR_ARG;
        YD__WARN(walk->log, "%s. Videos skipped: %d", err->text, walk->videos);
    }
    if (images > 0) return YD_OK;
    return YD__FAIL(err, YD_ERR_INPUT,
                    "--source %s gives no image, whose name would end in .jpg, .png or the like%s",
                    source,
                    yd__is_folder(source) ? "; for its subfolders, give a glob: 'FOLDER/**'" : "");
}

yd_status yd__detect_source_list(const char *source, yd__arena *arena, const yd__log *log,
                                 yd__listing *listing, yd_error *err)
{
    yd__source_walk walk = YD__ZERO;
    walk.arena = arena;
    walk.log = log;
    walk.working_folder = yd__path_absolute(arena, ".");
    walk.listing = listing;
    const yd_status status = yd__source_scan(&walk, source, err);
    yd__arena_free(&walk.scratch);
    YD__TRY(status);

    const char **paths = listing->paths;
    int distinct = 0;
    qsort(paths, (size_t)listing->count, sizeof *paths, yd__compare_texts);
    for (int i = 0; i < listing->count; i++)
        if (i == 0 || strcmp(paths[i], paths[distinct - 1]) != 0) paths[distinct++] = paths[i];
    listing->count = distinct;
    return YD_OK;
}
