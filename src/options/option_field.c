/* An option's field in yd__options: set from text, and read as a value. */
#include "options/option_table.h"

#include "base/file.h"
#include "base/random.h"
#include "base/text.h"

#include <assert.h>
#include <string.h>

static_assert(sizeof(yd__optimizer_kind) == sizeof(int), "choices are stored as int");

typedef union yd__option_field {
    bool truth;
    int integer;
    double real;
    const char *text;
    yd__numbers numbers;
    yd__paths paths;
    yd__shares shares;
} yd__option_field;

static size_t yd__option_size(const yd__option *row)
{
    switch (row->type) {
    case YD__OPTION_SWITCH: return sizeof(bool);
    case YD__OPTION_INT:
    case YD__OPTION_GENERATIONS:
    case YD__OPTION_CHOICE:
    case YD__OPTION_CACHE: return sizeof(int);
    case YD__OPTION_REAL: return sizeof(double);
    case YD__OPTION_NUMBERS: return sizeof(yd__numbers);
    case YD__OPTION_PATHS: return sizeof(yd__paths);
    case YD__OPTION_SHARES: return sizeof(yd__shares);
    case YD__OPTION_SYNONYM:
    case YD__OPTION_REFUSED: return 0;
    default: return sizeof(const char *);
    }
}

static void yd__option_load(const yd__option *row, const yd__options *options,
                            yd__option_field *field)
{
    memset(field, 0, sizeof *field);
    memcpy(field, (const char *)options + row->offset, yd__option_size(row));
}

static void yd__option_store(const yd__option *row, const yd__option_field *field,
                             yd__options *options)
{
    memcpy((char *)options + row->offset, field, yd__option_size(row));
}

void yd__option_copy(const yd__option *row, const yd__options *from, yd__options *to)
{
    yd__option_field field;
    yd__option_load(row, from, &field);
    yd__option_store(row, &field, to);
}

static bool yd__option_is_text(const yd__option *row)
{
    return row->type == YD__OPTION_TEXT || row->type == YD__OPTION_PATH ||
           row->type == YD__OPTION_HYP;
}

static void yd__option_keep_text(const char **text, yd__arena *arena)
{
    if (*text) *text = yd__arena_text(arena, *text, strlen(*text));
}

void yd__options_keep_texts(yd__options *options, yd__arena *arena)
{
    const yd__option *row = NULL;
    for (int i = 0; (row = yd__option_row(i)) != NULL; i++) {
        yd__option_field field;
        yd__option_load(row, options, &field);
        if (yd__option_is_text(row) || row->type == YD__OPTION_RESUME)
            yd__option_keep_text(&field.text, arena);
        for (int item = 0; row->type == YD__OPTION_PATHS && item < field.paths.count; item++)
            yd__option_keep_text(&field.paths.items[item], arena);
        yd__option_store(row, &field, options);
    }
}

void yd__option_clear(const yd__option *row, yd__options *options)
{
    yd__option_field field;
    memset(&field, 0, sizeof field);
    if (yd__option_is_text(row)) field.text = "";
    yd__option_store(row, &field, options);
}

yd_status yd__option_parse_int(const yd__option *row, const char *text, int *integer, yd_error *err)
{
    int64_t number = 0;
    if (row->offset == offsetof(yd__options, batch_size) && strcmp(text, "-1") == 0) {
        *integer = YD__BATCH_AUTO;
        return YD_OK;
    }
    if (!yd__parse_int(text, strlen(text), &number) || (double)number < row->low ||
        (double)number > row->high)
        return YD__FAIL(err, YD_ERR_ARG, "must be a whole number from %.0f to %.0f, not '%s'",
                        row->low, row->high, text);
    *integer = (int)number;
    return YD_OK;
}

yd_status yd__option_parse_real(const yd__option *row, const char *text, double *real,
                                yd_error *err)
{
    if (yd__parse_real(text, strlen(text), real) && *real >= row->low && *real <= row->high)
        return YD_OK;
    return YD__FAIL(err, YD_ERR_ARG, "must be a number from %g to %g, not '%s'", row->low,
                    row->high, text);
}

static int yd__option_word_index(const char *list, const char *text)
{
    yd__option_word word;
    for (int index = 0; yd__option_next_word(&list, &word); index++)
        if (yd__equal_ignoring_case(word.text, text)) return index;
    return -1;
}

static yd_status yd__option_parse_choice(const yd__option *row, const char *text, int *choice,
                                         yd_error *err)
{
    *choice = yd__option_word_index(row->form, text);
    if (*choice >= 0) return YD_OK;
    int length = (int)strcspn(row->form, ";");
    if (row->form[length] && yd__option_word_index(row->form + length + 1, text) >= 0)
        return YD__FAIL(err, YD_ERR_ARG, "%s is not supported; choose from %.*s", text, length,
                        row->form);
    return YD__FAIL(err, YD_ERR_ARG, "must be one of %.*s, not '%s'", length, row->form, text);
}

