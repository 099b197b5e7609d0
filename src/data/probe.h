/* What an image file is, from its contents and without decoding it. */
#ifndef YD__DATA_PROBE_H
#define YD__DATA_PROBE_H

#include "base/error.h"

enum { YD__IMAGE_MIN_SIDE = 10, YD__IMAGE_MAX_PIXELS = 1 << 28, YD__IMAGE_MAX_BYTES = 1 << 30 };

typedef struct yd__probe {
    uint64_t file_bytes;
    int32_t width, height; /* upright */
    int32_t orientation;   /* EXIF's, from 1 to 8 */
    bool is_lfs_pointer;
} yd__probe;

/* Reads the header and the end; all of the file only when that end is not the format's own.
 * When the image cannot be used, returns false and says why, without the path, in `fault`. */
YD__SHARED bool yd__probe_image(const char *path, yd__probe *probe, yd__error *fault);

#endif
