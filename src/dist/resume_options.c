#include "dist/resume_options.h"

#include "base/path.h"
#include "base/text.h"

#include <string.h>

typedef struct yd__restore_change {
    void *field;
    const void *value;
    size_t size;
} yd__restore_change;

yd_status yd__setting_agree(yd_group *group, const yd__option *row, uint64_t hash, yd_error *err)
{
    char what[96];
    yd__format(what, sizeof what, "settings: --%s", yd__option_name(row).text);
    return yd__group_agree(group, hash, what, err);
}

const yd__value *yd__restore_find(yd__restore *restore, const char *key)
{
    const yd__value *saved = restore->saved;
    if (!restore->is_known)
        restore->is_known = YD__ARENA_NEW(&restore->scratch, bool, saved->count);
    for (int i = 0; restore->is_known && i < saved->count; i++)
        restore->is_known[i] |= saved->keys[i]->text && strcmp(saved->keys[i]->text, key) == 0;
    return yd__value_get(saved, key);
}

const char *yd__value_typed(yd__arena *arena, const yd__value *value)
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

static yd_status yd__restore_parse(yd__restore *restore, const yd__option *row,
                                   const yd__value *value, void *field, yd_error *err)
{
    const bool is_list = row->type == YD__OPTION_NUMBERS && yd__value_is_sequence(value);
    /* The field keeps a pointer to a text, so that must be the saved value's own. */
    const bool is_text = row->type == YD__OPTION_TEXT || row->type == YD__OPTION_PATH;
    for (int i = 0; i < (is_list ? value->count : 1); i++) {
        const yd__value *item = is_list ? value->items[i] : value;
        const char *text = NULL;
        if (item->kind <= YD__VALUE_TEXT)
            text = is_text && item->kind != YD__VALUE_NULL ? item->text
                                                           : yd__restore_typed(restore, item);
        if (!text) return YD__FAIL(err, YD_ERR_RESUME, "must be one plain value");
        YD__TRY(yd__option_set(row, text, field, err));
    }
    return YD_OK;
}

/* A saved path may have been made absolute, and one of ours found in a subfolder by its name. */
static bool yd__restore_same_path(const yd__option *row, const char *saved, const char *given,
                                  yd__arena *arena)
{
    if (row->type != YD__OPTION_PATH || !*saved || !*given) return false;
    size_t saved_length = strlen(saved), length = strlen(given);
    if (row->kind != YD__OPTION_ADJUSTABLE && row->origin != YD__OPTION_PROGRAM &&
        saved_length > length && saved[saved_length - length - 1] == '/' &&
        yd__ends_with(saved, given))
        return true;
    const char *a = yd__path_absolute(arena, saved), *b = yd__path_absolute(arena, given);
    return a && b && strcmp(a, b) == 0;
}

void yd__restore_conflict(yd__restore *restore, const char *flag, const char *key,
                          const char *saved, const char *given)
{
    yd__buffer_format(&restore->conflicts, "%s--%s%s%s: the run has %s, this command %s",
                      restore->conflicts.size > 0 ? "; " : "", flag, *key ? " " : "", key,
                      *saved ? saved : "''", *given ? given : "''");
}

yd_status yd__restore_setting(yd__restore *restore, const yd__setting *setting, const char *key,
                              const yd__value *value, const char *fixed_by, yd_error *err)
{
    const yd__option *row = setting->row;
    yd__arena *arena = &restore->scratch;
    void *parsed = yd__arena_alloc(arena, 1, yd__option_size(row));
    if (!parsed) return YD__FAIL_MEMORY(err);
    yd_error fault;
    if (yd__restore_parse(restore, row, value, parsed, &fault) != YD_OK)
        return YD__FAIL(err, YD_ERR_RESUME, "%s: %s %s", restore->source_name, key, fault.text);

    const char *saved = yd__restore_typed(restore, yd__option_get(row, parsed, arena));
    const char *present = yd__restore_typed(restore, yd__option_get(row, setting->field, arena));
    if (!saved || !present) return YD__FAIL_MEMORY(err);
    if (strcmp(saved, present) == 0) return YD_OK;
    const yd__option_word name = yd__option_name(row);
    if (!setting->is_given || yd__restore_same_path(row, saved, present, arena)) {
        const yd__restore_change change = {setting->field, parsed, yd__option_size(row)};
        yd__buffer_append(&restore->changes, &change, sizeof change);
        if (restore->texts) yd__option_keep_texts(row, parsed, restore->texts);
    } else if (row->kind == YD__OPTION_ADJUSTABLE && !fixed_by) {
        YD__INFO(restore->log, "--%s changes from %s to %s", name.text, saved, present);
    } else {
        yd__restore_conflict(restore, name.text, "", fixed_by ? fixed_by : saved, present);
    }
    return YD_OK;
}

