#include "cli/python_text.h"

#include "base/text.h"
#include "base/utf8.h"

#include <string.h>

void yd__python_text_write(const char *text, yd__buffer *out)
{
    const char quote = strchr(text, '\'') && !strchr(text, '"') ? '"' : '\'';
    yd__buffer_append(out, &quote, 1);
    while (*text) {
        uint32_t code = 0;
        const int length = yd__utf8_decode(text, &code);
        if (length == 0) code = 0xFFFD;
        if (*text == quote || *text == '\\') yd__buffer_append(out, "\\", 1);
        if (yd__utf8_is_control(code))
            yd__buffer_format(out, "\\x%02x", (unsigned)code);
        else
            yd__utf8_append(out, code);
        text += YD__MAX(length, 1);
    }
    yd__buffer_append(out, &quote, 1);
}
