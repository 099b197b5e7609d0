/* WebP through libwebp, when built with YOLODIST_WEBP. */
#ifndef YD__TRAIN_DATA_WEBP_H
#define YD__TRAIN_DATA_WEBP_H

#include "base/memory.h"
#include "infer/image/picture.h"

/* Fills an empty picture, or leaves it empty: for a damaged file, and in a build without the
 * library. Fails only when memory ran out. */
YD__SHARED yd_status yd__webp_decode(const yd__buffer *file, yd__picture *picture, yd_error *err);

#endif