static yd_status yd__restore_commit(const yd__restore *restore, const char *advice, yd_error *err)
{
    for (int i = 0; i < restore->saved->count; i++) {
        const char *key = restore->saved->keys[i]->text;
        if (key && !(restore->is_known && restore->is_known[i]))
            YD__WARN(restore->log, "%s: unknown option '%s' is skipped", restore->source_name, key);
    }
    if (restore->conflicts.size > 0)
        return YD__FAIL(err, YD_ERR_RESUME,
                        "a resumed run keeps its settings, and these differ from %s: %s%s",
                        restore->source_name, restore->conflicts.data, advice);
    const yd__restore_change *changes =
        (const yd__restore_change *)(const void *)restore->changes.data;
    for (size_t i = 0; i < restore->changes.size / sizeof *changes; i++)
        memcpy(changes[i].field, changes[i].value, changes[i].size);
    return YD_OK;
}

yd_status yd__restore_finish(yd__restore *restore, yd_status status, const char *advice,
                             yd_error *err)
{
    if (restore->scratch.failed || restore->changes.failed || restore->conflicts.failed ||
        (restore->texts && restore->texts->failed))
        status = YD__FAIL_MEMORY(err);
    if (status == YD_OK) status = yd__restore_commit(restore, advice, err);
    yd__arena_free(&restore->scratch);
    yd__buffer_free(&restore->changes);
    yd__buffer_free(&restore->conflicts);
    return status;
}

yd_status yd__own_options_agree(const yd__own_option *first, yd_group *group, yd_error *err)
{
    for (const yd__own_option *own = first; own; own = own->next) {
        if (yd__option_is_placement(&own->row)) continue;
        /* One that is given is not restored, so the ranks could come to differ later. */
        const bool is_kept = own->setting.is_given && own->row.kind == YD__OPTION_ADJUSTABLE;
        const uint64_t hash = yd__option_hash(&own->row, own->setting.field) ^ (uint64_t)is_kept;
        YD__TRY(yd__setting_agree(group, &own->row, hash, err));
    }
    return YD_OK;
}

yd__value *yd__own_options_to_value(const yd__own_option *first, yd__arena *arena)
{
    yd__value *map = yd__value_new(arena, YD__VALUE_MAP);
    for (const yd__own_option *own = first; own; own = own->next)
        if (!yd__option_is_placement(&own->row))
            yd__value_set(arena, map, own->row.flags,
                          yd__option_get(&own->row, own->setting.field, arena));
    return map;
}

yd_status yd__own_options_restore(const yd__own_option *first, const yd__value *saved,
                                  const char *source_name, yd__arena *arena, const yd__log *log,
                                  yd_error *err)
{
    yd__restore restore = {saved, source_name, log, arena, YD__ZERO, NULL, YD__ZERO, YD__ZERO};
    yd_status status = YD_OK;
    for (const yd__own_option *own = first; own && status == YD_OK; own = own->next) {
        /* An option that the checkpoint lacks is newer than it, and stays as it is. */
        const yd__value *value = yd__restore_find(&restore, own->row.flags);
        if (value && !yd__option_is_placement(&own->row))
            status = yd__restore_setting(&restore, &own->setting, own->row.flags, value, NULL, err);
    }
    return yd__restore_finish(&restore, status, "", err);
}
