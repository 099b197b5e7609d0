#include "support/pictures.h"

#include "support/test.h"
#include "train/data/decode.h"

#include <stdlib.h>

yd__picture test_load_picture(const char *path)
{
    yd__picture decoded;
    CHECK_OK(yd__picture_decode(path, 1, &decoded, &test_error));
    const size_t bytes = yd__picture_bytes(decoded.size);
    yd__picture kept = YD__ZERO;
    kept.size = decoded.size;
    kept.pixels = memcpy(test_alloc(bytes, 1), decoded.pixels, bytes);
    yd__picture_free(&decoded);
    return kept;
}

yd__color test_color_at(yd__picture picture, int x, int y)
{
    const uint8_t *pixel = picture.pixels + ((size_t)y * picture.size.width + x) * 3;
    return (yd__color)(pixel[0] << 16 | pixel[1] << 8 | pixel[2]);
}

bool test_colors_are_near(yd__color a, yd__color b, int levels)
{
    for (int shift = 0; shift < 24; shift += 8)
        if (abs((int)(a >> shift & 0xFF) - (int)(b >> shift & 0xFF)) > levels) return false;
    return true;
}

int test_color_count(yd__picture picture, yd__color color)
{
    int count = 0;
    for (int y = 0; y < picture.size.height; y++)
        for (int x = 0; x < picture.size.width; x++) count += test_color_at(picture, x, y) == color;
    return count;
}

yd__window test_color_bounds(yd__picture picture, yd__color color, bool has_it)
{
    int left = picture.size.width, top = picture.size.height, right = 0, bottom = 0;
    for (int y = 0; y < picture.size.height; y++) {
        for (int x = 0; x < picture.size.width; x++) {
            if ((test_color_at(picture, x, y) == color) != has_it) continue;
            left = YD__MIN(left, x);
            top = YD__MIN(top, y);
            right = YD__MAX(right, x + 1);
            bottom = y + 1;
        }
    }
    return yd__window_at(left, top, YD__MAX(right - left, 0), YD__MAX(bottom - top, 0));
}
