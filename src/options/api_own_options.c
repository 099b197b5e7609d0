#include "options/api_own_options.h"

#include "base/random.h"
#include "base/text.h"

#include <string.h>

typedef union yd__own_value {
    int integer;
    double real;
    const char *text;
} yd__own_value;

/* Room for a number as one would type it. */
typedef struct yd__own_digits {
    char text[YD__REAL_TEXT_SIZE];
} yd__own_digits;

static size_t yd__own_size(const yd__own_option *option)
{
    if (option->row.type == YD__OPTION_INT) return sizeof(int);
    return option->row.type == YD__OPTION_REAL ? sizeof(double) : sizeof(const char *);
}

static const char *yd__own_typed(const yd__own_option *option, const void *value,
                                 yd__own_digits *digits)
{
    if (option->row.type == YD__OPTION_TEXT) {
        const char *text = *(const char *const *)value;
        return text ? text : "";
    }
    if (option->row.type == YD__OPTION_INT)
        yd__format(digits->text, sizeof digits->text, "%d", *(const int *)value);
    else
        yd__format_real(digits->text, *(const double *)value);
    return digits->text;
}

static yd_status yd__own_parse(const yd__own_option *option, const char *text, yd__own_value *value,
                               yd_error *err)
{
    const yd__option *row = &option->row;
    if (row->type == YD__OPTION_INT) return yd__option_parse_int(row, text, &value->integer, err);
    if (row->type == YD__OPTION_REAL) return yd__option_parse_real(row, text, &value->real, err);
    value->text = text;
    return YD_OK;
}

yd__own_option *yd__own_option_find(yd__own_option *first, const char *name)
{
    while (first && strcmp(first->row.flags, name) != 0) first = first->next;
    return first;
}

yd_status yd__own_option_set(yd__own_option *option, const char *text, yd_error *err)
{
    yd__own_value value;
    YD__TRY(yd__own_parse(option, text, &value, err));
    memcpy(option->variable, &value, yd__own_size(option));
    option->is_given = true;
    return YD_OK;
}

yd_status yd__own_options_agree(const yd__own_option *first, yd__group *group, yd_error *err)
{
    for (const yd__own_option *option = first; option; option = option->next) {
        if (yd__option_is_placement(&option->row)) continue;
        yd__own_digits digits;
        char what[96];
        const char *text = yd__own_typed(option, option->variable, &digits);
        yd__format(what, sizeof what, "settings: --%s", option->row.flags);
        /* One that is given is not restored, so the ranks could part ways later. */
        const bool is_kept = option->is_given && option->row.kind == YD__OPTION_ADJUSTABLE;
        YD__TRY(yd__group_agree(group, yd__hash(is_kept, text, strlen(text)), what, err));
    }
    return YD_OK;
}

yd__value *yd__own_options_to_value(const yd__own_option *first, yd__arena *arena)
{
    yd__value *map = yd__value_new(arena, YD__VALUE_MAP);
    for (const yd__own_option *option = first; option; option = option->next) {
        const char *name = option->row.flags;
        yd__own_digits digits;
        if (yd__option_is_placement(&option->row)) continue;
        if (option->row.type == YD__OPTION_INT)
            yd__value_set_int(arena, map, name, *(const int *)option->variable);
        else if (option->row.type == YD__OPTION_REAL)
            yd__value_set_real(arena, map, name, *(const double *)option->variable);
        else
            yd__value_set_text(arena, map, name, yd__own_typed(option, option->variable, &digits));
    }
    return map;
}

typedef struct yd__own_restore {
    const yd__value *saved;
    const char *source_name;
    yd__arena *arena;
    const yd__log *log;
    yd__buffer changes; /* of yd__own_change */
    yd__buffer conflicts;
} yd__own_restore;

typedef struct yd__own_change {
    const yd__own_option *option;
    yd__own_value value;
} yd__own_change;

/* An option that the checkpoint lacks is newer than it, and stays as it is. */
static yd_status yd__own_restore_one(yd__own_restore *restore, const yd__own_option *option,
                                     yd_error *err)
{
    const char *name = option->row.flags;
    const yd__value *item = yd__value_get(restore->saved, name);
    if (!item || yd__option_is_placement(&option->row)) return YD_OK;
    if (!item->text)
        return YD__FAIL(err, YD_ERR_RESUME, "%s: %s must be one plain value", restore->source_name,
                        name);
    const char *text = yd__arena_text(restore->arena, item->text, strlen(item->text));
    if (!text) return YD__FAIL_MEMORY(err);
    yd__own_change change = {option, YD__ZERO};
    yd_error fault;
    if (yd__own_parse(option, text, &change.value, &fault) != YD_OK)
        return YD__FAIL(err, YD_ERR_RESUME, "%s: %s %s", restore->source_name, name, fault.text);

    yd__own_digits digits[2];
    const char *saved = yd__own_typed(option, &change.value, &digits[0]);
    const char *present = yd__own_typed(option, option->variable, &digits[1]);
    if (strcmp(saved, present) == 0) return YD_OK;
    if (!option->is_given)
        yd__buffer_append(&restore->changes, &change, sizeof change);
    else if (option->row.kind == YD__OPTION_ADJUSTABLE)
        YD__INFO(restore->log, "--%s changes from %s to %s", name, saved, present);
    else
        yd__options_add_conflict(&restore->conflicts, name, "", saved, present);
    return YD_OK;
}

static yd_status yd__own_restore_all(yd__own_restore *restore, yd__own_option *first, yd_error *err)
{
    for (const yd__own_option *option = first; option; option = option->next)
        YD__TRY(yd__own_restore_one(restore, option, err));
    if (restore->changes.failed || restore->conflicts.failed) return YD__FAIL_MEMORY(err);
    if (restore->conflicts.size > 0)
        return YD__FAIL(err, YD_ERR_RESUME,
                        "a resumed run keeps its settings, and these differ from %s: %s",
                        restore->source_name, restore->conflicts.data);
    for (int i = 0; i < restore->saved->count; i++) {
        const char *key = restore->saved->keys[i]->text;
        if (key && !yd__own_option_find(first, key))
            YD__WARN(restore->log, "%s: unknown option '%s' is skipped", restore->source_name, key);
    }
    const yd__own_change *changes = (const yd__own_change *)(const void *)restore->changes.data;
    for (size_t i = 0; i < restore->changes.size / sizeof *changes; i++)
        memcpy(changes[i].option->variable, &changes[i].value, yd__own_size(changes[i].option));
    return YD_OK;
}

yd_status yd__own_options_restore(yd__own_option *first, const yd__value *saved,
                                  const char *source_name, yd__arena *arena, const yd__log *log,
                                  yd_error *err)
{
    yd__own_restore restore = {saved, source_name, arena, log, YD__ZERO, YD__ZERO};
    const yd_status status = yd__own_restore_all(&restore, first, err);
    yd__buffer_free(&restore.changes);
    yd__buffer_free(&restore.conflicts);
    return status;
}
