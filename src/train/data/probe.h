/* What an image file is, from its contents and without making its pixels. */
#ifndef YD__TRAIN_DATA_PROBE_H
#define YD__TRAIN_DATA_PROBE_H

#include "infer/image/picture.h"

/* Those that this build has a decoder for. */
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
    bool met_shortage; /* of memory or descriptors, which is no reason to skip the image */
} yd__probe;

/* Reads the header, and all of a JPEG or PNG. When the image cannot be used, returns false and says
 * why, without the path, in `fault`. */
YD__SHARED bool yd__probe_image(const char *path, yd__probe *probe, yd_error *fault);
/* The same by YD__DATA_RULES_1: the header and the end, and all of the file only when that end is
 * not the format's own. */
YD__SHARED bool yd__probe_header(const char *path, yd__probe *probe, yd_error *fault);

/* Whether all its segments are sound, those between scans too. stb_image goes out of bounds on
 * Huffman tables that are too long or absent. */
YD__SHARED bool yd__probe_whole_jpeg(const void *bytes, size_t size);
/* Whether all its chunks lie within it. stb_image allocates what one claims before it reads it. */
YD__SHARED bool yd__probe_whole_png(const void *bytes, size_t size);

#endif
