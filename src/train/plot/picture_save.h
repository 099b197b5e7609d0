/* Pictures as JPEG, PNG or BMP files. Safe from any thread. */
#ifndef YD__TRAIN_PLOT_PICTURE_SAVE_H
#define YD__TRAIN_PLOT_PICTURE_SAVE_H

#include "base/memory.h"
#include "infer/image/picture.h"

/* Whether the path ends in .jpg, .jpeg, .png or .bmp, in either case. */
YD__SHARED bool yd__picture_can_save(const char *path);
/* In the format that the path's ending names. Replaces the file atomically. Up to a quality of
 * 90, a JPEG's colours are at half size. */
YD__SHARED yd_status yd__picture_save_at(const yd__picture *picture, const char *path,
                                         int jpeg_quality, yd_error *err);
/* Appends to `out` the bytes that yd__picture_save_at would write at a quality of 95. */
YD__SHARED yd_status yd__picture_encode(const yd__picture *picture, const char *path,
                                        yd__buffer *out, yd_error *err);

#endif
