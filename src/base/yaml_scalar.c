#include "base/yaml_scalar.h"

#include "base/text.h"
#include "base/utf8.h"

#include <math.h>
#include <string.h>

bool yd__yaml_at_document_marker(const yd__yaml_cursor *cursor)
{
    const char *at = cursor->at;
    return at == cursor->line_start && (at[0] == '-' || at[0] == '.') && at[1] == at[0] &&
           yd__yaml_is_indicator(at + 2, at[0]);
}

static bool yd__yaml_is_one_of(char c, const char *set)
{
    return c != '\0' && strchr(set, c) != NULL;
}

/* Where this line's part of a plain scalar ends, before any blanks. */
static const char *yd__yaml_plain_end(const char *at, bool flow)
{
    const char *end = at;
    for (; !yd__yaml_ends_line(*at) && !yd__yaml_is_indicator(at, ':'); at++) {
        if (flow && yd__yaml_is_one_of(at[*at == ':'], ",[]{}")) break;
        if (!yd__yaml_is_blank(*at))
            end = at + 1;
        else if (at[1] == '#')
            break;
    }
    return end;
}

/* Just past the closing quote, or the line's end when it has none. */
static const char *yd__yaml_quoted_end(const char *at)
{
    char quote = *at++, escape = quote == '"' ? '\\' : '\'';
    for (; !yd__yaml_ends_line(*at); at++) {
        if (*at == escape && (at[1] == quote || at[1] == escape))
            at++;
        else if (*at == quote)
            return at + 1;
    }
    return at;
}

bool yd__yaml_at_key(const yd__yaml_cursor *cursor)
{
    const char *at = cursor->at;
    if (yd__yaml_is_one_of(*at, "[{|>")) return false;
    at = yd__yaml_is_one_of(*at, "'\"") ? yd__yaml_quoted_end(at) : yd__yaml_plain_end(at, false);
    return yd__yaml_is_indicator(at + strspn(at, " \t"), ':');
}

/* Moves the character under the cursor into the scalar. */
static yd_status yd__yaml_take(yd__yaml_cursor *cursor)
{
    uint32_t code = 0;
    int length = yd__utf8_decode(cursor->at, &code);
    if (length == 0)
        return YD__YAML_FAIL(cursor, "the byte 0x%02X is not UTF-8; save the file as UTF-8",
                             (unsigned)code);
    if (code != '\t' && yd__utf8_is_control(code))
        return YD__YAML_FAIL(cursor, "remove the control character U+%04X", (unsigned)code);
    yd__buffer_append(&cursor->scalar, cursor->at, (size_t)length);
    cursor->at += length;
    return YD_OK;
}

static void yd__yaml_add_breaks(yd__yaml_cursor *cursor, int count)
{
    for (int i = 0; i < count; i++) yd__buffer_append(&cursor->scalar, "\n", 1);
}

/* One line break folds into a space; more lose the first. */
static void yd__yaml_fold(yd__yaml_cursor *cursor, int breaks)
{
    if (breaks == 1) yd__buffer_append(&cursor->scalar, " ", 1);
    yd__yaml_add_breaks(cursor, breaks - 1);
}

/* Skips blanks and empty lines, and returns the number of line breaks among them. */
static int yd__yaml_skip_breaks(yd__yaml_cursor *cursor)
{
    int first = cursor->line;
    while (*(cursor->at += strspn(cursor->at, " \t")) == '\n') yd__yaml_next_line(cursor);
    return cursor->line - first;
}

static bool yd__yaml_line_continues(const yd__yaml_cursor *cursor, int indent)
{
    return *cursor->at != '\0' && (int)strspn(cursor->line_start, " ") > indent &&
           !yd__yaml_at_document_marker(cursor);
}

