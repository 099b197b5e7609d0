/* Damage that leaves an image's header and end alone, and oddities that leave its pixels alone. */
#include "base/crc.h"
#include "support/samples.h"
#include "support/test.h"
#include "train/data/decode.h"
#include "train/data/jpeg_huffman.h"
#include "train/data/probe.h"
#include "train/plot/image_write.h"

#include <stdio.h>
#include <stdlib.h>

#ifdef YOLODIST_LIBJPEG
#include <jpeglib.h>
#endif

static yd__probe probe;

static bool is_usable(test_bytes file)
{
    remove("image"); /* overwriting makes some file systems wait for the disk */
    test_write_bytes("image", file.data, file.size);
    return yd__probe_image("image", &probe, &test_error);
}

/* A copy in which `removed` bytes at `at` give way to `added` ones, or to zeros if that is NULL. */
static test_bytes spliced(test_bytes file, size_t at, size_t removed, const void *added,
                          size_t count)
{
    const test_bytes copy = {test_alloc(file.size + count, 1), file.size - removed + count};
    memcpy(copy.data, file.data, at);
    if (added) memcpy(copy.data + at, added, count);
    memcpy(copy.data + at + count, file.data + at + removed, file.size - at - removed);
    return copy;
}

static size_t find(test_bytes file, const char *mark)
{
    size_t at = 0;
    while (memcmp(file.data + at, mark, strlen(mark)) != 0)
        CHECK_LE(++at + strlen(mark), file.size);
    return at;
}

TEST(a_png_with_any_flipped_bit_is_refused)
{
    enum { END_CRC = 4, END_LENGTH = 12 };
    const test_bytes file = test_encode_png(test_noise_image(11, 10, 1), 3);
    CHECK(is_usable(file));
    for (size_t at = 0; at < file.size - END_LENGTH; at++) {
        file.data[at] ^= (uint8_t)(1 << at % 8);
        CHECK(!is_usable(file));
        file.data[at] ^= (uint8_t)(1 << at % 8);
    }
    CHECK_CONTAINS(test_error.text, "the PNG is damaged: the chunk at byte 71 fails its CRC");
    file.data[file.size - END_CRC] ^= 1;
    CHECK(is_usable(file));
}

TEST(a_png_is_turned_by_exif_that_follows_its_pixels)
{
    const test_bytes early = test_encode_png(test_noise_image(20, 10, 1), 6);
    const size_t start = find(early, "eXIf") - 4, length = find(early, "IDAT") - 4 - start;
    const test_bytes plain = spliced(early, start, length, NULL, 0);
    CHECK(is_usable(spliced(plain, plain.size - 12, 0, early.data + start, length)));
    CHECK_EQ(probe.orientation, 6);
    CHECK_EQ(probe.width, 10);
    CHECK_EQ(probe.height, 20);
    CHECK(yd__probe_by_rules_1("image", &probe, &test_error));
    CHECK_EQ(probe.width, 20);
}

TEST(a_png_too_wide_for_the_decoder_is_past_a_limit_and_not_damaged)
{
    const test_bytes file = test_encode_png(test_noise_image(11, 10, 1), -1);
    enum { NAME = 4, FIELDS = 13 };
    uint8_t *header = file.data + find(file, "IHDR");
    yd__crc_table table;
    yd__crc_prepare(&table);
    header[NAME] = 1; /* the width's highest byte */
    const uint32_t crc = __builtin_bswap32(yd__crc(&table, (char *)header, NAME + FIELDS));
    memcpy(header + NAME + FIELDS, &crc, sizeof crc);
    CHECK(!is_usable(file));
    CHECK_TEXT(test_error.text, "16777227 x 10 is past the limit of 16777216 pixels on a side");
}

/* Both the build's own check and stb_image's must refuse it. */
static void check_incomplete(test_bytes file)
{
    CHECK(!is_usable(file));
    CHECK_INT(yd__jpeg_huffman_check(file.data, file.size, &test_error), YD_ERR_INPUT);
}

static test_bytes noise_jpeg(void)
{
    const yd__rgb_image image = test_noise_image(50, 37, 1);
    yd__buffer bytes = YD__ZERO;
    CHECK_OK(yd__image_encode(&image, "a.jpg", 95, &bytes, &test_error));
    const test_bytes own = {(uint8_t *)bytes.data, bytes.size}, file = spliced(own, 0, 0, NULL, 0);
    yd__buffer_free(&bytes);
    return file;
}

TEST(a_jpeg_that_lacks_pixels_is_refused_however_it_ends)
{
    const test_bytes file = noise_jpeg();
    const size_t half = file.size / 2;
    CHECK(is_usable(file));
    CHECK_OK(yd__jpeg_huffman_check(file.data, file.size, &test_error));
    check_incomplete(spliced(file, half, file.size - half, NULL, 10 * half)); /* half a download */
    check_incomplete(spliced(file, half, half / 2, NULL, 0));
    check_incomplete(spliced(file, half, file.size - half, "\xFF\xD9", 2));
    CHECK_CONTAINS(test_error.text, "part of the JPEG's pixels is missing");
    CHECK(yd__probe_by_rules_1("image", &probe, &test_error));
}

#ifdef YOLODIST_LIBJPEG
static yd_status decode_by(yd__data_rules rules, test_bytes file)
{
    yd__rgb_image image;
    test_write_bytes("image", file.data, file.size);
    const yd_status status = yd__image_decode_part("image", 1, NULL, rules, &image, &test_error);
    yd__image_free(&image);
    return status;
}

