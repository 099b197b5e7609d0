#include "train/format/protobuf.h"

#include <string.h>

enum { YD__PROTO_MAX_VARINT = 10 };

typedef enum yd__proto_layout {
    YD__PROTO_VARINT = 0,
    YD__PROTO_FIXED64 = 1,
    YD__PROTO_SIZED = 2,
    YD__PROTO_FIXED32 = 5
} yd__proto_layout;

static size_t yd__proto_encode(uint64_t number, uint8_t bytes[YD__PROTO_MAX_VARINT])
{
    size_t length = 0;
    for (; number >= 0x80; number >>= 7) bytes[length++] = (uint8_t)(number | 0x80);
    bytes[length] = (uint8_t)number;
    return length + 1;
}

static void yd__proto_varint(yd__buffer *out, uint64_t number)
{
    uint8_t bytes[YD__PROTO_MAX_VARINT];
    yd__buffer_append(out, bytes, yd__proto_encode(number, bytes));
}

static void yd__proto_tag(yd__buffer *out, int field, yd__proto_layout layout)
{
    yd__proto_varint(out, (uint64_t)field << 3 | (uint64_t)layout);
}

void yd__proto_int(yd__buffer *out, int field, int64_t value)
{
    yd__proto_tag(out, field, YD__PROTO_VARINT);
    yd__proto_varint(out, (uint64_t)value);
}

void yd__proto_float(yd__buffer *out, int field, float value)
{
    yd__proto_tag(out, field, YD__PROTO_FIXED32);
    yd__buffer_append(out, &value, sizeof value);
}

void yd__proto_double(yd__buffer *out, int field, double value)
{
    yd__proto_tag(out, field, YD__PROTO_FIXED64);
    yd__buffer_append(out, &value, sizeof value);
}

void yd__proto_text(yd__buffer *out, int field, const char *text)
{
    const size_t opened = yd__proto_open(out, field);
    yd__buffer_append(out, text, strlen(text));
    yd__proto_close(out, opened);
}

size_t yd__proto_open(yd__buffer *out, int field)
{
    yd__proto_tag(out, field, YD__PROTO_SIZED);
    return out->size;
}

void yd__proto_close(yd__buffer *out, size_t opened)
{
    uint8_t prefix[YD__PROTO_MAX_VARINT];
    const size_t size = out->size - opened, length = yd__proto_encode(size, prefix);
    if (!yd__buffer_extend(out, length)) return;
    memmove(out->data + opened + length, out->data + opened, size);
    memcpy(out->data + opened, prefix, length);
}