/* Characters that word processors and input methods put in place of syntax. */
static yd_status yd__yaml_refuse_lookalike(yd__yaml_cursor *cursor, bool first, bool flow)
{
    static const struct {
        uint32_t code;
        bool separates; /* rather than opens */
        const char *meant;
    } lookalikes[] = {
        {0x2018, false, "a straight quote"}, {0x2019, false, "a straight quote"},
        {0x201C, false, "a straight quote"}, {0x201D, false, "a straight quote"},
        {0x00A0, false, "a plain space"},    {0x3000, false, "a plain space"},
        {0xFF3B, false, "a plain bracket"},  {0xFEFF, false, "nothing"},
        {0xFF0C, true, "a plain comma"},     {0x3001, true, "a plain comma"},
    };
    uint32_t code = 0;
    int length = yd__utf8_decode(cursor->at, &code);
    for (int i = 0; length > 1 && i < YD__COUNT(lookalikes); i++) {
        if (code == lookalikes[i].code && (lookalikes[i].separates ? flow : first))
            return YD__YAML_FAIL(cursor,
                                 "'%.*s' (U+%04X) is not YAML syntax; replace it with %s, or put "
                                 "the text in straight quotes",
                                 length, cursor->at, (unsigned)code, lookalikes[i].meant);
    }
    return YD_OK;
}

/* Moves to a plain scalar's next line if it has one, and returns the line breaks passed. */
static int yd__yaml_plain_advance(yd__yaml_cursor *cursor, bool flow, int indent)
{
    yd__yaml_cursor ahead = *cursor;
    int breaks = yd__yaml_skip_breaks(&ahead);
    if (breaks == 0 || !yd__yaml_line_continues(&ahead, indent) || *ahead.at == '#' ||
        yd__yaml_plain_end(ahead.at, flow) == ahead.at)
        return 0;
    *cursor = ahead;
    return breaks;
}

static yd_status yd__yaml_scan_plain(yd__yaml_cursor *cursor, yd__yaml_context context, int indent)
{
    bool flow = context == YD__YAML_FLOW;
    int first_line = cursor->line;
    const char *start = cursor->at;
    if (yd__yaml_is_one_of(*start, ",[]{}&*!|>%@`") || yd__yaml_is_indicator(start, '-') ||
        yd__yaml_is_indicator(start, '?') || yd__yaml_plain_end(start, flow) == start)
        return YD__YAML_FAIL(cursor, "unexpected '%c'; if it is text, put the text in quotes",
                             *start);
    for (;;) {
        for (const char *end = yd__yaml_plain_end(cursor->at, flow); cursor->at < end;) {
            YD__TRY(yd__yaml_refuse_lookalike(cursor, cursor->at == start, flow));
            YD__TRY(yd__yaml_take(cursor));
        }
        int breaks = yd__yaml_plain_advance(cursor, flow, indent);
        if (breaks == 0) return YD_OK;
        if (!flow && yd__yaml_at_key(cursor))
            return YD__YAML_FAIL(cursor,
                                 "this key continues the text on line %d; check the indentation, "
                                 "and that a plain space follows each colon",
                                 first_line);
        /* Legal YAML, but it would join two items into one without a word. */
        if (context == YD__YAML_LIST_ITEM && yd__yaml_is_indicator(cursor->at, '-'))
            return YD__YAML_FAIL(cursor, "this item is indented more than the one on line %d",
                                 first_line);
        yd__yaml_fold(cursor, breaks);
    }
}

static bool yd__yaml_parse_hex(const char *text, int digits, uint32_t *code)
{
    *code = 0;
    for (int i = 0; i < digits; i++) {
        if (!yd__yaml_is_one_of(text[i], "0123456789abcdefABCDEF")) return false;
        *code = *code << 4 | (uint32_t)(text[i] <= '9' ? text[i] - '0' : (text[i] & 7) + 9);
    }
    return true;
}

