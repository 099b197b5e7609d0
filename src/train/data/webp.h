/* WebP through libwebp, when built with YOLODIST_WEBP. */
#ifndef YD__TRAIN_DATA_WEBP_H
#define YD__TRAIN_DATA_WEBP_H

#include "base/memory.h"
#include "infer/image/rgb_image.h"

/* Fills an empty image, or leaves it empty: for a damaged file, and in a build without the
 * library. Fails only when memory ran out. */
YD__SHARED yd_status yd__webp_decode(const yd__buffer *file, yd__rgb_image *image, yd_error *err);

#endif
