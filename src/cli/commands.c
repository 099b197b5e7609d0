#include "cli/commands.h"

#include "base/text.h"

#include <limits.h>
#include <string.h>

/* In the order of --help. */
static yd__command (*const yd__commands[])(void) = {
    yd__train_command,  yd__val_command,   yd__bench_command,     yd__detect_command,
    yd__export_command, yd__check_command, yd__autosplit_command, yd__inspect_command,
};

bool yd__commands_get(int index, yd__command *command)
{
    if (index >= YD__COUNT(yd__commands)) return false;
    *command = yd__commands[index]();
    return true;
}

bool yd__commands_have_flag(const char *name)
{
    yd__command command;
    for (int i = 0; yd__commands_get(i, &command); i++)
        if (yd__options_find(command.table, name)) return true;
    return false;
}

static yd_status yd__commands_unknown(const char *typed, yd_error *err)
{
    yd__command command;
    for (int i = 0; yd__commands_get(i, &command); i++)
        if (yd__typo_distance(command.table->name, typed) < INT_MAX)
            return YD__FAIL(err, YD_ERR_ARG, "'%s' is not a command; did you mean %s?", typed,
                            command.table->name);
    return YD__FAIL(err, YD_ERR_ARG,
                    "'%s' is not a command; begin with train, val, detect or export, or see --help",
                    typed);
}

yd_status yd__command_line_parse(int argc, char *const *argv, yd__arena *arena,
                                 yd__command_line *line, yd_error *err)
{
    memset(line, 0, sizeof *line);
    /* torch.distributed.launch puts --local-rank=N before the program's own arguments. */
    const bool has_rank = argc > 2 && (yd__starts_with(argv[1], "--local-rank=") ||
                                       yd__starts_with(argv[1], "--local_rank="));
    int at = 1 + has_rank;
    line->help = at >= argc || strcmp(argv[at], "help") == 0;
    at += line->help;
    yd__command command;
    for (int i = 0; at < argc && yd__commands_get(i, &command); i++)
        if (strcmp(argv[at], command.table->name) == 0) line->command = command;
    for (int i = at; i < argc; i++)
        line->help |= strcmp(argv[i], "-h") == 0 || strcmp(argv[i], "--help") == 0;
    line->version = !line->help && strcmp(argv[at], "--version") == 0;
    if (line->help || line->version) return YD_OK;

    const yd__option_table *table = line->command.table;
    if (!table) return yd__commands_unknown(argv[at], err);
    line->options = yd__arena_alloc(arena, 1, table->size);
    if (!line->options) return YD__FAIL_MEMORY(err);
    const yd__arguments before = {argv + 1, argv + at}, after = {argv + at + 1, argv + argc};
    YD__TRY(yd__options_init(table, line->options, err));
    YD__TRY(yd__options_parse(line->options, before, yd__commands_have_flag, err));
    YD__TRY(yd__options_parse(line->options, after, yd__commands_have_flag, err));
    return table->validate(line->options, err);
}

static void yd__commands_overview(const yd__log *log)
{
    yd__command command;
    yd__log_lines(log, "yolodist trains YOLOv5 on one rank or many.\n\n"
                       "Usage: yolodist COMMAND [OPTION...]\n\nCommands:");
    for (int i = 0; yd__commands_get(i, &command); i++)
        YD__INFO(log, "  %-11s%s", command.table->name, command.summary);
    yd__log_lines(
        log,
        "\nyolodist COMMAND --help lists its options, with examples; --version gives the version.");
}

void yd__command_help(const yd__command *command, const yd__log *log)
{
    const yd__option_table *table = command->table;
    if (!table) {
        yd__commands_overview(log);
        return;
    }
    const bool has_positional = table->rows[0].type == YD__OPTION_POSITIONAL;
    const bool has_flags = table->count > (has_positional ? 1 : 0);
    yd__log_lines(log, "%s.\n\nUsage: yolodist %s%s%s%s", command->summary, table->name,
                  has_positional ? " " : "", has_positional ? table->rows[0].form : "",
                  has_flags ? " [OPTION...]" : "");
    if (has_flags) {
        const bool resumes = yd__options_find(table, "resume") != NULL;
        yd__log_lines(log, "\n%s", resumes ? "Run settings, which --resume restores:" : "Options:");
        yd__options_help(table, false, log);
        if (resumes) yd__log_lines(log, "\nPlacement, which always comes from this command line:");
        yd__options_help(table, true, log);
        yd__log_lines(log, "\nFlags that YOLOv5 has may be shortened to an unambiguous prefix.");
    }
    yd__log_lines(log, "\nExamples:\n%s", command->examples);
}