static yd_status yd__yaml_scan_escape(yd__yaml_cursor *cursor)
{
    static const char letters[] = "abt\tnvfre \"/\\N_LP";
    static const uint32_t meanings[] = {7,   8,   9,   9,    10,   11,   12,     13,    27,
                                        ' ', '"', '/', '\\', 0x85, 0xA0, 0x2028, 0x2029};
    char letter = cursor->at[1];
    int digits = 2 * (letter == 'x') + 4 * (letter == 'u') + 8 * (letter == 'U');
    uint32_t code = 0;
    if (yd__yaml_is_one_of(letter, letters))
        code = meanings[strchr(letters, letter) - letters];
    else if (!yd__yaml_parse_hex(cursor->at + 2, digits, &code))
        code = 0;

    if (code >= 0xDC80 && code <= 0xDCFF) { /* Python's spelling of a file name's stray byte */
        unsigned char byte = (unsigned char)code;
        yd__buffer_append(&cursor->scalar, &byte, 1);
    } else if (code != 0 && yd__utf8_is_character(code)) {
        yd__utf8_append(&cursor->scalar, code);
    } else {
        return YD__YAML_FAIL(cursor,
                             "bad escape '%.2s' inside double quotes; in a path write / for \\, "
                             "or use single quotes",
                             cursor->at);
    }
    cursor->at += 2 + digits;
    return YD_OK;
}

/* Takes blanks, which count only within a line, or a line break with those around it. */
static bool yd__yaml_quoted_gap(yd__yaml_cursor *cursor, int indent)
{
    bool escaped = *cursor->at == '\\';
    cursor->at += escaped;
    const char *start = cursor->at;
    int breaks = yd__yaml_skip_breaks(cursor);
    if (breaks == 0)
        yd__buffer_append(&cursor->scalar, start, (size_t)(cursor->at - start));
    else if (escaped)
        yd__yaml_add_breaks(cursor, breaks - 1);
    else
        yd__yaml_fold(cursor, breaks);
    return breaks == 0 || yd__yaml_line_continues(cursor, indent);
}

static yd_status yd__yaml_scan_quoted(yd__yaml_cursor *cursor, int indent)
{
    int first_line = cursor->line;
    char quote = *cursor->at++;
    while (*cursor->at != '\0') {
        const char *at = cursor->at;
        bool escape = quote == '"' && at[0] == '\\';
        if (yd__yaml_is_blank(*at) || at[escape] == '\n') {
            if (!yd__yaml_quoted_gap(cursor, indent)) break;
        } else if (escape) {
            YD__TRY(yd__yaml_scan_escape(cursor));
        } else {
            if (*at == quote) {
                cursor->at++;
                if (quote == '"' || at[1] != '\'') return YD_OK;
            }
            YD__TRY(yd__yaml_take(cursor));
        }
    }
    return YD__YAML_FAIL_AT(cursor, first_line, "the quote %c is not closed", quote);
}

/* Reads what follows | or >. *margin stays 0 unless a digit gives it. */
static yd_status yd__yaml_block_header(yd__yaml_cursor *cursor, int indent, char *chomp,
                                       int *margin)
{
    for (;; cursor->at++) {
        if (!*chomp && yd__yaml_is_one_of(*cursor->at, "+-"))
            *chomp = *cursor->at;
        else if (!*margin && yd__yaml_is_one_of(*cursor->at, "123456789"))
            *margin = indent + (*cursor->at - '0');
        else
            break;
    }
    cursor->at += strspn(cursor->at, " \t");
    if (*cursor->at == '#') cursor->at += strcspn(cursor->at, "\n");
    if (yd__yaml_ends_line(*cursor->at)) return YD_OK;
    return YD__YAML_FAIL(cursor, "text after | or > belongs on the next line, or in quotes");
}

