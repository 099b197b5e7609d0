/* What an image file is, and whether it is intact, judged by its contents. */
#ifndef YD__TRAIN_DATA_PROBE_H
#define YD__TRAIN_DATA_PROBE_H

#include "infer/image/rgb_image.h"

/* A format that this build has no decoder for is YD__IMAGE_OTHER. */
typedef enum yd__image_format {
    YD__IMAGE_JPEG,
    YD__IMAGE_PNG,
    YD__IMAGE_BMP,
    YD__IMAGE_WEBP,
    YD__IMAGE_TIFF,
    YD__IMAGE_OTHER
} yd__image_format;

/* From a file's first 12 bytes, or all of a shorter one. */
YD__SHARED yd__image_format yd__image_format_of(const void *bytes, size_t size);

typedef struct yd__probe {
    uint64_t file_bytes;
    int32_t width, height; /* upright */
    int32_t orientation;   /* EXIF's, from 1 to 8 */
    bool is_lfs_pointer;
    bool is_resource_exhausted; /* of memory or descriptors, which is no reason to skip the image */
} yd__probe;

/* Reads the header, and all of a JPEG or PNG. When the image cannot be used, returns false and says
 * why, without the path, in `err`. */
YD__SHARED bool yd__probe_image(const char *path, yd__probe *probe, yd_error *err);
/* The same by YD__DATA_RULES_1, which trust a JPEG or PNG that has a valid header and end marker.
 */
YD__SHARED bool yd__probe_by_rules_1(const char *path, yd__probe *probe, yd_error *err);

/* Checks the structure of a file in memory, which may have changed since the scan. stb_image goes
 * out of bounds on a JPEG whose Huffman tables are too long or absent, and allocates what a PNG's
 * chunk claims before it reads it. */
YD__SHARED bool yd__probe_is_safe_for_stb(const void *bytes, size_t size);

#endif
