/* Images as JPEG, PNG or BMP files. Safe from any thread. */
#ifndef YD__TRAIN_PLOT_IMAGE_WRITE_H
#define YD__TRAIN_PLOT_IMAGE_WRITE_H

#include "base/memory.h"
#include "infer/image/rgb_image.h"

/* Whether the path ends in .jpg, .jpeg, .png or .bmp, in either case. */
YD__SHARED bool yd__image_can_save(const char *path);
/* In the format that the path's ending names. Replaces the file atomically. Up to a quality of
 * 90, a JPEG's colours are at half size. */
YD__SHARED yd_status yd__image_save(const yd__rgb_image *image, const char *path, int jpeg_quality,
                                    yd_error *err);
/* Appends to `out` the bytes that yd__image_save would write. */
YD__SHARED yd_status yd__image_encode(const yd__rgb_image *image, const char *path,
                                      int jpeg_quality, yd__buffer *out, yd_error *err);

#endif
