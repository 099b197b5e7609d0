/* JSON output. */
#ifndef YD__TRAIN_FORMAT_JSON_H
#define YD__TRAIN_FORMAT_JSON_H

#include "base/value.h"

/* Appends an indented document and a newline. Keys become text and tuples lists. Non-finite
 * numbers, bytes, objects and tensors become null, and bytes that are not UTF-8 become U+FFFD. */
YD__SHARED void yd__json_write(const yd__value *value, yd__buffer *out);
/* Appends one quoted string, for a document too large to be built as a tree. */
YD__SHARED void yd__json_text(const char *text, size_t size, yd__buffer *out);

#endif
