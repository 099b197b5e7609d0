/* The command line's syntax, which is that of Python's argparse. */
#include "options/options.h"

#include "base/text.h"
#include "options/option_table.h"

#include <string.h>

typedef struct yd__arguments {
    char *const *next, *const *end;
} yd__arguments;

yd_status yd__options_defaults(yd__command command, yd__options *options, yd_error *err)
{
    memset(options, 0, sizeof *options);
    options->command = command;
    const yd__option *row = NULL;
    for (int i = 0; (row = yd__option_row(i)) != NULL; i++) yd__option_clear(row, options);
    options->path = "";
    options->cluster.node_rank = -1;
    for (int i = 0; (row = yd__option_row(i)) != NULL; i++) {
        const char *text = command == YD__COMMAND_NONE ? NULL : row->defaults[command];
        if (text && *text && yd__option_has_field(row))
            YD__TRY(yd__option_set(row, text, options, err));
    }
    return YD_OK;
}

/* The fewest insertions, deletions and replacements that turn one into the other. */
static int yd__options_distance(const yd__option_word *known, const char *typed)
{
    int length = (int)strlen(known->text), costs[sizeof known->text];
    for (int i = 0; i <= length; i++) costs[i] = i;
    for (; *typed; typed++) {
        int diagonal = costs[0]++;
        for (int i = 1; i <= length; i++) {
            int replace = diagonal + (known->text[i - 1] != *typed);
            diagonal = costs[i];
            costs[i] = YD__MIN(replace, YD__MIN(costs[i], costs[i - 1]) + 1);
        }
    }
    return costs[length];
}

/* A distance of this or more is no slip of the finger. */
static int yd__options_too_far(const char *typed)
{
    return (int)strlen(typed) / 3 + 2;
}

yd_status yd__options_unknown(yd__command command, const char *name, yd_error *err)
{
    const char *command_name = yd__command_name(command);
    if (yd__options_find_whole(YD__COMMAND_NONE, name) >= 0)
        return YD__FAIL(err, YD_ERR_ARG, "%s does not take --%s; see yolodist %s --help",
                        command_name, name, command_name);
    yd__option_word nearest = YD__ZERO, flag;
    int least = yd__options_too_far(name);
    const yd__option *row = NULL;
    for (int i = 0; (row = yd__option_row(i)) != NULL; i++) {
        if (!row->defaults[command] || row->origin == YD__OPTION_OLD_YOLOV5) continue;
        for (const char *flags = row->flags; yd__option_next_word(&flags, &flag);) {
            int distance = yd__options_distance(&flag, name);
            if (distance < least) nearest = flag;
            least = YD__MIN(least, distance);
        }
    }
    if (nearest.text[0])
        return YD__FAIL(err, YD_ERR_ARG, "unknown option --%s; did you mean --%s?", name,
                        nearest.text);
    return YD__FAIL(err, YD_ERR_ARG, "unknown option --%s; see yolodist %s --help", name,
                    command_name);
}

static yd_status yd__options_find(yd__command command, const char *name, int *index, yd_error *err)
{
    *index = yd__options_find_whole(command, name);
    if (*index >= 0) return YD_OK;
    for (int origin = 0; origin <= YD__OPTION_OURS; origin++) {
        char matches[YD__OPTIONS_MAX_ROWS * (sizeof(yd__option_word) + 4)];
        size_t length = 0;
        int count = 0;
        const yd__option *row = NULL;
        for (int i = 0; (row = yd__option_row(i)) != NULL; i++) {
            if (!row->defaults[command] || (int)row->origin != origin ||
                !yd__options_row_matches(row, name, false))
                continue;
            length += yd__format(matches + length, sizeof matches - length, "%s--%s",
                                 count++ ? ", " : "", yd__option_name(row).text);
            *index = i;
        }
        if (count > 0 && origin == YD__OPTION_OURS)
            return YD__FAIL(
                err, YD_ERR_ARG,
                "unknown option --%s; only YOLOv5's flags may be abbreviated, so if you "
                "mean %s%s, spell it out",
                name, count > 1 ? "one of " : "", matches);
        if (count == 1) return YD_OK;
        if (count > 1)
            return YD__FAIL(err, YD_ERR_ARG, "--%s is ambiguous: it could be %s", name, matches);
    }
    return yd__options_unknown(command, name, err);
}

