/* The checkpoint of a program's own model: a zip file with the options, as YAML, and the parts. */
#include "base/file.h"
#include "base/text.h"
#include "base/yaml.h"
#include "base/zip.h"
#include "dist/group_state.h"
#include "dist/resume_options.h"
#include "dist/rotation.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define YD__PARTS_INDEX "yolodist.yaml"
#define YD__PARTS_FOLDER "parts/"
#define YD__PARTS_PREVIOUS "%s.previous"

enum { YD__PARTS_FORMAT = 1, YD__PARTS_LONGEST_NAME = 255 };

struct yd_checkpoint {
    const char *path;
    yd__buffer bytes;
    yd__zip zip;
    const yd__value *options;
    yd__arena arena;
};

typedef struct yd__parts_entry_name {
    char text[sizeof YD__PARTS_FOLDER + YD__PARTS_LONGEST_NAME];
} yd__parts_entry_name;

static yd__parts_entry_name yd__parts_entry_of(const yd_part *part)
{
    yd__parts_entry_name name;
    yd__format(name.text, sizeof name.text, YD__PARTS_FOLDER "%s", part->name);
    return name;
}

static yd_status yd__parts_check(const yd_part *parts, int count, yd_error *err)
{
    if (count < 0 || (count > 0 && !parts))
        return YD__FAIL(err, YD_ERR_ARG, "the parts are NULL, or their count is negative");
    for (int i = 0; i < count; i++) {
        const char *name = parts[i].name;
        if (!name || !*name || strlen(name) > YD__PARTS_LONGEST_NAME)
            return YD__FAIL(err, YD_ERR_ARG, "part %d needs a name of 1 to %d bytes", i,
                            YD__PARTS_LONGEST_NAME);
        if (parts[i].size > 0 && !parts[i].data)
            return YD__FAIL(err, YD_ERR_ARG, "the data of the part '%s' is NULL", name);
        for (int other = 0; other < i; other++)
            if (strcmp(parts[other].name, name) == 0)
                return YD__FAIL(err, YD_ERR_ARG, "two parts are called '%s'", name);
    }
    return YD_OK;
}

static yd_status yd__parts_check_options(const yd_options *options, yd_error *err)
{
    if (options->purpose == YD_FOR_GROUP) return YD_OK;
    return YD__FAIL(err, YD_ERR_ARG, "a checkpoint takes options that were created YD_FOR_GROUP");
}

static void yd__parts_copy(const void *source, char *data, size_t size)
{
    if (size > 0) memcpy(data, source, size);
}

static void yd__parts_pack(const yd_options *options, const yd_part *parts, int count,
                           yd__arena *arena, yd__buffer *file)
{
    yd__value *root = yd__value_new(arena, YD__VALUE_MAP);
    yd__value_set_int(arena, root, "format", YD__PARTS_FORMAT);
    yd__value_set(arena, root, "options", yd__own_options_to_value(options->own, arena));
    yd__buffer index = YD__ZERO;
    yd__yaml_write(arena->failed ? NULL : root, &index);

    yd__zip_writer writer;
    yd__zip_start(&writer, file);
    yd__zip_add(&writer, YD__PARTS_INDEX, index.size, yd__parts_copy, index.data);
    for (const yd_part *part = parts; count > 0; part++, count--)
        yd__zip_add(&writer, yd__parts_entry_of(part).text, part->size, yd__parts_copy, part->data);
    yd__zip_finish(&writer);
    file->failed |= index.failed;
    yd__buffer_free(&index);
}

static bool yd__parts_is_absent(const char *path)
{
    return access(path, F_OK) != 0 && errno == ENOENT;
}

static yd_status yd__parts_write(const char *path, const yd_options *options, const yd_part *parts,
                                 int count, yd_error *err)
{
    yd__arena arena = YD__ZERO;
    yd__buffer file = YD__ZERO, old = YD__ZERO;
    const char *folder = yd__path_folder(&arena, path);
    const char *previous = yd__arena_format(&arena, YD__PARTS_PREVIOUS, path);
    yd_status status = folder && previous ? yd__make_folders(folder, err) : YD__FAIL_MEMORY(err);
    if (status == YD_OK) status = yd__rotation_read_old(path, &old, err);
    if (status == YD_OK) {
        /* A new run must never fall back to the run whose checkpoint was deleted. */
        if (yd__parts_is_absent(path)) unlink(previous);
        yd__file_remove_temps(folder, yd__path_name(path));
        yd__file_remove_temps(folder, yd__path_name(previous));
        yd__parts_pack(options, parts, count, &arena, &file);
        status = yd__rotation_write(path, &file, YD__FILE_DEFAULT_MODE, previous, &old, err);
    }
    yd__buffer_free(&old);
    yd__buffer_free(&file);
    yd__arena_free(&arena);
    return status;
}

yd_status yd_checkpoint_save(yd_group *group, const char *path, const yd_options *options,
                             const yd_part *parts, int part_count, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(group);
    YD__API_NEED(path);
    YD__API_NEED(options);
    YD__TRY(yd__parts_check_options(options, err));
    YD__TRY(yd__parts_check(parts, part_count, err));
    YD__TRY(yd__group_check(group, err)); /* an aborted collective leaves invalid values */
    const yd_status status =
        yd_group_rank(group) == 0 ? yd__parts_write(path, options, parts, part_count, err) : YD_OK;
    return yd__group_share_status(group, status, err);
}

