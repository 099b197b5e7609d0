#include "infer/api_image.h"

#include <string.h>

/* A pixel's bytes, and which of them are red, green and blue. */
typedef struct yd__api_pixel_layout {
    size_t bytes, places[3];
} yd__api_pixel_layout;

static void yd__api_image_copy_row(const yd__api_pixel_layout *layout, const uint8_t *from,
                                   int width, uint8_t *to)
{
    const size_t red = layout->places[0], green = layout->places[1], blue = layout->places[2];
    const size_t bytes = layout->bytes;
    for (int x = 0; x < width; x++, from += bytes, to += 3) {
        to[0] = from[red];
        to[1] = from[green];
        to[2] = from[blue];
    }
}

yd_status yd__api_image_copy(const yd_image *image, int least_side, yd__rgb_image *rgb,
                             yd_error *err)
{
    static const yd__api_pixel_layout layouts[] = {
        {3, {0, 1, 2}}, {3, {2, 1, 0}}, {4, {0, 1, 2}}, {4, {2, 1, 0}}, {1, {0, 0, 0}}};
    const yd__size size = {image->width, image->height};
    if (!image->pixels) return YD__FAIL(err, YD_ERR_ARG, "the image's pixels are NULL");
    if (image->format < YD_PIXELS_RGB || image->format > YD_PIXELS_GREY)
        return YD__FAIL(err, YD_ERR_ARG, "the image's format is %d, not one such as YD_PIXELS_RGB",
                        (int)image->format);
    if (size.width < least_side || size.height < least_side ||
        (int64_t)size.width * size.height > YD__IMAGE_MAX_PIXELS)
        return YD__FAIL(err, YD_ERR_ARG,
                        "the image is %d x %d; its sides must be at least %d, and its pixels at "
                        "most %d",
                        size.width, size.height, least_side, YD__IMAGE_MAX_PIXELS);
    const yd__api_pixel_layout *layout = &layouts[image->format - YD_PIXELS_RGB];
    const size_t row_bytes = (size_t)size.width * layout->bytes;
    const size_t stride = image->stride > 0 ? image->stride : row_bytes;
    if (stride < row_bytes || stride > (size_t)PTRDIFF_MAX / (size_t)size.height)
        return YD__FAIL(err, YD_ERR_ARG, "the image's stride is %zu bytes, but a row takes %zu",
                        stride, row_bytes);

    YD__TRY(yd__image_create(size, rgb, err));
    for (size_t y = 0; y < (size_t)size.height; y++) {
        const uint8_t *from = (const uint8_t *)image->pixels + y * stride;
        uint8_t *to = rgb->pixels + y * (size_t)size.width * 3;
        if (image->format == YD_PIXELS_RGB)
            memcpy(to, from, row_bytes);
        else
            yd__api_image_copy_row(layout, from, size.width, to);
    }
    return YD_OK;
}
