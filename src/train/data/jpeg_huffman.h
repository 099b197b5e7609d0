/* stb_image silently makes up the pixels that a JPEG lacks. So the Huffman-coded data of a file
 * that it will decode is checked first. */
#ifndef YD__TRAIN_DATA_JPEG_HUFFMAN_H
#define YD__TRAIN_DATA_JPEG_HUFFMAN_H

#include "base/error.h"

#define YD__JPEG_LACKS_PIXELS "part of the JPEG's pixels is missing: it is cut short or damaged"
#define YD__JPEG_NEEDS_LIBRARY                                                                     \
    "which stb_image cannot read; save it again, or install libjpeg-dev and build again"

/* The byte after 0xFF. */
enum {
    YD__JPEG_BASELINE = 0xC0,
    YD__JPEG_PROGRESSIVE = 0xC2,
    YD__JPEG_HUFFMAN_TABLES = 0xC4,
    YD__JPEG_LAST_FRAME_KIND = 0xCF,
    YD__JPEG_FIRST_RESTART = 0xD0,
    YD__JPEG_START = 0xD8,
    YD__JPEG_END = 0xD9,
    YD__JPEG_SCAN = 0xDA,
    YD__JPEG_RESTART_INTERVAL = 0xDD,
    YD__JPEG_EXIF = 0xE1
};

/* No segment follows such a marker. */
static inline bool yd__jpeg_marker_is_bare(int marker)
{
    return marker <= 1 || (marker >= YD__JPEG_FIRST_RESTART && marker <= YD__JPEG_START);
}

/* YD_ERR_INPUT, without the path, unless every block is coded where stb_image looks for it. */
YD__SHARED yd_status yd__jpeg_huffman_check(const void *bytes, size_t size, yd_error *err);

#endif
