/* JPEG through libjpeg-turbo, when built with YOLODIST_LIBJPEG. It is faster than stb_image, and
 * gives the very pixels that YOLOv5 sees. */
#ifndef YD__DATA_JPEG_H
#define YD__DATA_JPEG_H

#include "base/memory.h"
#include "data/picture.h"

/* Fills an empty picture, though maybe only its `needed` part if that is given. It leaves it empty
 * in a build without the library, and for CMYK. *is_suspect says that the library warned of damage.
 * Fails only when memory ran out. */
YD__SHARED yd__status yd__jpeg_decode(const yd__buffer *file, const yd__window *needed,
                                      yd__picture *picture, bool *is_suspect, yd__error *err);

#endif
