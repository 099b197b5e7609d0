/* Private to the YAML reader and writer: a cursor over the text, and the scalars under it. */
#ifndef YD__BASE_YAML_SCALAR_H
#define YD__BASE_YAML_SCALAR_H

#include "base/error.h"
#include "base/value.h"

typedef struct yd__yaml_cursor {
    const char *at, *line_start; /* in zero-ended text whose lines end in '\n' alone */
    int line;
    const char *source_name;
    yd__buffer scalar; /* the text of the last one scanned */
    yd_error *err;
} yd__yaml_cursor;

/* What surrounds a value, which decides where it ends. */
typedef enum yd__yaml_context {
    YD__YAML_DOCUMENT,
    YD__YAML_KEY,
    YD__YAML_MAP_ITEM,
    YD__YAML_LIST_ITEM,
    YD__YAML_FLOW /* between brackets */
} yd__yaml_context;

#define YD__YAML_FAIL_AT(cursor, at_line, ...)                                                     \
    (yd__error_set((cursor)->err, __VA_ARGS__),                                                    \
     yd__error_prefix((cursor)->err, "%s:%d", (cursor)->source_name, at_line), YD_ERR_INPUT)
#define YD__YAML_FAIL(cursor, ...) YD__YAML_FAIL_AT(cursor, (cursor)->line, __VA_ARGS__)

static inline bool yd__yaml_is_blank(char c)
{
    return c == ' ' || c == '\t';
}

static inline bool yd__yaml_ends_line(char c)
{
    return c == '\n' || c == '\0';
}

/* Whether `indicator` stands at `at` as syntax, which takes a blank or the line's end after it. */
static inline bool yd__yaml_is_indicator(const char *at, char indicator)
{
    return at[0] == indicator && (yd__yaml_is_blank(at[1]) || yd__yaml_ends_line(at[1]));
}

/* Steps over the '\n' under the cursor. */
static inline void yd__yaml_next_line(yd__yaml_cursor *cursor)
{
    cursor->line_start = ++cursor->at;
    cursor->line++;
}

YD__SHARED bool yd__yaml_at_document_marker(const yd__yaml_cursor *cursor); /* --- or ... */
/* Whether a scalar and a colon follow on this line. */
YD__SHARED bool yd__yaml_at_key(const yd__yaml_cursor *cursor);

/* Scans a scalar of any style into cursor->scalar. Its later lines are indented past `indent`. */
YD__SHARED yd_status yd__yaml_scan_scalar(yd__yaml_cursor *cursor, yd__yaml_context context,
                                          int indent, bool *plain);

/* Gives a value the kind and number that its `text` has when it is not quoted. */
YD__SHARED void yd__yaml_resolve(yd__value *value);

#endif
