/* stb_image makes up the pixels that a JPEG lacks, and says nothing. So the Huffman codes of a file
 * that it is to decode are read through first. */
#ifndef YD__TRAIN_DATA_JPEG_CODES_H
#define YD__TRAIN_DATA_JPEG_CODES_H

#include "base/error.h"

/* YD_ERR_INPUT, without the path, unless every block has its codes and stb_image would find them.
 */
YD__SHARED yd_status yd__jpeg_codes_check(const void *bytes, size_t size, yd_error *err);

#endif
