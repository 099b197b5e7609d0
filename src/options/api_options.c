/* The public calls on options. */
#include "options/api_options.h"

#include "base/text.h"
#include "base/yaml.h"

#include <limits.h>
#include <math.h>
#include <string.h>

yd_status yd_options_create(yd_purpose purpose, yd_options **options, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(options);
    *options = NULL;
    YD__API_RANGE(purpose, YD_FOR_TRAINER, YD_FOR_GROUP);
    yd_options *made = YD__NEW(yd_options, 1);
    if (!made) return YD__FAIL_MEMORY(err);
    made->purpose = purpose;
    const yd_status status = yd__options_defaults(
        purpose == YD_FOR_DETECTOR ? YD__COMMAND_DETECT : YD__COMMAND_TRAIN, &made->table, err);
    if (status == YD_OK)
        *options = made;
    else
        yd_options_destroy(made);
    return status;
}

void yd_options_destroy(yd_options *options)
{
    if (!options) return;
    yd__arena_free(&options->arena);
    yd__free(options);
}

void yd_options_set_log(yd_options *options, yd_log_callback log, void *user)
{
    if (!options) return;
    options->log = log;
    options->log_user = user;
}

yd_status yd_options_set(yd_options *options, const char *name, const char *value, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(options);
    YD__API_NEED(name);
    if (*name == '-')
        return YD__FAIL(err, YD_ERR_ARG, "%s: give the name %s without its dashes", __func__, name);
    return yd__api_options_give(options, name, &value, value ? 1 : 0, err);
}

/* A flag and the `count` values that follow it. */
static yd_status yd__api_options_take_flag(yd_options *options, char *const *flag, int count,
                                           yd_error *err)
{
    const char *equals = strchr(*flag, '=');
    char name[64];
    if (!yd__starts_with(*flag, "--") || (equals && count > 0))
        return YD__FAIL(err, YD_ERR_ARG, "unexpected '%s'; options begin with two dashes",
                        yd__starts_with(*flag, "--") ? flag[1] : flag[0]);
    yd__format(name, sizeof name, "%.*s", (int)strcspn(*flag + 2, "="), *flag + 2);
    if (!equals)
        return yd__api_options_give(options, name, (const char *const *)(flag + 1), count, err);
    const char *attached = equals + 1;
    return yd__api_options_give(options, name, &attached, 1, err);
}

yd_status yd_options_parse(yd_options *options, int argc, char *const *argv, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(options);
    YD__API_NEED(argv);
    YD__API_RANGE(argc, 0, INT_MAX);
    for (int i = 1; i < argc; i++) YD__API_NEED(argv[i]);
    yd_status status = YD_OK;
    for (int at = 1, end = 1; at < argc && status == YD_OK; at = end) {
        do end++;
        while (end < argc && !yd__starts_with(argv[end], "--"));
        status = yd__api_options_take_flag(options, argv + at, end - at - 1, err);
    }
    return status;
}

static yd_status yd__api_options_take_item(yd_options *options, const yd__value *key,
                                           const yd__value *item, yd__arena *arena, yd_error *err)
{
    const bool is_list = item->kind == YD__VALUE_LIST;
    const int count = is_list ? item->count : 1;
    const char **values = YD__ARENA_NEW(arena, const char *, count);
    if (!values) return YD__FAIL_MEMORY(err);
    for (int i = 0; i < count; i++) {
        const yd__value *value = is_list ? item->items[i] : item;
        if (!key->text || !value->text)
            return YD__FAIL(err, YD_ERR_ARG, "an option has one value, or a list of them");
        values[i] = value->text;
        if (value->kind == YD__VALUE_BOOL) values[i] = value->integer ? "true" : "false";
    }
    return yd__api_options_give(options, key->text ? key->text : "", values, count, err);
}

static yd_status yd__api_options_take_file(yd_options *options, const char *path, yd__arena *arena,
                                           yd_error *err)
{
    yd__value *map = NULL;
    YD__TRY(yd__yaml_read(path, arena, NULL, &map, err));
    if (yd__value_is_absent(map)) return YD_OK;
    if (map->kind != YD__VALUE_MAP)
        return YD__FAIL(err, YD_ERR_INPUT, "%s: expected options, as lines such as 'name: value'",
                        path);
    for (int i = 0; i < map->count; i++) {
        const yd_status status =
            yd__api_options_take_item(options, map->keys[i], map->items[i], arena, err);
        if (status == YD_OK) continue;
        yd__error_prefix(err, "%s:%d", path, map->keys[i]->line);
        return status;
    }
    return YD_OK;
}

