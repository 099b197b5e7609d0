/* What a run saves of its options, and the rules for taking them up again. */
#include "options/options.h"

#include "base/file.h"
#include "base/random.h"
#include "base/text.h"
#include "base/yaml.h"
#include "options/option_table.h"
#include "train/data/coco.h"
#include "train/data/lookup.h"

#include <string.h>

static yd__option_word yd__saved_key(yd__option_word flag)
{
    for (char *dash = flag.text; (dash = strchr(dash, '-')) != NULL;) *dash = '_';
    return flag;
}

static bool yd__saved_has_row(const yd__option *row, const yd__options *options)
{
    yd__options defaults;
    yd_error err;
    if (!row->defaults[YD__COMMAND_TRAIN]) return false;
    if (row->origin != YD__OPTION_OURS) return row->origin == YD__OPTION_YOLOV5;
    return !yd__option_is_placement(row) &&
           yd__options_defaults(YD__COMMAND_TRAIN, &defaults, &err) == YD_OK &&
           yd__option_hash(0, row, options) != yd__option_hash(0, row, &defaults);
}

/* Fails only when memory runs out, which the arena records. */
static yd__value *yd__saved_default(const yd__option *row, yd__arena *arena)
{
    const char *text = row->defaults[YD__COMMAND_TRAIN];
    yd__value *value = NULL;
    yd__options defaults;
    yd_error err;
    if (row->type == YD__OPTION_REFUSED)
        (void)yd__yaml_parse(text, strlen(text), row->flags, arena, NULL, &value, &err);
    else if (yd__options_defaults(YD__COMMAND_TRAIN, &defaults, &err) == YD_OK)
        value = yd__option_get(row, &defaults, arena);
    if (!value) arena->failed = true;
    return value;
}

yd__value *yd__options_to_value(const yd__options *options, const yd__hyp *hyp,
                                const char *save_dir, yd__arena *arena)
{
    yd__value *map = yd__value_new(arena, YD__VALUE_MAP);
    const yd__option *row = NULL;
    for (int i = 0; (row = yd__option_row(i)) != NULL; i++) {
        if (!yd__saved_has_row(row, options)) continue;
        yd__value *item = NULL;
        if (row->type == YD__OPTION_REFUSED || row->kind == YD__OPTION_LAUNCH)
            item = yd__saved_default(row, arena);
        else if (row->type == YD__OPTION_HYP)
            item = yd__hyp_to_value(hyp, arena);
        else
            item = yd__option_get(row, options, arena);
        yd__value_set(arena, map, yd__saved_key(yd__option_name(row)).text, item);
    }
    if (yd__is_file(options->data))
        yd__value_set(arena, map, "data",
                      yd__value_text(arena, yd__path_absolute(arena, options->data)));
    yd__value_set(arena, map, "save_dir", yd__value_text(arena, save_dir));
    return map;
}

/* A scalar, or a list of whole numbers, as one would type it. NULL for anything else. */
static const char *yd__saved_typed(const yd__value *value, yd__arena *arena)
{
    char real[YD__REAL_TEXT_SIZE];
    const char *list = "";
    if (!value) return NULL;
    switch (value->kind) {
    case YD__VALUE_NULL: return "";
    case YD__VALUE_BOOL: return value->integer ? "true" : "false";
    case YD__VALUE_INT: return yd__arena_format(arena, "%lld", (long long)value->integer);
    case YD__VALUE_REAL:
        yd__format_real(real, value->real);
        return yd__arena_text(arena, real, strlen(real));
    case YD__VALUE_TEXT: return value->text;
    case YD__VALUE_LIST:
        for (int i = 0; list && i < value->count; i++)
            list = yd__arena_format(arena, "%s%s%lld", list, i ? " " : "",
                                    (long long)value->items[i]->integer);
        return list;
    default: return NULL;
    }
}

typedef struct yd__restore {
    const yd__options *launch;
    yd__options merged;
    const char *source_name;
    const yd__log *log;
    yd__arena scratch;
    yd__buffer conflicts;
    yd_error *err;
} yd__restore;

static yd_status yd__restore_scalar(yd__restore *restore, const yd__option *row,
                                    const yd__value *value, yd_error *fault)
{
    /* The options keep a pointer to text, so that must be the saved value's own. */
    bool is_text = row->type == YD__OPTION_TEXT || row->type == YD__OPTION_PATH;
    const char *text = NULL;
    if (value->kind <= YD__VALUE_TEXT)
        text = is_text && value->kind != YD__VALUE_NULL ? value->text
                                                        : yd__saved_typed(value, &restore->scratch);
    if (!text) return YD__FAIL(fault, YD_ERR_RESUME, "must be one plain value");
    return yd__option_set(row, text, &restore->merged, fault);
}

