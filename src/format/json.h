/* JSON output. */
#ifndef YD__FORMAT_JSON_H
#define YD__FORMAT_JSON_H

#include "base/value.h"

/* Appends an indented document and a newline. Keys become text and tuples lists. Non-finite
 * numbers, bytes, objects and tensors become null, and bytes that are not UTF-8 become U+FFFD. */
YD__SHARED void yd__json_write(const yd__value *value, yd__buffer *out);

#endif
