#include "dist/launcher/own_help.h"

#include "base/path.h"
#include "base/text.h"
#include "dist/resume_options.h"

/* A row's help lacks the range, and a program's row lacks the default too. */
static void yd__own_help_option(const yd__own_option *own, yd__arena *arena, const yd__log *log)
{
    yd__option row = own->row;
    row.preset = own->type == YD_ARG_YAML
                     ? ""
                     : yd__value_typed(arena, yd__option_get(&row, own->setting.field, arena));
    if (own->type == YD_ARG_INT || own->type == YD_ARG_INTS || own->type == YD_ARG_REAL)
        row.help = yd__arena_format(arena, "%s%sfrom %.10g to %.10g", row.help,
                                    *row.help ? "; " : "", row.low, row.high);
    if (own->type == YD_ARG_SWITCH && !*(const int *)own->setting.field) {
        row.form = NULL;
        row.preset = "";
    }
    if (row.preset && row.help) yd__options_help_row(&row, log);
}

static void yd__own_help_kind(const yd_options *options, yd__resume_rule kind, const char *heading,
                              yd__arena *arena, const yd__log *log)
{
    for (const yd__own_option *own = options->own; own; own = own->next) {
        if (own->row.kind != kind) continue;
        if (heading) yd__log_lines(log, "\n%s", heading);
        heading = NULL;
        yd__own_help_option(own, arena, log);
    }
}

yd_status yd__own_help(const yd_options *options, const char *program, const char *summary,
                       const yd__log *log, yd_error *err)
{
    const yd__option_table *table = yd__options_table(options->fields);
    yd__arena arena = YD__ZERO;
    yd__log_lines(log, "%s\n", summary);
    YD__INFO(log, "Usage: %s [OPTION...]", yd__path_name(program));
    yd__own_help_kind(options, YD__OPTION_RUN, "Run settings, which a resumed run keeps:", &arena,
                      log);
    yd__own_help_kind(options, YD__OPTION_ADJUSTABLE,
                      "Settings that a resumed run keeps unless they are given again:", &arena,
                      log);
    yd__log_lines(log, "\nPlacement, which always comes from this command line:");
    yd__own_help_kind(options, YD__OPTION_PLACEMENT, NULL, &arena, log);
    for (const yd__option *row = table->rows; row < table->rows + table->count; row++)
        if (!yd__own_option_find(options->own, yd__option_name(row).text))
            yd__options_help_row(row, log);
    const yd_status status = arena.failed ? YD__FAIL_MEMORY(err) : YD_OK;
    yd__arena_free(&arena);
    return status;
}
