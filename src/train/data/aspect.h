/* Batches of images that are alike in shape, as validation and --rect make them. */
#ifndef YD__TRAIN_DATA_ASPECT_H
#define YD__TRAIN_DATA_ASPECT_H

#include "infer/image/picture.h"
#include "train/data/dataset.h"

/* Writes the dataset's images from the flattest to the tallest, and else by index. */
YD__SHARED yd_status yd__order_by_aspect(const yd__dataset *dataset, int *order, yd_error *err);

/* The least shape, in multiples of `grid`, that has `pad` cells around each image of a batch. */
YD__SHARED yd__size yd__batch_shape(const yd__dataset_image *flattest,
                                    const yd__dataset_image *tallest, int image_size, int grid,
                                    double pad);

#endif
