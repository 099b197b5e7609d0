#include "train/format/protobuf.h"

#include <string.h>

enum { YD__PROTO_MAX_VARINT = 10 };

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

static uint64_t yd__proto_key(int field, yd__proto_layout layout)
{
    return (uint64_t)field << 3 | (uint64_t)layout;
}

static void yd__proto_tag(yd__buffer *out, int field, yd__proto_layout layout)
{
    yd__proto_varint(out, yd__proto_key(field, layout));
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

static bool yd__proto_take_varint(yd__proto_span *message, uint64_t *number)
{
    *number = 0;
    for (int shift = 0; shift < 64 && message->size > 0; shift += 7) {
        const uint8_t byte = (uint8_t)*message->at++;
        message->size--;
        *number |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) return true;
    }
    return false;
}

bool yd__proto_take(yd__proto_span *message, yd__proto_field *field)
{
    uint64_t size = 0;
    memset(field, 0, sizeof *field);
    if (!yd__proto_take_varint(message, &field->key)) return false;
    switch (field->key % 8) {
    case YD__PROTO_VARINT: return yd__proto_take_varint(message, &field->varint);
    case YD__PROTO_FIXED64: size = 8; break;
    case YD__PROTO_FIXED32: size = 4; break;
    case YD__PROTO_SIZED:
        if (!yd__proto_take_varint(message, &size)) return false;
        break;
    default: return false;
    }
    if (size > message->size) return false;
    field->bytes.at = message->at;
    field->bytes.size = (size_t)size;
    message->at += size;
    message->size -= (size_t)size;
    return true;
}

bool yd__proto_is(const yd__proto_field *field, int number, yd__proto_layout layout)
{
    return field->key == yd__proto_key(number, layout);
}
