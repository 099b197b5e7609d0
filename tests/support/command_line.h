/* Options from one line of text: words are split at spaces, and '' is an empty one. */
#ifndef TESTS_SUPPORT_COMMAND_LINE_H
#define TESTS_SUPPORT_COMMAND_LINE_H

#include "options/options.h"
#include "support/test.h"

static inline yd_status test_parse_options(const char *line, yd__options *options)
{
    char *argv[64], *rest = NULL;
    int argc = 0;
    for (char *word = strtok_r(test_format("yolodist %s", line), " ", &rest); word;
         word = strtok_r(NULL, " ", &rest)) {
        CHECK_LT(argc, YD__COUNT(argv));
        argv[argc++] = strcmp(word, "''") == 0 ? word + 2 : word;
    }
    return yd__options_parse(argc, argv, options, &test_error);
}

static inline yd__options *test_options(const char *line)
{
    yd__options *options = test_alloc(1, sizeof *options);
    CHECK_OK(test_parse_options(line, options));
    return options;
}

#endif
