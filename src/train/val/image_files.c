#include "train/val/image_files.h"

#include "base/file.h"
#include "base/text.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { YD__STEM_WARNINGS = 10, YD__NUMBERED_ENDING_BYTES = sizeof "_100000000.jpeg" - 1 };

typedef struct yd__placed_name {
    const char *text;
    int place;
} yd__placed_name;

static int yd__placed_name_compare_text(const void *a, const void *b)
{
    return strcmp(((const yd__placed_name *)a)->text, ((const yd__placed_name *)b)->text);
}

static int yd__placed_name_compare(const void *a, const void *b)
{
    const int order = yd__placed_name_compare_text(a, b);
    return order != 0 ? order
                      : ((const yd__placed_name *)a)->place - ((const yd__placed_name *)b)->place;
}

/* The length of as much of `text` as fits, in whole characters of UTF-8. */
static int yd__fitting_length(const char *text, size_t room)
{
    size_t length = YD__MIN(strlen(text), room);
    while (length > 0 && ((unsigned char)text[length] & 0xC0) == 0x80) length--;
    return (int)length;
}

const char *yd__fitted_name(yd__arena *arena, const char *stem, const char *ending)
{
    if (!stem || !ending) return NULL;
    return yd__arena_format(arena, "%.*s%s", yd__fitting_length(stem, NAME_MAX - strlen(ending)),
                            stem, ending);
}

yd_status yd__make_names_distinct(const char **names, int count, yd__arena *arena, yd_error *err)
{
    yd__placed_name *sorted = arena->failed ? NULL : YD__NEW(yd__placed_name, count);
    if (!sorted) return YD__FAIL_MEMORY(err);
    for (int i = 0; i < count; i++) {
        sorted[i].text = names[i];
        sorted[i].place = i;
    }
    qsort(sorted, (size_t)count, sizeof *sorted, yd__placed_name_compare);
    for (int i = 1, number = 1; i < count && !arena->failed; i++) {
        const int kept = yd__fitting_length(sorted[i].text, NAME_MAX - YD__NUMBERED_ENDING_BYTES);
        if (strcmp(sorted[i].text, sorted[i - 1].text) != 0) {
            /* Names that are cut to the same text go on with one count. */
            if (strncmp(sorted[i].text, sorted[i - 1].text, (size_t)kept) != 0) number = 1;
            continue;
        }
        yd__placed_name tried = sorted[i];
        while (tried.text &&
               bsearch(&tried, sorted, (size_t)count, sizeof tried, yd__placed_name_compare_text))
            tried.text = yd__arena_format(arena, "%.*s_%d", kept, sorted[i].text, ++number);
        names[tried.place] = tried.text;
    }
    yd__free(sorted);
    return arena->failed ? YD__FAIL_MEMORY(err) : YD_OK;
}

yd_status yd__distinct_stems(const char *const *paths, int count, yd__arena *arena,
                             const yd__log *log, const char ***stems, yd_error *err)
{
    const char **names = *stems = YD__ARENA_NEW(arena, const char *, count);
    if (!names) return YD__FAIL_MEMORY(err);
    for (int i = 0; i < count; i++) names[i] = yd__path_stem(arena, paths[i]);
    YD__TRY(yd__make_names_distinct(names, count, arena, err));
    int changed = 0;
    for (int i = 0; i < count; i++) {
        const char *own = yd__path_name(paths[i]);
        if (yd__starts_with(own, names[i]) && own + strlen(names[i]) == yd__path_suffix(own))
            continue;
        if (++changed <= YD__STEM_WARNINGS)
            YD__WARN(log, "%s has the stem of an earlier file, so its results go by %s", paths[i],
                     names[i]);
    }
    if (changed > YD__STEM_WARNINGS)
        YD__WARN(log, "%d more stems are numbered likewise, in the order of their paths",
                 changed - YD__STEM_WARNINGS);
    return YD_OK;
}

yd_status yd__label_writer_open(yd__label_writer *writer, const char *run_folder, yd__arena *arena,
                                const yd__log *log, yd_error *err)
{
    const char **names = NULL;
    int count = 0;
    writer->folder = yd__path_join(arena, run_folder, "labels");
    if (!writer->folder) return YD__FAIL_MEMORY(err);
    YD__TRY(yd__make_folders(writer->folder, err));
    YD__TRY(yd__list_folder(writer->folder, arena, &names, &count, err));
    if (count > 0)
        YD__WARN(log,
                 "%s is not empty; where an image has a file already, its lines are added to it",
                 writer->folder);
    return YD_OK;
}

static void yd__label_writer_line(const yd__label_writer *writer, yd__size image,
                                  const yd__detection *detection, yd__buffer *text)
{
    const yd__corners box = detection->box;
    const float corners[] = {box.left, box.top, box.right, box.bottom};
    const float centred[] = {(box.left + box.right) / 2, (box.top + box.bottom) / 2,
                             box.right - box.left, box.bottom - box.top};
    yd__buffer_format(text, "%d", (int)detection->class_id);
    for (int i = 0; i < 4; i++) {
        const float side = (float)(i % 2 == 0 ? image.width : image.height);
        yd__buffer_format(text, " %g",
                          (double)((writer->as_corners ? corners : centred)[i] / side));
    }
    if (writer->with_scores) yd__buffer_format(text, " %g", (double)detection->score);
    yd__buffer_append(text, "\n", 1);
}

yd_status yd__label_writer_add(yd__label_writer *writer, const char *stem, yd__size image,
                               const yd__detection *detections, int count, yd_error *err)
{
    if (count == 0) return YD_OK;
    yd__buffer path = YD__ZERO, text = YD__ZERO;
    yd__buffer_format(&path, "%s/%s.txt", writer->folder, stem);
    for (int i = 0; i < count; i++)
        yd__label_writer_line(writer, image, &detections[writer->worst_first ? count - 1 - i : i],
                              &text);
    const yd_status status = yd__file_append(path.failed ? NULL : path.data, &text, err);
    writer->files++;
    yd__buffer_free(&path);
    yd__buffer_free(&text);
    return status;
}

void yd__label_writer_report(const yd__label_writer *writer, const yd__log *log)
{
    YD__INFO(log, "%d label%s saved to %s", writer->files, yd__plural(writer->files),
             writer->folder);
}
