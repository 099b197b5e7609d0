/* YAML as people and PyYAML write it: one document of maps, lists and scalars. */
#ifndef YD__BASE_YAML_H
#define YD__BASE_YAML_H

#include "base/error.h"
#include "base/log.h"
#include "base/value.h"

/* Scalars take their YAML 1.1 kind (`no` is a BOOL), except that 2e-3 is a REAL, and that octal,
 * hex, 1_000, 1:30 and dates stay TEXT. Keys are typed likewise. Every scalar keeps its `text` as
 * typed (empty for a missing value), and every value its `line`. An alias shares its anchor's
 * value. A pathlib tag gives the path as TEXT. Of a key given twice only the later is kept, with
 * a warning. An empty document is of the null kind. Errors begin "source_name:line: ". */
YD__SHARED yd_status yd__yaml_parse(const char *text, size_t size, const char *source_name,
                                    yd__arena *arena, const yd__log *log, yd__value **value,
                                    yd_error *err);
YD__SHARED yd_status yd__yaml_read(const char *path, yd__arena *arena, const yd__log *log,
                                   yd__value **value, yd_error *err);

/* Appends a document in block style. A tuple becomes a list; bytes, objects and tensors, null.
 * A NULL value, which a builder gives when memory ran out, fails the buffer. */
YD__SHARED void yd__yaml_write(const yd__value *value, yd__buffer *out);

#endif
