#include "train/format/events.h"

#include "base/bytes.h"
#include "train/format/protobuf.h"

/* The numbers of the fields, by message. */
enum {
    YD__EVENTS_EVENT_TIME = 1,
    YD__EVENTS_EVENT_STEP = 2,
    YD__EVENTS_EVENT_VERSION = 3,
    YD__EVENTS_EVENT_SUMMARY = 5,
    YD__EVENTS_EVENT_SESSION = 7,
    YD__EVENTS_SESSION_STATUS = 1,
    YD__EVENTS_SUMMARY_ENTRY = 1,
    YD__EVENTS_ENTRY_TAG = 1,
    YD__EVENTS_ENTRY_SCALAR = 2
};

enum { YD__EVENTS_STATUS_STARTED = 1 };

/* A record is its size, a checksum of that, the event, and a checksum of that. */
enum { YD__EVENTS_HEAD = 12, YD__EVENTS_TAIL = 4 };

void yd__events_start(yd__events *events)
{
    memset(events, 0, sizeof *events);
    yd__crc_prepare_castagnoli(&events->crc);
}

static uint32_t yd__events_checksum(const yd__events *events, const char *bytes, size_t size)
{
    const uint32_t crc = yd__crc(&events->crc, bytes, size);
    return (crc >> 15 | crc << 17) + 0xA282EAD8u;
}

static yd__buffer yd__events_begin(double time, int64_t step)
{
    yd__buffer message = YD__ZERO;
    yd__proto_double(&message, YD__EVENTS_EVENT_TIME, time);
    yd__proto_int(&message, YD__EVENTS_EVENT_STEP, step);
    return message;
}

/* Frees the message. */
static void yd__events_put_record(yd__events *events, yd__buffer *message)
{
    yd__buffer *out = &events->bytes;
    const uint64_t size = message->size;
    if (message->failed) out->failed = true;
    yd__bytes_put(out, size, 8);
    yd__bytes_put(out, yd__events_checksum(events, (const char *)&size, 8), 4);
    yd__buffer_append(out, message->data, message->size);
    yd__bytes_put(out, yd__events_checksum(events, message->data, message->size), 4);
    yd__buffer_free(message);
}

void yd__events_put_header(yd__events *events, double time, int64_t first_step)
{
    yd__buffer message = yd__events_begin(time, 0);
    yd__proto_text(&message, YD__EVENTS_EVENT_VERSION, "brain.Event:2");
    yd__events_put_record(events, &message);
    /* Twice, since one of TensorBoard's loaders takes only a second start for a restart. */
    for (int i = 0; i < 2; i++) {
        message = yd__events_begin(time, first_step);
        const size_t session = yd__proto_open(&message, YD__EVENTS_EVENT_SESSION);
        yd__proto_int(&message, YD__EVENTS_SESSION_STATUS, YD__EVENTS_STATUS_STARTED);
        yd__proto_close(&message, session);
        yd__events_put_record(events, &message);
    }
}

void yd__events_put(yd__events *events, const yd__event *event)
{
    yd__buffer message = yd__events_begin(event->time, event->step);
    const size_t summary = yd__proto_open(&message, YD__EVENTS_EVENT_SUMMARY);
    for (int i = 0; i < event->scalar_count; i++) {
        const yd__event_scalar *scalar = &event->scalars[i];
        const size_t entry = yd__proto_open(&message, YD__EVENTS_SUMMARY_ENTRY);
        const size_t tag = yd__proto_open(&message, YD__EVENTS_ENTRY_TAG);
        yd__buffer_append(&message, scalar->tag, scalar->tag_length);
        yd__proto_close(&message, tag);
        yd__proto_float(&message, YD__EVENTS_ENTRY_SCALAR, scalar->value);
        yd__proto_close(&message, entry);
    }
    yd__proto_close(&message, summary);
    yd__events_put_record(events, &message);
}

static bool yd__events_read_scalar(yd__proto_span entry, yd__event_scalar *scalar)
{
    bool has_value = false;
    for (yd__proto_field field; yd__proto_take(&entry, &field);) {
        if (yd__proto_is(&field, YD__EVENTS_ENTRY_TAG, YD__PROTO_SIZED)) {
            scalar->tag = field.bytes.at;
            scalar->tag_length = field.bytes.size;
        } else if (yd__proto_is(&field, YD__EVENTS_ENTRY_SCALAR, YD__PROTO_FIXED32)) {
            memcpy(&scalar->value, field.bytes.at, sizeof scalar->value);
            has_value = true;
        }
    }
    return has_value && scalar->tag;
}

static void yd__events_read_summary(yd__proto_span summary, yd__event *event)
{
    yd__proto_field field;
    while (event->scalar_count < YD__EVENT_MAX_SCALARS && yd__proto_take(&summary, &field)) {
        yd__event_scalar scalar = YD__ZERO;
        if (yd__proto_is(&field, YD__EVENTS_SUMMARY_ENTRY, YD__PROTO_SIZED) &&
            yd__events_read_scalar(field.bytes, &scalar))
            event->scalars[event->scalar_count++] = scalar;
    }
}

static bool yd__events_take_record(yd__events *events, yd__proto_span *record)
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
    for (yd__proto_span record; yd__events_take_record(events, &record);) {
        memset(event, 0, sizeof *event);
        for (yd__proto_field field; yd__proto_take(&record, &field);) {
            if (yd__proto_is(&field, YD__EVENTS_EVENT_TIME, YD__PROTO_FIXED64))
                memcpy(&event->time, field.bytes.at, sizeof event->time);
            else if (yd__proto_is(&field, YD__EVENTS_EVENT_STEP, YD__PROTO_VARINT))
                event->step = (int64_t)field.varint;
            else if (yd__proto_is(&field, YD__EVENTS_EVENT_SUMMARY, YD__PROTO_SIZED))
                yd__events_read_summary(field.bytes, event);
        }
        if (event->scalar_count > 0) return true;
    }
    return false;
}
