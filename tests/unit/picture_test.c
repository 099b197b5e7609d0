#include "data/probe.h"
#include "data/resize.h"
#include "support/datasets.h"
#include "support/test.h"

#include <stdio.h>

static yd__probe probe;

/* The name says nothing of the format, on purpose. */
static bool probe_bytes(const void *bytes, size_t size)
{
    remove("image.jpg"); /* overwriting makes some file systems wait for the disk */
    test_write_bytes("image.jpg", bytes, size);
    return yd__probe_image("image.jpg", &probe, &test_error);
}

static const uint8_t *pixel_at(yd__picture picture, int x, int y)
{
    return picture.pixels + ((size_t)y * picture.size.width + x) * 3;
}

TEST(picture_is_turned_upright)
{
    yd__picture stored = test_noise_picture(70, 11, 1), upright;
    for (int orientation = 0; orientation <= 8; orientation++) {
        test_bytes jpeg = test_encode_grey_jpeg(70, 11, orientation);
        CHECK(probe_bytes(jpeg.data, jpeg.size));
        CHECK_INT(probe.orientation, YD__MAX(orientation, 1));
        test_bytes png = test_encode_png(stored, orientation);
        CHECK(probe_bytes(png.data, png.size));
        CHECK_OK(yd__picture_decode("image.jpg", probe.orientation, &upright, &test_error));
        CHECK_INT(probe.width, orientation >= 5 ? 11 : 70);
        CHECK_INT(upright.size.width, probe.width);
        CHECK_INT(upright.size.height, probe.height);
        for (int y = 0; y < 11; y++) {
            for (int x = 0; x < 70; x++) {
                int right = 69 - x, below = 10 - y;
                const int places[9][2] = {{x, y},         {x, y},         {right, y},
                                          {right, below}, {x, below},     {y, x},
                                          {below, x},     {below, right}, {y, right}};
                const int *place = places[orientation];
                CHECK(!memcmp(pixel_at(upright, place[0], place[1]), pixel_at(stored, x, y), 3));
            }
        }
        yd__picture_free(&upright);
    }
}

TEST(picture_probe_tells_a_cut_file_from_a_long_one)
{
    yd__picture noise = test_noise_picture(13, 10, 2), decoded;
    test_bytes files[] = {test_encode_grey_jpeg(13, 10, 1), test_encode_png(noise, 1),
                          test_encode_bmp(noise)};
    for (int i = 0; i < YD__COUNT(files); i++) {
        for (size_t size = 0; size < files[i].size; size++)
            CHECK(!probe_bytes(files[i].data, size));
        CHECK_CONTAINS(test_error.text, "is cut short");

        uint8_t *longer = test_noise_picture(100, 20, 3).pixels;
        memcpy(longer, files[i].data, files[i].size);
        CHECK(probe_bytes(longer, 6000));
        CHECK_OK(yd__picture_decode("image.jpg", 1, &decoded, &test_error));
        CHECK_INT(decoded.size.width, 13);
        for (int k = 0; k < 13 * 10 * 3; k++)
            CHECK_INT(decoded.pixels[k], i == 0 ? 128 : noise.pixels[k]);
        yd__picture_free(&decoded);
    }
}

TEST(picture_probe_names_what_it_cannot_use)
{
    const char *cases[][2] = {{"RIFF....WEBPVP8 ", "WebP"},
                              {"II*.....", "TIFF"},
                              {"GIF89a..", "GIF"},
                              {"<html>", "not a JPEG, PNG or BMP"},
                              {"", "empty"}};
    for (int i = 0; i < YD__COUNT(cases); i++) {
        CHECK(!probe_bytes(cases[i][0], strlen(cases[i][0])));
        CHECK_CONTAINS(test_error.text, cases[i][1]);
    }
    test_bytes jpeg = test_encode_grey_jpeg(9, 40, -1);
    CHECK(!probe_bytes(jpeg.data, jpeg.size));
    CHECK_CONTAINS(test_error.text, "9 x 40 pixels");
    uint8_t *frame = (uint8_t *)memchr(jpeg.data, 0xC0, jpeg.size);
    memset(frame + 4, 0xEE, 4);
    CHECK(!probe_bytes(jpeg.data, jpeg.size));
    CHECK_CONTAINS(test_error.text, "61166 x 61166 is past the limit");
    frame[0] = 0xC9;
    CHECK(!probe_bytes(jpeg.data, jpeg.size));
    CHECK_CONTAINS(test_error.text, "arithmetic");
}

TEST(picture_loaded_size_rounds_up_in_double)
{
    CHECK_INT(yd__loaded_size(147, 100, 640).width, 641);
    CHECK_INT(yd__loaded_size(147, 100, 640).height, 436);
    CHECK_INT(yd__loaded_size(480, 640, 320).width, 240);
}

static yd__picture resized(yd__picture from, yd__size size, yd__resize_filter filter,
                           yd__window window)
{
    yd__picture out = test_noise_picture(window.width, window.height, 0);
    CHECK_OK(yd__resize(&from, size, filter, window, out.pixels, &test_error));
    return out;
}

/* The share of the output pixel `index` that comes from the pixel `source`, along one axis. */
static double exact_weight(bool by_area, int source, int from_side, int index, int to_side)
{
    double scale = (double)from_side / to_side;
    if (by_area)
        return fmax(fmin(source + 1, (index + 1) * scale) - fmax(source, index * scale), 0) / scale;
    double position = fmin(fmax((index + 0.5) * scale - 0.5, 0), from_side - 1);
    return fmax(1 - fabs(position - source), 0);
}

static double exact_level(yd__picture from, yd__size size, bool by_area, int x, int y, int channel)
{
    double level = 0;
    for (int row = 0; row < from.size.height; row++) {
        double down = exact_weight(by_area, row, from.size.height, y, size.height);
        for (int column = 0; down > 0 && column < from.size.width; column++)
            level += down * exact_weight(by_area, column, from.size.width, x, size.width) *
                     pixel_at(from, column, row)[channel];
    }
    return level;
}

TEST(picture_resize_matches_exact_arithmetic_in_any_window)
{
    yd__picture from = test_noise_picture(46, 30, 4);
    const yd__size sizes[] = {{23, 15}, {13, 9}, {45, 30}, {46, 30}, {71, 47}};
    for (int i = 0; i < 2 * YD__COUNT(sizes); i++) {
        yd__size size = sizes[i / 2];
        yd__resize_filter filter = i % 2 ? YD__RESIZE_AREA : YD__RESIZE_BILINEAR;
        bool by_area = filter == YD__RESIZE_AREA && size.width <= 46;
        yd__window all = {0, 0, size.width, size.height};
        yd__window part = {5, 3, size.width - 5, size.height - 4};
        yd__picture whole = resized(from, size, filter, all);
        /* OpenCV's bilinear drops two quarter levels before it rounds. */
        for (int k = 0; k < size.width * size.height * 3; k++)
            CHECK_NEAR(
                whole.pixels[k],
                exact_level(from, size, by_area, k / 3 % size.width, k / 3 / size.width, k % 3),
                by_area ? 0.501 : 0.9);
        yd__picture cut = resized(from, size, filter, part);
        for (int y = 0; y < part.height; y++)
            CHECK(!memcmp(pixel_at(cut, 0, y), pixel_at(whole, 5, y + 3), (size_t)part.width * 3));
    }
}
