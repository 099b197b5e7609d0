/* JPEG through libjpeg-turbo, when built with YOLODIST_LIBJPEG. It is faster than stb_image, and
 * gives the very pixels that YOLOv5 sees. */
#ifndef YD__TRAIN_DATA_JPEG_H
#define YD__TRAIN_DATA_JPEG_H

#include "base/memory.h"
#include "infer/image/rgb_image.h"
#include "train/data/rules.h"

/* Fills an empty image, or only its `needed` part if that is given. It stays empty if the library
 * is absent or cannot read the file, as with CMYK. A file that lacks pixels is YD_ERR_INPUT, unless
 * `rules` are the first and it has its end marker. */
YD__SHARED yd_status yd__jpeg_decode(const yd__buffer *file, const yd__rect *needed,
                                     yd__data_rules rules, yd__rgb_image *image, yd_error *err);

/* YD_ERR_INPUT, without the path, unless the file's decoder will find all its pixels. */
YD__SHARED yd_status yd__jpeg_check(const yd__buffer *file, yd_error *err);

#endif
