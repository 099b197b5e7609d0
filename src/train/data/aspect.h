/* Batches of images that are alike in shape, as validation and --rect make them. */
#ifndef YD__TRAIN_DATA_ASPECT_H
#define YD__TRAIN_DATA_ASPECT_H

#include "infer/image/rgb_image.h"
#include "train/data/dataset.h"

/* Writes the dataset's images sorted by height / width, with ties by index. */
YD__SHARED yd_status yd__order_by_aspect(const yd__dataset *dataset, int *order, yd_error *err);

/* The smallest shape, in multiples of `grid`, that fits every image of a batch with `pad` grid
 * cells to spare. */
YD__SHARED yd__size yd__batch_shape(const yd__dataset_image *widest,
                                    const yd__dataset_image *tallest, int image_size, int grid,
                                    double pad);

#endif
