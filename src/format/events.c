#include "format/events.h"

#include "format/bytes.h"

/* A key is a field's number times 8, plus how its value is laid out. */
enum {
    YD__EVENTS_VARINT = 0,
    YD__EVENTS_EIGHT_BYTES = 1,
    YD__EVENTS_SIZED = 2,
    YD__EVENTS_FOUR_BYTES = 5,

    YD__EVENTS_KEY_TIME = 1 * 8 + YD__EVENTS_EIGHT_BYTES,
    YD__EVENTS_KEY_STEP = 2 * 8 + YD__EVENTS_VARINT,
    YD__EVENTS_KEY_VERSION = 3 * 8 + YD__EVENTS_SIZED,
    YD__EVENTS_KEY_SUMMARY = 5 * 8 + YD__EVENTS_SIZED,
    YD__EVENTS_KEY_SESSION = 7 * 8 + YD__EVENTS_SIZED,
    YD__EVENTS_KEY_ENTRY = 1 * 8 + YD__EVENTS_SIZED, /* in a summary */
    YD__EVENTS_KEY_TAG = 1 * 8 + YD__EVENTS_SIZED,   /* in an entry */
    YD__EVENTS_KEY_SCALAR = 2 * 8 + YD__EVENTS_FOUR_BYTES
};

/* A record is its size, a checksum of that, the event, and a checksum of that. */
enum { YD__EVENTS_HEAD = 12, YD__EVENTS_TAIL = 4 };

void yd__events_start(yd__events *events)
{
    memset(events, 0, sizeof *events);
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++) crc = crc & 1 ? crc >> 1 ^ 0x82F63B78u : crc >> 1;
        events->crc_table[byte] = crc;
    }
}

/* Castagnoli's CRC, not zip's, and then masked. */
static uint32_t yd__events_checksum(const yd__events *events, const char *bytes, size_t size)
{
    uint32_t crc = 0xFFFFFFFFu;
    for (size_t i = 0; i < size; i++)
        crc = crc >> 8 ^ events->crc_table[(crc ^ (uint8_t)bytes[i]) & 0xFF];
    return (~crc >> 15 | ~crc << 17) + 0xA282EAD8u;
}

static void yd__events_put_varint(yd__buffer *out, uint64_t number)
{
    for (; number >= 0x80; number >>= 7) yd__bytes_put(out, number | 0x80, 1);
    yd__bytes_put(out, number, 1);
}

static void yd__events_put_field(yd__buffer *out, int key, const void *bytes, size_t size)
{
    yd__events_put_varint(out, (uint64_t)key);
    if (key % 8 == YD__EVENTS_SIZED) yd__events_put_varint(out, size);
    if (size > 0) yd__buffer_append(out, bytes, size);
}

static void yd__events_put_record(yd__events *events, double time, int64_t step, int key,
                                  const char *content, size_t size)
{
    yd__buffer event = YD__ZERO, *out = &events->bytes;
    yd__events_put_field(&event, YD__EVENTS_KEY_TIME, &time, sizeof time);
    yd__events_put_varint(&event, YD__EVENTS_KEY_STEP);
    yd__events_put_varint(&event, (uint64_t)step);
    yd__events_put_field(&event, key, content, size);

    const uint64_t length = event.size;
    if (event.failed) out->failed = true;
    yd__bytes_put(out, length, 8);
    yd__bytes_put(out, yd__events_checksum(events, (const char *)&length, 8), 4);
    yd__buffer_append(out, event.data, event.size);
    yd__bytes_put(out, yd__events_checksum(events, event.data, event.size), 4);
    yd__buffer_free(&event);
}

void yd__events_put_header(yd__events *events, double time, int64_t first_step)
{
    static const char version[] = "brain.Event:2", started[] = "\x08\x01";
    yd__events_put_record(events, time, 0, YD__EVENTS_KEY_VERSION, version, strlen(version));
    /* Twice, since one of TensorBoard's loaders takes only a second start for a restart. */
    for (int i = 0; i < 2; i++)
        yd__events_put_record(events, time, first_step, YD__EVENTS_KEY_SESSION, started,
                              strlen(started));
}

