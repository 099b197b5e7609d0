/* JPEG through libjpeg-turbo, when built with YOLODIST_LIBJPEG. It is faster than stb_image, and
 * gives the very pixels that YOLOv5 sees. */
#ifndef YD__DATA_JPEG_H
#define YD__DATA_JPEG_H

#include "base/memory.h"
#include "data/picture.h"

/* Fills an empty picture, or leaves it empty for stb_image to judge the file: in a build without
 * the library, and for another format, CMYK, or anything that the library warns of. So both builds
 * accept the same files. Fails only when memory ran out. */
YD__SHARED yd__status yd__jpeg_decode(const yd__buffer *file, yd__picture *picture, yd__error *err);

#endif