TEST(a_jpeg_that_loses_pixels_after_the_scan_is_decoded_only_as_0_1_0_would)
{
    const test_bytes file = noise_jpeg();
    const size_t half = file.size / 2;
    const test_bytes with_end = spliced(file, half, file.size - half, "\xFF\xD9", 2);
    CHECK_REFUSED(decode_by(YD__DATA_RULES_NEWEST, with_end), "image is damaged");
    CHECK_OK(decode_by(YD__DATA_RULES_1, with_end));
    CHECK_REFUSED(decode_by(YD__DATA_RULES_1, spliced(file, half, file.size - half, NULL, 0)),
                  "image is damaged");
}

typedef struct jpeg_form {
    int width, height, across, down;
    unsigned restart_interval;
    bool is_progressive, is_grey;
} jpeg_form;

/* Noise on the left and one colour on the right, for long codes and for runs of empty blocks. */
static test_bytes encode(jpeg_form form)
{
    struct jpeg_compress_struct encoder;
    struct jpeg_error_mgr errors;
    unsigned char *bytes = NULL;
    unsigned long size = 0;
    const yd__rgb_image image = test_noise_image(form.width, form.height, 2);
    encoder.err = jpeg_std_error(&errors);
    jpeg_create_compress(&encoder);
    jpeg_mem_dest(&encoder, &bytes, &size);
    encoder.image_width = (JDIMENSION)form.width;
    encoder.image_height = (JDIMENSION)form.height;
    encoder.input_components = 3;
    encoder.in_color_space = JCS_RGB;
    jpeg_set_defaults(&encoder);
    if (form.is_grey) jpeg_set_colorspace(&encoder, JCS_GRAYSCALE);
    encoder.comp_info[0].h_samp_factor = form.across;
    encoder.comp_info[0].v_samp_factor = form.down;
    encoder.restart_interval = form.restart_interval;
    if (form.is_progressive) jpeg_simple_progression(&encoder);
    jpeg_start_compress(&encoder, TRUE);
    for (size_t y = 0, width = (size_t)form.width; y < encoder.image_height; y++) {
        JSAMPROW row = image.pixels + y * width * 3;
        memset(row + width / 2 * 3, 90, width / 2 * 3);
        jpeg_write_scanlines(&encoder, &row, 1);
    }
    jpeg_finish_compress(&encoder);
    jpeg_destroy_compress(&encoder);
    const test_bytes own = {bytes, size}, file = spliced(own, 0, 0, NULL, 0);
    free(bytes);
    return file;
}

TEST(the_check_for_stb_image_agrees_with_libjpeg_on_every_form_and_cut)
{
    for (int i = 0; i < 48; i++) {
        const jpeg_form form = {
            10 + i, 60 - i, 1 + i % 2, 1 + i / 2 % 2, (unsigned)(i / 16 * 2), i / 4 % 2, i / 8 % 2};
        const test_bytes file = encode(form);
        CHECK(is_usable(file));
        CHECK_OK(yd__jpeg_huffman_check(file.data, file.size, &test_error));
        for (size_t size = find(file, "\xFF\xDA") + i % 17; size < file.size - 2; size += 17) {
            const test_bytes cut = spliced(file, size, file.size - size, "\xFF\xD9", 2);
            const bool by_codes = yd__jpeg_huffman_check(cut.data, cut.size, &test_error) == YD_OK;
            /* A progressive file may end after any scan. */
            if (by_codes) {
                CHECK(form.is_progressive);
                CHECK(is_usable(cut));
            }
        }
    }
}

static void check_same_pixels(test_bytes odd, test_bytes clean)
{
    yd__rgb_image got, wanted;
    CHECK(is_usable(clean));
    CHECK_OK(yd__image_decode("image", 1, &wanted, &test_error));
    CHECK(is_usable(odd));
    CHECK_OK(yd__image_decode("image", 1, &got, &test_error));
    CHECK_BYTES(got.pixels, wanted.pixels, yd__image_bytes(wanted.size));
    yd__image_free(&got);
    yd__image_free(&wanted);
}

TEST(a_jpeg_whose_pixels_are_complete_is_read_or_for_stb_image_refused_with_the_reason)
{
    for (int is_progressive = 0; is_progressive < 2; is_progressive++) {
        const jpeg_form form = {48, 40, 2, 2, 2, is_progressive, false};
        const test_bytes file = encode(form);
        const struct {
            test_bytes file;
            const char *reason;
        } cases[] = {
            {spliced(file, find(file, "\xFF\xD1"), 0, NULL, 12),
             "stray bytes before a restart marker"},
            {spliced(file, find(file, "\xFF\xDA"), 0, "abc", 3), "stray bytes before a marker"},
            {spliced(file, file.size - 2, 2, NULL, 100), "no end marker"},
            {spliced(file, file.size - 2, 2, NULL, 0), "no end marker"}};
        for (int i = 0; i < YD__COUNT(cases); i++) {
            check_same_pixels(cases[i].file, file);
            CHECK_REFUSED(
                yd__jpeg_huffman_check(cases[i].file.data, cases[i].file.size, &test_error),
                cases[i].reason);
        }
        const test_bytes padded = spliced(file, file.size - 2, 0, NULL, 30);
        check_same_pixels(padded, file);
        CHECK_OK(yd__jpeg_huffman_check(padded.data, padded.size, &test_error));

        const size_t first = find(file, "\xFF\xD0");
        check_incomplete(spliced(file, first, find(file, "\xFF\xD1") - first, NULL, 0));
    }
}
#endif
