#include "base/options.h"

#include "base/text.h"

#include <limits.h>
#include <string.h>

enum { YD__HELP_FLAG_WIDTH = 26, YD__HELP_LINE_WIDTH = 100 };

/* ---- Rows and fields ---- */

yd_status yd__options_init(const yd__option_table *table, void *options, yd_error *err)
{
    if (table->count > YD__OPTIONS_MAX_ROWS)
        return YD__FAIL(err, YD_ERR_STATE, "YD__OPTIONS_MAX_ROWS is too small for %s", table->name);
    memset(options, 0, table->size);
    ((yd__option_header *)options)->table = table;
    for (const yd__option *row = table->rows; row < table->rows + table->count; row++) {
        void *field = (char *)options + row->offset;
        yd__option_clear(row, field);
        if (*row->preset) YD__TRY(yd__option_set(row, row->preset, field, err));
    }
    return YD_OK;
}

/* Whether one of the row's flags is `name` or, unless `whole`, begins with it. */
static bool yd__options_row_matches(const yd__option *row, const char *name, bool whole)
{
    yd__option_word flag;
    for (const char *flags = row->flags; yd__option_next_word(&flags, &flag);)
        if (whole ? strcmp(flag.text, name) == 0 : yd__starts_with(flag.text, name)) return true;
    return false;
}

const yd__option *yd__options_find(const yd__option_table *table, const char *name)
{
    for (int i = 0; i < table->count; i++)
        if (yd__options_row_matches(&table->rows[i], name, true)) return &table->rows[i];
    return NULL;
}

yd__setting yd__options_setting(void *options, const yd__option *row)
{
    const yd__option_header *header = (const yd__option_header *)options;
    const yd__setting setting = {row, (char *)options + row->offset,
                                 header->given[row - header->table->rows]};
    return setting;
}

bool yd__options_given(const void *options, const char *flag)
{
    const yd__option_header *header = (const yd__option_header *)options;
    const yd__option *row = yd__options_find(header->table, flag);
    return row && header->given[row - header->table->rows];
}

void yd__options_keep_texts(void *options, yd__arena *arena)
{
    const yd__option_table *table = yd__options_table(options);
    for (int i = 0; i < table->count; i++)
        yd__option_keep_texts(&table->rows[i], (char *)options + table->rows[i].offset, arena);
}

/* ---- A flag and its values ---- */

bool yd__arguments_take_flag(yd__arguments *arguments, yd__flag *flag)
{
    const char *argument = *arguments->next++, *equals = strchr(argument, '=');
    if (!yd__starts_with(argument, "--")) return false;
    yd__format(flag->name.text, sizeof flag->name.text, "%.*s", (int)strcspn(argument + 2, "="),
               argument + 2);
    flag->attached = equals ? equals + 1 : NULL;
    return true;
}

/* Takes the next argument unless it is a flag, which a negative number is not. */
static const char *yd__arguments_take_value(yd__arguments *arguments, bool only_number)
{
    if (arguments->next == arguments->end) return NULL;
    const char *text = *arguments->next;
    double number = 0;
    if ((only_number || text[0] == '-') && !yd__parse_real(text, strlen(text), &number))
        return NULL;
    arguments->next++;
    return text;
}

static yd_status yd__options_take_values(const yd__option *row, void *field, const char *attached,
                                         yd__arguments *arguments, yd_error *err)
{
    const char *text = attached ? attached : yd__arguments_take_value(arguments, false);
    /* --resume "$UNSET" starts a new run, as in YOLOv5. */
    if (row->type == YD__OPTION_OPTIONAL_PATH && text && !*text) return YD_OK;
    if (!text) text = row->bare;
    if (!text)
        return YD__FAIL(err, YD_ERR_ARG, "needs a value: %.*s", (int)strcspn(row->form, ";"),
                        row->form);
    /* Shares end before a word, which may be the positional argument. */
    const bool only_numbers = row->type == YD__OPTION_SHARES;
    do {
        YD__TRY(yd__option_set(row, text, field, err));
    } while (yd__option_is_list(row) &&
             (text = yd__arguments_take_value(arguments, only_numbers)) != NULL);
    return row->take_more ? row->take_more(field, arguments, err) : YD_OK;
}