static yd_status yd__option_parse_text(const yd__option *row, const char *text, const char **kept,
                                       yd_error *err)
{
    for (const char *at = text; *at; at++) {
        if ((unsigned char)*at < ' ')
            return YD__FAIL(err, YD_ERR_ARG,
                            "holds the control character 0x%02X; look for a Windows line end, or "
                            "a \\ that should be /",
                            (unsigned)*at);
    }
    *kept = text[strspn(text, " ")] == '\0' ? "" : text; /* people write --weights ' ' for none */
    if (**kept == '\0' && row->low > 0) return YD__FAIL(err, YD_ERR_ARG, "cannot be empty");
    return YD_OK;
}

static yd_status yd__option_parse(const yd__option *row, const char *text, yd__option_field *field,
                                  yd_error *err)
{
    switch (row->type) {
    case YD__OPTION_SWITCH:
        field->truth = strcmp(text, "true") == 0;
        if (field->truth || strcmp(text, "false") == 0) return YD_OK;
        return YD__FAIL(err, YD_ERR_ARG, "must be true or false, not '%s'", text);
    case YD__OPTION_GENERATIONS:
    case YD__OPTION_INT: return yd__option_parse_int(row, text, &field->integer, err);
    case YD__OPTION_REAL: return yd__option_parse_real(row, text, &field->real, err);
    case YD__OPTION_CHOICE:
    case YD__OPTION_CACHE: return yd__option_parse_choice(row, text, &field->integer, err);
    case YD__OPTION_NUMBERS:
        if (field->numbers.count == YD__NUMBERS_MAX)
            return YD__FAIL(err, YD_ERR_ARG, "takes at most %d numbers", YD__NUMBERS_MAX);
        return yd__option_parse_int(row, text, &field->numbers.items[field->numbers.count++], err);
    case YD__OPTION_PATHS:
        if (field->paths.count == YD__ENSEMBLE_MAX)
            return YD__FAIL(err, YD_ERR_ARG, "takes at most %d files", YD__ENSEMBLE_MAX);
        return yd__option_parse_text(row, text, &field->paths.items[field->paths.count++], err);
    case YD__OPTION_SHARES:
        if (field->shares.count == YD__COUNT(field->shares.items))
            return YD__FAIL(err, YD_ERR_ARG, "takes three numbers");
        return yd__option_parse_real(row, text, &field->shares.items[field->shares.count++], err);
    default: return yd__option_parse_text(row, text, &field->text, err);
    }
}

yd_status yd__option_set(const yd__option *row, const char *text, yd__options *options,
                         yd_error *err)
{
    yd__option_field field;
    yd__option_load(row, options, &field);
    YD__TRY(yd__option_parse(row, text, &field, err));
    yd__option_store(row, &field, options);
    return YD_OK;
}

static yd__value *yd__option_get_choice(const yd__option *row, int choice, yd__arena *arena)
{
    if (row->type == YD__OPTION_CACHE && choice == YD__CACHE_OPTION_NONE)
        return yd__value_new(arena, YD__VALUE_NULL);
    const char *list = row->form;
    yd__option_word word = YD__ZERO;
    for (int i = 0; i <= choice; i++) yd__option_next_word(&list, &word);
    return yd__value_text(arena, word.text);
}

static yd__value *yd__option_get_numbers(const yd__numbers *numbers, yd__arena *arena)
{
    yd__value *list = yd__value_new(arena, YD__VALUE_LIST);
    for (int i = 0; i < numbers->count; i++)
        yd__value_push(arena, list, yd__value_int(arena, numbers->items[i]));
    return list;
}

yd__value *yd__option_get(const yd__option *row, const yd__options *options, yd__arena *arena)
{
    yd__option_field field;
    yd__option_load(row, options, &field);
    switch (row->type) {
    case YD__OPTION_SWITCH: return yd__value_bool(arena, field.truth);
    case YD__OPTION_RESUME: return yd__value_bool(arena, field.text != NULL);
    case YD__OPTION_INT: return yd__value_int(arena, field.integer);
    case YD__OPTION_REAL: return yd__value_real(arena, field.real);
    case YD__OPTION_CHOICE:
    case YD__OPTION_CACHE: return yd__option_get_choice(row, field.integer, arena);
    case YD__OPTION_NUMBERS: return yd__option_get_numbers(&field.numbers, arena);
    case YD__OPTION_GENERATIONS:
        return field.integer > 0 ? yd__value_int(arena, field.integer)
                                 : yd__value_new(arena, YD__VALUE_NULL);
    default:
        return row->kind == YD__OPTION_LAUNCH && !(field.text && *field.text)
                   ? yd__value_new(arena, YD__VALUE_NULL)
                   : yd__value_text(arena, field.text);
    }
}

static uint64_t yd__option_hash_path(uint64_t hash, const char *path)
{
    const char *name = yd__path_name(path);
    return yd__hash(hash, name, strlen(name) + 1);
}

uint64_t yd__option_hash(uint64_t hash, const yd__option *row, const yd__options *options)
{
    yd__option_field field;
    yd__option_load(row, options, &field);
    switch (row->type) {
    case YD__OPTION_TEXT:
    case YD__OPTION_PATH:
    case YD__OPTION_HYP: return yd__option_hash_path(hash, field.text);
    case YD__OPTION_PATHS:
        for (int i = 0; i < field.paths.count; i++)
            hash = yd__option_hash_path(hash, field.paths.items[i]);
        return hash;
    default: return yd__hash(hash, &field, yd__option_size(row));
    }
}
