/* JPEG through libjpeg-turbo, when built with YOLODIST_LIBJPEG. It is faster than stb_image, and
 * gives the very pixels that YOLOv5 sees. */
#ifndef YD__TRAIN_DATA_JPEG_H
#define YD__TRAIN_DATA_JPEG_H

#include "base/memory.h"
#include "infer/image/picture.h"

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

/* Fills an empty picture, though maybe only its `needed` part if that is given. It leaves it empty
 * in a build without the library, and for CMYK. *is_suspect says that the library made up pixels.
 * Fails only when memory ran out. */
YD__SHARED yd_status yd__jpeg_decode(const yd__buffer *file, const yd__window *needed,
                                     yd__picture *picture, bool *is_suspect, yd_error *err);

/* YD_ERR_INPUT, without the path, unless the file's decoder will find all its pixels. */
YD__SHARED yd_status yd__jpeg_check(const yd__buffer *file, yd_error *err);

#endif