yd_status yd__options_take(void *options, const yd__option *row, const char *attached,
                           yd__arguments *arguments, yd_error *err)
{
    yd__option_header *header = (yd__option_header *)options;
    const char *implied = NULL; /* the value of a flag that takes none */
    if (row->type == YD__OPTION_REFUSED)
        return YD__FAIL(err, YD_ERR_ARG, "is not supported; %s", row->help);
    if (row->type == YD__OPTION_SYNONYM) {
        const int length = (int)strcspn(row->form, "=");
        yd__option_word todays;
        yd__format(todays.text, sizeof todays.text, "%.*s", length, row->form);
        if (row->form[length]) implied = row->form + length + 1;
        row = yd__options_find(header->table, todays.text);
    }
    if (row->type == YD__OPTION_SWITCH && !implied) implied = "true";

    void *field = (char *)options + row->offset;
    header->given[row - header->table->rows] = true;
    yd__option_clear(row, field);
    if (!implied) return yd__options_take_values(row, field, attached, arguments, err);
    return attached ? YD__FAIL(err, YD_ERR_ARG, "is a switch, and takes no value")
                    : yd__option_set(row, implied, field, err);
}

/* ---- A command line ---- */

int yd__typo_distance(const char *known, const char *typed)
{
    int costs[sizeof(yd__option_word)];
    const int length = (int)strnlen(known, sizeof(yd__option_word) - 1);
    const int too_far = (int)strlen(typed) / 3 + 2;
    for (int i = 0; i <= length; i++) costs[i] = i;
    for (; *typed; typed++) {
        int diagonal = costs[0]++;
        for (int i = 1; i <= length; i++) {
            int replace = diagonal + (known[i - 1] != *typed);
            diagonal = costs[i];
            costs[i] = YD__MIN(replace, YD__MIN(costs[i], costs[i - 1]) + 1);
        }
    }
    return costs[length] < too_far ? costs[length] : INT_MAX;
}

yd_status yd__options_unknown(const yd__option_table *table, const char *name, yd__flag_test exists,
                              yd_error *err)
{
    if (exists(name))
        return YD__FAIL(err, YD_ERR_ARG, "%s does not take --%s; see yolodist %s --help",
                        table->name, name, table->name);
    yd__option_word nearest = YD__ZERO, flag;
    int least = INT_MAX;
    for (const yd__option *row = table->rows; row < table->rows + table->count; row++) {
        if (row->origin == YD__OPTION_OLD_YOLOV5) continue;
        for (const char *flags = row->flags; yd__option_next_word(&flags, &flag);) {
            const int distance = yd__typo_distance(flag.text, name);
            if (distance < least) nearest = flag;
            least = YD__MIN(least, distance);
        }
    }
    if (nearest.text[0])
        return YD__FAIL(err, YD_ERR_ARG, "unknown option --%s; did you mean --%s?", name,
                        nearest.text);
    return YD__FAIL(err, YD_ERR_ARG, "unknown option --%s; see yolodist %s --help", name,
                    table->name);
}

