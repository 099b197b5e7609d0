#include "infer/api_image.h"

yd_status yd__api_image_view(const yd_image *image, int least_side, yd__image_view *view,
                             yd_error *err)
{
    static const yd__pixel_layout layouts[] = {
        {3, 0, 1, 2}, {3, 2, 1, 0}, {4, 0, 1, 2}, {4, 2, 1, 0}, {1, 0, 0, 0}};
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
    const yd__pixel_layout layout = layouts[image->format - YD_PIXELS_RGB];
    const size_t row_bytes = (size_t)size.width * layout.bytes;
    const size_t stride = image->stride > 0 ? image->stride : row_bytes;
    if (stride < row_bytes || stride > (size_t)PTRDIFF_MAX / (size_t)size.height)
        return YD__FAIL(err, YD_ERR_ARG, "the image's stride is %zu bytes, but a row takes %zu",
                        stride, row_bytes);
    const yd__image_view checked = {(const uint8_t *)image->pixels, size, stride, layout};
    *view = checked;
    return YD_OK;
}

yd_status yd__api_image_copy(const yd_image *image, int least_side, yd__rgb_image *rgb,
                             yd_error *err)
{
    yd__image_view view;
    YD__TRY(yd__api_image_view(image, least_side, &view, err));
    YD__TRY(yd__image_create(view.size, rgb, err));
    const yd__rect whole = {0, 0, view.size.width, view.size.height};
    yd__image_crop(&view, whole, rgb->pixels);
    return YD_OK;
}
