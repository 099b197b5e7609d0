/* TensorBoard's event files, and what a run's folder shows after each kind of resume. */
#include "base/file.h"
#include "support/datasets.h"
#include "support/test.h"
#include "train/checkpoint/event_file.h"
#include "train/format/events.h"

#include <sys/stat.h>
#include <unistd.h>

enum { EPOCHS = 8 };
#define PYTHONS "events.out.tfevents.9000000000.host.12.0"

/* As TensorBoard's own writer records train/box_loss = 0.5 at step 300 and time 1.5. */
static const char genuine[] =
    "\x25\x00\x00\x00\x00\x00\x00\x00\xEA\xBC\x36\xF3\x09\x00\x00\x00\x00\x00\x00\xF8"
    "\x3F\x10\xAC\x02\x2A\x17\x0A\x15\x0A\x0E\x74\x72\x61\x69\x6E\x2F\x62\x6F\x78\x5F"
    "\x6C\x6F\x73\x73\x15\x00\x00\x00\x3F\x10\xD9\xFE\xC3";

static yd__events events_of(const char *bytes, size_t size)
{
    yd__events events;
    yd__events_start(&events);
    events.bytes.data = memcpy(test_alloc(size + 1, 1), bytes, size);
    events.bytes.size = size;
    return events;
}

TEST(a_record_is_tensorboards_byte_for_byte)
{
    yd__event event;
    yd__events in = events_of(genuine, sizeof genuine - 1), out;
    CHECK(yd__events_next(&in, &event));
    CHECK_EQ(event.time, 1.5);
    CHECK_EQ(event.step, 300);
    CHECK_EQ(event.scalar_count, 1);
    CHECK_EQ(event.scalars[0].value, 0.5f);
    yd__events_start(&out);
    yd__events_put(&out, &event);
    CHECK_INT(out.bytes.size, sizeof genuine - 1);
    CHECK_BYTES(out.bytes.data, genuine, out.bytes.size);
    CHECK(!yd__events_next(&in, &event));
    yd__buffer_free(&out.bytes);
}

TEST(a_cut_or_damaged_record_ends_the_reading)
{
    for (size_t at = 0; at < sizeof genuine - 1; at++) {
        yd__event event;
        yd__events cut = events_of(genuine, at), damaged = events_of(genuine, sizeof genuine - 1);
        damaged.bytes.data[at] ^= 0x10;
        CHECK(!yd__events_next(&cut, &event));
        CHECK_EQ(cut.offset, 0);
        CHECK(!yd__events_next(&damaged, &event));
        CHECK_EQ(damaged.offset, 0);
    }
}

static void seal(yd__events *events)
{
    const size_t end = events->bytes.size - 4;
    uint32_t crc = yd__crc(&events->crc, events->bytes.data + 12, end - 12);
    crc = (crc >> 15 | crc << 17) + 0xA282EAD8u;
    memcpy(events->bytes.data + end, &crc, 4);
}

TEST(nonsense_under_a_valid_checksum_is_read_within_its_record)
{
    const size_t size = sizeof genuine - 1;
    yd__events events = events_of(genuine, size);
    const uint8_t *noise = test_noise_picture(20000, 2, 5).pixels;
    for (int trial = 0; trial < 20000; trial++) {
        yd__event event;
        memcpy(events.bytes.data, genuine, size);
        for (int i = 0; i <= trial % 3; i++, noise += 2)
            events.bytes.data[12 + noise[0] % (size - 16)] = (char)noise[1];
        seal(&events);
        events.offset = 0;
        if (yd__events_next(&events, &event))
            CHECK_LE(event.scalars[0].tag + event.scalars[0].tag_length,
                     events.bytes.data + size - 4);
        CHECK_INT(events.offset, size);
    }
}

static yd__result_row *new_rows(void)
{
    yd__result_row *rows = test_alloc(EPOCHS, sizeof *rows);
    for (int epoch = 0; epoch < EPOCHS; epoch++) {
        rows[epoch].map50 = 10 + epoch;
        rows[epoch].train_loss[1] = NAN;
        rows[epoch].val_loss[0] = INFINITY;
    }
    return rows;
}

