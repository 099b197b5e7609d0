/* The command line's syntax, which is that of Python's argparse. */
#include "run/options.h"

#include "base/text.h"
#include "run/option_table.h"

#include <string.h>

typedef struct yd__arguments {
    char *const *next, *const *end;
} yd__arguments;

yd__status yd__options_defaults(yd__command command, yd__options *options, yd__error *err)
{
    memset(options, 0, sizeof *options);
    options->command = command;
    const yd__option *row = NULL;
    for (int i = 0; (row = yd__option_row(i)) != NULL; i++) {
        const char *text = command == YD__COMMAND_NONE ? NULL : row->defaults[command];
        yd__option_clear(row, options);
        if (text && *text && row->type != YD__OPTION_REFUSED)
            YD__TRY(yd__option_set(row, text, options, err));
    }
    return YD__OK;
}

static bool yd__options_row_matches(const yd__option *row, const char *name, bool whole)
{
    yd__option_word flag;
    for (const char *flags = row->flags; yd__option_next_word(&flags, &flag);)
        if (whole ? strcmp(flag.text, name) == 0 : yd__starts_with(flag.text, name)) return true;
    return false;
}

/* The index of the row with this very name or alias, in any command, or -1. */
static int yd__options_find_whole(const char *name)
{
    for (int i = 0; yd__option_row(i); i++)
        if (yd__options_row_matches(yd__option_row(i), name, true)) return i;
    return -1;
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

static yd__status yd__options_unknown(yd__command command, const char *name, yd__error *err)
{
    const char *command_name = yd__command_name(command);
    if (yd__options_find_whole(name) >= 0)
        return YD__FAIL(err, YD__ERR_ARG, "%s does not take --%s; see yolodist %s --help",
                        command_name, name, command_name);
    yd__option_word nearest = YD__ZERO, flag;
    int least = (int)strlen(name) / 3 + 2; /* anything further is no slip of the finger */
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
        return YD__FAIL(err, YD__ERR_ARG, "unknown option --%s; did you mean --%s?", name,
                        nearest.text);
    return YD__FAIL(err, YD__ERR_ARG, "unknown option --%s; see yolodist %s --help", name,
                    command_name);
}

static yd__status yd__options_find(yd__command command, const char *name, int *index,
                                   yd__error *err)
{
    *index = yd__options_find_whole(name);
    if (*index >= 0 && yd__option_row(*index)->defaults[command]) return YD__OK;
    for (int origin = 0; origin <= YD__OPTION_OLD_YOLOV5; origin++) {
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
        if (count == 1) return YD__OK;
        if (count > 1)
            return YD__FAIL(err, YD__ERR_ARG, "--%s is ambiguous: it could be %s", name, matches);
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

/* `attached` is what followed an equals sign, or NULL. The error begins with a verb. */
static yd__status yd__options_apply(const yd__option *row, const char *attached,
                                    yd__arguments *arguments, yd__options *options, yd__error *err)
{
    yd__option_clear(row, options);
    if (row->type == YD__OPTION_REFUSED)
        return YD__FAIL(err, YD__ERR_ARG, "is not supported; %s", row->help);
    if (row->type == YD__OPTION_SWITCH)
        return attached ? YD__FAIL(err, YD__ERR_ARG, "is a switch, and takes no value")
                        : yd__option_set(row, "true", options, err);

    const char *text = attached ? attached : yd__options_take_value(arguments);
    if (row->type == YD__OPTION_RESUME && text && !*text)
        return YD__OK; /* --resume "$UNSET" starts a new run, as in YOLOv5 */
    if (row->type == YD__OPTION_RESUME && !text) text = "";
    if (row->type == YD__OPTION_CACHE && !text) text = "ram";
    if (!text)
        return YD__FAIL(err, YD__ERR_ARG, "needs a value: %.*s", (int)strcspn(row->form, ";"),
                        row->form);
    do {
        YD__TRY(yd__option_set(row, text, options, err));
    } while (row->type == YD__OPTION_LAYERS && (text = yd__options_take_value(arguments)) != NULL);
    return YD__OK;
}

static yd__status yd__options_take_flag(yd__arguments *arguments, yd__options *options,
                                        yd__error *err)
{
    const char *argument = *arguments->next++;
    int dashes = (int)strspn(argument, "-"), length = (int)strcspn(argument + dashes, "=");
    if (dashes != 2 || length == 0)
        return YD__FAIL(err, YD__ERR_ARG,
                        "unexpected '%s' after '%s'; options begin with two dashes, and switches "
                        "take no value",
                        argument, arguments->next[-2]);
    char name[64];
    yd__format(name, sizeof name, "%.*s", length, argument + dashes);
    int index = 0;
    YD__TRY(yd__options_find(options->command, name, &index, err));
    const yd__option *row = yd__option_row(index);
    const char *equals = strchr(argument, '=');
    options->given[index] = true;

    yd__error fault;
    if (yd__options_apply(row, equals ? equals + 1 : NULL, arguments, options, &fault) == YD__OK)
        return YD__OK;
    bool is_alias = yd__options_find_whole(name) == index;
    return YD__FAIL(err, YD__ERR_ARG, "--%s %s", is_alias ? name : yd__option_name(row).text,
                    fault.text);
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

static yd__status yd__options_settle_val(yd__options *options, yd__error *err)
{
    if (options->batch_size == YD__BATCH_AUTO)
        return YD__FAIL(err, YD__ERR_ARG,
                        "val does not take --batch-size -1, since its results depend on the size; "
                        "give a number, such as 32");
    if (!options->half) return YD__OK;
    if (yd__options_given(options, "precision") && options->precision != YD__PRECISION_FP16)
        return YD__FAIL(err, YD__ERR_ARG, "--half means --precision fp16; give only one of them");
    options->precision = YD__PRECISION_FP16;
    return YD__OK;
}

static yd__status yd__options_check(const yd__options *options, yd__error *err)
{
    const bool steps = yd__options_given(options, "save-steps") && options->save_steps > 0;
    const bool minutes = yd__options_given(options, "save-minutes") && options->save_minutes > 0;
    if (options->nosave && (steps || minutes))
        return YD__FAIL(err, YD__ERR_ARG, "--nosave and --save-%s contradict each other",
                        steps ? "steps" : "minutes");
    if (options->resume || *options->weights || *options->cfg) return YD__OK;
    switch (options->command) {
    case YD__COMMAND_TRAIN:
        return YD__FAIL(err, YD__ERR_ARG,
                        "--weights '' trains from scratch, which needs a model: add --cfg, such as "
                        "--cfg yolov5s.yaml");
    case YD__COMMAND_VAL: return YD__FAIL(err, YD__ERR_ARG, "--weights cannot be empty");
    default: return YD__FAIL(err, YD__ERR_ARG, "--cfg cannot be empty");
    }
}

yd__status yd__options_parse(int argc, char *const *argv, yd__options *options, yd__error *err)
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
    if (help) return YD__OK;
    if (command == YD__COMMAND_NONE)
        return YD__FAIL(err, YD__ERR_ARG,
                        "'%s' is not a command; begin with train, val or bench, or see --help",
                        argv[at]);
    yd__arguments before = {argv + 1, argv + at}, after = {argv + at + 1, argv + argc};
    if (ranked) YD__TRY(yd__options_take_flag(&before, options, err));
    while (after.next < after.end) YD__TRY(yd__options_take_flag(&after, options, err));
    if (command == YD__COMMAND_VAL) YD__TRY(yd__options_settle_val(options, err));
    return yd__options_check(options, err);
}

bool yd__options_given(const yd__options *options, const char *flag)
{
    int index = yd__options_find_whole(flag);
    return index >= 0 && options->given[index];
}

bool yd__options_resume_auto(const yd__options *options)
{
    return options->resume && strcmp(options->resume, "auto") == 0;
}

bool yd__options_freezes(const yd__options *options, int layer)
{
    const yd__freeze *freeze = &options->freeze;
    if (freeze->count == 1) return layer < freeze->layers[0];
    for (int i = 0; i < freeze->count; i++)
        if (freeze->layers[i] == layer) return true;
    return false;
}
