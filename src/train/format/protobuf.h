/* Writing Protocol Buffers' wire format. */
#ifndef YD__TRAIN_FORMAT_PROTOBUF_H
#define YD__TRAIN_FORMAT_PROTOBUF_H

#include "base/memory.h"

/* Each appends one field. */
YD__SHARED void yd__proto_int(yd__buffer *out, int field, int64_t value);
YD__SHARED void yd__proto_float(yd__buffer *out, int field, float value);
YD__SHARED void yd__proto_double(yd__buffer *out, int field, double value);
YD__SHARED void yd__proto_text(yd__buffer *out, int field, const char *text);

/* What is appended between these two is the field's message or bytes. They nest. */
YD__SHARED size_t yd__proto_open(yd__buffer *out, int field);
YD__SHARED void yd__proto_close(yd__buffer *out, size_t opened);

#endif
