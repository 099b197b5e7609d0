/* The host program's own decoder, for formats that this build lacks. See docs/vendoring.md. */
#ifndef YD__TRAIN_DATA_HOST_DECODER_H
#define YD__TRAIN_DATA_HOST_DECODER_H

#include "infer/image/rgb_image.h"

/* Fills an empty image, or leaves it empty if there is no such decoder or it declines. If it
 * returns NULL with ENOMEM in errno, memory ran out. */
YD__SHARED yd_status yd__host_decode(const char *path, yd__rgb_image *image, yd_error *err);

#endif
