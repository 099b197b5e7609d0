/* From a caller's pixel buffer to an RGB image. */
#ifndef YD__INFER_API_IMAGE_H
#define YD__INFER_API_IMAGE_H

#include "infer/api.h"
#include "infer/image/rgb_image.h"

/* Checks the image, and points at its pixels. */
YD__SHARED yd_status yd__api_image_view(const yd_image *image, int least_side, yd__image_view *view,
                                        yd_error *err);
/* Checks the image, and copies it into a new RGB image. */
YD__SHARED yd_status yd__api_image_copy(const yd_image *image, int least_side, yd__rgb_image *rgb,
                                        yd_error *err);

#endif