/* Leaves the cursor at the end of the block's last line. */
static yd_status yd__yaml_scan_block(yd__yaml_cursor *cursor, int indent)
{
    bool folded = *cursor->at++ == '>', started = false, last_folds = false;
    char chomp = '\0';
    int margin = 0, breaks = -1; /* the header's line break is no part of the text */
    indent = YD__MAX(indent, 0);
    YD__TRY(yd__yaml_block_header(cursor, indent, &chomp, &margin));
    while (*cursor->at == '\n') {
        breaks++;
        const char *line = cursor->at + 1;
        int spaces = (int)strspn(line, " ");
        bool empty = yd__yaml_ends_line(line[spaces]) && (margin == 0 || spaces <= margin);
        if (!empty && margin == 0) margin = YD__MAX(spaces, indent + 1);
        if (!empty && spaces < margin) break;
        yd__yaml_next_line(cursor);
        cursor->at += empty ? spaces : margin;
        if (empty) continue;

        bool folds = folded && !yd__yaml_is_blank(*cursor->at);
        if (folds && last_folds)
            yd__yaml_fold(cursor, breaks);
        else
            yd__yaml_add_breaks(cursor, breaks);
        while (!yd__yaml_ends_line(*cursor->at)) YD__TRY(yd__yaml_take(cursor));
        started = true;
        last_folds = folds;
        breaks = 0;
    }
    if (chomp == '+') yd__yaml_add_breaks(cursor, breaks);
    if (chomp == '\0' && started) yd__yaml_add_breaks(cursor, YD__MIN(breaks, 1));
    return YD_OK;
}

yd_status yd__yaml_scan_scalar(yd__yaml_cursor *cursor, yd__yaml_context context, int indent,
                               bool *plain)
{
    cursor->scalar.size = 0;
    *plain = false;
    if (yd__yaml_is_one_of(*cursor->at, "'\"")) return yd__yaml_scan_quoted(cursor, indent);
    if (yd__yaml_is_one_of(*cursor->at, "|>") && context != YD__YAML_FLOW)
        return yd__yaml_scan_block(cursor, indent);
    *plain = true;
    return yd__yaml_scan_plain(cursor, context, indent);
}

/* `words` are separated by single spaces. */
static bool yd__yaml_is_word(const yd__value *value, const char *words)
{
    for (size_t length = 0; *words; words += length + (words[length] == ' ')) {
        length = strcspn(words, " ");
        if (length == value->length && memcmp(words, value->text, length) == 0) return true;
    }
    return false;
}

static yd__value_kind yd__yaml_resolve_number(yd__value *value)
{
    const char *text = value->text, *digits = text + yd__yaml_is_one_of(*text, "+-");
    if (yd__yaml_is_word(value, ".nan .NaN .NAN")) {
        value->real = (double)NAN;
        return YD__VALUE_REAL;
    }
    if (yd__yaml_is_word(value, ".inf .Inf .INF +.inf +.Inf +.INF -.inf -.Inf -.INF")) {
        value->real = *text == '-' ? -HUGE_VAL : HUGE_VAL;
        return YD__VALUE_REAL;
    }
    if (strpbrk(text, ".eE"))
        return yd__parse_real(text, value->length, &value->real) ? YD__VALUE_REAL : YD__VALUE_TEXT;
    /* 010 is eight in YAML 1.1 and ten in 1.2, so it is neither here. */
    if (digits[0] == '0' && digits[1] != '\0') return YD__VALUE_TEXT;
    if (!yd__parse_int(text, value->length, &value->integer)) return YD__VALUE_TEXT;
    value->real = (double)value->integer;
    return YD__VALUE_INT;
}

void yd__yaml_resolve(yd__value *value)
{
    value->integer = yd__yaml_is_word(value, "true True TRUE yes Yes YES on On ON");
    if (value->integer || yd__yaml_is_word(value, "false False FALSE no No NO off Off OFF"))
        value->kind = YD__VALUE_BOOL;
    else if (value->length == 0 || yd__yaml_is_word(value, "~ null Null NULL"))
        value->kind = YD__VALUE_NULL;
    else
        value->kind = yd__yaml_resolve_number(value);
}
