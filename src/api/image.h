/* From a caller's pixel buffer to a picture. */
#ifndef YD__API_IMAGE_H
#define YD__API_IMAGE_H

#include "api.h"
#include "data/picture.h"

/* Checks the image, and copies it into a new picture. */
YD__SHARED yd__status yd__api_image_copy(const yd_image *image, int least_side,
                                         yd__picture *picture, yd__error *err);

#endif
