#include "support/images.h"

#include "support/test.h"
#include "train/data/decode.h"

#include <stdlib.h>

yd__rgb_image test_load_image(const char *path)
{
    yd__rgb_image decoded;
    CHECK_OK(yd__image_decode(path, 1, &decoded, &test_error));
    const size_t bytes = yd__image_bytes(decoded.size);
    yd__rgb_image kept = YD__ZERO;
    kept.size = decoded.size;
    kept.pixels = memcpy(test_alloc(bytes, 1), decoded.pixels, bytes);
    yd__image_free(&decoded);
    return kept;
}

yd__color test_color_at(yd__rgb_image image, int x, int y)
{
    const uint8_t *pixel = image.pixels + ((size_t)y * image.size.width + x) * 3;
    return (yd__color)(pixel[0] << 16 | pixel[1] << 8 | pixel[2]);
}

bool test_colors_are_near(yd__color a, yd__color b, int levels)
{
    for (int shift = 0; shift < 24; shift += 8)
        if (abs((int)(a >> shift & 0xFF) - (int)(b >> shift & 0xFF)) > levels) return false;
    return true;
}

int test_color_count(yd__rgb_image image, yd__color color)
{
    int count = 0;
    for (int y = 0; y < image.size.height; y++)
        for (int x = 0; x < image.size.width; x++) count += test_color_at(image, x, y) == color;
    return count;
}

yd__rect test_color_bounds(yd__rgb_image image, yd__color color, bool has_it)
{
    int left = image.size.width, top = image.size.height, right = 0, bottom = 0;
    for (int y = 0; y < image.size.height; y++) {
        for (int x = 0; x < image.size.width; x++) {
            if ((test_color_at(image, x, y) == color) != has_it) continue;
            left = YD__MIN(left, x);
            top = YD__MIN(top, y);
            right = YD__MAX(right, x + 1);
            bottom = y + 1;
        }
    }
    return yd__rect_at(left, top, YD__MAX(right - left, 0), YD__MAX(bottom - top, 0));
}
