#include "train/format/json.h"

#include "base/text.h"
#include "base/utf8.h"

#include <inttypes.h>
#include <math.h>

void yd__json_text(const char *text, size_t size, yd__buffer *out)
{
    yd__buffer_append(out, "\"", 1);
    for (size_t at = 0; at < size;) {
        uint32_t code = 0;
        int length = yd__utf8_decode(text + at, &code);
        if (length == 0)
            yd__buffer_format(out, "\\ufffd");
        else if (code == '"' || code == '\\')
            yd__buffer_format(out, "\\%c", (char)code);
        else if (yd__utf8_is_control(code))
            yd__buffer_format(out, "\\u%04" PRIx32, code);
        else
            yd__buffer_append(out, text + at, (size_t)length);
        at += (size_t)YD__MAX(length, 1);
    }
    yd__buffer_append(out, "\"", 1);
}

/* Any value that needs neither quotes nor brackets. */
static void yd__json_word(const yd__value *value, yd__buffer *out)
{
    char real[YD__REAL_TEXT_SIZE];
    if (value->kind == YD__VALUE_BOOL) {
        yd__buffer_format(out, "%s", value->integer ? "true" : "false");
    } else if (value->kind == YD__VALUE_INT) {
        yd__buffer_format(out, "%" PRId64, value->integer);
    } else if (value->kind == YD__VALUE_REAL && isfinite(value->real)) {
        yd__format_real(real, value->real);
        yd__buffer_format(out, "%s", real);
    } else {
        yd__buffer_format(out, "null");
    }
}

static void yd__json_key(const yd__value *key, yd__buffer *out)
{
    if (key->kind == YD__VALUE_TEXT) {
        yd__json_text(key->text, key->length, out);
    } else {
        yd__buffer_append(out, "\"", 1);
        yd__json_word(key, out);
        yd__buffer_append(out, "\"", 1);
    }
    yd__buffer_format(out, ": ");
}

static void yd__json_value(const yd__value *value, int indent, yd__buffer *out)
{
    bool is_map = value->kind == YD__VALUE_MAP;
    if (value->kind == YD__VALUE_TEXT) {
        yd__json_text(value->text, value->length, out);
    } else if (is_map || yd__value_is_sequence(value)) {
        yd__buffer_append(out, is_map ? "{" : "[", 1);
        for (int i = 0; i < value->count; i++) {
            yd__buffer_format(out, "%s\n%*s", i > 0 ? "," : "", indent + 2, "");
            if (is_map) yd__json_key(value->keys[i], out);
            yd__json_value(value->items[i], indent + 2, out);
        }
        if (value->count > 0) yd__buffer_format(out, "\n%*s", indent, "");
        yd__buffer_append(out, is_map ? "}" : "]", 1);
    } else {
        yd__json_word(value, out);
    }
}

void yd__json_write(const yd__value *value, yd__buffer *out)
{
    yd__json_value(value, 0, out);
    yd__buffer_append(out, "\n", 1);
}
