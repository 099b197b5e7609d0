/* Protocol Buffers' wire format. */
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

typedef enum yd__proto_layout {
    YD__PROTO_VARINT = 0,
    YD__PROTO_FIXED64 = 1,
    YD__PROTO_SIZED = 2,
    YD__PROTO_FIXED32 = 5
} yd__proto_layout;

typedef struct yd__proto_span {
    const char *at;
    size_t size;
} yd__proto_span;

typedef struct yd__proto_field {
    uint64_t key;
    uint64_t varint;
    yd__proto_span bytes; /* of any other layout */
} yd__proto_field;

/* Takes the first field off a message. False at its end, and where it is malformed. */
YD__SHARED bool yd__proto_take(yd__proto_span *message, yd__proto_field *field);
YD__SHARED bool yd__proto_is(const yd__proto_field *field, int number, yd__proto_layout layout);

#endif
