/* One input image as a recipe and labels. Planning needs the images' sizes, but no pixel. */
#ifndef YD__DATA_SAMPLE_H
#define YD__DATA_SAMPLE_H

#include "data/augment.h"
#include "data/dataset.h"
#include "data/picture.h"
#include "data/recipe.h"

/* A tile's pixels are `window` of an image that was loaded, and then resized to `size`. */
typedef struct yd__tile_source {
    int image;
    yd__size size; /* the loaded size, unless a letterbox has to resize again */
    yd__window window;
    uint64_t offset; /* the tile's */
} yd__tile_source;

/* Collects the samples of one batch. Check the buffers for `failed` at the end. */
typedef struct yd__sample_plan {
    const yd__dataset *dataset;
    int image_size;
    yd__size shape;     /* of the rendered images */
    yd__buffer sources; /* of yd__tile_source */
    yd__buffer labels;  /* of yd__label */
    size_t pixel_bytes; /* of all tiles so far */
} yd__sample_plan;

/* An image centred on grey. */
typedef struct yd__letterbox {
    yd__size loaded, resized;
    double ratio;
    double pad_x, pad_y; /* half of the padding: labels move by this, pixels by its whole part */
} yd__letterbox;

YD__SHARED yd__letterbox yd__letterbox_fit(const yd__dataset_image *image, int image_size,
                                           yd__size shape, bool may_enlarge);

/* The most that one training sample adds to a plan. */
typedef struct yd__sample_bounds {
    size_t pixel_bytes, label_count;
} yd__sample_bounds;

YD__SHARED yd__sample_bounds yd__sample_bounds_of(const yd__dataset *dataset, int image_size,
                                                  bool mosaic, bool mixup);

/* Writes the `count` images in the order of an epoch. */
YD__SHARED void yd__sample_order(uint64_t seed, int epoch, int *order, int count);

/* Both add one sample to the plan, and write all of its recipe. A training sample is decided by its
 * seed, epoch and position; `image` is the one that the epoch's order has there. */
YD__SHARED void yd__sample_train(yd__sample_plan *plan, const yd__augment *augment, uint64_t seed,
                                 int epoch, int position, int image, yd__recipe *recipe);
YD__SHARED void yd__sample_val(yd__sample_plan *plan, int image, yd__recipe *recipe);

#endif
