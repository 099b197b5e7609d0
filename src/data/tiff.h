/* The first page of a TIFF, through libtiff 4.5 or later, when built with YOLODIST_TIFF. */
#ifndef YD__DATA_TIFF_H
#define YD__DATA_TIFF_H

#include "data/picture.h"

typedef struct yd__tiff_header {
    uint32_t width, height; /* as stored */
    int orientation;
} yd__tiff_header;

/* As yd__probe_image: false, and the reason, for a file that is cut short or cannot be decoded. */
YD__SHARED bool yd__tiff_probe(const char *path, yd__tiff_header *header, yd__error *fault);

/* Fills an empty picture, not turned, or leaves it empty: for a damaged file, and in a build
 * without the library. Fails only when memory ran out. */
YD__SHARED yd__status yd__tiff_decode(const char *path, yd__picture *picture, yd__error *err);

#endif