/* Takes the next argument unless it is a flag. A negative number is not. */
static const char *yd__options_take_value(yd__arguments *arguments)
{
    if (arguments->next == arguments->end) return NULL;
    const char *text = *arguments->next;
    double number = 0;
    if (text[0] == '-' && !yd__parse_real(text, strlen(text), &number)) return NULL;
    arguments->next++;
    return text;
}

/* A list of numbers ends before a word, which may be the command's own argument. */
static const char *yd__options_take_list_item(const yd__option *row, yd__arguments *arguments)
{
    double number = 0;
    if (row->type == YD__OPTION_SHARES && arguments->next < arguments->end &&
        !yd__parse_real(*arguments->next, strlen(*arguments->next), &number))
        return NULL;
    return yd__options_take_value(arguments);
}

/* Up to v5.0, --img-size took one size for training and one for validation. */
static yd_status yd__options_take_second_size(yd__arguments *arguments, const yd__options *options,
                                              yd_error *err)
{
    int64_t size = 0;
    if (arguments->next == arguments->end ||
        !yd__parse_int(*arguments->next, strlen(*arguments->next), &size))
        return YD_OK;
    arguments->next++;
    if (size == options->imgsz) return YD_OK;
    return YD__FAIL(err, YD_ERR_ARG,
                    "takes one size, for training and its validation; measure at %lld afterwards "
                    "with `yolodist val`, or use --rect for images that are not square",
                    (long long)size);
}

/* `attached` is what followed an equals sign, or NULL. The error begins with a verb. */
static yd_status yd__options_apply(const yd__option *row, const char *attached,
                                   yd__arguments *arguments, yd__options *options, yd_error *err)
{
    yd__option_clear(row, options);
    if (row->type == YD__OPTION_REFUSED)
        return YD__FAIL(err, YD_ERR_ARG, "is not supported; %s", row->help);
    if (row->type == YD__OPTION_SWITCH)
        return attached ? YD__FAIL(err, YD_ERR_ARG, "is a switch, and takes no value")
                        : yd__option_set(row, "true", options, err);

    const char *text = attached ? attached : yd__options_take_value(arguments);
    if (row->type == YD__OPTION_RESUME && text && !*text)
        return YD_OK; /* --resume "$UNSET" starts a new run, as in YOLOv5 */
    if (row->type == YD__OPTION_RESUME && !text) text = "";
    if (row->type == YD__OPTION_CACHE && !text) text = "ram";
    if (row->type == YD__OPTION_GENERATIONS && !text) text = "300";
    if (!text)
        return YD__FAIL(err, YD_ERR_ARG, "needs a value: %.*s", (int)strcspn(row->form, ";"),
                        row->form);
    do {
        YD__TRY(yd__option_set(row, text, options, err));
    } while (yd__option_is_list(row) &&
             (text = yd__options_take_list_item(row, arguments)) != NULL);
    if (row->offset == offsetof(yd__options, imgsz) && options->command == YD__COMMAND_TRAIN)
        return yd__options_take_second_size(arguments, options, err);
    return YD_OK;
}

/* The same for any row, an old spelling too. */
static yd_status yd__options_apply_row(int index, const char *attached, yd__arguments *arguments,
                                       yd__options *options, yd_error *err)
{
    const yd__option *row = yd__option_row(index);
    const char *fixed = row->type == YD__OPTION_SYNONYM ? strchr(row->form, '=') : NULL;
    if (row->type == YD__OPTION_SYNONYM) {
        char todays[32];
        yd__format(todays, sizeof todays, "%.*s", (int)strcspn(row->form, "="), row->form);
        index = yd__options_find_whole(options->command, todays);
        row = yd__option_row(index);
    }
    options->given[index] = true;
    if (!fixed) return yd__options_apply(row, attached, arguments, options, err);
    return attached ? YD__FAIL(err, YD_ERR_ARG, "is a switch, and takes no value")
                    : yd__option_set(row, fixed + 1, options, err);
}

yd_status yd__options_give(int index, char *const *values, int count, yd__options *options,
                           yd_error *err)
{
    const yd__option *row = yd__option_row(index);
    const char *first = count > 0 ? values[0] : NULL;
    yd__arguments rest = {values + (count > 0), values + count};
    options->given[index] = true;
    YD__TRY(first && row->type == YD__OPTION_SWITCH
                ? yd__option_set(row, first, options, err)
                : yd__options_apply_row(index, first, &rest, options, err));
    return rest.next == rest.end ? YD_OK
                                 : YD__FAIL(err, YD_ERR_ARG, "cannot also take '%s'", *rest.next);
}