/* Saved values pass the same checks as typed ones. */
static yd_status yd__restore_field(yd__restore *restore, const yd__option *row, const char *key,
                                   const yd__value *value)
{
    if (!value && row->origin == YD__OPTION_OURS)
        return yd__option_set(row, row->defaults[YD__COMMAND_TRAIN], &restore->merged,
                              restore->err);
    if (!value)
        return YD__FAIL(restore->err, YD_ERR_RESUME,
                        "%s has no '%s', so it is not of a detection run; to start a new run from "
                        "the checkpoint, use --weights",
                        restore->source_name, key);
    bool is_list = row->type == YD__OPTION_NUMBERS && yd__value_is_sequence(value);
    yd_error fault;
    yd__option_clear(row, &restore->merged);
    for (int i = 0; i < (is_list ? value->count : 1); i++) {
        if (yd__restore_scalar(restore, row, is_list ? value->items[i] : value, &fault) != YD_OK)
            return YD__FAIL(restore->err, YD_ERR_RESUME, "%s: %s %s", restore->source_name, key,
                            fault.text);
    }
    return YD_OK;
}

/* A saved path may have been made absolute, or found in a subfolder by its name. */
static bool yd__restore_same_path(const yd__option *row, const char *saved, const char *given,
                                  yd__arena *arena)
{
    if (!*saved || !*given) return false;
    size_t saved_length = strlen(saved), length = strlen(given);
    if (row->kind != YD__OPTION_ADJUSTABLE && saved_length > length &&
        saved[saved_length - length - 1] == '/' && yd__ends_with(saved, given))
        return true;
    const char *a = yd__path_absolute(arena, saved), *b = yd__path_absolute(arena, given);
    return a && b && strcmp(a, b) == 0;
}

void yd__options_add_conflict(yd__buffer *conflicts, const char *flag, const char *key,
                              const char *saved, const char *given)
{
    yd__buffer_format(conflicts, "%s--%s%s%s: the run has %s, this command %s",
                      conflicts->size > 0 ? "; " : "", flag, *key ? " " : "", key,
                      *saved ? saved : "''", *given ? given : "''");
}

/* Settles a restored setting that this launch gave as well. */
static void yd__restore_given(yd__restore *restore, const yd__option *row)
{
    /* These chose the run, which may have been moved or renamed since it was saved. */
    const char *resume = restore->launch->resume;
    if (row->kind == YD__OPTION_FOLDER && resume &&
        (!*resume || yd__options_resume_auto(restore->launch)))
        return;
    /* The run has made this choice already. */
    if (row->offset == offsetof(yd__options, batch_size) &&
        restore->launch->batch_size == YD__BATCH_AUTO)
        return;

    yd__arena *arena = &restore->scratch;
    const char *saved = yd__saved_typed(yd__option_get(row, &restore->merged, arena), arena);
    const char *given = yd__saved_typed(yd__option_get(row, restore->launch, arena), arena);
    if (!saved || !given || strcmp(saved, given) == 0 ||
        (row->type == YD__OPTION_PATH && yd__restore_same_path(row, saved, given, arena)))
        return;
    yd__option_word name = yd__option_name(row);
    if (row->kind != YD__OPTION_ADJUSTABLE) {
        yd__options_add_conflict(&restore->conflicts, name.text, "", saved, given);
        return;
    }
    if (row->origin == YD__OPTION_OURS && restore->merged.nosave) {
        yd__options_add_conflict(&restore->conflicts, name.text, "", "--nosave", given);
        return;
    }
    yd__option_copy(row, restore->launch, &restore->merged);
    YD__INFO(restore->log, "--%s changes from %s to %s", name.text, saved, given);
}

/* A repeated --hyp is judged by what the file holds now, wherever it lies. */
static yd_status yd__restore_given_hyp(yd__restore *restore, const yd__hyp *saved, bool has_file)
{
    yd__hyp given = *saved;
    if (has_file) YD__TRY(yd__hyp_load(restore->launch->hyp, restore->log, &given, restore->err));
    yd__hyp_apply(&restore->launch->hyp_changes, &given);
    yd__arena *arena = &restore->scratch;
    const yd__value *old_map = yd__hyp_to_value(saved, arena);
    const yd__value *new_map = yd__hyp_to_value(&given, arena);
    if (arena->failed) return YD__FAIL_MEMORY(restore->err);
    const yd__value *fuller = old_map->count > new_map->count ? old_map : new_map;
    for (int i = 0; i < fuller->count; i++) {
        const char *key = fuller->keys[i]->text;
        const char *was = yd__saved_typed(yd__value_get(old_map, key), arena);
        const char *now = yd__saved_typed(yd__value_get(new_map, key), arena);
        if (!was || !now || strcmp(was, now) != 0)
            yd__options_add_conflict(&restore->conflicts, "hyp", key, was ? was : "none",
                                     now ? now : "none");
    }
    return YD_OK;
}

