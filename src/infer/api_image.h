/* From a caller's pixel buffer to a picture. */
#ifndef YD__INFER_API_IMAGE_H
#define YD__INFER_API_IMAGE_H

#include "infer/api.h"
#include "infer/image/picture.h"

/* Checks the image, and copies it into a new picture. */
YD__SHARED yd_status yd__api_image_copy(const yd_image *image, int least_side, yd__picture *picture,
                                        yd_error *err);

#endif