void yd__events_put(yd__events *events, const yd__event *event)
{
    yd__buffer summary = YD__ZERO, entry = YD__ZERO;
    for (int i = 0; i < event->scalar_count; i++) {
        const yd__event_scalar *scalar = &event->scalars[i];
        entry.size = 0;
        yd__events_put_field(&entry, YD__EVENTS_KEY_TAG, scalar->tag, scalar->tag_length);
        yd__events_put_field(&entry, YD__EVENTS_KEY_SCALAR, &scalar->value, sizeof scalar->value);
        yd__events_put_field(&summary, YD__EVENTS_KEY_ENTRY, entry.data, entry.size);
    }
    if (summary.failed || entry.failed) events->bytes.failed = true;
    yd__events_put_record(events, event->time, event->step, YD__EVENTS_KEY_SUMMARY, summary.data,
                          summary.size);
    yd__buffer_free(&summary);
    yd__buffer_free(&entry);
}

typedef struct yd__events_span {
    const char *at;
    size_t size;
} yd__events_span;

typedef struct yd__events_field {
    uint64_t key, number; /* a varint's value */
    yd__events_span bytes;
} yd__events_field;

static bool yd__events_take_varint(yd__events_span *span, uint64_t *number)
{
    *number = 0;
    for (int shift = 0; shift < 64 && span->size > 0; shift += 7) {
        const uint8_t byte = (uint8_t)*span->at++;
        span->size--;
        *number |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) return true;
    }
    return false;
}

static bool yd__events_take_field(yd__events_span *span, yd__events_field *field)
{
    uint64_t size = 0;
    memset(field, 0, sizeof *field);
    if (!yd__events_take_varint(span, &field->key)) return false;
    switch (field->key % 8) {
    case YD__EVENTS_VARINT: return yd__events_take_varint(span, &field->number);
    case YD__EVENTS_EIGHT_BYTES: size = 8; break;
    case YD__EVENTS_FOUR_BYTES: size = 4; break;
    case YD__EVENTS_SIZED:
        if (!yd__events_take_varint(span, &size)) return false;
        break;
    default: return false;
    }
    if (size > span->size) return false;
    field->bytes.at = span->at;
    field->bytes.size = (size_t)size;
    span->at += size;
    span->size -= (size_t)size;
    return true;
}

static void yd__events_read_summary(yd__events_span summary, yd__event *event)
{
    yd__events_field entry, field;
    while (event->scalar_count < YD__EVENT_MAX_SCALARS && yd__events_take_field(&summary, &entry)) {
        yd__event_scalar scalar = YD__ZERO;
        bool is_scalar = false;
        while (entry.key == YD__EVENTS_KEY_ENTRY && yd__events_take_field(&entry.bytes, &field)) {
            if (field.key == YD__EVENTS_KEY_TAG) {
                scalar.tag = field.bytes.at;
                scalar.tag_length = field.bytes.size;
            } else if (field.key == YD__EVENTS_KEY_SCALAR) {
                memcpy(&scalar.value, field.bytes.at, sizeof scalar.value);
                is_scalar = true;
            }
        }
        if (is_scalar && scalar.tag) event->scalars[event->scalar_count++] = scalar;
    }
}

static bool yd__events_take_record(yd__events *events, yd__events_span *record)
{
    const size_t left = events->bytes.size - events->offset;
    if (left < YD__EVENTS_HEAD + YD__EVENTS_TAIL) return false;
    const char *head = events->bytes.data + events->offset;
    const uint64_t size = yd__bytes_get(head, 8);
    if (yd__bytes_get(head + 8, 4) != yd__events_checksum(events, head, 8) ||
        size > left - YD__EVENTS_HEAD - YD__EVENTS_TAIL)
        return false;
    record->at = head + YD__EVENTS_HEAD;
    record->size = (size_t)size;
    if (yd__bytes_get(record->at + size, 4) !=
        yd__events_checksum(events, record->at, record->size))
        return false;
    events->offset += YD__EVENTS_HEAD + record->size + YD__EVENTS_TAIL;
    return true;
}

bool yd__events_next(yd__events *events, yd__event *event)
{
    for (yd__events_span record; yd__events_take_record(events, &record);) {
        memset(event, 0, sizeof *event);
        for (yd__events_field field; yd__events_take_field(&record, &field);) {
            if (field.key == YD__EVENTS_KEY_TIME) memcpy(&event->time, field.bytes.at, 8);
            if (field.key == YD__EVENTS_KEY_STEP) event->step = (int64_t)field.number;
            if (field.key == YD__EVENTS_KEY_SUMMARY) yd__events_read_summary(field.bytes, event);
        }
        if (event->scalar_count > 0) return true;
    }
    return false;
}
