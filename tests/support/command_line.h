/* Options from one line of text: words are split at spaces, and '' is an empty one. */
#ifndef TESTS_SUPPORT_COMMAND_LINE_H
#define TESTS_SUPPORT_COMMAND_LINE_H

#include "cli/commands.h"
#include "support/test.h"

static inline yd_status test_parse_line(const char *line, yd__command_line *parsed)
{
    static yd__arena arena;
    char *argv[64], *rest = NULL;
    int argc = 0;
    for (char *word = strtok_r(test_format("yolodist %s", line), " ", &rest); word;
         word = strtok_r(NULL, " ", &rest)) {
        CHECK_LT(argc, YD__COUNT(argv));
        argv[argc++] = strcmp(word, "''") == 0 ? word + 2 : word;
    }
    return yd__command_line_parse(argc, argv, &arena, parsed, &test_error);
}

static inline yd__command_line test_line(const char *line)
{
    yd__command_line parsed;
    CHECK_OK(test_parse_line(line, &parsed));
    return parsed;
}

/* `line` begins with "train". */
static inline yd__train_options *test_options(const char *line)
{
    const yd__command_line parsed = test_line(line);
    CHECK_TEXT(parsed.command.table->name, "train");
    return parsed.options;
}

#endif
