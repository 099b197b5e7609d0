/* Writes PNG. stb's writer takes several times as long, and crashes when memory runs out. */
#ifndef YD__TRAIN_FORMAT_PNG_H
#define YD__TRAIN_FORMAT_PNG_H

#include "base/memory.h"

/* Appends the file for rows of RGB bytes with no gaps, of at least a pixel and under 1 GiB. */
YD__SHARED void yd__png_encode(yd__buffer *out, const uint8_t *pixels, int width, int height);

#endif
