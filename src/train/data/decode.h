/* From an image file to its image, by the decoder that its contents call for. */
#ifndef YD__TRAIN_DATA_DECODE_H
#define YD__TRAIN_DATA_DECODE_H

#include "infer/image/rgb_image.h"
#include "train/data/rules.h"

/* Gives the upright image, for an EXIF `orientation` from 1 to 8. Errors name the file. */
YD__SHARED yd_status yd__image_decode(const char *path, int orientation, yd__rgb_image *image,
                                      yd_error *err);
/* The same for an image of a dataset with these `rules`. The pixels outside `needed`, if it is
 * given, may be left undefined. Those within do not depend on it. */
YD__SHARED yd_status yd__image_decode_part(const char *path, int orientation,
                                           const yd__rect *needed, yd__data_rules rules,
                                           yd__rgb_image *image, yd_error *err);

#endif
