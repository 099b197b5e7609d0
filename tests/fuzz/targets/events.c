/* TensorBoard's event files: whole, and one event under checksums that are made to fit it. */
#include "train/format/events.h"
#include "fuzz/fuzz.h"

enum { WHOLE_FILE, ONE_EVENT, PARSERS, HEAD = 12, TAIL = 4 };

static void prepare(fuzz_seed_sink add)
{
    const yd__event event = {1.5, 300, {{"train/box_loss", 14, 0.5f}, {"x/lr0", 5, 0.01f}}, 2};
    yd__events events;
    yd__events_start(&events);
    yd__events_put_header(&events, 1.5, 0);
    const size_t start = events.bytes.size + HEAD;
    yd__events_put(&events, &event);
    CHECK(!events.bytes.failed);
    add(WHOLE_FILE, events.bytes.data, events.bytes.size);
    add(ONE_EVENT, events.bytes.data + start, events.bytes.size - start - TAIL);
    yd__buffer_free(&events.bytes);
}

static void append_checked(yd__events *events, const void *bytes, size_t size)
{
    uint32_t crc = yd__crc(&events->crc, bytes, size);
    crc = (crc >> 15 | crc << 17) + 0xA282EAD8u;
    yd__buffer_append(&events->bytes, bytes, size);
    yd__buffer_append(&events->bytes, &crc, sizeof crc);
}

static bool run(int parser, const char *bytes, size_t size)
{
    const uint64_t length = size;
    const bool is_one_event = parser % PARSERS == ONE_EVENT;
    bool accepted = false;
    yd__events events;
    yd__events_start(&events);
    if (is_one_event) {
        append_checked(&events, &length, sizeof length);
        append_checked(&events, bytes, size);
    } else {
        yd__buffer_append(&events.bytes, bytes, size);
    }
    for (yd__event event; yd__events_next(&events, &event); accepted = true) {
        CHECK_GT(event.scalar_count, 0);
        CHECK_LE(event.scalar_count, YD__EVENT_MAX_SCALARS);
        for (int i = 0; i < event.scalar_count; i++) {
            const yd__event_scalar *scalar = &event.scalars[i];
            CHECK_GE(scalar->tag, events.bytes.data + HEAD);
            CHECK_LE(scalar->tag + scalar->tag_length, events.bytes.data + events.offset - TAIL);
        }
    }
    if (is_one_event) CHECK_EQ(events.offset, events.bytes.size);
    if (!is_one_event) CHECK_LE(events.offset, size);
    yd__buffer_free(&events.bytes);
    return accepted;
}

const fuzz_target fuzz_events = {"events", prepare, run};
