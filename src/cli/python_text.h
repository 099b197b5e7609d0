/* Text as a Python string literal. */
#ifndef YD__CLI_PYTHON_TEXT_H
#define YD__CLI_PYTHON_TEXT_H

#include "base/memory.h"

/* Appends it with the quotes that repr() would choose, on one line and without control codes.
 * Bytes that are not UTF-8 become U+FFFD. */
YD__SHARED void yd__python_text_write(const char *text, yd__buffer *out);

#endif