static yd_status yd__parts_unpack(yd_checkpoint *checkpoint, yd_error *err)
{
    const char *path = checkpoint->path;
    const yd_status status = yd__zip_read(checkpoint->bytes.data, checkpoint->bytes.size,
                                          &checkpoint->arena, &checkpoint->zip, err);
    if (status != YD_OK) {
        yd__error_prefix(err, "%s", path);
        return status;
    }
    const yd__zip_entry *index = yd__zip_find(&checkpoint->zip, YD__PARTS_INDEX);
    yd__value *root = NULL;
    if (index)
        YD__TRY(
            yd__yaml_parse(index->data, index->size, path, &checkpoint->arena, NULL, &root, err));
    const yd__value *format = yd__value_get(root, "format");
    if (yd__value_is(format, YD__VALUE_INT) && format->integer > YD__PARTS_FORMAT)
        return YD__FAIL(err, YD_ERR_RESUME, "%s was written by a later release of yolodist", path);
    checkpoint->options = yd__value_get(root, "options");
    if (!yd__value_is(format, YD__VALUE_INT) || !yd__value_is(checkpoint->options, YD__VALUE_MAP))
        return YD__FAIL(err, YD_ERR_INPUT, "%s was not written by yd_checkpoint_save", path);
    return YD_OK;
}

static yd_status yd__parts_read_file(const char *path, void *result, yd_error *err)
{
    yd_checkpoint *checkpoint = (yd_checkpoint *)result;
    yd__buffer_free(&checkpoint->bytes);
    YD__TRY(yd__file_read(path, SIZE_MAX, &checkpoint->bytes, err));
    if (checkpoint->bytes.size == 0) return YD__FAIL(err, YD_ERR_INPUT, "%s is empty", path);
    return yd__parts_unpack(checkpoint, err);
}

/* Leaves the bytes empty only if there is no such file. A save never takes the file away, so then
 * somebody has deleted it to start anew. */
static yd_status yd__parts_read_newest(yd_checkpoint *checkpoint, const yd__log *log, yd_error *err)
{
    const char *path = checkpoint->path;
    const char *previous = yd__arena_format(&checkpoint->arena, YD__PARTS_PREVIOUS, path);
    if (!previous) return YD__FAIL_MEMORY(err);
    if (yd__parts_is_absent(path)) {
        if (yd__is_file(previous))
            YD__WARN(log, "%s is missing, so this is a new run, whose first save removes %s", path,
                     previous);
        return YD_OK;
    }
    const yd_status status =
        yd__rotation_read(&checkpoint->path, previous, yd__parts_read_file, checkpoint, log, err);
    if (status != YD_OK && checkpoint->path == previous)
        yd__error_prefix(err, "%s is damaged, and the checkpoint before it cannot be used", path);
    return status;
}

static yd_status yd__parts_open(yd_group *group, const char *path, yd_options *options,
                                yd_checkpoint *checkpoint, yd_error *err)
{
    const yd__log *log = group->settings.log;
    YD__TRY(yd__parts_check_options(options, err));
    checkpoint->path = yd__arena_text(&checkpoint->arena, path, strlen(path));
    if (!checkpoint->path) return YD__FAIL_MEMORY(err);
    const yd_status status =
        yd_group_rank(group) == 0 ? yd__parts_read_newest(checkpoint, log, err) : YD_OK;
    YD__TRY(yd__group_share_status(group, status, err));
    YD__TRY(yd__group_broadcast_buffer(group, &checkpoint->bytes, err));
    if (checkpoint->bytes.size == 0) return YD_OK;
    if (yd_group_rank(group) != 0) YD__TRY(yd__parts_unpack(checkpoint, err));
    return yd__own_options_restore(options->own, checkpoint->options, checkpoint->path,
                                   &options->arena, log, err);
}

yd_status yd_checkpoint_open(yd_group *group, const char *path, yd_options *options,
                             yd_checkpoint **checkpoint, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(checkpoint);
    *checkpoint = NULL;
    YD__API_NEED(group);
    YD__API_NEED(path);
    YD__API_NEED(options);
    yd_checkpoint *made = YD__NEW(yd_checkpoint, 1);
    if (!made) return YD__FAIL_MEMORY(err);
    const yd_status status = yd__parts_open(group, path, options, made, err);
    if (status == YD_OK && made->bytes.size > 0)
        *checkpoint = made;
    else
        yd_checkpoint_close(made);
    return status;
}

static yd_status yd__parts_fill(const yd_checkpoint *checkpoint, const yd_part *parts, int count,
                                bool is_dry_run, yd_error *err)
{
    for (const yd_part *part = parts; count > 0; part++, count--) {
        const yd__zip_entry *entry = yd__zip_find(&checkpoint->zip, yd__parts_entry_of(part).text);
        if (!entry)
            return YD__FAIL(err, YD_ERR_RESUME, "%s has no part '%s'", checkpoint->path,
                            part->name);
        if (entry->size != part->size)
            return YD__FAIL(err, YD_ERR_RESUME, "the part '%s' has %zu bytes in %s, not %zu",
                            part->name, entry->size, checkpoint->path, part->size);
        if (!is_dry_run) yd__parts_copy(entry->data, (char *)part->data, part->size);
    }
    return YD_OK;
}

yd_status yd_checkpoint_read(const yd_checkpoint *checkpoint, const yd_part *parts, int part_count,
                             yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(checkpoint);
    yd_status status = yd__parts_check(parts, part_count, err);
    if (status == YD_OK) status = yd__parts_fill(checkpoint, parts, part_count, true, err);
    if (status == YD_OK) status = yd__parts_fill(checkpoint, parts, part_count, false, err);
    return status;
}

void yd_checkpoint_close(yd_checkpoint *checkpoint)
{
    if (!checkpoint) return;
    yd__buffer_free(&checkpoint->bytes);
    yd__arena_free(&checkpoint->arena);
    yd__free(checkpoint);
}