yd_status yd_options_read(yd_options *options, const char *path, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(options);
    YD__API_NEED(path);
    yd__arena arena = YD__ZERO;
    const yd_status status = yd__api_options_take_file(options, path, &arena, err);
    yd__arena_free(&arena);
    return status;
}

static bool yd__api_is_option_name(const char *name)
{
    const size_t length =
        strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.");
    return length > 0 && length < 64 && name[length] == '\0' && *name != '-';
}

/* `row` has the type and the range. */
static yd_status yd__api_options_add(yd_options *options, const char *name, yd_option_kind kind,
                                     yd__option row, void *variable, yd_error *err)
{
    if (!yd__api_is_option_name(name))
        return YD__FAIL(err, YD_ERR_ARG,
                        "'%s' is no name for an option: use up to 63 letters, digits, dots, "
                        "dashes and underscores, and no leading dash",
                        name);
    if (yd__own_option_find(options->own, name))
        return YD__FAIL(err, YD_ERR_ARG, "--%s has been added already", name);
    switch (kind) {
    case YD_OPTION_RUN: row.kind = YD__OPTION_RUN; break;
    case YD_OPTION_ADJUSTABLE: row.kind = YD__OPTION_ADJUSTABLE; break;
    case YD_OPTION_PLACEMENT: row.kind = YD__OPTION_PLACEMENT; break;
    default: return YD__FAIL(err, YD_ERR_ARG, "--%s: %d is no kind", name, (int)kind);
    }
    if (kind != YD_OPTION_PLACEMENT && options->purpose != YD_FOR_GROUP)
        return YD__FAIL(err, YD_ERR_ARG,
                        "--%s would not be saved, since these options are not YD_FOR_GROUP; "
                        "add it as YD_OPTION_PLACEMENT",
                        name);
    yd__own_option *added = YD__ARENA_NEW(&options->arena, yd__own_option, 1);
    row.flags = yd__arena_text(&options->arena, name, strlen(name));
    if (!added || !row.flags) return YD__FAIL_MEMORY(err);
    added->row = row;
    added->variable = variable;
    yd__own_option **end = &options->own;
    while (*end) end = &(*end)->next;
    *end = added;
    return YD_OK;
}

static yd_status yd__api_options_add_number(yd_options *options, const char *name,
                                            yd_option_kind kind, yd__option_type type,
                                            void *variable, double low, double high, yd_error *err)
{
    const double value = type == YD__OPTION_INT ? *(int *)variable : *(double *)variable;
    if (!(value >= low && value <= high) || !isfinite(value))
        return YD__FAIL(err, YD_ERR_ARG, "the default of --%s is %g, and not from %g to %g", name,
                        value, low, high);
    yd__option row = YD__ZERO;
    row.type = type;
    row.low = low;
    row.high = high;
    return yd__api_options_add(options, name, kind, row, variable, err);
}

yd_status yd_options_add_int(yd_options *options, const char *name, yd_option_kind kind,
                             int *variable, int low, int high, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(options);
    YD__API_NEED(name);
    YD__API_NEED(variable);
    return yd__api_options_add_number(options, name, kind, YD__OPTION_INT, variable, low, high,
                                      err);
}

yd_status yd_options_add_real(yd_options *options, const char *name, yd_option_kind kind,
                              double *variable, double low, double high, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(options);
    YD__API_NEED(name);
    YD__API_NEED(variable);
    return yd__api_options_add_number(options, name, kind, YD__OPTION_REAL, variable, low, high,
                                      err);
}

yd_status yd_options_add_text(yd_options *options, const char *name, yd_option_kind kind,
                              const char **variable, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(options);
    YD__API_NEED(name);
    YD__API_NEED(variable);
    yd__option row = YD__ZERO;
    row.type = YD__OPTION_TEXT;
    return yd__api_options_add(options, name, kind, row, (void *)variable, err);
}
