/* Resizing, with OpenCV's arithmetic. */
#ifndef YD__INFER_IMAGE_RESIZE_H
#define YD__INFER_IMAGE_RESIZE_H

#include "infer/image/recipe.h"
#include "infer/image/rgb_image.h"

typedef enum yd__resize_filter {
    YD__RESIZE_BILINEAR, /* 11-bit weights, and no anti-aliasing */
    YD__RESIZE_AREA      /* when shrinking; enlarging is bilinear */
} yd__resize_filter;

/* The size at which an image is loaded: its longer side is `image_size`, or one more. */
YD__SHARED yd__size yd__loaded_size(int width, int height, int image_size);

/* The source pixels that bilinear resizing reads to make `window`. */
YD__SHARED yd__rect yd__resize_source_rect(yd__size from, yd__size size, yd__rect window);

/* Writes only `window` of the image resized to `size`, as rows with no gaps. Its pixels do not
 * depend on the window. */
YD__SHARED yd_status yd__resize(const yd__rgb_image *image, yd__size size, yd__resize_filter filter,
                                yd__rect window, uint8_t *out, yd_error *err);

/* The same with YD__RESIZE_BILINEAR, from any layout to RGB, in the caller's scratch memory. */
YD__SHARED void yd__resize_bilinear(const yd__image_view *image, yd__size size, yd__rect window,
                                    void *scratch, uint8_t *out);
YD__SHARED size_t yd__resize_scratch_bytes(int window_width);

#endif
