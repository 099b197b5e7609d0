/* The first page of a TIFF, through libtiff 4.5 or later, when built with YOLODIST_TIFF. */
#ifndef YD__TRAIN_DATA_TIFF_H
#define YD__TRAIN_DATA_TIFF_H

#include "infer/image/rgb_image.h"

typedef struct yd__tiff_header {
    uint32_t width, height; /* as stored */
    int orientation;
} yd__tiff_header;

/* YD_ERR_INPUT, with a reason that has no path, for a file that is cut short or undecodable. */
YD__SHARED yd_status yd__tiff_probe(const char *path, yd__tiff_header *header, yd_error *err);

/* Fills an empty image, not turned, or leaves it empty: for a damaged file, and in a build
 * without the library. Fails only when the file cannot be opened, or memory ran out. */
YD__SHARED yd_status yd__tiff_decode(const char *path, yd__rgb_image *image, yd_error *err);

#endif