static yd_status yd__options_take_flag(yd__arguments *arguments, yd__options *options,
                                       yd_error *err)
{
    const char *argument = *arguments->next++;
    int dashes = (int)strspn(argument, "-"), length = (int)strcspn(argument + dashes, "=");
    if (dashes != 2 || length == 0)
        return YD__FAIL(err, YD_ERR_ARG,
                        "unexpected '%s' after '%s'; options begin with two dashes, and switches "
                        "take no value",
                        argument, arguments->next[-2]);
    char name[64];
    yd__format(name, sizeof name, "%.*s", length, argument + dashes);
    int index = 0;
    YD__TRY(yd__options_find(options->command, name, &index, err));
    const yd__option *row = yd__option_row(index);
    const char *equals = strchr(argument, '=');
    const bool is_alias = yd__options_find_whole(options->command, name) == index;
    yd_error fault;
    if (yd__options_apply_row(index, equals ? equals + 1 : NULL, arguments, options, &fault) ==
        YD_OK)
        return YD_OK;
    return YD__FAIL(err, YD_ERR_ARG, "--%s %s", is_alias ? name : yd__option_name(row).text,
                    fault.text);
}

static yd_status yd__options_take_argument(yd__arguments *arguments, yd__options *options,
                                           yd_error *err)
{
    const bool takes_path =
        options->command == YD__COMMAND_AUTOSPLIT || options->command == YD__COMMAND_INSPECT;
    if (!takes_path || *options->path || **arguments->next == '-')
        return yd__options_take_flag(arguments, options, err);
    options->path = *arguments->next++;
    return YD_OK;
}

static bool yd__options_asks_for_help(const char *argument)
{
    return strcmp(argument, "-h") == 0 || strcmp(argument, "--help") == 0;
}

static yd__command yd__options_command_named(const char *name)
{
    int command = 0;
    while (command < YD__COMMAND_NONE && strcmp(name, yd__command_name((yd__command)command)) != 0)
        command++;
    return (yd__command)command;
}

static yd_status yd__options_no_command(const char *typed, yd_error *err)
{
    for (int command = 0; command < YD__COMMAND_NONE; command++) {
        const char *list = yd__command_name((yd__command)command);
        yd__option_word name;
        yd__option_next_word(&list, &name);
        if (yd__options_distance(&name, typed) < yd__options_too_far(typed))
            return YD__FAIL(err, YD_ERR_ARG, "'%s' is not a command; did you mean %s?", typed,
                            name.text);
    }
    return YD__FAIL(err, YD_ERR_ARG,
                    "'%s' is not a command; begin with train, val, detect or export, or see --help",
                    typed);
}

yd_status yd__options_parse(int argc, char *const *argv, yd__options *options, yd_error *err)
{
    /* torch.distributed.launch puts --local-rank=N before the program's own arguments. */
    bool ranked = argc > 2 && (yd__starts_with(argv[1], "--local-rank=") ||
                               yd__starts_with(argv[1], "--local_rank="));
    int at = 1 + ranked;
    bool help = at >= argc || strcmp(argv[at], "help") == 0;
    at += help;
    yd__command command = at < argc ? yd__options_command_named(argv[at]) : YD__COMMAND_NONE;
    for (int i = at; i < argc; i++) help = help || yd__options_asks_for_help(argv[i]);

    YD__TRY(yd__options_defaults(command, options, err));
    options->help = help;
    options->version = !help && at < argc && strcmp(argv[at], "--version") == 0;
    if (help || options->version) return YD_OK;
    if (command == YD__COMMAND_NONE) return yd__options_no_command(argv[at], err);

    yd__arguments before = {argv + 1, argv + at}, after = {argv + at + 1, argv + argc};
    if (ranked) YD__TRY(yd__options_take_flag(&before, options, err));
    while (after.next < after.end) YD__TRY(yd__options_take_argument(&after, options, err));
    return yd__options_settle(options, err);
}

bool yd__options_resume_auto(const yd__options *options)
{
    return options->resume && strcmp(options->resume, "auto") == 0;
}

bool yd__options_freezes(const yd__options *options, int layer)
{
    const yd__numbers *freeze = &options->freeze;
    if (freeze->count == 1) return layer < freeze->items[0];
    for (int i = 0; i < freeze->count; i++)
        if (freeze->items[i] == layer) return true;
    return false;
}
