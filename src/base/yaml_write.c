/* Writes ASCII only, laid out as PyYAML does, since YOLOv5 reads it in the system's encoding. */
#include "base/yaml.h"

#include "base/text.h"
#include "base/utf8.h"
#include "base/yaml_scalar.h"

#include <math.h>
#include <string.h>

#define YD__YAML_WORD_START "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_/"

static void yd__yaml_put(yd__buffer *out, const char *text)
{
    yd__buffer_append(out, text, strlen(text));
}

/* Words and ordinary paths, which no YAML reader takes for anything but text. */
static bool yd__yaml_needs_no_quotes(const yd__value *value)
{
    const char *text = value->text;
    if (strspn(text + strspn(text, "."), "/") == 0 && strspn(text, YD__YAML_WORD_START) == 0)
        return false;
    if (strspn(text, YD__YAML_WORD_START "0123456789.- ") != value->length ||
        text[value->length - 1] == ' ')
        return false;
    yd__value unquoted = *value;
    yd__yaml_resolve(&unquoted);
    return unquoted.kind == YD__VALUE_TEXT;
}

static void yd__yaml_write_escaped(const char *text, yd__buffer *out)
{
    yd__yaml_put(out, "\"");
    while (*text) {
        uint32_t code = 0;
        int length = yd__utf8_decode(text, &code);
        if (length == 0) /* Python reads this back as the same byte of a file name */
            yd__buffer_format(out, "\\uDC%02X", (unsigned)code);
        else if (code > 0xFFFF)
            yd__buffer_format(out, "\\U%08X", (unsigned)code);
        else if (code > 0xFF)
            yd__buffer_format(out, "\\u%04X", (unsigned)code);
        else if (code < ' ' || code > '~')
            yd__buffer_format(out, "\\x%02X", (unsigned)code);
        else
            yd__buffer_format(out, "%s%c", strchr("\"\\", *text) ? "\\" : "", *text);
        text += YD__MAX(length, 1);
    }
    yd__yaml_put(out, "\"");
}

static void yd__yaml_write_text(const yd__value *value, yd__buffer *out)
{
    const char *at = value->text;
    while (*at >= ' ' && *at <= '~') at++;
    if (*at != '\0') {
        yd__yaml_write_escaped(value->text, out);
    } else if (yd__yaml_needs_no_quotes(value)) {
        yd__yaml_put(out, value->text);
    } else {
        yd__yaml_put(out, "'");
        for (at = value->text; *at; at++) {
            if (*at == '\'') yd__yaml_put(out, "'");
            yd__buffer_append(out, at, 1);
        }
        yd__yaml_put(out, "'");
    }
}

static void yd__yaml_write_real(double real, yd__buffer *out)
{
    char text[YD__REAL_TEXT_SIZE];
    if (isnan(real)) {
        yd__yaml_put(out, ".nan");
    } else if (isinf(real)) {
        yd__yaml_put(out, real < 0 ? "-.inf" : ".inf");
    } else {
        yd__format_real(text, real);
        yd__yaml_put(out, text);
    }
}

/* A scalar, or an empty list or map. */
static void yd__yaml_write_leaf(const yd__value *value, yd__buffer *out)
{
    switch (value->kind) {
    case YD__VALUE_BOOL: yd__yaml_put(out, value->integer ? "true" : "false"); break;
    case YD__VALUE_INT: yd__buffer_format(out, "%lld", (long long)value->integer); break;
    case YD__VALUE_REAL: yd__yaml_write_real(value->real, out); break;
    case YD__VALUE_TEXT: yd__yaml_write_text(value, out); break;
    case YD__VALUE_LIST:
    case YD__VALUE_TUPLE: yd__yaml_put(out, "[]"); break;
    case YD__VALUE_MAP: yd__yaml_put(out, "{}"); break;
    default: yd__yaml_put(out, "null"); break;
    }
}

static bool yd__yaml_is_block(const yd__value *value)
{
    return (value->kind == YD__VALUE_MAP || yd__value_is_sequence(value)) && value->count > 0;
}

/* The first line is already indented. */
static void yd__yaml_write_node(const yd__value *value, int indent, yd__buffer *out)
{
    if (!yd__yaml_is_block(value)) {
        yd__yaml_write_leaf(value, out);
        yd__yaml_put(out, "\n");
        return;
    }
    for (int i = 0; i < value->count; i++) {
        const yd__value *item = value->items[i];
        int item_indent = indent + 2;
        if (i > 0) yd__buffer_format(out, "%*s", indent, "");
        if (value->kind != YD__VALUE_MAP) {
            yd__yaml_put(out, "- ");
        } else {
            yd__yaml_write_leaf(value->keys[i], out);
            if (yd__value_is_sequence(item)) item_indent = indent;
            if (yd__yaml_is_block(item))
                yd__buffer_format(out, ":\n%*s", item_indent, "");
            else
                yd__yaml_put(out, ": ");
        }
        yd__yaml_write_node(item, item_indent, out);
    }
}

void yd__yaml_write(const yd__value *value, yd__buffer *out)
{
    if (value)
        yd__yaml_write_node(value, 0, out);
    else
        out->failed = true;
}
