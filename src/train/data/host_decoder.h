/* The host program's own decoder, for formats that this build lacks. See docs/vendoring.md. */
#ifndef YD__TRAIN_DATA_HOST_DECODER_H
#define YD__TRAIN_DATA_HOST_DECODER_H

#include "infer/image/picture.h"

/* Fills an empty picture, or leaves it empty if there is no such decoder or it declines. If it
 * returns NULL with ENOMEM in errno, memory ran out. */
YD__SHARED yd_status yd__host_decode(const char *path, yd__picture *picture, yd_error *err);

#endif
