/* The public calls that add a program's own options. */
#include "base/api_options.h"

#include <limits.h>
#include <math.h>
#include <string.h>

static yd_status yd__own_check_name(const yd_options *options, const char *name, yd_error *err)
{
    const size_t length =
        strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.");
    if (length == 0 || length >= sizeof(yd__option_word) || name[length] || *name == '-')
        return YD__FAIL(err, YD_ERR_ARG,
                        "'%s' is no name for an option: use up to 63 letters, digits, dots, "
                        "dashes and underscores, and no leading dash",
                        name);
    if (yd__own_option_find(options->own, name))
        return YD__FAIL(err, YD_ERR_ARG, "--%s has been added already", name);
    return YD_OK;
}

static yd_status yd__own_set_kind(const yd_options *options, const yd_option *option,
                                  yd__option *row, yd_error *err)
{
    switch (option->kind) {
    case YD_OPTION_RUN: row->kind = YD__OPTION_RUN; break;
    case YD_OPTION_ADJUSTABLE: row->kind = YD__OPTION_ADJUSTABLE; break;
    case YD_OPTION_PLACEMENT: row->kind = YD__OPTION_PLACEMENT; return YD_OK;
    default:
        return YD__FAIL(err, YD_ERR_ARG, "--%s: %d is no kind", option->name, (int)option->kind);
    }
    if (options->purpose == YD_FOR_GROUP && option->type != YD_ARG_YAML) return YD_OK;
    return YD__FAIL(
        err, YD_ERR_ARG, "--%s would not be saved, since %s; add it as YD_OPTION_PLACEMENT",
        option->name,
        option->type == YD_ARG_YAML ? "it has no variable" : "these options are not YD_FOR_GROUP");
}

static yd_status yd__own_check_default(const yd__option *row, double value, yd_error *err)
{
    if (value >= row->low && value <= row->high && isfinite(value)) return YD_OK;
    return YD__FAIL(err, YD_ERR_ARG, "the default of --%s is %g, and not from %g to %g", row->flags,
                    value, row->low, row->high);
}

static yd_status yd__own_set_ints(yd__option *row, const int *items, int count, yd_error *err)
{
    if (row->low < INT_MIN) row->low = INT_MIN;
    if (row->high > INT_MAX) row->high = INT_MAX;
    row->low = ceil(row->low);
    row->high = floor(row->high);
    if (count < 0 || count > YD_INT_LIST_MAX)
        return YD__FAIL(err, YD_ERR_ARG, "the default of --%s has %d numbers, and not from 0 to %d",
                        row->flags, count, (int)YD_INT_LIST_MAX);
    for (int i = 0; i < count; i++) YD__TRY(yd__own_check_default(row, items[i], err));
    return YD_OK;
}

static yd_status yd__own_set_choices(yd__option *row, const char *choices, int preset,
                                     yd_error *err)
{
    row->type = YD__OPTION_CHOICE;
    row->form = choices ? choices : "";
    const char *at = row->form;
    for (int index = 0;; index++, at++) {
        const size_t length = strcspn(at, "|; ");
        at += length;
        if (length == 0 || length >= sizeof(yd__option_word) || (*at && *at != '|'))
            return YD__FAIL(err, YD_ERR_ARG,
                            "--%s needs choices such as \"sgd|adam\": words of up to 63 bytes, "
                            "without blanks or semicolons",
                            row->flags);
        row->low = 0;
        row->high = index;
        if (!*at) return yd__own_check_default(row, preset, err);
    }
}

/* Also checks the default. */
static yd_status yd__own_set_type(const yd_option *option, yd__option *row, yd_error *err)
{
    const void *variable = option->variable;
    const yd_int_list *list = NULL;
    const char *path = NULL;
    switch (option->type) {
    case YD_ARG_SWITCH:
        row->bare = "true";
        return yd__own_set_choices(row, "false|true", *(const int *)variable, err);
    case YD_ARG_CHOICE:
        return yd__own_set_choices(row, option->choices, *(const int *)variable, err);
    case YD_ARG_INT:
        row->type = YD__OPTION_INT;
        row->form = "N";
        return yd__own_set_ints(row, (const int *)variable, 1, err);
    case YD_ARG_INTS:
        list = (const yd_int_list *)variable;
        row->type = YD__OPTION_NUMBERS;
        row->form = "N...";
        return yd__own_set_ints(row, list->items, list->count, err);
    case YD_ARG_REAL:
        row->type = YD__OPTION_REAL;
        row->form = "X";
        return yd__own_check_default(row, *(const double *)variable, err);
    case YD_ARG_TEXT:
        row->type = YD__OPTION_TEXT;
        row->form = "TEXT";
        return YD_OK;
    case YD_ARG_PATH:
    case YD_ARG_YAML:
        if (option->type == YD_ARG_PATH) path = *(const char *const *)variable;
        row->type = YD__OPTION_PATH;
        row->form = "PATH";
        row->low = path && *path; /* it may be empty only if its default is */
        return YD_OK;
    default:
        return YD__FAIL(err, YD_ERR_ARG, "--%s: %d is no type", option->name, (int)option->type);
    }
}

static const char *yd__own_keep(yd_options *options, const char *text)
{
    return yd__arena_text(&options->arena, text, strlen(text));
}

yd_status yd_options_add(yd_options *options, const yd_option *option, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(options);
    YD__API_NEED(option);
    YD__API_NEED(option->name);
    if (!option->variable && option->type != YD_ARG_YAML)
        return YD__FAIL(err, YD_ERR_ARG, "--%s: its variable is NULL", option->name);
    yd__option row = YD__ZERO;
    row.flags = option->name;
    row.origin = YD__OPTION_PROGRAM;
    row.low = option->low;
    row.high = option->high;
    YD__TRY(yd__own_check_name(options, option->name, err));
    YD__TRY(yd__own_set_kind(options, option, &row, err));
    YD__TRY(yd__own_set_type(option, &row, err));

    yd__own_option *added = YD__ARENA_NEW(&options->arena, yd__own_option, 1);
    row.flags = yd__own_keep(options, row.flags);
    row.form = yd__own_keep(options, row.form);
    row.help = yd__own_keep(options, option->help ? option->help : "");
    if (!added || !row.flags || !row.form || !row.help) return YD__FAIL_MEMORY(err);
    added->type = option->type;
    added->row = row;
    added->setting.row = &added->row;
    added->setting.field = option->variable;
    yd__own_option **end = &options->own;
    while (*end) end = &(*end)->next;
    *end = added;
    return YD_OK;
}

yd_status yd_options_add_int(yd_options *options, const char *name, yd_option_kind kind,
                             int *variable, int low, int high, yd_error *error)
{
    const yd_option option = {name,        kind,         YD_ARG_INT, variable,
                              (double)low, (double)high, NULL,       NULL};
    return yd_options_add(options, &option, error);
}

yd_status yd_options_add_real(yd_options *options, const char *name, yd_option_kind kind,
                              double *variable, double low, double high, yd_error *error)
{
    const yd_option option = {name, kind, YD_ARG_REAL, variable, low, high, NULL, NULL};
    return yd_options_add(options, &option, error);
}

yd_status yd_options_add_text(yd_options *options, const char *name, yd_option_kind kind,
                              const char **variable, yd_error *error)
{
    const yd_option option = {name, kind, YD_ARG_TEXT, (void *)variable, 0, 0, NULL, NULL};
    return yd_options_add(options, &option, error);
}