/* A file would have been saved with its absolute path. 0.1.0 took a built-in dataset's name after
 * any folder. */
static void yd__restore_builtin_data(yd__options *options)
{
    const char *path = options->data, *name = yd__path_name(path);
    yd_error ignored;
    if (*path != '/' && !yd__is_file(path) && yd__builtin_data_named(name) &&
        yd__lookup_check_builtin(path, "data/", &ignored) != YD_OK)
        options->data = name;
}

static yd_status yd__restore_row(yd__restore *restore, int index, const yd__value *saved,
                                 yd__hyp *hyp)
{
    const yd__option *row = yd__option_row(index);
    yd__option_word name = yd__option_name(row), key = yd__saved_key(name);
    const yd__value *value = yd__value_get(saved, key.text);
    bool given = restore->launch->given[index];
    if (row->type == YD__OPTION_HYP) {
        YD__TRY(yd__hyp_from_value(value, restore->source_name, restore->log, hyp, restore->err));
        return yd__restore_given_hyp(restore, hyp, given);
    }
    YD__TRY(yd__restore_field(restore, row, key.text, value));
    if (row->offset == offsetof(yd__options, data)) yd__restore_builtin_data(&restore->merged);
    if (given) yd__restore_given(restore, row);
    return YD_OK;
}

static bool yd__restore_knows(const char *key)
{
    yd__option_word flag;
    for (int i = 0; yd__option_row(i); i++) {
        for (const char *flags = yd__option_row(i)->flags; yd__option_next_word(&flags, &flag);)
            if (strcmp(yd__saved_key(flag).text, key) == 0) return true;
    }
    return strcmp(key, "save_dir") == 0;
}

static yd_status yd__restore_all(yd__restore *restore, const yd__value *saved, yd__hyp *hyp)
{
    if (!yd__value_is(saved, YD__VALUE_MAP))
        return YD__FAIL(restore->err, YD_ERR_RESUME,
                        "%s holds no training options; to start a new run from the checkpoint, use "
                        "--weights",
                        restore->source_name);
    const yd__option *row = NULL;
    for (int i = 0; (row = yd__option_row(i)) != NULL; i++) {
        if (row->defaults[YD__COMMAND_TRAIN] && yd__option_has_field(row) &&
            !yd__option_is_placement(row))
            YD__TRY(yd__restore_row(restore, i, saved, hyp));
    }
    for (int i = 0; i < saved->count; i++) {
        const char *key = saved->keys[i]->text;
        if (key && !yd__restore_knows(key))
            YD__WARN(restore->log, "%s: unknown option '%s' is skipped", restore->source_name, key);
    }
    if (restore->conflicts.size == 0) return YD_OK;
    return YD__FAIL(restore->err, YD_ERR_RESUME,
                    "a resumed run keeps its settings, and these differ from %s: %s. Leave them "
                    "out, or start a new run from the checkpoint with --weights",
                    restore->source_name, restore->conflicts.data);
}

yd_status yd__options_restore(yd__options *options, yd__hyp *hyp, const yd__value *saved,
                              const char *source_name, const yd__log *log, yd_error *err)
{
    yd__restore restore = {options, *options, source_name, log, YD__ZERO, YD__ZERO, err};
    yd_status status = yd__restore_all(&restore, saved, hyp);
    if (restore.scratch.failed || restore.conflicts.failed) status = YD__FAIL_MEMORY(err);
    if (status == YD_OK) *options = restore.merged;
    yd__arena_free(&restore.scratch);
    yd__buffer_free(&restore.conflicts);
    return status;
}

int yd__options_digest(const yd__options *options, const yd__hyp *hyp,
                       yd__setting_digest digests[YD__OPTIONS_MAX_ROWS])
{
    const yd__setting_digest command = {"the command", (uint64_t)options->command};
    const yd__option *row = NULL;
    int count = 0;
    digests[count++] = command;
    for (int i = 0; (row = yd__option_row(i)) != NULL; i++) {
        if (row->kind != YD__OPTION_RUN && row->kind != YD__OPTION_ADJUSTABLE &&
            row->type != YD__OPTION_GENERATIONS)
            continue;
        if (!row->defaults[options->command]) continue;
        yd__setting_digest *digest = &digests[count++];
        yd__format(digest->name, sizeof digest->name, "--%s", yd__option_name(row).text);
        digest->hash = row->type == YD__OPTION_HYP && hyp ? yd__hash(0, hyp, sizeof *hyp)
                                                          : yd__option_hash(0, row, options);
    }
    return count;
}