/* Updates the folder, and returns its one event file of ours. */
static const char *update(const yd__result_row *rows, int count)
{
    yd__arena arena = YD__ZERO;
    const char **names, *own = NULL;
    int name_count;
    CHECK_OK(yd__event_file_update(".", rows, count, &test_error));
    CHECK_OK(yd__list_folder(".", &arena, &names, &name_count, &test_error));
    for (int i = 0; i < name_count; i++) {
        if (!strstr(names[i], ".yolodist")) continue;
        CHECK(!own);
        CHECK_EQ(i, name_count - 1);
        own = test_format("%s", names[i]);
    }
    yd__arena_free(&arena);
    CHECK(own);
    return own;
}

/* As "epoch=mAP50 " for each event. */
static const char *shown(const char *path)
{
    size_t size;
    const char *bytes = test_read_file(path, &size), *text = "";
    yd__events events = events_of(bytes, size);
    for (yd__event event; yd__events_next(&events, &event);) {
        const yd__event_scalar *map = &event.scalars[5];
        CHECK_INT(event.scalar_count, 13);
        CHECK_TEXT(test_format("%.*s", (int)map->tag_length, map->tag), "metrics/mAP_0.5");
        text = test_format("%s%d=%g ", text, (int)event.step, (double)map->value);
    }
    CHECK_INT(events.offset, size);
    return text;
}

TEST(epochs_are_appended_to_the_file_that_a_reader_has_open)
{
    yd__result_row *rows = new_rows();
    struct stat before, after;
    const char *path = update(rows, 1), *first = test_read_file(path, NULL);
    CHECK_EQ(stat(path, &before), 0);
    CHECK_TEXT(update(rows, 2), path);
    CHECK_TEXT(update(rows, 2), path);
    rows[1].map50 *= 1 + 4e-5; /* as results.csv may round it */
    CHECK_TEXT(update(rows, 4), path);
    CHECK_EQ(stat(path, &after), 0);
    CHECK_EQ(after.st_ino, before.st_ino);
    CHECK_BYTES(test_read_file(path, NULL), first, (size_t)before.st_size);
    CHECK_TEXT(shown(path), "0=10 1=11 2=12 3=13 ");
}

TEST(going_back_replaces_the_later_epochs_under_a_later_name)
{
    yd__result_row *rows = new_rows();
    const char *old = update(rows, 4), *path = update(rows, 2);
    CHECK_GT(strcmp(path, old), 0);
    CHECK_TEXT(shown(path), "0=10 1=11 ");
    rows[1].map50 = 21;
    CHECK_TEXT(shown(update(rows, 3)), "0=10 1=21 2=12 ");
    path = update(rows, 0);
    CHECK_TEXT(shown(path), "");
    CHECK_TEXT(update(rows, 1), path);
    CHECK_TEXT(shown(path), "0=10 ");
}

TEST(a_file_cut_anywhere_is_mended)
{
    const yd__result_row *rows = new_rows();
    for (off_t size = 0; size < 800; size += 100) {
        CHECK_EQ(truncate(update(rows, 3), size), 0);
        CHECK_TEXT(shown(update(rows, 4)), "0=10 1=11 2=12 3=13 ");
    }
}

TEST(a_lost_row_is_left_out_but_never_erases_its_epoch)
{
    yd__result_row *rows = new_rows();
    rows[0].rates[0] = NAN;
    CHECK_TEXT(shown(update(rows, 4)), "1=11 2=12 3=13 ");
    rows[1].rates[0] = NAN;
    rows[1].map50 = 0;
    CHECK_TEXT(shown(update(rows, 3)), "1=11 2=12 ");
}

TEST(pythons_file_stays_and_its_epochs_are_not_repeated)
{
    yd__result_row *rows = new_rows();
    size_t size, size_after;
    const char *path = update(rows, 3), *bytes = test_read_file(path, &size);
    CHECK_EQ(unlink(path), 0);
    test_write_bytes(PYTHONS, bytes, size);
    test_write_file("events.out.tfevents.1.damaged", "no record");

    path = update(rows, 4);
    CHECK_TEXT(update(rows, 5), path);
    CHECK_TEXT(shown(path), "3=13 4=14 ");
    rows[2].map50 = 22; /* Python logged it, and died before it saved */
    CHECK_TEXT(shown(update(rows, 3)), "2=22 ");
    CHECK_BYTES(test_read_file(PYTHONS, &size_after), bytes, size);
    CHECK_EQ(size_after, size);
}

TEST(a_missing_folder_is_named)
{
    CHECK_REFUSED(yd__event_file_update("absent", new_rows(), 1, &test_error), "absent");
}
