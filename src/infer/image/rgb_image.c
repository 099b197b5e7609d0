#include "infer/image/rgb_image.h"

#include "base/memory.h"

#include <string.h>

static void yd__image_convert_row(yd__pixel_layout layout, const uint8_t *from, int width,
                                  uint8_t *to)
{
    for (int x = 0; x < width; x++, from += layout.bytes, to += 3) {
        to[0] = from[layout.red];
        to[1] = from[layout.green];
        to[2] = from[layout.blue];
    }
}

void yd__image_crop(const yd__image_view *image, yd__rect window, uint8_t *out)
{
    const size_t row_bytes = (size_t)window.width * 3;
    for (int y = window.y; y < window.y + window.height; y++, out += row_bytes) {
        const uint8_t *row =
            image->pixels + y * image->stride + (size_t)window.x * image->layout.bytes;
        if (yd__is_rgb(image->layout))
            memcpy(out, row, row_bytes);
        else
            yd__image_convert_row(image->layout, row, window.width, out);
    }
}

yd_status yd__image_create(yd__size size, yd__rgb_image *image, yd_error *err)
{
    image->pixels = (uint8_t *)yd__alloc(yd__image_bytes(size), 1);
    image->size = size;
    image->release = NULL;
    return image->pixels ? YD_OK : YD__FAIL_MEMORY(err);
}

void yd__image_free(yd__rgb_image *image)
{
    if (image->release)
        image->release(image->pixels);
    else
        yd__free(image->pixels);
    memset(image, 0, sizeof *image);
}