/* Leaves *found as it is if no flag begins with `name`. */
static yd_status yd__options_find_prefix(const yd__option_table *table, const char *name,
                                         const yd__option **found, yd_error *err)
{
    for (int origin = 0; origin <= YD__OPTION_OURS && !*found; origin++) {
        char matches[YD__OPTIONS_MAX_ROWS * (sizeof(yd__option_word) + 4)];
        size_t length = 0;
        int count = 0;
        for (const yd__option *row = table->rows; row < table->rows + table->count; row++) {
            if ((int)row->origin != origin || !yd__options_row_matches(row, name, false)) continue;
            length += yd__format(matches + length, sizeof matches - length, "%s--%s",
                                 count++ ? ", " : "", yd__option_name(row).text);
            *found = row;
        }
        if (count > 0 && origin == YD__OPTION_OURS)
            return YD__FAIL(
                err, YD_ERR_ARG,
                "unknown option --%s; only YOLOv5's flags may be abbreviated, so if you "
                "mean %s%s, spell it out",
                name, count > 1 ? "one of " : "", matches);
        if (count > 1)
            return YD__FAIL(err, YD_ERR_ARG, "--%s is ambiguous: it could be %s", name, matches);
    }
    return YD_OK;
}

static yd_status yd__options_parse_flag(void *options, yd__arguments *arguments,
                                        yd__flag_test exists, yd_error *err)
{
    const yd__option_table *table = yd__options_table(options);
    yd__flag flag;
    if (!yd__arguments_take_flag(arguments, &flag) || !*flag.name.text || *flag.name.text == '-')
        return YD__FAIL(err, YD_ERR_ARG,
                        "unexpected '%s' after '%s'; options begin with two dashes, and switches "
                        "take no value",
                        arguments->next[-1], arguments->next[-2]);
    const yd__option *row = yd__options_find(table, flag.name.text);
    if (!row) {
        YD__TRY(yd__options_find_prefix(table, flag.name.text, &row, err));
        if (!row) return yd__options_unknown(table, flag.name.text, exists, err);
        flag.name = yd__option_name(row);
    }
    yd_error fault;
    if (yd__options_take(options, row, flag.attached, arguments, &fault) == YD_OK) return YD_OK;
    return YD__FAIL(err, YD_ERR_ARG, "--%s %s", flag.name.text, fault.text);
}

yd_status yd__options_parse(void *options, yd__arguments arguments, yd__flag_test exists,
                            yd_error *err)
{
    const yd__option *first = yd__options_table(options)->rows;
    const char **positional = first->type == YD__OPTION_POSITIONAL
                                  ? (const char **)yd__options_setting(options, first).field
                                  : NULL;
    while (arguments.next < arguments.end) {
        if (positional && !**positional && **arguments.next != '-')
            *positional = *arguments.next++;
        else
            YD__TRY(yd__options_parse_flag(options, &arguments, exists, err));
    }
    return YD_OK;
}

/* ---- Help ---- */

void yd__options_help_row(const yd__option *row, const yd__log *log)
{
    char usage[1024], note[1024] = "";
    size_t length = 0;
    yd__option_word flag;
    for (const char *flags = row->flags; yd__option_next_word(&flags, &flag);)
        length += yd__format(usage + length, sizeof usage - length, "%s--%s", length ? ", " : "",
                             flag.text);
    if (row->form)
        length += yd__format(usage + length, sizeof usage - length, row->bare ? " [%.*s]" : " %.*s",
                             (int)strcspn(row->form, ";"), row->form);
    if (length > YD__HELP_FLAG_WIDTH) {
        YD__INFO(log, "  %s", usage);
        usage[0] = '\0';
    }
    if (*row->preset) yd__format(note, sizeof note, " (default %s)", row->preset);
    bool fits = YD__HELP_FLAG_WIDTH + 4 + strlen(row->help) + strlen(note) <= YD__HELP_LINE_WIDTH;
    YD__INFO(log, "  %-*s  %s%s", YD__HELP_FLAG_WIDTH, usage, row->help, fits ? note : "");
    if (!fits && *note) YD__INFO(log, "  %*s %s", YD__HELP_FLAG_WIDTH, "", note);
}

void yd__options_help(const yd__option_table *table, bool placement, const yd__log *log)
{
    for (const yd__option *row = table->rows; row < table->rows + table->count; row++)
        if (*row->flags && yd__option_has_field(row) && yd__option_is_placement(row) == placement)
            yd__options_help_row(row, log);
}
